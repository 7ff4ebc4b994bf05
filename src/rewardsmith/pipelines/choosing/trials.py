"""Evaluates candidates on as many of the tasks as a search asks for, and pays for no task twice."""

import gc
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import Given
from rewardsmith.core.grouping import chunked, group_by
from rewardsmith.core.names import is_url
from rewardsmith.core.resolver import open_model
from rewardsmith.core.sampling import Model, token_limit
from rewardsmith.core.seeds import derive_seed
from rewardsmith.engines.engine import on_engine
from rewardsmith.engines.settings import check_reachable
from rewardsmith.evaluation.bounds import check_error_rate
from rewardsmith.evaluation.collecting import EvalCollector
from rewardsmith.evaluation.inputs import EvalInputs
from rewardsmith.evaluation.preflight import check_sight
from rewardsmith.evaluation.problems import ProblemScores, gather
from rewardsmith.evaluation.prompts import check_prompts
from rewardsmith.evaluation.wording import counted
from rewardsmith.mechanisms.arrays import Floats
from rewardsmith.mechanisms.racing import Counts
from rewardsmith.pipelines.choosing.earlier import CANDIDATE, Earlier
from rewardsmith.pipelines.choosing.scores import Scores
from rewardsmith.pipelines.choosing.settings import Candidate
from rewardsmith.runs.job import Job
from rewardsmith.runs.resuming import Origin
from rewardsmith.runs.rows import LogRow

logger = logging.getLogger(__name__)

ModelKey = tuple[str, int]

_FEWEST_FOR_A_RATE = 8  # responses


@dataclass(eq=False)
class Trial:
    """One candidate's responses. Its folder is a job of its own, which notices changed weights."""

    candidate: Candidate
    inputs: EvalInputs
    job: Job
    problems: dict[int, ProblemScores] = field(default_factory=dict)  # by place in the data
    reused: dict[int, int] = field(default_factory=dict)  # responses, likewise
    spent: int = 0

    @cached_property
    def origin(self) -> Origin:
        return self.inputs.origin()

    @cached_property
    def slots(self) -> dict[str, int]:
        """Each problem's first place. Its key covers all that the model and the reward read."""
        return {item.key: slot for slot, item in reversed([*enumerate(self.inputs.items)])}

    @property
    def price(self) -> int:
        """The responses to one task."""
        return self.inputs.settings.sampling.group_size or 1

    @property
    def model_key(self) -> ModelKey:
        """Equal for candidates of one model. Those given in Python all have one name."""
        model = self.inputs.settings.model
        assert model
        return repr(dict(model)), id(getattr(model.name, "value", None))

    @property
    def is_local(self) -> bool:
        """Whether opening its model loads weights."""
        model = self.inputs.settings.model
        return model is not None and not (isinstance(model.name, Given) or is_url(model.name))

    def take(self, rows: Iterable[LogRow]) -> None:
        for group, own in group_by(rows, lambda row: row["group"]).items():
            slot = int(group.partition("/")[2])
            [self.problems[slot]] = gather(own).values()
            if "earlier" in own[0]:
                self.reused[slot] = len(own)
            else:
                self.spent += len(own)


