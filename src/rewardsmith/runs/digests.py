"""Digests of what a setting names (code, a model, a file), and of objects given in Python."""

import ast
import dis
import functools
import hashlib
import importlib.util
import inspect
import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, BinaryIO

from rewardsmith.core.grouping import group_by
from rewardsmith.core.names import is_built_in, is_hub_name
from rewardsmith.core.registry import code_files
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.seeds import derive_seed

# A larger file is read in windows: evenly spaced ones, and one at the start of each tensor.
WHOLE_BYTES = 16 * 2**20
_WINDOWS, _WINDOW_BYTES = 1024, 4096

WEIGHTS = "the weights"  # one label for all their files, however they are split

_MODEL_MARKS = ("config.json", "adapter_config.json", "reward_model.json", "policy.safetensors")
_WEIGHT_FILES = ("*.safetensors", "*model*.bin")
_BESIDE_WEIGHTS = ("config.json", "reward_model.json", "tokenizer*", "chat_template*")

_PLAIN = (str, bytes, int, float, complex, Path, type(None))
_SEQUENCES = (list, tuple, set, frozenset)
_MAX_DEPTH = 12
_LONGEST_SETTING = 4096  # characters; anything longer is data
_VALUES_PER_TENSOR = 64
# Of our own objects, these say how the machine is used, and not what comes out.
_ABOUT_THE_MACHINE = re.compile(r"workers|timeout|concurrency|device|hardware|sandbox|pool|client")


def code_digests(name: str) -> dict[str, int]:
    """By file name, for `file.py:function` and the user's own modules that it imports.

    Comments and layout do not count.
    """
    files = group_by(code_files(name), lambda path: path.name)
    return {file: derive_seed(*map(_statements, paths)) for file, paths in files.items()}


def path_digests(name: str, revision: str | None = None) -> dict[str, int]:
    """For a file, or a model's folder, run or hub name. Any other text has none."""
    if len(name) > 1024 or not name.isprintable() or not name:
        return {}
    path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path's raises for an unknown user)
    with suppress(OSError):  # text that is too long to be a name, or a file that cannot be read
        if path.is_file():
            return {path.name: file_digest(path)} if path.suffix or "/" in name else {}
        for folder in (path, path / "model") if (path / "config.toml").is_file() else (path,):
            if any((folder / mark).is_file() for mark in _MODEL_MARKS):
                return _model_digests(folder)
        if is_hub_name(name):
            return hub_digests(name, revision)
    return {}


def hub_digests(name: str, revision: str | None = None) -> dict[str, int]:
    """For the files of a hub model that have been downloaded so far."""
    if not importlib.util.find_spec("huggingface_hub"):
        return {}
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a name that the hub allows
        for mark in _MODEL_MARKS:
            if isinstance(cached := try_to_load_from_cache(name, mark, revision=revision), str):
                return _model_digests(Path(cached).parent)
    return {}


