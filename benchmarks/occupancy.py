"""What the sampler's scheduler does on an 80 GB card, counted with simulated response lengths.

The real loop, scheduler and block manager run; there is no model and no GPU, and nothing is timed.

python -m benchmarks.occupancy
"""

import math
import random
import statistics
from dataclasses import dataclass, field

import torch

from rewardsmith.models.backends.packed.blocks import BlockManager
from rewardsmith.models.backends.packed.decoding import decode
from rewardsmith.models.backends.packed.graphs import graph_shape
from rewardsmith.models.backends.packed.scheduler import Scheduler
from rewardsmith.models.hardware import Hardware, working_bytes

CARD = Hardware(torch.device("cuda"), torch.bfloat16, 4096, cache_bytes=80 * 10**9)
PROMPTS, SAMPLES, PROMPT_TOKENS, VOCABULARY = 64, 8, 200, 151_936
# Bytes a parameter that are held while sampling. In full: float32 weights, Adam's two moments and
# the bf16 copy. Under LoRA: the bf16 base and its merged copy.
HELD = {"full": 14, "LoRA": 4}


@dataclass(frozen=True)
class Model:
    name: str
    parameters: float
    layers: int
    hidden: int
    training: str

    @property
    def token_bytes(self) -> int:
        """Keys and values of 8 heads of 128, and the last layer's output, in bf16."""
        return 2 * (2 * self.layers * 8 * 128 + self.hidden)

    @property
    def cache_bytes(self) -> int:
        weights = int(self.parameters * HELD[self.training])
        return CARD.cache_bytes - weights - working_bytes(CARD.cache_bytes)


SMALL, LARGE = (
    Model("Qwen3-1.7B", 1.72e9, 28, 2048, "full"),
    Model("Qwen3-8B", 8.19e9, 36, 4096, "LoRA"),
)
CASES = [(SMALL, 1024), (SMALL, 4096), (LARGE, 4096), (LARGE, 16_384)]


class Lengths:
    """Stands in for `Draws`: request `i` ends after `lengths[i]` random tokens."""

    def __init__(self, lengths: list[int], limit: int) -> None:
        self._lengths, self._limit, self._rng = lengths, limit, random.Random(0)
        self.tokens: list[list[int]] = [[] for _ in lengths]
        self.stop_reasons: dict[int, str] = {}

    def room(self, request: int) -> int:
        return self._limit - len(self.tokens[request])

    def add(self, request: int, most: int) -> int:
        tokens = self.tokens[request]
        count = min(most, self._lengths[request] - len(tokens))
        tokens += self._rng.choices(range(VOCABULARY), k=count)
        if len(tokens) == self._lengths[request]:
            self.stop_reasons[request] = "end"
        return count


@dataclass
class Round:
    """The steps between two waits for the device."""

    steps: int
    rows: int
    drawn: int  # tokens that were kept
    blocks: int  # in use
    is_queued: bool  # whether requests were waiting

    @property
    def places(self) -> int:
        """Rows computed, with a graph's filler and the steps after a row's end."""
        return self.steps * graph_shape(self.rows, 1)[0]


@dataclass
class Count:
    """Stands in for the `Runner`."""

    scheduler: Scheduler
    blocks: BlockManager
    rounds: list[Round] = field(default_factory=list)
    computed: int = 0  # tokens of prompts, and of preempted rows

    def run(self, batch) -> None:
        if len(batch.slots) > len(batch.rows):
            self.computed += len(batch.slots)

    def draw(self, rows, ahead, draws) -> None:
        steps = 1 + max(ahead.counts, default=0)
        drawn = sum(draws.add(request, steps) for row in rows for request in row.requests)
        used = self.blocks.capacity - self.blocks.available
        self.rounds.append(Round(steps, len(rows), drawn, used, bool(self.scheduler.waiting)))

    def finish(self, row) -> None:
        pass


def mixed_lengths(limit: int, count: int) -> list[int]:
    """Log-normal, with a median of a third of the limit: the mean is about 40% of it."""
    rng = random.Random(limit)
    return [
        min(limit, math.ceil(rng.lognormvariate(math.log(limit / 3), 0.7))) for _ in range(count)
    ]


def count(model: Model, limit: int, prompts: int = PROMPTS) -> Count:
    rng = random.Random(0)
    texts = [tuple(rng.choices(range(VOCABULARY), k=PROMPT_TOKENS)) for _ in range(prompts)]
    requests = [text for text in texts for _ in range(SAMPLES)]
    blocks = BlockManager(
        CARD.block_size, model.cache_bytes // model.token_bytes // CARD.block_size
    )
    scheduler = Scheduler(blocks, requests, CARD.max_rows, CARD.prefill_tokens)
    counted = Count(scheduler, blocks)
    decode(
        scheduler, counted, Lengths(mixed_lengths(limit, len(requests)), limit), CARD.steps_per_sync
    )
    return counted


def figures(counted: Count) -> dict[str, str]:
    rounds, queued = counted.rounds, [r for r in counted.rounds if r.is_queued]
    steps, drawn = sum(r.steps for r in rounds), sum(r.drawn for r in rounds)

    def mean(values, form: str) -> str:
        return format(statistics.fmean(values), form) if queued else "none wait"

    return {
        "Most rows": f"{max(r.rows for r in rounds)}",
        "Rows while some wait": mean([r.rows for r in queued], ".0f"),
        "Occupied then": mean([r.drawn / r.places for r in queued], ".1%"),
        "Cache in use then": mean([r.blocks / counted.blocks.capacity for r in queued], ".0%"),
        "Steps": f"{steps:,}",
        "Steps a wait": f"{steps / len(rounds):.2f}",
        "Prefilled a token drawn": f"{counted.computed / drawn:.2f}",
    }


def main() -> None:
    # Four times the rollouts keep requests waiting even where the first 512 all fit.
    cases = [(*case, PROMPTS) for case in CASES] + [(*CASES[0], 4 * PROMPTS)]
    for number, (model, limit, prompts) in enumerate(cases):
        row = {
            "Model": f"{model.name}, {model.training}",
            "New tokens": f"{limit:,}",
            "Rollouts": f"{prompts * SAMPLES:,}",
            "Cache, GB": f"{model.cache_bytes / 1e9:.0f}",
            **figures(count(model, limit, prompts)),
        }
        if not number:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|")


if __name__ == "__main__":
    main()
