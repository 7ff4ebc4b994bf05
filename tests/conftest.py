"""Fixtures for every test."""

import gc
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import settings

from rewardsmith.cli.main import main
from rewardsmith.training.planning import hacks

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tests run side by side, and torch's threads spin while they wait for a busy core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Files that take longer than their few tests suggest. The rest go by their number of tests.
LONG_FILES = {
    *("test_in_chromium", "test_lean", "test_proving_ground", "test_ranks", "test_real_server"),
    *("test_reasoning_model", "test_resume", "test_train"),
}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail on any skip but a GPU test's")


def pytest_collection_modifyitems(config, items):
    send_rewards_by_value(items)
    if hasattr(config, "workerinput"):  # under xdist
        start_long_files_first(items)


def start_long_files_first(items):
    """So that the workers end together, on files that take a moment each."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.stem not in LONG_FILES, -sizes[item.path], item.path))


def send_rewards_by_value(items):
    """Sends a test's own reward to a worker by value, as one from a notebook is sent.

    The worker would otherwise import the test's module, and with it pytest and often torch.
    `functions/` tests the ways in which a reward travels, so its rewards go by name.
    """
    for module in {item.module for item in items if item.path.parent.name != "functions"}:
        cloudpickle.register_pickle_by_value(module)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector off the million lasting objects that the imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "gpu" not in item.keywords:
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    folder = os.environ.get("REWARDSMITH_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("REWARDSMITH_DATA does not name the folder of public data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def train_without_audit():
    """A second in each of hundreds of runs. `training/test_hacks.py` puts the real one back."""
    real = hacks.with_audit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hacks, "with_audit", lambda plan: plan)
        yield real


@pytest.fixture(scope="session", autouse=True)
def write_without_waiting():
    """Waiting for the disk takes a tenth of a tiny run, and only a power cut could tell."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """Runs a command in this process: `cli("score", path, "--reward", "math")`."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capfd.readouterr())

    return run
