"""Checks that a resume goes on with the run that was begun, and says how to ask for one."""

import shlex
from dataclasses import dataclass
from typing import Any, Self

from rewardsmith.core.errors import InputError
from rewardsmith.core.given import GIVEN_IN_PYTHON, given_in
from rewardsmith.core.secrets import hidden_keys
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, validate
from rewardsmith.models.policy import Policy
from rewardsmith.runs.fingerprints import Fingerprint
from rewardsmith.runs.folder import Checkpoint, RunFolder
from rewardsmith.runs.resuming import Origin, check_same_settings
from rewardsmith.training.method import with_defaults
from rewardsmith.training.planning.plan import Plan
from rewardsmith.training.ranks import current_ranks
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings


@dataclass(frozen=True)
class Start:
    """What a run starts from, besides its settings. Each checkpoint has a record of it."""

    plan: Plan
    digests: dict[str, int]
    fingerprint: Fingerprint

    @classmethod
    def of(cls, plan: Plan, policy: Policy, inputs: TrainInputs) -> Self:
        """`inputs` are the plan's, but with the labels of a control."""
        start = derive_seed(policy.fingerprint(), inputs.answers_digest())
        digests = {"tasks": plan.inputs.digest(), "start": start}
        return cls(plan, digests, _fingerprint(plan, policy))

    def record(self) -> dict[str, Any]:
        return {**self.digests, "fingerprint": self.fingerprint.record()}

    def check(self, checkpoint: Checkpoint) -> str:
        """Refuses any change that the user has not accepted, and returns the words for the rest."""
        begun, settings = checkpoint.state["origin"], self.plan.settings
        # The checkpoint overwrites the trained weights. Their first values matter only to
        # frozen copies and controls.
        needed = self.plan.copies or settings.controls or settings.stand_in
        if needed and begun["start"] != self.digests["start"] and not settings.accept_changes:
            raise InputError(
                "cannot resume: the starting weights, or the tasks that a control labelled with "
                "them, have changed. A model that was trained in place must be loaded afresh. "
                "If the change is meant, add --accept-changes (in Python, accept_changes=True)"
            )
        return self.fingerprint.check(
            begun.get("fingerprint"), accept_changes=settings.accept_changes
        )


def checkpoint_to_resume(plan: Plan, folder: RunFolder) -> Checkpoint | None:
    checkpoint = folder.latest_checkpoint()
    if checkpoint is None:
        return None
    begun = _with_new_defaults(folder.settings()).stored()
    _origin(plan).check(begun, checkpoint.state["origin"], folder.path)
    if checkpoint.step > plan.settings.steps:
        raise InputError(f"cannot resume with fewer steps than the {checkpoint.step} already done")
    return checkpoint


def has_same_origin(plan: Plan, checkpoint: Checkpoint) -> bool:
    """As far as that can be told without loading the weights."""
    begun = checkpoint.state["origin"]
    is_same_data = _origin(plan).has_same_data(begun)
    return is_same_data and not _fingerprint(plan).changes(begun.get("fingerprint"))


def check_same_run(begun: Layer, asked: TrainSettings) -> None:
    before, now = (_with_new_defaults(table).stored() for table in (begun, asked.stored()))
    check_same_settings(before, now, asked.may_change)


def how_to_resume(main: RunFolder, asked: TrainSettings) -> str:
    """The command, or else the call: objects that were given in Python are not in the folder."""
    settings, out = main.settings(), str(main.path)
    if GIVEN_IN_PYTHON in repr(settings) or asked.tokenizer:
        # Training changes a loaded model, and a resume may need it as it was.
        is_loaded = settings["model"]["name"] == GIVEN_IN_PYTHON
        fresh = "load the model afresh, and " if is_loaded else ""
        return f"{fresh}repeat the call of rewardsmith.train with out={out!r}, resume=True"
    secrets = "".join(f" --set {key}=..." for key in dict.fromkeys(hidden_keys(settings)))
    verb = "launch" if current_ranks().count > 1 else "run"
    return f"{verb}: rewardsmith train --out {shlex.quote(out)} --resume{secrets}"


def _origin(plan: Plan) -> Origin:
    digests = {"tasks": plan.inputs.digest(), "data": plan.inputs.answers_digest()}
    return Origin(
        _with_new_defaults(plan.settings.stored()), digests
    )  # version 0.1 stored only "data"


def _fingerprint(plan: Plan, policy: Policy | None = None) -> Fingerprint:
    table = plan.settings.model_dump(exclude={"stages"})
    table["model"]["revision"] = plan.model.settings.revision
    objects = given_in(table)
    if policy and plan.model.loaded is not None:  # it trains in place, but for its frozen weights
        objects["model"] = [w for w in policy.model.parameters() if not w.requires_grad]
    return Fingerprint(table, objects)


def _with_new_defaults(stored: Layer) -> TrainSettings:
    """With the defaults of any settings that were added after the version that stored these."""
    return with_defaults(validate(TrainSettings, stored))
