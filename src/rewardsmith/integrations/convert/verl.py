"""verl's settings as ours. Each default here is that of its `ppo_trainer` configuration."""

from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.data.rows import read_rows
from rewardsmith.integrations.convert.config import (
    CUTS_DISTRIBUTION,
    OWN_SAMPLER,
    Config,
    Recipe,
    trackers,
)

ACTOR, MODEL, ROLLOUT = (f"actor_rollout_ref.{part}." for part in ("actor", "model", "rollout"))

# These change how the machine is used, or what is logged, but not what is learned. The last ones
# count only under another setting, which is reported.
IGNORED_KEYS = (
    r"_target_|fsdp|megatron|profil|micro_batch|max_token_len|dynamic_bsz|offload|strategy"
    r"|parallel|torch_compile|remove_padding|fused_kernel|liger|use_shm|_workers?\b|nccl|checkpoint\."
    r"|entropy_(from|check)|rollout_n$|data_loader_seed|val_batch_size|return_|image_patch"
    r"|^actor_rollout_ref\.(ref\.|hybrid_engine)|^(hydra|ray_kwargs|transfer_queue)\."
    r"|\.rollout\.(name|mode|dtype|gpu_mem|free_cache|max_|enable_|enforce|load_format|disable_|skip_"
    r"|engine_|prometheus|trace|update_weights|layered|calculate|cudagraph|\w+_length)"
    r"|^trainer\.(n_gpus|nnodes|balance|device|ray_|use_legacy|log_|val_before|resume_mode|\w+_dir"
    r"|max_critic)|dropout$|pdrop$"
    r"|^critic\.|^(reward\.)?reward_m(odel|anager)\.|\.(multi_turn|agent|pf_ppo|policy_loss|kl_ctrl"
    r"|rollout_correction|router_replay|filter_groups)\.|optim\.(total_training_steps|optimizer_impl)"
)
_AGGREGATIONS = {
    "token-mean": "token-mean",
    "seq-mean-token-mean": "sequence-mean",
    "seq-mean-token-sum-norm": "constant",
}
_ESTIMATORS = {"kl": "k1", "mse": "k2", "low_var_kl": "k3"} | {k: k for k in ("k1", "k2", "k3")}
_OPTIMIZERS = {"AdamW": "adamw", "adam": "adamw", "AdamW8bit": "adamw-8bit"}


def from_verl(config: Config) -> Recipe:
    project = config.get("trainer.project_name", "verl_examples")
    usual_out = f"checkpoints/{project}/{config.get('trainer.experiment_name', 'gsm8k')}"
    steps = config.get("trainer.total_training_steps")
    epochs = config.get("trainer.total_epochs", 30)
    loggers = config.several("trainer.logger", ["wandb"])
    recipe = {
        **_advantage(config),
        **({"steps": steps} if steps else {"epochs": epochs}),
        **_model(config),
        **_data(config),
        **_reward(config),
        **_sampling(config),
        **_loss(config),
        **_kl(config),
        **_optimizer(config, steps),
        **_evaluation(config),
        "checkpoint.every": max(0, config.get("trainer.save_freq", -1)),
        "checkpoint.keep": config.get("trainer.max_actor_ckpt_to_keep"),
        "out": config.get("trainer.default_local_dir", usual_out),
        "trackers": trackers(config, "trainer.logger", loggers, project),
    }
    config.notes.append(OWN_SAMPLER)
    unread = "the settings in that file were not read: convert it too"
    config.require("config_name", ["ppo_trainer", "ppo_trainer.yaml"], unread)
    config.require("defaults", [["ppo_trainer", "_self_"], ["ppo_trainer"]], unread)
    return recipe


