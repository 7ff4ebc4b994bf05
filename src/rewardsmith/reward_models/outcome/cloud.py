"""Ankner et al. (2024), "Critique-out-Loud Reward Models"."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, cast

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from rewardsmith.core.errors import InputError
from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.prompts import beside, media_in, prompt_key, prompt_text
from rewardsmith.core.records import Prompt, Score, TokenIds
from rewardsmith.core.sampling import Request
from rewardsmith.core.seeds import derive_seed
from rewardsmith.reward_models.backbone import CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import mlp
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.outcome.pairs import pair_in
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.rewards.judges import Template

_CRITIQUE_COLUMNS = ("chosen_critique", "rejected_critique")


@dataclass(kw_only=True)
class Cloud(BradleyTerry):
    """Writes a critique of the response, then scores the two together (CLoud).

    It first learns to write the rows' `chosen_critique` and `rejected_critique`, or else the
    sampler's. The head is then fitted on critiques of its own, as it will see when it scores.
    """

    needs_causal: ClassVar[bool] = True
    scoring_options: ClassVar[tuple[str, ...]] = ("critiques", "critique_tokens")

    language_weight: NonNegativeFloat = 1.25
    critique_tokens: PositiveInt = 128
    critiques: PositiveInt = 1  # to average over when scoring: one is greedy, more are sampled

    def __post_init__(self) -> None:
        self._oracle: dict[str, str] = {}

    def check(self, settings: FitSettings) -> None:
        super().check(settings)
        if settings.backbone.frozen:
            raise InputError("cloud teaches its backbone to critique, so it cannot be frozen")

    def examples(self, material: Material) -> list[Example]:
        labelled = material.rows if material.reward is None else []
        for row in labelled:
            for passage, column in zip(pair_in(row).passages, _CRITIQUE_COLUMNS, strict=True):
                if critique := row.task.column(column):
                    self._oracle[prompt_key(_question(passage))] = str(critique)
        return super().examples(material)

    def reward_head(self, width: int) -> nn.Module:
        return mlp(width, width)

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        asked = [[_question(passage) for passage in example.passages] for example in examples]
        by_key = {prompt_key(question): question for both in asked for question in both}
        if missing := sorted(by_key.keys() - self._oracle.keys()):
            written = fitter.material.answers([by_key[key] for key in missing], "critiques")
            self._oracle |= zip(missing, (each.answer for each in written), strict=True)
        taught = [
            Example(tuple(Passage(q, self._oracle[prompt_key(q)]) for q in both)) for both in asked
        ]
        fitter.train(taught, lambda _, states: self._writer.mean_language_loss(states))
        super().learn(self._critiqued_pairs(examples), fitter)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        ranking = super().loss(examples, states)
        return ranking + self.language_weight * self._writer.mean_language_loss(states)

    def try_out(self, held_out: Sequence[Example], fitter: Fitter) -> Tensor:
        return super().try_out(self._critiqued_pairs(held_out), fitter)

    def scores(self, passages: Sequence[Passage]) -> list[Score]:
        draws = [None] if self.critiques == 1 else list(range(self.critiques))
        critiqued = [self._critiqued(passages, draw) for draw in draws]
        by_passage = zip(*map(super().scores, critiqued), strict=True)
        return [
            _averaged(scores, first.response)
            for scores, first in zip(by_passage, critiqued[0], strict=True)
        ]

    @property
    def _writer(self) -> CausalBackbone:
        return cast(CausalBackbone, self.backbone)

    def _critiqued_pairs(self, examples: Sequence[Example]) -> list[Example]:
        written = iter(self._critiqued([p for example in examples for p in example.passages]))
        return [Example((next(written), next(written)), example.target) for example in examples]

    def _critiqued(self, passages: Sequence[Passage], draw: int | None = None) -> list[Passage]:
        """The model's own critiques, each as a response to its request. Greedy without `draw`."""
        questions, temperature = list(map(_question, passages)), float(draw is not None)
        requests = [
            Request(
                self._request_ids(question),
                self.critique_tokens,
                temperature,
                derive_seed(question, draw),
            )
            for question in questions
        ]
        critiques = self._writer.policy.sample(requests)
        return [Passage(q, critique.text) for q, critique in zip(questions, critiques, strict=True)]

    def _request_ids(self, question: Prompt) -> TokenIds:
        """A long one loses its start, to leave room for the critique. Media is never cut."""
        ids, limit = self.backbone.encode(Passage(question, "")).prompt_ids, self.backbone.limit
        return ids if has_media(ids) else ids[-max(limit - self.critique_tokens, limit // 2) :]


def _question(passage: Passage) -> Prompt:
    texts = {"question": prompt_text(passage.prompt), "response": passage.response}
    request = f"{Template.as_data(texts)}\n\nWrite a short critique of the response."
    return beside(media_in(passage.prompt), request)


def _averaged(scores: Sequence[Score], critique: str) -> Score:
    values = [score.value for score in scores if score.value is not None]
    if not values:
        return scores[0]
    mean, parts = fmean(values), scores[0].parts
    return Score.of(mean, correct=mean > 0, reason=critique, parts=parts, kind="preference")
