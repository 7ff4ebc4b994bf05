"""Chooses each next token from logits, on their device, and records what was chosen."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from rewardsmith.core.errors import DivergedError
from rewardsmith.core.records import StopReason
from rewardsmith.core.sampling import Request
from rewardsmith.models.codec import Codec
from rewardsmith.models.logprobs import slice_size
from rewardsmith.models.packing import to_device
from rewardsmith.models.seeding import generator_of

_USUAL_NUCLEUS = 256  # tokens that most often hold top_p, which spares sorting the vocabulary
_SECTION = 128  # tokens; a draw finds its section first, and then its token in that


class Draws:
    """The tokens drawn so far for some requests.

    Each request has its own stream of random numbers, so its tokens do not depend on its batch.
    Log-probs are those of the whole distribution, whatever `top_k` and `top_p` leave of it.
    """

    def __init__(self, requests: Sequence[Request], codec: Codec, device: torch.device):
        self.requests, self.codec, self.device = requests, codec, device
        self.prompts = [request.prompt_ids for request in requests]
        self.tokens: list[list[int]] = [[] for _ in requests]
        self.logprobs: list[list[float]] = [[] for _ in requests]
        self.stop_reasons: dict[int, StopReason] = {}
        self._tails: list[list[int]] = [[] for _ in requests]  # enough tokens to hold a stop text
        self._uniforms: dict[int, NDArray[np.float32]] = {}  # of the requests that have begun

    def room(self, request: int) -> int:
        return self.requests[request].max_new_tokens - len(self.tokens[request])

    def start(self, requests: Sequence[int], steps: int) -> "Drawing":
        """Begin to draw up to `steps` tokens for each of these unfinished requests."""
        return Drawing(self, requests, steps)

    def uniforms(self, request: int, count: int) -> list[float]:
        """For the request's next tokens. They lie in (0, 1], so no impossible token is drawn."""
        if request not in self._uniforms:
            generator = generator_of(self.requests[request].seed)
            stream = torch.rand(self.room(request), generator=generator, dtype=torch.float32)
            self._uniforms[request] = (1 - stream).numpy()
        done = len(self.tokens[request])
        found: list[float] = self._uniforms[request][done : done + count].tolist()
        return found + [1.0] * (count - len(found))

    def add(self, request: int, tokens: Sequence[int], logprobs: Sequence[float]) -> None:
        """Record tokens up to the one that ends the request, and drop any after it."""
        for token, logprob in zip(tokens, logprobs, strict=True):
            if math.isnan(logprob):
                raise DivergedError(
                    "the model's logits are not finite. If it is training, it has diverged: "
                    "lower optimizer.learning_rate"
                )
            self.tokens[request].append(token)
            self.logprobs[request].append(logprob)
            if reason := self._stop_reason(request, token):
                self.stop_reasons[request] = reason
                self._uniforms.pop(request, None)
                return

    def _stop_reason(self, request: int, token: int) -> StopReason | None:
        if token in self.codec.stop_ids:
            return "end"
        stops = self.requests[request].stop
        if stops and self._completes(stops, self._tails[request], token):
            return "stop"
        return None if self.room(request) else "length"

    def _completes(self, stops: Sequence[str], tail: list[int], token: int) -> bool:
        longest = max(map(len, stops))
        enough = 4 * (longest + 1)  # a character may take four tokens, and a special token has none
        if len(tail) > 2 * enough and len(self.codec.decode(tail[-enough:])) > longest:
            del tail[:-enough]
        tail.append(token)
        text = self.codec.decode(tail)
        return any(stop in text for stop in stops)


