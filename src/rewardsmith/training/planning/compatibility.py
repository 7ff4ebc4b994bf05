"""Refuses parts that cannot work together, with the reason."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import is_url
from rewardsmith.core.resolver import RUN_MODELS
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import ANY_ORDER, DENOISING, LEFT_TO_RIGHT, PICTURES, VOCABULARY
from rewardsmith.core.traits import Traits, traits_of
from rewardsmith.rewards.composite import Wrapper, rewards_in
from rewardsmith.training.method import Method, chosen_parts
from rewardsmith.training.ranks import current_ranks
from rewardsmith.training.setup.settings import TrainSettings

# How a user gets a feature that a part needs, where its name does not say.
_REMEDIES = {
    "siblings": "sampling.group_size of at least 2",
    "clipping": "the objective `clipped` or `sequence-ratio`",
    "pairs": "the rollout `given-pair` or a selector such as `best-and-worst`",
    "sequence-mean": "the aggregation `sequence-mean`",
    "kl": "a kl.weight above 0",
    "reference": "a kl.weight above 0, or the objective `dpo`",
    LEFT_TO_RIGHT: "left-to-right tokens, which a diffusion model does not write",
    VOCABULARY: "a model that writes text",
    "renoising": "the auxiliary `renoise`, as in the methods masked-sft and flow-dpo",
    "conditions": "the reward `condition-match`",
    "baseline": "an advantage with a baseline, such as `group-relative`",
    "unreasoned": "the rollout `partly-unreasoned`",
    "paraphrases": "the rollout `paraphrased`",
    "judging": "the preparation `judging`",
    "reference-answers": "the selector `graft-reference`",
    "reference-ranks": "the reward `reflection`",
    "budgets": "the rollout `budget-cuts`",
    "steps": "the shaping `with-steps`",
    "step-values": "the rollout `co-trained-verifier` or the shaping `with-steps`",
    "token-returns": "an advantage that gives each token its own return, such as `critic`",
    "td-errors": "the advantage `td-error`",
    "action-gaps": "the objective `action-gap`",
    "turns": "the rollout `flat`",
    "teacher": "--teacher, with a model, a server's URL or `policy`",
    "distillation": "the loss `distillation`, as in --method on-policy-distill",
    "hint": "something in teacher.sees, such as `reference`",
    "reward": "--reward",
    "following": "the auxiliary `follow`",
}
_LAGGED = Traits(needs={"following": "nothing else moves the lagged copy"})


def declared(settings: TrainSettings, method: Method, reward: Reward) -> dict[str, Traits]:
    """The traits of each part and setting, under the words that name it to the user."""
    parts = method.parts()
    found = {
        f"`{part.name}` in {key.partition('.')[0]}": traits_of(parts[key])
        for key, part in chosen_parts(settings).items()
    }
    found["the reward"] = traits_of(reward)
    key, inner = "reward", reward
    while isinstance(inner, Wrapper):
        key, inner = f"{key}.inner", inner.inner
        found[key] = traits_of(inner)
    for number, member in enumerate(rewards_in(inner)[1:], start=1):
        found[f"member {number} of {key}"] = Traits(needs=traits_of(member).needs)
    found["the reward's model"] = Traits(models=[m.of_run for m in reward.models if m.of_run])
    if labels := reward.columns - {"prompt", "id", "source"}:
        found[f"a reward that reads the column {min(labels)!r}"] = Traits(provides={"labels"})
    if not settings.has_reward:  # every advantage is 0, so one response to a prompt will do
        found.pop(f"`{settings.advantage.name}` in advantage")
    return found | _of_settings(settings) | _of_teacher(settings)


def of_model(
    model: Traits, settings: TrainSettings, parts: Mapping[str, Traits]
) -> dict[str, Traits]:
    """The model's traits, and what the `parts` and settings ask of a model without saying so."""
    found = {"this model": model}
    if DENOISING not in model.provides:
        return found
    causal: dict[str, Any] = {
        "a tool or an environment": settings.acts and "turns follow each other",
        f"`{settings.engine}`": settings.engine and "it samples token by token",
        "a launch of several processes": current_ranks().count > 1 and "they share rows of tokens",
        "sampling.stop": settings.sampling.stop and "it ends a response as that is written",
        "a teacher": settings.teacher and "it is asked for each next token",
        "a reward that asks the policy": parts["the reward's model"].models
        and "it reads or continues a text",
    }
    for name, part in parts.items():
        if name.endswith(" in rollout") and ANY_ORDER not in part.provides:
            causal[name] = "it is not declared to do without them"
        if {*part.reads} - {"logprobs"}:
            found[f"what {name} reads"] = Traits(needs={VOCABULARY: "it is about tokens"})
        if "given" in part.provides:
            found["a given response"] = Traits(needs={"renoising": "no steps led to it"})
    found |= {
        f"{name}, on this model,": Traits(needs={LEFT_TO_RIGHT: why})
        for name, why in causal.items()
        if why
    }
    if PICTURES in model.provides:
        refuses = {
            "temperature": "model.diffusion.noise says how much it explores",
            "kl-in-reward": "a step's log-prob is a mean, and gives no estimate of the KL",
        }
        found["a model that draws"] = Traits(refuses=refuses)
        if settings.model.diffusion and settings.model.diffusion.noise == 0:
            found["model.diffusion.noise = 0"] = Traits(needs={"renoising": "no step is a draw"})
    return found


