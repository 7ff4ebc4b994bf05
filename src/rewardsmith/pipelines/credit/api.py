"""`rewardsmith.credit`, and the one way into a valuation that it shares with the command."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from rewardsmith.core.errors import InputError, RewardsmithError, require
from rewardsmith.core.notices import showing_notices
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Layer, Part, combine, python_layers, read_toml
from rewardsmith.pipelines.credit.records import Credit, CreditSettings, as_flags, headline, valued
from rewardsmith.pipelines.train import rereadable
from rewardsmith.runs.folder import RunFolder, read_record, reading
from rewardsmith.runs.job import SUMMARY, Job
from rewardsmith.runs.resuming import Origin
from rewardsmith.training.setup.inputs import TrainInputs, open_inputs
from rewardsmith.training.setup.recipes import run_settings
from rewardsmith.training.setup.settings import TrainSettings

if TYPE_CHECKING:
    from rewardsmith.pipelines.credit.valuation import Valuation
    from rewardsmith.training.planning.plan import Plan

# A recipe that was written for `train` may have these, but a valuation has no use for them.
_UNUSED: Layer = {"eval_data": None, "controls": [], "trackers": [], "set_aside": None}
_UNEVALUATED: Layer = {"eval": {"keep_best": False, "patience": 0}}


def credit(
    recipe: str | os.PathLike[str] | None = None,
    *,
    model: Any = None,
    data: Any = None,
    reward: Any = None,
    resume: bool = False,
    **settings: Any,
) -> Credit:
    """Value each source of a mixture by its share of the update, as `rewardsmith credit` does.

    The arguments are those of `rewardsmith.train`, but the model must be a name. `steps` is the
    most rounds to take.
    """
    if not isinstance(model, str | os.PathLike | dict | None):
        raise InputError("credit trains the model that it is given: pass its name, not the model")
    layers = python_layers({"model": model, "data": rereadable(data), "reward": reward}, settings)
    with showing_notices(unless_configured=True):
        return credit_from_layers(recipe, layers, resume=resume)


def credit_from_layers(
    recipe: str | os.PathLike[str] | None, layers: Sequence[Layer], *, resume: bool
) -> Credit:
    require("torch", "transformers", "peft", extra="train")
    if recipe:  # its `out` is for the run that it describes
        layers = [{**read_toml(Path(recipe)), "out": None}, *layers]
    keys = CreditSettings.model_fields
    own = combine(CreditSettings, [{k: v for k, v in x.items() if k in keys} for x in layers])
    if not any(layer.get("model") for layer in layers):
        advice = ": to resume, repeat the whole command and add --resume" if resume else ""
        raise InputError(f"--model is missing{advice}")
    job = Job("credit", own.out, resume=resume)
    folder = RunFolder(job.path / "run")
    where = {"out": folder.path, "accept_changes": own.accept_changes}
    theirs = [{k: v for k, v in layer.items() if k not in keys} for layer in layers]
    settings = run_settings([*theirs, _UNUSED, _UNEVALUATED, where], resume=False)
    if settings.stages:
        raise InputError("credit runs no stages: give the model that they made, and their method")
    with open_inputs(settings) as inputs:
        sources = _sources(inputs)
        settings = _drawing_evenly(settings, len(sources) * own.prompts_per_source)
        from rewardsmith.training.planning.plan import make_plan  # which imports torch

        plan = make_plan(settings, inputs)
        with job.claim(replace(Origin.of(settings, data=inputs.digest()), settings=own)):
            if (job.path / SUMMARY).is_file():
                return _stored_result(job, folder, plan)
            result = _result(_run_valuation(plan, folder, sources, own), job, plan, own)
            job.append([])  # stores the fingerprint, which outlives the checkpoints
            job.save_summary(asdict(result))
            shutil.rmtree(folder.checkpoints)  # they were only for a resume
    return result


def _sources(inputs: TrainInputs) -> list[str]:
    sources = sorted({task.source for task in inputs.tasks})
    if "" in sources:
        raise InputError(
            "credit needs each row's source: give the data a `source` column with no blanks, or "
            "write [mixture.NAME] tables in a recipe"
        )
    if len(sources) < 3:
        raise InputError(
            f"credit needs three sources or more, and the data has {len(sources)}: two always "
            "agree equally with their sum. Split one of them in two"
        )
    return sources


def _drawing_evenly(settings: TrainSettings, prompts: int) -> TrainSettings:
    """A source's credit must not depend on the weight that it happens to have."""
    mixture = {n: s.model_copy(update={"weight": 1.0}) for n, s in settings.mixture.items()}
    sampling = settings.sampling.model_copy(update={"prompts_per_step": prompts})
    changes = {"mixture": mixture, "sampling": sampling, "source": Part(name="weighted")}
    return settings.model_copy(update=changes)


def _run_valuation(
    plan: "Plan", folder: RunFolder, sources: list[str], own: CreditSettings
) -> "Valuation":
    from rewardsmith.pipelines.credit.valuation import Valuation
    from rewardsmith.training.planning.assembly import assemble

    valuation = Valuation(sources, own.stop)
    method = replace(plan.method, auxiliaries=[*plan.method.auxiliaries, valuation])
    with folder.claim(resume=True):
        loop = assemble(replace(plan, method=method), folder)
        try:
            loop.run(None)
        finally:
            loop.checkpointer.save()
    if not valuation.rounds:
        raise RewardsmithError(
            "no source gave a gradient, since no group's responses differed in reward. "
            f"{folder.rollouts.path} has them"
        )
    return valuation


def _result(valuation: "Valuation", job: Job, plan: "Plan", own: CreditSettings) -> Credit:
    sources = valued(dict(zip(valuation.sources, zip(*valuation.rounds, strict=True), strict=True)))
    settled = bool(valuation.stop())
    return Credit(
        out=str(job.path),
        sources=sources,
        rounds=len(valuation.rounds),
        settled=settled,
        p_value=valuation.p_value,
        sentence=headline(sources, settled=settled),
        weights={source.name: {"weight": source.weight} for source in sources},
        flags=as_flags(sources),
        settings=dict(hide_secrets({**plan.settings.stored(), **own.stored()})),
    )


def _stored_result(job: Job, folder: RunFolder, plan: "Plan") -> Credit:
    from rewardsmith.training.planning.resuming import check_same_run

    check_same_run(begun := folder.settings(), plan.settings)
    if begun.get("steps") != plan.settings.stored().get("steps"):
        raise InputError(f"{job.path} is finished, and kept no weights: choose another --out")
    with reading(job.path / SUMMARY):
        return TypeAdapter(Credit).validate_python(read_record(job.path / SUMMARY))
