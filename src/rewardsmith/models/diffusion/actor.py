"""What the actors that denoise share: log-probs and gradients, taken a few passes at a time.

A causal model reads all of a response's decisions in one pass. Here each step needs its own.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rewardsmith.core.denoising import Denoiser
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout
from rewardsmith.core.sampling import LEFT_TO_RIGHT, Reading
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.packing import Written
from rewardsmith.models.policy import LocalActor, Policy
from rewardsmith.models.settings import DiffusionSettings, ModelSettings

T = TypeVar("T")


class Piece(NamedTuple):
    """The decisions that one pass through the model reads."""

    rows: list[int]  # of each decision, its rollout
    columns: list[int]  # and its place in that
    read: Callable[[], Tensor]  # [readings, decisions]


class DenoisingActor(LocalActor, Denoiser):
    """A subclass samples, and says which passes read a rollout's `trace`."""

    def __init__(self, model: Any, hardware: Hardware, settings: ModelSettings) -> None:
        super().__init__(model, hardware, settings)
        self.options = settings.diffusion or DiffusionSettings()
        self._reference: Self | None = None
        self._is_fixed = False

    @abstractmethod
    def renoised(self, rollout: Rollout, seed: int, length: int) -> Rollout:
        """The rollout with noise of a random level added, as the model was first trained.

        Its "log-probs" are then the terms of the denoising loss, negated: an estimate of a lower
        bound on its likelihood. A text is padded to `length` tokens.
        """

    @abstractmethod
    def _pieces(
        self, rollouts: Sequence[Rollout], temperature: float, readings: Sequence[Reading]
    ) -> list[Piece]:
        """The passes that read these rollouts, each within `micro_batch_tokens` if it can be.

        No decision is in two of them.
        """

    def forward(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        table = self._table(rollouts, readings)
        for piece in self._pieces(cast(Sequence[Rollout], rollouts), temperature, readings):
            table[:, piece.rows, piece.columns] = piece.read()
        return table

    def readings(
        self,
        rollouts: Sequence[Written],
        temperature: float,
        readings: Sequence[Reading],
        needed: Tensor | None = None,
    ) -> Tensor:
        own, table = cast(Sequence[Rollout], rollouts), self._table(rollouts, readings).cpu()
        # In float32 the sampler's numbers are the trainer's, so they need no pass of their own.
        is_known = self._is_fixed and [*readings] == ["logprob"] and not self.hardware.is_half
        if is_known and own and all(r.logprobs and r.policy_version == self.version for r in own):
            return _sampled(own)[None]
        if rows := [row for row in range(len(rollouts)) if needed is None or needed[row]]:
            with torch.no_grad(), self._active():
                found = self.forward([rollouts[row] for row in rows], temperature, readings)
            table[:, rows, : found.shape[-1]] = found.cpu()
        return table

    def backpropagate(
        self,
        rollouts: Sequence[Written],
        temperature: float,
        loss: Callable[..., Tensor],
        also: Sequence[Reading] = (),
    ) -> tuple[float, Tensor]:
        """Each piece's backward pass follows its forward pass, so memory holds only one.

        Until a decision is read, the sampler's log-prob stands in for it. That is exact for a loss
        that is a sum over decisions. For any other, such as DPO's, a second round adds the rest.
        """

        def loss_and_gradient() -> tuple[float, Tensor]:
            value = loss(*(leaf := table.clone().requires_grad_()))
            return value.item(), torch.autograd.grad(value, leaf)[0]

        own = cast(Sequence[Rollout], rollouts)
        readings: list[Reading] = ["logprob", *also]
        table, pieces = self._table(own, readings), self._pieces(own, temperature, readings)
        sampled = _sampled(own)
        table[0, :, : sampled.shape[1]] = sampled
        added = []
        with self.differentiable():
            for rows, columns, read in pieces:
                table[:, rows, columns] = (found := read()).detach()
                added.append(loss_and_gradient()[1][:, rows, columns])
                found.backward(added[-1])
            value, whole = loss_and_gradient()
            for (rows, columns, read), part in zip(pieces, added, strict=True):
                if (rest := whole[:, rows, columns] - part).any():
                    read().backward(rest)
        return value, table[0]

    def accumulate(
        self,
        rollouts: Sequence[Rollout],
        add_gradient: Callable[[list[int]], T],
        *,
        whole_groups: bool = False,
        heads: Sequence[nn.Parameter] = (),
    ) -> list[T]:
        return [add_gradient([*range(len(rollouts))])] if rollouts else []

    @contextmanager
    def fixed_weights(self) -> Iterator[None]:
        self._is_fixed = True
        try:
            yield
        finally:
            self._is_fixed = False

    def frozen(self, *, is_reference: bool = False) -> Self:
        twin = super().frozen()
        twin._is_fixed = False
        self._reference = twin if is_reference else self._reference
        return twin

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """For a part that has not declared its need, and so was not refused before loading."""
            if name[0] != "_" and (hasattr(Policy, name) or name in Policy.__annotations__):
                raise InputError(
                    f"a part uses the model's `{name}`, which needs {LEFT_TO_RIGHT}: "
                    "this is a diffusion model"
                )
            raise AttributeError(name)

    def _table(self, rollouts: Sequence[Written], readings: Sequence[Reading]) -> Tensor:
        width = max((len(rollout.token_ids) for rollout in rollouts), default=0)
        return torch.zeros(len(readings), len(rollouts), width, device=self.hardware.device)


def _sampled(rollouts: Sequence[Rollout]) -> Tensor:
    return pad_sequence([torch.tensor(each.logprobs) for each in rollouts], batch_first=True)
