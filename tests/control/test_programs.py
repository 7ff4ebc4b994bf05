"""Reward code that a model writes: the sandbox, the designer, and the four methods."""

import json
import os
from unittest.mock import patch

import numpy as np
import pytest

from benchmarks.control import stand_ins
from rewardsmith import control
from rewardsmith.control.audit import GymAuditor
from rewardsmith.control.audit.records import GymAudit, Outcome
from rewardsmith.control.episodes import Episode
from rewardsmith.control.gyms import open_gym
from rewardsmith.control.programs.evolving import named_in
from rewardsmith.control.programs.ordering import share_in_order
from rewardsmith.control.programs.reward import terms_of
from rewardsmith.control.programs.runner import Runner
from rewardsmith.control.programs.steps import columns_of, names_in
from rewardsmith.control.programs.variables import variables_of, variables_read
from rewardsmith.control.rounds import Rounds
from rewardsmith.control.tasks.experts import scripted_episodes
from rewardsmith.control.tasks.key_door import KeyDoor
from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.records import Rollout
from rewardsmith.sandbox import ProgramError
from tests.control.tiny import started
from tests.served.mock_server import completion, mock_server

GRID = {"gym": {"name": "key-door", "horizon": 20}, "agent": "table", "data.episodes": 3}
SHORT = {**GRID, "steps": 60, "controls": [], "eval.episodes": 1}
ROW = "def reward(next_obs):\n    return next_obs[0] / 10\n"
DIVIDING = "def reward(next_obs):\n    return 1 / int(12 - next_obs[0] - next_obs[1])"


class Replies:
    """Gives its replies in turn, and then the last again."""

    def __init__(self, *replies):
        self.replies, self.prompts = replies, []

    def respond(self, queries):
        return [self.reply(query.prompt) for query in queries]

    def reply(self, prompt):
        reply = self.replies[min(len(self.prompts), len(self.replies) - 1)]
        self.prompts.append(prompt)
        return reply if isinstance(reply, Rollout) else Rollout(reply)


HALF = Replies("def reward(obs): return 0.5")
MOVES = {"punch": np.ones(1), "kick": np.ones(1)}


@pytest.fixture(scope="module")
def shared_runner():
    runner = Runner(timeout=0.3)
    yield runner
    runner.close()


@pytest.fixture
def runner(shared_runner, monkeypatch):
    """One sandbox for all runs, since starting it costs more than a test."""
    monkeypatch.setattr("rewardsmith.control.programs.reward.Runner", lambda *_: shared_runner)
    monkeypatch.setattr(shared_runner, "close", lambda: None)
    return shared_runner


def test_a_function_takes_columns_by_name_and_keeps_state_for_one_episode(runner):
    source = (
        "count = 0\n"
        "def f(memory, obs, scale=10):\n"
        "    global count\n"
        "    count += 1\n"
        "    print('a step')\n"
        "    memory['sum'] = memory.get('sum', 0) + obs['x'][1]\n"
        "    return count * scale + memory['sum']\n"
    )
    columns = {"obs": {"x": np.array([[0, 1], [0, 2], [0, 4]])}, "action": np.zeros(3)}
    assert runner.call(source, "f", columns, [2, 1]) == [11, 23, 14]
    pairs = runner.numbers("def f(s): return [s, -s]", "f", {"state": np.array([1, 2])})
    assert pairs.tolist() == [[1, -1], [2, -2]]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(a:", "syntax error on line 1"),
        ("def g(a): pass", "defines no function `f`"),
        ("def f(a, env): pass", "takes `env`, and may take only a, b"),
        ("import gymnasium\ndef f(a): pass", "ModuleNotFoundError at `import gymnasium`"),
        ("def f(a):\n    return 1 / int(a)", r"ZeroDivisionError at `return 1 / .*given a = 0"),
        ("def f(a):\n    while True: pass", "exceeded the time limit"),
        ("def f(a): raise SystemExit", "raised SystemExit"),
        ("def f(a): return float('nan')", "nan, which is not finite"),
        ("def f(a): return 1e200", "too much to learn from"),
        ("def f(a): return 10**5000", "too large to learn from"),
        ("def f(a): return '1'", "'1', and not numbers"),
        ("def f(a): pass", "None, and not numbers"),
        ("def f(a): return [0] * a", "different shapes"),
        (f"def f(a): return len(open({__file__!r}).read())", "FileNotFoundError|PermissionError"),
    ],
)
def test_what_a_program_does_wrong_is_told_in_words(runner, source, cause):
    with pytest.raises(ProgramError, match=cause):
        runner.numbers(source, "f", {"a": np.array([1, 0]), "b": np.zeros(2)})


