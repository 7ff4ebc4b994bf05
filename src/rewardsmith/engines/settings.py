"""The tables `workers`, `server` and `vllm`, which mean the same on every command."""

import importlib.util
import socket
from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rewardsmith.core.errors import InputError, require
from rewardsmith.core.settings import Seconds, Settings
from rewardsmith.remote.vllm import VllmClient

_CONNECT_SECONDS = 10


class WorkerSettings(Settings):
    count: PositiveInt
    """Ray workers that sample and score. Each holds a copy of the model and the reward."""
    address: str | None = None
    """A Ray cluster's address. Without one, the run starts its own."""
    gpus: NonNegativeFloat = 0.0
    """GPUs for each worker; it may be a fraction."""
    staleness: NonNegativeInt = 0
    """How many steps the workers may sample ahead of the trainer."""


class ServerSettings(Settings):
    url: str
    """The URL of a vLLM server that samples. Its key goes in VLLM_API_KEY."""
    tolerance: PositiveFloat = 0.1
    """The largest mean difference between its log-probs and the trainer's."""
    timeout: Seconds = 600.0
    """Seconds to wait for a reply."""
    staleness: Annotated[int, Field(ge=0, le=1)] = 0
    """At 1, the server samples the next step during this one's update."""


class ColocatedSettings(Settings):
    """vLLM in the command's own process."""

    memory: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """The share of the device that vLLM takes in this process, while it is awake."""
    tensor_parallel: PositiveInt = 1
    """How many processes share one instance."""
    sleep: bool = True
    """Give vLLM's memory back during updates."""
    eager: bool = False
    """No compilation or CUDA graphs: it starts sooner and samples more slowly."""
    tolerance: PositiveFloat = 0.1
    """The largest mean difference between its log-probs and the trainer's."""


class EngineSettings(Settings):
    workers: WorkerSettings | None = None
    server: ServerSettings | None = None
    vllm: ColocatedSettings | None = None

    @model_validator(mode="after")
    def _check_one_engine(self) -> Self:
        if len(found := self._engines()) > 1:
            raise ValueError(f"rollouts come from `{found[0]}` or from `{found[1]}`, not from both")
        return self

    @property
    def engine(self) -> str | None:
        """The name of the table that is set; None if the policy samples for itself."""
        return next(iter(self._engines()), None)

    @property
    def staleness(self) -> int:
        """How many steps the engine may sample ahead of the trainer."""
        table = self.workers or self.server
        return table.staleness if table else 0

    def _engines(self) -> list[str]:
        return [name for name in EngineSettings.model_fields if getattr(self, name)]


def check_reachable(settings: EngineSettings) -> None:
    """Before any weights load: whether the server or the cluster answers, or vLLM is installed."""
    if settings.vllm and importlib.util.find_spec("vllm") is None:
        raise InputError("the table `vllm` runs vLLM in this process: pip install vllm")
    if settings.server:
        VllmClient(settings.server.url, settings.server.timeout).close()
    if settings.workers:
        require("ray", extra="ray")
        _check_address(settings.workers.address or "")


def _check_address(address: str) -> None:
    """Ray would go on trying for minutes."""
    host, _, port = address.rpartition("/")[2].rpartition(":")
    if port.isdecimal():
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"workers.address: nothing answers at {address} ({error})") from error
