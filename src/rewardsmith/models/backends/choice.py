"""What a backend does, and which one a model gets."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from torch import Tensor

from rewardsmith.core.records import TokenIds
from rewardsmith.core.sampling import Reading
from rewardsmith.models.backends.cpu.backend import CpuBackend
from rewardsmith.models.backends.cpu.recurrent import cpu_recurrence_of
from rewardsmith.models.backends.horizon import LengthLimited
from rewardsmith.models.backends.packed.backend import PackedBackend
from rewardsmith.models.backends.packed.mixers import intercept_mixers
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.backends.packed.recognition import forget_parts
from rewardsmith.models.backends.packed.recurrent import recurrence_of
from rewardsmith.models.backends.plain import PlainBackend
from rewardsmith.models.backends.trial import Verdict, try_packing
from rewardsmith.models.draws import Draws
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import base_of
from rewardsmith.models.logprobs import Head
from rewardsmith.models.mixture import Mixture
from rewardsmith.models.packing import Written
from rewardsmith.models.settings import ModelSettings
from rewardsmith.models.slices import is_slice
from rewardsmith.models.towers import Towers

logger = logging.getLogger(__name__)

_VERDICT = "_rewardsmith_verdict"


class Backend(Protocol):
    """One way to run a model. Its methods work inside `active`."""

    def active(self) -> AbstractContextManager[None]: ...

    def with_prefix_cache(self) -> "Backend":
        """A backend like this one that keeps what it computes without gradient, for later calls."""

    def generate(self, draws: Draws) -> None:
        """Feed `draws` with logits until every row is finished."""

    def read(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        """[response tokens, readings], one rollout after another."""

    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        """For each sequence, the last layer's state at each token."""

    def head(self) -> Head:
        """What makes logits of those states, with the weights as they are now."""

    def next_logits(self, prefixes: Sequence[TokenIds]) -> Tensor:
        """[prefixes, vocabulary]"""


def choose_backend(
    model: Any,
    hardware: Hardware,
    settings: ModelSettings,
    usage: Counter[str],
    mixture: Mixture,
    towers: Towers,
) -> Backend:
    base = base_of(model)
    plain = PlainBackend(base, hardware, usage, mixture, towers)
    if not settings.fast or (verdict := _verdict(base, hardware)).obstacle:
        return plain
    fused = settings.fused and not any(map(is_slice, base.parameters()))
    kind = CpuBackend if fused and hardware.device.type == "cpu" else PackedBackend
    recurrence = cpu_recurrence_of if kind is CpuBackend else recurrence_of
    hybrid = recurrence if intercept_mixers(base) else None
    packed = kind(Network(base, hardware, usage, fused, mixture, towers, verdict.scaling, hybrid))
    return packed if verdict.horizon == math.inf else LengthLimited(packed, plain, verdict.horizon)


def switches_paths(model: Any) -> bool:
    """Whether a model that has been tried takes the plain path for long sequences only."""
    verdict = vars(base_of(model)).get(_VERDICT)
    return bool(verdict and not verdict.obstacle and verdict.horizon < math.inf)


def forget_verdict(model: Any) -> None:
    """For a model that may have been changed since it was last tried."""
    vars(base_of(model)).pop(_VERDICT, None)
    forget_parts(model)


def _verdict(model: Any, hardware: Hardware) -> Verdict:
    """The trial's result. It is kept on the model, as a sharded or empty copy cannot be tried."""
    if _VERDICT not in vars(model):
        vars(model)[_VERDICT] = found = try_packing(model, hardware)
        if found.obstacle:
            logger.warning("Taking the slower plain path, because %s.", found.obstacle)
        elif found.horizon < math.inf:
            logger.info("Sequences of over %d tokens take the slower plain path.", found.horizon)
    verdict: Verdict = vars(model)[_VERDICT]
    return verdict
