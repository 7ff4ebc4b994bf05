"""Models with recurrent layers compute a prompt once, and fork its state."""

import pytest
import torch
from torch.testing import assert_close

from rewardsmith.core.sampling import Continuation, Request
from rewardsmith.models.backends.packed.mixers import DeltaRule
from rewardsmith.models.hardware import Hardware
from tests.models.test_cost import tokens_read
from tests.models.test_paths import gradient, requests_for, transformers_logprobs
from tests.models.test_prefix_cache import assert_cache_equals_the_plain_path
from tests.tiny import ARCHITECTURES, tiny_model, tiny_policy

HYBRIDS = ["qwen3_5", "qwen3_5_moe", "qwen3_next", "qwen4", "granitemoehybrid", "lfm2"]
KINDS = ["qwen3_5", "granitemoehybrid", "lfm2"]  # the delta rule, Mamba-2, and a convolution alone
# Without `fused`, a CPU makes the calls that a GPU makes.
both_backends = pytest.mark.parametrize("fused", [True, False], ids=["cpu", "packed"])

STEM = tuple(range(4, 30))
# Forks within a convolution's reach of each other and of the start, branches of one token and of
# more than a scan's chunk, a sequence that is a prefix of another, and a second root.
TREE = [
    Continuation(sequence[:1], sequence[1:])
    for sequence in [
        STEM,
        STEM[:7],
        (*STEM[:5], 7, 7, 8, 9),
        (*STEM[:5], 7, 9, 4),
        (*STEM[:20], 5, 5),
        (STEM[0], *STEM * 3),
        (9, 4, 4, 5),
    ]
]


def remembering(architecture, **overrides):
    """As initialised, a state decays within a token or two, which would hide a wrong one."""
    model = tiny_model(architecture, **overrides)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data = torch.linspace(-5, 0, len(weight))
    return model


def fast_policy(model, caplog, **settings):
    policy = tiny_policy(model, **settings)
    assert "plain path" not in caplog.text
    return policy


def assert_same_gradient(found, expected, tolerance=1e-3):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name] - tensor).norm() <= tolerance * tensor.norm() + 1e-8, name


def assert_logprobs_of_transformers(policy, rollouts, tolerance=1e-4):
    with torch.no_grad():
        for rollout in rollouts:
            expected = transformers_logprobs(policy.model, rollout, 1.0)
            assert_close(torch.tensor(rollout.logprobs), expected, atol=tolerance, rtol=0)


@both_backends
@pytest.mark.parametrize("architecture", HYBRIDS)
def test_no_state_leaks_between_the_branches_of_a_tree(architecture, fused, caplog):
    model = remembering(architecture)
    policy = fast_policy(model, caplog, fused=fused)
    for row, found in zip(TREE, policy.read(TREE), strict=True):
        expected = transformers_logprobs(model, row, 1.0).detach()
        assert_close(torch.tensor(found), expected, atol=1e-4, rtol=0)
    assert_same_gradient(gradient(policy, TREE), gradient(tiny_policy(model, fast=False), TREE))


@both_backends
@pytest.mark.parametrize("architecture", KINDS)
def test_gradient_checkpointing_forks_the_state_again(architecture, fused, caplog):
    model = remembering(architecture)
    policy = fast_policy(model, caplog, fused=fused, gradient_checkpointing=True)
    assert_same_gradient(gradient(policy, TREE), gradient(tiny_policy(model, fast=False), TREE))


def test_rounding_does_not_add_up_along_a_long_response(caplog):
    model = tiny_model("qwen3_5")
    tokens = torch.randint(4, 40, (1500,), generator=torch.Generator().manual_seed(0)).tolist()
    rows = [Continuation((5,), tuple(tokens))]
    expected = gradient(tiny_policy(model, fast=False), rows)
    assert_same_gradient(gradient(fast_policy(model, caplog), rows), expected)


@both_backends
@pytest.mark.parametrize("architecture", HYBRIDS)
def test_sampling_gives_the_logprobs_of_transformers(architecture, fused, caplog):
    policy = fast_policy(remembering(architecture), caplog, fused=fused)
    rollouts = policy.sample(requests_for(policy, limit=12))
    assert len({rollout.length for rollout in rollouts}) > 2, "rows must end unevenly"
    assert_logprobs_of_transformers(policy, rollouts)


@pytest.mark.parametrize("settings", [{}, {"lora": {}}], ids=["full", "lora"])
@pytest.mark.parametrize("architecture", HYBRIDS)
def test_a_step_has_the_gradient_of_the_plain_path(architecture, settings, caplog):
    policy = fast_policy(remembering(architecture), caplog, **settings)
    plain = tiny_policy(remembering(architecture), fast=False, **settings)
    for name, weight in policy.trainable.items():
        if "lora_B" in name:
            weight.data.normal_(std=0.05)
    plain.model.load_state_dict(policy.model.state_dict())
    with policy.fixed_weights():
        rollouts = policy.sample(requests_for(policy, samples=2, limit=8))
        found = gradient(policy, rollouts)
    assert_logprobs_of_transformers(plain, rollouts)
    assert_same_gradient(found, gradient(plain, rollouts))


