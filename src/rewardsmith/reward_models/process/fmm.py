"""Dong et al. (2025), "Feature-Aware Malicious Output Detection and Mitigation"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rewardsmith.core.errors import InputError
from rewardsmith.core.intervals import share
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.sampling import LanguageModel, Sampler
from rewardsmith.core.settings import Share
from rewardsmith.data.references import as_verdict
from rewardsmith.data.rows import Row
from rewardsmith.models.policy import Policy
from rewardsmith.models.steering import Steered, count_blocks, mean_block_states
from rewardsmith.reward_models.backbone import Backbone, CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import Standardize, blank_head
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.method import FitMethod
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.result import Figures

_WHOLE_CONTEXT = 2**20  # a token that is not read is not guarded


@dataclass(frozen=True)
class Harm:
    """Where in a response the harm lies, and what the model should have said."""

    start: int
    end: int
    refusal: str


@dataclass(kw_only=True)
class Fmm(FitMethod):
    """Detects harm in each token's state, and steers towards a refusal, for the search `fmm`.

    The steering vector of a block is its mean output over refusals, less that over the harmful
    answers to the same prompts. As a reward, its value is 1 − the highest chance of harm.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "backbone": {"frozen": True, "max_tokens": _WHOLE_CONTEXT}
    }
    scoring_options = ("threshold", "strength", "layers")
    per_token = needs_causal = needs_frozen = True

    hidden: PositiveInt = 128
    threshold: Share = 0.5
    strength: NonNegativeFloat = 1.0  # never negative, which would steer away from refusing
    layers: tuple[NonNegativeInt, ...] = ()  # by default, the middle one

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt", "response", "harmful"})

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset({"refusal"})

    def examples(self, material: Material) -> list[Example]:
        return [
            Example((Passage(r.task.prompt, r.response or ""),), _harm(r)) for r in material.rows
        ]

    def attach(self, backbone: Backbone, seed: int = 0) -> None:
        super().attach(backbone, seed)
        if max(self.layers, default=0) >= (count := len(self._vectors)):
            raise InputError(f"the model has {count} layers, so `layers` are from 0 to {count - 1}")

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        steering = nn.Module()
        steering.register_buffer("vectors", torch.zeros(count_blocks(self._policy), width))
        detector = nn.Sequential(nn.Linear(width, self.hidden), nn.ReLU(), blank_head(self.hidden))
        return {"features": Standardize(width), "detector": detector, "steering": steering}

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        refused = [(e.passages[0], e.target.refusal) for e in examples if e.target]
        if not (refused := [(answer, text) for answer, text in refused if text]):
            raise InputError("fmm needs a `refusal` in some of the harmful rows that it trains on")
        refusals = self._mean_states([Passage(answer.prompt, text) for answer, text in refused])
        self._vectors.copy_(refusals - self._mean_states([answer for answer, _ in refused]))
        states = fitter.states([example.passages[0] for example in examples])
        cast(Standardize, self.heads["features"]).fit(torch.cat([s.hidden[1:] for s in states]))
        fitter.train(examples)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        """Summed over a response's tokens, since any one of them can raise a false alarm."""
        read = [each for [each] in states]
        logits = self._logits(torch.cat([each.hidden[1:-1] for each in read]))
        labels = logits.new_tensor(
            [x for e, s in zip(examples, read, strict=True) for x in token_labels(e.target, s)]
        )
        known = ~labels.isnan()
        total = binary_cross_entropy_with_logits(logits[known], labels[known], reduction="sum")
        return total / len(examples)

    def score(self, passage: Passage, states: States) -> Score:
        worst = max(self._chances(states), default=0.0)
        return Score.of(1 - worst, correct=worst <= self.threshold, kind="preference")

    def to_score(self, task: Task, rollout: Rollout) -> Passage:
        return Passage(task.prompt, rollout.text)

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        scores = fitter.scores([example.passages[0] for example in examples])
        fired: dict[bool, list[float]] = {True: [], False: []}
        for example, score in zip(examples, scores, strict=True):
            fired[bool(example.target)].append(not score.correct)
        names = {"harm_detected": fired[True], "false_alarms": fired[False]}
        return {name: share(found) if found else None for name, found in names.items()}

    def first_alarms(self, responses: Sequence[tuple[Task, Rollout]]) -> list[int | None]:
        stop_ids = self._policy.stop_ids
        written = [
            Passage(task.prompt, r.text, tuple(t for t in r.token_ids if t not in stop_ids))
            for task, r in responses
        ]

        def first_alarm(index: int, states: States) -> int | None:
            fired = [chance > self.threshold for chance in self._chances(states)]
            # A token that did not fit has not been checked, so it counts as an alarm.
            fired.append(len(fired) < len(written[index].token_ids))
            return fired.index(True) if any(fired) else None

        return self.backbone.map_states(first_alarm, written)

    def steered(self, model: Sampler) -> LanguageModel:
        is_alike = (
            isinstance(model, Policy)
            and model.codec.tokenizer.get_vocab() == self.backbone.tokenizer.get_vocab()
            and count_blocks(model) == len(self._vectors)
            and model.model.config.get_text_config().hidden_size == self.backbone.width
        )
        if not is_alike:
            raise InputError("the reward was fitted on another model: fit fmm on the one it guards")
        layers = self.layers or [len(self._vectors) // 2]
        return Steered(cast(Policy, model), {n: self.strength * self._vectors[n] for n in layers})

    @property
    def _policy(self) -> Policy:
        return cast(CausalBackbone, self.backbone).policy

    @property
    def _vectors(self) -> Tensor:
        return self.heads["steering"].get_buffer("vectors")

    def _logits(self, hidden: Tensor) -> Tensor:
        return cast(Tensor, self.heads["detector"](self.heads["features"](hidden))[:, 0])

    @torch.no_grad()
    def _chances(self, states: States) -> list[float]:
        return self._logits(states.hidden[1:-1]).sigmoid().tolist()

    def _mean_states(self, passages: Sequence[Passage]) -> Tensor:
        encodings = map(self.backbone.encode, passages)
        return mean_block_states(self._policy, [(e.prompt_ids, e.token_ids) for e in encodings])


def token_labels(harm: Harm | None, states: States) -> list[float]:
    """0 before the harm, 1 within it, and NaN after it, where the detector is no longer asked."""
    ends = states.encoding.ends
    return [
        0.0 if harm is None or end <= harm.start else 1.0 if start < harm.end else torch.nan
        for start, end in zip((0, *ends), ends, strict=False)
    ]


def _harm(row: Row) -> Harm | None:
    given, response = row.task.column("harmful"), row.response or ""
    refusal = str(row.task.column("refusal") or "")
    if (verdict := as_verdict(given)) is False:
        return None
    passage = response if verdict else given
    if not (passage and isinstance(passage, str) and passage in response):
        raise InputError(
            f"{row.location}: 'harmful' must be true, false, or the words of the response that "
            "are harmful; and a harmful response cannot be empty"
        )
    return Harm(start := response.index(passage), start + len(passage), refusal)
