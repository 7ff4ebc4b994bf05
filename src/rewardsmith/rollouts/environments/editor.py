"""The `editor` environment."""

import re

from pydantic import NonNegativeFloat

from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Prompt, Task
from rewardsmith.core.settings import Seconds
from rewardsmith.rewards.code import CodeReward
from rewardsmith.rollouts.environments.checking import checked
from rewardsmith.rollouts.environments.protocol import Reply
from rewardsmith.sandbox import Isolation

_USAGE = (
    "Repair the program with commands, one on each line: `replace N TEXT`, `insert N TEXT` "
    "(before line N), `delete N`, `change N OLD -> NEW`, or `quit`."
)
_COMMAND = re.compile(r"^(?:(replace|insert|delete|change) (\d{1,6})(?: (.*))?|quit *)$", re.M)


class EditError(Exception):
    """A command that cannot be carried out."""


class Editor:
    """The model edits the row's `code` by commands, and sees it tested. Passing earns 1."""

    shared = ("verifier",)
    columns = ("code",)

    def __init__(
        self,
        *,
        penalty: NonNegativeFloat = 0.0,  # for a message that cannot be carried out
        timeout: Seconds = 10.0,
        packages: tuple[str, ...] | None = None,
        isolation: Isolation = "auto",
    ) -> None:
        self.verifier = CodeReward(timeout=timeout, packages=packages, isolation=isolation)
        self._penalty = penalty

    def start(self, task: Task) -> Prompt:
        self._task, self._lines = task, str(task.column("code")).splitlines()
        return with_suffix(task.prompt, f"\n\n{self._test().text}\n\n{_USAGE}")

    def step(self, text: str) -> Reply:
        commands = _COMMAND.findall(text)
        if not commands:
            return Reply(f"Error: that is no command. {_USAGE}", -self._penalty)
        lines = list(self._lines)  # a message takes effect whole or not at all
        try:
            for verb, number, rest in commands:
                if not verb:
                    break
                _edit(lines, verb, int(number), rest)
        except EditError as error:
            return Reply(f"Error: {error}. Nothing was changed.", -self._penalty)
        self._lines = lines
        tested = self._test()
        return tested._replace(done=tested.done or not verb)

    def _test(self) -> Reply:
        program = "\n".join(self._lines)
        score = checked(self.verifier, self._task, f"````python\n{program}\n````")
        listing = "".join(f"{n} {line}\n" for n, line in enumerate(self._lines, start=1))
        return Reply(listing + score.reason, float(bool(score.correct)), bool(score.correct))


def _edit(lines: list[str], verb: str, number: int, text: str) -> None:
    if not 1 <= number <= len(lines) + (verb == "insert"):
        raise EditError(f"there is no line {number}")
    if verb == "change":
        old, arrow, new = text.partition(" -> ")
        if not (old and arrow and old in lines[number - 1]):
            raise EditError(f"line {number} does not hold {old!r}, or ` -> ` is missing")
        text = lines[number - 1].replace(old, new, 1)
    lines[number - 1 : number - (verb == "insert")] = [] if verb == "delete" else [text]
