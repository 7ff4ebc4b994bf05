"""What a run can leave to its engine, and what has to stay on the trainer."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.names import is_built_in
from rewardsmith.core.records import Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.traits import traits_of
from rewardsmith.engines.engine import Workload
from rewardsmith.engines.settings import check_reachable
from rewardsmith.remote.vllm import check_temperature
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.training.catalog import SHAPES
from rewardsmith.training.ranks import on_first_rank
from rewardsmith.training.setup.settings import TrainSettings

logger = logging.getLogger(__name__)


def check_engine(settings: TrainSettings, reward: Reward, real: Reward) -> None:
    """Runs before any weights load. `real` is the reward that a control's is derived from."""
    table, shape = settings.engine, SHAPES.build(settings.rollout)
    if "given" in traits_of(shape).provides:
        raise InputError(f"`{table}` is of no use here: {settings.method} samples nothing")
    if settings.sampling.model != "policy":
        raise InputError(f"`{table}` needs sampling.model = policy: no other weights are sent")
    on_first_rank(check_reachable)(settings)
    if not settings.workers:
        check_temperature(settings.sampling.temperature)
        check_temperature(settings.eval.temperature or 0)
    rewards = [reward, real] if settings.controls or settings.stand_in else [reward]
    # With a server the trainer scores, between updates, so any reward will do.
    found = settings.staleness and _obstacles_to_staleness(
        settings, shape, rewards if settings.workers else []
    )
    if found:
        raise InputError(f"{table}.staleness must be 0 here, since {found[0]}")


def workload_of(
    settings: TrainSettings, tasks: Sequence[Task], reward: Reward, real: Reward, folder: Path
) -> Workload:
    sampling = settings.sampling
    limit = max(sampling.token_limit, settings.eval.max_new_tokens or 0)
    workload = Workload(tasks, sampling.temperature, folder / "adapters", limit)
    if not settings.workers:
        return workload
    if reason := (settings.stand_in and _why_on_trainer(real)) or _why_on_trainer(reward):
        logger.info("the workers sample and the trainer scores, since %s", reason)
        return workload
    return replace(workload, reward=reward, steps=settings.steps)


def _why_on_trainer(reward: Reward) -> str | None:
    """The reason that a reward has to run on the trainer, if there is one."""
    if names := [model.of_run for model in reward.models if model.of_run]:
        return f"the reward reads the {names[0]} model, which the trainer holds"
    if _has_live_state(reward):
        return "the reward runs in the trainer's process, and may keep state there"
    try:
        Parcel.of(reward)
    except Exception as error:
        return f"the reward cannot be sent to a worker ({describe(error)})"
    return None


def _has_live_state(reward: Reward) -> bool:
    """A user's reward that could be copied has been isolated, and is no longer of these types."""
    members = reward.members.values() if isinstance(reward, Composite) else ()
    keeps_state = (
        not is_built_in(reward) or isinstance(reward, FunctionReward) or reward.state_dict()
    )
    return bool(keeps_state) or any(map(_has_live_state, members))


def _obstacles_to_staleness(
    settings: TrainSettings, shape: object, rewards: Sequence[Reward]
) -> list[str]:
    """Whatever sampling ahead would have to run on the trainer during an update."""
    found = list(filter(None, map(_why_on_trainer, rewards)))
    if settings.acts:
        found.insert(0, "tools and environments run on the trainer")
    if any(hasattr(shape, hook) for hook in ("start", "observe", "state_dict")):
        found.append(f"the rollout `{settings.rollout.name}` learns from each step before the next")
    if traits_of(shape).models:
        found.append(f"the rollout `{settings.rollout.name}` uses a model that the trainer holds")
    return found
