"""Finds the rules behind the reward, and hides from the agent all that they do not use (COMET)."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from rewardsmith.control import spaces
from rewardsmith.control.agents.base import View
from rewardsmith.control.causal.rules import (
    Columns,
    Expression,
    evaluate,
    find_rule,
    variables,
    written,
)
from rewardsmith.control.episodes import Episode, Steps
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.errors import InputError
from rewardsmith.rewards.judges.slots import defused

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

_OUTCOMES = ("reward", "terminated")


def named_columns(batch: Batch, name: str) -> dict[str, Array]:
    """Each number of an observation or an action, under a name such as `obs[2]`."""
    columns = {}
    for path, leaf in spaces.named_arrays(batch, name):
        for number, column in enumerate(leaf.reshape(len(leaf), -1).T.astype(float)):
            columns[f"{path}[{number}]" if leaf.ndim > 1 else path] = column
    return columns


def transitions(episodes: Sequence[Episode], reward: StepReward) -> tuple[Columns, Columns]:
    """What a rule may read at each step, and what rules must give: next values and outcomes."""
    steps = Steps.of(episodes)
    known = named_columns(steps.observations, "obs") | named_columns(steps.actions, "action")
    outcomes = {"reward": np.concatenate(reward(episodes)), "terminated": steps.terminated + 0.0}
    return known, named_columns(steps.next_observations, "obs") | outcomes


def match_objects(episodes: Sequence[Episode]) -> dict[str, list[str]]:
    """For each variable, the objects' properties that are exactly a·variable + b, with a ≠ 0."""
    shown = [e for e in episodes if e.objects and e.objects.keys() == episodes[0].objects.keys()]
    if not shown:
        return {}
    states = named_columns(spaces.concatenate([e.observations for e in shown]), "obs")
    properties = named_columns(spaces.concatenate([dict(e.objects) for e in shown]), "")
    matches: dict[str, list[str]] = {}
    for label, values in properties.items():
        is_there = np.isfinite(values)
        for name, column in states.items():
            if _is_affine(column[is_there], values[is_there]):
                matches.setdefault(name, []).append(label.removeprefix("/"))
    return matches


def _is_affine(x: Array, y: Array) -> bool:
    return bool(len(x) and np.ptp(x) and np.ptp(y) and 1 - abs(np.corrcoef(x, y)[0, 1]) < 1e-12)


def ancestors(rules: Mapping[str, Expression | None]) -> set[str]:
    """The outcomes, and all that their rules use, directly or not."""
    found, waiting = set(), [*_OUTCOMES]
    while waiting:
        if (name := waiting.pop()) not in found and name in rules:
            found.add(name)
            waiting += variables(rules[name])
    return found


@dataclass(kw_only=True, eq=False)
class CausalView(View):
    """Shows only the variables on which the reward or an episode's end depends, by exact rules."""

    saved = ("rules", "matches", "hidden")

    max_size: PositiveInt = 4
    """The most variables and operators in a branch of a rule, or in what its condition tests."""
    max_expressions: PositiveInt = 100_000
    """The most that are searched. Each takes about 10 kB."""
    names: list[str] = field(default_factory=list)
    """Names from which the designer chooses one for each variable. Without them it writes one."""

    def start(self, run: "Run") -> None:
        both = run.gym.observation_space, run.gym.action_space
        if not all(map(spaces.holds_whole_numbers, both)):
            raise InputError(
                f"rules are found only among whole numbers, and {run.gym.name} has the "
                f"observations {run.gym.observation_space} and the actions {run.gym.action_space}"
            )
        self._variables = [*named_columns(run.gym.first_step.observations, "obs")]
        self._widths = spaces.vector_widths(run.gym.observation_space)
        self.rules: dict[str, Expression | None] = {}
        self.matches: dict[str, list[str]] = {}
        self._hide([])

    def load(self, folder: Path) -> None:
        self._hide(self.hidden)

    def prepare(self, run: "Run") -> None:
        if self.names:  # not in `start`, since a saved agent loads without a model
            run.require_designer().require_model()

    def see(self, vectors: Array, memory: Array) -> Array:
        seen: Array = vectors * self._is_shown
        return seen

    def update(self, run: "Run") -> Figures:
        """Rules are checked against each round's play, and are sought anew if one fails."""
        if run.round == 0:
            self._find_rules(run, run.data)
            if cause := self._gap():
                raise InputError(f"nothing can be hidden, since {cause}")
        elif self.hidden and not self._hold(*transitions(run.latest, run.reward)):
            self._find_rules(run, run.episodes)
            if cause := self._gap():
                logger.warning("the agent sees everything from now on, since %s", cause)
        needed = ancestors(self.rules)
        self._hide([] if self._gap() else [n for n in self._variables if n not in needed])
        return {"hidden_variables": len(self.hidden)}

    def finish(self, run: "Run") -> Figures:
        rules = {name: "unknown" if r is None else written(r) for name, r in self.rules.items()}
        objects = {name: ", ".join(labels) for name, labels in self.matches.items()}
        hidden = ", ".join(self.hidden)
        return {"rules": rules, "objects": objects, "names": self._named(run), "hidden": hidden}

    def naming_question(self, run: "Run", variable: str) -> str:
        rules = (f"next {n} = {written(r)}" for n, r in self.rules.items() if r is not None)
        shown = (f"{n} is shown as {', '.join(labels)}" for n, labels in self.matches.items())
        known = defused("\n".join([*rules, *shown]))
        return f"{run.require_designer().task}\n\nIts variables:\n{known}\n\nWhat is {variable}?"

    def _named(self, run: "Run") -> dict[str, str]:
        """Names are for the reader. They change neither a rule nor what is hidden."""
        if not (designer := run.designer) or designer.settings.model is None:
            return {}
        asked = {n: self.naming_question(run, n) for n in self._variables if n in self.rules}
        if self.names:
            return {n: self.names[designer.choose(text, self.names)] for n, text in asked.items()}
        closing = " End with a short name for it, in snake_case and between backticks."
        replies = designer.write([text + closing for text in asked.values()], "names")
        words = (re.findall(r"`(\w{1,40})`", reply) for reply in replies)
        return {n: found[-1] for n, found in zip(asked, words, strict=True) if found}

    def _find_rules(self, run: "Run", episodes: Sequence[Episode]) -> None:
        """For the outcomes, the objects' variables, and then each variable that a rule uses."""
        known, wanted = transitions(episodes, run.reward)
        self.rules, self.matches = {}, match_objects(episodes)
        waiting = [*_OUTCOMES, *self.matches]
        while waiting:
            if (name := waiting.pop(0)) in wanted and name not in self.rules:
                rule = find_rule(known, wanted[name], self.max_size, self.max_expressions)
                self.rules[name] = rule
                waiting += variables(rule)

    def _hold(self, known: Columns, wanted: Columns) -> bool:
        needed = ancestors(self.rules)
        return all((evaluate(self.rules[name], known) == wanted[name]).all() for name in needed)

    def _gap(self) -> str | None:
        """Why the rules do not tell what the reward depends on, if they do not."""
        needed = ancestors(self.rules)
        if unknown := sorted(name for name in needed if self.rules[name] is None):
            return (
                f"no exact rule was found for {', '.join(unknown)}. A rule must be deterministic, "
                "and have at most one condition. A larger view.max_size allows longer ones"
            )
        if needed == set(_OUTCOMES):
            return "the reward depends on no variable in these episodes: give more or better --data"
        return None

    def _hide(self, names: list[str]) -> None:
        self.hidden = names
        self._is_shown = np.repeat([name not in names for name in self._variables], self._widths)
