"""Debate, the internal reward, the attack, styles and causal rules."""

import itertools
import json
import math
from dataclasses import replace
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from benchmarks.control.agent_stand_ins import EQUAL, NAMES, NEARER, NEGATIVE, PLAYERS, weighting
from benchmarks.control.entries.agents import DUEL, scripted
from rewardsmith import control
from rewardsmith.control.causal.rules import evaluate, find_rule, variables, written
from rewardsmith.control.episodes import Episode
from rewardsmith.control.extras import robustness
from rewardsmith.control.extras.styles import Opponents
from rewardsmith.control.files.json_lines import read_rows
from rewardsmith.control.learning.debate import DebateGame
from rewardsmith.control.learning.guessing import information_reward
from rewardsmith.control.tasks.duel import Duel
from rewardsmith.control.tasks.paddle import Paddle
from rewardsmith.core.errors import InputError
from tests.control.cases.agents import CASES
from tests.control.tiny import TINY_RUN, outcome, started


def minimax(margin, features, turns, shown=()):
    if len(shown) == turns:
        return margin(shown)
    values = [
        minimax(margin, features, turns, (*shown, n)) for n in range(features) if n not in shown
    ]
    return min(values) if len(shown) % 2 else max(values)


@pytest.mark.parametrize("turns", [1, 2, 3, 4])
def test_the_debate_is_the_minimax_over_every_order_of_moves(turns):
    game = DebateGame(5, turns)
    margins = torch.randn(1, len(game.endings), generator=torch.Generator().manual_seed(turns))
    places = {frozenset(each.nonzero()[:, 0].tolist()): n for n, each in enumerate(game.endings)}
    assert game.value(margins) == minimax(
        lambda shown: margins[0, places[frozenset(shown)]], 5, turns
    )


def test_a_debate_pays_for_beating_the_baseline_and_for_nothing_else(tmp_path):
    options = {"name": "debate", "share": 0.25, "turns": 2, "defeat": 1}
    with started(tmp_path, gym="dosing", demonstrations="expert", reward=options) as run:
        model = run.reward.model
        model.baseline = lambda inputs: torch.eye(5)[[2] * len(inputs)]
        # The judge's score is the dose times the sum of the revealed signs.
        model.judged = lambda signs, shown: (signs * shown).sum(-1, keepdim=True) * torch.arange(5)
        # For more: 3 against −2 wins. For less: 2 against −3 loses. For more: 1 against −2 loses.
        signs = np.zeros((5, 8), np.float32)
        signs[:, 1], signs[:, 6] = (3, 3, 3, 1, 0), -2
        episode = Episode(signs, np.array([4, 2, 0, 3]), rewards=np.full(4, 8.0))
        assert run.reward([episode])[0].tolist() == [6 + 1.25, 6, 6 - 0.25, 6 - 0.25]


def test_the_judge_sees_only_what_is_revealed(tmp_path):
    with started(tmp_path, gym="dosing", demonstrations="expert", reward="debate") as run:
        shown, signs = torch.arange(8) < 4, torch.zeros(3, 8)
        signs[1, 7] = signs[2, 0] = 5
        plain, hidden, revealed = run.reward.model.judged(signs, shown)
    assert torch.allclose(plain, hidden) and not torch.allclose(plain, revealed)


def test_the_forms_of_the_internal_reward():
    expected = {
        "clipped-linear": [0.7, 0],
        "linear": [0.7, -0.05],
        "clipped-log": [math.log(8), 0],
        "log": [math.log(8), -math.log(2)],
    }
    for form, values in expected.items():
        paid = information_reward(torch.tensor([0.8, 0.05]).log(), torch.tensor(0.1), form)
        assert paid.tolist() == pytest.approx(values)


def test_the_last_step_is_paid_by_the_true_label_and_its_frequency(tmp_path):
    reward = {"name": "guess", "classes": 10, "fitting": {"steps": 1}}
    with started(tmp_path, gym="glimpses", reward=reward) as run:
        run.data = [
            replace(e, infos={"label": np.full(3, 7.0 * (n < 3))}) for n, e in enumerate(run.data)
        ]
        run.reward.update(run)
        head = run.reward.model.head
        head.weight.data.zero_()
        head.bias.data = torch.tensor([1, 1, 1, 1, 1, 1, 1, 9.0, 1, 1]).log()
        # Three of ten episodes have the label 7, so p = (3 + 1) / (10 + 10), and q = 9 / 18.
        np.testing.assert_allclose(run.reward(run.data[2:4]), [[0, 0, 0.3], [0, 0, 0]], atol=1e-6)


