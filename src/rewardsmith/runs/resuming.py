"""Checks that a resume goes on with what was begun: the same settings, data, code and weights."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import given_in
from rewardsmith.core.records import Task
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Settings, flattened
from rewardsmith.runs.fingerprints import Fingerprint
from rewardsmith.runs.saved_models import locate_model

# These change how the machine is used or how results are shown, but no sample or score.
_FREE_ON_RESUME = {
    *("by", "cache_gb", "chunk_size", "concurrency", "device"),
    *("max_error_rate", "retries", "timeout", "workers"),
}
_MODELS = ("model", "judge", "draft")


class Resumable(Settings):
    """The settings of work that can resume. These two belong to one call, and are not stored."""

    out: Path | None = Field(default=None, exclude=True)
    """The folder to write; by default a new one."""
    accept_changes: bool = Field(default=False, exclude=True)
    """Resume although code or weights have changed."""

    def stored(self) -> dict[str, Any]:
        """As JSON data without secrets."""
        return dict(hide_secrets(self.model_dump(mode="json", exclude_none=True)))

    def may_change(self, key: str) -> bool:
        """Whether a resume may give this dotted key another value."""
        return key.rpartition(".")[2] in _FREE_ON_RESUME


@dataclass(frozen=True)
class Origin:
    """What a job or a training run starts from, and a resume must find unchanged.

    `data` has digests of the tasks, by their key in the stored record. Only the first is written.
    Any others are computed as version 0.1 did, to check the records that it wrote.
    """

    settings: Resumable
    data: Mapping[str, int]
    fingerprint: Fingerprint | None = None

    @classmethod
    def of(cls, settings: Resumable, **digests: int) -> Self:
        """Of a model given in Python, only its weights count: the rest may be a client's state."""
        table, objects = settings.stored(), given_in(settings.model_dump())
        table |= {key: locate_model(table[key]) for key in _MODELS if key in table}
        objects |= {key: getattr(objects[key], "model", None) for key in _MODELS if key in objects}
        return cls(settings, digests, Fingerprint(table, objects))

    def record(self) -> dict[str, Any]:
        """Store it after the first chunk of work: see `Fingerprint.record`."""
        key, digest = next(iter(self.data.items()))
        fingerprint = {"fingerprint": self.fingerprint.record()} if self.fingerprint else {}
        return {key: digest, **fingerprint}

    def has_same_data(self, record: Mapping[str, Any]) -> bool:
        return all(record.get(key, digest) == digest for key, digest in self.data.items())

    def check(self, settings: Mapping[str, Any], record: Mapping[str, Any], folder: Path) -> None:
        """Refuse any difference from the stored settings and record that was not accepted."""
        check_same_settings(settings, self.settings.stored(), self.settings.may_change)
        if not self.has_same_data(record):
            raise InputError(f"cannot resume: the data has changed since {folder} began")
        if self.fingerprint and not self.settings.accept_changes:
            self.fingerprint.check(record.get("fingerprint"), accept_changes=False)


def check_same_settings(
    begun: Mapping[str, Any], asked: Mapping[str, Any], may_change: Callable[[str], bool]
) -> None:
    """`may_change` is given each dotted key whose value differs. Secrets may always change."""
    before, now = (dict(flattened(hide_secrets(table))) for table in (begun, asked))
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key) and not may_change(key):
            raise InputError(
                f"cannot resume with {key} = {now.get(key)!r}: it began with {before.get(key)!r}. "
                "Leave it as it was, or choose another --out"
            )


def tasks_digest(tasks: Iterable[Task]) -> int:
    """Covers every column of every row, in order."""
    return derive_seed(*(derive_seed(t.prompt, t.reference, dict(t.fields)) for t in tasks))


def first_key(task: Task) -> str:
    """A task's key as version 0.1 computed it, to resume the jobs which that version began."""
    identity = json.dumps([task.prompt or task.id, task.reference], sort_keys=True, default=str)
    return f"{derive_seed(identity):016x}"
