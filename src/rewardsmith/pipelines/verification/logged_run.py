"""What a run's folder says happened. It may come from anyone, so no code that it names is run."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.given import GIVEN_IN_PYTHON
from rewardsmith.core.settings import validate
from rewardsmith.models.opening import open_source
from rewardsmith.models.policy import Actor
from rewardsmith.models.settings import ModelSettings
from rewardsmith.pipelines.verification.result import Span
from rewardsmith.pipelines.verification.settings import StartingModel
from rewardsmith.runs.folder import RunFolder, reading
from rewardsmith.runs.lineage import Lineage
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import LogRow
from rewardsmith.runs.saved_models import is_checkpoint
from rewardsmith.training.catalog import KINDS
from rewardsmith.training.hooks import AddsGradient, Augments, Distills, ReadsAhead
from rewardsmith.training.method import chosen_parts
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.watching.updates import model_digest, unpacked

Weights = Mapping[str, Tensor]

UPDATE_HOOKS = (AddsGradient, Augments, Distills, ReadsAhead)
PLAIN_SHAPES = ("flat", "given", "given-pair")


@dataclass(frozen=True)
class LoggedStep:
    number: int
    rows: list[LogRow]  # of rollouts.jsonl
    update: LogRow  # its lines of updates.jsonl; empty if version 0.1 took the step


class LoggedRun:
    """`root` is the folder that the user named: this run's, or one that holds it as a stage."""

    def __init__(self, folder: RunFolder, root: Path, model: StartingModel) -> None:
        self.folder, self._root, self._model = folder, root, model
        self.settings = validate(TrainSettings, folder.settings())
        self.checkpoints = folder.checkpoint_paths()
        self.spans = [Span(*pair) for pair in pairwise([0, *filter(None, self.checkpoints)])]
        with reading(folder.metrics.path):
            self.rates = {row["step"]: float(row["learning_rate"]) for row in folder.metrics}
            if not all(step in self.rates for span in self.spans for step in span.steps):
                raise ValueError("it lacks steps that the checkpoints have taken")
        self._rows, self._lines = _SteppedLog(folder.rollouts), _SteppedLog(folder.updates)
        self.samples: dict[int, Tensor] = {}
        self.precisions: dict[int, str] = {}
        self.start_digest: int | None = None
        self.with_tokens: set[int] = set()
        for step, update in self._updates():
            with reading(folder.updates.path):
                self.samples |= {step: unpacked(update["weights"])} if "weights" in update else {}
            self.precisions |= {step: str(update["precision"])} if "precision" in update else {}
            self.with_tokens |= {step} if "groups" in update else set()
            self.start_digest = update.get("model", self.start_digest)

    @cached_property
    def start_name(self) -> str:
        """A stage's model moves with its run."""
        lineage, asked = Lineage.read(self.folder.path), self.settings.model.name
        name = str(lineage.start.get("name", GIVEN_IN_PYTHON)) if lineage else asked
        _, is_inside, rest = name.rpartition("/stages/")
        if is_inside and (moved := self._root / "stages" / rest).is_dir():
            return str(moved)
        return self._model.name or (asked if is_checkpoint(asked) else name)

    def load(self, **changes: Any) -> Actor:
        """The starting model, with the adapter that the run began with."""
        if self.start_name == GIVEN_IN_PYTHON:
            raise InputError("the run began with a model given in Python")
        lineage = Lineage.read(self.folder.path)
        table = self.settings.model.model_dump(exclude={"cache_gb"})
        table |= lineage.start if lineage else {}
        table |= {"revision": None} if self._model.name else {}
        table |= {"precision": self.precisions.get(max(self.checkpoints), table["precision"])}
        table |= {**self._model.model_dump(), "name": self.start_name, **changes}
        source = open_source(validate(ModelSettings, table, prefix="model."))
        latest = self.checkpoints[max(self.checkpoints)]
        return source.for_checkpoint(latest).load(self.settings.seed)

    @cached_property
    def policy(self) -> Actor:
        """Checks put other weights into it, so the starting ones are noted first."""
        policy = self.load()
        self._start = copied_weights(policy)
        if self.start_digest not in (None, model_digest(policy)):
            raise InputError(f"{self.start_name} is not the model that the run began with")
        return policy

    def weights(self, step: int) -> Weights:
        """Those that train, as they were after a step that has a checkpoint, or at step 0."""
        shapes = {name: weight.shape for name, weight in self.policy.trainable.items()}
        if not step:
            return self._start
        stored = self.tensors(step)
        weights = {name: stored[key] for name in shapes if (key := f"weight/{name}") in stored}
        if {name: weight.shape for name, weight in weights.items()} != shapes:
            raise InputError(f"{self.checkpoints[step]} does not fit the model {self.start_name}")
        return weights

    def tensors(self, step: int) -> Weights:
        """A checkpoint's weights and the optimizer's state, which are mapped and not yet read."""
        try:
            return load_file(path := self.checkpoints[step] / "policy.safetensors")
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is damaged: {describe(error)}") from error

    def policy_at(self, step: int) -> Actor:
        for name, weight in self.weights(step).items():
            self.policy.trainable[name].data.copy_(weight)
        return self.policy

    def steps(self, span: Span) -> Iterator[LoggedStep]:
        """Read one at a time, since the logs may be larger than memory."""
        rows = _within(span, self._rows.by_step(span.before + 1))
        updates = _within(span, self._updates(span.before + 1))
        for number, own, update in zip(span.steps, rows, updates, strict=True):
            yield LoggedStep(number, own or [], update or {})

    @cached_property
    def doubt(self) -> str:
        """Why the weights may honestly have moved otherwise than the log tells; or else empty."""
        for key, part in chosen_parts(self.settings).items():
            registry = KINDS[kind := key.partition(".")[0]]
            if part.name not in registry.builtins:
                return f"{part.name} is not built in, and may do what the log does not hold"
            made = registry.load(part.name)
            has_hook = inspect.isclass(made) and issubclass(made, UPDATE_HOOKS)
            if has_hook or (kind == "auxiliaries" and part.name != "follow"):
                return f"`{part.name}` does to the weights what the log does not hold"
        if self.start_digest is None or max(self.checkpoints) not in self.precisions:
            return "the log lacks the starting model's digest or token ids, as in version 0.1"
        return ""

    def _updates(self, first: int = 0) -> Iterator[tuple[int, LogRow]]:
        for step, lines in self._lines.by_step(first):
            yield step, {key: value for line in lines for key, value in line.items()}


def copied_weights(policy: Actor) -> Weights:
    return {name: w.detach().to("cpu", copy=True) for name, w in policy.trainable.items()}


class _SteppedLog:
    """Notes where each step begins, so that many spans do not each read the log from its top."""

    def __init__(self, log: Log) -> None:
        self._log, self._offsets = log, {0: 0}

    def by_step(self, first: int = 0) -> Iterator[tuple[int, list[LogRow]]]:
        """The lines of each step from `first` on, and perhaps of some before it."""
        if not self._log.path.is_file():
            return
        start, last = self._offsets[max(step for step in self._offsets if step <= first)], -1
        with reading(self._log.path):
            for step, own in groupby(self._log.located(start), lambda each: int(each[1]["step"])):
                if step <= last:
                    raise ValueError(f"step {step} comes after step {last}")
                offsets, lines = zip(*own, strict=True)
                self._offsets[last := step] = offsets[0]
                yield step, [*lines]


def _within(span: Span, numbered: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    """For each step of the span, its value or None."""
    step, value = -1, None
    for wanted in span.steps:
        while step < wanted:
            step, value = next(numbered, (span.after + 1, None))
        yield value if step == wanted else None
