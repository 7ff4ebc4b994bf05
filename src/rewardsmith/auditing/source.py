"""Finds the user's own code inside a reward, however it is wrapped, and reads its source."""

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import is_built_in
from rewardsmith.core.registry import imported_files
from rewardsmith.core.reward import Reward
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.rewards.composite import Composite, rewards_in
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.isolation import IsolatedReward

_LONGEST_SOURCE = 8000  # characters
_RUNS_CODE = {
    *("eval", "exec", "subprocess", "system", "popen", "execv", "runpy", "multiprocessing"),
    *("sympify", "parse_expr", "pickle", "pexpect", "exec_module", "InteractiveInterpreter"),
}


def leaves_of(reward: Reward) -> list[Reward]:
    """The reward itself, or its innermost members."""
    return [
        part for part in rewards_in(reward) if not (isinstance(part, Composite) and part.members)
    ]


def definitions_of(reward: Reward) -> Iterator[Any]:
    """The functions and objects within a reward that are not built in."""
    for part in rewards_in(reward):
        if isinstance(part, IsolatedReward):
            yield from definitions_of(part.original) if part.original else ()
        elif isinstance(part, FunctionReward):
            yield part.function
        elif not is_built_in(part):
            yield part


def check_attackable(reward: Reward) -> None:
    """A model that reads `eval` in the source will write code for it, outside any sandbox."""
    for home in _files_of(reward):
        for file in imported_files(home):
            if names := _RUNS_CODE & set(_names_in(ast.parse(file.read_bytes()))):
                raise InputError(
                    f"{file} uses {min(names)}, so it may run what an attacker writes, outside "
                    "the sandbox. Run programs with the code reward, or leave out --attacker"
                )


def _files_of(reward: Reward) -> list[Path]:
    files = []
    for definition in definitions_of(reward):
        with contextlib.suppress(TypeError):
            files.append(Path(inspect.getsourcefile(_unwrapped(definition)) or ""))
    return [file for file in dict.fromkeys(files) if file.is_file()]


def _unwrapped(definition: Any) -> Any:
    definition = inspect.unwrap(getattr(definition, "func", definition))  # a partial's function
    return definition if inspect.isroutine(definition) else type(definition)


def _names_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute) and node.attr != "eval":  # as in `model.eval()`
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def source_text(reward: Reward) -> str:
    """The user's definitions and what they use of their files. No setting is among it."""
    sources = []
    for definition in map(_unwrapped, definitions_of(reward)):
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            own = ast.parse(textwrap.dedent(inspect.getsource(definition)))
            file = ast.parse("".join(inspect.findsource(definition)[0]))
            sources += [ast.unparse(_without_secrets(node)) for node in (own, *_used(own, file))]
    described = (f"{type(leaf).__name__}: {inspect.getdoc(leaf)}" for leaf in leaves_of(reward))
    return "\n\n".join(dict.fromkeys(sources or described))[:_LONGEST_SOURCE]


def _used(definition: ast.AST, file: ast.Module) -> list[ast.stmt]:
    """The file's functions, classes and constants that a definition reads, directly or not."""
    used: list[ast.stmt] = []
    waiting = [definition]
    while waiting:
        names = set(_names_in(waiting.pop()))
        found = [node for node in file.body if node not in used and names & _bound_by(node)]
        used += found
        waiting += found
    return used


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign):
        return {name for target in node.targets for name in _names_in(target)}
    return set(_names_in(node.target)) if isinstance(node, ast.AnnAssign) else set()


def _without_secrets(tree: ast.AST) -> ast.AST:
    """Hides the texts that the source gives to a name such as `API_KEY`. Comments are gone too."""
    for name, value in [pair for node in ast.walk(tree) for pair in _named_values(node)]:
        for node in ast.walk(value):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = hide_secrets({name: node.value})[name]
    return tree


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for part in (part for target in targets for part in ast.walk(target)):
            key = [str(part.value)] if isinstance(part, ast.Constant) else _names_in(part)
            yield from ((name, node.value) for name in key)
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg, node.value
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((str(k.value), v) for k, v in pairs if isinstance(k, ast.Constant))
    elif isinstance(node, ast.arguments):
        names = [argument.arg for argument in (*node.posonlyargs, *node.args)]
        yield from zip(names[::-1], node.defaults[::-1], strict=False)
        keywords = zip(node.kwonlyargs, node.kw_defaults, strict=True)
        yield from ((argument.arg, default) for argument, default in keywords if default)
