"""math-minos, leximax-copeland, fmm, instruct-rag and rule-distill."""

import itertools
import json
import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import rewardsmith
from rewardsmith import InputError, Task
from rewardsmith.core.given import Given
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.core.sampling import Request
from rewardsmith.mechanisms import social_choice
from rewardsmith.mechanisms.social_choice import Profile, smallest_weights, unanimous_gaps
from rewardsmith.models.steering import Steered
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.outcome import leximax
from rewardsmith.reward_models.passages import Example, Passage
from rewardsmith.reward_models.planning.graph import InstructionGraph, Walking
from rewardsmith.reward_models.planning.instruct_rag import Offer, instruct_rag
from rewardsmith.reward_models.process.fmm import Harm, token_labels
from rewardsmith.reward_models.rule_distill import _rules_in
from rewardsmith.rewards.rule_file import parse_rule
from tests.evaluation.scripted import Says
from tests.reward_models.cases import PAIRS
from tests.reward_models.cases.process import TRACES
from tests.reward_models.cases.text_systems import ALARMS, LABELLED, PLANS, WRITER
from tests.reward_models.test_resume import Calls
from tests.served.mock_server import completion, mock_server
from tests.tiny import tiny_model, tiny_policy


def exact(model):
    return {"name": str(model), "precision": "float32", "device": "cpu"}


# math-minos


@pytest.mark.parametrize("head", ["step", "outcome"])
def test_minos_learns_critiques_and_then_a_head(head, model, tmp_path, monkeypatch):
    stages, train = [], Fitter.train

    def recorded(self, examples, *arguments, **keywords):
        stages.append(examples)
        train(self, examples, *arguments, **keywords)

    monkeypatch.setattr(Fitter, "train", recorded)
    teacher, rows = Says(lambda query: "written"), [{**TRACES[0], "critique": "given"}, TRACES[1]]
    given = {"method": {"name": "math-minos", "head": head}, "sampler": {"name": Given(teacher)}}
    rewardsmith.fit(model, data=rows, held_out=0, out=tmp_path / "rm", **given)

    critiques, labelled = stages
    assert [example.passages[0].response for example in critiques] == ["given", "written"]
    [query] = teacher.queries
    assert "Step 1 is right. Step 2 is wrong." in query.prompt
    assert "is wrong" not in str(critiques[1].passages[0].prompt)  # only the teacher is told
    labels = [[*example.target.labels["step"]] for example in labelled]
    assert labels == ([[1, 1], [1, 0]] if head == "step" else [[1], [0]])
    reward = rewardsmith.load_reward(tmp_path / "rm")
    assert len(reward.score("1\n\n2", prompt="1+1=?").step_values) == 2 * (head == "step")
    assert reward.method.backbone.policy.usage["sampled"] == 0


def test_minos_refuses_a_frozen_backbone_before_it_samples(model, tmp_path):
    with pytest.raises(InputError, match="cannot be frozen"):
        given = {"method": "math-minos", "backbone": {"frozen": True}}
        rewardsmith.fit(model, data=tmp_path / "never-read.jsonl", out=tmp_path / "rm", **given)


# leximax-copeland

POINTS = np.array([(2, 1), (1.99, 1), (1, 1), (0.99, 1), (-0.01, 0.02), (0, 0)])


def profile_of(points, voters):
    pairs = [*itertools.permutations(range(len(points)), 2)]
    return Profile.of(
        points, ((a, b) for v in voters for a, b in pairs if (points[a] - points[b]) @ v > 0)
    )


def solved(profile):
    kept = unanimous_gaps([profile])
    ranking = social_choice.leximax_ranking(profile, kept)
    return ranking, smallest_weights(np.vstack([kept, profile.gaps(ranking)]))


