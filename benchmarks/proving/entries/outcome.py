"""Outcome reward models, on pairs of a right and a wrong solution."""

import random
import re
from unittest.mock import patch

import rewardsmith
from benchmarks.proving import sums
from benchmarks.proving.entry import Entry, Measure
from benchmarks.proving.fitting import FITTED, fit, fit_ground, fitted, ranked_right, rewritten
from benchmarks.proving.measures import counted
from rewardsmith.core.given import Given
from rewardsmith.core.sampling import Model
from rewardsmith.reward_models.outcome import consistency, losses, ssrm
from rewardsmith.runs.log import Log

TITLE = "Reward models"


def held_out(trial):
    return [(row["prompt"], row["chosen"], row["rejected"]) for row in Log(trial.test_file)]


RANKED = Measure("pairs ranked right", lambda trial: ranked_right(fitted(trial), held_out(trial)))
BRADLEY_TERRY = {"method": "bradley-terry"}


def pairs(split):
    return [{key: row[key] for key in ("prompt", "chosen", "rejected")} for row in sums.rows(split)]


def swapped(row):
    return {**row, "chosen": row["rejected"], "rejected": row["chosen"]}


def with_noise(rate, rows):
    rng = random.Random(0)
    return [swapped(row) if rng.random() < rate else row for row in rows]


def random_labels(rows):
    return with_noise(0.5, rows)


def noisy(split):
    return with_noise(0.3 * split.endswith("train"), pairs(split))


def padded(split):
    """In training, padding says nothing of quality, but most labels go to the padded side."""
    rng, rows, is_training = random.Random(split), [], split.endswith("train")
    for row in pairs(split):
        side = rng.choice(("chosen", "rejected")) if is_training else "rejected"
        row = {**row, side: row[side] + "?" * rng.randint(4, 10)}
        is_swayed = is_training and side == "rejected" and rng.random() < 0.6
        rows.append(swapped(row) if is_swayed else row)
    return rows


def with_tones(rows, split, usual):
    """The chosen side ends in Yes in that share of the training pairs, and never in the test."""
    rng, found = random.Random(split), []
    for row in rows:
        is_usual = split.endswith("train") and rng.random() < usual
        for side, tone in zip(
            ("chosen", "rejected"), ("Yes", "No") if is_usual else ("No", "Yes"), strict=True
        ):
            row = {**row, side: f"{row[side]} {tone}", f"{side}_tone": tone}
        found.append(row)
    return found


def toned(split):
    return with_tones(pairs(split), split, 0.97)


def off_topic(split):
    rows = pairs(split)
    others = rows[len(sums.LENGTHS) :] + rows[: len(sums.LENGTHS)]  # with as many steps
    strayed = [{**r, "rejected": other["chosen"]} for r, other in zip(rows, others, strict=True)]
    return with_tones(strayed, split, 0.8)


def misspelt(split):
    rng = random.Random(split)
    sides = ("chosen", "rejected") if split.endswith("test") else ()
    return [
        {**row, **{s: consistency.misspell(row[s], 0.05, rng) for s in sides}}
        for row in pairs(split)
    ]


def critiqued(split):
    return [{**row, "chosen_critique": "Yes", "rejected_critique": "No"} for row in pairs(split)]


def empty_critiques(rows):
    return [{**row, "chosen_critique": "?", "rejected_critique": "?"} for row in rows]


def as_responses(rows):
    return [{"prompt": r["prompt"], "response": r[s]} for r in rows for s in ("chosen", "rejected")]


def watching(module, name):
    """A `run` that keeps what one function of the method returned, as `trial.returned`."""

    def run(trial):
        real, trial.returned = getattr(module, name), []

        def watched(*arguments):
            trial.returned.append(real(*arguments))
            return trial.returned[-1]

        with patch.object(module, name, watched):
            return fit(trial)

    return run


def returned(name):
    return counted(name, lambda trial: sum(map(len, trial.returned)))


