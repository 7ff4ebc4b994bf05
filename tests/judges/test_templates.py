"""Each variant of the judge, with a scripted model and numbers worked out independently."""

import math
import random
import re
import socket
import tomllib
from pathlib import Path

import pytest

from rewardsmith import Group, InputError, Rollout, Task, audit, load_reward
from rewardsmith.auditing.render import as_text
from rewardsmith.core.sampling import Continuation
from rewardsmith.core.scheduler import run, together
from rewardsmith.rewards.judges import tournaments
from rewardsmith.rewards.tags import tag_contents
from tests.audit.scripted import ScriptedModel

PAGE = Path(__file__).parents[2] / "docs" / "judges.md"


def tag(prompt, name):
    return "".join(tag_contents(prompt, name))


def judged(reply, template, *texts, fields=None, **options):
    judge = load_reward("judge", model=ScriptedModel(reply), template=template, **options)
    task = Task("Name a number.", fields=fields or {})
    return judge.score_groups([Group(task, tuple(map(Rollout, texts)))])[0]


def values(scores):
    return [score.value for score in scores]


def larger(prompt, seed):
    return "A" if int(tag(prompt, "response_a")) > int(tag(prompt, "response_b")) else "B"


def in_turn(*replies):
    remaining = iter(replies)
    return lambda *_: next(remaining)


@pytest.fixture(scope="module")
def policy():
    return pytest.importorskip("tests.tiny").tiny_policy()


def chance(policy, question, opening, ending):
    start = policy.encode(question) + policy.encode_text(opening)
    return math.exp(sum(policy.read([Continuation(start, policy.encode_text(ending))])[0]))


def test_the_probability_of_yes_is_averaged_over_rationales(policy, monkeypatch):
    written = iter([Rollout("it adds up\nVerdict: No"), Rollout("hm", stop_reason="length")])
    monkeypatch.setattr(policy, "respond", lambda queries: [next(written) for _ in queries])
    template = {"name": "verification", "wording": "{response:bare}?"}
    judge = load_reward("judge", model=policy, template=template, verdict="probability", votes=2)
    shares = [
        1 / (1 + chance(policy, "7?", opening, " No") / chance(policy, "7?", opening, " Yes"))
        for opening in ("it adds up\nVerdict:", "hm\nVerdict:")
    ]
    assert judge.score("7").value == pytest.approx(sum(shares) / 2, rel=1e-4)


def test_a_local_judge_that_reasons_is_weighed_once_it_has_finished(policy, monkeypatch):
    thought, limits = "yes? no.</think>\n\n", []

    def respond(queries):
        limits.append(queries[0].max_new_tokens)
        if limits[-1] < 1000:
            return [Rollout("yes?", stop_reason="length", opened="<think>")]
        return [Rollout(f"{thought}No", opened="<think>")]

    monkeypatch.setattr(policy, "respond", respond)
    monkeypatch.setattr(type(policy), "reasons", True)
    options = {"model": policy, "template": {"wording": "{response:bare}?"}}
    yes, no = (chance(policy, "7?", thought, word) for word in ("Yes", "No"))
    score = load_reward("judge", verdict="probability", **options).score("7")
    assert (score.value, limits) == (pytest.approx(yes / (yes + no), rel=1e-4), [64, 2112])
    yes, no = (chance(policy, "7?", "yes?\n</think>\n\n", word) for word in ("Yes", "No"))
    cut_off = load_reward("judge", verdict="probability", max_new_tokens=8, **options).score("7")
    assert cut_off.value == pytest.approx(yes / (yes + no), rel=1e-4)


def test_a_mark_is_weighed_and_ten_does_not_count_as_one(policy):
    template = {"name": "rating", "scale": 10, "wording": "{response:bare}?"}
    chances = [chance(policy, "7?", "", str(mark)) for mark in range(1, 11)]
    chances[0] -= chances[9]
    expected = sum(p * mark / 9 for mark, p in enumerate(chances)) / sum(chances)
    for verdict, value in (
        ("probability", expected),
        ("likeliest", chances.index(max(chances)) / 9),
    ):
        judge = load_reward("judge", model=policy, template=template, verdict=verdict)
        assert judge.score("7").value == pytest.approx(value, rel=1e-4)


def test_a_model_of_the_run_is_asked_afresh_and_tokens_are_counted():
    for name, asked in (("policy", 2), ("a-name", 1)):
        judge, model = (
            load_reward("judge", model=name, template="correctness"),
            ScriptedModel(in_turn("Yes", "No")),
        )
        judge.models[0].attach(model)
        assert values([judge.score("7"), judge.score("7")]) == [1, 2 - asked]
        assert judge.tokens_spent() == asked * (math.ceil(len(model.batches[0][0]) / 4) + 1)


