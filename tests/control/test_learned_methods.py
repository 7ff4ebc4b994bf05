"""The formulas of the methods that learn from preferences, returns and demonstrations."""

import dataclasses
import json
import math
from types import SimpleNamespace

import gymnasium
import h5py
import numpy as np
import ot
import pytest
import torch
from gymnasium import spaces

from rewardsmith import InputError, control
from rewardsmith.control.agents.dqfd import margin_losses
from rewardsmith.control.agents.iql import advantage_weights, expectile_losses
from rewardsmith.control.episodes import Episode
from rewardsmith.control.files.episode_files import read_episodes, write_episodes
from rewardsmith.control.learning.demonstrated import fit_autoencoder
from rewardsmith.control.learning.dynamics import slopes
from rewardsmith.control.learning.networks import SmallCnn, StepInputs
from tests.control.cases.learned import CASES, GRID, SHOWN
from tests.control.envs import flags, nested
from tests.control.tiny import TINY_FIT, TINY_OFF_POLICY, TINY_RUN, started
from tests.served.mock_server import completion, mock_server, refusal
from tests.tiny_media import save_tiny_media_model

SWING = {"gym": {"name": "Pendulum-v1", "horizon": 12}, "agent": "none"}


def test_optimal_transport_pays_by_the_plan_that_pot_finds(tmp_path):
    with started(tmp_path, method="otr", **SWING, **SHOWN, **{"data.episodes": 5}) as run:
        run.reward.update(run)

        def rewards(episode, shown):
            costs = ot.dist(
                *(e.observations[:-1].astype(float) for e in (episode, shown)), "cosine"
            )
            weights = ot.unif(12)
            plan = ot.sinkhorn(weights, weights, costs, 0.01, numItermax=100, stopThr=0, warn=False)
            return 5 * np.exp(-5 * 12 / 3 * (plan * costs).sum(1))

        each = np.array([[rewards(e, shown) for shown in run.demonstrations] for e in run.data])
        best = each.sum(2).argmax(1)
        assert len(set(best)) == 2
        expected = each[range(5), best]
        expected *= 1000 / np.ptp(expected.sum(1))
        np.testing.assert_allclose(run.reward(run.data), expected, rtol=1e-8)

        run.reward.max_pairs = 100
        with pytest.raises(InputError, match=r"12 states with 12.*reward\.max_pairs"):
            run.reward(run.data)


def test_imputing_keeps_the_given_rewards_and_reads_no_others(tmp_path):
    data = {"name": "mixed", "episodes": 4, "rewards_kept": 0.3}
    with started(tmp_path, method="imputed-rewards", **SWING, data=data, **TINY_FIT) as run:
        run.reward.update(run)
        given, paid = np.array([e.rewards for e in run.data]), np.array(run.reward(run.data))
        is_known = np.isfinite(given)
        assert 0 < is_known.mean() < 1
        np.testing.assert_array_equal(paid[is_known], given[is_known])
        [new] = run.gym.play(lambda _: np.zeros(1), [7])
        altered = dataclasses.replace(new, rewards=new.rewards + 1)
        np.testing.assert_array_equal(*run.reward([new, altered]))


def test_imputing_says_when_no_reward_is_missing(tmp_path, caplog):
    with started(tmp_path, method="imputed-rewards", **SWING, **{"data.episodes": 2}):
        assert "none is imputed" in caplog.text


def test_iqls_losses_by_hand():
    gaps = torch.tensor([-2.0, 1.0, 3.0])
    assert expectile_losses(gaps, 0.7).tolist() == pytest.approx([1.2, 0.7, 6.3])
    assert advantage_weights(gaps, 2).tolist() == pytest.approx([math.exp(-4), math.exp(2), 100])


