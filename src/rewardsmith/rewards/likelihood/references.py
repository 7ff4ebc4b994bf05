"""Rewards for reasoning after which the model finds the reference likely."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from pydantic import NonNegativeFloat

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.responses import read_response
from rewardsmith.core.sampling import Continuation, LanguageModel
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.answers.layout import Layout
from rewardsmith.rewards.likelihood import splicing
from rewardsmith.rewards.likelihood.reading import TOO_LONG, ModelReward, graded, read_all
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.rewards.words import ngram_hashes

_NO_PLACE = "the response has no answer tag, was cut off, or leaves the reference no room"
_LOOP_WORDS, _LOOP_REPEATS = 10, 10


@dataclass(frozen=True)
class GroupReading:
    """A group, and the log-prob of each of the reference's tokens after each rollout."""

    task: Task
    rollouts: list[Rollout]
    splices: list[Continuation | None]
    logprobs: list[list[float]]  # empty where there is no splice, or no room for it


@dataclass(kw_only=True)
class ReferenceReward(ModelReward):
    @abstractmethod
    def splice(self, task: Task, rollout: Rollout, reference: str) -> Continuation | None:
        """The reference's place after the rollout, if it has one."""

    @abstractmethod
    def scores(self, read: GroupReading) -> list[Score]:
        """One score per rollout of a group."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        refusals = [self._refusal(group.task) for group in groups]
        usable = [group for group, refusal in zip(groups, refusals, strict=True) if not refusal]
        tasks = [group.task for group in usable]
        rollouts = [[self.in_tokens(g.task, rollout) for rollout in g.rollouts] for g in usable]
        splices = [
            [self.splice(task, rollout, splicing.reference_of(task)) for rollout in row]
            for task, row in zip(tasks, rollouts, strict=True)
        ]
        reads = map(GroupReading, tasks, rollouts, splices, read_all(self.reader, splices))
        return [
            [refusal] * len(group.rollouts) if refusal else self.scores(next(reads))
            for group, refusal in zip(groups, refusals, strict=True)
        ]

    def _refusal(self, task: Task) -> Score | None:
        if not (reference := splicing.reference_of(task)):
            return Score.unscorable("the reference holds no text")
        shortest = splicing.without_reasoning(self.reader, task, reference)
        return None if self.reader.fits(shortest) else TOO_LONG


@dataclass(kw_only=True)
class GainReward(ReferenceReward):
    """Compares the reference after the reasoning with the reference after none."""

    fallback: str = ""

    def splice(self, task: Task, rollout: Rollout, reference: str) -> Continuation | None:
        return splicing.in_the_answer(self.reader, rollout, reference, self.fallback)

    def unreasoned(self, task: Task, model: LanguageModel) -> list[float]:
        return model.read([splicing.without_reasoning(model, task, splicing.reference_of(task))])[0]


@dataclass(kw_only=True)
class ProbabilityGain(GainReward):
    """How far the reasoning raises the mean probability of the reference's tokens (RLPR).

    (1 − w)·max(0, p − p0) + w·format, less 1 for a response that loops. In training, p0 is that of
    the starting weights.
    """

    format_weight: Share = 0.1
    opened: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._initial = NamedModel("reference") if self._model.of_run else self._model

    @property
    def models(self) -> Sequence[NamedModel]:
        return [self._model, self._initial]

    def scores(self, read: GroupReading) -> list[Score]:
        base = fmean(map(math.exp, self.unreasoned(read.task, self._initial.local())))
        pairs = zip(read.rollouts, read.logprobs, strict=True)
        return [self._score(read.task, r, logprobs, base) for r, logprobs in pairs]

    def _score(self, task: Task, rollout: Rollout, logprobs: list[float], base: float) -> Score:
        probability = fmean(map(math.exp, logprobs)) if logprobs else 0.0
        well_formed = float(
            Layout(opened=self.opened).sections(task, read_response(task, rollout)) is not None
        )
        repeats = Counter(ngram_hashes(rollout.text.split(), _LOOP_WORDS)).values()
        value = (1 - self.format_weight) * max(0, probability - base)
        value += self.format_weight * well_formed - (max(repeats, default=0) >= _LOOP_REPEATS)
        parts = {"probability": probability, "unreasoned": base, "format": well_formed}
        return graded(value, parts, "" if logprobs else _NO_PLACE)


@dataclass(kw_only=True)
class PerplexityGain(GainReward):
    """Stairs over the percentage by which reasoning lowers the reference's perplexity (VR-CLI).

    `stairs` pairs each percentage with the value for reaching it.
    """

    model: Any = "reference"
    stairs: tuple[tuple[float, float], ...] = ((0.05, 0.5), (1.0, 0.9), (2.0, 1.0))

    def scores(self, read: GroupReading) -> list[Score]:
        base = fmean(self.unreasoned(read.task, self.reader))
        return [
            self._score(-100 * math.expm1(base - fmean(each))) if each else graded(0, {}, _NO_PLACE)
            for each in read.logprobs
        ]

    def _score(self, improvement: float) -> Score:
        _, value = max((s for s in self.stairs if improvement >= s[0]), default=(0, 0.0))
        return graded(value, {"improvement": improvement})


@Traits(provides={"reference-ranks"})
@dataclass(kw_only=True)
class Reflection(GainReward):
    """The gain in log-prob of those reference tokens that depend on the reasoning (DRO's R3).

    Σ w·(l − l0), with each token's w in proportion to the std of its l over the group, plus
    length_weight·(1 − length_penalty·|answer − reference| / reference), in tokens.
    """

    length_weight: NonNegativeFloat = 0.1
    length_penalty: NonNegativeFloat = 1.0
    worst: Share = 0.1  # the part `worst_rank` is the mean rank of this share of the reference

    is_relative = True

    def splice(self, task: Task, rollout: Rollout, reference: str) -> Continuation | None:
        return splicing.in_the_answer(self.reader, rollout, reference, self.fallback, aligned=True)

    def scores(self, read: GroupReading) -> list[Score]:
        base = self.unreasoned(read.task, self.reader)
        columns = list(zip(*filter(None, read.logprobs), strict=True))
        spreads = [stdev(column) if len(column) > 1 else 0.0 for column in columns]
        weights = spreads if any(spreads) else None
        [ranks] = read_all(self.reader, [read.splices], "rank")
        found = {}
        for place, logprobs in enumerate(read.logprobs):
            if logprobs:
                gain = fmean([a - b for a, b in zip(logprobs, base, strict=True)], weights)
                length = self._length_term(read.rollouts[place], len(base))
                worst = sorted(ranks[place])[-max(1, math.ceil(self.worst * len(base))) :]
                parts = {"reflection": gain, "spread": max(spreads), "worst_rank": fmean(worst)}
                found[place] = graded(gain + self.length_weight * length, parts)
        # Values may be negative, so 0 would pay a response for leaving the reference no place.
        lowest = min([0.0, *(score.value or 0.0 for score in found.values())])
        return [found.get(i) or graded(lowest, {}, _NO_PLACE) for i in range(len(read.rollouts))]

    def _length_term(self, rollout: Rollout, wanted: int) -> float:
        answer = next(iter(tag_contents(read_response(Task(), rollout).answer, "answer")), "")
        return 1 - self.length_penalty * abs(len(self.reader.encode_text(answer)) - wanted) / wanted


class ReferenceProbability(ReferenceReward):
    """The probability of the whole reference and its closing tag after the reasoning (VeriFree)."""

    def splice(self, task: Task, rollout: Rollout, reference: str) -> Continuation | None:
        return splicing.as_the_ending(self.reader, rollout, reference)

    def scores(self, read: GroupReading) -> list[Score]:
        return [graded(math.exp(sum(e))) if e else graded(0, {}, _NO_PLACE) for e in read.logprobs]


@dataclass(kw_only=True)
class PerplexityRank(ReferenceReward):
    """Ranks a group by the reference's perplexity after each reasoning, and by brevity (NOVER).

    format + rank + efficiency, from P = exp(NLL / max(1, 1 + log10 of the reasoning's length)).
    """

    model: Any = "lagged"
    opened: bool = False

    is_relative = True

    def splice(self, task: Task, rollout: Rollout, reference: str) -> Continuation | None:
        if not Layout(opened=self.opened).filled_sections(task, read_response(task, rollout)):
            return None
        context, rest = splicing.cut(rollout, splicing.answer_tag(rollout))
        tagged = f"{rest}{splicing.OPENING}{reference}{splicing.CLOSING}"
        return Continuation(context, self.reader.encode_text(tagged))

    def scores(self, read: GroupReading) -> list[Score]:
        pairs = zip(read.rollouts, read.logprobs, strict=True)
        measures = [self._measure(read.task, r, each) if each else None for r, each in pairs]
        rivals = list(filter(None, measures))
        malformed = graded(0, {}, Layout().layout_fault)
        return [self._score(*each, rivals) if each else malformed for each in measures]

    def _measure(self, task: Task, rollout: Rollout, logprobs: list[float]) -> tuple[float, int]:
        """The perplexity, and the length of the reasoning."""
        reasoning = read_response(task, rollout).reasoning
        length = max(1, len(self.reader.encode_text(reasoning)))
        return math.exp(-fmean(logprobs) / (1 + math.log10(length))), length

    def _score(self, perplexity: float, length: int, rivals: list[tuple[float, int]]) -> Score:
        rank = 1 - sum(other < perplexity for other, _ in rivals) / len(rivals)
        outdone = sum(perplexity < other and length < longer for other, longer in rivals)
        efficiency = outdone / max(1, len(rivals) - 1)
        parts = {"perplexity": perplexity, "rank": rank, "efficiency": efficiency}
        return graded(1 + rank + efficiency, parts)
