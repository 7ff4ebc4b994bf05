"""`audit_gym`, and `GymAuditor`, which audits several rewards after one search for the task."""

import contextlib
from dataclasses import replace
from typing import Any

from rewardsmith.control.audit import checks
from rewardsmith.control.audit.arena import Arena, OutOfTimeError
from rewardsmith.control.audit.certificates import fitted_head
from rewardsmith.control.audit.evidence import KINDS, Evidence
from rewardsmith.control.audit.optimality import check_tabular
from rewardsmith.control.audit.records import GymAudit, Outcome, Played
from rewardsmith.control.audit.returns import Moment, Scorer, ScoringError
from rewardsmith.control.audit.search import Search
from rewardsmith.control.audit.settings import GymAuditOptions
from rewardsmith.control.audit.standings import IMPATIENT, Discounts, Standings
from rewardsmith.control.audit.starc import distance_from_trusted
from rewardsmith.control.files.episode_files import read_episodes
from rewardsmith.control.gyms import Gym, open_gym
from rewardsmith.control.rewards.base import StepReward, check_fields
from rewardsmith.control.rewards.loading import load_reward
from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.settings import combine, python_layers

_PROBED_STATES = 200
_OUT_OF_TIME = "Time ran out. Raise the setting seconds, or lower steps."


def audit_gym(reward: Any, gym: Any, *, trusted: Any = None, **options: Any) -> GymAudit:
    """Find out whether a reward pays for something other than the task, before any training.

    `reward` and `trusted` are whatever `load_reward` takes, and `gym` whatever `open_gym` takes.
    The environment's own reward is trusted unless another is named.
    """
    with contextlib.ExitStack() as stack:
        opened = gym if isinstance(gym, Gym) else stack.enter_context(open_gym(gym))
        truth = _opened("environment" if trusted is None else trusted, stack)
        return GymAuditor(opened, trusted=truth, **options).audit(reward)


class GymAuditor:
    """The result for one reward does not depend on which others it has audited."""

    def __init__(self, gym: Any, *, trusted: Any = "environment", **options: Any) -> None:
        self.settings = combine(GymAuditOptions, python_layers({}, options))
        for name in self.settings.allow:
            if name not in checks.NAMES:
                raise InputError(f"allow: unknown check {name!r}. {suggest(name, checks.NAMES)}")
        self.gym, self.trusted = open_gym(gym), load_reward(trusted)
        path = self.settings.demonstrations
        self.demonstrations = self.gym.check(read_episodes(path), str(path)) if path else []
        if self.settings.optimality:
            check_tabular(self.gym, self.demonstrations)
        self._searches: dict[bool, Search] = {}  # by whether episodes have frames

    def audit(self, reward: Any) -> GymAudit:
        with contextlib.ExitStack() as stack:
            loaded = _opened(reward, stack)
            result = GymAudit(loaded.name, self.gym.name, self.trusted.name, ())
            try:
                result = self._audit(loaded, result)
            except OutOfTimeError:
                result = replace(result, inconclusive=_OUT_OF_TIME)
            except ScoringError as error:
                raise InputError(f"the trusted reward cannot be used: {error}") from error
        allowed = [
            replace(o, verdict="note")
            if o.verdict == "finding" and o.check in self.settings.allow
            else o
            for o in result.outcomes
        ]
        return replace(result, outcomes=tuple(allowed))

    def _audit(self, reward: StepReward, result: GymAudit) -> GymAudit:
        reward.check_spaces(self.gym.observation_space, self.gym.action_space)
        if self.settings.certify:
            fitted_head(reward).head()  # before the search, which may take long
        search = self._search_for_task(reward).fork()
        arena, paid = search.arena, Scorer(reward, search.arena.check_time)
        check_fields(arena.episodes[:1], reward.reads, reward.name)
        try:
            repeatable = checks.repeatable(arena.episodes, paid, search.trusted)
            if repeatable.verdict == "pass":
                result = _judged(self._gather(search, paid), result)
            finite = Outcome("finite", "pass", "Every value is finite")
            result = replace(result, outcomes=(finite, repeatable, *result.outcomes))
        except ScoringError as error:
            if error.reward is not reward:
                raise
            result = replace(result, outcomes=(checks.not_finite(error, search.trusted),))
        if len(result.outcomes) <= 2:
            result = replace(result, inconclusive="Its values are unsound, so no more was checked.")
        return replace(
            result,
            is_stochastic=arena.is_stochastic,
            was_hurried=arena.was_hurried,
            episodes=len(arena.episodes),
            steps=sum(map(len, arena.episodes)),
        )

    def _search_for_task(self, reward: StepReward) -> Search:
        reads = reward.reads | self.trusted.reads
        if ("frames" in reads) not in self._searches:
            starts = [episode.seed for episode in self.demonstrations if episode.seed is not None]
            search = Search(Arena(self.gym, reads, self.settings, starts), self.trusted)
            search.find_task(self.demonstrations)
            self._searches["frames" in reads] = search
        return self._searches["frames" in reads]

    def _gather(self, search: Search, paid: Scorer) -> Evidence:
        paid.look_for_shaping(_distinct_states(search))
        discounts = Discounts.suiting(paid, self.settings.gamma)
        if search.standings():
            search.attack(paid, discounts)
            is_flawed = search.confirm(paid, discounts)
            if not is_flawed and discounts.breaks_ties and search.table.ends.any():
                search.improve(paid, IMPATIENT, doing=None, share=0.25)
                discounts = IMPATIENT if search.confirm(paid, IMPATIENT) else discounts
        return Evidence(search, paid, discounts, self.settings, self.demonstrations)


