"""Models that see and hear agree with plain transformers, and keep their images apart."""

import functools

import pytest
import torch
from torch.testing import assert_close

from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.media_tokens import spans_of
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Call
from rewardsmith.core.resolver import open_model
from rewardsmith.core.sampling import Continuation, Request
from rewardsmith.models.backends.cpu.backend import CpuBackend
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import towers_of
from rewardsmith.models.loading import model_source
from rewardsmith.models.processor import placeholders_of
from rewardsmith.models.settings import ModelSettings
from tests.tiny import tiny_policy
from tests.tiny_media import (
    CONFIGS,
    RATE,
    asking,
    picture,
    save_tiny_media_model,
    tiny_media_model,
    tiny_media_policy,
    tiny_processor,
    tone,
)

CLOSE = {"atol": 2e-4, "rtol": 2e-3}
CAT, DOG, WIDE = picture(0), picture(1), picture(2, (32, 16))
LOW, HIGH, LONG = tone(300), tone(900), tone(500, 0.4)
processor_of = functools.cache(tiny_processor)


def mixed_prompts(family):
    """None, one and several. The second and third have the same ids."""
    one, other, larger = (LOW, HIGH, LONG) if family == "qwen2_audio" else (CAT, DOG, WIDE)
    several = [larger, "or", LOW if family == "gemma4" else other, one]
    rows = [
        ["what is 1+1?"],
        ["see", one, "what?"],
        ["see", other, "what?"],
        ["see", *several, "?"],
    ]
    return [asking(*parts) for parts in rows]


def by_transformers(model, family, prompt, tokens):
    """Log-probs by the processor's own template and the model's own forward."""
    processor, media = processor_of(family), media_in(prompt)
    content = [p if isinstance(p, dict) else {"type": p.kind} for p in prompt[0]["content"]]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    given = {"images": [m.image() for m in media if m.kind == "image"]}
    given["audio"] = [m.audio(RATE) for m in media if m.kind == "audio"]
    given = {name: value for name, value in given.items() if value}
    inputs = processor(text=text, **given, add_special_tokens=False, return_tensors="pt")
    prompt_ids, added = inputs["input_ids"][0].tolist(), torch.tensor([tokens])
    rest = {"input_ids": added, "attention_mask": torch.ones_like(added)}
    for name in ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids"):
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], rest.get(name, 0 * added)], 1)
    logits = model(**inputs).logits[0, len(prompt_ids) - 1 : -1].clone()
    for kind in ("image", "video", "audio"):
        if token := getattr(model.config, f"{kind}_token_id", None):
            logits[:, token] = -torch.inf
    return prompt_ids, logits.log_softmax(-1).gather(1, added.T)[:, 0]


def sample(policy, prompts, each=2):
    ids = [policy.encode(prompt) for prompt in prompts]
    return policy.sample([Request(p, 5, seed=seed) for p in ids for seed in range(each)])


def gradients(model):
    found = {name: w.grad for name, w in model.named_parameters() if w.grad is not None}
    model.zero_grad()
    return {name: gradient for name, gradient in found.items() if gradient.any()}


