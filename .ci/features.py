"""One real use of each extra. installs.py runs them in an empty folder: `features.py NAME`."""

import io
import json
import os
import runpy
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import httpx

import rewardsmith
from rewardsmith.cli.main import main
from rewardsmith.core.errors import require

ROOT = Path(__file__).resolve().parents[1]
ROWS = [{"prompt": f"What is {n} + 1?", "reference": str(n + 1)} for n in range(4)]
PEERS = ROOT / "tests" / "environments" / "peers"
COMMAND = [sys.executable, "-m", "rewardsmith"]


def cli(*arguments: str, code: int = 0) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        found = main(arguments)
    if found != code:
        sys.exit(found or f"{arguments} should end with {code}")
    return printed.getvalue()


def write_rows(rows: list[dict]) -> str:
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


def is_correct(reward: str, **row) -> bool:
    return json.loads(cli("score", write_rows([row]), "--reward", reward))["correct"]


def trained(*settings: str) -> None:
    if find_spec("torch"):
        save_tiny_model = runpy.run_path(str(ROOT / "tests" / "tiny.py"))["save_tiny_model"]
        with redirect_stderr(io.StringIO()):  # its progress bar would precede our one-line refusal
            save_tiny_model("tiny", hidden_size=64, intermediate_size=128, head_dim=16)
    Path("my.py").write_text("def digits(response): return sum(map(str.isdigit, response))")
    inputs = ["--model", "tiny", "--data", write_rows(ROWS), "--reward", "my.py:digits"]
    changes = [f"--set={setting}" for setting in ("sampling.max_new_tokens=8", *settings)]
    cli("train", *inputs, "--steps", "2", "--out", "run", *changes)
    last_step = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert last_step["grad_norm"] > 0 and Path("run/report.html").exists()


def plain() -> None:
    assert not find_spec("torch")
    rules()


def rules() -> None:
    assert is_correct("math", response=r"\boxed{\frac12}", reference="0.5")
    assert is_correct("code", response="def f(): return 1", tests=["assert f() == 1"])
    suite = "import pytest\n@pytest.mark.parametrize('n', [1])\ndef test_f(n): assert f() == n"
    assert is_correct("code", response="def f(): return 1", tests=suite)
    assert '"grpo"' in cli("list", "methods", "--json")
    assert "does not load" not in cli("list", "rewards")
    assert "model.lora.rank" in cli("list", "settings")
    Path("grpo.yaml").write_text("num_generations: 4")
    assert "group_size = 4" in cli("convert", "grpo.yaml")
    Path("my.py").write_text("def contains(response, reference): return reference in response")
    cli("audit", "--reward", "math", "--data", write_rows(ROWS))
    cli("audit", "--reward", "my.py:contains", "--data", "rows.jsonl", "--report", "a.html", code=1)
    assert "several" in Path("a.html").read_text().lower()


