"""A language model's logits as action values: Q(s, a) = α·(ℓ_a − max ℓ) + V(s).

So softmax(Q/α) is the model's own policy. Yu et al. (2024), "B-Coder: Value-Based Deep
Reinforcement Learning for Program Synthesis".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import is_url
from rewardsmith.core.records import Group, Rollout, Score, Task, TokenIds
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Continuation
from rewardsmith.core.settings import Part
from rewardsmith.models.logprobs import slice_size
from rewardsmith.models.packing import Written, model_input
from rewardsmith.models.policy import Policy
from rewardsmith.reward_models.heads import blank_head, load_heads
from rewardsmith.runs.lineage import Lineage

VALUE_HEADS = "value_heads.safetensors"  # in the run's folder

_HIDDEN = 128


class ValueHeads(nn.Module):
    """V(s) is `base` on the starting model's state, plus `residual` on the trained model's."""

    alpha: Tensor
    gamma: Tensor

    def __init__(self, policy: Policy, alpha: float = 1.0, gamma: float = 1.0) -> None:
        super().__init__()
        width = policy.model.get_output_embeddings().weight.shape[1]
        self.base, self.residual = _head(width), _head(width)
        self.register_buffer("alpha", torch.tensor(alpha))
        self.register_buffer("gamma", torch.tensor(gamma))
        self.to(policy.hardware.device)

    def forward(self, base: Tensor, states: Tensor) -> Tensor:
        """V, given `base`'s output. It is capped softly at 1, which caps Q too."""
        return 1 - softplus(-(base + self.residual(states)))


@dataclass(frozen=True)
class Transitions:
    """What two models make of some responses, with a row for each token of each in turn."""

    start_states: Tensor  # the starting model's, before the token
    states: Tensor  # the trained model's
    gaps: Tensor  # ℓ_a − max ℓ of the token a, under the trained model
    greedy_gaps: Tensor  # the same of a°, the starting model's likeliest token
    lengths: list[int]

    @classmethod
    def read(cls, policy: Policy, start: Policy, rollouts: Sequence[Written]) -> Self:
        def likeliest(own: Policy, batch: list[Written]) -> list[tuple[Tensor, Tensor]]:
            head, found = own.head(), []
            for states in response_states(own, batch):
                tokens = [head(piece).argmax(-1) for piece in _sliced(states, len(head.weight))]
                found.append((states.to("cpu", copy=True), torch.cat(tokens).cpu()))
            return found

        def gaps(own: Policy, batch: list[Written]) -> list[tuple[Tensor, Tensor]]:
            head, found = own.head(), []
            for rollout, states in zip(batch, response_states(own, batch), strict=True):
                tokens = torch.stack([torch.tensor(rollout.token_ids), greedy[_key(rollout)]], 1)
                pieces = (_sliced(t.to(states.device), len(head.weight)) for t in (states, tokens))
                below = [_below_top(head(s), wanted) for s, wanted in zip(*pieces, strict=True)]
                found.append((states.to("cpu", copy=True), torch.cat(below).cpu()))
            return found

        start_states, tokens = zip(*start.map_batches(rollouts, likeliest), strict=True)
        greedy = dict(zip(map(_key, rollouts), tokens, strict=True))
        states, both = zip(*policy.map_batches(rollouts, gaps), strict=True)
        joined = (torch.cat(t).to(policy.hardware.device) for t in (start_states, states, both))
        first, second, pairs = joined
        return cls(first, second, pairs[:, 0], pairs[:, 1], [len(r.token_ids) for r in rollouts])

    def following(self, values: Tensor) -> Tensor:
        """Each token's successor's value, and 0 after a response's last."""
        last = torch.tensor(self.lengths, device=values.device).cumsum(0) - 1
        return values.roll(-1).index_fill(0, last, 0)

    def values(self, heads: ValueHeads) -> Tensor:
        return cast(Tensor, heads(heads.base(self.start_states), self.states))

    def td_errors(self, heads: ValueHeads, rewards: Tensor) -> Tensor:
        """r + γ·Q(s′, a°) − Q(s, a), with no gradient through the next state."""
        values = self.values(heads)
        ahead = self.following(heads.alpha * self.greedy_gaps + values.detach())
        return rewards + heads.gamma * ahead - (heads.alpha * self.gaps + values)

    def recovered_rewards(self, heads: ValueHeads) -> list[float]:
        """Σ_t Q(s_t, a_t) − γ·V(s_t+1) of each response."""
        values = self.values(heads)
        each = heads.alpha * self.gaps + values - heads.gamma * self.following(values)
        return [own.sum().item() for own in each.split(self.lengths)]


