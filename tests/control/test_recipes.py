"""Every control method runs, resumes exactly, and saves a reward that loads again."""

import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

from benchmarks.control.entries import load_sections
from rewardsmith import control
from rewardsmith.control import catalog
from rewardsmith.control.api import layers_of
from rewardsmith.control.rounds import Rounds
from rewardsmith.control.settings import PATH_KEYS, stack_settings
from rewardsmith.control.spaces import take
from rewardsmith.core.recipes import CONTROL_METHODS
from rewardsmith.core.settings import flattened
from tests.control.tiny import TINY_RUN, outcome, stopped_copy

CASES = {
    method: settings
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
    for method, settings in importlib.import_module(
        f"tests.control.cases.{path.stem}"
    ).CASES.items()
}


def test_every_method_has_a_case_and_a_row_in_the_table():
    entries = [entry for section in load_sections().values() for entry in section]
    assert set(CASES) == set(CONTROL_METHODS.names()) == {entry.method for entry in entries}
    for entry in entries:
        assert entry.experiments  # which resolves its settings


def test_paths_are_stored_so_that_a_resume_finds_them_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mine", "random", "frames", "attack"):
        Path(name).mkdir()
    paths = ["labeller.examples", "demonstrations.name", "reward.rewards.a", "designer.model"]
    table = {
        "labeller": {"name": "judge", "shows": "frames"},
        "reward": {"name": "sum", "rewards": {"b": "random"}},
        "extras": [{"name": "attack", "victim": "mine"}, {"name": "styles", "players": "mine"}],
    }
    layers = layers_of(gym="duel", agent="none", **table, **dict.fromkeys(paths, "mine"))
    stored, mine = dict(flattened(stack_settings(layers).stored())), str(tmp_path / "mine")
    assert {key for key, value in stored.items() if str(value).startswith("/")} == set(paths)
    assert [[*each.values()] for each in stored["extras"]] == [["attack", mine], ["styles", mine]]

    for registry in (catalog.REWARDS, catalog.LABELLERS, catalog.WRAPPERS, catalog.EXTRAS):
        for part in map(registry.load, registry.builtins):
            options = inspect.signature(part).parameters.values()
            assert {each.name for each in options if "Path" in str(each.annotation)} <= PATH_KEYS


@pytest.mark.parametrize("method", CASES)
def test_a_method_resumes_exactly_and_its_reward_and_agent_load(method, tmp_path, monkeypatch):
    settings = {"method": method, **TINY_RUN, **CASES[method]}
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    paid, finish = [], Rounds._finish

    def finish_and_pay(rounds):
        summary, episodes = finish(rounds), rounds.run.episodes[-2:]
        paid[:] = episodes, rounds.run.reward(episodes)
        return summary

    monkeypatch.setattr(Rounds, "_finish", finish_and_pay)
    with stopped_copy(whole, stopped):
        control.train(**settings, out=whole)
    control.train(**settings, out=stopped, resume=True)
    assert outcome(stopped) == outcome(whole)

    with control.load_reward(whole, trust_code=True) as loaded:
        for again, first in zip(loaded(paid[0]), paid[1], strict=True):
            np.testing.assert_allclose(again, first, rtol=1e-5, atol=1e-6)
    if (whole / "agent").exists():
        agent = control.load_agent(whole, trust_code=True)
        assert np.isfinite(agent(take(paid[0][0].observations, 0))).all()
    kinds = {path.suffix for path in whole.rglob("*") if path.is_file()}
    assert not kinds & {".pt", ".pth", ".pkl", ".pickle", ".zip", ".bin"}
