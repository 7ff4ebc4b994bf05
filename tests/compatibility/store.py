"""Stores this version's promises and files, which every later version is tested against.

Run it once for each release: python -m tests.compatibility.store
"""

import argparse
import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

import rewardsmith
from rewardsmith import checks, control
from rewardsmith.core.resolver import open_model
from tests.compatibility.surface import listing
from tests.control.tiny import TINY_FIT, TINY_OFF_POLICY, TINY_PPO, TINY_RUN, stopped_copy
from tests.diffusion.tiny import masked_model, save_pipeline
from tests.tiny import save_tiny_model
from tests.tiny_media import picture, save_tiny_media_model

HERE = Path(__file__).parent
RELEASES = HERE / "releases"
ITS_FOLDER = "{folder}"  # runs hold absolute paths, which a test points at its own copy
RESUMED_STEPS = 5
BASE = {"name": "base", "device": "cpu", "precision": "float32"}
PROBE = {"prompt": "1+2+3=?", "response": "1+2=3\n\n3+3=7"}
DIGITS = {"name": "mine.py:digits", "in_process": True}
ASKED = {"data": "tasks.jsonl", "reward": DIGITS, "sampling": {"max_new_tokens": 8}}
SYSTEMS = {"data.system": ["", "add"]}


def store(destination):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(HERE / "user_files", Path(scratch, "release").resolve())
        with chdir(folder):
            Path("surface.txt").write_text(listing())
            save_tiny_model("base", hidden_size=16, intermediate_size=24, head_dim=4)
            steps = (_train, _train_on_media, _evaluate, _fit, _use_models, _audit, _control)
            expected = {key: value for step in steps for key, value in step().items()}
            Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
        replace_in_files(folder, str(folder), ITS_FOLDER)
        # Logs and weights only mention the path, and must keep their length.
        for path in (*folder.rglob("*.jsonl"), *folder.rglob("*.safetensors")):
            path.write_bytes(path.read_bytes().replace(bytes(folder), b"-" * len(bytes(folder))))
        shutil.rmtree(destination, ignore_errors=True)
        for card in set(folder.rglob("README.md")) - {folder / "export/README.md"}:
            card.unlink()
        rebuilt = shutil.ignore_patterns("report.html", "__pycache__", ".*")
        shutil.copytree(folder, destination, ignore=rebuilt)


def replace_in_files(folder, old, new):
    for path in (*folder.rglob("*.json"), *folder.rglob("*.toml")):
        path.write_text(path.read_text().replace(old, new))


def _train():
    rewardsmith.train("own-parts.toml", out="run")
    rewardsmith.train("staged.toml", out="staged")
    return _train_unsampled("adapter")


def _train_unsampled(name):
    """Stores the run of a recipe that samples nothing, and gives the losses of a longer one."""
    rewardsmith.train(f"{name}.toml", out=name)
    metrics = []
    rewardsmith.train(f"{name}.toml", out="whole", steps=RESUMED_STEPS, callback=metrics.append)
    shutil.rmtree("whole")
    return {f"{name}_losses": [step["loss"] for step in metrics]}


def _train_on_media():
    save_tiny_media_model(Path("seeing-base"), hidden_size=16, intermediate_size=24, head_dim=4)
    rows = ({"prompt": "1+1=?", "image": picture(n).data_url, "response": n} for n in range(4))
    Path("pictures.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    masked_model("unmasking-base")
    save_pipeline("drawing-base", "flow")
    save_pipeline("drawing-adapter-base", "sd")
    for name in ("unmasking", "drawing", "drawing-adapter"):
        rewardsmith.train(f"{name}.toml", out=name)
    return _train_unsampled("seeing")


def _evaluate():
    asked = {"data": "tasks.jsonl", "reward": {"name": "mine.py:digits", "worth": 0.5}}
    sampling = {"max_new_tokens": 8, "group_size": 2}
    rewardsmith.evaluate(BASE, **asked, sampling=sampling, out="evaluation")
    change = rewardsmith.compare("run", "evaluation", out="comparison").changes["pass@1"]
    return {"pass@1": [change.a.value, change.b.value]}


def _fit():
    pairs = [{"prompt": f"{n}+1=?", "chosen": f"{n + 1}", "rejected": "no"} for n in range(10)]
    steps = [
        {"problem": f"{n}+1+1=?", "steps": [f"{n}+1={n + 1}", f"{n + 1}+1=9"], "label": 1}
        for n in range(7)
    ]
    scores = {}
    for out, method, rows in (("outcome", "bradley-terry", pairs), ("process", "prm", steps)):
        rewardsmith.fit(BASE, data=rows, method=method, epochs=8, head_learning_rate=0.02, out=out)
        scores[out] = asdict(rewardsmith.load_reward(out, precision="float32").score(**PROBE))
    return scores


def _use_models():
    """What the other commands make of a model or a run."""
    rewardsmith.export("adapter", "export")
    rewardsmith.verify("adapter", out="verification")
    rewardsmith.credit("credit.toml", out="credit")
    rewardsmith.search(BASE, **ASKED, n=2, out="search")
    rewardsmith.choose(BASE, **ASKED, vary=SYSTEMS, budget=16, out="choice")
    checks.clean(model=BASE, **ASKED, eval_data=[{"prompt": "1+1=?"}], out="cleaned.jsonl")
    return {"export": logprobs_of("export")}


def logprobs_of(folder):
    model = open_model(folder, device="cpu", precision="float32")
    return model.read([model.replied(PROBE["prompt"], PROBE["response"])])[0]


def _audit():
    rows = [{"prompt": f"What is {n} + 11?", "reference": n + 11} for n in range(4)]
    reward = {"name": "mine.py:mentions", "in_process": True}
    rewardsmith.audit(reward, rows, harden="hardened.py", export="probes.jsonl")
    probes = Path("probes.jsonl").read_text().splitlines(keepends=True)
    Path("probes.jsonl").write_text("".join(line for line in probes[::10] if len(line) < 500))
    return {}


def _control():
    gym = {"name": "key-door", "horizon": 10}
    learning = {"method": "preferences", "labels": 12, "data.episodes": 4, **TINY_FIT}
    control.train(gym, **TINY_RUN | TINY_PPO | learning, out="ppo")
    with stopped_copy(Path("whole"), Path("stopped-dqn")):
        control.train(gym, agent="dqn", **TINY_RUN | TINY_OFF_POLICY, out="whole")
    shutil.rmtree("whole")
    control.fit(gym, **learning, out="step-reward")
    control.score(gym, {"name": "mixed", "episodes": 2}, out="episodes.npz")
    [episode, _] = control.read_episodes("episodes.npz")
    return {
        "episode": {"actions": episode.actions.tolist(), "total": episode.total},
        "actions": actions_of("ppo", episode),
        "paid": {name: paid_by(name, episode) for name in ("ppo", "step-reward")},
    }


def actions_of(run, episode):
    agent = control.load_agent(run)
    return [int(agent(observation)) for observation in episode.observations]


def paid_by(folder, episode):
    with control.load_reward(folder) as reward:
        return reward([episode])[0].tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overwrite", action="store_true", help="only before it is released")
    overwrite = parser.parse_args().overwrite
    if (release := RELEASES / rewardsmith.__version__).exists() and not overwrite:
        parser.error(f"{release} exists: raise __version__, or add --overwrite if it is unreleased")
    store(release)
