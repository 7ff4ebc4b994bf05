"""The settings of an export."""

from pathlib import Path
from typing import Literal

from rewardsmith.core.settings import Part, Settings


class ExportSettings(Settings):
    model: Part
    """A run, a checkpoint, or the folder or hub name of a model or an adapter."""
    out: Path
    """The folder to write."""
    overwrite: bool = False
    """Replace an earlier export there, and whatever the repository of `push` holds."""
    precision: Literal["base", "float32", "bfloat16", "float16"] = "float32"
    """The saved weights' precision. Rounding can undo training. `base` is the untrained model's."""
    push: str | None = None
    """Upload the folder to this repository of the Hugging Face Hub, such as `me/my-model`."""
    private: bool = True
    """Whether a repository that `push` creates is private."""
