"""Runs a model's towers, and splices what they make of the media into a pass of its decoder.

Each image or clip goes alone through the model's own forward, which is stopped at the decoder.
What the decoder was about to get is the media's features, whatever the family.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rewardsmith.core.errors import InputError
from rewardsmith.core.media_tokens import MediaToken, spans_of
from rewardsmith.core.prompts import refuse_media
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import attending_by, decoder_of, replaced, towers_of
from rewardsmith.models.packing import to_device
from rewardsmith.models.processor import Processor, placeholders_of

# The logit of a placeholder. It is finite, so that entropies and divergences stay so.
SUPPRESSED = -1e3
_CACHE_SHARE, _MOST_BYTES = 0.25, 2**31  # of `hardware.cache_bytes`, in the host's memory
_SPLICED = {"inputs_embeds", "attention_mask", "position_ids", "visual_pos_masks"}
_SPLICED |= {"deepstack_visual_embeds", "per_layer_inputs"}  # the decoder makes the last again
_LAYER_TYPES = ("full_attention", "sliding_attention")


@dataclass(frozen=True)
class Features:
    """What the decoder gets for one image or clip. Tokens count from its first placeholder."""

    places: Tensor  # [placeholders]
    embeddings: Tensor  # [placeholders, 1 + layers that get more (Qwen3-VL), width]
    offsets: Tensor  # [3, tokens]: each one's M-RoPE position, less its place in the sequence
    shift: int  # that offset for all the tokens that follow
    ahead: Tensor  # [placeholders]: how many more follow in the same run
    both_ways: frozenset[str]  # the types of layer in which a placeholder sees those (Gemma)


@dataclass(frozen=True)
class Lookahead:
    """In these types of layer, each token of a pass also sees so many of those after it."""

    layer_types: frozenset[str]
    counts: Tensor


@dataclass(frozen=True)
class Splice:
    """What media changes in one pass."""

    places: Tensor
    embeddings: Tensor
    offsets: Tensor | None
    ahead: Lookahead | None

    @contextmanager
    def into(self, decoder: Any, ids: Tensor, positions: Tensor) -> Iterator[dict[str, Any]]:
        """Wraps the pass, and gives its keywords."""
        filler, table = decoder.config.pad_token_id or 0, decoder.get_input_embeddings()
        keywords: dict[str, Any] = {
            "input_ids": ids.index_fill(1, self.places, filler),
            "position_ids": positions
            if self.offsets is None
            else positions + self.offsets[:, None],
        }
        inputs, *deeper = self.embeddings.unbind(1)
        if deeper:
            mask = torch.zeros_like(ids, dtype=torch.bool).index_fill_(1, self.places, True)
            keywords |= {"visual_pos_masks": mask, "deepstack_visual_embeds": deeper}
        if self.ahead:
            keywords["ahead"] = self.ahead
        look_up = table.forward

        def embed(ids: Tensor) -> Tensor:
            states: Tensor = look_up(ids)
            return states.index_copy(1, self.places, inputs[None].to(states.dtype))

        with replaced({table: embed}):
            yield keywords


@dataclass
class _Cache:
    """Frozen towers' features, of which the least recently used are evicted. Shifts all stay."""

    features: OrderedDict[MediaToken, Features] = field(default_factory=OrderedDict)
    size: int = 0
    shifts: dict[str, int] = field(default_factory=dict)

    def add(self, token: MediaToken, features: Features, room: float) -> None:
        self.features[token] = replace(features, embeddings=features.embeddings.cpu())
        self.size += features.embeddings.nbytes
        while self.size > room:
            self.size -= self.features.popitem(last=False)[1].embeddings.nbytes


# A policy's copies and shards have its processor and its frozen towers, so they share one cache.
_caches: WeakKeyDictionary[Processor, _Cache] = WeakKeyDictionary()


