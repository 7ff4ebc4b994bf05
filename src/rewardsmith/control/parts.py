"""What every part of a control method may do in a run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rewardsmith.core.errors import InputError, RewardsmithError, describe

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

Figures = Mapping[str, Any]

SAVED_ATTRIBUTES = "part.json"


class RunPart:
    """A reward, a labeller, an agent, a view or a wrapper. Its options are keyword-only."""

    reads: frozenset[str] = frozenset()
    """The optional fields of an `Episode` that it needs, such as "frames" or "captions"."""
    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that are saved as JSON. They are set again before `load` is called."""

    @property
    def members(self) -> Sequence["RunPart"]:
        """The parts inside it. Their hooks are called before its own."""
        return ()

    def start(self, run: "Run") -> None:
        """Refuse a run that it cannot serve. This is called on a resume too, before `load`."""

    def prepare(self, run: "Run") -> None:
        """Work that is done once, after every part has started and before the first round."""

    def update(self, run: "Run") -> Figures | None:
        """Label, fit or redesign, before the agent trains in each round. Returns metrics."""
        return None

    def finish(self, run: "Run") -> Figures | None:
        """Figures for the summary, after the last round."""
        return None

    def save(self, folder: Path) -> None:
        """Write whatever else it has learned into an empty folder, without pickling."""

    def load(self, folder: Path) -> None:
        """Read what `save` wrote. A reward must then score even if `start` was never called."""

    def close(self) -> None:
        """Release any process or connection."""


def walk(part: RunPart, path: Path = Path()) -> Iterator[tuple[Path, RunPart]]:
    """The part's members, at any depth, and then itself. Each has the path of its folder."""
    for number, member in enumerate(part.members):
        yield from walk(member, path / f"member-{number}")
    yield path, part


def save_part(part: RunPart, folder: Path) -> None:
    for path, each in walk(part, folder):
        path.mkdir(parents=True, exist_ok=True)
        each.save(path)
        if each.saved:
            state = {name: getattr(each, name) for name in each.saved}
            (path / SAVED_ATTRIBUTES).write_text(json.dumps(state))


def load_part(part: RunPart, folder: Path) -> None:
    for path, each in walk(part, folder):
        try:
            state = json.loads((path / SAVED_ATTRIBUTES).read_text()) if each.saved else {}
            for name in each.saved:
                setattr(each, name, state[name])
            each.load(path)
        except RewardsmithError:
            raise
        except Exception as error:  # safetensors, torch and zipfile each have their own
            raise InputError(f"{path} is damaged: {describe(error)}") from error
