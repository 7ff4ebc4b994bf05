"""Every check of a run that needs torch or the tokenizer, but not the model's weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import given_or_named
from rewardsmith.core.records import Rollout, Task
from rewardsmith.core.sampling import token_limit
from rewardsmith.core.traits import Traits
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.engines.vllm.engine import check_tasks
from rewardsmith.engines.vllm.server import check_uploads
from rewardsmith.evaluation.preflight import check_sight, each_encoded, trial_failure
from rewardsmith.models.codec import Codec
from rewardsmith.models.diffusion.sources import PipelineSource
from rewardsmith.models.loading import ModelSource
from rewardsmith.models.opening import Source, open_source
from rewardsmith.models.replies import encode_reply
from rewardsmith.models.settings import ModelSettings
from rewardsmith.rollouts.turns.dialect import LocalDialect
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.lineage import Lineage
from rewardsmith.training.distributed.loading import check_ranks
from rewardsmith.training.method import Method, build_method, with_defaults
from rewardsmith.training.planning.compatibility import check_compatible, declared, of_model
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.teaching.sources import TeacherSource, teacher_source
from rewardsmith.training.watching.trackers import TRACKERS, Tracker

logger = logging.getLogger(__name__)

# Of each task, unless eval.samples asks for several. A lone task's pictures are the only trials.
_PICTURES_EVALUATED, _PICTURES_OF_ONE_TASK = 4, 32


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings
    inputs: TrainInputs
    method: Method
    model: Source
    trackers: Sequence[Tracker]
    copies: frozenset[str]  # those of the policy that some part uses
    columns: frozenset[str]  # those that the rewards and the method's parts read
    teacher: TeacherSource | None = None

    def show_first_prompt(self) -> None:
        if isinstance(self.model, PipelineSource):
            show_first_prompt(self.inputs.tasks, self.columns)
            return
        codec, driver = self.model.codec, self.inputs.driver
        writer = LocalDialect(codec, driver.tools, driver.settings) if driver else codec
        show_first_prompt(
            self.inputs.tasks,
            self.columns,
            lambda task: codec.shown(writer.encode(task.prompt)),
        )


def make_plan(settings: TrainSettings, inputs: TrainInputs) -> Plan:
    if settings.epochs and inputs.tasks:
        settings = settings.model_copy(update={"steps": settings.steps_over(len(inputs.tasks))})
    settings = _with_chat_template_if_needed(settings, inputs)
    method, trackers = build_method(settings), [TRACKERS.build(p) for p in settings.trackers]
    traits = declared(settings, method, inputs.reward)
    model = source_of(settings)
    check_compatible(of_model(model.traits, settings, traits) | traits)
    _check_columns(traits, inputs.tasks, settings)
    for reward in inputs.rewards().values():
        check_sight(model.traits, reward)
    of_run = {m.of_run for reward in inputs.rewards().values() for m in reward.models if m.of_run}
    teacher = None
    if isinstance(model, ModelSource):
        model.check_trainable()
        check_ranks(settings, inputs, model)
        if settings.server or settings.vllm:
            check_tasks([*inputs.tasks, *inputs.eval_tasks])
        if settings.server:
            check_uploads(model)
        teacher = teacher_source(settings, model, inputs.driver, method.losses)
    if isinstance(model, PipelineSource):
        settings = _for_pictures(settings, inputs, model)
    else:
        settings = _for_text(settings, inputs, model.codec, tries_reward=not of_run)
    copies = frozenset(of_run.union(*(each.models for each in traits.values())) - {"policy"})
    settings = with_defaults(_with_learning_rate(settings, model))
    columns = frozenset(inputs.columns_read()).union(*(t.columns for t in traits.values()))
    return Plan(settings, inputs, method, model, trackers, copies, columns, teacher)


def _with_chat_template_if_needed(settings: TrainSettings, inputs: TrainInputs) -> TrainSettings:
    """`chat_template=false` only applies to plain texts. If every prompt is a conversation, the
    setting is undone, so that the model ends turns, reasons and calls tools as a chat model."""
    tasks = [*inputs.tasks, *inputs.eval_tasks]
    if settings.model.chat_template or not tasks or any(isinstance(t.prompt, str) for t in tasks):
        return settings
    begun = RunFolder(Path(settings.out)) if settings.out else None
    if begun and begun.checkpoint_paths() and begun.settings()["model"]["chat_template"] is False:
        return settings  # version 0.1 began it so
    model = settings.model.model_copy(update={"chat_template": True})
    return settings.model_copy(update={"model": model})


def source_of(settings: TrainSettings) -> Source:
    model, tokenizer = given_or_named("model", settings.model.name), settings.tokenizer
    loaded = None if isinstance(model, str) else model
    return open_source(
        _with_first_revision(settings), loaded, tokenizer.value if tokenizer else None
    )


def _with_first_revision(settings: TrainSettings) -> ModelSettings:
    """A resume takes the commit that the run began with, wherever its branch is now."""
    begun = Lineage.read(settings.out) if settings.out else None
    if not begun or begun.start.get("name") != settings.model.name:
        return settings.model
    has_progress = RunFolder(Path(str(settings.out))).checkpoint_paths()
    revision = begun.start.get("revision") if has_progress else settings.model.revision
    return settings.model.model_copy(update={"revision": revision})


def _check_columns(
    traits: Mapping[str, Traits], tasks: Sequence[Task], settings: TrainSettings
) -> None:
    """A preparation's columns were checked as the rows were read, and may be gone since."""
    for name, each in traits.items():
        for column in () if name.endswith(" in prepare") else each.columns:
            if tasks and all(task.column(column) is None for task in tasks):
                raise InputError(
                    f"{settings.data.name} has no column {column!r}, which {name} needs"
                )


