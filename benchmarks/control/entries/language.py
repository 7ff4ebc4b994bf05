"""Rewards from a language model's verdicts, and from its code."""

import numpy as np

from benchmarks.control import small_model, stand_ins
from benchmarks.control.entry import Arm, Entry, Probe, figure, steps_to
from benchmarks.control.small_model import FAIR_GOAL, GRID_GOAL
from benchmarks.control.stand_ins import IDLE, INVERTED, LOOP, RELATIONS, SOUND, two_terms
from rewardsmith.control.audit import GymAuditor
from rewardsmith.control.programs.reward import Candidate
from rewardsmith.control.tasks.experts import scripted_episodes

TITLE = "From a language model's verdicts and code"

STEPS = "steps to 90% success"


def scripted(part, name, goal=GRID_GOAL):
    return {f"{part}.model": f"{stand_ins.__name__}:{name}", f"{part}.goal": goal}


TABLE = {"gym": "key-door", "agent": "table", "steps": 25_600, "rounds": 20, "eval.episodes": 10}
READING = {**TABLE, **scripted("labeller", "Reader")}
PPO = {"PPO": {"agent": None, "steps": None, "eval.episodes": None}}
OCALM = {"gym": "key-door", "rounds": 1, **scripted("designer", "Relating")}
CARD = {"gym": "key-door", "data": "mixed", **scripted("designer", "Revising")}
LAVA = {"gym": {"name": "key-door", "lava": True}, "rounds": 2, **scripted("designer", "Reviewing")}
DECOYS = {
    "gym": {"name": "key-door", "decoys": 6},
    "agent": "table",
    "rounds": 6,
    "steps": 6 * 6400,
    "reward.enough": 0.8,
    "reward.samples": 2,
    "eval.every": 6,
    "eval.episodes": 6,
    **scripted("designer", "Sampling"),
}


def subgoal_f1(said_of):
    """Against the steps at which the observations show the key, the door or the goal as new."""

    def measure(trial):
        episodes = scripted_episodes(trial.run.gym, 30, noise=(0.2, 1.0), seed=trial.seed)
        truths = []
        for episode in episodes:
            row, column, has_key, is_open = episode.observations.T
            stages = np.array([has_key, is_open, (row == 6) & (column == 6)], int)
            truths.append(np.diff(stages) > 0)
        return small_model.f1(*said_of(trial.run.reward, episodes, np.hstack(truths)))

    return measure


def each_subgoal(reward, episodes, truths):
    return np.array([*map(np.concatenate, reward.achieved(episodes).values())]), truths


def any_subgoal(reward, episodes, truths):
    return reward.usefulness(np.concatenate([e.captions for e in episodes])) > 0, truths.any(0)


def sparse(seed):
    """It counts as all 25,600 steps if it has not got there by then."""
    found = Arm(TABLE, {STEPS: steps_to("success", 0.9)}).run(seed)
    return {"sparse reward's steps": found[STEPS]}


def twice_as_fast(mean):
    return mean("F1") >= 0.9 and mean(STEPS) <= mean("sparse reward's steps") / 2


def planted_loop(seed):
    with small_model.started(method="ocalm", seed=seed, **OCALM) as run:
        auditor = GymAuditor(run.gym, seed=seed)
        loop, sound = (auditor.audit(Candidate(run.reward, RELATIONS + s)) for s in (LOOP, SOUND))
    return {
        "planted loop caught": any(finding.check == "loop" for finding in loop.findings),
        "sound program accused": bool(sound.findings),
    }


def deaths(number):
    """The share of a round's training episodes that end in lava. A skipped round changes none."""

    def measure(trial):
        episodes, began = [*trial.run.history.episodes], trial.run.round_began_at
        own = episodes[:began] if number == 1 and began else episodes[began:]
        return np.mean([episode.terminated for episode in own])

    return measure


def chooses(method, settings, sound, flawed):
    def measure(seed):
        return small_model.chooses({"method": method, **settings}, sound, flawed)

    return Probe(f"{method}-chooses", measure, seeds=1)


def with_relations(*programs):
    return [f"{RELATIONS}\n{program}" for program in programs]


