"""Thinking that is cut at several budgets, and made to answer at each (AnytimeReasoner)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, PositiveInt

from rewardsmith.core.grouping import chunked
from rewardsmith.core.reasoning import END_THINK, THINK, closed, closers, left_open
from rewardsmith.core.records import Group, Rollout, Score, Task, TokenIds
from rewardsmith.core.sampling import Request
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.traits import Traits
from rewardsmith.rollouts.shapes import FORKS_REFUSE, Round, mean_score, only_reported, whole

# The summaries of one trace, for each budget up to the first that the trace fits in.
_Cuts = list[list[Rollout]]


@Traits(provides={"budgets"}, refuses=FORKS_REFUSE)
@dataclass(frozen=True, kw_only=True)
class BudgetCuts:
    """Each task gives a group of whole responses, one of "thinking", and a "summary" for each cut.

    A trace's step values are its mean scores at each budget. Budgets are equal shares of what
    `summary_share` leaves of the token limit. The default `closing` stands for the closer of
    whichever marker the chat template or the model opened.
    """

    budgets: PositiveInt = 4
    summaries: PositiveInt = 4
    summary_share: Annotated[float, Field(gt=0, lt=1)] = 0.125
    closing: Annotated[str, Field(min_length=1)] = END_THINK

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        length = max(1, int(self.summary_share * round.max_new_tokens))
        stride = max(1, (round.max_new_tokens - length) // self.budgets)
        limit = stride * self.budgets
        requests = [
            replace(request, max_new_tokens=limit, stop=self._stops(request, round))
            for slot, task in enumerate(tasks)
            for request in round.requests(task, slot)
        ]
        with round.sampler.prefix_cache():
            traces = [replace(t, token_limit=limit) for t in round.sampler.sample(requests)]
            cuts = self._summarise([self._starts(t, stride, round) for t in traces], length, round)
        size, thinking = round.group_size, round.grouped(tasks, traces)
        by_task = chunked(cuts, size)
        answers = [_answers(*pair, round) for pair in zip(thinking, by_task, strict=True)]
        parts = zip(thinking, by_task, round.scored(answers), strict=True)
        return [group for part in parts for group in self._groups(*part)]

    def _stops(self, request: Request, round: Round) -> tuple[str, ...]:
        opened = round.sampler.written(request.prompt_ids, ()).opened or ""
        return closers(opened) if self.closing == END_THINK else (self.closing,)

    def _starts(self, trace: Rollout, stride: int, round: Round) -> list[TokenIds]:
        """What each summary of a trace follows. One that closed its thinking needs no closing."""

        def cut_at(end: int) -> TokenIds:
            thought = trace.token_ids[:end]
            opener = left_open(round.sampler.decode(thought), trace.opened or "") or THINK
            closing = closed(opener, "", "") if self.closing == END_THINK else self.closing
            return thought + round.sampler.encode_text(f"...{closing}")

        length = trace.length - (trace.stop_reason == "end")
        last = trace.token_ids if trace.stop_reason == "stop" else cut_at(length)
        cuts = map(cut_at, range(stride, trace.length, stride))
        return [trace.prompt_ids + start for start in (*cuts, last)]

    def _summarise(self, starts: list[list[TokenIds]], length: int, round: Round) -> list[_Cuts]:
        samples = range(self.summaries)
        requests = [
            Request(start, length, round.temperature, derive_seed(round.seed, round.name, t, j, n))
            for t, trace in enumerate(starts)
            for j, start in enumerate(trace)
            for n in samples
        ]
        sampled = iter(round.sampler.sample(requests))
        return [[[next(sampled) for _ in samples] for _ in trace] for trace in starts]

    def _groups(self, thinking: Group, cuts: list[_Cuts], answers: Group) -> list[Group]:
        """One task's groups. `answers` has a scored response for each summary, in order."""
        link, places = f"{thinking.id}/thinking", iter(range(len(answers.rollouts)))
        summaries, trace_scores, final = [], [], []
        for t, trace in enumerate(cuts):
            means = []
            for j, rollouts in enumerate(trace):
                own = [next(places) for _ in rollouts]
                group = Group(thinking.task, tuple(rollouts), f"{link}.{t}.{j}", link=link)
                summaries.append(_settled(group, [answers.scores[place] for place in own]))
                means.append(mean_score(summaries[-1].scores))
            trace_scores.append(self._trace_score(means))
            final += own
        responses, scores = zip(
            *((answers.rollouts[p], answers.scores[p]) for p in final), strict=True
        )
        answers = replace(answers, rollouts=responses, scores=scores)
        thinking = replace(thinking, id=link, role="thinking", link=answers.id)
        return [only_reported(answers), thinking.with_scores(trace_scores), *summaries]

    def _trace_score(self, means: list[Score]) -> Score:
        """A trace that ends early scores at every later budget what it did at its last."""
        values = [mean.value for mean in means if mean.value is not None]
        if len(values) < len(means):
            return next(mean for mean in means if mean.value is None)
        values += values[-1:] * (self.budgets - len(values))
        return replace(mean_score(list(map(Score.of, values))), step_values=tuple(values))


def _answers(thinking: Group, cuts: list[_Cuts], round: Round) -> Group:
    prompt_ids = thinking.rollouts[0].prompt_ids
    summaries = (summary for trace in cuts for cut in trace for summary in cut)
    return replace(thinking, rollouts=tuple(whole(prompt_ids, s, round) for s in summaries))


def _settled(summaries: Group, scores: Sequence[Score]) -> Group:
    """A summary's advantage is its score less the mean of those at the same cut."""
    own = tuple(mean_score([score]) for score in scores)
    mean = mean_score(own).value or 0.0
    advantages = tuple(0.0 if score.value is None else score.value - mean for score in own)
    return replace(summaries, role="summary", scores=own, advantages=advantages)
