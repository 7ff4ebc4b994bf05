"""Compares the rollouts that vLLM sampled with the policy that it is supposed to hold."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rewardsmith.core.records import Rollout
from rewardsmith.core.sampling import Reading
from rewardsmith.models.policy import Policy
from rewardsmith.models.slices import local_part

_STANDARD_ERRORS = 5
_CLEAR_GAP = 0.3  # in log-probs: well above any rounding


def gap(policy: Policy, rollouts: Sequence[Rollout], temperature: float) -> float:
    """The mean distance between the reported log-probs and the policy's."""
    reported = torch.tensor([value for rollout in rollouts for value in rollout.logprobs])
    distances = (_read(policy, rollouts, temperature, "logprob") - reported).abs()
    return float(distances.sum() / max(len(distances), 1))


def mismatch(
    policy: Policy, rollouts: Sequence[Rollout], temperature: float, tolerance: float
) -> str | None:
    """What is wrong with the sampler of these rollouts, in words that follow its name."""
    found = gap(policy, rollouts, temperature)
    if temperature != 1 and gap(policy, rollouts, 1) < min(found, tolerance):
        return (
            f"gives log-probs at temperature 1, not {temperature:g}. Start it with "
            "--logprobs-mode processed_logprobs, or set sampling.temperature=1"
        )
    if not found <= tolerance:
        return (
            f"gives log-probs that differ from the trainer's by {found:.2g} on average, which is "
            "over the tolerance. It may hold another model, or one that is quantized differently"
        )
    # Raw log-probs show no truncation, but the tokens do: −log π averages to the entropy.
    logprobs, entropy = (_read(policy, rollouts, temperature, r) for r in ("logprob", "entropy"))
    excess = -logprobs - entropy
    by_chance = _STANDARD_ERRORS * math.sqrt(excess.square().sum())
    if abs(excess.sum()) > max(by_chance, tolerance * len(excess)):
        return (
            f"draws tokens with a mean surprise of {-logprobs.mean():.2f}, where the entropy is "
            f"{entropy.mean():.2f}. It must be ignoring temperature, top_k, top_p or a penalty: "
            "start it with --generation-config vllm"
        )
    return None


def perturbed(policy: Policy, rollouts: Sequence[Rollout], temperature: float) -> Policy:
    """A copy with enough noise in its weights to be told from the policy by these rollouts."""
    twin, noise = policy.frozen(), torch.Generator(policy.hardware.device).manual_seed(0)
    for size in (0.001 * 2**doublings for doublings in range(10)):
        for weight in (twin.frozen_weights or {}).values():
            own = local_part(weight)
            own += torch.empty_like(own).normal_(std=size, generator=noise)
        if gap(twin, rollouts, temperature) > _CLEAR_GAP:
            break
    return twin


def _read(
    policy: Policy, rollouts: Sequence[Rollout], temperature: float, reading: Reading
) -> Tensor:
    table = policy.readings(rollouts, temperature, [reading])[0].cpu()
    lengths = torch.tensor([rollout.length for rollout in rollouts])
    return table[torch.arange(table.shape[1]) < lengths[:, None]]
