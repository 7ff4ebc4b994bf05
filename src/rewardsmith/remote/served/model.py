"""Asks a server for responses, and explains its refusals."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx
from pydantic import ValidationError

from rewardsmith.core.calls import tools_of
from rewardsmith.core.errors import InputError, RewardsmithError, suggest
from rewardsmith.core.reasoning import END_THINK, THINK
from rewardsmith.core.records import Rollout
from rewardsmith.core.responses import split_response
from rewardsmith.core.sampling import Model, Query
from rewardsmith.core.scheduler import map_in_threads
from rewardsmith.core.settings import validate
from rewardsmith.core.text import excerpt
from rewardsmith.remote.http import Connection, RequestError, checked_url
from rewardsmith.remote.served import complaints, wire
from rewardsmith.remote.served.completions import Completion

logger = logging.getLogger(__name__)

_BAD_REQUEST = (400, 422)
_NO_SUCH_ROUTE = (404, 405, 501)
_TRIAL = Query("What is 17 + 25? Reply with the number alone.", 1024, temperature=0.0)


def connect(url: str, options: Mapping[str, Any]) -> "ServedModel":
    """The model behind a server's URL. `options` are the `model.` settings."""
    base, settings = check_settings(url, options)
    key_variable = settings.key_variable_for(base)
    connection = Connection(
        base, key_variable, settings.timeout, settings.retries, settings.concurrency
    )
    try:
        listed = _listed_models(connection)
        chosen = _choose_model(base, settings.id, list(listed))
    except InputError:
        connection.close()
        raise
    context_length = listed.get(chosen or "")
    return ServedModel(connection, settings.model_copy(update={"id": chosen}), context_length)


def check_settings(url: str, options: Mapping[str, Any]) -> tuple[str, wire.ServedSettings]:
    """The API's root and the settings, checked without reaching the server."""
    settings = validate(wire.ServedSettings, options, prefix="model.")
    return _api_root(checked_url(url, settings.key_variable)), settings


class _BlockedError(Exception):
    """A content filter refused the prompt. That costs only its own rollout."""