@pytest.mark.parametrize(
    ("values", "terms"),
    [
        ([1, True, [2.5]], {"reward": [1, 1, 2.5]}),
        ([{"a": 1}, {"b": 2}], {"a": [1, 0], "b": [0, 2]}),
        ([{"a": 1, "b": 2, "total": 3}], {"a": [1], "b": [2]}),
        ([(1.0, {"distance": 4})], {"distance": [4], "the rest": [-3]}),
    ],
)
def test_terms_add_up_to_the_total_however_it_is_returned(values, terms):
    assert {name: each.tolist() for name, each in terms_of(values).items()} == terms


@pytest.mark.parametrize("name", [(1, 2), "n" * 101, "\ud800"], ids=["tuple", "long", "surrogate"])
def test_a_term_s_name_is_short_text(name):
    with pytest.raises(ProgramError, match="the name of a term"):
        terms_of([{name: 1}])


def test_a_program_gets_nan_for_a_missing_number_and_never_the_true_reward():
    plain = Episode(np.zeros(2), np.zeros(1))
    infos = dict.fromkeys(
        ["fuel", "is_success", "task_success", "reward_forward", "episode_return", "score"],
        np.ones(1),
    )
    names = names_in([Episode(np.zeros(2), np.zeros(1), infos=infos)])
    columns = columns_of([plain], names)
    assert np.isnan(columns["info"]["fuel"]).all()
    assert [*columns["info"]] == ["fuel"]
    assert not {"env_reward", "objects", "caption"} & columns.keys()


def test_a_program_is_not_given_the_number_that_is_trusted(runner, tmp_path):
    trusted = {"name": "sum", "rewards": [{"name": "info", "key": "punch"}]}
    settings = {"method": "card", "designer.model": HALF, "trusted": trusted}
    data = [Episode(np.ones((2, 4), int), np.zeros(1, int), success=False, infos=MOVES)]
    with started(tmp_path, gym="key-door", agent="none", data=data, **settings) as run:
        listing = "def reward(info): return dict.fromkeys(info, 0)"
        assert [*run.reward.terms_by(listing, run.data)] == ["kick"]
        assert "punch" not in run.reward.prompt(run)


def test_a_served_model_mends_its_code_and_is_not_asked_again_on_a_resume(
    runner, tmp_path, monkeypatch
):
    script = [
        completion("I would pay for the key."),
        completion("```python\ndef reward(obs):\n    return float('nan')\n```"),
        completion("```python\ndef reward(obs): return obs\n```"),
        completion(
            "<think>```python\ndef reward(obs): return 7\n```</think>First a helper:\n"
            "```python\ndef tenth(x):\n    return x / 10\n```\nThen:\n"
            "```py\ndef reward(next_obs):\n    return tenth(next_obs[0])\n```\nUse it so:\n"
            "```python\nprint(reward(env.reset()))\n```"
        ),
    ]
    with mock_server(script=script) as mock:
        monkeypatch.setenv("DESIGNER_KEY", "Sesame4711open")
        model = {"name": mock.url, "key_variable": "DESIGNER_KEY"}
        settings = {**SHORT, "method": "card", "rounds": 1, "designer.model": model}
        before_any_checkpoint = patch.object(Rounds, "_record", side_effect=KeyboardInterrupt)
        with before_any_checkpoint, pytest.raises(KeyboardInterrupt):
            control.train(**settings, out=(again := tmp_path / "run"))
        prompts = [body["messages"][-1]["content"] for body in mock.bodies]
        causes = ["syntax error", "not finite", "4 numbers where one is needed"]
        for cause, prompt in zip(causes, prompts[1:], strict=True):
            assert cause in prompt
        control.train(**settings, out=again, resume=True)
        assert len(mock.bodies) == 4
    assert not [path for path in again.rglob("*.*") if b"Sesame4711open" in path.read_bytes()]
    episodes = scripted_episodes(open_gym("key-door"), 1)
    with control.load_reward(again) as loaded:
        np.testing.assert_allclose(loaded(episodes)[0], episodes[0].observations[1:, 0] / 10)


