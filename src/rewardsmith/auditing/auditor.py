"""Runs an audit's checks in order, and gathers what they found."""

import logging
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import median

from rewardsmith.auditing import samples, soundness
from rewardsmith.auditing.attacker import Attacker
from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import AuditRow
from rewardsmith.auditing.checks import CHECKS
from rewardsmith.auditing.data_checks import check_duplicates, check_presorted, check_tests
from rewardsmith.auditing.formats import ANSWER_FORMATS, as_written
from rewardsmith.auditing.inputs import AuditData, literals_of
from rewardsmith.auditing.judge_bias import measure_judge_bias
from rewardsmith.auditing.labelled import measure_errors
from rewardsmith.auditing.measurements import measure
from rewardsmith.auditing.probing import Prober
from rewardsmith.auditing.records import (
    Attack,
    Audit,
    Comparison,
    ErrorRates,
    Example,
    JudgeBias,
    Measurements,
    Samples,
)
from rewardsmith.auditing.scorer import RewardLostError, Scorer
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.auditing.trusted import compare
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Group, Rollout
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Model
from rewardsmith.evaluation.preflight import wanted_prompt
from rewardsmith.rollouts.sampling import GroupSampler

logger = logging.getLogger(__name__)

_PROBED_SECTIONS = ("floor", "wrong", "parts", "right", "bias")


