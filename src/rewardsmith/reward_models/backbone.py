"""The model under a reward's heads. It turns passages into hidden states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoModel, AutoTokenizer

from rewardsmith.core.content import media_within, parts_of, text_of
from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by, map_in_order
from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.prompts import as_content, check_text_only, media_in, prompt_text
from rewardsmith.core.records import Prompt, TokenIds
from rewardsmith.models.adapters import has_adapter
from rewardsmith.models.hardware import Hardware, choose_hardware
from rewardsmith.models.layers import base_of
from rewardsmith.models.loading import config_or_none, model_source, pretrained
from rewardsmith.models.policy import Policy
from rewardsmith.models.saving import save_weights
from rewardsmith.models.scaling import Scaling
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.control_tokens import ControlTokens
from rewardsmith.reward_models.passages import Encoding, Passage, States
from rewardsmith.reward_models.settings import BackboneSettings

T = TypeVar("T")


class Backbone(ABC):
    """What a causal model and an encoder have in common."""

    causal: ClassVar[bool]  # whether a token's state is blind to the text after it

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        hardware: Hardware,
        settings: BackboneSettings,
        context: int | None,
    ) -> None:
        self.model, self.tokenizer, self.hardware = model, tokenizer, hardware
        self.frozen, self._pooling = settings.frozen, settings.pooling
        self.width: int = model.config.get_text_config().hidden_size
        self.limit = min(settings.max_tokens, context or settings.max_tokens)
        self._control = ControlTokens(tokenizer)
        added = tokenizer.added_tokens_decoder.items()
        self.control_ids = {n for n, t in added if self._control.escaped(t.content) != t.content}

    @property
    def trainable(self) -> dict[str, nn.Parameter]:
        weights = () if self.frozen else self.model.named_parameters()
        return {name: weight for name, weight in weights if weight.requires_grad}

    def encode(self, passage: Passage) -> Encoding:
        """Text that is too long loses the prompt's start, down to half the room, then its end."""
        prompt, (tokens, ends) = self._encode_prompt(passage.prompt), self._encode_response(passage)
        room = self.limit - 1
        cut = len(prompt) + len(tokens) > room
        if len(prompt) > (kept := max(self._least_kept(prompt), room - len(tokens))):
            prompt = prompt[:1] + prompt[1 - kept :]
        left = room - len(prompt)
        tokens, closing = tokens[:left], self._closing
        if tokens and self.causal and not passage.finished:
            tokens, closing = tokens[:-1], tokens[-1]
        return Encoding(prompt, tokens, closing, ends[:left], cut)

    def windows(self, passage: Passage) -> list[Passage]:
        """The passage, or else stretches of its response that each fit and together hold it all."""
        room, (_, ends) = self.limit - 1, self._encode_response(passage)
        size = room - self._least_kept(self._encode_prompt(passage.prompt))
        if len(ends) <= size:
            return [passage]
        starts, offsets = [*range(0, len(ends) - size, size), len(ends) - size], (0, *ends)
        stretches = (passage.response[offsets[start] : offsets[start + size]] for start in starts)
        return [replace(passage, response=text, token_ids=()) for text in stretches]

    def states(self, encodings: Sequence[Encoding]) -> list[States]:
        """The states of one micro-batch, in one pass."""
        return [
            self._pool(encoding, hidden.float())
            for encoding, hidden in zip(encodings, self._hidden(encodings), strict=True)
        ]

    def read(self, encodings: Sequence[Encoding]) -> Iterator[tuple[int, States]]:
        """The index and the states of each, without gradient, one micro-batch at a time."""
        for batch in self.batches([[encoding] for encoding in encodings]):
            with torch.no_grad():
                states = self.states([encodings[index] for index in batch])
            yield from zip(batch, states, strict=True)

    def map_states(self, take: Callable[[int, States], T], passages: Iterable[Passage]) -> list[T]:
        """What `take` makes of each passage's index and states, in the passages' order."""
        found = {n: take(n, states) for n, states in self.read([*map(self.encode, passages)])}
        return [found[n] for n in range(len(found))]

    def backpropagate(
        self, encodings: Sequence[Encoding], loss: Callable[[list[States]], Tensor]
    ) -> float:
        """Add the gradient of `loss`, and return its value."""
        with self._differentiable():
            value = loss(self.states(encodings))
            torch.autograd.backward(value)
        return value.item()

    def backpropagate_in_pieces(
        self, encodings: Sequence[Encoding], loss: Callable[[list[States]], Tensor]
    ) -> float:
        """The same in the memory of one micro-batch, for the price of a second forward pass."""
        batches = list(self.batches([[encoding] for encoding in encodings]))
        if len(batches) == 1:
            return self.backpropagate(encodings, loss)
        leaves: dict[int, Tensor] = {}
        for batch in batches:
            with torch.no_grad():
                hidden = self._hidden([encodings[index] for index in batch])
            leaves |= {
                i: h.float().clone().requires_grad_() for i, h in zip(batch, hidden, strict=True)
            }
        value = loss([self._pool(encoding, leaves[i]) for i, encoding in enumerate(encodings)])
        torch.autograd.backward(value)
        for batch in batches:
            with self._differentiable():
                again = self._hidden([encodings[index] for index in batch])
                torch.autograd.backward([h.float() for h in again], [leaves[i].grad for i in batch])
        return value.item()

    def batches(self, units: Sequence[Sequence[Encoding]]) -> Iterator[list[int]]:
        """Indices of units, in micro-batches. A unit stays whole, and a prompt counts once."""
        batch: list[int] = []
        prompts: set[TokenIds] = set()
        used = 0
        for index in sorted(range(len(units)), key=lambda i: units[i][0].prompt_ids):
            if (
                batch
                and used + self._cost(units[index], prompts) > self.hardware.micro_batch_tokens
            ):
                yield batch
                batch, prompts, used = [], set(), 0
            used += self._cost(units[index], prompts)
            prompts.update(encoding.prompt_ids for encoding in units[index])
            batch.append(index)
        if batch:
            yield batch

    @property
    @abstractmethod
    def tokens_spent(self) -> int:
        """How many tokens the model has computed."""

    def prefix_cache(self) -> AbstractContextManager[None]:
        """Within this, a causal model does not compute again a prefix that it has read."""
        return nullcontext()

    def save(self, folder: Path) -> None:
        """All the weights, so an adapter is merged in."""
        whole = self.model.merge_and_unload() if has_adapter(self.model) else self.model
        save_weights(whole, folder)
        self.tokenizer.save_pretrained(folder)

    @property
    @abstractmethod
    def _closing(self) -> int: ...

    @abstractmethod
    def _encode_prompt(self, prompt: Prompt) -> TokenIds: ...

    @abstractmethod
    def _hidden(self, encodings: Sequence[Encoding]) -> list[Tensor]:
        """For each, the last layer's state at every one of its `ids`."""

    def _differentiable(self) -> AbstractContextManager[object]:
        return torch.enable_grad()

    def _cost(self, unit: Sequence[Encoding], prompts: set[TokenIds]) -> int:
        if not self.causal:
            return sum(len(encoding.ids) for encoding in unit)
        new = {encoding.prompt_ids for encoding in unit} - prompts
        return sum(map(len, new)) + sum(len(encoding.token_ids) + 1 for encoding in unit)

    def _encode_response(self, passage: Passage) -> tuple[TokenIds, tuple[int, ...]]:
        """A response that spells a control token must not be able to close itself."""
        ids: list[int] = []
        ends: list[int] = []
        for token, (start, end) in self._tokens_of(passage.response):
            pieces = [token]
            if token in self.control_ids and token != self.tokenizer.unk_token_id:
                # The tokenizer splits only those that it calls special.
                escaped = self._control.escaped(passage.response[start:end])
                pieces = [piece for piece, _ in self._tokens_of(escaped)]
            ids += pieces
            ends += [end] * len(pieces)
        return tuple(ids), tuple(ends)

    def _tokens_of(self, text: str) -> Iterator[tuple[int, tuple[int, int]]]:
        found = self.tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=True,
            return_offsets_mapping=True,
            verbose=False,
        )
        return zip(found["input_ids"], found["offset_mapping"], strict=True)

    def _escaped(self, prompt: Prompt) -> Prompt:
        if isinstance(prompt, str):
            return self._control.escaped(prompt)

        def escaped(content: Any) -> Any:
            parts = parts_of(content)
            if not media_within(parts):
                return self._control.escaped(text_of(parts))
            return as_content(self._control.escaped(p) if isinstance(p, str) else p for p in parts)

        return [{**message, "content": escaped(message.get("content"))} for message in prompt]

    def _least_kept(self, prompt: TokenIds) -> int:
        """How many tokens of a prompt stay, however long the response. Media is never cut."""
        if not has_media(prompt):
            return min(len(prompt), (self.limit - 1) // 2)
        if len(prompt) >= self.limit - 1:
            raise InputError(
                f"a prompt with media has {len(prompt):,} tokens, and the reward model reads "
                f"{self.limit:,}: lower model.image_size, or raise backbone.max_tokens"
            )
        return len(prompt)

    def _pool(self, encoding: Encoding, hidden: Tensor) -> States:
        """`hidden` has a row for each token. An encoder's "last" is the mean over the response."""
        own = hidden[len(encoding.prompt_ids) - 1 :]
        if self._pooling == "mean":
            return States(encoding, hidden.mean(0), own)
        return States(encoding, own[-1] if self.causal else own[1:].mean(0), own)


class CausalBackbone(Backbone):
    """Runs on the policy's packed path: a shared prompt is computed once, and nothing is padded."""

    causal = True

    def __init__(self, policy: Policy, settings: BackboneSettings) -> None:
        codec = policy.codec
        super().__init__(
            policy.model, codec.tokenizer, policy.hardware, settings, codec.context_length
        )
        self.policy = policy
        self._scaling = Scaling.of(base_of(policy.model), policy.hardware)
        self._codec = replace(codec, context_length=None)  # a long prompt is cut, not refused

    def language_loss(self, states: States) -> Tensor:
        """The summed cross-entropy of a response's tokens, with the closing one."""
        targets = (*states.encoding.token_ids, states.encoding.closing)
        with self.hardware.autocast():
            logits = self._scaling(self.model.get_output_embeddings()(states.hidden[:-1]))
        labels = torch.tensor(targets, device=logits.device)
        return cross_entropy(logits.float(), labels, reduction="sum")

    def mean_language_loss(self, states: Iterable[Sequence[States]]) -> Tensor:
        """Of a batch of examples: the mean over each passage's tokens, and then over passages."""
        passages = (each for example in states for each in example)
        return torch.stack([self.language_loss(s) / len(s.hidden[1:]) for s in passages]).mean()

    @property
    def tokens_spent(self) -> int:
        return self.policy.usage["computed"]

    def prefix_cache(self) -> AbstractContextManager[None]:
        return self.policy.prefix_cache()

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self._codec.processor:
            self._codec.processor.save(folder)

    @property
    def _closing(self) -> int:
        return int(self.tokenizer.eos_token_id or min(self._codec.stop_ids, default=0))

    def _encode_prompt(self, prompt: Prompt) -> TokenIds:
        readable = (
            prompt if self.tokenizer.chat_template or media_in(prompt) else prompt_text(prompt)
        )
        # Text that is not put in a template may be one already, with control tokens that are meant.
        is_raw = isinstance(readable, str) and not self._codec.chats
        return self._codec.encode((readable if is_raw else self._escaped(readable)) or "\n")

    def _encode_response(self, passage: Passage) -> tuple[TokenIds, tuple[int, ...]]:
        if not passage.token_ids:
            return super()._encode_response(passage)
        return passage.token_ids, self._codec.token_ends(passage.token_ids, passage.response)

    def _hidden(self, encodings: Sequence[Encoding]) -> list[Tensor]:
        return self.policy.hidden([encoding.ids for encoding in encodings])

    def _differentiable(self) -> AbstractContextManager[object]:
        return self.policy.differentiable()


class EncoderBackbone(Backbone):
    """A model such as BERT, which reads the prompt and the response as a pair of texts."""

    causal = False
    tokens_spent = 0

    @property
    def _closing(self) -> int:
        return int(self.tokenizer.sep_token_id or self.tokenizer.eos_token_id or 0)

    def _encode_prompt(self, prompt: Prompt) -> TokenIds:
        check_text_only(prompt, "an encoder")
        ids = self.tokenizer.encode(self._escaped(prompt_text(prompt)), verbose=False)
        return tuple(ids) or (self._closing,)

    def _hidden(self, encodings: Sequence[Encoding]) -> list[Tensor]:
        # Only passages of one length run together, so nothing is padded.
        lengths = [len(encoding.ids) for encoding in encodings]
        self.tokens_spent += sum(lengths)
        alike = group_by(range(len(encodings)), lengths.__getitem__)
        return map_in_order(self._run, encodings, (alike[length] for length in sorted(alike)))

    def _run(self, encodings: Sequence[Encoding]) -> Tensor:
        inputs = {"input_ids": [encoding.ids for encoding in encodings]}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = [
                (0,) * len(e.prompt_ids) + (1,) * (len(e.token_ids) + 1) for e in encodings
            ]
        tensors = {k: torch.tensor(v, device=self.hardware.device) for k, v in inputs.items()}
        with self.hardware.autocast():
            states: Tensor = self.model(**tensors).last_hidden_state
        return states


def open_backbone(model: ModelSettings, settings: BackboneSettings, seed: int = 0) -> Backbone:
    """A causal model or an encoder, by any name but a URL. The seed initialises an adapter."""
    source = None if is_encoder(model) else model_source(model)
    if model.quantization or (source and source.is_quantized):
        # Saving merges the adapter in, and rounding the sum would change what was fitted.
        raise InputError("a reward model cannot be fitted on quantized weights")
    if source:
        return CausalBackbone(source.load(seed), settings)
    if model.lora.rank:
        raise InputError(f"model.lora is for causal models, and {model.name!r} is an encoder")
    hardware = choose_hardware(model)
    tokenizer = pretrained(AutoTokenizer, model, "tokenizer")
    body = pretrained(AutoModel, model, "weights", dtype=torch.float32)
    context = context_length(body.config, tokenizer)
    return EncoderBackbone(body.to(hardware.device).eval(), tokenizer, hardware, settings, context)


def is_encoder(model: ModelSettings) -> bool:
    if (config := config_or_none(model)) is None:
        return False
    decodes = getattr(config, "is_decoder", False) or getattr(config, "is_encoder_decoder", False)
    return type(config) in MODEL_FOR_MASKED_LM_MAPPING and not decodes


def context_length(config: Any, tokenizer: Any) -> int:
    """RoBERTa has more positions than it can use, which only its tokenizer knows."""
    known = int(tokenizer.model_max_length)
    return min(known, getattr(config.get_text_config(), "max_position_embeddings", None) or known)
