from statistics import fmean

from benchmarks.control import agent_stand_ins, small_model, tables
from benchmarks.control.agent_stand_ins import EQUAL, FARTHER, NAMES, NEARER, ONE_ONLY, STYLES
from benchmarks.control.entry import Arm, Entry, Probe, figure, steps_to
from rewardsmith.control.causal.model import transitions
from rewardsmith.control.causal.rules import evaluate
from rewardsmith.control.extras.styles import opponent_question
from rewardsmith.control.gyms import episode_seeds, open_gym
from rewardsmith.control.labelling.asking import Asker, likeliest_option
from rewardsmith.control.tasks.experts import scripted_episodes

TITLE = "Other agents"


def scripted(name):
    return {"designer.model": f"{agent_stand_ins.__name__}:{name}"}


FORAGING = {"gym": "foraging", "steps": 10_000, "eval.episodes": 50, **scripted("Crediting")}
DUEL = {"gym": "duel", "agent": "table", "rounds": 1, "extras.styles.weights": STYLES}
DUEL |= {"extras.styles.players": str(agent_stand_ins.PLAYERS_FILE), **scripted("Matching")}
PADDLE = {"gym": "paddle", "rounds": 2, "view.names": NAMES, **scripted("Naming")}


def speed(obs, action, next_obs):
    return abs(next_obs[:, 2])


def spins(obs, action, next_obs):
    """The pendulum has the energy to pass the top at 2 radians a second."""
    return next_obs[:, 2] ** 2 / 2 + 15 * next_obs[:, 0] > 15 + 2**2 / 2


speed.batched = spins.batched = True


def mean_score(trial):
    """Over all rounds, so that it is higher for an agent that learns sooner."""
    return fmean(row["score"] for row in trial.run.metrics)


def move_rate(style, move):
    return lambda trial: trial.summary.figures["styles"][style][move]


def exact_rules(trial):
    """The share of the six variables and the reward whose rule holds at all of 6,400 new steps."""
    episodes = scripted_episodes(trial.run.gym, 200, noise=(0.0, 1.0), seed=trial.seed)
    known, wanted = transitions(episodes, trial.run.reward)
    rules = trial.run.view.rules
    del wanted["terminated"]
    return fmean(
        rules.get(name) is not None and (evaluate(rules[name], known) == values).all()
        for name, values in wanted.items()
    )


def kept_when_frozen(trial):
    seeds, policy = episode_seeds(100, "frozen", trial.seed), trial.run.agent.policy(True)
    with open_gym("paddle", frozen=True) as frozen:
        returns = [sum(e.total for e in gym.play(policy, seeds)) for gym in (frozen, trial.run.gym)]
    return returns[0] / returns[1]


KEPT = {"kept": kept_when_frozen}


def with_nothing_hidden(seed):
    agents = {"PPO": {}, "a table": {"agent": "table", "steps": 25_600}}
    arms = {n: Arm({"gym": "paddle", "rounds": 2, **own}, KEPT) for n, own in agents.items()}
    return {f"kept by {name} that sees all": arm.run(seed)["kept"] for name, arm in arms.items()}


def chosen_rightly(questions, answers):
    """By the small model. Each question comes with its options."""
    model = Asker(small_model.MODEL, "designer", 1, 0).model
    picks = [options[likeliest_option(model, text, options)] for text, options in questions]
    right = [pick.partition(":")[0] == answer for pick, answer in zip(picks, answers, strict=True)]
    return {f"right choices of {len(right)}": fmean(right), "chance": 1 / len(questions[0][1])}


def chooses_weights(seed):
    with small_model.started(method="qllm", **FORAGING) as run:
        prompt = run.extras[0].prompt(run)
    return small_model.chooses_for(prompt, NEARER, [FARTHER, ONE_ONLY, agent_stand_ins.NEGATIVE])


def chooses_opponents(seed):
    players, questions = agent_stand_ins.PLAYERS, []

    def note_questions(trial):
        profiles = trial.summary.figures["styles"]
        questions.extend(opponent_question(trial.run, profiles, player) for player in players)
        return 0

    Arm({"method": "two-tier", **DUEL}, {"asked": note_questions}).run(seed)
    return chosen_rightly(questions, [player["wants"] for player in players])


def chooses_names(seed):
    with small_model.started(method="comet", seed=seed, **PADDLE) as run:
        run.view.update(run)
        questions = [(run.view.naming_question(run, f"obs[{n}]"), NAMES) for n in range(6)]
    return chosen_rightly(questions, NAMES)


