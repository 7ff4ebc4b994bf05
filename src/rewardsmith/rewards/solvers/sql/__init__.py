"""The `sql` reward."""

from rewardsmith.rewards.solvers.sql.reward import SqlReward

__all__ = ["SqlReward"]
