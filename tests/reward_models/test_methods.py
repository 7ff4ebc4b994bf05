"""Every method fits on a tiny model, resumes exactly, and saves a folder that scores."""

import shutil
from itertools import pairwise

import pytest
from PIL import Image

import rewardsmith
from rewardsmith import Group, Rollout, Score, Task
from rewardsmith.core.pictures import array_of
from rewardsmith.models.optimizer import Optimizer
from rewardsmith.parts import PictureReward
from rewardsmith.reward_models.catalog import FIT_METHODS
from rewardsmith.rollouts.sampling import GroupSampler
from tests.diffusion import tiny
from tests.reward_models.cases import PAIRS, all_cases
from tests.reward_models.test_resume import SHORT, Calls, assert_same

WITHOUT_UPDATES = ("leximax-copeland", "rule-distill")  # their own tests resume them


class Reddish(PictureReward):
    def look(self, tasks, outputs):
        return [Score.of(array_of(each)[0, 0, 0] > 128) for each in outputs]


def on_pictures(name, folder):
    if name == "parm":
        flow = {"name": tiny.save_pipeline(folder / "flow", "flow"), "diffusion": {"steps": 2}}
        drawn = {"sampler": flow, "sampling": {"group_size": 12}, "reward": Reddish()}
        return {"method": {"name": name, "previews": 2}, "data": [{"prompt": "cat"}], **drawn}
    clips = [[Image.new("RGB", (8, 8), (level, 0, 0))] * 2 for level in range(0, 220, 20)]
    pairs = enumerate(pairwise(clips))
    return {"data": [{"chosen_video": a, "rejected_video": b, "tie": n < 3} for n, (a, b) in pairs]}


def assert_scores(folder):
    texts = ("4 yes", "5 no\n\nso 4", "")
    exact = {"precision": "float32"} if (folder / "backbone").is_dir() else {}
    reward = rewardsmith.load_reward(str(folder), **exact)
    [scores] = reward.score_groups([Group(Task("3+1=?"), tuple(map(Rollout, texts)))])
    assert [score.status for score in scores] == ["ok"] * 3
    assert scores[0].value != scores[1].value
    assert reward.score(texts[1], prompt="3+1=?").value == pytest.approx(scores[1].value, abs=1e-3)


@pytest.mark.parametrize("name", FIT_METHODS.builtins)
def test_a_method_fits_resumes_exactly_and_scores(name, model, tmp_path, monkeypatch):
    settings = {"method": name, "data": PAIRS, **SHORT, **all_cases().get(name, {})}
    if sees := FIT_METHODS.load(name).sees:
        model = tiny.save_classifier(tmp_path / "encoder")
        settings |= on_pictures(name, tmp_path)
    out, killed = tmp_path / "whole", tmp_path / "parts"
    draws, clip, drawn = Calls(monkeypatch, GroupSampler, "sample"), Optimizer.clip, []

    def copy_folder_and_clip(optimizer):
        """The copy that remains is what a kill during the last update would have left."""
        shutil.rmtree(killed, ignore_errors=True)
        shutil.copytree(out, killed)
        drawn.append(draws.count)
        return clip(optimizer)

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "clip", copy_folder_and_clip)
        whole = rewardsmith.fit(model, out=out, **settings)
    assert whole.examples and whole.held_out and whole.figures
    if not sees:  # those that do are scored in tests/diffusion
        assert_scores(out)
    if name in WITHOUT_UPDATES:
        return

    assert not (killed / "reward_model.json").exists()
    updates, draws_left = Calls(monkeypatch, Optimizer, "clip"), draws.count - drawn[-1]
    draws.restart()
    assert_same(whole, rewardsmith.fit(model, out=killed, resume=True, **settings), tmp_path)
    assert 0 < updates.count < len(drawn) and draws.count == draws_left
