"""Checks on the weights alone: how far they moved, and whether the saved model is a checkpoint."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from rewardsmith.core.errors import InputError, describe
from rewardsmith.pipelines.verification.logged_run import LoggedRun, Weights
from rewardsmith.pipelines.verification.result import DISTANCE, SAVED, Check, Span
from rewardsmith.runs.folder import read_record
from rewardsmith.training.watching.updates import weight_sample

_SLACK = 1.05


def adam_limits(betas: tuple[float, float], updates: int) -> list[float]:
    """For each update, the most that Adam can move a weight, in units of the learning rate.

    By Cauchy–Schwarz, |m̂ / √v̂| ≤ (1 − β₁)/(1 − β₁ᵗ) · √((1 − β₂ᵗ)/(1 − β₂) · Σ_{k<t} (β₁²/β₂)ᵏ).
    A weight that had no gradient has taken fewer updates, so each is the largest so far.
    """
    first, second = betas
    if first**2 >= second:
        return [math.inf] * updates
    ratio = first**2 / second

    def limit(t: int) -> float:
        total = (1 - second**t) / (1 - second) * (1 - ratio**t) / (1 - ratio)
        return (1 - first) / (1 - first**t) * math.sqrt(total)

    return [*accumulate(map(limit, range(1, updates + 1)), max)]


def check_distances(run: LoggedRun) -> Check:
    """No weight can move further than AdamW takes it, between checkpoints or within a step."""
    for step in sorted(run.samples.keys() & run.checkpoints.keys()):
        if not torch.equal(weight_sample(run.weights(step)), run.samples[step]):
            sentence = f"the checkpoint of step {step} lacks the weights that the step logged."
            return Check(DISTANCE, "failed", sentence)
    if run.settings.optimizer.name != "adamw":
        return Check(DISTANCE, "passed", "the checkpoints have the weights that were logged.")
    longest, span = max(_strides(run))
    figures = {"longest_stride": longest} if math.isfinite(longest) else {}
    if longest <= _SLACK:
        sentence = f"no weight moved more than {longest:.0%} of what AdamW allows."
        return Check(DISTANCE, "passed", sentence, figures)
    sentence = f"in {span}, a weight jumped {longest:.1f} times as far as AdamW can move it"
    if run.doubt:
        return Check(DISTANCE, "undecided", f"{sentence}, but {run.doubt}.", figures)
    return Check(DISTANCE, "failed", f"{sentence}.", figures)


def check_saved_model(run: LoggedRun, scratch: Path) -> Check:
    """Saves the checkpoint as the run would have, and compares the tensors."""
    is_finished = run.folder.summary.is_file()
    best = read_record(run.folder.summary).get("best_step") if is_finished else None
    step = best if best in [*run.checkpoints] else max(run.checkpoints)
    theirs = _tensors_in(run.folder.model)
    with TemporaryDirectory(dir=scratch) as folder:
        run.policy_at(step).save(Path(folder))
        ours = _tensors_in(Path(folder))
        if ours.keys() != theirs.keys():
            return Check(SAVED, "undecided", "its tensors have other names than the checkpoint's.")
        differing = sum(not _is_same(ours[name], theirs[name]) for name in ours)
    if not differing:
        return Check(SAVED, "passed", f"it has the weights of step {step}.")
    sentence = f"{differing} of its {len(ours)} tensors are not those of step {step}"
    if is_finished:
        return Check(SAVED, "failed", f"{sentence}.")
    return Check(SAVED, "undecided", f"{sentence}, but the run has gone on since it was saved.")


def _strides(run: LoggedRun) -> Iterator[tuple[float, Span]]:
    """For each span and each logged step, the largest move of a weight over what is possible."""
    optimizer, count, last = run.settings.optimizer, run.settings.updates.count, run.spans[-1].after
    limits = adam_limits(optimizer.betas, count * last)

    def stride(span: Span, before: Weights, after: Weights) -> tuple[float, Span]:
        rates = {step: count * run.rates.get(step, 0.0) for step in span.steps}
        reach = sum(rate * limits[count * step - 1] for step, rate in rates.items() if rate)
        # Decay and rounding both move a weight in proportion to its size.
        shrinking = optimizer.weight_decay * sum(rates.values()) + 2e-7 * count * len(rates)
        shares = (
            (after[name] - weight).abs() / (reach + shrinking * (weight.abs() + reach) + 1e-30)
            for name, weight in before.items()
        )
        return max(float(each.nan_to_num(math.inf).max()) for each in shares), span

    for span in run.spans:
        yield stride(span, *map(run.weights, span))
    for pair in pairwise(step for step in run.samples if step <= last):
        if len({run.samples[step].shape for step in pair}) > 1:
            raise InputError(f"{run.folder.updates.path} is damaged in step {pair[1]}")
        yield stride(Span(*pair), *({"": run.samples[step]} for step in pair))


def _tensors_in(folder: Path) -> dict[tuple[Path, str], Tensor]:
    try:
        files = {path: load_file(path) for path in folder.rglob("*.safetensors")}
    except (OSError, SafetensorError) as error:
        raise InputError(f"a file in {folder} is damaged: {describe(error)}") from error
    return {
        (path.parent.relative_to(folder), name): tensor
        for path, tensors in files.items()
        for name, tensor in tensors.items()
    }


def _is_same(ours: Tensor, theirs: Tensor) -> bool:
    """Frozen weights are saved in the precision of the machine."""
    if ours.dtype != theirs.dtype:
        ours, theirs = ours.bfloat16(), theirs.bfloat16()
    return torch.equal(ours, theirs)
