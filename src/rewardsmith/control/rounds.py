"""The one loop: update the reward, train the agent on it, measure, and save a checkpoint."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardsmith.control.agents.base import Agent
from rewardsmith.control.measuring import Evaluator
from rewardsmith.control.parts import load_part, save_part
from rewardsmith.control.rewards.absorbing import Absorption
from rewardsmith.control.rewards.functions import check_stateless
from rewardsmith.control.rewards.loading import save_reward
from rewardsmith.control.run import Run
from rewardsmith.control.wrappers import Absorbing
from rewardsmith.core.given import given_in
from rewardsmith.core.seeds import derive_seed
from rewardsmith.runs import atomic
from rewardsmith.runs.fingerprints import Fingerprint
from rewardsmith.runs.folder import Checkpoint, reading
from rewardsmith.runs.resuming import Origin

logger = logging.getLogger(__name__)

_IN_A_LINE = ("steps", "labels", "return", "score", "success", "correlation")


@dataclass(frozen=True)
class ControlSummary:
    """Figures are of the last evaluation. One is None where it cannot be told."""

    out: str
    gym: str
    method: str | None
    rounds: int
    steps: int
    labels: int
    seconds: float
    true_return: float | None
    score: float | None
    """(return − random play's) / (the expert's − random play's)."""
    success: float | None
    random_return: float | None
    expert_return: float | None
    correlation: float | None
    """Pearson's, of what each step was paid and its true reward."""
    rank_correlation: float | None
    """Spearman's, of each episode's two returns."""
    figures: dict[str, Any]
    """Those of the method's own parts."""
    controls: dict[str, dict[str, float | None]] = field(default_factory=dict)
    kind: str = "control"


class Rounds:
    """Building it starts the parts and checks all that can be checked, and writes nothing."""

    def __init__(self, run: Run) -> None:
        self.run, self.evaluator = run, Evaluator(run)
        self._earlier_seconds, self._began = 0.0, time.monotonic()
        settings = run.settings
        digest = derive_seed(*(each.digest for each in (*run.data, *run.any_demonstrations)))
        fingerprint = Fingerprint(settings.stored(), given_in(settings.model_dump()))
        self._origin = Origin(settings, {"data": digest}, fingerprint)
        run.start()
        check_stateless(run.reward, run.data[0])

    def complete(self) -> ControlSummary:
        """Goes on from the folder's checkpoint, if it has one."""
        run, folder = self.run, self.run.folder
        if checkpoint := folder.latest_checkpoint():
            self._origin.check(checkpoint.state["settings"], checkpoint.state, folder.path)
        folder.begin(run.settings.stored(), checkpoint)
        run.save_scripted()
        if checkpoint:
            self._restore(checkpoint)
        else:
            with run.seeded("prepare"):
                for part in run.every_part():
                    part.prepare(run)
        for number in range(len(run.metrics), run.settings.rounds):
            run.round = number
            self._record(self._take_round())
        return self._finish()

    def _take_round(self) -> dict[str, Any]:
        run, settings = self.run, self.run.settings
        row: dict[str, Any] = {}
        run.skips_training = False
        with run.seeded("update"):
            for part in run.every_part():
                row |= part.update(run) or {}
        run.reward(run.recent(2000))  # a reward that is not finite is refused before any training
        is_first, is_last = run.round == 0, run.round == settings.rounds - 1
        if run.agent and settings.steps and not run.skips_training:
            if settings.fresh_agent and run.agent.steps:  # only now, so that parts see the last one
                run.restart_agent()
            ends = [settings.steps * n // settings.rounds for n in (run.round, run.round + 1)]
            run.round_began_at = run.history.count
            run.train_agent(ends[1] - ends[0])
        if is_first or is_last or (run.round + 1) % settings.eval.every == 0:
            row |= self.evaluator.evaluate(*["first"] * is_first, *["last"] * is_last)
        return row

    def _record(self, figures: Mapping[str, Any]) -> None:
        run = self.run
        labels = {"labels": len(run.labeller.answers)} if run.labeller else {}
        row = {"round": run.round + 1, "steps": run.steps, **labels, **figures}
        row["seconds"] = self._earlier_seconds + time.monotonic() - self._began
        run.metrics.append(row)
        run.folder.metrics.append([row])
        state = {
            "settings": run.settings.stored(),
            **self._origin.record(),
            "history": run.history.save(),
            "round_began_at": run.round_began_at,
        }
        run.folder.save_checkpoint(run.round + 1, state, self._save_parts)
        run.folder.prune_checkpoints(1, lambda _: None)
        run.history.prune()
        logger.info("round %d/%d  %s", row["round"], run.settings.rounds, _line(row))

    def _save_parts(self, folder: Path) -> None:
        for name, part in self.run.parts.items():
            save_part(part, folder / name)

    def _restore(self, checkpoint: Checkpoint) -> None:
        run = self.run
        run.metrics, run.round = list(run.folder.metrics), checkpoint.step - 1
        run.steps, self._earlier_seconds = run.metrics[-1]["steps"], run.metrics[-1]["seconds"]
        with reading(checkpoint.path):
            run.history.load(checkpoint.state["history"])
            run.round_began_at = checkpoint.state["round_began_at"]
            for name, part in run.parts.items():
                load_part(part, checkpoint.path / name)
        logger.info("going on after round %d", checkpoint.step)

    def _finish(self) -> ControlSummary:
        run, last, figures = self.run, self.run.metrics[-1], dict[str, Any]()
        with run.seeded("finish"):
            for part in run.every_part():
                figures |= part.finish(run) or {}
        absorbs = any(isinstance(wrapper, Absorbing) for wrapper in run.wrappers)
        absorption = Absorption((run.agent or Agent).gamma, run.gym.horizon) if absorbs else None
        save_reward(run.reward, run.settings.stored()["reward"], run.folder.reward, absorption)
        if run.agent:
            with atomic.staged(run.folder.agent) as stage:
                for name, part in run.acting_parts.items():
                    save_part(part, stage / name)
        return ControlSummary(
            out=str(run.folder.path),
            gym=run.gym.name,
            method=run.settings.method,
            rounds=run.settings.rounds,
            steps=run.steps,
            labels=last.get("labels", 0),
            seconds=self._earlier_seconds + time.monotonic() - self._began,
            true_return=last.get("return"),
            random_return=self.evaluator.random_return if run.agent else None,
            expert_return=self.evaluator.expert_return if run.agent else None,
            figures=figures,
            score=last.get("score"),
            success=last.get("success"),
            correlation=last.get("correlation"),
            rank_correlation=last.get("rank_correlation"),
        )


def _line(row: Mapping[str, Any]) -> str:
    shown = {key: row[key] for key in _IN_A_LINE if row.get(key) is not None}
    return "  ".join(
        f"{key} {value:,}" if isinstance(value, int) else f"{key} {value:.2f}"
        for key, value in shown.items()
    )
