"""Works out each stage's settings from the run's, its own table and what it was handed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.recipes import METHODS
from rewardsmith.core.settings import Layer, Part, combine, flattened, is_set, nest
from rewardsmith.training.setup.recipes import combine_layers, resolve
from rewardsmith.training.setup.settings import TrainSettings

_ONLY_THE_RUNS = ("stages", "controls", "trackers", "eval_data", "pause_at")
# A stage with a method of its own inherits these settings of the run. Its method overrides the
# first list, and the second list overrides its method.
_UNDER_ITS_METHOD = ("reward.", "optimizer.", "eval.", "checkpoint.", "monitors.max_error_rate")
_OVER_ITS_METHOD = (
    *("model.", "data.", "mixture.", "seed", "steps", "epochs"),
    *("tools.", "environment.", "turns."),
    *("sampling.prompts_per_step", "sampling.group_size", "sampling.max_new_tokens"),
)


def stage_settings(run: TrainSettings, table: Layer, handed: Sequence[Layer]) -> TrainSettings:
    """These depend only on the run's stored settings, so that its `config.toml` runs again."""
    whole = {key: value for key, value in run.stored().items() if key not in _ONLY_THE_RUNS}
    if table.get("method", run.method) == run.method:
        layers: list[Layer] = [whole, {"monitors": {"stop_on": []}}]
    else:
        method = METHODS.read(str(table["method"]))
        if "stages" in method:
            raise InputError(f"{table['method']} has stages of its own, so it cannot be one")
        graded = {"grader": whole.get("grader", whole["reward"])} if "reward" in method else {}
        weighted = {"source": "weighted"} if run.mixture else {}
        under, over = (_picked(whole, keys) for keys in (_UNDER_ITS_METHOD, _OVER_ITS_METHOD))
        layers = [*under, graded, weighted, method, *over]
    settings = combine_layers([*layers, *handed, table])
    # A stage with data of its own keeps the system prompt. A template is for the run's columns.
    kept = {key: value for key, value in run.data.options.items() if key in ("system", "hide")}
    data = Part.model_validate({**kept, **settings.data.model_dump()})
    return resolve(settings.model_copy(update={"data": data}))


def inherited(run: TrainSettings) -> dict[str, Any]:
    """By dotted key, what every stage takes from the run."""
    keys = ("reward.", *_OVER_ITS_METHOD)
    return {key: value for key, value in flattened(run.stored()) if key.startswith(keys)}


def inherited_defaults(run: TrainSettings) -> dict[str, Any]:
    """Those of them that have their default values."""
    chosen = dict(flattened(run.model_dump(exclude_defaults=True)))
    return {key: value for key, value in inherited(run).items() if key not in chosen}


def with_handed(run: TrainSettings, handed: Sequence[Layer]) -> TrainSettings:
    """The settings of the run's own training. A reward that is replaced stays as the grader."""
    stored = run.stored()
    replaced = is_set("reward", handed) and not run.grader
    layers = [{"grader": stored["reward"]} if replaced else {}, *handed]
    settings = combine(TrainSettings, [stored, *layers, run.of_this_call()])
    return settings.stored_as(run, {key for layer in layers for key in layer})


def with_paths(value: Any, convert: Callable[[Path], Any]) -> Any:
    """A product's value, with each path in it converted."""
    if isinstance(value, Mapping):
        return {key: with_paths(inner, convert) for key, inner in value.items()}
    return convert(value) if isinstance(value, Path) else value


def _picked(table: Layer, prefixes: tuple[str, ...]) -> list[Layer]:
    whole = [{key: value} for key, value in table.items() if f"{key}." in prefixes]
    return whole + [nest(key, value) for key, value in flattened(table) if key in prefixes]
