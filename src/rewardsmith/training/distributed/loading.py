"""Refuses what cannot run on several ranks, and then loads the policy on each of them."""

import logging
from dataclasses import replace
from typing import cast

import torch
from torch import distributed

from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import flattened
from rewardsmith.models.backends.choice import switches_paths
from rewardsmith.models.loading import ModelSource
from rewardsmith.models.local import LocalPolicy
from rewardsmith.models.opening import Source
from rewardsmith.models.optimizer import check_optimizer
from rewardsmith.models.policy import Policy
from rewardsmith.training.distributed.processes import local_rank
from rewardsmith.training.distributed.replicas import Replicated
from rewardsmith.training.distributed.shards import Sharded, Sharder
from rewardsmith.training.ranks import current_ranks
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings

logger = logging.getLogger(__name__)


def check_ranks(settings: TrainSettings, inputs: TrainInputs, model: ModelSource) -> None:
    ranks = current_ranks()
    check_optimizer(settings.optimizer, sharded=ranks.count > 1 and settings.parallel == "fsdp")
    if settings.vllm and ranks.count % (size := settings.vllm.tensor_parallel):
        raise InputError(f"vllm.tensor_parallel = {size} needs a multiple of {size} processes")
    if ranks.count == 1:
        return
    if settings.workers:
        raise InputError(
            "`workers` serves one trainer: launch one process, or leave it out, since several "
            "processes share the sampling and scoring anyway"
        )
    _check_device(model)
    if settings.parallel == "fsdp":
        _check_sharding(model)
    _check_alike(settings, inputs)
    if (prompts := settings.sampling.prompts_per_step) % ranks.count:
        logger.warning(
            "warning: a group stays on one process, so some of the %d will wait for the others: "
            "sampling.prompts_per_step, now %d, is best a multiple of that",
            ranks.count,
            prompts,
        )


def load_for_training(source: Source, settings: TrainSettings) -> Policy:
    """A diffusion model is only an `Actor`. The plan has refused each part that would ask more."""
    ranks = current_ranks()
    if ranks.count == 1 or not isinstance(source, ModelSource):
        return cast(Policy, source.load(settings.seed))
    if settings.parallel == "fsdp":
        return _load_sharded(source, settings.seed)
    policy = Replicated(source.load(settings.seed))
    with ranks.lockstep():  # weights that are made up on loading may differ from rank to rank
        for weight in policy.model.parameters():
            distributed.broadcast(weight.data, 0)
    return policy


def _load_sharded(source: ModelSource, seed: int) -> Sharded:
    """The ranks of a machine take turns, so that its memory holds the whole model only once."""
    ranks, sharder = current_ranks(), Sharder(source.hardware)
    on_cpu = replace(source, hardware=replace(source.hardware, device=torch.device("cpu")))
    for turn in range(max(ranks.gather(local_rank())) + 1):
        if turn == local_rank():
            root = sharder.shard(on_cpu.load(seed).model)
        ranks.wait()
    # The paths take different numbers of passes, and all the ranks must take as many.
    plain = {"fast": False} if switches_paths(root.model) else {}
    settings = source.settings.model_copy(update=plain)
    local = LocalPolicy(root.model, source.codec, source.hardware, settings)
    return Sharded(local, root, sharder)


def _check_alike(settings: TrainSettings, inputs: TrainInputs) -> None:
    ranks, own = current_ranks(), dict(flattened({**settings.stored(), "out": settings.out}))
    own.pop("server.url", None)  # only the first rank's is used
    tables = ranks.gather(own)
    for key in sorted(set().union(*tables)):
        if any(table.get(key) != own.get(key) for table in tables):
            raise InputError(f"the processes were given different values of {key}: give all one")
    if len(set(ranks.gather(inputs.digest()))) > 1:
        raise InputError("the processes were given different data: each needs all of it, in order")


def _check_device(model: ModelSource) -> None:
    device, name = model.hardware.device, model.settings.device
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and ":" in name):
        raise InputError(
            f"several processes cannot share {device}: set model.device to cpu, or to cuda, "
            "which gives each its own GPU"
        )
    if device.type == "cuda" and local_rank() >= (count := torch.cuda.device_count()):
        raise InputError(f"this machine has {count} GPUs, so launch at most {count} processes")


def _check_sharding(model: ModelSource) -> None:
    if model.is_quantized:
        raise InputError("parallel = fsdp cannot cut up quantized weights: leave it out")
    if model.loaded is not None:
        raise InputError(
            "parallel = fsdp would leave a model that is passed in cut into pieces: pass its name"
        )
