"""The GPU's way of sampling, on a CPU: eight steps a wait, graphs, and paged FlashAttention.

Graphs and FlashAttention are stand-ins here. test_gpu.py runs the real ones.
"""

import functools
import itertools
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.nn.attention.varlen import varlen_attn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rewardsmith.core.sampling import Request
from rewardsmith.models.backends import choice
from rewardsmith.models.backends.packed import cache, flash, fusion, graphs, paged, weights
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.kernel_check import works
from rewardsmith.models.backends.packed.recognition import is_gated_mlp
from rewardsmith.models.draws import Draws
from rewardsmith.models.hardware import Hardware, free_for_driver
from tests.models.test_kernels import assert_samples_as_the_plain_path, shaken
from tests.models.test_paths import requests_for
from tests.models.test_prefix_cache import explore
from tests.models.test_tape import with_random_adapter
from tests.tiny import DENSE, tiny_model, tiny_policy

# These need the host, so a CUDA graph cannot hold them.
ON_THE_HOST = {"_local_scalar_dense", "nonzero", "lift_fresh", "is_nonzero", "equal"}


class Recorded(TorchDispatchMode):
    """Like a CUDA graph, it runs the same operations on the same memory, and no Python."""

    def __init__(self, step):
        super().__init__()
        self.operations, self.replays, self._undo = [], 0, []
        with self:
            step()
        for tensor, before in reversed(self._undo):  # a capture computes nothing
            tensor.copy_(before)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in ON_THE_HOST
        if operation.overloadpacket.__name__ == "index_copy_":
            self._undo.append((args[0], args[0].clone()))
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, tree_leaves(result)))
        return result

    def pool(self):
        return None

    def replay(self):
        self.replays += 1
        with torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, results in self.operations:
                for kept, new in zip(results, tree_leaves(operation(*args, **kwargs)), strict=True):
                    if isinstance(kept, torch.Tensor):
                        kept.copy_(new)


def paged_flash(query, key, value, starts, key_starts, max_q, max_k, **options):
    """What `varlen_attn` documents, within the limits of FlashAttention 2."""
    table, used, (left, right) = (options[n] for n in ("block_table", "seqused_k", "window_size"))
    assert {t.dtype for t in (starts, key_starts, table, used)} == {torch.int32}
    assert all(t.is_contiguous() for t in (query, key, value, starts, key_starts, table, used))
    assert key.shape == value.shape and key.shape[1] % 256 == 0 and query.dtype == key.dtype
    assert len(starts) == len(key_starts) == len(table) + 1 == len(used) + 1
    assert right == 0 or (max_q, right) == (1, -1)
    assert starts.diff().max() == max_q and starts[-1] == len(query)
    assert used.max() <= max_k <= table.shape[1] * key.shape[1]
    outputs, totals = [], []
    for row, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
        keys, values = (
            pages[table[row]]
            .flatten(0, 1)[: used[row]]
            .float()
            .repeat_interleave(query.shape[1] // key.shape[2], 1)
            for pages in (key, value)
        )
        scores = torch.einsum("qhd,khd->hqk", query[start:stop].float(), keys) * options["scale"]
        back = torch.arange(len(keys))[start - stop :, None] - torch.arange(len(keys))
        scores = scores.masked_fill(
            (back < 0) | (back > (left if left >= 0 else max_k)), -torch.inf
        )
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), values))
        totals.append(scores.logsumexp(-1))
    found = torch.cat(outputs).to(query.dtype), torch.cat(totals, 1)
    # PyTorch's own checks of the call, and the shapes that it would give.
    given = (query, key, value, starts, key_starts, max_q, max_k), options
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), given)
    assert [t.shape for t in varlen_attn(*args, **kwargs)] == [t.shape for t in found]
    return found


def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "CpuBackend", choice.PackedBackend)
    monkeypatch.setattr(choice, "cpu_recurrence_of", choice.recurrence_of)
    monkeypatch.setattr(Hardware, "steps_per_sync", 8)


def with_flash(monkeypatch):
    """Returns a list that gets an entry for each call."""
    calls = []

    def call(*args, **options):
        calls.append(args[5])
        with torch.autocast("cpu", enabled=False):
            return paged_flash(*args, **options)

    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(Hardware, "block_size", 256)
    monkeypatch.setattr(paged, "has_flash", lambda layer, query, values: True)
    monkeypatch.setattr(flash, "varlen_attn", call)
    return calls


@pytest.fixture
def captured(monkeypatch):
    made = []
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(Hardware, "has_graphs", True)
    monkeypatch.setattr(fusion, "compiled", lambda function: function)
    monkeypatch.setattr(graphs, "capture", lambda step, *_: made.append(Recorded(step)) or made[-1])
    return made


