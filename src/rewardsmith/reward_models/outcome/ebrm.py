"""Lochab and Zhang (2025), "Energy-Based Reward Models for Robust Language Model Alignment"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, Part
from rewardsmith.models.seeding import generator_of
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import Backbone
from rewardsmith.reward_models.catalog import FIT_METHODS
from rewardsmith.reward_models.classifier import ClassifierBackbone, is_classifier
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import Standardize, load_heads
from rewardsmith.reward_models.method import HEADS
from rewardsmith.reward_models.outcome import losses
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.outcome.cloud import Cloud
from rewardsmith.reward_models.outcome.pairs import pair_figures
from rewardsmith.reward_models.passages import Example, States
from rewardsmith.reward_models.result import Figures
from rewardsmith.reward_models.reward import SavedModel
from rewardsmith.reward_models.settings import BackboneSettings
from rewardsmith.rewards.loading import FITTED_MARK

_CLASSIFIER = "classifier"  # in place of a method, for a sequence-classification model
_START_LIMIT = 2.0
_POSITIVE_SPREAD = 0.1  # as a share of the negatives'


class Plausibility(nn.Module):
    """f(embedding, reward), which is high where the reward suits the embedding."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.embedding, self.reward = nn.Linear(width, hidden), nn.Linear(1, hidden)
        self.joint = nn.Sequential(
            nn.Tanh(), nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1)
        )

    def given(self, features: Tensor) -> Callable[[Tensor], Tensor]:
        """f as a function of rewards, which have one more dimension: the candidates."""
        embedded = self.embedding(features)[..., None, :]
        return lambda rewards: self.joint(embedded + self.reward(rewards[..., None]))[..., 0]


