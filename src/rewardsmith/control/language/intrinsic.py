"""ONI: an intrinsic reward for captions that a labeller finds helpful, until they grow stale."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch.nn.functional import binary_cross_entropy_with_logits

from rewardsmith.control.episodes import Episode
from rewardsmith.control.labelling.labellers import Comparison, Labeller
from rewardsmith.control.language.verdicts import CaptionReward, captions_of
from rewardsmith.control.learning.fitting import Fitting, Objective, fit_network
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import summed
from rewardsmith.control.spaces import Array

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_BUCKETS = 2048
_THRESHOLDS = {"classifier": 0.7, "ranking": 1.0}


class WordFitting(Fitting):
    learning_rate: PositiveFloat = 0.05
    """AdamW's. One weight for each word must move much further than a network's do."""


@dataclass(kw_only=True, eq=False)
class HelpfulCaptions(CaptionReward):
    """r = c·r_env + β·u(caption) / Nᶻ, where N counts that caption in the episode so far."""

    timing = "causal"
    reads = frozenset({"captions", "rewards"})
    saved = (*CaptionReward.saved, "pairs", "bias")

    kind: Literal["table", "classifier", "ranking"] = "table"
    """How u is found. A table pays 0 for a caption that was never judged; the others generalise."""
    claim: str = "It is a helpful step towards the goal."
    """What the labeller says Yes or No to."""
    task_weight: float = 1.0
    """c. The paper's 10, for sparse tasks, unsettles a PPO that does not normalise its returns."""
    bonus: float = 0.4
    """β."""
    power: NonNegativeFloat = 3.0
    """z."""
    threshold: float | None = None
    """u is 0 below a classifier's probability, by default 0.7, or a standardised score, 1."""
    fitting: WordFitting = field(default_factory=WordFitting)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.pairs: list[tuple[str, str, float | None]] = []
        self.weights, self.bias = np.zeros(_BUCKETS), 0.0

    def update(self, run: "Run") -> Figures:
        """Labels arrive between rounds, and not in the background, so that a run repeats."""
        labeller = run.require_labeller()
        before = len(labeller.answers)
        counts = Counter(each for episode in run.latest for each in captions_of(episode) if each)
        if self.kind == "ranking":
            self._compare(run, labeller)
        else:
            new = [each for each in counts if each not in self.verdicts.get(self.claim, {})]
            order = run.rng("captions").permutation(len(new))[: labeller.due()]
            self.ask([self.claim], [new[number] for number in order])
        if self.kind == "table" or len(labeller.answers) == before:
            return {}
        return self._fit(counts)

    def usefulness(self, captions: Sequence[str]) -> Array:
        """The u of the formula, for each caption."""
        if self.kind == "table":
            return self.holds(self.claim, captions).astype(float)
        scores = np.array([self.weights[_buckets(each)].sum() for each in captions]) + self.bias
        least = _THRESHOLDS[self.kind] if self.threshold is None else self.threshold
        if self.kind == "classifier":
            values = ((1 + np.tanh(scores / 2)) / 2 > least).astype(float)
        else:
            values = np.where(scores >= least, scores, 0.0)
        return np.where([*map(bool, captions)], values, 0.0)

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        captions = [*map(captions_of, episodes)]
        distinct = [*dict.fromkeys(caption for each in captions for caption in each)]
        useful = dict(zip(distinct, self.usefulness(distinct), strict=True))

        def intrinsic(told: Sequence[str]) -> Array:
            seen, values = Counter[str](), []
            for caption in told:
                seen[caption] += 1
                values.append(self.bonus * useful[caption] / seen[caption] ** self.power)
            return np.array(values)

        own = [self.task_weight * np.asarray(episode.rewards) for episode in episodes]
        return {"environment": own, "intrinsic": [*map(intrinsic, captions)]}

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def save(self, folder: Path) -> None:
        np.save(folder / "words.npy", self.weights)

    def load(self, folder: Path) -> None:
        self.weights = np.load(folder / "words.npy", allow_pickle=False)

    def _compare(self, run: "Run", labeller: Labeller) -> None:
        """Pairs are drawn from the distinct captions, or the commonest would take every label."""
        steps = {c: (e, t) for e in run.latest for t, c in enumerate(captions_of(e)) if c}
        captions, asked = sorted(steps), {(first, second) for first, second, _ in self.pairs}
        if len(captions) < 2:
            return
        drawn = np.sort(run.rng("pairs").integers(len(captions), size=(4 * labeller.due(), 2)))
        pairs = dict.fromkeys((captions[a], captions[b]) for a, b in drawn if a != b)
        new = [pair for pair in pairs if pair not in asked][: labeller.due()]
        clips = {caption: episode.clip(t, t + 1) for caption, (episode, t) in steps.items()}
        # A model may favour a place, which must not go with the order of the alphabet.
        shown = [pair[:: run.rng("order", *pair).choice([1, -1])] for pair in new]
        answers = labeller.ask([Comparison(clips[a], clips[b]) for a, b in shown])
        for pair, order, answer in zip(new, shown, answers, strict=True):
            is_swapped = answer is not None and order != pair
            self.pairs.append((*pair, 1 - (answer or 0) if is_swapped else answer))

    def _fit(self, counts: Counter[str]) -> Figures:
        """Logistic regression. On the difference of two captions' words, that is Bradley–Terry."""
        if self.kind == "ranking":
            known = [(_words(a) - _words(b), y) for a, b, y in self.pairs if y is not None]
        else:
            known = [(_words(c), y) for c, y in self.verdicts[self.claim].items() if y is not None]
        if not known:
            return {}
        inputs, targets = (
            torch.tensor(np.array(x), dtype=torch.float32) for x in zip(*known, strict=True)
        )
        model = torch.nn.Linear(_BUCKETS, 1, bias=self.kind == "classifier")
        for parameter in model.parameters():  # so that a word which was never seen counts for 0
            torch.nn.init.zeros_(parameter)

        def loss(rows: torch.Tensor) -> torch.Tensor:
            return binary_cross_entropy_with_logits(model(inputs[rows])[:, 0], targets[rows])

        metrics = fit_network(model, Objective(len(known), loss), self.fitting)
        self.weights = model.weight.detach()[0].double().numpy()
        if self.kind == "classifier":
            self.bias = model.bias.item()
        else:
            scores = np.repeat([self.weights @ _words(each) for each in counts], [*counts.values()])
            spread = scores.std() if scores.std() > 1e-8 else 1.0
            self.weights, self.bias = self.weights / spread, float(-scores.mean() / spread)
        return metrics


def _buckets(caption: str) -> list[int]:
    """Where its words, and its pairs of neighbouring words, are hashed to."""
    words = re.findall(r"\w+", caption.lower())
    grams = [*words, *map(" ".join, pairwise(words))]
    return sorted({zlib.crc32(gram.encode()) % _BUCKETS for gram in grams})


def _words(caption: str) -> Array:
    return np.bincount(_buckets(caption), minlength=_BUCKETS).astype(np.float32)
