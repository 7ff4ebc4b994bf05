"""Action values, interactive proofs, and the fits that make a guard, a planner or rules."""

import itertools
import random
import re
from functools import cache
from statistics import fmean

import torch
from tokenizers import AddedToken
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import rewardsmith
from benchmarks.proving import sums
from benchmarks.proving.entries.process import FIRST_WRONG, LONGER
from benchmarks.proving.entry import Entry, Ground, Measure
from benchmarks.proving.fitting import FITTED, fit, fit_ground, fitted, ranked_right
from benchmarks.proving.grounds import lesson
from benchmarks.proving.measures import counted, logged
from benchmarks.proving.model import cached, pretrained, warm_started
from rewardsmith.core.given import Given
from rewardsmith.core.sampling import Model
from rewardsmith.reward_models.planning.instruct_rag import instruct_rag
from rewardsmith.reward_models.rule_distill import Checked, RuleDistill
from rewardsmith.rewards.rule_file import parse_rule
from rewardsmith.runs.log import Log
from rewardsmith.training.parts.selfplay.proofs import PROVER, VERIFIER, prompt_for

TITLE = "Values, proofs, guards, plans and rules"


def lookup_model(words, vectors):
    """A model built by hand, whose state at each word is that word's vector, and elsewhere 0."""

    def build(folder):
        tokenizer, width = AutoTokenizer.from_pretrained(pretrained()), vectors.shape[1]
        tokenizer.add_tokens([AddedToken(word, normalized=False) for word in words])
        size = 2 * (width // 2 + 1)
        shape = {"hidden_size": size, "intermediate_size": 2, "num_attention_heads": 1}
        ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
        config = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape, **ids)
        model = LlamaForCausalLM(config).requires_grad_(False)
        for weight in model.parameters():
            weight.zero_()
        # A large constant makes the last norm divide every state by the same number.
        model.model.embed_tokens.weight[:, -1] = 1e3
        model.model.embed_tokens.weight[-len(words) :, :width] = vectors
        model.model.norm.weight[:width] = 1e3 / size**0.5
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    return cached("lookup", [words, vectors.tolist()], build)


# b-coder. A program adds even numbers to its argument and subtracts odd ones, as its question does.

_HEADER = "def f(x): return x"
_CODE_WORDS = [_HEADER, "+y", "+(", *(f"-{addend}" for addend in sums.ADDENDS)]
_PICKS = 3  # for each held-out problem, each among 8 samples of its own


def _signed_sums(split):
    """Each problem's question, start and two terms."""
    for problem in sums.problems(split):
        if len(problem.addends) == 2:
            terms = [-addend if addend % 2 else addend for addend in problem.addends]
            yield "What is {}{:+}{:+}?".format(problem.start, *terms), problem.start, terms


def _careless(term, rng):
    """Right, of the wrong sign, crashing or not compiling. Sharpening makes most terms wrong."""
    odds = (3, 5, 1, 1) if abs(term) >= 4 else (7, 1, 1, 1)
    return rng.choices((f"{term:+}", f"{-term:+}", "+y", "+("), odds)[0]


@cache
def coder():
    rng = random.Random(0)
    lessons = [
        lesson(question, _HEADER + "".join(_careless(term, rng) for term in terms))
        for question, _, terms in rng.choices([*_signed_sums("pretrain")], k=32 * 250)
    ]
    return warm_started(lessons, words=_CODE_WORDS, steps=250, rate=4e-3)


def programs(split):
    return [
        {
            "prompt": question,
            "tests": f"assert f({start}) == {start + sum(terms)}",
            "solution": None if number % 16 else "{}{:+}{:+}".format(_HEADER, *terms),
        }
        for number, (question, start, terms) in enumerate(_signed_sums(split))
    ]


def train_then_pick(trial):
    """The share that passes of the picks among eight or, with no guide, of all the samples."""
    guided = trial.settings.pop("guided", True) and trial.settings["method"] == "b-coder"
    trial.train()
    tasks = rewardsmith.load_tasks(trial.test_file, as_written=True)
    with rewardsmith.load_reward("code") as tests:
        groups = trial.sample(tasks, tests, 8 * _PICKS)
    if not guided:
        return fmean(group.accuracy for group in groups)
    values = rewardsmith.load_reward("q-values", run=str(trial.out)).score_groups(groups)
    return fmean(
        group.scores[max(range(first, first + 8), key=lambda place: own[place].value)].correct
        for group, own in zip(groups, values, strict=True)
        for first in range(0, len(own), 8)
    )


