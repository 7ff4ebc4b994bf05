"""What a method makes its examples from: the data's rows, a model to sample, a reward to grade."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Group, Prompt, Rollout, Score, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.responses import Response, read_response
from rewardsmith.core.reward import PointwiseReward, Reward, score_all
from rewardsmith.core.sampling import LanguageModel, Responder, token_limit
from rewardsmith.core.seeds import derive_seed
from rewardsmith.data.given_responses import verdict_of
from rewardsmith.data.identity import task_key
from rewardsmith.data.loading import strictly
from rewardsmith.data.rows import Row, read_rows
from rewardsmith.rollouts.from_rows import rollout_of
from rewardsmith.rollouts.sampling import GroupSampler, SamplingSettings
from rewardsmith.rollouts.shapes import Round
from rewardsmith.rollouts.turns.driver import Driver
from rewardsmith.rollouts.turns.traces import with_feedback
from rewardsmith.runs.job import Job

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_CHUNK_RESPONSES, _CHUNK_GROUPS = 1024, 256  # sampled and scored between two saves


class OwnVerdicts(PointwiseReward):
    """For rows that call their own response good or bad, as KTO's data does."""

    @property
    def columns(self) -> frozenset[str]:
        return frozenset()

    def judge(self, task: Task, rollout: Rollout) -> Score:
        verdict = verdict_of(task)
        return Score.unscorable("the row has no verdict") if verdict is None else Score.of(verdict)


@dataclass(frozen=True)
class Material:
    rows: list[Row]
    reward: Reward | None  # None if the rows have the method's own columns
    sampler: NamedModel  # loaded only if it is used
    sampling: SamplingSettings
    seed: int
    can_write: bool = True  # not if the only model is an encoder
    driver: Driver | None = None  # if the sampler has tools or an environment
    job: Job | None = None
    feedback: bool = False  # whether graded responses hold what others said to them

    def saved(
        self, work: Callable[[Sequence[T]], list[R]], items: Sequence[T], size: int, kind: Any
    ) -> list[R]:
        """Slow work goes through here, so that a resumed fit does not repeat it. See `Job.map`."""
        return self.job.map(work, items, size, kind) if self.job else work(items)

    def graded(self) -> list[Group]:
        """Scored responses to each prompt: those in the rows if all have one, or else samples."""
        if self.reward is None:
            raise InputError("this method grades responses, so it needs --reward")
        if any(row.response is None for row in self.rows):
            tasks, size = [row.task for row in self.rows], self.sampling.group_size
            groups = self.scored(self.reward, self._sample(tasks, "responses", size, self.driver))
        else:
            groups = self._given(self.reward)
        faults = [s.reason for group in groups for s in group.scores if s.value is None]
        if len(faults) == sum(len(group.scores) for group in groups):
            raise InputError(f"the reward could judge no response: {faults[0]}")
        if faults:
            logger.warning(
                "%d responses could not be judged, and are left out: %s", len(faults), faults[0]
            )
        return [*map(with_feedback, groups)] if self.feedback else groups

    def scored(self, reward: Reward, groups: Sequence[Group]) -> list[Group]:
        def score(chunk: Sequence[Group]) -> list[tuple[Score, ...]]:
            return [group.scores for group in score_all(reward, chunk)]

        scores = self.saved(score, groups, _CHUNK_GROUPS, tuple[Score, ...])
        return [*map(Group.with_scores, groups, scores)]

    def round(self) -> Round:
        """For a method that samples in a shape of its own. It needs a local model."""
        if self.reward is None:
            raise InputError("this method grades samples, so it needs --reward")
        if self.driver:
            raise InputError(
                "this method completes unfinished responses, which does not work with tools or an "
                "environment. Choose one that learns from whole responses, such as ovm"
            )
        model, sampling = self.check_sampler("responses").local(), self.sampling
        sizes = sampling.group_size, token_limit(sampling.max_new_tokens, model)
        stop = tuple(sampling.stop or ())
        return Round("fit", self.seed, model, self.reward, *sizes, sampling.temperature, stop=stop)

    def answers(self, prompts: Sequence[Prompt], purpose: str) -> list[Response]:
        """One response of the sampler to each prompt, split into its reasoning and its answer."""
        groups = self._sample([*map(Task, prompts)], purpose, 1, driver=None)
        return [read_response(group.task, group.rollouts[0]) for group in groups]

    def check_sampler(self, purpose: str, instead: str = "") -> NamedModel:
        """The sampler. `instead` is a setting with which the method can do without one."""
        if not self.can_write:
            other = f", or --set {instead}" if instead else ""
            raise InputError(
                f"an encoder cannot write the {purpose} that this needs. Name a model that can, "
                f"with --set sampler=M{other}"
            )
        return self.sampler

    def _sample(
        self, tasks: Sequence[Task], purpose: str, size: int, driver: Driver | None
    ) -> list[Group]:
        """A group for each task. Its responses are empty if the prompt is too long."""

        def seeds(slot: int, place: int) -> int:
            return derive_seed(self.seed, purpose, slot * size + place)

        def draw(slots: Sequence[int]) -> list[tuple[Rollout, ...]]:
            groups = sampler.sample({slot: tasks[slot] for slot in slots}, seeds, "fit/")
            return [group.rollouts for group in groups]

        model = self.check_sampler(purpose).responder()
        refused = _refusals(model, [task.prompt for task in tasks])
        asked = [slot for slot in range(len(tasks)) if slot not in refused]
        sampler = replace(GroupSampler.of(model, driver, self.sampling), group_size=size)
        logger.info("sampling %d %s", len(asked) * size, purpose)
        drawn = self.saved(draw, asked, max(_CHUNK_RESPONSES // size, 1), tuple[Rollout, ...])
        found = dict(zip(asked, drawn, strict=True))
        empty = (Rollout("", stop_reason="length"),) * size
        return [Group(task, found.get(n, empty), f"fit/{n}") for n, task in enumerate(tasks)]

    def _given(self, reward: Reward) -> list[Group]:
        columns = reward.columns_read
        alike = group_by(self.rows, lambda row: task_key(row.task, columns)).values()
        groups = [
            Group(rows[0].task, tuple(map(rollout_of, rows)), f"fit/{slot}")
            for slot, rows in enumerate(alike)
        ]
        if not isinstance(reward, OwnVerdicts):
            return self.scored(reward, groups)
        verdicts = ([reward.judge(row.task, Rollout("")) for row in rows] for rows in alike)
        return [*map(Group.with_scores, groups, verdicts)]


def _refusals(model: Responder, prompts: Sequence[Prompt]) -> Collection[int]:
    """The places of the prompts that a local model cannot take. Only all of them are an error."""
    if not isinstance(model, LanguageModel):
        return ()
    causes = {}
    for place, prompt in enumerate(prompts):
        try:
            model.encode(prompt)
        except InputError as error:
            causes[place] = error
    if first := next(iter(causes.values()), None):
        if len(causes) == len(prompts):
            raise first
        logger.warning("The sampler skips %d of %d prompts: %s", len(causes), len(prompts), first)
    return causes.keys()


def load_rows(source: Any, required: Collection[str], options: dict[str, Any]) -> list[Row]:
    return [*strictly(read_rows(source, required=required, **options))]