def _advantage(config: Config) -> Recipe:
    gamma, lam = config.get("algorithm.gamma", 1.0), config.get("algorithm.lam", 1.0)
    divides = config.get("algorithm.norm_adv_by_std_in_grpo", True)
    warm_up = config.get("trainer.critic_warmup", 0)
    grpo = {"name": "group-relative", "divide_by_std": divides, "epsilon": 1e-6}
    whitened = {"name": "whitened-returns", "gamma": gamma}
    known: dict[str, tuple[str, Any]] = {
        "gae": ("ppo", {"name": "critic", "gamma": gamma, "lam": lam, "warmup_steps": warm_up}),
        "grpo": ("grpo", grpo),
        "grpo_vectorized": ("grpo", grpo),
        "rloo": ("grpo", "leave-one-out"),  # verl keeps PPO's loss, unlike the method `rloo`
        "reinforce_plus_plus": ("reinforce++", whitened),
        "reinforce_plus_plus_baseline": (
            "reinforce++",
            {"name": "whitened-returns", "group_baseline": True},
        ),
    }
    is_known = config.get("algorithm.adv_estimator", "gae") in known
    method, advantage = config.choose(
        "algorithm.adv_estimator", "gae" if is_known else "grpo", known
    )
    if method == "ppo":
        rate = config.get(ACTOR + "optim.lr", 1e-6)
        advantage["relative_rate"] = round(config.get("critic.optim.lr", 1e-5) / (rate or 1), 9)
        advantage["value_clip"] = config.get("critic.cliprange_value", 0.5)
        starts_as = "the critic starts as a copy of the policy"
        config.require("critic.model.path", [config.get(MODEL + "path")], starts_as)
        config.notes.append("but for its learning rate, the critic is optimised as the policy is")
    return {"method": method, "advantage": advantage}


def _model(config: Config) -> Recipe:
    name, rank = config.get(MODEL + "path"), config.get(MODEL + "lora_rank", 0)
    lora = {
        "rank": rank,
        "alpha": config.get(MODEL + "lora_alpha", 16),
        "targets": config.get(MODEL + "target_modules") or "all-linear",
    }
    config.require(MODEL + "tokenizer_path", [name], "the tokenizer is the model's own")
    trusts = config.get(MODEL + "trust_remote_code", False, "data.trust_remote_code")
    return {
        "model.name": config.get(MODEL + "lora_adapter_path") or name,
        "model.trust_remote_code": trusts or None,
        "model.lora": lora if rank else None,
        "model.gradient_checkpointing": config.get(MODEL + "enable_gradient_checkpointing", True),
        "model.chat_template": config.get(MODEL + "custom_chat_template"),
        "model.template_options": config.table("data.apply_chat_template_kwargs") or None,
    }


def _data(config: Config) -> Recipe:
    columns = {"reward_fn_key": "data_source", "image_key": "images", "video_key": "videos"}
    for key, usual in columns.items():
        config.require(f"data.{key}", [usual], "name the column in data.columns")
    length = config.get("data.max_prompt_length", 512)
    if (
        config.get("data.filter_overlong_prompts")
        or config.get("data.truncation", "error") != "error"
    ):
        config.lose(
            "data.max_prompt_length", f"prompts of over {length} tokens are neither dropped nor cut"
        )
    config.get("data.truncation")
    column = config.get("data.prompt_key", "prompt")
    options = {
        "as_written": True,
        **({"columns": {"prompt": column}} if column != "prompt" else {}),
    }

    def sources(kind: str) -> list[dict[str, Any]]:
        limit = max(0, config.get(f"data.{kind}_max_samples", -1)) or None
        return [
            {"name": n, **options, "limit": limit} for n in config.several(f"data.{kind}_files")
        ]

    training, held_out = sources("train"), sources("val")
    order = None if config.get("data.shuffle", True) else "in-order"
    recipe: Recipe = {"seed": config.get("data.seed")}
    if len(training) > 1:
        recipe |= _mixture(config, training, held_out)
        config.require("data.shuffle", [True], "a mixture is drawn at random")
    else:
        recipe |= {"data": next(iter(training), options), "source": order}
    if held_out and "eval_data" not in recipe:
        recipe["eval_data"] = held_out[0]
        if held_out[1:]:
            config.lose("data.val_files", "only the first is evaluated")
    return recipe


def _mixture(config: Config, training: list[dict[str, Any]], held_out: list[Any]) -> Recipe:
    """verl joins the files, so each is drawn in proportion to its rows."""
    try:
        weights = [sum(1 for _ in read_rows(Path(each["name"]).expanduser())) for each in training]
    except InputError:
        weights = [1] * len(training)
        config.lose(
            "data.train_files", "not all were found, so set each weight to its number of rows"
        )
    sources = {
        f"file-{n}": {"data": d, "weight": w}
        for n, (d, w) in enumerate(zip(training, weights, strict=True), 1)
    }
    if len(held_out) != len(training):
        return {"mixture": sources}
    for source, tasks in zip(sources.values(), held_out, strict=True):
        source["eval_data"] = tasks
    return {"mixture": sources, "eval_data": "mixture"}