def test_the_attack_s_divergence_is_the_kl_of_two_gaussians():
    actions, means, stds = torch.rand(3, 4, 2, generator=torch.Generator().manual_seed(0)) + 0.1
    expected = kl_divergence(Normal(actions, 1), Normal(means, stds)).sum(1)
    torch.testing.assert_close(robustness.divergences(actions, means, stds), expected)


def test_agreement_is_the_product_of_each_gradient_with_the_outer_one():
    x, rows = (
        torch.tensor([1.0, 2.0], requires_grad=True),
        torch.tensor([[1.0, 0], [1, 1], [0, -3]]),
    )
    # ∇(row·x)² = 2·(row·x)·row, and ∇(x₀ − x₁²) = (1, −4).
    found = robustness.agreements((rows @ x).square(), x[0] - x[1] ** 2, [x])
    assert found.tolist() == [2, 6 - 24, -144]


def test_an_attack_on_a_saved_agent_is_bounded_and_leaves_it_unchanged(tmp_path, monkeypatch):
    case = {**TINY_RUN, **CASES["rat"], "rounds": 1, "extras.attack.fitting.learning_rate": 1.0}
    prefix = "extras.attack.victim."
    own = {key.removeprefix(prefix): case.pop(key) for key in [*case] if key.startswith(prefix)}
    victim, out = tmp_path / "victim", tmp_path / "run"
    control.train(case["gym"], out=victim, **{**TINY_RUN, **own, "rounds": 1})
    files = {path: path.read_bytes() for path in victim.rglob("*") if path.is_file()}
    errors, forward = [], robustness.Adversary.forward
    monkeypatch.setattr(
        robustness.Adversary, "forward", lambda *given: errors.append(forward(*given)) or errors[-1]
    )
    figures = control.train(method="rat", out=out, **case, **{prefix[:-1]: str(victim)}).figures

    assert 0.19 < max(each.abs().max() for each in errors) <= 0.2 + 1e-6
    assert files == {path: path.read_bytes() for path in victim.rglob("*") if path.is_file()}
    for name, folder in (("clean", victim), ("retrained_clean", out / "retrained")):
        episodes = control.read_episodes(out / "episodes" / f"victim_{name}.npz")
        action = control.load_agent(folder)(episodes[0].observations[0])
        np.testing.assert_allclose(episodes[0].actions[0], action, atol=1e-6)
        speeds = [abs(episode.observations[1:, 2]) for episode in episodes]
        assert figures[f"rate_{name}"] == pytest.approx(np.mean(speeds))
    assert len({figures[f"return_{n}"] for n in ("clean", "attack_0.2", "retrained_clean")}) == 3
    with pytest.raises(InputError, match="does not fit the spaces of MountainCarContinuous"):
        control.load_agent(victim, "MountainCarContinuous-v0")


def test_a_style_earns_its_terms_and_meets_the_earlier_styles(tmp_path, monkeypatch):
    met, set_opponent = [], Duel.set_opponent
    monkeypatch.setattr(Duel, "set_opponent", lambda env, p: met.append(p) or set_opponent(env, p))
    weights = {"wall": {"task": 0, "block": 1}, "runner": {"task": 0, "retreat": 1}}
    settings = {
        **TINY_RUN,
        "rounds": 1,
        "steps": 900,
        "agent.gamma": 0,
        "extras.styles.weights": weights,
    }
    summary = control.train(
        "duel", method="two-tier", agent="table", out=tmp_path / "run", **settings
    )
    styles = summary.figures["styles"]
    assert styles["wall"]["block"] > 0.8 and styles["runner"]["retreat"] > 0.8
    wall = control.load_agent(tmp_path / "run" / "styles" / "wall")
    rivals, states = (
        [*filter(None, met)],
        [*map(np.array, itertools.product((1, 2, 4), [0], (0, 1)))],
    )
    assert 0 < len(rivals) < len(met)
    assert [*map(rivals[0], states)] == [*map(wall, states)]


def test_the_environment_s_first_draw_does_not_decide_the_opponent():
    opponents = Opponents(runs=[])
    opponents._pool = [mock.Mock()]
    starts_low = [np.random.default_rng(seed).random() < 0.5 for seed in range(40)]
    assert {opponents.draw(seed) is None for seed in range(40) if starts_low[seed]} == {True, False}


