"""Any sequence-classification model of transformers, as a reward or as a frozen backbone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from rewardsmith.core.content import text_of
from rewardsmith.core.errors import InputError, describe, suggest
from rewardsmith.core.grouping import map_in_order
from rewardsmith.core.prompts import as_messages, check_text_only, prompt_text
from rewardsmith.core.records import Group, Prompt, Score, TokenIds
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import Reward
from rewardsmith.models.hardware import Hardware, choose_hardware
from rewardsmith.models.loading import config_or_none, pretrained
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import Backbone, context_length
from rewardsmith.reward_models.control_tokens import ControlTokens
from rewardsmith.reward_models.passages import Encoding, Passage, States
from rewardsmith.reward_models.settings import BackboneSettings


class _Encoded(NamedTuple):
    inputs: dict[str, list[int]]
    cut: bool

    @property
    def ids(self) -> list[int]:
        return self.inputs["input_ids"]


class ClassifierReward(Reward):
    """One output is the value, and is correct above 0. Of several, `label`'s probability is.

    The model reads a conversation if it has a chat template, and otherwise a pair of texts.
    """

    def __init__(
        self,
        name: str,
        /,
        *,
        label: str | None = None,
        device: str = "auto",
        revision: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self._model = ModelSettings(
            name=name, device=device, revision=revision, trust_remote_code=trust_remote_code
        )
        config = pretrained(AutoConfig, self._model, "configuration")
        if not _classifies(config):
            kind = (config.architectures or [config.model_type])[0]
            raise InputError(
                f"{name!r} is a {kind}, which has no head that scores. `rewardsmith fit` "
                "gives it one"
            )
        labels = {text: number for number, text in config.id2label.items()}
        if label not in labels and (label is not None or len(labels) > 2):
            raise InputError(
                f"reward.label must be the label to pay. {suggest(label or '', labels)}"
            )
        self._label = labels.get(label, len(labels) - 1)
        self._hardware = choose_hardware(self._model)
        self._loaded: _Classifier | None = None
        self._tokens = 0

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt"})

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        classifier = self._load()  # a model that does not load is the user's mistake, not a row's
        pairs = [(group.task, rollout) for group in groups for rollout in group.rollouts]
        rows: dict[int, _Encoded] = {}
        scores: dict[int, Score] = {}
        for place, (task, rollout) in enumerate(pairs):
            try:
                rows[place] = classifier.encode(task.prompt, read_response(task, rollout).tagged)
            except Exception as error:  # such as a template that refuses the prompt's roles
                scores[place] = Score.error(describe(error))
        for batch in classifier.batches(rows, self._hardware.micro_batch_tokens):
            scores.update(zip(batch, self._score([rows[place] for place in batch]), strict=True))
        self._tokens += sum(len(row.ids) for row in rows.values())
        ordered = (scores[place] for place in range(len(pairs)))
        return [[next(ordered) for _ in group.rollouts] for group in groups]

    def tokens_spent(self) -> int:
        return self._tokens

    def close(self) -> None:
        self._loaded = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None}

    def _score(self, rows: Sequence[_Encoded]) -> list[Score]:
        try:
            return list(map(self._read, self._load().logits(rows), rows))
        except Exception as error:
            if len(rows) == 1:
                return [Score.error(describe(error))]
        return [self._score([row])[0] for row in rows]

    def _read(self, logits: Tensor, row: _Encoded) -> Score:
        parts = {"cut": 1.0} if row.cut else None
        if len(logits) == 1:
            value = logits.item()
            return Score.of(value, correct=value > 0, parts=parts, kind="preference")
        value, correct = logits.softmax(0)[self._label].item(), logits.argmax() == self._label
        return Score.of(value, correct=bool(correct), parts=parts, kind="grade")

    def _load(self) -> "_Classifier":
        if self._loaded is None:
            self._loaded = _Classifier(*_open(self._model, self._hardware))
        return self._loaded


@dataclass(frozen=True, slots=True)
class _ClassifierEncoding(Encoding):
    """The classifier's own encoding, which does not set the prompt apart."""

    row: _Encoded = field(compare=False)