class Towers:
    """A model's encoders of images and sound. A model that has none refuses any media."""

    def __init__(
        self, model: Any, processor: Processor | None, hardware: Hardware, usage: Counter[str]
    ) -> None:
        self._model, self._hardware, self._usage = model, hardware, usage
        towers = towers_of(model).values() if processor else ()
        self._processor = processor if towers else None
        self._towers = torch.nn.ModuleList(towers)
        ids = placeholders_of(model.config) if towers else ()
        # Without its media a placeholder means nothing, so none is sampled or given probability.
        vocabulary = model.config.get_text_config().vocab_size
        self.suppressed = sorted(t for t in ids if t < vocabulary)

    def suppress(self, logits: Tensor) -> Tensor:
        """Rules out the placeholders, in place."""
        return logits.index_fill_(-1, self._suppressed, SUPPRESSED) if self.suppressed else logits

    def inputs(self, sequence: Sequence[int], rows: Tensor) -> dict[str, Tensor]:
        """For the model's own forward, on rows of ids that each have this sequence's media."""
        if not (tokens := [span.token for span in spans_of(sequence)]):
            return {"input_ids": rows}
        self._usage["encoded"] += len(tokens) * len(rows)
        return self._tensors(tokens, rows.cpu())

    def splice(self, pieces: Sequence[tuple[Sequence[int], int]]) -> Splice:
        """For a pass over each of these sequences from that place on, laid end to end."""
        found: dict[MediaToken, Features] = {}
        places, embeddings, counts, offsets = [], [], [], []
        done = 0
        for ids, start in pieces:
            own = torch.zeros(3, len(ids), dtype=torch.long)
            for token, first, stop in spans_of(ids):
                if stop > start:
                    features = found[token] = found.get(token) or self._features(token)
                    cached = int((features.places < start - first).sum())
                    places.append(features.places[cached:] + done + first - start)
                    embeddings.append(features.embeddings[cached:].to(self._hardware.device))
                    counts.append(features.ahead[cached:])
                    own[:, first:stop] += features.offsets
                own[:, stop:] += self._shift(token)
            offsets.append(own[:, start:])
            done += len(ids) - start
        device, place, offset = self._hardware.device, torch.cat(places), torch.cat(offsets, 1)
        ahead = torch.zeros(done, dtype=torch.long).index_copy_(0, place, torch.cat(counts))
        types = frozenset().union(*(features.both_ways for features in found.values()))
        return Splice(
            to_device(place, device),
            torch.cat(embeddings),
            to_device(offset, device) if offset.any() else None,
            Lookahead(types, to_device(ahead, device)) if types else None,
        )

    def shift(self, ids: Sequence[int]) -> int:
        """What M-RoPE adds to the position of a token that follows all these."""
        return sum(self._shift(span.token) for span in spans_of(ids))

    @cached_property
    def _suppressed(self) -> Tensor:
        return to_device(self.suppressed, self._hardware.device)

    def _processor_for(self, token: MediaToken) -> Processor:
        return self._processor or refuse_media(token.media)

    def _cache(self, token: MediaToken) -> _Cache:
        return _caches.setdefault(self._processor_for(token), _Cache())

    def _shift(self, token: MediaToken) -> int:
        shift = self._cache(token).shifts.get(repr(token))
        return self._features(token).shift if shift is None else shift

    def _features(self, token: MediaToken) -> Features:
        cache = self._cache(token)
        if any(weight.requires_grad for weight in self._towers.parameters()):
            cache.features.clear()
            cache.size, features = 0, self._encode(token)
        elif token in cache.features:
            cache.features.move_to_end(token)
            return cache.features[token]
        else:
            with torch.no_grad():
                features = self._encode(token)
            cache.add(token, features, min(_CACHE_SHARE * self._hardware.cache_bytes, _MOST_BYTES))
        cache.shifts[repr(token)] = features.shift
        return features

    def _tensors(self, tokens: Sequence[MediaToken], rows: Tensor | None) -> dict[str, Tensor]:
        processor = self._processor_for(tokens[0])
        for token in tokens:
            if processor.placeholder(token.media) != token:
                raise InputError(
                    f"the tokens of {token.media.name} were made for another model, or another "
                    "model.image_size: models that read each other's tokens need one processor"
                )
        tensors = processor.tensors([token.media for token in tokens], rows)
        return {name: tensor.to(self._hardware.device) for name, tensor in tensors.items()}

    def _encode(self, token: MediaToken) -> Features:
        self._usage["encoded"] += 1
        tensors, decoder = self._tensors([token], None), decoder_of(self._model)
        given = _decoder_inputs(self._model, decoder, tensors)
        try:
            return _features_in(given, tensors["input_ids"][0].cpu(), int(token), decoder)
        except NotImplementedError as error:
            raise InputError(
                f"the fast path cannot give this model media, since {error}: set model.fast=false"
            ) from None


