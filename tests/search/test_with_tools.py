"""A search by steps forks the conversation, and the state of each tool and environment."""

import random
import re
import threading
from dataclasses import replace
from itertools import cycle

import pytest

from rewardsmith import InputError, Rollout, Score, load_reward, search, train
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.runs.log import Log
from tests.fakes import FakeSampler
from tests.templates import codec_of
from tests.tiny import save_tiny_model


class Agent(FakeSampler):
    """`turns(conversation)` lists the texts that may follow the last thing that another said."""

    def __init__(self, turns, template="smollm2"):
        self.codec, self.turns, self.batches, self.sampled = codec_of(template), turns, [], 0

    def sample(self, requests):
        self.batches.append(len(requests))
        return [self._write(request) for request in requests]

    def _write(self, request):
        seen = self.codec.tokenizer.decode(request.prompt_ids)
        begun = re.split(r"</output>|assistant\n", seen)[-1]
        fitting = [text for text in self.turns(seen) if text.startswith(begun)] or [begun]
        rest = random.Random(request.seed).choice(fitting)[len(begun) :]
        ids, why = (), "length"
        for token in (*self.codec.encode_text(rest), self.codec.end_id)[: request.max_new_tokens]:
            ids += (token,)
            if token == self.codec.end_id or self.decode(ids).endswith(request.stop):
                why = "end" if token == self.codec.end_id else "stop"
                break
        self.sampled += len(ids)
        return replace(self.written(request.prompt_ids, ids), stop_reason=why)


class Likes(PointwiseReward):
    """Values a conversation by how often it holds a text."""

    columns = frozenset()

    def __init__(self, text):
        self.text, self.seen = text, []

    def judge(self, task, rollout):
        self.seen.append(rollout)
        return Score.of(sum(turn.text.count(self.text) for turn in rollout.turns))


def outputs(seen):
    return re.findall(r"<output>([^<]*)</output>", seen)


def steps(model, rows, strategy="beam", **settings):
    settings = {"sampling": {"max_new_tokens": 600}, "n": 12, "probes": 0, **settings}
    return search(model, data=rows, strategy=strategy, **settings)


def look(drawer: str, task) -> str:
    return f"code {task.column('code')}" if drawer == "top" else "nothing"


def guesses_or_looks(seen):
    if not (heard := outputs(seen)):
        return ["The answer is 1.", "Hm.\n\n<look>low</look>", "Hm.\n\n<look>top</look>"]
    return [f"The answer is {heard[-1].removeprefix('code ')}."]


SAFES = [{"prompt": f"Safe {n}?", "code": 700 + n, "reference": 700 + n} for n in range(4)]


@pytest.mark.parametrize(
    "strategy",
    [
        {"name": "beam", "separator": ""},
        {"name": "beam", "keep": 4},
        # A closing tag then lies across two steps.
        *({"name": "beam", "keep": 6, "step_tokens": n, "max_steps": 40} for n in (1, 3, 5)),
        {"name": "controlled", "block_tokens": 40},
    ],
)
def test_only_the_branch_that_reads_the_tools_output_is_right(strategy, tmp_path):
    model, guide = Agent(guesses_or_looks), Likes("code")
    given = {"tools": [look], "reward": guide, "n": 24, "export": tmp_path / "sft.jsonl"}
    done = steps(model, SAFES, strategy, **given)
    assert [answer.correct for answer in done.answers] == [True] * 4
    assert model.batches[0] == 64  # the problems share batches, up to turns.concurrency
    assert any(
        r.stop_reason == "stop" and r.turns[-1].role == "tool" for r in guide.seen if r.turns
    )
    assert [turn["content"] for turn in next(iter(Log(tmp_path / "sft.jsonl")))["response"]] == [
        "Hm.\n\n<look>top</look>",
        "code 700",
        "The answer is 700.",
    ]


