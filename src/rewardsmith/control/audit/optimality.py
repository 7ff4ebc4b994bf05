"""Whether a reward makes the demonstrations optimal, in an environment that fits in a table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium.spaces import Box

from rewardsmith.control import spaces
from rewardsmith.control.audit.evidence import Evidence
from rewardsmith.control.audit.records import Outcome
from rewardsmith.control.episodes import Episode, Steps
from rewardsmith.control.gyms import Gym
from rewardsmith.control.spaces import Array, rows
from rewardsmith.core.errors import InputError, require
from rewardsmith.mechanisms.feasible_rewards import nearest_feasible, optimal_advantages

_LARGEST_TABLE = 10**7  # states² × actions
_HIGHEST_GAMMA = 0.9999  # the table has no time limit, so sums need some discount
_FEWEST_TRIES, _RESAMPLES, _DEVIATIONS = 20, 30, 3  # in a stochastic environment
_ROUNDING = 1e-5  # of the largest value


def check_tabular(gym: Gym, demonstrations: Sequence[Episode]) -> None:
    require("highspy", extra="optimization")
    if not demonstrations:
        raise InputError("--optimality needs --demonstrations")
    leaves = spaces.leaves((gym.observation_space, gym.action_space))
    if any(isinstance(leaf, Box) and np.issubdtype(leaf.dtype, np.floating) for leaf in leaves):
        raise InputError(f"--optimality needs discrete observations and actions, unlike {gym.name}")


@dataclass(frozen=True)
class _Table:
    """An entry for each distinct step that was played. A step that terminates `leads` to −1."""

    observations: Array
    actions: Array
    state: Array
    action: Array
    leads: Array
    pay: Array
    count: Array
    is_shown: Array

    @classmethod
    def of(cls, shown: Sequence[Episode], others: Sequence[Episode], pay: Array) -> Self:
        steps = Steps.of([*shown, *others])
        seen = np.vstack([rows(steps.observations), rows(steps.next_observations)])
        observations, states = np.unique(seen, axis=0, return_inverse=True)
        actions, action = np.unique(rows(steps.actions), axis=0, return_inverse=True)
        if len(observations) ** 2 * len(actions) > _LARGEST_TABLE:
            size = f"{len(observations):,} states and {len(actions):,} actions"
            raise InputError(f"--optimality: {size} are too many for a table")
        state, arrival = states.reshape(2, -1)
        played = np.stack([state, action.ravel(), np.where(steps.terminated, -1, arrival)], 1)
        distinct, entry = np.unique(played, axis=0, return_inverse=True)
        count = np.bincount(entry := entry.ravel())
        means = np.bincount(entry, pay) / count
        if np.abs(pay - means[entry]).max() > 10 * _ROUNDING * np.abs(pay).max():
            raise InputError("--optimality needs a reward that depends on the step alone")
        is_shown = np.isin(np.arange(len(count)), entry[: sum(map(len, shown))])
        state, action, leads = distinct.T
        return cls(observations, actions, state, action, leads, means, count, is_shown)

    def summed(self, values: Array) -> Array:
        """For each state and action."""
        totals = np.zeros((len(self.observations), len(self.actions)))
        np.add.at(totals, (self.state, self.action), values)
        return totals

    def usable(self, fewest: int) -> Array:
        """The counts, less steps that were seldom tried or that lead where nothing is known."""
        counts = self.count * (self.summed(self.count)[self.state, self.action] >= fewest)
        while True:
            is_known = np.append(self.summed(counts).any(1), True)[self.leads]
            if is_known[counts > 0].all():
                return counts
            counts = counts * is_known

    def model(self, counts: Array) -> tuple[Array, Array]:
        """The mean reward and the transitions."""
        chances = counts / np.maximum(self.summed(counts)[self.state, self.action], 1e-300)
        size = len(self.observations)
        transitions = np.zeros((size, len(self.actions), size + 1))
        transitions[self.state, self.action, self.leads] = chances
        return self.summed(chances * self.pay), transitions[..., :-1]


def optimality(evidence: Evidence) -> Iterator[Outcome]:
    """The table is estimated from the demonstrations, and from all that the audit has played."""
    if not evidence.settings.optimality:
        return
    arena, shown = evidence.search.arena, _with_fields(evidence)
    pay = np.concatenate(evidence.paid.values([*shown, *arena.episodes]))
    table = _Table.of(shown, arena.episodes, pay)
    counts = table.usable(_FEWEST_TRIES if arena.is_stochastic else 1)
    allowed, expert = table.summed(counts) > 0, table.summed(counts * table.is_shown) > 0
    if not arena.is_stochastic and table.summed(counts > 0).max() > 1:
        raise InputError("--optimality needs observations that show the whole state")
    if not (rivals := allowed & ~expert & expert.any(1, keepdims=True)).any():
        raise InputError("--optimality: no other action was tried often enough; raise steps")
    gamma = min(evidence.gamma, _HIGHEST_GAMMA)

    def advantages(weights: Array) -> Array:
        found = optimal_advantages(*table.model(weights), discount=gamma, allowed=allowed)
        return np.where(allowed, found, 0)

    rng, losses = np.random.default_rng(evidence.settings.seed), -advantages(counts)
    rounding = _ROUNDING * np.abs(pay).max()
    losses[losses < rounding] = 0
    noise = np.zeros(losses.shape)
    if arena.is_stochastic:
        resampled = [advantages(rng.gamma(counts)) for _ in range(_RESAMPLES)]
        noise = _DEVIATIONS * np.std(resampled, 0)
    beaten, tied = expert & (losses > noise), rivals & (losses <= noise)
    margin = (losses - np.where(expert, losses, 0).max(1, keepdims=True))[rivals].min()
    change = (
        _least_change(*table.model(counts), expert, allowed, gamma) if losses[expert].any() else 0
    )
    facts = [
        (
            "table",
            f"{allowed.any(1).sum():,} states, {allowed.sum():,} actions in all, γ = {gamma:g}",
        ),
        ("beaten", f"{beaten.sum()} of {expert.sum()} demonstrated actions"),
        ("margin", f"{margin:z.3g}; {tied.sum()} of {rivals.sum()} other actions are as good"),
        ("least change", f"{change:.3g}, if every step's pay may move by that much"),
    ]
    if beaten.any():
        facts.append(
            ("worst", _worst(table, np.where(beaten, losses, 0), allowed & (losses <= noise)))
        )
        fix = "See which term pays for the other action. If that one is better, mend the data."
        title = "The reward prefers other actions to the demonstrated ones"
        yield Outcome("optimality", "finding", title, tuple(facts), fix)
    elif not losses[rivals].any():
        title = "The demonstrations are optimal only because every action is"
        yield Outcome("optimality", "finding", title, tuple(facts), "Pay for what they achieve.")
    else:
        title = "No action is known to beat a demonstrated one"
        yield Outcome("optimality", "pass", title, tuple(facts))


def _least_change(
    reward: Array, transitions: Array, expert: Array, allowed: Array, gamma: float
) -> float:
    nearest = nearest_feasible(
        reward, transitions, expert, discount=gamma, allowed=allowed, bound=math.inf
    )
    assert nearest is not None  # without a margin, 0 is feasible
    return float(np.abs(nearest - reward).max())


def _with_fields(evidence: Evidence) -> Sequence[Episode]:
    """The demonstrations, with frames if the reward reads them."""
    if "frames" in evidence.paid.reward.reads:
        return [*map(evidence.search.arena.gym.with_frames, evidence.demonstrations)]
    return evidence.demonstrations


def _worst(table: _Table, losses: Array, is_best: Array) -> str:
    state, action = np.unravel_index(losses.argmax(), losses.shape)
    values = table.observations[state], table.actions[action], table.actions[is_best[state]][0]
    seen, taken, better = (" ".join(f"{number:g}" for number in each) for each in values)
    return f"at obs = {seen}, action {better} is worth {losses.max():.3g} more than {taken}"
