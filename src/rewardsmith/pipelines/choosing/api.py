"""`rewardsmith.choose`, and the one way into a choice that it shares with the command."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from rewardsmith.core.notices import showing_notices
from rewardsmith.core.settings import Layer, is_set, python_layers
from rewardsmith.evaluation.choice import Choice
from rewardsmith.pipelines.choosing.evaluating import choose_by_evaluating
from rewardsmith.pipelines.choosing.settings import split_layers
from rewardsmith.pipelines.choosing.sweeping import choose_by_training
from rewardsmith.pipelines.train import rereadable
from rewardsmith.runs.job import Job, check_repeated


def choose(
    model: Any = None,
    *,
    data: Any = None,
    reward: Any = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    eval_data: Any = None,
    grader: Any = None,
    resume: bool = False,
    **settings: Any,
) -> Choice:
    """Find the best of several prompts, models or settings, as `rewardsmith choose` does.

    `vary` gives settings with the values to try, such as `{"data.system": ["", "Be brief."]}`, and
    `model` may be a list. Every combination is a candidate. Other keywords are settings, such as
    `budget=2000` or `earlier=[evaluation]`, and those of `evaluate`; with `train=True`, of `train`.
    """
    parts = {"data": data, "reward": reward, "eval_data": eval_data, "grader": grader}
    parts = {key: rereadable(part) for key, part in parts.items()}
    varied = dict(vary or {})
    if isinstance(model, list | tuple):
        varied = {"model": model, **varied}
    else:
        parts["model"] = model
    if isinstance(models := varied.get("model"), list | tuple):
        tables = [python_layers({"model": each}, {})[0]["model"] for each in models]
        varied["model"] = [table if len(table) > 1 else table["name"] for table in tables]
    if (earlier := settings.get("earlier")) is not None:
        listed = earlier if isinstance(earlier, list | tuple) else [earlier]
        settings["earlier"] = [getattr(each, "out", each) for each in listed]
    layers = [*python_layers(parts, settings), {"vary": varied}]
    with showing_notices(unless_configured=True):
        return choose_from_layers(layers, resume=resume)


def choose_from_layers(layers: Sequence[Layer], *, resume: bool) -> Choice:
    """No setting is read from the folder, so a folder cannot make this run any code."""
    check_repeated(layers, resume=resume and not is_set("vary", layers))
    settings, candidates = split_layers(layers)
    job = Job("choice", settings.out, resume=resume)
    work = choose_by_training if settings.train else choose_by_evaluating
    choice = work(settings, candidates, job)
    job.save_summary(asdict(choice))
    return choice
