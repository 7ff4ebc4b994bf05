"""Serves the policy on loopback. A rollout's key is in its URL, and leads to its mailbox."""

import json
import os
import secrets
import threading
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from rewardsmith.core.limits import MAX_REQUEST_BYTES
from rewardsmith.rollouts.environments.agent import MODEL_NAME
from rewardsmith.rollouts.turns.agents import wire
from rewardsmith.rollouts.turns.agents.wire import ChatRequest, Choice, RefusalError

_HOST = "127.0.0.1"
_GATHERING_SECONDS = 0.05  # for which a request waits for others that were sent with it


def _no_such_rollout() -> RefusalError:
    return RefusalError("no rollout under way has this key", "invalid_api_key", 401)


@dataclass(frozen=True)
class PendingRequest:
    request: ChatRequest
    reply: Future[list[Choice]] = field(default_factory=Future)


class Mailbox:
    """Takes one agent's requests to its rollout. It closes when either of them is done."""

    def __init__(self, port: int) -> None:
        self.key = secrets.token_hex(16)
        self.url = f"http://{_HOST}:{port}/{self.key}/v1"
        self._changed, self._is_closed = threading.Condition(), False
        self._unread: list[PendingRequest] = []
        self._latest: dict[bytes, PendingRequest] = {}  # by its body
        self._all: list[PendingRequest] = []

    def post(self, body: bytes, *, is_retry: bool) -> PendingRequest:
        """A client that gave up waiting and asks again gets the reply that it missed."""
        asked = PendingRequest(wire.read_request(body))
        with self._changed:
            if self._is_closed:
                raise _no_such_rollout()
            if not (is_retry and body in self._latest):
                self._latest[body] = asked
                self._unread.append(asked)
                self._all.append(asked)
                self._changed.notify_all()
            return self._latest[body]

    def take(self) -> list[PendingRequest]:
        """Waits for requests. There are none once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._is_closed)
            while not self._is_closed and self._changed.wait(_GATHERING_SECONDS):
                pass
            taken, self._unread = self._unread, []
            return [] if self._is_closed else taken

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def refuse_the_rest(self) -> None:
        self.close()
        for asked in self._all:
            if not asked.reply.done():
                asked.reply.set_exception(_no_such_rollout())


class PolicyServer(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__((_HOST, 0), _Handler)
        self.mailboxes: dict[str, Mailbox] = {}

    @contextmanager
    def mailbox(self) -> Iterator[Mailbox]:
        mailbox = Mailbox(self.server_address[1])
        self.mailboxes[mailbox.key] = mailbox
        try:
            yield mailbox
        finally:
            del self.mailboxes[mailbox.key]
            mailbox.refuse_the_rest()


@contextmanager
def serving() -> Iterator[PolicyServer]:
    if urllib.request.getproxies() and not urllib.request.proxy_bypass(_HOST):
        # A client would otherwise send the rollout's key and prompts to the proxy.
        others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [others, _HOST]))
    with PolicyServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: PolicyServer

    def do_POST(self) -> None:
        with suppress(ConnectionError):  # the client has stopped waiting
            try:
                self._answer()
            except RefusalError as refusal:
                self._send(json.dumps(refusal.body), status=refusal.status)

    do_GET = do_POST  # noqa: N815

    def log_message(self, format: str, *arguments: Any) -> None:
        """Nothing is logged, since a path holds a key."""

    def _answer(self) -> None:
        body = self._body()
        key, _, route = self.path.partition("?")[0].strip("/").partition("/")
        if (mailbox := self.server.mailboxes.get(key)) is None:
            raise _no_such_rollout()
        if route == "v1/models":
            model = {"id": MODEL_NAME, "object": "model", "created": 0, "owned_by": "rewardsmith"}
            return self._send(json.dumps({"object": "list", "data": [model]}))
        if route != "v1/chat/completions":
            raise RefusalError(f"only chat completions are served, not /{route}", "not_found", 404)
        is_retry = self.headers.get("x-stainless-retry-count", "0") != "0"
        asked = mailbox.post(body, is_retry=is_retry)
        choices, request = asked.reply.result(), asked.request
        if not request.stream:
            return self._send(json.dumps(wire.completion(choices)))
        with_usage = bool(request.stream_options.get("include_usage"))
        return self._send("".join(wire.events(choices, with_usage=with_usage)), "text/event-stream")

    def _body(self) -> bytes:
        length = self.headers.get("content-length", "0")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            raise RefusalError(f"a request may have {MAX_REQUEST_BYTES:,} bytes", status=413)
        return self.rfile.read(int(length))

    def _send(self, text: str, kind: str = "application/json", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body := text.encode())))
        self.end_headers()
        self.wfile.write(body)
