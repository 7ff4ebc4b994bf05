"""Notices that code or weights have changed between a job's start and its resume."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.runs.digests import (
    WEIGHTS,
    code_digests,
    hub_digests,
    object_digests,
    path_digests,
)

logger = logging.getLogger(__name__)

Record = Mapping[str, int]  # digests, each under the words that name its subject to the user

# Tasks have a digest of their own, and the rest decides no response and no score.
_LEFT_OUT = {"data", "eval_data", "tokenizer", "out", "export", "trackers", "monitors"}
_NAMED_AT_ONCE = 3


class Fingerprint:
    """Covers what some settings name, and the objects that were given in Python beside them.

    Take it when the job starts, store `record()` with the job's progress, and on a resume
    `check` what was stored.
    """

    def __init__(self, settings: Mapping[str, Any], objects: Mapping[str, Any]) -> None:
        self._names = [*_names(settings, "")]
        self._objects = {
            key: given
            for key, given in objects.items()
            if given is not None and _LEFT_OUT.isdisjoint(_fields(key))
        }
        # Hash the code now, as the job loaded it, so that a resume detects any later edit.
        self._code = {
            f"{file} ({key})": digest
            for key, name in self._names
            for file, digest in code_digests(name).items()
        }
        self._files, self._values = self._file_digests(), self._object_digests()
        self._has_recorded = False

    def record(self) -> dict[str, int]:
        """To be stored. First call it once the job has done a little work.

        What that work changed, such as a reward's counter or its log, is state and is left out.
        """
        if not self._has_recorded:
            files, self._has_recorded = self._file_digests(), True
            downloaded = {k: v for k, v in files.items() if k.startswith(WEIGHTS)}
            self._files = downloaded | {
                k: v for k, v in self._files.items() if files.get(k) == v or k in downloaded
            }
        values = self._object_digests()
        self._values = {k: v for k, v in self._values.items() if values.get(k) == v}
        return {**self._code, **self._files, **self._values}

    def changes(self, begun: Record | None) -> list[str]:
        """What differs from a stored record. A job that was stored without one has no changes."""
        now = {**self._code, **self._files, **self._values}
        return [
            label for label, digest in (begun or {}).items() if now.get(label, digest) != digest
        ]

    def check(self, begun: Record | None, *, accept_changes: bool) -> str:
        """Refuse a change unless it is meant. Returns the words for one that was, or else ""."""
        if not (changes := self.changes(begun)):
            return ""
        more = len(changes) - _NAMED_AT_ONCE
        named = ", ".join(changes[:_NAMED_AT_ONCE]) + (f" and {more} more" if more > 0 else "")
        if not accept_changes:
            raise InputError(
                f"cannot resume: {named} changed since this began, so its results would be a "
                "blend. Undo that, or choose another --out. If the change is meant, add "
                "--accept-changes (in Python, accept_changes=True)"
            )
        logger.info("going on with changes to %s", named)
        return named

    def _file_digests(self) -> dict[str, int]:
        digests: dict[str, int] = {}
        named = dict(self._names)
        for key, name in self._names:
            revision = named.get(f"{key}.revision")
            found = path_digests(name, revision)
            if not found and key.endswith(("model", "teacher")):
                found = hub_digests(name, revision)
            digests |= {f"{label} ({key})": digest for label, digest in found.items()}
        return digests

    def _object_digests(self) -> dict[str, int]:
        return {
            f"{path} (in the {key} given in Python)"
            if path
            else f"the {key} given in Python": value
            for key, given in self._objects.items()
            for path, value in object_digests(given).items()
        }


def _names(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Every text among some settings, with the key of the part that it names."""
    if not _LEFT_OUT.isdisjoint(_fields(key)):
        return
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _names(inner, key if name == "name" else f"{key}.{name}".removeprefix("."))
    elif isinstance(value, list | tuple):
        for number, member in enumerate(value):
            yield from _names(member, f"{key}.{number}")
    elif isinstance(value, str):
        yield key, value


def _fields(key: str) -> list[str]:
    """The setting that a key belongs to, in the job itself or in one of its stages or sources."""
    parts = key.split(".")
    return parts[2:3] if parts[0] in ("stages", "mixture") else parts[:1]
