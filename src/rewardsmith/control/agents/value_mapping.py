"""Orchestrated value mapping: a table for each channel of the reward, on a scale of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from rewardsmith.control.agents.base import advise_agent
from rewardsmith.control.agents.table import Table, Values
from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import PositiveShare

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

MapName = Literal["identity", "log", "log-linear"]

_SIGNS = {"+": 1, "-": -1}  # the first letter of a channel's name, and its λ


@dataclass(frozen=True)
class ValueMap:
    """f(Q) = ½·ln(Q + d), which for `log-linear` goes on as a line where Q + d > 1."""

    name: MapName
    offset: float

    def __call__(self, value: float) -> float:
        if self.name == "identity":
            return value
        shifted = value + self.offset
        return (shifted - 1 if self.name == "log-linear" and shifted > 1 else math.log(shifted)) / 2

    def inverse(self, mapped: float) -> float:
        if self.name == "identity":
            return mapped
        is_linear = self.name == "log-linear" and mapped > 0
        return (2 * mapped + 1 if is_linear else math.exp(2 * mapped)) - self.offset


@dataclass(kw_only=True, eq=False)
class ValueMapping(Table):
    """Q-learning on the reward's gains and losses apart, each on a logarithmic scale."""

    learning_rate: PositiveShare = 0.1
    """β_reg, the step towards the TD target before the map. A large one biases noisy values."""
    mapped_rate: PositiveShare = 0.5
    """β_f, the step after the map. At 1 the map would cancel out."""
    initial_value: NonNegativeFloat = 0.0
    """The starting value of each channel of gains."""
    gains: MapName = "log-linear"
    losses: MapName = "log-linear"
    offset: PositiveFloat = 0.02
    """The d of the logarithmic maps."""
    terms: bool = False
    """Give each named term of the reward its own two channels."""

    def new_tables(self) -> dict[str, Values]:
        return {}  # a channel gets its table when the reward first names it

    def start(self, run: "Run") -> None:
        super().start(run)
        if len(self.counts) > 1:
            raise InputError(
                f"value mapping needs one Discrete action, and {run.gym.name} has "
                f"{run.gym.action_space}: {advise_agent(run, 'table')}"
            )
        self._maps = {
            "+": ValueMap(self.gains, self.offset),
            "-": ValueMap(self.losses, self.offset),
        }

    def action_values(self, member: int, state: bytes) -> Sequence[float]:
        """Σ_j λ_j·Q_j."""
        totals = [0.0] * self.counts[0]
        for name, table in self.tables.items():
            sign = _SIGNS[name[0]]
            totals = [total + sign * q for total, q in zip(totals, table.peek(state), strict=True)]
        return totals

    def learn(self, episodes: Sequence[Episode], reward: StepReward, rate: float) -> None:
        terms = reward.terms(episodes) if self.terms else {"reward": reward(episodes)}
        for term in terms:
            self.tables.setdefault(f"+{term}", Values(self.counts[0], self.initial_value))
            self.tables.setdefault(f"-{term}", Values(self.counts[0], 0.0))
        # A term that a redesigned reward no longer has would go on steering the agent.
        self.tables = {name: table for name, table in self.tables.items() if name[1:] in terms}
        for number, episode in enumerate(episodes):
            paid = {
                name: (_SIGNS[name[0]] * terms[name[1:]][number]).clip(min=0).tolist()
                for name in self.tables
            }
            self._learn_from(episode, paid, rate)

    def _learn_from(self, episode: Episode, paid: dict[str, list[float]], rate: float) -> None:
        [states], actions = self.states(episode.observations), self.action_numbers(episode)
        for t in reversed(range(len(episode))):
            [action], totals = actions[t], self.action_values(0, states[t + 1])
            best = totals.index(max(totals))
            gamma = 0 if episode.terminated and t == len(episode) - 1 else self.gamma
            for name, table in self.tables.items():
                f, row = self._maps[name[0]], table[states[t]]
                target = paid[name][t] + gamma * table[states[t + 1]][best]
                # Averaging comes before the map, since E[f(target)] is not f(E[target]).
                averaged = row[action] + rate * (target - row[action])
                mapped = f(row[action])
                row[action] = f.inverse(mapped + self.mapped_rate * (f(averaged) - mapped))
