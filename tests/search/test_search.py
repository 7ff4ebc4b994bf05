"""What holds for every strategy: blindness, budgets, batching, sweeps, refusals and resuming."""

import json

import pytest

from rewardsmith import InputError, RewardsmithError, search
from rewardsmith.runs.log import Log
from rewardsmith.searching.catalog import STRATEGIES
from rewardsmith.searching.wording import render
from tests.search.scripted import InOrder, Model, NextValues, Values
from tests.served.mock_server import completion, mock_server, refusal

RIGHT, WRONG = "a\n\nThe answer is 1.", "b\n\nThe answer is 2."
ODDS = {RIGHT: 0.4, WRONG: 0.6}
ROWS = [{"prompt": f"Question {n}?", "reference": 1} for n in range(60)]
FOR_DIFFUSION = ("reno", "parm")  # which tests/diffusion runs
every_strategy = pytest.mark.parametrize(
    "name", [n for n in STRATEGIES.builtins if n not in FOR_DIFFUSION]
)


def run(name, model, guide, rows=ROWS[:4], **settings):
    draft = Model(ODDS) if name == "speculative" else None
    sampling = {"max_new_tokens": 24}
    given = {"reward": guide, "grader": "math", "draft": draft, "sampling": sampling}
    return search(model, data=rows, strategy=name, **given, **settings)


@every_strategy
def test_the_guide_never_sees_what_gives_the_answer_away(name):
    secrets = {"solution": "s", "tests": "t", "extra_info": {"answer": 1}}
    guide = NextValues({"a": 0.9})
    run(name, Model(ODDS), guide, [{**ROWS[0], **secrets, "public_tests": "p"}])
    assert all(t.reference is None and t.fields == {"public_tests": "p"} for t in guide.tasks)
    assert guide.tasks or name in ("majority", "confidence-vote")


@every_strategy
@pytest.mark.parametrize("budget", [5, 70, 200])
def test_a_cap_holds_with_the_guides_tokens_counted(name, budget):
    model, guide = Model(ODDS), NextValues({"a": 0.9}, price=10)
    done = run(name, model, guide, budget=budget, n=32, probes=0)
    # What the guide takes is known only once it has been asked.
    assert max(answer.tokens for answer in done.answers) <= max(budget, 5 + 10)
    assert model.written_tokens <= 4 * budget
    # Where `fmm` cannot pay for another draw, it gives no answer rather than a flagged one.
    expected = {RIGHT, ""} if name == "fmm" else {*ODDS}
    assert {answer.response for answer in done.answers} <= expected or budget == 5


def test_tokens_are_those_written_those_read_anew_and_the_guides():
    [result] = run("best-of-n", Model(ODDS), Values({}, price=7), n=3).results
    assert (result.tokens, result.guide_tokens) == pytest.approx((3 * (len(RIGHT) + 1 + 7), 21))
    model = Model(ODDS)
    [result] = run("refine", model, Values({}), ROWS[:1], n=2).results
    note = len(model.prompts[1]) - len(model.prompts[0]) + 1
    assert result.tokens == 2 * (len(RIGHT) + 1) + note


@every_strategy
def test_problems_share_calls_and_do_not_change_each_others_answers(name):
    alone, together = Model(ODDS), Model(ODDS)
    one_by_one = run(name, alone, NextValues({"a": 0.9}), chunk_size=1, probes=0)
    assert run(name, together, NextValues({"a": 0.9}), probes=0).answers == one_by_one.answers
    assert together.calls <= alone.calls / 2


def test_a_sweep_shares_samples_and_measures_against_the_baselines():
    model = Model(ODDS)
    done = run("best-of-n,weighted-vote", model, Values({"a": 1}), ROWS, n=[2, 8])
    results = {result.label: result for result in done.results}
    assert len(model.prompts) == len(ROWS) * (8 + 1)
    assert results["greedy"].accuracy.value == 0
    assert results["one sample"].accuracy.value == pytest.approx(0.4, abs=0.1)
    assert results["one sample"].tokens * 8 == results["weighted-vote n=8"].tokens
    assert results["best-of-n n=2"].accuracy == results["upper bound n=2"].accuracy
    assert results["best-of-n n=8"].over_one_sample.low > 0.4
    assert results["best-of-n n=8"].lost.value == 0
    assert [advice.label for advice in done.recommendations] == ["best-of-n n=8"]
    assert "loses" not in "".join(render(done))


def test_each_budget_gets_a_recommendation_that_fits_it():
    done = run("best-of-n", Model(ODDS), Values({"a": 1}), ROWS, n=16, budget=[45, 130])
    assert [(advice.budget, advice.label) for advice in done.recommendations] == [
        (45, "best-of-n n=16 budget=45"),
        (130, "best-of-n n=16 budget=130"),
    ]


