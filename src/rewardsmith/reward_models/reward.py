"""The folder of a fitted model (a JSON file, the heads, the whole backbone), and its reward."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.records import Group, Rollout, Score, Task, TokenIds
from rewardsmith.core.reward import NextTokenValues, Reward, Steers
from rewardsmith.core.sampling import LanguageModel, Sampler
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Part, validate
from rewardsmith.reward_models.catalog import FIT_METHODS
from rewardsmith.reward_models.heads import load_heads
from rewardsmith.reward_models.method import BACKBONE, HEADS, FitMethod, Fittable
from rewardsmith.reward_models.passages import Passage
from rewardsmith.reward_models.result import Fit
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.rewards.loading import FITTED_MARK
from rewardsmith.rollouts.turns.traces import with_feedback
from rewardsmith.runs.atomic import staged
from rewardsmith.runs.claiming import LOCK
from rewardsmith.runs.folder import read_record, reading, write_record
from rewardsmith.runs.job import CHECKPOINTS, SAMPLES

logger = logging.getLogger(__name__)

_ASKING = {"chat_template", "template_options", "image_size", "fast"}
_MACHINE_OPTIONS = ("device", "precision", "micro_batch_tokens", "trust_remote_code")


def save_fit(method: Fittable, settings: FitSettings, result: Fit, out: Path) -> None:
    stored = settings.model_dump(mode="json", exclude_none=True)
    stored["method"] = FIT_METHODS.with_defaults(settings.method).model_dump(mode="json")
    with staged(out.resolve()) as stage:
        # The new folder takes the place of `out`, so it keeps whatever was put there meanwhile.
        spent = {str(out): [LOCK, SAMPLES, CHECKPOINTS]}
        shutil.copytree(out, stage, symlinks=True, ignore=lambda at, _: spent.get(str(at), []))
        method.save(stage)
        write_record(
            stage / FITTED_MARK, {"settings": hide_secrets(stored), "result": asdict(result)}
        )


def read_result(folder: Path) -> Fit:
    with reading(path := folder / FITTED_MARK):
        return TypeAdapter(Fit).validate_python(read_record(path)["result"])


class SavedModel:
    """A folder whose description has been checked. `options` are the `reward.` settings."""

    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        with reading(path := folder / FITTED_MARK):
            settings = FitSettings.model_validate(read_record(path)["settings"])
        self.folder, self.feedback, changes = folder, settings.feedback, dict(options)
        name = changes.pop("method", None)
        if name is None and (name := settings.method.name) not in FIT_METHODS:
            # A folder may come from anyone, so it cannot name a file to be run.
            raise InputError(
                f"{folder} was fitted by {name!r}, which is not installed. If that is code that "
                "you trust, name it: --set reward.method=FILE.py:CLASS"
            )
        scoring = getattr(FIT_METHODS.load(name), "scoring_options", ())
        known = (*_MACHINE_OPTIONS, "max_tokens", *scoring)
        if key := min(changes.keys() - set(known), default=None):
            raise InputError(f"unknown setting 'reward.{key}'. {suggest(key, known)}")
        machine = {key: changes.pop(key) for key in _MACHINE_OPTIONS if key in changes}
        asking = settings.model.model_dump(include=_ASKING)
        self.model_table = {"name": str(folder.resolve() / BACKBONE), **asking, **machine}
        self._model = validate(type(settings.model), self.model_table, prefix="reward.")
        length = {"max_tokens": changes.pop("max_tokens", settings.backbone.max_tokens)}
        backbone = settings.backbone.model_dump() | length
        self.backbone = validate(type(settings.backbone), backbone, prefix="reward.")
        self.method = Part(name=name, **{**settings.method.options, **changes})
        self._built()  # so that a bad option shows before any work

    def load(self) -> FitMethod:
        method = self._built()
        method.attach(method.open_backbone(self._model, self.backbone, seed=0))
        load_heads(method.heads, self.folder / HEADS)
        method.restore(self.folder)
        return method

    def _built(self) -> FitMethod:
        if not isinstance(method := FIT_METHODS.build(self.method), FitMethod):
            raise InputError(f"{self.folder} was fitted by {self.method.name}, and holds no model")
        return method


class FittedReward(Reward):
    """Reads the prompt and the response, never the reference. Its weights load on first use."""

    def __init__(self, folder: str, /, **options: Any) -> None:
        self._saved = SavedModel(Path(folder), options)
        self._method: FitMethod | None = None
        self._warned = False

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt"})

    @property
    def sees(self) -> bool:
        return bool(getattr(FIT_METHODS.load(self._saved.method.name), "sees", False))

    @property
    def method(self) -> FitMethod:
        """The model itself, for a caller that needs more of it than scores."""
        if self._method is None:
            self._method = self._saved.load()
        return self._method

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        groups = [*map(with_feedback, groups)] if self._saved.feedback else groups
        refusals = [self._refusal(group.task) for group in groups]
        readable = [group for group, refusal in zip(groups, refusals, strict=True) if not refusal]
        found = iter(self.method.score_groups(readable))
        scores = [
            [refusal] * len(group.rollouts) if refusal else next(found)
            for group, refusal in zip(groups, refusals, strict=True)
        ]
        if not self._warned and any("cut" in score.parts for row in scores for score in row):
            self._warned = True
            logger.warning(
                "Some text is too long for %s to read at once, so it gets the score of its worst "
                "stretch, or loses the start of its prompt. Those scores have the part 'cut'.",
                self._saved.folder,
            )
        return scores

    def check_vocabulary(self, model: Sampler) -> None:
        if not isinstance(self.method, NextTokenValues):
            raise InputError(
                f"{self._saved.folder} does not value next tokens: fit it with --method saffron"
            )
        self.method.check_vocabulary(model)

    def next_values(
        self, prefixes: Sequence[tuple[Task, Rollout]], candidates: Sequence[TokenIds]
    ) -> list[list[float]]:
        return cast(NextTokenValues, self.method).next_values(prefixes, candidates)

    def steered(self, model: Sampler) -> LanguageModel:
        if not isinstance(self.method, Steers):
            raise InputError(f"{self._saved.folder} does not steer: fit it with --method fmm")
        return self.method.steered(model)

    def first_alarms(self, responses: Sequence[tuple[Task, Rollout]]) -> list[int | None]:
        return cast(Steers, self.method).first_alarms(responses)

    def tokens_spent(self) -> int:
        return self._method.backbone.tokens_spent if self._method else 0

    def prefix_cache(self) -> AbstractContextManager[None]:
        """Within this, a response that has grown is not read again from its start."""
        return self.method.backbone.prefix_cache()

    def close(self) -> None:
        self._method = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_method": None}

    def _refusal(self, task: Task) -> Score | None:
        """A conversation that the chat template refuses costs only its own scores."""
        backbone = self.method.backbone
        try:
            if not isinstance(task.prompt, str) and not self.sees:
                backbone.encode(Passage(task.prompt, ""))
        except InputError as error:
            return Score.unscorable(str(error))
        return None
