"""A mixture of experts in training: the sampler's routing is replayed, and the load is balanced."""

import bisect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import TokenIds
from rewardsmith.models.layers import Forward, blocks_of, decoder_of, replaced, routers_of
from rewardsmith.models.packing import Packing, shared_length, to_device

_UNKNOWN = -1
_SIZES = ("num_experts", "num_local_experts", "n_routed_experts")


class Routes:
    """The experts that each token went to as it was sampled: [tokens, routers, top k]."""

    def __init__(self) -> None:
        self.is_recording = False
        self._sequences: list[TokenIds] = []  # sorted
        self._experts: dict[TokenIds, Tensor] = {}
        self._unshared: dict[TokenIds, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._sequences)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Routes last until the next recording, so that every update of a step can replay them."""
        if not (outer := self.is_recording):
            self._sequences, self._experts, self._unshared = [], {}, {}
        self.is_recording = True
        try:
            yield
        finally:
            self.is_recording = outer

    def add(self, sequence: TokenIds, experts: Tensor) -> None:
        if sequence not in self._experts:
            bisect.insort(self._sequences, sequence)
        self._experts[sequence] = self._unshared[sequence] = experts

    def share(self, gather: Callable[[Any], Sequence[Any]]) -> None:
        """Exchange what each rank has added since the last exchange."""
        for theirs in gather({key: experts.cpu() for key, experts in self._unshared.items()}):
            for sequence, experts in theirs.items():
                self.add(sequence, experts)
        self._unshared = {}

    def find(self, sequence: TokenIds) -> Tensor:
        """The routes of the longest prefix that was sampled. At least one must be recorded."""
        place = bisect.bisect_left(self._sequences, sequence)
        near = self._sequences[max(place - 1, 0) : place + 1]
        best = max(near, key=lambda s: (s == sequence, shared_length(sequence, s)))
        return self._experts[best][: shared_length(sequence, best)]


@dataclass
class Routing:
    """One forward pass's routing. It is a keyword of each block, so a recomputed one has it too."""

    forced: Tensor | None = None  # [tokens, routers, top k]
    grad_probs: Tensor | None = None  # [experts]: d balancing loss / d a token's router probability
    repeats: Tensor | None = None  # [tokens]: how many of the balanced sequences share each
    chosen: dict[int, Tensor] = field(default_factory=dict)

    def experts(self) -> Tensor:
        return torch.stack([*self.chosen.values()], 1).to(torch.int16)


