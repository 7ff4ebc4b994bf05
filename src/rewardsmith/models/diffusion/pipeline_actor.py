"""A diffusers pipeline as an actor. Each denoising step is one decision."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from rewardsmith.core.content import Media
from rewardsmith.core.denoising import Advance, Ascent, ImageDenoiser, PixelValues
from rewardsmith.core.grouping import batches, map_in_order
from rewardsmith.core.pictures import picture_of, rollout_of_picture
from rewardsmith.core.records import Prompt, Rollout, Task
from rewardsmith.core.sampling import Query, Reading
from rewardsmith.models.adapters import has_adapter
from rewardsmith.models.diffusion.actor import DenoisingActor, Piece
from rewardsmith.models.diffusion.pipelines import Caption, Condition, Family
from rewardsmith.models.diffusion.schedules import Noised
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.seeding import generator_of
from rewardsmith.models.settings import DiffusionSettings, ModelSettings

STEPS, TRAINING_STEPS = 40, 10
_POSITIONS_PER_TOKEN = 16  # of a latent, as `micro_batch_tokens` counts them


@dataclass(frozen=True)
class Trajectory:
    caption: Caption
    latents: Tensor  # before each step and after the last; without noise, only the latter
    steps: int  # that are done
    seed: int | None = None  # if it has been renoised: of the level and the noise


def training_steps(settings: ModelSettings) -> int:
    options = settings.diffusion or DiffusionSettings()
    return options.training_steps or options.steps or TRAINING_STEPS


class PipelineActor(DenoisingActor, ImageDenoiser):
    """Training samples with a few noisy steps. `deployed()` takes more steps, without noise."""

    def __init__(
        self, model: Any, family: Family, hardware: Hardware, settings: ModelSettings
    ) -> None:
        """`model` is the component that trains, with any adapter around it."""
        super().__init__(model, hardware, settings)
        options, self.family = self.options, family
        self.schedule = family.schedule(training_steps(settings))
        self.noise = self.schedule.usual_noise if options.noise is None else options.noise
        self._tokens = max(1, family.positions // _POSITIONS_PER_TOKEN) * (1 + family.is_guided)

    def deployed(self) -> Self:
        twin = copy.copy(self)
        twin.schedule, twin.noise = self.family.schedule(self.options.steps or STEPS), 0.0
        return twin

    @property
    def takes_temperature(self) -> bool:
        return False

    def steps_of(self, query: Query) -> int:
        return len(self.schedule.timesteps)

    def advance(self, asks: Sequence[Advance]) -> list[Rollout]:
        budget = self.hardware.prefill_tokens
        alike = batches(range(len(asks)), lambda n: _steps(asks[n]), lambda _: self._tokens, budget)
        with torch.no_grad(), self._active():
            return map_in_order(self._draw, asks, alike)

    def ascend(
        self, asks: Sequence[tuple[Task, Query]], values: PixelValues, ascent: Ascent
    ) -> list[Rollout]:
        cost, budget = self._tokens * len(self.schedule.timesteps), self.hardware.micro_batch_tokens
        with self.differentiable():
            chunks = batches(asks, lambda _: 0, lambda _: cost, budget)
            return [rollout for chunk in chunks for rollout in self._ascend(chunk, values, ascent)]

    def given(self, prompt: Prompt, picture: Media) -> Rollout:
        """The rollout of a picture that it did not draw, which can be read once it is renoised."""
        with torch.no_grad():
            trace = Trajectory(self.family.caption(prompt), self.family.encode(picture), 0)
        return Rollout(repr(picture), (), (0,), (True,), policy_version=self.version, trace=trace)

    def renoised(self, rollout: Rollout, seed: int, length: int) -> Rollout:
        """It has one decision, whose "log-prob" is −½ of the mean squared error."""
        only_first = (any(rollout.trainable), *[False] * (rollout.length - 1))
        trace = replace(rollout.trace, seed=seed)
        return replace(rollout, trainable=only_first, logprobs=(), trace=trace)

    def restored(self, rollouts: Sequence[Rollout], times: Tensor, seeds: Sequence[int]) -> Tensor:
        """The pixels that one step makes of each picture, once it is noised to its time."""
        traces = [rollout.trace for rollout in rollouts]
        noised = self._noised(traces, times, [*map(generator_of, seeds)])
        output = self._predict(noised.latents, noised.timesteps, self._unguided(traces))
        return self._pixels(self.schedule.clean(noised.latents, output, noised.timesteps))

    @property
    def pictures_per_pass(self) -> int:
        """How many fit in a micro-batch, with a gradient."""
        return max(1, self.hardware.micro_batch_tokens // self._tokens)

    def save(self, folder: Path, assembled: Any = None) -> None:
        pipeline, part = self.family.pipeline, self.family.trains
        if not has_adapter(self.model):
            pipeline.save_pretrained(folder)
            return
        self.model.save_pretrained(folder, save_embedding_layers=False)
        if part != "controlnet" and hasattr(pipeline, "save_lora_weights"):
            from peft import get_peft_model_state_dict

            layers = get_peft_model_state_dict(self.model, save_embedding_layers=False)
            named = {name.removeprefix("base_model.model."): t for name, t in layers.items()}
            config = self.model.active_peft_config.to_dict()
            pipeline.save_lora_weights(
                folder, **{f"{part}_lora_layers": named, f"{part}_lora_adapter_metadata": config}
            )

    def _draw(self, asks: Sequence[Advance]) -> list[Rollout]:
        """For asks that take the same steps."""
        schedule, device, steps = self.schedule, self.hardware.device, _steps(asks[0])
        captions = [self.family.caption(ask.query.prompt) for ask in asks]
        condition = self.family.condition(captions)
        generators = [generator_of(ask.query.seed) for ask in asks]
        latents, logprobs = [self._randn(generators)], []
        shocks = self._randn(generators, len(schedule.timesteps)) if self.noise else None
        if steps.start:
            latents = [torch.stack([ask.after.trace.latents[-1] for ask in asks if ask.after])]
        for step in steps:
            now, index = latents[-1], torch.full([len(asks)], step, device=device)
            output = self._predict(now, schedule.timesteps[index], condition)
            action = schedule.step(now, output, index, self.noise)
            if shocks is None:
                latents = [action.mean]
            else:
                latents.append(action.mean + action.std * shocks[:, step])
                logprobs.append(action.logprob(latents[-1]))
        self.usage["sampled"] += len(asks) * len(steps)
        traces = [
            Trajectory(caption, own, steps.stop)
            for caption, own in zip(captions, torch.stack(latents, 1), strict=True)
        ]
        if steps.stop < len(schedule.timesteps):
            guesses = self._rollouts(traces, schedule.clean(now, output, schedule.timesteps[index]))
            return [replace(guess, stop_reason="stop") for guess in guesses]
        is_read = logprobs and not steps.start
        return self._rollouts(traces, latents[-1], torch.stack(logprobs, 1) if is_read else None)

    def _rollouts(
        self, traces: Sequence[Trajectory], shown: Tensor, logprobs: Tensor | None = None
    ) -> list[Rollout]:
        pieces = shown.split(self.pictures_per_pass)  # a decoder takes more memory than a denoiser
        pixels = torch.cat([(self._pixels(piece) * 255).round().byte() for piece in pieces])
        arrays, count = pixels.movedim(-3, -1).cpu().numpy(), len(self.schedule.timesteps)
        trainable, rows = (True,) * count, [()] * len(traces)
        if logprobs is not None:  # a step without noise, such as DDIM's last, is no decision
            trainable = tuple(logprobs[0].isfinite().tolist())
            rows = [*map(tuple, logprobs.nan_to_num(0, 0, 0).tolist())]
        return [
            replace(
                rollout_of_picture(picture_of(array)),
                token_ids=tuple(range(count)),
                trainable=trainable,
                logprobs=row,
                policy_version=self.version,
                trace=trace,
            )
            for array, row, trace in zip(arrays, rows, traces, strict=True)
        ]

    def _pieces(
        self, rollouts: Sequence[Rollout], temperature: float, readings: Sequence[Reading]
    ) -> list[Piece]:
        traces: list[Trajectory] = [rollout.trace for rollout in rollouts]
        decisions = [
            (row, step)
            for row, rollout in enumerate(rollouts)
            for step, trains in enumerate(rollout.trainable)
            if trains
        ]
        budget, pieces = self.hardware.micro_batch_tokens, []
        for batch in batches(
            decisions, lambda at: traces[at[0]].seed is None, lambda _: self._tokens, budget
        ):
            rows, steps = map(list, zip(*batch, strict=True))
            own = [traces[row] for row in rows]
            read = partial(self._read_steps, own, steps, readings)
            is_renoised = own[0].seed is not None
            pieces.append(
                Piece(rows, steps, partial(self._read_error, own) if is_renoised else read)
            )
        return pieces

    def _read_steps(
        self, traces: Sequence[Trajectory], steps: Sequence[int], readings: Sequence[Reading]
    ) -> Tensor:
        pairs = [trace.latents[step : step + 2] for trace, step in zip(traces, steps, strict=True)]
        now, then = torch.stack(pairs, 1)
        index = torch.tensor(steps, device=self.hardware.device)
        inputs = self.schedule.timesteps[index], self.family.condition([t.caption for t in traces])
        if "kl" in readings:  # first, since the two share their modules
            assert self._reference
            with torch.no_grad(), self._reference._active():
                theirs = self.schedule.step(now, self._predict(now, *inputs), index, self.noise)
        action = self.schedule.step(now, self._predict(now, *inputs), index, self.noise)
        return torch.stack(
            [action.kl(theirs.mean) if each == "kl" else action.logprob(then) for each in readings]
        )

    def _read_error(self, traces: Sequence[Trajectory]) -> Tensor:
        generators = [generator_of(trace.seed or 0) for trace in traces]
        times = torch.cat([torch.rand(1, generator=each) for each in generators])
        noised = self._noised(traces, times, generators)
        output = self._predict(noised.latents, noised.timesteps, self._unguided(traces))
        return -(output - noised.target).square().flatten(1).mean(1)[None] / 2

    def _ascend(
        self, asks: Sequence[tuple[Task, Query]], values: PixelValues, ascent: Ascent
    ) -> list[Rollout]:
        """Maximises reward + prior·((d − 1)·log‖z‖ − ‖z‖²/2) in the noise z, of size d."""
        tasks, steps = [task for task, _ in asks], len(self.schedule.timesteps)
        captions = [self.family.caption(query.prompt) for _, query in asks]
        condition = self.family.condition(captions)
        noise = self._randn([generator_of(query.seed) for _, query in asks]).requires_grad_()
        optimizer = torch.optim.SGD(
            [noise], ascent.rate, ascent.momentum, nesterov=ascent.momentum > 0, maximize=True
        )
        best, best_rewards = torch.zeros_like(noise), noise.new_full([len(asks)], -torch.inf)
        for _ in range(ascent.iterations):
            latents = noise
            for step in range(steps):
                index = torch.full([len(asks)], step, device=noise.device)
                output = self._predict(latents, self.schedule.timesteps[index], condition)
                latents = self.schedule.step(latents, output, index, 0.0).mean
            rewards = values(tasks, self._pixels(latents)).to(noise)
            is_better = rewards > best_rewards
            best[is_better] = latents.detach()[is_better]
            best_rewards[is_better] = rewards.detach()[is_better]
            norms = noise.flatten(1).norm(dim=1)
            density = (noise[0].numel() - 1) * norms.log() - norms.square() / 2
            [gradient] = torch.autograd.grad((rewards + ascent.prior * density).sum(), noise)
            noise.grad = gradient.renorm(2, 0, ascent.max_grad_norm)  # of each picture by itself
            optimizer.step()
        self.usage["sampled"] += len(asks) * steps * ascent.iterations
        traces = [Trajectory(c, own[None], steps) for c, own in zip(captions, best, strict=True)]
        with torch.no_grad():
            return self._rollouts(traces, best)

    def _noised(
        self, traces: Sequence[Trajectory], times: Tensor, generators: Sequence[torch.Generator]
    ) -> Noised:
        clean = torch.stack([trace.latents[-1] for trace in traces])
        return self.schedule.noised(clean, self._randn(generators), times.to(clean.device))

    def _unguided(self, traces: Sequence[Trajectory]) -> Condition:
        """A denoising loss is about the conditional model alone."""
        return self.family.condition([trace.caption for trace in traces], guided=False)

    def _predict(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        with self.hardware.autocast():
            return self.family.predict(latents, timesteps, condition)

    def _pixels(self, latents: Tensor) -> Tensor:
        """The decoded latents, from 0 to 1, in three channels."""
        pixels = (self.family.decode(latents) / 2 + 0.5).clamp(0, 1)
        return pixels.expand(*pixels.shape[:-3], 3, -1, -1)

    def _randn(self, generators: Sequence[torch.Generator], *leading: int) -> Tensor:
        shape = *leading, *self.family.shape
        draws = [torch.randn(shape, generator=generator) for generator in generators]
        return torch.stack(draws).to(self.hardware.device)


def _steps(ask: Advance) -> range:
    return range(ask.after.trace.steps if ask.after else 0, ask.until)
