"""The logic reward and its generator, with real Z3."""

import itertools
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardsmith.data.generators import generate
from rewardsmith.rewards.loading import load_reward

pytest.importorskip("z3")

ROW = {"premises": ["A", "A -> B", "C -> ~B", "D | E"], "hypothesis": "C"}
PROOF = "S1: B [P1, P2]\nS2: ~C [S1, P3]"


def score(response, options=None, **changes):
    return load_reward("logic", **(options or {})).score(response, **{**ROW, **changes})


@pytest.mark.parametrize(
    "response",
    [
        PROOF,
        "<think>S1: C []</think>First:\n- **Step 1:** $B$ (from P1 and P2)\n\n"
        "Step 2. ¬C from step 1, premise 3\nSo the hypothesis is false.",
        f"<answer>{PROOF}</answer>",
    ],
)
def test_a_valid_proof_earns_one(response):
    verdict = score(response)
    assert (verdict.value, verdict.step_values) == (1, (1, 1))


@pytest.mark.parametrize(
    ("response", "labels", "reason"),
    [
        ("S1: ~B [P1, P2]\nS2: ~A [S1, P2]\nS3: C [S2, P1]", (0, 1, 1), "S1 does not follow"),
        ("S1: B [P1, P2]", (1,), "neither the hypothesis nor"),
        ("S1: C | ~C []", (1,), "neither the hypothesis nor"),
        ("S1: ~C [S1]", (0,), "cites S1"),
        ("S1: ~C [S2]\nS2: ~C [S1]", (0, 1), "cites S2"),
        ("S1: ~C [P1, P2, P3, P4]", (0,), "more than 3"),
        ("S1: C [P1, P2, P3]\nS2: ~C [P1, P2, P3]", (0, 1), "S1 does not follow"),
        ("S1: B [P1, P2]\nS1: ~C [P3]", (1, 0), "repeats"),
        ("S1: (assert false) [P1]", (0,), "cannot be read"),
        ("S1: " + "(" * 1000, (0,), "nests deeper"),
        ("S1: " + "A & " * 2**18, (0,), "longer than"),
        ("S1: A [P1]\n" * 101, (), "more than 100 steps"),
        ("It is false.", (), "no step"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_step_is_labelled_by_itself(response, labels, reason):
    verdict = score(response)
    assert (verdict.value, verdict.step_values) == (0, labels)
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("written", "meant", "misread"),
    [
        ("A | B & C", "A | (B & C)", "(A | B) & C"),
        ("A -> B -> C", "A -> (B -> C)", "(A -> B) -> C"),
        ("not A and B", "(~A) & B", "~(A & B)"),
        ("A ↔ B → C", "A <-> (B -> C)", "(A <-> B) -> C"),
        ("∀x F(x) → G(x)", "(forall y F(y)) -> G(x)", "forall y (F(y) -> G(y))"),
        ("∀x. F(x) → G(x)", "forall y (F(y) -> G(y))", "(forall y F(y)) -> G(x)"),
    ],
)
def test_connectives_group_as_usual(written, meant, misread):
    steps = f"S1: ({written}) <-> ({meant})\nS2: ({written}) <-> ({misread})"
    assert score(steps).step_values == (1, 0)


def test_premises_saved_in_a_spreadsheet():
    assert score(PROOF, premises=str(ROW["premises"])).correct
    in_latex = [premise.replace("->", r"\to") for premise in ROW["premises"]]
    assert score(PROOF, premises=str(in_latex)).correct


def test_quantifiers():
    row = {"premises": "forall x (Man(x) -> Dies(x))\nMan(plato)", "hypothesis": "exists y Dies(y)"}
    assert score("S1: Dies(plato) [P1, P2]\nS2: ∃z Dies(z) [S1]", **row).correct
    assert score("S1: ∀x Dies(x) [P1, P2]\nS2: ∃z Dies(z) [S1]", **row).step_values == (0, 1)


def test_a_step_with_only_infinite_countermodels_exhausts_the_budget():
    endless = (
        "(forall x exists y L(x, y)) & (forall x ~L(x, x)) & "
        "forall x forall y forall z (L(x, y) & L(y, z) -> L(x, z))"
    )
    assert "budget" in score(f"S1: ~({endless})").reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"premises": ["A", "~A"]}, "contradict"),
        ({"hypothesis": "D"}, "neither"),
        ({"hypothesis": "it rains"}, "cannot be read"),
        ({"premises": None}, "needs the columns"),
    ],
)
def test_a_broken_row_is_unscorable(changes, reason):
    verdict = score(PROOF, **changes)
    assert verdict.status == "unscorable"
    assert reason in verdict.reason


def test_a_copy_scores_from_several_threads():
    reward = pickle.loads(pickle.dumps(load_reward("logic")))
    responses = [PROOF, PROOF.replace("~", "")] * 8
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda r: reward.score(r, **ROW).value, responses)) == [1, 0] * 8


def entails(given, claim):
    """By truth table. The generator's formulas hold one implication at most."""

    def holds(formula, world):
        *condition, result = formula.split("->")
        value = [eval(part.strip(), {}, world) & 1 for part in (*condition, result)]
        return value != [1, 0] if condition else value == [1]

    atoms = sorted(set(re.findall(r"\w+", " ".join([*given, claim]))))
    worlds = [
        dict(zip(atoms, row, strict=True)) for row in itertools.product((0, 1), repeat=len(atoms))
    ]
    return all(holds(claim, w) for w in worlds if all(holds(formula, w) for formula in given))


def test_generated_step_labels_agree_with_truth_tables():
    tasks = generate("logic", size=40, level=4, labelled=True)
    for task in tasks:
        known = {f"P{n}": premise for n, premise in enumerate(task.fields["premises"], start=1)}
        expected = []
        for line in task.fields["steps"]:
            label, known_now, cited = re.fullmatch(r"(S\d+): (.*) \[(.*)\]", line).groups()
            expected.append(entails([known[name] for name in cited.split(", ")], known_now))
            known[label] = known_now
        assert task.fields["step_labels"] == expected
    assert 10 < sum(all(task.fields["step_labels"]) for task in tasks) < 30


def test_generated_hypotheses_are_true_about_half_of_the_time():
    last_steps = [task.reference.splitlines()[-1] for task in generate("logic", size=200)]
    assert 80 < sum("~" in step for step in last_steps) < 120


def test_the_longest_generated_proofs_are_valid():
    for task in generate("logic", size=5, level=10):
        verdict = load_reward("logic").score(task.reference, **task.fields)
        assert (verdict.value, len(verdict.step_values)) == (1, 10)


def test_a_full_stop_may_end_a_step():
    row = {"premises": ["A", "A -> B"], "hypothesis": "B"}
    assert load_reward("logic").score("**Step 1:** B. [P1, P2]", **row).correct
