"""Loads a run's tasks and rewards. This needs no torch, so that a mistake in them shows at once."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from rewardsmith.auditing.quick import KnownHacks
from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.given import given_or_named
from rewardsmith.core.records import Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import NestedError, Part
from rewardsmith.core.traits import traits_of
from rewardsmith.data.given_responses import with_given
from rewardsmith.data.identity import task_key
from rewardsmith.data.loading import load_tasks
from rewardsmith.rewards.loading import load_reward
from rewardsmith.rewards.shaping.noise import NoReward
from rewardsmith.rollouts.sampling import open_reward
from rewardsmith.rollouts.turns.driver import Driver, load_driver
from rewardsmith.runs.prompting import DATA_KEYS, asked_like
from rewardsmith.training.catalog import PREPARATIONS, SHAPES
from rewardsmith.training.set_aside import split_off
from rewardsmith.training.setup.engine import check_engine
from rewardsmith.training.setup.settings import MIXTURE, TrainSettings

_GIVEN_COLUMNS = ("response", "chosen", "rejected")


@dataclass(frozen=True)
class TrainInputs:
    tasks: list[Task]
    eval_tasks: list[Task]
    reward: Reward  # with the method's shaping around it; in a control, its stand-in
    eval_reward: Reward  # the grader, or else the reward without that shaping
    grader: Reward | None  # only if the training tasks have what it needs
    held_out_reward: Reward | None
    driver: Driver | None = None
    given: Collection[str] = ()  # the columns that hold the responses, if none is sampled
    engine: ExitStack = field(default_factory=ExitStack)  # stops workers, or leaves a server
    shown: Collection[str] = ()  # what a teacher sees
    hacks: KnownHacks | None = None  # what the reward's audit found
    set_aside: Sequence[Task] = ()  # of the data, but never trained on

    def rewards(self) -> dict[str, Reward]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Reward)}

    def columns_read(self) -> set[str]:
        read = (reward.columns_read for reward in self.rewards().values())
        return {*self.given, *(["solution"] if "response" in self.given else ())}.union(*read)

    def digest(self) -> int:
        """Changes when anything that the model or the reward reads of the tasks does."""
        columns = self.reward.columns_read | self.eval_reward.columns_read | {*self.shown}
        tasks = (*self.tasks, *self.eval_tasks)
        given = [task.column(name) for task in self.tasks for name in self.given]
        return derive_seed(*(task_key(task, columns) for task in tasks), given)

    def answers_digest(self) -> int:
        """Of prompts, references and required columns alone. Stored runs depend on its formula."""
        columns = sorted({"prompt", "reference", *self.eval_reward.columns, *self.given})
        tasks = (*self.tasks, *self.eval_tasks)
        return derive_seed(*(derive_seed(*map(task.column, columns)) for task in tasks))


@contextmanager
def open_inputs(settings: TrainSettings, awaited: Collection[str] = ()) -> Iterator[TrainInputs]:
    """`awaited` names settings that stages have yet to make. All the others are still checked."""
    with ExitStack() as opened:
        loader = _Loader(settings, opened)
        if any(key.startswith(("reward", "shaping")) for key in awaited):
            reward = plain = load_reward("random")
        else:
            reward = plain = loader.reward("reward", settings.reward)
            for part in settings.shaping:
                reward = opened.enter_context(_shaped(reward, part))
        second = settings.monitors.held_out_reward
        held_out = loader.reward("monitors.held_out_reward", second) if second else None
        grader = loader.reward("grader", settings.grader) if settings.grader else None
        given, columns = given_columns(settings), reward.columns | (held_out or reward).columns
        tasks = [] if "data" in awaited else loader.tasks("data", reward, columns, given)
        eval_tasks = loader.tasks("eval_data", reward, frozenset() if grader else plain.columns)
        if loader.driver:
            loader.driver.check_tasks([*tasks, *eval_tasks])
        eval_reward = _if_it_can_judge(grader, eval_tasks) or plain
        grader = None if given else _if_it_can_judge(grader, tasks)
        if settings.eval.keep_best or settings.eval.patience:
            check_can_rank(eval_reward)
        if settings.engine:
            check_engine(settings, reward, eval_reward)
        shown = settings.teacher.sees if settings.teacher else ()
        rewards = reward, eval_reward, grader, held_out
        tasks, set_aside = split_off(tasks, settings.set_aside, settings.seed)
        with ExitStack() as engine:
            inputs = TrainInputs(tasks, eval_tasks, *rewards, loader.driver, given, engine, shown)
            yield replace(inputs, set_aside=set_aside)


class _Loader:
    def __init__(self, settings: TrainSettings, opened: ExitStack):
        self._settings, self._opened = settings, opened
        self.driver = load_driver(settings, training=True)
        self._routes = {
            name: self._reward(f"mixture.{name}.reward", source.reward)
            for name, source in settings.mixture.items()
            if source.reward
        }

    def reward(self, key: str, part: Part) -> Reward:
        """A mixture's per-source rewards replace the grader if there is one, or else the reward."""
        reward = self._reward(key, part)
        if not self._routes or key != ("grader" if self._settings.grader else "reward"):
            return reward
        is_used = len(self._routes) < len(self._settings.mixture)
        is_used = is_used or self._settings.data.name != MIXTURE
        return load_reward("route", routes=self._routes, default=reward if is_used else None)

    def tasks(
        self, key: str, reward: Reward, columns: frozenset[str], given: Collection[str] = ()
    ) -> list[Task]:
        part, mixture = getattr(self._settings, key), self._settings.mixture
        if part is None:
            return []
        if part.name != MIXTURE:
            tasks = self._tasks(key, part, reward, columns, given)
            if key == "data" and "prepared" not in part.options:
                _check_sources(mixture, tasks, part.name)
            return tasks
        if not mixture:
            raise InputError(f"{key} is the mixture, but there is no [mixture.NAME] table")
        return [t for name in mixture for t in self._of_source(name, key, reward, columns, given)]

    def _of_source(
        self, name: str, key: str, reward: Reward, columns: frozenset[str], given: Collection[str]
    ) -> list[Task]:
        source = self._settings.mixture[name]
        if (part := getattr(source, key)) is None:
            raise InputError(f"the setting 'mixture.{name}.{key}' is required")
        if name in self._routes and not self._settings.grader:
            columns = columns | self._routes[name].columns
        for other in (source.data, getattr(self._settings, key)):
            part = asked_like(part, other)
        reward, label = self._routes.get(name, reward), f"mixture.{name}.{key}"
        tasks = self._tasks(label, part, reward, columns - {"source"}, given)
        return [replace(task, source=name) for task in tasks]

    def _reward(self, key: str, part: Part) -> Reward:
        return self._opened.enter_context(open_reward(key, part, self.driver))

    def _tasks(
        self, key: str, part: Part, reward: Reward, columns: frozenset[str], given: Collection[str]
    ) -> list[Task]:
        options = reading_options(asked_like(part, self._settings.data))
        done = part.options.get("prepared", ())  # by the stage that wrote these rows
        preparations = [PREPARATIONS.build(p) for p in self._settings.prepare if p.name not in done]
        # A response has several fallbacks, and a pair of conversations holds its own prompt.
        required = {"prompt"} if "response" in given else {*given} or {"prompt", *columns}
        for traits in map(traits_of, reversed(preparations)):
            required = (required - {*traits.provides}) | {*traits.columns}
        ordered = sorted(required, key=lambda column: (column != "prompt", column))
        data = given_or_named(key, part.name)
        tasks = load_tasks(data, required=ordered, reward=reward, **options)
        for prepare in preparations:
            tasks = prepare(tasks)
        as_written = bool(options.get("as_written"))
        return with_given(tasks, given, part.name, as_written=as_written) if given else tasks


