"""The four records that every part exchanges: Task, Rollout, Score and Group."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from rewardsmith.core.content import Media, text_of
from rewardsmith.core.names import plain_name

Message = Mapping[str, Any]
Schema = Mapping[str, Any]  # of a tool, as chat templates and OpenAI's API take it
Prompt = str | Sequence[Message]
Content = str | list[Any]  # of a message: text, or parts if it has media
TokenIds = tuple[int, ...]  # a placeholder among them is a `MediaToken`, which carries its media
Status = Literal["ok", "unscorable", "error"]
StopReason = Literal["end", "length", "stop"]  # "stop": at a text that the request named
# What `Score.correct` means: the reward's finding that the response is right; that a graded value
# reached full marks; or only that the value is above some midpoint, or above its siblings'.
Kind = Literal["verdict", "grade", "preference"]

MAX_REWARD = 1e15  # so that sums of squares stay finite in float32


@dataclass(frozen=True, slots=True)
class Task:
    """One problem. `fields` holds its whole row, under the row's own column names."""

    prompt: Prompt = ""
    reference: Any = None
    id: str | int = ""
    source: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A reference is text whether or not its file quoted it; lists and tables stay as they are.
        if isinstance(self.reference, int | float):
            object.__setattr__(self, "reference", str(self.reference))

    @property
    def question(self) -> str:
        """The prompt as text: for a conversation, what the user said last."""
        if isinstance(self.prompt, str):
            return self.prompt
        said = [turn.get("content") for turn in self.prompt if turn.get("role") == "user"]
        return text_of(said[-1]) if said else ""

    def column(self, name: str) -> Any:
        """The value of a standard column or of one of the row's own; None if it is absent.

        A column spelled exactly so comes first, then one in another case or spacing.
        """
        if name == "reference":
            return self.reference
        if name in ("prompt", "id", "source") and getattr(self, name) != "":
            return getattr(self, name)
        if name in self.fields:
            return self.fields[name]
        wanted = plain_name(name)
        return next((self.fields[key] for key in self.fields if plain_name(key) == wanted), None)

    def unshared(self) -> Self:
        """A copy whose lists and tables can be changed without changing the task."""
        values = {name: getattr(self, name) for name in ("prompt", "reference", "fields")}
        return replace(self, **_containers_copied(values))


def _containers_copied(value: Any) -> Any:
    """Not a deep copy, which would duplicate pictures and fail on open resources."""
    if type(value) is dict:
        return {key: _containers_copied(inner) for key, inner in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_containers_copied, value))
    return value


@dataclass(frozen=True, slots=True)
class Call:
    """What a model asked of a tool."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    fault: str = ""  # why it could not be read
    id: str = field(default="", compare=False)  # by which a server matches it with its output


@dataclass(frozen=True, slots=True)
class Turn:
    """A stretch of a rollout that one party wrote: the model, a tool, a user."""

    role: str
    text: str
    end: int  # how many of the rollout's tokens there are once this turn is over
    reward: float = 0.0  # what an environment paid for it
    calls: tuple[Call, ...] = ()
    opened: str = ""  # the marker of a block of reasoning that was open when it began
    media: tuple[Media, ...] = ()  # that a tool or an environment showed
    # Whether the call that it answers failed. None if we did not run that call.
    is_error: bool | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Rollout:
    """One response. The token fields are empty when it came from a file rather than a sampler."""

    text: str
    prompt_ids: TokenIds = ()
    token_ids: TokenIds = ()
    trainable: tuple[bool, ...] = ()
    logprobs: tuple[float, ...] = ()
    stop_reason: StopReason = "end"
    token_limit: int | None = None
    policy_version: int = 0
    reported_length: int | None = None  # from a server or a log that gives a count but no ids
    token_ends: tuple[int, ...] = ()  # for each token, where in `text` it ends
    turns: tuple[Turn, ...] = ()  # only if the model did not write it all in one go
    failure: str = ""  # why it cannot be judged: its environment broke, or its server withheld it
    # The marker with which the prompt opened a block of reasoning, such as a chat template's
    # "<think>". It is "" if the prompt opened none, and None if only the task's prompt can tell.
    opened: str | None = None
    calls: tuple[Call, ...] = ()  # those that a server or a row gave apart from the text
    # What a model drew. `text` is then its digest, and `token_ids` number its denoising steps.
    output: Media | None = None
    # What a diffusion model needs to read it again: its latents, or its order of unmasking.
    trace: Any = field(default=None, compare=False, repr=False, metadata={"exclude": True})
    # An agent's other conversations, each of the replies that are in no earlier one. They train
    # with this rollout's advantage.
    branches: tuple["Rollout", ...] = ()
    # The prompt, if an environment or an agent wrote it in place of the task's.
    asked: Prompt = field(default="", compare=False, repr=False, metadata={"exclude": True})
    # A lease on the instance of a TRL environment, if a reward reads that.
    environment: Any = field(default=None, compare=False, repr=False)

    @property
    def length(self) -> int:
        """In tokens; 0 if that is not known."""
        return len(self.token_ids) or self.reported_length or 0

    @property
    def own_turns(self) -> list[Turn]:
        """Those of `turns` that the model wrote."""
        return [turn for turn in self.turns if turn.role == "assistant"]

    @property
    def conversations(self) -> tuple["Rollout", ...]:
        """An agent's earlier conversations, if any, and then this one."""
        return (*self.branches, self)

    @property
    def total_length(self) -> int:
        """The tokens of all its conversations."""
        return sum(each.length for each in self.conversations)

    @property
    def truncated(self) -> bool:
        return self.stop_reason == "length"

    def token_at(self, offset: int) -> int:
        """The token that completes `text[:offset]`. The end of the text is the last token's."""
        last = len(self.token_ids) - 1
        return last if offset >= len(self.text) else min(bisect_left(self.token_ends, offset), last)


