import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith import InputError, Score, load_reward
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.rewards.answers.overlap import rouge_l

# "a b c d x" against "a b c d e": the precisions are 4/5, 3/4, 2/3 and 1/2, at equal length.
BLEU = 0.2**0.25


def tagged(value):
    return f"<think>x</think><answer>```json\n{json.dumps(value)}\n```</answer>"


@pytest.mark.parametrize(
    ("response", "value"),
    [
        (tagged({"answer": ["1000.004", "Oslo"]}), 2),
        ('So {"answer": ["Oslo", 1000]}', 1),
        ('["Oslo", "1e3"]', 1),
        (tagged({"answer": ["1000.01", "Oslo"]}), 1),
        (tagged({"answer": ["1000", "oslo"]}), 1),
        ('{"answer": ["Oslo", "Oslo"]}', 0),
        ('{"answer": ["Oslo", "1000", "Bern"]}', 0),
        ('{"answer": ["Oslo", "1000"]} {"answer": ["Bern"]}', 0),
        (tagged({"answer": []}), 0),
        (tagged({"answer": ["x"] * 101}), 0),
    ],
)
def test_table_short_answers(response, value):
    for reference in (["Oslo", "1,000"], '["Oslo", 1000]'):
        assert load_reward("table").score(response, reference).value == value


def test_a_table_answer_may_be_as_long_as_its_reference():
    items = [f"row {n}" for n in range(150)]
    assert load_reward("table").score(tagged({"answer": items}), items).correct


def test_table_format_does_not_make_an_answer_correct():
    score = load_reward("table").score(tagged({"answer": ["Bern"]}), "Oslo")
    assert (score.value, score.correct) == (1, False)


def test_table_facts_and_free_text():
    fact = load_reward("table", kind="fact")
    assert fact.score(tagged({"answer": "Entailed"}), "entailed").value == 2
    assert fact.score('{"answer": ["entailed", "refuted"]}', "entailed").value == 0
    free = load_reward("table", kind="free").score(tagged({"answer": "a b c d x"}), "a b c d e")
    assert free.value == pytest.approx(1 + (BLEU + 0.8) / 2)


@given(*[st.lists(st.sampled_from("wxyz"), min_size=1, max_size=12)] * 2)
def test_rouge_l_agrees_with_the_plain_table(left, right):
    table = [[0] * (len(right) + 1) for _ in range(len(left) + 1)]
    for i, a in enumerate(left):
        for j, b in enumerate(right):
            table[i + 1][j + 1] = max(table[i][j] + (a == b), table[i][j + 1], table[i + 1][j])
    assert rouge_l(" ".join(left), " ".join(right)) == 2 * table[-1][-1] / (len(left) + len(right))


def translated(text):
    return f"<think>x</think><translate>{text}</translate>"


@pytest.mark.parametrize(
    ("response", "reference", "value"),
    [
        (translated("a b c d e"), "a b c d e", 2),
        (translated("a b c d x"), "a b c d e", 1 + BLEU),
        (translated("a b c d"), "a b c d e", 1 + math.exp(1 - 5 / 4)),
        (translated("我爱北京人"), "我爱北京市", 1 + BLEU),
        (translated("あいうえか"), "あいうえお", 1 + BLEU),
        (translated(" "), "a", -1),
        (translated("..."), "a", -1),
        ("a", "a", -3),
        (translated("a") + "<translate>b</translate>", "a", -3),
    ],
)
def test_translation(response, reference, value):
    score = load_reward("translation").score(response, reference)
    assert (score.value, score.correct) == (pytest.approx(value), value == 2)


def test_translation_without_tags():
    assert load_reward("translation", tags=[]).score("<think>x</think>Hallo", "Hallo").value == 2


class Metric(PointwiseReward):
    columns = frozenset({"prompt"})

    def judge(self, task, rollout):
        return Score.of(0.7) if rollout.text == "a b c d x" else Score.error("no such text")