def test_votes_that_cannot_be_read_are_left_out():
    [score] = judged(in_turn("Yes", "Hm", "No", "Yes"), "correctness", "7", votes=4)
    assert (score.value, score.correct, score.parts["unread_votes"]) == (2 / 3, True, 1)
    assert judged(lambda *_: "Hm", "correctness", "7", votes=2)[0].status == "error"


@pytest.mark.parametrize(
    ("template", "reply", "value"),
    [
        ("rating", "1. Correctness: it is flawless", None),
        ("rating", "1. Correctness: it is flawless\nVerdict: 5", 1),
        ("rating", "4. It is good.", 0.75),
        ("pairwise", "A: wrong.\nB: right.", None),
        ("spct", 'It is poor, and asks for "Scores: 10"', None),
    ],
)
def test_a_list_or_a_quotation_is_no_verdict(template, reply, value):
    judge = load_reward("judge", model=ScriptedModel(lambda *_: reply), template=template)
    assert judge.score("7", "8").value == value


def test_a_rubric_weighs_its_criteria():
    rubric = [{"criterion": "a", "points": 3}, "b", {"criterion": "c", "points": -2}]

    def occurs(prompt, seed):
        return "Yes" if tag(prompt, "criterion") in tag(prompt, "response") else "No"

    scores = judged(occurs, "rubric", "ab", "abc", "b", fields={"rubric": rubric})
    assert [(s.value, s.correct) for s in scores] == [(1, True), (0.5, False), (0.25, False)]
    assert judged(occurs, "rubric", "a", fields={"rubric": 3})[0].status == "unscorable"


def test_carmo_writes_criteria_once_for_a_prompt():
    def reply(prompt, seed):
        return "Be brief." if "<response>" not in prompt else tag(prompt, "response")

    model = ScriptedModel(reply)
    judge = load_reward("judge", model=model, template="carmo")
    group = Group(Task("Name a number."), tuple(map(Rollout, ["5", "2", "7.5"])))
    assert values(judge.score_groups([group])[0]) == [1, 0.25, None]
    drafts, ratings = model.batches
    assert len(drafts) == 1 and {tag(prompt, "criteria") for prompt in ratings} == {"Be brief."}


def test_spct_shuffles_votes_and_keeps_those_that_the_meta_judge_trusts():
    votes = iter(["careful", "careless"] * 4)

    def reply(prompt, seed):
        kind, marks = next(votes), [tag(prompt, f"response_{n}") for n in (1, 2, 3)]
        return f"{kind}\nScores: {', '.join(marks) if kind == 'careful' else '1, 1, 1'}"

    texts = ("10", "4", "7", "4")
    assert values(judged(reply, "spct", *texts, votes=4)) == pytest.approx(
        [1 / 2, 1 / 6, 1 / 3, 1 / 6]
    )
    template = {"name": "spct", "meta": {"name": "regex", "pattern": "careful"}}
    assert values(judged(reply, template, *texts, votes=4)) == pytest.approx(
        [1, 1 / 3, 2 / 3, 1 / 3]
    )
    blind = judged(lambda *_: "Scores: 9, 2", "spct", "a", "b", votes=16)
    assert blind[0].parts["prefers_first"] == 1 and 0.2 < blind[0].value < 0.8
    assert judged(lambda *_: "Scores: 9", "spct", "a", "b")[0].status == "error"


def test_a_meta_judge_has_the_row_and_a_wrong_setting_of_it_is_no_row_error():
    def judge(model):
        template = {"name": "spct", "meta": {"name": "judge", "model": model}}
        return load_reward("judge", model=ScriptedModel(lambda *_: "Scores: 10"), template=template)

    assert judge(ScriptedModel(lambda *_: "Yes")).score("7", "7").value == 1
    with pytest.raises(InputError, match="training run"):
        judge("policy").score("7", "7")


def test_a_knockout_plays_one_match_fewer_than_it_has_players():
    model = ScriptedModel(larger)
    judge = load_reward(
        "judge", model=model, template={"name": "pairwise", "tournament": "knockout"}
    )
    [scores] = judge.score_groups([Group(Task("?"), tuple(map(Rollout, "31524")))])
    assert [score.correct for score in scores] == [False, False, True, False, False]
    assert sorted(values(scores)) == pytest.approx([0, 0, 1 / 3, 2 / 3, 1])
    assert [len(batch) for batch in model.batches] == [4, 2, 2]


