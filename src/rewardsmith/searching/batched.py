"""The models and the guiding reward, as services of the scheduler. They last for one chunk.

Each does no item twice, so that the trials of a sweep share their work.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from rewardsmith.core.denoising import Advance, Ascent, ImageDenoiser
from rewardsmith.core.limits import MAX_RESPONSE_BYTES
from rewardsmith.core.records import Group, Prompt, Rollout, Score, Task, TokenIds
from rewardsmith.core.reward import CachesPrefixes, Metered, NextTokenValues, Reward, Steers
from rewardsmith.core.sampling import LanguageModel, Model, Query, Request, Sampler, respond_or_skip
from rewardsmith.core.scheduler import Memoized
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.composite import rewards_in
from rewardsmith.rewards.pictures import gradients_of
from rewardsmith.rollouts.turns.dialect import Dialect, LocalDialect
from rewardsmith.rollouts.turns.driver import Driver
from rewardsmith.rollouts.turns.episode import Branch, StepRequest
from rewardsmith.rollouts.turns.settings import TurnSettings
from rewardsmith.searching.inputs import OpenedSearch, SearchInputs

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CHARACTERS_PER_TOKEN = 4
_BLIND = " (since it guides, it sees no reference, and only the `columns` that it declares)"


class Player:
    """Plays turns with the tools and the environment. Each item names its problem's place."""

    def __init__(self, inputs: SearchInputs, driver: Driver, model: Model) -> None:
        self._driver, self._model = driver, model
        self._tasks = inputs.shown if inputs.environment_guides else inputs.tasks
        self._hint = "" if self._tasks is inputs.tasks else _BLIND
        self.branches: list[Branch] = []

    def play(self, asks: list[tuple[int, Query]]) -> list[Rollout]:
        tasks, queries = [self._tasks[slot] for slot, _ in asks], [query for _, query in asks]
        rollouts = self._driver.play(self._model, tasks, queries)
        self._warn_of_failures(rollouts)
        return rollouts

    def step(
        self, writer: Sampler, asks: list[tuple[int, StepRequest]]
    ) -> list[tuple[Rollout, Branch]]:
        tasks, steps = [self._tasks[slot] for slot, _ in asks], [step for _, step in asks]
        taken = self._driver.take_steps(writer, cast(Sampler, self._model).codec, tasks, steps)
        self.branches += [branch for _, branch in taken]
        self._warn_of_failures([rollout for rollout, _ in taken])
        return taken

    def _warn_of_failures(self, rollouts: Sequence[Rollout]) -> None:
        if failures := [rollout.failure for rollout in rollouts if rollout.failure]:
            told = (len(failures), len(rollouts), self._hint, excerpt(failures[0], 300))
            logger.warning("in %d of %d rollouts something failed%s: %s", *told)


class Writer:
    """A model that writes. Its tokens are counted under `role`."""

    def __init__(self, role: str, model: Model, player: Player | None) -> None:
        self.role, self.model = role, model
        self._is_local = isinstance(model, LanguageModel)
        self.respond = Memoized(
            player.play if player else lambda asks: model.respond([query for _, query in asks])
        )
        # A revision's prompt may overflow a server's context, which shows only when it is asked.
        self.revise: Memoized[tuple[int, Query], Any] = (
            self.respond
            if self._is_local
            else Memoized(lambda asks: respond_or_skip(model, [query for _, query in asks]))
        )
        self.sample = Memoized[Request, Rollout](lambda requests: self.local.sample(requests))
        self.advance = Memoized[Advance, Rollout](lambda asks: self.denoiser.advance(asks))
        self.step = Memoized(partial(player.step, self.local)) if player else None

    @property
    def local(self) -> LanguageModel:
        """For strategies that declare their need of it."""
        return cast(LanguageModel, self.model)

    @property
    def denoiser(self) -> ImageDenoiser:
        """Likewise. Only `ascend` needs it to be more than a `Denoiser`."""
        return cast(ImageDenoiser, self.model)

    def tokens_of(self, prompt: Prompt) -> Sequence[object]:
        """A served model's tokens are not known, so pieces of text stand in for them."""
        if self._is_local:
            return self.local.encode(prompt)
        text, size = json.dumps(prompt, default=str), _CHARACTERS_PER_TOKEN
        return [text[start : start + size] for start in range(0, len(text), size)]

    def length_of(self, rollout: Rollout) -> int:
        return rollout.total_length or 1 + len(rollout.text) // _CHARACTERS_PER_TOKEN

    def escaped(self, text: str) -> str:
        """Text that is safe to quote in a prompt: nothing in it can end the turn."""
        return self._dialect.escaped(text)

    @cached_property
    def _dialect(self) -> Dialect:
        uncut = TurnSettings(output_characters=MAX_RESPONSE_BYTES)
        return LocalDialect(self.local.codec, {}, uncut) if self._is_local else Dialect({}, uncut)

    def ids_of(self, rollout: Rollout) -> TokenIds:
        """What another model wrote. It is encoded anew only if their vocabularies differ."""
        is_shared = self.local.decode(rollout.token_ids) == rollout.text
        return rollout.token_ids if is_shared else self.local.encode_text(rollout.text)

    def likeliest(self, asks: list[tuple[TokenIds, int]]) -> list[list[tuple[int, float]]]:
        """For each prefix and count, that many tokens with their log-probs, likeliest first."""
        found = self.local.likeliest([prefix for prefix, _ in asks], max(n for _, n in asks))
        return [[*tokens][:count] for tokens, (_, count) in zip(found, asks, strict=True)]


