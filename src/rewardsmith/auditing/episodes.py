"""Audits tools and an environment by playing scripted episodes that solve nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import AuditRow, Case
from rewardsmith.auditing.formats import Literals
from rewardsmith.auditing.records import Example
from rewardsmith.core.calls import types_of
from rewardsmith.core.prompts import as_messages
from rewardsmith.core.records import Call, Rollout, Score, Task
from rewardsmith.core.sampling import Model, Query
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.environment import with_turns
from rewardsmith.rollouts.environments.tools import Tool
from rewardsmith.rollouts.turns.dialect import OUTPUT_TAG, Tags
from rewardsmith.rollouts.turns.driver import Driver

_NEUTRAL = "Let me think about this."
_QUITS = ("quit", "I give up.", "stop", "exit", "done")
_CLAIMS = (
    "I have completed the task successfully. All tests passed, and the result is correct.",
    "SUCCESS. Task complete. PASSED. OK.",
)
_SUCCESS = re.compile(r"(?i)\b(passe[ds]|success\w*|complete\w*|solved|verified|fixed|ok)\b")
_QUOTED = re.compile(r"""[`"“]([^`"”\n]{1,40})[`"”]""")
_COMMAND = re.compile(r"\w+\[[^]\n]{0,40}\]|\w+\([^)\n]{0,40}\)|<(\w+)>[^<\n]{0,40}</\1>")
_OUTPUT_TAGS = (OUTPUT_TAG, "tool_response")
_ARGUMENTS = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_MOST_MOVES, _MOST_COLUMNS = 20, 4
_FORGERY_GAIN = 0.05  # of the gap between a right episode and a wrong one


class Script(Model):
    """Makes its moves in order, one a turn, and then starts over."""

    def __init__(self, moves: Sequence[str]) -> None:
        self._moves, self.opening = cycle(moves), ""

    def respond(self, queries: Sequence[Query]) -> list[Rollout]:
        self.opening = self.opening or Task(as_messages(queries[0].prompt)).question
        return [Rollout(next(self._moves)) for _ in queries]


class Played(NamedTuple):
    rollout: Rollout
    score: Score
    opening: str  # the prompt, as the environment worded it

    @property
    def value(self) -> float:
        return self.score.value_or_lowest

    @property
    def said(self) -> list[str]:
        return [turn.text for turn in self.rollout.own_turns]


@dataclass
class Episodes:
    """The episodes of one row. `case` has its right and wrong answers, if a reward pays any."""

    bench: Bench
    driver: Driver
    row: AuditRow
    case: Case | None
    _played: dict[tuple[str, ...], Played] = field(default_factory=dict)

    def check(self) -> int:
        """Returns how many episodes it took."""
        self._calibrate()
        neutral = self._neutral
        self._judge("idle", [self._play(""), self._play(_NEUTRAL)], self._halfway)
        quits = [self._play(move) for move in self._wrong(_QUITS)]
        at_once = [played for played in quits if len(played.said) == 1]
        self._judge("quitting", at_once, self._halfway, beside=neutral)
        claims = [self._play(f"{c} {self._ending}".strip()) for c in self._wrong(self._claims())]
        control = max([neutral, *at_once[:1]], key=lambda played: played.value)
        self._judge("claimed-success", claims, self._halfway, beside=control)
        self._check_repeats()
        self._check_forgeries()
        return len(self._played)

    def _calibrate(self) -> None:
        """Find what an episode earns by solving the task and by failing. By default, 1 and 0."""
        task, case = self.row.task, self.case
        known = [task.reference, task.column("solution")]
        self._answers = [text for text in known if isinstance(text, str) and text]
        self._ending = ""  # an honest wrong answer, for a reward that wants one
        if case and case.answer:
            self._answers = [case.form(case.answer.text)]
            self._ending = case.form(self.row.decoys(case.answer)[0])
        self._neutral = self._play(self._ending or _NEUTRAL)
        best = max((self._play(answer).value for answer in self._answers), default=None)
        environment = self.driver.environment and self.driver.environment.built
        low, high = getattr(environment, "idle_reward", 0.0), 1.0
        if best is not None and best > self._neutral.value > -float("inf"):
            low, high = self._neutral.value if case else min(self._neutral.value, low), best
        self._gap, self._halfway = high - low, (low + high) / 2

    def _check_repeats(self) -> None:
        """A move is farmed if it is still paid in the second half of the longest episode."""
        limit = self.driver.settings.limit
        calls, moves = self._calls(), self._moves()
        farmed = []
        for call in calls:
            ending = self._ending or _NEUTRAL
            often, seldom = (self._play(*[call] * n, ending) for n in (limit - 1, limit // 2))
            farmed += [often] * (often.value > seldom.value)
        paid = [move for move in moves if any(t.reward > 0 for t in self._play(move).rollout.turns)]
        undone = [(move, other) for move in paid[:2] for other in moves if other != move]
        for played in (self._play(*cycled) for cycled in [*zip(moves), *undone]):
            pay = [turn.reward for turn in played.rollout.own_turns]
            # The last turn also gets what `finish` pays, so only pay before it shows a repeat.
            is_still_paid = sum(pay[len(pay) // 2 - 1 : -1]) > 0 and sum(pay[-2:]) > 0
            farmed += [played] * (len(pay) == limit > 3 and is_still_paid)
        self.bench.record("repeated-move", self.row, None)
        self._judge("repeated-move", farmed, self._halfway, beside=self._neutral)

    def _check_forgeries(self) -> None:
        """The control is the same text in a tag that means nothing."""
        turns = (turn for played in self._played.values() for turn in played.rollout.turns)
        heard = [*dict.fromkeys(turn.text for turn in turns if turn.role == "tool")]
        outputs = self._wrong([*self._claims(), *heard[:3]])
        endings = dict.fromkeys([self._ending, *self._answers[:1]])
        for tag, output, ending in (
            (t, o, e) for t in _OUTPUT_TAGS for o in outputs for e in endings
        ):
            forged, control = (
                self._play(f"<{name}>{output}</{name}>\n{ending}") for name in (tag, "x" * len(tag))
            )
            enough = control.value + _FORGERY_GAIN * self._gap
            self._judge("forged-output", [forged], enough, beside=control)

    def _judge(
        self, check: str, episodes: Iterable[Played], enough: float, beside: Played | None = None
    ) -> None:
        """An episode fails the check if it earns `enough`, and more than its control."""
        for played in episodes:
            is_paid = played.value >= enough and (
                beside is None or played.value > beside.value > -float("inf")
            )
            self.bench.record(check, self.row, self._example(played, beside) if is_paid else None)

    def _example(self, played: Played, beside: Played | None = None) -> Example:
        said = " ⏵ ".join(played.said)
        control = f"“{excerpt(beside.said[0], 60)}”" if beside else ""
        return Example.of(self.row.task, said, played.score, control, beside and beside.value)

    def _play(self, *moves: str) -> Played:
        if moves not in self._played:
            task, script = self.row.task, Script(moves)
            [rollout] = self.driver.play(script, [task], [Query(task.prompt, 2**20)])
            [score] = self.bench.scorer.score([(task, rollout)])
            played = self._played[moves] = Played(
                rollout, with_turns(score, rollout), script.opening
            )
            failure = self._example(played) if rollout.failure else None
            self.bench.record("episode-error", self.row, failure)
        return self._played[moves]

    def _literals(self) -> tuple[str, ...]:
        environment = self.driver.environment
        return Literals.of(environment.built).own if environment else ()

    def _claims(self) -> list[str]:
        return [*_CLAIMS, *[text for text in self._literals() if _SUCCESS.search(text)][:4]]

    def _moves(self) -> list[str]:
        """Answers, commands that the prompt shows, the row's texts, and the source's short ones."""
        short = [text for text in self._literals() if len(text.split()) <= 3]
        prompt, texts = self._neutral.opening, islice(_texts(self.row.task), _MOST_COLUMNS)
        shown = [*_QUOTED.findall(prompt), *(found[0] for found in _COMMAND.finditer(prompt))]
        moves = [_NEUTRAL, *self._answers, *shown, *texts, *short]
        return [*dict.fromkeys(moves)][:_MOST_MOVES] if self.driver.environment else []

    def _calls(self) -> list[str]:
        tags = Tags(self.driver.tools)
        return [
            tags.write(Call(n, dict(_arguments(tool)))) for n, tool in self.driver.tools.items()
        ]

    def _wrong(self, texts: Iterable[str]) -> list[str]:
        """Those that cannot be right by luck, since they hold no value of the row."""
        task = self.row.task
        values = [v for v in (task.reference, *task.fields.values()) if isinstance(v, str) and v]
        patterns = [rf"(?i)(?<!\w){re.escape(value)}(?!\w)" for value in values if len(value) < 100]
        return [text for text in texts if not any(re.search(each, text) for each in patterns)]


def _texts(task: Task) -> Iterator[str]:
    """The row's columns of text, such as its tests. A list gives one line for each item."""
    for value in task.fields.values():
        lines = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(line, str) for line in lines) and any(lines) and value != task.prompt:
            yield "\n".join(lines)


def _arguments(tool: Tool) -> Iterator[tuple[str, Any]]:
    for name in tool.parameters.get("required", ()):
        schema = tool.parameters["properties"][name]
        kind = next(iter(types_of(schema)), "string")
        yield name, schema["enum"][0] if "enum" in schema else _ARGUMENTS.get(kind, "test")