class QValues(Reward):
    """The reward that a `b-coder` run's action values imply. It runs no tests.

    `run` is that run's folder. `start` is the model that it began with, if the run does not say.
    """

    def __init__(self, *, run: Part, start: Part | None = None) -> None:
        self._heads_file = Path(run.name, VALUE_HEADS)
        if not self._heads_file.is_file():
            raise InputError(f"reward.run: {run.name!r} is no finished run of the method b-coder")
        begun = lineage.start if (lineage := Lineage.read(run.name)) else {}
        if not start and (not begun or is_url(begun.get("name"))):
            raise InputError(f"{run.name} does not name its starting model: set reward.start")
        known = {key: value for key, value in begun.items() if key != "lora"}
        self._models = NamedModel(run), NamedModel(start or {**run.options, **known})

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt"})

    @property
    def models(self) -> Sequence[NamedModel]:
        return self._models

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        policy, start = (cast(Policy, model.local()) for model in self._models)
        encoded = [[_encoded(policy, g.task, rollout) for rollout in g.rollouts] for g in groups]
        readable = [each for row in encoded for each in row if each]
        with torch.no_grad():
            read = Transitions.read(policy, start, readable) if readable else None
            values = iter(read.recovered_rewards(self._heads) if read else ())
        unread = Score.unscorable("the prompt and the response do not fit the model's context")
        return [[_score(next(values)) if each else unread for each in row] for row in encoded]

    @cached_property
    def _heads(self) -> ValueHeads:
        heads = ValueHeads(cast(Policy, self._models[0].local()))
        load_heads(heads, self._heads_file)
        return heads


def response_states(policy: Policy, rollouts: Sequence[Written]) -> list[Tensor]:
    """For each rollout, the last layer's state before each token of its response."""
    states = policy.hidden([model_input(rollout) for rollout in rollouts])
    return [s[-len(r.token_ids) :].float() for r, s in zip(rollouts, states, strict=True)]


def _head(width: int) -> nn.Module:
    """It starts at 0, so adding it changes no value."""
    norm = nn.LayerNorm(width, elementwise_affine=False)
    return nn.Sequential(
        norm, nn.Linear(width, _HIDDEN), nn.ReLU(), blank_head(_HIDDEN), nn.Flatten(0)
    )


def _sliced(rows: Tensor, vocabulary: int) -> Sequence[Tensor]:
    return torch.split(rows, slice_size(vocabulary, rows.device, reads_whole_head=True))


def _below_top(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.gather(1, tokens) - logits.amax(1, keepdim=True)


def _key(rollout: Written) -> tuple[TokenIds, TokenIds]:
    return rollout.prompt_ids, rollout.token_ids


def _encoded(policy: Policy, task: Task, rollout: Rollout) -> Continuation | None:
    """With the rollout's own ids if this model wrote them, or else its text as a whole reply."""
    try:
        if rollout.token_ids and rollout.prompt_ids == policy.encode(task.prompt):
            return Continuation(rollout.prompt_ids, rollout.token_ids)
        reply = policy.replied(task.prompt, rollout.text)
    except InputError:
        return None
    return Continuation(*_key(reply)) if reply.token_ids[-1] in policy.stop_ids else None


def _score(value: float) -> Score:
    return Score.of(value, correct=value > 0, kind="preference")
