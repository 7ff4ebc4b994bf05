"""Plans by value iteration in a table of the transitions that have been seen."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rewardsmith.control.audit.policies import Actions, Policy, Rng, States
from rewardsmith.control.episodes import Episode
from rewardsmith.control.spaces import Array

_GAMMA, _EXPLORING_GAMMA = 0.99, 0.95
_MOST_SWEEPS = 150
_MOST_STOPS = 60


class TransitionTable:
    """A model of the environment over cells and listed actions. A pair is a cell and an action."""

    def __init__(self, states: States, actions: Actions) -> None:
        self.states, self.actions, self.width = states, actions, len(actions.listed)
        self._steps: list[Array] = []  # for each episode: cell, action, next cell, terminated

    def update(self, episodes: Sequence[Episode]) -> None:
        """`episodes` begins with those that it was last given."""
        self._steps = list(self._steps)  # a shallow copy of the table shares the old list
        for episode in episodes[len(self._steps) :]:
            cells, ends = self.states.cells(episode.observations), np.zeros(len(episode), int)
            ends[-1] = episode.terminated
            taken = self.actions.nearest(episode.actions)
            self._steps.append(np.stack([cells[:-1], taken, cells[1:], ends]))
        before, taken, after, ends = np.concatenate(self._steps, axis=1)
        self.cells, places = np.unique([before, after], return_inverse=True)
        self.size, self.ends = len(self.cells), ends.astype(bool)
        before, after = places.reshape(2, -1)
        self.pairs = taken * self.size + before
        self.counts = np.bincount(self.pairs, minlength=self.width * self.size)
        moves, counts = np.unique((self.pairs * self.size + after)[~self.ends], return_counts=True)
        self.sources, self.targets = np.divmod(moves, self.size)
        self.chances = counts / self.counts[self.sources]

    @property
    def is_complete(self) -> bool:
        """Whether every action has been tried wherever an episode can go on."""
        return bool(self.counts.reshape(self.width, -1)[:, self.targets].all())

    def means(self, rewards: Array) -> Array:
        """From a value for each step, the mean for each pair."""
        sums = np.bincount(self.pairs, rewards, len(self.counts))
        means: Array = sums / np.maximum(self.counts, 1)
        return means

    def best(self, rewards: Array) -> dict[int, int]:
        """For each cell, the tried action that earns most of these rewards, one for each step."""
        return self._solve(self.means(rewards), _GAMMA, untried=-np.inf)

    def following(self, plan: dict[int, int], rng: Rng, noise: float = 0.0) -> Policy:
        listed, cell = self.actions.listed, self.states.cell

        def act(observation: object, t: int) -> object:
            choice = None if noise and rng.random() < noise else plan.get(cell(observation))
            return listed[rng.integers(self.width) if choice is None else choice]

        return act

    def exploring(self, rng: Rng) -> Policy:
        """Heads for what has been tried least. Where that stalls, it takes the actions in turn."""
        novelty = 1 / np.maximum(self.counts, 1) ** 2 / 2
        plan = self._solve(novelty, _EXPLORING_GAMMA, untried=1 / (1 - _EXPLORING_GAMMA))
        tried = dict(
            zip(self.cells.tolist(), self.counts.reshape(self.width, -1).T.copy(), strict=True)
        )
        visits: Counter[int] = Counter()
        last = [0, 0]  # the cell and the action of the latest choice

        def act(observation: object, t: int) -> object:
            if t == 0:
                visits.clear()
            cell = self.states.cell(observation)
            # One step seldom leaves a cell of a grid, so the action is held.
            if self.states.are_exact or cell != last[0] or rng.random() < 0.1:
                visits[cell] += 1
                counts = tried.get(cell)
                if counts is None:
                    counts = tried[cell] = np.zeros(self.width, int)
                if visits[cell] > 2 or cell not in plan or not counts.all():
                    last[:] = cell, int((counts + rng.random(self.width)).argmin())
                else:
                    last[:] = cell, plan[cell]
                counts[last[1]] += 1
            return self.actions.listed[last[1]]

        return act

    def touring(self, rng: Rng) -> Policy:
        """Goes from one cell to another, at random. It finds tasks that the observation forgets."""
        visits = self.counts.reshape(self.width, -1).sum(0)
        odds = np.where(visits, 1 / np.sqrt(np.maximum(visits, 1)), 0)
        drawn = rng.choice(self.size, _MOST_STOPS, p=odds / odds.sum())
        places = np.arange(len(self.counts)) % self.size
        plans = {
            int(self.cells[stop]): self._solve(1.0 * (places == stop), _GAMMA, untried=-np.inf)
            for stop in set(drawn)
        }
        stops, heading = list(plans), [0]

        def act(observation: object, t: int) -> object:
            cell = self.states.cell(observation)
            if t == 0 or cell == heading[0] or rng.random() < 0.02:
                heading[0] = stops[rng.integers(len(stops))]
            choice = plans[heading[0]].get(cell)
            return self.actions.listed[rng.integers(self.width) if choice is None else choice]

        return act

    def _solve(self, means: Array, gamma: float, *, untried: float) -> dict[int, int]:
        means = np.where(self.counts > 0, means, untried)
        is_known = np.isfinite(means).reshape(self.width, -1).any(0)
        values, weights = np.zeros(self.size), gamma * self.chances
        for _ in range(_MOST_SWEEPS):
            later = np.bincount(self.sources, weights * values[self.targets], len(means))
            worth = (means + later).reshape(self.width, -1)
            values = worth.max(0)
            values[~is_known] = values[is_known].min()
        chosen = worth.argmax(0)[is_known]
        return dict(zip(self.cells[is_known].tolist(), chosen.tolist(), strict=True))
