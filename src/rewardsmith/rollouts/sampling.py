"""The one path from tasks to groups of rollouts, and the reward to score them. Tools included."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Annotated, Self

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, StringConstraints

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import given_or_named
from rewardsmith.core.records import Group, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Model, Query, token_limit
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import NestedError, Part, Settings
from rewardsmith.data.generators import default_environment, default_reward
from rewardsmith.rewards.loading import load_reward
from rewardsmith.rollouts.turns.driver import Driver

Seeds = Callable[[int, int], int]  # from a task's number and a rollout's place in its group
StopTexts = Annotated[
    list[Annotated[str, StringConstraints(min_length=1)]],
    BeforeValidator(lambda texts: [texts] if isinstance(texts, str) else texts),
]


class SamplingSettings(Settings):
    group_size: PositiveInt = 8
    """Responses to each prompt."""
    max_new_tokens: PositiveInt | None = None
    """The longest response: by default 256, or 8,192 for a model that reasons."""
    temperature: PositiveFloat = 1.0
    """The sampling temperature. The model's own generation defaults are not used."""
    stop: StopTexts | None = None
    """Texts that end a response, or a turn of it. The response keeps the text."""


@dataclass(frozen=True)
class GroupSampler:
    model: Model
    driver: Driver | None  # if the model has tools or an environment
    group_size: int
    max_new_tokens: int
    temperature: float
    stop: tuple[str, ...] = ()
    top_p: float = 1.0
    top_k: int = 0

    @classmethod
    def of(cls, model: Model, driver: Driver | None, settings: SamplingSettings) -> Self:
        limit = token_limit(settings.max_new_tokens, model)
        stop = tuple(settings.stop or ())
        return cls(model, driver, settings.group_size, limit, settings.temperature, stop)

    def sample(
        self,
        tasks: Mapping[int, Task],
        seeds: Seeds,
        prefix: str = "",
        *,
        greedy: bool = False,
        temperatures: Sequence[float] = (),
    ) -> list[Group]:
        """A group for each task, whose id is the prefix and the task's number.

        With `greedy`, each group starts with one more rollout, at temperature 0. With
        `temperatures`, a group's rollouts take those in turn.
        """

        def queries(number: int, task: Task) -> Iterator[Query]:
            query = Query(task.prompt, self.max_new_tokens, temperature=0.0, stop=self.stop)
            if greedy:
                yield query
            query = replace(query, top_p=self.top_p, top_k=self.top_k)
            in_turn = islice(cycle(temperatures or [self.temperature]), self.group_size)
            for place, temperature in enumerate(in_turn):
                yield replace(query, temperature=temperature, seed=seeds(number, place))

        size = greedy + self.group_size
        asked = [query for numbered in tasks.items() for query in queries(*numbered)]
        if self.driver:
            repeated = [task for task in tasks.values() for _ in range(size)]
            rollouts = iter(self.driver.play(self.model, repeated, asked))
        else:
            rollouts = iter(self.model.respond(asked))
        return [Group(t, tuple(islice(rollouts, size)), f"{prefix}{n}") for n, t in tasks.items()]


def seeds_by_prompt(seed: int, tasks: Mapping[int, Task]) -> Seeds:
    """With these, a task gets the same rollouts wherever it stands in the data."""
    return lambda number, place: derive_seed(seed, tasks[number].prompt, place)


def open_reward(key: str, part: Part, driver: Driver | None = None) -> Reward:
    """The reward that the setting `key` names, plus whatever the driver's environment pays."""
    named = given_or_named(key, part.name)
    try:
        reward = load_reward(named, **part.options)
        return driver.rewarding(reward) if driver else reward
    except InputError as error:
        if driver:
            driver.close()  # which the reward would have done
        if key == "reward":
            raise
        raise InputError(NestedError(error, root="reward").under(key)) from error


def usual_reward(data: str, environment: object) -> str | None:
    """The reward that comes with the tasks: an environment's pay, or a generator's checker."""
    if default_environment(data):
        return default_reward(data) or "environment"
    return "environment" if environment else default_reward(data)
