"""The one mechanism behind every judge: fill a template, ask a model, read its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import is_url
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import Reward
from rewardsmith.core.scheduler import Waiting, run, together
from rewardsmith.core.settings import name_and_options
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.judges.judge import Judge, Verdict, or_error
from rewardsmith.rewards.judges.model import BATCH_SIZE, JudgeModel
from rewardsmith.rewards.judges.templates import load_template
from rewardsmith.rewards.judges.templates.pairs import Pairwise
from rewardsmith.runs.prompting import prompting_of


class JudgeReward(Composite):
    """A language model gives the verdict: by default, whether the answer matches the reference.

    `template` changes what it is asked: a name, `file.py:Class`, a table of a name and options,
    or a `Template`. A model that was trained as a judge is by default asked as it was trained.
    It is shown the prompt's images and sound, unless the template or `media` says otherwise.
    """

    def __init__(
        self,
        *,
        model: Any,
        template: Any = None,
        verdict: Verdict = "written",
        votes: PositiveInt = 1,
        temperature: NonNegativeFloat | None = None,
        max_new_tokens: PositiveInt | None = None,
        batch_size: PositiveInt = BATCH_SIZE,
        seed: int = 0,
        media: bool | None = None,
    ):
        name, _ = name_and_options(model)
        self.template = load_template(template or prompting_of(model).judge_template or "reference")
        if verdict != "written" and not self.template.choices:
            raise InputError("reward.verdict: this template has no verdict words to weigh")
        if verdict != "written" and is_url(name):
            raise InputError(
                f"reward.verdict={verdict} reads probabilities, so it needs a local model"
            )
        temperature = float(votes > 1) if temperature is None else temperature
        limit = max_new_tokens or self.template.max_new_tokens
        self._model = JudgeModel(NamedModel(model), batch_size, room_to_reason=not max_new_tokens)
        self._judge = Judge(self._model, verdict, limit, votes, temperature, seed)
        self._shows_media = self.template.sees if media is None else media

    @property
    def members(self) -> Mapping[str, Reward]:
        return self.template.members

    @property
    def columns(self) -> frozenset[str]:
        return self.template.columns | super().columns

    @property
    def optional_columns(self) -> frozenset[str]:
        return self.template.optional_columns | super().optional_columns

    reads_task = True

    @property
    def sees(self) -> bool:
        return self.template.judges_pictures

    @property
    def models(self) -> Sequence[NamedModel]:
        return [self._model.named, *super().models]

    @property
    def is_relative(self) -> bool:
        return self.template.is_relative or super().is_relative

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return run(together(map(self._score_group, groups)))

    def compare(self, pairs: Sequence[tuple[Task, str, str]]) -> list[Score]:
        """How far a pairwise judge prefers the first of each two responses, from 0 to 1."""
        template = self.template
        if not isinstance(template, Pairwise):
            raise InputError("only a pairwise judge compares: --set reward.template=pairwise")
        shown = [
            (t, template.shown(Rollout(a), t), template.shown(Rollout(b), t)) for t, a, b in pairs
        ]
        talks = (or_error(template.compare(self._ready_judge(t), t, a, b)) for t, a, b in shown)
        return run(together(talks))

    def tokens_spent(self) -> int:
        """The tokens of its questions and replies so far. Those found in the cache are free."""
        return self._model.tokens_spent

    def close(self) -> None:
        self.template.close()
        super().close()

    def _ready_judge(self, task: Task) -> Judge:
        """Verdict probabilities must be read after the reasoning, so ask if the model reasons."""
        advice = ". With reward.media=false it judges by the text alone"
        judge = self._judge.seeing(task, advice) if self._shows_media else self._judge
        if judge.verdict == "written":
            return judge
        return replace(judge, reasons_first=self._model.named.responder().reasons)

    def _score_group(self, group: Group) -> Waiting[list[Score]]:
        if missing := self.template.missing_column(group.task):
            return [Score.unscorable(f"the row has no {missing}")] * len(group.rollouts)
        scores = yield from or_error(
            self.template.score_group(self._ready_judge(group.task), group)
        )
        return [scores] * len(group.rollouts) if isinstance(scores, Score) else scores