class Drawing:
    """Some steps of drawing. On a GPU, only `record` waits for the device."""

    def __init__(self, draws: Draws, requests: Sequence[int], steps: int) -> None:
        self._draws, self._requests = draws, requests
        self._given = [draws.requests[request] for request in requests]
        table = [
            [given.temperature, given.top_k, given.top_p, *draws.uniforms(request, steps)]
            for request, given in zip(requests, self._given, strict=True)
        ]
        self._table = to_device(torch.tensor(table, dtype=torch.float32), draws.device)
        self._stop_ids = to_device(sorted(draws.codec.stop_ids), draws.device)
        self._tokens = self._table.new_empty(len(requests), steps, dtype=torch.long)
        self._logprobs = self._table.new_empty(len(requests), steps)
        self._step = 0

    @property
    def going(self) -> Tensor:
        """Which requests have drawn no stop token."""
        return (self._tokens[:, : self._step, None] != self._stop_ids).flatten(1).all(1)

    def draw(self, logits: Tensor, sources: Tensor | None = None) -> Tensor:
        """A token for each request, from its own row of the logits or else that in `sources`."""
        step, self._step = self._step, self._step + 1
        size = slice_size(logits.shape[1], logits.device)
        for start in range(0, len(self._requests), size):
            part = slice(start, start + size)
            own = logits[part] if sources is None else logits[sources[part]]
            self._tokens[part, step], self._logprobs[part, step] = self._choose(own, part, step)
        return self._tokens[:, step]

    def record(self) -> None:
        both = torch.stack([self._tokens.int(), self._logprobs.view(torch.int32)]).cpu()
        tokens, logprobs = both[0].tolist(), both[1].view(torch.float32).tolist()
        for found in zip(self._requests, tokens, logprobs, strict=True):
            self._draws.add(*found)

    def _choose(self, logits: Tensor, part: slice, step: int) -> tuple[Tensor, Tensor]:
        given, table = self._given[part], self._table[part]
        temperatures, top_k, top_p = table[:, :3].split(1, dim=1)
        uniforms = table[:, 3 + step, None]
        logits, greedy = logits.float(), [request.temperature == 0 for request in given]
        scaled = logits
        if any(request.temperature not in (0, 1) for request in given):
            scaled = logits / temperatures.masked_fill(temperatures == 0, 1)
        probabilities = scaled.softmax(-1)
        if all(greedy):
            tokens = logits.argmax(-1, keepdim=True)
        else:
            if most := max(request.top_k for request in given):
                _keep_likeliest(probabilities, top_k, most)
                # `top_p` is a share of what is left.
                left = probabilities.sum(-1, keepdim=True)
                top_p = torch.where((top_k > 0) & (top_p < 1), top_p * left, top_p)
            if any(request.top_p < 1 for request in given):
                _keep_nucleus(probabilities, top_p)
            tokens = _invert(probabilities, uniforms)
            if any(greedy):
                tokens = torch.where(temperatures == 0, logits.argmax(-1, keepdim=True), tokens)
        return tokens[:, 0], probabilities.gather(-1, tokens)[:, 0].log()


def _invert(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """The first token at which the cumulative probability reaches that share of the total."""
    vocabulary = probabilities.shape[1]
    if missing := -vocabulary % _SECTION:
        probabilities = pad(probabilities, (0, missing))
    sections = probabilities.unflatten(1, (-1, _SECTION))
    cumulative = pad(sections.sum(-1).cumsum(-1), (1, 0))
    target = uniforms * cumulative[:, -1:]
    # The clamps keep an index in range even where the logits are NaN.
    section = (torch.searchsorted(cumulative, target) - 1).clamp(0, sections.shape[1] - 1)
    within = sections.take_along_dim(section[..., None], 1)[:, 0].cumsum(-1)
    rest = (target - cumulative.gather(1, section)).minimum(within[:, -1:])
    return (section * _SECTION + torch.searchsorted(within, rest)).clamp(max=vocabulary - 1)


def _keep_likeliest(probabilities: Tensor, top_k: Tensor, most: int) -> None:
    """In each row, zero all but its `top_k` likeliest tokens. `most` is the largest of those."""
    top = probabilities.topk(min(most, probabilities.shape[1])).values
    last = top_k.clamp(1, top.shape[1]).long() - 1
    probabilities.masked_fill_(probabilities < top.gather(-1, last) * (top_k > 0), 0)


def _keep_nucleus(probabilities: Tensor, top_p: Tensor) -> None:
    """In each row, zero all but the fewest likeliest tokens that add up to its `top_p`."""
    top = None
    if probabilities.is_cpu:  # elsewhere, to see whether so few are enough would be a wait
        top = probabilities.topk(min(_USUAL_NUCLEUS, probabilities.shape[1])).values
    if top is None or ((top.sum(-1, keepdim=True) < top_p) & (top_p < 1)).any():
        top = probabilities.sort(descending=True).values
    last = (top.cumsum(-1)[:, :-1] < top_p).sum(-1, keepdim=True)
    probabilities.masked_fill_(probabilities < top.gather(-1, last) * (top_p < 1), 0)
