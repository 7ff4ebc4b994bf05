"""Lifts a user's function into a step reward."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewardsmith.control.episodes import Episode, per_episode
from rewardsmith.control.parts import walk
from rewardsmith.control.rewards.base import TIMINGS, StepReward, Timing, describe_step
from rewardsmith.control.spaces import Array, Batch, concatenate, map_arrays, take, unstack
from rewardsmith.core.errors import InputError, RewardsmithError, describe

_BEFORE, _AFTER = slice(-1), slice(1, None)


def _at_end(episode: Episode, flag: bool) -> Array:
    return np.append(np.zeros(len(episode) - 1, bool), flag)


# What a function may ask for by a parameter's name, and the field that this needs.
ARGUMENTS: dict[str, tuple[str | None, Callable[[Episode], Batch]]] = {
    "obs": (None, lambda e: take(e.observations, _BEFORE)),
    "action": (None, lambda e: e.actions),
    "next_obs": (None, lambda e: take(e.observations, _AFTER)),
    "terminated": (None, lambda e: _at_end(e, e.terminated)),
    "truncated": (None, lambda e: _at_end(e, e.truncated)),
    "env_reward": ("rewards", lambda e: e.rewards),
    "info": ("infos", lambda e: dict(e.infos)),
    "caption": ("captions", lambda e: e.captions),
    "objects": ("objects", lambda e: take(dict(e.objects), _BEFORE)),
    "next_objects": ("objects", lambda e: take(dict(e.objects), _AFTER)),
    "frame": ("frames", lambda e: take(e.frames, _AFTER)),
}
_BY_POSITION = ("obs", "action", "next_obs")
_WITH_VARYING_KEYS = ("info", "objects", "next_objects")
_STEPS_SCORED_TWICE = 200


class StepFunction(StepReward):
    """`f(obs, action, next_obs)`. It must keep no state, since steps come in any order.

    With `batched`, each argument has a row for each step, and so must the result.
    """

    def __init__(self, function: Callable[..., Any], name: str, batched: bool = False) -> None:
        self.name, self.batched = name, batched
        leading, later = _arguments_of(function, name), _later_arguments(function)
        self.function = _with_keywords(function, later) if later else function
        self._arguments = [*leading, *later] or list(_BY_POSITION)
        self.reads = frozenset(filter(None, (ARGUMENTS[each][0] for each in self._arguments)))

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        if self.batched:
            columns = [_of_all_steps(name, episodes) for name in self._arguments]
            values = _numbers(self.name, lambda: self.function(*columns))
            if values.shape != (steps := sum(map(len, episodes)),):
                raise InputError(f"{self.name} gave shape {values.shape} for {steps} steps")
            return per_episode(values, episodes)
        return [np.fromiter(self._each_step(episode), float) for episode in episodes]

    def _each_step(self, episode: Episode) -> Iterator[float]:
        columns = (_step_by_step(name, episode) for name in self._arguments)
        for step, arguments in enumerate(zip(*columns, strict=True)):
            try:
                value = self.function(*arguments)
            except Exception as error:
                where = describe_step(episode, step)
                raise InputError(f"{self.name} failed at {where}: {describe(error)}") from error
            try:
                yield value if isinstance(value, float) else _one_number(value)
            except (TypeError, ValueError):
                raise InputError(
                    f"{self.name} must return one number, and gave {value!r:.60} at "
                    f"{describe_step(episode, step)}"
                ) from None


class EpisodeFunction(StepReward):
    """`f(episode)`, which gives a value for each step, or one number that the last step is paid."""

    def __init__(self, function: Callable[..., Any], name: str, timing: Timing) -> None:
        if timing not in TIMINGS:
            raise InputError(f"reward.timing is one of {', '.join(TIMINGS)}, not {timing!r}")
        self.function, self.name, self.timing = function, name, timing
        self.reads = frozenset(getattr(getattr(function, "func", function), "reads", ()))

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return [self._values(episode) for episode in episodes]

    def _values(self, episode: Episode) -> Array:
        # A copy, since `r = episode.rewards; r += bonus` would change the true reward.
        own = copy.deepcopy(replace(episode, cut_from=None))
        values = _numbers(self.name, lambda: self.function(own))
        return values if values.ndim else np.where(_at_end(episode, episode.ended), values, 0.0)


def lift(function: Callable[..., Any], name: str, options: Mapping[str, Any]) -> StepReward:
    """`batched` and `timing` are options, or else attributes of the function."""
    plain = getattr(function, "func", function)
    if [parameter.name for parameter in _required(function)] == ["episode"]:
        timing = options.get("timing", getattr(plain, "timing", "episodic"))
        return EpisodeFunction(function, name, timing)
    return StepFunction(function, name, options.get("batched", getattr(plain, "batched", False)))


def check_stateless(reward: StepReward, episode: Episode) -> None:
    """Refuse a step's function that pays the same steps differently the second time."""
    clip = episode.clip(0, _STEPS_SCORED_TWICE)
    for _, part in walk(reward):
        if isinstance(part, StepFunction):
            [first], [again] = part([clip]), part([clip])
            if (differs := abs(first - again) > 1e-4 * abs(first).max()).any():
                step = int(differs.argmax())
                raise InputError(
                    f"{part.name} gave {first[step]:.6g} and then {again[step]:.6g} at "
                    f"{describe_step(clip, step)}. Steps are scored in any order: to remember "
                    "earlier ones, or to add noise, write it as f(episode)"
                )