def _for_text(
    settings: TrainSettings, inputs: TrainInputs, codec: Codec, *, tries_reward: bool
) -> TrainSettings:
    """The settings with their token limit, once the rows and the reward have been checked."""
    limit = token_limit(settings.sampling.max_new_tokens, codec)
    sampling = settings.sampling.model_copy(update={"max_new_tokens": limit})
    settings = settings.model_copy(update={"sampling": sampling})
    _check_prompts(inputs, codec, settings)
    if inputs.given and not inputs.driver:
        _check_responses(inputs, codec, settings.data.name)
    if tries_reward and settings.monitors.max_error_rate < 1 and inputs.tasks and not inputs.given:
        _try_reward(inputs, codec)
    return settings


def _for_pictures(
    settings: TrainSettings, inputs: TrainInputs, model: PipelineSource
) -> TrainSettings:
    """The settings with a step for a token, and enough samples to tell their diversity."""
    for data, tasks in ((settings.data, inputs.tasks), (settings.eval_data, inputs.eval_tasks)):
        if data:
            list(each_encoded(lambda task: model.family.caption(task.prompt), tasks, data.name))
    usual = _PICTURES_OF_ONE_TASK if len(inputs.eval_tasks) == 1 else _PICTURES_EVALUATED
    samples = settings.eval.samples if settings.eval.samples > 1 else usual
    evaluation = settings.eval.model_copy(update={"samples": samples})
    sampling = settings.sampling.model_copy(update={"max_new_tokens": model.steps})
    return settings.model_copy(update={"eval": evaluation, "sampling": sampling})


def _with_learning_rate(settings: TrainSettings, model: Source) -> TrainSettings:
    if settings.optimizer.learning_rate is not None:
        return settings
    optimizer = settings.optimizer.model_copy(update={"learning_rate": model.learning_rate})
    return settings.model_copy(update={"optimizer": optimizer})


def _check_prompts(inputs: TrainInputs, codec: Codec, settings: TrainSettings) -> None:
    """Refuse a prompt that the model cannot take, and tell of those that leave it little room."""
    wanted, cramped = settings.sampling.token_limit, 0
    for data, tasks in ((settings.data, inputs.tasks), (settings.eval_data, inputs.eval_tasks)):
        prompts = (
            each_encoded(lambda task: codec.encode(task.prompt), tasks, data.name) if data else ()
        )
        cramped += sum(codec.room_after(ids, wanted) < wanted for ids in prompts)
    if cramped:
        logger.warning(
            "warning: after %d of the prompts the model's context has no room for %d new tokens, "
            "so their responses are cut off sooner",
            cramped,
            wanted,
        )


def _check_responses(inputs: TrainInputs, codec: Codec, origin: str) -> None:
    """Refuse a conversation that the chat template cannot write, and tell of those too long."""

    def is_cut(task: Task) -> bool:
        replies = (encode_reply(codec, task.prompt, task.fields[name]) for name in inputs.given)
        return any(reply.token_ids[-1] not in codec.stop_ids for reply in replies)

    if cut := sum(each_encoded(is_cut, inputs.tasks, origin)):
        logger.warning("warning: the model's context cuts short the responses of %d rows", cut)


def _try_reward(inputs: TrainInputs, codec: Codec) -> None:
    def as_sampled(task: Task, text: str) -> Rollout:
        ids = codec.encode_text(text)
        return Rollout(text, codec.encode(task.prompt), ids, (True,) * len(ids), opened="")

    if failure := trial_failure(inputs.reward, inputs.tasks, as_sampled):
        raise InputError(f"{failure}. To train regardless, set monitors.max_error_rate=1")
