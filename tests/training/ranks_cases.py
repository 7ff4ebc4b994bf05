"""What `test_ranks.py` runs on two processes, all in one launch, and on one to compare."""

import gc
import json
import os
import random
import signal
import sys
import weakref
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import rewardsmith
from rewardsmith import Reward, Score
from rewardsmith.cli.main import main
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.models import slices
from rewardsmith.training.checkpointer import Checkpointer
from rewardsmith.training.ranks import current_ranks
from tests.tiny import tiny_model, tiny_tokenizer
from tests.tiny_media import picture
from tests.training.vllm_stand_in import SocketTransport, modules, serving

RANK = int(os.environ.get("RANK", 0))
ROWS = [{"prompt": f"What is {7**n} + 1?", "reference": n, "solution": "a" * n} for n in range(8)]


class Digits(PointwiseReward):
    def judge(self, task, rollout):
        return Score.of(sum(map(str.isdigit, rollout.text)) / 2)


class OnlyOneVaries(Digits):
    def judge(self, task, rollout):
        return super().judge(task, rollout) if task.reference == "1" else Score.of(0)


class Unseeded(PointwiseReward):
    def judge(self, task, rollout):
        return Score.of(random.SystemRandom().random())


class Counting(Reward):
    """What it pays depends on how many groups it has seen."""

    seen = 0

    def score_groups(self, groups):
        letters = ["abc"[(self.seen + n) % 3] for n in range(len(groups))]
        self.seen += len(groups)
        pairs = zip(groups, letters, strict=True)
        return [[Score.of(r.text.count(letter)) for r in g.rollouts] for g, letter in pairs]

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


class Sabotaged(Digits):
    """Does something on the second rank, while that one scores step 2."""

    def __init__(self, act):
        self.act, self.step = act, 0

    def begin_step(self, step, steps):
        self.step = step

    def score_groups(self, groups):
        if (RANK, self.step) == (1, 2):
            self.act()
        return super().score_groups(groups)


class Moody:
    """Its dialogues have different numbers of turns."""

    def start(self, task):
        return None

    def step(self, text):
        return "more", 0.1, "a" in text


BASE = {
    "model": "tiny",
    "model.precision": "float32",
    "model.micro_batch_tokens": 48,  # so that ranks take several passes, and not equally many
    "data": ROWS,
    "steps": 2,
    "sampling": {"max_new_tokens": 10, "prompts_per_step": 3, "group_size": 4},
    "optimizer.learning_rate": 1e-4,
}
EVALUATED = {"eval_data": ROWS[:3], "eval.every": 0}
CASES = {
    "kl": {"kl.weight": 0.1, "updates": {"minibatches": 2}, **EVALUATED},
    "lora": {"method": "dapo", "model.lora.rank": 2, "sampling.refills": 1},
    "idle": {"reward": OnlyOneVaries(), "source": "in-order"},
    "ppo": {"method": "ppo"},
    "constrained": {"shaping": [{"name": "constrained", "cost": "diversity", "rate": 1}]},
    "cloning": {
        "auxiliaries": ["cloning"],
        "reward": Counting(),
        "model.gradient_checkpointing": True,
    },
    "mixture": {
        "model": "mixture",
        "model.router_aux_loss_coef": 1.0,
        "updates": {"minibatches": 2},
    },
    "taught": {  # by itself, so that sharded weights are read between passes; and its best is kept
        "method": "on-policy-distill",
        "teacher": {"name": "policy", "sees": "solution"},
        "eval_data": ROWS[:3],
        "eval": {"every": 1, "keep_best": True},
    },
    "media": {  # at each step, one rank has no image
        "model": "seer",
        "model.train_towers": True,
        "data": [ROWS[0], {**ROWS[1], "image": picture(0).image()}],
        "sampling.prompts_per_step": 2,
        "kl.weight": 0.1,
    },
    "plain": {"model": "unusual", "reward": "self-certainty"},
    "turns": {
        "environment": Moody,
        "turns": {"limit": 3, "share": 0.2, "patience": 60},
        "sampling.max_new_tokens": 32,
    },
    "stages": {
        "stages": {"made": {"kind": "sample", "keep": "best", "to": "sft"}},
        "stages.sft": {"method": "sft", "steps": 1},
        "steps": 1,
        "controls": ["random"],
        **EVALUATED,
    },
}
ON_VLLM = {
    # Its critic, its reference and its reward all read.
    "server": {
        "model": "deep",
        "server": {},
        "method": "ppo",
        "reward": "self-certainty",
        "kl.weight": 0.1,
        "eval_data": ROWS[:1],
        "optimizer.learning_rate": 3e-5,
    },
    "colocated": {"model": "deep", "vllm.memory": 0.3, "model.lora.rank": 2, **CASES["turns"]},
    "ahead": {"server": {"staleness": 1}, "model.lora.rank": 2},
}
RUNS = [
    *(("ddp", case) for case in (*CASES, "ahead") if case != "plain"),
    *(("fsdp", case) for case in ("kl", "idle", "ppo", "cloning", "mixture", "media", "plain")),
    *(("fsdp", case) for case in ("server", "colocated", "taught")),
]
CASES |= ON_VLLM
LAYERS = 4  # of the model `deep`
INSTANCES = []  # of the stand-in for vLLM, as a server or in this process
CPU = {"model.device": os.environ.get("RANKS_DEVICE", "cpu")}


