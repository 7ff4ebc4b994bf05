"""The outcome methods' formulas, against numbers worked out independently or by other code."""

import logging
import math
from statistics import correlation

import numpy as np
import pytest
import torch
from torch import tensor

from rewardsmith import Group, Rollout, Score, Task, load_reward
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.reward_models.outcome import losses
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.outcome.crome import TIE, Crome, neutral_pairs
from rewardsmith.reward_models.outcome.ebrm import climb
from rewardsmith.reward_models.outcome.familiarity import Drift, Familiarity, energy
from rewardsmith.reward_models.outcome.length import CausalMmd, Odin
from rewardsmith.reward_models.outcome.pairs import pair, pair_figures
from rewardsmith.reward_models.outcome.ssrm import pseudo_labelled
from rewardsmith.reward_models.passages import Encoding, Example, States
from rewardsmith.reward_models.result import calibration_error


def softplus(x):
    return math.log1p(math.exp(x))


def loss_of(method, features, lengths, targets, **weights):
    """A method's loss on pairs of two-number embeddings, with its heads' weights set."""
    method.heads = torch.nn.ModuleDict(method.make_heads(2))
    for name, weight in weights.items():
        method.heads[name].weight.data = tensor([weight])
    states = [
        [
            States(Encoding((), (0,) * n, 0, (), False), tensor(f), None)
            for f, n in zip(*both, strict=True)
        ]
        for both in zip(features, lengths, strict=True)
    ]
    return method.loss([Example((), target) for target in targets], states).item()


FEATURES = [[[2.0, 0.0], [1.0, 1.0]], [[0.0, 3.0], [-1.0, 0.0]]]
LENGTHS = [[9, 2], [7, 3]]


def test_bradley_terry_with_a_margin_and_centring():
    found = losses.bradley_terry(tensor([2.0, 0.0]), tensor([1.0, 1.0]), tensor([0.5, 0.0]), 0.1)
    assert found.item() == pytest.approx((softplus(-0.5) + softplus(1)) / 2 + 0.1 * (9 + 1) / 2)


def test_odin():
    quality, by_length, lengths = [2, 1, 0, -1], [2, 2, 3, -1], [9, 2, 7, 3]
    ranking = (softplus(-1) + softplus(-5)) / 2
    apart = abs(correlation(quality, lengths)) - correlation(by_length, lengths)
    method = Odin(centring=0, length_weight=2, orthogonality_weight=3)
    found = loss_of(method, FEATURES, LENGTHS, [0, 0], reward=[1.0, 0.0], length=[1.0, 1.0])
    assert found == pytest.approx(ranking + 2 * apart + 3 / math.sqrt(2), rel=1e-5)


def test_a_correlation_with_a_constant_is_zero_with_a_finite_gradient():
    rewards = tensor([1.0, 2.0], requires_grad=True)
    found = losses.correlation(rewards, tensor([5.0, 5.0]))
    found.backward()
    assert found.item() == 0 and rewards.grad.isfinite().all()


def test_the_causal_penalty():
    # The long responses earn 2 and 0, and the short ones 1 and -1.
    within, between = (1 + math.exp(-2)) / 2, (3 * math.exp(-0.5) + math.exp(-4.5)) / 4
    options = {"centring": 0, "bins": 2, "weight": 3, "bandwidth": 1}
    found = loss_of(CausalMmd(**options), FEATURES, LENGTHS, [0, 0], reward=[1.0, 0.0])
    assert found == pytest.approx(softplus(-1) + 3 * (2 * within - 2 * between), rel=1e-5)
    # All the chosen share one bin, and all the rejected another, so no two bins are compared.
    apart = CausalMmd(**options, conditional=True)
    found = loss_of(apart, FEATURES, LENGTHS, [0, 0], reward=[1.0, 0.0])
    assert found == pytest.approx(softplus(-1))


def test_crome_weighs_ties_and_moves_pairs_to_another_prompt():
    method = Crome(centring=0, tie_weight=3)
    found = loss_of(method, FEATURES, LENGTHS, [0.0, TIE], reward=[1.0, 0.0])
    assert found == pytest.approx((softplus(-1) + 3 * (softplus(-1) + softplus(1)) / 2) / 2)
    first, _ = neutral_pairs([pair("p", "a", "b"), pair("q", "c", "d")])
    assert first == Example(pair("q", "a", "b").passages, TIE)


def test_ssrm_keeps_confident_pairs_in_the_predicted_order():
    pairs = [pair("p", "a", "b"), pair("q", "c", "d"), pair("r", "e", "f")]
    assert pseudo_labelled(pairs, [0.9, 0.8, 0.1], 0.8) == [pairs[0], pair("r", "f", "e")]


def test_ebrm_corrects_for_the_noise_distribution():
    energies, offsets = tensor([[1.0, 0.5, -1.0]]), tensor([[0.1, 2.0, -3.0]])
    logits = energies - torch.distributions.Normal(0, 3.5).log_prob(offsets)
    expected = torch.nn.functional.cross_entropy(logits, tensor([0])) + 0.05 * 2.25 / 3
    found = losses.noise_contrastive(energies, offsets, 3.5, 0.05)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)


