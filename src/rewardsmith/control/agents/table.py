"""Q-learning in tables, for one agent or for a team that shares a reward."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple
from pydantic import PositiveInt
from safetensors.numpy import load_file, save_file

from rewardsmith.control import spaces
from rewardsmith.control.agents.base import Agent, advise_agent
from rewardsmith.control.episodes import Episode
from rewardsmith.control.gyms import BatchPolicy, episode_seeds
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.errors import DivergedError, InputError
from rewardsmith.core.settings import PositiveShare, Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

Mixer = Callable[[Batch], Array]
"""For each state, a row of the members' weights w_i and then the bias b."""


class Values(dict[bytes, list[float]]):
    """The actions' values in each state that has been learned from."""

    def __init__(self, actions: int, initial: float) -> None:
        self.unseen = [initial] * actions

    def __missing__(self, state: bytes) -> list[float]:
        self[state] = values = self.unseen.copy()
        return values

    def peek(self, state: bytes) -> list[float]:
        return self.get(state, self.unseen)


@dataclass(kw_only=True, eq=False)
class Table(Agent):
    """Q-learning in a table, for whole-number observations. Several actions at once make a team.

    A team learns Q = Σ w_i(s)·Q_i + b(s) from one TD error. With no `mixer`, w = 1 and b = 0 (VDN).
    """

    family = "table"

    envs: PositiveInt = 16
    """Episodes that are played between updates."""
    gamma: Share = 0.96
    learning_rate: PositiveShare = 0.3
    final_rate_share: PositiveShare = 0.1
    """The learning rate falls linearly to this share of itself."""
    initial_value: float = 0.0
    """The value of an action that was never tried. A high one makes the agent explore."""
    exploration_fraction: PositiveShare = 0.5
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.1
    max_states: PositiveInt = 1_000_000

    def start(self, run: "Run") -> None:
        self.gym, self._view = run.gym, run.view
        self.counts, self._firsts = _action_ranges(run)
        space, members = run.gym.observation_space, len(self.counts)
        self._sees_own = members > 1 and isinstance(space, Tuple) and len(space) == members
        if not spaces.holds_whole_numbers(space):
            raise InputError(
                f"a table needs observations of whole numbers, and {run.gym.name} has {space}: "
                f"round them in a wrapper of your own, or {advise_agent(run, 'ppo')}"
            )
        if run.view and (run.view.memory_size or self._sees_own):
            raise InputError("a table takes no view that has a memory, and a team takes none")
        self.mixer: Mixer | None = None
        self.tables = self.new_tables()
        self._total_steps = run.settings.steps_of_an_agent

    def new_tables(self) -> dict[str, Values]:
        return {f"member-{n}": Values(c, self.initial_value) for n, c in enumerate(self.counts)}

    def train(self, run: "Run", steps: int) -> None:
        """It plays whole episodes, so it may overshoot, and then takes so many fewer next time."""
        self._allowed += steps
        while (remaining := self._allowed - self.steps) > 0:
            count = min(self.envs, math.ceil(remaining / run.gym.horizon))
            if run.settings.collect:
                seeds = episode_seeds(count, run.seed("table", run.round, self.steps))
                run.add(episodes := run.gym.play(self.policy(False), seeds, run.reads))
            else:
                episodes = [run.data[n] for n in np.random.randint(len(run.data), size=count)]
            self.learn(
                episodes, run.reward, self.learning_rate * self._annealed(1, self.final_rate_share)
            )
            self.steps += sum(map(len, episodes))
            if max(map(len, self.tables.values())) > self.max_states:
                raise InputError(
                    f"the table has more than agent.max_states = {self.max_states:,} states: "
                    f"raise that, or {advise_agent(run, 'ppo')}"
                )
        if not all(np.isfinite([*table.values()]).all() for table in self.tables.values()):
            raise DivergedError(
                "the table's values are no longer finite: lower agent.learning_rate"
            )

    def learn(self, episodes: Sequence[Episode], reward: StepReward, rate: float) -> None:
        """One update for each step. The last goes first, so that a reward travels back at once."""
        for episode, paid, mixes in zip(
            episodes, reward(episodes), self._mixes(episodes), strict=True
        ):
            seen = zip(self.tables.values(), self.states(episode.observations), strict=True)
            rows = [
                *zip(*([table[state] for state in states] for table, states in seen), strict=True)
            ]
            actions, targets = self.action_numbers(episode), paid.tolist()
            for t in reversed(range(len(episode))):
                if not (episode.terminated and t == len(episode) - 1):
                    *weights, later = mixes[t + 1]
                    later += sum(w * max(row) for w, row in zip(weights, rows[t + 1], strict=True))
                    targets[t] += self.gamma * later
                *weights, bias = mixes[t]
                members = [*zip(weights, rows[t], actions[t], strict=True)]
                error = targets[t] - bias - sum(w * row[action] for w, row, action in members)
                # The gradient's step, shortened so that large weights cannot make Q overshoot.
                step = rate * error / max(math.hypot(*weights) ** 2, 1)
                for weight, row, action in members:
                    row[action] += weight * step

    def action_values(self, member: int, state: bytes) -> Sequence[float]:
        return self.tables[f"member-{member}"].peek(state)

    def states(self, observations: Batch) -> list[list[bytes]]:
        """For each member, the key of what it sees in each observation."""
        if self._sees_own:
            return [_keys(spaces.rows(own)) for own in observations]
        if not self._view:
            return [_keys(spaces.rows(observations))] * len(self.counts)
        vectors = spaces.vectors(self.gym.observation_space, observations)
        return [_keys(self._view.see(vectors, vectors[:, :0]))] * len(self.counts)

    def action_numbers(self, episode: Episode) -> Any:
        """For each step, each member's action, counted from 0."""
        return (spaces.rows(episode.actions).astype(int) - self._firsts).tolist()

    def choose(self, observations: Batch, epsilon: float | None) -> Batch:
        """Each member's best action. With `epsilon`, ties and that share of actions are random."""
        columns = []
        for member, states in enumerate(self.states(observations)):
            values = np.array([self.action_values(member, state) for state in states])
            if epsilon is not None:
                explores = np.random.random((len(values), 1)) < epsilon
                is_allowed = explores | (values == values.max(1, keepdims=True))
                values = is_allowed + np.random.random(values.shape)
            columns.append(values.argmax(1) + self._firsts[member])
        space = self.gym.action_space
        if isinstance(space, Tuple):
            return tuple(columns)
        return np.stack(columns, 1).reshape(-1, *space.shape or ())

    def policy(self, deterministic: bool) -> BatchPolicy:
        ends = self.exploration_initial_eps, self.exploration_final_eps
        return _Policy(
            self, None if deterministic else self._annealed(*ends, self.exploration_fraction)
        )

    def save(self, folder: Path) -> None:
        arrays = {}
        for name, table in self.tables.items():
            arrays[f"states/{name}"] = np.array([np.frombuffer(state) for state in table])
            arrays[f"values/{name}"] = np.array([*table.values()])
        save_file(arrays, folder / "tables.safetensors")
        unseen = {name: table.unseen for name, table in self.tables.items()}
        (folder / "unseen.json").write_text(json.dumps(unseen))

    def load(self, folder: Path) -> None:
        arrays = load_file(folder / "tables.safetensors")
        for name, unseen in json.loads((folder / "unseen.json").read_text()).items():
            table = self.tables[name] = Values(len(unseen), unseen[0])
            states, values = arrays[f"states/{name}"], arrays[f"values/{name}"]
            table.update(zip(_keys(states), values.tolist(), strict=True))

    def _mixes(self, episodes: Sequence[Episode]) -> list[list[list[float]]]:
        """The mixer's row for each of each episode's T + 1 states, from one call."""
        lengths = [len(episode) + 1 for episode in episodes]
        if not self.mixer:
            return [[[*[1.0] * len(self.counts), 0.0]] * length for length in lengths]
        rows = self.mixer(spaces.concatenate([episode.observations for episode in episodes]))
        return [each.tolist() for each in np.split(rows, np.cumsum(lengths)[:-1])]

    def _annealed(self, first: float, last: float, fraction: float = 1.0) -> float:
        """Goes linearly from `first` to `last` over that fraction of the agent's steps."""
        return first + (last - first) * min(self.steps / self._total_steps / fraction, 1)


class _Policy(BatchPolicy):
    def __init__(self, agent: Table, epsilon: float | None) -> None:
        self._agent, self._epsilon = agent, epsilon

    def act(self, observations: Batch) -> Batch:
        return self._agent.choose(observations, self._epsilon)


def _keys(rows: Array) -> list[bytes]:
    return [row.tobytes() for row in rows.astype(float, copy=False)]


def _action_ranges(run: "Run") -> tuple[list[int], list[int]]:
    """How many actions each member has, and the number of its first."""
    space: Any = run.gym.action_space
    if isinstance(space, MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel().tolist()
    members: list[Any] = list(space) if isinstance(space, Tuple) else [space]
    if not all(isinstance(member, Discrete) for member in members):
        raise InputError(
            "a table needs a Discrete space of actions, or for a team a MultiDiscrete or a Tuple "
            f"of Discretes, and {run.gym.name} has {space}: {advise_agent(run, 'ppo')}"
        )
    return [int(member.n) for member in members], [int(member.start) for member in members]
