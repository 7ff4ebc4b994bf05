"""Wang et al. (2025), "InstructRAG: Retrieval-Augmented Generation on Instruction Graphs"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, cast

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.intervals import share
from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Score, Task
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Part
from rewardsmith.data.rows import Row
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import Standardize, mlp
from rewardsmith.reward_models.material import Material, load_rows
from rewardsmith.reward_models.method import FitMethod
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.planning.graph import (
    FEATURES,
    Choices,
    InstructionGraph,
    Walk,
    Walking,
)
from rewardsmith.reward_models.result import Figures
from rewardsmith.reward_models.reward import FittedReward
from rewardsmith.rewards.judges import Template
from rewardsmith.rewards.loading import FITTED_MARK
from rewardsmith.rewards.shaping.noise import NoReward
from rewardsmith.runs.folder import read_record, reading, write_record

_GRAPH = "graph.json"
_SHARPNESS = 10.0  # multiplies cosines, to make logits of them
_CLONING_RATE = 20.0  # times `head_learning_rate`: the walker has few weights and few updates


class Solved(NamedTuple):
    """A row, and the instructions that solved it."""

    row: Row
    path: list[str]

    @property
    def question(self) -> str:
        return self.row.task.question


class Offer(NamedTuple):
    """The paths that the encoder picks among, with the walker's log-probs of them."""

    question: Tensor
    paths: Tensor
    logprobs: Tensor
    source: str = ""

    def logits(self, encoder: Tensor) -> Tensor:
        return _SHARPNESS * _match(encoder, self.question, self.paths) + self.logprobs


