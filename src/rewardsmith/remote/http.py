"""What every client shares: a checked URL, a secret from the environment, and retries."""

import ipaddress
import json
import os
import random
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any

import httpx

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.text import excerpt

_CONNECT_SECONDS = 10.0
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5.0
_SHORTEST_REAL_SECRET = 8  # a placeholder such as "x" would be found in any text
# A 429 with one of these is no rate limit, and waiting does not help. OpenAI's, Kimi's and Z.ai's.
_NO_CREDIT = {"insufficient_quota", "billing_not_active", "exceeded_current_quota_error", "1113"}


class RequestError(Exception):
    """A request that has failed for good. As text, it follows the server's URL in a sentence."""

    def __init__(
        self, cause: str, status: int | None = None, said: str = "", codes: Collection[str] = ()
    ) -> None:
        super().__init__(cause)
        self.status = status
        self.said = said
        self.codes = codes  # the server's own names for the error

    @property
    def may_pass(self) -> bool:
        is_busy = self.status is None or self.status >= 500 or self.status in (408, 429)
        return is_busy and _NO_CREDIT.isdisjoint(self.codes)


@dataclass
class Connection:
    """JSON requests to one server. Safe to share between threads, and pickled without its secret.

    `timeout` covers a request with its retries, and at most `limit` are in flight at once.
    """

    url: str
    secret_variable: str | None
    timeout: float
    retries: int
    limit: int = 100

    def request(self, method: str, route: str, body: bytes | None = None) -> bytes:
        """A busy server is tried again until the timeout, and a lost one `retries` times."""
        deadline = time.monotonic() + self.timeout
        pause, failures = _FIRST_PAUSE_SECONDS, 0
        while True:
            try:
                reply = self._client.request(method, route, content=body)
            except httpx.RequestError as error:
                failure, asked = RequestError(f"does not answer ({describe(error)})"), 0.0
            else:
                status = _status_of(reply)
                if httpx.codes.is_success(status):
                    return reply.content
                failure, asked = self._refusal(reply, status), _retry_after(reply)
                if not failure.may_pass:
                    raise failure
            failures += failure.status != httpx.codes.TOO_MANY_REQUESTS
            if time.monotonic() + asked > deadline and asked:
                raise RequestError(
                    f"{failure}; it asks for a wait of {asked:.0f} s, past the timeout"
                )
            if failures > self.retries or time.monotonic() + pause > deadline:
                raise failure
            # Jitter keeps refused clients from returning together. It leaves seeded state alone.
            time.sleep(asked + pause * random.SystemRandom().uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_client"}

    @cached_property
    def _client(self) -> httpx.Client:
        headers = {"Content-Type": "application/json"}
        if secret := read_secret(self.secret_variable):
            headers["Authorization"] = f"Bearer {secret}"
        return httpx.Client(
            base_url=self.url,
            headers=headers,
            timeout=httpx.Timeout(
                self.timeout, connect=min(self.timeout, _CONNECT_SECONDS), pool=None
            ),
            limits=httpx.Limits(max_connections=self.limit, max_keepalive_connections=self.limit),
            follow_redirects=False,  # neither prompts nor the secret go where the user did not say
            trust_env=not is_loopback(httpx.URL(self.url).host),  # a proxy cannot reach loopback
        )

    def _refusal(self, reply: httpx.Response, status: int) -> RequestError:
        said, codes = _complaint_in(reply.text)
        said = self._redacted(said)
        if status == httpx.codes.UNAUTHORIZED:
            cause = f"wants a token that it accepts: {_where_to_put(self.secret_variable)}"
        elif reply.has_redirect_location:
            target = excerpt(self._redacted(reply.headers["Location"]), 200)
            cause = f"redirects to {target}, and redirects are not followed; give the final URL"
        else:
            cause = f"answered {status}: {excerpt(said, 300)}"
        return RequestError(cause, status, said, codes)

    def _redacted(self, text: str) -> str:
        """Some servers quote the request's headers in an error."""
        secret = read_secret(self.secret_variable) or ""
        return text.replace(secret, "***") if len(secret) >= _SHORTEST_REAL_SECRET else text


def checked_url(text: str, secret_variable: str | None) -> str:
    """The URL without its closing slash. One that may hold a secret is refused unquoted."""
    if any(mark in text for mark in "@?#"):
        raise InputError(
            "a server's URL is stored with a run, so it takes no password or query; "
            f"for a token, {_where_to_put(secret_variable)}"
        )
    try:
        has_host = bool(httpx.URL(text).host)
    except httpx.InvalidURL as error:
        raise InputError(f"{text} is not a URL: {error}") from error
    if not has_host:
        raise InputError(f"{text} is not a URL: it names no host")
    return text.rstrip("/")


def read_secret(variable: str | None) -> str | None:
    """A secret comes from the environment alone, so that no file or log holds it."""
    secret = os.environ.get(variable, "").strip() if variable else ""
    if not (secret.isascii() and secret.isprintable()) or " " in secret:
        raise InputError(f"{variable} must be printable ASCII without spaces")
    return secret or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _retry_after(reply: httpx.Response) -> float:
    """The seconds that the server asks us to wait, which it gives as a number or as a date."""
    text = reply.headers.get("Retry-After", "")
    try:
        date = parsedate_tz(text)
        return max(0.0, mktime_tz(date) - time.time() if date else float(text))
    except (ValueError, OverflowError):
        return 0.0


def _where_to_put(secret_variable: str | None) -> str:
    if secret_variable:
        return f"set {secret_variable}"
    return "name the environment variable that holds it, as in --set model.key_variable=MY_KEY"


def _status_of(reply: httpx.Response) -> int:
    """OpenRouter sends 200 once a model has started, and any later error's status in the body."""
    if reply.is_success and b'"error"' in reply.content:
        with suppress(ValueError, RecursionError):
            if isinstance(error := _error_in(reply.json()), dict):
                code = error.get("code")
                return code if isinstance(code, int) and code >= 400 else httpx.codes.BAD_GATEWAY
    return reply.status_code


def _error_in(data: Any) -> Any:
    """The `error` of a reply, of the first item of a list (Gemini's), or of the first choice."""
    if isinstance(data, list) and data:
        return _error_in(data[0])
    return data.get("error") or _error_in(data.get("choices")) if isinstance(data, dict) else None


def _complaint_in(text: str) -> tuple[str, set[str]]:
    """An error's own words and codes, from wherever this server puts them."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return text, set()
    found = _error_in(found) or found
    if isinstance(found, dict) and isinstance(found.get("detail"), dict):
        found = found["detail"]
    if not isinstance(found, dict):
        return str(found), set()
    said = str(found.get("detail") or found.get("message") or found)
    codes = {str(found[key]) for key in ("code", "type") if found.get(key)}
    metadata = found.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):  # from OpenRouter's provider
        cause, more_codes = _complaint_in(raw if isinstance(raw, str) else json.dumps(raw))
        return f"{said}: {cause}", codes | more_codes
    return said, codes
