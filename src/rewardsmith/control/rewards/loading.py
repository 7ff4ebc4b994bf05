"""Finds a step reward by its name, and saves one so that it loads again."""

import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from rewardsmith.control.catalog import REWARDS
from rewardsmith.control.parts import SAVED_ATTRIBUTES, load_part, save_part
from rewardsmith.control.rewards.absorbing import Absorption
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.rewards.functions import lift
from rewardsmith.core.errors import InputError, require
from rewardsmith.core.given import GIVEN_IN_PYTHON, given_or_named
from rewardsmith.core.registry import check_options, names_code
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Share, name_and_options
from rewardsmith.rewards.loading import STEP_REWARD_MARK, saved_step_reward
from rewardsmith.runs import atomic
from rewardsmith.runs.folder import read_record, reading, write_record

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

Member: TypeAlias = Any  # the annotation of an option that is anything which `load_reward` takes

_OF_LIFTING = ("batched", "timing")


def load_reward(reward: Any, **options: Any) -> StepReward:
    """From a built-in name, `file.py:f`, a fitted folder or run, a table, a function or a list."""
    name, stored = name_and_options(reward)
    name, options = given_or_named("reward", name), {**stored, **options}
    if isinstance(name, StepReward):
        return name
    if isinstance(name, list | tuple):
        return load_reward("sum", rewards=list(name), **options)
    if callable(name):
        return _build(name, getattr(name, "__name__", "the reward"), options)
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a reward is a name, a table or a function, not {name!r:.60}")
    name = os.fspath(name)
    if name not in REWARDS and Path(name).is_dir():
        return _load_saved(Path(name), **check_options(_load_saved, options, prefix="reward."))
    if name.endswith(".py"):
        raise InputError(f"{name} needs the name of a function in it, as in {name}:reward")
    if os.sep in name and not names_code(name):
        raise InputError(f"{name}: no such folder")
    file = Path(name.rpartition(":")[0])
    if file.name == "program.py" and file.with_name(SAVED_ATTRIBUTES).exists():
        raise InputError(
            f"a model wrote {file}, so it runs only in the sandbox: name the folder of its run"
        )
    try:
        factory = REWARDS.load(name)
    except ModuleNotFoundError as error:  # a learned reward, where Gymnasium alone is installed
        require(str(error.name), extra="control")
        raise
    return _build(factory, Path(name).name, options)


def save_reward(
    reward: StepReward, table: Mapping[str, Any], folder: Path, absorption: Absorption | None
) -> None:
    """`table` has the name and the options from which the reward was built."""
    record = {"reward": hide_secrets(table), "absorption": absorption and asdict(absorption)}
    with atomic.staged(folder) as stage:
        save_part(reward, stage)
        write_record(stage / STEP_REWARD_MARK, record)


def _build(factory: Any, name: str, options: Mapping[str, Any]) -> StepReward:
    if inspect.isclass(factory):
        built = factory(**check_options(factory, options, prefix="reward."))
        if not callable(built):
            raise InputError(f"{name} is neither a StepReward nor a class that can be called")
        reward = built if isinstance(built, StepReward) else lift(built, name, {})
    else:
        own = {key: value for key, value in options.items() if key not in _OF_LIFTING}
        if inspect.isfunction(factory) or own:
            factory = functools.partial(factory, **check_options(factory, own, prefix="reward."))
        reward = lift(factory, name, options)
    reward.name = name
    return reward


def _load_saved(
    folder: Path, *, trust_code: bool = False, gamma: Share | None = None
) -> StepReward:
    if (place := saved_step_reward(folder)) is None:
        raise InputError(f"{folder} holds no reward from `fit --gym` or `train --gym`")
    with reading(place / STEP_REWARD_MARK):
        record = read_record(place / STEP_REWARD_MARK)
        table, stored = record["reward"], record.get("absorption")
        absorption = Absorption(**stored) if stored else None
    check_loadable(table, folder, trust_code=trust_code)
    reward = load_reward(table)
    load_part(reward, place)
    return Frozen(reward, absorption, gamma)


def check_loadable(table: Mapping[str, Any], folder: Path, *, trust_code: bool) -> None:
    """A folder from someone else must not be able to run code by naming it."""
    gym = name_and_options(table.get("gym"))[0]
    texts = [*_texts(table)]
    for text in texts:
        if text == GIVEN_IN_PYTHON:
            raise InputError(f"{folder} cannot be loaded: it needs an object given in Python")
        # It could also trust another folder on the user's behalf, or import one as `module:ID`.
        runs_code = names_code(text) or text == "trust_code" or (text == gym and ":" in text)
        runs_code |= text == "isolation" and "none" in texts  # a model's code, with no sandbox
        if runs_code and not trust_code:
            raise InputError(
                f"{folder} would run code, by {text}. If you trust it, add "
                "--set reward.trust_code=true (in Python, trust_code=True). Inside another reward, "
                "give it as a table of its name and trust_code"
            )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for inner in [*value, *value.values()] if isinstance(value, Mapping) else value:
            yield from _texts(inner)


class Frozen(StepReward):
    """A saved reward. It has no members for a run to see, so nothing fits it again.

    `gamma` discounts any absorbing state. By default it is that of the agent which is being paid,
    and outside a run that of the run which saved it.
    """

    def __init__(
        self, reward: StepReward, absorption: Absorption | None, gamma: float | None
    ) -> None:
        self.reward, self.name, self._absorption = reward, reward.name, absorption
        self.reads, self.timing = reward.reads, reward.timing
        self.needs_batches, self._gamma = reward.needs_batches, gamma

    def start(self, run: "Run") -> None:
        if self._gamma is None and run.agent:
            self._gamma = run.agent.gamma

    def score(self, episodes: Any) -> Any:
        if self._absorption:
            gamma = self._absorption.gamma if self._gamma is None else self._gamma
            return replace(self._absorption, gamma=gamma).pay(self.reward, episodes)
        return self.reward.score(episodes)

    def terms(self, episodes: Any) -> Any:
        return super().terms(episodes) if self._absorption else self.reward.terms(episodes)

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        self.reward.check_spaces(observation_space, action_space)

    def close(self) -> None:
        self.reward.__exit__()
