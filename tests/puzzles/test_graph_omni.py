"""`graph-omni`, checked against matrix powers and a search of every order."""

import itertools
import re
from collections import Counter
from typing import get_args
from xml.etree import ElementTree

import numpy as np
import pytest

from rewardsmith import load_reward
from rewardsmith.data.generators import generate
from rewardsmith.data.generators.graph_omni import GraphTask, Serialization, Style
from rewardsmith.data.graphs import SERIALIZATIONS, Graph

REWARD = load_reward("graph-omni")
HOUSE = {"nodes": 5, "edges": [[0, 1], [0, 2], [1, 3], [2, 3], [3, 4]], "start": 0, "goal": 4}
ROWS = {
    "cycle": {**HOUSE, "graph_task": "cycle", "reference": "yes"},
    "diameter": {**HOUSE, "graph_task": "diameter", "reference": "3"},
    "path": {**HOUSE, "graph_task": "shortest-path", "reference": "0, 1, 3, 4"},
}


def matrix(row):
    found = np.zeros((row["nodes"],) * 2, dtype=int)
    for a, b in row["edges"]:
        found[a, b] = found[b, a] = 1
    return found


def distances(adjacent):
    found = np.where(np.eye(len(adjacent)), 0, np.where(adjacent, 1, np.inf))
    for via in range(len(found)):
        found = np.minimum(found, found[:, [via]] + found[[via]])
    return found