def _step_by_step(argument: str, episode: Episode) -> Iterator[Any]:
    """Copies, so that a function which changes an argument cannot change the episode."""
    if argument != "info":
        return unstack(map_arrays(np.copy, ARGUMENTS[argument][1](episode)))
    return (
        {key: values[t] for key, values in episode.infos.items() if not math.isnan(values[t])}
        for t in range(len(episode))
    )


def _of_all_steps(argument: str, episodes: Sequence[Episode]) -> Batch:
    """A key of `info` or of the objects has NaN in the episodes that lack it."""
    batches = [ARGUMENTS[argument][1](episode) for episode in episodes]
    if argument in _WITH_VARYING_KEYS:
        shapes = {key: values.shape[1:] for batch in batches for key, values in batch.items()}
        batches = [
            {key: np.full((len(episode), *shape), np.nan) for key, shape in shapes.items()} | batch
            for episode, batch in zip(episodes, batches, strict=True)
        ]
    return concatenate(batches)


def _later_arguments(function: Callable[..., Any]) -> list[str]:
    """Those that it asks for after a parameter of its own, unless they were given as options."""
    later = list(inspect.signature(function).parameters)[len(_required(function)) :]
    return [n for n in later if n in ARGUMENTS and n not in getattr(function, "keywords", ())]


def _with_keywords(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """The function, with its last arguments passed by these names."""
    cut = -len(names)
    return lambda *values: function(*values[:cut], **dict(zip(names, values[cut:], strict=True)))


def _required(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The positional parameters, up to the first that has a default and a name of its own."""
    found = []
    for p in inspect.signature(function).parameters.values():
        is_positional = p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        if not is_positional or (p.default is not p.empty and p.name not in ARGUMENTS):
            break
        found.append(p)
    return found


def _arguments_of(function: Callable[..., Any], name: str) -> list[str]:
    """Three leading parameters may have any names. Others are known by theirs."""
    names = [parameter.name for parameter in _required(function)]
    if len(names) >= len(_BY_POSITION):
        leading = zip(names, _BY_POSITION, strict=False)
        names[:3] = [given if given in ARGUMENTS else usual for given, usual in leading]
    unknown = [each for each in names if each not in ARGUMENTS]
    if unknown or len(set(names)) < len(names):
        raise InputError(
            f"{name} cannot be called: write it as f(obs, action, next_obs) or as f(episode). "
            f"A step's function may also take {', '.join(list(ARGUMENTS)[3:])}"
        )
    return names


def _one_number(value: Any) -> float:
    if isinstance(value, str):
        raise TypeError
    return float(np.asarray(value).item())


def _numbers(name: str, call: Callable[[], Any]) -> Array:
    try:
        result = call()
        if result is None:
            raise TypeError("it returned None")
        return np.asarray(result, float)
    except RewardsmithError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {describe(error)}") from error
