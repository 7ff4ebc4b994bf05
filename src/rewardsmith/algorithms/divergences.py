"""Divergences between a student's distribution p and a teacher's q, along the last axis.

Each takes log-probs, and gives its value with its derivative w.r.t. log p, so that autograd keeps
one tensor of the vocabulary's size and not several. A derivative may leave out a multiple of p,
which the softmax behind log p cancels.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Divergence = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_IMPOSSIBLE = -1e4  # as a log-prob; −inf would make 0·log 0 NaN
_LEAST_TAIL = 1e-6  # 1 − Σ q is rounding below this


def forward_kl(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """KL(q ‖ p) = Σ q·log(q/p)."""
    derivative = teacher.exp().neg_()
    return (student - teacher).mul_(derivative).sum(-1), derivative


def reverse_kl(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """KL(p ‖ q) = Σ p·log(p/q)."""
    derivative = (student - teacher).mul_(student.exp())
    return derivative.sum(-1), derivative


def jensen_shannon(student: Tensor, teacher: Tensor, beta: float) -> tuple[Tensor, Tensor]:
    """β·KL(q ‖ m) + (1 − β)·KL(p ‖ m), where m = β·q + (1 − β)·p (Agarwal et al. 2023)."""
    mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
    (own, derivative), (theirs, _) = reverse_kl(student, mixture), reverse_kl(teacher, mixture)
    return torch.lerp(own, theirs, beta), derivative.mul_(1 - beta)


def between(student: Tensor, teacher: Tensor, divergence: Divergence) -> Tensor:
    """[rows], with a gradient w.r.t. the student's log-probs."""
    values: Tensor = _WithDerivative.apply(student, teacher, divergence)  # type: ignore[no-untyped-call]
    return values


def over_top(student: Tensor, ids: Tensor, teacher: Tensor, divergence: Divergence) -> Tensor:
    """`between`, where the teacher tells only the log-probs of `ids`.

    All the other tokens count as one, so both are still distributions: the result is never
    negative, never above the whole divergence, and reaches it as the ids cover the vocabulary.
    """
    is_known = ids < student.shape[-1]  # the teacher's vocabulary may have more padding
    ids = ids.where(is_known, ids.amin(-1, keepdim=True))
    own, theirs = (t.where(is_known, _IMPOSSIBLE) for t in (student.gather(-1, ids), teacher))
    own_tail = student.scatter(-1, ids, _IMPOSSIBLE).logsumexp(-1, keepdim=True)
    their_tail = (1 - theirs.exp().sum(-1, keepdim=True)).clamp(min=_LEAST_TAIL).log()
    return between(torch.cat([own, own_tail], -1), torch.cat([theirs, their_tail], -1), divergence)


class _WithDerivative(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, student: Tensor, teacher: Tensor, divergence: Divergence) -> Tensor:
        values, derivative = divergence(student, teacher)
        context.save_for_backward(derivative)
        return values

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0][..., None] * context.saved_tensors[0], None, None
