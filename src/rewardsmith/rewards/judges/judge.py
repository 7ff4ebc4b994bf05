"""Gets a verdict from the model's text or from its probabilities, once or by a vote."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import fmean
from typing import Literal, Protocol, Self, TypeVar, cast

from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError, RewardsmithError, describe
from rewardsmith.core.prompts import media_in
from rewardsmith.core.reasoning import closed, left_open
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.scheduler import Waiting, ask, together
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.judges.model import JudgeModel, Question, Reply, Weigh, Write
from rewardsmith.rewards.judges.verdicts import answer_only, up_to_verdict, without_copies

T = TypeVar("T")
Verdict = Literal["written", "likeliest", "probability"]


class NoVerdictError(Exception):
    """The judge failed, or its reply cannot be read. The score is an error, never a 0."""


class VerdictReader(Protocol):
    """What a judge needs of a `Template`, which describes each member."""

    reason: bool

    @property
    def choices(self) -> Mapping[str, float]: ...
    def read(self, reply: Rollout) -> Score | None: ...
    def scored(self, value: float, reply: str) -> Score: ...


@dataclass(frozen=True)
class Judge:
    """What a template talks to. Its methods are coroutines, whose questions share batches."""

    model: JudgeModel
    verdict: Verdict
    max_new_tokens: int
    votes: int
    temperature: float
    seed: int
    reasons_first: bool = False  # whether the model has a block of reasoning before any reply
    media: tuple[Media, ...] = ()  # shown before every question

    def seeing(self, task: Task, advice: str = "") -> Self:
        """The judge, seeing and hearing what the task's prompt holds."""
        if media := tuple(media_in(task.prompt)):
            self.model.check_media(media, advice)
        return replace(self, media=media)

    def panel(self) -> list[Self]:
        """One judge for each vote."""
        return [replace(self, votes=1, seed=derive_seed(self.seed, n)) for n in range(self.votes)]

    def write(self, question: str) -> Waiting[Rollout]:
        """The model's reply, without its block of reasoning."""
        return answer_only((yield from self._whole_reply(question)))

    def decide(self, template: VerdictReader, question: str) -> Waiting[Score]:
        """The mean of the votes that can be read."""
        votes = (or_error(member._vote(template, question)) for member in self.panel())
        return averaged((yield from together(votes)))

    def _whole_reply(self, question: str) -> Waiting[Rollout]:
        seed = derive_seed(self.seed, question) if self.temperature else 0
        reply = yield from self._ask(
            Write(question, self.max_new_tokens, self.temperature, seed, self.media)
        )
        return cast(Rollout, reply)

    def _vote(self, template: VerdictReader, question: str) -> Waiting[Score]:
        if self.verdict != "written":
            return (yield from self._weigh(template, question))
        reply = yield from self.write(question)
        if score := template.read(without_copies(reply, question)):
            return score
        raise unreadable(reply)

    def _weigh(self, template: VerdictReader, question: str) -> Waiting[Score]:
        words, thought, said, gap = list(template.choices), "", "", ""
        if template.reason or self.reasons_first:
            thought, answer = _thought_and_answer((yield from self._whole_reply(question)))
            if template.reason:
                said, gap = up_to_verdict(answer, words), " "
        endings = tuple(gap + word for word in words)
        weighed = yield from self._ask(Weigh(question, thought + said, endings, self.media))
        shares = cast(tuple[float, ...], weighed)
        # Tied words are averaged, so that their order does not decide.
        kept = [p if self.verdict == "probability" else float(p == max(shares)) for p in shares]
        value = fmean(template.choices.values(), kept)
        return template.scored(value, said + endings[shares.index(max(shares))])

    def _ask(self, question: Question) -> Waiting[Reply]:
        [reply] = yield from ask(self.model.answer, [question])
        if isinstance(reply, Exception):
            cause = reply if isinstance(reply, RewardsmithError) else describe(reply)
            raise NoVerdictError(f"the judge failed: {cause}")
        if isinstance(reply, Rollout) and reply.failure:
            raise NoVerdictError(f"the judge failed: {reply.failure}")
        return reply


def or_error(judging: Waiting[T]) -> Waiting[T | Score]:
    """The result, or an error that costs only its own rows."""
    try:
        return (yield from judging)
    except NoVerdictError as error:
        return Score.error(str(error))
    except InputError:  # a setting is wrong, such as the model of a meta judge, and no row can pass
        raise
    except Exception as error:
        return Score.error(f"the judge's template failed: {describe(error)}")


def averaged(votes: Sequence[Score]) -> Score:
    """The mean of the scores that have a value, steps included."""
    read = [vote for vote in votes if vote.value is not None]
    if not read:
        raise NoVerdictError(votes[0].reason)
    if len(votes) == 1:
        return read[0]
    value = fmean(cast(float, vote.value) for vote in read)
    steps = zip_longest(*(vote.step_values for vote in read if vote.step_values), fillvalue=0.0)
    return replace(
        min(read, key=lambda vote: abs(cast(float, vote.value) - value)),  # for its reason
        value=value,
        correct=value > 0.5,
        step_values=tuple(map(fmean, steps)),
        parts={"unread_votes": len(votes) - len(read)},
    )


def unreadable(reply: Rollout, wanted: str = "verdict") -> NoVerdictError:
    advice = "; it was cut off, so raise reward.max_new_tokens" if reply.truncated else ""
    return NoVerdictError(f"the judge's reply holds no {wanted}: {excerpt(reply.text)!r}{advice}")


def _thought_and_answer(reply: Rollout) -> tuple[str, str]:
    """The reply up to its answer, and the answer. Reasoning that was cut off is closed."""
    if opener := left_open(reply.text, reply.opened or ""):
        return reply.text + closed(opener, "", before="\n"), ""
    response = read_response(Task(), reply)
    answer = response.answer.lstrip()
    return reply.text[: response.answer_start + len(response.answer) - len(answer)], answer
