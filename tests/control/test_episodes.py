"""Opening environments, the small tasks, and files of episodes."""

import json
from dataclasses import fields, replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from rewardsmith import InputError, RewardsmithError, control
from rewardsmith.control.episodes import Episode
from rewardsmith.control.history import History
from rewardsmith.control.recording import shrunk
from rewardsmith.control.spaces import images, vectors
from rewardsmith.control.tasks.experts import has_expert, scripted_episodes
from rewardsmith.control.tasks.key_door import KeyDoor
from rewardsmith.control.wrappers import Absorbing
from tests.control import envs
from tests.control.tiny import started

UP, DOWN, LEFT, RIGHT = 1, 2, 3, 4


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        for field in fields(Episode):
            np.testing.assert_equal(getattr(one, field.name), getattr(other, field.name))


def test_an_environment_is_named_in_three_ways(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_package.py").write_text(
        "import gymnasium\n"
        "def make(side='CartPole-v1'): return gymnasium.make(side)\n"
        "gymnasium.register('Mine-v0', 'tests.control.envs:Counter', max_episode_steps=7)"
    )
    assert control.open_gym("my_package:Mine-v0").horizon == 7
    assert control.open_gym(f"{tmp_path}/my_package.py:make", side="Pendulum-v1").horizon == 200
    for name in ("Pendulum-v1", "key-door"):
        [episode] = scripted_episodes(control.open_gym(name, horizon=210), 1)
        assert (len(episode), episode.truncated) == (210, True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Pendulum", {}, "Did you mean 'Pendulum-v1'"),
        ("no_such_package:Thing-v0", {}, "no_such_package does not import"),
        ("tests.control.envs:words", {}, "observations/mission is a Text space"),
        ("builtins:dict", {}, "gives a dict, not a gymnasium.Env"),
        (lambda env=envs.Counter(): env, {}, "a new environment on each call"),  # noqa: B008
        ("my.py", {}, "as in my.py:make"),
        (lambda: wrappers.NormalizeObservation(envs.Counter()), {}, "running statistics"),
        ("key-door", {"larva": True}, "larva"),
    ],
)
def test_a_bad_environment_gets_one_message(name, options, message):
    with pytest.raises(InputError, match=message):
        control.open_gym(name, **options)


def test_a_failure_in_an_episode_is_named():
    with pytest.raises(RewardsmithError, match="failed at step 0 of an episode, on the action 7"):
        control.open_gym("key-door").play(lambda obs: 7, [0])
    with pytest.raises(RewardsmithError, match="failed to reset with the seed -1"):
        control.open_gym("key-door").play(lambda obs: 0, [-1])


def test_an_endless_environment_is_cut_and_its_observations_are_copied(caplog):
    first, _ = control.open_gym(envs.Counter).play(lambda obs: 0, [0, 1])
    assert first.truncated and first.observations[:, 0].tolist() == list(range(1001))
    assert caplog.text.count("cut at 1000 steps") == 1


def test_discrete_values_become_one_hot_and_pixels_fractions():
    space = envs.nested().observation_space
    batch = {"camera": np.full((1, 12, 10, 3), 51), "state": (np.array([1]), np.ones((1, 2, 2)))}
    assert vectors(space, batch, with_images=False).tolist() == [[0, 0, 1, 1, 1, 1, 1]]
    assert vectors(space, batch)[0, :360] == pytest.approx(0.2)
    assert shrunk(np.arange(48).reshape(4, 4, 3), 2)[0, 0].tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    ("name", "least"),
    [("Pendulum-v1", -260), ("CartPole-v1", 500), ("MountainCar-v0", -130), ("key-door", 23)],
)
def test_the_scripted_experts_do_their_tasks(name, least):
    assert np.mean([e.total for e in scripted_episodes(control.open_gym(name), 4)]) >= least


@pytest.mark.parametrize(
    ("wrapper", "serves"),
    [
        (wrappers.RecordEpisodeStatistics, True),
        (lambda env: wrappers.FrameStackObservation(env, 2), False),
        (lambda env: wrappers.TransformObservation(env, np.negative, None), False),
        (lambda env: wrappers.TransformAction(env, np.negative, None), False),
    ],
)
def test_a_script_is_no_expert_in_a_changed_environment(wrapper, serves):
    assert has_expert(control.open_gym(lambda: wrapper(gymnasium.make("Pendulum-v1")))) == serves


