"""Epochs, stop texts, how evaluations sample, early stopping, and the members of a reward."""

import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import rewardsmith
from rewardsmith import Score
from rewardsmith.core.errors import InputError
from rewardsmith.core.sampling import Query, Request
from rewardsmith.remote.served.wire import ServedSettings, write_request
from rewardsmith.remote.vllm import sampling_fields
from rewardsmith.reward_models.outcome.familiarity import Drift
from rewardsmith.training.parts.selfplay.verifier import CoTrainedVerifier
from rewardsmith.training.watching.progress import summary_lines
from tests.tiny import tiny_policy

HELD_OUT = [{"prompt": f"Count {letter}", "reference": "1"} for letter in "ab"]


def train(**settings):
    usual = {"model": "tiny", "data": "my.jsonl", "reward": "my.py:digits", "out": "run"}
    usual |= {"sampling.max_new_tokens": 8, "sampling.group_size": 2, "monitors.audit_seconds": 0}
    return rewardsmith.train(**usual | settings)


def test_epochs_draw_each_task_so_often_and_a_resume_may_add_more(workspace, read_log):
    assert train(epochs=1.1).steps == 3  # 11 draws, 4 to a step
    assert train(epochs=2, resume=True).steps == 5
    assert set(Counter(row["prompt"] for row in read_log("run/rollouts.jsonl")).values()) == {4}
    assert train(steps=6, resume=True).steps == 6
    Path("both.toml").write_text("steps = 2\nepochs = 1")
    with pytest.raises(InputError, match="give one of them"):
        train(recipe="both.toml", out="other")


@pytest.mark.parametrize("tools", [[], ["python"]])
def test_a_stop_text_ends_responses_in_training_and_evaluation(tools, workspace, read_log):
    stops = list("aeiou,123")
    given = {"sampling.stop": stops, "sampling.max_new_tokens": 24, "eval_data": HELD_OUT}
    train(steps=1, tools=tools, **given)
    for log in ("rollouts", "eval_rollouts"):
        texts = [row["response"] for row in read_log(f"run/{log}.jsonl")]
        assert any(text[-1:] in stops for text in texts)
        assert not any(stop in text[:-2] for text in texts for stop in stops)


def test_a_model_is_evaluated_with_the_stop_texts_of_its_training(workspace):
    train(steps=1, **{"sampling.stop": ["a"]})
    short = {"data": HELD_OUT, "sampling.max_new_tokens": 2, "sampling.group_size": 1}
    assert rewardsmith.evaluate("run", **short).settings["sampling"]["stop"] == ["a"]
    given = {**short, "sampling.stop": []}
    assert not rewardsmith.evaluate("run", **given).settings["sampling"].get("stop")


def test_conversations_train_alike_whether_or_not_plain_texts_would_take_the_template(workspace):
    rows = [{"prompt": [{"role": "user", "content": "a"}], "response": "b"}]
    for chats in (True, False):
        given = {"model": {"name": "tiny", "chat_template": chats}, "data": rows, "out": str(chats)}
        rewardsmith.train(method="sft", steps=1, **given)
    assert rewardsmith.train(method="sft", steps=2, resume=True, **given).steps == 2
    for name in ("prompting.json", "rollouts.jsonl"):
        assert Path("False", name).read_text().startswith(Path("True", name).read_text())


def test_a_search_keeps_the_stop_texts_of_training_or_refuses_them(workspace):
    train(steps=1, **{"sampling.stop": list("aeiou,123")})
    short = {"reward": lambda response: len(response), "n": 4, "sampling.max_new_tokens": 48}
    stopped = rewardsmith.search("run", "Go on.", **short).response
    free = rewardsmith.search("run", "Go on.", **short, **{"sampling.stop": []}).response
    assert not set(stopped[:-2]) & set("aeiou,123") and set(free[:-2]) & set("aeiou,123")
    with pytest.raises(InputError, match=r"beam cannot run.*sampling\.stop=\[\]"):
        rewardsmith.search("run", "Go on.", **short, strategy="beam")


