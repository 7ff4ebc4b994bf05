"""Values a step by how often the model, going on from there, ends up right."""

import itertools
import logging
from collections.abc import Sequence

from rewardsmith.core.records import Group, TokenIds
from rewardsmith.core.sampling import Request, Sampler
from rewardsmith.core.seeds import derive_seed
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.process.solutions import Labels, Solution
from rewardsmith.rollouts.shapes import Round, whole

logger = logging.getLogger(__name__)

_BATCH_SOLUTIONS = 128


def chances(
    solutions: Sequence[Solution], material: Material, counts: Sequence[int]
) -> list[Labels]:
    """For each solution: the chance from the bare prompt, then from the end of each step.

    Each comes from that solution's `counts` completions, but the last is its own outcome.
    """
    round = material.round()

    def complete(places: Sequence[int]) -> list[Labels]:
        found = _chances([solutions[n] for n in places], round, [counts[n] for n in places])
        logger.info("completed the steps of %d of %d solutions", places[-1] + 1, len(solutions))
        return found

    with round.sampler.prefix_cache():
        return material.saved(complete, range(len(solutions)), _BATCH_SOLUTIONS, Labels)


def relative_progress(values: Labels, threshold: float) -> Labels:
    """GenPRM's labels: a step is good if it keeps this share of the chance that it started with."""
    labels: list[float | None] = []
    lost = False
    for before, after in itertools.pairwise(values):
        lost = lost or before == 0
        if before is None or after is None:
            labels.append(None)
        else:
            labels.append(float(not lost and after / before >= threshold))
    return labels


def _chances(solutions: Sequence[Solution], round: Round, counts: Sequence[int]) -> list[Labels]:
    paths = [_forks(solution, round.sampler) for solution in solutions]
    # Solutions that begin alike share the completions of that beginning.
    forks = {
        fork: (solution, count)
        for solution, path, count in zip(solutions, paths, counts, strict=True)
        for fork in path
    }
    requests = [
        Request(
            prompt + prefix,
            round.max_new_tokens,
            round.temperature,
            derive_seed(round.seed, round.name, prompt, prefix, sample),
            round.stop,
        )
        for (_, prompt, prefix), (_, count) in forks.items()
        for sample in range(count)
    ]
    endings = iter(round.sampler.sample(requests))
    groups = [
        Group(s.task, tuple(whole(prompt, next(endings), round) for _ in range(count)))
        for (_, prompt, _), (s, count) in forks.items()
    ]
    rates = dict(zip(forks, (g.accuracy for g in round.scored(groups)), strict=True))
    return [
        [*(rates[fork] for fork in path), solution.outcome]
        for solution, path in zip(solutions, paths, strict=True)
    ]


def _forks(solution: Solution, sampler: Sampler) -> list[tuple[str, TokenIds, TokenIds]]:
    """The group, the prompt, and the response up to where each step begins."""
    rollout, prompt = solution.rollout, sampler.encode(solution.task.prompt)
    prefixes = [
        rollout.token_ids[: rollout.token_at(end) + 1]
        if rollout.token_ids
        else sampler.encode_text(rollout.text[:end])
        for end in solution.ends[:-1]
    ]
    return [(solution.group, prompt, prefix) for prefix in [(), *prefixes]]
