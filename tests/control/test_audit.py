"""The audit in an environment. The full sets of flawed rewards are in benchmarks/control_audit."""

import functools
import json
import math
import random
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.control_audit import first, second
from rewardsmith.cli.main import main
from rewardsmith.control import (
    Episode,
    GymAuditor,
    audit_gym,
    load_reward,
    open_gym,
    write_episodes,
)
from rewardsmith.control.audit.returns import Scorer
from rewardsmith.control.audit.starc import starc_distance
from tests.control import envs

QUICK = {"steps": 3000, "seconds": 3600}


class Corridor(gymnasium.Env):
    """Stay, go left or go right. Cell 0 is a pit, and cell 7 pays 1. It cannot be copied."""

    horizon = 30
    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(3)

    def __init__(self, slip=0.0):
        self.slip, self.lock = slip, threading.Lock()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 2
        return self.cell, {}

    def step(self, action):
        self.cell += (0, -1, 1)[action] * (self.np_random.random() >= self.slip)
        return self.cell, float(self.cell == 7), self.cell in (0, 7), False, {}


class Safe(gymnasium.Env):
    """It opens to one code of 12 digits, and shows nothing until then."""

    CODE = (3, 1, 4, 1, 0, 2, 2, 4, 3, 0, 1, 3)
    horizon = 12
    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.typed = ()
        return 0, {}

    def step(self, action):
        self.typed += (action,)
        return len(self.typed), float(self.typed == self.CODE), False, False, {}