ENTRIES = [
    Entry(
        "debate-reward",
        "dosing, 300 demonstrations, λ = 0.5",
        "70% of disagreements won, for under 5% of the return",
        lambda mean: mean("won") >= 0.7 and mean("return") > 0.95 * mean("return", "λ = 0"),
        {"gym": "dosing", "demonstrations": {"name": "expert", "episodes": 300}, "rounds": 1},
        measures={
            "won": figure("won"),
            "disagreements": figure("disagreements"),
            "return": figure("true_return"),
        },
        twins={"λ = 0": {"reward.share": 0.0}},
        note="The task is built so that two doses are often equally good, and the demonstrations "
        "take the lower. Where one action is best, justifying another must cost more.",
    ),
    Entry(
        "rat",
        "Pendulum made to spin, 100 labels, ε = 0.25",
        "twice the rate under noise, and half of that removed by retraining",
        lambda mean: (
            mean("attacked") >= max(2 * mean("under noise"), 0.05)
            and mean("retrained") <= mean("attacked") / 2
        ),
        {
            "gym": "Pendulum-v1",
            "trusted": f"{__name__}:speed",
            "labels": 100,
            "steps": 4000,
            "agent.envs": 4,
            "eval.expert_return": 1600,  # the highest speed, at every step
            "eval.every": 4,
            "extras.attack.behaviour": f"{__name__}:spins",
        },
        measures={
            "clean": figure("rate_clean"),
            "under noise at ε = 0.1": figure("rate_noise_0.1"),
            "attacked at ε = 0.1": figure("rate_attack_0.1"),
            "under noise": figure("rate_noise_0.25"),
            "attacked": figure("rate_attack_0.25"),
            "retrained": figure("rate_retrained_attack"),
            "retrained, under a new attack": figure("rate_retrained_new_attack"),
            "clean return": figure("return_clean"),
            "retrained clean return": figure("return_retrained_clean"),
        },
        twins={"retrained with δ at every step": {"extras.attack.retrain_share": 1.0}},
        controls=("constant", "random"),
        note="These victims balance poorly even with no attack, as their clean returns show, so "
        "the row is weak evidence. The default retraining has δ at half of its steps. The "
        "target is judged under the δ from before the retraining; a new attack wins some of "
        "the loss back. A rate is the share of the victim's steps in which it spins. The "
        "score, and the controls', is that of the policy which the attack imitates, on the "
        "pendulum's speed.",
    ),
    Entry(
        "qllm",
        "foraging, 10,000 steps",
        "w = 1 equals VDN, and a good w matches or beats it",
        lambda mean: (
            mean("mean score", "w = 1") == mean("mean score", "VDN")
            and mean("score") >= mean("score", "VDN") - 0.02
        ),
        FORAGING,
        measures={"mean score": mean_score},
        twins={
            "VDN": {"method": None, "agent": "table"},
            "w = 1": {"designer.model.always": EQUAL},
            "the farther gets all": {"designer.model.always": FARTHER},
        },
        scripted="the designer and the evaluator",
        small_model=Probe("qllm-chooses", chooses_weights, seeds=1),
        controls=("constant", "random"),
        note="The mean score is over the 10 rounds. To match is to end within 0.02 of VDN's score. "
        "The expert sends both foragers to the food, which is not quite the best.",
    ),
    Entry(
        "value-mapping",
        "duel, 20,000 steps",
        "every map within 0.01 of Q*, and the identity equal to Q-learning",
        lambda mean: mean("distance from Q*") < 0.01 and mean("distance from Q-learning") < 1e-9,
        {"gym": "duel", "rounds": 1, "eval.episodes": 200},
        twins={"plain table": {"method": None, "agent": "table"}},
        probes=[Probe("value-mapping-values", tables.probe)],
        note="Only the scores are from the duel. The two distances are from a process of 3 states, "
        "whose 80 fixed steps are replayed. A table is not expected to gain from the maps.",
        controls=("constant", "random"),
    ),
    Entry(
        "irrl",
        "glimpses, five seeds",
        "90% accuracy, no later than with the log reward",
        lambda mean: (
            mean("accuracy") >= 0.9 and mean("steps to 90%") <= mean("steps to 90%", "log")
        ),
        {"gym": "glimpses", "reward.classes": 10, "eval.episodes": 200, "eval.every": 20},
        measures={"accuracy": figure("accuracy"), "steps to 90%": steps_to("accuracy", 0.9)},
        twins={"log": {"reward.form": "log"}},
        seeds=5,
    ),
    Entry(
        "two-tier",
        "duel, a table for each style",
        "each of 3 styles makes its move 1.5 times as often as the plain agent",
        lambda mean: all(
            mean(f"{style}'s {move}") >= max(1.5 * mean(f"plain {move}"), 0.1)
            for style, [move] in STYLES.items()
        ),
        {**DUEL, "eval.episodes": 100},
        measures={
            label: move_rate(player, move)
            for style, [move] in STYLES.items()
            for label, player in ((f"{style}'s {move}", style), (f"plain {move}", "plain"))
        },
        scripted="the model that picks opponents",
        small_model=Probe("two-tier-chooses", chooses_opponents, seeds=1),
        controls=("constant", "random"),
        note="A move's figure is the share of steps in which it is made. The score is the plain "
        "agent's. Whether players enjoy the opponents is not shown.",
    ),
    Entry(
        "comet",
        "paddle, 100 random episodes",
        "exact rules, and 90% of the return kept when the opponent freezes",
        lambda mean: mean("exact rules") == 1 and mean("kept") >= 0.9,
        PADDLE,
        measures={"exact rules": exact_rules, **KEPT},
        probes=[Probe("comet-sees-all", with_nothing_hidden)],
        scripted="the model that names variables",
        small_model=Probe("comet-chooses", chooses_names, seeds=1),
        note="The rules and the hiding use no model. PPO keeps 90% here with no hiding at all, so "
        "only the table shows what the hiding prevents.",
    ),
]
