"""The kinds of diffusion language model: what noise each reads, and where it puts its logits."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
)

from rewardsmith.core.errors import InputError
from rewardsmith.core.sampling import Query
from rewardsmith.models.kinds import KIND
from rewardsmith.models.seeding import generator_of, seeded

_COLDEST = 1e-3  # stands for a temperature of 0, by which DiffusionGemma would divide


@dataclass(frozen=True)
class Masked:
    """An encoder with a head for masked tokens, such as ModernBERT."""

    marks_noise: ClassVar[bool] = True  # the model can tell which tokens are noise

    noise_ids: range
    window: int | None = None  # it denoises so many tokens at a time, and sees none after them
    loader: Any = AutoModelForMaskedLM

    @classmethod
    def of(cls, config: Any, tokenizer: Any) -> Self:
        known = (getattr(holder, "mask_token_id", None) for holder in (config, tokenizer))
        if (mask := next((token for token in known if token is not None), None)) is None:
            raise InputError("neither the model's configuration nor its tokenizer has a mask token")
        return cls(range(mask, mask + 1))

    def noise(self, count: int, seed: int) -> Tensor:
        ids = self.noise_ids
        return torch.randint(ids.start, ids.stop, [count], generator=generator_of(seed))

    def logits(self, model: Any, ids: Tensor, start: int) -> Tensor:
        """For the tokens from `start` on. Rows are of one length, so nothing is padded."""
        logits: Tensor = model(input_ids=ids).logits
        return logits[:, start:]


class Llada(Masked):
    @classmethod
    def of(cls, config: Any, tokenizer: Any) -> Self:
        loader = AutoModelForCausalLM if hasattr(config, KIND) else AutoModel  # its own code's
        return replace(super().of(config, tokenizer), loader=loader)


class Dream(Llada):
    """It began as a causal model, and still predicts each token from the place before it."""

    def logits(self, model: Any, ids: Tensor, start: int) -> Tensor:
        return super().logits(model, ids, start - 1)[:, :-1]


class DiffusionGemma(Masked):
    """Its noise is random tokens. An encoder reads all that comes before the current canvas."""

    marks_noise = False

    @classmethod
    def of(cls, config: Any, tokenizer: Any) -> Self:
        vocabulary = range(config.text_config.vocab_size)
        return cls(vocabulary, config.canvas_length, AutoModelForImageTextToText)

    def logits(self, model: Any, ids: Tensor, start: int) -> Tensor:
        logits: Tensor = model(input_ids=ids[:, :start], decoder_input_ids=ids[:, start:]).logits
        return logits

    def generate(self, model: Any, prompt: Tensor, query: Query, stops: Collection[int]) -> Tensor:
        """By its own sampler, which revises tokens and conditions each step on the one before.

        The query's temperature scales that sampler's falling one.
        """
        own, scale = model.generation_config, max(query.temperature, _COLDEST)
        usual = own._get_default_generation_params()
        ends = {name: scale * (getattr(own, name) or usual[name]) for name in ("t_min", "t_max")}
        with seeded(query.seed):
            output = model.generate(
                prompt[None],
                max_new_tokens=query.max_new_tokens,
                eos_token_id=sorted(stops),
                return_dict_in_generate=True,
                **ends,
            )
        tokens: Tensor = output.sequences[0, len(prompt) :]
        return tokens


NETWORKS = {"masked": Masked, "llada": Llada, "dream": Dream, "diffusion_gemma": DiffusionGemma}