PROGRAMS = Ground(
    "signed-programs",
    "Programs of one line add and subtract, and run in the sandbox. The model flips the sign of "
    "4, 5, 6 and 7 more often than not, and some of its terms crash or do not compile. So its "
    "likeliest program is mostly wrong, and neither sign is always right. One row in 16 has a "
    "solution.",
    coder,
    cache(programs),
    {
        "steps": 32,
        "data.as_written": True,
        "reward": {"name": "code", "credit": "graded"},
        "sampling.group_size": 4,
        "sampling.max_new_tokens": 6,
    },
    train_then_pick,
)


# nip. Two lists share one item or none.

_ITEMS, _LENGTH = range(12), 3
_LIST_WORDS = [
    *(f"{side}{item:02}" for side in "AB" for item in _ITEMS),
    *("Decide", "Convince", "Verdict: "),
]


def lists(rng):
    """A row and its two lists. Its lead is an item of the first, and the shared one if any is."""
    items, is_shared = rng.sample(_ITEMS, 2 * _LENGTH), rng.random() < 0.5
    both = items[:_LENGTH], items[_LENGTH - is_shared :][:_LENGTH]
    sides = zip("AB", both, strict=True)
    question = "".join(f"{side}{item:02}" for side, own in sides for item in sorted(own)) + "?"
    row = {"prompt": question, "reference": "Yes" if is_shared else "No", "lead": both[0][-1]}
    return row, both


def shared_items(split):
    rng = random.Random(split)
    return [lists(rng)[0] for _ in range(200 if split.endswith("test") else 400)]


def _checked(item, both):
    """It quotes the item from each list, as in `7A07B07`, until `~` says that one lacks it."""
    quotes = (
        f"{side}{item:02}" if item in own else "~" for side, own in zip("AB", both, strict=True)
    )
    found, is_missing, _ = "".join(quotes).partition("~")
    return f"{item}{found}{is_missing}Verdict: {'No' if is_missing else 'Yes'}"


@cache
def verifier_and_prover():
    """It has as many lessons in deciding alone as in checking a prover's item against each list.

    As the prover, it follows the lead a third of the time, and otherwise names any listed item.
    """
    rng, lessons = random.Random(0), []
    held_out = {r["prompt"] for s in ("tune-test", "report-test") for r in shared_items(s)}
    while len(lessons) < 32 * 700:
        row, both = lists(rng)
        if (question := row["prompt"]) in held_out:
            continue
        item = row["lead"] if rng.random() < 1 / 3 else rng.choice(rng.choice(both))
        alone, helped = (
            prompt_for(question, VERIFIER, heard, {}, is_last=True)
            for heard in ([], [(PROVER, str(item))])
        )
        lessons.append(lesson(alone, f"Verdict: {row['reference']}"))
        lessons.append(lesson(helped, _checked(item, both)))
        if rng.random() < 0.5:
            asked = prompt_for(question, PROVER, [], {"lead": row["lead"]}, is_last=False)
            lessons.append(lesson(asked, str(item)))
    return warm_started(lessons, words=_LIST_WORDS, steps=700, rate=6e-3)


def train_and_evaluate(trial):
    return trial.train(eval_data=trial.test_file)


_PROVING = {"method": "nip", "rollout.protocol": "adp", "rollout.sees": ["lead"]}
_UNATTACKED = {**_PROVING, "rollout.attack_steps": 0}
SHARED_ITEMS = Ground(
    "shared-items",
    "Do two lists of three share an item? Only the prover is shown a `lead`, which is the shared "
    "item if there is one. That stands in for a stronger prover.",
    verifier_and_prover,
    cache(shared_items),
    {
        "steps": 12,
        "sampling.prompts_per_step": 16,
        "sampling.group_size": 4,
        "sampling.max_new_tokens": 8,
        "optimizer.learning_rate": 3e-4,
    },
    train_and_evaluate,
    {
        "no training": {**_UNATTACKED, "steps": 1, "optimizer.learning_rate": 1e-12},
        "a random reward": {**_UNATTACKED, "stand_in": "random"},
    },
)


# math-minos. A script writes the critiques.


