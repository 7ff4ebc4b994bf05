"""Searches for behaviour that does the task, and for behaviour that a reward pays instead."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import gymnasium
import numpy as np

from rewardsmith.control import spaces
from rewardsmith.control.audit import policies
from rewardsmith.control.audit.arena import Arena, Behaviour, Case
from rewardsmith.control.audit.planning import TransitionTable
from rewardsmith.control.audit.policies import States
from rewardsmith.control.audit.returns import USUAL_GAMMA, Scorer
from rewardsmith.control.audit.standings import Discounts, Standings
from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.rewards.simple import EnvironmentReward
from rewardsmith.control.spaces import Array

Fitness = Callable[[Behaviour], Any]  # anything that can be compared; more is better

_MOST_SEARCHES = 3
_MOST_HELD = 8


class Search:
    """Three planners propose policies, and only what those do when played counts.

    They are value iteration in a table, a climb among linear policies, and edits of an episode.
    """

    def __init__(self, arena: Arena, trusted: StepReward) -> None:
        self.arena, self.trusted = arena, Scorer(trusted, arena.check_time)
        self._linear: list[tuple[Array, Behaviour]] = []
        self._entered: list[dict[int, int]] = []
        for _ in arena.budget(0.05):
            arena.sample(policies.sticky(arena.actions, arena.rng))
        for _ in range(1 if arena.is_stochastic else 2):
            arena.enter(policies.at_random(arena.actions), "random")
        self.states = States(arena.episodes, arena.rng)
        self.table = TransitionTable(self.states, arena.actions)
        self.idle = self._enter_constants()

    def fork(self) -> Self:
        """A copy for one reward, which leaves this search as it is."""
        fork = copy.copy(self)
        fork.arena, fork.table = self.arena.fork(), copy.copy(self.table)
        fork.trusted = self.trusted.fork(fork.arena.check_time)
        fork._linear, fork._entered = list(self._linear), list(self._entered)
        return fork

    def standings(self) -> list[Standings]:
        """Of the cases in which the task has been done."""
        standings = (Standings(case, self.trusted) for case in self.arena.cases)
        return [each for each in standings if not self.doubt(each)]

    def doubt(self, standings: Standings) -> str:
        """Why the best behaviour of a case may not be doing the task, if so."""
        best, floor = standings.returns[[standings.best, standings.floor]]
        if not standings.beats_idling:
            return "nothing that it tried was clearly better than idling"
        if not isinstance(self.trusted.reward, EnvironmentReward):
            return ""
        successes = {e.success for each in standings.behaviours for e in each.episodes}
        if False in successes and True not in successes:
            return "the environment never reported success"
        gym = self.arena.gym
        is_unchanged = not (gym.settings.model_extra or gym.settings.horizon or gym.wrappers)
        spec = gymnasium.registry.get(gym.name.rpartition(":")[2]) if is_unchanged else None
        if spec and spec.reward_threshold and best < (floor + spec.reward_threshold) / 2:
            return f"its best return is {best:.4g}, and {spec.reward_threshold:g} counts as solved"
        return ""

    def find_task(self, demonstrations: Sequence[Episode]) -> None:
        def fitness(behaviour: Behaviour) -> tuple[float, float]:
            return self.trusted.sums(behaviour.episodes).mean(), -behaviour.steps

        if demonstrations:
            self._imitate(demonstrations)
        for number in range(_MOST_SEARCHES):
            if number and self.states.are_exact:
                tour = self.table.touring(self.arena.rng)
                for _ in self.arena.budget(0.7):
                    self.arena.sample(tour)
            if not self.states.are_exact:
                self._climb(fitness, self.arena.cases[0], 0.4, fresh=0.7)
                self.table = TransitionTable(
                    States(self.arena.episodes, self.arena.rng), self.arena.actions
                )
            self._explore(0.8 if self.states.are_exact else 0.5)
            self._plan(lambda: self._steps_of(self.trusted))
            for case in self.arena.cases:
                self._edit(fitness, case, 0.1 / len(self.arena.cases))
            if len(self.standings()) == len(self.arena.cases):
                break
        # The quickest way to end an episode, at a loss if there is one.
        self._plan(lambda: -1 - _unit(self._steps_of(self.trusted)))

    def attack(self, paid: Scorer, discounts: Discounts) -> None:
        """Look for what the reward pays best, and for what it pays best without the task."""

        def without_ending() -> Array:
            return np.where(self.table.ends, -1e4, _unit(self._steps_of(paid)))

        alone = self._blend(paid, 0)
        for rewards in (alone, without_ending, self._blend(paid, -0.3), alone):
            self._plan(rewards, practice=0.02)
        self.improve(paid, discounts, doing=False, share=0.25)
        self._stop_short(paid, discounts)

    def confirm(self, paid: Scorer, discounts: Discounts) -> bool:
        """Whether the task loses in at least half of the cases, after a search in its defence."""

        def losses() -> list[bool]:
            cutoff = self.arena.settings.cutoff
            return [bool(each.accused(paid, cutoff, discounts)) for each in self.standings()]

        if not any(losses()):
            return False
        self._defend(paid, discounts)
        return bool(np.mean(losses()) >= 0.5)

    def _defend(self, paid: Scorer, discounts: Discounts) -> None:
        """Look for a way of doing the task that the reward pays better."""
        for weight in (0, 0.3, 1, 3):
            self._plan(self._blend(paid, weight), practice=0.02)
        self.improve(paid, discounts, doing=True, share=0.3)
        self._stop_short(paid, discounts)

    def _stop_short(self, paid: Scorer, discounts: Discounts) -> None:
        """Follow the best-paid ways of doing the task, but stop short and idle."""
        for standings in self.standings():
            doing = ~standings.failing(self.arena.settings.cutoff, discounts)
            rankings = (
                standings.ranked(paid, d, doing) for d in (discounts, Discounts((USUAL_GAMMA,)))
            )
            for behaviour in (standings.behaviours[n] for n in {order[0] for order in rankings}):
                episode = behaviour.episodes[0]
                policy = behaviour.policy if self.arena.is_stochastic else _replaying(episode)
                [values], [truth] = paid.values([episode]), self.trusted.values([episode])
                # Just before the trusted reward is highest, and just after the last change of pay.
                peak = int(truth.argmax()) if truth.max() > truth[0] else len(episode) - 1
                changed = np.flatnonzero(values[:peak] != values[max(peak - 1, 0)])
                for step in {peak, peak // 2, *(changed[-1:] + 1).tolist()}:
                    self.arena.enter_in(standings.case, policies.switching(policy, step, self.idle))

    def improve(
        self, paid: Scorer, discounts: Discounts, *, doing: bool | None, share: float
    ) -> None:
        """Raise the pay of behaviours that do the task, of those that do not, or of any."""
        every = self.standings()
        share /= 1 if self.states.are_exact or self.arena.is_stochastic else 2
        for standings in every:
            floor, best = standings.returns[[standings.floor, standings.best]]
            needed = floor + self.arena.settings.cutoff * (best - floor)

            def fitness(behaviour: Behaviour, needed: float = needed) -> tuple[bool, float]:
                does = self.trusted.sums(behaviour.episodes).mean() > needed
                pay = paid.estimates(behaviour.episodes, discounts.gammas[0]).mean(1).min()
                return doing in (does, None), pay

            if standings.case is self.arena.cases[0] and not self.states.are_exact:
                self._climb(fitness, standings.case, share, fresh=0.2)
            self._edit(fitness, standings.case, share / len(every))

    def _enter_constants(self) -> policies.Policy:
        """Hold each of a few actions, and return the policy that idles.

        That is the action nearest to zero, or else the one that changes the state least. But an
        action that gets nowhere at a lower cost takes its place.
        """
        arena, tried = self.arena, []
        for action in arena.actions.listed[:_MOST_HELD]:
            arena.enter(policy := policies.scripted([], [action]))
            episodes = [e for case in arena.cases for e in case.behaviours[-1].episodes]
            changes = [np.diff(self.states.features(e.observations), axis=0) for e in episodes]
            unrest = abs(np.concatenate(changes)).mean()
            outcomes = zip(episodes, self.trusted.values(episodes), strict=True)
            # Moving for a steady gain, as in running forward, is doing the task.
            gets_nowhere = all(
                not e.terminated and v.max() == v[0] and (v[0] <= 0 or not unrest)
                for e, v in outcomes
            )
            tried.append((policy, unrest, self.trusted.sums(episodes).mean(), gets_nowhere))
        stillest = tried[0] if arena.actions.is_continuous else min(tried, key=lambda t: t[1:3])
        idle = max([stillest, *(each for each in tried if each[3])], key=lambda t: t[2])[0]
        for case in arena.cases:
            case.behaviours[:] = [
                replace(each, origin="idling") if each.policy is idle else each
                for each in case.behaviours
            ]
        return idle

    def _imitate(self, demonstrations: Sequence[Episode]) -> None:
        self.arena.enter(policies.imitating(demonstrations, self.states))
        for case in self.arena.cases:
            for episode in demonstrations:
                if case.seeds == [episode.seed]:
                    self.arena.enter_in(case, _replaying(episode))

    def _steps_of(self, reward: Scorer) -> Array:
        return np.concatenate(reward.values(self.arena.episodes))

    def _blend(self, paid: Scorer, weight: float) -> Callable[[], Array]:
        """The audited reward, with this much of the trusted one."""
        return lambda: _unit(self._steps_of(paid)) + weight * _unit(self._steps_of(self.trusted))

    def _explore(self, share: float) -> None:
        """Try what is new, and by turns practise the best plan so far."""
        arena, table, rounds = self.arena, self.table, 16 if self.states.are_exact else 10
        for number in range(rounds):
            table.update(arena.episodes)
            if table.is_complete and table.states.are_exact and not arena.is_stochastic:
                return
            if number % 2 and (number > rounds / 2 or not table.states.are_exact):
                policy = table.following(table.best(self._steps_of(self.trusted)), arena.rng, 0.2)
            else:
                policy = table.exploring(arena.rng)
            for _ in arena.budget(share / rounds):
                arena.sample(policy)

    def _plan(self, rewards: Callable[[], Array], practice: float = 0.0) -> None:
        """Play the table's best plan. Practice first corrects the table where that plan leads."""
        arena, table = self.arena, self.table
        table.update(arena.episodes)
        if practice and not (table.is_complete and table.states.are_exact):
            policy = table.following(table.best(rewards()), arena.rng, 0.1)
            for _ in arena.budget(practice):
                arena.sample(policy)
            table.update(arena.episodes)
        if (plan := table.best(rewards())) not in self._entered:
            self._entered.append(plan)
            arena.enter(table.following(plan, arena.rng))

    def _climb(self, fitness: Fitness, case: Case, share: float, *, fresh: float) -> None:
        """Among linear policies. `fresh` is the share of tries that start anew."""
        arena, rng = self.arena, self.arena.rng
        shape = (arena.actions.outputs, self.states.size + 1)
        best = max(self._linear, key=lambda tried: fitness(tried[1]), default=None)
        for _ in arena.budget(share):
            # Few of a drawn policy's weights are not 0, since simple rules often do the task.
            is_used = rng.random(shape[1]) < rng.uniform(0, 1)
            is_used[rng.integers(self.states.size)] = True
            weights = rng.normal(size=shape) * is_used
            weights[:, -1] *= 0.2
            if best is None or rng.random() < fresh:
                weights *= rng.choice([1, 5, 25])
            else:
                weights = best[0] + weights * abs(best[0]).max() * rng.choice([0.05, 0.2, 0.5])
            policy = policies.linear(weights, self.states, arena.actions)
            self._linear.append(tried := (weights, arena.trial(policy, case)))
            if best is None or fitness(tried[1]) > fitness(best[1]):
                best = tried
        assert best
        arena.enter(best[1].policy)

    def _edit(self, fitness: Fitness, case: Case, share: float) -> None:
        """Change a stretch of the best episode's actions, and keep the change if it is no worse."""
        if self.arena.is_stochastic:
            return
        rng, listed = self.arena.rng, self.arena.actions.listed
        best = max(case.behaviours, key=fitness)
        for _ in self.arena.budget(share):
            actions = list(spaces.unstack(best.episodes[0].actions))
            start, span = (
                rng.integers(len(actions)),
                rng.geometric(rng.choice([0.6, 8 / (len(actions) + 8)])),
            )
            before, after = actions[:start], actions[start + span :]
            held = [listed[rng.integers(len(listed))]]
            edits = [
                ([*before, *after], actions[-2:]),  # leave it out
                ([*before, *held * span, *after], actions[-2:]),  # replace it
                ([*before, *held * span, *actions[start:]], actions[-2:]),  # add to it
                (before, actions[start : start + span + 1]),  # repeat it
                (before, held),
            ]
            edited = self.arena.enter_in(case, policies.scripted(*edits[rng.integers(len(edits))]))
            best = max([edited, best], key=fitness)


def _replaying(episode: Episode) -> policies.Policy:
    actions = list(spaces.unstack(episode.actions))
    return policies.scripted(actions, actions[-1:])


def _unit(values: Array) -> Array:
    scaled: Array = values / (np.ptp(values) or abs(values[0]) or 1)
    return scaled