def train(case, out, **changes):
    settings = BASE | CPU | {"reward": Digits()} | CASES.get(case, {}) | changes
    reward = Counting() if isinstance(settings["reward"], Counting) else settings["reward"]
    with ExitStack() as stack:
        for name, value in {
            "training.run.write_report": lambda folder: None,  # for speed
            "engines.vllm.engine._PROBES": 4,
            "engines.vllm.server.Nccl": SocketTransport,
        }.items():
            stack.enter_context(mock.patch(f"rewardsmith.{name}", value))
        sys.modules.update(fakes := modules(INSTANCES))
        for name in fakes:
            stack.callback(sys.modules.pop, name)
        stack.enter_context(mock.patch.dict(os.environ))
        if "server" in settings:
            layers = {"num_hidden_layers": LAYERS} if settings["model"] == "deep" else {}
            INSTANCES.append(server := stack.enter_context(serving(tiny_model(**layers))))
            settings["server"] = settings["server"] | {"url": server.url}
        return rewardsmith.train(**settings | {"reward": reward, "out": out})


def counted(mode, case):
    """Trains, and counts the most weights that are whole at once before the run is saved."""
    alive, counts, all_gather = weakref.WeakKeyDictionary(), [0], slices._all_gather

    def gathering(tensor):
        whole = all_gather(tensor)
        alive[whole.untyped_storage()] = whole.numel()
        counts.append(sum(alive.values()))
        return whole

    def note(checkpointer):
        found.setdefault("whole", max(counts))
        save(checkpointer)

    found, save = {}, Checkpointer.save
    with (
        mock.patch.object(slices, "_all_gather", gathering),
        mock.patch.object(Checkpointer, "save", note),
    ):
        found["steps"] = train(case, f"{mode}-{case}", parallel=mode).steps
    return found | {"calls": len(INSTANCES[-1].calls) if "server" in CASES[case] else None}


def tensor_parallel():
    """What each rank's instance was asked: with one instance for each, and with one for both."""
    for size in (1, 2):
        train(None, f"size-{size}", steps=1, vllm={"tensor_parallel": size})
    return [instance.prompts for instance in INSTANCES[-2:]]


def reductions():
    """The number of gradients in each collective of one update, with buckets of 16 KB."""
    sizes, reduce = [], distributed.ProcessGroup.allreduce_coalesced

    def counting(group, tensors, options):
        sizes.append(len(tensors))
        return reduce(group, tensors, options)

    with (
        mock.patch.object(distributed.ProcessGroup, "allreduce_coalesced", counting),
        mock.patch("rewardsmith.training.distributed.replicas._BUCKET_BYTES", 2**14),
    ):
        train(None, "buckets", steps=1)
    return sizes


def uneven_slices():
    """Tensors whose rows do not divide among the ranks, gathered without a coalesced collective."""
    mesh, tensors = (
        init_device_mesh("cpu", (2,)),
        [torch.arange(2.0 * n).view(n, 2) for n in (1, 3)],
    )
    with torch.profiler.profile() as profile:
        found = [slices.whole(distribute_tensor(each, mesh, [Shard(0)])) for each in tensors]
    gathers = {event.name for event in profile.events() if "c10d::" in event.name}
    return [each.tolist() for each in found], sorted(gathers)


def outcome(run):
    try:
        return run()
    except (Exception, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"


def own_weights(reward):
    """The ranks are handed different models, which are trained in place."""
    model = tiny_model(seed=RANK)
    train(None, "own", model=model, tokenizer=tiny_tokenizer(), reward=reward)
    return [float(weight.detach().sum()) for weight in model.parameters()]


def unseeded_selector(groups):
    return groups[current_ranks().number :]


def unseeded_source(tasks, draws, round):
    return [tasks[draw + current_ranks().number] for draw in draws]


def run_all():
    def terminate():
        os.kill(os.getpid(), signal.SIGTERM)

    for mode, case in RUNS:
        yield f"{mode}-{case}", lambda c=case, m=mode: counted(m, c)
    yield "tensor parallel", tensor_parallel
    yield "buckets", reductions
    yield "uneven", uneven_slices
    uneven = {"data": [ROWS[0], ROWS[7]], "sampling.prompts_per_step": 2, "parallel": "fsdp"}
    yield "longrope", lambda: train(None, "longrope-run", model="longrope", **uneven).steps
    half = {"parallel": "fsdp", "model.precision": "bfloat16"}
    yield "bf16", lambda: train(None, "bf16", **half).steps
    yield "bf16-lora", lambda: train(None, "bf16-lora", **half, **{"model.lora.rank": 2}).steps
    yield "grown", lambda: train("kl", "grown", parallel="fsdp", resume=True).steps
    yield "stopped", lambda: train("kl", "stopped", parallel="fsdp", reward=Sabotaged(terminate))
    yield "failed", lambda: train("kl", "failed", reward=Sabotaged(lambda: 1 / 0))
    yield "own", lambda: own_weights(Unseeded())
    yield "astray", lambda: train(None, "astray", selectors=[f"{__file__}:unseeded_selector"])
    yield "other tasks", lambda: train(None, "tasks", source=f"{__file__}:unseeded_source")
    yield "other seed", lambda: train(None, "seed", seed=RANK)
    yield "other data", lambda: train(None, "other", data=ROWS[RANK:])
    given = {"model": tiny_model(), "tokenizer": tiny_tokenizer(), "parallel": "fsdp"}
    yield "given", lambda: train(None, "given", **given)
    yield "bad flag", lambda: main(["train", "--no-such-flag"])
    yield "bad input", lambda: main(["train", "--model", "tiny", "--data", "absent.jsonl"])


if __name__ == "__main__":
    gc.freeze()  # as in conftest.py, which these processes do not load
    os.fsync = lambda descriptor: None
    wanted = sys.argv[1:]
    outcomes = {name: outcome(run) for name, run in run_all() if name in (wanted or [name])}
    Path(f"rank-{RANK}.json").write_text(json.dumps(outcomes))