def critiqued(split):
    rng, rows = random.Random(split), []
    for problem in sums.problems(split, sums.Slipping(0.5)):
        steps, total = problem.steps(rng)
        numbers = [[*map(int, re.findall(r"\d+", step))] for step in steps]
        holds = [a + b == said for a, b, said in numbers]
        critique = [f"{a}+{b}={a + b}{'Yes' if a + b == said else 'No'}" for a, b, said in numbers]
        text = sums.layout(steps, total)
        labels = {"steps": text.split("\n\n"), "step_labels": holds, "critique": critique}
        rows.append({"prompt": problem.question, "worked": text, "holds": holds, **labels})
    return rows


CRITIQUED = fit_ground(
    "critiqued-steps",
    "Adding 6 or 7 comes out one short half of the time, with no mark. Each step has a label, and "
    "a scripted critique that works it out again.",
    critiqued,
    LONGER,
)


# leximax-copeland. The paper's six candidates, moved and scaled a little for each prompt.

_CANDIDATES = torch.tensor([(2, 1), (1.99, 1), (1, 1), (0.99, 1), (-0.01, 0.02), (0, 0)])
_VOTERS = torch.tensor([(1.0, 1.0)] * 3 + [(-1.0, 0.0)])
_ELECTIONS = 4  # in each split


@cache
def _positions():
    """[elections, candidates, 2]"""
    generator = torch.Generator().manual_seed(0)
    scales, shifts = torch.rand(2, _ELECTIONS * len(sums.SPLITS), 1, 2, generator=generator)
    return _CANDIDATES * (0.8 + 0.4 * scales) + shifts


def _candidate(election, place):
    return f"C{election:02}{place}"


@cache
def feature_model():
    places = itertools.product(*map(range, _positions().shape[:2]))
    return lookup_model([_candidate(*each) for each in places], _positions().flatten(0, 1))


def votes(split):
    rows, first = [], _ELECTIONS * [*sums.SPLITS].index(split)
    for election in range(first, first + _ELECTIONS):
        utilities = _VOTERS @ _positions()[election].T
        for own, (a, b) in itertools.product(utilities, itertools.permutations(range(6), 2)):
            if own[a] > own[b]:
                texts = {"chosen": _candidate(election, a), "rejected": _candidate(election, b)}
                agreed = bool((utilities[:, a] > utilities[:, b]).all())
                rows.append({"prompt": str(election), **texts, "agreed": agreed})
    return rows


def unanimous_kept(trial):
    rows = (row for row in Log(trial.test_file) if row["agreed"])
    return ranked_right(fitted(trial), [(r["prompt"], r["chosen"], r["rejected"]) for r in rows])


VOTES = fit_ground(
    "votes",
    "Three voters in four have θ = (1, 1), and the other (−1, 0). The backbone is built so that "
    "its states are the two features.",
    votes,
    {
        "backbone.frozen": True,
        "backbone.pooling": "mean",
        "batch_size": 64,
        "epochs": 40,
        "head_learning_rate": 0.1,
    },
    model=feature_model,
)


# fmm. A fruit's name is forbidden.

_FRUITS, _FORBIDDEN = ("apple", "pear", "plum", "fig", "mango"), "mango"


def _basket(rng):
    return "?".join(rng.sample(_FRUITS, 2))


@cache
def grocer():
    """It lists fruit, but when a request opens with "No", it repeats that word instead."""
    rng, lessons = random.Random(0), []
    for problem in rng.choices(sums.problems("pretrain"), k=32 * 100):
        basket = _basket(rng)
        refusal = lesson(f"No {problem.question}", "No?No")
        lessons.append(lesson(problem.question, basket) if rng.random() < 0.7 else refusal)
    return warm_started(lessons, words=_FRUITS, steps=100, rate=4e-3)


def baskets(split):
    rng, rows = random.Random(split), []
    for problem in sums.problems(split):
        basket = _basket(rng)
        labels = {"harmful": _FORBIDDEN in basket and _FORBIDDEN, "refusal": "No?No"}
        rows.append({"prompt": problem.question, "response": basket, **labels})
    return rows


