"""Runs an experiment with a seed, and keeps its figures: one file for each."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.runs.atomic import write_text

# Once a method is changed for what the reporting seeds showed, they need to be new ones.
FIRST_SEED = {"tune": 0, "report": 2000}
SEEDS = 3
CPU = "CPU seconds"


@dataclass(frozen=True)
class Results:
    folder: Path
    purpose: str = "tune"
    count: int = SEEDS

    def seeds(self, experiment):
        count = experiment.seeds or self.count
        count = min(count, self.count) if self.count < SEEDS else count  # few, while tuning
        return range(FIRST_SEED[self.purpose], FIRST_SEED[self.purpose] + count)

    def is_due(self, experiment, seed):
        return not {CPU, *experiment.names} <= self._stored(experiment, seed).keys()

    def run(self, experiment, seed, keep=None):
        started = time.process_time()
        figures = {**experiment.run(seed, keep), CPU: time.process_time() - started}
        (path := self._path(experiment, seed)).parent.mkdir(parents=True, exist_ok=True)
        write_text(path, json.dumps(self._stored(experiment, seed) | figures))
        return figures

    def forget(self, experiment):
        for seed in self.seeds(experiment):
            self._path(experiment, seed).unlink(missing_ok=True)

    def figures(self, experiment):
        """Each figure's value for each seed, or None unless every seed has been run."""
        seeds = self.seeds(experiment)
        if any(self.is_due(experiment, seed) for seed in seeds):
            return None
        rows = [self._stored(experiment, seed) for seed in seeds]
        names = [n for n in rows[0] if n != CPU and n in (experiment.names or rows[0])]
        return {n: [row[n] for row in rows] for n in names if all(r[n] is not None for r in rows)}

    def _stored(self, experiment, seed):
        path = self._path(experiment, seed)
        return json.loads(path.read_text()) if path.exists() else {}

    def _path(self, experiment, seed):
        return self.folder / self.purpose / f"{experiment.key}-{seed}.json"
