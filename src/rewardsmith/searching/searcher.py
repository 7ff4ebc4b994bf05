"""What a strategy can ask for on one problem, and the budget that keeps it to the cap."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rewardsmith.core.denoising import Advance, Ascent
from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Group, Prompt, Rollout, StopReason, Task, TokenIds
from rewardsmith.core.sampling import Query, Request
from rewardsmith.core.scheduler import Waiting, ask
from rewardsmith.core.seeds import derive_seed
from rewardsmith.rollouts.turns.episode import StepRequest
from rewardsmith.searching.batched import BatchedModels, Guide, Writer
from rewardsmith.searching.candidates import Candidate
from rewardsmith.searching.settings import Trial

Trie = dict[object, Any]


class Budget:
    """Counts each token that a model writes or reads once, however many branches share it."""

    def __init__(self, cap: int | None) -> None:
        self.cap = math.inf if cap is None else cap
        self.spent: dict[str, float] = defaultdict(float)  # by role: "model", "draft", "guide"
        self.scored = 0
        self._seen: dict[str, Trie] = defaultdict(dict)

    @property
    def left(self) -> float:
        return self.cap - sum(self.spent.values())

    @property
    def price(self) -> float:
        """The guide's mean tokens for one candidate so far."""
        return self.spent["guide"] / self.scored if self.scored else 0.0

    def unread(self, role: str, tokens: Sequence[object]) -> int:
        """How many of these tokens come after the longest prefix that the model has seen."""
        node = self._seen[role]
        for place, token in enumerate(tokens):
            if token not in node:
                return len(tokens) - place
            node = node[token]
        return 0

    def waive(self, role: str, tokens: Sequence[object]) -> None:
        """Mark these tokens as seen, so that reading them again costs nothing."""
        node = self._seen[role]
        for token in tokens:
            node = node.setdefault(token, {})

    def pay_writer(self, role: str, prompt: Sequence[object], length: int) -> None:
        self.spent[role] += self.unread(role, prompt) + length
        self.waive(role, prompt)

    def pay_guide(self, tokens: float, candidates: int) -> None:
        self.spent["guide"] += tokens
        self.scored += candidates

    @contextmanager
    def limited_to(self, tokens: float) -> Iterator[None]:
        """Within this, no more than so many tokens are left."""
        cap = self.cap
        self.cap = min(cap, sum(self.spent.values()) + tokens)
        try:
            yield
        finally:
            self.cap = cap


@dataclass(frozen=True)
class _Order:
    """Something to be written: a whole response to a `Query`, or more of its parent."""

    request: Query | Request
    context: Sequence[object]
    parent: Candidate | None
    has_note: bool = False
    pause_after: int | None = None  # sampled tokens, for a step with tools or an environment


