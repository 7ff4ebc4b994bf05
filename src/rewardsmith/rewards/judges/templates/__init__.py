"""The built-in templates, by name."""

from typing import Any

from rewardsmith.core.registry import Registry
from rewardsmith.core.settings import Part, validate
from rewardsmith.rewards.judges.template import Template

_HOMES = {
    "reference": "answers:Reference",
    "tinyv": "answers:ShortAnswer",
    "correctness": "answers:Correctness",
    "verification": "answers:Verification",
    "rating": "criteria:Rating",
    "thought": "criteria:Thought",
    "carmo": "criteria:Carmo",
    "rubric": "criteria:Rubric",
    "stated-facts": "pictures:StatedFacts",
    "picture": "pictures:Picture",
    "close-marks": "pictures:CloseMarks",
    "constraints": "criteria:Constraints",
    "router": "criteria:Router",
    "checks": "checks:Checks",
    "spct": "principles:Principles",
    "pairwise": "pairs:Pairwise",
    "rrm": "pairs:Reasoned",
    "j1-scores": "scores:TwoScores",
    "j1-scores-verdict": "scores:ScoresAndVerdict",
    "j1-pointwise": "scores:Pointwise",
    "j1-multitask": "scores:Multitask",
    "rm-r1": "pairs:RubricFirst",
    "think-rm": "pairs:Graded",
    "facts": "pairs:Facts",
    "thinkprm": "steps:Chain",
    "genprm": "steps:EachStep",
    "spans": "spans:Spans",
}
TEMPLATES: Registry[Template] = Registry(
    "template",
    {name: f"{__name__}.{home}" for name, home in _HOMES.items()},
    setting="reward.template",
)


def load_template(given: Any) -> Template:
    """From a name, `file.py:Class`, a table of a name and options, or the thing itself."""
    if isinstance(given, Template):
        return given
    if isinstance(given, dict):
        given = {"name": "reference", **given}
    return TEMPLATES.build(validate(Part, given, prefix="reward.template"))