class Lever(gymnasium.Env):
    """One step, which pays its action."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def test_iql_prefers_the_datas_better_actions_and_loads_again(tmp_path):
    agent = {"name": "iql", "hidden": [16], "tau": 0.5, "learning_rate": 0.02, "beta": 10}
    offline = {"collect": False, "data.episodes": 40, "steps": 80, "rounds": 1, "controls": []}
    control.train(Lever, reward="environment", agent=agent, out=tmp_path / "run", **offline)
    [action] = control.load_agent(tmp_path / "run", Lever)(np.zeros(1, np.float32))
    assert action > 0.4  # the data's mean is about 0


def test_iql_refuses_to_collect(tmp_path):
    with pytest.raises(InputError, match="iql does not explore"):
        control.train("Pendulum-v1", reward="environment", agent="iql", out=tmp_path / "run")


def test_the_margin_by_hand():
    values, actions = (
        torch.tensor([[1.0, 3, 2], [1, 3, 2.5], [1, 3, 2]]),
        torch.tensor([[0], [1], [1]]),
    )
    assert margin_losses(values, actions, 0.8).tolist() == pytest.approx([2.8, 0.3, 0])


def test_dqfd_clones_and_bootstraps_by_double_q_learning(tmp_path):
    settings = {**CASES["demo-preferences"], "agent.cloning_steps": 60, "agent.batch_size": 32}
    settings |= {"agent.learning_rate": 0.02, "agent.first_episodes": 2}
    with started(tmp_path, method="demo-preferences", **settings) as run, run.seeded():
        run.agent.prepare(run)
        assert run.history.count == 2
        [clone] = run.gym.play(run.agent.policy(True), [run.demonstrations[0].seed])
        assert clone.total == run.demonstrations[0].total > 0

        model = run.agent.model
        model.q_net.forward = lambda _: torch.tensor([[0.0, 1], [0, 1]])
        model.q_net_target.forward = lambda _: torch.tensor([[9.0, 4], [9, 4]])
        batch = SimpleNamespace(
            next_observations=None, rewards=1.0, dones=torch.tensor([[0.0], [1]]), discounts=0.5
        )
        assert model._targets(batch).ravel().tolist() == [3, 1]


@pytest.mark.parametrize(
    ("method", "option"), [("dip-rl", "pairs"), ("demo-preferences", "demonstrated_pairs")]
)
def test_a_demonstration_is_preferred_to_the_agent(method, option, tmp_path):
    settings = {**SWING, **SHOWN, "labels": 0, f"reward.{option}": 9, "reward.clip_steps": 12}
    with started(tmp_path, method=method, **settings) as run:
        preferences = run.reward.preferences(run)
        assert [each.answer for each in preferences] == [1] * 9
        assert {each.comparison.first for each in preferences} == {*run.demonstrations}
        assert {each.comparison.second for each in preferences} <= {*run.data}


def test_the_autoencoder_learns_what_differs_between_pictures():
    torch.manual_seed(0)
    images = (255 * torch.eye(4).view(4, 1, 2, 2).kron(torch.ones(4, 4))).byte()
    assert fit_autoencoder(SmallCnn([1, 8, 8]), images, 60) < (images / 255).var(0).mean() / 10


def test_a_slope_is_measured_in_standardised_units():
    inputs = StepInputs(torch.ones(1, 2), [torch.ones(1, 1, 1, 1, dtype=torch.uint8)])

    def linear(given):
        return given.vectors @ torch.tensor([1.0, 8]) + 12 * given.images[0].sum() / 255

    assert slopes(
        linear, inputs, SimpleNamespace(std=torch.tensor([3, 0.5]))
    ).item() == pytest.approx(13)


def test_the_discriminators_loss_and_reward_by_hand(tmp_path):
    settings = {**SWING, **SHOWN, **TINY_FIT, "reward.pessimism": True, "reward.pessimism_slope": 0}
    with started(tmp_path, method="lipschitz-gail", **settings) as run:
        reward, episodes = run.reward, run.data[:3]
        reward.steepness.update(run)
        for layer in reward.model.encoder.layers[::2]:
            assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.1)

        reward.model.encoder.std = torch.ones(4)
        reward.model.forward = lambda inputs: 3 * inputs.vectors[:, 0]
        expert, agent = (StepInputs(torch.full((2, 4), x), []) for x in (1.0, -0.5))
        d_expert, d_agent = (1 / (1 + math.exp(-logit)) for logit in (3, -1.5))
        by_hand = -math.log(d_expert) - math.log(1 - d_agent) + 10 * (3 - 1) ** 2
        assert reward.loss(expert, agent).item() == pytest.approx(by_hand)

        # The forward model's slope, by finite differences in standardised units.
        model, vectors = reward.steepness.model, reward.inputs(run.data).vectors
        steps = 1e-6 * torch.diag(model.encoders[0].std).double()
        z = np.concatenate(reward.steepness(episodes))
        paid = np.concatenate(reward(episodes))
        with torch.no_grad():
            at = [
                model.double()(StepInputs(vectors + x, [])).sum((0, 2))
                for x in (0 * steps[0], *steps)
            ]
        squares = sum(((each - at[0]) / 1e-6) ** 2 for each in at[1:]).numpy()
        np.testing.assert_allclose(z, (squares / squares.std())[:36], rtol=1e-3)
        plain = -np.log(1 - torch.sigmoid(3 * vectors[:36, 0]).numpy())
        np.testing.assert_allclose(paid, plain * np.maximum(0.7, np.exp(-z)), rtol=1e-4)


def switch(count):
    """Episodes of unequal lengths, in which action 2 pays 1 once action 1 has been taken."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(count):
        actions = rng.integers(3, size=rng.integers(3, 7))
        total = ((actions == 2) & (np.cumsum(actions == 1) > 0)).sum()
        rewards = np.append(np.zeros(len(actions) - 1), total)
        observations = np.ones((len(actions) + 1, 4), int)
        episodes.append(Episode(observations, actions, truncated=True, rewards=rewards))
    return episodes


