"""Reward models of what a diffusion model draws, on an image encoder or a model that sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from rewardsmith.core.content import Media
from rewardsmith.core.denoising import Advance, ImageDenoiser
from rewardsmith.core.errors import InputError
from rewardsmith.core.intervals import share
from rewardsmith.core.prompts import as_content
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import score_all
from rewardsmith.core.sampling import Query
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import PositiveShare
from rewardsmith.data.references import as_boolean
from rewardsmith.data.rows import Row
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import Backbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import linear
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.method import FitMethod
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.result import Figures
from rewardsmith.reward_models.settings import BackboneSettings
from rewardsmith.reward_models.vision import VisionBackbone
from rewardsmith.rewards.pictures import NO_PICTURE


def _shown(picture: Media | None, text: str = "") -> Passage:
    return Passage([{"role": "user", "content": as_content([picture, text])}], "")


class _OfPictures(FitMethod):
    sees = True

    def open_backbone(
        self, model: ModelSettings, settings: BackboneSettings, seed: int
    ) -> Backbone:
        return VisionBackbone.open(model, settings) or super().open_backbone(model, settings, seed)

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        drawn = [replace(g, rollouts=tuple(r for r in g.rollouts if r.output)) for g in groups]
        found = (score for row in super().score_groups(drawn) for score in row)
        return [[next(found) if r.output else NO_PICTURE for r in g.rollouts] for g in groups]


def tie_logprobs(gaps: Tensor, theta: float) -> Tensor:
    """[pairs, 3]: that the first wins, that the second does, and a tie (Rao and Kupper 1967)."""
    first, second = (logsigmoid(sign * gaps - math.log(theta)) for sign in (1, -1))
    return torch.stack([first, second, math.log(theta**2 - 1) + first + second], -1)


@dataclass(kw_only=True)
class BradleyTerryTies(_OfPictures, BradleyTerry):
    """Bradley-Terry with ties, on pictures or clips without their prompt (SkyReels' motion reward).

    Rows have a `chosen_video` and a `rejected_video`, or with `media = "image"` a `chosen_image`
    and a `rejected_image`. `tie` is true where neither is better.
    """

    theta: Annotated[float, Field(gt=1)] = 5.0  # the larger, the wider a gap may be and yet tie
    media: Literal["video", "image"] = "video"

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({f"chosen_{self.media}", f"rejected_{self.media}"})

    def examples(self, material: Material) -> list[Example]:
        return [*map(self._pair, material.rows)]

    def ranking_loss(self, examples: Sequence[Example], rewards: Tensor) -> Tensor:
        logprobs = tie_logprobs(rewards[:, 0] - rewards[:, 1] - self.margin, self.theta)
        outcomes = [2 if example.target else 0 for example in examples]
        centring = self.centring * rewards.sum(1).square().mean()
        return centring - logprobs[range(len(examples)), outcomes].mean()

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        values = self.try_out(examples, fitter)
        gaps, is_tie = values[:, 0] - values[:, 1], [example.target for example in examples]
        said = tie_logprobs(gaps, self.theta).argmax(-1).tolist()
        ranked = [float(gap > 0) for gap, tie in zip(gaps, is_tie, strict=True) if not tie]
        ties = [float(each == 2) for each, tie in zip(said, is_tie, strict=True) if tie]
        return {
            "accuracy": share(ranked) if ranked else None,
            "ties_found": share(ties) if ties else None,
        }

    def to_score(self, task: Task, rollout: Rollout) -> Passage:
        return _shown(rollout.output)

    def _pair(self, row: Row) -> Example:
        pictures = [*map(row.task.column, names := sorted(self.columns))]
        if not all(isinstance(each, Media) for each in pictures):
            raise InputError(f"{row.location}: {' and '.join(names)} must each be one {self.media}")
        given = row.task.column("tie")
        if (is_tie := False if given in (None, "") else as_boolean(str(given))) is None:
            raise InputError(f"{row.location}: `tie` must be true or false, not {given!r}")
        return Example(tuple(map(_shown, pictures)), is_tie)


@dataclass(kw_only=True)
class Parm(_OfPictures):
    """Judges previews on the way to a picture: is it clear yet, and can it end well (PARM)?

    `sampler` draws, and the reward's verdict on the finished picture labels its clear previews.
    A preview counts as clear from the share `clear_after` of the steps on. A score's value is the
    chance of a good end, and its part `clear` the chance that there is enough to judge.
    """

    clear_after: PositiveShare = 0.6
    previews: PositiveInt = 5  # of each path, evenly spaced, the finished picture included

    @property
    def columns(self) -> frozenset[str]:
        return frozenset()

    def examples(self, material: Material) -> list[Example]:
        model, reward = material.sampler.responder(), material.reward
        if not (isinstance(model, ImageDenoiser) and reward and reward.sees):
            raise InputError(
                "parm needs a diffusers pipeline as --set sampler=M, and a --reward for pictures"
            )
        tasks = [row.task for row in material.rows for _ in range(material.sampling.group_size)]
        seeds = (derive_seed(material.seed, "paths", n) for n in range(len(tasks)))
        queries = [
            Query(task.prompt, 0, seed=seed) for task, seed in zip(tasks, seeds, strict=True)
        ]
        steps = model.steps_of(queries[0])
        stops = sorted({math.ceil(steps * n / self.previews) for n in range(1, self.previews + 1)})
        stages: list[list[Rollout]] = []
        for stop in stops:
            earlier = stages[-1] if stages else [None] * len(queries)
            stages.append(
                model.advance([Advance(q, stop, e) for q, e in zip(queries, earlier, strict=True)])
            )
        ends = score_all(
            reward, [Group(task, (end,)) for task, end in zip(tasks, stages[-1], strict=True)]
        )
        verdicts = [group.scores[0].correct for group in ends]
        if len({*verdicts} - {None}) < 2:
            raise InputError("parm needs both pictures that the reward finds correct, and others")
        are_clear = [stop / steps >= self.clear_after for stop in stops]
        return [
            Example(tuple(self.to_score(task, r) for r in path), (are_clear, verdict))
            for task, verdict, *path in zip(tasks, verdicts, *stages, strict=True)
            if verdict is not None
        ]

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {"clarity": linear(width), "potential": linear(width)}

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        prompts = {row.task.question for row in fitter.material.rows}
        if isinstance(self.backbone, VisionBackbone) and len(prompts) > 1:
            raise InputError(
                "the rows have several prompts, which an image encoder cannot read: "
                "fit a model that both sees and reads"
            )
        fitter.train(examples)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        clear, potential = torch.stack([self._logits(path) for path in states]).unbind(1)
        is_clear = clear.new_tensor([example.target[0] for example in examples])
        ends = clear.new_tensor([example.target[1] for example in examples])[:, None]
        errors = binary_cross_entropy_with_logits(
            potential, ends.expand_as(potential), reduction="none"
        )
        return binary_cross_entropy_with_logits(clear, is_clear) + errors[is_clear > 0].mean()

    def score(self, passage: Passage, states: States) -> Score:
        clear, potential = self._logits([states]).sigmoid()[:, 0].tolist()
        return Score.of(potential, correct=potential > 0.5, parts={"clear": clear}, kind="grade")

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        clarity, early, final = [], [], []
        for example in examples:
            scores, (are_clear, verdict) = fitter.scores(example.passages), example.target
            said = (score.parts["clear"] > 0.5 for score in scores)
            clarity.append(sum(a == b for a, b in zip(said, are_clear, strict=True)) / len(scores))
            early.append(float(scores[are_clear.index(True)].correct == verdict))
            final.append(float(scores[-1].correct == verdict))
        return {
            "accuracy": share(final),
            "first_clear_accuracy": share(early),
            "clarity_accuracy": share(clarity),
        }

    def to_score(self, task: Task, rollout: Rollout) -> Passage:
        return _shown(rollout.output, task.question)

    def _logits(self, states: Sequence[States]) -> Tensor:
        """[2, passages]: that it is clear, and that it ends well."""
        pooled = torch.stack([each.pooled for each in states])
        return torch.cat([head(pooled) for head in self.heads.values()], -1).T
