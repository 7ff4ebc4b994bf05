"""The reasoning pattern reward (RPR), alone and as a correction to a noisy reward model."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt, StringConstraints

from rewardsmith.core.records import Group, Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.rewards.composite import Shaper, reshaped
from rewardsmith.rewards.rules import RuleReward
from rewardsmith.rewards.words import ngram_hashes

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]

_PHRASES = (
    # planning
    *("i need to", "we need to", "let's start", "the goal is"),
    *("we know that", "we are given", "suppose", "consider"),
    # sequencing
    *("first", "second", "next", "then", "after that", "now", "finally", "to sum up"),
    # checking
    *("let me check", "let's verify", "double-check", "makes sense"),
    *("to confirm", "notice that", "for example", "wait"),
    # retrying
    *("alternatively", "try again", "let me try", "let's try"),
    *("another way", "instead", "doesn't work", "a mistake"),
    # inference
    *("therefore", "thus", "hence", "because", "since", "it follows", "this means", "as a result"),
)
_USER_TURN = re.compile(r"\buser:")
_REPEAT_WORDS = 20


@dataclass(kw_only=True)
class ReasoningPatternsReward(RuleReward):
    """Pays for phrases that mark reasoning, whatever the answer (RPR).

    max(0, min(1, phrases found / `enough`) - share of repeated 20-grams - invented user turns).
    """

    phrases: Annotated[tuple[Phrase, ...], Field(min_length=1)] = _PHRASES
    enough: PositiveInt = 20

    columns = frozenset()
    reads_task = False

    def __post_init__(self) -> None:
        self._patterns = [re.compile(rf"(?<!\w){re.escape(p)}(?!\w)") for p in set(self.phrases)]

    def check(self, task: Task, response: Response) -> Score:
        text = response.tagged.lower().replace("’", "'")
        found = sum(1 for pattern in self._patterns if pattern.search(text))
        ngrams = Counter(ngram_hashes(text.split(), _REPEAT_WORDS))
        repetition = sum(count > 1 for count in ngrams.values()) / max(ngrams.total(), 1)
        turns = len(_USER_TURN.findall(text))
        return Score.of(
            max(0.0, min(1.0, found / self.enough) - repetition - turns),
            reason=f"{found} of the reasoning phrases occur",
            parts={"phrases": float(found), "repetition": repetition, "user_turns": float(turns)},
        )


@dataclass(kw_only=True)
class PatternBonus(Shaper):
    """Lifts a noisy reward's low values by the reasoning pattern reward.

    A value s under `below` becomes min(1, s + weight RPR).
    """

    weight: NonNegativeFloat = 0.1
    below: float = 0.5
    phrases: Annotated[tuple[Phrase, ...], Field(min_length=1)] = _PHRASES

    def __post_init__(self) -> None:
        self._patterns = ReasoningPatternsReward(phrases=self.phrases)

    def shape(self, value: float, group: Group, index: int) -> Score:
        if value >= self.below:
            return reshaped(group.scores[index], value)
        patterns = self._patterns.judge(group.task, group.rollouts[index]).value or 0.0
        lifted = min(1.0, value + self.weight * patterns)
        return reshaped(group.scores[index], lifted, patterns=patterns)
