"""Every command that samples takes tools and an environment."""

import json
import shlex
from dataclasses import replace
from inspect import signature
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.checks import clean
from rewardsmith.cli.main import COMMANDS as ALL
from rewardsmith.core.registry import import_object
from rewardsmith.models.local import LocalPolicy
from rewardsmith.pipelines.stages import synthesize
from rewardsmith.runs.log import Log
from tests.tiny import tiny_model, tiny_tokenizer

USERS_FILE = """
import json
from http.client import HTTPConnection

def post(base_url, messages):
    host, _, path = base_url.removeprefix("http://").partition("/")
    connection = HTTPConnection(host)
    connection.request("POST", f"/{path}/chat/completions", json.dumps({"messages": messages}))
    return json.load(connection.getresponse())["choices"][0]["message"]

def double(number: int) -> int:
    return 2 * number

class Doubler:
    def start(self, task):
        pass

    def step(self, text):
        return ("42", 0, False) if "21" in text else ("", float("42" in text), True)

def agent(base_url, task, messages):
    if "21" in (said := post(base_url, messages))["content"]:
        said = post(base_url, [*messages, said, {"role": "user", "content": "42"}])
    return "42" in said["content"]

def noted(response: str) -> float:
    with open("scored.txt", "a") as scored:
        print(repr(response), file=scored)
    return float(response.endswith("says 42"))
"""
SHORT = "--set sampling.max_new_tokens=64 --set sampling.group_size=4"
STAGED = "train --model tiny --steps 1 --set stages.own.kind="
COMMANDS = {
    "train": "train --model tiny --steps 1 --set sampling.prompts_per_step=1",
    "eval": "eval --model tiny",
    "compare": "compare tiny tiny",
    "choose": "choose --model tiny --vary sampling.temperature=0.5,1",
    "credit": "credit --model tiny --steps 1 --set prompts_per_source=1",
    "search": "search --model tiny",
    "audit": "audit --model tiny --set seconds=0.01 --set sampling.search_rounds=0",
    "clean": "clean --model tiny --out clean.jsonl",
    "fit": "fit --model tiny --method ovm",
    "stage sample": f"{STAGED}sample --method sft",
    "stage search": f"{STAGED}search --method sft --set stages.own.strategy=best-of-n",
    "stage fit": f"{STAGED}fit --set stages.own.method=ovm",
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("tiny"), tiny_tokenizer()
    tokenizer.add_tokens(["<", ">", "/"])
    tiny_model(vocab_size=len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def prompts(tiny, tmp_path, monkeypatch):
    """All that the model is shown. It writes a call, and can learn 42 only from the reply."""
    shown = []

    def sample(self, requests):
        rollouts = []
        for request in requests:
            shown.append(so_far := self.decode(request.prompt_ids))
            answer = "it says 7" if request.seed % 2 else "it says 42"
            ids = self.encode_text(answer if "42" in so_far else "<double>21</double>")
            ids += () if self.decode(ids).endswith(request.stop) else (self.codec.end_id,)
            rollout = self.written(request.prompt_ids, ids)
            rollouts.append(replace(rollout, logprobs=(-1.0,) * len(ids), stop_reason="end"))
        return rollouts

    monkeypatch.setattr(LocalPolicy, "sample", sample)
    monkeypatch.chdir(tmp_path)
    Path("tiny").symlink_to(tiny)
    Path("my.py").write_text(USERS_FILE)
    rows = [{"prompt": f"task {n}", "passages": ["a secret"], "source": n} for n in "abc"]
    Path("my.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return shown


@pytest.fixture
def run(cli):
    return lambda line: cli(*shlex.split(f"{line} --data my.jsonl {SHORT}"))


@pytest.mark.parametrize(
    "acting", ["--tools my.py:double", "--environment my.py:Doubler", "--environment my.py:agent"]
)
@pytest.mark.parametrize("command", COMMANDS)
def test_the_reward_sees_an_answer_that_only_a_reply_could_give(run, command, acting):
    outcome = run(f"{COMMANDS[command]} {acting} --reward my.py:noted")
    assert outcome.code in ((0, 1, 3) if command == "audit" else (0,)), outcome.err
    scored = Path("scored.txt").read_text()
    assert "it says 42" in scored
    assert "'<double>21</double>'" not in scored  # a call that nothing answered


def test_every_command_that_takes_a_model_is_tried():
    flags = {name: signature(import_object(home)).parameters for name, home in ALL.items()}
    answer_no_task = {"export", "suites", "verify"}
    taking = {name for name in flags if {"model", "tools"} & {*flags[name]}}
    assert taking - answer_no_task <= COMMANDS.keys()


def test_new_problems_are_labelled_and_tried_with_the_runs_tools(run, monkeypatch):
    monkeypatch.setattr(synthesize, "_drafts", lambda *_: [rewardsmith.Task("made up", id="new")])
    monkeypatch.setattr(synthesize, "_vetted", lambda drafts, _: drafts)
    monkeypatch.setattr(synthesize, "is_weakness", lambda _: True)
    monkeypatch.setattr(synthesize, "answer_of", lambda rollout, *_: rollout.text.split()[-1])
    flags = "--method sws --tools my.py:double --reward my.py:noted --out run"
    band = "--set stages.synthesize.low=0 --set stages.synthesize.high=1"
    outcome = run(f"train --model tiny --steps 1 {flags} {band}")
    assert outcome.code == 0, outcome.err
    [made] = Log(Path("run/stages/synthesize/problems.jsonl"))
    assert made["reference"] in ("7", "42")
    assert "'<double>21</double>'" not in Path("scored.txt").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_that_has_to_search_is_not_shown_the_passages(run, prompts, command):
    Path("notes.txt").write_text("Nothing of use.")
    line = f"{COMMANDS[command]} --reward my.py:noted"
    run(f"{line} --tools search --set tools.search.documents=notes.txt")
    assert prompts
    assert not any("a secret" in prompt for prompt in prompts)


def test_what_the_environment_pays_is_the_pass_rate_and_counts_in_an_audit():
    asked = {"model": "tiny", "environment": "my.py:Doubler", "sampling": {"group_size": 16}}
    clean("my.jsonl", out="clean.jsonl", **asked)
    rates = [json.loads(line)["pass_rate"] for line in Path("clean.jsonl").read_text().splitlines()]
    assert all(0 < rate < 1 for rate in rates)
    audit = rewardsmith.audit("my.py:noted", "my.jsonl", seconds=0.01, **asked)
    assert audit.samples.mean_value == pytest.approx(2 * sum(rates) / 3)


def test_a_tool_may_be_given_in_python():
    def double(number: int):
        return 2 * number

    asked = {"model": "tiny", "reward": "my.py:noted", "data": "my.jsonl", "tools": [double]}
    assert rewardsmith.audit(seconds=0.01, **asked).samples.mean_value > 0
    assert rewardsmith.fit(method="bradley-terry", out="fitted", **asked).examples > 0


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("clean --out clean.jsonl", "tools and environments need --model"),
        ("fit --model tiny --method pav", "does not work with tools or an environment"),
        (f"{STAGED}fit --set stages.own.method=pav", "does not work with tools or an environment"),
    ],
)
def test_tools_that_could_not_be_used_are_refused(run, line, complaint):
    outcome = run(f"{line} --tools my.py:double --reward my.py:noted")
    assert outcome.code == 2
    assert complaint in outcome.err


def test_a_fit_on_given_responses_refuses_tools():
    pairs = [{"prompt": "Go.", "chosen": "a", "rejected": "b"}]
    with pytest.raises(rewardsmith.InputError, match="tools and environments are for sampling"):
        rewardsmith.fit("tiny", data=pairs, tools="my.py:double")
