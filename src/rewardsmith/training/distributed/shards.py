"""FSDP2: each rank holds a slice of every weight, of its gradient and of its moments."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from rewardsmith.core.records import TokenIds
from rewardsmith.core.sampling import Continuation, Reading
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import Forward, base_of, blocks_of, replaced, towers_of
from rewardsmith.models.local import LocalPolicy
from rewardsmith.models.packing import Written
from rewardsmith.models.policy import Policy
from rewardsmith.models.slices import on_first_cpu, whole
from rewardsmith.training.distributed.replicas import Replicated
from rewardsmith.training.ranks import current_ranks

T = TypeVar("T")
Names = tuple[str, ...]  # of weights

_IDLE = Continuation((0,), (0,))  # the least that can go through a model


class _Root(nn.Module):
    """FSDP gathers weights round a module's `forward`, but a policy calls the model's parts."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


class Sharder:
    """Shards models of one architecture, and builds unsharded ones from given weights."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._mesh = init_device_mesh(hardware.device.type, (current_ranks().count,))

    def shard(self, model: nn.Module) -> _Root:
        """Moves the model to the device a block at a time, and keeps this rank's slice of each."""
        self._outline = _with_weights(model, lambda name, weight: weight.to("meta"))
        precision = MixedPrecisionPolicy(
            self.hardware.dtype, reduce_dtype=torch.float32, cast_forward_inputs=False
        )
        root = _Root(model)
        for module in (*reversed(blocks_of(model)), root):
            fully_shard(module, mesh=self._mesh, mp_policy=precision)
        return root

    def unsharded(self, weight_of: Callable[[str, Tensor], Tensor]) -> Any:
        """`weight_of` is given each weight's name, and a tensor of its shape and type."""
        return _with_weights(self._outline, weight_of)


