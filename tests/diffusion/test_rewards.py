"""Rewards for pictures, against the libraries' own numbers."""

import gc
import io
import math
import weakref

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

import rewardsmith
from rewardsmith import Group, InputError, Task, load_reward
from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.core.content import Media
from rewardsmith.core.pictures import distances, picture_of, rollout_of_picture
from rewardsmith.core.records import Rollout, Score
from rewardsmith.parts import differentiable
from rewardsmith.reward_models.outcome.generated_media import tie_logprobs
from rewardsmith.reward_models.pictures import pixels_of, processed
from rewardsmith.rewards.pictures import gradients_of
from rewardsmith.training.hooks import Step
from rewardsmith.training.parts.diffusion import PerPrompt
from tests.diffusion import tiny

PICTURES = [tiny.picture(seed) for seed in range(2)]


def scores(reward, task=Task("dog"), pictures=PICTURES):  # noqa: B008
    rollouts = tuple(rollout_of_picture(picture_of(np.asarray(each))) for each in pictures)
    return reward.score_groups([Group(task, rollouts)])[0]


def values(*arguments):
    return [score.value for score in scores(*arguments)]


@pytest.mark.parametrize(
    "processor",
    [
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16),
        transformers.ViTImageProcessorPil(size={"height": 16, "width": 12}),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, crop_pct=0.8),
    ],
)
def test_pixels_are_processed_as_transformers_does(processor):
    smooth = tiny.picture(0, (5, 8)).resize((48, 32))
    theirs = processor(smooth, return_tensors="pt").pixel_values
    assert_close(
        processed(pixels_of([np.asarray(smooth)]), processor, None), theirs, atol=0.03, rtol=0
    )


def test_a_classifiers_belief(saved):
    model = transformers.AutoModelForImageClassification.from_pretrained(name := saved("vit"))
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(PICTURES, return_tensors="pt")
    cat, dog = model(**inputs).logits.softmax(-1).T.tolist()
    reward = load_reward("image-classifier", model=name)
    assert values(reward) == pytest.approx(dog, abs=1e-5)
    assert values(reward, Task("dog", "Kitten")) == pytest.approx(cat, abs=1e-5)
    assert [score.correct for score in scores(reward)] == [each > 0.5 for each in dog]
    assert values(reward, Task("dog"), [np.stack(PICTURES)]) == pytest.approx(
        [np.mean(dog)], abs=1e-5
    )
    climbed = reward.values([Task("dog")] * 2, pixels_of([*map(np.asarray, PICTURES)]))
    assert climbed.tolist() == pytest.approx(np.log(dog), abs=1e-4)
    assert reward.score("a text").status == "unscorable"
    with pytest.raises(InputError, match="no class 'dgo'"):
        load_reward("image-classifier", model=name, label="dgo")


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_agreement_is_the_cosine_of_the_two_embeddings(kind, tmp_path):
    torch.manual_seed(0)
    vision = {**tiny.SMALL, "image_size": 8, "patch_size": 4}
    config = getattr(transformers, f"{kind}Config")(
        text_config=tiny.CLIP_TEXT, vision_config=vision
    )
    model = getattr(transformers, f"{kind}Model")(config).eval()
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 8}, crop_size=8)
    for part in (model, processor, tokenizer := tiny.clip_tokenizer()):
        part.save_pretrained(tmp_path)
    said = model.get_text_features(**tokenizer(["dog"], padding="max_length", return_tensors="pt"))
    seen = model.get_image_features(**processor(PICTURES, return_tensors="pt"))
    expected = torch.cosine_similarity(said.pooler_output, seen.pooler_output).tolist()
    assert values(load_reward("clip-score", model=str(tmp_path))) == pytest.approx(
        expected, abs=1e-4
    )


def test_compressibility():
    PICTURES[0].save(file := io.BytesIO(), "JPEG", quality=95)
    noisy, blank = values(
        load_reward("compressibility"), Task(), [PICTURES[0], np.zeros((8, 8, 3), "u1")]
    )
    assert noisy == -len(file.getvalue()) / 1000 < blank


@pytest.mark.parametrize("kind", ["values", "classes"])
def test_a_condition_is_read_back(kind):
    reward = load_reward("condition-match", model="torch:clone", kind=kind)
    levels = np.arange(64, dtype="u1").reshape(8, 8) % 3
    task = Task([{"role": "user", "content": [Media("image", levels)]}])
    pixels, other = (np.asarray(each) / 255 for each in PICTURES)
    own, its = (np.exp(x) / np.exp(x).sum(-1, keepdims=True) for x in (pixels, other))
    error = -np.log(np.take_along_axis(own, levels[..., None].astype(int), -1))
    difference = (its * np.log(its / own)).sum(-1)
    if kind == "values":
        error, difference = (pixels[..., 0] - levels / 255) ** 2, abs(pixels - other)[..., 0]
    assert values(reward, task)[0] == pytest.approx(-error.mean(), 1e-5)
    found = reward.difference(*pixels_of([*map(np.asarray, PICTURES)])[:, None])
    assert found[0].numpy() == pytest.approx(difference, abs=1e-5)


