"""One run of a control method: its parts, and all that they may read."""

import functools
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from rewardsmith.control import catalog
from rewardsmith.control.agents.base import Agent, View
from rewardsmith.control.episodes import Episode, evenly_chosen
from rewardsmith.control.files.episode_files import write_episodes
from rewardsmith.control.gyms import Gym, episode_seeds
from rewardsmith.control.history import History, read_own
from rewardsmith.control.labelling.labellers import Labeller
from rewardsmith.control.parts import RunPart, load_part, save_part, walk
from rewardsmith.control.programs.designer import NO_MODEL, Designer
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.rewards.loading import load_reward
from rewardsmith.control.seeding import seeded
from rewardsmith.control.settings import NO_AGENT, ControlSettings
from rewardsmith.control.sources import SCRIPTED, Source, load_episodes
from rewardsmith.core.errors import InputError
from rewardsmith.core.given import Given
from rewardsmith.core.registry import Registry
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Part
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.log import Log

_RECENT_STEPS = 10_000


class ControlFolder(RunFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.reward, self.agent, self.episodes = path / "reward", path / "agent", path / "episodes"
        self.labels = Log(path / "labels.jsonl")  # never wound back
        self.replies = Log(path / "replies.jsonl")  # likewise
        self._logs = [self.metrics]


class Run:
    """Building one checks the settings and the environment, and writes nothing."""

    def __init__(
        self, settings: ControlSettings, folder: ControlFolder, reward: StepReward | None = None
    ) -> None:
        self.settings, self.folder = settings, folder
        self.round = 0
        """Counted from 0."""
        self.steps = 0
        """Those that all its agents have trained for."""
        self.skips_training = False
        """A part may set this in `update`, for that round alone."""
        self.metrics: list[dict[str, Any]] = []
        """A row for each earlier round."""
        self.history = History(folder.episodes, settings.history_mb * 1e6)
        self.round_began_at = 0
        self.wrappers = [_build(catalog.WRAPPERS, part) for part in settings.wrappers]
        self.gym = Gym(settings.gym, self.wrappers)
        self.reward = reward or load_reward(settings.reward)
        self.trusted = load_reward(settings.trusted)
        self.labeller: Labeller | None = _build(catalog.LABELLERS, settings.labeller)
        self.designer = Designer(settings.designer) if settings.designer else None
        self.view: View | None = _build(catalog.VIEWS, settings.view)
        self.extras: list[RunPart] = [_build(catalog.EXTRAS, part) for part in settings.extras]
        self.agent: Agent | None = self._new_agent()
        self._borrowed = reward  # another run's, which starts, updates and closes it
        self._unsaved: dict[Path, list[Episode]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:
            stack.callback(self.gym.close)
            for top in self.parts.values():
                for _, part in walk(top) if top is not self._borrowed else ():
                    stack.callback(part.close)

    @property
    def parts(self) -> dict[str, RunPart]:
        """Under the names of their folders in a checkpoint, in the order in which they act."""
        named = {
            **{f"wrapper-{number}": each for number, each in enumerate(self.wrappers)},
            "trusted": self.trusted,
            "labeller": self.labeller,
            "designer": self.designer,
            "reward": self.reward,
            "view": self.view,
            "agent": self.agent,
            **{f"extra-{number}": each for number, each in enumerate(self.extras)},
        }
        return {name: part for name, part in named.items() if isinstance(part, RunPart)}

    @property
    def acting_parts(self) -> dict[str, RunPart]:
        """Those that are saved with the agent, since it needs them in order to act."""
        kinds = ("agent", "view", "wrapper")
        return {name: part for name, part in self.parts.items() if name.startswith(kinds)}

    def every_part(self) -> Iterator[RunPart]:
        tops = (top for top in self.parts.values() if top is not self._borrowed)
        return (part for top in tops for _, part in walk(top))

    def start(self) -> None:
        for reward in (self.reward, self.trusted):
            reward.check_spaces(self.gym.observation_space, self.gym.action_space)
        with self.seeded("start"):
            for part in self.every_part():
                part.start(self)

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        """What episodes record. A labeller's frames are drawn later, for its clips alone."""
        readers = (part for part in self.parts.values() if part is not self.labeller)
        return frozenset().union(*(part.reads for part in readers))

    @functools.cached_property
    def data(self) -> list[Episode]:
        return self._given("data", self.settings.data)

    @functools.cached_property
    def demonstrations(self) -> list[Episode]:
        if (source := self.settings.demonstrations) is None:
            raise InputError(
                "this method needs demonstrations: give --set demonstrations=FILE, or "
                "--set demonstrations=expert in a task that has a scripted expert"
            )
        return self._given("demonstrations", source)

    @property
    def any_demonstrations(self) -> list[Episode]:
        """For a part that can do without them."""
        return self.demonstrations if self.settings.demonstrations else []

    def save_scripted(self) -> None:
        """A resume needs the same episodes, and an environment may not play them again."""
        while self._unsaved:
            path, episodes = self._unsaved.popitem()
            write_episodes(episodes, path)

    @property
    def episodes(self) -> list[Episode]:
        """The data, and then what the agent has played, oldest first."""
        return [*self.data, *self.history.episodes]

    @property
    def latest(self) -> list[Episode]:
        """What was played in the round before; if nothing was, all episodes."""
        return self.history.since(self.round_began_at) or self.episodes

    def recent(self, steps: int = _RECENT_STEPS) -> list[Episode]:
        """An even selection of `latest` with about this many steps, for statistics."""
        return evenly_chosen(self.latest, steps)

    @property
    def has_fixed_horizon(self) -> bool:
        """No episode has terminated, so a constant added to the reward changes nothing."""
        given = [*self.data, *self.any_demonstrations]
        return not (self.history.any_terminated or any(each.terminated for each in given))

    def require_labeller(self) -> Labeller:
        if self.labeller is None:
            names = ", ".join(catalog.LABELLERS.names())
            raise InputError(f"this reward needs a labeller: give --set labeller=NAME, of {names}")
        return self.labeller

    def require_designer(self) -> Designer:
        if self.designer is None:
            raise InputError(NO_MODEL)
        return self.designer

    def seed(self, *position: object) -> int:
        return derive_seed(self.settings.seed, *position)

    def rng(self, *position: object) -> np.random.Generator:
        """It differs for each round and position, and is the same after a resume."""
        return np.random.default_rng(self.seed(self.round, *position))

    def seeded(self, *position: object) -> Any:
        """A context in which torch's and NumPy's global draws are decided likewise."""
        return seeded(self.seed(self.round, *position), self.settings.threads)

    def play(self, count: int, *position: object, deterministic: bool = True) -> list[Episode]:
        """Episodes of the agent, from seeds that differ from those of training and evaluation."""
        assert self.agent
        seeds = episode_seeds(count, self.seed("play", self.round, *position))
        with self.seeded("play", *position):
            return self.gym.play(self.agent.policy(deterministic), seeds, self.reads)

    def restart_agent(self) -> None:
        if self.agent:
            self.agent.close()
        if agent := self._new_agent():
            self.agent = agent
            with self.seeded("new agent"):
                agent.start(self)

    def trial(self, reward: StepReward, steps: int, *position: object) -> "Run":
        """A run of its own, in which a new agent has trained on this reward. Use it in `with`."""
        changes = {"seed": self.seed("trial", self.round, *position), "steps": steps, "rounds": 1}
        settings = self.settings.for_control("constant").model_copy(update=changes)
        child = Run(settings, self.folder, reward)
        child.data = self.data
        child.start()
        child.train_agent(steps)
        return child

    def train_agent(self, steps: int) -> None:
        assert self.agent
        before = self.agent.steps
        with self.seeded("train"):
            self.agent.train(self, steps)
        self.steps += self.agent.steps - before

    def adopt_agent(self, trial: "Run") -> None:
        """A copy of a trial's agent takes the place of this run's own."""
        self.restart_agent()
        assert self.agent and trial.agent
        with tempfile.TemporaryDirectory() as folder:
            save_part(trial.agent, Path(folder))
            load_part(self.agent, Path(folder))

    def add(self, episodes: Sequence[Episode]) -> None:
        """An agent hands in the episodes that it has finished."""
        self.history.add(episodes)

    def _given(self, key: str, source: Source) -> list[Episode]:
        # Until the first checkpoint, a resume may change the settings that decide the episodes.
        deciding = [self.settings.stored()[each] for each in (key, "gym", "wrappers", "seed")]
        digest = derive_seed(json.dumps([deciding, sorted(self.reads)], sort_keys=True))
        if (path := self.folder.episodes / f"{key}-{digest:016x}.npz").is_file():
            return read_own(path)
        try:
            episodes = load_episodes(source, self.gym, self.reads, self.seed(key))
        except InputError as error:
            raise InputError(f"{'--data' if key == 'data' else key}: {error}") from error
        if source.name in SCRIPTED:
            self._unsaved[path] = episodes
        return episodes

    def _new_agent(self) -> Any:
        part = self.settings.agent
        return None if part.name == NO_AGENT else _build(catalog.AGENTS, part)


def _build(registry: Registry[Any], part: Part | None) -> Any:
    if part is None:
        return None
    return part.name.value if isinstance(part.name, Given) else registry.build(part)
