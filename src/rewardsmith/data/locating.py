"""Decides what a name stands for: a file, a generator, or a data set of the `datasets` library."""

import difflib
import functools
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError, describe, require
from rewardsmith.core.names import is_hub_name
from rewardsmith.core.records import Task
from rewardsmith.core.settings import validate
from rewardsmith.core.text import excerpt
from rewardsmith.data.columns import Columns
from rewardsmith.data.entries import Entry
from rewardsmith.data.files import STANDARD_INPUT, DataFile
from rewardsmith.data.generators import GENERATORS, generate, is_generator
from rewardsmith.data.options import PROMPT_OPTIONS, DataOptions
from rewardsmith.data.sources import Items, Source
from rewardsmith.data.task_folders import TaskFolders, find_task_folders

_HUB_PREFIX = "hf:"
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]{2,8}$")


def locate(source: Any, options: Mapping[str, Any]) -> tuple[Source, DataOptions]:
    """The source and its checked options. A generator takes all but those of the prompt."""
    if isinstance(source, str) and is_generator(source):
        shared = {*PROMPT_OPTIONS} - {*inspect.signature(GENERATORS.load(source)).parameters}
        ours = {name: value for name, value in options.items() if name in shared}
        own = {name: value for name, value in options.items() if name not in shared}
        checked = validate(DataOptions, ours, prefix="data.")
        return Items(source, generate(source, **own)), checked
    found = _by_name(source) if isinstance(source, str | os.PathLike) else Items("data", source)
    checked = validate(DataOptions, options, prefix="data.")
    if checked.skip and not isinstance(found, TaskFolders):
        raise InputError(f"data.skip is for task folders, and {found.name} holds none")
    return found, checked


def _by_name(source: str | os.PathLike[str]) -> Source:
    name = os.path.expanduser(source)  # noqa: PTH111 (pathlib's raises on an unknown user)
    path = Path(name)
    if name and path.is_dir():
        return TaskFolders(name) if find_task_folders(name) else HubDataset(name)
    if name == STANDARD_INPUT or (name and path.exists()):
        return DataFile(name)
    if isinstance(source, str) and (name.startswith(_HUB_PREFIX) or _looks_like_hub_name(name)):
        return HubDataset(name.removeprefix(_HUB_PREFIX))
    raise InputError(f"{name}: no such file{_advice(name, path)}")


def _looks_like_hub_name(name: str) -> bool:
    """`owner/name`, unless it ends like a file or starts with a folder that is here."""
    is_file_like = _FILE_SUFFIX.search(name) or Path(name).parent.is_dir()
    return is_hub_name(name) and not is_file_like


def _advice(name: str, path: Path) -> str:
    known = {generator: generator for generator in GENERATORS.names()}
    known |= {_stem(neighbour): str(neighbour) for neighbour in path.parent.glob("[!.]*")}
    if nearest := difflib.get_close_matches(_stem(path), known, n=1, cutoff=0.75):
        return f". Did you mean {known[nearest[0]]!r}?"
    if _FILE_SUFFIX.search(name):
        return ""
    return (
        ". A hub data set is named owner/name, or hf:owner/name; "
        "rewardsmith list tasks shows the generators."
    )


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


class HubDataset(Source):
    """A hub data set, a folder laid out like one, or a folder that `save_to_disk` wrote."""

    def read(self, options: DataOptions, columns: Columns) -> Iterator[Entry | Task]:
        require("datasets", extra="datasets")
        try:
            yield from Items(self.name, self._load(options)).read(options, columns)
        except InputError:
            raise
        except Exception as error:  # the network, the hub and each builder have their own kinds
            raise InputError(self._explain(error)) from error

    def _load(self, options: DataOptions) -> Any:
        import datasets

        folder = Path(self.name)
        if (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file():
            return datasets.load_from_disk(str(folder))
        load = functools.partial(
            datasets.load_dataset, self.name, options.subset, revision=options.revision
        )
        splits = load()
        first = next(iter(splits.values()))
        is_csv = isinstance(first, datasets.Dataset) and first.info.builder_name == "csv"
        if not is_csv or options.as_written:
            return splits
        # Left to guess, pandas reads 007 as 7, and NA as nothing.
        texts = {name: datasets.Value("string") for name in first.column_names}
        return load(features=datasets.Features(texts), keep_default_na=False)

    def _explain(self, error: Exception) -> str:
        cause = excerpt(describe(error), 400)
        if "config" in cause.lower():
            return f"{self.name}: choose a subset with --set data.subset=NAME ({cause})"
        if Path(self.name).is_dir():
            return f"{self.name} is a folder that does not load as a data set ({cause})"
        return f"{self.name}: no such file, and it does not load from the hub ({cause})"
