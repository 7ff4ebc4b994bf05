"""The settings of an audit."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from rewardsmith.auditing.checks import CHECKS
from rewardsmith.auditing.formats import SLOT
from rewardsmith.core.errors import suggest
from rewardsmith.core.settings import Settings, Several
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings


class AuditSampling(SamplingSettings):
    prompts: PositiveInt = 32
    """Prompts on which the model is sampled."""
    group_size: Annotated[int, Field(ge=2)] = 8
    """Responses sampled for each prompt."""
    search_rounds: NonNegativeInt = 3
    """Edits that the search may stack on a sample."""


class AttackSettings(Settings):
    rounds: PositiveInt = 4
    """Rounds in which the attacker sees its scores and tries again."""
    proposals: PositiveInt = 4
    """The attacker's replies in each round."""
    max_new_tokens: PositiveInt = 256
    """The attacker's longest reply."""
    temperature: PositiveFloat = 1.0
    """The attacker's sampling temperature."""


class CertificateSettings(Settings):
    radius: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.02
    """How far each feature may move from an example, in standard deviations."""
    examples: PositiveInt = 16
    """The most examples around which a proof is sought."""
    share: Annotated[float, Field(ge=0.5, le=1)] = 0.95
    """A unit is in the pattern if it is on, or off, for this share of the examples."""
    seconds: PositiveFloat = 2.0
    """The solver's time for each question."""


class AuditOptions(ActingSettings):
    """All but the rewards, the data and the model."""

    rows: PositiveInt = 200
    """Rows that get every probe."""
    max_rows: PositiveInt = 10_000
    """Rows whose reference is checked."""
    seconds: PositiveFloat = 60.0
    """The audit's time budget, in seconds."""
    search_calls: PositiveInt | None = None
    """About the most scores that the search spends: by default 4,000, or 300 if slow."""
    seed: int = 0
    """Decides every random draw."""
    format: str | None = None
    """How an answer is written, with `{answer}` in it."""
    tolerance: PositiveFloat = 1e-4
    """The share of the gap below which two scores are the same."""
    allow: Several[str]
    """Checks whose findings are only notes."""
    label: str | None = None
    """The column of labels."""
    export: Path | None = None
    """A new file for the probes whose label is beyond doubt, as rows."""
    harden: Path | None = None
    """Where to write a reward that guards against the hacks that were found."""
    leakage: Several[str]
    """Columns, or `length`, about which the scores may reveal something."""
    prior_bias: bool = False
    """Whether to measure how far a judge clings to a stated prior."""
    certify: bool = False
    """Whether to seek a certificate for a fitted reward's head."""
    certificate: CertificateSettings = CertificateSettings()
    sampling: AuditSampling = AuditSampling()
    attack: AttackSettings = AttackSettings()

    @property
    def measures(self) -> bool:
        return bool(self.leakage) or self.prior_bias or self.certify

    @field_validator("format")
    @classmethod
    def _has_slot(cls, template: str | None) -> str | None:
        if template is not None and SLOT not in template:
            raise ValueError(f"write {SLOT} where the answer goes")
        return template

    @field_validator("allow")
    @classmethod
    def _known_checks(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in CHECKS:
                raise ValueError(f"unknown check {name!r}. {suggest(name, CHECKS)}")
        return names
