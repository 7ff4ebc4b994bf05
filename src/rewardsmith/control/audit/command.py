"""`audit --gym`, from the layers of settings that the command line gives."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rewardsmith.control.audit.api import audit_gym
from rewardsmith.control.audit.records import GymAudit
from rewardsmith.control.audit.render import write_audit_report
from rewardsmith.control.audit.settings import GymAuditOptions
from rewardsmith.control.gyms import GymSettings, open_gym
from rewardsmith.core.settings import Layer, Part, combine

logger = logging.getLogger(__name__)


class GymAuditSettings(GymAuditOptions):
    gym: GymSettings
    """The environment."""
    reward: Part
    """The reward to audit."""
    trusted: Part = Part(name="environment")
    """The reward that says what doing the task is."""


def audit_from_layers(layers: Sequence[Layer], report: Path | None) -> GymAudit:
    settings = combine(GymAuditSettings, layers)
    with open_gym(settings.gym) as gym:
        result = audit_gym(gym=gym, **settings.model_dump(exclude_unset=True, exclude={"gym"}))
        if report:
            logger.info("wrote the report to %s", write_audit_report(result, report, gym))
    return result
