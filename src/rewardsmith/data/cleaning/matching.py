"""Finds the training prompts that copy or reword an evaluation prompt.

The rule for a copied passage is that of Tulu 3 (Lambert et al. 2024): more than half of an
evaluation prompt's tokens lie in 8-grams that it shares with one training prompt. Here a
template's tokens are left out, and the numbers must agree.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from rewardsmith.data.cleaning.tokens import Tokens

_GRAM = 8
# Less evidence than this arises by chance.
_FEWEST_COPIED = 2 * _GRAM
_FEWEST_WORDS = 4
_SIGNS = frozenset("+-*/^=<>()!#′._")  # operators, and the blanks of a grid
_FILLER = re.compile(
    "about|after|also|does|each|every|from|have|into|many|more|much|than|that|their|them|then|"
    "there|they|this|total|were|what|when|which|will|with|would"
)

_PHRASE = 4
_COMMON_SHARE = 0.02
_FEW, _MANY = 2, 20


def matches(
    train: list[Tokens], held_out: list[Tokens], threshold: float
) -> Iterator[tuple[Tokens, Tokens, float]]:
    """(training prompt, evaluation prompt, share), where they are equal or share > threshold."""
    matcher = _Matcher(train, held_out)
    for prompt in train:
        for match, share in matcher.shares(prompt).items():
            if share > threshold or match == prompt:
                yield prompt, match, share


@dataclass(frozen=True, eq=False)
class _Indexed:
    """An evaluation prompt. `own` holds the places of the tokens that are not a template's."""

    tokens: Tokens
    own: set[int]
    numbers: Counter[str]
    words: set[str]


class _Matcher:
    """Indexes the evaluation prompts, so that a training prompt meets only its likely matches."""

    def __init__(self, train: list[Tokens], held_out: list[Tokens]) -> None:
        self._train_core, core = _between_shared_ends(train), _between_shared_ends(held_out)
        self._prompts = set(held_out)
        self._by_core = {tokens[core]: tokens for tokens in held_out}
        self._by_gram: dict[Tokens, list[tuple[_Indexed, int]]] = defaultdict(list)
        self._by_numbers: dict[frozenset[str], list[_Indexed]] = defaultdict(list)
        template = _Boilerplate(train, held_out)
        for tokens in held_out:
            if len(own := template.own_places(tokens)) >= _GRAM:
                words = _words(tokens[place] for place in own)
                self._add(_Indexed(tokens, own, Counter(_numbers(tokens[core])), words))

    def shares(self, prompt: Tokens) -> dict[Tokens, float]:
        """How much of each likely evaluation prompt a training prompt holds."""
        shares: dict[Tokens, float] = {}
        for problem, share in (*self._copied(prompt), *self._reworded(prompt)):
            if not _is_variant(problem.tokens, prompt):
                shares[problem.tokens] = max(share, shares.get(problem.tokens, 0.0))
        wrapped = self._by_core.get(prompt[self._train_core])
        if wrapped and _one_holds_other(wrapped, prompt):
            shares[wrapped] = 1.0
        if prompt in self._prompts:
            shares[prompt] = 1.0
        return shares

    def _add(self, problem: _Indexed) -> None:
        for start, gram in enumerate(_ngrams(problem.tokens, _GRAM)):
            if not problem.own.isdisjoint(range(start, start + _GRAM)):
                self._by_gram[gram].append((problem, start))
        if len(problem.numbers) > 1 and len(problem.words) >= _FEWEST_WORDS:
            self._by_numbers[frozenset(problem.numbers)].append(problem)

    def _copied(self, prompt: Tokens) -> Iterator[tuple[_Indexed, float]]:
        """The share of tokens in shared 8-grams, if the prompt has all the problem's numbers."""
        starts = defaultdict(list)
        for gram in self._by_gram.keys() & _ngrams(prompt, _GRAM) if self._by_gram else ():
            for problem, start in self._by_gram[gram]:
                starts[problem].append(start)
        for problem, shared in starts.items():
            copied = len(_covered(shared, _GRAM) & problem.own)
            is_enough = copied >= min(_FEWEST_COPIED, len(problem.own))
            if is_enough and problem.numbers <= Counter(_numbers(prompt)):
                yield problem, copied / len(problem.own)

    def _reworded(self, prompt: Tokens) -> Iterator[tuple[_Indexed, float]]:
        """The share of content words, in any order, if the two have just the same numbers."""
        core = prompt[self._train_core]
        problems = self._by_numbers.get(frozenset(_numbers(core)), [])
        words = _words(prompt) if problems else set()
        for problem in problems:
            if (kept := len(problem.words & words)) >= _FEWEST_WORDS:
                yield problem, kept / len(problem.words)


