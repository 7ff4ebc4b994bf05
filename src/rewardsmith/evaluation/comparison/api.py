"""`rewardsmith.compare`: decides what A and B stand for, evaluates them, and compares them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import Given
from rewardsmith.core.notices import showing_notices
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, combine, is_set, python_layers, read_toml
from rewardsmith.engines.settings import EngineSettings
from rewardsmith.evaluation.api import carry_out
from rewardsmith.evaluation.bounds import check_errors
from rewardsmith.evaluation.comparison.matching import matched
from rewardsmith.evaluation.comparison.pairing import compare_problems
from rewardsmith.evaluation.comparison.result import REWORDED, Comparison
from rewardsmith.evaluation.inputs import EvalInputs, load_inputs, stack_settings
from rewardsmith.evaluation.measuring import Evaluation
from rewardsmith.evaluation.problems import Problems, split_keys
from rewardsmith.evaluation.responses import RunTasks
from rewardsmith.evaluation.settings import EvalSettings
from rewardsmith.evaluation.stored import Stored, caveat_of, evaluated_steps, is_stored, open_stored
from rewardsmith.evaluation.trust import named_in
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.job import SAMPLES, Job, out_of
from rewardsmith.runs.lineage import Lineage
from rewardsmith.runs.log import Log
from rewardsmith.runs.prompting import prompting_of
from rewardsmith.runs.resuming import Origin
from rewardsmith.runs.saved_models import locate_model

_SIDES = ("a", "b")

_FOR_MODELS = (
    "model",
    "data",
    "prepare",
    "sampling",
    *ActingSettings.model_fields,
    *EngineSettings.model_fields,
)


class _WithSides(EvalSettings):
    """A comparison stores the names of its sides among its settings."""

    a: str
    b: str


def compare(
    a: Any,
    b: Any = None,
    *,
    data: Any = None,
    reward: Any = None,
    judge: Any = None,
    resume: bool = False,
    **settings: Any,
) -> Comparison:
    """Compare B with A on the same problems, as `rewardsmith compare` does.

    Each is a model (with `data`), a run's folder, an evaluation or its folder, or a file of
    responses. A run alone is compared with its own start. Other keywords are as in `evaluate`.
    """
    parts = {"data": data, "reward": reward, "judge": judge}
    layers = python_layers(parts, settings)
    with showing_notices(unless_configured=True):
        return compare_from_layers(a, b, layers, resume=resume)


def compare_from_layers(a: Any, b: Any, layers: Sequence[Layer], *, resume: bool) -> Comparison:
    job = Job("comparison", out_of(layers), resume=resume)
    begun = {key: value for key, value in job.begun.items() if key not in _SIDES}
    settings = _check_settings(begun, layers)
    sides = _Sides(layers, job).sides(a, b)
    names = hide_secrets([side.name for side in sides])
    asked = matched(sides[0].problems(settings), sides[1].problems(settings), names)
    splits = {column: split_keys(asked.a, column) for column in settings.by}
    named = _WithSides.model_construct(**dict(settings), a=names[0], b=names[1])
    with job.claim(Origin(named, {"data": derive_seed(*asked.a)})):
        stored = [s.evaluated(job.path / at) for s, at in zip(sides, _SIDES, strict=True)]
        both = matched(stored[0].problems(), stored[1].problems(), names)
        for name, problems in zip(names, (both.a, both.b), strict=True):
            advice = f"They are those of {name}; --reward scores both sides again"
            check_errors(problems, settings.monitors.max_error_rate, advice)
        warnings = [*_mismatches(*(each.settings for each in stored))]
        warnings += [REWORDED] if both.is_reworded else []
        warnings += [side.caveat for side in sides if side.caveat]
        comparison = compare_problems(both.a, both.b, names=names, splits=splits, warnings=warnings)
        comparison = replace(comparison, out=str(job.path))
        job.save_summary(asdict(comparison))
    return comparison


def _check_settings(begun: Layer, layers: Sequence[Layer]) -> EvalSettings:
    """The model and the reward have no names yet: each side brings its own."""
    trust = {"trust": named_in(layers)}
    settings = combine(EvalSettings, [{"model": "", "reward": ""}, begun, *layers, trust])
    if settings.step is not None or (settings.model and settings.model.name):
        raise InputError("compare takes no model or step: A and B say what is compared")
    return settings


def _mismatches(a: Mapping[str, Any], b: Mapping[str, Any]) -> Iterator[str]:
    """Ways in which the two were measured differently, which could pass for a difference."""
    if a["reward"] != b["reward"]:
        yield "The sides were scored by different rewards; --reward scores both by one."
    uncut = {"top_p": 1, "top_k": 0, "stop": []}
    sampled = [{**uncut, **side["sampling"]} if "sampling" in side else {} for side in (a, b)]
    for key in ("max_new_tokens", "temperature", *uncut):
        one, other = (sampling.get(key) for sampling in sampled)
        if one != other and None not in (one, other):
            yield f"The sides were sampled differently: {key} is {one} in A and {other} in B."


@dataclass(frozen=True)
class Side:
    name: str
    source: Stored | EvalInputs
    caveat: str | None = None  # about its score

    def problems(self, settings: EvalSettings) -> Problems:
        """With the columns to split by, if its data has them."""
        if isinstance(self.source, EvalInputs):
            return self.source.problems()
        full = RunTasks(self.source, settings.by, settings.trust)
        return {
            key: replace(problem, task=full.completed(problem.task, problem.details))
            for key, problem in self.source.problems().items()
        }

    def evaluated(self, out: Path) -> Stored:
        """Its scored responses, which are also put in the folder `out`."""
        if isinstance(self.source, EvalInputs):
            carry_out(self.source, _inner(out))
            return open_stored(out)
        out.mkdir(exist_ok=True)
        Log(out / SAMPLES).write(self.source.rows())
        return self.source


@dataclass(frozen=True)
class _Sides:
    """What the user asked for besides A and B."""

    layers: Sequence[Layer]
    job: Job

    def sides(self, a: Any, b: Any) -> tuple[Side, Side]:
        sides = (
            self._within_run(Path(str(a)))
            if b is None
            else (self._side(a, "A"), self._side(b, "B"))
        )
        samples = any(isinstance(s.source, EvalInputs) and s.source.settings.model for s in sides)
        if not samples and (unused := next(filter(self._gives, _FOR_MODELS), None)):
            raise InputError(f"the {unused} setting has no effect, since neither side is a model")
        return sides

    def _side(self, given: Any, letter: str) -> Side:
        given = Path(given.out) if isinstance(given, Evaluation) else given
        if not isinstance(given, str | Path):
            return self._sampled(letter, letter, {"name": Given(given)})
        name, path = str(given), Path(given)
        if is_stored(path) and not (RunFolder(path).holds_a_run and self._gives("data")):
            return self._saved(name, path)
        if path.is_file():
            return self._rescored(name, {"data": name})
        if not self._gives("data"):
            raise InputError(
                f"{name} is not a saved evaluation, a run or a file of responses. "
                "If it is a model, give --data"
            )
        locate_model(name)  # a mistyped B should not come to light only after A is sampled
        return self._sampled(name, letter, {"name": name})

    def _within_run(self, path: Path) -> tuple[Side, Side]:
        if not RunFolder(path).holds_a_run:
            raise InputError(f"{path} is not a run's folder, so name a second thing to compare")
        if self._gives("data"):
            base = read_toml(RunFolder(path).config)["model"]["name"]
            trained, table = self._side(path, "B"), {"name": base, **prompting_of(path).model}
            if (begun := Lineage.read(path)) and begun.start.get("name") == base:
                table["revision"] = begun.start.get("revision")
            return self._sampled(base, "A", table, asked_like=str(path)), trained
        steps = evaluated_steps(path)
        if len(steps) < 2:
            raise InputError(
                f"{path} holds fewer than two evaluations: "
                "give --data to compare its model with the one it began from"
            )
        first, last = (self._saved(f"step {step}", path, step) for step in (steps[0], steps[-1]))
        return first, last

    def _saved(self, name: str, path: Path, step: int | None = None) -> Side:
        caveat = caveat_of(path, step)
        if self._gives("reward") or self._gives("judge"):
            return replace(self._rescored(name, {"data": str(path), "step": step}), caveat=caveat)
        return Side(name, open_stored(path, step), caveat)

    def _rescored(self, name: str, source: Layer) -> Side:
        layers = [{k: v for k, v in layer.items() if k not in _FOR_MODELS} for layer in self.layers]
        return Side(name, load_inputs(stack_settings([*layers, source])))

    def _sampled(self, name: str, letter: str, table: Layer, asked_like: str | None = None) -> Side:
        own = _inner(self.job.path / letter.lower())
        # A side that has not begun is asked as the other was, if an upgrade came between them.
        layers = [{"sampling": self.job.begun.get("sampling", {})}, {"model": table}]
        as_written = [{"data": {"as_written": True}}] * self.job.is_from_first_version
        settings = stack_settings([*layers, *self.layers, *as_written], own, asked_like)
        return Side(name, inputs := load_inputs(settings), inputs.caveat())

    def _gives(self, key: str) -> bool:
        return is_set(key, self.layers)


def _inner(folder: Path) -> Job:
    return Job("evaluation", folder, resume=True, inner=True)