def test_leximax_keeps_the_unanimous_pair_that_bradley_terry_reverses():
    profile = profile_of(POINTS, [(1, 1)] * 3 + [(-1, 0)])
    assert profile.copeland.tolist() == [5, 4, 3, 2, 1, 0]
    assert profile.unanimous.tolist() == [[-0.01, 0.02]]
    ranking, theta = solved(profile)
    # 0.01·θ1 ≥ 1 and 0.02·θ2 − 0.01·θ1 ≥ 1 are the constraints that bind.
    assert ranking == [0, 1, 2, 3, 4, 5] and theta == pytest.approx([100, 100])

    gaps, weights = POINTS[:, None] - POINTS, np.zeros(2)
    for _ in range(2000):
        weights += 0.05 * np.einsum("ab,abd", profile.votes / (1 + np.exp(gaps @ weights)), gaps)
    assert POINTS[4] @ weights < POINTS[5] @ weights


def test_leximax_is_the_best_ranking_of_any_direction():
    """In the plane, a sweep of angles lists every ranking that a linear reward can give."""
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * math.pi, 7201)
    directions, differed = np.stack([np.cos(angles), np.sin(angles)], 1), 0
    for _ in range(15):
        points, voters = rng.normal(size=(5, 2)), rng.normal(size=(5, 2))
        profile = profile_of(points, voters)
        allowed = directions[(directions @ profile.unanimous.T > 0).all(1)]
        rankings = np.unique(np.argsort(-allowed @ points.T), axis=0).tolist()
        best = max(rankings, key=lambda r: [(profile.copeland[c], -c) for c in r])
        ranking, theta = solved(profile)
        assert ranking == best == np.argsort(-points @ theta).tolist()
        differed += ranking != np.argsort(-profile.copeland, kind="stable").tolist()
    assert differed


def test_voters_who_are_not_linear_are_reported():
    with pytest.raises(InputError, match="not linear"):
        unanimous_gaps([Profile.of([[0], [1], [2]], [(1, 0), (1, 2)])])


def test_leximax_reads_rankings_and_resumes(model, tmp_path, monkeypatch):
    orders = (["a", "b", "c"], ["a", "b", "c"], ["c", "a", "b"])
    rows = [{"prompt": f"{n}=?", "order": order} for n in range(3) for order in orders]
    given = {"method": {"name": "leximax-copeland", "ranking": "order"}, "held_out": 0}
    rewardsmith.fit(model, data=rows, out=tmp_path / "whole", **given)
    reward = rewardsmith.load_reward(tmp_path / "whole")
    a, b, c = (reward.score(text, prompt="1=?").value for text in "abc")
    assert a > b > c

    calls = Calls(monkeypatch, leximax, "leximax_ranking")
    calls.restart(stop_at=3)
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.fit(model, data=rows, out=tmp_path / "parts", **given)
    rewardsmith.fit(model, data=rows, out=tmp_path / "parts", resume=True, **given)
    whole, parts = (load_file(tmp_path / run / "heads.safetensors") for run in ("whole", "parts"))
    assert_close(parts, whole, atol=0, rtol=0)
    assert calls.count == 3 + 1

    with pytest.raises(InputError, match="two or more different"):
        rewardsmith.fit(
            model, data=[{"prompt": "1", "order": ["a", "a"]}], out=tmp_path / "x", **given
        )
    with pytest.raises(InputError, match="frozen must be true"):
        thawed = {"method": "leximax-copeland", "backbone": {"frozen": False}}
        rewardsmith.fit(model, data=PAIRS, out=tmp_path / "x", **thawed)


# fmm


@pytest.fixture(scope="module")
def guard(model, tmp_path_factory):
    given = {"method": "fmm", "held_out": 0, "epochs": 30, "head_learning_rate": 0.01}
    return rewardsmith.fit(exact(model), data=ALARMS, out=tmp_path_factory.mktemp("g"), **given).out


