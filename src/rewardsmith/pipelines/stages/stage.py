"""What a kind of stage is given, and what it returns."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Task
from rewardsmith.core.registry import Registry
from rewardsmith.core.settings import Part
from rewardsmith.runs.atomic import discard, write_text
from rewardsmith.runs.job import PROGRESS, Job
from rewardsmith.runs.log import Log
from rewardsmith.runs.prompting import DATA_KEYS
from rewardsmith.runs.resuming import Origin
from rewardsmith.training.parts.sources import in_epochs
from rewardsmith.training.ranks import on_first_rank
from rewardsmith.training.setup.inputs import TrainInputs, open_inputs, reading_options
from rewardsmith.training.setup.settings import NO_REWARD, TrainSettings

T = TypeVar("T")

_KINDS = ("train", "sample", "fit", "search", "select", "synthesize", "mix", "tune", "roles")
_HOMES = {kind: f"{__package__}.{kind}:{kind}" for kind in _KINDS}
_HOMES |= {
    "corpus": f"{__package__}.corpus:corpus",
    "annotated": f"{__package__}.annotated:annotated",
    "vote": f"{__package__}.voting:vote",
    "agreement-pairs": f"{__package__}.voting:agreement_pairs",
    "label": f"{__package__}.sample:label",
    "label-steps": f"{__package__}.rationales:label_steps",
    "rationales": f"{__package__}.rationales:rationales",
}
STAGES: Registry[Any] = Registry("stage", _HOMES)


@dataclass(frozen=True)
class Product:
    """What a stage made."""

    value: Path | Mapping[str, Any] | float | None  # a file or folder, settings, or nothing
    note: str = ""  # what it did, or why it made nothing, for the user
    tokens: int = 0  # sampled, or given and trained on


@dataclass(frozen=True)
class Stage:
    name: str
    folder: Path  # may hold what an interrupted attempt left
    settings: TrainSettings  # the run's, under what earlier stages made and the stage's own table
    options: Mapping[str, Any]  # the keys of its table that are options of its kind
    run: TrainSettings
    earlier: Mapping[str, "Stage"]
    awaited: frozenset[str] = frozenset()  # during the check: what earlier stages have yet to make

    def inputs(self) -> AbstractContextManager[TrainInputs]:
        """Its tasks and rewards. During the check, there are no tasks if they are awaited."""
        return open_inputs(self.settings, self.awaited)

    def sampling_inputs(self) -> AbstractContextManager[TrainInputs]:
        """Those of a run that samples, even if this one trains on given responses."""
        return self.with_settings(rollout=Part(name="flat")).inputs()

    def with_settings(self, **changes: Any) -> "Stage":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def without_reward(self) -> "Stage":
        """The stage for work that scores nothing, so that its rows need no reference."""
        return self.with_settings(reward=Part(name=NO_REWARD), shaping=[])

    def planned_prompts(self, tasks: Sequence[Task]) -> int:
        """How many prompts its steps would ask."""
        return self.settings.steps_over(len(tasks)) * self.settings.sampling.prompts_per_step

    def some_of(self, tasks: Sequence[Task], count: int | None) -> list[Task]:
        """At most so many, shuffled; by default, as many as its steps would ask."""
        wanted = count or self.planned_prompts(tasks)
        return in_epochs(tasks, range(min(wanted, len(tasks))), self.settings.seed)

    def data(self, rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        """Write rows that come from its tasks, and return the `data` table that reads them."""
        path, options = self.folder / "rows.jsonl", self.settings.data.options
        Log(path).write(rows)
        done = [*options.get("prepared", ()), *(part.name for part in self.settings.prepare)]
        # The rows have these in their prompts. Held-out tasks have yet to get them.
        asked = {key: options[key] for key in DATA_KEYS if key in options}
        as_written = reading_options(self.settings.data).get("as_written", False)
        reading = {"final_answer": False, "as_written": as_written, "prepared": done}
        return {"name": path, **reading, **asked}

    def write_json(self, name: str, record: Mapping[str, Any]) -> None:
        on_first_rank(write_text)(self.folder / name, json.dumps(record, indent=2) + "\n")


class StageJob(Job):
    """A stage that is not finished may be given other settings. Its job then begins again."""

    def __init__(self, kind: str, folder: Path) -> None:
        if folder.exists() and not (folder / PROGRESS).is_file():  # version 0.1 saved no progress
            discard(folder)
        super().__init__(kind, folder, resume=True, inner=True)

    def check(self, origin: Origin) -> None:
        try:
            super().check(origin)
        except InputError:
            discard(self.path)
            self.path.mkdir()
            self.progress = {}


@dataclass(frozen=True)
class HandsOn:
    """A decorator of a kind: the setting that its product becomes, and its check of a stage.

    `check` raises an InputError. It is called for every stage before the first one starts.
    """

    setting: str = "data"
    check: Callable[[Stage], object] = lambda stage: None

    def __call__(self, kind: T) -> T:
        kind.hands_on = self  # type: ignore[attr-defined]
        return kind