def test_a_stack_of_colour_pictures_is_one_image():
    stacks = np.random.default_rng(0).integers(256, size=(5, 2, 8, 9, 3), dtype=np.uint8)
    [found] = images(spaces.Box(0, 255, (2, 8, 9, 3), np.uint8), stacks)
    assert found.shape == (5, 6, 8, 9) and (found[:, 4] == stacks[:, 1, :, :, 1]).all()


def test_key_door_by_hand():
    gym = control.open_gym("key-door", lava=True)
    seed = next(s for s in range(20) if gym.replay(s, np.array([0])).observations[0, 1] == 1)
    way = [DOWN] * 5 + [RIGHT] * 2 + [UP] * 3 + [RIGHT] * 3 + [DOWN] * 3
    won = gym.replay(seed, np.array(way + [0] * 30), ["frames"])
    assert (len(won), won.total, won.success, won.frames.shape) == (40, 25, True, (41, 16, 16, 3))
    assert won.captions[[4, 10, 15]].tolist() == [
        "You pick up the key.",
        "You open the door.",
        "You reach the goal.",
    ]
    assert won.objects["key"][4:6].tolist() == [[6, 1, 1], [6, 1, 0]]
    assert KeyDoor().optimum() == (25 + 24 + 23) / 3
    assert gym.replay(seed, np.array([DOWN, DOWN, RIGHT, 0])).terminated

    short_cut = [RIGHT] * 2 + [DOWN] * 2 + [RIGHT] * 3 + [DOWN] * 3
    assert "The door is locked." in gym.replay(seed, np.array(short_cut)).captions
    hidden = control.open_gym("key-door", hidden_key=True)
    without, having = (hidden.replay(seed, np.array(each)) for each in (short_cut, way))
    assert (without.observations[-1] == having.observations[-1]).all()
    assert (without.rewards[-1], having.rewards[-1]) == (0, 1)


