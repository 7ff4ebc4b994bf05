"""Verifying while solving, and making problems, with a model whose replies are scripted."""

import itertools
import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from rewardsmith import Group, Rollout, Score, Task, load_reward
from rewardsmith.algorithms.returns import whitened_returns
from rewardsmith.core.prompts import prompt_text
from rewardsmith.pipelines.stages import synthesize
from rewardsmith.rollouts.shapes import Round
from rewardsmith.runs.folder import RunFolder
from rewardsmith.sandbox import ProgramError, Sandbox
from rewardsmith.training.hooks import Step
from rewardsmith.training.parts.selfplay.proposing import ProposeAndSolve
from rewardsmith.training.parts.selfplay.puzzles import Puzzle, SolverReward, validated
from rewardsmith.training.parts.selfplay.questions import SelfInstruct
from rewardsmith.training.parts.selfplay.rating import solve_and_rate
from rewardsmith.training.parts.selfplay.verifier import (
    CoTrainedVerifier,
    OutcomeAndSteps,
    read_check,
)
from tests.algorithms.batches import group_of, outcomes_of
from tests.fakes import FakeSampler

SQUARE = "def f(x):\n    return x * x"


class Scripted(FakeSampler):
    """Takes its replies in turn from the first list whose key is in the prompt."""

    def __init__(self, replies, opened=""):
        self.opened = opened
        self.replies = {key: itertools.cycle(texts) for key, texts in replies.items()}

    def encode(self, text):
        return self.encode_text(prompt_text(text) + self.opened)

    def written(self, prompt_ids, ids):
        opened = self.opened if self.decode(prompt_ids).endswith(self.opened) else ""
        return Rollout(self.decode(ids), (0,), ids, (True,) * len(ids), opened=opened)

    def sample(self, requests):
        prompts = (self.decode(request.prompt_ids) for request in requests)
        texts = [next(next(r for key, r in self.replies.items() if key in p)) for p in prompts]
        return [
            self.written(request.prompt_ids, self.encode_text(text))
            for request, text in zip(requests, texts, strict=True)
        ]


def round_of(replies, group_size, step=1, opened=""):
    sampler = Scripted(replies, opened)
    return Round(str(step), 0, sampler, load_reward("math"), group_size, 99, 1.0, step)


def values(group):
    return [score.value for score in group.scores]


def started(part, folder, eval_tasks=()):
    part.start(SimpleNamespace(folder=RunFolder(folder), eval_tasks=eval_tasks))
    return part


@pytest.fixture(scope="module")
def sandbox():
    return Sandbox()


def test_a_rating_must_equal_the_solutions_own_reward():
    ratings = [r"\boxed{-0.5}", r"\boxed{1}", "hmm"]
    mixed = round_of({"rate it": ratings, "": [r"\boxed{2}", r"\boxed{3}", "I am not sure."]}, 3)
    assert values(solve_and_rate([Task("q", "2")], mixed)[0]) == [1, -0.5, -1]
    all_wrong = round_of({"rate it": ratings, "": [r"\boxed{3}"]}, 3)
    *solved, rated = solve_and_rate([Task("q", "2")] * 8, all_wrong)
    assert (len(solved), rated.role, values(rated)) == (8, "verify", [1, -0.5, -1])


def test_the_verifier_marks_steps_on_the_generators_turn_and_learns_on_its_own():
    check = "<steps>+ -</steps><verdict>No</verdict>"
    part = CoTrainedVerifier()
    part.model, part._warmup_steps, part._lesson = (
        Scripted({"": [check, "<steps>+</steps>"]}),
        2,
        [],
    )
    assert [step for step in range(1, 11) if part.is_verifiers_turn(step)] == [1, 2, 6, 10]
    script, tasks = {"": ["a\n\n\\boxed{3}"]}, [Task("q", "2")]
    (marked,) = part(tasks, round_of(script, 2, step=3))
    assert [(s.step_values, s.step_ends) for s in marked.scores] == [
        ((0.5, -0.5), (3, 12)),
        ((), ()),
    ]
    assert part.observe(SimpleNamespace(sampled=[marked])) == {"solutions_marked": 1}
    solved, lesson = part(tasks, round_of(script, 2, step=6))
    assert values(lesson) == [1.8, 0]
    assert not any(any(r.trainable) for group in (solved, lesson) for r in group.rollouts)
    assert read_check("<verdict>maybe</verdict>", 1) == ((), None)


