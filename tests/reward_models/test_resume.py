"""A fit that is stopped and resumed gives just what an uninterrupted one does."""

import json
from dataclasses import replace

import pytest

import rewardsmith
from rewardsmith import InputError, Score
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.models.optimizer import Optimizer
from rewardsmith.reward_models import material
from rewardsmith.rollouts.sampling import GroupSampler
from tests.reward_models.cases import PAIRS

PROMPTS = [{"prompt": f"{n}+1=?"} for n in range(6)]
SHORT = {"epochs": 2, "batch_size": 4, "sampling": {"max_new_tokens": 4}, "checkpoint_minutes": 0}


class Calls:
    """Counts the calls of a method, and interrupts the one numbered `stop_at`."""

    def __init__(self, monkeypatch, owner, name):
        self.count, self.stop_at, original = 0, None, getattr(owner, name)

        def counted(*arguments, **keywords):
            self.count += 1
            if self.count == self.stop_at:
                raise KeyboardInterrupt
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    def restart(self, stop_at=None):
        self.count, self.stop_at = 0, stop_at


class Counting(PointwiseReward):
    """Its scores depend on how many responses it has seen."""

    columns, seen = frozenset(), 0

    def judge(self, task, rollout):
        self.seen += 1
        return Score.of(self.seen * 7 % 5)

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def assert_same(one, other, tmp_path):
    assert repr(replace(one, out="", seconds=0)) == repr(replace(other, out="", seconds=0))
    whole, parts = (
        {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*.safetensors")}
        for out in (tmp_path / "whole", tmp_path / "parts")
    )
    assert whole == parts and "heads.safetensors" in whole


def stopped(model, out, monkeypatch, **settings):
    Calls(monkeypatch, Optimizer, "clip").restart(stop_at=5)
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.fit(model, out=out, **SHORT | settings)


@pytest.mark.parametrize("frozen", [False, True])
def test_it_resumes_while_sampling_grading_and_training(model, tmp_path, monkeypatch, frozen):
    monkeypatch.setattr(material, "_CHUNK_RESPONSES", 16)
    monkeypatch.setattr(material, "_CHUNK_GROUPS", 2)
    settings = {"data": PROMPTS, "backbone": {"frozen": frozen}, **SHORT}
    whole = rewardsmith.fit(model, reward=Counting(), out=tmp_path / "whole", **settings)

    draws, grades = (
        Calls(monkeypatch, GroupSampler, "sample"),
        Calls(monkeypatch, Counting, "judge"),
    )
    settings |= {"out": tmp_path / "parts", "resume": True}
    for calls, stop_at in ((draws, 2), (grades, 20), (Calls(monkeypatch, Optimizer, "clip"), 4)):
        calls.restart(stop_at)
        with pytest.raises(KeyboardInterrupt):
            rewardsmith.fit(model, reward=Counting(), **settings)
    assert_same(whole, rewardsmith.fit(model, reward=Counting(), **settings), tmp_path)
    assert (draws.count, grades.count) == (3 + 1, 48 + 4)  # only what was under way is repeated


def test_only_what_was_begun_is_resumed(model, tmp_path, monkeypatch):
    out, settings = tmp_path / "rm", {**SHORT, "data": PAIRS}
    stopped(model, out, monkeypatch, data=PAIRS)
    other = [{**PAIRS[0], "rejected": "what?"}, *PAIRS[1:]]
    for change, message in [
        ({"resume": False}, "add --resume"),
        ({"resume": True, "seed": 1}, "cannot resume with seed = 1"),
        ({"resume": True, "data": other}, "the data has changed"),
    ]:
        with pytest.raises(InputError, match=message):
            rewardsmith.fit(model, out=out, **settings | change)
    smaller = {"name": str(model), "micro_batch_tokens": 64}
    result = rewardsmith.fit(smaller, out=out, resume=True, **settings)
    assert rewardsmith.fit(smaller, out=out, resume=True, **settings) == result
    assert not any(path.name in ("samples.jsonl", "checkpoints") for path in out.iterdir())


def test_the_command_stores_no_secret_and_notices_other_code(cli, model, tmp_path, monkeypatch):
    code, data, out = tmp_path / "mine.py", tmp_path / "rows.jsonl", tmp_path / "rm"
    code.write_text("def size(response, api_key=''): return sum(map(ord, response))")
    data.write_text("\n".join(map(json.dumps, PROMPTS)))
    reward = {"name": f"{code}:size", "api_key": "k3y-9f8e7d6c"}
    stopped(model, out, monkeypatch, data=data, reward=reward)
    assert not any(b"k3y-9f8e7d6c" in p.read_bytes() for p in out.rglob("*") if p.is_file())

    code.write_text("def size(response, api_key=''): return len(response)")
    flags = ["fit", "--model", model, "--data", data, "--reward", f"{code}:size", "--out", out]
    for setting in ("epochs=2", "batch_size=4", "sampling.max_new_tokens=4", "reward.api_key=new"):
        flags += ["--set", setting]
    refused = cli(*flags, "--resume")
    assert refused.code == 2 and "mine.py (reward) changed" in refused.err
    assert cli(*flags, "--resume", "--accept-changes").code == 0