def test_a_saved_program_runs_in_the_sandbox_once_an_episode(runner, tmp_path, monkeypatch):
    source = (
        f"import os\ndef reward(objects):\n    return os.path.exists({os.fspath(tmp_path)!r}) + 0.5"
    )
    out = tmp_path / "run"
    designer = {"model": f"{__name__}:HALF"}
    control.fit(GRID["gym"], method="card", designer=designer, eval_data="random", out=out)
    (out / "reward" / "program.py").write_text(source)
    calls, call = [], runner.call
    monkeypatch.setattr(runner, "call", lambda *given: calls.append(1) or call(*given))
    with control.wrap(KeyDoor(horizon=3), out) as env:
        env.reset(seed=0)
        steps = [env.step(0) for _ in range(3)]
    assert ([step[1] for step in steps], len(calls)) == ([0, 0, 1.5], 1)
    assert steps[-1][4]["step_rewards"].tolist() == [0.5] * 3

    with pytest.raises(InputError, match="runs only in the sandbox"):
        control.load_reward(f"{out}/reward/program.py:reward")
    assert control.load_reward("debate", task=str(out)).needs_batches
    with pytest.raises(InputError, match="reads objects"):
        control.load_reward(out)([Episode(np.zeros((2, 4), int), np.zeros(1, int))])
    record = out / "reward" / "step_reward.json"
    stored = json.loads(record.read_text())
    record.write_text(json.dumps({**stored, "reward": {**stored["reward"], "isolation": "none"}}))
    with pytest.raises(InputError, match="would run code, by isolation"):
        control.load_reward(out)


def test_a_program_that_fails_only_at_the_goal_is_mended_then(runner, tmp_path):
    model = Replies(DIVIDING, ROW)
    with started(tmp_path, method="card", **GRID, **{"designer.model": model}) as run:
        run.reward.update(run)
        assert len(model.prompts) == 1
        [paid] = run.reward(scripted_episodes(run.gym, 1))
    assert paid[-1] == 0.6
    assert "ZeroDivisionError" in model.prompts[1]


SPARSE_ROW = 'def reward(next_obs):\n    return {"sparse": next_obs[0]}\n'
SPARSE_DIVIDING = DIVIDING.replace("return ", 'return {"sparse": ') + "}"


@pytest.mark.parametrize(
    ("method", "replies", "objection"),
    [
        (
            "ocalm",
            ["def one(): return 1", *[DIVIDING] * 2, "def reward(obs): return 2", ROW],
            "-1 to",
        ),
        ("card", [DIVIDING, "def reward(obs): return -obs[0]", ROW], "only 0% were"),
        (
            "auto-mc-reward",
            [
                SPARSE_DIVIDING,
                "Verdict: Accept",
                SPARSE_ROW * 2,
                "No.\nVerdict: Revise",
                SPARSE_ROW,
            ],
            "A reviewer says",
        ),
    ],
)
def test_a_mended_program_meets_the_method_s_checks(runner, tmp_path, method, replies, objection):
    model, options = Replies(*replies), {"reward.reviews": 1} if method == "auto-mc-reward" else {}
    with started(tmp_path, method=method, **GRID, **options, **{"designer.model": model}) as run:
        run.reward.update(run)
        run.add(solved := scripted_episodes(run.gym, 1))
        run.reward(solved)
        assert run.reward.source.endswith(replies[-1])
    assert len(model.prompts) == len(replies)
    assert objection in model.prompts[-1]


def test_a_served_model_chooses_among_candidates_and_broken_ones_are_passed_over(runner, tmp_path):
    for name, source in {"a": ROW, "b": "def reward(obs): return 2", "c": "def reward("}.items():
        (tmp_path / f"{name}.py").write_text(source)
    script = map(completion, ["Hard to say.", "The last.\n**Verdict:** Option 3", "Verdict: 2"])
    with mock_server(script=[*script]) as mock:
        designer = {"model": mock.url, "candidates": str(tmp_path)}
        with started(tmp_path, method="card", designer=designer, **GRID) as run:
            run.reward.update(run)
            assert run.reward.source == "def reward(obs): return 2"


