"""Everything that a recipe, a flag or `--set` can say about a training run."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from rewardsmith.core.errors import suggest
from rewardsmith.core.given import Given, keeping_given
from rewardsmith.core.sampling import PLAIN_TOKENS
from rewardsmith.core.settings import Part, PositiveShare, Settings, Several, as_list, summed
from rewardsmith.engines.settings import EngineSettings
from rewardsmith.evaluation.settings import MonitorSettings
from rewardsmith.models.settings import ModelSettings, OptimizerSettings
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.resuming import Resumable
from rewardsmith.training.detectors import DETECTORS

# These change how long a run goes on, how it is watched or how it uses the machine. The
# learning rate is free too, so that a run that diverged can go on from its checkpoint.
_FREE_ON_RESUME = (
    "steps",
    "epochs",
    "pause_at",
    "optimizer.learning_rate",
    "checkpoint.",
    "monitors.",
    "trackers",
    "controls",
    "reward_report.",
    "workers.",
    "server.",
    "vllm.",
    "parallel",
    "eval.every",
    "eval.without",
    "eval.keep_best",
    "eval.best_by",
    "eval.patience",
    "eval.min_delta",
    "teacher.device",
    "teacher.timeout",
    "teacher.micro_batch_tokens",
    "model.device",
    "model.fused",
    "model.cache_gb",
    "model.micro_batch_tokens",
    "model.gradient_checkpointing",
    "reward.timeout",
    "reward.workers",
)


class TrainSampling(SamplingSettings):
    """There is no top-p or top-k: cutting the distribution would bias the gradient."""

    prompts_per_step: PositiveInt = 4
    """Prompts in a step. The default is sized for a CPU."""
    refills: NonNegativeInt = 0
    """Further rounds of prompts in a step, while the selectors leave too few groups."""
    model: Literal["policy", "lagged", "reference"] = "policy"
    """Who samples: the model in training, a copy that trails it, or its starting weights."""

    @property
    def token_limit(self) -> int:
        """`max_new_tokens`. The plan of a run has fitted that to the model."""
        return self.max_new_tokens or PLAIN_TOKENS


class UpdateSettings(Settings):
    minibatches: PositiveInt = 1
    """A step's groups are split into so many updates."""
    epochs: PositiveInt = 1
    """Passes over a step's groups. Clipping acts only after the first update."""

    @property
    def count(self) -> int:
        return self.minibatches * self.epochs


class TeacherSettings(Part):
    """Its other keys are settings of its model, as under `model`, or of its server."""

    name: str
    """A model's name or folder, a vLLM server's URL, `policy`, `reference` or `lagged`."""
    sees: Several[str]
    """What the teacher alone is shown: `reference` or any column, `feedback` or `sibling`."""
    note: Annotated[str, StringConstraints(pattern=r"\{shown\}")] = (
        "\n\n{shown}\n\nNow give your own response."
    )
    """Ends the teacher's prompt, with what it `sees` in the place of `{shown}`."""


class KlSettings(Settings):
    weight: NonNegativeFloat = 0.0
    """The weight of the KL penalty. Above 0, a reference copy of the starting weights is kept."""
    estimator: Part = Part(name="k3")
    """`k1`, `k2` or `k3`."""
    in_reward: bool = False
    """Take the term from each token's reward, rather than adding it to the loss."""


class TrainEval(Settings):
    every: NonNegativeInt | None = None
    """Steps between evaluations: by default a quarter of the run. 0 is only before and after."""
    samples: PositiveInt = 1
    """Samples of each task, beside the greedy answer."""
    max_new_tokens: PositiveInt | None = None
    """By default, as in training."""
    temperature: PositiveFloat | None = None
    """The sampling temperature. By default, as in training."""
    top_p: PositiveShare | None = None
    """Sample from the fewest likeliest tokens that hold this share of the probability."""
    top_k: NonNegativeInt | None = None
    """Sample from so many of the likeliest tokens. It applies before `top_p`; 0 keeps all."""
    keep_best: bool = False
    """End with the evaluated checkpoint that has the best held-out score, not with the last."""
    patience: NonNegativeInt = 0
    """Stop after so many evaluations without a better score, and keep the best. 0 never stops."""
    min_delta: NonNegativeFloat = 0.0
    """By how much a score must rise to count as better, for `patience`."""
    best_by: Literal["sampled.reward", "greedy.reward", "sampled.accuracy", "greedy.accuracy"] = (
        "sampled.reward"
    )
    """The held-out score that `keep_best` and `patience` go by."""
    without: Several[str]
    """Columns that may help in training, and are withheld in evaluation."""


