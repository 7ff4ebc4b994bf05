"""A fingerprint changes with what decides the results, and with nothing else."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from rewardsmith import InputError, load_reward
from rewardsmith.runs import digests
from rewardsmith.runs.fingerprints import Fingerprint

REWARD = "import helpers\n\ndef grade(response):\n    return helpers.scale * len(response)\n"
SETTINGS = {
    "model": {"name": "adapter"},
    "reward": {"name": "sum", "rewards": ["my.py:grade", {"name": "rm"}], "rubric": "rubric.txt"},
    "tools": [{"name": "kit.tools:ask"}],
    "stages": {"first": {"kind": "stage.py:make", "data": "rows.jsonl"}},
    "data": {"name": "rows.jsonl"},
}
FILES = {
    "my.py": REWARD,
    "helpers.py": "scale = 1\n",
    "kit/__init__.py": "",
    "kit/tools.py": "from . import deep\n",
    "kit/deep.py": "",
    "stage.py": "",
    "unused.py": "",
    "rubric.txt": "Be brief.",
    "rows.jsonl": "",
    "adapter/adapter_config.json": '{"base_model_name_or_path": "base"}',
    "adapter/adapter_model.safetensors": "1",
    "base/config.json": "{}",
    "base/model.safetensors": "2",
    "base/README.md": "",
    "rm/reward_model.json": "{}",
    "rm/heads.safetensors": "3",
    "rm/backbone/config.json": "{}",
    "rm/backbone/model.safetensors": "4",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path / "project")


def defined(source):
    exec(source, scope := {"__name__": "__main__"})
    return scope["reward"]


def changes(before, after):
    begun = Fingerprint({}, {"reward": before}).record()
    return Fingerprint({}, {"reward": after}).changes(begun)


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ("my.py", ["my.py (reward.rewards.0)"]),
        ("helpers.py", ["helpers.py (reward.rewards.0)"]),
        ("kit/deep.py", ["deep.py (tools.0)"]),
        ("stage.py", ["stage.py (stages.first.kind)"]),
        ("rubric.txt", ["rubric.txt (reward.rubric)"]),
        ("adapter/adapter_model.safetensors", ["the weights (model)"]),
        ("base/model.safetensors", ["the weights of the base (model)"]),
        ("rm/heads.safetensors", ["the weights (reward.rewards.1)"]),
        ("rm/backbone/model.safetensors", ["the weights of the backbone (reward.rewards.1)"]),
        ("unused.py", []),
        ("base/README.md", []),
        ("rows.jsonl", []),
    ],
)
def test_an_edited_file_is_named(file, named):
    begun = Fingerprint(SETTINGS, {}).record()
    Path(file).write_text(FILES[file] + "\nedited = True\n")
    assert Fingerprint(SETTINGS, {}).changes(begun) == named


def test_comments_layout_and_a_move_change_nothing(tmp_path, monkeypatch):
    begun = Fingerprint(SETTINGS, {}).record()
    Path("my.py").write_text("# A remark.\n" + REWARD.replace(" * ", "*"))
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "moved"))
    assert Fingerprint(SETTINGS, {}).record() == begun


def test_a_change_is_refused_unless_it_is_meant():
    begun = Fingerprint(SETTINGS, {}).record()
    Path("helpers.py").write_text("scale = 2\n")
    now = Fingerprint(SETTINGS, {})
    with pytest.raises(InputError, match=r"helpers\.py .* --accept-changes"):
        now.check(begun, accept_changes=False)
    assert "helpers.py" in now.check(begun, accept_changes=True)
    assert now.check(None, accept_changes=False) == ""


def test_an_edit_during_the_job_is_found_but_its_own_log_is_not():
    Path("calls.log").write_text("")
    settings = {"reward": {"name": "my.py:grade", "rubric": "rubric.txt", "log": "calls.log"}}
    running = Fingerprint(settings, {})
    Path("calls.log").write_text("called")
    running.record()
    Path("rubric.txt").write_text("Be long.")
    Path("helpers.py").write_text("scale = 2\n")
    found = Fingerprint(settings, {}).changes(running.record())
    assert found == ["helpers.py (reward)", "rubric.txt (reward.rubric)"]


def test_large_weights_are_sampled_down_to_their_smallest_tensor(monkeypatch):
    size, path = 2**30, Path("base/model.safetensors")
    spans = {"big": [0, size // 3], "norm": [size // 3, size // 3 + 8]}
    header = json.dumps({k: {"dtype": "F32", "data_offsets": v} for k, v in spans.items()}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, size)
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *where: read.append(where[1]) or pread(*where))
    before = digests.file_digest(path)
    assert 0 < sum(read) < size / 200
    with path.open("r+b") as file:
        file.seek(8 + len(header) + size // 3)
        file.write(b"\1")
    assert digests.file_digest(path) != before


GIVEN = """
import functools, re
LIMIT, WEIGHTS, NUMBER, API_KEY = 10, {"a": 1}, re.compile("[0-9]"), "old-key-1"