@both_backends
@pytest.mark.parametrize("architecture", KINDS)
def test_bf16_stays_near_float32(architecture, fused, caplog):
    model = remembering(architecture)
    policy = fast_policy(model, caplog, fused=fused, precision="bfloat16")
    rollouts = policy.sample(requests_for(policy, samples=2, limit=8))
    _, trained = policy.backpropagate(rollouts, 1.0, torch.sum)
    expected = torch.cat([transformers_logprobs(model, r, 1.0).detach() for r in rollouts])
    sampled = torch.tensor([logprob for r in rollouts for logprob in r.logprobs])
    trained = torch.cat([row[: r.length] for row, r in zip(trained, rollouts, strict=True)])
    assert (sampled - expected).abs().mean() < 0.05
    assert (trained - expected).abs().mean() < 0.05


@pytest.mark.parametrize("architecture", KINDS)
def test_a_prompt_is_computed_once(architecture):
    policy = tiny_policy(tiny_model(architecture))
    counts = tokens_read(policy)
    policy.sample([Request(STEM, 1)])  # which may probe the model
    counts.clear()
    rollouts = policy.sample([Request(STEM, 4, seed=seed) for seed in range(8)])
    written = {r.token_ids[:end] for r in rollouts for end in range(1, r.length)}
    assert counts[0] == len(STEM)
    assert sum(counts[1:]) <= 8 * 3
    counts.clear()
    policy.backpropagate(rollouts, 1.0, torch.sum)
    assert counts == [len(STEM) + len(written)]


def test_branches_are_scanned_in_batches(monkeypatch):
    policy, shapes, run = tiny_policy(tiny_model("qwen3_5"), fused=False), [], DeltaRule.run

    def watched(self, inputs, states):
        shapes.append(tuple(inputs[0].shape[:2]))
        return run(self, inputs, states)

    monkeypatch.setattr(DeltaRule, "run", watched)
    policy.read([Continuation(STEM[p:], (5 + s,) * (2 + s)) for p in (0, 1) for s in range(8)])
    assert shapes == [(2, len(STEM)), (16, 8)] * 2


@pytest.mark.parametrize("architecture", KINDS)
def test_the_prefix_cache_equals_the_plain_path_even_when_it_overflows(architecture):
    assert_cache_equals_the_plain_path(remembering(architecture), small_cache_gb=5e-5)


@pytest.mark.parametrize("steps", [1, 8], ids=["step by step", "looking ahead"])
def test_a_turn_resumes_from_the_state_that_the_last_one_left(steps, monkeypatch):
    monkeypatch.setattr(Hardware, "steps_per_sync", steps)
    policy = tiny_policy(remembering("qwen3_5"))
    requests = [Request(STEM, 12, seed=seed) for seed in range(16)]
    with policy.prefix_cache():
        first = policy.sample(requests)
        assert {rollout.stop_reason for rollout in first} == {"end", "length"}
        counts = tokens_read(policy)
        policy.read(first)
        policy.sample([Request(STEM, 1)])
        assert counts == []
        prompts = {(*STEM, *rollout.token_ids, 5, 6) for rollout in first}
        second = policy.sample([Request(prompt, 3) for prompt in prompts])
        assert counts[0] == 3 * len(prompts)
    assert_logprobs_of_transformers(policy, second)


def test_a_state_that_ran_past_a_stop_text_is_not_resumed(monkeypatch):
    monkeypatch.setattr(Hardware, "steps_per_sync", 8)
    policy = tiny_policy(remembering("qwen3_5"))
    requests = [Request(STEM, 12, seed=seed, stop=tuple("abcdefgh")) for seed in range(8)]
    with policy.prefix_cache():
        first = policy.sample(requests)
        assert "stop" in {rollout.stop_reason for rollout in first}
        second = policy.sample([Request((*STEM, *r.token_ids, 5), 3) for r in first])
    assert_logprobs_of_transformers(policy, second)


def test_a_prefix_that_prompts_share_is_computed_once():
    policy, system = tiny_policy(remembering("qwen3_5")), STEM * 2
    questions = [(5, 6, 7), (5, 6, 8), (9, 4), (10,)]
    with policy.prefix_cache():
        policy.sample([Request((9,), 1)] * len(questions))
        counts = tokens_read(policy)
        rollouts = policy.sample([Request(system + question, 1) for question in questions])
        assert counts == [len(system), sum(map(len, questions))]
    assert_logprobs_of_transformers(policy, rollouts)


def test_states_count_against_the_cache_and_rows_take_turns():
    policy = tiny_policy(remembering("qwen3_5"), cache_gb=1.2e-4)
    with policy.prefix_cache():
        rollouts = policy.sample(requests_for(policy, limit=12))
        cache = policy._backend.runner.cache
    assert 1 < cache.seats < len(rollouts)
    held = sum(table[1:].nbytes for table in cache.states.values())
    assert held + sum(c.nbytes for c in cache.columns.values()) <= policy.hardware.cache_bytes
    assert_logprobs_of_transformers(policy, rollouts)


def test_a_scan_that_cannot_be_forked_takes_the_plain_path_however_faint(caplog, monkeypatch):
    jamba = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 4}
    monkeypatch.setitem(ARCHITECTURES, "jamba", ARCHITECTURES["qwen3"] | jamba)
    model = tiny_model("jamba")
    model.model.layers[0].mamba.out_proj.weight.data *= 1e-5
    tiny_policy(model)
    assert "recurrent state" in caplog.text
