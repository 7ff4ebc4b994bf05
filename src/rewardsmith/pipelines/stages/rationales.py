"""The stages `label-steps` and `rationales`, which make a generative process model's data.

Zhao et al. (2025), "GenPRM: Scaling Test-Time Compute of Process Reward Models via Generative
Reasoning".
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import beside
from rewardsmith.core.records import Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.scheduler import Waiting, run, together
from rewardsmith.core.settings import Part
from rewardsmith.data.rows import Row, row_of
from rewardsmith.data.traces import has_steps
from rewardsmith.pipelines.stages.sample import (
    SampledRows,
    any_row,
    check_sampling,
    sample_each,
    solving,
)
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.process.classifiers import StepClassifier
from rewardsmith.reward_models.process.solutions import Solution
from rewardsmith.rewards.judges.judge import Judge, or_error
from rewardsmith.rewards.judges.model import BATCH_SIZE, JudgeModel
from rewardsmith.rewards.judges.templates import load_template
from rewardsmith.rewards.judges.templates.steps import EachStep, Rationale
from rewardsmith.rewards.steps import split_steps
from rewardsmith.rollouts.sampling import GroupSampler, Seeds
from rewardsmith.training.parts.judging.examples import examples_in


def _check_labelling(stage: Stage) -> None:
    if not any_row(stage, has_steps):
        check_sampling(solving(stage))


@HandsOn("data", _check_labelling)
def label_steps(
    stage: Stage,
    *,
    model: Part | None = None,
    prompts: PositiveInt | None = None,
    completions: PositiveInt = 8,
    min_progress: PositiveFloat = 0.8,
) -> Product:
    """Samples solutions, and labels each step by its relative progress, as `fit`'s `prm` does."""
    if any_row(stage, has_steps):
        return Product({}, "the rows have their own steps")
    with closing(_template(stage)) as template:
        separator = template.separator
    labeller = StepClassifier(
        labels="progress", separator=separator, completions=completions, min_progress=min_progress
    )
    stage = solving(stage)
    with stage.sampling_inputs() as inputs:

        def work(
            sampler: GroupSampler, tasks: Mapping[int, Task], seeds: Seeds
        ) -> list[SampledRows]:
            rows = [Row(task, None, f"id {task.id}") for task in tasks.values()]
            sampling, seed = stage.settings.sampling, seeds(min(tasks), 0)
            material = Material(rows, inputs.reward, NamedModel(sampler.model), sampling, seed)
            before = (usage := sampler.model.usage).get("sampled", 0)
            solutions = {(s.group, s.rollout.text): s for s in labeller.solutions(material)}
            made = [_row(s, separator) for s in solutions.values() if _is_whole(s)]
            return _under_first_task(
                SampledRows(made, usage.get("sampled", 0) - before), len(tasks)
            )

        tasks = stage.some_of(inputs.tasks, prompts)
        rows, tokens = sample_each(stage, inputs, tasks, model, work)
    if not rows:
        return Product(None, f"no solution to the {len(tasks)} prompts was finished", tokens)
    wrong = sum(not all(row["step_labels"]) for row in rows)
    note = f"labelled the steps of {len(rows)} solutions, of which {wrong} have a wrong one"
    return Product(stage.data(rows), note, tokens)


def _is_whole(solution: Solution) -> bool:
    rollout = solution.rollout
    return (
        bool(rollout.text.strip()) and not rollout.truncated and None not in solution.labels["step"]
    )


def _row(solution: Solution, separator: str) -> dict[str, Any]:
    steps = [step.strip() for step in split_steps(solution.rollout.text, separator)]
    labels = [bool(label) for label in solution.labels["step"]]
    return {**row_of(solution.task), "steps": steps, "step_labels": labels}


def _under_first_task(made: SampledRows, count: int) -> list[SampledRows]:
    """What a chunk of tasks made together, saved under the first of them."""
    return [made, *[SampledRows([], 0)] * (count - 1)]


def _check_rationales(stage: Stage) -> None:
    _template(stage).close()
    check_sampling(_unprepared(stage))


@HandsOn("data", _check_rationales)
def rationales(
    stage: Stage,
    *,
    model: Part | None = None,
    prompts: PositiveInt | None = None,
    consensus: bool = True,
) -> Product:
    """A teacher analyses each labelled step, has its program run, and gives a verdict.

    With `consensus`, a solution is kept only if every verdict agrees with its label.
    """
    plain = _unprepared(stage)
    with closing(_template(stage)) as template, plain.sampling_inputs() as inputs:

        def work(
            sampler: GroupSampler, tasks: Mapping[int, Task], seeds: Seeds
        ) -> list[SampledRows]:
            teacher = JudgeModel(NamedModel(sampler.model), BATCH_SIZE, stops_at_outage=True)
            sampling = sampler.max_new_tokens, 1, sampler.temperature, seeds(min(tasks), 0)
            judge = Judge(teacher, "written", *sampling)
            found = run(together(_step_rows(template, judge, t, consensus) for t in tasks.values()))
            made = SampledRows([row for rows in found for row in rows], teacher.tokens_spent)
            return _under_first_task(made, len(tasks))

        tasks = plain.some_of([*filter(has_steps, inputs.tasks)], prompts)
        rows, tokens = sample_each(plain, inputs, tasks, model, work)
    if not rows:
        return Product(
            None, f"none of {len(tasks)} solutions had whole analyses and right verdicts", tokens
        )
    kept = sum(row["id"].endswith("-0-verdict") for row in rows)
    note = f"kept {kept} of {len(tasks)} solutions, with an analysis and a verdict for each step"
    return Product(stage.data(rows), note, tokens)


def _step_rows(
    template: EachStep, judge: Judge, row: Task, consensus: bool
) -> Waiting[list[dict[str, Any]]]:
    """Two rows for each step of a solution: its analysis, and its verdict."""
    [(task, [solution])] = examples_in([row], template.separator)
    labelled = template.labelled_steps(solution)
    judge = judge.seeing(task) if template.sees else judge
    found = yield from together(or_error(template.rationale(judge, task, s)) for s, _ in labelled)
    rows = []
    for number, (said, (_, holds)) in enumerate(zip(found, labelled, strict=True)):
        if not isinstance(said, Rationale) or (consensus and said.verdict.correct != holds):
            return []
        if said.analysis.truncated or not said.analysis.text.strip():
            return []
        turns = {
            "analysis": (said.request, said.analysis.text),
            "verdict": (said.question, template.reply(bool(said.verdict.correct))),
        }
        rows += [
            {
                "id": f"{task.id}-{number}-{kind}",
                "source": task.source,
                "prompt": beside(judge.media, asked),
                "response": reply,
            }
            for kind, (asked, reply) in turns.items()
        ]
    return rows


def _template(stage: Stage) -> EachStep:
    named = (part.options.get("template") for part in stage.run.prepare if part.name == "judging")
    if not isinstance(template := load_template(next(named, None) or "genprm"), EachStep):
        raise InputError("it writes rationales for the template `genprm`, and the run has another")
    return template


def _unprepared(stage: Stage) -> Stage:
    """The stage on the rows as they are. It scores nothing, so its reward reads no column."""
    plain = stage.with_settings(prepare=[], shaping=[], grader=None, eval_data=None)
    return plain.with_settings(reward=Part(name="random"))
