"""What the CPU backend changes in the packed one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from rewardsmith.core.records import TokenIds
from rewardsmith.models.backends.cpu.decoding import CpuRunner
from rewardsmith.models.backends.cpu.experts import fused_experts
from rewardsmith.models.backends.cpu.library import library
from rewardsmith.models.backends.cpu.tape import Tape
from rewardsmith.models.backends.cpu.tree import KernelTreeLayout
from rewardsmith.models.backends.packed.backend import PackedBackend
from rewardsmith.models.backends.packed.head import SavedLogits
from rewardsmith.models.backends.packed.tree import TreeLayout
from rewardsmith.models.layers import replaced
from rewardsmith.models.packing import Packing, Written, model_input

_REPLAYED_BATCHES = 4  # micro-batches in one pass off the tape, which holds a block at a time


@dataclass(frozen=True)
class CpuBackend(PackedBackend):
    """Adds C kernels and a tape.

    A GPU needs no tape: its forward pass costs little beside decoding, and its memory is scarce.
    """

    tape: Tape | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        with super().active(), replaced(fused_experts(self.network)):
            yield

    def with_tape(self) -> Self:
        """A backend like this one whose gradients reuse the activations of its sampling."""
        if self.tape:
            return self
        self._own_tape.rewind()
        taping = replace(self, tape=self._own_tape, runner=None)  # what is cached is on no tape
        return taping.with_prefix_cache() if self.runner else taping

    def gradient_tokens(self, rollouts: Sequence[Written]) -> int:
        """How many tokens a pass takes. Each pass repeats the prefix that its prompts share."""
        is_light = self.tape and self.tape.replays_by_block([*map(model_input, rollouts)])
        return self.network.hardware.micro_batch_tokens * (_REPLAYED_BATCHES if is_light else 1)

    @cached_property
    def _own_tape(self) -> Tape:
        return Tape(self.network.model, self.network.hardware)

    def _new_runner(self) -> CpuRunner:
        return CpuRunner(self.network, self.resident, self.tape)

    def _tree_layout(self, packing: Packing) -> TreeLayout:
        kernels = library()
        return KernelTreeLayout(packing, kernels) if kernels else super()._tree_layout(packing)

    def _saved_logits(self, rollouts: Sequence[Written]) -> SavedLogits | None:
        return self.tape.take_logits(rollouts) if self.tape else None

    def _forward_pass(
        self, packing: Packing, sequences: Sequence[TokenIds]
    ) -> AbstractContextManager[None]:
        replay = self.tape.replaying(packing, sequences) if self.tape else None
        return replay or super()._forward_pass(packing, sequences)
