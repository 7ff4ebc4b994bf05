"""Tries prompts and a reward before any slow work depends on them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import media_in, prompt_text
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import PICTURES
from rewardsmith.core.text import excerpt
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.functions.conventions import ENVIRONMENTS
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.isolation import IsolatedReward
from rewardsmith.rewards.functions.messages import STYLES, Style, with_headers

T = TypeVar("T")

_TRIAL_TASKS = 3
_FORMATS = (
    "<think>Let me see.</think><answer>{}</answer>",
    "Let me see.</think><answer>{}</answer>",
    "The answer is \\boxed{{{}}}",
    "#### {}",
    "{}",
)
_TAG = re.compile(r"<([a-z_]{2,20})>")
_MOST_ANSWERS = _MOST_TAGS = 3


def each_encoded(encode: Callable[[Task], T], tasks: Iterable[Task], origin: str) -> Iterator[T]:
    """Each task, encoded. One that the model cannot take is refused by its row."""
    for number, task in enumerate(tasks, start=1):
        try:
            yield encode(task)
        except InputError as error:
            raise InputError(f"{origin}, row {number} (id {task.id}): {error}") from error


def check_sight(model: Traits, reward: Reward) -> None:
    """Refuse a reward for text on a model that draws, and the reverse."""
    if PICTURES in model.provides and not reward.sees:
        raise InputError(
            "this model draws, and the reward reads text. Name one for pictures, such as "
            "`clip-score` or `compressibility`, or a function that takes `image` or `frames`"
        )
    if reward.sees and PICTURES not in model.provides:
        raise InputError("the reward judges what a model drew, and this model writes text")


def check_prompt_wanted(reward: Reward, tasks: Sequence[Task]) -> None:
    """Refuse a verl function that would score every response alike for want of the prompt."""
    if tasks and (wanted := wanted_prompt(reward, tasks[0])):
        raise InputError(wanted.advice)


def trial_failure(
    reward: Reward, tasks: Sequence[Task], as_rollout: Callable[[Task, str], Rollout]
) -> str | None:
    """What went wrong, if the reward fails on each of a few tasks given their own references."""
    check_prompt_wanted(reward, tasks)
    if reward.sees or ENVIRONMENTS in reward.columns_read:  # a trial response has neither
        return None
    state = reward.state_dict()
    # A reward's model may refuse media, and had better do so now.
    with_media = islice((task for task in tasks if media_in(task.prompt)), 1)
    for task in (*with_media, *tasks)[:_TRIAL_TASKS]:
        rollout = as_rollout(task, str(task.reference or "The answer is 42."))
        score = reward.score_groups([Group(task, (rollout, rollout), "trial")])[0][0]
        reward.load_state_dict(state)
        if score.status != "error":
            return None
    example = f"{excerpt(rollout.text, 40)!r} for task {task.id}"
    return f"the reward failed on every trial response, such as {example}: {score.reason}"


@dataclass(frozen=True)
class WantedPrompt:
    """A verl function that expects the prompt inside `solution_str`.

    `response` gets `score` alone, and `paid` after the prompt in the given `style`.
    """

    name: str
    setting: str
    style: Style
    response: str
    score: Score
    paid: float

    @property
    def advice(self) -> str:
        value = "true" if self.style == "chatml" else self.style
        return (
            f"{self.name} seems to expect the prompt inside solution_str, as early verl passed "
            f"it. Set {self.setting}={value}, or false if it does not"
        )


def wanted_prompt(reward: Reward, task: Task, key: str = "reward") -> WantedPrompt | None:
    """The first function within a reward that pays more once the prompt comes first."""
    if isinstance(reward, Composite):
        listed = getattr(reward, "rewards", ())
        inner = (
            wanted_prompt(member, task, f"{key}.rewards.{at}" if at in listed else f"{key}.{at}")
            for at, member in reward.members.items()
        )
        return next(filter(None, inner), None)
    function = reward.original if isinstance(reward, IsolatedReward) else reward
    if not isinstance(function, FunctionReward) or function.with_prompt is not None:
        return None
    if not function.binding.convention_name.startswith("verl"):
        return None
    return _try_styles(reward, task, function.name, f"{key}.with_prompt")


def _try_styles(reward: Reward, task: Task, name: str, setting: str) -> WantedPrompt | None:
    def scores(prefix: str, responses: Sequence[str]) -> list[Score]:
        groups = [Group(task, (Rollout(prefix + response),)) for response in responses]
        return [score for [score] in reward.score_groups(groups)]

    responses = list(dict.fromkeys(_responses(task)))
    [first] = scores("", responses[:1])
    if first.correct or "timed out" in first.reason:
        return None
    alone = [first, *scores("", responses[1:])]
    if any(score.correct for score in alone):
        return None
    for style in STYLES:
        prompt = with_headers(task.prompt, style)
        prompted = [score.value_or_lowest for score in scores(prompt, responses)]
        paid, place = max(prompted), prompted.index(max(prompted))
        if paid <= max(score.value_or_lowest for score in alone):
            continue
        # Neither the prompt itself, nor mere length, nor chance may explain the gain.
        best = responses[place]
        filler = re.sub(r"\S", "x", prompt)
        controls = scores("", [prompt, prompt + best, filler + best])
        empty, again, padded = (score.value_or_lowest for score in controls)
        if again == paid > max(empty, padded):
            return WantedPrompt(name, setting, style, best, alone[place], paid)
    return None


def _responses(task: Task) -> Iterator[str]:
    """They need not be right: such functions pay a little for any answer that they can find."""
    asked = dict.fromkeys(_TAG.findall(prompt_text(task.prompt)))
    tags = [tag for tag in asked if tag not in ("think", "answer")][:_MOST_TAGS]
    formats = [*_FORMATS, *(f"<think>Let me see.</think><{tag}>{{}}</{tag}>" for tag in tags)]
    answers = list(_values_in(task.reference))[:_MOST_ANSWERS] or ["42"]
    return (form.format(answer) for answer in answers for form in formats)


def _values_in(reference: Any) -> Iterator[str]:
    if isinstance(reference, Mapping):
        for value in reference.values():
            yield from _values_in(value)
    elif isinstance(reference, list | tuple):
        yield from _values_in(reference[0] if reference else None)
    elif reference is not None:
        yield str(reference)