def file_digest(path: Path) -> int:
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= WHOLE_BYTES:
            return derive_seed(hashlib.file_digest(file, "sha256").hexdigest())
        starts = [*range(0, size, size // _WINDOWS), size - _WINDOW_BYTES]
        starts += _tensor_starts(file, size) if path.suffix == ".safetensors" else ()
        digest = hashlib.sha256()
        for start in sorted(starts):
            digest.update(os.pread(file.fileno(), _WINDOW_BYTES, start))
    return derive_seed(size, digest.hexdigest())


def _model_digests(folder: Path) -> dict[str, int]:
    digests = {path.name: file_digest(path) for path in _matching(folder, _BESIDE_WEIGHTS)}
    if weights := _matching(folder, _WEIGHT_FILES):
        digests[WEIGHTS] = derive_seed(*map(file_digest, weights))
    under = {"backbone": path_digests(str(folder / "backbone"))}
    with suppress(OSError, ValueError, KeyError, TypeError):  # a model that is no adapter
        adapter = json.loads((folder / "adapter_config.json").read_bytes())
        base, revision = adapter["base_model_name_or_path"], adapter.get("revision")
        if not Path(base, "adapter_config.json").exists():
            under["base"] = path_digests(base, revision) or hub_digests(base, revision)
    for part, inner in under.items():
        digests |= {f"{label} of the {part}": digest for label, digest in inner.items()}
    return digests


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


def _tensor_starts(file: BinaryIO, size: int) -> list[int]:
    """The file begins with the length of a JSON header, which has each tensor's offsets."""
    length = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(min(length, WHOLE_BYTES)))
        offsets = [entry["data_offsets"][0] for entry in header.values() if "dtype" in entry]
        return [start for offset in offsets if 0 <= (start := 8 + length + offset) < size]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []  # loading the model will say that the file is damaged


def _statements(path: Path) -> str | bytes:
    try:
        return ast.unparse(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError):
        return path.read_bytes()


def object_digests(given: Any) -> dict[str, int]:
    """By the dotted path from the object to each thing that it holds or reads. Its own is ""."""
    digests: dict[str, int] = {}
    seen: dict[int, Any] = {}  # holds each object, so that no id is used twice

    def visit(value: Any, path: str, depth: int) -> None:
        if _is_data(value, _MAX_DEPTH):
            name, is_setting = path.rpartition(".")[2], len(repr(value)) <= _LONGEST_SETTING
            known = hide_secrets({name: value})[name] if is_setting else value  # a key may change
            digests[path] = derive_seed(_canonical(known))
            if isinstance(value, str | Path):
                digests.update(path_digests(str(value)))
        elif id(value) not in seen and depth < _MAX_DEPTH:
            seen[id(value)] = value
            digests[path] = _own_digest(value)
            for name, member in list(_members(value)):
                if member is not None:  # often something that loads on first use
                    visit(member, f"{path}.{name}".removeprefix("."), depth + 1)

    visit(given, "", 0)
    return digests


def _own_digest(value: Any) -> int:
    if isinstance(value, FunctionType) and _is_users(value):
        codes = _nested(value.__code__)  # without line numbers, so the function may move
        return derive_seed([(c.co_code, c.co_names, _canonical(c.co_consts)) for c in codes])
    if inspect.isroutine(value) or isinstance(value, type | ModuleType):
        return derive_seed(getattr(value, "__name__", ""))
    if hasattr(type(value), "named_parameters"):
        return derive_seed([*map(_some_values, value.parameters())])
    if "Tensor" in (kind.__name__ for kind in type(value).__mro__) and hasattr(value, "numel"):
        return derive_seed(_some_values(value))
    if isinstance(value, re.Pattern):
        return derive_seed(value.pattern, value.flags)
    if isinstance(value, (Mapping, *_SEQUENCES)):
        return len(value)
    return derive_seed(type(value).__name__)


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    """What else decides how it behaves. The inside of another library's object does not count."""
    match value:
        case dict():
            return ((key, inner) for key, inner in value.items() if isinstance(key, str | int))
        case list() | tuple():
            return enumerate(value)
        case functools.partial():
            return [("func", value.func), *enumerate(value.args), *value.keywords.items()]
        case MethodType():
            return [("func", value.__func__), ("self", value.__self__)]
        case property():
            return [("func", value.fget)]
        case FunctionType() if _is_users(value):
            return _read_by(value)
        case type():
            own = (vars(base) for base in reversed(value.__mro__) if _is_users(base))
            members = {name: member for table in own for name, member in table.items()}
            return ((n, m) for n, m in members.items() if callable(m) or not n.startswith("__"))
    return () if isinstance(value, ModuleType) else _held_by(value)


def _held_by(value: Any) -> Iterable[tuple[str, Any]]:
    if inspect.getattr_static(value, "__wrapped__", None):
        return [("func", value.__wrapped__)]
    attributes = getattr(value, "__dict__", {})
    if _is_users(type(value)):
        return [("class", type(value)), *attributes.items()]
    if hasattr(type(attributes.get("model")), "named_parameters"):
        return [("model", attributes["model"])]
    if is_built_in(value):
        return ((n, m) for n, m in attributes.items() if not _ABOUT_THE_MACHINE.search(n))
    return ()


def _read_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Its defaults, its closure, and the globals that it or a function inside it names."""
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    yield from zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    attributes = {name for each in _nested(code) for name in each.co_names}
    for name in sorted(names & function.__globals__.keys()):
        yield name, (value := function.__globals__[name])
        if isinstance(value, ModuleType) and _is_users(value):
            used = sorted(attributes & vars(value).keys())
            yield from ((f"{name}.{attribute}", vars(value)[attribute]) for attribute in used)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_data(value: Any, depth: int) -> bool:
    if isinstance(value, (dict, *_SEQUENCES)):
        members = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_data(member, depth - 1) for member in members)
    return isinstance(value, _PLAIN)


def _canonical(value: Any) -> Any:
    """Without the order of sets, which differs between processes."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        return sorted(repr((key, _canonical(inner))) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return [*map(_canonical, value)]
    return None if isinstance(value, CodeType) else value


def _some_values(tensor: Any) -> list[float]:
    stride = max(tensor.numel() // _VALUES_PER_TENSOR, 1)
    return list(tensor.detach().flatten()[::stride].float().tolist())


def _is_users(value: FunctionType | type | ModuleType) -> bool:
    """Whether it is the user's own code, and not ours, Python's or an installed library's."""
    if isinstance(value, FunctionType):  # a decorator may have copied another's `__module__`
        home = value.__globals__
    else:
        module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
        home = vars(module) if module else {}
    package, file = home.get("__name__", "").partition(".")[0], home.get("__file__")
    if package == "rewardsmith":
        return False
    if package == "__main__":  # under `python -m cProfile my.py`, that module's file is cProfile's
        return True
    return not _is_installed(file) if file else package not in sys.stdlib_module_names


@functools.lru_cache(maxsize=1024)
def _is_installed(file: str) -> bool:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(file).resolve().is_relative_to(Path(place).resolve()) for place in libraries)
