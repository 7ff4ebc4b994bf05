"""The labeller that asks a model, served or local, about the frames or the captions of clips."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import PositiveInt, TypeAdapter, ValidationError

from rewardsmith.control.episodes import Episode
from rewardsmith.control.files.json_lines import read_rows
from rewardsmith.control.labelling.asking import Asker
from rewardsmith.control.labelling.labellers import Answer, Claim, Comparison, Labeller, Question
from rewardsmith.control.rewards.base import check_fields
from rewardsmith.control.spaces import Array
from rewardsmith.core.codecs import evenly
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import chunked
from rewardsmith.core.names import is_url
from rewardsmith.core.pictures import picture_of
from rewardsmith.core.records import Score, Task
from rewardsmith.core.scheduler import Waiting, run, together
from rewardsmith.core.settings import name_and_options
from rewardsmith.rewards.judges.judge import Judge, Verdict, or_error
from rewardsmith.rewards.judges.template import Template
from rewardsmith.rewards.judges.verdicts import request

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

_UNSURE = 0.5
_DESCRIBE = (
    "Say what the first shows, and what the second shows. Then say whether they differ in how far "
    "the goal is achieved."
)


class _Choice(Template):
    """A question that ends in one of a few words."""

    def __init__(self, choices: Mapping[str, float]) -> None:
        self.choices = choices

    def question(self, task: Task, response: str) -> str:
        return f"{response} {request(self.choices, reason=False)}"


_WHICH = _Choice({"First": 1.0, "Second": 0.0, "Unsure": _UNSURE})
_WHETHER = _Choice({"Yes": 1.0, "No": 0.0})


@dataclass(frozen=True)
class Example:
    """A known answer. One with no claim is about whichever claim is asked."""

    text: str
    answer: bool
    claim: str | None = None


_EXAMPLE = TypeAdapter(Example)


@dataclass(kw_only=True, eq=False)
class JudgeLabeller(Labeller):
    """A model answers. It abstains if it is unsure, or if its reply cannot be read."""

    model: Any
    """A name, a folder or a URL, or a table of that and its options."""
    goal: str | None = None
    """What the agent should do, in words. A comparison needs it."""
    shows: Literal["frames", "captions"] = "captions"
    """What the model is shown of a clip."""
    frames: PositiveInt = 4
    """The most frames of a clip that are shown, evenly spaced."""
    describes: bool = False
    """The model first describes both clips, and then chooses from its own words (RL-VLM-F)."""
    both_orders: bool = False
    """Ask for a comparison in both orders, and abstain unless the two agree."""
    verdict: Verdict = "written"
    """`written`; or for a local model the `likeliest` word, or the words' `probability`."""
    examples: Path | None = None
    """JSON Lines of `text`, `answer` and perhaps `claim`, which are shown before each claim."""
    calibration: Path | None = None
    """Such a file, to which a threshold on a claim's `probability` is fitted. It is not shown."""
    max_new_tokens: PositiveInt = 256
    batch_size: PositiveInt = 16
    """Questions that are asked together. Their answers are saved before the next are asked."""

    def __post_init__(self) -> None:
        if self.verdict != "written" and is_url(name_and_options(self.model)[0]):
            raise InputError(f"labeller.verdict={self.verdict} needs a local model")
        self.reads = frozenset({self.shows})
        if self.calibration and self.verdict != "probability":
            raise InputError("labeller.calibration needs labeller.verdict=probability")
        self.asker = Asker(self.model, "labeller", self.max_new_tokens, 0.7, self.batch_size)
        self._model = self.asker.model
        self._examples, self._calibration = (
            read_rows(path, "examples", _example) if path else []
            for path in (self.examples, self.calibration)
        )
        if self._calibration and len({each.answer for each in self._calibration}) < 2:
            raise InputError(f"{self.calibration} needs both true and false answers")
        self._has_read_one = False

    def start(self, run: "Run") -> None:
        super().start(run)
        self.asker.start(run)
        self._has_read_one = any(answer is not None for answer in self._logged.values())

    def close(self) -> None:
        self.asker.close()

    def _answer(self, questions: Sequence[Question]) -> Iterator[Answer]:
        for batch in chunked(questions, self.batch_size):
            scores = self.judged(batch)
            failures = [score.reason for score in scores if score.value is None]
            self._has_read_one |= len(failures) < len(scores)
            if not self._has_read_one:  # before the budget is spent on a model that cannot answer
                raise InputError(f"the labeller got no answer: {failures[0]}")
            if failures:
                logger.warning("%d of %d questions: %s", len(failures), len(scores), failures[0])
            yield from map(self._decided, batch, (score.value for score in scores))

    def _decided(self, question: Question, value: float | None) -> Answer:
        if value is None or not (self._calibration and isinstance(question, Claim)):
            return None if value == _UNSURE else value
        known = [Claim(each.claim or question.text, each.text) for each in self._calibration]
        truths = np.array([each.answer for each in self._calibration])

        def fitted() -> float:
            return fitted_threshold(np.array([s.value or 0 for s in self.judged(known)]), truths)

        keys = " ".join(claim.key for claim in known)
        return float(value > self.asker.once(f"The threshold for {keys}: {truths}", fitted))

    def judged(self, questions: Sequence[Question]) -> list[Score]:
        """The model's own verdicts, with no budget or log. One of ½ is unsure."""
        reasons = self.verdict != "written" and self._model.named.responder().reasons
        judge = Judge(self._model, self.verdict, self.max_new_tokens, 1, 0.0, 0, reasons)
        talks = (
            self._check(judge, each) if isinstance(each, Claim) else self._compare(judge, each)
            for each in questions
        )
        return run(together(map(or_error, talks)))

    def _check(self, judge: Judge, claim: Claim) -> Waiting[Score]:
        if isinstance(claim.about, str):
            shown = Template.as_data({"events": claim.about})
        else:
            judge, shown = self._show(judge, {"events": claim.about})
        return (yield from judge.decide(_WHETHER, self.question(claim.text, shown)))

    def question(self, claim: str, shown: str) -> str:
        """What the model is asked about some events, which `shown` presents."""

        def asking(claim: str, shown: str) -> str:
            return f"{shown}\n\nIs this true of what happened? {claim}\n"

        examples = "".join(
            f"An example:\n{asking(each.claim or claim, Template.as_data({'example': each.text}))}"
            f"{_WHETHER.reply(each.answer)}\n\n"
            for each in self._examples
        )
        return _WHETHER.question(Task(), f"{self.opening}{examples}{asking(claim, shown)}")

    def _compare(self, judge: Judge, pair: Comparison) -> Waiting[Score]:
        if not self.goal:
            raise InputError('say what the agent should do: --set labeller.goal="..."')
        orders = [(pair.first, pair.second), *[(pair.second, pair.first)] * self.both_orders]
        score, *swapped = yield from together(self._choose(judge, *clips) for clips in orders)
        if not swapped:
            return score
        one, other = score.value or 0.0, 1 - (swapped[0].value or 0.0)
        agree = (one - _UNSURE) * (other - _UNSURE) > 0
        return replace(score, value=(one + other) / 2 if agree else _UNSURE)

    def _choose(self, judge: Judge, first: Episode, second: Episode) -> Waiting[Score]:
        judge, shown = self._show(judge, {"first": first, "second": second})
        if self.describes:
            said = yield from judge.write(f"{self.opening}{shown}\n\n{_DESCRIBE}")
            judge = replace(judge, media=())
            shown = "Two attempts were described.\n" + Template.as_data({"description": said.text})
        text = f"{self.opening}{shown}\n\nWhich achieves the goal better, the first or the second?"
        return (yield from judge.decide(_WHICH, _WHICH.question(Task(), text)))

    def _show(self, judge: Judge, clips: Mapping[str, Episode]) -> tuple[Judge, str]:
        """The judge with any pictures before it, and the words that present the clips."""
        check_fields([*clips.values()], self.reads, "the labeller")
        if self.shows == "captions":
            told = {name: "\n".join(np.asarray(clip.captions)) for name, clip in clips.items()}
            return judge, Template.as_data(told)
        media, lines = list[Media](), []
        for name, clip in clips.items():
            frames = np.asarray(clip.frames)[:0:-1]  # after each step, so that the last is shown
            begins = len(media) + 1
            media += [picture_of(frames[n]) for n in evenly(len(frames), self.frames)[::-1]]
            which = (
                f"Pictures {begins} to {len(media)} show"
                if len(media) > begins
                else f"Picture {begins} shows"
            )
            lines.append(f"{which} the {name}{' attempt' * (len(clips) > 1)}.")
        self._model.check_media(media, ". Choose a vision model")
        return replace(judge, media=tuple(media)), " ".join(lines)

    @property
    def opening(self) -> str:
        return f"An agent's goal: {self.goal}\n\n" if self.goal else ""


def fitted_threshold(chances: Array, truths: Array) -> float:
    """The cut with the best balanced accuracy. Of equal ones, that in the widest gap."""
    levels = np.unique(chances)
    cuts, gaps = (levels[1:] + levels[:-1]) / 2, np.diff(levels)
    merits = [(chances[truths] > cut).mean() + (chances[~truths] <= cut).mean() for cut in cuts]
    return float(max(zip(np.round(merits, 9), gaps, cuts, strict=True), default=(0, 0, 1))[2])


def _example(row: Any) -> Example:
    try:
        return _EXAMPLE.validate_python(row)
    except ValidationError:
        raise ValueError(
            'a row is {"text": "...", "answer": true}, and may have a "claim"'
        ) from None