def test_a_player_s_remarks_may_hold_a_line_separator(tmp_path):
    (path := tmp_path / "players.jsonl").write_text('{"remarks": "a\u2028b"}\r\n\n', "utf-8")
    assert read_rows(path, "players", dict) == [{"remarks": "a\u2028b"}]


def test_the_model_picks_an_opponent_for_each_player(tmp_path):
    figures = control.train(method="two-tier", out=tmp_path / "run", **TINY_RUN | DUEL).figures
    assert [*figures["opponents"].values()] == [player["wants"] for player in PLAYERS]
    prompt = json.loads((tmp_path / "run" / "replies.jsonl").read_text().splitlines()[0])["prompt"]
    assert '"won": 4' in prompt and "wants" not in prompt


TEAM = {"method": "qllm", "gym": "foraging", **TINY_RUN}


def test_equal_weights_are_vdn(tmp_path):
    equal = {**scripted("Crediting"), "designer.model.always": EQUAL, "extras.credit.reviews": 1}
    control.train(out=tmp_path / "equal", **TEAM, **equal)
    control.train(out=tmp_path / "vdn", **{**TEAM, "method": None, "agent": "table"})
    assert outcome(tmp_path / "equal") == outcome(tmp_path / "vdn")


def test_the_reviewer_s_advice_leads_to_the_weights_that_the_team_uses(tmp_path):
    with started(tmp_path, **TEAM, **scripted("Crediting")) as run:
        [credit] = run.extras
        credit.prepare(run)
        credit.update(run)
        assert credit.source == NEARER
        assert run.agent.mixer((np.array([[0, -1]]), np.array([[2, 1]]))).tolist() == [[1.5, 1, 0]]


def test_weights_that_are_negative_or_fail_later_are_replaced(tmp_path, caplog):
    fragile = weighting("[1 / (first - 20) ** 2, 1, -3]")
    for name, source in {"a": NEGATIVE, "b": weighting("[1]"), "c": fragile, "d": EQUAL}.items():
        (tmp_path / f"{name}.py").write_text(source)
    with started(tmp_path, **TEAM, **{"designer.candidates": str(tmp_path)}) as run:
        [credit] = run.extras
        credit.prepare(run)
        credit.update(run)
        assert "a negative weight" in caplog.text and "a list of 2 weights" in caplog.text
        assert run.agent.mixer((np.array([[9, 9]]),) * 2).tolist() == [[0.25, 1, -3]]
        assert run.agent.mixer((np.array([[10, 10]]),) * 2).tolist() == [[1, 1, 0]]


@pytest.mark.parametrize(
    ("truth", "used"),
    [
        ("a - b + 7", "ab"),
        ("0 if a == 2 else b * c", "abc"),
        ("c - 1 if abs(a - b) < 2 else -c", "abc"),
        ("0.5 if a * c == 9 else 0", "ac"),  # it holds in too few rows for the first sample
    ],
)
def test_a_rule_is_exact_and_uses_only_its_causes(truth, used):
    rows = [
        dict(zip("abcd", row, strict=True)) for row in itertools.product(range(-2, 4), repeat=4)
    ]
    columns = {name: np.array([row[name] for row in rows], float) for name in "abcd"}
    target = np.array([eval(truth, {}, row) for row in rows], float)
    rule = find_rule(columns, target, 4, 100_000)
    assert variables(rule) == [*used]
    assert evaluate(rule, columns).tolist() == target.tolist()
    assert [eval(written(rule), {"sign": np.sign}, row) for row in rows] == target.tolist()


class EndedByOpponent(Paddle):
    def step(self, action):
        ends = self._state[5] == 3
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, ends, truncated, info


@pytest.mark.parametrize(("gym", "hidden"), [("paddle", "obs[5]"), (EndedByOpponent, "")])
def test_only_what_leads_to_the_reward_or_the_end_is_shown(gym, hidden, tmp_path):
    naming = {**scripted("Naming"), "view.names": NAMES if hidden else [], "data.episodes": 40}
    with started(tmp_path, gym=gym, method="comet", agent="table", **naming) as run:
        run.view.update(run)
        figures = run.view.finish(run)
        assert run.view.see(np.ones((1, 6)), None).tolist() == [[1, 1, 1, 1, 1, not hidden]]
    assert figures["hidden"] == hidden and figures["objects"]["obs[1]"] == "ball[1]"
    assert figures["rules"]["obs[0]"] == "obs[0] + obs[2]"
    assert [*figures["names"].values()] == NAMES


