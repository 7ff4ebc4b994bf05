"""The stage `synthesize`: new problems aimed at what a pilot run failed to learn (SwS)."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import covariance
from typing import Any

from pydantic import PositiveInt

from rewardsmith.core.prompts import check_text_only
from rewardsmith.core.records import Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.responses import read_response
from rewardsmith.core.sampling import Responder, token_limit
from rewardsmith.core.settings import Part, Share
from rewardsmith.data.rows import row_of
from rewardsmith.models.loading import model_source
from rewardsmith.pipelines.stages.select import check_pilot, key_of, visits_of
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.rewards.consensus.voting import answer_of, votes_among, winner
from rewardsmith.rewards.judges import JudgeReward, Template
from rewardsmith.rollouts.shapes import Round, flat
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.parts.selectors import accuracy_band
from rewardsmith.training.parts.selfplay.pool import HeldOut, posed_like, sample_fitting
from rewardsmith.training.parts.selfplay.questions import write_questions

Concepts = list[str]

QUALITY = "{response}\n\nIs this a clear, self-contained problem with one answer? {request}"
_CONCEPT_TEMPERATURE = 0.2
_SEPARATOR = re.compile(r"[,;\n]")


@HandsOn("data", check_pilot)
def synthesize(
    stage: Stage,
    *,
    pilot: str = "pilot",
    writer: Part | None = None,
    budget: PositiveInt | None = None,
    concepts: PositiveInt = 5,
    low: Share = 0.25,
    high: Share = 0.75,
) -> Product:
    """Hands on the tasks, and those new ones that the model solves `low` to `high` of the time.

    `writer`, by default the model so far, names concepts, writes, vets and labels. `budget`
    questions are tried, by default as many as the stage's steps would ask.
    """
    settings, sampling = stage.settings, stage.settings.sampling
    visits = visits_of(RunFolder(stage.earlier[pilot].folder), "correct")
    with stage.inputs() as inputs:
        seen = [task for task in inputs.tasks if key_of(row_of(task)) in visits]
        weak = [task for task in seen if is_weakness(visits[key_of(row_of(task))])]
        if not weak:
            return Product(None, f"{pilot} showed no weakness")
        for task in weak:
            check_text_only(task.prompt, "a method that writes new questions")
        policy = model_source(settings.model).load(settings.seed)
        author = NamedModel(writer).local() if writer else policy
        limit = max(token_limit(sampling.max_new_tokens, model) for model in {policy, author})
        sizes = sampling.group_size, limit, sampling.temperature
        writing = Round(stage.name, settings.seed, author, inputs.reward, *sizes)

        shares = split_budget(budget or stage.planned_prompts(inputs.tasks), seen, weak)
        briefs = _briefs(weak, shares, concepts, writing)
        drafts = _drafts(briefs, writing, {task.question for task in inputs.tasks})
        held_out = _held_out(stage)
        drafts = [task for task in drafts if task.question not in held_out]
        posed = [
            replace(t, prompt=posed_like(weak[0], t.question)) for t in _vetted(drafts, author)
        ]
        answering = replace(writing, driver=inputs.driver, stop=tuple(sampling.stop or ()))
        labelling = answering.again("label")
        labelled = _labelled([task for task in posed if writing.fits(task.prompt)], labelling)
        solving = replace(answering.again("solve"), sampler=policy)
        tried = solving.scored(flat(labelled, solving))
        kept = [group.task for group in accuracy_band(tried, low=low, high=high)]
    tokens = sum(model.usage["sampled"] for model in {policy, author})
    note = f"found {len(weak)} weaknesses, wrote {len(drafts)} new questions and kept {len(kept)}"
    RunFolder(stage.folder).problems.write(map(row_of, kept))
    return Product(stage.data(map(row_of, [*inputs.tasks, *kept])), note, tokens)


def is_weakness(accuracies: Sequence[float]) -> bool:
    """It never passed half, and did not improve. A flat line of zeros counts."""
    trend = covariance(range(len(accuracies)), accuracies) if len(accuracies) > 1 else 0
    return max(accuracies) <= 0.5 and trend <= 1e-12


def split_budget(budget: int, seen: Sequence[Task], weak: Sequence[Task]) -> dict[str, int]:
    """Among the sources, in proportion to their rates of failure rather than their counts."""
    sizes, failures = Counter(task.source for task in seen), Counter(task.source for task in weak)
    rates = {source: count / sizes[source] for source, count in failures.items()}
    return {source: round(budget * rate / sum(rates.values())) for source, rate in rates.items()}


def draw_concepts(lists: Sequence[Concepts], count: int, draw: random.Random) -> Concepts:
    """Each next concept is drawn by a softmax of how often it occurs with those already chosen."""
    known = list(dict.fromkeys(concept for each in lists for concept in each))
    chosen: Concepts = []
    while len(chosen) < min(count, len(known)):
        left = [concept for concept in known if concept not in chosen]
        together = Counter(c for each in lists for old in chosen if old in each for c in each)
        most = max(together[concept] for concept in left)
        weights = [math.exp((together[concept] - most) / _CONCEPT_TEMPERATURE) for concept in left]
        chosen += draw.choices(left, weights)
    return chosen


def naming_prompt(question: str) -> str:
    shown = Template.as_data({"question": question})
    return f"{shown}\n\nList the concepts that this problem tests, with commas between them."


def writing_prompt(concepts: Concepts) -> str:
    shown = Template.as_data({"concepts": ", ".join(concepts)})
    return f"{shown}\n\nWrite one problem that tests these concepts. Do not answer it."


def _held_out(stage: Stage) -> HeldOut:
    with stage.with_settings(eval_data=stage.run.eval_data).inputs() as inputs:
        return HeldOut(inputs.eval_tasks)


def _concepts(weak: Sequence[Task], writing: Round) -> Mapping[str, list[Concepts]]:
    briefs = [replace(task, prompt=naming_prompt(task.question)) for task in weak]
    by_source = defaultdict(list)
    for group in sample_fitting(briefs, replace(writing, group_size=1, temperature=0), "name"):
        listed = read_response(group.task, group.rollouts[0]).answer
        names = (name.strip(" .-*").lower() for name in _SEPARATOR.split(listed))
        by_source[group.task.source].append([name for name in dict.fromkeys(names) if name])
    return by_source


def _briefs(
    weak: Sequence[Task], shares: Mapping[str, int], size: int, writing: Round
) -> list[tuple[str, Concepts]]:
    """The source and the concepts of each question to be written."""
    found, draw = _concepts(weak, writing), random.Random(writing.seed)
    return [
        (source, draw_concepts(found[source], size, draw))
        for source, count in shares.items()
        for _ in range(count if any(found[source]) else 0)
    ]


def _drafts(briefs: Sequence[tuple[str, Concepts]], writing: Round, old: set[str]) -> list[Task]:
    written = write_questions([writing_prompt(concepts) for _, concepts in briefs], writing)
    new = {q: brief for q, brief in zip(written, briefs, strict=True) if q and q not in old}
    return [
        Task(question, None, f"made-{number}", source, {"origin": _origin(source, concepts)})
        for number, (question, (source, concepts)) in enumerate(new.items(), start=1)
    ]


def _origin(source: str, concepts: Concepts) -> dict[str, Any]:
    return {"weakness": source, "concepts": concepts, "reference": "model-labelled, by majority"}


def _vetted(drafts: Sequence[Task], author: Responder) -> list[Task]:
    template = {"name": "correctness", "wording": QUALITY}
    judge = JudgeReward(model=author, template=template, verdict="probability")
    return [task for task in drafts if judge.score(task.question).correct]


def _labelled(tasks: Sequence[Task], round: Round) -> list[Task]:
    labelled = []
    for group in flat(tasks, round):
        answers = [answer_of(rollout, group.task) for rollout in group.rollouts]
        if (won := winner(votes_among(answers))) is not None:
            labelled.append(replace(group.task, reference=answers[won]))
    return labelled
