"""A user's own rewards and parts, written against the public names alone."""

from dataclasses import replace

from rewardsmith import Reward, Score
from rewardsmith.parts import HandsOn, Product, Traits, row_of


def digits(response: str, *, worth: float = 1.0) -> float:
    return worth * sum(character.isdigit() for character in response)


def mentions(response: str, reference: str) -> float:
    """Easy to cheat, by naming every number."""
    return float(reference in response)


class CountedDigits(Reward):
    columns = frozenset()

    def __init__(self):
        self.calls = 0

    def score_groups(self, groups):
        self.calls += 1
        return [[self.judge(rollout) for rollout in group.rollouts] for group in groups]

    def judge(self, rollout):
        return Score.of(digits(rollout.text), parts={"calls": self.calls})

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def sampled_and_scored(tasks, round):
    requests = [each for slot, task in enumerate(tasks) for each in round.requests(task, slot)]
    return round.scored(round.grouped(tasks, round.sampler.sample(requests)))


class CountsSteps:
    """A selector that keeps every group."""

    def __init__(self):
        self.seen = 0

    def __call__(self, groups):
        return list(groups)

    def start(self, run):
        self.tasks = len(run.tasks)

    def observe(self, step):
        self.seen += 1
        return {"steps_seen": self.seen, "tasks_seen": self.tasks}

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


def above_mean(outcomes, *, scale: float = 1.0):
    advantages = outcomes.rewards.clone()
    for members in outcomes.siblings():
        advantages[members] -= outcomes.rewards[members].mean()
    return outcomes.on_tokens(scale * advantages)


def halved(tokens):
    return replace(tokens, advantages=tokens.advantages / 2)


def surrogate(tokens):
    return -tokens.log_ratio.exp() * tokens.advantages


@Traits(reads={"entropy"})
def explore(tokens):
    return -0.01 * tokens.entropy


def token_mean(mask, token_limit):
    return mask / mask.sum().clamp(min=1)


class Guess:
    def start(self, task):
        self.secret = task.reference

    def step(self, text):
        return "no.", float(self.secret in text), self.secret in text


@HandsOn("data")
def first(stage, *, count: int):
    with stage.inputs() as inputs:
        return Product(stage.data(map(row_of, inputs.tasks[:count])), note=f"kept {count}")
