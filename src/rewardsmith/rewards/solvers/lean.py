"""The `lean` reward: proofs checked by Lean 4."""

import os
import re
import shutil
import subprocess
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt, printable
from rewardsmith.rewards.fences import dedented, program_in
from rewardsmith.rewards.sandboxed import Count, SandboxedReward
from rewardsmith.rewards.solvers.guest import guest_source
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox, SandboxError

_IMPORT = re.compile(r"^import [^\n]*\n?", re.MULTILINE)
# A theorem starts at its documentation, if it has any.
_THEOREM = re.compile(
    r"^(?:/--(?:(?!-/|/--).)*-/\s*)?(?:@\[[^\]\n]{0,200}\]\s*)?(?:private |protected )?"
    r"(?:theorem|lemma)\s",
    re.MULTILINE | re.DOTALL,
)
_ENDING = re.compile(r":=\s*(?:by\s*)?(?:sorry\s*)?\Z")
_BY = re.compile(r"\s*(?::=|(?=by\b))")

_FEEDBACK_CHARACTERS = 4000
_RESERVED_MB = 2**16  # Lean maps its libraries and reserves far more memory than it touches


@dataclass(frozen=True, slots=True)
class Theorem:
    """Imports, then what the theorem needs, such as definitions, then its statement up to `:=`.

    Building the files does not guard against cheating. The kernel does: it compares the theorem of
    whatever file results with this one.
    """

    imports: str
    context: str
    statement: str

    @classmethod
    def read(cls, header: str, statement: str) -> "Theorem":
        """The last theorem of the text. Raises ValueError if there is none."""
        text = f"{header}\n{statement.strip()}"
        imports, text = "".join(_IMPORT.findall(text)), _IMPORT.sub("", text)
        starts = [theorem.start() for theorem in _THEOREM.finditer(text)]
        if not starts:
            raise ValueError("the statement holds no theorem")
        return cls(imports, text[: starts[-1]], _ENDING.sub("", text[starts[-1] :]).rstrip())

    def unproved(self) -> str:
        return f"{self.imports}{self.context}{self.statement} := sorry\n"

    def attempted(self, code: str) -> str:
        """The file for code that either states the theorem again or is only its proof."""
        code = dedented(_IMPORT.sub("", code))
        if not _THEOREM.search(code):
            code = f"{self.statement} := {_as_term(code)}"
        repeats_context = " ".join(self.context.split()) in " ".join(code.split())
        return f"{self.imports}{'' if repeats_context else self.context}{code}\n"


def _as_term(proof: str) -> str:
    if opening := _BY.match(proof):
        return proof[opening.end() :]
    return f"by\n{textwrap.indent(proof, '  ')}"


@dataclass(frozen=True, slots=True)
class Toolchain:
    prefix: Path
    libraries: tuple[Path, ...]

    @property
    def program(self) -> Path:
        return self.prefix / "bin" / "lean"

    @property
    def paths(self) -> list[Path]:
        """What the sandbox must show. Not the whole prefix, which may be /usr or hold data."""
        return [self.program, self.prefix / "lib", *self.libraries]


def find_toolchain(lean: str, libraries: Sequence[Path] | None) -> Toolchain:
    """`lean` is a name on PATH or a path. The libraries default to LEAN_PATH."""
    program = shutil.which(os.path.expanduser(lean))  # noqa: PTH111
    if program is None:
        raise InputError(
            f"this needs Lean 4, and {lean!r} is not a program: install it with elan or as "
            "conda-forge's lean4, then put it on PATH or set reward.lean to its path"
        )
    # elan's `lean` only starts the real one, which it could not do inside the sandbox.
    asked = subprocess.run([program, "--print-prefix"], capture_output=True, text=True, check=False)
    prefix = Path(asked.stdout.strip())
    if asked.returncode or not (prefix / "lib" / "lean").is_dir():
        raise InputError(f"{program} is not a working Lean 4: --print-prefix names no installation")
    if libraries is None:
        listed = filter(None, os.environ.get("LEAN_PATH", "").split(os.pathsep))
        libraries = [folder for folder in map(Path, listed) if folder.is_dir()]
    return Toolchain(prefix.resolve(), tuple(each.expanduser().resolve() for each in libraries))