@pytest.mark.parametrize("name", ["episodes.npz", "episodes-v0"])
@pytest.mark.parametrize(
    "make", [lambda render_mode=None: KeyDoor(lava=True, render_mode=render_mode), envs.nested]
)
def test_episodes_come_back_from_a_file(name, make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gym = control.open_gym(make)
    episodes = scripted_episodes(gym, 3, noise=1, reads=["frames"] * (make is not envs.nested))
    control.write_episodes(episodes, name, (gym.observation_space, gym.action_space))
    assert_same(control.read_episodes(name), episodes)
    for limit in ("max_steps", "max_bytes"):
        with pytest.raises(InputError, match=f"limit of 9 .* raise {limit}"):
            control.read_episodes(name, **{limit: 9})


def test_seeds_of_64_bits_and_keys_with_slashes_come_back(tmp_path):
    seen, infos = {"arm/angle": np.ones(2), "arm": {"x": np.zeros(2)}}, {"cost/fuel": np.ones(1)}
    episode = Episode(seen, np.zeros(1), infos=infos)
    episodes = [replace(episode, seed=seed) for seed in (2**64 - 3, 2**62 + 1, None)]
    control.write_episodes(episodes, tmp_path / "e.npz")
    assert_same(found := control.read_episodes(tmp_path / "e.npz"), episodes)
    assert list(found[0].observations) == list(seen)


def test_given_episodes_get_the_types_of_the_spaces():
    pixels = np.full((2, 9, 9), 3.0)
    [episode] = control.score(envs.grey, [Episode(pixels, np.ones((1, 2, 1), int))], "constant")
    assert (episode.observations.dtype, episode.actions.dtype) == (np.uint8, np.float64)
    with pytest.raises(InputError, match="not all whole numbers of the type uint8"):
        control.score(envs.grey, [replace(episode, observations=pixels / 255)], "constant")


def test_minari_reads_what_we_write_and_we_find_it_by_its_id(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    [episode] = control.score(
        "CartPole-v1", {"name": "random", "episodes": 1}, out=tmp_path / "c-v0"
    )
    [theirs] = minari.load_dataset("c-v0")
    np.testing.assert_equal(theirs.observations, episode.observations)
    assert theirs.terminations.tolist() == [False] * (len(episode) - 1) + [True]
    assert_same(control.read_episodes("c-v0"), [episode])

    for name in ("c-v0", tmp_path / "c-v0" / "data"):
        with pytest.raises(InputError, match="is an input"):
            control.score("CartPole-v1", name, out=tmp_path / "c-v0", overwrite=True)

    # Without its spaces, Minari would import whatever the metadata names.
    metadata = tmp_path / "c-v0" / "data" / "metadata.json"
    stated = json.loads(metadata.read_text())
    metadata.write_text(json.dumps({k: v for k, v in stated.items() if k != "action_space"}))
    with pytest.raises(InputError, match="does not state its spaces"):
        control.read_episodes("c-v0")
    with pytest.raises(InputError, match="never replaced"):
        control.score("CartPole-v1", "random", out=tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((2, 4))}, r"T \+ 1 observations"),
        ({"observations": np.zeros((3, 3))}, r"shape \(3,\), and the environment's \(4,\)"),
        ({"observations": np.full((3, 4), np.nan)}, "not all finite"),
        ({"actions": np.array([0, 2])}, r"not all in Discrete\(2\)"),
        ({"actions": np.array([0, print], object)}, "Object arrays cannot be loaded"),
        ({"lengths": np.array([0, 2])}, "above 0"),
        ({"frames": np.zeros((3, 8, 8))}, "frames must hold bytes"),
        ({"lengths": None}, "no array 'lengths'"),
        ({}, "reads the environment's own rewards"),
    ],
)
def test_episodes_that_do_not_fit_get_one_message(changes, message, tmp_path):
    arrays = {"observations": np.zeros((3, 4)), "actions": [0, 1], "lengths": [2], **changes}
    np.savez(tmp_path / "e.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(InputError, match=message):
        control.score("CartPole-v1", tmp_path / "e.npz")


def test_frames_are_drawn_only_for_an_episode_that_plays_again():
    gym = control.open_gym("key-door")
    [episode] = scripted_episodes(gym, 1)
    assert gym.with_frames(episode).frames.shape == (41, 16, 16, 3)
    with pytest.raises(InputError, match="do not repeat it"):
        gym.with_frames(Episode(episode.observations, episode.actions[::-1], seed=episode.seed))


def test_a_recorded_episode_is_padded_as_the_absorbing_wrapper_would_have():
    plain = control.open_gym("key-door", lava=True)
    absorbing = type(plain)(plain.settings, [Absorbing()])
    died = next(e for e in scripted_episodes(plain, 9, noise=1) if e.terminated)
    padded = Absorbing().adapt(died, absorbing, seed=0)
    assert len(padded) == 40 and padded.truncated
    assert_same([padded], [absorbing.replay(died.seed, padded.actions)])


@pytest.mark.parametrize("timing", ["markov", "causal"])
def test_a_reward_from_a_run_that_absorbs_pays_for_the_absorbing_state(timing, tmp_path):
    gym, agent = {"name": "key-door", "lava": True}, {"name": "table", "gamma": 0.5}
    short = {"steps": 40, "rounds": 1, "controls": [], "eval.episodes": 1}
    control.train(gym, reward="constant", agent=agent, wrappers="absorbing", out=tmp_path, **short)
    saved = control.load_reward(tmp_path)
    saved.reward.timing = timing
    episodes = scripted_episodes(control.open_gym("key-door", lava=True), 20, noise=1)
    assert {episode.terminated for episode in episodes} == {True, False}
    for episode, paid in zip(episodes, saved(episodes), strict=True):
        last = 2 if episode.terminated else 1  # 1 + ½ + ¼ + ...
        assert paid.tolist() == pytest.approx([1] * (len(episode) - 1) + [last])

    # To any agent, ending is then worth as much as going on: 1 / (1 − γ).
    ended = [episode for episode in episodes if episode.terminated][:1]
    assert control.load_reward(tmp_path, gamma=0.75)(ended)[0][-1] == pytest.approx(4)
    other = {**agent, "gamma": 0.99}
    with started(tmp_path / "other", gym=gym, reward=tmp_path, agent=other) as run:
        assert run.reward(ended)[0][-1] == pytest.approx(100)


def test_the_history_drops_the_oldest_from_memory_and_from_disk(tmp_path):
    episodes = scripted_episodes(control.open_gym(envs.table), 8, noise=1)
    history = History(tmp_path, 3.5 * episodes[0].nbytes)
    for start in range(0, 8, 2):
        history.add(episodes[start : start + 2])
        state = history.save()
        history.prune()
    again = History(tmp_path, 0)
    again.load(state)
    assert_same(again.since(0), episodes[-3:])
    assert len(list(tmp_path.iterdir())) == 2
