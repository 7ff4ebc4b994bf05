"""Methods that train a policy on a verifiable reward."""

from dataclasses import replace
from statistics import fmean

import rewardsmith
from benchmarks.proving import parts, sums
from benchmarks.proving.entry import Entry, Ground, Measure
from benchmarks.proving.grounds import (
    HIDDEN,
    MARKED,
    MOSTLY,
    PADDED,
    RARE,
    STUCK,
    hard_rows,
    lesson,
    shown,
)
from benchmarks.proving.measures import (
    ACCURACY,
    DROPPED,
    PASS_AT_K,
    PUSHED_DOWN,
    PUSHED_UP,
    TRAINED,
    counted,
    logged,
    responses,
    with_part,
)
from benchmarks.proving.parts import part

TITLE = "Policy methods"


def _partly_unlearnable(split):
    """In three sources of four, every reference is a number that the model cannot write."""
    rows = hard_rows(split)
    if split.endswith("test"):
        return rows
    lost = [{"source": f"lost-{number}", "reference": "99"} for number in range(3)]
    kinds = [{"source": "sound"}, *lost]
    return [row | kinds[number % 4] for number, row in enumerate(rows)]


def _checking_first(problem, rng):
    if rng.random() < 0.7:
        return lesson(problem.question, problem.response(rng))
    steps, answer = replace(problem, writer=sums.Slipping(0.3)).steps(rng)
    return lesson(problem.question, sums.layout(["first,", *steps], answer))


BARREN = replace(
    HIDDEN,
    name="barren",
    description="As `hidden`, but three sources in four have references that no sample matches.",
    rows=_partly_unlearnable,
    settings={"steps": 6},
)
CRAMPED = replace(
    PADDED,
    name="cramped",
    description="As `rambling`, with a token limit that leaves the longest sums no step to waste.",
    settings={**PADDED.settings, "sampling.max_new_tokens": 26},
)
PHRASED = Ground(
    "phrased",
    "As `rare`, but 30% of responses open with a phrase of reasoning, and those slip far less.",
    shown([_checking_first], MOSTLY, 200, ["first,"]),
    hard_rows,
    {"steps": 6},
)


def _held_out(trial):
    return [pair for g in trial.answers for pair in zip(g.rollouts, g.scores, strict=True)]


def _brier(trial):
    """A response that states no confidence has the worst score."""
    tasks = trial.tasks(asked_as="rlcr")
    groups = trial.sample(tasks, rewardsmith.load_reward("calibration"))
    return fmean(score.parts.get("brier", 1) for group in groups for score in group.scores)


BRIER = Measure("Brier score", _brier, lower_is_better=True, is_share=False)
CUT_OFF = Measure(
    "responses cut off",
    lambda trial: fmean(rollout.truncated for rollout, _ in _held_out(trial)),
    lower_is_better=True,
)
WRONG_LENGTH = Measure(
    "tokens in a wrong answer",
    lambda trial: fmean(r.length for r, score in _held_out(trial) if not score.correct),
    lower_is_better=True,
    is_share=False,
)
SHIFTED = logged("drift of the policy within a batch", "policy_shift")

_GRPO = {"`grpo`": {"method": "grpo"}}
_PSR = {"`psr`": {"method": "psr"}}
_NO_BASELINE = {"no baseline": {"advantage": "reward-itself"}}
_OFFSET = {"shaping": [part(parts.Offset)]}
_ONE_SAMPLE = {**_OFFSET, "sampling.group_size": 1, "sampling.prompts_per_step": 64}
_REUSED = {
    "steps": 2,
    "sampling.prompts_per_step": 16,
    "updates.minibatches": 2,
    "updates.epochs": 3,
}
_UNREFILLED = {"steps": 3, "sampling.refills": 0}
_LEVELS = "The reward's level depends on the prompt"
_MANY_UPDATES = "Each batch serves many updates"
_NARROWING = "Training lowers pass@k"
_FLAT = "Most groups are all wrong"
_REUSE_NOTE = "Method and twin take six updates from each of two batches."

