"""One rollout of several turns: played whole, or a step at a time so that a search can fork it."""

import inspect
import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from rewardsmith.core.errors import RewardsmithError, describe, suggest
from rewardsmith.core.prompts import media_in, prompt_text
from rewardsmith.core.reasoning import split_thought
from rewardsmith.core.records import Call, Content, Prompt, Rollout, StopReason, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.sampling import Model, Query, Request, Sampler, respond_or_skip
from rewardsmith.core.scheduler import OverdueError, Service, Waiting, ask, call_briefly, in_thread
from rewardsmith.core.seeds import derive_seed
from rewardsmith.rollouts.environments.protocol import Prototype, Reply
from rewardsmith.rollouts.environments.tools import ErrorText, Tool, Toolbox
from rewardsmith.rollouts.turns.dialect import Dialect, LocalDialect
from rewardsmith.rollouts.turns.settings import TurnSettings
from rewardsmith.rollouts.turns.transcripts import MessageTranscript, TokenTranscript, Transcript

T = TypeVar("T")

_CALLS_PER_TURN = 8
_A_DAY = 86_400.0


@dataclass(frozen=True)
class Surroundings:
    """The tools and the environment of a rollout, with the limits on its turns."""

    tools: Mapping[str, Tool]
    environment: Prototype | None = None
    settings: TurnSettings = TurnSettings()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Speaker:
    """The model that acts, local or served, behind one interface."""

    dialect: Dialect
    begin: Callable[[Prompt, int], Transcript]  # from a prompt and a token limit
    answer: Service[Any, Rollout]  # samples a first turn
    go_on: Service[Any, Rollout | None]  # samples a later one, or gives None if its context is full

    @classmethod
    def local(cls, model: Sampler, dialect: LocalDialect) -> Self:
        return cls(dialect, partial(TokenTranscript, dialect), model.sample, model.sample)

    @classmethod
    def of(cls, model: Model, tools: Mapping[str, Tool], settings: TurnSettings) -> Self:
        if isinstance(model, Sampler):
            return cls.local(model, LocalDialect(model.codec, tools, settings))
        dialect = Dialect(tools, settings, has_syntax=model.takes_tools)
        go_on = partial(respond_or_skip, model)
        return cls(dialect, partial(MessageTranscript, dialect), model.respond, go_on)


