"""The settings of an evaluation, and those that a comparison and a search share with it."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rewardsmith.core.settings import Part, PositiveShare, Settings, Several, Share
from rewardsmith.engines.settings import EngineSettings
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.resuming import Resumable


class MonitorSettings(Settings):
    max_error_rate: Share = 0.5
    """The work stops when the reward fails on more than this share of responses."""


class JobSettings(ActingSettings, EngineSettings, Resumable):
    model: Part | None = None
    """A hub name, a folder (of a model, run or checkpoint) or a server's URL."""
    data: Part | None = None
    """The tasks: a file, a hub data set or a generator."""
    prepare: Several[Part]
    """Changes to the tasks, such as an instruction after each prompt."""
    monitors: MonitorSettings = MonitorSettings()
    seed: int = 0
    """Decides every random draw."""
    trust: Several[str] = Field(default_factory=list, exclude=True)
    """The code that a saved folder's settings may run."""

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.staleness:
            raise ValueError(f"{self.engine}.staleness is for training: no weights change here")
        if self.vllm and self.vllm.tensor_parallel > 1:
            raise ValueError("vllm.tensor_parallel is for training: here, use a server")
        return self

    def stored(self) -> dict[str, Any]:
        """The settings that had an effect, as JSON data without secrets."""
        unused = self._unused()
        return {key: value for key, value in super().stored().items() if not unused.get(key)}

    def _unused(self) -> dict[str, bool]:
        # A resume names its engine again, so that no saved folder decides where weights are sent.
        unused = dict.fromkeys(EngineSettings.model_fields, True) | {"prepare": not self.prepare}
        return unused | {"tools": not self.tools, "turns": not self.acts}

    def with_token_limit(self, limit: int) -> Self:
        sampling = dict(self)["sampling"].model_copy(update={"max_new_tokens": limit})
        return self.model_copy(update={"sampling": sampling})


class EvalSampling(SamplingSettings):
    group_size: NonNegativeInt = 8
    """Samples of each problem, and so the largest k. 0 answers greedily only."""
    top_p: PositiveShare | None = None
    """Sample from the fewest likeliest tokens that hold this share of the probability."""
    top_k: NonNegativeInt | None = None
    """Sample from so many of the likeliest tokens. It applies before `top_p`; 0 keeps all."""


class ReasoningSettings(Settings):
    """How the judge is asked whether a right answer was reached by sound reasoning."""

    votes: PositiveInt = 3
    """How often the judge is asked about each right answer."""
    rule: Literal["any", "majority", "all"] = "majority"
    """How many of the votes must find the reasoning sound."""
    max_new_tokens: PositiveInt = 512
    """The judge's longest reply."""
    temperature: PositiveFloat = 0.6
    """The judge's sampling temperature."""


class EvalSettings(JobSettings):
    reward: Part
    """What scores the responses."""
    judge: Part | None = None
    """A model that checks reasoning, for CoT-pass@k."""
    by: Several[str]
    """Columns by which the figures are also split."""
    step: NonNegativeInt | None = None
    """Which of a run's stored evaluations to read."""
    chunk_size: PositiveInt = 384
    """Responses sampled and saved together. Small chunks are slow: each waits for its longest."""
    quality_threshold: float | None = None
    """The least reward at which a response counts towards diversity."""
    sampling: EvalSampling = EvalSampling()
    reasoning: ReasoningSettings = ReasoningSettings()

    def _unused(self) -> dict[str, bool]:
        return super()._unused() | {"sampling": self.model is None, "reasoning": self.judge is None}
