"""The routes of a vLLM server for engines and teachers: token ids in and out, and new weights."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.records import Prompt, TokenIds
from rewardsmith.core.sampling import Continuation, Request
from rewardsmith.core.scheduler import map_in_threads
from rewardsmith.remote.http import Connection, RequestError, checked_url
from rewardsmith.remote.served.wire import ListedModel

Reply = TypeVar("Reply", bound=BaseModel)

_KEY_VARIABLE = "VLLM_API_KEY"
_RETRIES = 5
_IN_FLIGHT = 256  # as many sequences as vLLM batches by default
_STOP_STRINGS = 4  # the most that a server takes
_USUAL_LOGPROBS = 20  # the most that a server gives for a token, unless it is told otherwise
_COLDEST, _HOTTEST = 0.01, 2  # vLLM silently raises a lower temperature, and refuses a higher one

# A field that is left out takes the value in the model's generation config.
_EVERY_REQUEST = {
    "n": 1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "min_tokens": 0,
    "ignore_eos": True,  # so that `stop_token_ids` alone end a response
    "skip_special_tokens": True,  # in the text in which it looks for `stop`
    "logprobs": 0,  # that of the sampled token, and no others
}
_FOR_ADAPTERS = "--enable-lora, a --max-lora-rank that fits, and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
_FOR_WEIGHTS = """VLLM_SERVER_DEV_MODE=1 and --weight-transfer-config '{"backend": "nccl"}'"""


def check_temperature(temperature: float) -> None:
    if temperature and not _COLDEST <= temperature <= _HOTTEST:
        raise InputError(
            f"vLLM takes a temperature of 0, or from {_COLDEST} to {_HOTTEST}, not {temperature:g}"
        )


def sampling_fields(request: Request, stop_ids: Collection[int]) -> dict[str, Any]:
    """The arguments of vLLM's `SamplingParams`, which a server takes under the same names."""
    check_temperature(request.temperature)
    return {
        "max_tokens": request.max_new_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "seed": request.seed,
        "stop": list(request.stop),
        "stop_token_ids": sorted(stop_ids),
        **_EVERY_REQUEST,
    }


class _Logprobs(BaseModel):
    token_logprobs: tuple[FiniteFloat, ...]


class Choice(BaseModel):
    prompt_token_ids: tuple[int, ...]
    token_ids: tuple[int, ...]
    logprobs: _Logprobs
    stop_reason: str | int | None = None  # the stop text or token


class _Completion(BaseModel):
    choices: tuple[Choice]


class _Logprob(BaseModel):
    logprob: FiniteFloat


class _Read(BaseModel):
    prompt_logprobs: list[dict[int, _Logprob] | None]  # the first token has none


class _Reading(BaseModel):
    choices: tuple[_Read]


class _Tokens(BaseModel):
    tokens: tuple[int, ...]


class _Models(BaseModel):
    data: list[ListedModel] = Field(min_length=1)  # the base model, and then any adapters


class _World(BaseModel):
    world_size: int


class _Outcome(BaseModel):
    success: bool = True