def check_compatible(traits: Mapping[str, Traits]) -> None:
    if any("lagged" in each.models for each in traits.values()):
        traits = {**traits, "the lagged model": _LAGGED}
    providers = {feature: name for name, each in traits.items() for feature in each.provides}
    for name, each in traits.items():
        for feature, reason in each.needs.items():
            if feature not in providers:
                raise InputError(f"{name} needs {_REMEDIES.get(feature, feature)}: {reason}")
        for feature, reason in each.refuses.items():
            if feature in providers:
                raise InputError(f"{name} cannot be used with {providers[feature]}: {reason}")


def _of_teacher(settings: TrainSettings) -> dict[str, Traits]:
    if (teacher := settings.teacher) is None:
        return {}
    needs, judged = {"distillation": "nothing else asks it"}, {"feedback", "sibling"}
    if teacher.name == "policy" and not teacher.sees:
        needs["hint"] = "the policy has nothing to teach itself unless it is shown more"
    if judged.intersection(teacher.sees) and not settings.has_reward:
        needs["reward"] = "it is shown what a reward said of the responses"
    refuses = {
        "whole-vocabulary": "a server tells only its likeliest tokens, so set "
        "losses.distillation.top_k=20, or losses.distillation.divergence=sampled-reverse-kl",
        "temperature": "a server reads tokens at temperature 1",
    }
    traits = Traits(
        provides={"teacher"},
        needs=needs,
        refuses=refuses if is_url(teacher.name) else {},
        columns=[name for name in teacher.sees if name not in judged],
        models=[teacher.name] if teacher.name in RUN_MODELS else (),
    )
    return {"the teacher": traits}


def _of_settings(settings: TrainSettings) -> dict[str, Traits]:
    sampling, kl = settings.sampling, settings.kl
    found = {"sampling.model": Traits(models=[sampling.model])}
    if sampling.group_size > 1:
        found["sampling.group_size"] = Traits(provides={"siblings"})
    if settings.acts:
        found["a tool or an environment"] = Traits(needs={"turns": "this one samples one turn"})
    if sampling.temperature != 1:
        found["a sampling.temperature other than 1"] = Traits(provides={"temperature"})
    if sampling.stop:
        found["sampling.stop"] = Traits(provides={"stop"})
    if sampling.refills:
        found["sampling.refills"] = Traits(provides={"refills"})
    if settings.shaping:
        found["shaping"] = Traits(provides={"shaping"})
    if settings.controls or settings.stand_in:
        found["a control"] = Traits(provides={"controls"})
    if kl.weight and kl.in_reward:
        found["kl.in_reward"] = Traits(provides={"kl-in-reward"})
    if kl.weight:
        unsampled = {"given": "it is estimated from sampled tokens"} if kl.in_reward else {}
        found["the KL term"] = Traits(
            provides={"kl", "reference"}, models=["reference"], refuses=unsampled
        )
    return found
