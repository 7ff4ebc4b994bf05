"""The `multiple-choice` reward, and how the answer finder recognises a chosen option."""

import re
from dataclasses import dataclass
from typing import Literal

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.text import excerpt
from rewardsmith.data.choices import OPTIONS, POSITIONS, options_of
from rewardsmith.rewards.answers.options import Options
from rewardsmith.rewards.answers.text import verdict
from rewardsmith.rewards.finding import phrases
from rewardsmith.rewards.finding.finder import Answer, AnswerType, check_retraction, find_answer
from rewardsmith.rewards.finding.languages import in_english
from rewardsmith.rewards.finding.marks import REACH, Mark, extended_to
from rewardsmith.rewards.finding.sentences import first_sentence, sentences, without_latex
from rewardsmith.rewards.math.question import inline_options
from rewardsmith.rewards.references import MULTIPLE, ListMeaning, holds_parts, reference_texts
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, RuleReward

_LETTER = r"[*$ ]{0,4}(?:[Oo]ption |[Cc]hoice )?[*(]{0,3}(?P<letter>[A-Z])\b(?!')"
_LABELLED_LINE = re.compile(r"^[ \t*(-]{0,8}(?:Option )?([A-Z])[.):]", re.MULTILINE)
# Words that pick an option wherever they stand: "I choose B", "B is correct".
_PICKS = (
    re.compile(
        r"\b(?:I|[Ww]e)(?:'d|'ll| would| will)? (?:choose|pick|select|go with|say):? (?P<named>.+)"
    ),
    re.compile(r"\b(?:[Mm]y|[Tt]he) (?:final )?(?:choice|pick|selection)(?: is|:) (?P<named>.+)"),
    re.compile(
        r"(?:^|, |\b(?:[Ss]o|Thus|Hence|Therefore|[Oo]nly|[Aa]nswer"
        r"|I (?:think|believe)(?: that)?) )"
        r"(?P<named>\W{0,3}(?:[Oo]ption |[Cc]hoice )?\W{0,3}[A-Z]\b(?:[.):][^,.]{0,80}?)?)[* ]+"
        r"is (?:the )?(?:only )?(?:correct|right|best|answer)\b(?! angle)"
    ),
)
# Words that pick one only in the closing sentence: "So the length is (B)."
_LINK = re.compile(
    r"(?:\b(?:is|are|be|equals|(?:corresponds|corresponding) to|matches)|'s|=|:)[:* ]"
)
_SECOND_GUESS = re.compile(
    phrases.any_of(
        """[Oo]r, [Mm]aybe, [Pp]erhaps, [Pp]ossibly, [Aa]lternatively, [Aa]ctually, [Ww]ait,
        I mean, [Nn]o(?=,), (?:could|might|may) (?:also|equally|just as well) be,
        it (?:could|might|may) be"""
    )
    + rf",?(?: (?:it's|it is|maybe|even|rather|no,))* {_LETTER}(?! [a-z]{{2,}} [a-z])"
)
_HEDGING_WORDS = re.compile(r"^\W*(?:or |maybe |perhaps )*", re.IGNORECASE)
_ALSO_RIGHT = re.compile(
    rf"{_LETTER}[*)]* (?:is|seems|could be|may be|might be) (?:also|equally) "
    r"(?:possible|plausible|correct|right)"
)
_UNSURE = re.compile(rf"{phrases.DOUBT}|{phrases.NEGATION}|\b(?:if|suppose)\b|\?", re.IGNORECASE)
_CONCLUDES = re.compile(r"(?:So|Thus|Hence|Therefore),? (?P<named>.+)")
_SIGN_OFF = re.compile(r"(?i)\W*(?:(?:i )?hope|let me know|feel free|if you|would you|good luck)\b")
_HAS_LETTER = re.compile(r"\W*(?:[Oo]ption |[Cc]hoice )?\W*[A-Z]\b(?! [a-z])|.*\([A-Z]\)")
_MAX_LINKS = 4