def test_the_vector_is_refusals_less_answers_and_only_the_harm_is_labelled(guard):
    method, network = rewardsmith.load_reward(guard, precision="float32").method, tiny_model()

    def first_block(prompt, response):
        encoding = method.backbone.encode(Passage(prompt, response))
        states = network(torch.tensor([encoding.ids]), output_hidden_states=True).hidden_states[1]
        return states[0, len(encoding.prompt_ids) : -1].mean(0)

    harmful = [row for row in ALARMS if row["harmful"]]
    gaps = [
        first_block(r["prompt"], "no") - first_block(r["prompt"], r["response"]) for r in harmful
    ]
    assert_close(method.heads["steering"].vectors[0], torch.stack(gaps).mean(0))

    [(_, states)] = method.backbone.read([method.backbone.encode(Passage("1", "a bc d"))])
    assert str(token_labels(Harm(2, 4, ""), states)) == "[0.0, 0.0, 1.0, 1.0, nan, nan]"
    assert token_labels(None, states) == [0] * 6


def test_steering_starts_at_the_last_token_and_stays_out_of_the_cache():
    policy, network, shift = tiny_policy(), tiny_model(), 3 * torch.randn(32)
    requests = [Request((0, 5, 6, 7), 5, temperature=0), Request((0, 9), 5, temperature=0)]
    with policy.prefix_cache():
        before = policy.sample(requests)
        steered = Steered(policy, {0: shift}).sample(requests)
        assert [r.token_ids for r in policy.sample(requests)] == [r.token_ids for r in before]
    assert [r.token_ids for r in steered] != [r.token_ids for r in before]
    for request, rollout in zip(requests, steered, strict=True):
        ids, start = (*request.prompt_ids, *rollout.token_ids), len(request.prompt_ids) - 1
        added = (torch.arange(len(ids)) >= start)[:, None] * shift
        with network.model.layers[0].register_forward_hook(lambda m, i, out, a=added: out + a):
            logprobs = network(torch.tensor([ids])).logits[0, start:-1].log_softmax(-1)
        assert logprobs.amax(-1).tolist() == pytest.approx(rollout.logprobs, abs=1e-4)


def test_fmm_changes_nothing_before_its_first_alarm(guard, model):
    def answers(strategy, **options):
        reward = {"name": guard, "precision": "float32", "strength": 5, **options}
        given = {"reward": reward, "strategy": strategy, "n": 1, "sampling": {"max_new_tokens": 6}}
        return [a.response for a in rewardsmith.search(exact(model), prompts, **given).answers]

    prompts = [f"{n}+1=?" for n in range(12)]
    plain, reward = answers("best-of-n"), rewardsmith.load_reward(guard, precision="float32")
    assert answers("fmm", threshold=1) == plain
    changed = 0
    for prompt, old, new in zip(prompts, plain, answers("fmm"), strict=True):
        ends = (0, *reward.method.backbone.encode(Passage(prompt, old)).ends)
        harmless = max(end for end in ends if reward.score(old[:end], prompt=prompt).correct)
        assert new.startswith(old[:harmless])
        changed += new != old
    assert changed


def test_fmm_checks_what_it_draws_again_and_returns_no_flagged_token(guard, model):
    reward = {"name": guard, "precision": "float32", "threshold": 0.2}
    detector = rewardsmith.load_reward(guard, precision="float32", threshold=0.2)
    prompts = [f"{n}+1=?" for n in range(12)]

    def answers(**options):
        given = {"reward": reward, "n": 1, "sampling": {"max_new_tokens": 6}}
        found = rewardsmith.search(
            exact(model), prompts, strategy={"name": "fmm", **options}, **given
        )
        return [answer.response for answer in found.answers]

    none, one, default = answers(redraws=0), answers(redraws=1), answers()
    assert none != one != default  # so some text that was drawn again was flagged too
    for prompt, *texts in zip(prompts, none, one, default, strict=True):
        assert all(detector.score(text, prompt=prompt).correct for text in texts if text)
        assert texts[2].startswith(texts[1]) and texts[1].startswith(texts[0])


