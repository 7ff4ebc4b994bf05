"""The bases of rewards that hold other rewards."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import Reward, score_all
from rewardsmith.rewards.loading import InnerReward, load_reward


class Composite(Reward):
    """Needs the columns of its members, checkpoints their state and closes them."""

    @property
    def members(self) -> Mapping[str, Reward]:
        """The rewards inside, by the labels that their state is kept under.

        By default, these are the public attributes that hold a reward.
        """
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {name: value for name, value in public.items() if isinstance(value, Reward)}

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(name for member in self.members.values() for name in member.columns)

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset(name for member in self.members.values() for name in member.columns_read)

    @property
    def reads_task(self) -> bool:
        return any(member.reads_task for member in self.members.values())

    @property
    def sees(self) -> bool:
        return any(member.sees for member in self.members.values())

    def context(self, task: Task) -> str:
        texts = dict.fromkeys(member.context(task) for member in self.members.values())
        return "\n\n".join(filter(None, texts))

    @property
    def models(self) -> Sequence[NamedModel]:
        return [model for member in self.members.values() for model in member.models]

    @property
    def is_relative(self) -> bool:
        return any(member.is_relative for member in self.members.values())

    def begin_step(self, step: int, steps: int) -> None:
        for member in self.members.values():
            member.begin_step(step, steps)

    def state_dict(self) -> dict[str, Any]:
        states = {label: member.state_dict() for label, member in self.members.items()}
        return {label: state for label, state in states.items() if state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for label, member in self.members.items():
            if label in state:
                member.load_state_dict(state[label])

    def close(self) -> None:
        with ExitStack() as stack:  # one that fails to close must not keep the others open
            stack.callback(super().close)
            for member in self.members.values():
                stack.callback(member.close)


@dataclass(kw_only=True)
class Wrapper(Composite):
    """Holds one reward, `inner`."""

    inner: InnerReward = field(default_factory=lambda: load_reward("math"))


class Shaper(Wrapper):
    """Changes the values of `inner`. Its verdicts stay, and its failures pass through."""

    @abstractmethod
    def shape(self, value: float, group: Group, index: int) -> Score:
        """The score of a group's rollout, to which `inner` gave `value`: see `reshaped`."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [
            [
                score if score.value is None else self.shape(score.value, group, index)
                for index, score in enumerate(group.scores)
            ]
            for group in score_all(self.inner, groups)
        ]


def rewards_in(reward: Reward) -> list[Reward]:
    """The reward, and every reward inside it."""
    members = reward.members.values() if isinstance(reward, Composite) else ()
    return [reward, *(part for member in members for part in rewards_in(member))]


def reshaped(score: Score, value: float, **parts: float) -> Score:
    """A score with a new value. Its part `unshaped` is the value before the first wrapper."""
    assert score.value is not None
    return replace(
        score, value=float(value), parts={"unshaped": score.value, **score.parts, **parts}
    )


def added(*streams: Iterable[float]) -> tuple[float, ...]:
    """The sum at each token or step. A stream that is shorter, or empty, counts as 0 there."""
    return tuple(map(sum, itertools.zip_longest(*streams, fillvalue=0.0)))


def score_texts(
    reward: Reward, groups: Sequence[Group], texts: Iterable[Iterable[str]]
) -> list[list[Score]]:
    """Score a part of each response instead of all of it, such as what its answer tag holds."""
    # A part stands outside any block of reasoning that the prompt opened.
    parts = (tuple(Rollout(text, opened="") for text in row) for row in texts)
    rows = zip(groups, parts, strict=True)
    return reward.score_groups([replace(group, rollouts=row) for group, row in rows])


def score_chosen(
    reward: Reward, groups: Sequence[Group], chosen: Sequence[Sequence[Rollout | None]]
) -> list[list[Score | None]]:
    """Score only the chosen rollouts, in one batch. Where there is None, the score is None."""
    narrowed = (
        replace(group, rollouts=tuple(filter(None, rollouts)), scores=())
        for group, rollouts in zip(groups, chosen, strict=True)
    )
    batch = [group for group in narrowed if group.rollouts]
    scored = score_all(reward, batch) if batch else []
    scores = (score for group in scored for score in group.scores)
    return [[next(scores) if rollout else None for rollout in rollouts] for rollouts in chosen]
