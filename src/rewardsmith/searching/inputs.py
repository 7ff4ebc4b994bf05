"""Loads a search's data, rewards and models, and refuses what cannot work before it starts."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

from rewardsmith.core.denoising import Denoiser, ImageDenoiser
from rewardsmith.core.errors import InputError
from rewardsmith.core.given import given_or_named
from rewardsmith.core.names import is_url
from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.resolver import open_model
from rewardsmith.core.reward import NextTokenValues, Reward, Steers
from rewardsmith.core.sampling import LanguageModel, Model, Query, token_limit
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, Part, combine
from rewardsmith.core.traits import traits_of
from rewardsmith.data.generators import is_generator
from rewardsmith.data.identity import task_key
from rewardsmith.engines.engine import on_engine
from rewardsmith.engines.settings import check_reachable
from rewardsmith.evaluation.preflight import check_sight, trial_failure
from rewardsmith.evaluation.prompts import (
    asked_as_trained,
    check_prompts,
    prepared_tasks,
    without_prepare,
)
from rewardsmith.evaluation.trust import check_trusted, named_in
from rewardsmith.rewards.catalog import REWARDS
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.loading import load_reward
from rewardsmith.rewards.pictures import gradients_of
from rewardsmith.rollouts.sampling import open_reward, usual_reward
from rewardsmith.rollouts.turns.driver import Driver, load_driver
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.job import Job
from rewardsmith.runs.resuming import Origin, first_key
from rewardsmith.searching.catalog import (
    DENOISER,
    DRAFT,
    GRADIENTS,
    GUIDE,
    IMAGE_DENOISER,
    LOCAL_MODEL,
    OWN_PROMPTS,
    PREFIX_GUIDE,
    SINGLE_TOKENS,
    STEERING,
    STRATEGIES,
    TOKEN_GUIDE,
)
from rewardsmith.searching.hidden_answers import check_guide, without_answers
from rewardsmith.searching.settings import PARALLEL, PLAIN, SearchSettings, Trial, plan_trials

logger = logging.getLogger(__name__)

_GENERATED_PROBLEMS = 100
# These check an answer outright. One that guides can grade too, now with any hidden tests.
_VERIFIERS = ("code", "countdown", "sudoku", "instructions", "logic", "lean")

_TRIAL_TASKS = 3


@dataclass(frozen=True)
class SearchInputs:
    settings: SearchSettings
    tasks: list[Task]
    shown: list[Task]  # the tasks as the strategies and their guide see them
    trials: list[Trial]
    guide: Reward | None
    grader: Reward | None
    driver: Driver | None

    @property
    def environment_guides(self) -> bool:
        """If so, the environment is shown no more than a guide is."""
        return self.guide is not None and self.settings.rewards_by_environment

    @property
    def columns_read(self) -> set[str]:
        rewards = filter(None, (self.guide, self.grader))
        return {*self.settings.visible, *(name for each in rewards for name in each.columns_read)}

    def origin(self) -> Origin:
        columns = self.columns_read
        digest = derive_seed(*(task_key(task, columns) for task in self.tasks))
        first = derive_seed(*map(first_key, self.tasks))
        return Origin.of(self.settings, data=digest, digest=first)

    def with_token_limit(self, limit: int) -> Self:
        trials = [replace(trial, max_new_tokens=limit) for trial in self.trials]
        return replace(self, settings=self.settings.with_token_limit(limit), trials=trials)


def stack_settings(layers: Sequence[Layer], job: Job | None) -> SearchSettings:
    """The user's layers, over what was begun, over what suits their data and their model."""
    begun = job.begun if job else {}
    given = combine(SearchSettings, [begun, *without_prepare(layers)])
    if given.model is None or given.data is None:
        raise InputError(f"--{'data' if given.model else 'model'} is missing")
    defaults: dict[str, Any] = {"strategy": PARALLEL if given.reward else PLAIN}
    if is_generator(name := given.data.name):
        defaults["data"] = {"name": name, "split": "test", "size": _GENERATED_PROBLEMS}
    asked = begun or asked_as_trained(given.model.name, name, layers)
    settings = combine(SearchSettings, [defaults, asked, *layers])
    if job and begun:
        check_trusted(settings.model_dump(mode="json"), named_in(layers), job.path)
    return settings


