"""`verify` on honest runs, on forged ones, and on those that it cannot settle."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import betabinom

import rewardsmith
from rewardsmith import InputError
from rewardsmith.pipelines.verification import checking, memorisation, replay
from rewardsmith.pipelines.verification.memorisation import Gains
from rewardsmith.pipelines.verification.result import Check, Span, concluded
from rewardsmith.pipelines.verification.weights import adam_limits
from rewardsmith.runs.folder import RunFolder
from tests.compatibility.store import ITS_FOLDER, RELEASES, replace_in_files
from tests.tiny import save_tiny_model

ROWS = [{"prompt": f"{n}+1=?", "reference": n + 1, "response": f"it is {n + 1}"} for n in range(90)]
OWN_OBJECTIVE = """
from pathlib import Path
Path("imported").touch()

def likelihood(tokens):
    return -tokens.advantages * tokens.logprobs
"""


def train(model, out="run", **settings):
    usual = {"data": ROWS, "reward": "random", "steps": 4, "optimizer": {"learning_rate": 3e-3}}
    usual["sampling"] = {"prompts_per_step": 2, "group_size": 4, "max_new_tokens": 6}
    model = model if isinstance(model, dict) else {"name": str(model)}
    rewardsmith.train(model={"precision": "float32", **model}, out=out, **usual | settings)
    return RunFolder(Path(out))


def statuses(verification):
    return {check.title: check.status for check in verification.checks}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tiny_folder, tmp_path_factory):
    """Two runs that differ in their seed, each with the checkpoints of steps 2 and 4."""
    folder, checkpoint = tmp_path_factory.mktemp("runs"), {"every": 2, "keep": 2}
    return [train(tiny_folder, folder / f"{n}", seed=n, checkpoint=checkpoint) for n in range(2)]


@pytest.fixture
def run(trained, workspace):
    return RunFolder(shutil.copytree(trained[0].path, Path("run")))


def test_an_honest_run_is_reproduced_and_left_as_it_was(cli, run):
    before = contents("run")
    outcome = cli("verify", "run", "--out", "out", "--json")
    printed = json.loads(outcome.out)
    assert (outcome.code, printed["verdict"]) == (0, "reproduced")
    assert [c["span"] for c in printed["checks"] if c["name"] == "replay"] == [[0, 2], [2, 4]]
    assert "evidence, not proof" in Path("out/report.html").read_text()
    assert contents("run") == before
    assert "only read" in cli("verify", "run", "--out", "run/inside").err
    assert "give its run" in cli("verify", "run/model").err


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ppo"},
        {"method": "dapo", "updates": {"minibatches": 2, "epochs": 2}},
        {"method": "reinforce++"},
        {"method": "forking-tokens", "kl": {"weight": 0.1}},
        {"method": "grpo", "selectors": ["replay"]},
    ],
    ids=lambda settings: settings["method"],
)
def test_other_methods_are_reproduced(settings, workspace):
    train("tiny", steps=2, **settings)
    assert rewardsmith.verify("run").verdict == "reproduced"


def test_an_adapter_is_reproduced_after_a_stage_a_new_rate_and_a_move(workspace):
    stages = {"warm": {"method": "sft", "steps": 2}}
    train({"name": "tiny", "lora": {"rank": 2}}, "first", steps=1, stages=stages)
    again = {"steps": 3, "optimizer": {"learning_rate": 0.01}}
    rewardsmith.train(out="first", resume=True, data=ROWS, **again)
    Path("first").rename("run")
    verification = rewardsmith.verify("run")
    assert verification.verdict == "reproduced"
    assert "bit for bit" in next(c for c in verification.checks if c.name == "replay").sentence
    assert statuses(verification)["stages/warm, saved model"] == "passed"


def test_swapped_data_fails_its_own_span(cli, run, trained):
    def claimed(own, theirs):
        return [pair[pair[0]["step"] == 3] for pair in zip(own, theirs, strict=True)]

    run.rollouts.write(claimed(run.rollouts, trained[1].rollouts))
    assert statuses(rewardsmith.verify("run", steps=0))["logged text"] == "failed"

    lines = [*run.updates]
    lines[3]["groups"] = [*trained[1].updates][3]["groups"]
    run.updates.write(lines)
    found = statuses(rewardsmith.verify("run"))
    assert [title for title in found if found[title] == "failed"] == ["replay, steps 3 to 4"]
    assert cli("verify", "run").code == 1


def test_a_spliced_checkpoint_is_caught_without_a_replay(run, trained):
    shutil.copytree(trained[1].checkpoint_paths()[4], run.checkpoint_paths()[4], dirs_exist_ok=True)
    found = statuses(rewardsmith.verify("run", steps=0))
    assert (found["weight distance"], found["saved model"]) == ("failed", "failed")

    *lines, last = run.updates
    run.updates.write([*lines, {**last, "weights": [*trained[1].updates][4]["weights"]}])
    [jump] = (c for c in rewardsmith.verify("run", steps=0).checks if c.name == "weight distance")
    assert jump.status == "failed" and "in step 4, a weight jumped" in jump.sentence


@pytest.mark.parametrize(("column", "value"), [("prompt", "2+2=?"), ("advantage", 9.0)])
def test_an_edited_row_is_caught(run, column, value):
    first, *rest = run.rollouts
    run.rollouts.write([{**first, column: value}, *rest])
    [check] = (c for c in rewardsmith.verify("run", steps=0).checks if c.status == "failed")
    assert f"the {column} in row 1" in check.sentence


@pytest.mark.parametrize(
    "edit",
    [
        lambda row: {"prompt": row["prompt"][2:]},
        lambda row: {"prompt": "harmless", "asked": "=?"},
        lambda row: {"response": "harmless", "turns": []},
    ],
    ids=["part of a prompt", "a prompt", "a response"],
)
@pytest.mark.parametrize("has_digest", [True, False])
def test_text_that_is_hidden_from_the_log_is_not_cleared(run, edit, has_digest):
    run.rollouts.write([row | edit(row) for row in run.rollouts])
    run.updates.write([line for line in run.updates if line["step"] or has_digest])
    assert statuses(rewardsmith.verify("run", steps=0))["logged text"] != "passed"


def test_an_agents_turn_cannot_be_left_out_of_the_log(workspace):
    def clock() -> str:
        """The time."""
        return "12"

    run = train("tiny", steps=1, tools=[clock])
    rows = [*run.rollouts]
    assert all("turns" in row for row in rows)
    assert statuses(rewardsmith.verify("run", steps=0))["logged text"] == "passed"
    run.rollouts.write(row | {"turns": []} for row in rows)
    assert statuses(rewardsmith.verify("run", steps=0))["logged text"] == "undecided"


def test_a_template_may_give_another_date(workspace):
    template = save_tiny_model(Path("dated")) / "chat_template.jinja"
    plain = template.read_text()
    template.write_text(f"9 may 2025 {plain}")
    train("dated", method="sft", steps=1)
    template.write_text(f"10 june 2026 {plain}")
    assert rewardsmith.verify("run").verdict == "reproduced"


def test_a_log_that_was_not_handed_over_accuses_nobody(run):
    run.rollouts.path.unlink()
    verification = rewardsmith.verify("run")
    assert verification.verdict == "undecided" and "logged text" in verification.sentence


def test_weights_that_come_from_forged_moments_are_not_cleared(workspace):
    train("tiny", steps=1, checkpoint={"keep": 2})
    tensors = load_file(path := Path("run/checkpoints/step-000001/policy.safetensors"))
    save_file({k: -v if k.startswith("exp_avg/") else v for k, v in tensors.items()}, path)
    rewardsmith.train(out="run", resume=True, data=ROWS, steps=2)
    verification = rewardsmith.verify("run")
    assert verification.verdict == "undecided"
    assert any("optimizer's state" in check.sentence for check in verification.checks)


def test_each_span_reads_only_its_own_part_of_the_logs(run, monkeypatch):
    logged = checking.LoggedRun(run, run.path, checking.VerifySettings(run="run").model)
    whole, read, loads = [*logged.steps(Span(0, 4))], [], json.loads
    monkeypatch.setattr(json, "loads", lambda line, **_: read.append(loads(line)) or read[-1])
    assert [*logged.steps(Span(2, 4))] == whole[2:]
    assert {row["step"] for row in read} == {3, 4}


def test_a_device_that_is_too_small_gets_advice(cli, run, monkeypatch):
    def too_large(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(replay, "_replay", too_large)
    outcome = cli("verify", "run")
    assert outcome.code == 3 and "model.device=cpu" in outcome.out


def test_a_run_that_goes_on_meanwhile_is_not_accused(run, monkeypatch):
    def goes_on(logged, check=checking.check_distances):
        rewardsmith.train(out="run", resume=True, data=ROWS, steps=5, checkpoint={"keep": 3})
        return check(logged)

    monkeypatch.setattr(checking, "check_distances", goes_on)
    with pytest.raises(InputError, match="changed while it was checked"):
        rewardsmith.verify("run", steps=0)


def test_an_edited_model_is_caught(run):
    weights = load_file(path := run.model / "model.safetensors")
    weights["model.norm.weight"][0] += 1e-4
    save_file(weights, path)
    assert rewardsmith.verify("run", steps=0).sentence.endswith("its log: saved model.")


def test_what_is_not_replayed_is_not_cleared(cli, run):
    outcome = cli("verify", "run", "--steps", 3)
    assert outcome.code == 3
    assert "by the logged sample of the weights, the weights are reproduced" in outcome.out
    assert "`--steps 4` replays the whole run" in outcome.out


def test_another_starting_model_accuses_nobody(run, tiny_folder):
    wrong = rewardsmith.verify("run", model=str(save_tiny_model(Path("other"), seed=1)))
    assert statuses(wrong) == {"starting model": "undecided"}
    moved = shutil.copytree(tiny_folder, Path("moved"))
    assert rewardsmith.verify("run", model=moved).verdict == "reproduced"


def test_a_part_that_the_log_does_not_cover_accuses_nobody(workspace):
    train("tiny", steps=3, auxiliaries=["reset-optimizer"])
    verification = rewardsmith.verify("run")
    assert verification.verdict == "undecided"
    assert any("`reset-optimizer` does to the weights" in c.sentence for c in verification.checks)


def test_code_that_the_run_names_is_imported_only_when_trusted(workspace):
    Path("own.py").write_text(OWN_OBJECTIVE)
    train("tiny", steps=1, objective="own.py:likelihood")
    Path("own.py").write_text(OWN_OBJECTIVE + "# a new version, which is imported afresh")
    Path("imported").unlink()
    assert rewardsmith.verify("run").verdict == "undecided"
    assert not Path("imported").exists()
    assert rewardsmith.verify("run", trust_code=True).verdict == "reproduced"
    assert Path("imported").exists()


def test_token_ids_give_no_secret_away(workspace, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", secret := "a1b2c3d4e5f6g7h8i9j0k1l2")
    run = train("tiny", method="sft", steps=1, data=[{"prompt": "key?", "response": secret}])
    assert "token_ids" not in run.updates.path.read_text()
    assert any("held a secret" in check.sentence for check in rewardsmith.verify("run").checks)


def test_a_buffer_gives_no_secret_away_a_step_later(workspace, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", secret := "a1b2c3d4e5f6g7h8i9j0k1l2")
    rows = [{"prompt": secret}] * 2 + [{"prompt": "plain"}] * 2
    run = train("tiny", steps=2, data=rows, source="in-order", selectors=["replay"])
    assert "token_ids" not in run.updates.path.read_text()


@pytest.mark.parametrize("damage", [{"token_ids": [10**6]}, {"row": None, "token_ids": None}])
def test_a_damaged_log_is_refused(run, damage):
    lines = [*run.updates]
    lines[1]["groups"][0][0] |= damage
    run.updates.write(lines)
    with pytest.raises(InputError, match="is damaged"):
        rewardsmith.verify("run")


def test_a_resume_repeats_no_check(run, monkeypatch):
    spans = []

    def interrupted_once(run, span, *arguments, **options):
        spans.append(span)
        if len(spans) == 2:
            raise KeyboardInterrupt
        return replay.check_replay(run, span, *arguments, **options)

    monkeypatch.setattr(checking, "check_replay", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        rewardsmith.verify("run", out="out")
    assert rewardsmith.verify("run", out="out", resume=True).verdict == "reproduced"
    assert spans == [(0, 2), (2, 4), (2, 4)]


@pytest.mark.parametrize(
    ("name", "verdict"), [("adapter", "reproduced"), ("run", "undecided"), ("staged", "undecided")]
)
def test_the_first_versions_runs_get_what_their_files_allow(name, verdict, workspace):
    copy = shutil.copytree(RELEASES / "0.1.0", workspace / "release")
    replace_in_files(copy, ITS_FOLDER, str(copy))
    assert rewardsmith.verify(copy / name).verdict == verdict


def test_tasks_set_aside_never_train_and_show_which_rows_did(workspace):
    draw = torch.Generator().manual_seed(0)
    codes = ["".join(map(chr, 97 + torch.randint(26, (8,), generator=draw))) for _ in ROWS]
    rows = [{**row, "response": code} for row, code in zip(ROWS, codes, strict=True)]
    settings = {"sampling": {"prompts_per_step": 32}, "optimizer": {"learning_rate": 0.01}}
    settings["checkpoint"] = {"every": 0}
    run = train("tiny", method="sft", data=rows, steps=24, set_aside=0.4, **settings)

    def prompts(key):
        return {tuple(g[0]["prompt_ids"]) for line in run.updates for g in line.get(key, ())}

    assert prompts("set_aside") and prompts("set_aside").isdisjoint(prompts("groups"))
    assert rewardsmith.verify("run", steps=0).verdict == "supported"

    rewardsmith.train(
        out="run", resume=True, data=rows, steps=26, checkpoint={"every": 1, "keep": 3}
    )
    assert statuses(rewardsmith.verify("run", steps=0))["held-out loss, step 26"] == "passed"

    lines = [*run.updates]
    turned = {"groups": "set_aside", "set_aside": "groups"}
    run.updates.write({turned.get(key, key): v for key, v in line.items()} for line in lines)
    logged = checking.LoggedRun(run, run.path, (asked := checking.VerifySettings(run="run")).model)
    assert memorisation.check_memorisation(logged, Span(0, 24), asked).figures["unused"] == 1


def test_the_chance_of_low_groups_is_beta_binomial():
    gains = Gains(torch.arange(30.0) + 4.5, torch.arange(24.0))  # 5 are below the 10th of 24
    assert gains.chance_of_so_few(1.0) == pytest.approx(betabinom.cdf(5, 30, 10, 15), rel=1e-3)
    assert gains.chance_of_so_many(1.0) == pytest.approx(betabinom.sf(4, 30, 10, 15), rel=1e-3)


@pytest.mark.parametrize(
    ("shows", "status"),
    [
        (lambda step, place, before: step >= 0, "passed"),
        (lambda step, place, before: place % 2 == 0, "failed"),  # half were swapped
        (lambda step, place, before: step < 0, "undecided"),  # nothing is memorised
        (lambda step, place, before: step >= 16, "undecided"),  # early steps are forgotten
        (lambda step, place, before: before < 0, "undecided"),  # easy rows teach nothing
    ],
)
def test_only_a_mixture_among_like_groups_is_a_finding(shows, status):
    noise, held_out, before = torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
    places = torch.arange(256)
    gains = Gains(noise + 4 * shows(places // 8, places, before), held_out)
    assert memorisation.status_of(gains, places // 8, before)[0] == status


def test_a_jump_in_the_held_out_loss_keeps_only_statistics_from_clearing_a_span():
    assert memorisation.jumps_in([9, 1, 0.5, 8, 0.4]) == [False, False, False, True, False]

    def verdict(by_replay):
        named = {"replay": by_replay, "memorisation": "passed", "held-out loss": "undecided"}
        return concluded([Check(*pair, "", span=Span(0, 1)) for pair in named.items()])[0]

    assert (verdict("passed"), verdict("undecided")) == ("reproduced", "undecided")


@pytest.mark.parametrize(
    ("error", "rounding", "status"),
    [
        (0.06, 0.03, "passed"),
        (0.02, 1e-5, "undecided"),
        (0.6, 0.5, "undecided"),
        (0.4, 0.03, "failed"),
    ],
)
def test_rounding_excuses_only_as_much_as_it_explains(error, rounding, status):
    assert replay.status_of(error, rounding) == status


def test_adam_reaches_its_limit_on_the_worst_gradients():
    weight, limits = torch.zeros((), dtype=torch.float64), adam_limits((0.9, 0.999), 40)
    adam = torch.optim.Adam([weight], 1.0, eps=0)
    for step, limit in enumerate(limits):
        before, weight.grad = float(weight), weight.new_tensor((0.999 / 0.9) ** step)
        adam.step()
        assert before - float(weight) == pytest.approx(limit)
