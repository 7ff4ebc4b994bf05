"""What any release stored still opens, and gives what it gave then.

No check depends on what the sampler draws, which may differ between versions and processors.
"""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import rewardsmith
from rewardsmith import control
from tests.compatibility.store import (
    ASKED,
    BASE,
    ITS_FOLDER,
    PROBE,
    RELEASES,
    RESUMED_STEPS,
    SYSTEMS,
    actions_of,
    logprobs_of,
    paid_by,
    replace_in_files,
)

since_0_2 = pytest.mark.parametrize(
    "release",
    [path for path in sorted(RELEASES.iterdir()) if path.name != "0.1.0"],
    ids=lambda path: path.name,
    indirect=True,
)


@pytest.fixture(autouse=True, params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """The release's own folder. The test runs in a copy of it."""
    copy = shutil.copytree(request.param, tmp_path / "release").resolve()
    replace_in_files(copy, ITS_FOLDER, str(copy))
    monkeypatch.chdir(copy)
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def keys(record, prefix=""):
    """Dotted, for those of tables within it."""
    inner = (keys(v, f"{prefix}{k}.") for k, v in record.items() if isinstance(v, dict))
    return {prefix + key for key in record}.union(*inner)


def test_a_run_resumes_with_its_weights_logs_and_state(cli, release):
    shutil.rmtree("run/model")
    frozen = ["--set", "optimizer.learning_rate=0"]
    assert cli("train", "--out", "run", "--resume", "--steps", 3, *frozen).code == 0

    weights = "run/model/model.safetensors"
    torch.testing.assert_close(load_file(weights), load_file(release / weights), rtol=0, atol=0)
    assert rows("run/metrics.jsonl")[:2] == rows(release / "run/metrics.jsonl")
    assert rows("run/metrics.jsonl")[2]["steps_seen"] == 3
    assert rows("run/rollouts.jsonl")[-1]["score"]["parts"] == {"calls": 3}


def test_a_resumed_adapter_retraces_the_run_that_never_stopped(expected):
    rewardsmith.train(out="adapter", resume=True, steps=RESUMED_STEPS)
    losses = [step["loss"] for step in rows("adapter/metrics.jsonl")]
    assert losses == pytest.approx(expected["adapter_losses"], abs=1e-3)


def test_a_run_resumes_after_its_stages():
    summary = rewardsmith.train(out="staged", resume=True, steps=3)
    assert (summary.steps, summary.stages[0]["note"]) == (3, "kept 2")
    assert {row["prompt"] for row in rows("staged/rollouts.jsonl")} == {"1+1=?", "2+3=?"}


@pytest.mark.parametrize("recipe", ["adapter.toml", "adapter/config.toml"])
def test_a_recipe_trains_as_it_did(recipe, expected):
    summary = rewardsmith.train(recipe, out="again")
    # The adapter starts as no change, but its random half may be drawn anew.
    assert summary.first_loss == pytest.approx(expected["adapter_losses"][0], abs=1e-3)


@pytest.mark.parametrize("recipe", ["own-parts.toml", "run/config.toml"])
def test_a_recipe_of_own_parts_writes_all_that_it_did(cli, recipe, release):
    printed = json.loads(cli("train", recipe, "--out", "again", "--json").out)
    stored = json.loads((release / "run/summary.json").read_text())
    assert keys(stored) <= keys(json.loads(Path("again/summary.json").read_text()))
    assert keys(stored) - {"format_version"} <= keys(printed)
    assert all(Path("again", path.name).exists() for path in (release / "run").iterdir())
    for log in ("metrics.jsonl", "rollouts.jsonl", "evaluations.jsonl", "eval_rollouts.jsonl"):
        assert keys(rows(release / "run" / log)[0]) <= keys(rows(f"again/{log}")[0])


@pytest.mark.parametrize("folder", ["run", "staged", "adapter", "evaluation", "comparison"])
def test_a_report_is_rebuilt(cli, folder):
    printed = json.loads(cli("report", folder, "--json").out)
    assert printed["bytes"] == Path(printed["report"]).stat().st_size
    assert "1+1=?" in Path(folder, "report.html").read_text()


def test_a_run_and_an_evaluation_compare_as_they_did(cli, expected):
    change = json.loads(cli("compare", "run", "evaluation", "--json").out)["changes"]["pass@1"]
    assert [change["a"]["value"], change["b"]["value"]] == pytest.approx(expected["pass@1"])


@pytest.mark.parametrize("model", ["run/model", "adapter/model"])
def test_a_trained_model_answers(model):
    counts = rewardsmith.evaluate(model, **ASKED).counts
    assert counts.responses and not counts.errors


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.1)])
@pytest.mark.parametrize("folder", ["outcome", "process"])
def test_a_reward_model_scores_as_it_did(folder, precision, tolerance, expected):
    score = rewardsmith.load_reward(folder, device="cpu", precision=precision).score(**PROBE)
    then = expected[folder]
    assert [score.value, *score.step_values] == pytest.approx(
        [then["value"], *then["step_values"]], abs=tolerance
    )
    assert (score.correct, list(score.step_ends)) == (then["correct"], then["step_ends"])


@since_0_2
def test_a_resumed_run_on_pictures_retraces_the_one_that_never_stopped(expected):
    rewardsmith.train(out="seeing", resume=True, steps=RESUMED_STEPS)
    losses = [step["loss"] for step in rows("seeing/metrics.jsonl")]
    assert losses == pytest.approx(expected["seeing_losses"], abs=1e-3)