def load_inputs(settings: SearchSettings) -> SearchInputs:
    assert settings.data is not None
    wanted = needs_of(settings.strategy)
    driver = load_driver(settings)
    guide = open_reward("reward", settings.reward) if settings.reward else None
    grader = open_reward("grader", settings.grader) if settings.grader else None
    _check_needs(wanted, settings, guide)
    if driver and LOCAL_MODEL in wanted:
        _check_can_fork(driver)
    if guide and GUIDE not in wanted:
        logger.info(
            "no strategy here is guided, so --reward %s", "is unused" if grader else "grades"
        )
        guide, grader = None, grader or guide
    required = {"prompt", *(c for part in (grader, driver) if part for c in part.columns)}
    if guide:  # asking the user for references would only lead to the guide's refusal
        required |= guide.columns - (set() if settings.for_training else {"reference"})
    source = given_or_named("data", settings.data.name)
    tasks = prepared_tasks(source, settings, required, grader or guide)
    grader = grader or _usual_grader(settings, tasks, guide)
    if driver:
        grader = grader and driver.rewarding(grader)
        if guide and settings.rewards_by_environment:
            guide = driver.rewarding(guide)
    shown = tasks
    if guide and not settings.for_training:
        check_guide(guide, tasks, settings.visible)
        shown = without_answers(tasks, {*guide.columns, *settings.visible})
    trials = plan_trials(
        settings, is_graded=grader is not None, can_vote=not (grader and grader.sees)
    )
    if grader is None and (len(trials) > 1 or settings.export or settings.baselines):
        job = "--export" if settings.export else "a comparison"
        raise InputError(f"{job} needs references in the data, or --grader")
    return SearchInputs(settings, tasks, shown, trials, guide, grader, driver)


def needs_of(strategies: Sequence[Part]) -> dict[str, str]:
    """What the strategies need. Each need has the start of a sentence on who has it, and why."""
    if not strategies:
        raise InputError("--strategy names no strategy")
    return {
        need: f"{part.name} cannot run: {why}"
        for part in strategies
        for need, why in traits_of(STRATEGIES.build(part)).needs.items()
    }


def check_sampling_suits(
    wanted: Mapping[str, str], settings: ActingSettings, stop: Sequence[str] | None
) -> None:
    """Refuses the tools, environment or stop texts that a strategy cannot work with."""
    for need in (SINGLE_TOKENS, OWN_PROMPTS):
        if settings.acts and need in wanted:
            advice = "which does not work with tools or an environment. Use beam or best-of-n"
            raise InputError(f"{wanted[need]}, {advice}")
    for need in (LOCAL_MODEL, DENOISER):
        if stop and need in wanted:
            advice = "and a stop text may lie across two of its pieces. Set sampling.stop=[]"
            raise InputError(f"{wanted[need]}, {advice}")


def _check_needs(wanted: Mapping[str, str], settings: SearchSettings, guide: Reward | None) -> None:
    is_served = any(is_url(part.name) for part in (settings.model, settings.draft) if part)
    check_sampling_suits(wanted, settings, settings.sampling.stop)
    lacks = [
        (LOCAL_MODEL, is_served, "which a served model cannot. Name a local model"),
        (GUIDE, guide is None, "so name a reward with --reward"),
        (GRADIENTS, not (guide and gradients_of(guide)), "which this reward does not declare"),
        (DENOISER, bool(settings.budget), "and takes no --budget: -n sets its size"),
        (IMAGE_DENOISER, bool(settings.budget), "and takes no --budget: -n sets its size"),
        (OWN_PROMPTS, bool(guide and guide.sees), "and cannot quote a picture in them"),
        (DRAFT, settings.draft is None, "so name one with --draft"),
        (
            TOKEN_GUIDE,
            not isinstance(guide, NextTokenValues),
            "which this reward cannot give. Make one with: rewardsmith fit --method saffron",
        ),
        (
            STEERING,
            not isinstance(guide, Steers),
            "which this reward cannot. Make one with: rewardsmith fit --method fmm",
        ),
        (STEERING, bool(settings.engine), f"so it cannot sample on `{settings.engine}`"),
    ]
    for need, is_lacking, advice in lacks:
        if need in wanted and is_lacking:
            raise InputError(f"{wanted[need]}, {advice}")
    if settings.draft and DRAFT not in wanted:
        raise InputError("--draft is only for --strategy speculative")
    if settings.rewards_by_environment and not settings.environment:
        raise InputError("--reward environment needs an --environment to pay it")


def _check_can_fork(driver: Driver) -> None:
    if part := next((part for part in driver.parts if not part.can_fork), None):
        raise InputError(
            f"a search by steps copies {part.name} for each branch, and copies would share "
            "whatever its close() releases. Give it a __deepcopy__ method that makes a separate "
            "one, or choose among whole answers, as best-of-n does"
        )


