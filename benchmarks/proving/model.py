"""The small model: its tokenizer, its pretraining, and warm starts, which are cached on disk."""

import hashlib
import json
import math
import os
import sys
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from tokenizers import AddedToken, Tokenizer, decoders, models
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from benchmarks.proving import corpus, sums
from rewardsmith.runs.atomic import staged

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rewardsmith" / "proving"
# Pretraining takes minutes and its rounding depends on the CPU, so its result is committed.
# A change to the shape, words or corpus writes a new folder here: delete the old one.
PRETRAINED = Path(__file__).with_name("pretrained")
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.06,
}
PRETRAINING = {"steps": 2400, "batch": 32, "rate": 6e-3}

_SPECIAL = ["<end>", "<unk>", "<system>", "<user>", "<assistant>", "<tool>"]
_WORDS = [
    *map(str, range(50)),
    *(f"+{addend}" for addend in sums.ADDENDS),
    *(f"0.{tenths}" for tenths in range(1, 10)),
    *(f"<{s}{tag}>" for tag in ("think", "answer", "analysis", "confidence") for s in ("", "/")),
    *("What is ", "Work out ", "?", "=", "~", "\n\n", "Yes", "No"),
]
_CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_UNTRAINED = -100


@cache
def pretrained():
    """The folder of the model that every method starts from."""

    def build(folder):
        print("pretraining the model, once", file=sys.stderr)
        tokenizer = _new_tokenizer()
        torch.manual_seed(0)
        ids = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **ids, **SHAPE))
        examples = corpus.examples(PRETRAINING["steps"] * PRETRAINING["batch"])
        _teach(model, tokenizer, examples, folder, **PRETRAINING)

    return cached("model", [SHAPE, PRETRAINING, _WORDS, corpus.examples(500)], build, PRETRAINED)


def warm_started(rows, *, words=(), steps=200, batch=32, rate=2e-3):
    """The folder of the pretrained model after supervised training on `rows`.

    A row has `prompt` (text or messages) and `response`, and perhaps `given`: a start of the
    response that is read but not learned. `words` become tokens, so that the model can write them.
    """
    base = pretrained()

    def build(folder):
        tokenizer = AutoTokenizer.from_pretrained(base)
        model = LlamaForCausalLM.from_pretrained(base)
        torch.manual_seed(0)
        tokenizer.add_tokens(_as_tokens(words))
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        examples = [(row["prompt"], row.get("given", ""), row["response"]) for row in rows]
        _teach(model, tokenizer, examples, folder, steps=steps, batch=batch, rate=rate)

    return cached("warm", [base.name, rows, words, steps, batch, rate], build)


def rewritten_by(writer, steps=250):
    """The pretrained model, having read its corpus again as another writer would put it."""
    keys = ("prompt", "given", "response")
    examples = corpus.examples(32 * steps, writer)
    return warm_started([dict(zip(keys, each, strict=True)) for each in examples], steps=steps)


def cached(kind, key, build, home=CACHE):
    """A folder or a file that `build(path)` writes the first time that its key is asked for."""
    folder = home / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{folder.name}.lock"):
        if not folder.exists():
            with staged(folder) as stage:
                build(stage)
    return folder


def _new_tokenizer():
    """Any stretch of text between two known words is one unknown token, so prose is cheap."""
    vocabulary = {token: index for index, token in enumerate([*_SPECIAL, *_WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.add_special_tokens(_SPECIAL)
    backend.add_tokens(_as_tokens(_WORDS))
    backend.decoder = decoders.Fuse()
    special = {"eos_token": "<end>", "pad_token": "<end>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_CHAT_TEMPLATE, **special
    )


def _as_tokens(words):
    return [AddedToken(word, single_word=word.isalpha(), normalized=False) for word in words]


def _teach(model, tokenizer, examples, folder, *, steps, batch, rate):
    encoded = _encode(tokenizer, examples)
    epochs = math.ceil(steps * batch / len(encoded))
    order = torch.cat([torch.randperm(len(encoded)) for _ in range(epochs)])
    optimizer = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.98), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, 2.5 * (1 - step / steps))
        chosen = sorted((encoded[i] for i in order[step * batch :][:batch]), key=lambda e: e.shape)
        learned = sum(int((each[:, 1] != _UNTRAINED).sum()) for each in chosen)
        short = math.ceil(0.65 * batch)  # padded apart from the long ones
        for part in (chosen[:short], chosen[short:]):
            ids, labels = pad_sequence(part, True, _UNTRAINED).unbind(-1)
            inputs = {"input_ids": ids.clamp(min=0), "labels": labels, "use_cache": False}
            model(**inputs, num_items_in_batch=learned).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _encode(tokenizer, examples):
    """For each example, [tokens, 2]: the ids, and those of them that are learned."""
    chats = [[{"role": "user", "content": p}] if isinstance(p, str) else p for p, _, _ in examples]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    encode = tokenizer.backend_tokenizer.encode
    encoded = []
    for prompt, (_, given, response) in zip(prompts, examples, strict=True):
        read, learned = encode(prompt + given).ids, encode(f"{response}<end>").ids
        encoded.append(torch.tensor([read + learned, [_UNTRAINED] * len(read) + learned]).T)
    return encoded