def serve() -> None:
    command = [*COMMAND, "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        if not (line := server.stdout.readline()):
            sys.exit(server.wait())
        try:
            rows = {"rows": [{"response": "4", "reference": "4"}]}
            reply = httpx.post(f"{json.loads(line)['url']}/score", json=rows, trust_env=False)
            assert reply.json()["scores"][0]["correct"]
        finally:
            server.terminate()


def tools() -> None:
    call = {"name": "tide", "arguments": {"day": 2}}
    assert is_correct("tool-call", response="<function_calls>tide(day=2)", reference=call)


def datasets() -> None:
    Path("set").mkdir()
    Path(write_rows(ROWS)).rename("set/train.jsonl")
    assert [task.reference for task in rewardsmith.load_tasks("set")] == ["1", "2", "3", "4"]


def media() -> None:
    from rewardsmith.core.content import Media
    from rewardsmith.core.prompts import media_in

    [task] = rewardsmith.load_tasks("reading", size=1)
    assert media_in(task.prompt)[0].image().size == (256, 256)
    assert len(Media("audio", {"array": [0.5] * 80, "sampling_rate": 8000}).audio(16000)) == 160
    assert find_spec("av")


def diffusion() -> None:
    if find_spec("diffusers"):
        import diffusers

        blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        unet = diffusers.UNet2DModel(8, block_out_channels=[32], **blocks)
        diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained("pipeline")
    else:
        Path("pipeline").mkdir()
        Path("pipeline/model_index.json").write_text('{"_class_name": "DDPMPipeline"}')
    inputs = ["--model", "pipeline", "--data", write_rows(ROWS), "--reward", "compressibility"]
    cli("train", *inputs, "--steps", "1", "--out", "run", "--set=model.diffusion.steps=3")
    assert Path("run/model/model_index.json").exists()


def control() -> None:
    gym = ["--gym", "Pendulum-v1", "--set=gym.horizon=20"]
    cli("score", "mixed", *gym, "--set=data.episodes=4", "--set=frames=true", "--out", "mixed-v0")
    quick = ["--steps", "64", "--set=agent.n_steps=2", "--set=rounds=2", "--set=labels=8"]
    cli("train", *gym, "--method", "preferences", "--data", "mixed-v0", *quick, "--out", "run")
    assert Path("run/report.html").exists()
    assert len(cli("score", "mixed-v0", *gym, "--reward", "run").splitlines()) == 4


def optimization() -> None:
    program = "import highspy\nh = highspy.Highs()\nh.maximize(3 * h.addVariable(ub=4))"
    assert is_correct("optimization", response=f"<python>\n{program}\n</python>", reference=12)


def logic() -> None:
    assert is_correct("logic", response="S1: B [P1, P2]", premises=["A", "A -> B"], hypothesis="B")


def bm25() -> None:
    from rewardsmith.rollouts.environments.loading import TOOLS

    Path("notes.txt").write_text("Cats purr.\n\nDogs bark.")
    assert TOOLS.load("search")(documents=Path("notes.txt"))("dogs") == "Dogs bark."


def played(**settings) -> None:
    """A model that says "4" in one turn, in some tools or an environment."""

    class Four:
        def respond(self, queries):
            return [rewardsmith.Rollout("4", reported_length=1) for _ in queries]

    result = rewardsmith.evaluate(model=Four(), out="evaluation", **settings)
    assert result.figures["turns"].value == 1 and result.figures["reward"].value > 0


def mcp() -> None:
    played(data=ROWS, tools=[{"name": "mcp", "command": f"{sys.executable} {PEERS}/mcp_server.py"}])


def openenv() -> None:
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    require("openenv", extra="openenv")  # the file below would fail at its own import
    played(data=ROWS, environment=f"{PEERS}/open_envs.py:Parrot")


def verifiers() -> None:
    played(data={"name": "verifiers", "env_id": f"{PEERS}/verifiers_envs.py:load_environment"})


def reasoning_gym() -> None:
    [task] = rewardsmith.load_tasks("reasoning-gym", task="gcd", size=1)
    with rewardsmith.load_reward("reasoning-gym") as reward:
        assert reward.score(f"<answer>{task.reference}</answer>", **task.fields).correct


def tensorboard() -> None:
    trained("trackers=tensorboard")
    assert any(Path("run/tensorboard").iterdir())


def wandb() -> None:
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    trained("trackers=wandb")
    assert any(Path("run/wandb").glob("offline-run-*"))


def mlflow() -> None:
    trained("trackers=mlflow")
    assert Path("mlflow.db").is_file()


def trackio() -> None:
    os.environ["TRACKIO_DIR"] = str(Path("tracked").resolve())
    trained("trackers=trackio")
    assert any(Path("tracked").glob("*.db"))


FEATURES = {
    "plain": plain,
    "rules": rules,
    "train": trained,
    "4bit": lambda: trained("model.quantization=4bit", "model.lora.rank=2"),
    "ray": lambda: trained("workers.count=1"),
    "tools": tools,
    "datasets": datasets,
    "media": media,
    "diffusion": diffusion,
    "control": control,
    "tensorboard": tensorboard,
    "wandb": wandb,
    "mlflow": mlflow,
    "trackio": trackio,
    "serve": serve,
    "optimization": optimization,
    "logic": logic,
    "bm25": bm25,
    "mcp": mcp,
    "openenv": openenv,
    "verifiers": verifiers,
    "reasoning-gym": reasoning_gym,
}

if __name__ == "__main__":
    assert ROOT / "src" not in Path(rewardsmith.__file__).parents, "this is the checkout's copy"
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(Path("hub").resolve()))
    try:
        FEATURES[sys.argv[1]]()
    except rewardsmith.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
