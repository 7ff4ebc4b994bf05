"""Parts for models that denoise: other ways to read a rollout, DDPO's baseline and Ctrl-U."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import prompt_key
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.sampling import ANY_ORDER, DENOISING, PICTURES, UNMASKING
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import PositiveShare, Share
from rewardsmith.core.traits import Traits
from rewardsmith.models.diffusion.actor import DenoisingActor
from rewardsmith.models.diffusion.masked_actor import MaskedActor
from rewardsmith.models.seeding import generator_of
from rewardsmith.reward_models.pictures import ConditionMatch
from rewardsmith.rollouts.shapes import Round
from rewardsmith.training.hooks import Run, Step

if TYPE_CHECKING:  # it needs diffusers, which a language model does not
    from rewardsmith.models.diffusion.pipeline_actor import PipelineActor

_GAP = 1e-3  # between Ctrl-U's two noise levels: one step of a thousand


@Traits(
    provides={"renoising"},
    needs={DENOISING: "it adds noise to finished responses"},
    refuses={"kl": "a denoising loss gives no log-probs to compare"},
)
class Renoise:
    """Reads each response by the denoising loss, at a level of noise that its group shares."""

    def start(self, run: Run) -> None:
        self._policy, self._settings = cast(DenoisingActor, run.policy), run.settings

    def view(self, group: Group, epoch: int) -> list[Rollout]:
        seed = derive_seed(self._settings.seed, "renoise", group.id, epoch)
        limit = self._settings.sampling.token_limit
        return [self._policy.renoised(rollout, seed, limit) for rollout in group.rollouts]


@Traits(
    needs={UNMASKING: "it masks tokens"},
    refuses={
        "given": "it reads what was sampled",
        "renoising": "both say how to read",
        "kl-in-reward": "the sampler's log-probs are not what it reads",
    },
)
@dataclass(kw_only=True)
class MaskResponse:
    """Reads a response in one pass, with all of it masked and a share of the prompt (d1).

    Each epoch draws another mask, which the policy, its old weights and its reference share.
    """

    prompt_share: Share = 0.15

    def start(self, run: Run) -> None:
        self._policy, self._seed = cast(MaskedActor, run.policy), run.settings.seed

    def view(self, group: Group, epoch: int) -> list[Rollout]:
        return [
            self._policy.masked(
                rollout, derive_seed(self._seed, "mask", group.id, epoch, n), self.prompt_share
            )
            for n, rollout in enumerate(group.rollouts)
        ]


@Traits(provides={"baseline"})
@dataclass(kw_only=True)
class PerPrompt:
    """(R − mean) / (std + 1e-6) over the prompt's last `window` rewards, this step's included.

    Until a prompt has `least` of them, the whole step's stand in (DDPO).
    """

    window: PositiveInt = 16
    least: PositiveInt = 16
    limit: PositiveFloat = 5.0

    def __post_init__(self) -> None:
        self._recent: dict[str, list[float]] = {}

    def __call__(self, outcomes: Outcomes) -> Tensor:
        recent, whole = self._with(outcomes.records), outcomes.rewards[outcomes.scored]
        advantages = torch.zeros_like(outcomes.rewards)
        for number, group in enumerate(outcomes.records):
            own, rows = recent.get(_key(group), []), outcomes.groups == number
            pool = whole.new_tensor(own) if len(own) >= self.least else whole
            advantages[rows] = (outcomes.rewards[rows] - pool.mean()) / (
                pool.std(correction=0) + 1e-6
            )
        return outcomes.on_tokens(advantages.clamp(-self.limit, self.limit))

    def observe(self, step: Step) -> None:
        self._recent = self._with(step.trained)

    def state_dict(self) -> dict[str, Any]:
        return {"recent": self._recent}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._recent = state["recent"]

    def _with(self, groups: Sequence[Group]) -> dict[str, list[float]]:
        recent = dict(self._recent)
        for group in groups:
            new = [score.total for score in group.scores if score.total is not None]
            recent[_key(group)] = [*recent.get(_key(group), ()), *new][-self.window :]
        return recent


def _key(group: Group) -> str:
    return f"{derive_seed(prompt_key(group.task.prompt)):x}"


@dataclass(kw_only=True)
class RestoredPictures:
    """Each row's picture, which counts as correct, and a loss on how well it is restored (Ctrl-U).

    The picture is noised to two neighbouring levels by the same noise, and restored in one step
    from each. The reward reads the condition back from both, and their difference U says how far
    it can be trusted at each pixel. The loss is weight·mean(e^−U·error) + penalty·mean U.
    """

    column: str = "target_image"
    weight: NonNegativeFloat = 1.0
    penalty: NonNegativeFloat = 0.1
    max_noise: PositiveShare = 0.4  # above this, one step restores too little to be judged
    uncertainty: NonNegativeFloat = 1.0  # scales U; at 0 this is ControlNet++

    def __post_init__(self) -> None:
        self.traits = Traits(
            provides={"given", ANY_ORDER},
            needs={PICTURES: "it restores pictures", "conditions": "it is what the loss asks"},
            columns={self.column},
        )

    def start(self, run: Run) -> None:
        self._policy = cast("PipelineActor", run.policy)

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        self._reward, self._updates = cast(ConditionMatch, round.reward), 0
        self._seed = derive_seed(round.seed, "restore", round.name)
        rollouts = [self._policy.given(task.prompt, self._picture(task)) for task in tasks]
        self._groups = replace(round, group_size=1).grouped(tasks, rollouts)
        return [group.with_scores([Score.of(1)]) for group in self._groups]

    def add_gradient(self) -> dict[str, float]:
        self._updates += 1
        seed = derive_seed(self._seed, self._updates)
        times = torch.rand(len(self._groups), generator=generator_of(seed))
        chosen = (times <= self.max_noise).nonzero()[:, 0]
        if not len(chosen):
            return {}
        totals = torch.zeros(2)
        with self._policy.differentiable():
            for rows in chosen.split(max(1, self._policy.pictures_per_pass // 2)):
                error, doubt = self._compare(rows.tolist(), times[rows], seed)
                loss = self.weight * (-doubt).exp() * error + self.penalty * doubt
                (loss.flatten(1).mean(1).sum() / len(chosen)).backward()
                totals += torch.stack([error, doubt]).detach().flatten(2).mean(2).sum(1).cpu()
        return dict(
            zip(("condition_error", "uncertainty"), (totals / len(chosen)).tolist(), strict=True)
        )

    def _compare(self, rows: list[int], times: Tensor, seed: int) -> Iterator[Tensor]:
        """At each pixel: the error of the condition as it is read back, and the uncertainty."""
        groups, seeds = [self._groups[row] for row in rows], [derive_seed(seed, n) for n in rows]
        rollouts = [group.rollouts[0] for group in groups]
        first, second = (
            self._reward.read(self._policy.restored(rollouts, level, seeds))
            for level in (times, times + _GAP)
        )
        yield self._reward.errors([group.task for group in groups], first)
        yield self.uncertainty * self._reward.difference(first, second)

    def _picture(self, task: Task) -> Media:
        if not isinstance(picture := task.column(self.column), Media):
            raise InputError(f"the column {self.column!r} of task {task.id} holds no picture")
        return picture
