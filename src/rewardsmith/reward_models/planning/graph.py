"""A graph of instructions, and the walks through it that a keep-or-skip policy takes."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

Walk = tuple[int, ...]  # of nodes, after the start
Walker = Callable[[Tensor], Tensor]  # from [choices, FEATURES] to [choices, 1]: logits of keeping

START = 0  # a node with no instruction, from which every path sets out
FEATURES = 6


class InstructionGraph:
    """Similar instructions share a node, and each edge remembers the questions that took it."""

    def __init__(self, embed: Callable[[Sequence[str]], Tensor], same_instruction: float) -> None:
        self.embed, self._same_instruction = embed, same_instruction
        self.nodes: list[list[str]] = [[]]
        self.edges: list[dict[int, list[str]]] = [{}]  # for each node, by the node that follows
        self._vectors: dict[str, Tensor] = {}

    def add(self, solved: Sequence[tuple[str, Sequence[str]]]) -> list[Walk]:
        """Insert each (question, path), and return the walk that it has become."""
        self._remember([text for question, path in solved for text in (question, *path)])
        walks = []
        for question, path in solved:
            walk = [START]
            for instruction in path:
                node = self._node_for(instruction, walk[-1])
                self.edges[walk[-1]].setdefault(node, []).append(question)
                walk.append(node)
            walks.append(tuple(walk[1:]))
        return walks

    def cosines(self, vector: Tensor, stored: Sequence[str]) -> Tensor:
        return torch.stack([self._vectors[text] for text in stored]) @ vector

    def record(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": [[*each.items()] for each in self.edges]}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.nodes = [[*map(str, node)] for node in record["nodes"]]
        self.edges = [{int(to): [*map(str, asked)] for to, asked in e} for e in record["edges"]]
        questions = (q for each in self.edges for asked in each.values() for q in asked)
        self._remember([*(text for node in self.nodes for text in node), *questions])

    def _remember(self, texts: Sequence[str]) -> None:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors |= zip(new, self.embed(new), strict=True)

    def _node_for(self, instruction: str, previous: int) -> int:
        """The most similar node if it is similar enough, or a new one. No node follows itself."""
        others = [(n, text) for n, node in enumerate(self.nodes) if n != previous for text in node]
        if others:
            cosines = self.cosines(self._vectors[instruction], [text for _, text in others])
            if cosines.max() + 1e-5 >= self._same_instruction:  # a text's own may round below 1
                node = others[int(cosines.argmax())][0]
                self.nodes[node] = [*dict.fromkeys([*self.nodes[node], instruction])]
                return node
        self.nodes.append([instruction])
        self.edges.append({})
        return len(self.nodes) - 1


class Choices(NamedTuple):
    """The keep-or-skip decisions that make up a walk."""

    features: Tensor
    signs: Tensor  # 1 to keep, −1 to skip

    def logprob(self, walker: Walker) -> Tensor:
        return logsigmoid(self.signs * walker(self.features)[:, 0]).sum()


class Walking:
    """Walks through the graph for one question.

    At each node the walker is shown the nodes that may follow, the most similar first. It goes to
    the first that it keeps, and stops if it skips them all. No edge is taken twice.

    In training, `is_stored` hides the question from the edges that remember it.
    """

    def __init__(
        self, graph: InstructionGraph, question: str, vector: Tensor, *, is_stored: bool = False
    ) -> None:
        self._graph, self._vector = graph, vector
        self._hidden = question if is_stored else None
        self._similarities: dict[tuple[int, int], tuple[float, float, float]] = {}

    def path(self, walk: Walk) -> list[str]:
        """Of each node, the instruction that is most like the question."""
        nodes = (self._graph.nodes[node] for node in walk)
        return [texts[int(self._graph.cosines(self._vector, texts).argmax())] for texts in nodes]

    def choices(self, walk: Walk) -> Choices:
        rows, signs = [], list[float]()
        for length, taken in enumerate([*walk, None]):
            nodes, features = self._options(walk[:length])
            skipped = nodes.index(taken) if taken in nodes else len(nodes)
            signs += [-1.0] * skipped + [1.0] * (taken in nodes)
            rows.append(features[: skipped + 1])
        return Choices(torch.cat(rows), self._vector.new_tensor(signs))

    def drawn(self, walker: Walker, longest: int, random: Random) -> Walk:
        walk: Walk = ()
        while len(walk) < longest:
            nodes, logprobs = self._moves(walk, walker)
            [node] = random.choices(nodes, logprobs.exp().tolist())
            if node is None:
                break
            walk += (node,)
        return walk

    def likeliest(self, walker: Walker, longest: int, count: int) -> dict[Walk, float]:
        """Walks of at least one node, with their log-probs, by a beam search."""
        beams: dict[Walk, float] = {(): 0.0}
        ended: dict[Walk, float] = {}
        for _ in range(longest):
            longer: dict[Walk, float] = {}
            for walk, so_far in beams.items():
                nodes, logprobs = self._moves(walk, walker)
                for node, logprob in zip(nodes, (so_far + logprobs).tolist(), strict=True):
                    if node is not None:
                        longer[*walk, node] = logprob
                    elif walk:
                        ended[walk] = logprob
            beams = _best(longer, 2 * count)
        return _best(ended | beams, count)

    @torch.no_grad()
    def _moves(self, walk: Walk, walker: Walker) -> tuple[list[int | None], Tensor]:
        """Each next node and then None, for stopping, with their log-probs."""
        nodes, features = self._options(walk)
        logits, zero = walker(features)[:, 0], features.new_zeros(1)
        reached = torch.cat([zero, logsigmoid(-logits).cumsum(0)])
        return [*nodes, None], reached + torch.cat([logsigmoid(logits), zero])

    def _options(self, walk: Walk) -> tuple[list[int], Tensor]:
        """The features are three similarities, and how far each is below the best on offer."""
        *_, here = steps = START, *walk
        taken = set(zip(steps, walk, strict=False))
        offered = [node for node in self._graph.edges[here] if (here, node) not in taken]
        if not offered:
            return [], self._vector.new_zeros(0, FEATURES)
        offered.sort(key=lambda node: self._similarity(here, node), reverse=True)
        own = self._vector.new_tensor([self._similarity(here, node) for node in offered])
        return offered, torch.cat([own, own - own.amax(0)], 1)

    def _similarity(self, here: int, node: int) -> tuple[float, float, float]:
        """To the node's nearest instruction, to the edge's nearest question, and to its mean."""
        if (here, node) not in self._similarities:
            graph = self._graph
            instructions = graph.cosines(self._vector, graph.nodes[node])
            asked = [question for question in graph.edges[here][node] if question != self._hidden]
            questions = graph.cosines(self._vector, asked) if asked else instructions
            found = instructions.max().item(), questions.max().item(), questions.mean().item()
            self._similarities[here, node] = found
        return self._similarities[here, node]


def _best(walks: Mapping[Walk, float], count: int) -> dict[Walk, float]:
    return dict(heapq.nlargest(count, walks.items(), key=lambda each: each[1]))
