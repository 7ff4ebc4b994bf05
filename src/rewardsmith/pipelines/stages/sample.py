"""The stages `sample` and `label`: a model's responses, filtered by a reward, as rows to train on.

`label` makes responses for a judge to learn from, where the rows bring none.
"""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, Literal, NamedTuple

from pydantic import PositiveInt

from rewardsmith.core.given import given_or_named
from rewardsmith.core.grouping import group_by
from rewardsmith.core.names import is_url, plain_name
from rewardsmith.core.prompts import prompt_key
from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.resolver import open_model
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import score_all
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Part, flattened, validate
from rewardsmith.data.given_responses import verdict_of
from rewardsmith.data.loading import load_tasks
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.data.rows import row_of
from rewardsmith.models.loading import model_source
from rewardsmith.models.settings import ModelSettings
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage, StageJob
from rewardsmith.rollouts.sampling import GroupSampler, Seeds
from rewardsmith.rollouts.turns.traces import reply_of
from rewardsmith.runs.resuming import Origin, Resumable
from rewardsmith.training.parts.judging.examples import is_labelled
from rewardsmith.training.parts.selectors import best_and_worst
from rewardsmith.training.setup.inputs import TrainInputs, reading_options
from rewardsmith.training.setup.settings import MIXTURE

logger = logging.getLogger(__name__)


Keep = Literal["correct", "hard", "best", "pairs"]

_RESPONSES_PER_CALL = 256
_SETTINGS_OF_SAMPLES = {"model", "reward", "seed", "sampling", "tools", "environment", "turns"}
_VERDICTS = ("correct", "iscorrect", "label")
_NOTHING_TO_KEEP = {
    "correct": "none of the {} responses was both correct and finished",
    "hard": "among the {} responses, no prompt had both a finished right one and a wrong one",
    "best": "none of the {} responses was both scored and finished",
    "pairs": "among the {} responses, no two to one prompt differed in reward",
}


class SampledRows(NamedTuple):
    rows: list[dict[str, Any]]
    tokens: int  # that were sampled for them


def check_sampling(stage: Stage) -> None:
    teacher = stage.options.get("model")
    part = Part.model_validate(teacher) if teacher else None
    if part and not is_url(part.name):
        model_source(validate(ModelSettings, part.model_dump(), prefix="model."))
    with stage.sampling_inputs():
        pass


@HandsOn("data", check_sampling)
def sample(
    stage: Stage,
    *,
    model: Part | None = None,
    keep: Keep = "correct",
    per_prompt: PositiveInt = 4,
    prompts: PositiveInt | None = None,
) -> Product:
    """Keeps up to `per_prompt` correct responses, the best one, or the best and worst as a pair.

    `model` is a teacher. By default there are as many `prompts` as the stage's steps would ask.
    """

    def rows_of(_: int, group: Group) -> list[dict[str, Any]]:
        return _rows(group, keep)[:per_prompt]

    with stage.sampling_inputs() as inputs:
        count = len(tasks := stage.some_of(inputs.tasks, prompts))
        rows, tokens = sample_groups(stage, inputs, tasks, model, rows_of, scored=True)
    responses = count * stage.settings.sampling.group_size
    if not rows:
        return Product(None, _NOTHING_TO_KEEP[keep].format(responses), tokens)
    whose = "the teacher's" if model else "the model's own"
    note = f"made {len(rows)} rows from {whose} {responses} responses to {count} prompts"
    return Product(stage.data(rows), note, tokens)


def sample_groups(
    stage: Stage,
    inputs: TrainInputs,
    tasks: Sequence[Task],
    teacher: Part | None,
    rows_of: Callable[[int, Group], list[dict[str, Any]]],
    *,
    scored: bool = False,
    temperatures: Sequence[float] = (),
) -> SampledRows:
    """`sample_each` with one group for each task. `rows_of` gets the task's place and its group."""

    def work(sampler: GroupSampler, chunk: Mapping[int, Task], seeds: Seeds) -> list[SampledRows]:
        groups = sampler.sample(chunk, seeds, temperatures=temperatures)
        groups = score_all(inputs.reward, groups) if scored else groups
        pairs = zip(chunk, groups, strict=True)
        return [SampledRows(rows_of(slot, group), tokens_in([group])) for slot, group in pairs]

    return sample_each(stage, inputs, tasks, teacher, work)