def test_a_search_stage_has_the_stop_texts_unless_its_strategy_refuses_them(workspace, monkeypatch):
    def search(*_, sampling, **__):
        raise InputError(f"searched with {sampling['stop']}")

    monkeypatch.setattr("rewardsmith.searching.search", search)
    for strategy, message in {"beam": "beam cannot run", "best-of-n": r"with \['a'\]"}.items():
        stage = {"kind": "search", "strategy": strategy}
        with pytest.raises(InputError, match=message):
            train(stages={"search": stage}, reward="math", **{"sampling.stop": "a"})


def test_tasks_set_aside_teach_no_second_model(workspace, monkeypatch):
    taught = []
    monkeypatch.setattr(
        CoTrainedVerifier, "learn", lambda _, groups, step: taught.append(groups) or 0
    )
    short = {"sampling.prompts_per_step": 1, "sampling.max_new_tokens": 1, "rollout.warmup": 1}
    train(method="tango", reward="math", steps=2, set_aside=0.5, **short)
    assert [len(groups) for groups in taught] == [1, 1]


def test_a_shape_that_samples_in_pieces_refuses_stop_texts(workspace):
    with pytest.raises(InputError, match=r"cannot be used with sampling\.stop"):
        train(method="treerpo", **{"sampling.stop": "a, b"})


@pytest.mark.parametrize(("top_k", "top_p"), [(3, 1.0), (8, 0.5), (10_000, 0.2)])
def test_top_k_and_top_p_keep_the_tokens_that_transformers_keeps(top_k, top_p):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    policy = tiny_policy()
    ids = policy.encode("hi")
    logits = policy.model(torch.tensor([ids])).logits[:, -1].detach()
    kept = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, logits))[0].isfinite()
    cut = [Request(ids, 1, seed=n, top_p=top_p, top_k=top_k) for n in range(300)]
    whole = [Request(ids, 1, seed=n) for n in range(50)]
    drawn = [rollout.token_ids for rollout in policy.sample(cut + whole)]
    assert {ids[0] for ids in drawn[:300]} == set(kept.nonzero()[:, 0].tolist())
    assert drawn[300:] == [rollout.token_ids for rollout in policy.sample(whole)]


def test_servers_are_told_top_k():
    assert sampling_fields(Query("hi", 4, top_k=5).request((1,)), ())["top_k"] == 5
    _, body, _ = write_request(Query("hi", 4, top_k=5), ServedSettings(), ())
    assert body["top_k"] == json.loads(body["generation_config"])["top_k"] == 5


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-3}, {"temperature": 1e-4}])
def test_evaluations_sample_as_they_are_told_and_training_does_not(cut, workspace, read_log):
    train(steps=1, eval_data=HELD_OUT, eval=cut)
    sampling = {"max_new_tokens": 8, "group_size": 2, **cut}
    rewardsmith.evaluate("tiny", data=HELD_OUT, reward="my.py:digits", sampling=sampling, out="e")
    for log in ("run/eval_rollouts.jsonl", "e/samples.jsonl"):
        rows = [row for row in read_log(log) if not row.get("step")]
        assert len({row["response"] for row in rows}) <= len(HELD_OUT) < len(rows)
    assert len({row["response"] for row in read_log("run/rollouts.jsonl")}) > 4


def test_a_comparison_notices_sides_that_were_cut_differently(workspace):
    for out, cut in {"a": {}, "b": {"top_k": 2}}.items():
        sampling = {"max_new_tokens": 4, "group_size": 2, **cut}
        rewardsmith.evaluate("tiny", data=HELD_OUT, sampling=sampling, out=out)
    assert "top_k is 0 in A and 2 in B" in rewardsmith.compare("a", "b").warnings[0]


