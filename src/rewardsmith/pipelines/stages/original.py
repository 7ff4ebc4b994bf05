"""The model that a chain of stages starts from."""

import logging
from typing import Any

from rewardsmith.core.given import Given
from rewardsmith.core.settings import Layer
from rewardsmith.models.lineage import lineage_of
from rewardsmith.models.opening import open_source
from rewardsmith.models.settings import ModelSettings
from rewardsmith.pipelines.stages.stage import Stage
from rewardsmith.runs.atomic import staged
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.distributed.folder import SharedFolder
from rewardsmith.training.planning.assembly import assemble
from rewardsmith.training.planning.plan import make_plan, source_of
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.watching.summary import ORIGINAL

logger = logging.getLogger(__name__)

_GIVEN = "_given"


def save_copy(run: TrainSettings, folder: RunFolder) -> Layer:
    """Stages must not train a model given in Python in place, so they start from a saved copy."""
    if isinstance(run.model.name, Given) and not saved_copy(folder):
        as_it_is = run.model.model_copy(update={"lora": type(run.model.lora)()})
        with staged(folder.stage(_GIVEN).model) as partial:
            source = source_of(run.model_copy(update={"model": as_it_is}))
            lineage = lineage_of(source)
            source.load().save(partial)
            lineage.save(partial)
    return saved_copy(folder)


def saved_copy(folder: RunFolder) -> Layer:
    """The setting that names that copy, if there is one."""
    path = folder.stage(_GIVEN).model
    return {"model": str(path.absolute())} if path.is_dir() else {}


def evaluate(last: Stage, start: Layer) -> None:
    """If stages changed the model, evaluate the original just as the run will its own."""
    folder, run = SharedFolder(last.folder).stage(ORIGINAL), last.run
    is_done = folder.evaluations.path.is_file() and folder.evaluations.size
    if is_done or not run.eval_data or last.settings.model.name == run.model.name:
        return
    model = run.model.model_copy(update={"name": start.get("model", run.model.name)})
    unused: dict[str, Any] = {"stand_in": None, "trackers": [], "workers": None}
    original = {"model": model, "tokenizer": run.tokenizer}
    settings = last.settings.model_copy(update=original | unused)
    if settings.server and source_of(settings).uses_adapter:  # it holds the last stage's base
        settings = settings.model_copy(update={"server": None})
    folder.path.mkdir(parents=True, exist_ok=True)
    logger.info("measuring the model as it was before the stages")
    with last.inputs() as inputs:
        assemble(make_plan(settings, inputs), folder).evaluate(0)


def load_into_given(last: Stage) -> TrainSettings:
    """A model given in Python takes the weights that stages made, unless those are an adapter."""
    settings, given, made = last.settings, last.run.model.name, last.settings.model.name
    if not isinstance(given, Given) or isinstance(made, Given):
        return settings
    trust = settings.model.trust_remote_code
    source = open_source(ModelSettings(name=made, device="cpu", trust_remote_code=trust))
    if source.uses_adapter or type(trained := source.load().model) is not type(given.value):
        return settings
    given.value.float().load_state_dict(trained.state_dict())
    model = settings.model.model_copy(update={"name": Given(given.value, made)})
    return settings.model_copy(update={"model": model, "tokenizer": last.run.tokenizer})