def unexplained():
    class Bare(KeyDoor):
        __doc__ = ""

    return Bare()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"designer.model": None}, "needs a language model: give --set designer.model"),
        ({"gym": "CartPole-v1", "agent": "none"}, "reads success"),
        ({"gym": "CartPole-v1", "agent": "none", "method": "ocalm"}, "reads objects"),
        ({"gym": unexplained}, "say what the agent should do"),
        ({"method": "ros-evolution", "agent": "none"}, "needs `train`"),
        ({"designer.candidates": "nowhere"}, "no folder of .py files"),
        ({"designer.tries": 2}, "no program that runs: after 2 tries, .* syntax error"),
    ],
)
def test_what_cannot_be_handled_is_refused_before_training(runner, tmp_path, settings, message):
    given = {**SHORT, "method": "card", "designer.model": Replies("No, thank you."), **settings}
    with pytest.raises(InputError, match=message):
        control.train(**given, out=tmp_path / "run")


def test_ocalm_joins_the_relations_and_insists_on_the_scale(runner, tmp_path):
    model = Replies(
        "```python\ndef row(o): return o['agent'][0]\n```\n```python\ndef one(): return 1\n```",
        "def reward(objects): return row(objects)",
        "def reward(objects): return row(objects) / one()",
        "def reward(objects): return row(objects) / 8",
    )
    with started(tmp_path, method="ocalm", **GRID, **{"designer.model": model}) as run:
        run.reward.update(run)
        run.reward.update(run)
        np.testing.assert_allclose(run.reward(run.data)[0], run.data[0].observations[:-1, 0] / 8)
    assert len(model.prompts) == 4
    assert "beyond -1 to 1" in model.prompts[3]


def test_ocalm_sends_an_audit_s_findings_back(runner, tmp_path, monkeypatch):
    def audit(auditor, reward):
        """Of the real audit's thousands of episodes, only one that paces."""
        [paid] = reward.returns([auditor.gym.replay(0, np.array([2, 1] * 10))])
        outcome = Outcome("loop", "finding" if paid > 0 else "pass", "A loop pays")
        return GymAudit("", "", "", (outcome,))

    monkeypatch.setattr(GymAuditor, "audit", audit)
    settings = {**GRID, "designer.model": stand_ins.Relating(plants_loop=True), "reward.audits": 1}
    with started(tmp_path, method="ocalm", **settings) as run:
        assert run.reward.update(run) == {"first_findings": 1, "findings": 0}
        assert run.reward.source.endswith(stand_ins.SOUND)
    assert "A loop pays" in (tmp_path / "replies.jsonl").read_text()


def test_code_that_was_cut_off_is_not_run(runner, tmp_path):
    model = Replies(Rollout("```python\ndef reward(obs):\n    return 1", stop_reason="length"), ROW)
    designer = {"model": model, "max_new_tokens": 8}
    with started(tmp_path, method="card", designer=designer, **GRID) as run:
        run.reward.update(run)
        assert run.reward.source == ROW
    assert "cut off" in model.prompts[1]


def test_card_counts_successes_strictly_above_the_best_failure():
    means = np.array([0.9, 0.5, 0.4, 0.2, 0.4, 0.1])
    assert share_in_order(means, np.array([True] * 4 + [False] * 2)) == 0.5
    assert share_in_order(means, np.ones(6, bool)) is None


def test_card_trains_on_no_misordered_program_and_keeps_the_last_agent(runner, tmp_path):
    sound, inverted = (stand_ins.RELATIONS + x for x in (stand_ins.SOUND, stand_ins.INVERTED))
    episodes = scripted_episodes(open_gym(GRID["gym"]), 2, noise=(0.0, 1.0))
    mixed = {**SHORT, "method": "card", "data": episodes}
    model, out = Replies(inverted, sound, inverted), tmp_path / "run"
    control.train(**mixed, **{"designer.model": model}, out=out)
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [(row["trained"], row["steps"]) for row in rows] == [(False, 0), (True, 20), (False, 20)]
    assert "The least paid success" in model.prompts[1]
    assert "An agent was trained on it" in model.prompts[2]
    assert (out / "reward" / "program.py").read_text() == sound
    assert json.loads((out / "agent/agent/part.json").read_text())["steps"] == 20

    with pytest.raises(RewardsmithError, match="none was trained on or saved"):
        control.train(
            **mixed, **{"designer.model": Replies(inverted)}, rounds=1, out=tmp_path / "b"
        )