def test_the_rarer_class_of_solution_weighs_more():
    part = CoTrainedVerifier()
    part._counts = []
    lesson = [replace(group_of([1, 0]), task=Task(fields={"correct": n == 0})) for n in range(5)]
    rare, common, *_ = (group.advantages[0] for group in part.balanced(lesson))
    assert (rare, common) == pytest.approx((math.sqrt(1.25), math.sqrt(1.25) / 2), rel=1e-3)


def test_step_credit_is_normalised_over_the_group_and_fades():
    outcomes = replace(
        outcomes_of(group_of([1, 0], [2, 2])),
        step_values=torch.tensor([[0.5, 0.5], [0.5, -0.5]]),
        step_ends=torch.ones(2, 2, dtype=torch.bool),
    )
    # The steps normalise to 0.5, 0.5, 0.5 and −1.5, and the outcomes to ±0.707.
    by_step, by_outcome = torch.tensor([[1, 0.5], [-1, -1.5]]), torch.tensor([[0.707], [-0.707]])
    advantage, policy = OutcomeAndSteps(), SimpleNamespace(version=0)
    advantage.start(SimpleNamespace(policy=policy, settings=SimpleNamespace(steps=3)))
    for policy.version, alpha in enumerate([0.1, 0.01, 0.001]):
        expected = (1 - alpha) * by_outcome + alpha * by_step
        assert_close(advantage(outcomes), expected, atol=1e-4, rtol=0)


def test_roles_are_whitened_apart():
    found = whitened_returns(outcomes_of([1, 0], replace(group_of([-5, -9]), role="propose")))
    assert_close(found[:, 0], torch.tensor([1, -1, 1, -1]) / math.sqrt(2))


@pytest.mark.parametrize(
    ("program", "argument", "fault"),
    [
        ("import random\ndef f(x): return 4", "1", "imports random"),
        ("def f(x): return __import__('os').urandom(9).hex()", "1", "not deterministic"),
        ("def f(x): return 1 / x", "0", "ZeroDivisionError"),
        ("def f(x): return 10**x", "5000", "over 2000 characters"),
        ("def f(x): pass", "1", "returns nothing"),
        ("def f(x) return x", "1", "not valid Python"),
        (SQUARE, "open('x', 'w')", "not a Python literal"),
        (SQUARE, "[" * 900, "not valid Python"),
    ],
)
def test_an_invalid_puzzle_is_refused(sandbox, program, argument, fault):
    with pytest.raises(ProgramError, match=fault):
        validated("output", program, [argument], sandbox)


@pytest.mark.parametrize(
    ("kind", "answer", "expected"),
    [
        ("output", "<answer>9</answer>", 1),
        ("output", "<answer>8</answer><answer>9</answer>", -1),
        ("input", "<answer>-3</answer>", 1),
        ("input", "<answer>9</answer>", -0.5),
        ("program", "<answer>def f(n): return n ** 2</answer>", 1),
        ("program", "<answer>def f(n): return 9</answer>", -0.5),
    ],
)
def test_answers_are_judged_by_running_them(sandbox, kind, answer, expected):
    pairs = (["3", "4"], ["9", "16"]) if kind == "program" else (["3"], ["9"])
    task = Puzzle(kind, SQUARE, *pairs).task()
    assert "16" not in task.prompt
    assert SolverReward(sandbox).judge(task, Rollout(answer)).value == expected