@since_0_2
@pytest.mark.parametrize("run", ["drawing", "drawing-adapter", "unmasking"])
def test_a_diffusion_model_answers_and_resumes_with_its_weights(run, release):
    asked = {"reward": "compressibility"} if run != "unmasking" else {}
    counts = rewardsmith.evaluate(f"{run}/model", **ASKED | asked).counts
    assert counts.responses and not counts.errors

    shutil.rmtree(f"{run}/model")
    summary = rewardsmith.train(out=run, resume=True, steps=3, optimizer={"learning_rate": 0})
    files = [path.relative_to(release) for path in (release / run).glob("model/**/*.safetensors")]
    assert summary.steps == 3 and files
    for file in files:
        torch.testing.assert_close(load_file(file), load_file(release / file), rtol=0, atol=0)


@since_0_2
@pytest.mark.parametrize(
    ("folder", "shown"),
    [
        ("drawing", "data:image/"),
        ("seeing", "data:image/"),
        ("choice", "data.system=add"),
        ("verification", "reproduced"),
        ("credit", "wrong"),
        ("ppo", "key-door"),
        ("step-reward", "key-door"),
    ],
)
def test_a_report_of_a_later_kind_is_rebuilt(cli, folder, shown):
    assert cli("report", folder).code == 0
    assert shown in Path(folder, "report.html").read_text()


@since_0_2
def test_an_export_reads_as_it_did_and_can_be_replaced(expected):
    assert logprobs_of("export") == pytest.approx(expected["export"], abs=1e-3)
    rewardsmith.export("adapter", "export", overwrite=True)
    assert logprobs_of("export") == pytest.approx(expected["export"], abs=1e-3)


@since_0_2
def test_a_search_resumes_with_its_answers(release):
    found = rewardsmith.search(BASE, **ASKED, n=2, out="search", resume=True)
    assert len(found.answers) == 4
    assert rows("search/samples.jsonl") == rows(release / "search/samples.jsonl")


@since_0_2
def test_a_choice_counts_as_an_earlier_evaluation():
    choice = rewardsmith.choose(BASE, **ASKED, vary=SYSTEMS, budget=0, earlier=["choice"])
    assert choice.reused == json.loads(Path("choice/summary.json").read_text())["spent"] > 0


@since_0_2
def test_credit_resumes_with_its_weights(release):
    stored = json.loads((release / "credit/summary.json").read_text())
    assert rewardsmith.credit("credit.toml", out="credit", resume=True).flags == stored["flags"]


@since_0_2
@pytest.mark.parametrize("run", ["adapter", "staged"])
def test_a_run_is_reproduced_from_its_log(run):
    assert rewardsmith.verify(run).verdict == "reproduced"


@since_0_2
def test_cleaned_rows_are_tasks():
    tasks = rewardsmith.load_tasks("cleaned.jsonl")
    assert [task.prompt for task in tasks] == ["2+3=?", "3+4=?", "4+5=?"]
    assert all(0 <= task.column("pass_rate") <= 1 for task in tasks)


@since_0_2
def test_a_hardened_reward_passes_its_own_test_and_its_probes_are_rows(cli):
    assert not all(probe["correct"] for probe in rows("hardened.probes.jsonl"))
    runpy.run_path("hardened.py")["test_probes"]()
    scored = cli("score", "probes.jsonl", "--reward", "hardened.py:reward", "--set", "workers=1")
    statuses = [json.loads(line)["status"] for line in scored.out.splitlines()]
    assert statuses == ["ok"] * len(rows("probes.jsonl"))


@since_0_2
def test_episodes_agents_and_step_rewards_give_what_they_did(expected):
    [episode, _] = control.read_episodes("episodes.npz")
    assert {"actions": episode.actions.tolist(), "total": episode.total} == expected["episode"]
    assert actions_of("ppo", episode) == expected["actions"]
    for folder, paid in expected["paid"].items():
        assert paid_by(folder, episode) == pytest.approx(paid, abs=1e-4)


@since_0_2
@pytest.mark.parametrize("run", ["ppo", "stopped-dqn"])
def test_a_control_run_resumes(run, release):
    summary = control.train(out=run, resume=True)
    assert (summary.rounds, summary.steps) == (2, 120)
    assert rows(f"{run}/metrics.jsonl")[0] == rows(release / run / "metrics.jsonl")[0]


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("run/summary.json", "report run"),
        ("run/summary.json", "compare run evaluation"),
        ("run/checkpoints/step-000002/state.json", "train --out run --resume --steps 3"),
        ("evaluation/summary.json", "compare run evaluation"),
        ("evaluation/progress.json", "eval --out evaluation --resume"),
        ("comparison/summary.json", "report comparison"),
        ("outcome/reward_model.json", "score tasks.jsonl --reward outcome"),
    ],
)
def test_a_newer_format_is_refused(cli, file, command):
    record = json.loads(Path(file).read_text())
    assert record["format_version"] >= 1
    Path(file).write_text(json.dumps({"format_version": 1000}))
    outcome = cli(*command.split())
    assert outcome.code == 2
    assert "newer rewardsmith" in outcome.err.splitlines()[-1]


@since_0_2
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("choice/summary.json", "report choice"),
        ("ppo/summary.json", "report ppo"),
        ("ppo/reward/step_reward.json", "score episodes.npz --gym key-door --reward ppo"),
        ("adapter/model/lineage.json", "export adapter --out again"),
        ("adapter/model/prompting.json", "eval --model adapter/model --data tasks.jsonl"),
    ],
)
def test_a_newer_format_of_a_later_kind_is_refused(cli, file, command):
    test_a_newer_format_is_refused(cli, file, command)


def test_it_holds_no_path_of_the_machine_that_made_it(release):
    files = {path: path.read_bytes() for path in release.rglob("*.*") if path.is_file()}
    settings = [path for path in files if path.suffix in (".json", ".toml")]
    assert settings and [path for path in settings if b'"/' in files[path]] == []
    assert [path for path in files if b"/release/" in files[path]] == []  # where `store` worked