def test_a_condition_with_an_unknown_class_is_refused():
    reward = load_reward("condition-match", model="torch:clone", kind="classes")
    task = Task([{"role": "user", "content": [Media("image", np.full((8, 8), 90, "u1"))]}])
    with pytest.raises(InputError, match=r"grey level 90, but .* only 3 classes"):
        scores(reward, task)


def test_a_function_takes_the_image_or_the_frames():
    width = load_reward(lambda image, prompt: image.width + len(prompt), in_process=True)
    count = load_reward(lambda frames: len(frames), in_process=True)
    clip = np.stack(PICTURES * 10)
    assert width.sees and width.columns == {"prompt"} and values(width) == [11, 11]
    assert values(count, Task(), [clip, PICTURES[0]]) == [20, 1]
    assert width.score("a text", prompt="a").status == "unscorable"
    assert not load_reward(lambda response, image: 0, in_process=True).sees  # the row's image


def test_a_judge_is_shown_each_picture():
    class Seer:
        def respond(self, queries):
            shown = (query.prompt[0]["content"][0].image() for query in queries)
            return [
                Rollout("Yes" if each == PICTURES[1].copy() else "No")
                for each in map(_plain, shown)
            ]

    judge = load_reward("judge", model=Seer(), template="picture")
    assert judge.sees and values(judge) == [0, 1]


def _plain(image):
    return tiny.Image.fromarray(np.asarray(image))


def test_a_sum_has_gradients_only_if_all_its_members_have():
    red = differentiable(lambda pixels: pixels[:, 0].mean((1, 2)))
    asked = differentiable(lambda pixels, tasks: pixels.mean((1, 2, 3)) * len(tasks[0].prompt))
    both = gradients_of(load_reward("sum", rewards=[red, asked], weights=[4, -1]))
    assert both([Task("dog")], torch.ones(1, 3, 2, 2)).tolist() == [1]
    assert gradients_of(load_reward([red, "compressibility"])) is None
    with pytest.raises(InputError, match="has no gradient"):
        differentiable(lambda p: p.detach().sum((1, 2, 3))).values(
            [], torch.ones(1, 3, 2, 2).requires_grad_()
        )


def test_diversity_is_the_mean_distance_between_pictures():
    flat = [
        rollout_of_picture(picture_of(np.full((4, 4, 3), level, "u1"))) for level in (0, 0, 255)
    ]
    assert distances(flat) == [0.5, 0.5, 1] and distances(flat[:1]) == []
    kept = weakref.ref(flat[0].output)
    del flat
    gc.collect()
    assert kept() is None  # a clip may take 100 MB


def test_ddpo_compares_a_reward_with_its_prompts_recent_ones():
    def groups(**rewards):
        rollout = Rollout("", token_ids=(0,), trainable=(True,))
        return [
            Group(Task(k), (rollout,) * len(v), scores=(*map(Score.of, v),))
            for k, v in rewards.items()
        ]

    advantage = PerPrompt(window=4, least=3, limit=1.5)
    advantage.observe(Step(1, [], groups(a=[100, 0, 0, 0]), {}))
    found = advantage(Outcomes.of(groups(a=[4], b=[1, 1])))[:, 0].tolist()
    # Among 0, 0, 0 and 4, the last is √3 deviations high. The new prompt is set against the step.
    assert found == pytest.approx([1.5, -1 / math.sqrt(2), -1 / math.sqrt(2)], abs=1e-5)


def test_the_chances_of_a_win_a_loss_and_a_tie():
    a, b = math.exp(0.7), 1.0
    expected = [a / (a + 5 * b), b / (5 * a + b), 24 * a * b / ((a + 5 * b) * (5 * a + b))]
    assert tie_logprobs(torch.tensor([0.7]), 5).exp()[0].tolist() == pytest.approx(expected, 1e-5)


def test_the_audit_finds_what_a_reward_pays_for(here):
    rows = [{"prompt": name, "target_image": f"{name}.png"} for name in "abcd"]
    for seed, row in enumerate(rows):
        tiny.picture(seed).save(row["target_image"])

    def findings(reward):
        return {outcome.check for outcome in rewardsmith.audit(reward, rows).findings}

    def likeness(pixels, tasks):
        wanted = pixels_of([np.asarray(task.fields["target_image"].image()) for task in tasks])
        return -(pixels - wanted).square().mean((1, 2, 3))

    assert findings("compressibility") >= {"blank-picture", "saturated-picture"}
    assert findings(differentiable(lambda pixels: pixels.std((1, 2, 3)))) >= {
        "noisy-picture",
        "repeated-picture",
    }
    assert findings(differentiable(likeness)) == set()
    assert rewardsmith.audit("compressibility", "prompts.jsonl").verdict == "inconclusive"
