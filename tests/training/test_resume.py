"""However a run is stopped, resuming it gives what an unbroken run would have."""

import errno
import multiprocessing
import os
import signal
from pathlib import Path

import pytest
import tomli_w

import rewardsmith
from rewardsmith.core.settings import read_toml
from rewardsmith.models import saving
from rewardsmith.runs.folder import RunFolder
from tests.tiny import tiny_model, tiny_tokenizer

# A reward with state, so that a resume that lost it would show in the rewards.
DRIFTING = """
from rewardsmith import Reward, Score

class Drifting(Reward):
    calls = 0

    def score_groups(self, groups):
        self.calls += 1
        letter = "abc"[self.calls % 3]
        return [[Score.of(r.text.count(letter)) for r in g.rollouts] for g in groups]

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]
"""
# Runs the command, and signals itself just before the nth call of a function.
SABOTAGE = """
import os, pydoc, sys
from rewardsmith.cli.main import main

owner, name, nth, signal = pydoc.locate(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:5])
original, calls = getattr(owner, name), []

def sabotaged(*args, **kwargs):
    calls.append(1)
    if len(calls) == nth:
        os.kill(os.getpid(), signal)
    return original(*args, **kwargs)

setattr(owner, name, sabotaged)
os.dup2(os.open("errors.txt", os.O_WRONLY | os.O_CREAT), 2)
sys.exit(main(sys.argv[5:]))
"""
PRELOADED = ["rewardsmith.training.run", "transformers.models.llama.modeling_llama", "peft"]
SHARED_LOG = "rewardsmith.training.distributed.folder.SharedLog"
APPLY = ("rewardsmith.models.optimizer.Optimizer", "apply")
BACKPROPAGATE = ("rewardsmith.models.policy.Policy", "backpropagate")


@pytest.fixture
def long_command(command):
    Path("drifting.py").write_text(DRIFTING)
    settings = ["checkpoint.every=2", "kl.weight=0.1", "optimizer.schedule=cosine"]
    flags = ["--steps", "6", "--eval-data", "my.jsonl", "--set=reward=drifting.py:Drifting"]
    return [*command, *flags, *(f"--set={setting}" for setting in settings)]