def test_ebrm_undoes_a_step_that_overshoots():
    # From 0 the slope is 6: a step of 0.5 lands lower, at 3, and one of 0.1 is taken.
    def hill(place):
        return -3 * (place - 1) ** 2

    found = [climb(hill, tensor([0.0]), steps, 0.5, 0.2).item() for steps in (1, 2, 50)]
    assert found == pytest.approx([0, 0.6, 1], abs=1e-4)


def test_mahalanobis_distance_and_energy():
    features = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    (familiarity := Familiarity(3)).fit(features)
    covariance, away = np.cov(features.T, bias=True), 2 - features.mean(0).numpy()
    expected = away @ np.linalg.solve(covariance + 0.1 * covariance.trace() / 3 * np.eye(3), away)
    assert familiarity.distance(torch.full([3], 2.0)).item() == pytest.approx(expected, rel=1e-4)
    assert energy(tensor([1.0, -2.0])).item() == pytest.approx(-math.log(math.e + math.exp(-2)))


def test_drift_warns_once_and_only_when_most_input_is_far(caplog):
    drift = Drift(energy_limit=1.0)
    with caplog.at_level(logging.WARNING):
        for distance in [0.5] * 9 + [2.0]:
            drift.watch([Score.of(0, parts={"distance": distance})] * 2)
        assert not caplog.records
        for _ in range(30):
            drift.watch([Score.of(-9, parts={"distance": 0.5})] * 2)
    assert len(caplog.records) == 1 and "energy" in caplog.text


def test_figures():
    forecasts = [(0.95, 1), (0.95, 0), (0.65, 1), (0.65, 1)]
    assert calibration_error(forecasts) == pytest.approx((0.9 + 0.7) / 4)
    pairs = [pair("p", "long", "a"), pair("q", "b", "long"), pair("r", "c", "long")]
    figures = pair_figures(pairs, [(1, 0), (0, 1), (0, 0)])
    assert figures["accuracy"].value == pytest.approx(0.5)
    assert figures["longer_wins"].value == pytest.approx(1 / 3)
    assert figures["brier"] == pytest.approx((0.26894**2 + 0.73106**2 + 0.25) / 3, rel=1e-4)


class Times(PointwiseReward):
    """The response as a number, times a factor."""

    columns = frozenset()

    def __init__(self, factor=1):
        self.factor = factor

    def judge(self, task, rollout):
        return Score.of(self.factor * float(rollout.text))


@pytest.mark.parametrize(("combine", "value"), [("mean", 2), ("worst", 1), ("uncertainty", 1.9)])
def test_an_ensemble_of_rewards(combine, value):
    reward = load_reward("ensemble", rewards=[Times(1), Times(3)], combine=combine)
    assert reward.score("1").value == pytest.approx(value)


def test_par_compares_with_the_references_of_a_column():
    reward = load_reward("par", inner=Times(), column="drafts")
    expected = (1 / (1 + math.exp(-2)) + 1 / (1 + math.exp(1))) / 2
    assert reward.score("2", drafts=["0", "3"]).value == pytest.approx(expected)
    assert reward.score("2", drafts="no number").status == "unscorable"


def test_par_asks_its_model_once_for_each_prompt():
    class Writer:
        asked = 0

        def respond(self, queries):
            self.asked += len(queries)
            return [Rollout("2") for _ in queries]

    reward = load_reward("par", inner=Times(), model=(writer := Writer()), references=3)
    groups = [Group(Task("p"), (Rollout("2"),))] * 2
    assert [reward.score_groups(groups)[1][0].value for _ in range(2)] == [0.5, 0.5]
    assert writer.asked == 3


def test_odin_and_the_causal_penalty_resist_a_planted_length_bias():
    """One feature is a noisy quality and the other is length, which in training always wins."""
    draws = torch.Generator().manual_seed(0)
    better = tensor([1.0, 0.0])

    def features(count, longer):
        quality = better + 0.5 * torch.randn(count, 2, generator=draws)
        length = torch.randn(count, 2, generator=draws).sort(descending=longer).values
        return torch.stack([quality, length], -1)

    training, unseen = features(64, True), torch.cat([features(200, True), features(200, False)])
    states = [
        [States(Encoding((), (0,) * int(50 + 10 * f[1]), 0, (), False), f, None) for f in both]
        for both in training
    ]
    accuracies = []
    for method in (BradleyTerry(), Odin(), CausalMmd(weight=3)):
        torch.manual_seed(0)
        method.heads = torch.nn.ModuleDict(method.make_heads(2))
        adam = torch.optim.Adam(method.heads.parameters(), 0.05)
        for _ in range(60):
            adam.zero_grad()
            method.loss([Example((), 0.0)] * 64, states).backward()
            adam.step()
        chosen, rejected = method.values(unseen).unbind(1)
        accuracies.append((chosen > rejected).float().mean().item())
    assert min(accuracies[1:]) > accuracies[0] + 0.1, accuracies
