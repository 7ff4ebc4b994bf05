"""The proving ground itself: its coverage, its splits, its verdicts, and that it can fail."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest

from benchmarks.proving import model, running, sums, verdicts
from benchmarks.proving.entries import load_sections
from benchmarks.proving.entry import CONTROLS, Entry, Ground, Measure
from benchmarks.proving.results import Results
from benchmarks.proving.table import END, START, rewrite, tables
from rewardsmith.algorithms import step_credit
from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.core.recipes import METHODS
from rewardsmith.reward_models.catalog import FIT_METHODS
from rewardsmith.training.parts import implicit_reward
from rewardsmith.training.parts.curriculum import ByLearnability


@pytest.fixture(scope="module")
def entries():
    return [entry for section in load_sections().values() for entry in section]


def test_every_method_has_an_entry(entries):
    methods = {("train", name) for name in METHODS.names()}
    methods |= {("fit", name) for name in FIT_METHODS.builtins}
    assert not methods - {(entry.ground.command, entry.method) for entry in entries}


def test_twins_differ_from_their_methods_and_grounds_have_names_of_their_own(entries):
    for entry in entries:
        twins = [arm.key for arm in entry.twin_arms.values()]
        assert twins and entry.arm.key not in twins, entry.method
    grounds = {id(entry.ground): entry.ground.name for entry in entries}
    assert not [name for name, count in Counter(grounds.values()).items() if count > 1]


def test_a_grounds_options_reach_the_method_but_not_a_twin_of_another(entries):
    ground = replace(entries[0].ground, settings={"method.strength": 3})
    entry = replace(entries[0], ground=ground, settings={}, twins={"other": {"method": "prm"}})
    assert entry.arm.settings == {"method": entry.method, "method.strength": 3}
    assert entry.twin_arms["other"].settings == {"method": "prm"}


def test_the_committed_model_is_of_todays_corpus_and_shape():
    folder = model.pretrained()
    assert list(model.PRETRAINED.iterdir()) == [folder]


def test_tuning_sees_no_problem_and_no_seed_of_the_report(tmp_path):
    splits = [set(sums.problems(split)) for split in sums.SPLITS]
    assert all(splits) and not any(a & b for a, b in combinations(splits, 2))
    tuning, reporting = (Results(tmp_path, purpose, 100).seeds for purpose in ("tune", "report"))
    assert not set(tuning) & set(reporting)


def scripted(own, twin, control=(0.1,) * 4, fired=(1,) * 4, ran=None, lower_is_better=False):
    """An entry whose arms only look up their figures."""

    def run(trial):
        (ran if ran is not None else []).append(trial.settings["figures"])
        return trial.settings["figures"][trial.seed]

    controls = {"chance": {"figures": control}}
    ground = Ground("toy", "A toy.", lambda: None, lambda split: [], run=run, controls=controls)
    measure = Measure("right", lambda trial: trial.result, lower_is_better)
    evidence = Measure("hints", lambda trial: fired[trial.seed], is_share=False)
    twins = {"no hints": {"figures": twin}}
    return Entry("m", "It hurts", ground, twins, measure, evidence, {"figures": own})


def verdict_on(entry, results):
    running.run_due([entry], results)
    return verdicts.verdict(entry, verdicts.finding_of(entry, results))


LOW, HIGH = [0.2, 0.4, 0.6, 0.8], [0.25, 0.46, 0.64, 0.85]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (scripted(HIGH, LOW), verdicts.BETTER),  # only because the seeds are paired
        (scripted(HIGH[::-1], LOW), verdicts.NO_ADVANTAGE),
        (scripted(LOW, HIGH), verdicts.WORSE),
        (scripted(LOW, HIGH, control=[1] * 4, lower_is_better=True), verdicts.BETTER),
        (scripted(HIGH, LOW, control=[0.5] * 4), verdicts.BESIDE_CONTROL),
        (scripted(HIGH, LOW, control=[1] * 4), verdicts.BELOW_CONTROL),
        (scripted(HIGH, LOW, fired=[3, 0, 3, 3]), verdicts.NEVER_FIRED),
        (scripted([0.99, 1, 0.98, 1], [1, 0.99, 1, 0.98]), verdicts.SATURATED),
        (scripted(HIGH[:3], LOW), verdicts.NOT_RUN),
    ],
)
def test_verdicts(entry, expected, tmp_path):
    assert verdict_on(entry, Results(tmp_path)) == expected


def test_a_shared_arm_runs_once_and_a_stopped_run_goes_on(tmp_path):
    ran = []
    first, second = scripted(HIGH, LOW, ran=ran), scripted([0.5] * 4, LOW, ran=ran)
    running.run_due([first], Results(tmp_path, count=2))
    running.run_due([first, second], Results(tmp_path))
    assert [ran.count(figures) for figures in (HIGH, LOW, [0.5] * 4)] == [4, 4, 4]


def test_the_page_gets_the_effect_and_its_interval(tmp_path):
    entry, results, page = scripted(HIGH, LOW), Results(tmp_path), tmp_path / "page.md"
    running.run_due([entry], results)
    page.write_text(f"Before.\n{START}\nstale\n{END}\nAfter.\n")
    rewrite(page, tables({"Toys": [entry]}, results))
    text = page.read_text()
    # The differences are 5, 6, 4 and 5 points: 5 ± 3.182 · √(2/3) / 2.
    assert "| right: 55.0 | no hints, 50.0: **+5.0** (+3.7 to +6.3) | chance, 10.0 |" in text
    assert text.startswith("Before.") and text.endswith("After.\n") and "stale" not in text
    assert START in running.PAGE.read_text() and END in running.PAGE.read_text()


def random_reward_and_entropy_penalty(entry, patch):
    changes = {"stand_in": "random", "losses": CONTROLS["entropy alone"]["losses"]}
    return replace(entry, settings=changes)


def step_values_inverted(entry, patch):
    sound = Outcomes.of

    def broken(groups):
        outcomes = sound(groups)
        return replace(outcomes, step_values=(1 - outcomes.step_values) * outcomes.step_ends)

    patch.setattr(Outcomes, "of", broken)
    return entry


def chances_inverted(entry, patch):
    sound = ByLearnability.chances

    def broken(self):
        weights = {kind: 1 / chance for kind, chance in sound(self).items()}
        return {kind: weight / sum(weights.values()) for kind, weight in weights.items()}

    patch.setattr(ByLearnability, "chances", broken)
    return entry


def implicit_reward_negated(entry, patch):
    def broken(outcomes, log_ratios):
        return step_credit.implicit_returns(outcomes, -log_ratios)

    patch.setattr(implicit_reward, "implicit_returns", broken)
    return entry


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(tmp_path_factory.mktemp("results"))


@pytest.mark.parametrize(
    ("method", "twin", "breaking"),
    [
        ("grpo", "rewards inverted", random_reward_and_entropy_penalty),
        ("clip-delta", "no step rewards", step_values_inverted),
        ("dump", "`grpo`", chances_inverted),
        ("prime", "its reward model taught backwards", implicit_reward_negated),
    ],
)
def test_the_ground_accepts_a_method_and_rejects_it_broken(
    method, twin, breaking, entries, results, monkeypatch
):
    entry = next(each for each in entries if each.method == method and twin in each.twins)
    # To save time there is one twin, and a control only in the first case. Fewer arms make a
    # rejection harder.
    controls = {"no training": CONTROLS["no training"]} if method == "grpo" else {}
    ground = replace(entry.ground, controls=controls)
    entry = replace(entry, ground=ground, twins={twin: entry.twins[twin]})
    assert verdict_on(entry, results) == verdicts.BETTER
    broken = breaking(entry, monkeypatch)
    results.forget(broken.arm)
    rejections = (verdicts.WORSE, verdicts.NO_ADVANTAGE, verdicts.BELOW_CONTROL)
    assert verdict_on(broken, results) in rejections
