"""The `quoting` reward."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.data.documents import read_text
from rewardsmith.rewards.references import reference_texts
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, RuleReward

Hashes = NDArray[np.uint64]

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(kw_only=True)
class QuotingReward(RuleReward):
    """The share of a response's character 25-grams that occur in trusted text (QUIP).

    `corpus` is a text file or a folder of them. Without it, each row's `column` is its corpus.
    """

    corpus: Path | None = None
    column: str = "reference"
    ngram: PositiveInt = 25

    def __post_init__(self) -> None:
        self._index = None
        if self.corpus:
            self._index = self._index_of(_documents(self.corpus))
            if not self._index.size:
                raise InputError(f"{self.corpus} holds no text of {self.ngram} characters or more")

    @property
    def columns(self) -> frozenset[str]:
        return frozenset() if self.corpus else frozenset({self.column})

    def check(self, task: Task, response: Response) -> Score:
        index = self._row_index(task) if self._index is None else self._index
        ngrams = self._hashes(response.answer)
        if not ngrams.size:
            raise NoAnswerError(f"the response is shorter than {self.ngram} characters")
        nearest = np.searchsorted(index, ngrams).clip(max=index.size - 1)
        share = float(np.mean(index[nearest] == ngrams))
        return Score.of(share, reason=f"{share:.0%} of the response is quoted")

    def _row_index(self, task: Task) -> Hashes:
        index = self._index_of(reference_texts(task.column(self.column)))
        if not index.size:
            raise BadReferenceError(f"the {self.column} is shorter than {self.ngram} characters")
        return index

    def _index_of(self, documents: Iterable[str]) -> Hashes:
        """The sorted hashes of every n-gram."""
        index = np.concatenate([self._hashes(""), *map(self._hashes, documents)])
        index.sort()
        return index

    def _hashes(self, text: str) -> Hashes:
        """A 64-bit hash of each n-gram, in which case and the kind of white space do not count."""
        plain = " ".join(text.casefold().split())
        characters = np.frombuffer(plain.encode("utf-32-le", "surrogatepass"), dtype="<u4")
        hashes = np.zeros(max(len(plain) - self.ngram + 1, 0), dtype=np.uint64)
        for offset in range(self.ngram):
            hashes *= _HASH_BASE
            hashes += characters[offset : offset + hashes.size]
        return hashes


def _documents(corpus: Path) -> Iterator[str]:
    files = [*corpus.rglob("*.txt"), *corpus.rglob("*.md")] if corpus.is_dir() else [corpus]
    return map(read_text, files)
