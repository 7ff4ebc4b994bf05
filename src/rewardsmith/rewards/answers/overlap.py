"""BLEU and ROUGE-L of one text, each from 0 to 1."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import regex

from rewardsmith.core.records import Score
from rewardsmith.rewards.words import words

Tokenizer = Literal["auto", "13a", "intl", "zh", "char", "none"]

_UNSPACED = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_HAN = regex.compile(r"\p{Han}")


def bleu(text: str, references: Sequence[str], tokenizer: Tokenizer = "auto") -> float:
    """sacrebleu's sentence BLEU. `auto` picks the tokenizer by the references' script."""
    name = _tokenizer_for(references[0]) if tokenizer == "auto" else tokenizer
    score: float = _metric(name).sentence_score(text, references).score
    return round(score / 100, 12)  # a perfect match comes back a rounding error away from 100


def rouge_l(text: str, reference: str) -> float:
    """The F1 score of the longest common subsequence of words."""
    given, true = words(text), words(reference)
    return 2 * _common_subsequence_length(given, true) / max(len(given) + len(true), 1)


def overlap_score(text: str, references: Sequence[str]) -> Score:
    """The mean of BLEU and of the best ROUGE-L against any reference."""
    rouge = max(rouge_l(text, reference) for reference in references)
    parts = {"bleu": bleu(text, references), "rouge_l": rouge}
    reason = f"BLEU is {parts['bleu']:.2f} and ROUGE-L is {rouge:.2f}"
    return Score.of(sum(parts.values()) / 2, answer=text, reason=reason, parts=parts)


def _tokenizer_for(reference: str) -> str:
    if _UNSPACED.search(reference):
        return "char"
    return "zh" if _HAN.search(reference) else "13a"


@functools.cache
def _metric(tokenizer: str) -> Any:
    from sacrebleu.metrics import BLEU  # slow to import

    return BLEU(tokenize=tokenizer, effective_order=True)


def _common_subsequence_length(given: Sequence[str], true: Sequence[str]) -> int:
    """The usual table, with each row packed into the bits of one integer (Allison and Dix)."""
    positions: dict[str, int] = defaultdict(int)
    for index, word in enumerate(true):
        positions[word] |= 1 << index
    row = 0
    for word in given:
        reachable = row | positions.get(word, 0)
        row = reachable & ~(reachable - (row << 1 | 1))
    return row.bit_count()