def sample_each(
    stage: Stage,
    inputs: TrainInputs,
    tasks: Sequence[Task],
    teacher: Part | None,
    work: Callable[[GroupSampler, Mapping[int, Task], Seeds], list[SampledRows]],
) -> SampledRows:
    """What `work` makes of each task with the teacher, or the model so far. It resumes by chunk."""
    job, count = StageJob("stage", stage.folder / "job"), len(tasks)
    job.check(origin := _origin(stage, inputs))
    if job.done < count:
        show_first_prompt(inputs.tasks, inputs.columns_read())
        sampler = _sampler(stage, inputs, teacher)
        seeds = partial(derive_seed, derive_seed(stage.settings.seed, stage.name))

        def lines(slots: range) -> list[dict[str, Any]]:
            made = work(sampler, {slot: tasks[slot] for slot in slots}, seeds)
            logger.info("sampled %d of %d prompts", slots.stop, count)
            return [each._asdict() for each in made]

        with job.claim(origin, [inputs.reward]):
            job.collect(count, max(_RESPONSES_PER_CALL // sampler.group_size, 1), lines)
    saved = list(islice(job.samples, count))
    return SampledRows(
        [row for line in saved for row in line["rows"]], sum(x["tokens"] for x in saved)
    )


def tokens_in(groups: Sequence[Group]) -> int:
    return sum(rollout.total_length for group in groups for rollout in group.rollouts)


def _sampler(stage: Stage, inputs: TrainInputs, teacher: Part | None) -> GroupSampler:
    own = cache(lambda: model_source(stage.settings.model).load(stage.settings.seed))
    for named in inputs.reward.models:
        if named.of_run:
            named.attach(own())
    model = open_model(teacher) if teacher else own()
    return GroupSampler.of(model, inputs.driver, stage.settings.sampling)


def _origin(stage: Stage, inputs: TrainInputs) -> Origin:
    """One digest of all that decides the samples. It stays the same if the run's folder moves."""
    table = stage.settings.model_dump(include=_SETTINGS_OF_SAMPLES)
    asked = {key: value for key, value in flattened(table) if not stage.run.may_change(key)}
    text = json.dumps(hide_secrets([asked, stage.options]), sort_keys=True, default=str)
    movable = text.replace(str(stage.folder.parent.absolute()), "")
    return Origin(Resumable(), {"data": derive_seed(inputs.digest(), movable)})


def _rows(group: Group, keep: Keep) -> list[dict[str, Any]]:
    task = group.task

    def row(rollout: Rollout) -> dict[str, Any]:
        own = row_of(replace(task, prompt=rollout.asked or task.prompt))
        if verdict_of(task) is None:
            return own
        # The row's verdict is about the response that the sample replaces.
        return {name: value for name, value in own.items() if plain_name(name) not in _VERDICTS}

    def tagged(rollout: Rollout) -> str:
        return read_response(task, rollout).tagged

    def is_whole(rollout: Rollout) -> bool:
        """Training ends every response, so any other would teach the model to stop short."""
        return not rollout.truncated and read_response(task, rollout).is_closed

    if keep == "pairs":
        alike = group_by(range(len(group.rollouts)), lambda n: prompt_key(group.rollouts[n].asked))
        pairs = (pair.rollouts for pair in best_and_worst([*map(group.subset, alike.values())]))
        return [
            {**row(best), "chosen": tagged(best), "rejected": tagged(worst)}
            for best, worst in pairs
            if read_response(task, best).is_closed
        ]
    if keep == "hard" and all(score.correct for score in group.scores):
        return []
    kept = {
        (prompt_key(rollout.asked), rollout.text): (score.total, rollout)
        for rollout, score in zip(group.rollouts, group.scores, strict=True)
        if score.total is not None and is_whole(rollout) and (score.correct or keep == "best")
    }
    ranked = [rollout for _, rollout in sorted(kept.values(), key=lambda each: -each[0])]
    return [{**row(r), "response": reply_of(r)} for r in (ranked[:1] if keep == "best" else ranked)]


def _check_labelling(stage: Stage) -> None:
    if any_row(stage, is_labelled):
        with stage.inputs():  # which makes the judge's questions of them
            return
    check_sampling(solving(stage))


@HandsOn("data", _check_labelling)
def label(
    stage: Stage, *, model: Part | None = None, prompts: PositiveInt | None = None
) -> Product:
    """Samples responses, and keeps for each prompt the best and the worst by the run's grader."""
    if any_row(stage, is_labelled):
        return Product({}, "the rows have their own labels")
    return sample(solving(stage), model=model, keep="pairs", prompts=prompts)


def any_row(stage: Stage, test: Callable[[Task], bool]) -> bool:
    data = stage.settings.data
    if data.name == MIXTURE:
        return False
    rows = given_or_named("data", data.name)
    return any(map(test, load_tasks(rows, required=(), **reading_options(data))))


def solving(stage: Stage) -> Stage:
    """The stage on the rows' own prompts, with the grader, if there is one, as its reward."""
    reward = stage.settings.grader or stage.settings.reward
    return stage.with_settings(prepare=[], rollout=Part(name="flat"), reward=reward, grader=None)
