"""Writes weights as safetensors, so that nothing is ever unpickled."""

import json
import logging
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from rewardsmith.core.errors import InputError, describe
from rewardsmith.models.adapters import commit_of, has_adapter, record_quantization
from rewardsmith.models.layers import towers_of

if TYPE_CHECKING:
    from rewardsmith.models.policy import Policy

logger = logging.getLogger(__name__)

_PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
)


@runtime_checkable
class HoldsTensors(Protocol):
    """Any part with these methods has its tensors checkpointed, in a file of its own."""

    def tensors(self) -> dict[str, Tensor]: ...

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None: ...


def save_model(policy: "Policy", folder: Path, assembled: Any = None) -> None:
    """A folder that plain transformers, or PEFT for an adapter, opens.

    `assembled` is the policy's model made whole again, if it is sharded.
    """
    tokenizer = policy.codec.tokenizer
    save_weights(policy.model if assembled is None else assembled, folder)
    tokenizer.save_pretrained(folder)
    if policy.codec.processor:
        policy.codec.processor.save(folder)
    record_quantization(policy.model, folder)
    # `generate` should decode as training did: the same stop tokens, and no penalty of the base's.
    GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=sorted(policy.codec.stop_ids) or None,
        pad_token_id=tokenizer.pad_token_id,
    ).save_pretrained(folder)


def save_weights(model: Any, folder: Path) -> None:
    """Also what its original has and we do not load: unused tensors, and a processor's files."""
    unused = {} if has_adapter(model) else _unused_tensors(model)
    model.save_pretrained(folder, state_dict={**model.state_dict(), **unused} if unused else None)
    for name in _PROCESSOR_FILES if towers_of(model) else ():
        if path := _original_file(model, name, local_files_only=False):
            shutil.copyfile(path, folder / name)


def note_unused(model: Any, keys: Iterable[str]) -> None:
    """Remember the parts of a checkpoint for which the model had no place."""
    known = {name for name, _ in model.named_modules()}
    parts = set()
    for key in keys:
        # Loading may have renamed the key's end, as it does when it fuses experts.
        prefixes = (key[: dot.start()] for dot in re.finditer(r"\.", key))
        parts.add(next((prefix for prefix in prefixes if prefix not in known), key))
    patterns = {rf"^{re.escape(part)}(\.|$)" for part in parts}
    model._keys_to_ignore_on_load_unexpected = patterns | _ignored(model)


def _ignored(model: Any) -> set[str]:
    parts = (part for part in model.modules() if isinstance(part, PreTrainedModel))
    return {pattern for part in parts for pattern in part._keys_to_ignore_on_load_unexpected or ()}


def _unused_tensors(model: Any) -> dict[str, Tensor]:
    """Such as heads for multi-token prediction, which an inference server may look for."""
    patterns, own = _ignored(model), model.state_dict()
    if not (patterns and model.name_or_path):
        return {}
    files = [SAFE_WEIGHTS_NAME]
    if index := _original_file(model, SAFE_WEIGHTS_INDEX_NAME):
        files = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
    found = {}
    for name in files:
        if not (path := _original_file(model, name)):
            logger.warning("warning: no unused tensor was kept from %s, which is missing", name)
            continue
        with safe_open(path, "pt") as stored:
            for key in stored.keys():  # noqa: SIM118
                is_ignored = any(re.search(pattern, key) for pattern in patterns)
                if is_ignored and not any(f".{mine}".endswith(f".{key}") for mine in own):
                    found[key] = stored.get_tensor(key)
    return found


def _original_file(model: Any, name: str, *, local_files_only: bool = True) -> str | None:
    if not model.name_or_path:
        return None
    try:
        path: str | None = cached_file(
            model.name_or_path, name, revision=commit_of(model), local_files_only=local_files_only
        )
    except (OSError, ValueError):  # the latter for a folder that has gone
        return None
    return path


def trained_weights(checkpoint: Path) -> list[str]:
    """The names of the policy's weights in a checkpoint."""
    try:
        with safe_open(checkpoint / "policy.safetensors", "pt") as stored:
            return _weight_names(stored)
    except (OSError, SafetensorError):  # reported when it loads
        return []


def load_trained_weights(model: Any, checkpoint: Path) -> None:
    """The file holds the optimiser's state too, which is never read."""
    weights = dict(model.named_parameters())
    with safe_open(checkpoint / "policy.safetensors", "pt") as stored:
        for name in _weight_names(stored):
            weights[name].data.copy_(stored.get_tensor(f"weight/{name}"))


def _weight_names(stored: Any) -> list[str]:
    keys = stored.keys()
    return [key.removeprefix("weight/") for key in keys if key.startswith("weight/")]


def save_training_state(by_holder: Mapping[str, Mapping[str, Tensor]], folder: Path) -> None:
    for name, held in by_holder.items():
        tensors = {key: tensor.contiguous() for key, tensor in held.items()}
        save_file(tensors, folder / f"{name}.safetensors")


def load_training_state(holders: Mapping[str, HoldsTensors], folder: Path) -> None:
    for name, holder in holders.items():
        path = folder / f"{name}.safetensors"
        try:
            holder.load_tensors(load_file(path))
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{path} is damaged or belongs to another model: {describe(error)}"
            ) from error
