"""The settings of an audit in an environment."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from rewardsmith.auditing.settings import CertificateSettings
from rewardsmith.core.settings import Settings, Several


class GymAuditOptions(Settings):
    """All but the environment and the rewards."""

    gamma: Annotated[float, Field(gt=0, le=1)] | None = None
    """The agent's discount. By default rewards are summed, and shaping gets its own discount."""
    cutoff: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The score above which a behaviour does the task. Idling scores 0, and the best found 1."""
    demonstrations: Path | None = None
    """A file of episodes that do the task, for when the planner cannot."""
    optimality: bool = False
    """Whether to check that the reward makes the demonstrations optimal."""
    certify: bool = False
    """Whether to seek a certificate for a fitted reward's network."""
    certificate: CertificateSettings = CertificateSettings()
    starts: PositiveInt = 3
    """Starting states that are tried, if the environment is deterministic."""
    steps: PositiveInt = 60_000
    """Steps for one search. Up to three look for the task, and one for the reward's flaws."""
    seconds: PositiveFloat = 120.0
    """Seconds for finding the task, and again for each reward."""
    seed: int = 0
    """Decides every random draw."""
    allow: Several[str]
    """Checks whose findings are only notes."""
