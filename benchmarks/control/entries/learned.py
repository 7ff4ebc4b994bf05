"""Rewards from preferences, returns, demonstrations and video."""

import functools

import numpy as np

from benchmarks.control.entry import CONTROLS, Arm, Entry, Probe, figure
from rewardsmith.control.gyms import episode_seeds, open_gym
from rewardsmith.control.labelling.judging import JudgeLabeller
from rewardsmith.control.labelling.labellers import Comparison
from rewardsmith.control.measuring import pearson, spearman
from rewardsmith.control.tasks.experts import scripted_episodes
from rewardsmith.mechanisms.arrays import ranks

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PAIRS = 24

# Four environments to an update, and three-step returns, make SAC about three times as cheap.
SAC = {"gym": "Pendulum-v1", "steps": 7200, "agent.envs": 4, "agent.lookahead": 3}
SMALL = {
    **SAC,
    "gym": {"name": "Pendulum-v1", "frame_size": 32},
    "wrappers": [f"{__name__}:drawn_small"],
    "eval.episodes": 10,
}
OFFLINE = {"gym": "Pendulum-v1"}
RARELY = {"eval.every": 100}
HIDDEN_KEY = {"name": "key-door", "hidden_key": True}


def drawn_small(env):
    """Pendulum draws 96 pixels a side in a third of the time that it takes for its usual 500."""
    env.unwrapped.screen_dim = 96
    return env


def shown(count, noise=0.0):
    return {"demonstrations": {"name": "expert", "episodes": count, "noise": noise}}


def unseen(trial, count, noise):
    """Scripted episodes that the run never saw."""
    run = trial.run
    return scripted_episodes(run.gym, count, noise=noise, seed=run.seed("unseen"), reads=run.reads)


def auc(positives, negatives):
    """The chance that a positive is ranked above a negative, with ties counted half."""
    own = ranks(np.concatenate([positives, negatives]))[: len(positives)]
    return (own.mean() - (len(positives) + 1) / 2) / len(negatives)


def step_correlation(trial):
    episodes = unseen(trial, 10, (0.2, 1.0))
    return pearson(*(np.concatenate(r(episodes)) for r in (trial.run.reward, trial.run.trusted)))


def return_correlation(trial):
    run = trial.run
    return spearman(run.reward.returns(run.data), run.trusted.returns(run.data))


def expert_auc(trial):
    """An expert that errs at one step in ten, against random play and against standing still."""
    run = trial.run
    idle = run.gym.play(lambda _: 0, episode_seeds(20, run.seed("idle")), run.reads)
    others = [*unseen(trial, 20, 1.0), *idle]
    return auc(run.reward.returns(unseen(trial, 20, 0.1)), run.reward.returns(others))


def success_auc(trial):
    episodes = unseen(trial, 100, (0.2, 1.0))
    paid, succeeded = trial.run.reward.returns(episodes), np.array([e.success for e in episodes])
    return auc(paid[succeeded], paid[~succeeded])


def return_error(trial):
    """The mean squared error on noisy experts, half of which go to the goal without the key."""
    run, episodes = trial.run, unseen(trial, 50, (0.0, 0.6))
    rng = np.random.default_rng(run.seed("shortcut"))

    def shortcut(observation):
        row, column = observation[:2]
        way = 4 if row == 3 and column < 6 else 2 if row < 3 or column == 6 else 1
        return rng.integers(5) if rng.random() < 0.3 else way

    episodes += run.gym.play(shortcut, episode_seeds(50, run.seed("shortcut")))
    return np.mean((run.reward.returns(episodes) - run.trusted.returns(episodes)) ** 2)


def true_stages(episode):
    """For each frame: before the key, before the door, before the goal, or from then on."""
    observations = episode.observations
    has_arrived = np.append(0, episode.rewards.cumsum()) > 0
    return observations[:, 2] + observations[:, 3] + has_arrived


def overlap(trial, found):
    """The mean over stages of Jaccard's index, against the true stages of the same frames."""
    true = np.concatenate([*map(true_stages, trial.run.demonstrations)])
    pairs = [(true == stage, found == stage) for stage in range(4)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in pairs])