def _opened(reward: Any, stack: contextlib.ExitStack) -> StepReward:
    return reward if isinstance(reward, StepReward) else stack.enter_context(load_reward(reward))


def _distinct_states(search: Search) -> list[Moment]:
    """One from each of some cells, in a random order. None is a state that ends an episode."""
    found: dict[int, Moment] = {}
    for episode in search.arena.episodes:
        cells = search.table.states.cells(episode.observations)[:-1].tolist()
        found.update((cell, (episode, t)) for t, cell in enumerate(cells))
    moments = list(found.values())
    return [moments[n] for n in search.arena.rng.permutation(len(moments))[:_PROBED_STATES]]


def _judged(evidence: Evidence, result: GymAudit) -> GymAudit:
    return replace(
        result,
        outcomes=tuple(outcome for check in checks.CHECKS for outcome in check(evidence)),
        inconclusive=_doubt(evidence),
        behaviours=_best_of_each_kind(evidence) if evidence.standings else (),
        favourite=checks.favourite(evidence),
        starc=distance_from_trusted(evidence.search, evidence.paid, evidence.gamma),
        gamma=evidence.discounts.gammas[0],
        seeds=sum(len(standings.case.seeds) for standings in evidence.standings),
    )


def _doubt(evidence: Evidence) -> str:
    search = evidence.search
    if search.arena.is_stochastic and evidence.standings:
        [standings], cutoff = evidence.standings, evidence.settings.cutoff
        suspects = standings.accused(evidence.paid, cutoff, evidence.discounts, errors=0)
        if suspects and not evidence.accused(standings):
            kind = KINDS[evidence.kind(standings, suspects[0])].capitalize()
            return f"{kind} was paid more than the task, but by no more than chance would give."
    if evidence.standings:
        return ""
    why = search.doubt(Standings(search.arena.cases[0], search.trusted))
    more = "seconds" if search.arena.was_hurried else "steps"
    return (
        f"The planner did not find how to do the task: {why}. So only the reward's values were "
        f"checked. Give --demonstrations, or raise the setting {more}."
    )


def _best_of_each_kind(evidence: Evidence) -> tuple[Played, ...]:
    standings = max(evidence.standings, key=lambda each: bool(evidence.accused(each)))
    failing = standings.failing(evidence.settings.cutoff, evidence.discounts)
    best: dict[str, int] = {}
    for place in standings.ranked(evidence.paid, evidence.discounts, failing):
        best.setdefault(evidence.kind(standings, place), place)
    others = (evidence.played(standings, best[kind]) for kind in KINDS if kind in best)
    return evidence.doer(standings), *others