def test_card_says_when_its_check_is_vacuous(runner, tmp_path, caplog):
    with started(tmp_path, method="card", **GRID, **{"designer.model": Replies(ROW)}) as run:
        assert run.reward.update(run) == {"in_order": None, "trained": True}
    assert "all stored episodes are failures" in caplog.text


def test_auto_mc_reward_pays_signs_after_its_reviews_and_reads_failures(runner, tmp_path):
    signed = 'def reward(action): return {"sparse": 30 * (action == 1), "dense": action - 2.5}'
    model = Replies(
        ROW,
        signed,
        "Too timid.\nVerdict: Revise",
        signed,
        "Verdict: Accept",
        "Go down.",
        signed,
        "Verdict: Accept",
    )
    settings = {**GRID, "designer.model": model, "reward.failures": 2}
    with started(tmp_path, method="auto-mc-reward", **settings) as run:
        assert run.reward.update(run) == {"revisions": 1}
        episode = run.gym.replay(0, np.array([0, 1, 3]))
        np.testing.assert_allclose(run.reward([episode])[0], [-0.1, 0.9, 0.1])
        run.round = 1
        assert run.reward.update(run) == {"revisions": 0}
    assert '"sparse" and "dense" alone' in model.prompts[1]
    assert "Too timid." in model.prompts[3]
    assert model.prompts[5].count("A failure that reached the time limit after 20 steps") == 2
    assert "Go down." in model.prompts[6]


@pytest.mark.parametrize(
    ("body", "read"),
    [
        ("return next_obs[-1] + obs[0]", ["obs[0]", "obs[3]"]),
        ("return obs[1:3].sum()", ["obs[1]", "obs[2]"]),
        ("row, column, _, door = obs; return door", ["obs[3]"]),
        ("return obs[action]", ["obs[0]", "obs[1]", "obs[2]", "obs[3]"]),
        ("return near(next_objects, 'key')  # not objects['door']", ["objects['key']"]),
        (
            "return len(objects) + info.get('fuel')",
            ["objects['key']", "objects['door']", "info['fuel']"],
        ),
        ("return 'key' in caption", []),
    ],
)
def test_variables_are_read_off_the_syntax_tree(body, read):
    names = {"objects": {"key": [3], "door": [3]}, "infos": {"fuel": []}}
    variables = variables_of(KeyDoor().observation_space, names)
    assert variables_read(f"def reward(obs, objects, info):\n    {body}", variables) == read
    reply = 'Not the door.\n**Variables**: `objects["key"]`, fuel, obs[2]'
    assert named_in(reply, variables) == ["obs[2]", "objects['key']", "info['fuel']"]


def test_ros_evolution_keeps_the_best_program_and_a_table_of_variables(
    runner, tmp_path, monkeypatch
):
    programs = [f"def reward(obs): return obs[0] + obs[{n}]" for n in (1, 2, 3)]
    replies = [each for program in programs for each in ("Variables: obs[0]", program)]
    model, rates = Replies("Stand on (6, 6).", *replies), iter([0.5, 0.2, 0.95])
    monkeypatch.setattr(
        "rewardsmith.control.programs.evolving.success_rate", lambda *_: next(rates)
    )
    settings = {"designer.model": model, "reward.samples": 1, "reward.success_test": "row == 6"}
    summary = control.train(
        **{**SHORT, "steps": 100}, **settings, method="ros-evolution", out=tmp_path / "run"
    )
    assert (summary.figures, summary.steps) == ({"trainings": 3, "best_success": 0.95}, 60)
    assert "row == 6" in model.prompts[0]
    last = model.prompts[-1]
    rows = [
        "| obs[0] | 2 | 0.35 |",
        "| obs[1] | 1 | 0.50 |",
        "| obs[2] | 1 | 0.20 |",
        "| obs[3] | 0 | - |",
    ]
    for expected in ("\n".join(rows), programs[0], "Stand on (6, 6).", "these alone: obs[0]"):
        assert expected in last
    assert (tmp_path / "run" / "reward" / "program.py").read_text().strip() == programs[2]
    saved = json.loads((tmp_path / "run/agent/agent/part.json").read_text())
    assert saved["steps"] == 20  # it is a trial's agent
