"""Turns prompts into token ids, and token ids into responses."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any

from tokenizers.decoders import DecodeStream

from rewardsmith.core.calls import calls_of
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError, PromptTooLongError, describe
from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.prompts import (
    as_messages,
    check_text_only,
    media_in,
    refuse_media,
    with_media,
)
from rewardsmith.core.reasoning import opened_by
from rewardsmith.core.records import Call, Message, Prompt, Rollout, TokenIds
from rewardsmith.core.responses import is_marker, rollout_of_messages, split_response
from rewardsmith.core.sampling import Request
from rewardsmith.models.chat_template import QUESTION, ChatTemplate
from rewardsmith.models.processor import Processor
from rewardsmith.models.settings import ModelSettings
from rewardsmith.models.turns import TurnWriter


@dataclass(frozen=True)
class Codec:
    tokenizer: Any
    stop_ids: frozenset[int]
    context_length: int | None
    settings: ModelSettings
    processor: Processor | None = None  # if the model sees or hears

    @property
    def chats(self) -> bool:
        return bool(self.settings.chat_template and self.tokenizer.chat_template)

    @property
    def end_id(self) -> int:
        """What ends a response where there is no chat template."""
        return int(self.tokenizer.eos_token_id)

    @property
    def reasons(self) -> bool:
        return self.chats and self.template.reasons

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer, self.settings.template_options)

    def encode(self, prompt: Prompt) -> TokenIds:
        """The ids of a prompt, which must leave room for a response."""
        if self.chats or not isinstance(prompt, str):
            # The template puts in any BOS token itself.
            ids = self._encode_with(
                as_messages(prompt), lambda turns, said: turns.template.render(said)
            )
        else:
            ids = tuple(self.tokenizer.encode(self._as_text(prompt), verbose=False))
        if not ids:
            raise InputError("the prompt is empty")
        if self.context_length and len(ids) >= self.context_length:
            raise PromptTooLongError(
                f"the prompt has {len(ids):,} tokens, which leaves no room for a response in "
                f"the model's context of {self.context_length:,}"
                + (". Images take fewer at a smaller model.image_size" if media_in(prompt) else "")
            )
        return ids

    def check_media(self, media: Sequence[Media]) -> None:
        """Refuses any of a kind that the model does not take."""
        for each in media:
            (self.processor or refuse_media(each)).check(each)

    def encode_text(self, text: str) -> TokenIds:
        """The ids of a piece of text, with nothing added around it."""
        text = self._as_text(text)
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        """What a reward reads. Of special tokens, only markers of reasoning and calls stay."""
        return self._spelled([token for token in ids if token not in self._hidden_ids])

    def shown(self, ids: Sequence[int]) -> str:
        """For a person: with special tokens, and each run of placeholders as one and its count."""
        runs = ((is_media, [*run]) for is_media, run in groupby(ids, lambda t: has_media([t])))
        return "".join(
            f"{self._spelled(run[:1])}×{len(run)}" if is_media else self._spelled(run)
            for is_media, run in runs
        )

    def written(self, prompt_ids: TokenIds, token_ids: TokenIds) -> Rollout:
        """The rollout of these tokens after that prompt. It has no log-probs."""
        text, prompt = self.decode(token_ids), self._spelled(prompt_ids)
        rollout = Rollout(text, prompt_ids, token_ids, (True,) * len(token_ids))
        rollout = replace(rollout, opened=opened_by(prompt))
        if self.chats and self.template.needs_own_parser:
            rollout = self._parsed(rollout, prompt)
        return replace(rollout, token_ends=self.token_ends(token_ids, rollout.text))

    def turn_ids(self, said: Sequence[Message], turn: Message) -> tuple[int, TokenIds]:
        """For a given turn of the assistant: how many tokens to drop from the end of its prompt
        (see `WrittenTurn.unwanted`), and the turn's own ids, through the one that ends it."""
        check_text_only([turn], "training on the assistant's turns")
        prompt, unwanted, text = self._turns_for(said).write(said, turn)
        before, whole = self.encode_text(prompt), self.encode_text(prompt + text)
        # Encoded alone, a text may begin otherwise. Encoded whole, it may join the prompt's end.
        ids = whole[len(before) :] if whole[: len(before)] == before else self.encode_text(text)
        if not ids or ids[-1] not in self.stop_ids:  # some models stop at the next party's token
            calls = calls_of(turn.get("tool_calls") or []) or split_response(text).calls
            following = [{"role": "tool", "content": "."}] if calls else [QUESTION]
            ids += self.between(calls[:1], following)[0][-1:] or (self.end_id,)
        return (len(self.encode_text(prompt + unwanted)) - len(before) if unwanted else 0), ids

    def between(
        self, calls: Sequence[Call], messages: Sequence[Message]
    ) -> tuple[TokenIds, TokenIds]:
        """What ends a turn that made these calls, and then the messages up to the next turn."""
        ids = self._encode_with(messages, lambda turns, said: turns.after(calls, said))
        end = next((n for n, token in enumerate(ids, 1) if not self._spelled([token]).isspace()), 0)
        # gpt-oss stops at one token, for which its template writes another in earlier turns.
        is_ending = end and (ids[end - 1] in self.stop_ids or self._spelled(ids[:end]) == "<|end|>")
        return (ids[:end], ids[end:]) if is_ending else ((), ids)

    def room_after(self, prompt_ids: TokenIds, wanted: int) -> int:
        """How many of the wanted new tokens fit in the context."""
        return min(wanted, self.context_length - len(prompt_ids)) if self.context_length else wanted

    def fitted(self, request: Request) -> Request:
        """The request, for no more tokens than fit in the context. That may be none."""
        room = self.room_after(request.prompt_ids, request.max_new_tokens)
        return replace(request, max_new_tokens=max(room, 0))

    def markers(self) -> list[str]:
        """The texts that encode as control tokens, such as `<|im_end|>` and `</tool_response>`."""
        added = self.tokenizer.added_tokens_decoder.values()
        return [t.content for t in added if t.special or t.content.startswith(("<", "["))]

    def _encode_with(
        self, messages: Sequence[Message], write: Callable[[TurnWriter, Sequence[Message]], str]
    ) -> TokenIds:
        """The ids of the text that is written for some messages, with their media in place."""
        turns = self._turns_for(messages)
        if not (self.processor and media_in(messages)):
            return self.encode_text(write(turns, messages))
        messages = as_messages(with_media(messages, lambda media: media.frames()))
        media = media_in(messages)
        escaped = partial(self.processor.escaped, kinds={each.kind for each in media})
        return self.processor.encode(write(turns, _with_texts(list(messages), escaped)), media)

    def _as_text(self, text: str) -> str:
        """With any placeholder in it escaped, since only media may bring one."""
        return self.processor.escaped(text) if self.processor else text

    def _turns_for(self, messages: Sequence[Message]) -> TurnWriter:
        self.check_media(media := media_in(messages))
        return self._media_turns if media else self._turns

    @cached_property
    def _media_turns(self) -> TurnWriter:
        """A tokenizer's template may know of tools but not of media, unlike its processor's."""
        own = self.processor and self.processor.chat_template
        options = {"chat_template": own, **self.settings.template_options}
        return replace(self._turns, template=ChatTemplate(self.tokenizer, options))

    @cached_property
    def _turns(self) -> TurnWriter:
        return TurnWriter(self.template, tuple(self._spelled([token]) for token in self.stop_ids))

    @cached_property
    def _hidden_ids(self) -> frozenset[int]:
        """The tokens that `decode` leaves out."""
        added = self.tokenizer.added_tokens_decoder.items()
        special = {token for token, t in added if t.special and not is_marker(t.content)}
        return self.stop_ids | special

    def _spelled(self, ids: Sequence[int]) -> str:
        """The text with every special token."""
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def _parsed(self, rollout: Rollout, prompt: str) -> Rollout:
        """A response whose markers only its own tokenizer knows, in those that rewards know."""
        try:
            message = self.tokenizer.parse_response(self._spelled(rollout.token_ids), prefix=prompt)
        except (ValueError, KeyError) as error:
            return replace(rollout, calls=(Call("", fault=describe(error)),))
        read = rollout_of_messages([{**message, "role": "assistant"}])
        return replace(rollout, text=read.text, calls=read.calls, opened="")

    def token_ends(self, ids: Sequence[int], text: str) -> tuple[int, ...]:
        """Where each token ends in `text`, which is `decode(ids)`."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is not None:
            stream, hidden = DecodeStream(skip_special_tokens=False), self._hidden_ids
            with suppress(Exception):  # bytes that are no character can derail a stream
                pieces = [(t not in hidden and stream.step(backend, t)) or "" for t in ids]
                return tuple(min(end, len(text)) for end in accumulate(map(len, pieces)))
        ends = (len(self.decode(ids[:count])) for count in range(1, len(ids) + 1))
        return tuple(min(end, len(text)) for end in accumulate(ends, max))


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Some messages with each text in them changed, down to the arguments of calls."""
    if isinstance(value, dict):
        return {key: _with_texts(member, change) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(member, change) for member in value]
    return change(value) if isinstance(value, str) else value
