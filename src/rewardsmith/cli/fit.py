"""`rewardsmith fit`: a reward model from labelled rows."""

from collections.abc import Iterator
from typing import Annotated

from rewardsmith.cli import control, flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.core.intervals import Estimate
from rewardsmith.reward_models.api import fit_from_layers
from rewardsmith.reward_models.result import Fit


def fit(
    model: Annotated[
        str | None, option("M", "A causal model or an encoder: name or folder.")
    ] = None,
    data: flags.Data = None,
    eval_data: Annotated[
        str | None, option("D", "Held out; else a fifth of the prompts is.")
    ] = None,
    method: Annotated[str | None, option("NAME", "One of `rewardsmith list fit-methods`.")] = None,
    reward: Annotated[
        list[str] | None, option("R", "Grades responses, if the rows have no labels.")
    ] = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    gym: flags.Gym = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Fit a reward model. Its folder then works as --reward in any command."""
    layers = flags.layers(locals())
    if control.is_for_control(layers, resume=resume):
        control.fit(layers, resume=resume, as_json=as_json)
        return
    with working():
        result = fit_from_layers(layers, resume=resume)
    show(result, _in_words(result), as_json=as_json)


def _in_words(result: Fit) -> Iterator[str]:
    yield f"Fitted {result.method} on {result.examples:,} examples in {result.seconds:.0f} s."
    if result.cut:
        yield f"{result.cut:,} passages were cut to fit the model's context or backbone.max_tokens."
    yield f"\nOn {result.held_out:,} held-out examples" if result.figures else "None was held out."
    for name, figure in result.figures.items():
        yield f"  {name.replace('_', ' '):<28}{_number(figure)}"
    yield f"\nUse it with --reward {result.out}"


def _number(figure: Estimate | float | None) -> str:
    if isinstance(figure, Estimate):
        return f"{figure.value:.3f} ({figure.low:.3f} to {figure.high:.3f})"
    if figure is None:
        return "n/a"
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:.3f}"
