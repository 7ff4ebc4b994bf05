"""What a method of `rewardsmith fit` supplies. The package's docstring says how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import map_in_order
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response, split_response
from rewardsmith.core.settings import Layer
from rewardsmith.models.seeding import seeded
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import Backbone, is_encoder, open_backbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.result import Figures, Learned
from rewardsmith.reward_models.settings import NO_WEIGHTS, BackboneSettings, FitSettings

HEADS, BACKBONE = "heads.safetensors", "backbone"  # in the folder


class Fittable(ABC):
    """All that `fit` needs of a method. It may make anything that loads as a reward."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # settings of `fit`, under the user's own
    sees: ClassVar[bool] = False  # it judges what a model drew

    @property
    @abstractmethod
    def columns(self) -> frozenset[str]:
        """Those of labelled rows. Rows without them are graded by a reward instead."""

    @property
    def optional_columns(self) -> frozenset[str]:
        """What else it reads of a row."""
        return frozenset()

    def adopt(self, model: ModelSettings) -> Layer:
        """Settings that follow from what `--model` names. They go over the user's own."""
        return {}

    def check(self, settings: FitSettings) -> None:  # noqa: B027
        """Raise an InputError for settings that it cannot work with, before any work."""

    @abstractmethod
    def examples(self, material: Material) -> list[Example]:
        """Called before any backbone loads, for the data and again for any `eval_data`."""

    @abstractmethod
    def fit(
        self,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        material: Material,
        settings: FitSettings,
    ) -> Learned:
        """Learn from the examples, and report on those held out, if there are any."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...


class FitMethod(Fittable):
    """Heads over a backbone. Once it is attached to one, it is also the reward model."""

    scoring_options: ClassVar[tuple[str, ...]] = ()  # those that `reward.NAME` may change later
    per_token: ClassVar[bool] = False  # else a frozen backbone caches only `States.pooled`
    whole_batch: ClassVar[bool] = False  # else the loss is a mean over examples, and may be split
    needs_causal: ClassVar[bool] = False
    needs_frozen: ClassVar[bool] = False

    backbone: Backbone
    heads: nn.ModuleDict

    def check(self, settings: FitSettings) -> None:
        name, model = settings.method.name, settings.model.name
        if model == NO_WEIGHTS:
            raise InputError(f"{name} reads weights, so fit needs a model's hub name or folder")
        if self.needs_causal and is_encoder(settings.model):
            raise InputError(f"{name} needs a causal model, and {model!r} is an encoder")
        if self.needs_frozen and not settings.backbone.frozen:
            raise InputError(f"{name} reads fixed states, so backbone.frozen must be true")

    def fit(
        self,
        examples: Sequence[Example],
        held_out: Sequence[Example],
        material: Material,
        settings: FitSettings,
    ) -> Learned:
        material.sampler.close()  # frees its memory; it loads again if it is asked again
        backbone = self.open_backbone(settings.model, settings.backbone, settings.seed)
        self.attach(backbone, settings.seed)
        fitter = Fitter(self, settings, material, held_out)
        self.learn(examples, fitter)
        figures = self.report(held_out, fitter) if held_out else {}
        return Learned(figures, fitter.seconds, fitter.cut, fitter.tokens, fitter.losses)

    def save(self, folder: Path) -> None:
        self.backbone.save(folder / BACKBONE)
        tensors = {name: t.contiguous() for name, t in self.heads.state_dict().items()}
        save_file(tensors, folder / HEADS)

    def restore(self, folder: Path) -> None:
        """Read whatever else an override of `save` wrote. The backbone and heads are loaded."""

    def open_backbone(
        self, model: ModelSettings, settings: BackboneSettings, seed: int
    ) -> Backbone:
        return open_backbone(model, settings, seed)

    @abstractmethod
    def make_heads(self, width: int) -> dict[str, nn.Module]:
        """They become `self.heads`."""

    @abstractmethod
    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        """`states[i][j]` belongs to `examples[i].passages[j]`. It must keep no state of its own."""

    @abstractmethod
    def score(self, passage: Passage, states: States) -> Score:
        """Called without gradient."""

    @abstractmethod
    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        """Figures on held-out examples, of which there is at least one."""

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        """All the training. It never sees a held-out example."""
        fitter.train(examples)

    def attach(self, backbone: Backbone, seed: int = 0) -> None:
        self.backbone = backbone
        with seeded(seed):
            self.heads = nn.ModuleDict(self.make_heads(backbone.width))
        self.heads.to(backbone.hardware.device).eval()

    def score_many(self, passages: Sequence[Passage], states: Sequence[States]) -> list[Score]:
        """For heads that are quicker on a batch."""
        return list(map(self.score, passages, states))

    def scores(self, passages: Sequence[Passage]) -> list[Score]:
        """One for each passage. Those that were too long have the part `cut`."""
        encodings = [self.backbone.encode(passage) for passage in passages]

        @torch.no_grad()
        def score(batch: list[int]) -> list[Score]:
            states = self.backbone.states([encodings[index] for index in batch])
            return self.score_many([passages[index] for index in batch], states)

        batches = self.backbone.batches([[encoding] for encoding in encodings])
        scores = map_in_order(score, range(len(passages)), batches)
        return [_as_cut(s) if e.cut else s for s, e in zip(scores, encodings, strict=True)]

    def score_too_long(self, passage: Passage, score: Score) -> Score:
        """No answer earns by text that went unread: it gets the score of its worst stretch.

        `score` is that of the response's start. Reasoning that has closed is left out first.
        """
        answer = split_response(passage.response).answer or passage.response
        windows = self.backbone.windows(replace(passage, response=answer))
        if windows == [passage]:  # only the prompt was cut
            return score
        worst = min(self.scores(windows), key=lambda s: s.value_or_lowest)
        return _as_cut(worst)

    def to_score(self, task: Task, rollout: Rollout) -> Passage:
        return Passage(task.prompt, read_response(task, rollout).tagged)

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        """What the saved folder does as a reward."""
        passages = [self.to_score(g.task, r) for g in groups for r in g.rollouts]
        scores = iter(
            self.score_too_long(passage, score) if "cut" in score.parts else score
            for passage, score in zip(passages, self.scores(passages), strict=True)
        )
        return [[next(scores) for _ in group.rollouts] for group in groups]


def _as_cut(score: Score) -> Score:
    return replace(score, parts={**score.parts, "cut": 1.0})
