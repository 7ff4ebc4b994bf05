"""The designer: a model that writes programs and mends them, or chooses among prepared ones."""

import logging
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeFloat, PositiveInt

from rewardsmith.control.labelling.asking import Asker
from rewardsmith.control.parts import RunPart
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Settings
from rewardsmith.rewards.code.extraction import extract_code
from rewardsmith.rewards.fences import PYTHON, blocks_in, dedented
from rewardsmith.rewards.judges.slots import defused
from rewardsmith.runs.folder import reading
from rewardsmith.sandbox import ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

Check = Callable[[str], object]
"""Tries a program, and raises `ProgramError` if it will not do."""

CHOOSE = "Write nothing new. Choose the best program."
NO_MODEL = "this method needs a language model: give --set designer.model=URL_OR_NAME"

_DESCRIPTION_CHARACTERS = 6000


class DesignerSettings(Settings):
    model: Any = None
    """A name, a folder, a URL or `file.py:name`, or a table of that and its options."""
    goal: str | None = None
    """What the agent should do, in words."""
    environment: str | None = None
    """What the model is told of the environment: by default the docstring of its class."""
    candidates: Path | None = None
    """A folder of prepared `.py` programs. The model chooses; without one they go in order."""
    tries: PositiveInt = 10
    """The most replies that are asked for, until a program runs."""
    temperature: NonNegativeFloat = 0.7
    """The model's sampling temperature."""
    max_new_tokens: PositiveInt = 2048
    """The most tokens of a reply, not counting reasoning."""


class NoProgramError(InputError):
    """No program ran, or no candidate is left."""


class Designer(RunPart):
    def __init__(self, settings: DesignerSettings) -> None:
        self.settings = settings
        self.candidates = _read_candidates(settings.candidates) if settings.candidates else []
        if settings.model is None and not self.candidates:
            raise InputError(NO_MODEL)
        options = "designer", settings.max_new_tokens, settings.temperature
        self._asker = None if settings.model is None else Asker(settings.model, *options)

    @property
    def writes(self) -> bool:
        """If not, it only chooses, so ask it for no review or advice."""
        return not self.candidates

    @property
    def task(self) -> str:
        """The environment and the goal, with which a prompt may open."""
        environment = self.settings.environment or self._description[:_DESCRIPTION_CHARACTERS]
        told = {"The environment": environment, "The agent's goal": self.settings.goal}
        return "\n\n".join(f"{title}:\n{text}" for title, text in told.items() if text)

    def start(self, run: "Run") -> None:
        self._description = run.gym.description
        if self._asker:
            if not self.task:
                raise InputError('say what the agent should do: --set designer.goal="..."')
            self._asker.start(run)

    def close(self) -> None:
        if self._asker:
            self._asker.close()

    def require_model(self) -> Asker:
        if not self._asker:
            raise InputError(NO_MODEL)
        return self._asker

    def write(self, prompts: Sequence[str], *position: object) -> list[str]:
        """The replies, without reasoning. A prompt that is repeated gets different ones."""
        return [reply.text.strip() for reply in self.require_model().write(prompts, *position)]

    def choose(self, question: str, options: Sequence[str]) -> int:
        """The number of an option, from 0. With no model, that is the first."""
        return self._asker.choose(question, options) if self._asker else 0

    def programs(
        self,
        prompts: Sequence[str],
        function: str | None,
        check: Check,
        tried: Collection[str] = (),
    ) -> list[str]:
        """A program that defines `function` and passes `check` for each prompt, less those that
        never do. No candidate is chosen twice, or if it is in `tried`."""
        found, cause = (
            self._written(prompts, function, check)
            if self.writes
            else self._chosen(prompts, check, tried)
        )
        if not found:
            raise NoProgramError(f"the designer has no program that runs: {cause}")
        return found

    def _written(
        self, prompts: Sequence[str], function: str | None, check: Check
    ) -> tuple[list[str], str]:
        found, asking, cause = dict[int, str](), dict(enumerate(prompts)), ""
        for attempt in range(self.settings.tries):
            replies = self.require_model().write([*asking.values()], "program", attempt)
            for number, reply in zip([*asking], replies, strict=True):
                source = program_in(reply.text, function)
                try:
                    # Code that stops in the middle may well run, and pay something else.
                    if reply.truncated and (reply.text.count("```") % 2 or "```" not in reply.text):
                        raise ProgramError("the reply was cut off at designer.max_new_tokens")
                    check(source)
                except ProgramError as error:
                    logger.info("a program was sent back: %s", cause := str(error))
                    asking[number] = f"{prompts[number]}\n\n{mending(source, cause)}"
                else:
                    found[number] = source
                    del asking[number]
        ordered = [found[number] for number in sorted(found)]
        return ordered, f"after {self.settings.tries} tries, {cause}"

    def _chosen(
        self, prompts: Sequence[str], check: Check, tried: Collection[str]
    ) -> tuple[list[str], str]:
        found, cause = list[str](), "every candidate has been tried"
        left = [source for source in self.candidates if source not in tried]
        while left and len(found) < len(prompts):
            question = f"{prompts[len(found)]}\n\n{CHOOSE}"
            source = left.pop(self.choose(question, [*map(fenced, left)]))
            try:
                check(source)
            except ProgramError as error:
                logger.warning("a candidate was passed over: %s", cause := str(error))
            else:
                found.append(source)
        return found, cause


def program_in(reply: str, function: str | None) -> str:
    """The last block that defines the function, with the helpers that it uses; or all blocks."""
    if function:
        return extract_code(reply, [function]).strip("\n") + "\n"
    blocks = blocks_in(reply, "answer", PYTHON)
    defining = [block for block in blocks if "def " in block.code] or blocks
    return "\n".join(dedented(block.code).strip("\n") + "\n" for block in defining)


def fenced(source: str) -> str:
    return f"```python\n{source.rstrip()}\n```"


def mending(source: str, cause: str) -> str:
    """Asks for a program again."""
    return (
        f"You wrote:\n{fenced(defused(source))}\nIt cannot be used: {defused(cause)}.\n"
        "Write the whole program again, with that mended."
    )


def _read_candidates(folder: Path) -> list[str]:
    if not (paths := sorted(folder.glob("*.py"))):
        raise InputError(f"designer.candidates: {folder} is no folder of .py files")
    with reading(folder):
        return [*dict.fromkeys(path.read_text(encoding="utf-8-sig") for path in paths)]