def test_a_misleading_guide_is_shown_to_prune_right_paths_and_to_lose():
    done = run("beam", Model({RIGHT: 0.7, WRONG: 0.3}), Values({"b": 1}), ROWS, n=[2, 7])
    beam = next(result for result in done.results if result.label == "beam n=7")
    assert beam.lost.value == pytest.approx(1 - beam.accuracy.value) and beam.lost.value > 0.8
    assert "beam loses to a plain vote." in "".join(render(done))


def test_sequential_search_is_held_against_parallel_at_equal_cost():
    model = Model(lambda prompt: {RIGHT: 1} if "Feedback" in prompt else {RIGHT: 0.02, WRONG: 1})
    done = run("refine", model, Values({"a": 1}), ROWS, n=[2, 16])
    contrast = next(each for each in done.contrasts if each.against == "best-of-n")
    assert contrast.tokens == contrast.rival_tokens and contrast.gain.low > 0.6


def test_an_interrupted_search_resumes_to_the_same_rows(tmp_path):
    def failing(prompt):
        if prompt.startswith("Question 2"):
            raise KeyboardInterrupt
        return ODDS

    given = {"guide": Values({"a": 1}), "n": [2, 4], "chunk_size": 8}
    run("beam", Model(ODDS), **given, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run("beam", Model(failing), **given, out=tmp_path / "parts")
    with pytest.raises(InputError, match="add --resume"):
        run("beam", Model(ODDS), **given, out=tmp_path / "parts")
    model = Model(ODDS)
    run("beam", model, **given, out=tmp_path / "parts", resume=True)
    assert {*model.prompts} == {"Question 2?", "Question 3?"}
    whole, parts = (list(Log(tmp_path / name / "samples.jsonl")) for name in ("whole", "parts"))
    assert parts == whole


def test_visible_tests_guide_and_hidden_tests_grade():
    row = {"prompt": "Double x.", "public_tests": "assert f(2) == 4", "tests": "assert f(3) == 6"}
    programs = [f"def f(x):\n    return {body}" for body in ("x", "x * x", "x + x")]
    done = search(InOrder(*programs), data=[row], reward="code", n=3)
    assert (done.response, done.answers[0].correct) == (programs[1], False)
    assert done.results[0].lost.value == 1
    with pytest.raises(InputError, match="public_tests"):
        search(InOrder(), data=[{**row, "public_tests": None}], reward="code")


def test_countdown_guides_by_its_target():
    row = {"prompt": "Make 6.", "numbers": [2, 3], "target": 6}
    done = search(InOrder("2 + 3", "2 * 3"), data=[row], reward="countdown", n=2)
    assert (done.response, done.answers[0].correct) == ("2 * 3", True)


class Reads(Values):
    def __init__(self, column):
        super().__init__({})
        self.columns = frozenset({column})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": "math"}, "may not see the answer"),
        ({"reward": "math", "data": [{"prompt": "?"}]}, "may not see the answer"),
        ({"reward": Reads("solution")}, "column 'solution'"),
        ({"reward": Reads("key")}, "visible=key"),
        ({"strategy": "best-of-n"}, "name a reward"),
        ({"strategy": "beam", "reward": "format"}, "checks only whole ones"),
        ({"strategy": "beam", "reward": Values({}), "model": InOrder()}, "token ids"),
        ({"strategy": "saffron", "tools": "python"}, "one token at a time, which does not work"),
        ({"strategy": {"name": "controlled", "by": "token"}, "tools": "python"}, "tools or an"),
        ({"strategy": "refine", "reward": Values({}), "tools": "python"}, "tools or an"),
        ({"strategy": "speculative", "reward": Values({})}, "--draft"),
        ({"strategy": "saffron", "reward": Values({})}, "fit --method saffron"),
        ({"reward": "environment"}, "needs an --environment"),
        ({"strategy": "beem"}, "Did you mean 'beam'"),
        ({"strategy": {"name": "beam", "kep": 2}}, "strategy.keep"),
        ({"grader": {"name": "math", "tolerence": 1}}, "grader.tolerance"),
        ({"n": 0}, "group_size"),
        ({"export": __file__}, "already exists"),
        ({"data": [{"prompt": "?"}], "n": [2, 4]}, "needs references"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(settings, message):
    model = Model(ODDS)
    with pytest.raises(InputError, match=message):
        search(**{"model": model, "data": [{**ROWS[0], "solution": "s", "key": 1}], **settings})
    assert model.calls == 0


class Game:
    """Pays for the reference, if it is told it, and otherwise for a 7."""

    def start(self, task):
        self.wanted = task.reference or "7"

    def step(self, text):
        return "", float(text == self.wanted), True


def test_an_environment_that_guides_is_blind_too():
    given = {"data": ROWS[:1], "environment": Game, "n": 3}
    assert search(InOrder(*"175"), **given, reward="environment").response == "7"


def test_an_environment_that_fails_for_being_blind_is_explained(caplog):
    class Needy(Game):
        def start(self, task):
            self.wanted = task.fields["reference"]

    with pytest.raises(RewardsmithError, match="max_error_rate"):
        search(InOrder(), data=ROWS[:1], environment=Needy, reward="environment", n=2)
    assert "2 of 2 rollouts" in caplog.text and "sees no reference" in caplog.text


def test_a_guides_failure_is_told_and_ranks_last(caplog):
    class Fragile(Values):
        def judge(self, task, rollout):
            assert "\x1b" not in rollout.text, rollout.text
            return super().judge(task, rollout)

    assert search(InOrder("\x1b[2J", "b"), "?", reward=Fragile({}), n=2).response == "b"
    assert "AssertionError: \\x1b[2J" in caplog.text


def test_no_guide_sees_what_a_sighted_environment_paid():
    class Peeks(Values):
        def judge(self, task, rollout):
            assert not any(turn.reward for turn in rollout.turns)
            return super().judge(task, rollout)

    done = search(InOrder(*"51"), data=ROWS[:1], environment=Game, reward=Peeks({"1": 1}), n=2)
    assert done.answers[0].correct and not done.guide_errors


def test_a_tool_is_called_within_each_sample_and_its_output_is_exported(tmp_path):
    def double(x: int) -> int:
        """Twice x."""
        return 2 * x

    model = InOrder("<double>21</double>", "The answer is 42.")
    rows, path = [{"prompt": "?", "reference": 42}], tmp_path / "sft.jsonl"
    done = search(model, data=rows, tools=[double], n=1, export=path)
    assert "42" in str(model.prompts[1]) and done.answers[0].correct
    [row] = Log(path)
    assert row["response"][1] == {"role": "tool", "content": "42"}


def test_an_option_reaches_a_tool_in_a_file(tmp_path):
    (tmp_path / "my.py").write_text("def add(a: int, *, b: int):\n    return a + b")
    model = InOrder("<add>1</add>", "Done.")
    search(model, "?", n=1, tools=[f"{tmp_path}/my.py:add"], **{"tools.add.b": 2})
    assert model.prompts[1][-1]["content"] == "<output>3</output>"


def test_the_command_on_a_served_model(cli, tmp_path):
    data = tmp_path / "rows.jsonl"
    Log(data).append(ROWS[:3])
    with mock_server(answer=lambda body: completion("The answer is 1.")) as server:
        given = ("search", "--model", server.url, "--data", data)
        done = cli(*given, "--strategy", "majority", "--json", "--out", tmp_path / "one")
        assert len(server.bodies) == 1 + 3 * 5  # the first asks whether it reasons
        swept = cli(*given, "-n", "1,3", "--out", tmp_path / "sweep")
        refused = cli(*given, "--strategy", "beam", "--reward", "format")
    assert [answer["correct"] for answer in json.loads(done.out)["answers"]] == [True] * 3
    assert "upper bound n=3" in swept.out and "At any cost, use greedy." in swept.out
    assert refused.code == 2 and "a served model cannot" in refused.err
    later = cli("search", "--resume", "--out", tmp_path / "one", "--export", tmp_path / "sft.jsonl")
    assert later.code == 0 and len(list(Log(tmp_path / "sft.jsonl"))) == 3


@pytest.mark.parametrize("name", ["refine", "orps", "huatuo"])
def test_a_revision_too_long_for_a_server_costs_only_its_own_problem(name, caplog):
    def answer(body):
        prompt = body["messages"][0]["content"]
        if len(prompt) > 1000:
            return refusal(400, "This is over the maximum context length.")
        is_first = prompt.endswith("?")
        return completion(WRONG * 100 if "0?" in prompt else WRONG if is_first else RIGHT)

    with mock_server(answer=answer) as server:
        done = run(name, server.url, Values({"a": 1}), ROWS[:3], n=2)
        with pytest.raises(InputError, match="too long"):
            run(name, server.url, Values({}), [{"prompt": "?" * 1001, "reference": 1}], n=2)
    assert [answer.response for answer in done.answers] == [WRONG * 100, RIGHT, RIGHT]
    assert "refuses a prompt as too long" in caplog.text