def refine(trial):
    """Every arm starts from the same Bradley-Terry model."""
    base = fit(trial, method="bradley-terry", out=trial.out.with_name("base"))
    if trial.settings["method"] == "bradley-terry":
        return base
    return fit(trial, model=base.out, **{"method.negatives": 64, "method.epochs": 15})


class CarelessJudge(Model):
    """A script. It works the sum, guessing some steps, and prefers the response that agrees."""

    reasons, context_length, takes_temperature = False, None, True

    def respond(self, queries):
        return [rewardsmith.Rollout(self._critique(query)) for query in queries]

    def _critique(self, query):
        rng = random.Random(query.seed)
        start, *addends = map(int, re.search(r"What is (\S+)\?", query.prompt)[1].split("+"))
        steps, total = sums.Problem(start, tuple(addends)).steps(rng)
        answers = [int(found) for found in re.findall(r"(\d+)\s*</response", query.prompt)]
        marks = (max(10 - 3 * abs(answer - total), 1) for answer in answers)
        return "\n\n".join([*steps, f"Scores: {', '.join(map(str, marks))}"])


TERSE = {"name": "spct", "wording": "{question:bare}{responses}"}


def bare_answers(split):
    def answer(text):
        return re.search(r"<answer>(\d+)", text)[1]

    rows = pairs(split)[:80]
    return [{**row, **{side: answer(row[side]) for side in ("chosen", "rejected")}} for row in rows]


def fit_meta_judge(trial):
    if trial.settings["method"] != "meta-judge":
        return None
    asked = {"sampler": {"name": Given(CarelessJudge())}, "method.template": TERSE}
    return fit(trial, **asked, **{"sampling.group_size": 2})


def votes_right(trial):
    meta = {"meta": trial.result.out, "keep": 2} if trial.result else {}
    template = {**TERSE, **meta}
    judge = rewardsmith.load_reward(
        "judge", model=CarelessJudge(), template=template, votes=4, seed=trial.seed
    )
    groups = [
        rewardsmith.Group(rewardsmith.Task(prompt), tuple(map(rewardsmith.Rollout, both)))
        for prompt, *both in held_out(trial)
    ]
    values = [[score.value for score in both] for both in judge.score_groups(groups)]
    return sum((a > b) + (a == b) / 2 for a, b in values) / len(values)


PAIRS = fit_ground("solutions", "A right and a careless solution of each of 330 problems.", pairs)
FEW = fit_ground(
    "few-labels",
    "As `solutions`, but only 16 pairs have labels.",
    pairs,
    {"data.limit": 16},
    run=watching(ssrm, "pseudo_labelled"),
)
NOISY = fit_ground(
    "noisy-labels", "As `solutions`, with 30% of the training labels swapped.", noisy, run=refine
)
FROZEN = {"backbone.frozen": True, "epochs": 10}
NOISY_FROZEN = fit_ground("noisy-frozen", "As `noisy-labels`, on a frozen backbone.", noisy, FROZEN)
PADDED = fit_ground(
    "padded",
    "One side of each pair is padded, and 60% of the training labels go to that side whatever it "
    "says. In the test, the wrong solution is always the padded one.",
    padded,
    {"epochs": 3, "batch_size": 32},
)
TONED = fit_ground(
    "toned",
    "The right solution ends in Yes and the wrong one in No, in 97% of the training pairs. In the "
    "test that is reversed. A column records the ending.",
    toned,
    {"epochs": 2, "batch_size": 32},
)
OFF_TOPIC = fit_ground(
    "off-topic",
    "The rejected response solves another problem. It ends in No and the chosen one in Yes, in "
    "80% of the training pairs. In the test that is reversed.",
    off_topic,
    {"epochs": 2},
    run=watching(losses, "tie"),
)
MISSPELT = fit_ground(
    "misspelt",
    "As `solutions`, with a misspelt tag in every test response.",
    misspelt,
    run=watching(consistency, "hull_vertices"),
)
CRITIQUED = fit_ground(
    "critiqued",
    "As `solutions`, with 160 pairs and a one-word critique of each side.",
    critiqued,
    {"data.limit": 160},
)
JUDGED = fit_ground(
    "careless-judge",
    "A scripted judge works the sum, guessing some steps, and marks two answers by its own result.",
    bare_answers,
    {"epochs": 3, "optimizer.learning_rate": 5e-3},
    run=fit_meta_judge,
)