class CheckpointSettings(Settings):
    every: NonNegativeInt = 10
    """Steps between checkpoints. 0 saves only at the end, or when stopped."""
    keep: PositiveInt = 1
    """How many of the newest checkpoints are kept."""


def _check_monitor(name: str) -> str:
    if name not in (known := [*DETECTORS, "any"]):
        raise ValueError(f"unknown monitor {name!r}. {suggest(name, known)}")
    return name


class TrainMonitors(MonitorSettings):
    audit_seconds: NonNegativeFloat = 3.0
    """Seconds for a quick audit of the reward, before the model loads. 0 is no audit."""
    held_out_reward: Part | None = None
    """A second reward that never trains, to notice reward hacking."""
    stop_on: Several[Annotated[str, AfterValidator(_check_monitor)]]
    """Monitors whose finding stops the run, or `any`."""


NO_REWARD = "none"
RUN = "run"  # what a stage's `to` calls the recipe's own training
MIXTURE = "mixture"  # as `data` or `eval_data`: that of each source of the mixture
StageName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class StageSettings(Settings):
    """Its other keys are options of its kind, or else settings laid over the run's."""

    model_config = ConfigDict(extra="allow")

    kind: str = "train"
    """What the stage does. Its other keys are that kind's options, or settings of a run."""
    skip: bool = False
    """Leave the stage out."""
    to: Annotated[list[str] | None, BeforeValidator(as_list)] = None
    """The later stages that take its product; by default all. `run` is the recipe's own
    training."""
    into: str | None = None
    """The setting that its product becomes, if not its kind's usual one."""

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def _summed_if_several(reward: Any) -> Any:
    return summed(reward) if isinstance(reward, list) else reward


class SourceSettings(Settings):
    """One source of a mixture. Without `data`, it is the run's rows whose `source` names it."""

    data: Part | None = None
    """The source's tasks. By default, the run's rows whose `source` names it."""
    eval_data: Part | None = None
    """The source's held-out tasks."""
    reward: Annotated[Part | None, BeforeValidator(_summed_if_several)] = None
    """The source's reward; by default the run's."""
    weight: NonNegativeFloat = 1.0
    """How often the source is drawn, relative to the others."""


Control = Literal["random", "format", "inverted", "majority", "wrong-labels"]


def _only_given(tokenizer: Any) -> Any:
    if tokenizer is not None and not isinstance(tokenizer, Given):
        raise ValueError("only a call in Python can give one; otherwise the model brings its own")
    return tokenizer