@pytest.mark.parametrize("architecture", [*DENSE, "gemma4", "qwen3_5", "lfm2"])
def test_replayed_steps_sample_as_the_plain_path(architecture, captured):
    assert_samples_as_the_plain_path(shaken(architecture))
    assert sum(graph.replays for graph in captured) > 10


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gpt_oss"])
def test_flash_attention_is_called_as_documented(architecture, monkeypatch):
    calls, model = with_flash(monkeypatch), shaken(architecture)
    prompts = [(5, 6) * 126, (5, 6) * 126 + (7, 8, 9) * 3, (5, 6, 7)]  # around a page's end
    requests = [Request(prompt, 10, seed=seed) for prompt in prompts for seed in range(2)]
    found, expected = (tiny_policy(model, fast=fast).sample(requests) for fast in (True, False))
    assert_close([r.logprobs for r in found], [r.logprobs for r in expected], atol=1e-4, rtol=0)
    assert calls == [252] * 2 + [1] * 2 * 9  # once for each layer of each pass


@pytest.mark.parametrize("is_right", [True, False])
def test_paged_flash_attention_is_checked_down_to_its_logsumexp(is_right, monkeypatch):
    def call(*args, **options):
        output, logsumexp = paged_flash(*args, **options)
        return output, logsumexp if is_right else logsumexp.T.reshape(logsumexp.shape)

    monkeypatch.setattr(flash, "varlen_attn", call)
    layer = Layer(0, 0.125, sinks=torch.zeros(8))
    query, values = (torch.zeros(1, heads, 64, dtype=torch.bfloat16) for heads in (8, 2))
    assert works(f"kernel {is_right}", flash.over_paths_in_pages, layer, query, values) == is_right


@pytest.mark.parametrize("cache_gb", [None, 5e-5])
def test_replayed_steps_are_remembered(captured, cache_gb):
    model = tiny_model()
    policy = tiny_policy(model, cache_gb=cache_gb)
    with policy.prefix_cache():
        sequences, numbers = explore(policy)
    expected = explore(tiny_policy(model, fast=False))
    assert captured
    assert sequences == expected[0]
    assert_close(numbers, expected[1], atol=1e-4, rtol=1e-4)


def test_tokens_drawn_after_a_stop_are_dropped(captured):
    model = tiny_model()
    fast, plain = tiny_policy(model, cache_gb=1e-4), tiny_policy(model, fast=False)
    requests = [
        replace(request, stop=("a", "1"), max_new_tokens=1 + n, top_p=1 - n % 2 / 2)
        for n, request in enumerate(requests_for(fast))
    ]
    found, expected = (
        [(r.token_ids, r.stop_reason) for r in p.sample(requests)] for p in (fast, plain)
    )
    assert found == expected
    assert {reason for _, reason in found} == {"stop", "end", "length"}


class Reads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    WAITING = frozenset(
        {"cpu", "item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__index__"}
    )

    def __init__(self):
        super().__init__()
        self.counts, self._on_host = Counter(), set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in self.WAITING and args[0].untyped_storage() not in self._on_host:
            self.counts[name] += 1
            self._on_host |= {args[0].untyped_storage()} if name == "cpu" else set()
        return function(*args, **kwargs or {})


def test_the_host_waits_once_in_eight_tokens(captured):
    policy = tiny_policy()
    requests = [replace(r, stop=("never",)) for r in requests_for(policy, limit=40)]
    with Reads() as reads:
        rollouts = policy.sample(requests)
    assert max(rollout.length for rollout in rollouts) == 40
    assert reads.counts == {"cpu": 5}


def test_drawing_with_top_p_reads_nothing_from_the_device():
    requests = [Request((5,), 8, temperature, top_p=0.9) for temperature in (0, 0.7, 1)]
    drawing = Draws(requests, tiny_policy().codec, torch.device("meta")).start(range(3), 8)
    assert drawing.draw(torch.empty(3, 1000, device="meta")).shape == drawing.going.shape == (3,)


@pytest.mark.parametrize("make", [tiny_policy, with_random_adapter])
def test_graphs_last_while_weights_change_in_place(make, captured, monkeypatch):
    memory, allocate = {}, cache.allocate

    def in_place(shapes, hardware, purpose):  # as CUDA's allocator, if it was not short of memory
        return memory.setdefault(purpose, allocate(shapes, hardware, purpose))

    for module in (cache, weights):
        monkeypatch.setattr(module, "allocate", in_place)
    half, exact = make(tiny_model(), precision="bfloat16"), make(tiny_model())
    for step in range(3):
        rollouts = half.sample([Request(half.encode("hi"), 6, seed=seed) for seed in range(8)])
        assert (len(captured), captured[0].replays) == (1, 4 + 5 * step)
        for rollout, expected in zip(rollouts, exact.read(rollouts), strict=True):
            assert rollout.logprobs == pytest.approx(expected, abs=0.15)
        for weight in [*half.trainable.values(), *exact.trainable.values()]:
            weight.data *= -1


