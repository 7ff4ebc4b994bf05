"""Two fighters on a line."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rewardsmith.control.spaces import Array
from rewardsmith.control.tasks.base import TimedTask

State = tuple[int, int, int]  # the distance, and the steps for which each fighter cannot act

MOVES = ("advance", "retreat", "block", "punch", "kick", "fireball")
_FARTHEST = 4
_GAMMA, _SWEEPS = 0.96, 100  # of the expert's value iteration
_STRIDES = {"advance": -1, "retreat": 1}
# The distances at which it lands, its damage, and the steps that its fighter then cannot act.
_ATTACKS = {"punch": ((1,), 1, 0), "kick": ((1, 2), 2, 1), "fireball": ((2, 3, 4), 2, 2)}
# By the distance. The scripted opponent draws one of these moves.
_SCRIPT = {
    1: ("punch", "kick", "block", "retreat"),
    2: ("kick", "advance", "block", "fireball"),
    3: ("advance", "advance", "block", "fireball"),
    4: ("advance", "advance", "advance", "fireball"),
}


class Duel(TimedTask):
    """Fight on a line for 30 steps. A step pays the damage dealt, less the damage taken.

    An observation is the distance (1 to 4), and for how many steps you and the opponent cannot act.
    The actions are 0 advance, 1 retreat, 2 block (which stops any attack), 3 punch (1 damage at
    distance 1), 4 kick (2 damage up to distance 2, then a step's rest) and 5 fireball (2 damage
    from distance 2, then two steps' rest). `info` has a 1 under the name of the move that was made.
    """

    def __init__(self, *, horizon: int = 30) -> None:
        super().__init__(horizon)
        self.observation_space = MultiDiscrete([_FARTHEST, 3, 3], start=[1, 0, 0])
        self.action_space = Discrete(len(MOVES))
        self._opponent: Callable[[Array], Any] | None = None

    def set_opponent(self, policy: Callable[[Array], Any] | None) -> None:
        """It is shown the duel from its own side. None is the scripted opponent."""
        self._opponent = policy

    def begin(self) -> None:
        self._state: State = int(self.np_random.integers(1, _FARTHEST + 1)), 0, 0
        self._made: str | None = None

    def advance(self, action: Any) -> float:
        distance, own_rest, other_rest = self._state
        if self._opponent:
            other = MOVES[self._opponent(np.array([distance, other_rest, own_rest]))]
        else:
            other = _SCRIPT[distance][int(self.np_random.random() * len(_SCRIPT[distance]))]
        self._made = None if own_rest else MOVES[action]
        self._state, reward = _exchange(self._state, MOVES[action], other)
        return reward

    def observe(self) -> Array:
        return np.array(self._state)

    def info(self) -> dict[str, Any]:
        return {move: int(move == self._made) for move in MOVES}

    def expert_action(self) -> int:
        """The best reply to the scripted opponent."""
        return int(np.argmax(_optimal_values()[self._state]))


@functools.cache
def _optimal_values() -> dict[State, list[float]]:
    """Q* against the scripted opponent, by value iteration."""
    states = [*itertools.product(_SCRIPT, range(3), range(3))]
    outcomes = [
        [[_exchange(s, m, other) for other in _SCRIPT[s[0]]] for m in MOVES] for s in states
    ]
    after = np.array([[[states.index(s) for s, _ in each] for each in row] for row in outcomes])
    rewards = np.array([[[reward for _, reward in each] for each in row] for row in outcomes])
    values = np.zeros((len(states), len(MOVES)))
    for _ in range(_SWEEPS):
        values = (rewards + _GAMMA * values.max(1)[after]).mean(2)
    return dict(zip(states, values.tolist(), strict=True))


@functools.cache
def _exchange(state: State, own: str, other: str) -> tuple[State, int]:
    distance, *rests = state
    moves = ["rest" if rest else move for move, rest in zip((own, other), rests, strict=True)]
    damages = [0, 0]
    for side, move in enumerate(moves):
        reach, damage, rest = _ATTACKS.get(move, ((), 0, max(rests[side] - 1, 0)))
        damages[side] = damage * (distance in reach and moves[1 - side] != "block")
        rests[side] = rest
    distance = min(max(distance + sum(_STRIDES.get(move, 0) for move in moves), 1), _FARTHEST)
    return (distance, rests[0], rests[1]), damages[0] - damages[1]