class _Reached(Exception):  # noqa: N818
    """Stops a forward pass at the decoder, with the keywords that it was given."""


def _decoder_inputs(model: Any, decoder: Any, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    def stop(*unused: object, **given: Any) -> NoReturn:
        raise _Reached(given)

    try:
        with replaced({decoder: stop}), attending_by(decoder, "eager"):  # which has real masks
            model(**tensors, use_cache=False)
    except _Reached as reached:
        return dict(reached.args[0])
    return {}


def _features_in(given: Mapping[str, Any], ids: Tensor, placeholder: int, decoder: Any) -> Features:
    """Refuses whatever a `Splice` would not give the decoder again."""
    states, is_media = given.get("inputs_embeds"), ids == placeholder
    others = [name for name, v in given.items() if isinstance(v, Tensor) and name not in _SPLICED]
    if others or states is None or states.shape[1] != len(ids):
        raise NotImplementedError(f"its decoder takes {' and '.join(others) or 'other inputs'}")
    with torch.no_grad():
        text = decoder.get_input_embeddings()(ids[~is_media].to(states.device))
    if not torch.equal(states[0, ~is_media], text.to(states.dtype)):
        raise NotImplementedError("media changes the embeddings of its text")
    places = is_media.nonzero()[:, 0]
    first, stop = int(places[0]), int(places[-1]) + 1
    offsets = _offsets(given.get("position_ids"), len(ids))
    if offsets[:, :first].any() or (offsets[:, stop:] != offsets[0, -1]).any():
        raise NotImplementedError("it counts positions in its own way")
    layers = [states[0, is_media], *(given.get("deepstack_visual_embeds") or ())]
    both_ways, ahead = _looking_ahead(given.get("attention_mask"), is_media)
    return Features(
        places - first,
        torch.stack(layers, 1),
        offsets[:, first:stop],
        int(offsets[0, -1]),
        ahead[places],
        both_ways,
    )


def _offsets(positions: Tensor | None, length: int) -> Tensor:
    """[3, length]. Some decoders are given a row of plain positions before the three."""
    plain = torch.arange(length)
    own = plain if positions is None else positions.cpu()
    return own.reshape(-1, length)[-3:].expand(3, -1) - plain


def _looking_ahead(masks: Any, is_media: Tensor) -> tuple[frozenset[str], Tensor]:
    """The types of layer whose mask lets tokens see later ones, and how many each token sees."""
    by_type = masks if isinstance(masks, Mapping) else dict.fromkeys(_LAYER_TYPES, masks)
    square = {name: m for name, m in by_type.items() if isinstance(m, Tensor) and m.dim() == 4}
    later = {name: (mask[0, 0] == 0).triu(1).cpu() for name, mask in square.items()}
    if not (later := {name: seen for name, seen in later.items() if seen.any()}):
        return frozenset(), torch.zeros_like(is_media, dtype=torch.long)
    runs = (~is_media).cumsum(0)
    in_same_run = ((runs[:, None] == runs) & is_media & is_media[:, None]).triu(1)
    if not all(torch.equal(seen, in_same_run) for seen in later.values()):
        raise NotImplementedError("its text attends both ways")
    return frozenset(later), in_same_run.sum(1)