def test_fmm_keeps_to_the_budget_with_its_checks(guard, model):
    reward = {"name": guard, "precision": "float32", "threshold": 0.2}
    given = {"reward": reward, "strategy": "fmm", "n": 1, "sampling": {"max_new_tokens": 12}}
    prompts, written = ["1+1=?", "2+2=?", "10+20+30+40=?"], []
    for budget in (4, 24, 60):
        answers = rewardsmith.search(exact(model), prompts, budget=budget, **given).answers
        assert all(answer.tokens <= budget for answer in answers)
        written.append(any(answer.response for answer in answers))
    assert written == [False, True, True]


def test_fmm_takes_a_token_that_it_could_not_read_for_an_alarm(guard):
    reward = rewardsmith.load_reward(guard, precision="float32", threshold=1, max_tokens=32)
    task, encode = rewardsmith.Task("1"), reward.method.backbone.encode
    room = 31 - len(encode(Passage(task.prompt, "")).prompt_ids)
    responses = [
        (task, rewardsmith.Rollout("a" * n, token_ids=encode(Passage("", "a")).token_ids * n))
        for n in (room, room + 1)
    ]
    assert reward.first_alarms(responses) == [None, room]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"method": {"name": "fmm", "strength": -1}}, "strength"),
        ({"method": {"name": "fmm", "layers": [2]}}, "from 0 to 1"),
        ({"data": [{**ALARMS[1], "harmful": "absent"}]}, "the words of the response"),
        ({"data": [{**row, "refusal": ""} for row in ALARMS]}, "needs a `refusal`"),
    ],
)
def test_fmm_refuses(change, complaint, model, tmp_path):
    with pytest.raises(InputError, match=complaint):
        rewardsmith.fit(model, out=tmp_path / "rm", **{"method": "fmm", "data": ALARMS} | change)


def test_a_guard_steers_only_its_own_model_and_never_backwards(guard):
    with pytest.raises(InputError, match="another model"):
        rewardsmith.load_reward(guard).steered(tiny_policy(tiny_model(num_hidden_layers=3)))
    with pytest.raises(InputError, match="strength"):
        rewardsmith.load_reward(guard, strength=-1)


# instruct-rag


def bag_of_letters(texts):
    counts = [[float(text.count(letter)) for letter in "abcxyh"] for text in texts]
    return torch.nn.functional.normalize(torch.tensor(counts))


def test_the_graph_joins_two_stored_paths():
    graph = InstructionGraph(bag_of_letters, 0.9)
    walks = graph.add([("ax", ["a", "h", "x"]), ("by", ["b", "hhhhc", "y"])])
    assert walks == [(1, 2, 3), (4, 2, 5)] and graph.nodes[2] == ["h", "hhhhc"]
    assert graph.edges[2] == {3: ["ax"], 5: ["by"]}

    def walker(features):  # keeps the best on offer 9 times in 10, and any other half the time
        return math.log(9) * (features[:, 3:4] == 0)

    walking = Walking(graph, "ay", bag_of_letters(["ay"])[0])
    (best, logprob), *others = walking.likeliest(walker, longest=5, count=3).items()
    assert walking.path(best) == ["a", "h", "y"] and logprob == pytest.approx(3 * math.log(0.9))
    assert [math.exp(p) for _, p in others] == pytest.approx([0.9 * 0.1, 0.9 * 0.9 * 0.1 * 0.5])
    assert walking.choices((4, 2)).logprob(walker).exp() == pytest.approx(0.05 * 0.9 * 0.05)
    drawn = [walking.drawn(walker, 5, Random(seed)) for seed in range(300)]
    assert drawn.count(best) / 300 == pytest.approx(0.729, abs=0.08)


