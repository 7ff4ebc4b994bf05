"""Checks a recipe's stages, runs those that are not finished, and hands their products on."""

import copy
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.given import given_in
from rewardsmith.core.registry import option_names
from rewardsmith.core.reward import Reward
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Layer, Part, flattened, nest
from rewardsmith.pipelines.stages import original
from rewardsmith.pipelines.stages.layering import (
    inherited,
    inherited_defaults,
    stage_settings,
    with_handed,
    with_paths,
)
from rewardsmith.pipelines.stages.stage import STAGES, HandsOn, Product, Stage
from rewardsmith.pipelines.stages.train import check_training
from rewardsmith.runs import atomic
from rewardsmith.runs.fingerprints import Fingerprint
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.resuming import check_same_settings
from rewardsmith.training.interrupts import terminate_as_interrupt
from rewardsmith.training.planning.assembly import begin
from rewardsmith.training.planning.resuming import how_to_resume
from rewardsmith.training.ranks import current_ranks, on_first_rank
from rewardsmith.training.setup.inputs import given_columns
from rewardsmith.training.setup.settings import RUN, StageSettings, TrainSettings
from rewardsmith.training.watching.summary import STAGE_RECORD

logger = logging.getLogger(__name__)

_AWAITED = Product({})  # what a stage makes during the check
# The run's settings gain these after its stages: once its model is open, or in an upgrade.
_SETTLED_LATER = ("sampling.max_new_tokens", "data.as_written")
# These kinds only train. The first rank runs any other alone.
_ON_EVERY_RANK = ("train", "mix", "tune")


def run_stages(run: TrainSettings, folder: RunFolder, *, resume: bool) -> TrainSettings:
    """Returns the settings of the run's own training, with what the stages handed to it."""
    check_training(_Chain(run, folder, original.saved_copy(folder)).walk(_check))
    with folder.claim(resume=resume), terminate_as_interrupt():
        if not folder.latest_checkpoint():
            begin(folder, run, None)
        try:
            with _fingerprinted(run, folder):
                start = on_first_rank(original.save_copy)(run, folder)
                last = _Chain(run, folder, start).walk(_perform)
                original.evaluate(last, start)
        except KeyboardInterrupt:
            logger.warning("Stopped. To go on, %s", how_to_resume(folder, run))
            raise
    return original.load_into_given(last)


@contextmanager
def _fingerprinted(run: TrainSettings, folder: RunFolder) -> Iterator[None]:
    """Refuses to build on what stages made with other code or weights."""
    path = folder.stage("fingerprint.json").path
    # A model given in Python was copied into the folder, and stages start from that copy.
    covered = run.stored(), given_in(run.model_dump(exclude={"model"}))
    fingerprint = Fingerprint(*covered)
    made = (*path.parent.glob(f"*/{STAGE_RECORD}"), *path.parent.glob("*/**/*.jsonl"))
    if path.is_file() and any(file.stat().st_size for file in made):
        fingerprint.check(json.loads(path.read_text()), accept_changes=run.accept_changes)
    path.parent.mkdir(exist_ok=True)
    write = on_first_rank(atomic.write_text)
    write(path, json.dumps(Fingerprint(*covered).record()))  # in case of a kill
    try:
        yield
    finally:
        if current_ranks().is_first:  # another rank may have failed, so none is waited for
            atomic.write_text(path, json.dumps(fingerprint.record()))


