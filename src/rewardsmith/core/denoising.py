"""What the torch-free layers may ask of a diffusion model, and of a reward that has gradients."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from rewardsmith.core.records import Rollout, Task
from rewardsmith.core.sampling import DENOISING, EXACT_KL, PICTURES, Model, Query
from rewardsmith.core.traits import Traits

# From tasks and a tensor of their pictures, a tensor of rewards that has a gradient. Pictures are
# [count, 3, height, width] from 0 to 1; clips are [count, frames, 3, height, width].
PixelValues = Callable[[Sequence[Task], Any], Any]


@runtime_checkable
class HasGradients(Protocol):
    """A reward for pictures declares its gradients by having this method."""

    def values(self, tasks: Sequence[Task], pixels: Any) -> Any:
        """See `PixelValues`. They are its scores, or rise with them."""


@dataclass(frozen=True, slots=True)
class Advance:
    """A query's denoising, from where `after` left off until `until` of its steps are done."""

    query: Query
    until: int
    after: Rollout | None = None


@dataclass(frozen=True, slots=True)
class Ascent:
    """Nesterov's method on a picture's starting noise, as ReNO has it."""

    iterations: int
    rate: float
    momentum: float
    max_grad_norm: float
    prior: float  # the weight of the log-density of the noise's norm


class Denoiser(Model):
    """A model that refines a whole response in steps."""

    @abstractmethod
    def steps_of(self, query: Query) -> int:
        """How many steps its response takes."""

    @abstractmethod
    def advance(self, asks: Sequence[Advance]) -> list[Rollout]:
        """A rollout for each. An unfinished one holds the best guess so far, with reason "stop"."""

    def respond(self, queries: Sequence[Query]) -> list[Rollout]:
        return self.advance([Advance(query, self.steps_of(query)) for query in queries])


class ImageDenoiser(Denoiser):
    """A diffusion model whose response is a picture or a clip, in `Rollout.output`."""

    traits = Traits(provides=[DENOISING, PICTURES, EXACT_KL])

    @abstractmethod
    def ascend(
        self, asks: Sequence[tuple[Task, Query]], values: PixelValues, ascent: Ascent
    ) -> list[Rollout]:
        """For each query, the best picture on the way up the reward's gradient in the noise."""