class Sharded(Replicated):
    """A gradient's pass gathers one block at a time, so every rank must take as many passes.

    Reading also gathers a block at a time, but on request, so each rank goes at its own pace.
    That would be slow for every sampled token, so sampling gathers all the blocks for one call.
    """

    def __init__(self, local: LocalPolicy, root: _Root, sharder: Sharder) -> None:
        super().__init__(local)
        self._root, self._sharder = root, sharder
        self._slices = dict(root.model.named_parameters())
        self._fetch = current_ranks().on_request(self._all_gather)
        self._whole: LocalPolicy | None = None  # within `gathered`

    @contextmanager
    def gathered(self) -> Iterator[Policy]:
        if self._whole:
            yield self._whole
            return
        with ExitStack() as stack:
            for names in (self._skeleton.rest, *self._skeleton.blocks.values()):
                stack.enter_context(self._holding(names))
            self._whole = self._policy_of(self._skeleton.model)
            self._whole.version = self.version
            stack.callback(setattr, self, "_whole", None)
            yield self._whole

    def prefix_cache(self) -> AbstractContextManager[None]:
        return self._whole.prefix_cache() if self._whole else nullcontext()

    @contextmanager
    def differentiable(self) -> Iterator[None]:
        with current_ranks().lockstep(), self._local.differentiable():
            yield

    def forward(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        padded = _padded(rollouts, _IDLE)
        table: Tensor = self._root(
            lambda: self._local.forward(padded, temperature, readings) + self._zero_gradient()
        )
        return table[:, : len(rollouts)]

    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        padded = _padded(sequences, _IDLE.prompt_ids)

        def compute() -> Tensor:
            head = self.model.get_output_embeddings()
            return torch.cat(self._local.hidden(padded)) + self._zero_gradient(head)

        return list(self._root(compute).split([*map(len, padded)]))[: len(sequences)]

    def frozen(self, *, is_reference: bool = False) -> Self:
        return type(self)(self._local.frozen(is_reference=is_reference), self._root, self._sharder)

    def clone(self) -> Policy:
        blank = self._sharder.unsharded(lambda name, like: torch.empty_like(like, device="cpu"))
        root = self._sharder.shard(blank)
        for name, weight in root.model.named_parameters():
            weight.data.copy_(self._slices[name].data)
        return Sharded(self._policy_of(root.model), root, self._sharder)

    def fingerprint(self) -> int:
        with current_ranks().lockstep():
            return super().fingerprint()

    def whole_model(self) -> Any:
        """An ordinary model in the memory of the first rank's CPU; None on the others."""
        ranks = current_ranks()
        with ranks.lockstep():
            weights = on_first_cpu(self._slices)
        return self._sharder.unsharded(lambda name, like: weights[name]) if ranks.is_first else None

    def _zero_gradient(self, *parts: nn.Module) -> Tensor | int:
        """Zero, with a gradient to these parts and to the towers, which a pass may not reach.

        Every rank must give a gradient to the same weights, even one whose rows have no media.
        """
        weights = nn.ModuleList([*parts, *towers_of(base_of(self.model)).values()]).parameters()
        return sum(0 * weight.flatten()[0] for weight in weights if weight.requires_grad)

    @cached_property
    def _skeleton(self) -> "_Skeleton":
        return _Skeleton(self._sharder)

    @contextmanager
    def _reader(self) -> Iterator[Policy]:
        if self._whole:
            yield self._whole
            return

        def gathering(names: Names, forward: Forward, *arguments: Any, **keywords: Any) -> Any:
            with self._holding(names):
                return forward(*arguments, **keywords)

        skeleton = self._skeleton
        forwards = {b: partial(gathering, names, b.forward) for b, names in skeleton.blocks.items()}
        with self._holding(skeleton.rest), replaced(forwards):
            # Fused layers would keep copies of the weights.
            yield self._policy_of(skeleton.model, fused=False)

    @contextmanager
    def _holding(self, names: Names) -> Iterator[None]:
        self._skeleton.fill(self._fetch(names))
        try:
            yield
        finally:
            self._skeleton.empty(names)

    def _all_gather(self, names: Names) -> dict[str, Tensor]:
        slices = self._slices | (self.frozen_weights or {})
        with current_ranks().lockstep():
            return {name: whole(slices[name].detach().to(self.hardware.dtype)) for name in names}

    def _policy_of(self, model: nn.Module, **changes: object) -> LocalPolicy:
        settings = self.settings.model_copy(update=changes)
        own = LocalPolicy(model, self.codec, self.hardware, settings, self.usage)
        # The skeleton stands in for this policy.
        if model is self._skeleton.model and not self.frozen_weights:
            own.mixture.routes = self.mixture.routes
        return own

    def _take_passes(
        self, batches: list[list[int]], add_gradient: Callable[[list[int]], T]
    ) -> list[T]:
        most = max(current_ranks().gather(len(batches)))
        done = [add_gradient(rows) for rows in batches]
        for _ in range(most - len(batches)):
            self.backpropagate([_IDLE], 1.0, lambda logprobs: 0 * logprobs.sum())
        return done


class _Skeleton:
    """An unsharded model in the compute type, whose weights take no memory until filled."""

    def __init__(self, sharder: Sharder) -> None:
        # NaN, so that a weight which is used without being gathered cannot pass unnoticed.
        device, dtype = sharder.hardware.device, sharder.hardware.dtype
        self._nan = torch.tensor(torch.nan, device=device, dtype=dtype)
        self.model = sharder.unsharded(lambda name, like: self._nan.expand_as(like)).to(device)
        self._weights = dict(self.model.named_parameters())
        name_of = {weight: name for name, weight in self._weights.items()}
        self.blocks = {
            b: tuple(map(name_of.__getitem__, b.parameters())) for b in blocks_of(self.model)
        }
        in_blocks = {name for names in self.blocks.values() for name in names}
        self.rest = tuple(name for name in self._weights if name not in in_blocks)

    def fill(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            self._weights[name].data = weight

    def empty(self, names: Names) -> None:
        self.fill({name: self._nan.expand_as(self._weights[name]) for name in names})


def _padded(items: Sequence[T], filler: T) -> list[T]:
    """As many on every rank, since the plain path takes a pass for each."""
    return [*items, *[filler] * (max(current_ranks().gather(len(items))) - len(items))]


def _with_weights(model: nn.Module, weight_of: Callable[[str, Tensor], Tensor]) -> Any:
    """A copy of a model with other weights. Those that were tied still are."""
    others = {
        id(weight): nn.Parameter(weight_of(name, weight.data), weight.requires_grad)
        for name, weight in model.named_parameters()
    }
    return copy.deepcopy(model, others)