@dataclass(kw_only=True)
class Ebrm(BradleyTerry):
    """Refines a Bradley-Terry reward by an energy model of the rewards that suit each text (EBRM).

    Given a reward model as its model, it keeps that as it is, and fits only the energy. The
    rewards are then standardised for it, since its constants assume a size of about 1.
    The released code starts the search at random when the base reward is outside ±2. This starts
    at the nearer end, so that a text always gets the same score.
    """

    scoring_options: ClassVar[tuple[str, ...]] = ("steps", "step_size", "step_decay")

    hidden: PositiveInt = 32
    negatives: PositiveInt = 768
    spread: PositiveFloat = 3.5
    penalty: NonNegativeFloat = 0.05
    epochs: PositiveInt = 5  # of the energy model
    steps: PositiveInt = 50
    step_size: PositiveFloat = 0.5
    step_decay: PositiveFloat = 0.2
    base: Part | None = None  # the method of the reward model that it refines; `adopt` sets this

    def adopt(self, model: ModelSettings) -> Layer:
        if Path(model.name, FITTED_MARK).is_file():
            self._saved = saved = SavedModel(Path(model.name), {})
            self.base = saved.method
            _refinable(self.base)  # refuse before any work
            kept = saved.backbone.model_dump() | {"frozen": True}
            layer = {"model": saved.model_table, "backbone": kept}
        elif is_classifier(model):
            self.base, layer = Part(name=_CLASSIFIER), {"backbone": {"frozen": True}}
        elif self.base:
            raise InputError("method.base is set for you: name the reward model as --model")
        else:
            return {}
        return {**layer, "method": {"base": self.base.model_dump()}}

    def open_backbone(
        self, model: ModelSettings, settings: BackboneSettings, seed: int
    ) -> Backbone:
        if self.base and self.base.name == _CLASSIFIER:
            return ClassifierBackbone(model, settings)
        return super().open_backbone(model, settings, seed)

    def attach(self, backbone: Backbone, seed: int = 0) -> None:
        super().attach(backbone, seed)
        self._base.backbone, self._base.heads = backbone, self.heads

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        scale = {"scale": Standardize(1)} if self.base else {}
        return {**self._base.make_heads(width), "energy": Plausibility(width, self.hidden), **scale}

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        if self.base:
            self._take_over(examples, fitter)
        else:
            super().learn(examples, fitter)
        with torch.no_grad():
            base = self._standard(self._base.values(self.read(examples, fitter))).tolist()
        agreed = [
            Example((passage,), reward)
            for example, rewards in zip(examples, base, strict=True)
            if rewards[0] > rewards[1]
            for passage, reward in zip(example.passages, rewards, strict=True)
        ]
        if not agreed:
            raise RewardsmithError("the base model ranks no pair right: raise epochs")
        noise = generator_of(derive_seed(fitter.settings.seed, "ebrm"))

        def loss(batch: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
            features = self.features(states)[:, 0]
            offsets = self.spread * torch.randn(len(batch), 1 + self.negatives, generator=noise)
            offsets[:, 0] *= _POSITIVE_SPREAD
            offsets = offsets.to(features.device)
            candidates = offsets + features.new_tensor([[example.target] for example in batch])
            energies = self._plausibility.given(features)(candidates)
            return losses.noise_contrastive(energies, offsets, self.spread, self.penalty)

        fitter.train(agreed, loss, only=self._plausibility, epochs=self.epochs)

    def values(self, features: Tensor) -> Tensor:
        start = self._standard(self._base.values(features)).clamp(-_START_LIMIT, _START_LIMIT)
        function = self._plausibility.given(features)
        peaks = climb(function, start[..., None], self.steps, self.step_size, self.step_decay)
        peak = peaks[..., 0]
        return peak * self._scale.spread + self._scale.mean if self.base else peak

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        with torch.no_grad():
            before = self._base.values(self.read(examples, fitter)).tolist()
        unrefined = pair_figures(examples, before)["accuracy"]
        return {**super().report(examples, fitter), "accuracy_before_refining": unrefined}

    @torch.no_grad()
    def _take_over(self, examples: Sequence[Example], fitter: Fitter) -> None:
        """The heads become those of the reward model, and nothing of it trains."""
        if isinstance(self.backbone, ClassifierBackbone):
            weight, bias = self.backbone.last_layer()
            self.heads["reward"].get_parameter("weight").copy_(weight)
            self._centre.mean -= bias
        else:
            load_heads(self.heads, self._saved.folder / HEADS, strict=False)
        features = self.read(examples, fitter).flatten(0, 1)
        self._familiarity.fit(features)
        self._scale.fit(self._base.values(features)[:, None])

    def _standard(self, rewards: Tensor) -> Tensor:
        return cast(Tensor, self._scale(rewards)) if self.base else rewards

    @cached_property
    def _base(self) -> BradleyTerry:
        """The reward model before refining. It shares this one's backbone and heads."""
        if self.base is None or self.base.name == _CLASSIFIER:
            return BradleyTerry()
        return _refinable(self.base)

    @property
    def _scale(self) -> Standardize:
        return cast(Standardize, self.heads["scale"])

    @property
    def _plausibility(self) -> Plausibility:
        return cast(Plausibility, self.heads["energy"])


def _refinable(part: Part) -> BradleyTerry:
    """A method that scores one embedding of the response. A folder names it, so it is not code."""
    method = FIT_METHODS.build(part) if part.name in FIT_METHODS else None
    if not isinstance(method, BradleyTerry) or isinstance(method, Ebrm | Cloud):
        raise InputError(f"ebrm cannot refine a model that {part.name} fitted")
    return method


def climb(
    function: Callable[[Tensor], Tensor], place: Tensor, steps: int, size: float, decay: float
) -> Tensor:
    """Gradient ascent on each element. A step that does not rise is undone and shortened."""
    sizes = torch.full_like(place, size)
    for _ in range(steps):
        with torch.enable_grad():
            height = function(place := place.detach().requires_grad_())
            (slope,) = torch.autograd.grad(height.sum(), place)
        tried = place + sizes * slope
        rises = function(tried) > height
        place, sizes = tried.where(rises, place), sizes.where(rises, sizes * decay)
    return place.detach()