def test_a_draft_takes_the_steps_that_the_guide_trusts():
    model = Agent(lambda seen: guesses_or_looks(seen)[-1:])
    draft = Agent(lambda seen: guesses_or_looks(seen)[:1])  # it guesses, unless it has looked
    strategy = {"name": "speculative", "separator": ""}
    done = steps(model, SAFES, strategy, draft=draft, tools=[look], reward=Likes("code"))
    assert all(answer.correct for answer in done.answers)
    assert (model.batches, draft.batches) == ([4], [4, 4])


class Total:
    def __init__(self):
        self.added = []

    def __call__(self, number: int) -> int:
        self.added.append(number)
        return sum(self.added)


def test_each_branch_has_a_tools_state_to_itself():
    def adds(seen):
        heard = outputs(seen)
        return [f"<Total>{n}</Total>" for n in (1, 9)] if len(heard) < 3 else [heard[-1]]

    guide = Likes(">9<")
    done = steps(Agent(adds), [{"prompt": "Add."}], tools=[Total], reward=guide)
    assert done.response.endswith("\n27")
    for rollout in guide.seen:
        added = [call.arguments["number"] for turn in rollout.turns for call in turn.calls]
        told = [int(turn.text) for turn in rollout.turns if turn.role == "tool"]
        assert told == [sum(added[: n + 1]) for n in range(len(added))]


@pytest.mark.parametrize(("first", "noted"), [("x = 2", False), ("x = 2; time.time_ns()", True)])
def test_each_branch_has_its_own_python_variables(first, noted):
    # The branches take turns, since a seed depends on the context, which holds the clock here.
    cells = [cycle([f"import time; {first}"]), cycle(["x += 1", "x *= 5"]), cycle(["x"])]

    def computes(seen):
        if len(heard := outputs(seen)) < 3:
            return [f"<python>{next(cells[len(heard)])}</python>"]
        return [heard[-1]]

    guide, strategy = Likes("no such text"), {"name": "beam", "keep": 2}
    steps(Agent(computes), [{"prompt": "?"}], strategy, tools="python", reward=guide, n=6)
    ended = [r.turns for r in guide.seen if r.turns and r.stop_reason == "end"]
    assert {(turns[2].text, turns[-1].text.split()[-1]) for turns in ended} == {
        ("<python>x += 1</python>", "3"),
        ("<python>x *= 5</python>", "10"),
    }
    assert all(("printed something else" in turns[3].text) == noted for turns in ended)


class Lock:
    """Pays for each right letter of three, and at the end for all of them."""

    def start(self, task):
        self.typed = ""

    def step(self, text):
        self.typed += text
        return "Next.", 0.25 * "bab".startswith(self.typed), len(self.typed) == 3

    def finish(self):
        return 0.25 * (self.typed == "bab")


def open_lock(environment, **settings):
    model = Agent(lambda seen: ["a", "b"])
    given = {"environment": environment, "reward": "environment", **settings}
    return steps(model, [{"prompt": "Open it."}] * 3, **given)


def test_an_environments_pay_guides_a_beam_through_its_states():
    assert [answer.reward for answer in open_lock(Lock).answers] == [1.0] * 3


def test_what_has_to_be_closed_must_say_how_it_is_copied():
    alive = []

    class Held(Lock):
        def close(self):
            alive[:] = [each for each in alive if each is not self]

    class Copied(Held):
        typed = None

        def __deepcopy__(self, memo):
            twin = Copied()
            twin.typed = self.typed
            alive.extend([twin] * (self.typed is not None))
            return twin

    with pytest.raises(InputError, match="__deepcopy__"):
        open_lock(Held)
    assert all(answer.correct for answer in open_lock(Copied).answers) and not alive


def test_a_state_that_cannot_be_copied_costs_its_branch_and_is_told(caplog):
    class Sticky(Lock):
        def step(self, text):
            self.lock = threading.Lock() if text == "a" and not self.typed else None
            return super().step(text)

    assert all(answer.correct for answer in open_lock(Sticky).answers)
    assert "cannot pickle" in caplog.text


def test_a_path_costs_the_same_by_steps_as_whole():
    def spent(strategy):
        model = Agent(lambda seen: guesses_or_looks(seen)[-1:])
        return steps(model, SAFES[:1], strategy, tools=[look], reward=Likes("code"), n=1).answers

    assert spent("beam") == spent("best-of-n")