def _reward(config: Config) -> Recipe:
    def either(key: str, default: Any = None) -> Any:  # later versions keep these under `reward`
        return config.get(f"reward.{key}", default, key)

    function = "custom_reward_function"
    path, name = either(f"{function}.path"), either(f"{function}.name", "compute_score")
    options = config.table(f"{function}.reward_kwargs") | config.table(
        f"reward.{function}.reward_kwargs"
    )
    reward: Any = {"name": f"{path}:{name}", **options}
    if either("reward_model.enable"):
        reward = either("reward_model.model_path") or either("reward_model.model.path")
        if path:
            config.lose(
                f"{function}.path", "the reward model is the reward; a list would sum the two"
            )
    elif not path:
        reward = "math"
        config.notes.append("verl picks a scorer by each row's data_source. The recipe has `math`")
    for key in ("reward_model.reward_manager", "reward_manager.name", "reward.reward_manager.name"):
        config.require(key, ["naive", "dapo", "batch", "prime"])
    overlong = {
        k.rpartition(".")[2]: config.get(k) for k in config.values if ".overlong_buffer" in k
    }
    config.get("reward_model.reward_kwargs.max_resp_len", None, "reward.reward_kwargs.max_resp_len")
    if not (overlong.get("enable") and overlong.get("len")):
        return {"reward": reward}
    buffer = overlong["len"] / config.count("data.max_response_length", 512)
    penalty = {"name": "overlong", "buffer": buffer, "penalty": overlong.get("penalty_factor", 1.0)}
    return {"reward": reward, "shaping": [penalty]}


