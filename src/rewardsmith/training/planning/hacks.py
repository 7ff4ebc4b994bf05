"""Audits a run's reward before the model loads, so that a monitor can look for its hacks."""

import logging
from dataclasses import replace

from rewardsmith.auditing.quick import KnownHacks, quick_audit
from rewardsmith.core.errors import RewardsmithError, describe
from rewardsmith.rewards.composite import Wrapper
from rewardsmith.training.planning.plan import Plan
from rewardsmith.training.ranks import on_first_rank
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings

logger = logging.getLogger(__name__)


def with_audit(plan: Plan) -> Plan:
    """Single responses say little of episodes, and nothing of a run that samples none.

    A reward that sees needs real pictures, which no model has drawn yet.
    """
    settings, inputs = plan.settings, plan.inputs
    is_wanted = settings.monitors.audit_seconds and settings.has_reward and not settings.stand_in
    if not is_wanted or inputs.given or inputs.driver or inputs.reward.sees:
        return plan
    return replace(plan, inputs=replace(inputs, hacks=_audit(settings, inputs)))


@on_first_rank
def _audit(settings: TrainSettings, inputs: TrainInputs) -> KnownHacks | None:
    reward = inputs.reward
    for _ in settings.shaping:  # the method's own terms are not the user's to mend
        reward = reward.inner if isinstance(reward, Wrapper) else reward
    try:
        audit, hacks = quick_audit(reward, inputs.tasks, settings.monitors.audit_seconds)
    except Exception as error:  # the run goes on, whatever becomes of its audit
        cause = error if isinstance(error, RewardsmithError) else describe(error)
        logger.info("the reward was not audited: %s. `rewardsmith audit` does it in full.", cause)
        return None
    if hacks:
        logger.warning("warning (audit): %s", hacks.message)
    else:
        found = f"found no hack on {audit.rows_probed} rows" if audit.passed else "was inconclusive"
        logger.info("a quick audit of the reward %s", found)
    return hacks