ENTRIES = [
    Entry(
        "grpo",
        "The commonest answer is often wrong",
        HIDDEN,
        {"rewards inverted": {"stand_in": "inverted"}},
        ACCURACY,
        TRAINED,
    ),
    Entry("grpo", _LEVELS, HIDDEN, _NO_BASELINE, ACCURACY, PUSHED_DOWN, _OFFSET),
    Entry(
        "rloo",
        f"{_LEVELS}, and groups are of two",
        HIDDEN,
        _NO_BASELINE,
        ACCURACY,
        PUSHED_DOWN,
        {**_OFFSET, "sampling.group_size": 2, "sampling.prompts_per_step": 32},
    ),
    Entry(
        "reinforce++",
        "Rewards are far from zero, and there is one sample of each prompt",
        HIDDEN,
        {"no whitening": {"advantage": "reward-itself"}},
        ACCURACY,
        PUSHED_DOWN,
        _ONE_SAMPLE,
    ),
    Entry(
        "ppo",
        f"{_LEVELS}, and there is one sample of each",
        HIDDEN,
        {"no critic": {"advantage": "whitened-returns", "steps": 5}},
        ACCURACY,
        logged("the critic's values, summed", "value"),
        {**_ONE_SAMPLE, "advantage.relative_rate": 10, "advantage.warmup_steps": 8, "steps": 13},
        "Its critic first learns alone for 8 steps, and at ten times the policy's rate.",
    ),
    Entry(
        "dr-grpo",
        "Wrong answers grow longer",
        PADDED,
        _GRPO,
        WRONG_LENGTH,
        PUSHED_DOWN,
        note="The symptom does not appear: in so few steps, GRPO's wrong answers do not grow.",
    ),
    Entry(
        "cosine-length",
        "Responses run into the token limit",
        CRAMPED,
        {"no length reward": {"shaping": []}},
        CUT_OFF,
        with_part("rewards reshaped", "unshaped", lambda _: True),
    ),
    Entry(
        "ghpo",
        "No sample of a prompt is right",
        STUCK,
        _GRPO,
        ACCURACY,
        responses("hinted responses", lambda row: "solution begins" in row["prompt"]),
    ),
    Entry(
        "dump",
        "Some sources cannot be learned",
        BARREN,
        _GRPO,
        ACCURACY,
        counted(
            "spread of the sources' chances",
            lambda trial: max(abs(step["chance_sound"] - 0.25) for step in trial.metrics),
        ),
    ),
    Entry(
        "dapo",
        _FLAT,
        BARREN,
        {"no refills": {"selectors": [], "sampling.refills": 0}},
        ACCURACY,
        DROPPED,
        {"steps": 3},
        "With refills it samples up to four times as much as its twin.",
    ),
    Entry(
        "reinforce-rej",
        _FLAT,
        BARREN,
        {"uniform groups kept": {"selectors": []}},
        ACCURACY,
        responses("responses zeroed", lambda row: row["advantage"] == 0),
    ),
    Entry("ssb", _FLAT, BARREN, _GRPO, ACCURACY, logged("responses replayed", "replayed")),
    Entry(
        "redit",
        _FLAT,
        BARREN,
        _GRPO,
        ACCURACY,
        with_part("rewards dithered", "dither"),
        note="What it gives a group with equal rewards is noise, as large as a real advantage.",
    ),
    Entry(
        "cispo",
        f"{_MANY_UPDATES}, and the right token is rare",
        RARE,
        {"PPO's clip": {"objective": "clipped"}},
        ACCURACY,
        SHIFTED,
        _REUSED,
        _REUSE_NOTE,
    ),
    Entry(
        "gspo",
        _MANY_UPDATES,
        RARE,
        {"a ratio for each token": {"objective": "clipped"}},
        ACCURACY,
        SHIFTED,
        {**_REUSED, "objective.low": 0.01, "objective.high": 0.01},
        f"{_REUSE_NOTE} Its range is the twin's 0.2, spread over 20 tokens. The recipe's 3e-4 "
        "suits far longer responses, and did worse than the twin here.",
    ),
    Entry(
        "archer",
        _MANY_UPDATES,
        RARE,
        {"one clip for all tokens": {"weightings": []}},
        ACCURACY,
        SHIFTED,
        _REUSED,
        _REUSE_NOTE,
    ),
    Entry(
        "forking-tokens",
        "A few tokens decide the answer",
        HIDDEN,
        {"all tokens": {"weightings": []}},
        ACCURACY,
        TRAINED,
        _UNREFILLED,
    ),
    Entry(
        "forking-tokens",
        "A few tokens decide the answer",
        HIDDEN,
        {"the other four fifths": {"weightings": [part(parts.lowest_entropy)]}},
        ACCURACY,
        TRAINED,
        _UNREFILLED,
    ),
    Entry(
        "prorl",
        "The KL term holds the policy back",
        HIDDEN,
        {"no resets": {"auxiliaries": []}},
        ACCURACY,
        logged("resets", "reference_reset"),
        {
            "kl.weight": 3,
            "sampling.refills": 0,
            "auxiliaries": [{"name": "reset-reference", "every": 1}],
        },
        "A KL weight of 3 stands for a long run's, and the reference is reset at every step.",
    ),
    Entry(
        "nsr",
        _NARROWING,
        RARE,
        _PSR,
        PASS_AT_K,
        PUSHED_DOWN,
        note="The symptom does not appear: `psr` raises pass@4 here. With one update a batch the "
        "two methods have the same expected gradient, but for the weight of lengths, and "
        "differ only in their noise.",
    ),
    Entry("w-reinforce", _NARROWING, RARE, _PSR, PASS_AT_K, PUSHED_DOWN),
    Entry("psr", "Only pass@1 matters", RARE, {"`nsr`": {"method": "nsr"}}, ACCURACY, PUSHED_UP),
    Entry(
        "raft",
        "Some samples are right",
        HIDDEN,
        {"all samples imitated": {"advantage.wrong": 1}},
        ACCURACY,
        PUSHED_UP,
    ),
    Entry(
        "online-dpo",
        "Pairs from the starting model go stale",
        RARE,
        {"the starting model samples": {"sampling.model": "reference", "auxiliaries": []}},
        ACCURACY,
        TRAINED,
    ),
    Entry(
        "rlcr",
        "The stated confidence means nothing",
        MARKED,
        {"no reward for calibration": {"shaping": []}},
        BRIER,
        with_part("confidences scored", "brier"),
        {"steps": 14},
    ),
    Entry(
        "rpr",
        "The reward misses four right answers in five",
        PHRASED,
        {"no bonus": {"shaping": [part(parts.Missing)]}},
        ACCURACY,
        with_part("rewards lifted", "patterns"),
        {
            "shaping": [
                part(parts.Missing),
                {"name": "pattern-bonus", "phrases": ["first"], "weight": 2},
            ]
        },
        "The model's one phrase earns the whole bonus of 0.1, which twenty phrases do elsewhere.",
    ),
    Entry(
        "raif",
        "Right answers are rare, and rows have solutions",
        HIDDEN,
        {"no cloning": {"auxiliaries": []}},
        ACCURACY,
        logged("loss of cloning, summed", "cloning_loss"),
        note="Reasoning always helps here, so its filter of prompts is not put to the test.",
    ),
]