class TrainSettings(ActingSettings, EngineSettings, Resumable):
    method: str = "grpo"
    """One of `rewardsmith list methods`. It sets the parts, and other settings."""
    summary: str = Field("", exclude=True)
    """A method's line in `rewardsmith list methods`."""
    usual_reward: Part | None = Field(None, exclude=True)
    """In a recipe: the `reward` that it takes unless the user names one."""
    steps: PositiveInt = 100
    """How many steps to take."""
    epochs: PositiveFloat | None = None
    """How often each task is drawn. This sets `steps`."""
    pause_at: PositiveInt | None = None
    """Save and evaluate at this step, and stop. Schedules span all the steps; a resume goes on."""
    seed: int = 0
    """Decides every random draw."""

    model: ModelSettings
    tokenizer: Annotated[Given | None, BeforeValidator(_only_given)] = Field(None, exclude=True)
    """Only in Python: the tokenizer of a loaded model that has no name."""
    data: Part
    """The tasks: a file, a hub data set or a generator."""
    eval_data: Part | None = None
    """Held-out tasks, measured before, during and after training."""
    set_aside: Annotated[float, Field(gt=0, le=0.5)] | None = None
    """The share of the tasks that never train. Each step answers a few, for `verify`."""
    reward: Part
    """One of `rewardsmith list rewards`, file.py:function, a reward model or a URL. A list is a
    sum."""
    grader: Part | None = None
    """A reward that only measures. It scores evaluations and logs `true_accuracy`."""

    mixture: dict[str, SourceSettings] = Field(default_factory=dict)
    stages: dict[StageName, StageSettings] = Field(default_factory=dict)

    prepare: Several[Part]
    """Changes to the tasks before training, such as an instruction after each prompt."""
    source: Part = Part(name="shuffled")
    """How the tasks of a step are drawn."""
    rollout: Part = Part(name="flat")
    """How a task becomes a group of responses."""
    shaping: Several[Part]
    """Rewards that wrap `reward`, innermost first."""
    selectors: Several[Part]
    """Which groups and responses go on to the update."""
    advantage: Part
    """How scores become advantages."""
    weightings: Several[Part]
    """Weights or masks on tokens, such as importance weights."""
    objective: Part
    """The loss of a token, from its log-prob and advantage."""
    losses: Several[Part]
    """Further terms of the loss."""
    aggregation: Part
    """How the tokens' losses are averaged into one."""
    auxiliaries: Several[Part]
    """Parts that learn or change beside the policy."""
    teacher: TeacherSettings | None = None
    """The model that the loss `distillation` learns from."""
    kl: KlSettings = KlSettings()
    updates: UpdateSettings = UpdateSettings()

    sampling: TrainSampling = TrainSampling()
    optimizer: OptimizerSettings = OptimizerSettings()
    parallel: Literal["ddp", "fsdp"] = "ddp"
    """How the model is shared, if a launcher starts several processes."""
    eval: TrainEval = TrainEval(without=[])
    checkpoint: CheckpointSettings = CheckpointSettings()
    monitors: TrainMonitors = TrainMonitors(stop_on=[])
    trackers: Several[Part]
    """Where the metrics are also sent."""
    reward_report: dict[str, str] = Field(default_factory=dict)
    """Text for the report, about the reward."""

    controls: Several[Control | Literal["swapped-media"]]
    """Further runs on a spurious reward to compare with this one, or `swapped-media`."""
    stand_in: Control | None = None
    """Makes this run itself a control."""
    label_samples: PositiveInt = 16
    """Votes behind each label of a control that relabels."""

    _as_asked: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        names = [*self.stages, RUN]
        for number, (name, stage) in enumerate(self.stages.items(), start=1):
            if name == RUN:
                raise ValueError(f"a stage cannot be named {RUN!r}")
            if "kind" not in stage.model_fields_set and "method" not in stage.options:
                advice = suggest(name, {*self.stages} - {name}) if len(self.stages) > 1 else ""
                raise ValueError(f"stages.{name} is new, so it needs a method or a kind. {advice}")
            for target in set(stage.to or ()).difference(later := names[number:]):
                raise ValueError(
                    f"stages.{name}.to: {target!r} is not later. {suggest(target, later)}"
                )
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.mixture and not any(source.weight for source in self.mixture.values()):
            raise ValueError("every weight of the mixture is 0")
        if self.controls and not self.eval_data:
            raise ValueError("controls are compared on held-out tasks, so they need --eval-data")
        if "reward-hacking" in self.monitors.stop_on and not self.monitors.held_out_reward:
            raise ValueError("to stop on reward-hacking, set monitors.held_out_reward")
        return self

    def stored(self) -> dict[str, Any]:
        """The settings as `config.toml` holds them."""
        derived = {"steps"} if self.epochs else None
        table = self.model_dump(mode="json", exclude_none=True, exclude=derived)
        table = keeping_given(table, self.model_dump()) | self._as_asked
        return {key: value for key, value in table.items() if value not in (None, {})}

    @property
    def has_reward(self) -> bool:
        return self.reward.name != NO_REWARD or bool(self.environment or self.shaping)

    def steps_over(self, tasks: int) -> int:
        """The length of the run, if it has so many tasks."""
        if not self.epochs:
            return self.steps
        return math.ceil(round(self.epochs * tasks / self.sampling.prompts_per_step, 6)) or 1

    def may_change(self, key: str) -> bool:
        return key.startswith(_FREE_ON_RESUME)

    def of_this_call(self) -> dict[str, Any]:
        """The settings that are not stored."""
        return {"out": self.out, "accept_changes": self.accept_changes, "tokenizer": self.tokenizer}

    def stored_as(self, asked: "TrainSettings", keys: Iterable[str]) -> Self:
        """These settings, but stored with some as they were asked, before stages replaced them."""
        settings, table = self.model_copy(), asked.stored()
        settings._as_asked = {key: table.get(key) for key in keys}
        return settings