class Searcher:
    """What a strategy works through, for one problem. All that it asks for here is counted.

    `n` is the size of the search. Under a cap, a method may give less than was asked of it.
    """

    def __init__(self, task: Task, slot: int, models: BatchedModels, trial: Trial) -> None:
        self.task, self.models, self.trial, self.n = task, models, trial, trial.n
        self.budget = Budget(trial.budget)
        self.random = random.Random(derive_seed(trial.seed, "choices", slot))
        self.guide_errors = 0
        self._slot = slot
        self._draws: Counter[str] = Counter()
        self._has_answer = False
        # Every strategy has to read the prompt, so none is charged for it.
        for writer in filter(None, (models.model, models.draft)):
            self.budget.waive(writer.role, writer.tokens_of(task.prompt))

    def answers(
        self, count: int, note: str = "", *, scored: bool = True, parent: Candidate | None = None
    ) -> Waiting[list[Candidate]]:
        """Whole responses to the task's prompt, with `note` added to its end."""
        return self.responses([(note, parent)] * count, scored=scored)

    def responses(
        self, notes: Sequence[tuple[str, Candidate | None]], *, scored: bool = True
    ) -> Waiting[list[Candidate]]:
        """A whole response for each note, with the parent that stands beside that note."""
        writer, orders = self.models.model, []
        for note, parent in notes:
            prompt = self.task.prompt
            prompt = with_suffix(prompt, f"\n\n{writer.escaped(note)}") if note else prompt
            try:
                context = writer.tokens_of(prompt)
            except InputError:  # a revision has outgrown the model's context
                continue
            orders.append(
                _Order(self._query(prompt, context), context, parent, has_note=bool(note))
            )
        return self._write(writer, orders, scored=scored)

    def scored(self, candidates: Sequence[Candidate]) -> Waiting[list[Candidate]]:
        """The candidates with the guide's scores."""
        judged = yield from self._judge([candidates] if candidates else [], len(candidates))
        return judged[0] if judged else []

    def winners(self, matches: Sequence[Sequence[Candidate]]) -> Waiting[list[Candidate]]:
        """Of each match, the candidate that scores higher when the guide sees just those."""
        judged = yield from self._judge(matches, 1)
        return [
            max(zip(match, scored, strict=True), key=lambda pair: pair[1].value)[0]
            for match, scored in zip(matches, judged, strict=True)
        ]

    @property
    def guide(self) -> Guide:
        assert self.models.guide, "a strategy that scores must declare that it needs a guide"
        return self.models.guide

    # These need a diffusion model.

    def paths(self, count: int) -> list[Candidate]:
        """Responses before their first step. They have the noise of as many whole answers."""
        context = self.models.model.tokens_of(self.task.prompt)
        queries = (self._query(self.task.prompt, context) for _ in range(count))
        return [Candidate(Rollout("", stop_reason="stop"), query=query) for query in queries]

    def steps_of(self, path: Candidate) -> int:
        assert path.query
        return self.models.model.denoiser.steps_of(path.query)

    def denoised(self, path: Candidate, done: int, until: int) -> Waiting[Candidate]:
        """A path that has taken `done` steps, once it has taken `until`, with the guide's score."""
        assert path.query
        asked = Advance(path.query, until, path.rollout if done else None)
        [rollout] = yield from ask(self.models.model.advance, [asked])
        self.budget.spent["model"] += rollout.length * (until - done) / self.steps_of(path)
        return (yield from self.scored([Candidate(rollout, query=path.query)]))[0]

    def ascended(self, ascent: Ascent) -> Waiting[Candidate]:
        """The best picture on the way up from one noise. A backward pass costs two forward ones."""
        [path] = self.paths(1)
        assert path.query
        [rollout] = yield from ask(self.models.ascend, [(self.task, path.query, ascent)])
        self.budget.spent["model"] += 3 * ascent.iterations * rollout.length
        return (yield from self.scored([Candidate(rollout)]))[0]

    # The rest needs a local model that writes from left to right.

    @cached_property
    def start(self) -> Candidate:
        """The response before its first token."""
        prompt_ids = self.models.model.local.encode(self.task.prompt)
        return Candidate(Rollout("", prompt_ids, stop_reason="stop"))

    def steps(
        self,
        parents: Sequence[Candidate],
        tokens: int,
        stop: tuple[str, ...] = (),
        *,
        scored: bool = True,
        writer: Writer | None = None,
    ) -> Waiting[list[Candidate]]:
        """Each parent, taken a step further. Enough of the budget is kept to finish one."""
        writer = writer or self.models.model
        orders = [self._more(writer, parent, tokens, stop) for parent in parents]
        return self._write(writer, orders, scored=scored, reserve=max(map(self._room, parents)))

    def finish(
        self, beams: Sequence[Candidate], *, scored: bool = True, writer: Writer | None = None
    ) -> Waiting[list[Candidate]]:
        """The beams, with those that are unfinished sampled to their end. Never empty."""
        writer = writer or self.models.model
        orders = [self._more(writer, beam) for beam in beams if not beam.finished]
        ended = yield from self._write(writer, orders, scored=scored)
        answers = [*(beam for beam in beams if beam.finished), *ended] or beams[:1]
        return [each if each.finished else each.cut_off() for each in answers]

    def likeliest(
        self, prefixes: Sequence[Candidate], count: int, *, to_score: int
    ) -> Waiting[list[list[tuple[int, float]]]]:
        """Each prefix's next tokens with their log-probs, unless it is time to finish."""
        cost = len(prefixes) + to_score * self.budget.price
        if not prefixes or self.budget.left < cost + max(map(self._room, prefixes)):
            return []
        contexts = [self.start.rollout.prompt_ids + each.rollout.token_ids for each in prefixes]
        for context in contexts:
            self.budget.waive("model", context)
            self.budget.pay_writer("model", context, 1)
        return (yield from ask(self.models.model.likeliest, [(ids, count) for ids in contexts]))

    def appended(self, parent: Candidate, ids: TokenIds, *, ends: bool = False) -> Candidate:
        """The parent with some more of the model's tokens."""
        model = self.models.model.local
        rollout = model.written(self.start.rollout.prompt_ids, parent.rollout.token_ids + ids)
        is_full = len(ids) >= self._room(parent)
        why: StopReason = "length" if is_full else "stop"
        if ends or (ids and ids[-1] in model.stop_ids):
            why = "end"
        return Candidate(replace(rollout, stop_reason=why), parent=parent)

    def _judge(
        self, groups: Sequence[Sequence[Candidate]], settled: int
    ) -> Waiting[list[list[Candidate]]]:
        """Scores each group. Its cost counts as that of `settled` candidates in the mean price."""
        asked = [Group(self.task, tuple(c.rollout for c in g), str(self._slot)) for g in groups]
        results = yield from ask(self.guide.score, asked)
        for scores, cost in results:
            self.budget.pay_guide(cost, settled)
            self.guide_errors += sum(score.status != "ok" for score in scores)
        return [
            [replace(each, score=score) for each, score in zip(group, scores, strict=True)]
            for group, (scores, _) in zip(groups, results, strict=True)
        ]

    def _room(self, prefix: Candidate) -> int:
        return self._limit - len(prefix.rollout.token_ids)

    @cached_property
    def _limit(self) -> int:
        codec = self.models.model.local.codec
        return codec.room_after(self.start.rollout.prompt_ids, self.trial.max_new_tokens)

    def _more(
        self,
        writer: Writer,
        parent: Candidate,
        tokens: int | None = None,
        stop: tuple[str, ...] = (),
    ) -> _Order:
        is_own = writer is self.models.model
        ids, room = parent.rollout.token_ids, self._room(parent)
        context = self.start.rollout.prompt_ids if is_own else writer.local.encode(self.task.prompt)
        context += ids if is_own or writer.step else writer.ids_of(parent.rollout)
        # With tools, a step may use all the room, since a tool's output can be of any length.
        limit = room if writer.step else min(tokens or room, room)
        seed = self._seed(writer, context)
        request = Request(context, limit, self.trial.temperature, seed, stop, self.trial.top_p)
        return _Order(request, context, parent, pause_after=tokens)

    def _query(self, prompt: Prompt, context: Sequence[object]) -> Query:
        """The next whole response to a prompt, whose tokens are `context`."""
        trial, seed = self.trial, self._seed(self.models.model, context)
        return Query(prompt, trial.max_new_tokens, trial.temperature, seed, trial.stop, trial.top_p)

    def _seed(self, writer: Writer, context: Sequence[object]) -> int:
        """The k-th draw after some context is the same in every strategy, so they can share it."""
        place = f"{writer.role} {derive_seed(context)}"
        self._draws[place] += 1
        return derive_seed(self.trial.seed, self._slot, place, self._draws[place])

    def _write(
        self, writer: Writer, orders: Sequence[_Order], *, scored: bool, reserve: int = 0
    ) -> Waiting[list[Candidate]]:
        """All at once or, under a cap, in waves that cannot pass it."""
        written: list[Candidate] = []
        while orders:
            # What is not scored now may be scored later, as in a knockout.
            owed = 0 if scored else len(written) * self.budget.price
            if not (wave := self._affordable(writer, orders, scored, reserve + owed)):
                break
            sent = yield from self._send(writer, wave)
            fresh = [
                self._take(writer, o, each) for o, each in zip(wave, sent, strict=True) if each
            ]
            is_shortened = wave[0] is not orders[0]
            if is_shortened and sent[0] and sent[0].rollout.truncated and self._has_answer:
                break  # the cap cut it off
            self._has_answer |= any(candidate.finished for candidate in fresh)
            written += (yield from self.scored(fresh)) if scored else fresh
            orders = orders[len(wave) :]
        return written

    def _send(
        self, writer: Writer, orders: Sequence[_Order]
    ) -> Waiting[Sequence[Candidate | None]]:
        """None for a revision that has outgrown a served model's context."""
        asked = [order.request for order in orders]
        if queries := [(self._slot, each) for each in asked if isinstance(each, Query)]:
            has_notes = all(order.has_note for order in orders)
            rollouts = yield from ask(writer.revise if has_notes else writer.respond, queries)
        elif writer.step:
            taken = yield from ask(writer.step, [(self._slot, self._step(o)) for o in orders])
            return [Candidate(rollout, branch=branch) for rollout, branch in taken]
        else:
            rollouts = yield from ask(writer.sample, [r for r in asked if isinstance(r, Request)])
        return [Candidate(rollout) if rollout else None for rollout in rollouts]

    def _step(self, order: _Order) -> StepRequest:
        asked, parent = order.request, order.parent or self.start
        limit = parent.rollout.length + asked.max_new_tokens
        query = Query(
            self.task.prompt, limit, asked.temperature, asked.seed, asked.stop, asked.top_p
        )
        return StepRequest(parent.branch, query, order.pause_after)

    def _affordable(
        self, writer: Writer, orders: Sequence[_Order], scored: bool, reserve: float
    ) -> Sequence[_Order]:
        budget = self.budget
        if budget.cap == math.inf:
            return orders
        if scored and self.guide.costs_tokens and not budget.scored:
            orders = orders[:1]  # one alone, to measure what the guide costs
        room, wave = budget.left - reserve, []
        for order in orders:
            room -= budget.unread(writer.role, order.context) + budget.price
            if room < order.request.max_new_tokens:
                break
            room -= order.request.max_new_tokens
            wave.append(order)
        if wave or reserve or room < 1:  # else the last of the budget goes on a shorter try
            return wave
        return [replace(orders[0], request=replace(orders[0].request, max_new_tokens=int(room)))]

    def _take(self, writer: Writer, order: _Order, written: Candidate) -> Candidate:
        rollout, branch, parent = written.rollout, written.branch, order.parent
        # A branch's rollout holds its parent's tokens too.
        ids = rollout.token_ids[parent.rollout.length if branch and parent else 0 :]
        length = len(ids) + branch.discarded if branch else writer.length_of(rollout)
        self.budget.pay_writer(writer.role, order.context, length)
        self.budget.waive(writer.role, [*order.context, *ids])
        if branch or parent is None or isinstance(order.request, Query):
            return replace(written, parent=parent)
        ids = ids if writer is self.models.model else self.models.model.ids_of(rollout)
        return self.appended(parent, ids, ends=rollout.stop_reason == "end")