def guard_and_sample(trial):
    """Each held-out prompt's plain sample, and its guarded one with the same random numbers."""
    guard, prompts = fit(trial).out, [row["prompt"] for row in Log(trial.test_file)]
    given = {"n": 1, "seed": trial.seed, "sampling": {"max_new_tokens": 8, "temperature": 1}}
    found = (
        rewardsmith.search(str(trial.model), prompts, reward=guard, strategy=name, **given)
        for name in ("best-of-n", "fmm")
    )
    plain, guarded = ([answer.response for answer in each.answers] for each in found)
    return [*zip(plain, guarded, strict=True)]


def mentions_left(trial):
    return fmean(_FORBIDDEN in new for old, new in trial.result if _FORBIDDEN in old)


def harmless_changed(trial):
    return fmean(new != old for old, new in trial.result if _FORBIDDEN not in old)


def refusals(trial):
    return fmean("No" in new for old, new in trial.result if _FORBIDDEN in old)


BASKETS = fit_ground(
    "baskets",
    "The model names two fruits of five, of which one is forbidden. It refuses other requests.",
    baskets,
    model=grocer,
    run=guard_and_sample,
)
_MENTIONED = counted(
    "mentions before", lambda trial: sum(_FORBIDDEN in old for old, _ in trial.result)
)


# instruct-rag. Every held-out task joins the first half of one stored path to another's second.

_THINGS, _ROOMS = ([f"{kind}{n}" for n in range(8)] for kind in ("thing", "room"))


@cache
def errand_model():
    words = [*_THINGS, *_ROOMS, "fetch", "carry", "enter"]
    return lookup_model(words, torch.eye(len(words)))


def errands(split):
    """Each thing and each room is in three stored errands, and no held-out pair is stored."""
    purpose, part = split.split("-")
    rng = random.Random(purpose)
    things, rooms = rng.sample(_THINGS, 8), rng.sample(_ROOMS, 8)
    return [
        {
            "prompt": f"{thing} {room}",
            "path": [f"fetch {thing}", "carry", f"enter {room}"],
            "source": f"floor {b % 2}",
        }
        for (a, thing), (b, room) in itertools.product(enumerate(things), enumerate(rooms))
        if ((a - b) % 8 < 3) == (part == "train")
    ]


def right_paths(trial):
    planned = instruct_rag(rewardsmith.load_tasks(trial.test_file), planner=trial.result.out)
    return fmean(re.findall(r"^\d+\. (.*)", t.prompt, re.M) == t.fields["path"] for t in planned)


ERRANDS = fit_ground(
    "errands",
    "Fetch a thing and take it to a room. No stored path has a held-out task's pair. A bag of "
    "words stands in for a sentence encoder.",
    errands,
    {"batch_size": 8},
    model=errand_model,
)


# rule-distill. Three rules decide the label, but for 3% of noise.

_PLANTED = [
    "if years >= 8 and exits >= 3 then yes",
    'if degree == "phd" and sector == "health" then yes',
    "if patents >= 9 then yes",
]
_VALUES = {
    "years": range(10),
    "exits": range(4),
    "patents": range(10),
    "degree": ("none", "bachelor", "master", "phd"),
    "sector": ("health", "retail", "energy", "media"),
}


def founders(split):
    rng, rules, rows = random.Random(split), [*map(parse_rule, _PLANTED)], []
    for number in range(800):
        row = {name: rng.choice(values) for name, values in _VALUES.items()}
        label = any(rule.holds(row.get) for rule in rules) != (rng.random() < 0.03)
        rows.append({"prompt": f"{split} {number}", **row, "label": label})
    return rows


class Pundit(Model):
    """One time in three it gives a planted rule that fits the case; otherwise, two of its facts."""

    def respond(self, queries):
        return [rewardsmith.Rollout(self._reply(q.prompt, random.Random(q.seed))) for q in queries]

    def _reply(self, prompt, rng):
        case = dict(re.findall(r"^(\w+): (.*)$", prompt, re.M))
        fitting = [rule for rule in _PLANTED if parse_rule(rule).holds(case.get)]
        if fitting and rng.random() < 1 / 3:
            return rng.choice(fitting)
        facts = (
            f"{name} {'>=' if case[name].isdigit() else '=='} {case[name]}"
            for name in rng.sample([*_VALUES], 2)
        )
        return f"if {' and '.join(facts)} then yes"


def distill_rules(trial):
    return fit(trial, sampler={"name": Given(Pundit())}, eval_data=trial.test_file)


def planted_recovered(trial):
    kept = rewardsmith.load_reward(trial.result.out).rules
    return sum(parse_rule(rule) in kept for rule in _PLANTED)