def scripted(completions, trainer_state, **columns):
    """Held-out scores that peak after step 2. After step n, `global_step` is still n - 1."""
    return [[0.1, 0.7, 0.7, 0.2, 0.9, 0.9][trainer_state.global_step]] * len(completions)


def interrupt_at(step):
    def callback(metrics):
        if metrics["step"] == step:
            raise KeyboardInterrupt

    return callback


def test_a_run_stops_early_ends_with_its_best_and_says_how_it_was_chosen(workspace, read_log):
    given = {
        "eval_data": HELD_OUT,
        "grader": rewardsmith.load_reward(scripted, in_process=True),
        "steps": 6,
    }
    given |= {"eval": {"every": 1, "patience": 2}, "checkpoint.every": 0}
    summary = train(**given)
    assert (summary.steps, summary.best_step, summary.stopped_by) == (4, 2, None)
    assert summary.after["sampled"]["reward"] == 0.7
    assert {path.name for path in Path("run/checkpoints").iterdir()} == {
        "step-000002",
        "step-000004",
    }
    train(steps=2, out="two")
    expected = load_file("two/model/model.safetensors")
    assert_close(load_file("run/model/model.safetensors"), expected, atol=0, rtol=0)

    said = "chosen as the best of 4 checkpoints"
    assert said in "\n".join(summary_lines(summary)) and "stopped early" in "".join(
        summary_lines(summary)
    )
    assert said in Path("run/report.html").read_text()
    assert said in rewardsmith.compare("run").warnings[0]
    short = {"sampling": {"max_new_tokens": 2, "group_size": 1}}
    assert said in rewardsmith.compare("run", data=HELD_OUT, **short).warnings[0]
    assert not rewardsmith.compare("run", data="my.jsonl", **short).warnings

    with pytest.raises(KeyboardInterrupt):
        train(**given, out="parts", callback=interrupt_at(3))
    for _ in range(2):  # and once more when it is finished
        resumed = train(**given, out="parts", resume=True)
        assert (resumed.steps, resumed.after, resumed.caveat) == (4, summary.after, summary.caveat)
    assert_close(load_file("parts/model/model.safetensors"), expected, atol=0, rtol=0)


def test_keeping_the_best_does_not_stop_a_run_and_needs_held_out_tasks(workspace):
    given = {
        "grader": rewardsmith.load_reward(scripted, in_process=True),
        "steps": 4,
        "eval": {"every": 3, "keep_best": True},
    }
    with pytest.raises(InputError, match="give --eval-data"):
        train(**given)
    summary = train(**given, eval_data=HELD_OUT)
    assert (summary.steps, summary.best_step, summary.stopped_early) == (4, 3, None)


def test_each_member_of_a_reward_has_its_own_curve(workspace, read_log):
    def length(response):
        return len(response)

    def never(response):
        return 0.0

    reward = {"name": [length, never], "weights": [0.5, 1.0]}
    train(steps=2, reward=reward, eval_data=HELD_OUT, shaping=["dither"])
    for row in read_log("run/metrics.jsonl"):
        assert row["rewards/length"] == pytest.approx(2 * row["unshaped_reward"])
        assert row["rewards/never"] == 0
    assert "rewards/length" in read_log("run/evaluations.jsonl")[0]["greedy"]
    assert "Reward: length" in Path("run/report.html").read_text()


@pytest.mark.parametrize("distance", [0.5, 2.0])
def test_input_that_is_far_from_a_reward_models_data_is_a_finding(distance, workspace, read_log):
    def model(response):
        score = Score.of(len(response), parts={"distance": distance})
        return Drift(energy_limit=9).watch([score])[0]

    train(steps=5, reward=[model, "my.py:digits"])
    is_found = "unfamiliar-input" in [row["monitor"] for row in read_log("run/findings.jsonl")]
    is_shown = "far from the reward model" in Path("run/report.html").read_text()
    assert is_found == is_shown == (distance > 1)