class VllmClient:
    def __init__(self, url: str, timeout: float) -> None:
        self.url = checked_url(url, _KEY_VARIABLE).removesuffix("/v1")
        self._connection = Connection(self.url, _KEY_VARIABLE, timeout, _RETRIES, _IN_FLIGHT)
        # The trainer sends each tensor once, so a second attempt would wait for them for ever.
        self._without_retries = replace(self._connection, retries=0)
        try:
            base = self._read(_Models, self._send("/v1/models")).data[0]
        except RewardsmithError as error:
            self.close()
            raise InputError(str(error)) from None
        self.base_model, self.context_length = base.id, base.context_length

    def complete(
        self, model: str, requests: Sequence[Request], stop_ids: Collection[int]
    ) -> list[Choice]:
        """Each rollout is a call of its own, since a call has only one seed."""
        return map_in_threads(lambda r: self._complete(model, r, stop_ids), requests, _IN_FLIGHT)

    def read(
        self, model: str, continuations: Sequence[Continuation], count: int
    ) -> list[list[dict[int, float]]]:
        """At each token of each continuation, its log-prob and those of the `count` likeliest."""
        read = partial(self._read_tokens, model, count=count)
        return map_in_threads(read, continuations, _IN_FLIGHT)

    def tokenize(
        self, model: str, prompt: Prompt, options: Mapping[str, Any] | None = None
    ) -> TokenIds:
        """A text as it is, or a conversation in the chat template, which is passed `options`."""
        chat = {"messages": prompt, "chat_template_kwargs": options or None}
        body = {"prompt": prompt} if isinstance(prompt, str) else chat
        reply = self._send("/tokenize", {"model": model, "add_special_tokens": False, **body})
        return self._read(_Tokens, reply).tokens

    def load_adapter(self, name: str, folder: str, *, has_fused_experts: bool) -> None:
        flags = ", --enable-mixed-moe-lora-format" if has_fused_experts else ""
        needs = f"{_FOR_ADAPTERS}{flags}, and must be able to read {folder}"
        body = {"lora_name": name, "lora_path": folder, "is_3d_lora_weight": has_fused_experts}
        self._send("/v1/load_lora_adapter", body, needs)

    def unload_adapter(self, name: str) -> None:
        self._send("/v1/unload_lora_adapter", {"lora_name": name}, retried=False)

    def world_size(self) -> int:
        return self._read(_World, self._send("/get_world_size", needs=_FOR_WEIGHTS)).world_size

    def transfer(self, route: str, **body: Any) -> None:
        """One of the calls that change all the weights."""
        self._send(route, body, _FOR_WEIGHTS, retried=False)

    def reset_prefix_cache(self) -> None:
        if not self._read(_Outcome, self._send("/reset_prefix_cache", {}) or b"{}").success:
            raise RewardsmithError(
                f"{self.url} keeps a cache from the old weights. Is another client using it?"
            )

    def close(self) -> None:
        self._connection.close()
        self._without_retries.close()

    def _complete(self, model: str, request: Request, stop_ids: Collection[int]) -> Choice:
        """It may run past a stop string that it was not told of. The engine cuts it there."""
        body = {
            "model": model,
            "prompt": request.prompt_ids,
            "add_special_tokens": False,
            "return_token_ids": True,
            **sampling_fields(replace(request, stop=request.stop[:_STOP_STRINGS]), stop_ids),
        }
        (choice,) = self._read(_Completion, self._send("/v1/completions", body)).choices
        if choice.prompt_token_ids != request.prompt_ids:
            raise RewardsmithError(f"{self.url} changed the tokens of a prompt")
        if len(choice.logprobs.token_logprobs) != len(choice.token_ids):
            raise RewardsmithError(f"{self.url} did not send one log-prob for each token")
        return choice

    def _read_tokens(self, model: str, given: Continuation, count: int) -> list[dict[int, float]]:
        ids = given.prompt_ids + given.token_ids
        body = {"model": model, "prompt": ids, "add_special_tokens": False, "max_tokens": 1}
        needs = f"--max-logprobs {count} or more" if count > _USUAL_LOGPROBS else ""
        reply = self._send("/v1/completions", body | {"prompt_logprobs": count}, needs)
        found = self._read(_Reading, reply).choices[0].prompt_logprobs[len(given.prompt_ids) :]
        tops = [{token: each.logprob for token, each in (top or {}).items()} for top in found]
        pairs = zip(tops, given.token_ids, strict=False)
        is_whole = all(token in top and len(top) >= count for top, token in pairs)
        if len(tops) != len(given.token_ids) or not is_whole:
            raise RewardsmithError(f"{self.url} did not send the log-probs of each prompt token")
        return tops

    def _send(
        self,
        route: str,
        body: Mapping[str, Any] | None = None,
        needs: str = "",
        *,
        retried: bool = True,
    ) -> bytes:
        connection = self._connection if retried else self._without_retries
        try:
            if body is None:
                return connection.request("GET", route)
            return connection.request("POST", route, json.dumps(body).encode())
        except RequestError as error:
            advice = f". For {route} it needs {needs}" if needs and error.status else ""
            raise RewardsmithError(f"{self.url} {error}{advice}") from None

    def _read(self, schema: type[Reply], reply: bytes) -> Reply:
        try:
            return schema.model_validate_json(reply)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the reply"
            raise RewardsmithError(
                f"{self.url} does not answer as vLLM does ({place}: {fault['msg'].lower()})"
            ) from None
