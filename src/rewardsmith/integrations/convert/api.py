"""`rewardsmith.convert`: a recipe that means what another trainer's configuration does."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.secrets import hide_secrets, mask_secrets
from rewardsmith.core.settings import Layer, flattened
from rewardsmith.core.text import printable
from rewardsmith.integrations.convert import trl, verl
from rewardsmith.integrations.convert.config import Config, Recipe
from rewardsmith.integrations.convert.reading import is_verl, read_config
from rewardsmith.integrations.convert.trl_trainers import TRAINERS
from rewardsmith.training.setup.recipes import stack_settings


@dataclass(frozen=True)
class Conversion:
    trainer: str
    recipe: str  # TOML, under comments that repeat the next three
    missing: list[str]  # flags that `train` needs, since the file did not name these things
    lost: list[str]  # settings that were not carried over, each with the reason
    notes: list[str]  # what was assumed, or is carried only roughly
    ignored: list[str]  # keys that concern only the other trainer's use of the machine, or its logs


def convert(
    file: str | os.PathLike[str], *, trainer: str | None = None, processes: int | None = None
) -> Conversion:
    """Turn a configuration of TRL or verl into a recipe. Nothing in the file is run.

    `trainer` is one of TRL's, if the file does not tell which. `processes` is how many TRL ran on.
    """
    path = Path(file)
    values, hint = read_config(path)
    config = Config(values)
    if trainer and trainer not in TRAINERS:
        raise InputError(f"unknown trainer {trainer!r}. {suggest(trainer, TRAINERS)}")
    if processes is not None and processes < 1:
        raise InputError("--processes must be 1 or more")
    try:
        if is_verl(values):
            name, recipe, ignored = "verl", verl.from_verl(config), config.finish(verl.IGNORED_KEYS)
        else:
            trainer = trainer or trl.trainer_of(config, hint)
            name, recipe = f"TRL's {trainer} trainer", trl.from_trl(config, trainer, processes)
            ignored = config.finish(trl.IGNORED_KEYS)
        table, missing = _nested(recipe), _missing(recipe)
        _check(table, missing)
    except (InputError, TypeError, ValueError) as error:  # the latter two: a value of a wrong kind
        raise InputError(f"{path}: {error}") from error
    lists = {"Give also": missing, "Not carried over": config.lost, "Note": config.notes}
    comments = [f"Converted from {path.name}, for {name}."]
    comments += [f"{title}: {line}" for title, lines in lists.items() for line in lines]
    heading = "".join(f"# {printable(' '.join(line.split()))}\n" for line in comments)
    text = mask_secrets(f"{heading}\n{tomli_w.dumps(hide_secrets(table), multiline_strings=True)}")
    return Conversion(name, text, missing, config.lost, config.notes, ignored)


def _nested(recipe: Recipe) -> dict[str, Any]:
    """Without what is None, and with a home folder's `~` spelled out, as a shell would."""
    table: dict[str, Any] = {}
    for key, value in flattened(recipe):
        if value is None:
            continue
        *outer, last = key.split(".")
        holder = table
        for name in outer:
            holder = holder.setdefault(name, {})
        is_path = last in ("name", "out") and isinstance(value, str)
        holder[last] = os.path.expanduser(value) if is_path else value  # noqa: PTH111
    return table


def _missing(recipe: Recipe) -> list[str]:
    given = {key.removesuffix(".name") for key, value in flattened(recipe) if value is not None}
    wanted = ["model", *["data"] * ("mixture" not in recipe), *["reward"] * ("reward" in recipe)]
    wanted += ["teacher"] * ("teacher.name" in recipe)
    return [f"--{key}" for key in wanted if key not in given]


def _check(table: Layer, missing: Sequence[str]) -> None:
    """That `train` would take the settings, once it has what is missing."""
    stack_settings([table, {flag.removeprefix("--"): "given-later" for flag in missing}])