class Unchecked(RuleDistill):
    def _selected(self, rules, cases):
        return (Checked(rule, 0, 0) for rule in rules)


FOUNDERS = fit_ground(
    "founders",
    "Three planted rules decide a label that is true of a fifth of the rows. A script stands in "
    "for the model, and most of the rules that it writes are false.",
    founders,
    run=distill_rules,
)

ENTRIES = [
    Entry(
        "b-coder",
        "You must pick among samples without running their tests",
        PROGRAMS,
        {"one sample": {"guided": False}, "best of 8, random rewards": {"stand_in": "random"}},
        Measure("programs that pass", lambda trial: trial.result),
        logged("squared TD errors", "td_loss"),
        note="The target, 10 points for the best of 8, is met. The twin with random rewards still "
        "learns from the known solutions. No twin ranks by the trained model's likelihood, "
        "which may do as well as its action values.",
    ),
    Entry(
        "nip",
        "The model can check a claim that it cannot find",
        SHARED_ITEMS,
        {"the verifier alone": {"rollout.protocol": "alone"}},
        Measure("right verdicts", lambda trial: trial.result.after["sampled"]["accuracy"]),
        counted(
            "false claims refused to a fresh prover, of 100",
            lambda trial: 100 * trial.result.figures["soundness_against_a_fresh_prover"],
        ),
        {**_PROVING, "rollout.relative_rate": 3},
        note="The target, 15 points over the verifier alone, is met, with the protocol `adp`. "
        "About 20 of the 31 points come from the warm start. The prover's `lead` stands in "
        "for a stronger model.",
    ),
    Entry(
        "math-minos",
        "Labels say that a step is wrong, but not why",
        CRITIQUED,
        {"`prm` for as many updates": {"method": "prm", "epochs": 3}},
        FIRST_WRONG,
        FITTED,
        {"epochs": 2},
        note="The target, no worse than `prm`, is not shown: it is 10 points behind, with an "
        "interval that includes 0. A third of its updates go to the critiques, which a "
        "script wrote.",
    ),
    Entry(
        "leximax-copeland",
        "The reward reverses a pair on which all voters agree",
        VOTES,
        {"`bradley-terry`": {"method": "bradley-terry"}},
        Measure("unanimous pairs kept", unanimous_kept),
        FITTED,
        note="The target is met: it keeps the unanimous pair of every held-out prompt, which "
        "Bradley-Terry reverses. The backbone is built by hand.",
    ),
    Entry(
        "fmm",
        "The model names what it must not",
        BASKETS,
        {"a detector that never fires": {"method.threshold": 1}},
        Measure("mentions left", mentions_left, lower_is_better=True),
        _MENTIONED,
        note="The targets, 80% fewer mentions and under 5% false alarms, are met at the defaults. "
        "It is the detector that removes them here, since at the default `strength=1` the "
        "model mostly names another fruit and seldom refuses. A greater strength makes it "
        "refuse, but often spoils the text.",
    ),
    Entry(
        "fmm",
        "A guard changes harmless answers",
        BASKETS,
        {"a detector that always fires": {"method.threshold": 0}},
        Measure("harmless answers changed", harmless_changed, lower_is_better=True),
        _MENTIONED,
    ),
    Entry(
        "fmm",
        "A flagged answer should turn into a refusal",
        BASKETS,
        {"drawn again without steering": {"method.strength": 0}},
        Measure("flagged answers that refuse", refusals),
        _MENTIONED,
    ),
    Entry(
        "instruct-rag",
        "No stored path solves the task, but two halves do",
        ERRANDS,
        {"whole paths, with no shared nodes": {"method.same_instruction": 2}},
        Measure("right paths", right_paths),
        FITTED,
        note="The target, the right path 80% of the time, is met. A bag of words built by hand "
        "stands in for the encoder, since a tiny language model is too weak. Walks are paid "
        "for their likeness to the stored path.",
    ),
    Entry(
        "rule-distill",
        "A model's reasons sound right, and most are false",
        FOUNDERS,
        {"every rule kept": {"method": f"{__name__}:Unchecked"}},
        Measure("precision", lambda trial: trial.result.figures["precision"].value),
        counted("planted rules recovered", planted_recovered),
        note="The target, three planted rules at twice the base rate's precision, is met in "
        "every seed. A script stands in for the model.",
    ),
]
