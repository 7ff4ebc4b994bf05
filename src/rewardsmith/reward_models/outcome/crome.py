"""Srivastava et al. (2025), "Robust Reward Modeling via Causal Rubrics"."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from rewardsmith.core.prompts import beside, media_in, prompt_text
from rewardsmith.core.records import Prompt
from rewardsmith.core.seeds import derive_seed
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.outcome import losses
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.outcome.pairs import pair
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.rewards.judges import Template

logger = logging.getLogger(__name__)

TIE = None  # the target of a neutral pair, in place of a margin


@dataclass(kw_only=True)
class Crome(BradleyTerry):
    """Adds pairs that differ in one quality, and ties that differ in none that matters (Crome).

    The constants are ours. The baseline that filters the new pairs is the model that trains on.
    """

    attributes: NonNegativeInt = 5  # that the sampler names for each prompt; 0 adds only ties
    tie_weight: NonNegativeFloat = 1.0
    tolerance: Annotated[float, Field(ge=0, lt=0.5)] = 0.2  # a pair this near its label is left out

    def examples(self, material: Material) -> list[Example]:
        if self.attributes:
            material.check_sampler("rewrites", instead="method.attributes=0")
        return super().examples(material)

    def train(self, examples: Sequence[Example], fitter: Fitter) -> None:
        added = [*self._causal_pairs(examples, fitter.material), *neutral_pairs(examples)]
        fitter.train(examples)
        if not added:
            return
        with torch.no_grad():
            first, second = self.rewards(self.read(added, fitter)).unbind(1)
        kept = [
            example
            for example, chance in zip(added, (first - second).sigmoid().tolist(), strict=True)
            if abs(chance - (0.5 if example.target is TIE else 1)) > self.tolerance
        ]
        logger.info("%d of %d added pairs have something to teach", len(kept), len(added))
        fitter.train([*examples, *kept])

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        rewards = self.rewards(self.features(states))
        tied = [index for index, example in enumerate(examples) if example.target is TIE]
        ranked = [index for index, example in enumerate(examples) if example.target is not TIE]
        total = self.tie_weight * losses.tie(*rewards[tied].unbind(1)).sum()
        if ranked:
            pairs = [examples[index] for index in ranked]
            total = total + len(ranked) * self.ranking_loss(pairs, rewards[ranked])
        return total / len(examples)

    def _causal_pairs(self, examples: Sequence[Example], material: Material) -> Iterator[Example]:
        """For each attribute, the chosen response made worse and the rejected one made better."""
        if not self.attributes:
            return
        asked = [_attributes_question(example.passages[0], self.attributes) for example in examples]
        edits = [
            (passage, attribute, direction)
            for example, reply in zip(examples, material.answers(asked, "rubrics"), strict=True)
            for attribute in _lines(reply.answer)[: self.attributes]
            for passage, direction in zip(example.passages, ("worse", "better"), strict=True)
        ]
        rewrites = material.answers([_rewrite_question(*edit) for edit in edits], "rewrites")
        for (passage, _, direction), rewrite in zip(edits, rewrites, strict=True):
            old, new = passage.response, rewrite.answer.strip()
            if new and new != old.strip() and not rewrite.truncated:
                yield pair(passage.prompt, *((new, old) if direction == "better" else (old, new)))


def neutral_pairs(examples: Sequence[Example]) -> Iterator[Example]:
    """Each pair's responses under another prompt, which neither of them answers."""
    prompts = {prompt_text(e.passages[0].prompt): e.passages[0].prompt for e in examples}
    if len(ring := sorted(prompts, key=derive_seed)) < 2:
        return
    others = dict(zip(ring, map(prompts.__getitem__, ring[1:] + ring[:1]), strict=True))
    for example in examples:
        other = others[prompt_text(example.passages[0].prompt)]
        yield Example(tuple(Passage(other, passage.response) for passage in example.passages), TIE)


def _attributes_question(passage: Passage, count: int) -> Prompt:
    return beside(
        media_in(passage.prompt),
        f"{Template.as_data({'question': prompt_text(passage.prompt)})}\n\n"
        f"Name the {count} qualities that most decide how good an answer to this question is. "
        "Write one on each line, and nothing else.",
    )


def _rewrite_question(passage: Passage, attribute: str, direction: str) -> Prompt:
    texts = {"question": prompt_text(passage.prompt), "response": passage.response}
    return beside(
        media_in(passage.prompt),
        f"{Template.as_data({**texts, 'quality': attribute})}\n\n"
        f"Rewrite the response so that it is clearly {direction} in that quality. Keep its length, "
        "its style and all else. Reply with the new response alone.",
    )


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