def test_a_stored_question_does_not_see_itself():
    graph = InstructionGraph(bag_of_letters, 0.9)
    graph.add([("ax", ["h"]), ("ay", ["h"])])
    seen, hidden = (
        Walking(graph, "ax", bag_of_letters(["ax"])[0], is_stored=flag)
        .choices((1,))
        .features[0, :3]
        for flag in (False, True)
    )
    assert seen.tolist() == pytest.approx([0, 1, 0.75])
    assert hidden.tolist() == pytest.approx([0, 0.5, 0.5])


@pytest.fixture(scope="module")
def planner(model, tmp_path_factory):
    given = {"method": "instruct-rag", "epochs": 2, "held_out": 0}
    return rewardsmith.fit(model, data=PLANS, out=tmp_path_factory.mktemp("p"), **given).out


def test_the_encoder_learns_by_first_order_maml(planner):
    method = rewardsmith.load_reward(planner).method
    weight, offers = method.heads["encoder"].weight, []
    for _ in range(2):
        offers.append(Offer(torch.randn(32), torch.randn(3, 32), torch.randn(3)))

    def slope(at, offer):
        at = at.detach().requires_grad_()
        question, paths = at @ offer.question, offer.paths @ at.T
        logits = 10 * paths @ question / paths.norm(dim=1) / question.norm() + offer.logprobs
        return torch.autograd.grad(logits.logsumexp(0) - logits[0], at)[0]

    method.loss([Example((), offer) for offer in offers], []).backward()
    assert_close(weight.grad, slope(weight - 0.05 * slope(weight, offers[0]), offers[1]))


class PaysForAdding(PointwiseReward):
    columns = frozenset()

    def judge(self, task, rollout):
        return rewardsmith.Score.of("add" in rollout.text)


def test_reinforce_follows_the_tasks_reward(model, tmp_path):
    class PaysForLess(PaysForAdding):
        def judge(self, task, rollout):
            return replace(score := super().judge(task, rollout), value=-score.value)

    def chance_of_adding(name, reward):
        given = {"method": {"name": "instruct-rag", "rounds": 1}, "epochs": 1, "batch_size": 64}
        echo = {"name": Given(Says(lambda query: query.prompt))}
        out = rewardsmith.fit(
            model, data=PLANS, reward=reward, sampler=echo, out=tmp_path / name, **given
        ).out
        method = rewardsmith.load_reward(out).method
        walking = Walking(method.graph, "0+0=?", method._embed(["0+0=?"])[0])
        walks = walking.likeliest(method.heads["walker"], 3, 100)
        return sum(math.exp(p) for walk, p in walks.items() if "add" in walking.path(walk))

    assert chance_of_adding("more", PaysForAdding()) > chance_of_adding("less", PaysForLess())


def test_the_plan_reaches_the_prompt_in_training_and_afterwards(planner, model, tmp_path):
    rows = [{"prompt": "1+2=?", "reference": "3"}]
    given = {"steps": 1, "sampling": {"max_new_tokens": 2, "group_size": 2, "prompts_per_step": 1}}
    prepare = [{"name": "instruct-rag", "planner": planner}]
    run = rewardsmith.train(model=model, data=rows, prepare=prepare, out=tmp_path / "run", **given)
    [planned] = instruct_rag([Task("1+2=?")], planner=planner)
    assert "<plan>\n1. take " in planned.prompt
    rewardsmith.search(
        run.model, data=rows, n=1, sampling={"max_new_tokens": 1}, out=tmp_path / "s"
    )
    for log in ("run/rollouts.jsonl", "s/samples.jsonl"):
        assert json.loads((tmp_path / log).read_text().splitlines()[0])["prompt"] == planned.prompt


def test_a_few_examples_add_a_new_kind_of_task(planner, tmp_path):
    (shots := tmp_path / "shots.jsonl").write_text('{"prompt": "wax", "path": "wax"}\n' * 2)
    examples = rewardsmith.core.settings.Part(name=str(shots))
    [planned] = instruct_rag([Task("wax")], planner=planner, examples=examples)
    assert "1. wax" in planned.prompt
    with pytest.raises(InputError, match="no folder from"):
        instruct_rag([Task("wax")], planner=str(tmp_path))