class Trials:
    """One local model is open at a time. In a round, it serves all its candidates in one go."""

    def __init__(
        self, candidates: Sequence[Candidate], inputs: Sequence[EvalInputs], out: Path
    ) -> None:
        self.each = [
            Trial(candidate, own, Job(CANDIDATE, candidate.folder(out), resume=True, inner=True))
            for candidate, own in zip(candidates, inputs, strict=True)
        ]
        self.order = _shuffled(inputs)
        self._reward, self._reward_state = inputs[0].reward, inputs[0].reward.state_dict()
        self._by_model = group_by(self.each, lambda trial: trial.model_key)
        self._models: dict[ModelKey, Model] = {}
        self._opened, self._checked = ExitStack(), set[ModelKey]()

    def start(self, earlier: Sequence[Earlier]) -> list[str]:
        """Take up what the folders hold. Returns a warning for each earlier one that is no use."""
        reasons: dict[Path, list[str | None]] = {each.path: [] for each in earlier}
        for trial in self.each:
            trial.job.path.mkdir(parents=True, exist_ok=True)
            trial.job.start(trial.origin)
            if trial.job.progress["size"]:
                trial.take(trial.job.samples)
            for each in earlier:
                reasons[each.path].append(self._adopt(trial, each))
        return [
            f"Nothing in {path} was reused: {max(found, key=_is_informative)}."
            for path, found in reasons.items()
            if all(found)
        ]

    def prices(self) -> Floats:
        """What this folder has paid already has its price too, so a resume takes the same path."""
        return np.array(
            [[t.price * (slot not in t.reused) for slot in self.order] for t in self.each], float
        )

    def paid(self) -> Counts:
        """For each candidate, the tasks up to the last one that this folder has paid for."""
        places = {slot: place for place, slot in enumerate(self.order, start=1)}
        bought = (t.problems.keys() - t.reused.keys() for t in self.each)
        return np.array([max((places[slot] for slot in own), default=0) for own in bought])

    def measure(self, counts: Counts) -> Floats:
        wanted = {trial: self.order[:count] for trial, count in zip(self.each, counts, strict=True)}
        for key in sorted(self._by_model, key=lambda key: key not in self._models):
            for trial in self._by_model[key]:
                self._fill(trial, wanted[trial])
        return self.scores(counts).table

    def scores(self, counts: Counts) -> Scores:
        asked = zip(self.each, counts, strict=True)
        return Scores.of([[t.problems[slot] for slot in self.order[:n]] for t, n in asked])

    def close(self) -> None:
        """Let go of the local model that is open."""
        self._opened.close()
        for key in [key for key in self._models if self._by_model[key][0].is_local]:
            del self._models[key]
            gc.collect()  # its modules refer to each other, and the next model needs their memory

    def _adopt(self, trial: Trial, earlier: Earlier) -> str | None:
        """Copy its responses to the tasks that have none yet. Returns why none can count."""
        settings, fingerprint = trial.inputs.settings, trial.origin.fingerprint
        assert fingerprint
        usual_limit = cache(lambda: token_limit(None, self._open(trial)))
        if difference := earlier.difference(settings, fingerprint, usual_limit):
            return difference
        decoding = "sampled" if settings.sampling.group_size else "greedy"
        if not (found := earlier.responses(trial.slots, decoding)):
            return f"it has no {decoding} response to any candidate's prompts"
        if rows := [row for slot in found if slot not in trial.problems for row in found[slot]]:
            trial.job.append(rows)
            trial.take(rows)
        return None

    def _fill(self, trial: Trial, slots: Sequence[int]) -> None:
        settings = trial.inputs.settings
        missing = [slot for slot in slots if slot not in trial.problems]
        size = max(1, settings.chunk_size // trial.price)
        for chunk in chunked(missing, size):
            collector = EvalCollector(trial.inputs, self._open(trial), adds_greedy=False)
            # A reward with state must meet every candidate alike.
            self._reward.load_state_dict(self._reward_state)
            rows = collector.rows(chunk)
            if len(rows) >= _FEWEST_FOR_A_RATE:  # not saved, so that an outage decides nothing
                failures = [r["score"]["reason"] for r in rows if r["score"]["status"] == "error"]
                advice = f"They are those of #{trial.candidate.number}"
                check_error_rate(failures, len(rows), settings.monitors.max_error_rate, advice)
            trial.job.append(rows)
            trial.take(rows)
            spent = counted(sum(each.spent for each in self.each), "response")
            number, done = trial.candidate.number, counted(len(trial.problems), "task")
            logger.info("#%d has had %s; %s in all", number, done, spent)

    def _open(self, trial: Trial) -> Model:
        key, settings = trial.model_key, trial.inputs.settings
        if key in self._models:
            return self._models[key]
        assert settings.model
        assert settings.data
        if trial.is_local:
            self.close()
        check_reachable(settings)
        model, users = open_model(settings.model), [t.inputs for t in self._by_model[key]]
        tasks = [[item.task for item in inputs.items] for inputs in users]
        if key not in self._checked:
            check_sight(model.traits, self._reward)
            for own in tasks:
                check_prompts(model, own, settings.data.name, None)
            self._checked.add(key)
        sampling = [inputs.settings.sampling for inputs in users]
        limit = max(token_limit(given, model) for given in {s.max_new_tokens for s in sampling})
        engine = on_engine(model, settings, tasks[0], [s.temperature for s in sampling], limit)
        self._models[key] = self._opened.enter_context(engine)
        return self._models[key]


def _is_informative(reason: str | None) -> bool:
    """A folder's model differs from that of most candidates, so any other reason tells more."""
    return not str(reason).startswith("its model.name")


def _shuffled(inputs: Sequence[EvalInputs]) -> list[int]:
    """The places of the distinct tasks, in an order that more rows in the data would not upset."""
    first, seen = inputs[0], Counter[str]()
    rows = [[(item.task.id, item.task.reference) for item in each.items] for each in inputs]
    if odd := next((n for n, own in enumerate(rows, start=1) if own != rows[0]), None):
        raise InputError(
            f"#1 and #{odd} are not on the same tasks. Candidates may word a task differently, "
            "but need the same ids and references in the same order"
        )
    lots: dict[tuple[str, ...], tuple[int, int]] = {}
    wordings = [*{id(each.items): each.items for each in inputs}.values()]
    for slot, items in enumerate(zip(*wordings, strict=True)):
        seen[name := str(items[0].task.id)] += 1
        lot = derive_seed(first.settings.seed, "choose", name, seen[name])
        lots.setdefault(tuple(item.key for item in items), (lot, slot))
    return [slot for _, slot in sorted(lots.values())]
