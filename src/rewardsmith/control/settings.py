"""The settings of `train --gym` and `fit --gym`, and the recipes that they start from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from rewardsmith.control.catalog import AGENTS, REWARDS
from rewardsmith.control.gyms import GymSettings
from rewardsmith.control.programs.designer import DesignerSettings
from rewardsmith.control.sources import SCRIPTED, Source
from rewardsmith.core.errors import InputError
from rewardsmith.core.recipes import CONTROL_METHODS, last_name, with_absolute_code_paths
from rewardsmith.core.settings import (
    Layer,
    Part,
    Settings,
    Several,
    as_list,
    combine,
    read_toml,
)
from rewardsmith.runs.resuming import Resumable

NO_AGENT = "none"
Control = Literal["constant", "random", "true"]
# The settings, and the options of parts, that may name a file or a folder.
PATH_KEYS = {
    *("reward", "trusted", "rewards", "potential", "task", "behaviour"),
    *("data", "demonstrations", "eval_data", "baseline", "videos"),
    *("path", "examples", "calibration", "players", "candidates"),
    *("model", "encoder", "victim", "runs"),
}

_TUNED = Path(__file__).with_name("tasks") / "tuned.toml"
_DEFAULT_STEPS = 100_000
# As a layer, so that `--set agent.gamma=0.9` has a name to go with.
_DEFAULTS = {"agent": "ppo", "data": "random", "controls": ["constant", "random"]}


class EvalSettings(Settings):
    episodes: PositiveInt = 20
    """Evaluation episodes, from seeds that the agent never trains on."""
    every: PositiveInt = 1
    """Rounds between evaluations. The last round always has one."""
    deterministic: bool = True
    """The agent takes its likeliest action."""
    expert_return: float | None = None
    """The return that scores 1: by default the scripted expert's, or else the demonstrations'."""


class ControlSettings(Resumable):
    gym: GymSettings
    """The environment."""
    method: str | None = None
    """One of `rewardsmith list control-methods`."""
    reward: Part = Part(name="environment")
    """What the agent is paid."""
    trusted: Part = Part(name="environment")
    """The true reward, by which the agent is scored."""
    agent: Part = Part(name="ppo")
    """What learns from the reward: `ppo`, `sac`, `dqn` or another, or `none`."""
    view: Part | None = None
    """Changes what the agent observes. Episodes keep the environment's own observations."""
    wrappers: Several[Part]
    """Change the environment itself, innermost first."""
    extras: Several[Part]
    """Further parts, which act in each round after the reward's update."""
    labeller: Part | None = None
    """Answers the reward's questions: `true-reward`, `file`, `person` or another."""
    labels: NonNegativeInt = 300
    """The most questions that the labeller is asked, over all rounds."""
    designer: DesignerSettings | None = None
    """The language model of a method that has one write code, or make a choice."""
    data: Source = Source(name="random")
    """The episodes that the first round starts from."""
    demonstrations: Source | None = None
    """Episodes in which the task is done well."""
    eval_data: Source | None = None
    """With no agent, the reward is measured on these; by default on new scripted episodes."""
    collect: bool = True
    """If false, the agent learns from `data` alone, and `steps` counts its updates."""
    rounds: PositiveInt = 10
    """Each updates the reward, trains the agent and ends with a checkpoint."""
    steps: PositiveInt | None = None
    """The agent's steps over all rounds: as tuned for a built-in task, or else 100,000."""
    fresh_agent: bool = False
    """Start a new agent in each round that trains. By default each gets all the tuned steps."""
    history_mb: PositiveFloat = 1000
    """The memory for played episodes. The oldest make way."""
    controls: Several[Control]
    """Rewards on which the same agent is also trained, for comparison."""
    eval: EvalSettings = EvalSettings()
    """How the agent is measured."""
    threads: PositiveInt = 1
    """Torch's threads. More help only large networks."""
    seed: int = 0
    """Decides every random draw."""

    @property
    def steps_of_an_agent(self) -> int:
        """How long one agent trains: for the whole run, or with `fresh_agent` for one round."""
        return max((self.steps or 0) // (self.rounds if self.fresh_agent else 1), 1)

    def may_change(self, key: str) -> bool:
        return key in ("controls", "threads") or super().may_change(key)

    def for_control(self, name: Control) -> "ControlSettings":
        """The same agent, environment and budget, with a reward that learns nothing."""
        table = {"name": name, "seed": abs(self.seed)} if name == "random" else {"name": name}
        dropped: dict[str, Any] = {
            "method": None,
            "labeller": None,
            "designer": None,
            "view": None,
            "extras": [],
            "controls": [],
        }
        if self.fresh_agent:
            dropped |= {"fresh_agent": False, "steps": self.steps_of_an_agent, "rounds": 1}
        reward = self.trusted if name == "true" else Part.model_validate(table)
        return self.model_copy(update={**dropped, "reward": reward})


def stack_settings(layers: Sequence[Layer]) -> ControlSettings:
    """The layers, over their method's recipe, over what was tuned for the task and the agent.

    They cannot replace the recipe's reward, view or extras, or what it lists as `essential`.
    """
    if last_name("gym", layers) is None:
        raise InputError("--gym is missing: name an environment, such as Pendulum-v1 or key-door")
    name = last_name("method", layers)
    recipe = dict(CONTROL_METHODS.read(name)) if name else {}
    recipe.pop("summary", None)
    essential = recipe.pop("essential", [])
    given = (_with_absolute_paths(with_absolute_code_paths(dict(layer))) for layer in layers)
    settings = combine(ControlSettings, [_DEFAULTS, recipe, *given])
    is_a_fit = settings.agent.name == NO_AGENT and "reward" in recipe
    for key in ["reward"] if is_a_fit else ["reward", "view", "extras", *essential]:
        _check_kept(key, recipe, settings)
    return _tuned(settings)


def _check_kept(key: str, recipe: Layer, settings: ControlSettings) -> None:
    """Refuse to run under a method's name without one of its parts, or a `part.option`."""
    kind, _, option = key.partition(".")
    chosen = as_list(settings.model_dump(include={kind})[kind]) or []
    if option and option not in chosen[0]:
        raise InputError(
            f"the method {settings.method} needs {key}, which naming another {kind} drops: "
            f"add --set {key}={recipe[kind][option]} if that {kind} has it, or leave out --method"
        )
    for own in [] if option else map(Part.model_validate, as_list(recipe.get(kind, []))):
        if own.name not in [part["name"] for part in chosen]:
            raise InputError(
                f"the setting {kind} would replace `{own.name}`, which makes the method "
                f"{settings.method}: leave out either that setting or --method"
            )


def _tuned(settings: ControlSettings) -> ControlSettings:
    if settings.agent.name == NO_AGENT:
        return settings
    family = getattr(AGENTS.load(settings.agent.name), "family", settings.agent.name)
    tuned = dict(read_toml(_TUNED).get(settings.gym.name, {}).get(family, {}))
    steps = tuned.pop("steps", _DEFAULT_STEPS) * (settings.rounds if settings.fresh_agent else 1)
    agent = AGENTS.with_defaults(Part.model_validate({**tuned, **dict(settings.agent)}))
    return settings.model_copy(update={"agent": agent, "steps": settings.steps or steps})


def _with_absolute_paths(value: Any, key: str = "") -> Any:
    """A layer whose files and folders are found from anywhere, as a resume needs."""
    if isinstance(value, list):
        return [_with_absolute_paths(each, key) for each in value]
    if isinstance(value, dict) and key != "gym":  # an environment's arguments are its own
        if key in ("rewards", "terms") and "name" not in value:  # rewards under the user's names
            return {name: _with_absolute_paths(each, "reward") for name, each in value.items()}
        return {k: _with_absolute_paths(v, key if k == "name" else k) for k, v in value.items()}
    if key in PATH_KEYS and (type(value) is str or isinstance(value, Path)):
        # Unlike Path's methods, these take any text, however long.
        path = os.path.expanduser(value)  # noqa: PTH111
        exists = os.path.exists(path)  # noqa: PTH110
        if exists and not (value in (*SCRIPTED, "pixels") or str(value) in REWARDS):
            return str(Path(path).absolute())
    return value