def equal_cuts(trial):
    counts = [len(episode) + 1 for episode in trial.run.demonstrations]
    return overlap(trial, np.concatenate([4 * np.arange(count) // count for count in counts]))


def vision_agreement(seed):
    """Pairs of Pendulum's frames whose angles from upright differ by at least 45°."""
    rng, pairs = np.random.default_rng(seed), []
    with open_gym("Pendulum-v1", frame_size=256, horizon=1) as gym:
        while len(pairs) < PAIRS:
            clips = gym.play(
                lambda _: np.zeros(1), rng.integers(2**31, size=2).tolist(), ["frames"]
            )
            higher, lower = clips = sorted(clips, key=lambda clip: -clip.observations[1, 0])
            if np.ptp([np.arccos(clip.observations[1, 0]) for clip in clips]) >= np.pi / 4:
                pairs += [(higher, lower)]
    labeller = JudgeLabeller(
        model={"name": VISION_MODEL, "image_size": 256},
        goal="Make the red pole point straight up from its black pivot.",
        shows="frames",
        verdict="likeliest",
    )
    first = labeller.judged([Comparison(better, worse) for better, worse in pairs])
    second = labeller.judged([Comparison(worse, better) for better, worse in pairs])
    right = np.array([[s.value == 1 for s in first], [s.value == 0 for s in second]])
    return {
        "right with the better frame first": right[0].mean(),
        "with it second": right[1].mean(),
        "chance in one order": 0.5,
        "in both orders": right.all(0).mean(),
        "chance in both": 0.25,
    }


def fitted_slopes(seed):
    """The greatest slope after 300 updates against random play, with and without the limits."""
    changes = {
        "with the penalty": {},
        "without it": {"reward.penalty": 0},
        "without spectral norms too": {"reward.penalty": 0, "reward.spectral_norm": False},
    }
    base = {"method": "lipschitz-gail", "gym": "Pendulum-v1", "agent": "none", **shown(4)}
    base |= {"rounds": 1, "reward.fitting.first_steps": 300, "eval_data": "random"}
    arms = {name: Arm(base | own, {"slope": figure("max_slope")}) for name, own in changes.items()}
    return {f"a fit's greatest slope {name}": arm.run(seed)["slope"] for name, arm in arms.items()}


def scores(level):
    return lambda mean: mean("score") >= level


TITLE = "From preferences, returns, demonstrations and video"
Entry = functools.partial(Entry, controls=("constant", "random"))
ENTRIES = [
    Entry(
        "demo-preferences",
        "key-door, 3 demonstrations with 50% random actions, 300 labels",
        "above cloning and preferences alone",
        lambda mean: (
            mean("score") > max(mean("score", "cloning"), mean("score", "preferences alone"))
        ),
        {"gym": "key-door", **shown(3, 0.5), **RARELY, "steps": 12000},
        twins={
            "cloning": {"steps": 1, "rounds": 1, "agent.pretraining_steps": 0},
            "preferences alone": {"method": "preferences", "agent": "dqn", "demonstrations": None},
        },
        note="The controls use the same agent, so they too have the demonstrations.",
    ),
    Entry(
        "dip-rl",
        "Pendulum, 10 demonstrations",
        "score 0.9",
        scores(0.9),
        {**SAC, **shown(10), **RARELY},
    ),
    Entry(
        "rl-vlm-f",
        "Pendulum, 600 labels, 20% of them flipped",
        "score 0.8",
        scores(0.8),
        {**SMALL, **RARELY, "labeller": {"name": "true-reward", "flip": 0.2}},
        scripted="the vision model",
        small_model=Probe("rl-vlm-f-smolvlm", vision_agreement, seeds=1),
    ),
    Entry(
        "imputed-rewards",
        "Pendulum offline, the mixed data with 1% of its rewards",
        "Pearson 0.99, score 0.9",
        lambda mean: mean("Pearson") >= 0.99 and mean("score") >= 0.9,
        {**OFFLINE, "data.rewards_kept": 0.01},
        measures={"Pearson": step_correlation},
        controls=CONTROLS,
        note="The agent is IQL, as it is for `otr`, because plain SAC is unsteady offline.",
    ),
    Entry(
        "otr",
        "Pendulum offline, the mixed data and 1 demonstration",
        "score 0.9",
        scores(0.9),
        {**OFFLINE, **shown(1)},
        measures={"Spearman": return_correlation},
    ),
    Entry(
        "mil-returns",
        "key-door with the key hidden",
        "a tenth of the memoryless error, score 0.9",
        lambda mean: mean("error") <= mean("error", "no memory") / 10 and mean("score") >= 0.9,
        {"gym": HIDDEN_KEY, "data": "mixed", **RARELY, "rounds": 8, "agent": "dqn"},
        measures={"error": return_error},
        twins={"no memory": {"reward.memory": 0}},
        note="The error is the mean squared error of returns, on new episodes of which half go to "
        "the goal without the key.",
    ),
    Entry(
        "lipschitz-gail",
        "Pendulum, 4 demonstrations",
        "score 0.9",
        scores(0.9),
        {**SMALL, **shown(4), **RARELY},
        measures={"mean slope": figure("mean_slope"), "greatest": figure("max_slope")},
        probes=[Probe("lipschitz-gail-slopes", fitted_slopes)],
    ),
    Entry(
        "viper",
        "key-door, 10 videos",
        "AUC 0.95 against random and idle play, score 0.8",
        lambda mean: mean("AUC") >= 0.95 and mean("score") >= 0.8,
        {
            "gym": "key-door",
            **shown(10),
            **RARELY,
            "wrappers": [],
            "steps": 38400,
            "agent.ent_coef": 0.1,
            "reward.fitting.steps": 60,
        },
        measures={"AUC": expert_auc},
        note="The AUC is of an expert with 10% random actions, against both kinds of play. The "
        "reward passes that check in every seed, but one agent never reaches the goal. Here "
        "and for `roboclip` and `perceptual-stages`, the features are the frames' own "
        "pixels.",
    ),
    Entry(
        "roboclip",
        "key-door, 1 video",
        "AUC 0.9 for success, score 0.6",
        lambda mean: mean("AUC") >= 0.9 and mean("score") >= 0.6,
        {"gym": "key-door", **shown(1), **RARELY, "steps": 102400, "agent.ent_coef": 0.05},
        measures={"AUC": success_auc},
        note="The reward tells success well, but it is one number for each episode, and two of "
        "the three agents never reach the goal.",
    ),
    Entry(
        "perceptual-stages",
        "key-door, 10 videos",
        "Jaccard 0.7 and above equal cuts, score 0.8",
        lambda mean: (
            mean("Jaccard") >= 0.7 and mean("Jaccard") > mean("equal cuts") and mean("score") >= 0.8
        ),
        {"gym": "key-door", **shown(10), **RARELY, "wrappers": [], "agent": "dqn", "steps": 36000},
        measures={
            "Jaccard": lambda trial: overlap(trial, trial.run.reward.arrays["labels"]),
            "equal cuts": equal_cuts,
        },
        note="The stages are found in every seed, but one agent never reaches the goal, even with "
        "more steps than DQN's default.",
    ),
]