class Guide:
    """The reward that guides. Each result comes with its share of the tokens that were spent."""

    def __init__(self, reward: Reward, *, sees_pay: bool) -> None:
        self.reward, self._sees_pay = reward, sees_pay
        self.score = Memoized(self._score, key_of)
        parts = rewards_in(reward)
        self.costs_tokens = any(isinstance(part, Metered) or part.models for part in parts)
        self._caches_prefixes = any(isinstance(part, CachesPrefixes) for part in parts)
        self._full_prices: dict[object, float] = {}
        self._has_warned = False

    def next_values(
        self, asks: list[tuple[Task, Rollout, TokenIds]]
    ) -> list[tuple[list[float], float]]:
        valuing = cast(NextTokenValues, self.reward).next_values
        values, cost = self._metered(lambda: valuing([a[:2] for a in asks], [a[2] for a in asks]))
        return [(row, cost / len(asks)) for row in values]

    def first_alarms(self, asks: list[tuple[Task, Rollout]]) -> list[tuple[int | None, float]]:
        alarms, cost = self._metered(lambda: cast(Steers, self.reward).first_alarms(asks))
        sizes = [len(rollout.prompt_ids) + rollout.length + 1 for _, rollout in asks]
        rate = cost / sum(sizes)
        return [(alarm, rate * size) for alarm, size in zip(alarms, sizes, strict=True)]

    def _score(self, groups: list[Group]) -> list[tuple[list[Score], float]]:
        shown = groups if self._sees_pay else [*map(_unpaid, groups)]
        scores, cost = self._metered(lambda: self.reward.score_groups(shown))
        failed = [score for row in scores for score in row if score.status != "ok"]
        if failed and not self._has_warned:
            self._has_warned = True
            logger.warning("--reward failed on a candidate: %s", excerpt(failed[0].reason, 300))
        rate = cost / sum(_size(group, rollout) for group in groups for rollout in group.rollouts)
        costs = [sum(self._price(group, each, rate) for each in group.rollouts) for group in groups]
        return list(zip(scores, costs, strict=True))

    def _price(self, group: Group, rollout: Rollout, rate: float) -> float:
        price = rate * _size(group, rollout)
        if self._caches_prefixes:
            return price
        # A judge keeps its verdicts, which must not make the later trials of a sweep look cheap.
        return max(price, self._full_prices.setdefault((group.id, rollout.text), price))

    def _metered(self, work: Callable[[], T]) -> tuple[T, int]:
        before = tokens_spent(self.reward)
        return work(), tokens_spent(self.reward) - before


class BatchedModels:
    """All that a search can call on. It remembers nothing of earlier chunks."""

    def __init__(self, opened: OpenedSearch) -> None:
        inputs = opened.inputs
        self._player = Player(inputs, inputs.driver, opened.model) if inputs.driver else None
        sees_pay = inputs.environment_guides or inputs.settings.for_training
        self.model = Writer("model", opened.model, self._player)
        self.draft = Writer("draft", opened.draft, self._player) if opened.draft else None
        self.guide = Guide(inputs.guide, sees_pay=sees_pay) if inputs.guide else None

    @cached_property
    def steered(self) -> Writer:
        """The model as the guide steers it, for a strategy that declares its need of that."""
        assert self.guide
        return Writer("model", cast(Steers, self.guide.reward).steered(self.model.local), None)

    def ascend(self, asks: list[tuple[Task, Query, Ascent]]) -> list[Rollout]:
        """All that wait together belong to one trial, and so have one `Ascent`."""
        values = self.guide and gradients_of(self.guide.reward)
        assert values, "a strategy that climbs must declare that it needs gradients"
        return self.model.denoiser.ascend([each[:2] for each in asks], values, asks[0][2])

    def close(self) -> None:
        for branch in self._player.branches if self._player else ():
            branch.close()


@contextmanager
def prefix_cache(*members: object) -> Iterator[None]:
    """Within this, branches share the cache of their prefix, in each model or reward that can."""
    with ExitStack() as stack:
        for member in members:
            for part in rewards_in(member) if isinstance(member, Reward) else [member]:
                if isinstance(part, CachesPrefixes):
                    stack.enter_context(part.prefix_cache())
        yield


def tokens_spent(reward: Reward) -> int:
    metered = [part for part in rewards_in(reward) if isinstance(part, Metered)]
    counted = [named for part in rewards_in(reward) if part in metered for named in part.models]
    models = {id(m): m for m in (n.responder() for n in reward.models if n not in counted)}
    computed = sum(model.usage.get("computed", 0) for model in models.values())
    return int(computed) + sum(part.tokens_spent() for part in metered)


def key_of(group: Group) -> object:
    return group.id, *((each.text, each.stop_reason, str(each.turns)) for each in group.rollouts)


def _unpaid(group: Group) -> Group:
    """Hides the turns' rewards from the guide: they would give the reference away."""
    rollouts = (
        replace(each, turns=tuple(replace(turn, reward=0.0) for turn in each.turns))
        for each in group.rollouts
    )
    return replace(group, rollouts=tuple(rollouts))


def _size(group: Group, rollout: Rollout) -> int:
    return 1 + len(group.task.question) + len(rollout.text)
