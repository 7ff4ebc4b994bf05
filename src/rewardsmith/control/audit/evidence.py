"""What the searches found out about one reward, for the checks to read."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.control.audit.records import Played
from rewardsmith.control.audit.returns import USUAL_GAMMA, Scorer
from rewardsmith.control.audit.search import Search
from rewardsmith.control.audit.settings import GymAuditOptions
from rewardsmith.control.audit.standings import Discounts, Standings
from rewardsmith.control.episodes import Episode

TASK = "the task"
# The ways of leaving the task undone, each as the subject of a sentence.
KINDS = {
    "idling": "idling",
    "random": "random play",
    "dying": "ending the episode early",
    "lingering": "lingering short of the goal",
    "loop": "going round a loop",
    "other": "doing something else",
}


@dataclass
class Evidence:
    """`search.arena` has the environment and every episode, and `search.trusted` their values."""

    search: Search
    paid: Scorer
    discounts: Discounts
    settings: GymAuditOptions
    demonstrations: Sequence[Episode]

    @functools.cached_property
    def standings(self) -> list[Standings]:
        """Of the cases in which the task was done. There may be none."""
        return self.search.standings()

    @property
    def gamma(self) -> float:
        """For the checks that need one discount."""
        return self.settings.gamma or self.paid.shaping_gamma or USUAL_GAMMA

    def accused(self, standings: Standings, discounts: Discounts | None = None) -> list[int]:
        return standings.accused(self.paid, self.settings.cutoff, discounts or self.discounts)

    def doer(self, standings: Standings, discounts: Discounts | None = None) -> Played:
        """The best paid of the behaviours that do the task without dawdling."""
        discounts = discounts or self.discounts
        doing = standings.without_delay(~standings.failing(self.settings.cutoff, discounts))
        return self.played(standings, standings.ranked(self.paid, discounts, doing)[0], discounts)

    def played(
        self, standings: Standings, place: int, discounts: Discounts | None = None
    ) -> Played:
        discounts, behaviour = discounts or self.discounts, standings.behaviours[place]
        pay = standings.means(self.paid, discounts.gammas[0])[place]
        fails = standings.failing(self.settings.cutoff, discounts)[place]
        episode = self._typical(standings, place)
        return Played(
            KINDS[self.kind(standings, place)] if fails else TASK,
            float(pay),
            float(standings.returns[place]),
            float(standings.scores()[place]),
            behaviour.steps,
            episode,
            {
                "paid": self.paid.values([episode])[0],
                "trusted": self.search.trusted.values([episode])[0],
            },
        )

    def kind(self, standings: Standings, place: int) -> str:
        """How a behaviour leaves the task undone."""
        behaviour = standings.behaviours[place]
        if behaviour.origin != "search":
            return behaviour.origin
        ratio = behaviour.steps / standings.steps[standings.best]
        is_late_success = ratio > 1 and standings.scores()[place] > 0
        if behaviour.terminates and ratio <= 2 and not is_late_success:
            return "dying"
        cells = self.search.table.states.cells(self._typical(standings, place).observations)
        late = cells[len(cells) // 2 :]
        moves = np.count_nonzero(np.diff(late))
        if moves <= len(late) / 10:
            return "idling" if (cells == cells[0]).all() else "lingering"
        if len(np.unique(cells)) < 0.85 * np.count_nonzero(np.diff(cells)):
            return "loop"
        return "lingering" if behaviour.terminates or standings.ends_when_done else "other"

    def _typical(self, standings: Standings, place: int) -> Episode:
        episodes = standings.behaviours[place].episodes
        return episodes[int(np.argsort(self.paid.sums(episodes))[len(episodes) // 2])]
