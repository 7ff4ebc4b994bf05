"""The tokens of a reply that was given rather than sampled, as the chat template writes them."""

from dataclasses import replace
from itertools import groupby

from rewardsmith.core.calls import calls_of
from rewardsmith.core.media_tokens import whole_media
from rewardsmith.core.prompts import as_messages
from rewardsmith.core.records import Message, Prompt, Rollout
from rewardsmith.core.responses import text_of_message
from rewardsmith.models.chat_template import QUESTION
from rewardsmith.models.codec import Codec


def encode_reply(codec: Codec, prompt: Prompt, reply: Prompt) -> Rollout:
    """`reply` is text, or the rest of a conversation. The assistant's turns train."""
    turns = [{"role": "assistant", "content": reply}] if isinstance(reply, str) else list(reply)
    while turns and turns[-1]["role"] != "assistant":
        turns.pop()
    said: list[Message] = as_messages(prompt)
    ids = list(codec.encode(prompt))
    start, trainable = len(ids), [False] * len(ids)
    for is_own, run in groupby(turns, lambda turn: turn["role"] == "assistant"):
        for added in ([turn] for turn in run) if is_own else [list(run)]:
            if is_own:
                unwanted, new = _own_ids(codec, said, added[0])
                del ids[len(ids) - unwanted :], trainable[len(trainable) - unwanted :]
                start = min(start, len(ids))
            else:
                calls = calls_of(said[-1].get("tool_calls") or [])
                ending, new = codec.between(calls, added)
                if ending and ending[-1] in codec.stop_ids:  # the last turn's may be another
                    ids[-1:], trainable[-1:] = ending[-1:], [True]
            ids += new
            trainable += [is_own] * len(new)
            said += added
    kept = slice(start, whole_media(ids, codec.context_length or len(ids)))
    rollout = codec.written(tuple(ids[:start]), tuple(ids[kept]))
    return replace(rollout, trainable=tuple(trainable[kept]))


def _own_ids(codec: Codec, said: list[Message], turn: Message) -> tuple[int, tuple[int, ...]]:
    """How many tokens to drop from the end of the prompt, and the turn's own ids."""
    if codec.chats and said[-1]["role"] != "assistant":
        return codec.turn_ids(said, turn)
    # There is no template, or the turn goes on from one that has begun.
    ending = codec.turn_ids([QUESTION], {**turn, "content": "."})[1] if codec.chats else ()
    return 0, (*codec.encode_text(text_of_message(turn)), *(ending[-1:] or [codec.end_id]))