def helper(text):
    return len(text) / LIMIT

class Grader:
    bonus = 3
    def __init__(self, scale):
        self.scale = scale
    def grade(self, text):
        return self.scale * helper(text) + self.bonus

def make(shift):
    grader = Grader(0.5)
    @functools.cache
    def inner(response, power=2, floor=0):
        assert API_KEY and response not in {"x", "y", "z"}
        return grader.grade(response) ** power + shift + WEIGHTS["a"] + len(NUMBER.findall(""))
    return functools.partial(inner, floor=7)

reward = make(100)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 10,", "= 11,"),
        ('"a": 1', '"a": 2'),
        ("[0-9]", "[1-9]"),
        ("/ LIMIT", "* LIMIT"),
        ("bonus = 3", "bonus = 4"),
        ("+ self.bonus", "- self.bonus"),
        ("0.5", "0.6"),
        ("power=2", "power=3"),
        ("floor=7", "floor=8"),
        ("make(100)", "make(101)"),
    ],
)
def test_a_function_changes_with_all_that_it_reads(old, new):
    assert changes(defined(GIVEN), defined(GIVEN.replace(old, new)))


def test_a_class_of_a_script_counts_when_an_installed_program_runs_the_script(monkeypatch):
    launcher = ModuleType("__main__")
    launcher.__file__ = pytest.__file__
    monkeypatch.setitem(sys.modules, "__main__", launcher)
    assert changes(defined(GIVEN), defined(GIVEN.replace("bonus = 3", "bonus = 4")))


def test_a_function_may_move_and_its_key_may_change():
    moved = "\n\nunrelated = 1\n" + GIVEN.replace("old-key-1", "new-key-2")
    assert changes(defined(GIVEN), defined(moved)) == []


def test_a_function_is_the_same_in_another_process():
    script = "from rewardsmith.runs.fingerprints import Fingerprint\n"
    script += "print(Fingerprint({}, {'reward': reward}).record())"
    command, env = [sys.executable, "-c", GIVEN + script], os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str(Fingerprint({}, {"reward": defined(GIVEN)}).record())


def test_what_a_function_counts_as_it_works_is_no_change():
    reward = defined("seen = {'n': 0}\ndef reward(response):\n    seen['n'] += 1")
    running = Fingerprint({}, {"reward": reward})
    reward("")
    begun = running.record()
    reward("")
    assert Fingerprint({}, {"reward": reward}).changes(begun) == []


def test_a_loaded_reward_changes_with_its_options_and_its_function():
    assert changes(load_reward("regex", pattern="a"), load_reward("regex", pattern="b"))
    assert not changes(load_reward("regex", pattern="a"), load_reward("regex", pattern="a"))
    source = "def reward(response): return 1.0"
    one, two = (load_reward(defined(source.replace("1", digit))) for digit in "12")
    assert changes(one, two)
    assert not changes(one, load_reward(defined("\n" + source), workers=1))
