"""Functions written for each trainer get what that trainer would have passed."""

import asyncio
import re

import numpy as np
import pytest

from rewardsmith import Group, InputError, Rollout, Score, Task, load_reward

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]


def local(function, **options):
    return load_reward(function, in_process=True, **options)


def group(*texts, prompt="2+2?", reference="4", **fields):
    return Group(Task(prompt, reference, fields=fields), tuple(map(Rollout, texts)))


def values(reward, *groups):
    return [[score.value for score in row] for row in reward.score_groups(groups)]


def simple(response, reference):
    return response == reference


async def simple_async(response, reference):
    await asyncio.sleep(0)
    return response == reference


def positional_only(response, reference, /):
    return response == reference


def trl_text(completions, ground_truth, **kwargs):
    return [float(c.strip() == truth) for c, truth in zip(completions, ground_truth, strict=True)]


def trl_regex(completions, **kwargs):
    return [float(bool(re.fullmatch("4", completion))) for completion in completions]


async def trl_chat(prompts, completions, solution, log_metric, **kwargs):
    log_metric("seen", len(prompts))
    return [float(c[0]["content"] == s) for c, s in zip(completions, solution, strict=True)]


def verl(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": float(solution_str == ground_truth), "pred": solution_str}


def verl_batch(data_sources, solution_strs, ground_truths, extra_infos):
    return np.array(solution_strs) == np.array(ground_truths)


def openrlhf(queries, questions, answers):
    rows = zip(queries, questions, answers, strict=True)
    return {"rewards": np.array([float(q.removeprefix(p) == a) for q, p, a in rows])}


async def verifiers(parser, completion, answer, **kwargs):
    return float(parser.parse_answer(completion) == answer)


def verifiers_group(completions, answers):
    return [c[-1]["content"] == a for c, a in zip(completions, answers, strict=True)]


@pytest.mark.parametrize("prompt", ["2+2?", CHAT], ids=["text", "chat"])
@pytest.mark.parametrize(
    "function",
    [
        simple,
        simple_async,
        positional_only,
        lambda a, b: a == b,
        lambda gold, prediction: gold == prediction,
        lambda **row: row["response"] == row["reference"],
        trl_text,
        trl_regex,
        trl_chat,
        verl,
        verl_batch,
        openrlhf,
        verifiers,
        verifiers_group,
    ],
)
def test_each_convention_is_recognised(function, prompt):
    groups = [group("4", "5", "", prompt=prompt), group(), group("3", "4", prompt=prompt)]
    assert values(local(function), *groups) == [[1, 0, 0], [], [0, 1]]


def test_trl_gets_aligned_columns_and_token_ids():
    calls = []

    def record(completions, **kwargs):
        calls.append({"completions": completions, **kwargs})
        return [0] * len(completions)

    rollout = Rollout("a", token_ids=(7, 8), policy_version=5)
    first = Group(Task(CHAT, "4", fields={"level": 1}), (rollout,))
    local(record).score_groups([first, group("b", prompt=CHAT, level=2)])
    [call] = calls
    assert call["completions"] == [[{"role": "assistant", "content": text}] for text in "ab"]
    assert call["prompts"] == [CHAT, CHAT]
    assert call["completion_ids"] == [[7, 8], []]
    assert call["level"] == [1, 2]
    assert call["trainer_state"].global_step == 5


def test_verl_gets_its_four_keywords_and_options():
    calls = []
    reward = local(lambda solution_str, **kwargs: calls.append(kwargs) or 0, strict=True)
    reward.score("x", "4", data_source="gsm8k", extra_info={"index": 3}, ability="math")
    expected = {"data_source": "gsm8k", "ground_truth": "4", "extra_info": {"index": 3}}
    assert calls == [{**expected, "strict": True}]


def test_a_group_function_sees_one_whole_group_at_a_time():
    reward = local(lambda completions, states: [len(states)] * len(completions))
    assert values(reward, group("a", "b", "c"), group("d")) == [[3, 3, 3], [1]]
    assert reward.is_relative  # or `score` would give it a file's rows one at a time


def test_the_convention_and_the_form_can_be_named():
    def hidden(**kwargs):
        return [isinstance(completion, list) for completion in kwargs["completions"]]

    assert values(local(hidden, convention="trl"), group("a")) == [[0]]
    assert values(local(hidden, convention="trl", messages=True), group("a")) == [[1]]


def test_required_columns_are_declared_and_their_absence_is_unscorable():
    def reward_for(response, prompt, keyword, weight=2, scale=1):
        return weight * scale * (keyword in response)

    reward = local(reward_for, scale=3)
    assert reward.columns == {"prompt", "keyword"}
    assert reward.score("a cat", prompt="?", keyword="cat").value == 6
    assert reward.score("a cat", prompt="?", keyword="cat", weight=1, scale=100).value == 3
    lacking = reward.score("a cat", prompt="?")
    assert lacking.status == "unscorable"
    assert "'keyword'" in lacking.reason


def test_a_row_that_lacks_a_column_stays_out_of_a_batch():
    assert values(local(trl_text), group("4", reference=None), group("4")) == [[None], [1]]


def test_a_column_of_the_same_name_beats_the_reference():
    reward = local(lambda response, solution: response == solution)
    assert values(reward, group("4"), group("4", solution="Add them.")) == [[1], [0]]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (True, Score.of(1)),
        (np.float32(0.5), Score.of(0.5)),
        (Score.of(0.2, correct=True), Score.of(0.2, correct=True)),
        (
            {"score": -1, "acc": True, "pred": 7, "format": 1, "note": "x", "bad": float("nan")},
            Score.of(-1, correct=True, answer="7", parts={"acc": 1, "format": 1}),
        ),
        (Score.of(1, parts={"kept": 2, "note": "x"}), Score.of(1, parts={"kept": 2})),
        ({"value": 0, "reason": "off by one"}, Score.of(0, reason="off by one")),
    ],
)
def test_results_become_scores(result, expected):
    assert local(lambda response: result).score("x") == expected


