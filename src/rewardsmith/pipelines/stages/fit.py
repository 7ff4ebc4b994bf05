"""The stage `fit`: a reward model for the stages after it."""

from typing import Any

from pydantic import PositiveInt

from rewardsmith.core.given import Given, given_or_named
from rewardsmith.core.settings import Layer, Part, combine
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage, StageJob
from rewardsmith.reward_models.run import carry_out, method_of, rows_are_labelled
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.training.setup.inputs import reading_options
from rewardsmith.training.setup.settings import MIXTURE


def check_fitting(stage: Stage) -> None:
    if not stage.awaited - {"model"}:
        _layers(stage)


@HandsOn("reward", check_fitting)
def fit(
    stage: Stage,
    *,
    method: Part | None = None,
    model: Part | None = None,
    prompts: PositiveInt | None = None,
    settings: dict[str, Any] | None = None,
) -> Product:
    """Fits a reward model on the stage's labelled rows, or else on graded samples of its model.

    `model` is another backbone than the model so far, and `settings` are those of `fit`. By
    default it samples as many `prompts` as the stage's steps would ask.
    """
    job = StageJob("fit", stage.folder / "model")
    result = carry_out(_layers(stage), job)
    return Product(job.path, f"fitted {result.method} on {result.examples} examples")


def _layers(stage: Stage) -> list[Layer]:
    run, options = stage.settings, stage.options
    policy = run.model.model_dump(exclude_none=True)
    sampling = run.sampling.model_dump(include=set(SamplingSettings.model_fields))
    data = {"name": run.data.name, **reading_options(run.data)}
    own: list[Layer] = [
        {"model": options.get("model") or policy, "sampler": policy, "sampling": sampling},
        {"method": options["method"]} if "method" in options else {},
        {"seed": run.seed},
        options.get("settings") or {},
    ]
    settings = combine(FitSettings, [{"data": data}, *own])
    method, source = method_of(settings), given_or_named("data", run.data.name)
    if run.data.name != MIXTURE and rows_are_labelled(method, source, settings.data.options):
        return [{"data": data}, *own]
    with stage.with_settings(shaping=[]).inputs() as inputs:  # a closed reward reopens on use
        tasks = stage.some_of(inputs.tasks, int(options.get("prompts") or 0))
    acts = run.acts and any(task.fields.get("response") is None for task in tasks)
    acting = run.model_dump(include={*ActingSettings.model_fields}) if acts else {}
    return [{"data": Given(tasks), "reward": Given(inputs.reward)}, acting, *own]
