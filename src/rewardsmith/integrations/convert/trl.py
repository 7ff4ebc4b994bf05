"""TRL 1.20's settings as ours. Each default here is TRL's, and the tests compare them."""

import math
import re
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.integrations.convert.config import Config, Recipe, trackers
from rewardsmith.integrations.convert.trl_trainers import TRAINERS

# These change how the machine is used, or what is logged or uploaded, but not what is learned.
IGNORED_KEYS = (
    r"^(log|vllm_|ddp_|dataloader_|fsdp|deepspeed|ds3_|accelerator_config|torch_|hub_|trackio_"
    r"|wandb_|env\.|bf16_full|fp16_full|tf32|use_liger|liger_|use_transformers|transformers_"
    r"|(gradient|activation)_checkpointing_kwargs|activation_offloading|padding_free|pad_|precompute_"
    r"|(model_init_kwargs\.)?(attn_implementation|use_cache)|cache_implementation|disable_|run_name"
    r"|per_device_eval|eval_(on_start|do_concat|accumulation|use_gather)|do_(train|eval)|save_o"
    r"|include_|skip_memory|local_rank|average_tokens|length_column|remove_unused|overwrite_"
    r"|num_completions_to_print|dataset_num_proc|dataset_streaming|streaming|lora_task_type"
    r"|config_file|num_machines|main_process|m(achine|ulti)_|master_|mixed_precision)"
)
# Settings that count only under another that has no counterpart.
_DEPENDENT = (
    r"^(vespo_|sapo_|ref_model_|entropy_(coef_|target)|f_alpha|discopop|packing_|bnb_|lora_)"
)

_SIGNS = {  # keys that only one trainer has, in the order in which they tell it
    "distillation": ("teacher_model_name_or_path",),
    "rloo": ("normalize_advantages", "reward_clip_range"),
    "sft": ("packing", "assistant_only_loss", "completion_only_loss", "dataset_text_field"),
    "dpo": ("f_divergence_type", "precompute_ref_log_probs", "label_smoothing"),
    "grpo": ("scale_rewards", "importance_sampling_level"),
}
_OPTIMIZERS = {
    **dict.fromkeys(("adamw_torch", "adamw_torch_fused", "paged_adamw_32bit"), "adamw"),
    **dict.fromkeys(("adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit"), "adamw-8bit"),
}
_SCHEDULES = {"constant_with_warmup": "constant"} | {s: s for s in ("constant", "linear", "cosine")}


def trainer_of(config: Config, hint: str) -> str:
    """From its keys, or else from the name of its file or its script."""
    by_key = (name for name, keys in _SIGNS.items() if any(key in config.values for key in keys))
    by_name = (name for name in _SIGNS if re.search(rf"(?<![a-z]){name[:7]}", hint.lower()))
    if found := next(by_key, None) or next(by_name, None):
        return found
    if config.values.keys() & {"num_generations", "reward_funcs", "max_completion_length"}:
        return "grpo"
    raise InputError(f"cannot tell whose settings these are: add --trainer {'|'.join(_SIGNS)}")


def from_trl(config: Config, trainer: str, processes: int | None) -> Recipe:
    batch, updates = _batches(config, trainer, processes)
    recipe = {
        **_model(config),
        **_data(config),
        **TRAINERS[trainer](config),
        **batch,
        **_optimizer(config, updates, 2e-5 if trainer == "sft" else 1e-6),
        **_schedule(config, updates),
        "seed": config.get("seed", 42),
        "out": config.get("output_dir"),
        "trackers": trackers(config, "report_to", config.several("report_to"), _project(config)),
    }
    config.require("push_to_hub", [False], "`rewardsmith export --push` uploads the result")
    config.require("resume_from_checkpoint", [False], "name the saved model as model.name instead")
    config.require("train_sampling_strategy", ["random"])
    for key in [key for key in config.values if re.match(_DEPENDENT, key)]:
        config.get(key)
    return recipe


