"""The training loop. It knows the kinds of parts, and never which method they make."""

import logging
import math
import time
from dataclasses import dataclass, replace
from typing import Any, cast

from rewardsmith.core.names import plain_name
from rewardsmith.core.records import Group, Task
from rewardsmith.core.sampling import Sampler
from rewardsmith.engines.engine import Engine
from rewardsmith.models.optimizer import Optimizer
from rewardsmith.models.policy import Actor
from rewardsmith.rollouts.shapes import Round
from rewardsmith.training.checkpointer import Checkpointer
from rewardsmith.training.collector import Collector
from rewardsmith.training.hooks import Observes, Step
from rewardsmith.training.learner import Learner
from rewardsmith.training.method import Method
from rewardsmith.training.set_aside import drawn_beside
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.swapping import SWAPPED_MEDIA, swapped
from rewardsmith.training.watching.journal import Journal
from rewardsmith.training.watching.monitors import Monitors
from rewardsmith.training.watching.stopping import Stopping
from rewardsmith.training.watching.summary import Ending
from rewardsmith.training.watching.trackers import Callback
from rewardsmith.training.watching.updates import UpdateLog

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    settings: TrainSettings
    inputs: TrainInputs
    method: Method
    policy: Actor
    round: Round  # what every round of sampling starts from
    engine: Engine
    collector: Collector
    learner: Learner
    optimizer: Optimizer
    monitors: Monitors
    stopping: Stopping
    journal: Journal
    updates: UpdateLog
    checkpointer: Checkpointer

    def run(self, callback: Callback | None) -> Ending:
        """The policy ends with the weights of the best step, if a rule names one."""
        step = self.checkpointer.step
        self.evaluate_if_due(step)
        last = min(self.settings.steps, self.settings.pause_at or math.inf)
        while step < last and not self.stopping.is_due:
            step += 1
            metrics = self.take_step(step)
            self.checkpointer.save_if_due()
            if callback:
                callback(metrics)
            self.evaluate_if_due(step)
        self.checkpointer.save()
        if not self.monitors.stopped_by:
            self.evaluate(step)
        saved = self.checkpointer.saved_steps
        ending = self.stopping.ending(saved, is_early=step < self.settings.steps)
        if ending.best_step:
            self.checkpointer.return_to(ending.best_step)
            self.evaluate(ending.best_step)
        return replace(ending, figures=self.method.conclude() or None)

    def take_step(self, step: int) -> dict[str, Any]:
        started, spent = time.perf_counter(), self.policy.tokens_sampled()
        self.policy.version = step - 1
        self.inputs.reward.begin_step(step, self.settings.steps)
        round = replace(self.round, name=str(step), step=step)
        with self.policy.fixed_weights():
            sampled, selected = self.collector.collect(round)
            metrics = {"step": step, **self.monitors.measure(sampled), "groups_kept": len(selected)}
            metrics["tokens"] = max(metrics["tokens"], self.policy.tokens_sampled() - spent)
            batch = self.learner.assign_credit(selected)
            first = self.learner.backpropagate(batch)
        with self.checkpointer.writing(step):
            metrics |= self.learner.update(batch, first, self.optimizer, step)
            metrics |= self.method.observe(Step(step, sampled, batch.groups, metrics))
            metrics["seconds"] = time.perf_counter() - started
            self.journal.record_step(metrics, sampled, batch.groups)
            self.updates.record_step(step, sampled, batch)
            self.monitors.watch(metrics, sampled)
        # A rollout shape that observes steps would train its own model on them.
        if self.inputs.set_aside and not isinstance(self.method.rollout, Observes):
            self.answer_set_aside(round, sampled)
        return metrics

    def answer_set_aside(self, round: Round, sampled: list[Group]) -> None:
        """Log groups that are like the step's own, but never train."""
        tasks = drawn_beside(sampled, self.inputs.set_aside, self.settings.set_aside, round)
        round = replace(round.again("set-aside"), sampler=self.engine.equip(round.sampler))
        groups = round.scored(self.method.rollout(tasks, round)) if tasks else []
        self.engine.sleep()
        self.checkpointer.reset_parts()
        with self.checkpointer.writing(round.step):
            self.updates.record_set_aside(round.step, groups)

    def evaluate_if_due(self, step: int) -> None:
        every = self.settings.eval.every
        every = math.ceil(self.settings.steps / 4) if every is None else every
        if step == 0 or (every and step % every == 0):
            self.evaluate(step)
            if self.stopping.chosen([*self.checkpointer.saved_steps, step]) == step:
                self.checkpointer.save()

    def evaluate(self, step: int) -> None:
        settings, tasks = self.settings.eval, self.inputs.eval_tasks
        if not tasks or step in self.journal.evaluated_steps:
            return
        tasks = [_without(task, settings.without) for task in tasks]
        logger.info("evaluating on %d tasks", len(tasks))
        scored = self._answers(tasks)
        if SWAPPED_MEDIA in self.settings.controls:
            shown = swapped(tasks, self.settings.seed)
            self.journal.record_swapped(step, shown, self._answers(tasks, shown))
        with self.checkpointer.writing(self.checkpointer.step):
            self.journal.record_evaluation(step, scored)
            self.checkpointer.keep_logs()

    def _answers(
        self, tasks: list[Task], shown: list[Task] | None = None
    ) -> dict[str, list[Group]]:
        """Scored groups for held-out tasks, by decoding. The policy alone gets any `shown`."""
        settings = self.settings.eval
        # Every evaluation has the same name and so the same seeds, which pairs their samples.
        limit = settings.max_new_tokens or self.round.max_new_tokens
        sampler = self.engine.equip(cast(Sampler, self.policy.deployed()))
        sampled = replace(self.round, name="eval", sampler=sampler, max_new_tokens=limit)
        sampled = replace(sampled, reward=self.inputs.eval_reward, group_size=settings.samples)
        greedy = replace(sampled, group_size=1, temperature=0)
        sampled = replace(sampled, temperature=settings.temperature or sampled.temperature)
        sampled = replace(sampled, top_p=settings.top_p or 1.0, top_k=settings.top_k or 0)
        rounds = {"greedy": greedy, "sampled": sampled}
        with sampler.prefix_cache():  # both rounds have the same prompts
            groups = {k: self.method.eval_rollout(shown or tasks, r) for k, r in rounds.items()}
        if shown:  # or a judge that sees would pay for describing the other picture
            for k, answered in groups.items():
                groups[k] = [replace(g, task=t) for g, t in zip(answered, tasks, strict=True)]
        scored = {k: r.scored(groups[k]) for k, r in rounds.items()}
        self.engine.sleep()
        self.checkpointer.reset_parts()  # a reward with state must not learn from held-out tasks
        return scored


def _without(task: Task, columns: list[str]) -> Task:
    withheld = set(map(plain_name, columns))
    fields = {name: v for name, v in task.fields.items() if plain_name(name) not in withheld}
    return replace(task, fields=fields)