def test_translation_adds_a_learned_metric():
    mix = load_reward("translation", semantic=Metric())
    assert mix.score(translated("a b c d x"), "a b c d e").value == pytest.approx(1.7 + BLEU)
    assert mix.score(translated("other"), "a").status == "error"
    assert mix.score("malformed", "a").value == -3
    alone = load_reward("translation", semantic=Metric(), lexical=False)
    assert (alone.score(translated("a b c d x")).value, alone.columns) == (1.7, {"prompt"})
    with pytest.raises(InputError, match=r"reward\.semantic"):
        load_reward("translation", lexical=False)


LEFT, RIGHT, AWAY = [0, 0, 10, 10], [20, 0, 30, 10], [50, 50, 60, 60]
NEAR_LEFT = [0, 0, 10, 8]  # IoU 0.8


def scored(*boxes):
    return [{"Position": corners, "Confidence": confidence} for corners, confidence in boxes]


@pytest.mark.parametrize(
    ("boxes", "iou", "confidence"),
    [
        (scored((LEFT, 1), (RIGHT, 1)), 1, 1),
        (scored((NEAR_LEFT, 0.9)), 0.4, 0.9),
        (scored((NEAR_LEFT, 0.9), (NEAR_LEFT, 0.9)), 0.4, 0.9),
        # The more confident box takes the match, though the other fits better.
        (scored((LEFT, 0.6), (NEAR_LEFT, 0.9), (AWAY, 0.2)), 0.8 / 3, (-0.6 + 0.9 - 0.2) / 3),
        (scored((AWAY, 0)), 0, 0),
        (scored((NEAR_LEFT, 0.2), (AWAY, 0)), 0.4, 0.1),
        (scored((NEAR_LEFT, 0.2), (AWAY, 1)), 0.4, 0),
        (scored(([0, 0, 10, 5], 1)), 0, 0),
        (scored(([10, 10, 0, 0], 1)), 0, 0),
        (scored((LEFT, 100)), 0, 0),
        (scored((AWAY, -5)), 0, 0),
        (scored(([0, 0, math.inf, 10], 1)), 0, 0),
        ([], 0, 0),
    ],
)
def test_box_iou(boxes, iou, confidence):
    score = load_reward("box-iou").score(tagged(boxes), [LEFT, RIGHT])
    assert (score.value, score.correct) == (pytest.approx(iou + confidence + 1), iou == 1)


def test_boxes_in_python_quotes():
    text = f"<answer>{scored((LEFT, 1))}</answer>"
    assert load_reward("box-iou").score(text, text).value == 2


def labelled(*boxes):
    return [{"bbox_2d": corners, "label": label} for corners, label in boxes]


@pytest.mark.parametrize(
    ("boxes", "value"),
    [
        (labelled((RIGHT, "Cat"), (LEFT, "cat")), 1),
        # Precision is 1 at the 51 recalls up to a half, for the 7 thresholds up to 0.8.
        (labelled((NEAR_LEFT, "cat")), 0.7 * 51 / 101),
        (labelled((AWAY, "cat"), (LEFT, "cat"), (RIGHT, "cat")), 2 / 3 * 2 / 3),
        (labelled((LEFT, "cat"), (RIGHT, "cat"), (LEFT, "dog"), (RIGHT, "dog")), 0.5),
        (labelled((LEFT, "dog")), 0),
        ([], 0),
    ],
)
def test_box_map(boxes, value):
    reference = labelled((LEFT, "cat"), (RIGHT, "cat"))
    assert load_reward("box-map").score(tagged(boxes), reference).value == pytest.approx(value)


def test_box_map_on_an_empty_image():
    responses = [tagged([]), "<answer>None</answer>", tagged([LEFT]), "[]", "<answer></answer>"]
    assert [load_reward("box-map").score(text, []).value for text in responses] == [1, 1, 0, 0, 0]
    for malformed in ("a cat at (1,2),(30,40)", '[{"bbox_2d": [1, 2, 30, 40]}, "cat"]'):
        assert load_reward("box-map").score(f"<answer>{malformed}</answer>", []).value == 0
