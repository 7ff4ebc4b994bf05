"""Our agents are Stable-Baselines3's, paid in batches."""

import itertools
import json
import shutil
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from rewardsmith import InputError, control
from rewardsmith.control.agents.envs import Interface, RecordingEnvs
from rewardsmith.control.agents.replay import Replay
from rewardsmith.control.episodes import Episode
from rewardsmith.control.tasks.experts import scripted_episodes
from rewardsmith.core.seeds import derive_seed
from tests.control import envs
from tests.control.tiny import (
    TINY_FIT,
    TINY_OFF_POLICY,
    TINY_PPO,
    TINY_RUN,
    outcome,
    started,
    stopped_copy,
)


class Reseeded(gymnasium.Wrapper):
    """Begins each episode from the seed that our environments would use."""

    def __init__(self, env, *position):
        super().__init__(env)
        self.position, self.begun = position, 0

    def reset(self, **_):
        self.begun += 1
        return self.env.reset(seed=derive_seed(*self.position, self.begun - 1) % 2**31)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_ppo_ends_with_the_weights_of_plain_ppo(name, tmp_path):
    """Episodes terminate, are truncated, and cross from one rollout into the next."""
    with started(tmp_path, gym={"name": name, "horizon": 17}, **TINY_PPO) as run:

        def make(index):
            return Reseeded(gymnasium.make(name, max_episode_steps=17), run.seed("envs", 0), index)

        plain_envs = DummyVecEnv([partial(make, index) for index in range(2)])
        plain = PPO("MlpPolicy", plain_envs, **run.agent.arguments(has_images=False))
        plain.policy.load_state_dict(run.agent.model.policy.state_dict())
        with run.seeded("train"):
            plain.learn(180)
        run.train_agent(180)
        assert any(episode.truncated for episode in run.history.episodes)
        ours = run.agent.model.policy.state_dict()
        assert all(torch.equal(ours[key], each) for key, each in plain.policy.state_dict().items())


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (lambda next_obs: next_obs[0], [1, 2, 3, 1, 2, 3, 1, 2]),
        ({"name": "first-time", "reward": lambda obs: obs[0]}, [0, 1, 0, 0, 1, 0, 0, 1]),
        (lambda episode: episode.observations[1:, 0], [0, 0, 6, 0, 2 + 0, 3 + 1, 0, 0]),
    ],
    ids=["markov", "causal", "episodic"],
)
def test_every_step_is_paid_once_and_on_its_true_next_observation(reward, expected):
    interface = Interface(control.open_gym(envs.Counter, horizon=3), None)
    vec_env, found = RecordingEnvs(interface, 2, frozenset(), 0), []
    for _ in range(4):
        for _ in range(2):
            vec_env.step(np.zeros(2, int))
        found += vec_env.pay(control.load_reward(reward)).tolist()
        vec_env.take_finished()
    assert found == [[value, value] for value in expected]


def test_the_replay_buffer_by_hand():
    interface = Interface(control.open_gym("Pendulum-v1"), None)
    observations, actions = np.arange(4.0).repeat(3).reshape(4, 3), np.array([[-2.0], [1], [2]])
    rewards = np.array([1.0, 2, 4])
    ended = Episode(observations, actions, terminated=True, rewards=rewards)
    cut = Episode(observations + 10, actions, truncated=True, rewards=rewards)
    replay = Replay(interface, gamma=0.5, lookahead=2, share=0.25)
    replay.extend([ended], control.load_reward("environment"), demonstrations=True)
    replay.extend([cut], control.load_reward("environment"))
    batch = replay.sample(400)
    rows = torch.stack([column[:, 0] for column in batch], 1).tolist()
    # observation, scaled action, the observation to bootstrap from, done, return, discount
    assert set(map(tuple, rows[:100])) == {
        (0, -1, 2, 0, 2, 0.25),
        (1, 0.5, 3, 1, 4, 0.25),
        (2, 1, 3, 1, 4, 0.5),
    }
    assert set(map(tuple, rows[100:])) == {
        (10, -1, 12, 0, 2, 0.25),
        (11, 0.5, 13, 0, 4, 0.25),
        (12, 1, 13, 0, 4, 0.5),
    }


def test_the_buffer_is_relabelled_when_the_reward_changes(tmp_path):
    with started(
        tmp_path, gym="key-door", agent="dqn", reward="constant", **TINY_OFF_POLICY
    ) as run:
        run.train_agent(60)
        run.reward.value = 0
        run.train_agent(20)
        assert len(replay := run.agent.model.replay_buffer) == 400 + 80
        assert not replay.sample(500).rewards.any()