class _Report(BaseModel):
    """What guest/Judge.lean prints."""

    model_config = ConfigDict(val_json_bytes="hex")

    errors: list[tuple[int, str]] = []
    goals: int = 0
    declarations: bytes = b""
    axioms: list[str] | None = None
    fault: str = ""


class LeanReward(SandboxedReward):
    """Lean 4 proves the row's `formal_statement`, unchanged, with no sorry and no new axiom.

    The reason holds the compiler's messages, to be given back as feedback.
    """

    def __init__(
        self,
        *,
        lean: str = "lean",
        libraries: Sequence[Path] | None = None,
        header: str = "",
        axioms: Sequence[str] = ("propext", "Classical.choice", "Quot.sound"),
        timeout: Seconds = 60.0,
        memory_mb: Count = 8192,
        isolation: Isolation = "auto",
        workers: Count | None = None,
    ):
        self.toolchain = find_toolchain(lean, libraries)
        self.header, self.axioms = header, frozenset(axioms)
        limits = Limits(
            cpu_seconds=timeout,
            memory_mb=memory_mb,
            address_space_mb=memory_mb + _RESERVED_MB,
            output_bytes=2**26,
        )
        super().__init__(Sandbox(limits, isolation=isolation, paths=self.toolchain.paths), workers)

    columns = frozenset({"formal_statement"})
    optional_columns = frozenset({"header"})

    def judge(self, task: Task, rollout: Rollout) -> Score:
        header, statement = task.column("header") or self.header, task.column("formal_statement")
        try:
            problem = Theorem.read(str(header), str(statement or ""))
        except ValueError as error:
            return Score.unscorable(str(error))
        if flaw := self.cached(self._flaw, problem):
            return Score.unscorable(flaw)
        code = program_in(read_response(task, rollout).answer, "answer", ("lean", "lean4"))
        try:
            fault = self._fault(problem, code) if code.strip() else "the response holds no proof"
        except ProgramError as error:
            fault = str(error)
        answer = excerpt(code, 500) or None
        return Score.of(not fault, answer=answer, reason=fault or "the kernel accepts the proof")

    def _flaw(self, problem: Theorem) -> str | None:
        """Why the problem cannot be judged. This also shows that Lean runs at all."""
        try:
            report = self._run("compile", problem.unproved())
        except ProgramError as error:
            raise SandboxError(f"on the statement alone, {error}") from None
        if report.errors:
            return f"the statement does not compile: {_feedback(report, problem.unproved())}"
        if report.goals != 1:
            return f"the problem leaves {report.goals} theorems to prove, not one"
        return None

    def _fault(self, problem: Theorem, code: str) -> str | None:
        source = problem.attempted(code)
        compiled = self._run("compile", source)
        if compiled.errors:
            return _feedback(compiled, source)
        verdict = self._run("verify", problem.unproved(), compiled.declarations)
        if verdict.axioms is None:
            return f"the kernel refuses the proof: {excerpt(verdict.fault, 500)}"
        if "sorryAx" in verdict.axioms:
            return "the proof uses sorry"
        if added := sorted(set(verdict.axioms) - self.axioms):
            return f"the proof rests on a new axiom: {excerpt(', '.join(added), 200)}"
        return None

    def _run(self, mode: str, source: str, proof: bytes = b"") -> _Report:
        outcome = self.sandbox.run_command(
            [self.toolchain.program, "--threads=1", "--run", "Judge.lean", mode],
            files={
                "Judge.lean": guest_source("Judge.lean"),
                "Main.lean": source,
                "Proof.olean": proof,
            },
            env={"LEAN_PATH": os.pathsep.join(map(str, self.toolchain.libraries))},
        )
        if outcome.failure:
            raise ProgramError(f"Lean {outcome.failure}")
        try:
            return _Report.model_validate_json(outcome.stdout.rstrip().rpartition("\n")[2])
        except ValidationError:
            raise ProgramError("Lean ended before it had compiled the file") from None


def _feedback(report: _Report, source: str) -> str:
    """The errors, each with the text of its line, since the model never saw the whole file."""
    lines = dict(enumerate(source.split("\n"), start=1))
    errors = (f"error at `{excerpt(lines.get(n, ''))}`: {text}" for n, text in report.errors[:20])
    return printable("\n".join(errors)[:_FEEDBACK_CHARACTERS])
