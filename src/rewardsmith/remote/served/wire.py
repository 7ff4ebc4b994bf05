"""Writes the requests of the OpenAI protocol, without whatever a server has refused."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any, NamedTuple

import httpx
from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, field_validator

from rewardsmith.core.calls import tools_of, without_tools
from rewardsmith.core.content import text_of
from rewardsmith.core.prompts import as_messages, media_in
from rewardsmith.core.records import Message, Schema
from rewardsmith.core.responses import REASONING_KEYS
from rewardsmith.core.sampling import Query
from rewardsmith.core.settings import Seconds, Settings
from rewardsmith.remote.served.media import in_parts

CHAT_ROUTE, TEXT_ROUTE = "/chat/completions", "/completions"
_OPENAI_HOST = "api.openai.com"  # its regions are subdomains

# A setting that is left out takes the server's default or the model's, and those truncate the
# distribution. Most of these are beyond the protocol, and each server knows only some of them.
_NEUTRAL = {
    "top_p": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "top_k": -1,
    "min_p": 0.0,
    "typical_p": 1.0,
    "repetition_penalty": 1.0,  # vLLM and SGLang
    "repeat_penalty": 1.0,  # llama.cpp
    "cache_prompt": False,  # llama.cpp, whose cache makes one seed give different text
}
_NEUTRAL_IN_TRANSFORMERS = {"top_k": 0, "min_p": None, "typical_p": 1.0, "repetition_penalty": 1.0}
_SEEDS = 2**31  # some servers keep 32 bits, and take the highest value to mean "random"

# A reply that the prompt has begun is sent in the first way that the server takes: with vLLM's
# flag, as a plain last message, marked `prefix` (Mistral, DeepSeek), or with a request to go on.
CONTINUE_FLAG, UNMARKED_PREFILL, PREFILL = "continue_final_message", "unmarked prefill", "prefill"
_GO_ON = "Go on with your reply from exactly where it stops, without repeating any of it."

DISPENSABLE = (
    *_NEUTRAL,
    *REASONING_KEYS,
    *("generation_config", "seed", "max_tokens", "stop", CONTINUE_FLAG),
)


class ServedSettings(Settings):
    """The `model.` settings of a served model."""

    id: str | None = None
    """The server's name for the model, if it lists several."""
    key_variable: str | None = None
    """The environment variable that holds the server's key."""
    concurrency: Annotated[int, Field(gt=0, le=1024)] = 8
    """The most requests to the server in flight."""
    timeout: Seconds = 600.0
    """Seconds to wait for the server's reply."""
    retries: NonNegativeInt = 5
    """Further attempts after a lost connection, a 408 or a 5xx."""
    chat_template: bool = True
    """If false, a text prompt goes to the server's /completions as it is."""
    template_options: dict[str, Any] = Field(default_factory=dict)
    """Passed to the server's chat template."""
    image_size: PositiveInt | None = None
    """A larger image is shrunk to this longest side before it is sent."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Fields to add to each request to the server."""

    @field_validator("key_variable")
    @classmethod
    def _is_set(cls, name: str | None) -> str | None:
        if name is not None and name not in os.environ:  # not quoted: it may be the key itself
            raise ValueError("give the name of an environment variable that is set, not the key")
        return name

    def key_variable_for(self, url: str) -> str | None:
        """OpenAI's key goes to another server only if the user names it."""
        parsed = httpx.URL(url)
        is_openai = parsed.scheme == "https" and f".{parsed.host}".endswith(f".{_OPENAI_HOST}")
        return self.key_variable or ("OPENAI_API_KEY" if is_openai else None)


class HttpRequest(NamedTuple):
    route: str
    body: dict[str, Any]
    features: set[str]  # what it would do without, if they were refused


class ListedModel(BaseModel):
    id: str
    context_length: int | None = Field(
        default=None, validation_alias=AliasChoices("max_model_len", "context_length")
    )


class ModelList(BaseModel):
    data: list[ListedModel]


