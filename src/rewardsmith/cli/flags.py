"""Flags that mean the same on every command."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardsmith.core.settings import Layer, as_list, parse_assignments


def option(metavar: str, text: str, *names: str) -> Any:
    """A flag that takes a value, for use inside `Annotated`."""
    return typer.Option(*names, metavar=metavar, help=text)


Reward = Annotated[
    list[str] | None,
    option(
        "R",
        "A built-in name, file.py:function, module:function, a reward model or a URL. "
        "Repeat it for a sum.",
    ),
]
Data = Annotated[str | None, option("D", "A file, a hub data set or a generator's name.")]
Model = Annotated[
    str | None,
    option("M", "A hub name, a folder (of a model, run or checkpoint) or a server's URL."),
]
LocalModel = Annotated[
    str | None, option("M", "A hub name or a folder (of a model, run or checkpoint).")
]
Tools = Annotated[str | None, option("T,T", "Built-in tools, file.py:function, or an MCP server.")]
Environment = Annotated[
    str | None, option("E", "A built-in, file.py:Class, an agent or an OpenEnv URL.")
]
Gym = Annotated[
    str | None, option("ID", "For control agents: a Gymnasium id, module:ID or file.py:make.")
]
Judge = Annotated[str | None, option("M", "A model that checks reasoning, for CoT-pass@k.")]
By = Annotated[list[str] | None, option("COLUMN", "Split by a column. May be repeated.")]
Seed = Annotated[int | None, option("S", "Decides every random draw.")]
Out = Annotated[Path | None, option("DIR", "Where to save it; else a new folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on with what is in --out.")]
AcceptChanges = Annotated[
    bool,
    typer.Option("--accept-changes", help="Resume although code or weights have changed."),
]
Set = Annotated[
    list[str] | None,
    option(
        "KEY=VALUE",
        "Change any setting: see `rewardsmith list settings`. May be repeated.",
        "--set",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def layers(arguments: Mapping[str, Any], *, but: Collection[str] = ()) -> list[Layer]:
    """From a command's `locals()`: a layer of settings for its flags, then one for each `--set`.

    A flag is the setting of the same name, unless it is among those in `but`.
    """
    others = {"assignments", "as_json", "resume", *but}
    given = {
        name: value
        for name, value in arguments.items()
        if name not in others and value is not None and value is not False
    }
    if "tools" in given:  # a list, so that `--set tools.NAME.OPTION` finds its member
        given["tools"] = as_list(given["tools"])
    return [given, *parse_assignments(arguments["assignments"] or ())]