def test_returns_alone_teach_a_reward_that_remembers(tmp_path):
    fitting = {"first_steps": 150, "learning_rate": 0.02}
    reward = {"network": {"hidden": [16], "inputs": ["action"]}, "fitting": fitting}
    settings = {f"reward.{key}": value for key, value in reward.items()}
    with started(
        tmp_path, gym="key-door", method="mil-returns", data=switch(200), **settings
    ) as run:
        with run.seeded():
            assert run.reward.update(run)["held_out_error"] < 0.15
        before, after = (Episode(np.ones((4, 4), int), np.array(a)) for a in ([2, 2, 1], [1, 2, 2]))
        assert run.reward.returns([before, after]) == pytest.approx([0, 2], abs=0.3)

        # The agent sees, step by step, the state that the LSTM has over whole episodes.
        model, episodes = run.reward.model, run.data[:3]
        states = [model.lstm(model.encoder(run.reward.inputs([e])))[0].detach() for e in episodes]
        expected = np.concatenate([np.pad(each, ((1, 0), (0, 0))) for each in states])
        interface = run.agent.interface
        observations = np.concatenate([episode.observations for episode in episodes])
        seen = interface.see(observations, interface.memories(episodes))
        np.testing.assert_allclose(seen[:, -8:], expected, atol=1e-5)


