"""The steps of episodes, as a program is given them and as a model is told of them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewardsmith.control.episodes import Episode
from rewardsmith.control.gyms import Gym
from rewardsmith.control.programs.runner import MEMORY, parameters_of, shown_row
from rewardsmith.control.rewards.functions import ARGUMENTS
from rewardsmith.control.spaces import Array, Batch, concatenate
from rewardsmith.core.codecs import evenly
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.judges.slots import defused

Terms = dict[str, list[Array]]
Names = dict[str, dict[str, list[int]]]
"""For each optional field that episodes have had, the names in it and their values' shapes.

Under "withheld" are the keys of `info` from which the run reads its true reward.
"""

_MEANINGS = {
    "obs": "the observation before the step, in NumPy",
    "action": "the action",
    "next_obs": "the observation after the step",
    "terminated": "whether the step ended the episode in a final state",
    "truncated": "whether the time limit ended it",
    "objects": "a dict of a NumPy vector for each object before the step; NaN while it is absent",
    "next_objects": "the same after the step",
    "info": "a dict of numbers about the step; NaN where one is not given",
    "caption": "what happened in the step, in words",
}
_STEPS_SHOWN = 12
# A program that read these would be scored by what it had copied.
_TELLS_THE_TRUTH = re.compile(
    r"reward|success|(^|[\W_])(return|score|solved)s?($|[\W_])", re.IGNORECASE
)


def names_in(
    episodes: Sequence[Episode], known: Names | None = None, withheld: Iterable[str] = ()
) -> Names:
    kinds = ("objects", "infos", "captions", "withheld")
    names = {kind: dict((known or {}).get(kind, {})) for kind in kinds}
    names["withheld"] |= {name: [] for name in withheld}
    for episode in episodes:
        names["objects"] |= {name: [*each.shape[1:]] for name, each in episode.objects.items()}
        names["infos"] |= {
            name: []
            for name in episode.infos
            if name not in names["withheld"] and not _TELLS_THE_TRUTH.search(name)
        }
        names["captions"] |= {"caption": []} if episode.has("captions") else {}
    return names


def offered(names: Names) -> list[str]:
    """The parameters that a program may take. The environment's own reward is never one."""
    return [name for name in _MEANINGS if (field := ARGUMENTS[name][0]) is None or names[field]]


def fields_read(source: str, function: str, names: Names) -> set[str]:
    """The optional fields of an episode that a program asks for."""
    taken = parameters_of(source, function, [*offered(names), MEMORY]).values()
    return {*filter(None, (ARGUMENTS[name][0] for name in taken if name != MEMORY))}


def columns_of(episodes: Sequence[Episode], names: Names) -> dict[str, Batch]:
    """A row for each step. Every name is in every row, whichever episodes share the batch."""
    names = names_in(episodes, names)
    filled = [_filled(episode, names) for episode in episodes]
    return {
        name: concatenate([ARGUMENTS[name][1](episode) for episode in filled])
        for name in offered(names)
    }


def _filled(episode: Episode, names: Names) -> Episode:
    def blanks(kind: str, rows: int) -> dict[str, Array]:
        own = getattr(episode, kind)
        return {
            n: own[n] if n in own else np.full((rows, *s), np.nan) for n, s in names[kind].items()
        }

    steps = len(episode)
    captions = np.full(steps, "") if episode.captions is None else episode.captions
    return replace(
        episode,
        objects=blanks("objects", steps + 1),
        infos=blanks("infos", steps),
        captions=captions,
    )


def contract(gym: Gym, episodes: Sequence[Episode], names: Names) -> str:
    """How the function `reward` is called, with one real step."""
    columns = columns_of(episodes[:1], names)
    meanings = {name: _MEANINGS[name] for name in offered(names)}
    meanings[MEMORY] = "a dict for your own use, which is empty when an episode begins"
    listed = "\n".join(f"- {name}: {meaning}" for name, meaning in meanings.items())
    return (
        "The Python function `reward` is called for each step of an episode, in order. Its "
        f"parameters are whichever of these it needs, by these names:\n{listed}\n"
        f"Observations are from {excerpt(str(gym.observation_space), 600)}, and actions from "
        f"{excerpt(str(gym.action_space), 600)}. An episode has at most {gym.horizon} steps. "
        f"One step had:\n{defused(shown_row(columns, 0, 3000))}"
    )


def _describe(episode: Episode, terms: Mapping[str, Array]) -> str:
    """An episode in a few lines: some steps from all over it, and its last ones."""
    count, half = len(episode), _STEPS_SHOWN // 2
    columns = columns_of([episode], {})
    shown: dict[str, Any] = {
        n: columns[n] for n in ("action", "next_obs", "caption") if n in columns
    }
    total = sum(values.sum() for values in terms.values())
    ending = "a final state" if episode.terminated else "the time limit"

    def lines() -> Iterator[str]:
        yield (
            f"A {'success' if episode.success else 'failure'} that reached {ending} after {count} "
            f"steps. It was paid {total:.3g} in all, or {total / count:.3g} a step."
        )
        for step in sorted({*evenly(count, half), *range(max(count - half, 0), count)}):
            yield f"Step {step + 1}: {shown_row({**shown, 'paid': dict(terms)}, step)}"

    return defused("\n".join(lines()))


def describe_episodes(episodes: Sequence[Episode], terms: Terms) -> list[str]:
    return [
        _describe(e, {name: each[n] for name, each in terms.items()})
        for n, e in enumerate(episodes)
    ]