@dataclass(kw_only=True)
class InstructRag(FitMethod):
    """Finds a plan for a new task by joining pieces of stored ones, for `prepare=instruct-rag`.

    A walker proposes paths through a graph of instructions. It is cloned from the stored paths, and
    then trained by REINFORCE. An encoder, meta-trained across sources, picks one of its proposals.
    As a reward, its value is the encoder's cosine between the prompt and the response as a plan.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"backbone": {"frozen": True}, "reward": "none"}
    scoring_options = ("paths", "longest")
    needs_frozen = True

    same_instruction: PositiveFloat = 0.9  # the cosine from which two share a node
    paths: PositiveInt = 3
    longest: PositiveInt = 12  # instructions in a path
    rounds: NonNegativeInt = 2  # of REINFORCE
    walks: PositiveInt = 4  # drawn for each question in a round
    inner_rate: NonNegativeFloat = 0.05  # of the encoder's one step on a source's examples

    @property
    def columns(self) -> frozenset[str]:
        return frozenset()  # so that the rows' paths do not displace a reward

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset({"path"})

    def examples(self, material: Material) -> list[Example]:
        return [Example((Passage(row.task.prompt, ""),), _solved(row)) for row in material.rows]

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        self.graph = InstructionGraph(self._embed, self.same_instruction)
        encoder = nn.Linear(width, width, bias=False)
        nn.init.eye_(encoder.weight)
        return {"features": Standardize(width), "walker": mlp(FEATURES, 32), "encoder": encoder}

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        solved: list[Solved] = [example.target for example in examples]
        texts = dict.fromkeys(text for each in solved for text in (each.question, *each.path))
        cast(Standardize, self.heads["features"]).fit(self._mean_states([*texts]))
        walkings, right = self._inserted(solved)
        cloned = [(w.choices(walk), 1.0) for w, walk in zip(walkings, right, strict=True)]
        self._train_walker(cloned, fitter, rate=_CLONING_RATE)
        for number in range(self.rounds):
            material = replace(fitter.material, seed=derive_seed(fitter.material.seed, number))
            self._reinforce(solved, walkings, right, material, fitter)
        fitter.train([Example((), offer) for offer in self._lessons(solved, walkings, right)])

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        """First-order MAML: a step on half of a source's examples, then the loss of the others."""
        losses = []
        for offers in group_by((e.target for e in examples), lambda o: o.source).values():
            support, query = offers[: len(offers) // 2], offers[len(offers) // 2 :]
            losses.append(_picking_loss(self._adapted(support), query))
        return torch.stack(losses).mean()

    def score(self, passage: Passage, states: States) -> Score:
        question, plan = self._embed([Task(passage.prompt).question, passage.response])
        value = _match(self._encoder, question, plan[None]).item()
        return Score.of(value, correct=value > 0, kind="preference")

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        solved: list[Solved] = [example.target for example in examples]
        offered = self.plans([each.question for each in solved])
        hits = [
            [self._is_same(path, each.path) for path in paths]
            for each, paths in zip(solved, offered, strict=True)
        ]
        return {
            "right_path": share([own[0] for own in hits]),
            "right_path_proposed": share([any(own) for own in hits]),
        }

    def save(self, folder: Path) -> None:
        super().save(folder)
        write_record(folder / _GRAPH, self.graph.record())

    def restore(self, folder: Path) -> None:
        with reading(folder / _GRAPH):
            self.graph.restore(read_record(folder / _GRAPH))

    @torch.no_grad()
    def plans(self, questions: Sequence[str]) -> list[list[list[str]]]:
        """For each question, the walker's likeliest paths, with the encoder's pick first."""
        found = []
        for question, vector in zip(questions, self._embed(questions), strict=True):
            walking = Walking(self.graph, question, vector)
            walks = self._proposals(walking)
            order = (
                self._offer(vector, walking, walks).logits(self._encoder).argsort(descending=True)
            )
            found.append([walking.path([*walks][place]) for place in order.tolist()])
        return found

    def adapt(self, rows: Sequence[Row]) -> None:
        """Insert a few solved tasks of a new kind, and take the encoder's step on them."""
        solved = [*map(_solved, rows)]
        self._encoder.data = self._adapted(self._lessons(solved, *self._inserted(solved))).detach()

    def _inserted(self, solved: Sequence[Solved]) -> tuple[list[Walking], list[Walk]]:
        walks = self.graph.add([(each.question, each.path) for each in solved])
        questions = [each.question for each in solved]
        embedded = zip(questions, self._embed(questions), strict=True)
        return [Walking(self.graph, *each, is_stored=True) for each in embedded], walks

    def _train_walker(
        self,
        weighted: Sequence[tuple[Choices, float]],
        fitter: Fitter,
        *,
        epochs: int | None = None,
        rate: float = 1.0,
    ) -> None:
        """Minimise −weight · log π(walk). With weights of 1, that is cloning."""
        walker = self.heads["walker"]

        def loss(batch: Sequence[Example], _: object) -> Tensor:
            pairs = (example.target for example in batch)
            return -torch.stack([weight * each.logprob(walker) for each, weight in pairs]).mean()

        examples = [Example((), pair) for pair in weighted]
        fitter.train(examples, loss, only=walker, epochs=epochs, rate=rate)

    def _reinforce(
        self,
        solved: Sequence[Solved],
        walkings: Sequence[Walking],
        right: Sequence[Walk],
        material: Material,
        fitter: Fitter,
    ) -> None:
        """A walk earns the reward of an answer that follows it, or its likeness to the row's."""
        random, walker = Random(material.seed), self.heads["walker"]
        drawn = [
            (n, walking.drawn(walker, self.longest, random))
            for n, walking in enumerate(walkings)
            for _ in range(self.walks)
        ]
        pay: list[float | None]
        if isinstance(material.reward, NoReward):
            pay = [SequenceMatcher(None, walk, right[n]).ratio() for n, walk in drawn]
        else:
            tasks = (with_plan(solved[n].row.task, walkings[n].path(walk)) for n, walk in drawn)
            once = material.sampling.model_copy(update={"group_size": 1})
            asked = replace(material, rows=[Row(task, None, "") for task in tasks], sampling=once)
            pay = [group.scores[0].value for group in asked.graded()]
        paid = [(*each, value) for each, value in zip(drawn, pay, strict=True) if value is not None]
        weighted = []
        for siblings in group_by(paid, lambda each: each[0]).values():
            baseline = fmean(value for *_, value in siblings)
            weighted += [(walkings[n].choices(walk), r - baseline) for n, walk, r in siblings]
        self._train_walker(weighted, fitter, epochs=1)

    def _proposals(self, walking: Walking) -> dict[Walk, float]:
        return walking.likeliest(self.heads["walker"], self.longest, self.paths)

    @torch.no_grad()
    def _lessons(
        self, solved: Sequence[Solved], walkings: Sequence[Walking], right: Sequence[Walk]
    ) -> list[Offer]:
        """For each question, its own walk and then the walker's other proposals."""
        offers, vectors = [], self._embed([each.question for each in solved])
        for each, vector, walking, walk in zip(solved, vectors, walkings, right, strict=True):
            own = {walk: walking.choices(walk).logprob(self.heads["walker"]).item()}
            offer = self._offer(vector, walking, own | self._proposals(walking))
            offers.append(offer._replace(source=each.row.task.source))
        return offers

    def _offer(self, question: Tensor, walking: Walking, walks: Mapping[Walk, float]) -> Offer:
        paths = self._embed(["\n".join(walking.path(walk)) for walk in walks])
        return Offer(question, paths, question.new_tensor([*walks.values()]))

    def _adapted(self, support: Sequence[Offer]) -> Tensor:
        """The encoder after one step. No gradient flows through that step's own."""
        if not support:
            return self._encoder
        with torch.enable_grad():
            [slope] = torch.autograd.grad(_picking_loss(self._encoder, support), self._encoder)
        return self._encoder - self.inner_rate * slope

    def _is_same(self, found: Sequence[str], wanted: Sequence[str]) -> bool:
        if len(found) != len(wanted):
            return False
        cosines = (self._embed(found) * self._embed(wanted)).sum(1)
        return found == wanted or bool(cosines.min() >= self.same_instruction)

    @property
    def _encoder(self) -> Tensor:
        return cast(nn.Linear, self.heads["encoder"]).weight

    def _embed(self, texts: Sequence[str]) -> Tensor:
        return normalize(self.heads["features"](self._mean_states(texts)))

    def _mean_states(self, texts: Sequence[str]) -> Tensor:
        """Over each text's own tokens; an empty one has only its closing token."""

        def mean(_: int, states: States) -> Tensor:
            return states.hidden[1 : max(len(states.hidden) - 1, 2)].mean(0)

        return torch.stack(self.backbone.map_states(mean, (Passage("", text) for text in texts)))


def instruct_rag(
    tasks: Sequence[Task], *, planner: str, examples: Part | None = None
) -> list[Task]:
    """Ends each prompt with a plan, from a folder that `fit --method instruct-rag` saved.

    `examples` are a few rows with their paths, from a kind of task that it was not fitted on.
    """
    method = FittedReward(planner).method if Path(planner, FITTED_MARK).is_file() else None
    if not isinstance(method, InstructRag):
        raise InputError(f"planner {planner!r} is no folder from `fit --method instruct-rag`")
    if examples:
        method.adapt(load_rows(examples.name, ("prompt", "path"), examples.options))
    plans = method.plans([task.question for task in tasks]) if tasks else []
    return [with_plan(task, paths[0]) for task, paths in zip(tasks, plans, strict=True)]


def with_plan(task: Task, path: Sequence[str]) -> Task:
    steps = "\n".join(f"{number}. {step}" for number, step in enumerate(path, start=1))
    suffix = f"\n\nThis plan may help:\n{Template.as_data({'plan': steps})}"
    return replace(task, prompt=with_suffix(task.prompt, suffix))


def _match(encoder: Tensor, question: Tensor, paths: Tensor) -> Tensor:
    return torch.cosine_similarity(paths @ encoder.T, encoder @ question)


def _picking_loss(encoder: Tensor, offers: Sequence[Offer]) -> Tensor:
    """The cross-entropy of each offer's first path."""
    return -torch.stack([offer.logits(encoder).log_softmax(0)[0] for offer in offers]).mean()


def _solved(row: Row) -> Solved:
    given = row.task.column("path")
    steps = given.splitlines() if isinstance(given, str) else given
    is_texts = isinstance(steps, list | tuple) and all(isinstance(step, str) for step in steps)
    if not (is_texts and (path := [step.strip() for step in steps if step.strip()])):
        raise InputError(
            f"{row.location}: 'path' must hold the instructions that solved the task, as a list "
            "or one on each line"
        )
    return Solved(row, path)