def _usual_grader(
    settings: SearchSettings, tasks: Sequence[Task], guide: Reward | None
) -> Reward | None:
    assert settings.data is not None
    if guide and guide.sees:
        return None
    if usual := usual_reward(settings.data.name, settings.environment):
        return load_reward(usual)
    if settings.reward and (settings.for_training or settings.reward.name in _VERIFIERS):
        return guide
    return load_reward("math") if any(task.reference is not None for task in tasks) else None


@dataclass(frozen=True)
class OpenedSearch:
    inputs: SearchInputs
    model: Model
    draft: Model | None


def open_models(inputs: SearchInputs, opened: ExitStack) -> OpenedSearch:
    """An engine, if the settings name one, runs until `opened` is closed."""
    settings, wanted = inputs.settings, needs_of(inputs.settings.strategy)
    assert settings.model and settings.data
    check_reachable(settings)
    model = open_model(settings.model)
    draft = open_model(settings.draft) if settings.draft else None
    for each in filter(None, (model, draft)):
        read = inputs.columns_read if each is model else None
        check_prompts(each, inputs.tasks, settings.data.name, read)
        for need, kind in {
            LOCAL_MODEL: LanguageModel,
            DENOISER: Denoiser,
            IMAGE_DENOISER: ImageDenoiser,
        }.items():
            if need in wanted and not isinstance(each, kind):
                raise InputError(f"{wanted[need]}, which this model cannot")
    for reward in filter(None, (inputs.guide, inputs.grader)):
        check_sight(model.traits, reward)
    if inputs.driver and draft and _vocabulary(draft) != _vocabulary(model):
        raise InputError(
            "with tools or an environment, --draft goes on with the model's own token ids, "
            "so it needs the same vocabulary"
        )
    rewards = filter(None, (inputs.guide, inputs.grader))
    for named in (named for reward in rewards for named in reward.models if named.of_run):
        named.attach(model)
    if inputs.guide and not (inputs.environment_guides or inputs.guide.sees):
        _try_guide(inputs.guide, inputs, model, wanted)
    if inputs.grader and (
        failure := trial_failure(inputs.grader, inputs.tasks, _as_rollout(model))
    ):
        raise InputError(f"--grader: {failure}")
    limit = token_limit(settings.sampling.max_new_tokens, model)
    if isinstance(model, ImageDenoiser):  # a step is its token
        limit = model.steps_of(Query("", limit))
    model = opened.enter_context(
        on_engine(model, settings, inputs.tasks, settings.sampling.temperature, limit)
    )
    return OpenedSearch(inputs.with_token_limit(limit), model, draft)


def _try_guide(
    guide: Reward, inputs: SearchInputs, model: Model, wanted: Mapping[str, str]
) -> None:
    if TOKEN_GUIDE in wanted:
        assert isinstance(guide, NextTokenValues) and isinstance(model, LanguageModel)
        guide.check_vocabulary(model)
    if STEERING in wanted:
        assert isinstance(guide, Steers) and isinstance(model, LanguageModel)
        guide.steered(model)
    state, texts = guide.state_dict(), ("The answer is 42.", "It is 7.")
    groups = [
        Group(task, tuple(_as_rollout(model)(task, text) for text in texts), "trial")
        for task in inputs.shown[:_TRIAL_TASKS]
    ]
    scores = [score for row in guide.score_groups(groups) for score in row]
    guide.load_state_dict(state)
    if all(score.status == "error" for score in scores):
        raise InputError(f"--reward failed on every trial response: {scores[0].reason}")
    if all(score.status != "ok" for score in scores):
        raise InputError(
            "--reward cannot score the tasks without their references and hidden tests. Tests "
            "that it may run go in a column public_tests, and --set visible=COLUMN shows it "
            f"another column. It said: {scores[0].reason}"
        )
    part = inputs.settings.reward
    is_rule = part and part.name in REWARDS and not (guide.models or isinstance(guide, Composite))
    if PREFIX_GUIDE in wanted and is_rule and not any(s.step_values for s in scores):
        raise InputError(
            f"{wanted[PREFIX_GUIDE]}, and this reward checks only whole ones. "
            "Make a value model with: rewardsmith fit --method ovm"
        )


def _vocabulary(model: Model) -> object:
    assert isinstance(model, LanguageModel)
    return model.codec.tokenizer.get_vocab()


def _as_rollout(model: Model) -> Callable[[Task, str], Rollout]:
    if isinstance(model, LanguageModel):
        return lambda task, text: model.written(model.encode(task.prompt), model.encode_text(text))
    return lambda _, text: Rollout(text, reported_length=1)
