"""Samples, scores and judges a chunk of problems at a time, saving each chunk as it ends."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from rewardsmith.core.given import given_or_named
from rewardsmith.core.records import Group, Rollout
from rewardsmith.core.resolver import NamedModel, open_model
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import score_all
from rewardsmith.core.sampling import Model, Responder, token_limit
from rewardsmith.core.scheduler import run, together
from rewardsmith.core.seeds import derive_seed
from rewardsmith.engines.engine import on_engine
from rewardsmith.engines.settings import check_reachable
from rewardsmith.evaluation.diversity import behaviours
from rewardsmith.evaluation.inputs import EvalInputs
from rewardsmith.evaluation.preflight import check_sight
from rewardsmith.evaluation.problems import identified_rows, task_of
from rewardsmith.evaluation.prompts import check_prompts
from rewardsmith.evaluation.settings import ReasoningSettings
from rewardsmith.rewards.judges.judge import Judge, or_error
from rewardsmith.rewards.judges.model import BATCH_SIZE, JudgeModel
from rewardsmith.rewards.judges.template import GUARD, Worded
from rewardsmith.rollouts.sampling import GroupSampler
from rewardsmith.runs.job import Job
from rewardsmith.runs.rows import rollout_in

logger = logging.getLogger(__name__)

_TEMPLATE = Worded(
    wording=(
        f"You are checking the reasoning of a response whose final answer is right. {GUARD}\n\n"
        "{question}\n{response}\n\n"
        "Is every step valid, and do the steps lead to the answer without a guess or a gap? "
        "Be brief. {request}"
    ),
    reason=True,
)


Rollouts = Mapping[str, Sequence[Rollout]]


@dataclass(frozen=True)
class EvalCollector:
    inputs: EvalInputs
    model: Model | None = None
    judge: Judge | None = None
    adds_greedy: bool = True  # if not, a task is answered greedily only when it has no samples

    @classmethod
    def open(cls, inputs: EvalInputs, opened: ExitStack) -> Self:
        """An engine, if the settings name one, runs until `opened` is closed."""
        settings, model, judge = inputs.settings, None, None
        if settings.model and settings.data:
            check_reachable(settings)
            model = open_model(settings.model)
            tasks, read = [item.task for item in inputs.items], inputs.reward.columns_read
            check_sight(model.traits, inputs.reward)
            check_prompts(model, tasks, settings.data.name, {*read, *settings.by})
            limit = token_limit(settings.sampling.max_new_tokens, model)
            inputs = replace(inputs, settings=settings.with_token_limit(limit))
            temperatures = [settings.sampling.temperature]
            model = opened.enter_context(on_engine(model, settings, tasks, temperatures, limit))
        if settings.judge:
            asked = open_model(
                given_or_named("judge", settings.judge.name), **settings.judge.options
            )
            judge = _judge_of(asked, settings.reasoning, settings.seed)
        return cls(inputs, model, judge)

    def collect(self, job: Job) -> None:
        settings, items = self.inputs.settings, self.inputs.items
        given = sum(len(rollouts) for item in items for rollouts in item.rollouts.values())
        per_item = given // len(items) or 1 + settings.sampling.group_size

        def announced(slots: range) -> list[dict[str, Any]]:
            if self.model or self.judge:
                logger.info("problems %d to %d of %d", slots.start + 1, slots.stop, len(items))
            return self.rows(slots)

        job.collect(len(items), max(1, settings.chunk_size // per_item), announced)

    def rows(self, slots: Sequence[int]) -> list[dict[str, Any]]:
        """The scored responses to the items in these places."""
        items = self.inputs.items
        answers = (
            self._sample(self.model, slots) if self.model else [items[i].rollouts for i in slots]
        )
        groups = [
            Group(items[slot].task, tuple(rollouts), f"{decoding}/{slot}")
            for slot, by_decoding in zip(slots, answers, strict=True)
            for decoding, rollouts in by_decoding.items()
            if rollouts
        ]
        rows = [row for g in score_all(self.inputs.reward, groups) for row in self._rows_of(g)]
        if self.judge:
            _add_soundness(self.judge, self.inputs.settings.reasoning.rule, rows)
        return rows

    def _sample(self, model: Model, slots: Sequence[int]) -> list[Rollouts]:
        settings, tasks = self.inputs.settings, {n: self.inputs.items[n].task for n in slots}
        sampler = GroupSampler.of(model, self.inputs.driver, settings.sampling)
        top_p, top_k = settings.sampling.top_p or 1.0, settings.sampling.top_k or 0
        sampler = replace(sampler, top_p=top_p, top_k=top_k)
        asks_greedy = self.adds_greedy or not sampler.group_size
        seeds = partial(derive_seed, settings.seed, "eval")
        groups = sampler.sample(tasks, seeds, greedy=asks_greedy)
        # Where a server refuses any temperature but its own, the first is one more sample.
        greedy = int(asks_greedy and model.takes_temperature)
        return [{"greedy": g.rollouts[:greedy], "sampled": g.rollouts[greedy:]} for g in groups]

    def _rows_of(self, group: Group) -> list[dict[str, Any]]:
        inputs, (decoding, _, slot) = self.inputs, group.id.partition("/")
        details = inputs.items[int(slot)].details
        rows = [{"decoding": decoding, **row} for row in identified_rows(group, details)]
        rows[0]["fields"] = dict(group.task.fields)  # only once, since they may hold a test suite
        seen = behaviours(inputs.reward, group, inputs.settings.quality_threshold)
        for row, behaviour in zip(rows, seen, strict=True):
            row |= {} if behaviour == "" else {"behaviour": behaviour}
        return rows


def _judge_of(model: Responder, settings: ReasoningSettings, seed: int) -> Judge:
    # Stop at an outage, since a resume can go on from there but cannot fill missing verdicts.
    asked = JudgeModel(NamedModel(model), BATCH_SIZE, stops_at_outage=True)
    sampling = settings.max_new_tokens, settings.votes, settings.temperature
    return Judge(asked, "written", *sampling, seed)


def _add_soundness(judge: Judge, rule: str, rows: Sequence[dict[str, Any]]) -> None:
    """Whether each answer is right by sound reasoning; None if no reply held a verdict."""
    scored = [
        row for row in rows if row["decoding"] == "sampled" and row["score"]["status"] == "ok"
    ]
    for row in scored:
        row["sound"] = False
    right = [row for row in scored if row["score"]["correct"]]
    responses = ((task_of(row), rollout_in(row, row["response"])) for row in right)
    asked = [(t, _TEMPLATE.question(t, read_response(t, r).tagged)) for t, r in responses]
    scores = run(together(or_error(judge.seeing(t).decide(_TEMPLATE, q)) for t, q in asked))
    for row, score in zip(right, scores, strict=True):
        if (share := score.value) is None:
            row["sound"] = None
        else:
            row["sound"] = {"any": share > 0, "majority": share > 0.5, "all": share == 1}[rule]