def test_proposals_earn_by_their_difficulty_and_the_pool_survives_a_resume(tmp_path):
    proposals = [f"<program>{SQUARE}</program><input>{x}</input>" for x in (3, 3, 0, "'a'")]
    answers = ["<answer>9</answer>", *["<answer>0</answer>"] * 3]
    script = {"Write a new": [*proposals, "no"], "<input>0": answers[1:], "": answers}
    part = started(ProposeAndSolve(kinds=("output",), attempts=4), tmp_path)
    groups = part([Task()] * 5, round_of(script, 1))
    assert [values(group)[0] for group in groups[:5]] == [0.75, 0.75, -0.5, -0.5, -1]
    assert [group.task.id for group in groups[5:7]] == ["made-1", "made-2"]
    assert part.observe(Step(1, [], [], {})) == {"pool_size": 2}

    resumed = started(ProposeAndSolve(kinds=("output",)), tmp_path)
    resumed.load_state_dict(part.state_dict())
    assert resumed.problems == part.problems and resumed.holds(groups[5].task.prompt)
    assert resumed.problems[0]["origin"] == {"group": "1.propose-output/0", "examples": ["seed"]}


def test_a_question_must_be_new_and_must_train_to_join_the_pool(tmp_path):
    written = ["how many legs has a dog", "name a prime", "name a prime now", "", "what is red"]
    script = {"": [f"{question}</question>" for question in written]}
    source, seeds = started(SelfInstruct(), tmp_path), [Task("how many legs has a cat", id="s")]
    tasks = source(seeds, range(3), round_of(script, 1))
    assert [task.prompt for task in tasks] == ["name a prime", "what is red"]
    source.observe(Step(1, [], [Group(tasks[1], ())], {}))
    (row,) = RunFolder(tmp_path).problems
    assert (row["prompt"], row["origin"]) == ("what is red", {"examples": ["s"]})
    assert [task.id for task in source(seeds, range(3), round_of(script, 1, 2))] == [
        "2/1",
        "made-1",
    ]


def test_weaknesses_and_their_share_of_the_budget():
    histories = [[0, 0, 0], [0.5, 0.2], [0.1, 0.4], [0.6, 0]]
    assert [synthesize.is_weakness(each) for each in histories] == [True, True, False, False]
    big, small = [Task(source="big")] * 10, [Task(source="small")] * 2
    assert synthesize.split_budget(70, big + small, big[:2] + small[:1]) == {"big": 20, "small": 50}
    lists = [["a", "b"], ["c", "d"]] * 2
    drawn = {frozenset(synthesize.draw_concepts(lists, 2, random.Random(n))) for n in range(20)}
    assert drawn == {frozenset("ab"), frozenset("cd")}


def test_a_score_that_failed_is_never_a_lesson():
    class Broken:
        def score_groups(self, groups):
            return [[Score.error("down")] * len(group.rollouts) for group in groups]

    round = replace(round_of({"": ["1"]}, 2), reward=Broken())
    assert [group.role for group in solve_and_rate([Task("q")], round)] == [""]


def test_what_a_model_only_thinks_is_no_proposal_answer_or_verdict(tmp_path, sandbox):
    proposal = f"<program>{SQUARE}</program><input>3</input>"
    drafted = f"Maybe <input>2</input>?</think>{proposal}"
    answers = ["<answer>8</answer>? No.</think><answer>9</answer>", "So <answer>9</answer>, or"]
    script = {"Write a new": [proposal, drafted], "": answers}
    part = started(ProposeAndSolve(kinds=("output",), attempts=2), tmp_path)
    unclosed, closed, *_ = part([Task()] * 2, round_of(script, 1, opened="<think>"))
    assert (values(unclosed), values(closed)) == ([-1], [0.5])

    check = "<steps>+</steps><verdict>Yes</verdict>"
    task = Task("q", fields={"correct": True, "step_ends": (1,)})
    replies = (Rollout(text, opened="<think>") for text in (check, f"Hm.</think>{check}"))
    assert [CoTrainedVerifier()._score(task, reply).value for reply in replies] == [0, 1.8]


def test_a_question_is_written_after_the_reasoning_and_is_never_a_held_out_one(tmp_path):
    script = {"<think></think><question>": ["What is red?</question>", "name a prime</question>"]}
    system = {"role": "system", "content": "Be brief."}
    seed = Task([system, {"role": "user", "content": "how many legs has a cat"}])
    source = started(SelfInstruct(), tmp_path, [Task("what is  red\n\nBox your answer.")])
    [task] = source([seed], range(1), round_of(script, 1, opened="<think>"))
    assert task.prompt == [system, {"role": "user", "content": "name a prime"}]
