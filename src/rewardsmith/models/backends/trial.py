"""Finds out whether the packed backend can run a model, by trying it beside the plain forward."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from rewardsmith.core.errors import describe
from rewardsmith.core.records import TokenIds
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.backend import PackedBackend
from rewardsmith.models.backends.packed.cache import ShapeProbe
from rewardsmith.models.backends.packed.limits import rope_tables, stated_horizon
from rewardsmith.models.backends.packed.mixers import intercept_mixers
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.backends.packed.recurrent import recurrence_of
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import Forward, blocks_of, replaced
from rewardsmith.models.mixture import Mixture
from rewardsmith.models.packing import pack
from rewardsmith.models.scaling import Scaling
from rewardsmith.models.slices import is_slice
from rewardsmith.models.towers import Towers

# Short branches, so that most tokens stand beside another sequence's in the packed row.
_SHARED, _BRANCHES, _OWN = 3, 6, 2
# Of the relative error in one block's output. Both lie well above what rounding gives.
_TOLERANCE = {torch.float32: 2e-3, torch.bfloat16: 4e-2}
_QUANTILE = 0.75  # of the tokens, since rounding may send the odd one to another expert


@dataclass(frozen=True)
class Verdict:
    obstacle: str | None = None  # why the model cannot be packed
    scaling: Scaling = field(default_factory=Scaling)
    horizon: float = math.inf  # the longest sequence that can be packed


def try_packing(model: Any, hardware: Hardware) -> Verdict:
    """Takes a few passes of at most 30 tokens, and draws no random numbers."""
    if any(is_slice(weight) or weight.is_meta for weight in model.parameters()):
        return Verdict("its weights were not whole when it was to be checked")
    if any("dynamic" in table.get("rope_type", "") for table in rope_tables(model.config)):
        return Verdict("its position encoding depends on the length of the batch")
    try:
        with torch.no_grad(), hardware.autocast():
            return _Trial(model, hardware).verdict()
    except torch.OutOfMemoryError:
        raise
    except NotImplementedError as error:
        return Verdict(str(error))
    except Exception as error:  # a model's own code may raise anything
        return Verdict(f"it failed on packed sequences with {describe(error)}")


class _Trial:
    """Each block starts from the plain pass's states, so rounding does not grow with depth."""

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self._model, self._hardware = model, hardware
        self._sequences = _sequences(model.config.get_text_config().vocab_size)
        self._paths = torch.tensor(pack(self._sequences).paths, device=hardware.device)
        self._expected: dict[nn.Module, Tensor] = {}
        self._errors: dict[str, float] = {}
        self._layers: list[Layer] = []

    def verdict(self) -> Verdict:
        model, blocks = self._model, blocks_of(self._model)
        scaling = Scaling.of(model, self._hardware)
        with replaced({block: partial(self._keep, block, block.forward) for block in blocks}):
            tokens = torch.tensor(self._sequences, device=self._hardware.device)
            expected = model(input_ids=tokens, use_cache=False).logits
        recurrence = recurrence_of if intercept_mixers(model) else None
        parts = Mixture(model), Towers(model, None, self._hardware, Counter()), scaling, recurrence
        network = Network(model, self._hardware, Counter(), False, *parts)
        backend = PackedBackend(network)
        checks = {b: partial(self._check, n, b, b.forward) for n, b in enumerate(blocks)}
        with replaced(checks), backend.active():
            found = network.logits(torch.stack(backend.hidden(self._sequences)))
        self._errors["its logits differ"] = _error(found, expected)
        for place, error in self._errors.items():
            if not error <= _TOLERANCE[self._hardware.dtype]:
                return Verdict(f"{place} by {error:.1%} when sequences are packed")
        if recurrence and self._states_missed(network):
            return Verdict("it keeps a recurrent state of a kind that cannot be forked")
        if len({layer.index for layer in self._layers}) < len(self._layers):
            return Verdict("one of its layers attends more than once")
        return Verdict(None, scaling, min([stated_horizon(model), *self._unseen_windows()]))

    def _keep(self, block: nn.Module, forward: Forward, *args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        self._expected[block] = _states(output).clone()
        return output

    def _check(
        self, number: int, block: nn.Module, forward: Forward, *args: Any, **kwargs: Any
    ) -> Any:
        if "layout" in kwargs:
            kwargs["layout"] = _Watched(kwargs["layout"], self._layers)
        output, expected = forward(*args, **kwargs), self._expected[block]
        row = _states(output)[0]
        self._errors[f"its layer {number} differs"] = _error(row[self._paths], expected)
        row[self._paths] = expected.to(row.dtype)
        return output

    def _states_missed(self, network: Network) -> int:
        """How many recurrent states the model's own cache has, beyond those that we fork.

        They are counted, since a state with a weak effect could pass the tolerance.
        """
        cache, probe = DynamicCache(config=self._model.config), ShapeProbe(self._hardware, tokens=2)
        self._model(input_ids=self._paths.new_zeros(1, 2), cache=cache, use_cache=True)
        with network.active():
            network.hidden([0, 0], [0, 1], probe)
        kinds = "conv_states", "recurrent_states"
        states = [s for c in cache.layers for kind in kinds for s in getattr(c, kind, {}).values()]
        return sum(state is not None for state in states) - len(probe.shapes.states)

    def _unseen_windows(self) -> list[int]:
        """Windows that the model's own cache has, but of which its attention says nothing."""
        caches = DynamicCache(config=self._model.config).layers
        windows = {n: getattr(cache, "sliding_window", None) for n, cache in enumerate(caches)}
        pairs = ((windows.get(layer.index), layer.reach) for layer in self._layers)
        return [window for window, reach in pairs if window and window not in reach]


@dataclass(frozen=True)
class _Watched:
    """A layout that notes which layers attend."""

    layout: Any
    layers: list[Layer]

    def attend(self, layer: Layer, *states: Tensor) -> Any:
        self.layers.append(layer)
        return self.layout.attend(layer, *states)


def _sequences(vocabulary: int) -> list[TokenIds]:
    """Special tokens lie at the ends of a vocabulary, so these come from within it."""
    tokens = [(vocabulary // 4 + n) % vocabulary for n in range(_SHARED + _BRANCHES * _OWN)]
    starts = range(_SHARED, len(tokens), _OWN)
    return [(*tokens[:_SHARED], *tokens[start : start + _OWN]) for start in starts]


def _states(output: Any) -> Tensor:
    states: Tensor = output if isinstance(output, Tensor) else output[0]
    return states


def _error(found: Tensor, expected: Tensor) -> float:
    """Of [sequences, tokens, ...], over the tokens after the fork."""
    found, expected = (states[:, _SHARED:].flatten(2).float() for states in (found, expected))
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-12)
    return float(errors.quantile(_QUANTILE))