@pytest.mark.parametrize(
    ("result", "status", "cause"),
    [
        (None, "unscorable", "None"),
        ({"score": None, "reason": "no gold"}, "unscorable", "no gold"),
        (float("nan"), "error", "nan"),
        (float("inf"), "error", "inf"),
        (10**400, "error", "OverflowError"),
        (Score(float("nan"), False), "error", "nan"),
        ("1.0", "error", "not a number"),
        ([1.0], "error", "not a number"),
        ({"points": 1}, "error", "points"),
    ],
)
def test_other_results_have_no_value(result, status, cause):
    def odd(response):
        return result

    score = local(odd).score("x")
    assert (score.value, score.status) == (None, status)
    assert "odd" in score.reason
    assert cause in score.reason


def test_a_list_of_the_wrong_length_is_an_error():
    [[score]] = local(lambda completions: [1, 1]).score_groups([group("a")])
    assert score.status == "error"
    assert "length 1" in score.reason


def test_an_exception_in_a_batch_costs_one_row_and_the_rest_keep_their_group():
    def share(completions):
        numbers = [int(completion) for completion in completions]
        return [number / sum(numbers) for number in numbers]

    assert values(local(share), group("1", "x", "3")) == [[0.25, None, 0.75]]


def test_async_rows_run_together_even_inside_a_running_loop():
    barrier = asyncio.Barrier(3)

    async def meet(response):
        await asyncio.wait_for(barrier.wait(), 30)
        return 1

    async def notebook():
        return values(local(meet), group("a", "b", "c"))

    assert asyncio.run(notebook()) == [[1, 1, 1]]


def test_an_async_exit_leaves_the_loop_running():
    async def leave(response):
        raise SystemExit(2) if response == "leave" else ValueError("no")

    reward = local(leave)
    assert "SystemExit" in reward.score("leave").reason
    assert "ValueError: no" in reward.score("stay").reason


def test_a_function_that_cannot_see_the_response_is_refused():
    with pytest.raises(InputError, match="takes no response"):
        local(lambda prompt, reference: 1)
