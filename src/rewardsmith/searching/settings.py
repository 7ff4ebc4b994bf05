"""A search's settings, and its trials: one for each combination of those that are swept."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from rewardsmith.core.sampling import PLAIN_TOKENS
from rewardsmith.core.settings import Part, PositiveShare, Settings, Several
from rewardsmith.core.traits import Traits, traits_of
from rewardsmith.evaluation.settings import JobSettings
from rewardsmith.rollouts.sampling import StopTexts
from rewardsmith.searching.catalog import GUIDE, ONE_SIZE, SEQUENTIAL, STRATEGIES

T = TypeVar("T")

# Baselines, which only sample. The last is worked out from the samples of the upper bound.
GREEDY, UPPER_BOUND, ONE_SAMPLE = "greedy", "upper bound", "one sample"
PLAIN, PARALLEL = "majority", "best-of-n"  # what guided and sequential strategies are held against


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if isinstance(value, list | tuple) else [value]


# One value, or several to sweep over.
Swept = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]


class SamplingSweep(Settings):
    group_size: Swept[PositiveInt] = (8,)
    """The `n` of every strategy. A list is swept."""
    max_new_tokens: PositiveInt | None = None
    """The longest response; by default, what suits the model."""
    temperature: Swept[PositiveFloat] = (0.8,)
    """The sampling temperature. A list is swept."""
    top_p: Swept[PositiveShare] = (1.0,)
    """Sample from the likeliest tokens that have this much probability. A list is swept."""
    stop: StopTexts | None = None
    """A text, or a list of them, that ends a response."""


class SearchSettings(JobSettings):
    reward: Part | None = None
    """Guides the search."""
    grader: Part | None = None
    """Tells whether the chosen answer is right, and never guides."""
    draft: Part | None = None
    """A smaller model that proposes text, for the strategies that use one."""
    strategy: Several[Part]
    """One or more of `rewardsmith list strategies`."""
    budget: Swept[PositiveInt] | None = None
    """Tokens for each problem. A list is swept."""
    sampling: SamplingSweep = SamplingSweep()
    visible: Several[str]
    """Further columns that the guide may read."""
    for_training: bool = False
    """Lets the guide see every column."""
    baselines: bool | None = None
    """Whether to measure the baselines too; by default, only in a sweep."""
    probes: NonNegativeInt = 4
    """Dropped prefixes to complete after a wrong answer, to tell if a right one was lost."""
    chunk_size: PositiveInt = 256
    """Candidates under way at once."""
    export: Path | None = Field(None, exclude=True)
    """A file for the chosen responses, as training data."""

    @property
    def caps(self) -> Sequence[int | None]:
        return sorted(self.budget) if self.budget else [None]

    @property
    def rewards_by_environment(self) -> bool:
        return self.reward is not None and self.reward.name == "environment"


@dataclass(frozen=True)
class Trial:
    strategy: Part
    n: int
    budget: int | None
    temperature: float
    top_p: float
    max_new_tokens: int  # settled once the model is open
    seed: int
    sees_reference: bool
    stop: tuple[str, ...] = ()
    label: str = ""

    @property
    def name(self) -> str:
        return self.strategy.name

    @property
    def only_samples(self) -> bool:
        return self.name in (GREEDY, UPPER_BOUND, ONE_SAMPLE)

    @property
    def traits(self) -> Traits:
        return Traits() if self.only_samples else traits_of(STRATEGIES.load(self.name))

    @property
    def sampling(self) -> tuple[float, float]:
        return self.temperature, self.top_p

    def labelled(self, swept: Collection[str]) -> "Trial":
        shown = {"n": self.n, "budget": self.budget, "T": self.temperature, "top_p": self.top_p}
        if self.name == ONE_SAMPLE or ONE_SIZE in self.traits.provides:
            del shown["n"]
        words = [f"{key}={value}" for key, value in shown.items() if key in swept and value]
        if self.name in swept:
            words[:0] = [f"{key}={value}" for key, value in self.strategy.options.items()]
        return replace(self, label=" ".join([self.name, *words]))


def swept_in(settings: SearchSettings) -> set[str]:
    """What a label must show: `n`, each setting with several values, each repeated strategy."""
    sampling, names = settings.sampling, [part.name for part in settings.strategy]
    values = {"budget": settings.budget or (), "T": sampling.temperature, "top_p": sampling.top_p}
    swept = {key for key, each in values.items() if len(each) > 1}
    return {"n", *swept, *(name for name in names if names.count(name) > 1)}


def plan_trials(settings: SearchSettings, *, is_graded: bool, can_vote: bool = True) -> list[Trial]:
    trials = _trials_of(settings.strategy, settings)
    if not (is_graded and (len(trials) > 1 if settings.baselines is None else settings.baselines)):
        return trials
    rivals = {
        PLAIN: can_vote and any(GUIDE in trial.traits.needs for trial in trials),
        PARALLEL: any(SEQUENTIAL in trial.traits.provides for trial in trials),
        UPPER_BOUND: True,
    }
    named = {trial.name for trial in trials}
    added = [
        Part(name=name) for name, is_wanted in rivals.items() if is_wanted and name not in named
    ]
    greedy = replace(trials[0], strategy=Part(name=GREEDY), label=GREEDY)
    greedy = replace(greedy, n=1, budget=None, temperature=0.0, top_p=1.0)
    return [greedy, *trials, *_trials_of(added, settings)]


def _trials_of(strategies: Sequence[Part], settings: SearchSettings) -> list[Trial]:
    sampling, swept = settings.sampling, swept_in(settings)
    fixed = (sampling.max_new_tokens or PLAIN_TOKENS, settings.seed, settings.for_training)
    sizes, stop = sorted(sampling.group_size), tuple(sampling.stop or ())
    grid = product(strategies, sampling.temperature, sampling.top_p, sizes, settings.caps)
    trials = (
        Trial(part, n, cap, t, p, *fixed, stop).labelled(swept) for part, t, p, n, cap in grid
    )
    return [*{trial.label: trial for trial in trials}.values()]
