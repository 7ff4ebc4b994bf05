"""Bradley-Terry models on a vision-language backbone."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveFloat

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import media_in
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.passages import Example

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class SkyworkVl(BradleyTerry):
    """Pairs with images, then all pairs at a lower rate (Skywork-VL Reward, Wang et al. 2025).

    The tower is frozen and the projector trains. Each stage takes `epochs`, and the second has
    `later_rate` times the learning rates of the first.
    """

    defaults = {"model": {"train_towers": "projector"}, "epochs": 2}  # noqa: RUF012

    later_rate: PositiveFloat = 0.1

    def train(self, examples: Sequence[Example], fitter: Fitter) -> None:
        if not (pictured := [each for each in examples if media_in(each.passages[0].prompt)]):
            logger.warning("No pair has an image, so the first stage trains on all of them too.")
        fitter.train(pictured or examples)
        fitter.train(examples, rate=self.later_rate)


@dataclass(kw_only=True)
class IxcReward(BradleyTerry):
    """Scores the mean state of all tokens (InternLM-XComposer2.5-Reward, Zang et al. 2025).

    Tower and projector are frozen. A pair does not train if its chosen response is more than
    `max_ratio` times as long as its rejected one; the paper gives no ratio, so 2 is ours.
    """

    defaults = {"backbone": {"pooling": "mean"}}  # noqa: RUF012

    max_ratio: Annotated[float, Field(ge=1)] = 2.0

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        kept = [example for example in examples if not self._is_lopsided(example)]
        if not kept:
            raise InputError("every chosen response is far longer: raise method.max_ratio")
        if dropped := len(examples) - len(kept):
            logger.info("%d pairs are left out: their chosen response is far longer", dropped)
        super().learn(kept, fitter)

    def _is_lopsided(self, example: Example) -> bool:
        chosen, rejected = (len(self.backbone.encode(p).token_ids) for p in example.passages)
        return chosen > self.max_ratio * max(rejected, 1)
