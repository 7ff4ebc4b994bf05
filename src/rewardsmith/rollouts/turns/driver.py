"""Plays rollouts with the tools and the environment that the settings name."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.given import GIVEN_IN_PYTHON, given_or_named
from rewardsmith.core.grouping import chunked
from rewardsmith.core.records import Prompt, Rollout, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Codec, Model, Query, Sampler
from rewardsmith.core.scheduler import run, together
from rewardsmith.rewards.environment import EnvironmentReward, WithTurns
from rewardsmith.rewards.functions.conventions import ENVIRONMENTS
from rewardsmith.rollouts.environments.agent import Agent
from rewardsmith.rollouts.environments.loading import load_environments, load_tools, tools_of
from rewardsmith.rollouts.environments.protocol import Prototype
from rewardsmith.rollouts.environments.tools import Tool
from rewardsmith.rollouts.environments.trl import TrlEnvironment
from rewardsmith.rollouts.turns.agents.episode import AgentEpisode, Endpoint
from rewardsmith.rollouts.turns.agents.server import serving
from rewardsmith.rollouts.turns.dialect import LocalDialect
from rewardsmith.rollouts.turns.episode import Branch, Episode, Speaker, StepRequest, Surroundings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.rollouts.turns.traces import replay

_ROUTE = "environment"  # the column that names a row's environment, if there are several


@dataclass(frozen=True)
class Driver(Surroundings):
    """Plays rollouts of several turns: it samples each turn, and has it answered."""

    # As in TRL, each row may name one of several environments. The first stands for them all.
    routes: Mapping[str, Surroundings] = field(default_factory=dict)

    def play(self, model: Model, tasks: Sequence[Task], queries: Sequence[Query]) -> list[Rollout]:
        """Like `model.respond(queries)`, with each query's task. The model may be a served one."""
        # What one rollout's agent, environment or tools do to its task must not reach another.
        pairs = zip(map(Task.unshared, tasks), queries, strict=True)
        if agent := self.agent:
            with serving() as server:
                endpoint = Endpoint(server, model, self.settings)
                return self._run(model, [AgentEpisode(agent, endpoint, *pair) for pair in pairs])
        worlds: dict[str | None, Surroundings] = {None: self}
        worlds.update(self.routes.items())
        speakers = {name: Speaker.of(model, w.tools, self.settings) for name, w in worlds.items()}
        routed = ((*self._route(task), query) for task, query in pairs)
        return self._run(model, [Episode(worlds[n], speakers[n], t, q) for n, t, q in routed])

    def take_steps(
        self, model: Sampler, codec: Codec, tasks: Sequence[Task], steps: Sequence[StepRequest]
    ) -> list[tuple[Rollout, Branch]]:
        """The rollout so far after each step, and its branch, which the caller must close.

        The conversation is in the chat template of `codec`, whichever model samples the steps.
        """
        dialect = LocalDialect(codec, self.tools, self.settings)
        branches = [Branch(self, dialect, model, *pair) for pair in zip(tasks, steps, strict=True)]
        return list(zip(self._run(model, branches), branches, strict=True))

    def replay(self, model: Sampler, given: Sequence[tuple[Prompt, Prompt]]) -> list[Rollout]:
        """For each prompt and trace, the rollout in which the model would have written that."""
        if self.routes:
            raise InputError("given responses are taught with one environment's tools, not several")
        dialect = LocalDialect(model.codec, self.tools, self.settings)
        return [replay(dialect, prompt, trace) for prompt, trace in given]

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        """Let the environment refuse tasks before any is played."""
        for task in tasks:
            self._route(task)
        if self.environment and hasattr(self.environment.built, "check_tasks"):
            self.environment.built.check_tasks(tasks)

    def is_solved(self, rollout: Rollout) -> bool | None:
        """None, unless the environment has its own rule for telling that from its steps' pay."""
        if not (self.environment and hasattr(self.environment.built, "is_solved_by")):
            return None
        steps = (turn for turn in rollout.turns if turn.role == "assistant" and not turn.calls)
        return bool(self.environment.built.is_solved_by([turn.reward for turn in steps]))

    def rewarding(self, reward: Reward) -> Reward:
        """The reward, with what the environment pays. It declares the needs of this driver too."""
        for part in self.parts:
            if isinstance(part.built, TrlEnvironment):
                part.built.is_read_by_reward |= ENVIRONMENTS in reward.columns_read
                if isinstance(reward, EnvironmentReward) and not part.built.pays:
                    raise InputError(f"{part.name} has no get_reward(), so give --reward")
        return WithTurns(reward, self)

    @property
    def agent(self) -> Agent | None:
        """The environment, if it owns its loop."""
        built = self.environment and self.environment.built
        return built if isinstance(built, Agent) else None

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(column for part in self.parts for column in part.columns)

    @property
    def models(self) -> Sequence[NamedModel]:
        return [model for part in self.parts for model in part.models]

    def close(self) -> None:
        for part in self.parts:
            part.close()

    @property
    def parts(self) -> list[Prototype]:
        worlds = (self, *self.routes.values())
        tools = [tool for world in worlds for tool in world.tools.values()]
        owners = [*(tool.owner for tool in tools), *(world.environment for world in worlds)]
        return [*dict.fromkeys(filter(None, [*tools, *owners]))]

    def _route(self, task: Task) -> tuple[str | None, Task]:
        """The name of the task's environment, and the task as that is to see it."""
        if not self.routes:
            return None, task
        if (name := str(task.column(_ROUTE))) not in self.routes:
            raise InputError(f"task {task.id} has {_ROUTE} = {name}. {suggest(name, self.routes)}")
        return name, replace(task, fields={k: v for k, v in task.fields.items() if k != _ROUTE})

    def _run(self, model: Model, episodes: Sequence[Episode | AgentEpisode]) -> list[Rollout]:
        rollouts: list[Rollout] = []
        for wave in chunked(episodes, self.settings.concurrency):
            # What a tool prints must not mix with a command's result.
            with redirect_stdout(sys.stderr), model.prefix_cache():
                rollouts += run(together(episode.play() for episode in wave))
        return rollouts


def load_driver(settings: ActingSettings, *, training: bool = False) -> Driver | None:
    """None if the model is to answer in one turn."""
    if not settings.acts:
        return None
    wanted: Sequence[Any] = settings.tools
    if wanted and settings.tools[0].name == GIVEN_IN_PYTHON:
        wanted = given_or_named("tools", settings.tools[0].name)
    with ExitStack() as on_error:
        tools: list[Tool] = []
        for tool in chain.from_iterable(map(load_tools, wanted)):
            on_error.callback((tool.owner or tool).close)
            tools.append(tool)
        worlds = {}
        for name, environment in load_environments(settings.environment):
            on_error.callback(environment.close)
            own = _by_name([*tools, *tools_of(environment)])
            worlds[name] = Surroundings(own, environment, settings.turns)
        first = next(iter(worlds.values()), Surroundings(_by_name(tools)))
        routes = {name: world for name, world in worlds.items() if name is not None}
        driver = Driver(first.tools, first.environment, settings.turns, routes)
        if driver.agent and tools:
            raise InputError("an agent that owns its loop runs its own tools: leave out --tools")
        if not training and (copies := [model.of_run for model in driver.models if model.of_run]):
            raise InputError(
                f"the environment is played by the {copies[0]} model of a training run. "
                "To use it elsewhere, name a model: --set environment.model=NAME"
            )
        on_error.pop_all()
    return driver


def _by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise InputError(f"two of the tools have the same name, {name!r}")
    return {tool.name: tool for tool in tools}
