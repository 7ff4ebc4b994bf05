"""Rewards and selectors that go by votes, against numbers worked out independently."""

import math
from dataclasses import replace

import pytest

from rewardsmith import load_reward
from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.reward import score_all
from rewardsmith.rewards.consensus.voting import semantic_entropy, votes_among, winner
from rewardsmith.rollouts.paraphrases import paraphrased
from rewardsmith.rollouts.shapes import Round
from rewardsmith.training.parts.selectors import entropy_band
from tests.unlabelled.scripted import Scripted


def group(*answers, **fields):
    texts = (rf"\boxed{{{answer}}}" if answer else "I give up" for answer in answers)
    return Group(Task("?"), tuple(map(Rollout, texts)), **fields)


def values(reward, *groups, **options):
    return [[s.value for s in row] for row in load_reward(reward, **options).score_groups(groups)]


def test_votes_go_by_equivalence_and_ties_to_the_first():
    votes = votes_among([None, "3", "1/2", "0.5", "3.0", None, None])
    assert votes == [None, 1, 2, 2, 1, None, None] and winner(votes) == 1
    assert votes_among(["1", "1"], kinds=[True, False]) == [0, 1]
    assert winner([None]) is None


def test_majority_leaves_the_silent_out_of_the_share():
    split = group("3", "1/2", "0.5", None, None, None)
    assert values("majority", split, min_share=0.6) == [[0, 1, 1, 0, 0, 0]]
    assert values("majority", split, min_share=0.7) == [[0] * 6]
    assert values("majority", group(None, None), group("1")) == [[0, 0], [None]]


def test_each_wording_is_judged_by_the_other():
    one, other = group("1", "1", "2", id="a", link="b"), group("2", "2.0", "1", id="b", link="a")
    assert values("cross-majority", one, other) == [[0, 0, 1], [0, 0, 1]]
    assert values("cross-majority", one) == [[None] * 3]


def test_agreement_and_its_entropy_band():
    mixed = group("1/2", "0.5", "3", None)
    assert values("agreement", mixed) == [[0.5, 0.5, 0.25, 0]]
    assert semantic_entropy(["1/2", "0.5", "3", None]) == pytest.approx(1.5 * math.log(2))
    groups = score_all(load_reward("agreement"), [group(*"111"), mixed, group("1", None, None)])
    assert entropy_band(groups) == [groups[1]]
    assert entropy_band(groups, high=0.75) == []
    assert entropy_band(score_all(load_reward("random"), [mixed]))  # it names no answers


def test_a_missing_paraphrase_is_written_and_the_groups_are_linked():
    model = Scripted()
    chat = [{"role": "system", "content": "S"}, {"role": "user", "content": "Q", "name": "Al"}]
    tasks = [Task(chat, fields={"paraphrase": "given"}), Task("Q")]
    round = Round("1", 0, model, load_reward("random"), 2, 4, 1.0)
    groups = paraphrased(tasks, replace(round, models={"reference": model}))
    assert [g.task.question for g in groups] == ["Q", "given", "Q", "reply"]
    assert groups[1].task.prompt[0] == chat[0]
    assert [g.link for g in groups] == [groups[i].id for i in (1, 0, 3, 2)]
    assert [g.role for g in groups] == ["", "paraphrase"] * 2


@pytest.mark.parametrize("name", ["majority", "agreement"])
def test_reasoning_that_the_prompt_opened_casts_no_vote(name):
    texts = (r"Maybe \boxed{3}", r"Maybe \boxed{3}", r"Hm.</think>\boxed{4}")
    group = Group(Task("User: 2 + 2?\nAssistant: <think>"), tuple(map(Rollout, texts)))
    [scores] = load_reward(name).score_groups([group])
    assert [bool(score.value) for score in scores] == [False, False, True]


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("{question}\nIt is \\boxed{{46}}", "46"),
        ("{question}", None),
        ("I begin with step 1\nHow many are 12 and 34 together?\n\\boxed{{46}}", "46"),
        ("Let me see\nQuestion: A train goes 60 km in 2 hours. Its speed?\nAnswer: 30", None),
    ],
)
def test_a_vote_tells_the_question_from_the_answer_as_math_does(response, answer):
    question = r"Tom has 12 apples and buys 34. Give the sum as in \boxed{7}."
    for name in ("answered", "math"):
        score = load_reward(name).score(response.format(question=question), "46", prompt=question)
        assert score.answer == answer