@pytest.mark.parametrize("budget", [10, 150, 400])
def test_a_cap_holds_whatever_a_tool_says(budget):
    def look(drawer: str) -> str:
        return "code " * 10

    given = {"tools": [look], "reward": Likes("code"), "sampling": {"max_new_tokens": 120}}
    done = steps(Agent(guesses_or_looks), SAFES, **given, budget=budget)
    assert 0 < max(answer.tokens for answer in done.answers) <= budget


def test_the_limit_on_turns_holds_along_a_branch():
    guide, model = Likes("look"), Agent(lambda seen: ["<look>low</look>"])
    done = steps(model, SAFES[:1], tools=[look], reward=guide, turns={"limit": 3})
    assert done.response.count("<look>") == 3 and done.results[0].cut_off == 1


def test_a_tool_may_ask_a_judge_within_a_step():
    class Lenient:
        def respond(self, queries):
            return [Rollout("Yes" if "top" in query.prompt else "No") for query in queries]

    judge = load_reward("judge", model=Lenient())

    def look(drawer: str) -> str:
        is_right = judge.score(drawer, prompt="Which drawer?", reference="upper").correct
        return "code 700" if is_right else "nothing"

    given = {"tools": [look], "reward": Likes("code"), "n": 24}
    done = steps(Agent(guesses_or_looks), SAFES[:1], {"name": "beam", "separator": ""}, **given)
    assert done.answers[0].correct


def test_a_stage_of_training_searches_with_the_runs_tools(tmp_path):
    guide = Likes("code")
    given = {"data": SAFES, "reward": guide, "tools": [look], "method": "huatuo-o1", "steps": 1}
    given |= {"model": str(save_tiny_model(tmp_path / "tiny")), "sampling": {"max_new_tokens": 4}}
    with pytest.raises(InputError, match="huatuo cannot run"):
        train(**given, out=tmp_path / "refused")
    stages = {"search": {"strategy": "beam", "prompts": 1}, "sft": {"steps": 1}}
    train(**given, stages=stages, out=tmp_path / "run")
    [searched] = (tmp_path / "run").rglob("search-*/samples.jsonl")
    assert all(row["turns"] for row in Log(searched))


def draw(pile: str, task) -> str:
    return task.column("cards").pop(0)


class Dealer:
    def start(self, task):
        self.task = task
        task.column("cards").pop(0)

    def step(self, text):
        card = self.task.column("cards").pop(0)
        return card, 0.0, card == "c"


@pytest.mark.parametrize(
    ("acting", "heard"), [({"tools": [draw]}, ["a", "b"]), ({"environment": Dealer}, ["b", "c"])]
)
def test_what_one_branch_does_to_its_task_reaches_no_other(acting, heard):
    def turns(seen):
        draws = "tools" in acting and len(outputs(seen)) < 2
        return [f"<draw>{n}</draw>" if draws else f"Done {n}." for n in range(3)]

    guide, row = Likes("x"), {"prompt": "Draw.", "cards": ["a", "b", "c"]}
    steps(Agent(turns), [row], {"name": "beam", "separator": ""}, reward=guide, n=4, **acting)
    told = [[t.text for t in r.turns if t.role != "assistant"] for r in guide.seen]
    assert told.count(heard) > 1 and all(each == heard[: len(each)] for each in told)


class Counter:
    def start(self, task):
        self.task = task

    def step(self, text):
        return f"{len(self.task.column('cards'))} left", 0.0, True


def test_in_a_branch_the_environment_sees_what_a_tool_did_to_the_task():
    def turns(seen):
        return ["<draw>1</draw>"] if len(outputs(seen)) < 2 else ["Done."]

    guide, row = Likes("x"), {"prompt": "Draw.", "cards": ["a", "b", "c"]}
    acting = {"tools": [draw], "environment": Counter}
    steps(Agent(turns), [row], {"name": "beam", "separator": ""}, reward=guide, n=2, **acting)
    assert {t.text for r in guide.seen for t in r.turns if t.text.endswith("left")} == {"1 left"}
