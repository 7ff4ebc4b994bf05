"""Runs the loop and its controls, and leaves the run folder whole however they end."""

import copy
import json
import logging
from contextlib import ExitStack, closing
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import torch

from rewardsmith.core.errors import DivergedError, RewardsmithError
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.reports import write_report
from rewardsmith.runs.atomic import staged
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.interrupts import terminate_as_interrupt
from rewardsmith.training.loop import Loop
from rewardsmith.training.planning.assembly import assemble
from rewardsmith.training.planning.controls import compare_with_control, control_plan
from rewardsmith.training.planning.plan import Plan
from rewardsmith.training.planning.resuming import has_same_origin, how_to_resume
from rewardsmith.training.ranks import current_ranks, on_first_rank
from rewardsmith.training.swapping import SWAPPED_MEDIA, swapped
from rewardsmith.training.watching.summary import Ending, Summary, summarize
from rewardsmith.training.watching.trackers import Callback

logger = logging.getLogger(__name__)

_OUT_OF_MEMORY = (
    "the device ran out of memory. Lower model.micro_batch_tokens or model.cache_gb, set "
    "model.gradient_checkpointing=true, or start a run with model.lora.rank"
)


def execute(plan: Plan, folder: RunFolder, *, resume: bool, callback: Callback | None) -> Summary:
    # Planned first, since a model that was passed in is about to be trained in place.
    names = plan.settings.controls
    controls = {name: control_plan(plan, name) for name in names if name != SWAPPED_MEDIA}
    if SWAPPED_MEDIA in names:
        swapped(plan.inputs.eval_tasks, plan.settings.seed)  # refuses tasks that have no media
    reward_at_start = copy.deepcopy(plan.inputs.reward.state_dict())
    with folder.claim(resume=resume), terminate_as_interrupt():
        summary = train_in(folder, plan, folder, callback)
        for name in dict.fromkeys(names):
            if name in controls:
                plan.inputs.reward.load_state_dict(copy.deepcopy(reward_at_start))
                with folder.control(name).claim(resume=True):
                    train_in(folder.control(name), controls.pop(name), folder, is_control=True)
            comparison = on_first_rank(compare_with_control)(folder, name)
            summary = replace(summary, controls=[*summary.controls, comparison])
            _save_summary(folder, summary)
    return summary


def train_in(
    folder: RunFolder,
    plan: Plan,
    main: RunFolder,
    callback: Callback | None = None,
    *,
    is_control: bool = False,
) -> Summary:
    """`main` is the folder that the user named: this one, or the one that holds it."""
    if finished := _summary_if_finished(folder, plan):
        return finished
    if not is_control:
        plan.show_first_prompt()
    loop = assemble(plan, folder)
    if is_control:
        loop.journal.adopt_first_evaluation(main)
    resume = how_to_resume(main, plan.settings)
    with ExitStack() as trackers:
        _start_trackers(plan, folder, loop.checkpointer.step, trackers)
        try:
            with current_ranks().together():
                ending = loop.run(callback and partial(_call_back, callback))
                return _save_model_and_summary(loop, folder, loop.policy.whole_model(), ending)
        except DivergedError as error:
            raise DivergedError(f"{error}. {_how_to_go_on(loop, resume)}") from error
        except torch.OutOfMemoryError as error:
            raise RewardsmithError(f"{_OUT_OF_MEMORY}. {_salvage(loop, folder, resume)}") from error
        except RewardsmithError as error:
            raise RewardsmithError(f"{error}. {_salvage(loop, folder, resume)}") from error
        except BaseException:
            logger.warning("Stopped. %s", _salvage(loop, folder, resume))
            raise


@on_first_rank
def _call_back(callback: Callback, metrics: dict[str, Any]) -> None:
    callback(metrics)  # what it returns is not for the other ranks


@on_first_rank
def _start_trackers(plan: Plan, folder: RunFolder, step: int, opened: ExitStack) -> None:
    for tracker in plan.trackers:
        tracker.start(folder.path, hide_secrets(plan.settings.stored()), step)
        opened.enter_context(closing(tracker))


@on_first_rank
def _save_model_and_summary(loop: Loop, folder: RunFolder, model: Any, ending: Ending) -> Summary:
    with staged(folder.model) as stage:
        loop.policy.save(stage, model)
        folder.copy_records(stage)
    summary = summarize(folder, ending, loop.settings.stages)
    return _save_summary(folder, summary)


@on_first_rank
def _summary_if_finished(folder: RunFolder, plan: Plan) -> Summary | None:
    """The summary of a run that has done just what is asked, and has no weights to hand back."""
    is_whole = folder.summary.exists() and folder.model.is_dir()
    checkpoint = folder.latest_checkpoint() if is_whole and plan.model.loaded is None else None
    if not checkpoint or not has_same_origin(plan, checkpoint):
        return None
    if hide_secrets(folder.settings()) != hide_secrets(plan.settings.stored()):
        return None
    logger.info("%s is finished already", folder.path)
    stored = json.loads(folder.summary.read_text())
    ending = Ending(**{field.name: stored.get(field.name) for field in fields(Ending)})
    return summarize(folder, ending, plan.settings.stages)


@on_first_rank
def _save_summary(folder: RunFolder, summary: Summary) -> Summary:
    folder.save_summary(asdict(summary))
    try:
        write_report(folder.path)
    except RewardsmithError as error:  # the run is whole without it
        logger.warning("warning: %s. `rewardsmith report` tries again.", error)
    return summary


def _salvage(loop: Loop, folder: RunFolder, resume: str) -> str:
    """Save the last whole step if that can be done, and say how to go on."""
    loop.optimizer.discard_gradient()
    try:
        with current_ranks().together():
            loop.checkpointer.save()
            on_first_rank(write_report)(folder.path)
    except RewardsmithError as error:
        logger.debug("%s", error)  # often the same full disk; the advice says what did get saved
    return _how_to_go_on(loop, resume)


def _how_to_go_on(loop: Loop, resume: str) -> str:
    saved = loop.checkpointer.saved_step
    return f"Step {saved} is saved. To go on, {resume}" if saved else f"To start again, {resume}"
