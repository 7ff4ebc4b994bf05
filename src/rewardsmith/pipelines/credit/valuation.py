"""The part that measures each source's gradient while the loop trains on them all."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Group
from rewardsmith.core.seeds import derive_seed
from rewardsmith.mechanisms.fair_credit import cosine_credit, shift_p_value
from rewardsmith.models.seeding import generator_of
from rewardsmith.pipelines.credit.records import Settling
from rewardsmith.training.hooks import Run, Step, Stop

WIDTH = 65_521  # a prime, so that no matrix's columns line up with it


def sketch(tensors: Mapping[str, Tensor | None]) -> Tensor:
    """A linear map to `WIDTH` numbers that keeps inner products, to about 1/√WIDTH of the norms.

    Each tensor is folded into rows of that width, which are added with random signs (a count
    sketch). That takes one pass over it, and no copy.
    """
    total = torch.zeros(WIDTH, dtype=torch.float64)
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        flat, seed = tensor.detach().flatten(), derive_seed(name)
        rows, rest = divmod(len(flat), WIDTH)
        draws = torch.randint(2, (rows + 1,), generator=generator_of(seed))
        signs = (2 * draws - 1).to(flat)
        folded = signs[:rows] @ flat[: rows * WIDTH].view(rows, WIDTH)
        folded[:rest] += signs[rows] * flat[rows * WIDTH :]
        total += folded.cpu().roll(seed % WIDTH)
    return total


class Valuation:
    """The sketch is linear, so a source's own is the change that its gradient makes to it."""

    def __init__(self, sources: Sequence[str], settling: Settling) -> None:
        self.sources, self._settling = sources, settling
        self.rounds: list[list[float]] = []  # each source's credit, in the steps that had an update
        self._sketches = torch.zeros(len(sources), WIDTH, dtype=torch.float64)

    def start(self, run: Run) -> None:
        self._weights = run.policy.trainable

    def split(self, groups: Sequence[Group]) -> Iterator[Sequence[int]]:
        before = self._gradient()
        for source, share in group_by(range(len(groups)), lambda n: groups[n].task.source).items():
            yield share
            after = self._gradient()
            if source in self.sources:  # a method may also train on tasks of its own making
                self._sketches[self.sources.index(source)] += after - before
            before = after

    def observe(self, step: Step) -> dict[str, float]:
        if not self._sketches.any():
            return {}
        self.rounds.append(cosine_credit(self._sketches.numpy()).tolist())
        self._sketches.zero_()
        return {f"credit_{s}": c for s, c in zip(self.sources, self.rounds[-1], strict=True)}

    @property
    def p_value(self) -> float | None:
        """None while there are too few rounds for the test."""
        window = self._settling.window
        is_enough = len(self.rounds) - window > len(self.sources)
        return shift_p_value(self.rounds, window) if is_enough else None

    def stop(self) -> Stop | None:
        is_settled = (self.p_value or 0) > self._settling.p_value
        return Stop("the credit has settled") if is_settled else None

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rounds = state["rounds"]

    def _gradient(self) -> Tensor:
        return sketch({name: weight.grad for name, weight in self._weights.items()})