def write_request(query: Query, settings: ServedSettings, refused: Collection[str]) -> HttpRequest:
    top_k = {"top_k": query.top_k} if query.top_k else {}
    sampling = {
        "max_completion_tokens" if "max_tokens" in refused else "max_tokens": query.max_new_tokens,
        "temperature": query.temperature,
        "seed": query.seed % _SEEDS,
        **_NEUTRAL,
        "top_p": query.top_p,
        **top_k,
        **({"stop": list(query.stop)} if query.stop else {}),
        "generation_config": json.dumps(
            {"do_sample": query.temperature > 0, **_NEUTRAL_IN_TRANSFORMERS, **top_k}
        ),
    }
    body = {name: value for name, value in sampling.items() if name not in refused}
    features = {*body}.difference(settings.extra)
    if settings.id is not None:
        body["model"] = settings.id
    if not is_chat(query, settings):
        return HttpRequest(TEXT_ROUTE, {"prompt": query.prompt, **body, **settings.extra}, features)
    said = _with_media_in_parts(as_messages(without_tools(query.prompt)), settings.image_size)
    messages = list(_in_openai_shape(list(said), refused))
    features.update(key for message in messages for key in REASONING_KEYS if key in message)
    if begun_reply(query) is not None:
        features |= {CONTINUE_FLAG, UNMARKED_PREFILL, PREFILL}.difference(refused)
        if PREFILL in refused:
            messages.append({"role": "user", "content": _GO_ON})
        elif UNMARKED_PREFILL in refused:
            messages[-1]["prefix"] = True
        elif CONTINUE_FLAG not in refused:
            body |= {CONTINUE_FLAG: True, "add_generation_prompt": False}
    if tools := tools_of(query.prompt):
        body["tools"] = list(map(_tool, tools))
    if settings.template_options:
        body["chat_template_kwargs"] = settings.template_options
    return HttpRequest(CHAT_ROUTE, {"messages": messages, **body, **settings.extra}, features)


def is_chat(query: Query, settings: ServedSettings) -> bool:
    return settings.chat_template or not isinstance(query.prompt, str)


def begun_reply(query: Query) -> str | None:
    """The assistant's words that close a prompt, which the model is to continue."""
    last = query.prompt[-1] if query.prompt else ""
    if isinstance(last, str) or last.get("role") != "assistant" or last.get("tool_calls"):
        return None
    return text_of(last.get("content"))


def _tool(schema: Schema) -> dict[str, Any]:
    """Hugging Face's schemas may describe the `return` value, which the API has no field for."""
    function = schema.get("function") or schema
    kept = {key: function[key] for key in function if key not in ("return", "type")}
    return {"type": "function", "function": kept}


def _with_media_in_parts(messages: Sequence[Message], image_size: int | None) -> Iterator[Message]:
    """A tool's message may hold only text, so the media of outputs follows in a user's."""
    for role, group in groupby(messages, lambda message: message.get("role")):
        run = list(group)
        for message in run:
            if media_in([message]):
                content = message["content"]
                parts = text_of(content) if role == "tool" else in_parts(content, image_size)
                message = {**message, "content": parts}
            yield message
        if role == "tool" and (media := media_in(run)):
            yield {"role": "user", "content": in_parts(media, image_size)}


def _in_openai_shape(
    messages: Sequence[Message], refused: Collection[str]
) -> Iterator[dict[str, Any]]:
    """In Hugging Face's shape, arguments and outputs are data, and calls need no ids."""
    unanswered: list[dict[str, Any]] = []
    for place, given in enumerate(messages):
        message = {k: v for k, v in given.items() if v is not None and k not in refused}
        if calls := message.pop("tool_calls", None):
            # Mistral takes only ids of nine letters and digits.
            message["tool_calls"] = [_call(c, f"c{place:04}{n:04}") for n, c in enumerate(calls)]
            unanswered = list(message["tool_calls"])
        elif message.get("role") == "tool":
            message["content"] = _output(message.get("content", ""))
            if unanswered and not message.get("tool_call_id"):
                named = (c for c in unanswered if c["function"]["name"] == message.get("name"))
                message["tool_call_id"] = next(named, unanswered[0])["id"]
            unanswered = [c for c in unanswered if c["id"] != message.get("tool_call_id")]
        else:
            message.setdefault("content", "")
        yield message


def _call(given: Mapping[str, Any], spare_id: str) -> dict[str, Any]:
    function = given.get("function") or given
    arguments = _as_text(function.get("arguments") or {})
    return {
        "id": given.get("id") or spare_id,
        "type": "function",
        "function": {"name": function.get("name"), "arguments": arguments},
    }


def _output(content: Any) -> str:
    parts = content if isinstance(content, list) else []
    is_parts = parts and all(isinstance(p, Mapping) and p.get("type") == "text" for p in parts)
    return text_of(parts) if is_parts else _as_text(content)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