def test_a_gpus_cache_may_take_all_that_is_free_but_working_space(monkeypatch):
    held = {"reserved": 50, "allocated": 20, "inactive_split": 2}  # 28 GB can be released
    stats = {f"{kind}_bytes.all.current": size * 10**9 for kind, size in held.items()}
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda device: stats)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (29 * 10**9, 80 * 10**9))
    card = Hardware(torch.device("cuda"), torch.bfloat16, 4096, cache_bytes=80 * 10**9)
    assert card.cache_room() == (29 + 28 - 8) * 10**9
    assert replace(card, cache_bytes=10**9).cache_room() == 10**9


@pytest.mark.parametrize(("free_gb", "releases"), [(7, 0), (1, 1)])
def test_idle_memory_is_released_for_a_capture_only_if_little_is_free(
    free_gb, releases, monkeypatch
):
    calls = []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_gb * 10**9, 80 * 10**9))
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: calls.append(1))
    free_for_driver(torch.device("cuda"))
    assert len(calls) == releases


def test_graphs_are_dropped_when_a_weight_moves(captured):
    policy, requests = tiny_policy(), [Request((5, 6), 6, seed=seed) for seed in range(8)]
    reference = policy.frozen()
    for weight in policy.trainable.values():
        weight.data *= 1.5
    for model in (policy, reference, policy):
        rollouts = model.sample(requests)
        assert_close([[*r.logprobs] for r in rollouts], model.read(rollouts), atol=1e-4, rtol=0)
    assert len(captured) == 3


def test_a_long_batch_takes_few_shapes(captured):
    policy, plain = tiny_policy(lora={"rank": 2}), tiny_policy(fast=False)
    requests = [Request(policy.encode("x" * (n % 3)), 5 * n, 0.5, n) for n in range(1, 33)]
    rollouts = policy.sample(requests)
    assert [r.token_ids for r in rollouts] == [r.token_ids for r in plain.sample(requests)]
    steps = max(rollout.length for rollout in rollouts)
    assert steps > 128
    assert len(captured) < steps / 7
    assert sum(graph.replays for graph in captured) > 0.85 * steps


def test_a_failed_capture_is_reported_once_and_sampling_goes_on(captured, monkeypatch, caplog):
    def refuse(*given):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs, "capture", refuse)
    assert_samples_as_the_plain_path(shaken("llama"))
    assert caplog.text.count("without CUDA graphs") == 1


def compiling_by(backend, monkeypatch):
    as_on_a_gpu(monkeypatch)
    torch.compiler.reset()
    real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, dynamic, options: real(f, dynamic=dynamic, backend=backend)
    )
    monkeypatch.setattr(fusion, "compiled", functools.cache(fusion.Compiled))
    monkeypatch.setattr(Hardware, "has_graphs", True)
    monkeypatch.setattr(graphs.Graphs, "run", lambda self, step, inputs: step(inputs))


def test_small_operations_compile_once_for_all_layers_and_steps(monkeypatch):
    compiling_by(counter := CompileCounter(), monkeypatch)
    policy = with_random_adapter(shaken("llama", num_hidden_layers=5))
    frames = []
    for rows in (5, 7):
        rollouts = policy.sample([Request((5, 6), 4, seed=seed) for seed in range(rows)])
        assert_close([[*r.logprobs] for r in rollouts], policy.read(rollouts), atol=1e-4, rtol=0)
        frames.append(counter.frame_count)
    assert 3 <= frames[0] == frames[1] <= 4  # the norm, the rotary positions and the gating


def test_an_mlp_that_does_more_than_gate_is_left_alone():
    mlp = tiny_model().model.layers[0].mlp

    class Clamped(type(mlp)):
        def forward(self, x):
            return super().forward(x.clamp(max=7))

    assert is_gated_mlp(mlp)
    assert not is_gated_mlp(Clamped(mlp.config))


def test_without_a_compiler_small_operations_run_as_usual(monkeypatch, caplog):
    def refuse(graph, inputs):
        raise RuntimeError("cannot find Triton")

    compiling_by(refuse, monkeypatch)
    assert_samples_as_the_plain_path(shaken("llama"))
    assert caplog.text.count("unfused") == 3