class Mixture:
    """Hooks into the routers of a model. For a model with none, it does nothing."""

    def __init__(self, model: Any, coefficient: float | None = None) -> None:
        config = model.config.get_text_config()
        self._model, self._routers = model, routers_of(model)
        sizes = (getattr(config, name, None) for name in _SIZES if self._routers)
        self.size: int = next(filter(None, sizes), 0)  # of a layer, in experts
        self.coefficient = self._choose_coefficient(coefficient)
        self.routes = Routes()
        self.is_frozen = False  # a frozen copy has other weights, and routes by them
        self._is_active = False
        self._routing: Routing | None = None
        self._balance: tuple[Tensor, frozenset[TokenIds]] | None = None
        self._seen: dict[TokenIds, Tensor] | None = None

    @property
    def is_recording(self) -> bool:
        return bool(self.size) and self.routes.is_recording and not self.is_frozen

    @contextmanager
    def active(self) -> Iterator[None]:
        hooks: dict[Any, Forward] = {}
        if self.size and not self._is_active:
            hooks |= {b: partial(self._enter, b.forward) for b in blocks_of(self._model)}
            hooks |= {r: partial(self._route, n, r.forward) for n, r in enumerate(self._routers)}
        outer, self._is_active = self._is_active, True
        try:
            with replaced(hooks):
                yield
        finally:
            self._is_active, self._routing = outer, None

    @contextmanager
    def sampling(self, keep: Callable[[str, Tensor], None]) -> Iterator[dict[str, Routing]]:
        """Wraps a pass of the sampler, and gives its keywords."""
        routing = Routing()
        yield {"routing": routing} if self.size else {}
        if routing.chosen:
            keep("experts", routing.experts())

    def record(self, sequence: TokenIds, kept: Mapping[str, Tensor]) -> None:
        """Takes what the sampler kept for each token of a finished sequence."""
        if self.is_recording and "experts" in kept:
            self.routes.add(sequence, kept["experts"])

    @contextmanager
    def reading(self, packing: Packing, device: torch.device) -> Iterator[dict[str, Routing]]:
        """Wraps a pass over whole sequences, and gives its keywords."""
        is_training = torch.is_grad_enabled() or self.is_recording or self._seen is not None
        if not (self.size and is_training) or self.is_frozen:
            yield {}
            return
        sequences = [tuple(packing.token_ids[place] for place in path) for path in packing.paths]
        routing = Routing(self._forced(packing, sequences, device) if self.routes else None)
        if self._balance and torch.is_grad_enabled():
            grad_probs, balanced = self._balance
            paths = (p for p, s in zip(packing.paths, sequences, strict=True) if s in balanced)
            places = torch.tensor([place for path in paths for place in path], dtype=torch.long)
            routing.repeats = to_device(places.bincount(minlength=len(packing.token_ids)), device)
            routing.grad_probs = to_device(grad_probs, device)
        yield {"routing": routing}
        if self._seen is not None and routing.chosen:
            experts = routing.experts().cpu()
            self._seen |= {s: experts[p] for s, p in zip(sequences, packing.paths, strict=True)}

    def loads(
        self, sequences: Sequence[TokenIds], run: Callable[[Sequence[TokenIds]], object]
    ) -> list[Tensor]:
        """How often each expert is chosen in each. If that is unknown, `run` takes a pass."""
        known = {sequence: self.routes.find(sequence) for sequence in sequences if self.routes}
        if any(len(known.get(sequence, ())) < len(sequence) for sequence in sequences):
            self._seen = known
            try:
                run(sequences)
            finally:
                self._seen = None
        chosen = (known.get(sequence, torch.empty(0)).flatten() for sequence in sequences)
        return [experts.cpu().long().bincount(minlength=self.size) for experts in chosen]

    @contextmanager
    def balancing(self, sequences: Sequence[TokenIds], load: Tensor) -> Iterator[None]:
        """Within this, a pass over some of these sequences adds its share of the balancing loss.

        The loss is coefficient · E · Σ f · P over the E experts, where f is an expert's `load` and
        P its probability, both as means over routers and tokens. Once f is known the loss is a sum
        over tokens, whatever the split into passes.
        """
        rows = len(self._routers) * sum(map(len, sequences))
        grad_probs = load.float() * (self.coefficient * self.size / rows**2)
        self._balance = grad_probs, frozenset(sequences)
        try:
            yield
        finally:
            self._balance = None

    def _choose_coefficient(self, given: float | None) -> float:
        source = sys.modules[type(decoder_of(self._model)).__module__]
        if self.size and hasattr(source, "load_balancing_loss_func"):
            own = getattr(self._model.config.get_text_config(), "router_aux_loss_coef", None)
            return float(own or 0) if given is None else given
        if given:
            raise InputError("model.router_aux_loss_coef is set, but this model has no such loss")
        return 0.0

    def _forced(
        self, packing: Packing, sequences: Sequence[TokenIds], device: torch.device
    ) -> Tensor:
        """Routes from other ranks are on the host, and this rank's newest may be on its device."""
        parts = []
        for index, start in packing.branches:
            known, length = self.routes.find(sequences[index])[start:], len(sequences[index])
            rest = length - start - len(known)
            parts += [known, known.new_full((rest, *known.shape[1:]), _UNKNOWN)]
        return torch.cat([to_device(part, device) for part in parts if len(part)])

    def _enter(
        self, forward: Forward, *args: Any, routing: Routing | None = None, **kwargs: Any
    ) -> Any:
        self._routing = routing
        return forward(*args, **kwargs)

    def _route(self, number: int, forward: Forward, *args: Any, **kwargs: Any) -> Any:
        if (routing := self._routing) is None:
            return forward(*args, **kwargs)
        with _Choice(routing, number, self.size):
            output = forward(*args, **kwargs)
        if routing.grad_probs is None or number not in routing.chosen or len(output) < 3:
            return output
        logits, weights, *others = output
        with torch.autocast(logits.device.type, enabled=False):
            loss = (logits.float().softmax(-1) @ routing.grad_probs * routing.repeats).sum()
        return logits, _AddLoss.apply(weights, loss), *others  # type: ignore[no-untyped-call]


class _Choice(TorchFunctionMode):
    """Notes or overrules a router's top-k. The router's own code turns the scores into weights."""

    def __init__(self, routing: Routing, number: int, size: int) -> None:
        super().__init__()
        self._routing, self._number, self.size = routing, number, size

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # A router may first choose among groups of experts, or within them.
        if func not in (torch.topk, Tensor.topk) or args[0].shape[1:] != (self.size,):
            return result
        if self._routing.forced is not None:
            forced = self._routing.forced[:, self._number]
            experts = torch.where(forced == _UNKNOWN, result.indices, forced)
            result = torch.return_types.topk((args[0].gather(-1, experts), experts))
        self._routing.chosen[self._number] = result.indices
        return result


class _AddLoss(torch.autograd.Function):
    """Returns `x`. A backward pass through it also takes the gradient of `loss`."""

    @staticmethod
    def forward(context: Any, x: Tensor, loss: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gradients[0], gradients[0].new_ones((), dtype=torch.float32)