def sabotage(arguments, target, nth, number):
    """The exit code and errors of such a run, forked from a process that has imported torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    argv = ["-c", *target, str(nth), str(int(number)), *arguments]
    run = context.Process(target=exec, args=(f"import sys; sys.argv = {argv}{SABOTAGE}", {}))
    run.start()
    run.join()
    return run.exitcode, Path("errors.txt").read_text()


@pytest.fixture
def assert_resumes_exactly(cli, read_log):
    def outputs(run):
        metrics = [row | {"seconds": 0} for row in read_log(f"{run}/metrics.jsonl")]
        names = ["rollouts.jsonl", "eval*.jsonl", "findings.jsonl", "model/*.safetensors"]
        files = [path for name in names for path in sorted(Path(run).glob(name))]
        return metrics, [path.read_bytes() for path in files]

    def check(arguments):
        assert cli(*arguments, "--out", "unbroken").code == 0
        assert cli("train", "--out", "run", "--resume").code == 0
        assert outputs("run") == outputs("unbroken")
        assert not list(Path("run").rglob("*.partial"))

    return check


@pytest.mark.parametrize(
    ("target", "nth", "rank"),
    [
        pytest.param(APPLY, 2, 0, id="before any checkpoint"),
        pytest.param(APPLY, 6, 2, id="past a checkpoint, with LoRA"),
        pytest.param(("rewardsmith.runs.atomic", "sync"), 13, 0, id="writing a checkpoint"),
        pytest.param((SHARED_LOG, "append"), 9, 0, id="logging an evaluation"),
        pytest.param(("rewardsmith.training.run", "summarize"), 1, 0, id="at the very end"),
    ],
)
def test_a_kill(long_command, assert_resumes_exactly, target, nth, rank):
    arguments = [*long_command, f"--set=model.lora.rank={rank}"]
    code, _ = sabotage(arguments, target, nth, signal.SIGKILL)
    assert code == -signal.SIGKILL
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 9, "rew')
    assert_resumes_exactly(arguments)


@pytest.mark.parametrize(
    ("target", "nth", "number"), [(APPLY, 3, signal.SIGINT), (BACKPROPAGATE, 4, signal.SIGTERM)]
)
def test_an_interrupt_saves_and_says_how_to_resume(
    long_command, assert_resumes_exactly, target, nth, number
):
    code, errors = sabotage(long_command, target, nth, number)
    assert code == 130
    assert "Step 3 is saved. To go on, run: rewardsmith train --out run --resume" in errors
    assert "Traceback" not in errors
    assert_resumes_exactly(long_command)


def test_a_full_disk_leaves_the_last_checkpoint_whole(
    cli, long_command, assert_resumes_exactly, monkeypatch
):
    save_file = saving.save_file

    def fill_up(tensors, path):
        save_file(tensors, path)
        if "step-000004" in str(path):
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(saving, "save_file", fill_up)
        outcome = cli(*long_command)
    assert outcome.code == 1
    assert outcome.err.count("No space left on device") == 1
    assert "Step 2 is saved" in outcome.err
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000002"]
    assert_resumes_exactly(long_command)


def test_a_finished_run_can_be_extended(cli, command, read_log):
    cli(*command)
    assert cli("train", "--out", "run", "--resume", "--steps", 6).code == 0
    cli(*command, "--steps", 6, "--out", "whole")
    assert read_log("run/rollouts.jsonl") == read_log("whole/rollouts.jsonl")


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(cli, command):
    cli(*command)
    resume = ["train", "--out", "run", "--resume", "--steps", 8]
    outcome = cli(*resume, "--set", "optimizer.learning_rate=1e38")
    assert outcome.code == 1
    assert "lower optimizer.learning_rate. Step 4 is saved" in outcome.err
    assert cli(*resume, "--set", "optimizer.learning_rate=1e-3").code == 0


def test_a_kl_term_needs_the_starting_weights_again(workspace):
    arguments = {"data": "my.jsonl", "reward": "my.py:digits", "out": "run", "kl": {"weight": 0.1}}
    arguments |= {"tokenizer": tiny_tokenizer(), "sampling": {"max_new_tokens": 8}}
    model = tiny_model()
    rewardsmith.train(model=model, steps=2, **arguments)
    with pytest.raises(rewardsmith.InputError, match="loaded afresh"):
        rewardsmith.train(model=model, steps=3, resume=True, **arguments)
    assert rewardsmith.train(model=tiny_model(), steps=3, resume=True, **arguments).steps == 3


def test_a_job_script_may_always_ask_to_resume(cli, command):
    assert cli(*command, "--resume").code == 0


def test_a_setting_that_was_added_since_may_have_only_its_default(cli, command):
    cli(*command, "--steps", 1, "--set", "weightings=truncated-importance")
    config = Path("run/config.toml")
    older = read_toml(config)
    del older["sampling"]["refills"], older["turns"], older["weightings"][0]["cap"]
    config.write_text(tomli_w.dumps(older))
    resume = ["train", "--out", "run", "--resume", "--steps", 2]
    for setting in ("sampling.refills=1", "weightings.truncated-importance.cap=3"):
        assert "cannot resume with" in cli(*resume, "--set", setting).err
    assert cli(*resume).code == 0


def test_what_would_spoil_a_resume_is_refused(cli, command):
    cli(*command)
    before = Path("run/metrics.jsonl").read_bytes()

    def refusal(*flags):
        outcome = cli(*command, "--resume", *flags)
        assert outcome.code == 2
        return outcome.err

    assert "cannot resume with seed = 1" in refusal("--seed", 1)
    assert "fewer steps" in refusal("--steps", 2)
    with RunFolder(Path("run")).claim(resume=True):
        assert "still going" in refusal()
    os.truncate("run/checkpoints/step-000004/policy.safetensors", 100)
    assert "damaged" in refusal("--steps", 5)  # a run with nothing left to do loads no weights
    Path("my.jsonl").write_text('{"prompt": "other"}\n')
    assert "has changed" in refusal()
    assert Path("run/metrics.jsonl").read_bytes() == before
