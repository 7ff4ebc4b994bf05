"""The stage `search`: the verified traces of a search, as rows to train on."""

from pydantic import PositiveInt

from rewardsmith import searching
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Part
from rewardsmith.models.loading import model_source
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.log import Log
from rewardsmith.searching.inputs import check_sampling_suits, needs_of

_HUATUO = Part(name="huatuo")


def check_search(stage: Stage) -> None:
    strategy = Part.model_validate(stage.options.get("strategy", _HUATUO))
    check_sampling_suits(needs_of([strategy]), stage.settings, stage.settings.sampling.stop)
    with stage.sampling_inputs():
        pass


@HandsOn("data", check_search)
def search(
    stage: Stage, *, strategy: Part = _HUATUO, prompts: PositiveInt | None = None
) -> Product:
    """The run's reward guides, and sees the references, since this makes training data.

    By default there are as many `prompts` as the stage's steps would ask.
    """
    settings, sampling = stage.settings, stage.settings.sampling
    with stage.sampling_inputs() as inputs:
        count = len(tasks := stage.some_of(inputs.tasks, prompts))
        # An interrupted search goes on, unless other settings call for another.
        table = settings.model_dump(include={"model": {"name"}, "reward": True, "seed": True})
        acting = (
            settings.model_dump(include={*ActingSettings.model_fields}) if settings.acts else {}
        )
        unset = set() if sampling.stop else {"stop"}  # so that version 0.1's folders are found
        sampled = sampling.model_dump(exclude=unset)
        asked = hide_secrets([table | acting, sampled, strategy.model_dump()])
        out = stage.folder / f"search-{derive_seed(inputs.digest(), asked, count):x}"
        traces = Log(out / "traces.jsonl")
        traces.path.unlink(missing_ok=True)
        found = searching.search(
            model_source(settings.model).load(settings.seed),
            data=tasks,
            reward=inputs.reward,
            grader=inputs.eval_reward,
            strategy=strategy.model_dump(),
            sampling=sampling.model_dump(include={*SamplingSettings.model_fields} - unset),
            seed=derive_seed(settings.seed, stage.name),
            for_training=True,
            probes=0,
            export=traces.path,
            out=out,
            resume=True,
            accept_changes=True,  # the chain has checked its own fingerprint
            **acting,
        )
    tokens = round(sum(answer.tokens for answer in found.answers))
    if not (rows := list(traces)):
        return Product(None, f"the search verified an answer to none of {count} prompts", tokens)
    note = f"made {len(rows)} rows from {count} prompts, in a search that saw the references"
    return Product(stage.data(rows), note, tokens)
