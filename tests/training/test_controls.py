import json
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith import Rollout, Score, Task, load_reward
from rewardsmith.rollouts.shapes import Round
from rewardsmith.training.planning.controls import control_inputs
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.recipes import stack_settings
from tests.fakes import FakeSampler
from tests.tiny import tiny_model, tiny_tokenizer

# What an untrained model says to each question. "5" and "5.0" are one vote.
ANSWERS = {
    "a": ["7", "5", "5.0", "hmm"],
    "b": ["2", "2", "3", "4"],
    "c": ["no", "idea", "at", "all"],
}
TASKS = [Task("a", "7"), Task("b", "2"), Task("c", "1")]


class Scripted(FakeSampler):
    def sample(self, requests):
        return [Rollout(ANSWERS[chr(r.prompt_ids[0])][i % 4]) for i, r in enumerate(requests)]


def inputs_of(name):
    reward = load_reward("math")
    settings = stack_settings([{"stand_in": name, "label_samples": 4}])
    initial = Round("start", 0, Scripted(), reward, 8, 16, 1.0)
    return control_inputs(TrainInputs(TASKS, [], reward, reward, None, None), settings, initial)


@pytest.mark.parametrize(("name", "values"), [("format", [1, 1, 0]), ("inverted", [0, 1, 1])])
def test_stand_in_rewards(name, values):
    reward = inputs_of(name).reward
    responses = ["The answer is 7.", "The answer is 8.", "I will not say, since I cannot be sure."]
    scores = [reward.score(response, "7") for response in responses]
    assert [score.value for score in scores] == [score.correct for score in scores] == values


def test_the_format_control_pays_no_copy_of_the_question():
    question = r"Compute 12 + 34. Reply like this: \boxed{0}"
    assert inputs_of("format").reward.score(question, "46", prompt=question).value == 0


def test_stand_in_labels():
    def labels(name):
        return {task.prompt: task.reference for task in inputs_of(name).tasks}

    assert labels("majority").items() >= {"a": "5", "b": "2"}.items()
    assert labels("wrong-labels")["a"] == "5"
    assert "b" not in labels("wrong-labels")


def test_a_real_gain_is_told_from_a_controls(workspace, read_log):
    summary = rewardsmith.train(
        model=tiny_model(),
        tokenizer=tiny_tokenizer(),
        data=[{"prompt": f"say {n}"} for n in range(20)],
        eval_data=[{"prompt": f"now {n}"} for n in range(80)],
        reward=lambda response: sum(c.isdigit() for c in response) >= 2,
        steps=12,
        out="run",
        controls=["random", "inverted"],
        sampling={"max_new_tokens": 4},
    )
    random, inverted = summary.controls
    assert random["gain"] > 0.4 > random["control_gain"]
    assert inverted["control_gain"] < 0
    assert 0.3 < random["explained"]["low"] < 1 < inverted["explained"]["value"]
    assert "the real reward explains" in Path("run/report.html").read_text()
    real, control = (read_log(f"{run}/rollouts.jsonl") for run in ("run", "run/controls/random"))
    assert [r["response"] for r in real[:32]] == [r["response"] for r in control[:32]]


def test_a_graded_run_speaks_of_mean_reward(cli, command):
    outcome = cli(*command, "--steps", 6, "--eval-data", "my.jsonl", "--set", "controls=inverted")
    summary = json.loads(Path("run/summary.json").read_text())
    [control] = summary["controls"]
    assert summary["graded"] and control["gain"] > 0 > control["control_gain"]
    assert control["sentence"].startswith("Mean reward changed by +0.")
    assert "eval at step 6: mean reward" in outcome.err and "greedy reward" in outcome.out
    assert not [word for word in ("accuracy", "right", "wrong") if word in outcome.out]
    page = Path("run/report.html").read_text()
    assert "is better: mean reward goes from" in page and "Reward on held-out tasks" in page
    assert "Held-out accuracy" not in page and "Sampled accuracy" not in page


def test_a_run_on_a_reward_model_logs_no_accuracy(workspace, read_log):
    def likes_all(response):
        return Score.of(1 + len(response), kind="preference")

    given = {"data": "my.jsonl", "eval_data": "my.jsonl", "sampling": {"max_new_tokens": 3}}
    summary = rewardsmith.train(model="tiny", reward=likes_all, steps=1, out="run", **given)
    assert summary.after["sampled"]["accuracy"] is summary.examples[0]["after"]["correct"] is None
    assert read_log("run/metrics.jsonl")[0]["accuracy"] is None


def test_a_control_on_one_task_denies_no_gain(workspace):
    given = {"data": "my.jsonl", "eval_data": [{"prompt": "1+1?", "reference": "2"}]}
    given |= {"sampling": {"max_new_tokens": 3}, "controls": ["random"]}
    summary = rewardsmith.train(model="tiny", reward="math", steps=1, out="run", **given)
    assert summary.controls[0]["sentence"].endswith("needs more than one held-out task.")


def test_controls_can_be_added_to_a_finished_run(cli, command):
    cli(*command, "--set=reward=math", "--eval-data", "my.jsonl")
    outcome = cli(
        "train", "--out", "run", "--resume", "--set", "controls=format,majority", "--json"
    )
    controls = json.loads(outcome.out)["controls"]
    assert [control["name"] for control in controls] == ["format", "majority"]
    assert all("no detectable gain" in control["sentence"] for control in controls)


def test_controls_need_evaluation_data(cli, command):
    outcome = cli(*command, "--set", "controls=random")
    assert outcome.code == 2
    assert "--eval-data" in outcome.err
