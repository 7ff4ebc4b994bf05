"""One model proposes puzzles about programs, and solves them (Absolute Zero)."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated, get_args

from pydantic import Field, PositiveInt

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Seconds
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.rollouts.shapes import Round
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox
from rewardsmith.training.parts.selfplay import puzzles
from rewardsmith.training.parts.selfplay.pool import ProblemPool, sample_fitting, with_examples
from rewardsmith.training.parts.selfplay.puzzles import MALFORMED, WRONG, Kind, Puzzle, SolverReward

_IDENTITY = "def f(x):\n    return x"
_SEEDS = {
    "output": Puzzle("output", _IDENTITY, ["'hello'"], ["'hello'"]),
    "input": Puzzle("input", _IDENTITY, ["'hello'"], ["'hello'"]),
    "program": Puzzle("program", _IDENTITY, ["1", "2"], ["1", "2"]),
}
Named = tuple[str, Puzzle]


@Traits(
    refuses={
        **dict.fromkeys(["shaping", "controls"], "it scores with rewards of its own"),
        "pool": "it asks only its own puzzles",
    }
)
@dataclass(kw_only=True)
class ProposeAndSolve(ProblemPool):
    """For each kind of puzzle, as many proposals and as many solutions as the step has prompts.

    The data's tasks are not asked. The pool starts from the identity function alone.
    """

    kinds: tuple[Kind, ...] = get_args(Kind)
    examples: PositiveInt = 6
    attempts: Annotated[int, Field(ge=2)] = 8  # at each proposal, to measure how hard it is
    pairs: Annotated[int, Field(ge=2)] = 10  # of a `program` puzzle: half shown, half hidden
    timeout: Seconds = 2.0
    isolation: Isolation = "auto"

    def __post_init__(self) -> None:
        limits = Limits(cpu_seconds=self.timeout)
        self._solver = SolverReward(Sandbox(limits, isolation=self.isolation))

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        round = replace(round, reward=self._solver)
        return [group for kind in self.kinds for group in self._play(kind, len(tasks), round)]

    def _play(self, kind: Kind, count: int, round: Round) -> list[Group]:
        draw, before = random.Random(derive_seed(round.seed, round.name, kind)), len(self.problems)
        briefs = [self._brief(kind, draw, round) for _ in range(count)]
        proposals = self._rated(sample_fitting(briefs, round, f"propose-{kind}"), kind, round)
        fresh = [(row["id"], Puzzle(**row["puzzle"])) for row in self.problems[before:]]
        chosen = [*fresh, *draw.choices(self._pooled(kind), k=count)][:count]
        solving = [puzzle.task(name) for name, puzzle in chosen]
        return proposals + round.scored(sample_fitting(solving, round, f"solve-{kind}"))

    def _brief(self, kind: Kind, draw: random.Random, round: Round) -> Task:
        if kind == "program":
            name, base = draw.choice(self._pooled("output") + self._pooled("input"))
            fields = {"program": base.program, "examples": [name]}
            return Task(puzzles.probing_prompt(base.program, self.pairs), fields=fields)
        pool = self._pooled(kind)
        names, shown = zip(*draw.sample(pool, min(self.examples, len(pool))), strict=True)
        prompt = with_examples(partial(puzzles.proposing_prompt, kind), shown, round)
        return Task(prompt, fields={"examples": list(names)})

    def _rated(self, groups: Sequence[Group], kind: Kind, round: Round) -> list[Group]:
        """Valid proposals join the pool, and earn more the less often they are solved."""
        found = [[self._read(kind, g.task, rollout) for rollout in g.rollouts] for g in groups]
        valid = [each.task() for row in found for each in row if isinstance(each, Puzzle)]
        trying = replace(round, group_size=self.attempts)
        tried = trying.scored(sample_fitting(valid, trying, f"try-{kind}"))
        rates = {group.task.prompt: group.accuracy for group in tried}

        def score(group: Group, proposal: Puzzle | Score) -> Score:
            if isinstance(proposal, Score):
                return proposal
            if proposal.prompt() not in rates:
                return Score.of(WRONG, reason="the puzzle does not fit in the model's context")
            if (rate := rates[proposal.prompt()]) is None:
                return Score.error("no attempt at the puzzle could be judged")
            origin = {"group": group.id, "examples": group.task.fields["examples"]}
            fields = {"source": kind, "puzzle": asdict(proposal), "solved": rate}
            self.add(proposal.prompt(), step=round.step, origin=origin, **fields)
            return proposer_score(rate)

        rows = zip(groups, found, strict=True)
        return [group.with_scores([score(group, each) for each in row]) for group, row in rows]

    def _read(self, kind: Kind, brief: Task, rollout: Rollout) -> Puzzle | Score:
        reply = read_response(brief, rollout).answer
        is_probe, inputs = kind == "program", tag_contents(reply, "input")
        programs = [brief.fields["program"]] if is_probe else tag_contents(reply, "program")
        if len(programs) != 1 or len(inputs) != (self.pairs if is_probe else 1):
            return Score.of(MALFORMED, reason="the proposal does not have the tags asked for")
        if len(set(inputs)) < len(inputs):
            return Score.of(WRONG, reason="an input is repeated")
        try:
            return puzzles.validated(kind, programs[0], inputs, self._solver.sandbox)
        except ProgramError as error:
            return Score.of(WRONG, reason=str(error))

    def _pooled(self, kind: Kind) -> list[Named]:
        rows = (row for row in self.problems if row["source"] == kind)
        return [("seed", _SEEDS[kind]), *((row["id"], Puzzle(**row["puzzle"])) for row in rows)]


def proposer_score(solve_rate: float) -> Score:
    """1 − p, unless the puzzle is always or never solved."""
    teaches = 0 < solve_rate < 1
    reason = f"solved {solve_rate:.0%} of the time"
    return Score.of(1 - solve_rate if teaches else WRONG, correct=teaches, reason=reason)
