"""Puts questions to a model: loaded on first use, asked in batches, and never asked twice."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.grouping import chunked
from rewardsmith.core.prompts import beside
from rewardsmith.core.records import Rollout, Task, TokenIds
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.responses import read_response
from rewardsmith.core.sampling import Continuation, LanguageModel, Query, Sampler
from rewardsmith.core.seeds import derive_seed
from rewardsmith.rewards.words import estimated_tokens


@dataclass(frozen=True, slots=True)
class Write:
    """Asks for a reply to `question`, and gets a `Rollout`."""

    question: str
    max_new_tokens: int
    temperature: float = 0.0
    seed: int = 0
    media: tuple[Media, ...] = ()


@dataclass(frozen=True, slots=True)
class Weigh:
    """Asks for the probability of each of `endings` after a reply's `opening`. They sum to 1."""

    question: str
    opening: str
    endings: tuple[str, ...]
    media: tuple[Media, ...] = ()


Question = Write | Weigh
Reply = Rollout | tuple[float, ...] | Exception
Asked = TypeVar("Asked", Write, Weigh)
Answer = Callable[[Sequence[Asked]], Sequence[Reply]]

BATCH_SIZE = 64
CACHED_REPLIES = 50_000
REASONING_ROOM = (2_048, 16_384)  # further tokens for a model that reasons: at first, and at most


class JudgeModel:
    """Answers a judge's questions. Safe to share between threads.

    An outage of the model costs the rows that meet it or, if `stops_at_outage`, is raised.
    With `room_to_reason`, a model's reasoning does not count against a question's token limit.
    """

    def __init__(
        self,
        named: NamedModel,
        batch_size: int,
        *,
        stops_at_outage: bool = False,
        room_to_reason: bool = True,
    ):
        self.named = named
        self.tokens_spent = 0  # prompts and replies, less those that the cache held
        self._batch_size = batch_size
        self._stops_at_outage = stops_at_outage
        self._rooms: Sequence[int] = (0, *REASONING_ROOM) if room_to_reason else (0,)
        self._cache: OrderedDict[int, Reply] = OrderedDict()
        self._lock = threading.Lock()

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        with self._lock:
            # A model that does not load is the user's mistake, and must not pass as failed rows.
            version = self.named.responder().version
            keys = {question: derive_seed(version, question) for question in questions}
            replies = {q: self._cache[key] for q, key in keys.items() if key in self._cache}
            writes = [q for q in keys if q not in replies and isinstance(q, Write)]
            if weighs := [q for q in keys if q not in replies and isinstance(q, Weigh)]:
                self.named.local()
            replies.update(zip(writes, self._in_batches(self._write, writes), strict=True))
            replies.update(zip(weighs, self._in_batches(self._weigh, weighs), strict=True))
            if not self.named.of_run:  # a run may change any of its models, even its reference
                self._add_to_cache({keys[question]: reply for question, reply in replies.items()})
        return [replies[question] for question in questions]

    def check_media(self, media: Sequence[Media], advice: str = "") -> None:
        """A server cannot tell before it is asked."""
        with self._lock:
            model = self.named.responder()
        try:
            if isinstance(model, Sampler):
                model.codec.check_media(media)
        except InputError as error:
            raise InputError(f"the judge cannot take a row's media: {error}{advice}") from None

    def _in_batches(self, answer: Answer[Asked], questions: Sequence[Asked]) -> list[Reply]:
        batches = chunked(questions, self._batch_size)
        return [reply for batch in batches for reply in self._attempt(answer, batch)]

    def _attempt(self, answer: Answer[Asked], batch: Sequence[Asked]) -> list[Reply]:
        try:
            return list(answer(batch))
        except Exception as error:
            if _is_outage(error) and self._stops_at_outage:
                raise
            if _is_outage(error) or len(batch) == 1:
                return [error] * len(batch)
        # One question, perhaps too long for the context, must cost only its own row.
        half = len(batch) // 2
        return self._attempt(answer, batch[:half]) + self._attempt(answer, batch[half:])

    def _write(self, asked: Sequence[Write]) -> list[Rollout]:
        """A question whose reply was crowded out by reasoning is asked again with more room."""
        replies: dict[Write, Rollout] = {}
        pending = list(asked)
        model = self.named.responder()
        is_served = not isinstance(model, LanguageModel)
        context = model.context_length if is_served else None  # a server refuses to go past it
        for room in self._rooms:
            further = min(room, context // 2) if context else room
            replies.update(zip(pending, self._respond(pending, further), strict=True))
            if room:  # the model reasons, so later questions start with the larger limit
                self._rooms = REASONING_ROOM
            pending = [q for q in pending if _ran_out_reasoning(q, replies[q], is_served)]
            if not pending:
                break
        return [replies[question] for question in asked]

    def _respond(self, asked: Sequence[Write], room: int) -> list[Rollout]:
        queries = [
            Query(beside(q.media, q.question), q.max_new_tokens + room, q.temperature, q.seed)
            for q in asked
        ]
        rollouts = self.named.responder().respond(queries)
        pairs = zip(asked, rollouts, strict=True)
        prompts = {(q.question, q.media): len(r.prompt_ids) for q, r in pairs}
        self.tokens_spent += sum(n or estimated_tokens(text) for (text, _), n in prompts.items())
        self.tokens_spent += sum(r.length or estimated_tokens(r.text) for r in rollouts)
        return [  # without their ids, since they are cached
            Rollout(r.text, stop_reason=r.stop_reason, failure=r.failure, opened=r.opened)
            for r in rollouts
        ]

    def _weigh(self, asked: Sequence[Weigh]) -> list[tuple[float, ...]]:
        model = self.named.local()
        starts = [
            model.encode(beside(q.media, q.question)) + model.encode_text(q.opening) for q in asked
        ]
        endings = [[model.encode_text(ending) for ending in q.endings] for q in asked]
        rows = zip(starts, endings, strict=True)
        continuations = [Continuation(start, ids) for start, row in rows for ids in row]
        if not all(map(model.fits, continuations)):
            raise InputError("its context has no room left for the verdict")
        read = model.read(continuations)
        self.tokens_spent += sum(map(len, starts)) + sum(map(len, read))
        logprobs = map(sum, read)
        return [_shares(row, list(islice(logprobs, len(row)))) for row in endings]

    def _add_to_cache(self, replies: dict[int, Reply]) -> None:
        for key, reply in replies.items():
            if not isinstance(reply, Exception):
                self._cache[key] = reply
                self._cache.move_to_end(key)
        while len(self._cache) > CACHED_REPLIES:
            self._cache.popitem(last=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": OrderedDict(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _ran_out_reasoning(asked: Write, reply: Rollout, is_served: bool) -> bool:
    """A server may hide reasoning, which leaves far too little text for the tokens spent."""
    is_hidden = is_served and estimated_tokens(reply.text) < asked.max_new_tokens / 2
    return reply.truncated and (is_hidden or bool(read_response(Task(), reply).reasoning))


def _is_outage(error: Exception) -> bool:
    return isinstance(error, RewardsmithError) and not isinstance(error, InputError)


def _shares(endings: Sequence[TokenIds], logprobs: Sequence[float]) -> tuple[float, ...]:
    """Normalised probabilities. As "10" begins with "1", P("10") is subtracted from P("1")."""
    chances = [math.exp(logprob - max(logprobs)) for logprob in logprobs]
    pairs = list(zip(endings, chances, strict=True))
    own = [
        max(0.0, chance - sum(c for other, c in pairs if other != ids == other[: len(ids)]))
        for ids, chance in pairs
    ]
    return tuple(chance / sum(own) for chance in own)
