"""Write a reward once. Check it, train on it, search with it."""

from typing import TYPE_CHECKING

from rewardsmith.core.exports import lazy_exports

__version__ = "0.2.0"

if TYPE_CHECKING:
    from rewardsmith.auditing import audit as audit
    from rewardsmith.core.errors import InputError as InputError
    from rewardsmith.core.errors import RewardsmithError as RewardsmithError
    from rewardsmith.core.records import Group as Group
    from rewardsmith.core.records import Rollout as Rollout
    from rewardsmith.core.records import Score as Score
    from rewardsmith.core.records import Task as Task
    from rewardsmith.core.reward import Reward as Reward
    from rewardsmith.data.loading import load_tasks as load_tasks
    from rewardsmith.evaluation.api import evaluate as evaluate
    from rewardsmith.evaluation.comparison.api import compare as compare
    from rewardsmith.integrations.convert.api import convert as convert
    from rewardsmith.pipelines.choosing.api import choose as choose
    from rewardsmith.pipelines.credit.api import credit as credit
    from rewardsmith.pipelines.export.api import export as export
    from rewardsmith.pipelines.train import train as train
    from rewardsmith.pipelines.verification.api import verify as verify
    from rewardsmith.reward_models.api import fit as fit
    from rewardsmith.rewards.loading import load_reward as load_reward
    from rewardsmith.searching import search as search
else:
    __getattr__, __dir__, __all__ = lazy_exports(
        __name__,
        {
            "core.errors": ["InputError", "RewardsmithError"],
            "core.records": ["Group", "Rollout", "Score", "Task"],
            "core.reward": ["Reward"],
            "searching": ["search"],
            "auditing": ["audit"],
            "evaluation.comparison.api": ["compare"],
            "evaluation.api": ["evaluate"],
            "reward_models.api": ["fit"],
            "rewards.loading": ["load_reward"],
            "data.loading": ["load_tasks"],
            "pipelines.choosing.api": ["choose"],
            "pipelines.train": ["train"],
            "pipelines.verification.api": ["verify"],
            "pipelines.credit.api": ["credit"],
            "pipelines.export.api": ["export"],
            "integrations.convert.api": ["convert"],
        },
    )