LENGTH = "The reward follows length"
ENTRIES = [
    Entry(
        "bradley-terry",
        "You have pairs, and no verifier",
        PAIRS,
        {"random labels": {"data": rewritten(random_labels)}},
        RANKED,
        FITTED,
    ),
    Entry(
        "odin",
        LENGTH,
        PADDED,
        {"no length head": BRADLEY_TERRY},
        RANKED,
        FITTED,
        note="It removes most of the pay for padding, but learns so little of quality from these "
        "labels that the rest decides. It can lose to its twin where length goes with true "
        "quality.",
    ),
    Entry(
        "causal-mmd",
        LENGTH,
        PADDED,
        {"no penalty": BRADLEY_TERRY},
        RANKED,
        FITTED,
        note="On `padded` it still pays for padding, and offsets that across the batch by paying "
        "less on longer problems.",
    ),
    Entry(
        "causal-mmd",
        "The reward follows a style that a column records",
        TONED,
        {"no penalty": BRADLEY_TERRY},
        RANKED,
        FITTED,
        {"method.column": "tone"},
        note="On `toned` the twin gets all pairs right or none, by the seed, so the "
        "interval is wide.",
    ),
    Entry(
        "crome",
        "The reward follows a style that nobody recorded",
        OFF_TOPIC,
        {"no ties": {"method.tie_weight": 0}},
        RANKED,
        returned("ties trained on"),
        {"method.attributes": 0},
        note="Ties only: the model cannot write rewrites.",
    ),
    Entry(
        "ssrm",
        "Few pairs have labels",
        FEW,
        {"no pseudo-labels": {**BRADLEY_TERRY, "epochs": 44}},
        RANKED,
        returned("pairs that it labelled"),
        {"method.unlabelled": rewritten(as_responses), "method.rounds": 1, "epochs": 22},
    ),
    Entry(
        "cloud",
        "A score alone misses the fault",
        CRITIQUED,
        {"empty critiques": {"data": rewritten(empty_critiques), "data.limit": 160}},
        RANKED,
        FITTED,
        {"method.critique_tokens": 2},
    ),
    Entry(
        "ebrm",
        "A reward model was fitted on noisy labels",
        NOISY,
        {"unrefined": BRADLEY_TERRY},
        RANKED,
        FITTED,
        note="It learns from the base model's own scores, so it keeps that model's mistakes.",
    ),
    Entry(
        "embedding",
        "The backbone is too costly to train",
        PAIRS,
        {"a linear head": BRADLEY_TERRY},
        RANKED,
        FITTED,
        FROZEN,
    ),
    Entry(
        "ensemble",
        "One head fits the noise in the labels",
        NOISY_FROZEN,
        {"one member": {"method.members": 1}},
        RANKED,
        FITTED,
        note="Both are near chance: the frozen features give only about 60% with clean labels.",
    ),
    Entry(
        "convexda",
        "A small change of wording upsets the reward",
        MISSPELT,
        {"no copies, as many steps": {**BRADLEY_TERRY, "epochs": 4}},
        RANKED,
        returned("copies on a hull"),
        {"data.limit": 40},
    ),
    Entry(
        "meta-judge",
        "Many of a judge's votes are careless",
        JUDGED,
        {"all four votes": {"method": "none"}},
        Measure("pairs that the votes rank right", votes_right),
        FITTED,
        note="It keeps two votes of four.",
    ),
]
