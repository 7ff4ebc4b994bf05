"""`rewardsmith report`, on folders in every state."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rewardsmith.auditing.records import Audit, JudgeBias
from rewardsmith.core.settings import read_toml
from rewardsmith.reports import write_audit_report
from tests.reports.made_up import MadeUpRun, learning_run


@pytest.fixture
def report(cli):
    def write(*arguments):
        outcome = cli("report", *arguments, "--json")
        assert outcome.code == 0, outcome.err
        written = json.loads(outcome.out)
        page = Path(written["report"]).read_text(encoding="utf-8")
        assert len(page.encode()) == written["bytes"]
        return page

    return write


def test_a_finished_run_leads_with_its_verdict(tmp_path, report):
    page = report(learning_run(tmp_path).finish().path)
    order = ["Finished", "goes from 25.0% to 75.0%", "<h2>Curves", "<h2>Monitors", "<h2>Rollouts"]
    assert sorted(order, key=page.index) == order
    assert "22 / 2" in page
    assert (tmp_path / "report.html").exists()


def test_the_problems_that_a_model_wrote_are_shown_as_text(tmp_path, report):
    run = learning_run(tmp_path).finish()
    assert "<h2>Problems" not in report(run.path)
    rows = ({"step": n, "prompt": f"<b>problem {n}.", "origin": {"from": n}} for n in range(150))
    (tmp_path / "problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = report(run.path)
    assert "75 of the 150 problems" in page and "&lt;b&gt;problem 148." in page


def test_the_users_home_folder_is_not_named(tmp_path, report, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    data = {"name": "/home/ada/sums.jsonl", "cache": "/home/adam", "note": "/home/ada/" * 101}
    page = report(MadeUpRun.begin(tmp_path, data=data).path)
    assert "<b>~/sums.jsonl</b>" in page and "/home/adam" in page
    assert "/home" not in page.replace("/home/adam", "")


def test_a_run_that_is_still_writing(tmp_path, report):
    run = MadeUpRun.begin(tmp_path, eval_data={"name": "sums"}).evaluate(range(5)).train(3)
    for log in tmp_path.glob("*.jsonl"):
        with log.open("a") as file:
            file.write('{"step": 4, "prom')
    page = report(run.path)
    assert "Unfinished: step 3 of 20" in page
    assert "no verdict yet" in page
    assert "All 48 rollouts" in page


def test_a_run_that_stopped_before_its_first_step(tmp_path, report):
    assert "No training step has finished" in report(MadeUpRun.begin(tmp_path).path)


def test_a_rising_reward_alone_is_no_verdict(tmp_path, report):
    page = report(MadeUpRun.begin(tmp_path).train(20).finish().path)
    assert "cannot show whether the model learned" in page


def test_a_supervised_run_is_not_said_to_sample(tmp_path, report):
    run = MadeUpRun.begin(tmp_path).train(2)
    assert "Each step samples" in report(run.finish(sampled=True).path)
    assert "Each step samples" not in report(run.finish(sampled=False).path)


def test_an_audits_page_shows_a_judges_bias(tmp_path):
    result = Audit("judge", 1, 1, 1, 1, 1.0, (), (), leanings=JudgeBias(8, 0.75, None))
    page = write_audit_report(result, tmp_path / "audit.html").read_text(encoding="utf-8")
    assert "75% for the longer response" in page


def test_a_finished_run_that_goes_further_is_unfinished_again(tmp_path, report):
    run = MadeUpRun.begin(tmp_path).train(2).finish()
    run.folder.save_checkpoint(2, {}, lambda folder: None)
    run.folder.begin(read_toml(run.folder.config), run.folder.latest_checkpoint())
    assert "Unfinished: step 3" in report(run.train(1).path)


def test_findings_controls_and_a_stop_are_told(tmp_path, report):
    run = learning_run(tmp_path / "run")
    learning_run(run.folder.control("random").path, stand_in="random").finish()
    run.folder.findings.append([{"step": 9, "monitor": "reward-hacking", "message": "It rose."}])
    controls = [{"name": "random", "sentence": "A random reward gains as much."}]
    page = report(run.finish(stopped_by="reward-hacking", best_step=7, controls=controls).path)
    for told in ("It rose.", "that of step 7", "gains as much", '"name":"random control"'):
        assert told in page
    assert '"marks":[9]' in page


def test_an_earlier_step_evaluated_last_takes_its_place_on_the_curve(tmp_path, report):
    run = learning_run(tmp_path)
    run.step = 7
    page = report(run.evaluate(range(20)).path)
    assert '"x":[0,7,20],"y":[0.25,0.5,0.75]' in page


def test_an_audit_writes_its_page_but_never_over_another_file(tmp_path, cli):
    data, page = tmp_path / "data.jsonl", tmp_path / "audit.html"
    data.write_text('{"prompt": "What is 6 * 7?", "reference": "42"}\n')
    audit = ("audit", "--reward", "math", "--data", data, "--report")
    assert cli(*audit, data).code == 2
    assert cli(*audit, page).code == 0
    assert "No check found a flaw" in page.read_text()


def test_a_diverged_metric_is_named(tmp_path, report):
    run = MadeUpRun.begin(tmp_path).log_step([], loss=1.0).log_step([], loss=float("nan"))
    assert "loss was not a finite number at 1 step" in report(run.path)


def test_the_reward_report_joins_the_recipe_to_the_run(tmp_path, report):
    stated = {"owner": "The maths team", "funding": "A grant"}
    page = report(MadeUpRun.begin(tmp_path, reward_report=stated).train(1).path)
    for told in ("The maths team", "A grant", "objective clipped (low = 0.2)", "16 responses"):
        assert told in page
    assert "<code>contact</code>" in page


def test_overlaid_runs_are_told_apart_and_their_settings_compared(tmp_path, report):
    runs = [MadeUpRun.begin(tmp_path / name / "run", seed=s) for s, name in enumerate("ab", 41)]
    page = report(*(run.train(2).path for run in runs), "--out", tmp_path / "both.html")
    for told in ('"name":"a/run"', '"name":"b/run"', "<td>41</td><td>42</td>"):
        assert told in page
    assert not (runs[0].path / "report.html").exists()


def test_only_a_report_is_replaced(tmp_path, cli):
    run, out = MadeUpRun.begin(tmp_path), tmp_path / "out.html"
    assert [cli("report", run.path, "--out", out).code for _ in range(2)] == [0, 0]
    config = run.folder.config.read_text()
    refused = cli("report", run.path, "--out", run.folder.config)
    assert (refused.code, run.folder.config.read_text()) == (2, config)
    assert "is not a report" in refused.err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rollouts.jsonl", "oops\n", "rollouts.jsonl, line 1, is damaged"),
        ("rollouts.jsonl", "{}\n", "is damaged: KeyError"),
        ("metrics.jsonl", "[1]\n", "is damaged"),
        ("config.toml", "= 3", "not valid TOML"),
        ("config.toml", "other_tool = 3", "is damaged"),
        ("summary.json", '{"format_version": 99}', "newer rewardsmith"),
    ],
)
def test_a_damaged_file_gets_one_message(tmp_path, cli, name, text, cause):
    MadeUpRun.begin(tmp_path)
    (tmp_path / name).write_text(text)
    outcome = cli("report", tmp_path)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err


def test_other_places_are_refused(tmp_path, cli):
    run = MadeUpRun.begin(tmp_path / "run").path
    refusals = {
        "is not a folder": [tmp_path / "absent"],
        "holds no run, evaluation or comparison": [tmp_path],
        "only runs can be overlaid": [run, tmp_path],
        "there is no folder": [run, "--out", tmp_path / "absent" / "report.html"],
    }
    for cause, arguments in refusals.items():
        outcome = cli("report", *arguments)
        assert outcome.code == 2
        assert cause in outcome.err


def test_it_needs_no_torch(tmp_path):
    program = (
        "import sys; from rewardsmith.reports import write_report; "
        "write_report(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, learning_run(tmp_path).path], check=True)