@dataclass
class _Chain:
    """One pass over the stages."""

    run: TrainSettings
    folder: RunFolder
    start: Layer  # where stages find a model given in Python
    stages: dict[str, Stage] = field(default_factory=dict)
    products: dict[str, Product] = field(default_factory=dict)

    def walk(self, act: Callable[[Stage], Product]) -> Stage:
        for name in self.run.stages:
            with _naming_in_errors(name):
                if self._is_wanted(name):
                    self.stages[name] = stage = self._stage(name)
                    self.products[name] = self._finished(stage) or act(stage)
        settings = with_handed(self.run, self._handed(RUN))
        return self._build(RUN, self.folder.path, settings, {})

    def _is_wanted(self, name: str) -> bool:
        """False if a stage that feeds it made nothing, or if no later stage takes its product."""
        tables = self.run.stages
        lacks_input = any(
            product.value is None and name in (tables[giver].to or ())
            for giver, product in self.products.items()
            if self._takes(name, giver)
        )
        unneeded = tables[name].to and not any(self._takes(n, name) for n in tables[name].to or ())
        return not (tables[name].skip or lacks_input or unneeded)

    def _takes(self, name: str, giver: str) -> bool:
        """Whether the stage `name`, or the run, gets the product of the stage `giver`."""
        if (to := self.run.stages[giver].to) is not None and name not in to:
            return False
        if name == RUN:  # an option of its shaping that is given already stays as it is
            given = {f"shaping.{p.name}.{key}" for p in self.run.shaping for key in p.options}
            return self._setting(giver) not in given
        table = self.run.stages[name]
        own = table.options.get(self._setting(giver))
        has_own = "name" in own if isinstance(own, Mapping) else own is not None
        return not (table.skip or has_own)

    def _setting(self, name: str) -> str:
        return _setting_of(self.run.stages[name])

    def _handed(self, name: str) -> list[Layer]:
        return [
            nest(self._setting(giver), with_paths(product.value, lambda p: str(p.absolute())))
            for giver, product in self.products.items()
            if product.value not in (None, {}) and self._takes(name, giver)
        ]

    def _stage(self, name: str) -> Stage:
        table = self.run.stages[name]
        known = option_names(STAGES.load(table.kind))
        options = {key: value for key, value in table.options.items() if key in known}
        rest = {key: value for key, value in table.options.items() if key not in known}
        for key in sorted(rest.keys() - TrainSettings.model_fields.keys()):
            keys = [*known, *StageSettings.model_fields, *TrainSettings.model_fields]
            raise InputError(f"unknown setting {key!r}. {suggest(key, keys)}")
        shared = {"parallel": self.run.parallel, "accept_changes": self.run.accept_changes}
        handed = [shared, self.start, *self._handed(name)]
        settings = stage_settings(self.run, rest, handed)
        return self._build(name, self.folder.stage(name).path, settings, options)

    def _build(self, name: str, folder: Path, settings: TrainSettings, options: Layer) -> Stage:
        givers = (g for g, product in self.products.items() if product is _AWAITED)
        awaited = frozenset(self._setting(giver) for giver in givers if self._takes(name, giver))
        # A model that a stage made has its tokenizer saved with it.
        tokenizer = self.run.tokenizer if settings.model.name == self.run.model.name else None
        settings = settings.model_copy(update={"tokenizer": tokenizer})
        return Stage(name, folder, settings, options, self.run, {**self.stages}, awaited)

    def _finished(self, stage: Stage) -> Product | None:
        if not (path := stage.folder / STAGE_RECORD).is_file():
            return None
        record = json.loads(path.read_text(), object_hook=lambda t: _path_in(stage.folder, t))
        own = self.run.stages[stage.name].options  # the run's steps may grow, but not the stage's
        begun = inherited_defaults(self.run) | _with_tables(record["asked"])  # 0.1 stored fewer

        def may_change(key: str) -> bool:
            was_unsettled = key.endswith(_SETTLED_LATER) and key not in dict(flattened(begun))
            return was_unsettled or (self.run.may_change(key) and key not in own)

        check_same_settings(begun, _asked(stage), may_change)
        return Product(record["value"], record["note"], record["tokens"])


def _check(stage: Stage) -> Product:
    _kind_of(stage)
    _hands_on(stage.run.stages[stage.name].kind).check(stage)
    return _AWAITED


def _perform(stage: Stage) -> Product:
    logger.info("stage %s", stage.name)
    stage.folder.mkdir(parents=True, exist_ok=True)
    rewards = [r for r in given_in(stage.run.model_dump()).values() if isinstance(r, Reward)]
    states = copy.deepcopy([reward.state_dict() for reward in rewards])
    kind, is_shared = _kind_of(stage), stage.run.stages[stage.name].kind in _ON_EVERY_RANK
    made = kind(stage) if is_shared else on_first_rank(kind)(stage)
    for reward, state in zip(rewards, states, strict=True):
        reward.load_state_dict(state)  # or a resume, which skips this stage, would differ
    product = made if isinstance(made, Product) else Product(made)
    if product.value is None:
        product = replace(product, note=f"{product.note or 'made nothing'}. {_consequence(stage)}")
    if product.note:
        logger.info("stage %s: %s", stage.name, product.note)
    value = with_paths(product.value, lambda path: {"path": _relative(path, stage.folder)})
    record = {**vars(product), "value": value, "asked": hide_secrets(_asked(stage))}
    stage.write_json(STAGE_RECORD, record)
    return product


def _consequence(stage: Stage) -> str:
    """What follows, if the stage has made nothing."""
    fed = [name for name in stage.run.stages[stage.name].to or () if name != RUN]
    if fed:
        return f"So {' and '.join(fed)} will be skipped"
    setting = _setting_of(stage.run.stages[stage.name])
    if setting == "data" and given_columns(stage.run):
        return "So the run imitates the rows' own responses or references, and nothing sampled"
    return f"So the run keeps the {setting} that it has"


def _kind_of(stage: Stage) -> Callable[[Stage], Product | Path | None]:
    kind = Part.model_validate({**stage.options, "name": stage.run.stages[stage.name].kind})
    return STAGES.build(kind)  # type: ignore[no-any-return]


def _setting_of(table: StageSettings) -> str:
    return table.into or _hands_on(table.kind).setting


def _hands_on(kind: str) -> HandsOn:
    return getattr(STAGES.load(kind), "hands_on", HandsOn())


def _asked(stage: Stage) -> dict[str, Any]:
    """The settings that must not change, once the stage is finished."""
    table = stage.run.stages[stage.name].model_dump(mode="json", exclude_none=True)
    return _with_tables({**inherited(stage.run), **table})


def _with_tables(asked: Layer) -> dict[str, Any]:
    """Data that is only named is the same as a table of that name."""
    named = {key for key in ("data", "eval_data") if isinstance(asked.get(key), str)}
    return {key: {"name": value} if key in named else value for key, value in asked.items()}


def _relative(path: Path, folder: Path) -> str:
    """A product inside its stage's folder moves with the run."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path.absolute())


def _path_in(folder: Path, table: dict[str, Any]) -> Any:
    return folder / table["path"] if table.keys() == {"path"} else table


@contextmanager
def _naming_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"stages.{name}: {error}") from error