@pytest.mark.parametrize(
    "settings",
    [
        {"gym": "tests.control.envs:nested", "view": "clock", **TINY_PPO},
        {"gym": "tests.control.envs:grey", "agent": "sac", **TINY_OFF_POLICY},
        {"gym": "tests.control.envs:flags", **TINY_PPO},
        {"gym": "tests.control.envs:table", **TINY_PPO},
        {"gym": "CartPole-v1", "agent": "dqn", "view": "clock", **TINY_OFF_POLICY},
        {"gym": "CartPole-v1", "agent": "dqn", "collect": False, "steps": 4},
    ],
    ids=["nested", "grey", "flags", "table", "dqn", "offline"],
)
def test_any_space_trains_resumes_exactly_and_loads(settings, tmp_path):
    settings = {"method": "preferences", "labels": 6, **TINY_RUN, **TINY_FIT, **settings}
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    with stopped_copy(whole, stopped):
        control.train(**settings, out=whole)
    control.train(out=stopped, resume=True)
    assert outcome(stopped) == outcome(whole)

    seen = control.read_episodes(whole / "episodes" / "last.npz")[0]
    [again] = control.open_gym(settings["gym"]).play(
        control.load_agent(whole, settings["gym"]), [seen.seed]
    )
    np.testing.assert_allclose(again.actions, seen.actions, atol=1e-5)


class Unseeded(envs.Sampled):
    def reset(self, **_):
        return super().reset()


def unseeded():
    return Unseeded(gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2))


def test_an_environment_that_ignores_seeds_resumes_and_keeps_its_labels(tmp_path):
    run, stopped = tmp_path / "run", tmp_path / "stopped"
    settings = {"method": "preferences", "labels": 6, **TINY_RUN, **TINY_FIT, **TINY_PPO}
    with stopped_copy(run, stopped):
        control.train(unseeded, **settings, out=run)
    assert control.train(unseeded, out=stopped, resume=True).steps == 120

    shutil.rmtree(stopped / "checkpoints")  # as if it had stopped in its first round
    (stopped / "summary.json").unlink()
    control.train(unseeded, out=stopped, resume=True)
    asked = json.loads((run / "labels.jsonl").read_text().splitlines()[0])["key"]
    assert asked in next(stopped.glob("checkpoints/*/labeller/part.json")).read_text()

    (run / "reward" / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        control.load_reward(run)


def test_an_action_of_whole_numbers_is_rounded():
    actions = gymnasium.spaces.Box(-2, 2, (2,), np.int64)
    gym = control.open_gym(lambda: envs.Sampled(gymnasium.spaces.Discrete(2), actions))
    assert Interface(gym, None).to_env(np.array([[1.9, -0.8]])).tolist() == [[2, -1]]


def test_a_run_leaves_the_callers_generators_alone(tmp_path):
    torch.manual_seed(5)
    np.random.seed(5)
    control.train("key-door", out=tmp_path / "run", **TINY_RUN, **TINY_PPO)
    assert np.random.random() == np.random.RandomState(5).random()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(5))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gym": "CartPole-v1", "agent": "sac"}, "sac needs a Box .* try --set agent=dqn"),
        ({"gym": "Pendulum-v1", "agent": "dqn"}, "dqn needs a Discrete .* try --set agent=sac"),
        ({"gym": envs.unbounded}, "a Box with finite bounds"),
        ({"gym": "key-door", "collect": False}, "choose iql, sac or dqn"),
        ({"gym": "key-door", "agent.sb3.speed": 2}, "speed"),
        ({"gym": "key-door", "reward": lambda obs: np.inf}, "is not finite"),
        ({"gym": "key-door", "reward": lambda obs, n=itertools.count(): next(n)}, "in any order"),  # noqa: B008
        (
            {
                "gym": lambda: gymnasium.wrappers.TransformReward(envs.table(), lambda _: None),
                "reward": "constant",
            },
            "the agent cannot be measured",
        ),
        ({"gym": "key-door", "reward": "bradley-terry"}, "needs a labeller"),
        ({"gym": "key-door", "method": "preferences", "reward": "constant"}, "would replace"),
        ({"gym": "key-door", "agent": "dqn", "agent.demonstration_share": 0.5}, "needs demonstr"),
        (
            {
                "gym": "key-door",
                "data": scripted_episodes(control.open_gym(envs.flags), 1, noise=1),
            },
            "does not fit key-door",
        ),
    ],
)
def test_what_cannot_train_gets_one_message_and_leaves_no_folder(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        control.train(**settings, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