def _batches(config: Config, trainer: str, processes: int | None) -> tuple[Recipe, int]:
    """The batch sizes, and how many of TRL's steps make one of ours.

    TRL counts responses and updates. A step here is a round of sampling with all its updates.
    """
    launched = config.get("num_processes", None, "nproc_per_node")
    launched = launched if isinstance(launched, int) else None  # it may be `auto` or `gpu`
    device = config.count("per_device_train_batch_size", 8)
    accumulated = config.count("gradient_accumulation_steps", 1)
    responses = config.get("generation_batch_size", 0)
    pieces = config.get("steps_per_generation", 0)
    if not (processes or launched or (responses and pieces)):
        config.notes.append("TRL's batch grows with its processes. This is for 1: see --processes")
    micro_batch = device * (processes or launched or 1)
    pieces = pieces or (max(1, responses // micro_batch) if responses else accumulated)
    responses = responses or micro_batch * pieces
    if trainer not in ("grpo", "rloo"):
        return {"sampling.prompts_per_step": responses}, 1
    size = config.count("num_generations", 8 if trainer == "grpo" else 2)
    passes = config.count("num_iterations", 1)
    if responses % size:
        raise InputError(
            f"a batch of {responses} responses cannot hold groups of {size}, and TRL would refuse "
            "it too. If it runs on several processes, give --processes"
        )
    if passes == 1 and accumulated % pieces == 0:  # the rounds of one update share their weights
        responses, pieces = responses * accumulated // pieces, accumulated
    prompts = responses // size
    minibatches = min(prompts, max(1, round(pieces / accumulated)))
    if minibatches * accumulated != pieces:
        config.lose(
            "steps_per_generation",
            f"an update here takes whole groups of one round, so a round has {minibatches}",
        )
    recipe = {"sampling.prompts_per_step": prompts, "sampling.group_size": size}
    recipe |= {"updates.minibatches": minibatches, "updates.epochs": passes}
    return recipe, minibatches * passes


def _model(config: Config) -> Recipe:
    def loading(key: str, *flags: str) -> Any:
        return config.get(f"model_init_kwargs.{key}", None, *flags)

    config.get("dtype", None, "torch_dtype", "model_init_kwargs.dtype")  # what trains is float32
    config.require("fp16", [False], "half precision is bfloat16 here, where the hardware has it")
    recipe = {
        "model.name": config.get("model_name_or_path"),
        "model.revision": loading("revision", "model_revision"),
        "model.trust_remote_code": loading("trust_remote_code", "trust_remote_code") or None,
        "model.precision": "auto" if config.get("bf16", True) or config.get("fp16") else "float32",
        "model.device": "cpu" if config.get("use_cpu") else None,
        "model.gradient_checkpointing": bool(
            config.get("gradient_checkpointing", True, "activation_checkpointing")
        ),
        # TRL continues a plain text as it is. A list of messages takes the template anyway.
        "model.chat_template": config.get("chat_template_path") or False,
        "model.template_options": config.table("chat_template_kwargs") or None,
        "model.router_aux_loss_coef": config.get("router_aux_loss_coef"),
    }
    if config.get("load_in_4bit"):
        config.require("bnb_4bit_quant_type", ["nf4"], "a 4-bit base is NF4")
        recipe["model.quantization"] = "4bit"
    if config.get("use_peft"):
        if config.get("lora_dropout", 0.05):
            config.lose(
                "lora_dropout", "dropout is off, or the model would not be the one that sampled"
            )
        for key in ("lora_modules_to_save", "lora_target_parameters"):
            config.require(key, [[]])
        if not (targets := config.several("lora_target_modules")):
            config.notes.append(
                "LoRA adapts q_proj and v_proj, which is PEFT's choice for most models"
            )
        recipe |= {
            "model.lora.rank": config.get("lora_r", 16),
            "model.lora.alpha": config.get("lora_alpha", 32),
            "model.lora.targets": "all-linear"
            if targets == ["all-linear"]
            else targets or ["q_proj", "v_proj"],
        }
    return recipe


def _data(config: Config) -> Recipe:
    name, subset = config.get("dataset_name"), config.get("dataset_config")
    splits = {"data": config.get("dataset_train_split", "train")}
    held_out = config.get("dataset_test_split", "test")
    if config.get("eval_strategy", None, "evaluation_strategy") not in (None, False, "no"):
        splits["eval_data"] = held_out
    if config.several("datasets"):
        config.lose("datasets", "write each as a source of a [mixture]")
    column = config.get("dataset_prompt_column")
    recipe: Recipe = {"data.system": config.get("system_prompt")}
    for key, split in splits.items():
        if name or key == "data":
            options = {
                "name": name,
                "subset": subset,
                "split": name and split,
                "columns.prompt": column,
            }
            recipe |= {f"{key}.{option}": value for option, value in options.items()}
            recipe[f"{key}.as_written"] = True
    return recipe


def _optimizer(config: Config, updates: int, rate: float) -> Recipe:
    config.require("adam_epsilon", [1e-8], "AdamW's epsilon is 1e-8")
    if decay := config.get("weight_decay", 0.0):
        config.notes.append("weight decay also applies to biases and norms, which TRL leaves out")
    warmup = config.get("warmup_steps", 0) or config.get("warmup_ratio", 0)
    is_constant = config.get("lr_scheduler_type") == "constant"  # which has no warm-up
    if config.get("lr_scheduler_type") == "cosine_with_min_lr":
        config.lose("lr_scheduler_type", "the recipe's cosine falls to zero")
        schedule = "cosine"
    else:
        schedule = config.choose("lr_scheduler_type", "linear", _SCHEDULES)
    key = "warmup_steps" if config.get("warmup_steps") else "warmup_ratio"
    return {
        "optimizer.name": config.choose("optim", "adamw_torch_fused", _OPTIMIZERS),
        "optimizer.learning_rate": config.get("learning_rate", rate),
        "optimizer.schedule": schedule,
        "optimizer.warmup_steps": 0 if is_constant else _in_steps(config, key, warmup, updates),
        "optimizer.betas": [config.get("adam_beta1", 0.9), config.get("adam_beta2", 0.999)],
        "optimizer.weight_decay": decay,
        "optimizer.max_grad_norm": config.get("max_grad_norm", 1.0) or 1e9,  # 0 is no clipping
    }


def _schedule(config: Config, updates: int) -> Recipe:
    """How long the run is, and when it evaluates and saves."""

    def every(what: str, strategy: str, interval: float) -> int | None:
        if (strategy := config.get(f"{what}_strategy") or strategy) == "epoch":
            config.lose(f"{what}_strategy", "intervals are counted in steps")
        interval = config.get(f"{what}_steps", interval)
        steps = (
            _in_steps(config, f"{what}_steps", interval, updates) if strategy == "steps" else None
        )
        return 0 if strategy == "no" else steps

    limit, epochs = config.get("max_steps", -1), config.get("num_train_epochs", 3.0)
    recipe: Recipe = {"steps": math.ceil(limit / updates)} if limit > 0 else {"epochs": epochs}
    saves = config.values.get("save_strategy") is not False  # YAML's `no`
    recipe["checkpoint.every"] = every("save", "steps" if saves else "no", 500)
    if not (kept := config.get("save_total_limit")):
        config.notes.append("only the last checkpoint is kept, not all: see checkpoint.keep")
    recipe["checkpoint.keep"] = kept
    recipe["eval.every"] = every("eval", "no", config.get("logging_steps", 10))
    if config.get("load_best_model_at_end"):
        config.require("metric_for_best_model", ["reward", "eval_reward"], "the best is by reward")
        config.get("greater_is_better")
        recipe["eval.keep_best"] = True
    return recipe


def _in_steps(config: Config, key: str, amount: float, updates: int) -> int | None:
    """From a number of updates, or from a share of the run."""
    if 0 < amount < 1:
        if (limit := config.get("max_steps", -1)) <= 0:
            config.lose(key, "a share of the run is a number of steps only if max_steps is given")
            return None
        amount *= limit
    return math.ceil(round(amount / updates, 6))


def _project(config: Config) -> str | None:
    project: str | None = config.get("wandb_project", None, "env.WANDB_PROJECT", "project")
    return None if project == "huggingface" else project