class Episode:
    """A message with calls goes to the tools. Any other goes to the environment, or is the end."""

    def __init__(self, world: Surroundings, speaker: Speaker, task: Task, query: Query) -> None:
        self._tools, self._environment = world.tools, world.environment
        self._settings = world.settings
        self._speaker, self._task, self._query = speaker, task, query
        self._transcript: Transcript | None = None
        self._asked: Prompt = ""  # if the environment wrote the prompt
        self._number = 1  # of the model's next turn
        self._withheld = ""  # why a server gave no turn
        self._copies: dict[Prototype, Any] = {}  # its own, of each part that it has used
        # What to copy in place of a part as built: a state, and the task that it was reached on.
        self._inherited: dict[Prototype, tuple[Any, Task]] = {}
        self._closers: list[Callable[[], Any]] = []  # of its copies

    def play(self) -> Waiting[Rollout]:
        try:
            rollout = yield from self._rollout()
            while self._closers:
                with suppress(Exception, SystemExit):  # the rollout stands whatever happens here
                    yield from self._call(self._closers.pop())
            return replace(rollout, asked=self._asked)
        finally:  # any that are left belong to a run that is being abandoned
            for close in self._closers:
                call_briefly(close, self._settings.patience)

    def _rollout(self) -> Waiting[Rollout]:
        try:
            self._transcript = transcript = self._transcript or (yield from self._start())
            return (yield from self._end(transcript, (yield from self._converse(transcript))))
        except (Exception, SystemExit) as error:
            so_far = self._transcript.rollout("end") if self._transcript else Rollout("")
            return replace(so_far, failure=f"the environment failed: {describe(error)}")

    def _start(self) -> Waiting[Transcript]:
        if self._environment:
            start = self._own(self._environment).start
            self._asked = (yield from self._call(start, self._task, of=self._environment)) or ""
        prompt = self._asked or self._query.prompt
        if self._environment and not (prompt_text(prompt).strip() or media_in(prompt)):
            raise RewardsmithError("it wrote no prompt, and the task has none: give --data")
        return self._speaker.begin(prompt, self._query.max_new_tokens)

    def _converse(self, transcript: Transcript) -> Waiting[StopReason]:
        while True:
            said = yield from self._say(transcript)
            if stop_reason := (yield from self._react(transcript, said)):
                return stop_reason

    def _end(self, transcript: Transcript, stop_reason: StopReason) -> Waiting[Rollout]:
        if self._environment and hasattr(own := self._own(self._environment), "finish"):
            reward = yield from self._call(own.finish, of=self._environment)
            transcript.pay(Reply.of(("", reward or 0)).reward)
        kept = next((box.kept for box in self._toolboxes if box.kept), None)
        rollout = transcript.rollout(stop_reason)
        return replace(rollout, failure=self._withheld, environment=kept)

    @property
    def _is_over(self) -> bool:
        """Whether a call has ended the episode."""
        return any(box.is_over for box in self._toolboxes)

    @property
    def _toolboxes(self) -> list[Toolbox]:
        return [own for own in self._copies.values() if isinstance(own, Toolbox)]

    def _say(self, transcript: Transcript) -> Waiting[Rollout | None]:
        answer = self._speaker.answer if self._number == 1 else self._speaker.go_on
        turn = self._request(transcript)
        [said] = yield from ask(answer, [replace(turn, stop=turn.stop + self._query.stop)])
        return said

    def _request(self, transcript: Transcript) -> Query | Request:
        query = self._query
        limit = min(transcript.room, math.ceil(self._settings.share * query.max_new_tokens))
        seed = query.seed if self._number == 1 else derive_seed(query.seed, self._number)
        return transcript.request(replace(query, max_new_tokens=limit, seed=seed))

    def _react(self, transcript: Transcript, said: Rollout | None) -> Waiting[StopReason | None]:
        """Add a turn of the model's and the answer to it. Returns why the rollout ends, if so."""
        if said is None:
            return "length"
        turn, is_last = transcript.add_own(said), self._number == self._settings.limit
        self._number, self._withheld = self._number + 1, said.failure
        is_cut_off = said.truncated and (transcript.room <= 0 or not self._environment)
        if said.failure or is_cut_off or (turn.calls and is_last):
            return "length"
        if turn.calls:
            role, texts = "tool", (yield from self._outputs(turn.calls))
            is_over = self._is_over
        else:
            reply = yield from self._reply(transcript.response)
            transcript.pay(reply.reward)
            role, texts, is_over = "user", [reply.text], reply.done or is_last
        texts = [text for text in texts if text or not is_over]
        errors = [isinstance(text, ErrorText) for text in texts] if turn.calls else []
        if is_over:
            transcript.note(role, texts, errors)
            return "end"
        return None if transcript.add_other(role, texts, errors) else "length"

    def _reply(self, response: Response) -> Waiting[Reply]:
        """Like a user, the environment is told the answer. It may ask for the reasoning too."""
        if not self._environment:
            return Reply(done=True)
        step = self._own(self._environment).step
        asks = "reasoning" in inspect.signature(step).parameters
        besides = {"reasoning": response.reasoning} if asks else {}
        # Without tools, what looks like a call is the environment's to read.
        text = split_thought(response.tagged)[1] if response.makes_calls else response.answer
        text = text.lstrip() if response.answer_start else text
        returned = yield from self._call(partial(step, **besides), text, of=self._environment)
        return Reply.of((yield from returned) if inspect.isgenerator(returned) else returned)

    def _outputs(self, calls: Sequence[Call]) -> Waiting[list[Content]]:
        if len(calls) > _CALLS_PER_TURN:
            return [ErrorText(f"Error: make at most {_CALLS_PER_TURN} calls at once")] * len(calls)
        outputs = []
        for call in calls:
            outputs.append((yield from self._output(call)))
        return outputs

    def _output(self, call: Call) -> Waiting[Content]:
        if self._is_over:
            return ErrorText("Error: the episode is over")
        if call.fault:
            return ErrorText(f"Error: {call.fault}")
        if call.name not in self._tools:
            advice = suggest(call.name, self._tools)
            return ErrorText(f"Error: unknown tool {call.name!r}. {advice}")
        tool = self._tools[call.name]
        own = tool.method_of(self._own(tool.owner)) if tool.owner else self._own(tool)
        try:
            return (yield from self._call(tool.run, own, call.arguments, self._task, of=tool.owner))
        except OverdueError as error:
            if tool.owner:
                raise  # an environment cannot start afresh
            del self._copies[tool]  # its thread goes on, and would race with the next call
            self._inherited.pop(tool, None)
            return ErrorText(f"Error: {error}")

    def _own(self, part: Prototype) -> Any:
        if part not in self._copies:
            state, task = self._inherited.get(part, (None, self._task))
            self._copies[part] = part.copy(state, task, self._task)
            if hasattr(self._copies[part], "close"):
                self._closers.append(self._copies[part].close)
        return self._copies[part]

    def _call(
        self, function: Callable[..., T], *arguments: Any, of: Prototype | None = None
    ) -> Waiting[T]:
        # A timeout is an error, so a model that made its tests hang would be spared its score.
        timeout = _A_DAY if of and of.keeps_time else self._settings.timeout
        return in_thread(partial(function, *arguments), timeout, self._settings.patience)


