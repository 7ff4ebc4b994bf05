"""The maths of a denoising step. With noise, it is an action drawn from a Gaussian.

Tensors have a batch axis first. `steps` holds the number of each row's step, counted from 0.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from diffusers import DDIMScheduler
from torch import Tensor

from rewardsmith.core.errors import InputError


class Gaussian(NamedTuple):
    """Its log-prob and KL are means over a latent's dimensions, so they do not grow with it."""

    mean: Tensor
    std: Tensor

    def logprob(self, value: Tensor) -> Tensor:
        density = -((value - self.mean) / self.std).square() / 2 - self.std.log()
        return density.flatten(1).mean(1) - math.log(2 * math.pi) / 2

    def kl(self, other_mean: Tensor) -> Tensor:
        """The KL to a Gaussian with the same standard deviation."""
        return ((self.mean - other_mean) / self.std).square().flatten(1).mean(1) / 2


class Noised(NamedTuple):
    latents: Tensor
    timesteps: Tensor
    target: Tensor  # what a perfect denoiser would output


class Schedule(ABC):
    usual_noise: ClassVar[float]
    timesteps: Tensor  # [steps], as the denoiser takes them

    @abstractmethod
    def step(self, latents: Tensor, output: Tensor, steps: Tensor, noise: float) -> Gaussian:
        """Where the latents go next, given the denoiser's output."""

    @abstractmethod
    def clean(self, latents: Tensor, output: Tensor, timesteps: Tensor) -> Tensor:
        """The denoiser's guess at the finished latents."""

    @abstractmethod
    def noised(self, clean: Tensor, noise: Tensor, times: Tensor) -> Noised:
        """The forward process, at times from 0 (clean) to 1."""


class Flow(Schedule):
    """x_t = (1 − t)·x + t·ε, and the denoiser outputs the velocity v = ε − x.

    Without noise a step is Euler's. With it, it follows the SDE that has the same marginals
    (Liu et al. 2025, Flow-GRPO): N(x − h·(v + s²·(x + (1 − t)·v) / 2t), s²·h), where h is the
    step's size and s = noise·√(t / (1 − t)).
    """

    usual_noise = 0.7

    def __init__(self, scheduler: Any, device: torch.device) -> None:
        """`scheduler` has had its timesteps set."""
        self.timesteps = scheduler.timesteps.to(device)
        self._times = scheduler.sigmas.float().to(device)
        self._scale: int = scheduler.config.num_train_timesteps

    def step(self, latents: Tensor, output: Tensor, steps: Tensor, noise: float) -> Gaussian:
        now, then = (_per_row(self._times[each], latents) for each in (steps, steps + 1))
        # At the first step t is 1 or nearly, where s has no bound, so the next time stands in.
        variance = noise**2 * now / (1 - torch.where(_per_row(steps, latents) == 0, then, now))
        drift = output + variance * (latents + (1 - now) * output) / (2 * now)
        return Gaussian(latents - (now - then) * drift, (variance * (now - then)).sqrt())

    def clean(self, latents: Tensor, output: Tensor, timesteps: Tensor) -> Tensor:
        return latents - _per_row(timesteps / self._scale, latents) * output

    def noised(self, clean: Tensor, noise: Tensor, times: Tensor) -> Noised:
        latents = clean.lerp(noise, _per_row(times, clean))
        return Noised(latents, times * self._scale, noise - clean)


class Ddim(Schedule):
    """x_t = √ᾱ·x + √(1 − ᾱ)·ε. The noise is DDIM's η, and at 1 a step is DDPM's."""

    usual_noise = 1.0

    def __init__(self, scheduler: Any, steps: int, device: torch.device) -> None:
        if scheduler.config.get("thresholding"):
            raise InputError("a scheduler with dynamic thresholding is not supported")
        try:
            ddim = DDIMScheduler.from_config(scheduler.config)
        except NotImplementedError as error:  # a schedule of betas
            raise InputError(f"DDIM cannot take this model's steps: {error}") from error
        # A scheduler that has no such option, such as Euler's, does not clip.
        self._bound = ddim.config.clip_sample_range if scheduler.config.get("clip_sample") else None
        self._predicts: str = ddim.config.prediction_type
        if steps > len(ddim.alphas_cumprod):
            raise InputError(f"this model has only {len(ddim.alphas_cumprod)} denoising steps")
        ddim.set_timesteps(steps)
        self.timesteps, self._alphas = ddim.timesteps.to(device), ddim.alphas_cumprod.to(device)
        last = ddim.final_alpha_cumprod.to(device)[None]
        self._following = torch.cat([self._alphas[self.timesteps[1:]], last])

    def step(self, latents: Tensor, output: Tensor, steps: Tensor, noise: float) -> Gaussian:
        timesteps = self.timesteps[steps]
        now, then = (
            _per_row(a, latents) for a in (self._alphas[timesteps], self._following[steps])
        )
        clean = self.clean(latents, output, timesteps)
        epsilon = (latents - now.sqrt() * clean) / (1 - now).sqrt()
        variance = noise**2 * (1 - then) / (1 - now) * (1 - now / then)
        mean = then.sqrt() * clean + (1 - then - variance).clamp(min=0).sqrt() * epsilon
        return Gaussian(mean, variance.sqrt())

    def clean(self, latents: Tensor, output: Tensor, timesteps: Tensor) -> Tensor:
        alpha, clean = _per_row(self._alphas[timesteps], latents), output
        if self._predicts == "epsilon":
            clean = (latents - (1 - alpha).sqrt() * output) / alpha.sqrt()
        elif self._predicts == "v_prediction":
            clean = alpha.sqrt() * latents - (1 - alpha).sqrt() * output
        return clean.clamp(-self._bound, self._bound) if self._bound else clean

    def noised(self, clean: Tensor, noise: Tensor, times: Tensor) -> Noised:
        timesteps = (times * len(self._alphas)).long().clamp(max=len(self._alphas) - 1)
        alpha = _per_row(self._alphas[timesteps], clean)
        signal, spread = alpha.sqrt(), (1 - alpha).sqrt()
        targets = {
            "epsilon": noise,
            "sample": clean,
            "v_prediction": signal * noise - spread * clean,
        }
        return Noised(signal * clean + spread * noise, timesteps, targets[self._predicts])


def schedule_of(scheduler: Any, steps: int, device: torch.device, **grid: Any) -> Schedule:
    """On the times of a pipeline's own scheduler. `grid` goes to a flow's `set_timesteps`."""
    name, config = type(scheduler).__name__, scheduler.config
    if name == "FlowMatchEulerDiscreteScheduler" or config.get("use_flow_sigmas"):
        own = type(scheduler).from_config(config)
        own.set_timesteps(steps, **grid)
        return Flow(own, device)
    if not hasattr(scheduler, "alphas_cumprod") or name in ("LCMScheduler", "TCDScheduler"):
        raise InputError(f"the steps of a {name} are neither a flow's nor DDIM's")
    return Ddim(scheduler, steps, device)


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 1))
