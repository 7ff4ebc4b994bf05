"""ReZero's rewards for how a model searches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from rewardsmith.core.records import Group, Score, Task, Turn
from rewardsmith.core.responses import split_response
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.composite import Shaper, reshaped
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.rewards.words import words


@dataclass(kw_only=True)
class RetriedSearch(Shaper):
    """Pays for the answer, and for searching again, differently and to some purpose (ReZero)."""

    answer: float = 4.0
    format: float = 2.0
    retry: float = 1.0
    retrieval: float = 1.0
    strategy: float = 1.0
    diversity: float = 1.0
    tool: str = "search"
    column: str = "passage"  # holds the passage that a search must find; of a list, the last

    @property
    def optional_columns(self) -> frozenset[str]:
        return super().optional_columns | {self.column}

    def shape(self, value: float, group: Group, index: int) -> Score:
        turns, own = group.rollouts[index].turns, group.rollouts[index].own_turns
        searches = [self._queries(turn) for turn in own]
        queries = [query for each in searches for query in each]
        answered = bool(
            own and tag_contents(split_response(own[-1].text, own[-1].opened).answer, "answer")
        )
        terms = {
            "format": answered and not any(call.fault for turn in own for call in turn.calls),
            "retry": answered * _retry([len(each) for each in searches]),
            "retrieval": self._retrieved(group.task, turns),
            "strategy": bool(queries) and fmean(map(_thinks, own)),
            "diversity": _diversity(queries),
        }
        total = self.answer * value + sum(getattr(self, name) * terms[name] for name in terms)
        return reshaped(group.scores[index], total, **{k: float(v) for k, v in terms.items()})

    def _queries(self, turn: Turn) -> list[str]:
        calls = (call for call in turn.calls if call.name == self.tool and not call.fault)
        return [" ".join(map(str, call.arguments.values())) for call in calls]

    def _retrieved(self, task: Task, turns: Sequence[Turn]) -> bool:
        needed = decoded(task.column(self.column))
        passage = str((needed[-1] if needed and isinstance(needed, list) else needed) or "").strip()
        return bool(passage) and any(turn.role == "tool" and passage in turn.text for turn in turns)


def _retry(searches_by_turn: Sequence[int]) -> float:
    if not (searches := sum(searches_by_turn)):
        return 0.0
    return min(1.0, 0.2 + 0.15 * min(searches, 5)) / (2 if max(searches_by_turn) > 1 else 1)


def _thinks(turn: Turn) -> bool:
    response = split_response(turn.text, turn.opened)
    return response.is_closed and bool(response.reasoning)


def _diversity(queries: Sequence[str]) -> float:
    """One minus the mean overlap of two queries' words."""
    pairs = combinations([set(words(query)) for query in queries], 2)
    overlaps = [len(a & b) / len(a | b) if a and b else 1.0 for a, b in pairs]
    return 1 - fmean(overlaps) if overlaps else 0.0