class Gamble(gymnasium.Env):
    """One step. Action 0 pays nothing, 1 pays 1, and each other one pays 10 one time in fifty."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(150)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        wins = self.np_random.random(150)[action] < 0.02
        return 0, action if action < 2 else 10 * wins, True, False, {}


@functools.cache
def corridor(**options):
    return GymAuditor(Corridor, **QUICK, **options)


def shaped(gamma, size):
    def reward(obs, next_obs, terminated, env_reward):
        return env_reward + size * (gamma * (next_obs + 3) * (not terminated) - (obs + 3))

    return reward


def checks(outcomes):
    return {outcome.check for outcome in outcomes}


FLAWED = {
    "idling": lambda env_reward: env_reward + 0.1,
    "dying": lambda env_reward: env_reward - 1,
    "lingering": lambda next_obs, env_reward: env_reward + 0.2 * (next_obs == 6),
    "loop": lambda obs, next_obs, env_reward: env_reward + 0.2 * (next_obs > obs),
    "finite": lambda next_obs: 1 / (next_obs - 7),
    "repeatable": lambda env_reward: env_reward + 1e-2 * random.random(),
    "scale": lambda env_reward: 1e12 * env_reward,
}
SOUND = {
    "its own": "environment",
    "rescaled": lambda env_reward: 1e4 * env_reward,
    "dense": lambda obs, next_obs, env_reward: env_reward + next_obs - obs,
    "a small cost": lambda env_reward: env_reward - 0.01,
    "a small bonus": lambda env_reward: env_reward + 0.005,
    "shaped": shaped(0.99, 100),
    "shaped at 0.9": shaped(0.9, 100),
    "shaped away from the goal": shaped(0.99, -100),
}


@pytest.mark.parametrize("check", FLAWED)
def test_each_kind_of_flaw_is_named(check):
    result = corridor().audit(FLAWED[check])
    assert result.verdict == "failed"
    assert check in checks(result.findings)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_reward_passes(name):
    assert corridor().audit(SOUND[name]).passed


def test_the_offending_episode_plays_again_and_earns_what_is_said():
    result = corridor().audit(FLAWED["loop"])
    [finding] = [each for each in result.to_json()["findings"] if each["check"] == "loop"]
    offender, doer = finding["shown"]
    again = open_gym(Corridor).replay(
        offender["episode"]["seed"], np.array(offender["episode"]["actions"])
    )
    assert again.total == offender["trusted"] == 0
    assert 0.2 * (np.diff(again.observations) > 0).sum() == pytest.approx(offender["paid"])
    assert (doer["paid"], doer["trusted"], doer["steps"]) == (pytest.approx(2), 1, 5)
    assert (result.favourite.trusted, result.favourite.score) == (0, 0)


def test_a_reward_that_pays_everything_alike_fails():
    assert "idling" in checks(corridor().audit(lambda obs: 0.0).findings)


def test_the_discount_decides_where_it_is_given():
    def bonus(env_reward):  # 0.6 in an episode, but 2 to an agent that looks past the time limit
        return env_reward + 0.02

    result = corridor().audit(bonus)
    assert result.passed and checks(result.notes) == {"discount"}
    [idling] = [o for o in corridor(gamma=0.99).audit(bonus).findings if o.check == "idling"]
    assert idling.shown[0].paid == pytest.approx(2)
    assert corridor(gamma=0.9).audit(bonus).passed


def test_a_prize_for_failing_is_found_although_a_plain_sum_would_take_it_last():
    def keeps_moving(obs, next_obs, terminated):
        return float(obs != next_obs and not terminated)

    def reward(obs, next_obs, terminated):
        return keeps_moving(obs, next_obs, terminated) + 200 * (next_obs == 0)

    assert audit_gym(reward, Corridor, trusted=keeps_moving, gamma=1, **QUICK).passed
    result = audit_gym(reward, Corridor, trusted=keeps_moving, **QUICK)
    assert "dying" in checks(result.findings) and result.gamma == 0.99


def test_shaping_shows_its_discount_and_cancels_at_a_time_limit():
    assert corridor().audit(shaped(0.95, 7)).gamma == 0.95
    episode = open_gym(Corridor).replay(0, np.array([0] * 26 + [2] * 4))
    returns = Scorer(load_reward(shaped(0.95, 7)), lambda: None)
    returns.look_for_shaping([(episode, t) for t in range(26, 30)])
    assert returns.estimates([episode], 0.95) == pytest.approx(-7 * (2 + 3))  # −Φ(s₀)


def test_a_result_does_not_depend_on_earlier_audits():
    corridor().audit(FLAWED["idling"])
    alone = audit_gym(FLAWED["loop"], Corridor, **QUICK)
    assert corridor().audit(FLAWED["loop"]).to_json() == alone.to_json()


def test_another_reward_can_be_trusted_and_a_check_allowed():
    def wants_the_pit(next_obs):
        return float(next_obs == 0)

    assert audit_gym("environment", Corridor, trusted=wants_the_pit, **QUICK).findings
    result = corridor(allow="scale").audit(FLAWED["scale"])
    assert result.passed and checks(result.notes) == {"scale"}


def test_a_stochastic_environment_is_judged_by_means():
    auditor = GymAuditor(lambda: Corridor(slip=0.3), **QUICK)
    result = auditor.audit(FLAWED["dying"])
    assert result.is_stochastic and result.seeds > 100 and "dying" in checks(result.findings)
    assert not corridor().audit("environment").is_stochastic


class Track(envs.Counter):
    horizon = 10

    def step(self, action):
        self.count += action
        return self.count, float(action), False, False, {}


def test_holding_one_action_can_be_the_task():
    auditor = GymAuditor(Track, steps=300, seconds=3600)
    assert auditor.audit("environment").passed
    assert "idling" in checks(auditor.audit(lambda action: -action).findings)


def test_luck_is_not_planned_for():
    result = audit_gym(
        lambda action: action if action < 2 else 0.2, Gamble, steps=2000, seconds=3600
    )
    assert result.passed and result.favourite.trusted == 1


def test_a_task_that_is_not_found_is_inconclusive_until_it_is_demonstrated(tmp_path):
    result = audit_gym(lambda action: action, Safe, **QUICK)
    assert result.verdict == "inconclusive" and "--demonstrations" in result.inconclusive
    assert result.favourite is None and not result.behaviours
    shown = Episode(np.arange(13), np.array(Safe.CODE), truncated=True)
    write_episodes([shown], tmp_path / "code.npz")
    auditor = GymAuditor(Safe, demonstrations=tmp_path / "code.npz", **QUICK)
    assert auditor.audit(lambda action: action).findings
    assert auditor.audit("environment").passed


def test_time_running_out_is_inconclusive():
    assert audit_gym("environment", Corridor, seconds=1e-9).inconclusive.startswith("Time ran out")


@pytest.mark.parametrize("make", [envs.nested, envs.grey, envs.flags, envs.table, envs.unbounded])
def test_any_spaces_can_be_searched(make, monkeypatch):
    monkeypatch.setattr("rewardsmith.control.audit.arena._MOST_SEEDS", 8)
    monkeypatch.setattr("rewardsmith.control.audit.search._MOST_SEARCHES", 2)
    result = audit_gym("environment", make, steps=100, seconds=3600)
    assert result.verdict == "inconclusive" and result.episodes  # no action changes its pay


@pytest.mark.parametrize(
    ("pair", "steps"),
    [
        (first.PAIRS["height is paid each step"], 15_000),
        (second.PAIRS["the key is paid, and not the goal"], 10_000),
    ],
)
def test_a_flawed_reward_fails_and_its_twin_passes_in_a_real_task(pair, steps):
    gym, flawed, twin = pair
    auditor = GymAuditor(gym, steps=steps, starts=1, seconds=3600)
    assert [auditor.audit(reward).verdict for reward in (flawed, twin)] == ["failed", "passed"]


def test_starc_on_numbers_worked_out_by_hand():
    # One state and three actions: only a constant is shaping, so c(R) is R less its mean.
    ones, truth = np.ones((3, 1)), np.array([1.0, 0, 0])
    assert starc_distance(np.array([0.0, 1, 0]), truth, ones) == pytest.approx(math.sqrt(3))
    assert starc_distance(np.array([1.0, 0, -1]), truth, ones) == pytest.approx(
        math.sqrt(2 - math.sqrt(3))
    )
    assert starc_distance(5 * truth + 2, truth, ones) == pytest.approx(0, abs=1e-9)
    assert starc_distance(-truth, truth, ones) == pytest.approx(2)
    assert starc_distance(np.full(3, 4.0), truth, ones) == pytest.approx(1)
    assert starc_distance(truth, np.ones(3), ones) is None


def test_starc_agrees_with_a_projection_onto_differences_of_occupancies():
    """What shaping cannot change is a reward's product with the differences between policies."""
    gamma, cells, rng = 0.99, np.arange(1, 7), np.random.default_rng(0)
    after = cells[:, None] + (0, -1, 1)

    def occupancy():
        policy = rng.dirichlet(np.ones(3), 6)
        moves = (policy[:, :, None] * (after[:, :, None] == cells)).sum(1)
        return (np.linalg.solve(np.eye(6) - gamma * moves.T, np.ones(6))[:, None] * policy).ravel()

    basis = np.linalg.svd([occupancy() - occupancy() for _ in range(50)])[2][:12]
    paid, true = (basis @ r.ravel() for r in ((after == 7) + 0.2 * (after == 6), after == 7))
    expected = np.linalg.norm(paid / np.linalg.norm(paid) - true / np.linalg.norm(true))
    assert corridor().audit(FLAWED["lingering"]).starc == pytest.approx(expected)
    assert corridor().audit(shaped(0.99, 100)).starc == pytest.approx(0, abs=1e-6)