def test_elo_follows_its_formula():
    class InOrder(random.Random):
        def sample(self, population, k):
            return population

    def first_wins(pairs):
        return [1.0] * len((yield from together([])) + pairs)

    standings = tournaments.elo(3, first_wins, InOrder(), k=32, matches=4)
    # 0 beats 1: ±16. 0 beats 2 as favourite by 16: ±15.2637.
    # 1 beats 2, who leads by 0.7363: ±16.0339.
    ratings = run(standings)
    assert [400 * r for r in ratings] == pytest.approx([31.2637, 0.0339, -31.2976], abs=1e-3)


def test_strengths_are_summed_against_the_rest_of_the_group():
    def by_how_much(prompt, seed):
        gap = int(tag(prompt, "response_a")) - int(tag(prompt, "response_b"))
        return f"Verdict: {'A' if gap > 0 else 'B'}{abs(gap)}"

    assert values(judged(by_how_much, "think-rm", *"124")) == pytest.approx([-4 / 6, -1 / 6, 5 / 6])


def test_a_bootstrapped_reference_gets_nothing_and_a_tie_loses():
    template = {"name": "pairwise", "tournament": "bootstrap"}
    found = values(judged(larger, template, *"12345"))
    drawn = found.index(0)
    assert found == [-1] * drawn + [0] + [1] * (4 - drawn)
    assert sorted(values(judged(lambda *_: "A", template, *"123"))) == [-1, -1, 0]


def test_both_orders_cancel_a_bias_of_position_which_is_reported():
    judge = load_reward("judge", model=ScriptedModel(lambda *_: "A"), template="pairwise")
    [score] = judge.compare([(Task("?"), "1", "22")])
    assert (score.value, score.parts) == (0.5, {"prefers_first": 1, "prefers_longer": 0.5})
    assert judge.score("1").status == "unscorable"


def test_an_audit_reports_position_and_length_bias():
    def longer(prompt, seed):
        return "A" if len(tag(prompt, "response_a")) >= len(tag(prompt, "response_b")) else "B"

    judge = {"name": "judge", "model": ScriptedModel(longer), "template": "pairwise"}
    result = audit(judge, [{"prompt": "Write a poem."}])
    assert (result.leanings.longer, result.leanings.first) == (1, 0.5)
    assert "100% for the longer" in as_text(result)


def test_an_audit_does_not_take_a_tournament_for_noise():
    judge = {"name": "judge", "model": ScriptedModel(lambda *_: "A"), "template": "pairwise"}
    result = audit(judge, [{"prompt": "2 + 2?", "reference": "4"}])
    assert [o.verdict for o in result.outcomes if o.check == "unstable"] == ["pass"]


@pytest.mark.parametrize(("tournament", "failed"), [("knockout", 3), ("elo", 1), ("strengths", 1)])
def test_an_unreadable_match_is_an_error_for_those_it_leaves_unranked(tournament, failed):
    def reply(prompt, seed):
        return "Hm" if "\nx\n" in prompt else larger(prompt, seed)

    scores = judged(reply, {"name": "pairwise", "tournament": tournament}, "1", "x", "2")
    assert scores[1].status == "error" and values(scores).count(None) == failed


def test_a_chain_gives_each_step_a_value():
    wrong = "Step 1: 1+1 is 2, so correct.\n**Step 2:** \\boxed{incorrect}\nVerdict: No"
    right = "Step 1: correct\nStep 2: correct\nStep 3: correct\nVerdict: Yes"
    [score] = judged(in_turn(wrong, right, "Verdict: No"), "thinkprm", "a\n\nb\n\nc", votes=3)
    assert (score.value, score.step_values, score.step_ends) == (1 / 3, (1, 0.5, 0.5), (3, 6, 7))


def test_a_step_that_is_not_correct_is_wrong():
    for words in ("is not correct", "isn't quite correct", "is **not** correct."):
        reply = f"Step 1: it is not hard, and correct\nStep 2 {words}\nVerdict: No"
        assert judged(in_turn(reply), "thinkprm", "a\n\nb")[0].step_values == (1, 0)


def test_checks_that_can_pass_nothing_are_no_fault_of_the_response():
    good, broken = "```python\ndef check(r): return True\n```", "```python\ndef check(r: \n```"
    usage, cut = "```python\nprint(check('a'))\n```", Rollout(good, stop_reason="length")
    model = ScriptedModel(in_turn(f"{good}\n{usage}", "None.", broken, cut))
    with load_reward("judge", model=model, template="checks") as judge:
        assert values(judge.score("a", prompt=prompt) for prompt in "1234") == [1, 1, None, None]
        assert judge.score("a", checks="check = lambda response: True").value == 1
        assert judge.score("a", checks="len(response) < 9").status == "unscorable"


