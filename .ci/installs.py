"""Installs rewardsmith as a user would, outside the checkout, and uses what was installed.

wheel      the plain install, from a wheel that is built through the source distribution
git        the plain install, from the URL of the committed tree
EXTRA      its feature is refused with one line, and works after the command in that line
oldest     the same features with the lowest version of each dependency, but for torch
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {
    name: needs
    for name, needs in PROJECT["optional-dependencies"].items()
    if name not in ("all", "peers", "dev", "docs")
}
PINNED = ("--constraint", ROOT / "constraints.txt")


def run(*command, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Environment:
    """A virtual environment: an empty one, or a copy of another through hard links."""

    def __init__(self, folder: Path, parent: "Environment | None" = None) -> None:
        self.folder, self.python = folder, folder / "bin" / "python"
        if folder.exists():  # kept from an earlier call, so only its dependencies are reused
            self.install("--force-reinstall", "--no-deps", wheel(folder.parent))
        elif parent:
            shutil.copytree(parent.folder, folder, symlinks=True, copy_function=os.link)
        else:
            venv.create(folder, symlinks=True)

    def install(self, *arguments) -> None:
        pip = (sys.executable, "-m", "pip", "--python", self.python)
        run(*pip, "install", "--quiet", "--no-compile", *arguments)

    def use(self, feature: str) -> None:
        with tempfile.TemporaryDirectory() as empty:
            run(*self._command(feature), cwd=empty)

    def advice(self, feature: str) -> list[str]:
        """What the refusal of a feature says to install."""
        with tempfile.TemporaryDirectory() as empty:
            done = subprocess.run(self._command(feature), cwd=empty, capture_output=True, text=True)
        line = re.fullmatch(r"error: this needs \w+: run pip install (.+)\n", done.stderr)
        if done.returncode != 2 or not line or f"[{feature}]" not in line[1]:
            sys.exit(f"without its extra, {feature} ends with {done.returncode}:\n{done.stderr}")
        return shlex.split(line[1])

    def _command(self, feature: str) -> list:
        return [self.python, "-I", ROOT / ".ci" / "features.py", feature]


@cache
def wheel(work: Path) -> Path:
    shutil.rmtree(work / "dist", ignore_errors=True)
    run(sys.executable, "-m", "build", "--outdir", work / "dist", ROOT)
    [built] = (work / "dist").glob("*.whl")
    tracked = run("git", "ls-files", cwd=ROOT / "src").splitlines()
    present = {name for name in tracked if (ROOT / "src" / name).exists()}
    if missing := present - set(zipfile.ZipFile(built).namelist()):
        sys.exit(f"the wheel lacks {sorted(missing)}")
    return built


@cache
def plain(work: Path) -> Environment:
    environment = Environment(work / "plain")
    environment.install(wheel(work))
    return environment


@cache
def with_extra(work: Path, extra: str) -> Environment:
    parent = with_extra(work, "train") if "rewardsmith[train]" in EXTRAS[extra] else plain(work)
    environment = Environment(work / extra, parent)
    environment.install(*PINNED, *parent.advice(extra))
    return environment


def from_git(work: Path) -> None:
    shutil.rmtree(work / "git", ignore_errors=True)
    environment = Environment(work / "git")
    environment.install(f"git+{ROOT.as_uri()}")
    run(environment.folder / "bin" / "rewardsmith", "--version")
    environment.use("plain")
    environment.install(*environment.advice("logic"))
    environment.use("logic")


def oldest(work: Path) -> None:
    # These need a newer pydantic or NumPy than we do. constraints.txt pins their lower bounds.
    newer = ("mcp", "openenv", "verifiers", "control")
    extras = {name: needs for name, needs in EXTRAS.items() if name not in newer}
    needs = {need for each in (PROJECT["dependencies"], *extras.values()) for need in each}
    bounds = (re.match(r"([\w\[\]-]+)>=(\d+)([\d.]*)", need) for need in needs)
    lowest = [f"{b[1]}=={b[2]}{b[3] or '.0'}.*" for b in bounds if b and b[1] != "torch"]
    torch = re.findall(r"torch==\S+", (ROOT / "constraints.txt").read_text())
    environment = Environment(work / "oldest")  # no copy: what newer versions bring breaks older
    environment.install(wheel(work), *torch, *lowest)
    for feature in ("rules", *extras):
        environment.use(feature)


def check(name: str, work: Path) -> None:
    if name == "wheel":
        run(plain(work).folder / "bin" / "rewardsmith", "--version")
        plain(work).use("plain")
    elif name == "git":
        from_git(work)
    elif name == "oldest":
        oldest(work)
    else:
        with_extra(work, name).use(name)


def main() -> None:
    everything = ["wheel", "git", *EXTRAS, "oldest"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", default=everything, help="by default, all of them")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments here")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(everything):
        parser.error(f"{unknown.pop()!r} is none of: {', '.join(everything)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.checks:
            check(name, (arguments.keep or Path(scratch)).resolve())
            print(f"{name}: works", flush=True)


if __name__ == "__main__":
    main()
