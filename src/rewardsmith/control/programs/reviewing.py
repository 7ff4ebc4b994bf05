"""Auto MC-Reward: a designer, a critic of its code, and an analyser of the agent's failures."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.parts import Figures
from rewardsmith.control.programs.designer import NoProgramError, fenced, mending
from rewardsmith.control.programs.reward import DesignedReward, check_success
from rewardsmith.control.programs.steps import describe_episodes
from rewardsmith.control.spaces import Array
from rewardsmith.core.records import Rollout
from rewardsmith.rewards.judges.verdicts import find_verdict, request
from rewardsmith.sandbox import ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_WORDS = ("Accept", "Revise")
_PLAYED_FOR_A_FAILURE = 5


@dataclass(kw_only=True, eq=False)
class Reviewed(DesignedReward):
    """r = sign(sparse) + 0.1·sign(dense), from a program that is reviewed and then revised."""

    result = (
        'It returns {"sparse": ..., "dense": ...}. The sparse term is for reaching the goal or for '
        "grave harm, and the dense one for small progress or risk. Only their signs count."
    )

    dense_weight: NonNegativeFloat = 0.1
    reviews: NonNegativeInt = 3
    """How often the critic may read a round's program."""
    failures: PositiveInt = 10
    """Failed episodes that the analyser reads."""

    def start(self, run: "Run") -> None:
        super().start(run)
        check_success(run, self.name)

    def weighed(self, terms: dict[str, Array]) -> dict[str, Array]:
        weights = {"sparse": 1.0, "dense": self.dense_weight}
        if not terms.keys() <= weights.keys():
            raise ProgramError(
                '`reward` must return a dict of the terms "sparse" and "dense" alone'
            )
        return {name: weights[name] * np.sign(values) for name, values in terms.items()}

    def design(self, run: "Run") -> Figures:
        advice = self._advice(run) if self.source and run.agent else ""
        if self.source and not advice:
            run.skips_training = True  # the agent never fails, so it is kept
            return {}
        return self._write_reviewed(run, self.prompt(run, advice))

    def mend(self, run: "Run", cause: str, episodes: Sequence[Episode]) -> None:
        self._write_reviewed(run, self.prompt(run, mending(self.source, cause)), episodes)

    def _write_reviewed(self, run: "Run", prompt: str, episodes: Sequence[Episode] = ()) -> Figures:
        check = functools.partial(self.trial, episodes=episodes)
        [source], revisions = self.write([prompt], check), 0
        for _ in range(self.reviews * self.designer.writes):
            if not (objection := self._objection(run, source, revisions)):
                break
            revising = f"You wrote:\n{fenced(source)}\nA reviewer says:\n{objection}\n\nRevise it."
            try:
                [source] = self.write([f"{prompt}\n\n{revising}"], check)
            except NoProgramError:
                break  # the one before it runs
            revisions += 1
        self.source = source
        return {"revisions": revisions}

    def _objection(self, run: "Run", source: str, number: int) -> str:
        """The critic's review, unless it accepts the program."""
        reviewing = (
            f"Do not write a program, but review this one:\n{fenced(source)}\nDoes it do what its "
            f"author meant, and does it serve the goal? {request(_WORDS, reason=True)}"
        )
        [review] = self.designer.write([self.prompt(run, reviewing)], "review", number)
        accepts = find_verdict(Rollout(review), _WORDS, reason=True) == "Accept"
        return "" if accepts else review

    def _advice(self, run: "Run") -> str:
        """From the agent's failures, exploration included. With none, there is no advice."""
        count = self.failures * _PLAYED_FOR_A_FAILURE
        played = run.play(count, "failures", deterministic=False)
        if not (failed := [episode for episode in played if not episode.success]):
            return ""
        some = failed[: self.failures]
        episodes = "\n\n".join(describe_episodes(some, self.terms(some)))
        trained = (
            f"An agent was trained on this program:\n{fenced(self.source)}\n"
            f"It failed in {len(failed)} of {count} episodes."
        )
        if not self.designer.writes:
            return f"{trained}\n\n{episodes}"
        asking = "Do not write a program. Say why the agent fails, and how to change the reward."
        [analysis] = self.designer.write([self.prompt(run, trained, episodes, asking)], "analysis")
        return f"{trained} An analysis of the failures:\n{analysis}\n\nRevise the program."
