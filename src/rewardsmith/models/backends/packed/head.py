"""Log-probs under a linear head, with a gradient that makes one pass over the logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rewardsmith.models.logprobs import slice_size
from rewardsmith.models.packing import to_device
from rewardsmith.models.towers import SUPPRESSED

LOGITS_KEPT = 2**27  # for the backward pass, which computes any others again
_GPU_KEPT_FACTOR = 5  # room for a micro-batch over Qwen's vocabulary


class SavedLogits(NamedTuple):
    """The head's products as sampling computed them: `table[rows[i]]` predicts target `i`."""

    table: Tensor
    rows: Tensor


def room_for_logits(device: torch.device) -> int:
    return LOGITS_KEPT * (_GPU_KEPT_FACTOR if device.type == "cuda" else 1)


def head_products(hidden: Tensor, weight: Tensor, saved: SavedLogits | None) -> Tensor:
    """`hidden @ weight.T`, for readings that need whole rows. `saved` has a row for each."""
    with torch.autocast(hidden.device.type, enabled=False):
        products: Tensor = _HeadProducts.apply(hidden, weight, saved)  # type: ignore[no-untyped-call]
    return products


class _HeadProducts(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, saved: SavedLogits | None) -> Tensor:
        context.save_for_backward(hidden)
        context.weight = weight
        if saved:
            return saved.table.index_select(0, saved.rows).to(hidden.dtype)
        return hidden @ weight.to(hidden.dtype).T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (hidden,), weight = context.saved_tensors, context.weight
        if weight.requires_grad:
            add_product(weight, gradients[0].T, hidden)
        return gradients[0] @ weight.to(hidden.dtype), None, None


def head_logprobs(
    hidden: Tensor,
    weight: Tensor,
    rows: Tensor,
    targets: Tensor,
    temperature: float,
    dtype: torch.dtype,
    saved: SavedLogits | None = None,
    suppressed: Sequence[int] = (),
) -> Tensor:
    """The log-prob of each of `targets`, predicted by that one of `rows` of `hidden`.

    `rows` and `targets` are on the host, so that sorting them does not wait for a GPU.
    """
    needed, rows = rows.unique(return_inverse=True)
    slices = _Slices(weight, rows, targets, temperature, suppressed)
    if saved:
        by_row = torch.empty_like(needed).index_copy_(0, rows, saved.rows)
        slices.saved, slices.kept = SavedLogits(saved.table, by_row), 0
    with torch.autocast(hidden.device.type, enabled=False):
        states = hidden.index_select(0, to_device(needed, hidden.device)).to(dtype)
        logprobs: Tensor = _HeadLogprobs.apply(states, weight, slices)  # type: ignore[no-untyped-call]
    return logprobs


class _Slices:
    """Works through the vocabulary a slice at a time, so no tensor holds a batch's logits."""

    def __init__(
        self,
        weight: Tensor,
        rows: Tensor,
        targets: Tensor,
        temperature: float,
        suppressed: Sequence[int],
    ) -> None:
        self.weight, self.temperature, self.suppressed = weight, temperature, suppressed
        self.saved: SavedLogits | None = None  # with a row for each of the hidden states
        count = int(rows.max()) + 1
        size = slice_size(count, weight.device)
        self.spans = [slice(start, start + size) for start in range(0, len(weight), size)]
        room = room_for_logits(weight.device)
        self.kept = room // (size * count) if torch.is_grad_enabled() else 0  # so many slices
        numbers, columns = targets // size, targets % size
        order, counts = numbers.argsort(), numbers.bincount(minlength=len(self.spans)).tolist()
        widths = (len(weight) - numbers * size).clamp(max=size)
        indices = torch.stack([rows, order, (rows * widths + columns)[order]])
        self.rows, order, places = to_device(indices, weight.device)
        # The targets that lie in each slice, and where in its flattened logits.
        self.members, self.places = order.split(counts), places.split(counts)

    def logits(self, hidden: Tensor, span: slice) -> Tensor:
        if self.saved:
            logits = self.saved.table[:, span].index_select(0, self.saved.rows).float()
        else:
            logits = (hidden @ self.weight[span].to(hidden.dtype).T).float()
        for token in (token for token in self.suppressed if span.start <= token < span.stop):
            logits[:, token - span.start] = SUPPRESSED
        return logits if self.temperature == 1 else logits.div_(self.temperature)


class _HeadLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, slices: _Slices) -> Tensor:
        chosen, tops, sums = torch.empty_like(slices.rows, dtype=torch.float32), [], []
        context.slices, context.kept = slices, {}
        for number, span in enumerate(slices.spans):
            logits = slices.logits(hidden, span)
            chosen.index_copy_(0, slices.members[number], logits.take(slices.places[number]))
            tops.append(logits.amax(-1, keepdim=True))
            sums.append(logits.sub_(tops[-1]).exp_().sum(-1, keepdim=True))
            if number < slices.kept:
                context.kept[number] = logits
        top = torch.stack(tops)
        total = (top + torch.stack(sums).log()).logsumexp(0)
        context.save_for_backward(hidden, top, total)
        return chosen - total.take(slices.rows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (hidden, top, total), slices = context.saved_tensors, context.slices
        grad_chosen, weight = gradients[0] / slices.temperature, slices.weight
        grad_total = torch.zeros_like(total).index_add_(0, slices.rows, -grad_chosen[:, None])
        scales = grad_total * (top - total).exp()
        grad_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        for number, span in enumerate(slices.spans):
            if (grad_logits := context.kept.pop(number, None)) is None:
                grad_logits = slices.logits(hidden, span).sub_(top[number]).exp_()
            # The gradient of a log-prob w.r.t. the logits is its token's one-hot, less the softmax.
            grad_logits.mul_(scales[number])
            grad_logits.view(-1).index_add_(
                0, slices.places[number], grad_chosen[slices.members[number]]
            )
            grad_logits = grad_logits.to(hidden.dtype)
            _add_into(grad_hidden, grad_logits, weight[span].to(hidden.dtype))
            if weight.requires_grad:
                add_product(weight, grad_logits.T, hidden, span)
        slices.saved = None  # the other weights' gradients take its memory
        return grad_hidden, None, None


def add_product(weight: Tensor, left: Tensor, right: Tensor, rows: slice | None = None) -> None:
    """Add `left @ right` to the weight's gradient, or to these rows of it, in place.

    Autograd would first make a tensor of the weight's size.
    """
    if weight.grad is None and rows is None:
        weight.grad = (left @ right).to(weight.dtype)
        return
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    _add_into(weight.grad[rows or slice(None)], left, right)


def _add_into(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    else:
        total += left @ right


@contextmanager
def sparse_if_tied(embedding: nn.Module, head: Tensor | None) -> Iterator[None]:
    """A tied head leaves a dense gradient first, to which the embedding need add only its rows."""
    # Not every accelerator has sparse tensors.
    if not (type(embedding) is nn.Embedding and embedding.weight is head and head.is_cpu):
        yield
        return
    was_sparse, embedding.sparse = embedding.sparse, True
    try:
        yield
    finally:
        embedding.sparse = was_sparse