class ServedModel(Model):
    """A prompt that it cannot take is an InputError; an outage is not."""

    def __init__(
        self,
        connection: Connection,
        settings: wire.ServedSettings,
        context_length: int | None = None,
    ) -> None:
        self._context_length = context_length
        self._connection = connection
        self._settings = settings
        self._refused: frozenset[str] | None = None  # not known before the first response

    @property
    def context_length(self) -> int | None:
        return self._context_length

    @property
    def takes_temperature(self) -> bool:
        """False once the server has refused it. None of its responses is then greedy."""
        return "temperature" not in (self._refused or ())

    @property
    def takes_tools(self) -> bool:
        return self._settings.chat_template

    @property
    def reasons(self) -> bool:
        """Whether it reasons before it answers, in the open or not."""
        if self._trial is None:
            return False
        rollout = self._trial.rollout(_TRIAL)
        response = split_response(rollout.text)
        shows_nothing = rollout.truncated and not response.answer
        return self._trial.counts_reasoning or bool(response.reasoning) or shows_nothing

    def respond(self, queries: Sequence[Query]) -> list[Rollout]:
        # The first goes alone, to learn which fields the server takes.
        rollouts = [self._answer(queries[0])] if queries and self._refused is None else []
        rollouts += map_in_threads(
            self._answer, queries[len(rollouts) :], self._settings.concurrency
        )
        return self._with_openers(queries, rollouts)

    def close(self) -> None:
        self._connection.close()

    @cached_property
    def _trial(self) -> Completion | None:
        """Its reply to an easy question, which shows how it writes."""
        limit = min(_TRIAL.max_new_tokens, (self.context_length or 2 * _TRIAL.max_new_tokens) // 2)
        try:
            return self._complete(replace(_TRIAL, max_new_tokens=limit))
        except (InputError, _BlockedError):
            return None

    def _with_openers(self, queries: Sequence[Query], rollouts: list[Rollout]) -> list[Rollout]:
        """Marks the rollouts whose reasoning was opened by the server's chat template.

        A server with no parser for reasoning returns it as text, without the opening tag.
        """
        unmarked = {
            place: rollout
            for place, (query, rollout) in enumerate(zip(queries, rollouts, strict=True))
            if wire.is_chat(query, self._settings) and wire.begun_reply(query) is None
            if rollout.text and THINK not in rollout.text
        }
        has_closer = any(END_THINK in rollout.text for rollout in unmarked.values())
        all_cut_off = bool(unmarked) and all(rollout.truncated for rollout in unmarked.values())
        trial = self._trial if has_closer or all_cut_off else None
        shown = trial.rollout(_TRIAL).text if trial else ""
        if END_THINK not in shown or THINK in shown:
            return rollouts
        return [replace(r, opened=THINK) if n in unmarked else r for n, r in enumerate(rollouts)]

    def _answer(self, query: Query) -> Rollout:
        try:
            rollout = self._complete(query).rollout(query)
        except _BlockedError as error:
            return Rollout("", failure=f"the server's content filter blocked the prompt: {error}")
        # A reply that starts afresh is outside any block that the begun one opened.
        may_start_afresh = {wire.CONTINUE_FLAG, wire.PREFILL}.intersection(self._refused or ())
        is_afresh = may_start_afresh and wire.begun_reply(query) and not rollout.truncated
        return replace(rollout, opened="") if is_afresh else rollout

    def _complete(self, query: Query) -> Completion:
        """Gives up whatever the server refuses and the request can do without."""
        refused = self._refused or frozenset()
        while True:
            route, body, features = wire.write_request(query, self._settings, refused)
            try:
                reply = self._connection.request("POST", route, json.dumps(body).encode())
                completion = self._read(reply)
                break
            except RequestError as error:
                if complaints.blocks_the_prompt(error):
                    raise _BlockedError(excerpt(error.said, 200)) from None
                if complaints.says_out_of_tokens(error.said):
                    completion = Completion.cut_off()
                    break
                named = complaints.at_fault(error.said, features)
                is_too_long = complaints.says_too_long(error.said)
                if error.status not in _BAD_REQUEST or is_too_long or not named:
                    raise self._explained(error, route, query) from None
                refused |= named
        if query.stop and "stop" not in refused and completion.hides_its_stop:
            self._remember(refused | {"stop"})  # from now on it writes on, and the text is cut here
            return self._complete(query)
        self._remember(refused)
        return completion

    def _remember(self, refused: frozenset[str]) -> None:
        """Only a request that has gone through shows that the fields were at fault."""
        known = self._refused or frozenset()
        self._refused = known | refused
        for loss in _losses(refused - known, refused):
            logger.warning("%s %s", self._connection.url, loss)

    def _read(self, reply: bytes) -> Completion:
        try:
            return Completion.model_validate(json.loads(reply)).checked()
        except ValueError as error:
            is_malformed = isinstance(error, ValidationError | json.JSONDecodeError)
            cause = "it is not in the OpenAI format" if is_malformed else error
            raise RewardsmithError(f"{self._connection.url} sent no completion: {cause}") from None

    def _explained(self, error: RequestError, route: str, query: Query) -> RewardsmithError:
        url, said, is_chat = self._connection.url, error.said, route == wire.CHAT_ROUTE
        if error.status == httpx.codes.REQUEST_ENTITY_TOO_LARGE or complaints.says_too_long(said):
            return InputError(
                f"{url} refuses a prompt as too long, with max_new_tokens at "
                f"{query.max_new_tokens:,}: {excerpt(said, 300)}"
            )
        if tools_of(query.prompt) and complaints.says_no_tools(error):
            return InputError(
                f"{url} {error}. To describe the tools in the prompt, use --set turns.syntax=tags"
            )
        if is_chat and complaints.says_no_template(said):
            return InputError(
                f"{url} {error}. For a model with no chat template, set model.chat_template=false"
            )
        if error.status in _NO_SUCH_ROUTE and "model" not in said.lower():
            other = "false" if is_chat else "true"
            return InputError(
                f"{url} has no {route} (it {error}). Check the URL, "
                f"or set model.chat_template={other}"
            )
        # An account without credit is an outage: no other prompt would fare better.
        if error.status and error.status < 500 and error.status not in (402, 408, 429):
            advice = "" if self._settings.id else ". It may need a model's name, in model.id"
            return InputError(f"{url} {error}{advice}")
        return RewardsmithError(f"{url} {error}")


def _losses(news: frozenset[str], refused: frozenset[str]) -> Iterator[str]:
    """What the user loses by the features that have just been given up."""
    if "temperature" in news:
        yield "takes no temperature: it samples at its own, so none of its responses is greedy"
    if "seed" in news:
        yield "takes no seed, so its samples cannot be repeated"
    if "top_p" in news or ("top_k" in news and "generation_config" in refused):
        fields = ", ".join(sorted(news & {"top_p", "top_k", "min_p"}))
        yield f"refuses {fields}, so its own defaults apply and may narrow the samples"
    if wire.PREFILL in news:
        yield "cannot continue a reply that the prompt has begun, so it is asked in words to go on"
    elif wire.CONTINUE_FLAG in news and wire.UNMARKED_PREFILL not in refused:
        yield "may take a reply that the prompt has begun for a finished turn, and start another"


def _api_root(url: str) -> str:
    """A bare host gets /v1, and a whole route loses its end."""
    if httpx.URL(url).path == "/":
        return f"{url}/v1"
    return url.removesuffix(wire.CHAT_ROUTE).removesuffix(wire.TEXT_ROUTE)


def _listed_models(connection: Connection) -> dict[str, int | None]:
    """Their context lengths; empty if the server keeps no list. An absent one is found out here."""
    try:
        listing = wire.ModelList.model_validate_json(connection.request("GET", "/models"))
    except ValidationError:
        return {}
    except RequestError as error:
        if error.status in (*_NO_SUCH_ROUTE, httpx.codes.FORBIDDEN):
            return {}
        raise InputError(f"{connection.url} {error}") from None
    return {model.id: model.context_length for model in listing.data}


def _choose_model(url: str, wanted: str | None, listed: Sequence[str]) -> str | None:
    if wanted is None and len(listed) > 1:
        raise InputError(
            f"{url} has {len(listed)} models, so name one with model.id: "
            + excerpt(", ".join(sorted(listed)), 300)
        )
    if wanted is None:
        return listed[0] if listed else None
    if listed and wanted not in listed:
        # It may be an alias. But some servers ignore the name, and answer with what they have.
        logger.warning("%s lists no %r. %s", url, wanted, excerpt(suggest(wanted, listed), 300))
    return wanted