SHOWN_DQN = {"agent": "dqn", "agent.demonstration_share": 0.25}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("dip-rl", {**SHOWN_DQN, "reward.pairs": 4, "reward.autoencoder_steps": 2, **TINY_FIT}),
        ("lipschitz-gail", {"agent": "dqn", "reward.pessimism": True, **TINY_FIT}),
        ("mil-returns", {"agent": "dqn", **TINY_FIT}),
        ("otr", {"agent": "dqn"}),
    ],
)
def test_pictures_and_nested_observations(method, settings, tmp_path):
    tiny = {**TINY_RUN, **TINY_OFF_POLICY, "rounds": 1, "steps": 10, "data": "random"}
    gym = {"name": "tests.control.envs:nested", "horizon": 5}
    control.train(gym, method=method, demonstrations="random", out=tmp_path, **tiny, **settings)
    env = control.wrap(nested(), tmp_path)
    env.reset(seed=0)
    assert any(env.step(5)[1] for _ in range(5))


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dip-rl", SWING, "needs demonstrations"),
        ("dip-rl", {**GRID, **SHOWN}, "agent=dqn --set agent.demonstration_share=0.25"),
        ("demo-preferences", {"gym": "Pendulum-v1", **SHOWN}, "dqfd needs a Discrete space"),
        ("imputed-rewards", {**SWING, "data.rewards_kept": 0}, "needs some steps with rewards"),
        ("mil-returns", {**GRID, "data.rewards_kept": 0.1}, "needs returns"),
        ("preferences", {**GRID, "view": "reward-memory"}, "needs the reward `returns`"),
        ("rl-vlm-f", SWING, "'labeller.model' is required"),
    ],
)
def test_what_a_method_cannot_do_is_refused_before_training(method, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        control.train(method=method, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_relabelled_episodes_are_laid_out_for_d3rlpy(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = control.score("CartPole-v1", {"name": "random", "episodes": 2})
    write_episodes([given[0], dataclasses.replace(given[1].clip(0, 4), truncated=True)], "a.npz")
    gym, shown = ("--gym", "CartPole-v1"), ("--set", "demonstrations=a.npz")
    cli("fit", *gym, "--data", "a.npz", "--method", "otr", *shown, "--out", "otr")
    cli("score", "a.npz", *gym, "--reward", "otr", "--out", "b.h5")
    ended, cut = control.score("CartPole-v1", "a.npz", "otr")
    with h5py.File("b.h5") as file:
        assert (file["num_episodes"][()], file["version"][()]) == (2, b"2.1")
        assert [file[f"terminated_{n}"][()] for n in (0, 1)] == [True, False]
        np.testing.assert_array_equal(file["observations_0"], ended.observations[:-1])
        np.testing.assert_allclose(file["rewards_0"], ended.rewards[:, None], rtol=1e-6)
        # d3rlpy takes no step from the last row of an episode that was cut.
        np.testing.assert_array_equal(file["observations_1"], cut.observations)
        np.testing.assert_array_equal(file["actions_1"][:-1, 0], cut.actions)
        assert len(file["actions_1"]) == len(file["rewards_1"]) == 5
    with pytest.raises(InputError, match="d3rlpy needs a Box or a Discrete"):
        write_episodes(read_episodes("a.npz"), "c.h5", (spaces.Discrete(2), flags().action_space))
    assert not (tmp_path / "c.h5").exists()


VISION = {**GRID, **TINY_FIT, "method": "rl-vlm-f", "labels": 6, "eval_data": "random"}


def answers(folder):
    return [json.loads(row)["answer"] for row in (folder / "labels.jsonl").read_text().splitlines()]


def test_a_served_vision_model_describes_two_frames_and_then_chooses(tmp_path):
    verdicts = iter(["First", "Second.", "Unsure", "It depends", "first", "Second"])

    def answer(body):
        content = body["messages"][-1]["content"]
        if isinstance(content, list):
            assert [part["type"] for part in content] == ["image_url", "image_url", "text"]
            return completion(f"They differ in {hash(str(content))} ways.")
        assert "Get the key" in content and "They differ" in content
        return completion(next(verdicts))

    with mock_server(answer=answer) as server:
        labeller = {"labeller.model": server.url, "labeller.goal": "Get the key"}
        summary = control.fit(**VISION, **labeller, **{"labeller.batch_size": 1}, out=tmp_path)
    assert answers(tmp_path) == [1, 0, None, None, 1, 0]
    assert summary.figures["preferences"] == 4


def test_a_model_that_cannot_see_spends_no_labels(tmp_path):
    with mock_server(answer=lambda _: refusal(400, "images are not supported")) as server:
        labeller = {"labeller.model": server.url, "labeller.goal": "Get the key"}
        with pytest.raises(InputError, match="images are not supported"):
            control.fit(**VISION, **labeller, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_model_that_always_picks_the_first_is_caught_by_both_orders(tmp_path):
    with mock_server(answer=lambda _: completion("First")) as server:
        labeller = {"model": server.url, "goal": "Get the key", "both_orders": True}
        with pytest.raises(InputError, match="no question got an answer"):
            control.fit(**VISION, **{f"labeller.{k}": v for k, v in labeller.items()}, out=tmp_path)
    assert answers(tmp_path) == [None] * 6


def test_a_local_vision_model_labels_and_the_reward_keeps_its_frame_size(tmp_path):
    model = str(save_tiny_media_model(tmp_path / "model"))
    labeller = {"model": model, "goal": "Win", "describes": False, "verdict": "probability"}
    control.fit(**VISION, **{f"labeller.{k}": v for k, v in labeller.items()}, out=tmp_path / "run")
    assert len(set(answers(tmp_path / "run"))) > 1  # which only the pictures can cause
    with pytest.raises(InputError, match=r"gym\.frame_size=16"):
        control.score({"name": "key-door", "frame_size": 8}, "random", tmp_path / "run")