@dataclass(frozen=True)
class StepRequest:
    """Goes on from `parent`, or from the start, until one of the query's stops or a turn's end.

    The query's `max_new_tokens` bounds the whole rollout, with what the parent holds.
    """

    parent: "Branch | None"
    query: Query
    tokens: int | None  # the most to sample; None plays the rollout to its end


class Branch(Episode):
    """One step, with whatever tools or the environment say to it. Its parent does not change.

    A rollout that can go on has the stop reason "stop". Its branch then keeps a copy of the state
    of each part that it used, and a child copies that again when it first needs the part.
    """

    _transcript: TokenTranscript | None

    def __init__(
        self,
        world: Surroundings,
        dialect: LocalDialect,
        model: Sampler,
        task: Task,
        step: StepRequest,
    ) -> None:
        task = (step.parent._task if step.parent else task).unshared()  # a tool may change it
        super().__init__(world, Speaker.local(model, dialect), task, step.query)
        self.discarded = 0  # tokens that were sampled past the end of a call
        self._codec, self._step = dialect.codec, step
        self._begun: Rollout | None = None  # a turn of the model's that is not over
        self._saved_closers: list[Callable[[], Any]] = []
        if (parent := step.parent) and parent._transcript:
            self._transcript = parent._transcript.fork(step.query.max_new_tokens)
            self._begun, self._inherited = parent._begun, dict(parent._inherited)
            self._number, self._asked = parent._number, parent._asked

    def close(self) -> None:
        """Release the state that it keeps for its children."""
        while self._saved_closers:
            call_briefly(self._saved_closers.pop(), self._settings.patience)

    def _converse(self, transcript: Transcript) -> Waiting[StopReason]:
        if self._step.tokens is None:
            return (yield from super()._converse(transcript))
        said = yield from self._say(transcript)
        return "stop" if self._begun else (yield from self._react(transcript, said)) or "stop"

    def _say(self, transcript: Transcript) -> Waiting[Rollout | None]:
        """The model's turn so far, which stays in `_begun` unless it is over."""
        turn, begun = self._request(transcript), self._begun.token_ids if self._begun else ()
        assert isinstance(turn, Request)
        room, stop = max(turn.max_new_tokens - len(begun), 1), turn.stop + self._query.stop
        limit, context = min(room, self._step.tokens or room), turn.prompt_ids + begun
        request = replace(turn, prompt_ids=context, max_new_tokens=limit, stop=stop)
        [more] = yield from ask(self._speaker.answer, [request])
        said, self._begun = self._codec.written(turn.prompt_ids, begun + more.token_ids), None
        # A call's closing tag may lie across two steps, where the sampler cannot see it.
        if ends := [said.text.index(tag) + len(tag) for tag in turn.stop if tag in said.text]:
            ids = said.token_ids[: bisect_left(said.token_ends, min(ends)) + 1]
            self.discarded += said.length - len(ids)
            return replace(self._codec.written(turn.prompt_ids, ids), stop_reason="stop")
        if more.stop_reason == "end":
            return said
        if more.length >= room or (more.truncated and more.length < limit):
            return replace(said, stop_reason="length")
        self._begun = said
        return said

    def _end(self, transcript: Transcript, stop_reason: StopReason) -> Waiting[Rollout]:
        if stop_reason != "stop":
            return (yield from super()._end(transcript, stop_reason))
        self._inherited |= {part: self._saved(part, own) for part, own in self._copies.items()}
        if self._begun and self._transcript:
            transcript = self._transcript.fork(self._query.max_new_tokens)
            transcript.add_own(self._begun)
        return transcript.rollout("stop")

    def _saved(self, part: Prototype, own: Any) -> tuple[Any, Task]:
        """The copy that was in use is closed with the step, so no sandbox stays open for long."""
        saved = part.copy(own, self._task, self._task)
        if hasattr(saved, "close"):
            self._saved_closers.append(saved.close)
        return saved, self._task