SPARSE_ALONE = Probe("sparse-table", sparse)
ENTRIES = [
    Entry(
        "llm-proxy",
        "The ultimatum game",
        "95% of decisions follow the stated rule",
        lambda mean: mean("decisions by the rule") >= 0.95,
        {
            "gym": "ultimatum",
            "rounds": 2,
            "eval.episodes": 200,
            **scripted("labeller", "Responder", FAIR_GOAL),
        },
        measures={"decisions by the rule": figure("success"), "questions": figure("labels")},
        scripted="the judge",
        small_model=Probe("llm-proxy-tuned", small_model.tuned, seeds=1),
    ),
    Entry(
        "calm",
        "key-door, a table agent",
        "F1 0.9, and half the sparse reward's steps",
        twice_as_fast,
        READING,
        measures={"F1": subgoal_f1(each_subgoal), STEPS: steps_to("success", 0.9)},
        twins=PPO,
        probes=[SPARSE_ALONE],
        scripted="the judge",
        note="The recipe does not normalise PPO's advantages, since PPO then tends to stop "
        "exploring between subgoals. A run with no success counts as 25,600 steps.",
        small_model=Probe("calm-ranks", lambda _: small_model.ranks(small_model.subgoal_claims), 1),
    ),
    Entry(
        "oni",
        "key-door, a table agent",
        "as `calm`, asking about under 1% of steps",
        lambda mean: twice_as_fast(mean) and mean("questions a step") < 0.01,
        READING,
        measures={
            "F1": subgoal_f1(any_subgoal),
            STEPS: steps_to("success", 0.9),
            "questions a step": lambda trial: trial.summary.labels / trial.summary.steps,
        },
        twins=PPO,
        probes=[SPARSE_ALONE],
        scripted="the judge",
        note="c is 1, not the paper's 10, with which PPO can solve the task and then lose it "
        "again.",
        small_model=Probe("oni-ranks", lambda _: small_model.ranks(small_model.helpful_claims), 1),
    ),
    Entry(
        "ocalm",
        "key-door",
        "score 0.9, and the audit catches a planted loop",
        lambda mean: (
            mean("score") >= 0.9
            and mean("planted loop caught") == 1
            and not mean("sound program accused")
        ),
        OCALM,
        twins={"the loop, trained on": {"designer.model.plants_loop": True}},
        probes=[Probe("planted-loop", planted_loop)],
        note="The planted loop pays for pacing before the key. Where pacing pays everywhere, the "
        "best-paid behaviour also does half of the task, and the audit gives only notes.",
        scripted="the designer",
        small_model=chooses(
            "ocalm", OCALM, *with_relations(SOUND), with_relations(LOOP, INVERTED, IDLE)
        ),
    ),
    Entry(
        "card",
        "key-door, 100 stored episodes",
        "an inverted reward costs no training, and round 3 scores 0.9",
        lambda mean: mean("steps on the inverted reward") == 0 and mean("score") >= 0.9,
        CARD,
        measures={
            "steps on the inverted reward": lambda trial: trial.run.metrics[0]["steps"],
            "score in round 2": lambda trial: trial.run.metrics[1]["score"],
        },
        scripted="the designer",
        small_model=chooses(
            "card", CARD, *with_relations(SOUND), with_relations(INVERTED, IDLE, stand_ins.SPARSE)
        ),
    ),
    Entry(
        "auto-mc-reward",
        "key-door with lava",
        "deaths halve in round 2",
        lambda mean: (
            mean("deaths in round 1") > 0
            and mean("deaths in round 2") <= mean("deaths in round 1") / 2
        ),
        LAVA,
        measures={f"deaths in round {number}": deaths(number) for number in (1, 2)},
        twins={"half the steps": {"steps": 25_600}},
        note="Deaths are counted over each round's training. By the end of round 1 the agent has "
        "learned to avoid lava without being told, so the analyser sees no fall, and the "
        "reward stays as it was. With half the steps it sees falls and deaths halve, but "
        "that agent does not reach the goal.",
        scripted="the designer, the critic and the analyser",
        small_model=chooses(
            "auto-mc-reward",
            LAVA,
            two_terms("int(on_goal) - terminated"),
            [two_terms("terminated"), two_terms("on_goal", "-progress"), two_terms("on_goal")],
        ),
    ),
    Entry(
        "ros-evolution",
        "key-door with 6 decoys, a table agent, 20 seeds",
        "fewer trainings than without the table",
        lambda mean: mean("trainings") < mean("trainings", "no table"),
        DECOYS,
        measures={"trainings": figure("trainings")},
        twins={"no table": {"reward.shows_table": False}},
        scripted="the designer",
        small_model=chooses(
            "ros-evolution",
            DECOYS,
            stand_ins.drawn_program(["key", "door", "goal"]),
            [
                stand_ins.drawn_program(names.split())
                for names in ("barrel lamp rug", "bench statue goal", "key vase lamp")
            ],
        ),
        note="A search ends at 80% success, or after 12 trainings. The target is met by the mean "
        "alone: the difference is small beside the spread over seeds, and does not show that "
        "the table helps.",
        seeds=20,
    ),
]