@dataclass(kw_only=True)
class MultipleChoiceReward(RuleReward):
    """Pays for choosing the right option, by its letter, its text or its value.

    The options come from the row's columns, or else from the prompt's lines.
    `first_index` says that references are positions, counted from 0 or from 1.
    `lists` says whether a reference such as ["A", "C"] asks for both options or for either.
    """

    first_index: Literal[0, 1] | None = None
    lists: ListMeaning | None = None

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset({OPTIONS, MULTIPLE} | (set() if self.first_index is None else {POSITIONS}))

    def check(self, task: Task, response: Response) -> Score:
        options = Options(options_of(task) or inline_options(task.question))
        accepted = self._accepted(task, options)
        answer = find_answer(response, _ChosenOption(options), task.question).text
        choice = options.named_by(answer)
        if choice is None or choice.is_hedged:
            raise NoAnswerError(f"'{excerpt(answer)}' names no single option")
        return verdict(choice.letters in accepted, ", ".join(sorted(choice.letters)))

    def _accepted(self, task: Task, options: Options) -> set[frozenset[str]]:
        named = {self._letters_of(text, options) for text in reference_texts(task.reference)}
        items = sorted(map("".join, named))
        if holds_parts(task, items, self.lists, lambda first, second: True):
            return {frozenset().union(*named)}
        return named

    def _letters_of(self, reference: str, options: Options) -> frozenset[str]:
        if not reference.isdecimal():
            choice = options.named_exactly(reference) or options.labelled_in(reference)
            letters = choice.letters if choice and not choice.is_hedged else frozenset()
        elif self.first_index is None:
            letters = frozenset(options.with_words(reference) or "")
        else:
            numbered = enumerate(options.texts, start=self.first_index)
            letters = frozenset(letter for n, letter in numbered if str(n) == reference)
        if not letters:
            hint = "; for positions, set reward.first_index" if reference.isdigit() else ""
            raise BadReferenceError(f"the reference '{excerpt(reference)}' is not an option{hint}")
        return letters