class ClassifierBackbone(Backbone):
    """Reads a passage as the classifier does. Its state is the input of the last linear layer."""

    causal = False
    tokens_spent = 0
    _closing = 0

    def __init__(self, model: ModelSettings, settings: BackboneSettings) -> None:
        hardware = choose_hardware(model)
        network, tokenizer = _open(model, hardware)
        super().__init__(
            network, tokenizer, hardware, settings, context_length(network.config, tokenizer)
        )
        self._classifier = _Classifier(network, tokenizer)
        self._last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
        self.width = self._last.in_features
        if self._last.out_features > 2:
            raise InputError(f"{model.name} has more than two labels, so it gives no one reward")

    def last_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of its one output, or of the second label's log-odds."""
        weight = self._last.weight.float()
        signs = weight.new_tensor([-1.0, 1.0][-len(weight) :])
        bias = self._last.bias.float() if self._last.bias is not None else 0 * signs
        return signs @ weight, signs @ bias

    def encode(self, passage: Passage) -> Encoding:
        row = self._classifier.encode(passage.prompt, passage.response)
        return _ClassifierEncoding(tuple(row.ids[:-1]), (), row.ids[-1], (), row.cut, row)

    def states(self, encodings: Sequence[Encoding]) -> list[States]:
        hidden = self._hidden(encodings)
        return [States(e, state[0], state) for e, state in zip(encodings, hidden, strict=True)]

    def _encode_prompt(self, prompt: Prompt) -> TokenIds:
        return tuple(self.tokenizer.encode(prompt_text(prompt), verbose=False))

    def _hidden(self, encodings: Sequence[Encoding]) -> list[Tensor]:
        rows = {place: cast(_ClassifierEncoding, each).row for place, each in enumerate(encodings)}
        self.tokens_spent += sum(len(row.ids) for row in rows.values())
        batches = self._classifier.batches(rows, self.hardware.micro_batch_tokens)
        return [state[None] for state in map_in_order(self._last_inputs, [*rows.values()], batches)]

    def _last_inputs(self, rows: Sequence[_Encoded]) -> Tensor:
        calls: list[tuple[Tensor, Tensor]] = []
        with self._last.register_forward_hook(lambda _, given, out: calls.append((given[0], out))):
            logits = self._classifier.logits(rows).to(self.hardware.device)
        # A causal model scores every token, and picks one: that whose outputs are the logits.
        inputs, outputs = (
            each.float().reshape(len(rows), -1, each.shape[-1]) for each in calls[-1]
        )
        picked = (outputs - logits[:, None]).abs().sum(-1).argmin(1)
        return inputs[torch.arange(len(rows)), picked]


def is_classifier(model: ModelSettings) -> bool:
    return (config := config_or_none(model)) is not None and _classifies(config)


def _classifies(config: Any) -> bool:
    return any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ())


def _open(settings: ModelSettings, hardware: Hardware) -> tuple[Any, Any]:
    tokenizer = pretrained(AutoTokenizer, settings, "tokenizer")
    model = pretrained(
        AutoModelForSequenceClassification, settings, "weights", dtype=hardware.dtype
    )
    return model.to(hardware.device).eval(), tokenizer


class _Classifier:
    """A loaded model. A row's logits are the same in a batch as alone."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._config = model.config.get_text_config()
        self._pad_id = getattr(self._config, "pad_token_id", None)
        self._limit = context_length(model.config, tokenizer)
        self._escaped = ControlTokens(tokenizer).escaped
        if tokenizer.chat_template:
            tokenizer.truncation_side = "left"  # its head reads the last token

    def encode(self, prompt: Prompt, response: str) -> _Encoded:
        check_text_only(prompt)
        texts = self._texts(prompt, self._escaped(response))
        options = {"add_special_tokens": not self._tokenizer.chat_template}
        inputs = self._tokenizer(*texts, verbose=False, **options)
        if cut := len(inputs["input_ids"]) > self._limit:
            inputs = self._tokenizer(*texts, truncation=True, max_length=self._limit, **options)
        return _Encoded(dict(inputs), cut)

    def batches(self, rows: dict[int, _Encoded], tokens: int) -> Iterator[list[int]]:
        """The keys of rows of like length, which take at most so many tokens with their padding."""
        batch: list[int] = []
        for key in sorted(rows, key=lambda key: -len(rows[key].ids)):
            width = len(rows[batch[0]].ids) if batch else 0
            may_join = len(rows[key].ids) == width or self._ignores_padding(rows[key])
            if batch and ((len(batch) + 1) * width > tokens or not may_join):
                yield batch
                batch = []
            batch.append(key)
        if batch:
            yield batch

    def logits(self, rows: Sequence[_Encoded]) -> Tensor:
        pad_id = self._pad_id
        if pad_id is None:  # a causal model reads the last token that is not padding
            last = {row.ids[-1] for row in rows}
            pad_id = self._config.pad_token_id = min(set(range(len(rows) + 1)) - last)
        inputs = {
            name: pad_sequence(
                [torch.tensor(row.inputs[name]) for row in rows],
                batch_first=True,
                padding_value=pad_id if name == "input_ids" else 0,
            ).to(self._model.device)
            for name in rows[0].inputs
        }
        with torch.no_grad():
            logits: Tensor = self._model(**inputs).logits
        return logits.float().cpu()

    def _ignores_padding(self, row: _Encoded) -> bool:
        """FNet has no mask, and XLNet reads the last position, whatever is there."""
        summary = getattr(self._config, "summary_type", None)
        return "attention_mask" in row.inputs and summary not in ("last", "mean")

    def _texts(self, prompt: Prompt, response: str) -> Sequence[str]:
        if not self._tokenizer.chat_template:
            return [self._escaped(prompt_text(prompt)), response]
        messages = [
            {**message, "content": self._escaped(text_of(message.get("content")))}
            for message in as_messages(prompt)
        ]
        messages.append({"role": "assistant", "content": response})
        return [self._tokenizer.apply_chat_template(messages, tokenize=False)]