def check_can_rank(eval_reward: Reward) -> None:
    if isinstance(eval_reward, NoReward):
        raise InputError("no reward or grader can score the held-out tasks, so none is best")


def reading_options(data: Part) -> dict[str, Any]:
    """Those for `load_tasks`. Rows that a stage wrote have had the user's own words added."""
    if "prepared" not in data.options:
        return data.options
    # The stages of version 0.1 did not say how their rows were to be read.
    options = {"as_written": True, **data.options}
    return {key: value for key, value in options.items() if key not in ("prepared", *DATA_KEYS)}


def given_columns(settings: TrainSettings) -> list[str]:
    """The columns that hold the responses; none if those are sampled."""
    traits = traits_of(SHAPES.build(settings.rollout))
    return [
        name for name in _GIVEN_COLUMNS if name in traits.columns and "given" in traits.provides
    ]


def _check_sources(names: Collection[str], tasks: Sequence[Task], origin: str) -> None:
    present = {task.source for task in tasks}
    for name in sorted({*names} - present):
        raise InputError(
            f"mixture.{name}: no row of {origin} has that source. {suggest(name, present - {''})} "
            "To mix the sources' own data, leave out --data"
        )


def _shaped(inner: Reward, part: Part) -> Reward:
    try:
        return load_reward(part.name, inner=inner, **part.options)
    except InputError as error:
        raise InputError(NestedError(error, root="reward").under(f"shaping.{part.name}")) from error


def _if_it_can_judge(grader: Reward | None, tasks: Sequence[Task]) -> Reward | None:
    columns = grader.columns if grader else ()
    return grader if any(all(t.column(c) is not None for c in columns) for t in tasks) else None
