"""Rewards that pay a labeller's Yes: for a whole episode, or for each subgoal."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.labelling.judging import JudgeLabeller
from rewardsmith.control.labelling.labellers import Answer, Claim, Labeller
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import StepReward, check_fields, summed
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.core.text import excerpt

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

ACHIEVED = "The agent has just achieved this: {}"

_TRIES = 3
_ITEM = re.compile(r"^([ \t]*)(?:[-*•]|(?:#+ |\*\*)?\d+[.)])[ \t]+(.+)$", re.MULTILINE)
_QUOTED = re.compile(r"""[\[,]\s*(["'])(.+?)\1(?=\s*[,\]])""")


@dataclass(kw_only=True, eq=False)
class CaptionReward(StepReward):
    """Keeps every verdict, so that a saved reward needs no model."""

    reads = frozenset({"captions"})
    saved: ClassVar[tuple[str, ...]] = ("verdicts", "_ran_out")

    def __post_init__(self) -> None:
        self.verdicts: dict[str, dict[str, Answer]] = {}  # by claim, and then by text
        self.labeller: Labeller | None = None
        self._ran_out = False

    def start(self, run: "Run") -> None:
        check_fields(run.data, self.reads, self.name)
        self.labeller = labeller = run.require_labeller()
        if isinstance(labeller, JudgeLabeller) and not (labeller.goal or labeller.examples):
            raise InputError('say what the agent should do: --set labeller.goal="..."')

    def ask(self, claims: Iterable[str], texts: Iterable[str]) -> None:
        """Get a verdict on each claim about each text that has none, as far as the labels last."""
        if self.labeller is None:
            return
        distinct = [text for text in dict.fromkeys(texts) if text]
        known = {claim: self.verdicts.setdefault(claim, {}) for claim in claims}
        new = [
            Claim(claim, text) for text in distinct for claim in known if text not in known[claim]
        ]
        for claim, answer in zip(new, self.labeller.ask(new), strict=True):
            if claim.key in self.labeller.answers:
                known[claim.text][str(claim.about)] = answer
            elif not self._ran_out:
                self._ran_out = True
                logger.warning("the labels are spent, so what is new is paid as a No: raise labels")

    def holds(self, claim: str, texts: Iterable[str]) -> Array:
        """Whether each got a Yes."""
        known = self.verdicts.get(claim, {})
        return np.array([(known.get(text) or 0) > 0.5 for text in texts], bool)

    def finish(self, run: "Run") -> Figures:
        answers = [answer for known in self.verdicts.values() for answer in known.values()]
        if answers and len({(answer or 0) > 0.5 for answer in answers}) == 1:
            logger.warning(
                "all %d verdicts are alike, so they tell the agent nothing", len(answers)
            )
        return {"abstentions": answers.count(None), "ran_out_of_labels": self._ran_out}


@dataclass(kw_only=True, eq=False)
class EpisodeVerdict(CaptionReward):
    """Pays 1 at the end of an episode whose captions the labeller approves of."""

    timing = "episodic"

    claim: str = "The agent acted as it should."
    """What the labeller says Yes or No to."""

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        texts = ["\n".join(filter(None, captions_of(e))) if e.ended else "" for e in episodes]
        self.ask([self.claim], texts)
        known = self.verdicts.get(self.claim, {})
        if self.labeller is None and (new := [t for t in texts if t and t not in known]):
            raise InputError(
                f"{self.name} has no verdict on the episode {excerpt(new[0])!r}, and asks a model "
                "only in `train --gym` or `fit --gym`"
            )
        approved = zip(episodes, self.holds(self.claim, texts), strict=True)
        return [np.append(np.zeros(len(episode) - 1), paid) for episode, paid in approved]


@dataclass(kw_only=True, eq=False)
class Subgoals(CaptionReward):
    """The environment's reward, and a bonus the first time that a caption achieves each subgoal."""

    timing = "causal"
    reads = frozenset({"captions", "rewards"})
    saved = (*CaptionReward.saved, "subgoals")

    subgoals: list[str] = field(default_factory=list)
    """By default the labeller's model lists them."""
    most: PositiveInt = 6
    """The most subgoals that are taken from its list."""
    bonus: float = 0.2
    """β."""

    def start(self, run: "Run") -> None:
        super().start(run)
        if not (self.subgoals or isinstance(self.labeller, JudgeLabeller)):
            raise InputError("only the labeller `judge` can list subgoals: give reward.subgoals")

    def prepare(self, run: "Run") -> None:
        if self.subgoals:
            return
        assert isinstance(self.labeller, JudgeLabeller)
        description = run.gym.description[:3000]
        environment = f"An environment:\n{description}\n\n" if description else ""
        prompt = (
            f"{environment}{self.labeller.opening}List the subgoals that lead to the goal, at most "
            f'{self.most}. Each is one event, in a few words, on a line that begins with "- ".'
        )
        for attempt in range(_TRIES):
            [reply] = self.labeller.asker.write([prompt], "subgoals", attempt)
            whole = reply.text.rpartition("\n")[0] if reply.truncated else reply.text
            if found := items_of(whole):
                self.subgoals = found[: self.most]
                logger.info("the subgoals: %s", excerpt("; ".join(self.subgoals), 400))
                return
        raise InputError(
            f"the labeller listed no subgoals: {excerpt(reply.text)!r}. Give reward.subgoals"
        )

    def achieved(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        """For each subgoal and episode, the steps that achieve it."""
        claims = {goal: ACHIEVED.format(goal) for goal in self.subgoals}
        captions = [*map(captions_of, episodes)]
        self.ask(claims.values(), (caption for each in captions for caption in each))
        return {g: [self.holds(claim, each) for each in captions] for g, claim in claims.items()}

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        if not self.subgoals:
            raise InputError(f"{self.name} must be fitted first, by `fit --gym` or `train --gym`")
        bonuses = {
            f"subgoal: {goal}": [self.bonus * (steps & (steps.cumsum() == 1)) for steps in each]
            for goal, each in self.achieved(episodes).items()
        }
        return {"environment": [np.asarray(episode.rewards) for episode in episodes], **bonuses}

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def finish(self, run: "Run") -> Figures:
        return {**super().finish(run), "subgoals": self.subgoals}


def captions_of(episode: Episode) -> list[str]:
    captions: list[str] = np.asarray(episode.captions).tolist()
    return captions


def items_of(reply: str) -> list[str]:
    """The outermost items of a Markdown list, or else the texts in a JSON or Python one."""
    found = _ITEM.findall(reply)
    margin = min((len(indent) for indent, _ in found), default=0)
    items = [item for indent, item in found if len(indent) == margin]
    items = items or [item for _, item in _QUOTED.findall(reply)]
    plain = (excerpt(item.replace("*", ""), 200).strip(" :.") for item in items)
    return [*filter(None, dict.fromkeys(plain))]