@dataclass(frozen=True, slots=True)
class Score:
    """A reward's verdict. Only status `ok` has a value: wrong is not the same as broken."""

    value: float | None
    correct: bool | None
    status: Status = "ok"
    answer: str | None = None
    reason: str = ""
    parts: Mapping[str, float] = field(default_factory=dict)
    step_values: tuple[float, ...] = ()
    token_values: tuple[float, ...] = ()
    step_ends: tuple[int, ...] = ()  # for each of `step_values`, where in the text its step ends
    kind: Kind = "verdict"
    # Which of `parts` are the members of a combined reward, each with the factor by which it adds
    # to the value. That is 0 unless they are summed.
    weights: Mapping[str, float] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        # Checked here, so that it holds for every wrapper that builds on another's score too.
        if (total := self.total) is not None and not abs(total) <= MAX_REWARD:
            size = f"beyond ±{MAX_REWARD:.0e}" if math.isfinite(total) else "not a finite number"
            failed = Score.error(f"the reward returned {total}, {size}")
            for each in fields(self):
                object.__setattr__(self, each.name, getattr(failed, each.name))

    @property
    def value_or_lowest(self) -> float:
        """For ranking: a score with no value comes below any that has one."""
        return -math.inf if self.value is None else self.value

    @property
    def total(self) -> float | None:
        """One number for the whole response: its value and those of its tokens."""
        return None if self.value is None else self.value + sum(self.token_values)

    @classmethod
    def of(
        cls,
        value: float,
        *,
        correct: bool | None = None,
        answer: str | None = None,
        reason: str = "",
        parts: Mapping[str, float] | None = None,
        kind: Kind | None = None,
    ) -> Self:
        """A judged response.

        Unless told otherwise, it is correct when its value reaches 1, and a value other than 0 or 1
        is a grade.
        """
        kind = kind or ("grade" if correct is None and value not in (0, 1) else "verdict")
        is_correct = value >= 1 if correct is None else correct
        return cls(float(value), bool(is_correct), "ok", answer, reason, parts or {}, kind=kind)

    @classmethod
    def unscorable(cls, reason: str) -> Self:
        """The task cannot be judged, whatever the response."""
        return cls(None, None, "unscorable", reason=reason)

    @classmethod
    def error(cls, reason: str) -> Self:
        """The scorer itself failed."""
        return cls(None, None, "error", reason=reason)


@dataclass(frozen=True, slots=True)
class Abstention(Score):
    """The score of a function that does not apply to a row.

    Alone it is `unscorable`, but a sum goes on without it, as TRL's does without a None.
    A built-in reward's `unscorable` is different: the task is faulty, and must not pass unseen.
    """


@dataclass(frozen=True, slots=True)
class Group:
    """Rollouts that share a baseline and, once they are scored, one score for each.

    `id` is unique within a run, even when a task comes up again.
    """

    task: Task
    rollouts: tuple[Rollout, ...]
    id: str = ""
    scores: tuple[Score, ...] = ()
    role: str = ""  # what it is for, if not to answer one of the data's tasks: "verify", "replay"
    link: str = ""  # the id of a group that it belongs with: its paraphrase, or its parent
    advantages: tuple[float, ...] = ()  # one per rollout, if they are settled already

    @property
    def accuracy(self) -> float | None:
        """The share that is right, of the responses that could be judged; None if none could."""
        verdicts = [score.correct for score in self.scores if score.correct is not None]
        return sum(verdicts) / len(verdicts) if verdicts else None

    def untrained(self, which: Callable[[Rollout], bool] = lambda rollout: True) -> Self:
        """The group with some rollouts, or all, taken out of the loss."""
        kept = (replace(r, trainable=(False,) * r.length) if which(r) else r for r in self.rollouts)
        return replace(self, rollouts=tuple(kept))

    def subset(self, places: Sequence[int]) -> Self:
        """The group with only these of its rollouts."""
        columns: dict[str, Any] = {
            name: tuple(values[place] for place in places)
            for name in ("rollouts", "scores", "advantages")
            if (values := getattr(self, name))
        }
        return replace(self, **columns)

    def with_scores(self, scores: Sequence[Score]) -> Self:
        if len(scores) != len(self.rollouts):
            raise ValueError(f"{len(scores)} scores for {len(self.rollouts)} rollouts")
        return replace(self, scores=tuple(scores))
