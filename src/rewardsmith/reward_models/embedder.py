"""Sentence embeddings, to find texts that are alike."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from rewardsmith.core.grouping import batches, map_in_order
from rewardsmith.models.hardware import choose_hardware
from rewardsmith.models.loading import pretrained
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import context_length

_QUERIES_AT_ONCE = 256


class Embedder:
    """The mean of a model's last hidden states, of length 1. The model loads on first use."""

    def __init__(self, name: str) -> None:
        self._settings = ModelSettings(name=name)
        self._hardware = choose_hardware(self._settings)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], on the CPU. A text that is too long loses its end."""
        model, tokenizer = self._loaded
        limit = context_length(model.config, tokenizer)
        ids = tokenizer(
            [text or " " for text in texts], truncation=True, max_length=limit
        ).input_ids

        def means(rows: list[list[int]]) -> Tensor:
            given = torch.tensor(rows, device=model.device)
            states: Tensor = model(input_ids=given).last_hidden_state
            return states.float().mean(1).cpu()

        # Only texts of one length run together, so nothing is padded.
        length, budget = [*map(len, ids)].__getitem__, self._hardware.micro_batch_tokens
        alike = batches(range(len(ids)), length, length, budget)
        return normalize(torch.stack(map_in_order(means, ids, alike)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer = pretrained(AutoTokenizer, self._settings, "tokenizer")
        model = pretrained(AutoModel, self._settings, "weights", dtype=self._hardware.dtype)
        return model.to(self._hardware.device).eval(), tokenizer


def nearest(
    queries: Tensor, keys: Tensor, count: int, low: float, high: float = 2.0
) -> list[list[tuple[int, float]]]:
    """Each query's `count` nearest keys as (index, cosine), if that is from `low` to `high`."""
    found = []
    for some in queries.split(_QUERIES_AT_ONCE):
        cosines = some @ keys.T
        best = cosines.masked_fill(cosines > high, -torch.inf).topk(min(count, len(keys)))
        for places, values in zip(best.indices.tolist(), best.values.tolist(), strict=True):
            found.append([pair for pair in zip(places, values, strict=True) if pair[1] >= low])
    return found


def similar_texts(
    embedder: str, texts: Sequence[str], count: int, low: float, high: float
) -> list[list[int]]:
    """For each text, the places of its `nearest` among the others."""
    embedded = Embedder(embedder).embed(texts)
    rows = enumerate(nearest(embedded, embedded, count + 1, low, high))
    return [[place for place, _ in row if place != own][:count] for own, row in rows]