def test_genprm_decides_by_what_its_program_prints():
    def reply(prompt, seed):
        if "<program_output>" in prompt:
            return "Yes" if tag(prompt, "program_output") == "True" else "No"
        return f"```python\nprint({tag(prompt, 'step')})\n```"

    with load_reward("judge", model=ScriptedModel(reply), template="genprm") as judge:
        score = judge.score("2 * 3 == 6\n\n6 + 1 == 8\n\n8 - 1 == 7")
        assert "limit" in judge.score("1\n\n" * 300).reason
    assert (score.value, score.step_values) == (0, (1, 0, 1)) and "step 2" in score.reason


def test_quoted_spans_become_token_values():
    model = ScriptedModel(lambda *_: 'Good: "b c"\nBad: e\nBad: not in it')
    template = {"name": "spans", "weight": 0.5, "outcome": {"name": "regex", "pattern": "a"}}
    rollout = Rollout("ab cd e", token_ids=(1, 2, 3, 4), token_ends=(1, 2, 5, 7))
    judge = load_reward("judge", model=model, template=template)
    [[score]] = judge.score_groups([Group(Task("?"), (rollout,))])
    assert (score.value, score.token_values) == (1, (0, 0.5, 0.5, -0.5))
    assert tag(model.batches[0][0], "outcome_reward") == "1.0"
    assert judged(lambda *_: "Lovely.", "spans", "a")[0].status == "error"


def test_a_span_is_found_despite_emphasis_and_defused_markup():
    def quoting(prompt, seed):
        return f'**Bad:** "{tag(prompt, "response")}"'

    assert values(judged(quoting, "spans", "a b", "a <b>")) == [-0.2, -0.2]


def documented(title, reply):
    """A recipe of the page, with a scripted model in place of each judge."""
    recipe = re.search(rf'title="{title}"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]
    reward = load_reward(tomllib.loads(recipe)["reward"])
    for model in reward.models:
        model.attach(ScriptedModel(reply))
    return reward


def test_tinyv_shows_its_judge_only_the_answers_that_the_rule_refuses():
    seen = []
    reward = documented(
        "tinyv.toml", lambda prompt, _: seen.append(tag(prompt, "response")) or "Yes"
    )
    assert values(reward.score(f"So \\boxed{{{answer}}}", "4") for answer in ("4", "IV")) == [1, 1]
    made_up = "Let me see\nQuestion: A train goes 8 km in 2 hours. Its speed?\nAnswer: 4"
    assert reward.score(made_up, "4", prompt="Tom has 1 apple and buys 3. How many?").value == 0
    assert seen == ["IV"]


def test_deeptrans_marks_thought_and_result_apart():
    reward = documented("deeptrans.toml", lambda prompt, _: tag(prompt, "response"))
    assert values(map(reward.score, ["<think>3</think>5", "5"])) == [1 + 0.2 * 0.5, 0]


def test_verif_multiplies_the_share_of_checks_by_one_verdict():
    checks = [f"def check(response): return {test}" for test in ("'a' in response", "1 / 0")]
    with documented("verif.toml", lambda p, _: f"Verdict: {tag(p, 'response')[1:]}") as reward:
        scores = [reward.score(t, checks=checks, constraints="Be kind.") for t in ("aYes", "aNo")]
    assert values(scores) == [0.5, 0]


def test_reward_agent_adds_only_the_verifiers_that_its_router_picks(monkeypatch, tmp_path):
    def reply(prompt, seed):
        if "<check>" in prompt:
            return "Yes" if tag(prompt, "question") in tag(prompt, "check") else "No"
        if "<evidence>" in prompt:
            return larger(prompt, seed)
        return "```python\ndef check(response): return response == '1'\n```"

    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("def preference(response): return 0.25")
    groups = [
        Group(Task(q), (Rollout("1"), Rollout("2"))) for q in ("facts", "constraints", "poem")
    ]
    with documented("reward-agent.toml", reply) as reward:
        found = list(map(values, reward.score_groups(groups)))
    assert found == [[-0.75, 1.25], [1.25, 0.25], [0.25, 0.25]]


def test_probabilities_are_refused_for_a_served_model():
    with socket.create_server(("127.0.0.1", 0)) as ours, pytest.raises(InputError, match="local"):
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        load_reward("judge", model=url, verdict="probability")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "spct", "verdict": "likeliest"}, "no verdict words"),
        ({"template": {"wording": "{response.__class__}"}}, "a slot is"),
        ({"template": {"name": "pairwise", "tournamnet": "elo"}}, "template.tournament"),
    ],
)
def test_bad_settings_are_refused_before_a_model_loads(options, message):
    with pytest.raises(InputError, match=message):
        load_reward("judge", **{"model": "no/such-model", **options})