@pytest.mark.parametrize("family", CONFIGS)
def test_both_paths_agree_with_transformers_on_none_one_and_several(family):
    prompts, model = mixed_prompts(family), tiny_media_model(family)
    fast, plain = (tiny_media_policy(family, fast=f, train_towers=True) for f in (True, False))
    assert isinstance(fast._backend, CpuBackend)
    with fast.fixed_weights():  # so the gradient comes off the tape
        rollouts = sample(fast, prompts)
        fast.backpropagate(rollouts, 1.0, torch.sum)
    taped = gradients(fast.model)
    assert [r.token_ids for r in sample(plain, prompts)] == [r.token_ids for r in rollouts]
    read = [policy.read(rollouts) for policy in (fast, plain)]
    for row, rollout in enumerate(rollouts):
        ids, expected = by_transformers(model, family, prompts[row // 2], rollout.token_ids)
        expected.sum().backward()
        assert ids == [*map(int, rollout.prompt_ids)]
        for found in (rollout.logprobs, read[0][row], read[1][row]):
            assert_close(torch.tensor(found), expected.detach(), **CLOSE)
    assert abs(rollouts[2].logprobs[0] - rollouts[4].logprobs[0]) > 1e-3, "the media matters"
    expected = gradients(model)
    assert any(name.startswith(tuple(towers_of(model))) for name in expected)
    for policy in (fast, plain):
        policy.backpropagate(rollouts, 1.0, torch.sum)
    for found in (taped, gradients(fast.model), gradients(plain.model)):
        for name, gradient in expected.items():
            assert (found.get(name, 0) - gradient).norm() <= 2e-3 * gradient.norm() + 1e-4, name
    sequences = [rollout.prompt_ids for rollout in rollouts[::2]]
    with torch.no_grad():
        assert_close(fast.hidden(sequences), plain.hidden(sequences), **CLOSE)


def spent(policy, work, counter="computed"):
    before = policy.usage[counter]
    work()
    return policy.usage[counter] - before


def first_logprobs(policy, *images):
    """Of each one's likeliest token, with the work that the sampler does."""
    requests = [Request(policy.encode(asking(image, "what?")), 3, 0) for image in images]
    return [rollout.logprobs[0] for rollout in policy.sample(requests)]


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_5"])
def test_two_images_of_one_size_never_share_state(family):
    policy = tiny_media_policy(family)
    alone = {image: first_logprobs(tiny_media_policy(family), image)[0] for image in (CAT, DOG)}
    assert abs(alone[CAT] - alone[DOG]) > 1e-3
    with policy.prefix_cache():
        for images in ([CAT], [DOG], [DOG, CAT, CAT]):
            expected = [alone[image] for image in images]
            assert first_logprobs(policy, *images) == pytest.approx(expected, abs=1e-5)
    with policy.fixed_weights():
        [rollout] = sample(policy, [asking(CAT, "what?")], each=1)
        swapped = policy.written(policy.encode(asking(DOG, "what?")), rollout.token_ids)
        assert [*map(int, swapped.prompt_ids)] == [*map(int, rollout.prompt_ids)]
        assert not spent(policy, lambda: policy.backpropagate([rollout], 1.0, torch.sum)), "taped"
        _, found = policy.backpropagate([swapped], 1.0, torch.sum)
    assert_close(found[0], torch.tensor(tiny_media_policy(family).read([swapped])[0]), **CLOSE)


def test_a_frozen_tower_runs_once_for_an_image_and_a_prompt_once_for_a_group():
    policy, calls = tiny_media_policy(), []
    policy.model.model.vision_model.register_forward_hook(lambda *given: calls.append(1))
    reference = policy.frozen(is_reference=True)
    for _ in range(2):
        with policy.fixed_weights():
            rollouts = sample(policy, [asking(CAT, "what?"), asking("and", CAT, DOG)], each=4)
            reference.read(rollouts)
            policy.backpropagate(rollouts, 1.0, torch.sum)
    assert len(calls) == policy.usage["encoded"] == 2
    assert not any(name.startswith(tuple(towers_of(policy.model))) for name in policy.trainable)
    ids = policy.encode(asking(CAT, "what?"))
    group = [Request(ids, 1, seed=seed) for seed in range(8)]
    assert spent(policy, lambda: policy.sample(group)) == len(ids)


def test_kept_features_stay_within_their_share_of_the_cache():
    policy = tiny_media_policy(cache_gb=4 * 2.5 * 512 / 2**30)  # an image's take 512 bytes

    def encodings(*seeds):
        return spent(policy, lambda: [first_logprobs(policy, picture(s)) for s in seeds], "encoded")

    assert (encodings(0, 1, 0, 1), encodings(2, 1), encodings(0)) == (2, 1, 1)


@pytest.mark.parametrize("lora", [0, 2])
@pytest.mark.parametrize(
    ("family", "projector"), [("smolvlm", "connector"), ("qwen3_vl", "merger")]
)
def test_a_tower_that_trains_is_run_afresh_and_a_frozen_copy_keeps_its_own(family, projector, lora):
    policy = tiny_media_policy(family, train_towers="projector", lora={"rank": lora})
    of_towers = [name for name in policy.trainable if "vis" in name or projector in name]
    assert of_towers and all(projector in name for name in of_towers)
    [before], reference = first_logprobs(policy, CAT), policy.frozen()
    for name in of_towers:
        policy.trainable[name].data += 0.3 * torch.randn_like(policy.trainable[name])
    assert first_logprobs(policy, CAT) != pytest.approx([before], abs=1e-3)
    assert first_logprobs(reference, CAT) == pytest.approx([before], abs=1e-5)


@pytest.mark.parametrize("fast", [True, False])
def test_a_placeholder_is_never_sampled_and_has_no_probability(fast):
    model = tiny_media_model()
    placeholder, ids = model.config.image_token_id, (0, 20, 21)
    with torch.no_grad():
        state = model.model(input_ids=torch.tensor([ids])).last_hidden_state[0, -1]
        model.lm_head.weight[placeholder] = state
        assert model(torch.tensor([ids])).logits[0, -1].softmax(-1)[placeholder] > 0.99
    policy = tiny_media_policy(model=model, fast=fast)
    rollouts = policy.sample([Request(ids, 1, seed=seed) for seed in range(8)])
    assert all(rollout.token_ids != (placeholder,) for rollout in rollouts)
    every = [Continuation(ids, (token,)) for token in range(len(model.lm_head.weight))]
    for readings in (["logprob"], ["logprob", "entropy"]):  # which take different heads
        found = policy.readings(every, 1.0, readings)[..., 0]
        assert found.isfinite().all() and found[0, placeholder].exp() == 0
        assert found[0].exp().sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl", "gemma4"])
def test_in_bf16_under_an_adapter_an_image_within_a_response_is_read_as_given(family):
    exact, half = (
        tiny_media_policy(family),
        tiny_media_policy(family, precision="bfloat16", lora={"rank": 2}),
    )
    ids = exact.encode(asking("see", CAT))
    [expected], [found] = (
        policy.read([Continuation(ids[:2], ids[2:])]) for policy in (exact, half)
    )
    [span] = spans_of(ids[2:])
    assert not any(expected[span.start : span.stop]) and all(expected[span.stop :])
    assert found == pytest.approx(expected, abs=0.3)


def test_an_image_is_never_cut():
    policy = tiny_media_policy(model=tiny_media_model(max_position_embeddings=16))
    with pytest.raises(InputError, match=r"no room.*model\.image_size"):
        policy.encode(asking(CAT, DOG))
    turns = [
        {"role": "assistant", "content": "a"},
        *asking(CAT),
        {"role": "assistant", "content": "b"},
    ]
    kept = policy.replied("q", turns)
    assert len(kept.prompt_ids + kept.token_ids) == 13 and not spans_of(kept.token_ids)
    cut = policy.encode(asking(CAT))[:7]
    with pytest.raises(InputError, match="only a part of the tokens"):
        policy.read([Continuation(cut, (5,))])


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5", "gemma3"])
def test_positions_and_attention_hold_through_any_split(family, monkeypatch):
    """Rows look ahead as on a GPU, are preempted, and go one at a time."""
    long = "see these and then say which"  # which a recurrent model computes apart
    prompts = [*mixed_prompts(family), *(asking(long, WIDE, "or", each) for each in (CAT, DOG))]
    expected = sample(tiny_media_policy(family, fast=False), prompts)
    monkeypatch.setattr(Hardware, "steps_per_sync", 3)
    for block, settings in (
        (16, {"micro_batch_tokens": 8}),
        (1, {"fused": False, "cache_gb": 1e-6}),
    ):
        monkeypatch.setattr(Hardware, "block_size", block)
        policy = tiny_media_policy(family, **settings)
        with policy.prefix_cache():
            runs = [[r.logprobs for r in sample(policy, prompts)] for _ in range(2)]
            runs.append(policy.read(expected))
        for found in (*runs, policy.read(expected)):
            for logprobs, rollout in zip(found, expected, strict=True):
                assert logprobs == pytest.approx(rollout.logprobs, abs=2e-4)


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma3"])
def test_an_image_of_which_the_cache_has_lost_half_is_finished_rightly(family):
    policy = tiny_media_policy(family)
    ids = policy.encode(asking("a" * (8 if family == "gemma3" else 10), CAT, "what?"))
    assert spans_of(ids)[0].start == 14  # two placeholders lie in the first block
    [expected] = policy.read(written := [Continuation(ids, (5, 6))])
    with policy.prefix_cache():
        policy.read(written)
        policy._backend.runner.cache.blocks._root.children[0].children.clear()
        assert spent(policy, lambda: written.append(policy.read(written))) == len(ids) + 1 - 16
    assert written[-1][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "side", "count", "size"),
    [("smolvlm", 8, 1, (8, 4)), ("smolvlm", 32, 12, (32, 16)), ("qwen3_vl", 36, 8, (32, 16))],
)
def test_image_size_bounds_what_the_model_sees(family, side, count, size):
    policy = tiny_media_policy(family, image_size=side)
    ids = policy.encode(asking(picture(0, (200, 100))))
    [span] = spans_of(ids)
    assert (span.token.count, span.token.size) == (count, size)
    [found] = policy.read(written := [Continuation(ids, (5,))])
    plain = tiny_media_policy(family, image_size=side, fast=False)
    assert found == pytest.approx(plain.read(written)[0], abs=2e-4)
    with pytest.raises(InputError, match="made for another model"):
        tiny_media_policy(family).read(written)


def test_frames_are_images_and_sound_is_resampled():
    seer, hearer = tiny_media_policy(), tiny_media_policy("qwen2_audio")
    assert seer.codec.shown(seer.encode(asking(CAT))).count("<image>×4<") == 1
    assert seer.encode(asking(Media("frames", [CAT, DOG]))) == seer.encode(asking(CAT, DOG))
    same, faster, other = first_logprobs(hearer, LOW, tone(300, rate=44100), HIGH)
    assert abs(same - faster) < 0.1 * abs(same - other)


def test_what_a_model_cannot_take_is_refused():
    seer, hearer = tiny_media_policy(), tiny_media_policy("qwen2_audio")
    written = [Continuation(seer.encode(asking(CAT)), (5,))]
    for message, call in {
        r"not text \(image\)": lambda: tiny_policy().encode(asking(CAT)),
        "reads only text": lambda: tiny_policy().read(written),
        "but the model reads": lambda: tiny_policy(fast=False).read(written),
        "has audio, but the model takes only text and image": lambda: seer.encode(asking(LOW)),
        "hears only 1 at a time": lambda: hearer.encode(asking(tone(300, 1.5))),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "gemma3"])
