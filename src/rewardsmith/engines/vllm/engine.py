"""Samples on vLLM, which gets the policy's weights first, and is checked against it."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Group, Rollout, Score, StopReason, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Request, Sampler
from rewardsmith.core.seeds import derive_seed
from rewardsmith.engines.engine import Engine, Pending, RemoteModel, Sampling, Workload, deferred
from rewardsmith.engines.settings import EngineSettings
from rewardsmith.engines.vllm.checks import gap, mismatch, perturbed
from rewardsmith.engines.vllm.colocated import Colocated
from rewardsmith.engines.vllm.instance import Vllm
from rewardsmith.engines.vllm.server import Server
from rewardsmith.engines.vllm.weights import layers_of
from rewardsmith.models.codec import Codec
from rewardsmith.models.policy import Policy
from rewardsmith.remote.vllm import Choice
from rewardsmith.rollouts.shapes import Round

logger = logging.getLogger(__name__)

_PROBES, _PROBE_TOKENS = 32, 32  # at the start
_SPOT_CHECKS = 4  # of those probes, after each upload
_CHECK_ONE_IN = 64  # of all other rollouts
_NO_MEDIA = (
    "vLLM is sent token ids alone, so it would not see a prompt's images or hear its sound: "
    "leave out `vllm` and `server`, and sample here or with `workers`"
)


def check_tasks(tasks: Sequence[Task]) -> None:
    if any(media_in(task.prompt) for task in tasks):
        raise InputError(_NO_MEDIA)


def connect(settings: EngineSettings, policy: Policy, folder: Path) -> Vllm:
    if settings.server:
        return Server(settings.server, policy, folder)
    assert settings.vllm
    return Colocated(settings.vllm, policy)


@contextmanager
def open_vllm(
    settings: EngineSettings,
    policy: Policy,
    workload: Workload,
    connect: Callable[[EngineSettings, Policy, Path], Vllm] = connect,
) -> Iterator["VllmEngine"]:
    table = settings.server or settings.vllm
    tasks, temperature = workload.tasks, workload.temperature
    assert table
    check_tasks(tasks)
    limit = min(workload.max_new_tokens, _PROBE_TOKENS)
    prompts = (policy.encode(tasks[n % len(tasks)].prompt) for n in range(_PROBES))
    probes = [Request(ids, limit, temperature, derive_seed(n)) for n, ids in enumerate(prompts)]
    with ExitStack() as stack:
        try:
            vllm = stack.enter_context(closing(connect(settings, policy, workload.folder)))
            logger.info("checking %s against the model", vllm.name)
            _check_context(vllm, policy.codec, workload)
            runs_ahead = bool(settings.staleness)
            engine = VllmEngine(policy, vllm, probes, table.tolerance, policy.usage, runs_ahead)
            engine.check()
        except RewardsmithError as error:
            raise InputError(str(error)) from error
        yield engine


@dataclass(frozen=True)
class VllmEngine(Engine):
    """vLLM only samples. The policy still encodes, decodes and reads log-probs."""

    policy: Policy
    vllm: Vllm
    probes: Sequence[Request]
    tolerance: float
    usage: Counter[str]
    runs_ahead: bool = False

    def check(self) -> None:
        """Refuse a vLLM that does not sample as the policy does, or that ignores new weights.

        One step moves the weights too little to show that they arrived, so noisy ones are sent too.
        """
        self.vllm.load(layers_of(self.policy))
        rollouts = self._sample(self.probes)
        if fault := mismatch(self.policy, rollouts, self._temperature, self.tolerance):
            raise InputError(f"{self.vllm.name} {fault}")
        twin = perturbed(self.policy, rollouts, self._temperature)
        self.vllm.load(layers_of(twin))
        rollouts = self._sample(self.probes[:_SPOT_CHECKS])
        self.vllm.load(layers_of(self.policy))
        to_sent, to_old = (gap(model, rollouts, self._temperature) for model in (twin, self.policy))
        if not to_sent < to_old / 2:
            raise InputError(f"{self.vllm.name} accepts new weights, but does not sample with them")
        self.vllm.sleep()

    def equip(self, model: Sampler) -> Sampler:
        self.vllm.load(layers_of(self.policy))
        self._spot_check(self._sample(self.probes[:_SPOT_CHECKS]))
        # In the background the policy cannot be read, and has moved on anyway.
        sampler = RemoteModel(self.policy, self._sample if self.runs_ahead else self._watched)
        sampler.codec, sampler.usage = self._codec, self.usage
        return sampler

    def begin(self, sampling: Sampling, round: Round) -> Pending:
        """Only the sampling is in the background. The reward may be busy with an earlier step."""
        if not self.runs_ahead:
            return super().begin(sampling, round)
        pending = deferred(sampling, replace(round, reward=_NotYet()), self.vllm.begin)
        return lambda: round.scored(pending())

    def sleep(self) -> None:
        self.vllm.sleep()

    @property
    def _temperature(self) -> float:
        return self.probes[0].temperature

    @cached_property
    def _codec(self) -> Codec:
        """A dialogue that grows as long as vLLM allows ends as it would at the model's limit."""
        limits = filter(None, (self.policy.context_length, self.vllm.context_length))
        return replace(self.policy.codec, context_length=min(limits, default=None))

    def _watched(self, requests: Sequence[Request]) -> list[Rollout]:
        """Samples, and checks a few rollouts. Seeds choose them, so every rank checks the same."""
        rollouts = self._sample(requests)
        self._spot_check(
            [
                rollout
                for request, rollout in zip(requests, rollouts, strict=True)
                if (request.temperature, request.top_p, request.top_k) == (self._temperature, 1, 0)
                and derive_seed(request.seed) % _CHECK_ONE_IN == 0
            ]
        )
        return rollouts

    def _spot_check(self, rollouts: Sequence[Rollout]) -> None:
        if not rollouts or gap(self.policy, rollouts, self._temperature) <= self.tolerance:
            return
        # A few short responses may be that far off by rounding alone.
        found = gap(self.policy, self._sample(self.probes), self._temperature)
        if not found <= self.tolerance:
            raise RewardsmithError(
                f"{self.vllm.name} no longer has the trainer's weights: its log-probs differ by "
                f"{found:.2g} on average, which is over the tolerance"
            )

    def _sample(self, requests: Sequence[Request]) -> list[Rollout]:
        if any(has_media(request.prompt_ids) for request in requests):  # from a tool
            raise InputError(_NO_MEDIA)
        fitted = [*map(self._codec.fitted, requests)]
        choices = self.vllm.complete([request for request in fitted if request.max_new_tokens])
        self._check_vocabulary(choices)
        found = iter(choices)
        return [self._rollout(r, next(found) if r.max_new_tokens else None) for r in fitted]

    def _check_vocabulary(self, choices: Sequence[Choice]) -> None:
        known = range(self.policy.model.config.get_text_config().vocab_size)
        if any(token not in known for choice in choices for token in choice.token_ids):
            raise RewardsmithError(
                f"{self.vllm.name} holds another model: it sampled a token that this one lacks"
            )

    def _rollout(self, request: Request, choice: Choice | None) -> Rollout:
        length, reason = self._ending(request, choice) if choice else (0, "length")
        return replace(
            self.policy.written(request.prompt_ids, choice.token_ids[:length] if choice else ()),
            logprobs=choice.logprobs.token_logprobs[:length] if choice else (),
            stop_reason=reason,
            token_limit=request.max_new_tokens,
        )

    def _ending(self, request: Request, choice: Choice) -> tuple[int, StopReason]:
        """Where our own sampler would have stopped, and why. The server may have run past it."""
        ids = choice.token_ids[: request.max_new_tokens]
        ends = [n for n, token in enumerate(ids, 1) if token in self.policy.stop_ids]
        length = min(ends, default=len(ids))

        def holds_stop(count: int) -> bool:
            return any(stop in self.policy.decode(ids[:count]) for stop in request.stop)

        if holds_stop(length):
            return bisect_left(range(length), True, key=holds_stop), "stop"
        if ends or length == request.max_new_tokens:
            return length, "end" if ends else "length"
        if choice.stop_reason in request.stop:  # in its own decoding, which may differ in spaces
            return length, "stop"
        raise RewardsmithError(
            f"{self.vllm.name} ended a response after {length} of {request.max_new_tokens} "
            "tokens, without a stop token"
        )


class _NotYet(Reward):
    """Stands in for the reward while a later step is sampled in the background."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        raise InputError("server.staleness must be 0 here, since the rollout scores as it samples")


def _check_context(vllm: Vllm, codec: Codec, workload: Workload) -> None:
    """Refuse an instance that would cut a response off sooner than the model itself does."""
    has = vllm.context_length
    if not has or has >= (codec.context_length or has + 1):
        return
    longest = max((codec.encode(task.prompt) for task in workload.tasks), key=len)
    needed = len(longest) + codec.room_after(longest, workload.max_new_tokens)
    if needed > has:
        raise InputError(
            f"{vllm.name} has a context of {has:,} tokens, and the longest prompt with its "
            f"response needs {needed:,}. Lower sampling.max_new_tokens, or give it more: "
            "--max-model-len for a server, and otherwise vllm.memory"
        )
