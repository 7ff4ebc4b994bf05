"""Tells what a model's name stands for on disk, without loading anything."""

from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import GIVEN_IN_PYTHON
from rewardsmith.core.settings import name_and_options
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.lineage import Lineage
from rewardsmith.runs.prompting import prompting_of


def locate_model(model: Any) -> Any:
    """A model's own folder, with the options that it was trained with under any that are given.

    A hub name, a URL or an object comes back as it is.
    """
    name, options = name_and_options(model)
    if not isinstance(name, str):
        return model
    run = RunFolder(Path(name))
    if not run.path.is_dir():
        if name.startswith((".", "/", "~")) or _run_of_checkpoint(name):
            raise InputError(f"model {name!r}: no such folder")
        return model
    if run.holds_a_run and not run.model.is_dir():
        run.check_is_of_a_model()
        saved = [*run.checkpoint_paths().values()]
        advice = f". Its latest checkpoint is {saved[-1]}" if saved else ""
        raise InputError(f"{name} has no model yet: the run has not finished{advice}")
    options = prompting_of(name).with_model_options(options)
    return {**options, "name": str(run.model) if run.holds_a_run else name}


def _run_of_checkpoint(name: str) -> RunFolder | None:
    """None unless the name is that of a checkpoint."""
    folder = Path(name).resolve().parent
    run = RunFolder(folder.parent)
    return run if folder == run.checkpoints and run.holds_a_run else None


def checkpoint_step(name: str) -> int | None:
    """None unless it is a checkpoint in its run."""
    number = Path(name).resolve().name.removeprefix("step-")
    return int(number) if number.isdecimal() and _run_of_checkpoint(name) else None


def is_checkpoint(name: str) -> bool:
    """In its run, or copied out of it."""
    return bool(_run_of_checkpoint(name)) or Path(name, "policy.safetensors").is_file()


def base_of_checkpoint(name: str) -> dict[str, Any]:
    """The `model.` settings of what a checkpoint fits into: it holds only what trains."""
    run = _run_of_checkpoint(name)
    if run and run.model.is_dir():
        return {"name": str(run.model)}
    lineage = Lineage.read(name)
    if base := lineage.start if lineage else run and _base_in_settings(run):
        return base
    raise InputError(
        f"the checkpoint {name} needs the model that its training began with, which it does not "
        f"name: {'finish the run first' if run else 'open it where its run saved it'}"
    )


def _base_in_settings(run: RunFolder) -> dict[str, Any]:
    """For version 0.1, whose checkpoints have no record of their own."""
    settings = run.settings()
    name, begun = name_and_options(settings["model"])
    adds_adapter = begun.get("lora", {}).get("rank")
    if name == GIVEN_IN_PYTHON or (adds_adapter and settings.get("stages")):
        return {}
    if (earlier := _run_of_checkpoint(name)) and earlier.path != run.path:  # or it took its place
        return base_of_checkpoint(name)
    kept = {
        "lora": begun["lora"] if adds_adapter else None,
        "quantization": begun.get("quantization"),
    }
    name, _ = name_and_options(locate_model(name))
    return {"name": name} | {key: value for key, value in kept.items() if value}