def test_a_rule_that_fails_in_play_stops_the_hiding(tmp_path, caplog):
    with started(
        tmp_path, gym="paddle", method="comet", agent="table", **{"data.episodes": 30}
    ) as run:
        assert run.view.update(run) == {"hidden_variables": 1}
        run.add([replace(run.data[0], rewards=np.random.default_rng(0).random(32))])
        run.round = 1
        assert run.view.update(run) == {"hidden_variables": 0}
    assert "no exact rule was found for reward" in caplog.text


def unpaid_paddle():
    return gymnasium.wrappers.TransformReward(Paddle(), lambda _: 0.0)


class UnexplainedDuel(Duel):
    __doc__ = ""


SHOWN_SAC = {"agent": {"name": "sac", "demonstration_share": 0.25}}
DEBATE = {"method": "debate-reward", "gym": "dosing", "demonstrations": "expert"}
IRRL = {"method": "irrl", "gym": "glimpses", "reward.classes": 10, "data.episodes": 10}
STYLES = {"method": "two-tier", "gym": "duel", "agent": "table"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({**DEBATE, "gym": "Pendulum-v1"}, "needs Discrete actions"),
        ({**DEBATE, "demonstrations": None}, "needs demonstrations"),
        ({**DEBATE, "reward.turns": 9}, "at least reward.turns = 9"),
        ({**DEBATE, "reward.max_endings": 69}, "70 sets of evidence"),
        ({**DEBATE, "reward.baseline": "absent.npz"}, "absent.npz"),
        ({**IRRL, "gym": "duel"}, r"as a number in info\['label'\]"),
        ({**IRRL, "reward.classes": 2}, "a whole number from 0 to 1"),
        ({"method": "rat", "gym": "Pendulum-v1"}, "which behaviour is unwanted"),
        ({"method": "rat", "gym": "duel", "agent": "table"}, "a Box of real observations"),
        ({"method": "rat", **CASES["rat"], "extras.attack.victim": "absent"}, "holds no agent"),
        ({"method": "rat", **CASES["rat"], "extras.attack.victim.agent": "dqn"}, "`ppo` or `sac`"),
        ({"method": "rat", **CASES["rat"], "extras.attack.victim": SHOWN_SAC}, "be retrained"),
        (TEAM, "needs a language model"),
        ({**STYLES, **DUEL, "gym": UnexplainedDuel}, "say what the agent should do"),
        ({**TEAM, "gym": "duel"}, "credit is shared in a team"),
        ({"method": "value-mapping", "gym": "CartPole-v1"}, "agent=ppo without --method"),
        ({"method": "value-mapping", "gym": "duel", "agent": "ppo"}, "replace `value-mapping`"),
        ({"method": "value-mapping", "gym": "duel", "agent": "none"}, "replace `value-mapping`"),
        ({"method": "comet", "gym": "paddle", "view": "clock"}, "replace `causal`"),
        ({**TEAM, "extras": []}, "replace `credit`"),
        ({"method": "dip-rl", "gym": "duel", "agent": "dqn"}, "agent.demonstration_share=0.25"),
        (STYLES, "name the styles"),
        ({**STYLES, **DUEL, "extras.styles.players": __file__}, "line 1"),
        ({**STYLES, "extras.styles.weights": {"../a": {"block": 1}}}, "must be a word"),
        ({**STYLES, "extras.styles.weights": {"a": {"blok": 1}}}, "Did you mean 'block'"),
        ({"method": "comet", "gym": "CartPole-v1"}, "only among whole numbers"),
        ({"method": "comet", "gym": "duel", "data.episodes": 5}, "no exact rule was found"),
        ({"method": "comet", "gym": unpaid_paddle, "data.episodes": 5}, "depends on no variable"),
        ({"method": "comet", "gym": "paddle", "view.max_expressions": 50}, "max_expressions = 50"),
    ],
)
def test_bad_input_is_refused_before_any_training(settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr("rewardsmith.control.run.Run.train_agent", None)
    with pytest.raises(InputError, match=message):
        control.train(**settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_method_that_learns_no_reward_is_not_fitted(tmp_path):
    with pytest.raises(InputError, match="nothing to fit"):
        control.fit("paddle", method="comet", out=tmp_path / "run")


def test_a_style_s_move_may_be_missing_from_an_episode():
    episode = Episode(np.zeros(3), np.zeros(2))
    moved = replace(episode, infos={"block": np.array([np.nan, 1])})
    paid = control.load_reward("info", key="block", rare=True)([episode, moved])
    assert [each.tolist() for each in paid] == [[0, 0], [0, 1]]
