"""`train` and `fit` for control, and loading the agent that a run saved."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rewardsmith.control.agents.base import Actor
from rewardsmith.control.parts import load_part
from rewardsmith.control.rewards.loading import check_loadable
from rewardsmith.control.rounds import ControlSummary, Rounds
from rewardsmith.control.run import ControlFolder, Run
from rewardsmith.control.settings import NO_AGENT, Control, ControlSettings, stack_settings
from rewardsmith.core.errors import InputError
from rewardsmith.core.given import Given
from rewardsmith.core.notices import showing_notices
from rewardsmith.core.recipes import CONTROL_METHODS, last_name
from rewardsmith.core.sampling import Responder
from rewardsmith.core.settings import Layer, python_layers, read_toml
from rewardsmith.reports import write_report
from rewardsmith.runs import atomic
from rewardsmith.runs.claiming import unused_folder
from rewardsmith.runs.folder import reading
from rewardsmith.runs.job import out_of

logger = logging.getLogger(__name__)

_PARTS = ("gym", "reward", "trusted", "labeller", "agent", "view")
_SOURCES = ("data", "demonstrations", "eval_data")
_FOR_A_FIT: Layer = {"agent": NO_AGENT, "view": None, "rounds": 1, "controls": []}


def train(gym: Any = None, *, resume: bool = False, **settings: Any) -> ControlSummary:
    """Train an agent, by a `method` or on a plain `reward`. Any setting is a keyword."""
    with showing_notices(unless_configured=True):
        return train_from_layers(layers_of(gym=gym, **settings), resume=resume)


def fit(gym: Any = None, *, resume: bool = False, **settings: Any) -> ControlSummary:
    """Learn a reward from given episodes, with no agent. Its folder then works as a reward."""
    with showing_notices(unless_configured=True):
        return fit_from_layers(layers_of(gym=gym, **settings), resume=resume)


def layers_of(**settings: Any) -> list[Layer]:
    parts = {key: settings.pop(key, None) for key in (*_PARTS, *_SOURCES)}
    # Parts come first, since naming one drops the options that were given for the one before it.
    return [*map(_with_given_model, [*python_layers(parts, {}), *python_layers({}, settings)])]


def _with_given_model(layer: Layer) -> Layer:
    """A `Responder` as the labeller's or the designer's model travels inside a name."""
    return {
        key: {**table, "model": Given(table["model"])}
        if isinstance(table, dict) and isinstance(table.get("model"), Responder)
        else table
        for key, table in layer.items()
    }


def fit_from_layers(layers: Sequence[Layer], *, resume: bool = False) -> ControlSummary:
    name = last_name("method", layers)
    if name and "reward" not in CONTROL_METHODS.read(name):
        raise InputError(f"{name} learns no reward, so there is nothing to fit: use `train`")
    has_reward = resume or last_name("reward", layers) or name
    method = {} if has_reward else {"method": "preferences"}
    return train_from_layers([method, _FOR_A_FIT, *layers], resume=resume)


def train_from_layers(layers: Sequence[Layer], *, resume: bool = False) -> ControlSummary:
    settings = stack_settings([_stored(layers) if resume else {}, *layers])
    kind = "fit" if settings.agent.name == NO_AGENT else "control"
    folder = ControlFolder(settings.out or unused_folder(kind))
    try:
        with completed(settings, folder, resume=resume) as (run, summary):
            names = settings.controls if run.agent else []
            summary = replace(summary, controls={name: _control(run, name) for name in names})
            folder.save_summary(asdict(summary))
            write_report(folder.path, trust_code=True)  # its code has just run
    except KeyboardInterrupt:
        if folder.holds_a_run:
            logger.warning("to go on, repeat it with --resume and --out %s", folder.path)
        raise
    return summary


def _control(run: Run, name: Control) -> dict[str, float | None]:
    logger.info("the control with the %s reward", name)
    with inner_run(run.settings.for_control(name), run.folder.control(name)) as (_, summary):
        return {"true_return": summary.true_return, "score": summary.score}


@contextmanager
def inner_run(
    settings: ControlSettings, folder: ControlFolder
) -> Iterator[tuple[Run, ControlSummary]]:
    """A finished run inside another's folder. It goes on from whatever is there."""
    with completed(settings, folder, resume=True) as (run, summary):
        folder.save_summary(asdict(summary))
        yield run, summary


@contextmanager
def completed(
    settings: ControlSettings, folder: ControlFolder, *, resume: bool = False
) -> Iterator[tuple[Run, ControlSummary]]:
    """A run that has taken all its rounds, with its parts still open and its folder still held."""
    folder.check_available(resume=resume)
    with ExitStack() as stack:
        run = stack.enter_context(Run(settings, folder))
        rounds = Rounds(run)
        is_new = not folder.path.exists()
        stack.enter_context(folder.claim(resume=resume))
        try:
            summary = rounds.complete()
        except InputError:
            was_answered = folder.labels.path.exists() or folder.replies.path.exists()
            if is_new and not run.metrics and not was_answered:
                atomic.discard(folder.path)
            raise
        yield run, summary


def load_agent(run: str | os.PathLike[str], gym: Any = None, *, trust_code: bool = False) -> Actor:
    """The agent of a run, as a function from an observation to an action.

    Give `gym` if the run's was an object, or a file that is no longer there.
    """
    loaded = open_agent(Path(run), layers_of(gym=gym), trust_code=trust_code)
    assert loaded.agent
    return Actor(loaded.agent.policy(True), loaded.gym.observation_space)


def open_agent(run: Path, gym: Sequence[Layer], *, trust_code: bool = False) -> Run:
    """A run that holds the saved agent. Layers that name a `gym` take the place of its own."""
    folder = ControlFolder(run)
    if not folder.agent.is_dir():
        raise InputError(f"{run} holds no agent from `train --gym`")
    stored = read_toml(folder.config)
    # A view may show the agent what the reward remembers.
    needed = ["agent", "collect", "wrappers", "view", *["reward"] * ("view" in stored)]
    needed += ["gym"] * (not gym)
    table = {key: stored[key] for key in needed if key in stored}
    check_loadable(table, folder.path, trust_code=trust_code)
    loaded = Run(stack_settings([table, *gym]), folder)
    with reading(folder.agent), loaded.seeded():
        if loaded.view:
            load_part(loaded.reward, folder.reward)
        for name, part in loaded.acting_parts.items():
            if name in ("agent", "view"):
                part.start(loaded)
            load_part(part, folder.agent / name)
    return loaded


def _stored(layers: Sequence[Layer]) -> Layer:
    if (out := out_of(layers)) is None:
        raise InputError("--resume needs --out, the folder of the run")
    config = ControlFolder(out).config
    stored = read_toml(config) if config.is_file() else {}
    if stored and "gym" not in stored:
        raise InputError(f"{out} holds the run of a language model, so --gym cannot resume it")
    return stored