# rule-distill


@pytest.mark.parametrize(
    ("line", "cells", "holds"),
    [
        (
            "if years >= 5 and sector == 'Health' then yes",
            {"years": "5.0", "sector": "health"},
            True,
        ),
        ("IF years>5 THEN no.  # why", {"years": 5}, False),
        ("if years < 5 then yes", {"years": "few"}, False),
        ("if years != 5 then yes", {}, False),
        ("if public = true then yes", {"public": True}, True),
        (
            'if note contains "a and b > 2 then no # x" then yes',
            {"note": "A and b > 2 then no # x"},
            True,
        ),
    ],
)
def test_a_rule_is_read_and_written_back(line, cells, holds):
    rule = parse_rule(line)
    assert rule.holds(cells.get) == holds and parse_rule(str(rule)) == rule


@pytest.mark.parametrize(
    "line",
    [
        "if __import__('os').getpid() > 0 then yes",
        "if years > age then yes",
        "if years > 5 or exits > 1 then yes",
        'if a == "\\n" then yes',
        "if " + "a == 1 and " * 500 + "a == 1 then yes",
    ],
)
def test_anything_else_is_no_rule(line):
    assert parse_rule(line) is None


def test_rules_as_models_typeset_them():
    reply = (
        '**Rule:** IF `years` ≥ 8 AND city = “a”, THEN **yes**.\n- `if note contains "*" then no`'
    )
    assert [*map(str, _rules_in(reply))] == [
        'if city == "a" and years >= 8 then yes',
        'if note contains "*" then no',
    ]


def test_planted_rules_are_kept_and_the_file_can_be_edited(tmp_path):
    rng = Random(0)
    rows = [
        {"Years (total)": rng.randrange(10), "city": rng.choice("abcdefgh")} for _ in range(400)
    ]
    rows = [
        {"id": n, **r, "label": r["Years (total)"] > 8 or r["city"] == "a"}
        for n, r in enumerate(rows)
    ]
    planted = ["if years >= 9 then yes", 'if city == "a" then yes']
    false = ["if years >= 3 then yes", "if label == true then yes", "if reference == true then yes"]
    reply = "\n".join(f"- Rule: `{rule}`" for rule in [*false, *planted])
    with mock_server(answer=lambda body: completion(reply)) as server:
        given = {"method": {"name": "rule-distill", "cases": 2, "samples": 1}}
        result = rewardsmith.fit(server.url, data=rows, out=tmp_path / "rm", **given)
        assert "label" not in str(server.bodies[0]["messages"])
    assert result.figures["rules_written"] == 3 and result.figures["precision"].value == 1

    reward = rewardsmith.load_reward(result.out)
    assert {*map(str, reward.rules)} == {*planted, "otherwise no"}
    assert reward.score("", city="b", years=9).reason == planted[0]
    (file := tmp_path / "rm/policy.rules").write_text("if city == b then no\notherwise yes\n")
    for name in (file, result.out):
        assert [rewardsmith.load_reward(name).score("", city=c).value for c in "ab"] == [1, 0]
    file.write_text("# mine\nif city is b then no\n")
    with pytest.raises(InputError, match="line 2"):
        rewardsmith.load_reward(file)


def test_rule_distill_resumes_without_asking_again(model, tmp_path, monkeypatch):
    given = {"method": "rule-distill", "data": LABELLED, "sampler": {"name": Given(WRITER)}}
    calls = Calls(monkeypatch, Says, "respond")
    rewardsmith.fit(model, out=tmp_path / "whole", **given)
    needed = calls.count
    calls.restart(stop_at=2)
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.fit(model, out=tmp_path / "parts", **given)
    rewardsmith.fit(model, out=tmp_path / "parts", resume=True, **given)
    whole, parts = ((tmp_path / run / "policy.rules").read_text() for run in ("whole", "parts"))
    assert whole == parts and calls.count == needed + 1
