"""The stage `roles`: responses in which several roles each give their answer. It needs no label.

Wang et al. (2025), "Diversity-Enhanced Reasoning for Subjective Questions" (MultiRole-R1).
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from rewardsmith.core.records import Group, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.sampling import Query
from rewardsmith.core.scheduler import Waiting, ask, run, together
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Part
from rewardsmith.data.rows import row_of
from rewardsmith.pipelines.stages.sample import SampledRows, check_sampling, sample_each, tokens_in
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.rewards.consensus.voting import answer_of, votes_among, winner
from rewardsmith.rewards.qualities.roles import role_answers, section, sections
from rewardsmith.rewards.words import words
from rewardsmith.rollouts.sampling import GroupSampler, Seeds
from rewardsmith.runs.prompting import instruct

_NAMING = (
    "Do not answer yet. Name {count} kinds of people who would see this question in conflicting "
    "ways. Write one on each line, and nothing else."
)
_ANSWERING = "Answer as this person would, with your reasons: {role}"
_NAME = re.compile(r"^[-*\d.) ]*+([^\n:]{1,60}?)[.* ]*(?::.*)?$", re.MULTILINE)
_TRIMMED = 0.1  # the share of responses that is dropped as the longest, and again as the shortest


@HandsOn("data", check_sampling)
def roles(
    stage: Stage,
    *,
    model: Part | None = None,
    prompts: PositiveInt | None = None,
    count: PositiveInt = 3,
    contrast: NonNegativeFloat = 1.0,
    orders: PositiveInt = 2,
) -> Product:
    """Draws `count` roles for each prompt, and keeps each one's most self-consistent answer.

    Those are joined in up to `orders` random orders. A row's `role_answers` name its roles.
    """
    plain = stage.with_settings(prepare=[])
    with stage.sampling_inputs() as instructed, plain.sampling_inputs() as inputs:
        shown = stage.some_of(instructed.tasks, prompts)

        def one(sampler: GroupSampler, task: Task, number: int, seed: int) -> Waiting[SampledRows]:
            names, sampled, random = [*(role_answers(task) or ())], list[Group](), Random(seed)
            if not names:
                [naming] = instruct([task], text=_NAMING.format(count=count))
                sampled.append((yield from _sample(sampler, naming, seed)))
                names = draw_roles(_named(sampled[0]), count, contrast, random)
            said = yield from together(_sample(sampler, as_role(task, n), seed) for n in names)
            texts = _merged(dict(zip(names, said, strict=True)), orders, random)
            rows = [{**row_of(shown[number]), "response": text} for text in texts]
            return SampledRows(rows, tokens_in([*sampled, *said]))

        def work(
            sampler: GroupSampler, tasks: Mapping[int, Task], seeds: Seeds
        ) -> list[SampledRows]:
            return run(together(one(sampler, task, n, seeds(n, 0)) for n, task in tasks.items()))

        tasks = stage.some_of(inputs.tasks, prompts)
        rows, tokens = sample_each(plain, inputs, tasks, model, work)
    if not (kept := without_extremes(rows)):
        return Product(None, f"on none of {len(tasks)} prompts did every role answer", tokens)
    return Product(stage.data(kept), f"made {len(kept)} responses to {len(tasks)} prompts", tokens)


def _sample(sampler: GroupSampler, task: Task, seed: int) -> Waiting[Group]:
    seeds = (derive_seed(seed, task.prompt, place) for place in range(sampler.group_size))
    limit, temperature = sampler.max_new_tokens, sampler.temperature
    queries = [Query(task.prompt, limit, temperature, s, stop=sampler.stop) for s in seeds]
    return Group(task, tuple((yield from ask(sampler.model.respond, queries))))


def as_role(task: Task, role: str) -> Task:
    return instruct([task], text=_ANSWERING.format(role=role))[0]


def draw_roles(
    lists: Sequence[Sequence[str]], count: int, contrast: float, random: Random
) -> list[str]:
    """Draws by softmax(relevance + contrast · mean dissimilarity to the other candidates).

    Relevance is the share of the lists that name a role, and similarity is that of their words.
    """
    named = Counter(role for each in lists for role in dict.fromkeys(each))
    wordings = {role: {*words(role)} or {role} for role in named}

    def logit(role: str) -> float:
        own, others = wordings[role], (wordings[other] for other in named if other != role)
        distances = [1 - len(own & other) / len(own | other) for other in others]
        return named[role] / len(lists) + contrast * fmean(distances or [0])

    # The Gumbel trick, which draws without replacement.
    drawn = sorted(named, key=lambda role: math.log(random.expovariate(1)) - logit(role))
    return drawn[:count] if len(drawn) >= count else []


def without_extremes(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    by_length = sorted(range(len(rows)), key=lambda place: len(rows[place]["response"]))
    dropped = int(_TRIMMED * len(rows))
    return [rows[place] for place in sorted(by_length[dropped : len(rows) - dropped])]


def _named(group: Group) -> list[list[str]]:
    whole = (read_response(group.task, r).answer for r in group.rollouts if not r.truncated)
    return [[name.strip().lower() for name in _NAME.findall(text) if words(name)] for text in whole]


def _merged(said: Mapping[str, Group], orders: int, random: Random) -> list[str]:
    """Nothing, unless every role has an answer."""
    parts = [_most_consistent(role, group) for role, group in said.items()]
    if not (parts and all(parts)):
        return []
    return [*dict.fromkeys("\n\n".join(random.sample(parts, len(parts))) for _ in range(orders))]


def _most_consistent(role: str, group: Group) -> str:
    """The role's section, from the first finished sample that gives its commonest answer."""
    whole = [rollout for rollout in group.rollouts if not rollout.truncated]
    if (place := winner(votes_among([answer_of(r, group.task) for r in whole]))) is None:
        return ""
    response = read_response(group.task, whole[place])
    text = section(role, f"{response.reasoning.strip()}\n{response.answer.strip()}")
    return text if len(sections(text)) == 1 else ""