@pytest.mark.parametrize("level", [1, 3])
def test_references_agree_with_linear_algebra(level):
    tasks = generate("graph-omni", size=90, level=level)
    assert {task.fields["graph_task"] for task in tasks} == {*get_args(GraphTask)}
    for task in tasks:
        row, adjacent = task.fields, matrix(task.fields)
        apart, laplacian = distances(adjacent), np.diag(adjacent.sum(0)) - adjacent
        between = apart[row.get("start", 0), row.get("goal", 0)]
        expected = {
            "connectivity": "yes" if between < np.inf else "no",
            "cycle": "yes" if len(row["edges"]) > np.linalg.matrix_rank(laplacian) else "no",
            "diameter": f"{apart.max():.0f}",
            "triangles": str(np.trace(adjacent @ adjacent @ adjacent) // 6),
        }
        assert task.reference == expected.get(row["graph_task"], task.reference)
        if row["graph_task"] == "shortest-path":
            assert task.reference.count(",") == between >= 2
        assert REWARD.score(f"<answer>{task.reference}</answer>", **row).correct


@pytest.mark.parametrize("task", ["connectivity", "cycle"])
def test_always_saying_yes_gets_about_half(task):
    counts = Counter(t.reference for t in generate("graph-omni", task=task, size=200))
    assert 75 < counts["yes"] < 125


def searches(near, queue, place=0):
    """Every order in which a breadth-first search can go."""
    if place == len(queue):
        yield tuple(queue)
        return
    for new in itertools.permutations(n for n in near[queue[place]] if n not in queue):
        yield from searches(near, [*queue, *new], place + 1)


def test_every_right_order_and_path_counts_and_no_other():
    rows = [t.fields for t in generate("graph-omni", task="shortest-path", size=40)]
    several = 0
    for row in [row for row in rows if row["nodes"] <= 6][:6]:
        graph, adjacent = Graph(row["nodes"], row["edges"]), matrix(row)
        start, goal, nodes = row["start"], row["goal"], range(row["nodes"] + 1)
        lists = [p for n in range(2, len(nodes)) for p in itertools.permutations(nodes, n)]
        orders = {*searches([np.flatnonzero(each).tolist() for each in adjacent], [start])}
        assert {p for p in lists if graph.is_breadth_first(p, start)} == orders
        walks = np.linalg.matrix_power(adjacent, int(distances(adjacent)[start, goal]))
        assert sum(graph.is_shortest_path(p, start, goal) for p in lists) == walks[start, goal]
        several += len(orders) > 1
    assert several
    assert not Graph(3, [(0, 1), (0, 2)]).is_breadth_first([0, 1, 1, 2], 0)


def test_the_63_wordings_are_distinct_and_of_the_same_problems():
    pairs = itertools.product(get_args(Serialization), get_args(Style))
    worded = [generate("graph-omni", size=6, serialization=a, style=b) for a, b in pairs]
    assert len({tasks[0].prompt for tasks in worded}) == 63
    assert len({tuple((t.id, t.reference) for t in tasks) for tasks in worded}) == 1


def test_each_serialization_reads_back_as_the_graph():
    graph = Graph(4, [(0, 2), (2, 3)])
    text = {name: write(graph) for name, (_, write) in SERIALIZATIONS.items()}
    assert text["adjacency-matrix"] == "0 0 1 0\n0 0 0 0\n1 0 0 1\n0 0 1 0"
    assert text["adjacency-list"] == "0: [2]\n1: []\n2: [0, 3]\n3: [2]"
    assert text["adjacency-set"] == "{0: {2}, 1: {}, 2: {0, 3}, 3: {2}}"
    assert (text["edge-list"], text["edge-set"]) == ("0 2\n2 3", "{(0, 2), (2, 3)}")
    assert re.findall(r"source (\d) target (\d)", text["gml"]) == [("0", "2"), ("2", "3")]
    edges = ElementTree.fromstring(text["graphml"]).findall(".//{*}edge")
    assert [(e.get("source"), e.get("target")) for e in edges] == [("0", "2"), ("2", "3")]


@pytest.mark.parametrize(
    ("row", "response"),
    [
        ("cycle", "Yes."),
        ("cycle", "Yes, the graph has a cycle."),
        ("cycle", "It has no leaf but 4.\n\nThe answer is **yes**."),
        ("cycle", "\\boxed{\\text{True}}"),
        ("diameter", "The diameter is 3."),
        ("diameter", "Maybe 2? No: 0 to 4 is further. <answer>3</answer>"),
        ("path", "<answer>0, 2, 3, 4</answer>"),
        ("path", "The shortest path from 0 to 4 is 0 -> 1 -> 3 -> 4."),
        ("path", "\\boxed{0 \\to 2 \\to 3 \\to 4}"),
        ("path", "[0, 1, 3, 4]"),
    ],
)
def test_it_accepts(row, response):
    assert REWARD.score(response, **ROWS[row]).correct


@pytest.mark.parametrize(
    ("row", "response"),
    [
        ("cycle", "yes or no"),
        ("cycle", "Yes/no"),
        ("cycle", "Yes, there is no cycle."),
        ("cycle", "It is not: yes"),
        ("cycle", "<answer>no</answer><answer>yes</answer>"),
        ("diameter", "2, 3, 4"),
        ("diameter", "<answer>at least 3</answer>"),
        ("diameter", "It is not 3."),
        ("diameter", "-3"),
        ("diameter", "3.5"),
        ("path", "0, 1, 3, 4 or 0, 3, 4"),
        ("path", "(0, 3, 4) and (0, 1, 3, 4)"),
        ("path", "0, 1, 0, 1, 3, 4"),
        ("path", "0, 1, 2, 4"),
        ("path", "4, 3, 1, 0"),
        ("path", "0, 99999999999, 3, 4"),
        ("path", "<think>0, 1, 3, 4</think>"),
        pytest.param("path", "0, " * 300_000, id="a megabyte"),
    ],
)
def test_it_refuses(row, response):
    score = REWARD.score(response, **ROWS[row])
    assert (score.status, score.value) == ("ok", 0)


@pytest.mark.parametrize(
    "changes", [{"graph_task": "colour"}, {"edges": "many"}, {"goal": 7}, {"edges": [[0, 1]]}]
)
def test_a_broken_row_is_unscorable(changes):
    assert REWARD.score("0, 1", **ROWS["path"] | changes).status == "unscorable"


def test_it_reads_a_row_from_a_spreadsheet():
    row = {name: str(value) for name, value in ROWS["path"].items()}
    assert REWARD.score("0 2 3 4", **row).correct
    assert REWARD.score("0 2 3 4", **row | {"edges": "[(0, 2), (2, 3), (3, 4)]"}).correct
