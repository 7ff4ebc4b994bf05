"""Parts that show the policy an altered view of a task's media: masked or shuffled."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from rewardsmith.algorithms.decisions import Tokens
from rewardsmith.algorithms.losses import k3
from rewardsmith.core.codecs import image_size
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.media_tokens import MediaToken, spans_of
from rewardsmith.core.prompts import media_in, with_media
from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import PositiveShare
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.composite import reshaped
from rewardsmith.rollouts.shapes import Round, flat, only_reported
from rewardsmith.training.hooks import Run, Step


@dataclass(kw_only=True)
class PerceptionKl:
    """−weight·min(k3(d), cap) − entropy·log π, where d = log π(y | image) − log π(y | masked).

    PAPO's term, which raises the KL between the policy and itself with `share` of each image's
    patches blacked out. The masked log-probs are read once a step, without gradient.
    """

    weight: PositiveFloat = 0.02
    share: PositiveShare = 0.6
    patch: PositiveInt = 14  # in the pixels that the model sees
    cap: PositiveFloat = 10.0
    entropy: NonNegativeFloat = 0.0

    def start(self, run: Run) -> None:
        self._policy, self._settings = run.policy, run.settings
        _check_has_media(run.tasks, ("image", "frames"), "`perception-kl` masks images")

    def read_ahead(self, tokens: Tokens, rollouts: Sequence[Rollout]) -> Tokens:
        shown = dict.fromkeys(span.token for r in rollouts for span in spans_of(r.prompt_ids))
        views: dict[int, int] = {t: self._masked(t) for t in shown if t.media.kind == "image"}
        blind = [
            replace(r, prompt_ids=tuple(views.get(t, t) for t in r.prompt_ids)) for r in rollouts
        ]
        needed = tokens.mask.any(-1)
        logprobs = self._policy.logprobs(blind, self._settings.sampling.temperature, needed)
        kl = k3(tokens.sampler_logprobs - logprobs).clamp(max=self.cap)[tokens.mask]
        self._kl = float(kl.sum() / max(len(kl), 1))
        return replace(tokens, masked_logprobs=logprobs)

    def __call__(self, tokens: Tokens) -> Tensor:
        assert tokens.masked_logprobs is not None
        kl = k3(tokens.logprobs - tokens.masked_logprobs).clamp(max=self.cap)
        return -self.weight * kl - self.entropy * tokens.logprobs

    def observe(self, step: Step) -> dict[str, float]:
        return {"perception_kl": self._kl}

    def _masked(self, token: MediaToken) -> MediaToken:
        """A mask keeps an image's size, and so the number of its tokens."""
        image, processor = token.media, self._policy.codec.processor
        assert processor is not None  # or the tasks would have been refused
        seed = derive_seed(self._settings.seed, "mask", self._policy.version, image.digest)
        patch = self.patch * image_size(image.data)[0] / token.size[0]
        return processor.placeholder(masked(image, patch, self.share, seed))


def masked(image: Media, patch: float, share: float, seed: int) -> Media:
    """Each square of `patch` pixels is black by the chance `share`."""
    pixels = np.array(image.image())
    rows, columns = ((np.arange(side) / patch).astype(int) for side in pixels.shape[:2])
    is_black = np.random.default_rng(seed).random((rows[-1] + 1, columns[-1] + 1)) < share
    pixels[is_black[np.ix_(rows, columns)]] = 0
    return Media("image", pixels)


@Traits(provides={"turns"})
@dataclass(kw_only=True)
class FrameOrder:
    """Adds `bonus` to a group's right responses if it did well enough beside shuffled frames.

    That is, if its accuracy is at least `ratio` times that of half as many responses to the same
    clips out of order (Video-R1). Those responses do not train.
    """

    bonus: NonNegativeFloat = 0.3
    ratio: NonNegativeFloat = 0.8

    def start(self, run: Run) -> None:
        _check_has_media(run.tasks, ("frames",), "`frame-order` shuffles the frames of clips")

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        again = replace(round.again("shuffled"), group_size=max(1, round.group_size // 2))
        seeds = (derive_seed(round.seed, again.name, slot) for slot in range(len(tasks)))
        altered = [
            replace(task, prompt=with_media(task.prompt, partial(shuffled_frames, seed=seed)))
            for task, seed in zip(tasks, seeds, strict=True)
        ]
        ordered, others = round.scored(flat(tasks, round)), round.scored(flat(altered, again))
        return [
            group
            for own, other in zip(ordered, others, strict=True)
            for group in (
                self._with_bonus(own, other.accuracy or 0.0),
                only_reported(replace(other, role="shuffled", link=own.id)),
            )
        ]

    def _with_bonus(self, group: Group, shuffled_accuracy: float) -> Group:
        has_clip = any(media.kind == "frames" for media in media_in(group.task.prompt))
        is_paid = has_clip and (group.accuracy or 0.0) >= self.ratio * shuffled_accuracy
        return group.with_scores(
            [
                score if score.value is None else reshaped(score, score.value + bonus, order=bonus)
                for score in group.scores
                for bonus in [self.bonus * bool(is_paid and score.correct)]
            ]
        )


def shuffled_frames(media: Media, seed: int) -> Media:
    """A clip out of order. Clips of one length get the same order from one seed."""
    if media.kind != "frames":
        return media
    frames = media.frames()
    order = random.Random(seed).sample(range(len(frames)), len(frames))
    if order == sorted(order):
        order.reverse()
    return replace(media, source=[frames[place] for place in order])


def _check_has_media(tasks: Sequence[Task], kinds: Sequence[str], why: str) -> None:
    if not any(media.kind in kinds for task in tasks for media in media_in(task.prompt)):
        raise InputError(f"{why}, but no task has any")