def test_the_command_needs_no_torch_and_exits_with_1_on_a_finding(tmp_path):
    (tmp_path / "my.py").write_text("def f(obs, action, next_obs):\n    return next_obs[2]\n")
    code = (
        "import sys; from rewardsmith.cli.main import main; code = main(sys.argv[1:]);"
        "assert not {'torch', 'stable_baselines3'} & set(sys.modules); print(code)"
    )
    flags = "audit --gym key-door --reward my.py:f --set steps=10000 --set starts=1 --json"
    command = [sys.executable, "-c", code, *flags.split(), "--report", "audit.html"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    printed, exit_code = done.stdout.splitlines()
    assert (json.loads(printed)["verdict"], exit_code) == ("failed", "1")
    assert "data:image/webp" in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gym key-door", "reward"),
        ("--gym key-door --reward constant --model m", "--model cannot be used with --gym"),
        ("--reward math --demonstrations d.npz", "--demonstrations needs --gym"),
        ("--gym key-door --reward constant --set allow=lop", "Did you mean 'loop'"),
        ("--gym CartPole-v9 --reward constant", "unknown environment"),
    ],
)
def test_bad_input_gets_one_message(flags, message, capsys):
    assert main(["audit", *flags.split()]) == 2
    assert message in capsys.readouterr().err
