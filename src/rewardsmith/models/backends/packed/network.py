"""A transformers model's decoder and head, called as the packed backend needs them."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from rewardsmith.models.backends.packed.attention import Layout, layout_attention
from rewardsmith.models.backends.packed.limits import LongRangeParts
from rewardsmith.models.backends.packed.mixers import Recurrence
from rewardsmith.models.backends.packed.tree import TreeLayout
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import decoder_of, is_ordinary_linear
from rewardsmith.models.mixture import Mixture, Routing
from rewardsmith.models.scaling import Scaling
from rewardsmith.models.towers import Splice, Towers


@dataclass(frozen=True)
class Network:
    model: Any
    hardware: Hardware
    usage: Counter[str]
    fused: bool  # whether a layer may be computed by other means than calling it
    mixture: Mixture
    towers: Towers
    scaling: Scaling
    recurrence: Callable[[Any, torch.device], Recurrence] | None = None  # if it is a hybrid

    @contextmanager
    def active(self) -> Iterator[None]:
        """`hidden` works within this. Outside, the model is a plain transformers model."""
        with self.mixture.active(), layout_attention(self.model), self._long_range.switched_off():
            yield

    def hidden(
        self,
        token_ids: Tensor | list[int],
        positions: Tensor | list[int],
        layout: Layout,
        splice: Splice | None = None,
    ) -> Tensor:
        """[tokens, width]: the last layer's output for one packed row."""
        device = self.hardware.device
        ids, places = (torch.as_tensor(row, device=device)[None] for row in (token_ids, positions))
        text = nullcontext({"input_ids": ids, "position_ids": places})
        spliced = splice.into(self._decoder, ids, places) if splice else text
        with self._routing(layout) as routing, spliced as inputs:
            output = self._decoder(
                **inputs,
                use_cache=False,
                layout=layout,
                recurrence=self.recurrence and self.recurrence(layout, device),
                **routing,
            )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        return self.towers.suppress(self.scaling(self.model.get_output_embeddings()(hidden)))

    def plain_head(self) -> Tensor | None:
        """The head's weight, if the logits are no more than a product with it."""
        head = self.model.get_output_embeddings()
        is_plain = is_ordinary_linear(head) and head.bias is None and self.scaling == Scaling()
        return head.weight if self.fused and is_plain else None

    def linears(self) -> list[nn.Linear]:
        """The linear layers whose forward may be replaced."""
        modules = [*self._decoder.modules(), *self.model.get_output_embeddings().modules()]
        return [module for module in modules if self.fused and is_ordinary_linear(module)]

    @functools.cached_property
    def _decoder(self) -> Any:
        return decoder_of(self.model)

    @functools.cached_property
    def _long_range(self) -> LongRangeParts:
        return LongRangeParts(self.model)

    def _routing(self, layout: Any) -> AbstractContextManager[dict[str, Routing]]:
        if isinstance(layout, TreeLayout):
            return self.mixture.reading(layout.packing, self.hardware.device)
        return self.mixture.sampling(layout.keep)
