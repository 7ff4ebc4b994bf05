"""One fit from start to end: rows, examples, the split, training, the report and the folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import given_or_named
from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.prompts import check_text_only, media_in
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import Reward
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, Part, combine
from rewardsmith.data.generators import held_out_split
from rewardsmith.data.given_responses import verdict_of
from rewardsmith.data.loading import strictly
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.data.rows import Row, read_rows
from rewardsmith.data.traces import has_steps, true_reference
from rewardsmith.models.loading import model_source
from rewardsmith.reward_models.backbone import is_encoder
from rewardsmith.reward_models.catalog import FIT_METHODS
from rewardsmith.reward_models.classifier import is_classifier
from rewardsmith.reward_models.material import Material, OwnVerdicts, load_rows
from rewardsmith.reward_models.method import Fittable
from rewardsmith.reward_models.passages import Example
from rewardsmith.reward_models.result import Fit
from rewardsmith.reward_models.reward import read_result, save_fit
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.rewards.catalog import REWARDS
from rewardsmith.rewards.loading import FITTED_MARK
from rewardsmith.rollouts.sampling import open_reward, usual_reward
from rewardsmith.rollouts.turns.driver import load_driver
from rewardsmith.runs.job import Job
from rewardsmith.runs.prompting import asked_like, hiding_passages, prompting_of
from rewardsmith.runs.resuming import Origin, tasks_digest

logger = logging.getLogger(__name__)

_LABELS = ("steps", "chosen_critique", "rejected_critique")  # text that some methods read


def carry_out(layers: Sequence[Layer], job: Job) -> Fit:
    asked = combine(FitSettings, layers)
    method, remembered = method_of(asked), {"model": prompting_of(asked.model.name).model}
    adopted = method.adopt(asked.model)
    settings = combine(FitSettings, [remembered, method.defaults, *layers, adopted])
    method.check(settings)
    with job.hold(tidy=True), ExitStack() as opened:
        sampler = opened.enter_context(closing(_sampler(settings)))
        materials = [
            replace(
                _material(key, method, settings, sampler, opened),
                job=job,
                feedback=settings.feedback,
            )
            for key in ("data", "eval_data")
            if getattr(settings, key)
        ]
        digest = derive_seed(*(tasks_digest(row.task for row in each.rows) for each in materials))
        job.check(origin := Origin.of(settings, data=digest))
        if (job.path / FITTED_MARK).is_file():
            logger.info("%s is finished already", job.path)
            return read_result(job.path)
        job.start(origin, [material.reward for material in materials])
        result = _fit(method, settings, materials, job.path)
        save_fit(method, settings, result, job.path)
    return result


def _fit(method: Fittable, settings: FitSettings, materials: Sequence[Material], out: Path) -> Fit:
    training, held_out = _examples(method, settings, *materials)
    return Fit(
        out=f"./{out}" if str(out) in REWARDS else str(out),  # or it would name a built-in
        method=settings.method.name,
        examples=len(training),
        held_out=len(held_out),
        **vars(method.fit(training, held_out, materials[0], settings)),
    )


def method_of(settings: FitSettings) -> Fittable:
    method = FIT_METHODS.build(settings.method)
    if not isinstance(method, Fittable):
        raise InputError(f"method {settings.method.name!r} is not a subclass of FitMethod")
    return method


def rows_are_labelled(method: Fittable, source: Any, options: dict[str, Any]) -> bool:
    """Whether the first row has the method's own columns."""
    first = _first_row(source, options)
    return bool(method.columns) and all(
        (first.response if name == "response" else first.task.column(name)) is not None
        for name in method.columns
    )


def split(
    examples: Sequence[Example], share: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and those held out. A prompt's examples stay together."""
    prompts = sorted(
        {example.topic for example in examples}, key=lambda text: derive_seed(seed, text)
    )
    count = min(max(round(share * len(prompts)), share > 0), len(prompts) - 1)
    held = set(prompts[:count])
    return (
        [example for example in examples if example.topic not in held],
        [example for example in examples if example.topic in held],
    )


def _examples(
    method: Fittable, settings: FitSettings, material: Material, evaluated: Material | None = None
) -> tuple[list[Example], list[Example]]:
    """The examples to train on and those held out, which have no prompt in common."""
    examples = method.examples(material)
    if evaluated is None:
        training, held_out = split(examples, settings.held_out, settings.seed)
    else:
        held_out = method.examples(evaluated)
        held = {example.topic for example in held_out}
        training = [example for example in examples if example.topic not in held]
        if shared := len(examples) - len(training):
            logger.warning("%d examples are not trained on: eval_data has their prompts.", shared)
    if not training:
        raise InputError(f"{settings.data.name} gives {settings.method.name} nothing to fit on")
    return training, held_out


def _check_media(rows: Sequence[Row], settings: FitSettings) -> None:
    """Before any weights load: that the model can take what each row shows it."""
    if not (shown := [row for row in rows if media_in(row.task.prompt)]):
        return
    is_plain = is_encoder(settings.model) or is_classifier(settings.model)
    encode = check_text_only if is_plain else model_source(settings.model).codec.encode
    for row in shown:
        try:
            encode(row.task.prompt)
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from error


def _sampler(settings: FitSettings) -> NamedModel:
    return NamedModel(settings.sampler or settings.model.model_dump(exclude={"lora"}))


def _material(
    key: str, method: Fittable, settings: FitSettings, sampler: NamedModel, opened: ExitStack
) -> Material:
    """Rows with the method's columns are used as they are. Others are graded."""
    part = hiding_passages(asked_like(getattr(settings, key), settings.data), settings.tools)
    source = given_or_named(key, part.name)
    source = list(source) if isinstance(source, Iterator) else source  # it is read again
    options = {**(held_out_split(part.name) if key == "eval_data" else {}), **part.options}
    first, driver = _first_row(source, options).task, load_driver(settings)
    own = usual_reward(part.name, settings.environment)
    reference = true_reference(first) if has_steps(first) else first.reference
    gradable = settings.reward or own or reference
    reward: Reward | None = None
    is_labelled = rows_are_labelled(method, source, options)
    if not is_labelled and not settings.reward and verdict_of(first) is not None:
        reward = OwnVerdicts()
    elif not is_labelled and (gradable or not method.columns):
        grader = settings.reward or Part(name=own or "math")
        reward = opened.enter_context(open_reward("reward", grader, driver))
    elif settings.reward and settings.reward.name != method.defaults.get("reward"):
        logger.warning("The rows of %s have labels, so --reward is not used.", part.name)
    required = {"prompt", *reward.columns} if reward else method.columns
    if "reference" in required and first.reference and not reference:
        raise InputError(
            f"{part.name} has labelled steps, but no reference to grade responses by. "
            "--method prm learns from the labels alone"
        )
    rows = load_rows(source, required, {**options, "reward": reward})
    _check_media(rows, settings)
    if key == "data":
        if driver and (reward is None or all(row.response is not None for row in rows)):
            raise InputError(f"tools and environments are for sampling: {part.name} has responses")
        read = {*method.columns, *method.optional_columns, *_LABELS}
        read |= reward.columns_read if reward else set()
        if ANY_COLUMN not in method.optional_columns:  # such a method shows its model whole rows
            show_first_prompt([row.task for row in rows], read)
    can_write = bool(settings.sampler) or not is_encoder(settings.model)
    seed = derive_seed(settings.seed, key)
    return Material(rows, reward, sampler, settings.sampling, seed, can_write, driver)


def _first_row(source: Any, options: dict[str, Any]) -> Row:
    return next(strictly(read_rows(source, required=(), **options)))
