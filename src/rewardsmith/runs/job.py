"""A job: work that holds a folder, saves each chunk as it ends, and goes on after any stop.

`progress.json` has the job's origin, and says how much of `samples.jsonl` is whole. It is replaced
only once a chunk is on the disk, so a resume cuts off whatever came after it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

from rewardsmith.core.errors import DivergedError, InputError
from rewardsmith.core.reward import Reward
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Layer, is_set, validate
from rewardsmith.runs import atomic
from rewardsmith.runs.claiming import LOCK, locked, unused_folder
from rewardsmith.runs.folder import read_record, reading, write_record
from rewardsmith.runs.log import Log
from rewardsmith.runs.media import with_media_whole
from rewardsmith.runs.resuming import Origin

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

SAMPLES, SUMMARY, PROGRESS = "samples.jsonl", "summary.json", "progress.json"
CHECKPOINTS = "checkpoints"


class Job:
    """`kind` is a noun, such as "search". An `inner` job is resumed by the one that holds it."""

    def __init__(self, kind: str, out: Path | None, *, resume: bool, inner: bool = False) -> None:
        if resume and out is None:
            raise InputError(f"--resume needs --out, the folder of the {kind}")
        self.path = out or unused_folder(kind)
        self.samples = Log(self.path / SAMPLES)
        self._kind, self._resume, self._inner = kind, resume, inner
        self._origin: Origin | None = None
        self._rewards: Sequence[Reward] = ()
        self._unread: Iterator[dict[str, Any]] = iter(())
        self.progress = self._read_progress()

    @property
    def done(self) -> int:
        """How many items `collect` has saved."""
        return int(self.progress.get("done", 0))

    @property
    def is_from_first_version(self) -> bool:
        """Whether version 0.1 began it."""
        return "digest" in self.progress

    @property
    def begun(self) -> dict[str, Any]:
        """The settings that it began with; empty if it has not begun."""
        settings = dict(self.progress.get("settings", {}))
        if self.is_from_first_version and {"model", "data"} <= settings.keys():
            settings["data"] = {**settings["data"], "as_written": True}  # as its first rows were
        return settings

    def check(self, origin: Origin) -> None:
        """Refuse to go on with anything but what was begun."""
        if self.progress:
            # A setting that is newer than the folder had its default.
            completed = validate(type(origin.settings), self.begun).stored()
            origin.check({**self.begun, **completed}, self.progress, self.path)

    @contextmanager
    def hold(self, *, tidy: bool = False) -> Iterator[None]:
        """Keep other commands out of the folder, and on a failure say how to go on.

        With `tidy`, a new job that fails leaves no folder unless it has something to go on with.
        """
        with locked(self.path):
            self.progress = self._read_progress()
            is_new = not self.progress
            try:
                yield
            except BaseException as error:
                would_recur = isinstance(error, InputError | DivergedError)
                if tidy and is_new and (would_recur or "states" not in self.progress):
                    self.discard()
                elif not (self._inner or would_recur):
                    advice = "to go on, repeat it with --resume (in Python, resume=True) and --out"
                    out = self._origin.settings.out if self._origin else None
                    logger.warning("%s %s", advice, out or self.path)
                raise

    def start(self, origin: Origin, rewards: Iterable[Reward | None] = ()) -> None:
        """Begin, or put the folder and the rewards' states back as the last chunk left them."""
        self.check(origin)
        self._origin, self._rewards = origin, [each for each in rewards if each is not None]
        if not self.progress:
            self._save(settings=origin.settings.stored(), data=origin.data["data"], size=0)
            return
        self._save(settings=hide_secrets(self.progress["settings"]))  # version 0.1 stored secrets
        if origin.fingerprint and origin.fingerprint.changes(self.progress.get("fingerprint")):
            self._save(blended=True)  # the next chunk replaces the fingerprint of those before it
        if self.progress["size"] or self.samples.path.exists():
            self.samples.rewind(self.progress["size"])
            self._unread = iter(self.samples)
        states = self.progress.get("states") or [self.progress.get("reward_state")]  # as 0.1 had it
        for reward, state in zip(self._rewards, states, strict=False):
            if state:
                reward.load_state_dict(state)

    @contextmanager
    def claim(
        self, origin: Origin, rewards: Iterable[Reward | None] = (), *, tidy: bool = False
    ) -> Iterator[None]:
        with self.hold(tidy=tidy):
            self.start(origin, rewards)
            yield

    def collect(
        self, total: int, size: int, work: Callable[[range], Iterable[Mapping[str, Any]]]
    ) -> None:
        """Save the rows that `work` makes of each chunk of `total` items that is not yet done."""
        for slots in chunks(total, size, self.done):
            self.append(work(slots), done=slots.stop, is_whole=slots.stop == total)

    def map(
        self, work: Callable[[Sequence[T]], list[R]], items: Sequence[T], size: int, kind: Any
    ) -> list[R]:
        """The results of `work` on each chunk of the items. `kind` is a result's type.

        This suits work with several phases. A resume must make the same calls in the same order,
        and gets the saved chunks back without the work.
        """
        adapter = TypeAdapter(list[kind], config=ConfigDict(coerce_numbers_to_str=True))
        results: list[R] = []
        for slots in chunks(len(items), size):
            with reading(self.samples.path):
                if saved := next(self._unread, None):
                    results += adapter.validate_python(saved["results"])
                    continue
            found = work(items[slots.start : slots.stop])
            self.append([{"results": with_media_whole(adapter.dump_python(found, warnings=False))}])
            results += found
        return results

    def append(self, rows: Iterable[Mapping[str, Any]], **state: Any) -> None:
        assert self._origin, "only the holder of a folder writes in it"
        self.samples.append(rows)
        atomic.sync(self.samples.path)
        states = [reward.state_dict() for reward in self._rewards]
        self._save(size=self.samples.size, states=states, **self._origin.record(), **state)

    def restart(self) -> None:
        """Forget the chunks that were saved."""
        self._save(size=0, done=0)
        self.samples.rewind(0)

    def save_summary(self, summary: Mapping[str, Any]) -> None:
        write_record(self.path / SUMMARY, {"kind": self._kind, **summary})

    def discard(self) -> None:
        """Delete the job's own files, and its folder unless that holds others."""
        atomic.clear_leftovers(self.path)
        if (self.path / CHECKPOINTS).is_dir():
            atomic.discard(self.path / CHECKPOINTS)
        for name in (SAMPLES, PROGRESS, LOCK):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def _save(self, **changes: Any) -> None:
        self.progress = {**self.progress, **changes}
        write_record(self.path / PROGRESS, {"kind": self._kind, **self.progress})

    def _read_progress(self) -> dict[str, Any]:
        """Refuses a place where anything could be overwritten."""
        if (self.path / PROGRESS).is_file():
            progress = read_progress(self.path)
            if progress.get("kind") == self._kind:
                if self._resume:
                    return progress
                raise InputError(
                    f"{self.path} is taken: add --resume to go on with the {self._kind} in it, "
                    "or choose another --out"
                )
        harmless = (LOCK, PROGRESS + atomic.PARTIAL)
        if self.path.is_file() or any(p.name not in harmless for p in self.path.glob("*")):
            raise InputError(f"{self.path} already exists and is not empty: choose another --out")
        return {}


def chunks(total: int, size: int, done: int = 0) -> Iterator[range]:
    return (range(start, min(start + size, total)) for start in range(done, total, size))


def out_of(layers: Sequence[Layer]) -> Path | None:
    """The folder that the user named, which is needed before the settings can be combined."""
    return next((Path(str(layer["out"])) for layer in reversed(layers) if "out" in layer), None)


def check_repeated(layers: Sequence[Layer], *, resume: bool) -> None:
    """For commands that resume from their flags alone, so that a folder cannot name code to run."""
    if resume and not is_set("data", layers):
        raise InputError("--data is missing: to resume, repeat the whole command and add --resume")


def read_progress(folder: Path) -> dict[str, Any]:
    progress = read_record(folder / PROGRESS)
    if not (isinstance(progress.get("settings"), dict) and isinstance(progress.get("size"), int)):
        raise InputError(f"{folder / PROGRESS} is damaged: it lacks the settings or the size")
    return progress