def _sampling(config: Config) -> Recipe:
    """Both of verl's batch sizes count prompts."""
    prompts = config.count("data.train_batch_size", 1024)
    minibatch = config.count(ACTOR + "ppo_mini_batch_size", 256)
    config.require(ROLLOUT + "top_p", [1], CUTS_DISTRIBUTION)
    config.require(ROLLOUT + "top_k", [-1, 0], CUTS_DISTRIBUTION)
    config.require(ROLLOUT + "do_sample", [True], "training always samples")
    config.require(
        ROLLOUT + "multi_turn.enable", [False], "give the tools as --tools file.py:function"
    )
    recipe = {
        "sampling.prompts_per_step": prompts,
        "sampling.group_size": config.count(ROLLOUT + "n", 1),
        "sampling.max_new_tokens": config.count(
            ROLLOUT + "response_length", config.count("data.max_response_length", 512)
        ),
        "sampling.temperature": config.get(ROLLOUT + "temperature", 1.0),
        "updates.minibatches": -(-prompts // minibatch),
        "updates.epochs": config.count(ACTOR + "ppo_epochs", 1),
    }
    drawn = config.count("data.gen_batch_size", prompts)
    if config.get("algorithm.filter_groups.enable"):
        if (rounds := config.get("algorithm.filter_groups.max_num_gen_batches", 0)) <= 0:
            config.lose(
                "algorithm.filter_groups.max_num_gen_batches", "refills have a limit: 10 rounds"
            )
        by_verdict = config.get("algorithm.filter_groups.metric", "acc") == "acc"
        recipe["selectors"] = [
            "mixed-verdicts" if by_verdict else {"name": "value-gap", "above": 0}
        ]
        recipe["sampling.refills"] = max(1, (rounds if rounds > 0 else 10) * drawn // prompts) - 1
    return recipe


def _loss(config: Config) -> Recipe:
    config.get(ACTOR + "clip_ratio")  # verl's own defaults for the two bounds hide it
    low, high = (config.get(f"{ACTOR}clip_ratio_{side}", 0.2) for side in ("low", "high"))
    taus = {
        "tau_pos": config.get(ACTOR + "tau_pos", 1.0),
        "tau_neg": config.get(ACTOR + "tau_neg", 1.05),
    }
    dual = config.get(ACTOR + "clip_ratio_c", 3.0)
    objectives = {
        "vanilla": {"name": "clipped", "low": low, "high": high, "dual": dual},
        "gspo": {"name": "sequence-ratio", "low": low, "high": high},
        "cispo": {"name": "capped-weight", "cap": 1 + high},
        "sapo": {"name": "soft-gated", **taus},
        "gpg": {"name": "log-likelihood"},
    }
    objective = config.choose(mode := ACTOR + "policy_loss.loss_mode", "vanilla", objectives)
    if config.get(mode) == "cispo" and low < 1:
        config.lose(ACTOR + "clip_ratio_low", "CISPO's weight has no lower bound here")
    aggregation = config.choose(ACTOR + "loss_agg_mode", "token-mean", _AGGREGATIONS)
    by_sequence = config.get(mode) in ("gspo", "sapo")  # whatever loss_agg_mode says
    recipe = {
        "objective": objective,
        "aggregation": "sequence-mean" if by_sequence else aggregation,
    }
    if weight := config.get(ACTOR + "entropy_coeff"):
        recipe["losses"] = [{"name": "entropy-bonus", "weight": weight}]
    correction = "algorithm.rollout_correction."
    if level := config.get(correction + "rollout_is"):
        cap = config.get(correction + "rollout_is_threshold", 2.0)
        recipe["weightings"] = [{"name": "truncated-importance", "level": level, "cap": cap}]
    for key in (
        "rollout_rs",
        "rollout_token_veto_threshold",
        "bypass_mode",
        "rollout_is_batch_normalize",
    ):
        config.require(correction + key, [False])
    return recipe


def _kl(config: Config) -> Recipe:
    in_loss, in_reward = config.get(ACTOR + "use_kl_loss"), config.get("algorithm.use_kl_in_reward")
    loss_weight = config.get(ACTOR + "kl_loss_coef", 0.001)
    reward_weight = config.get("algorithm.kl_ctrl.kl_coef", 0.001)
    config.get(ACTOR + "kl_loss_type", None, "algorithm.kl_penalty")
    if in_loss:
        if in_reward:
            config.lose("algorithm.use_kl_in_reward", "there is one KL term, and it is in the loss")
        estimator = config.choose(ACTOR + "kl_loss_type", "low_var_kl", _ESTIMATORS)
        return {"kl": {"weight": loss_weight, "estimator": estimator, "in_reward": False}}
    if not in_reward:
        return {"kl.weight": 0.0}
    config.require("algorithm.kl_ctrl.type", ["fixed"], "the weight stays at kl_coef")
    estimator = config.choose("algorithm.kl_penalty", "kl", _ESTIMATORS)
    return {"kl": {"weight": reward_weight, "estimator": estimator, "in_reward": True}}


def _optimizer(config: Config, steps: int | None) -> Recipe:
    optim = ACTOR + "optim."
    warmup = config.get(optim + "lr_warmup_steps", -1)
    share = config.get(optim + "lr_warmup_steps_ratio", 0)
    if warmup <= 0 and share and not steps:
        config.lose(
            optim + "lr_warmup_steps_ratio", "give trainer.total_training_steps, or warmup_steps"
        )
    config.require(optim + "min_lr_ratio", [0], "a schedule falls to zero")
    config.require(optim + "num_cycles", [0.5])
    norms = config.get(ACTOR + "grad_clip", 1.0), config.get(optim + "clip_grad", 1.0)
    return {
        "optimizer.name": config.choose(optim + "optimizer", "AdamW", _OPTIMIZERS),
        "optimizer.learning_rate": config.get(optim + "lr", 1e-6),
        "optimizer.schedule": config.get(
            optim + "warmup_style",
            "constant",
            optim + "lr_decay_style",
            optim + "lr_scheduler_type",
        ),
        "optimizer.warmup_steps": warmup if warmup > 0 else int(share * (steps or 0)),
        "optimizer.betas": config.several(optim + "betas", [0.9, 0.999]),
        "optimizer.weight_decay": config.get(optim + "weight_decay", 0.01),
        "optimizer.max_grad_norm": next((norm for norm in norms if norm != 1), 1.0),
    }


def _evaluation(config: Config) -> Recipe:
    """Ours always has the greedy answer, which is verl's default, beside the samples."""
    asked = config.table(ROLLOUT + "val_kwargs")
    recipe = {"eval.every": max(0, config.get("trainer.test_freq", -1))}
    if not (asked.get("do_sample") and asked.get("temperature")):
        return recipe
    return recipe | {
        "eval.samples": asked.get("n"),
        "eval.temperature": asked["temperature"],
        "eval.top_p": asked.get("top_p"),
        "eval.top_k": max(0, asked.get("top_k") or 0) or None,
    }
