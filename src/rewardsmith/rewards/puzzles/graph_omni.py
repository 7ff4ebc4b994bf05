"""The `graph-omni` reward."""

import re
from collections.abc import Callable
from contextlib import suppress

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.data.graphs import Graph
from rewardsmith.rewards.answers.extraction import (
    only_answer,
    refuse_denial,
    short_answer,
    stated_answer,
)
from rewardsmith.rewards.finding.finder import MAX_BARE_ANSWER
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, RuleReward

MAX_NODES = 1000

_HEDGE = re.compile(
    r"\b(?:or|if|unless|either|maybe|perhaps|possibly|might|may|least|most|than|between)\b|[?±]"
)
_NUMBER = r"-?\d+(?:[./]\d+)?"
_JOIN = r"(?:[\s,;>→-]|\\to|\\rightarrow)+"
_VERDICT = re.compile(r"\b(?:yes|no|true|false)\b")
_ENDS = re.compile(r"\b(?:between|from) (?:nodes? )?\d+ (?:and|to) (?:node )?\d+")


def _verdict(text: str) -> str:
    refuse_denial(text, of=_VERDICT.pattern)
    words = ("yes" if word in ("yes", "true") else "no" for word in _VERDICT.findall(text))
    if not _VERDICT.fullmatch(next(iter(re.findall("[a-z]+", text.rpartition(":")[2])), "")):
        raise NoAnswerError("the answer does not begin with yes or no")
    return only_answer(words, key=str)


def _number(text: str) -> str:
    refuse_denial(text, of=r"\d")
    if not (numbers := re.findall(_NUMBER, text)):
        raise NoAnswerError("the answer has no number")
    return only_answer((re.sub(r"\.0+$", "", number) for number in numbers), key=str)


def _nodes(text: str) -> str:
    refuse_denial(text, of=r"\d")
    runs = re.findall(rf"(?<![\d.])\d+(?:{_JOIN}\d+)+(?!\.?\d)", re.sub(r"\bnodes? ", "", text))
    if not runs:
        raise NoAnswerError("the answer has no list of nodes")
    return only_answer((", ".join(re.findall(r"\d+", run)) for run in runs), key=str)


_READERS: dict[str, Callable[[str], str]] = {
    "connectivity": _verdict,
    "cycle": _verdict,
    "diameter": _number,
    "triangles": _number,
    "bfs-order": _nodes,
    "shortest-path": _nodes,
}


class GraphOmniReward(RuleReward):
    """The answer to a question on a graph. Any breadth-first order or shortest path counts."""

    columns = frozenset({"graph_task", "reference", "nodes", "edges"})
    optional_columns = frozenset({"start", "goal"})

    def check(self, task: Task, response: Response) -> Score:
        if (kind := str(task.column("graph_task"))) not in _READERS:
            raise BadReferenceError(f"graph_task must be one of {', '.join(_READERS)}")
        read = _READERS[kind]
        is_right = _graph_check(task, kind) if read is _nodes else _reference_check(task, read)
        answer = _answer_in(response, read)
        right = is_right(answer)
        return Score.of(
            right, answer=excerpt(answer), reason="right" if right else f"a wrong {kind}"
        )


def _answer_in(response: Response, read: Callable[[str], str]) -> str:
    def reading(text: str) -> str:
        text = _ENDS.sub("", text.casefold())
        if len(text) > MAX_BARE_ANSWER * 4 or _HEDGE.search(text):
            raise NoAnswerError("the answer hedges, or is too long to be one")
        return read(text)

    def key(text: str) -> str:
        with suppress(NoAnswerError):
            return reading(text)
        return text

    marked = short_answer(response, key)
    return reading(stated_answer(response) if marked == response.answer.strip() else marked)


def _reference_check(task: Task, read: Callable[[str], str]) -> Callable[[str], bool]:
    try:
        reference = read(str(task.reference).casefold())
    except NoAnswerError as error:
        raise BadReferenceError(f"the reference cannot be read: {error}") from error
    return lambda answer: answer == reference


def _graph_check(task: Task, kind: str) -> Callable[[str], bool]:
    """A check of a list of nodes against the row's graph."""
    try:  # a spreadsheet holds every column as text
        size, start = (int(str(task.column(name))) for name in ("nodes", "start"))
        goal = int(str(task.column("goal"))) if kind == "shortest-path" else start
        edges = [(int(a), int(b)) for a, b in decoded(task.column("edges"))]
    except (TypeError, ValueError) as error:
        raise BadReferenceError(
            "the row needs nodes, edges, start and, for a path, goal"
        ) from error
    named = [start, goal, *(node for edge in edges for node in edge)]
    if not 0 <= min(named) <= max(named) < size <= MAX_NODES:
        raise BadReferenceError(f"nodes are numbered from 0, and there are at most {MAX_NODES:,}")
    graph = Graph(size, edges)
    if goal not in graph.paths_from(start):
        raise BadReferenceError("no path leads to the goal")

    def is_right(answer: str) -> bool:
        nodes = [int(node) if len(node) < 9 else -1 for node in answer.split(", ")]
        if kind == "bfs-order":
            return graph.is_breadth_first(nodes, start)
        return graph.is_shortest_path(nodes, start, goal)

    return is_right
