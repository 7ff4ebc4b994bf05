"""Shapes with responses from the rows. No reward is asked about those."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.sampling import ANY_ORDER, VOCABULARY
from rewardsmith.core.traits import Traits
from rewardsmith.data.columns import is_blank
from rewardsmith.data.given_responses import whole_reply
from rewardsmith.rollouts.shapes import Round, flat

logger = logging.getLogger(__name__)

_TEXT = {VOCABULARY: "the rows hold text"}
_UNTEMPERED = {"temperature": "nothing is sampled, and it would change the loss"}


@Traits(
    provides={"given", "turns", ANY_ORDER}, needs=_TEXT, columns=("response",), refuses=_UNTEMPERED
)
def given(tasks: Sequence[Task], round: Round) -> list[Group]:
    """Each row's response, which counts as correct."""
    if round.driver:
        traces = [(task.prompt, task.fields["response"]) for task in tasks]
        groups = replace(round, group_size=1).grouped(
            tasks, round.driver.replay(round.sampler, traces)
        )
        return [group.with_scores([Score.of(1)]) for group in groups]
    return _groups(tasks, round, {"response": 1.0})


@Traits(
    provides={"given", "pairs", ANY_ORDER},
    needs=_TEXT,
    columns=("chosen", "rejected"),
    refuses=_UNTEMPERED,
)
def given_pair(tasks: Sequence[Task], round: Round) -> list[Group]:
    """Each row's chosen response, which counts as correct, and its rejected one."""
    return _groups(tasks, round, {"chosen": 1.0, "rejected": 0.0})


@dataclass(kw_only=True)
class WithSolution:
    """Sampled groups and, for each row that has one, its known solution, which earns 1."""

    column: str = "solution"

    def __post_init__(self) -> None:
        self.traits = Traits(
            columns={self.column},
            refuses={"kl-in-reward": "a known solution has no sampled log-probs to estimate it by"},
        )

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        named = round.again("solution")
        solutions = [
            Group(task, (known,), named.group_id(slot), (Score.of(1),), role="solution")
            for slot, task in enumerate(tasks)
            if (known := self._solution(task, round))
        ]
        return flat(tasks, round) + solutions

    def _solution(self, task: Task, round: Round) -> Rollout | None:
        """Of a list of solutions, the first. One that was cut short would earn 1 falsely."""
        given = task.column(self.column)
        if isinstance(given, list) and all(isinstance(each, str) for each in given):
            given = next(iter(given), None)
        if is_blank(given) or not (text := whole_reply(given)):
            return None
        rollout = round.sampler.replied(task.prompt, text)
        if rollout.token_ids and rollout.token_ids[-1] in round.sampler.codec.stop_ids:
            return rollout
        logger.warning("task %s: its solution outruns the context, and is left out", task.id)
        return None


def _groups(tasks: Sequence[Task], round: Round, values: Mapping[str, float]) -> list[Group]:
    scores = tuple(map(Score.of, values.values()))
    return [
        Group(
            task,
            tuple(round.sampler.replied(task.prompt, task.fields[column]) for column in values),
            round.group_id(slot),
            scores,
        )
        for slot, task in enumerate(tasks)
    ]
