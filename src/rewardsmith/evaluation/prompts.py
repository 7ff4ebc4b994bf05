"""The prompts of an evaluation or a search: worded as in the model's training, and checked."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.core.records import Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Model, Sampler
from rewardsmith.core.settings import Layer, is_set
from rewardsmith.core.traits import traits_of
from rewardsmith.data.generators import is_generator
from rewardsmith.data.loading import load_tasks
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.evaluation.preflight import each_encoded
from rewardsmith.evaluation.settings import JobSettings
from rewardsmith.runs.prompting import REPEATABLE, hiding_passages, prompting_of

logger = logging.getLogger(__name__)


def asked_as_trained(model: str, data: str, layers: Sequence[Layer]) -> Layer:
    """Settings to go under the user's, which word the data's prompts as the model knows them."""
    prompting = prompting_of(model)
    options = dict(prompting.data)
    unbuilt = set() if is_generator(data) else {Path(n).resolve() for n in prompting.as_written}
    if Path(data).resolve() in unbuilt:
        options["as_written"] = True
    elif unbuilt:
        logger.info(
            "%s was trained on the prompt column alone; here a row's options, context and system "
            "text are added, unless you set data.as_written=true",
            model,
        )
    kept = [f"data.{key}" for key in options] + ["prepare"] * bool(prompting.preparations)
    if kept:
        logger.info("%s keeps its training's %s, unless you set another", model, ", ".join(kept))
    if prompting.other_preparations and not is_set("prepare", layers):
        logger.warning(
            "warning: %s was trained on tasks changed by %s, and these are not. "
            "If that is code of yours, name it with --set prepare=file.py:name",
            model,
            ", ".join(prompting.other_preparations),
        )
    stop = {"sampling": {"stop": prompting.stop}} if prompting.stop else {}
    return {"data": {"name": data, **options}, "prepare": prompting.preparations, **stop}


def without_prepare(layers: Sequence[Layer]) -> list[Layer]:
    """To read before the model is known: `prepare` may set an option of one that it remembers."""
    return [{key: value for key, value in layer.items() if key != "prepare"} for layer in layers]


def prepared_tasks(
    source: Any, settings: JobSettings, required: Collection[str], reward: Reward | None
) -> list[Task]:
    """The data's tasks after each preparation, which may add or need columns."""
    assert settings.data is not None
    data = hiding_passages(settings.data, settings.tools)
    preparations, required = [*map(REPEATABLE.build, settings.prepare)], {*required}
    for traits in map(traits_of, reversed(preparations)):
        required = (required - {*traits.provides}) | {*traits.columns}
    tasks = load_tasks(source, required=required, reward=reward, **data.options)
    for preparation in preparations:
        tasks = preparation(tasks)
    return tasks


def check_prompts(
    model: Model, tasks: Sequence[Task], origin: str, columns: Collection[str] | None
) -> None:
    """Refuse a prompt that a local model cannot take. Given the columns read, show the first."""
    render = None
    if isinstance(model, Sampler):
        for _ in each_encoded(lambda task: model.encode(task.prompt), tasks, origin):
            pass

        def render(task: Task) -> str:
            return model.codec.shown(model.encode(task.prompt))

    if columns is not None:
        show_first_prompt(tasks, columns, render)