def test_a_placeholder_that_is_typed_or_spelled_out_is_only_text(family):
    policy, typed = tiny_media_policy(family), "<image><|image_pad|><|video_pad|><img><boi>"
    placeholders = placeholders_of(policy.model.config)
    pictured = policy.encode(asking(CAT, typed))
    [span] = spans_of(pictured)
    assert sum(int(token) in placeholders for token in pictured) == span.token.count
    assert placeholders.isdisjoint((*policy.encode(typed), *policy.encode_text(typed)))


def test_a_model_that_takes_media_in_an_unknown_way_is_not_spliced():
    policy = tiny_media_policy()
    merge = policy.model.model.inputs_merger
    policy.model.model.inputs_merger = lambda **given: 2 * merge(**given)
    with pytest.raises(InputError, match=r"set model\.fast=false"):
        first_logprobs(policy, CAT)


@pytest.mark.parametrize("template", ["own", "text for tools", "no tools"])
def test_a_tools_picture_is_shown_whatever_the_template_makes_of_outputs(template):
    processor = tiny_processor()
    rule = {
        "own": "true",
        "text for tools": "m.role != 'tool' or part.type == 'text'",
        "no tools": "m.role != 'tool'",
    }[template]
    processor.chat_template = processor.chat_template.replace(
        "in m.content", f"in m.content if {rule}"
    )
    settings = ModelSettings(name="tiny", device="cpu")
    codec = model_source(settings, tiny_media_model(), processor).codec
    output = {"role": "tool", "content": asking("seen", CAT)[0]["content"]}
    _, ids = codec.between([Call("zoom", id="call00000")], [output])
    [span] = spans_of(ids)
    speaker = codec.decode(ids[: span.start]).rpartition(":")[0][-1]
    assert "seen" in codec.decode(ids) and span.token.media == CAT
    assert speaker == ("t" if template == "own" else "u")


@pytest.mark.parametrize("family", CONFIGS)
def test_a_saved_model_opens_with_the_processor_that_it_had(family, tmp_path):
    base = save_tiny_media_model(tmp_path / "base", family)
    policy, prompt = open_model(str(base), image_size=32), mixed_prompts(family)[-1]
    policy.save(tmp_path / "saved")
    again = open_model(str(tmp_path / "saved"))
    assert again.codec.settings.image_size is None, "so the processor's own files must tell"
    [first], [second] = (sample(each, [prompt], each=1) for each in (policy, again))
    assert first.prompt_ids == second.prompt_ids and first.logprobs == second.logprobs