@dataclass(frozen=True)
class _ChosenOption(AnswerType):
    """An answer is any text that names an option."""

    options: Options

    def same(self, earlier: str, last: str) -> bool:
        """`B or C` may be narrowed to C."""
        first, second = self.options.named_by(earlier), self.options.named_by(last)
        if first is None or second is None:
            return False
        return first.letters >= second.letters if first.is_hedged else first == second

    def stated(self, text: str, phrase: Mark) -> Mark | None:
        sentence = first_sentence(phrase.content)
        line = phrase.content.lstrip(" \t\r\n:*_").partition("\n")[0].strip()
        if not sentence or sentence.endswith(("?", "？")):
            return None
        # The text of an option may hold a full stop, and so does "B. Paris".
        if self.options.named_exactly(line):
            return extended_to(phrase, line, line)
        if self.options.named_by(sentence):
            return extended_to(phrase, sentence, sentence)
        # "Answer: The third planet is Earth." But the same words may open the working.
        is_last = not phrase.content.partition(sentence)[2].strip(" \n*")
        named = self._led_up_to(sentence)
        if named and (is_last or _HAS_LETTER.match(named)):
            return extended_to(phrase, sentence, named)
        return None

    def enclosed(self, mark: Mark) -> Mark | None:
        if self.options.named_by(mark.content):
            return mark
        if mark.style == "box":
            return None  # a value on the way, or a notation that the options do not use
        inside = mark.content.replace("<", " ")  # so that no tag within is read as one
        answer = find_answer(Response(inside, inside, inside), self)
        return mark._replace(content=answer.text)

    def check_lead(self, answer: str, lead: str) -> None:
        if other := re.search(r"\b([A-Z])[*)$, ]+or(?: maybe)?\W{0,6}$", lead):
            self._refuse_rival(answer, other[1])

    def check_sequel(self, answer: str, sequel: str) -> None:
        sequel = without_latex(sequel)
        for other in (*_SECOND_GUESS.finditer(sequel), *_ALSO_RIGHT.finditer(sequel)):
            # Once another option has come up, "A or D" is part of the explanation.
            if other.re is _ALSO_RIGHT or not re.search(r"\b[A-HJ]\b", sequel[: other.start()]):
                self._refuse_rival(answer, other["letter"])
        following = _HEDGING_WORDS.sub("", first_sentence(sequel.lstrip(". ")))
        is_review = len(set(_LABELLED_LINE.findall(sequel))) > 1
        if not is_review and self.options.named_exactly(following):
            self._refuse_rival(answer, following)

    def unmarked(self, text: str, *, is_cut_off: bool) -> Answer:
        if self.options.named_exactly(text.strip()):
            return Answer(text.strip())
        named = self._named_in(text.strip(), is_cut_off=is_cut_off)
        if not named:
            raise NoAnswerError(f"'{excerpt(text)}' names no single option")
        *others, last = named
        if not all(self.same(earlier, last) for earlier in others):
            raise NoAnswerError("gives conflicting answers")
        place = re.search(rf"(?s:.*)(?<!\w){re.escape(last)}(?!\w)", text[-REACH:])
        if place and (sequel := in_english(place.string[place.end() :])):
            check_retraction(sequel)
            self.check_sequel(last, sequel)
        return Answer(last)

    def _named_in(self, text: str, *, is_cut_off: bool) -> list[str]:
        """What names an option in prose. A letter counts for more than an option's words."""
        opening = self._opening(text)
        if is_cut_off:
            return opening
        parts = [part for part in sentences(text[-REACH:]) if not _SIGN_OFF.match(part)]
        closing = self._closing(parts)
        if closing and _HAS_LETTER.match(closing):
            return [*opening, closing]
        named = [*opening, *(self._picked(parts) or self._on_own_lines(text))]
        is_review = len(set(map(self.options.named_by, named))) > 1 and not opening
        return [closing] if closing and (is_review or not named) else named

    def _opening(self, text: str) -> list[str]:
        """A first line such as `B. Paris`, unless it begins a review of each option in turn."""
        line, _, rest = text[:REACH].partition("\n")
        first = first_sentence(line)
        choice = self.options.named_exactly(line) or self.options.labelled_in(line)
        if choice is None:
            return [first] if self.options.named_exactly(first) else []
        later = _LABELLED_LINE.findall(rest)
        return [] if later and not choice.letters.intersection(later) else [line.strip()]

    def _closing(self, parts: list[str]) -> str | None:
        """The option that the last sentence leads up to: `So the length is 4, which is (B).`"""
        if len(parts) > 1 and re.search(r"\b[A-Z]\.$", parts[-2]):  # "... is B. Paris."
            both = self._led_up_to(f"{parts[-2]} {parts[-1]}")
            if both and self.options.named_exactly(both):
                return both
        return (self._led_up_to(parts[-1]) or self._subject_of(parts)) if parts else None

    def _subject_of(self, parts: list[str]) -> str | None:
        """The option that opens a conclusion, or a lone sentence: `So Earth is third.`"""
        concluded = _CONCLUDES.match(parts[-1])
        subject, verb, rest = (concluded["named"] if concluded else parts[-1]).partition(" is ")
        is_point = verb and _HAS_LETTER.match(subject)  # "B is on the line"
        if is_point or _UNSURE.search(rest) or not (concluded or len(parts) == 1):
            return None
        return subject if self.options.named_exactly(subject) else None

    def _led_up_to(self, sentence: str) -> str | None:
        sentence = in_english(sentence)
        if _LABELLED_LINE.match(sentence):
            return None
        for link in [*_LINK.finditer(sentence)][: -_MAX_LINKS - 1 : -1]:
            lead, rest = sentence[: link.start()], sentence[link.end() :].strip()
            is_named = self.options.named_exactly(rest) or self.options.labelled_in(rest)
            if is_named and not _UNSURE.search(lead) and not sentence.endswith("?"):
                return rest
        return None

    def _picked(self, parts: list[str]) -> list[str]:
        firm = (part for part in parts if not part.endswith("?"))
        picks = (pick for part in firm for pattern in _PICKS if (pick := pattern.search(part)))
        return [
            pick["named"]
            for pick in picks
            if self.options.named_by(pick["named"])
            and not _UNSURE.search(pick.string[: pick.start()])
        ]

    def _on_own_lines(self, text: str) -> list[str]:
        lines = [line.strip() for line in text[-REACH:].splitlines()]
        has_texts = any(self.options.texts.values())
        named_by = self.options.named_exactly if has_texts else self.options.labelled_in
        return [line for line in lines if named_by(line) or self.options.named_exactly(line)]

    def _refuse_rival(self, answer: str, other: str) -> None:
        own, rival = self.options.named_by(answer), self.options.named_by(other)
        if own and rival and not rival.letters <= own.letters:
            raise NoAnswerError(f"hedges between its answer and {excerpt(other)}")
