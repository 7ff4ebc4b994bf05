"""Gao et al. (2024), "The Reason behind Good or Bad: Towards a Better Mathematical Verifier"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

from pydantic import PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import as_messages, beside, media_in
from rewardsmith.core.records import Prompt, Score
from rewardsmith.reward_models.backbone import CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.process.classifiers import StepClassifier
from rewardsmith.reward_models.process.solutions import Solution
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.rewards.judges import Template

_REQUEST = "Go through the solution step by step. Say whether each step is right, and why."


@dataclass(kw_only=True)
class MathMinos(StepClassifier):
    """First learns to critique each step in words, and then a head that needs no words.

    The critiques are the rows' `critique`, or else the sampler's, which is told each step's label.
    """

    needs_causal = True

    head: Literal["step", "outcome"] = "step"
    critique_epochs: PositiveInt = 1

    def __post_init__(self) -> None:
        if self.head == "outcome":
            self.last_steps = 1

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset({"critique"})

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.backbone.frozen:
            raise InputError("math-minos teaches its backbone to critique, so it cannot be frozen")

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        solutions = [example.target for example in examples]
        critiques = zip(solutions, _critiques(solutions, fitter.material), strict=True)
        taught = [Example((Passage(_request(s), text),)) for s, text in critiques if text]
        if not taught:
            raise InputError("the sampler wrote no critique: raise sampling.max_new_tokens")
        loss = cast(CausalBackbone, self.backbone).mean_language_loss
        fitter.train(taught, lambda _, states: loss(states), epochs=self.critique_epochs)
        super().learn(examples, fitter)

    def prepared(self, solutions: Sequence[Solution], fitter: Fitter) -> Sequence[Solution]:
        return solutions if self.head == "step" else [*map(_as_one_step, solutions)]

    def score(self, passage: Passage, states: States) -> Score:
        score = super().score(passage, states)
        return score if self.head == "step" else replace(score, step_values=(), step_ends=())


def _critiques(solutions: Sequence[Solution], material: Material) -> list[str]:
    # A row's critique is of its own solution, and not of one that was sampled.
    given = [None if s.rollout.token_ids else s.task.column("critique") for s in solutions]
    texts = ["\n".join(map(str, c)) if isinstance(c, list) else str(c or "") for c in given]
    missing = [_for_teacher(s) for s, text in zip(solutions, texts, strict=True) if not text]
    written = iter(material.answers(missing, "critiques") if missing else ())
    return [text or next(written).answer.strip() for text in texts]


def _request(solution: Solution) -> Prompt:
    """It begins as a scored passage does, so the critique trains the states that the head reads."""
    said = {"role": "assistant", "content": solution.rollout.text}
    return [*as_messages(solution.task.prompt), said, {"role": "user", "content": _REQUEST}]


def _for_teacher(solution: Solution) -> Prompt:
    text, ends, task = solution.rollout.text, solution.ends, solution.task
    spans = zip((0, *ends), ends, strict=False)
    steps = {f"step_{n}": text[start:end].strip() for n, (start, end) in enumerate(spans, start=1)}
    known = " ".join(
        f"Step {number} is {'right' if label >= 0.5 else 'wrong'}."
        for number, label in enumerate(solution.labels["step"], start=1)
        if label is not None
    )
    shown = Template.as_data({"question": task.question, **steps})
    return beside(media_in(task.prompt), f"{shown}\n\n{known} {_REQUEST}")


def _as_one_step(solution: Solution) -> Solution:
    """Its label is the grader's verdict, or else whether no step is known to be wrong."""
    holds = all(label is None or label >= 0.5 for label in solution.labels["step"])
    label = solution.outcome if solution.score else float(holds)
    return replace(solution, ends=(len(solution.rollout.text),), labels={"step": [label]})
