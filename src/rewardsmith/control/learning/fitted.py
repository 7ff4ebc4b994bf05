"""What all fitted rewards share, and the base of those that are fitted once."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import Space

from rewardsmith.control import spaces
from rewardsmith.control.episodes import Episode
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.rewards.combinators import Scale
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


@dataclass(kw_only=True, eq=False)
class FittedReward(StepReward):
    """It keeps the spaces that it was fitted in, the scale of its output and its last metrics."""

    saved: ClassVar[tuple[str, ...]] = ("metrics",)

    def __post_init__(self) -> None:
        self.scale = Scale()
        self.spaces: tuple[Space[Any], Space[Any]] | None = None
        self.metrics: Figures = {}

    def start(self, run: "Run") -> None:
        self.spaces = run.gym.observation_space, run.gym.action_space

    def finish(self, run: "Run") -> Figures:
        return self.metrics

    def check_fitted(self) -> None:
        if self.spaces is None:
            raise InputError(f"{self.name} must be fitted first, by `fit --gym` or `train --gym`")

    def check_spaces(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().check_spaces(observation_space, action_space)
        for own, given in zip(self.spaces or (), (observation_space, action_space), strict=False):
            if spaces.as_json(own) != spaces.as_json(given):
                raise InputError(f"{self.name} was fitted on {own}, and this one has {given}")

    def save(self, folder: Path) -> None:
        self.scale.save(folder)
        (folder / "spaces.json").write_text(json.dumps([*map(spaces.as_json, self.spaces or ())]))

    def load(self, folder: Path) -> None:
        records = json.loads((folder / "spaces.json").read_text())
        observation_space, action_space = map(spaces.from_json, records)
        self.spaces, self.scale = (observation_space, action_space), Scale.load(folder)


@dataclass(kw_only=True, eq=False)
class FittedOnce(FittedReward):
    """Fitted in the first round, into plain arrays. A subclass writes `fit` and `pay`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.arrays: dict[str, Array] = {}

    @abstractmethod
    def fit(self, run: "Run") -> Figures:
        """Fill `arrays`, and perhaps set `scale`. Returns metrics."""

    @abstractmethod
    def pay(self, episodes: Sequence[Episode]) -> Iterable[Array]:
        """The scores, once it is fitted."""

    def update(self, run: "Run") -> Figures:
        if self.arrays:
            return {}
        self.metrics = self.fit(run)
        return self.metrics

    def score(self, episodes: Sequence[Episode]) -> Iterable[Array]:
        self.check_fitted()
        return self.pay(episodes)

    def save(self, folder: Path) -> None:
        super().save(folder)
        np.savez(folder / "arrays.npz", allow_pickle=False, **self.arrays)

    def load(self, folder: Path) -> None:
        super().load(folder)
        with np.load(folder / "arrays.npz", allow_pickle=False) as file:
            self.arrays = dict(file)