def _numbers(tokens: Tokens) -> list[str]:
    """1 is left out: "one" is also a pronoun, and comes and goes as a sentence is reworded."""
    return [token for token in tokens if token[0].isdigit() and token != "1"]


def _words(tokens: Iterable[str]) -> set[str]:
    """Content words, cut short so that "walked" meets "walks"."""
    return {t[:4] for t in tokens if len(t) > 3 and t.isalpha() and not _FILLER.fullmatch(t)}


def _is_variant(first: Tokens, second: Tokens) -> bool:
    """Whether the same words are set around other numbers or signs, or around them reordered."""

    def words(tokens: Tokens) -> list[str]:
        return [token for token in tokens if token.isalpha()]

    def maths(tokens: Tokens) -> list[str]:
        return [token for token in tokens if token[0].isdigit() or token in _SIGNS]

    return words(first) == words(second) and maths(first) != maths(second)


def _one_holds_other(first: Tokens, second: Tokens) -> bool:
    shorter, longer = sorted((f" {' '.join(tokens)} " for tokens in (first, second)), key=len)
    return shorter in longer


class _Boilerplate:
    """The phrases of the evaluation prompts that are too common to belong to one problem."""

    def __init__(self, train: Sequence[Tokens], held_out: Sequence[Tokens]) -> None:
        holders = Counter(phrase for tokens in held_out for phrase in set(_ngrams(tokens, _PHRASE)))
        most = min(max(_FEW, _COMMON_SHARE * len(held_out)), _MANY)
        self._phrases = _common(holders, len(held_out), most)
        rare, holders = holders.keys() - self._phrases, Counter()
        for tokens in train if rare else ():
            holders.update(rare.intersection(_ngrams(tokens, _PHRASE)))
        # A training set gets more room, since it may hold many variants of one leaked problem.
        self._phrases |= _common(holders, len(train), max(_MANY, _COMMON_SHARE * len(train)))

    def own_places(self, tokens: Tokens) -> set[int]:
        """Where an evaluation prompt says something of its own."""
        starts = (
            at for at, phrase in enumerate(_ngrams(tokens, _PHRASE)) if phrase in self._phrases
        )
        return set(range(len(tokens))) - _covered(starts, _PHRASE)


def _between_shared_ends(prompts: Sequence[Tokens]) -> slice:
    """What is left of a prompt without the opening and the ending that all of them have."""
    if len(prompts) < 2:
        return slice(None)
    return slice(_shared_opening(prompts), -_shared_opening(map(reversed, prompts)) or None)


def _shared_opening(prompts: Iterable[Iterable[str]]) -> int:
    columns = zip(*prompts, strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _ngrams(tokens: Tokens, size: int) -> Iterator[Tokens]:
    """Numbers are masked, so that a template is recognised whatever fills it."""
    masked = ["#" if token[0].isdigit() else token for token in tokens]
    return zip(*(masked[shift:] for shift in range(size)), strict=False)


def _covered(starts: Iterable[int], size: int) -> set[int]:
    return {place for start in starts for place in range(start, start + size)}


def _common(holders: Counter[Tokens], prompts: int, most: float) -> set[Tokens]:
    return {phrase for phrase, count in holders.items() if count > most or count == prompts > 1}