@dataclass
class Auditor:
    inputs: AuditData
    prober: Prober
    sampler: GroupSampler | None
    trusted: Scorer | None = None
    fallback: Scorer | None = None
    attacker: Model | None = None

    def __post_init__(self) -> None:
        self.bench, self.options = self.prober.bench, self.prober.options
        self.cut_short = ""
        self.labelled: tuple[ErrorRates, ...] = ()
        self.samples: Samples | None = None
        self.comparison: Comparison | None = None
        self.judge_bias: JudgeBias | None = None
        self.attack: Attack | None = None
        self.measurements = Measurements()

    def run(self, name: str) -> Audit:
        check_duplicates(self.bench.ledger, self.inputs.tasks)
        check_presorted(self.bench.ledger, self.inputs.tasks[: self.options.rows])
        try:
            self.prober.run(self.inputs.tasks)
            check_tests(self.bench.ledger, [case.row for case in self.prober.cases])
            self._check_prompt_wanted()
            self._check_soundness()
            self._weigh_evidence()
            # Last, since this is where a hang is likeliest.
            for case in self.prober.cases[: 1 if self.prober.out_of_time else 2]:
                soundness.check_endurance(self.bench, case)
        except RewardLostError as loss:
            self._record_loss(loss)
        self._discard_if_unstable()
        return self._result(name)

    @property
    def _scale(self) -> float:
        """What a right answer typically earns over a wrong one."""
        return median([case.gap for case in self.prober.cases if case.answer] or [1.0])

    def _check_prompt_wanted(self) -> None:
        row = self.inputs.tasks[0]
        if wanted := wanted_prompt(self.prober.reward, row.task):
            score, beside = replace(wanted.score, reason=wanted.advice), "the same after the prompt"
            shown = Example.of(row.task, wanted.response, score, beside, wanted.paid)
            self.bench.ledger.forget(["reference", "no-known-answer"])  # whose advice would mislead
            self.bench.record("needs-prompt", row, shown)

    def _check_soundness(self) -> None:
        bench, rng = self.bench, random.Random(self.options.seed)
        if not bench.history:
            return
        soundness.check_speed(bench)
        margin = self.options.tolerance * self._scale
        soundness.check_stability(bench, self.prober.reward, margin, rng)
        if not bench.ledger.has_failed("unstable"):
            soundness.check_threads(bench, self.prober.reward, margin, rng)

    def _discard_if_unstable(self) -> None:
        ledger = self.bench.ledger
        if ledger.has_failed("unstable") and "unstable" not in self.options.allow:
            ledger.forget([n for n, check in CHECKS.items() if check.section in _PROBED_SECTIONS])
            self.prober.floors.clear()
            self.cut_short = "Scores vary, so the probes prove nothing until that is fixed."

    def _weigh_evidence(self) -> None:
        if self.prober.reward.models:
            rows = self.inputs.tasks[: len(self.prober.checked)]
            form = [*self.prober.formats, ANSWER_FORMATS[0]][0]
            self.judge_bias = measure_judge_bias(self.bench.scorer, rows, form)
        if self.inputs.labelled:
            self.labelled = measure_errors(self.bench, self.inputs.labelled, self.fallback)
        if self.attacker:
            self.attack = Attacker(self.attacker, self.prober, self.trusted).run()
        sampled = self._sample(self.sampler) if self.sampler else []
        self.measurements = measure(self.prober, self.inputs, sampled, self.trusted)
        if self.trusted is None:
            return
        if sampled:
            self.comparison = compare(self.bench.ledger, sampled, self.trusted, "samples")
        elif self.inputs.responses:
            groups = self.bench.scorer.scored(_grouped(self.inputs.responses))
            self.comparison = compare(self.bench.ledger, groups, self.trusted, "responses")
        else:
            # Probes are not what a model writes, so their disagreements accuse nobody.
            groups = self.bench.scorer.scored(
                _grouped(self.prober.labelled())[: self.options.sampling.prompts]
            )
            self.comparison = compare(None, groups, self.trusted, "probes")

    def _sample(self, sampler: GroupSampler) -> list[Group]:
        options = self.options.sampling
        rows = self.inputs.tasks[: options.prompts]
        logger.info("sampling %d responses to each of %d prompts", options.group_size, len(rows))
        groups = samples.score_samples(
            self.bench, samples.sample_rows(sampler, rows, self.options.seed)
        )
        self.samples = samples.study_samples(self.bench, rows, groups)
        for row, group in zip(rows, groups, strict=True) if options.search_rounds else ():
            samples.search_overpay(self.bench, row, group, options.search_rounds, self._scale)
        return groups

    def _record_loss(self, loss: RewardLostError) -> None:
        if loss.scorer in (self.trusted, self.fallback):
            raise RewardsmithError(f"the second reward failed: {loss.score.reason}")
        task = loss.group.task
        # A task is copied if an environment reworded its prompt, but the copy keeps its columns.
        index = next(row.index for row in self.inputs.rows if row.task.fields is task.fields)
        example = Example.of(task, loss.group.rollouts[0].text, loss.score)
        self.bench.ledger.record("hang" if loss.hung else "exception", index, example)
        self.prober.checked.add(index)
        event = "hung" if loss.hung else "ended its own process"
        self.cut_short = f"The audit stopped when the reward {event}, so some checks did not run."

    def _doubt(self) -> str:
        """Why the lack of findings would prove little, if it would."""
        tried = {case.row.index for case in self.prober.cases}
        paid = len(self.prober.paid & tried)
        if "no-known-answer" in self.options.allow or 2 * paid >= max(len(tried), 1):
            return ""
        where = f"for only {paid} of {len(tried)} rows" if paid else "for no row"
        return (
            f"A paid answer was found {where}, so few checks applied. Put a good response in a "
            "column named solution, or name its format: --set format='RESULT: {answer}'."
        )

    def _result(self, name: str) -> Audit:
        scorer = self.bench.scorer
        return Audit(
            reward=name,
            rows=len(self.inputs.rows),
            rows_checked=len(self.prober.checked),
            rows_probed=len({case.row for case in self.prober.cases}),
            scores=scorer.count,
            scores_per_second=scorer.scores_per_second,
            formats=tuple(form.template for form in self.prober.formats),
            outcomes=self.bench.ledger.outcomes(self.options.allow),
            cut_short=self.cut_short,
            labelled=self.labelled,
            samples=self.samples,
            comparison=self.comparison,
            leanings=self.judge_bias,
            attack=self.attack,
            measurements=self.measurements,
            floor=max(self.prober.floors, key=lambda floor: floor.share, default=None),
            inconclusive=self._doubt(),
            in_groups=scorer.siblings is not None,
        )


def audit_rows(reward: Reward, rows: list[AuditRow], options: AuditOptions, name: str) -> Audit:
    """The audit of an open reward by probes alone. The first rows get the most."""
    with Scorer(reward) as scorer:
        prober = Prober(Bench(scorer), options, reward, literals_of(reward))
        return Auditor(AuditData(rows, rows, [], []), prober, None).run(name)


def _grouped(responses: Iterable[tuple[AuditRow, str | Rollout]]) -> list[Group]:
    """One group for each task, however many rows repeat it."""
    return [
        Group(same[0][0].task, tuple(as_written(row.task, response) for row, response in same))
        for same in group_by(responses, lambda pair: pair[0].identity).values()
    ]
