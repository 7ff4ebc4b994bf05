"""What process models share: reading a response at the ends of its steps, and labelling those."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.reward_models.backbone import CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import blank_head
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.method import FitMethod
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.process.solutions import (
    Compared,
    Solution,
    check_verdicts,
    choice_figures,
    target_figures,
)
from rewardsmith.reward_models.result import Figures
from rewardsmith.rewards.steps import Aggregate, Separator, aggregate, step_ends


@dataclass(kw_only=True)
class ProcessModel(FitMethod):
    """Its value is the `aggregate` of its steps' values, and is correct from `threshold` up."""

    scoring_options = ("aggregate", "last_steps", "separator", "threshold")
    per_token = True
    needs_causal = True

    aggregate: Aggregate = "last"
    last_steps: PositiveInt | None = None  # only so many count towards the value
    separator: Separator = "\n\n"
    threshold: float = 0.5

    @abstractmethod
    def solutions(self, material: Material) -> list[Solution]: ...

    @abstractmethod
    def values(self, states: States, places: Sequence[int]) -> Tensor:
        """The value of the text up to each of these rows of `states.hidden`."""

    @abstractmethod
    def against_targets(self, solution: Solution, states: States) -> tuple[Tensor, Tensor]:
        """What the model says, and what it should. A target that is not known is NaN."""

    @property
    def columns(self) -> frozenset[str]:
        return frozenset()

    @property
    def learns_verdicts(self) -> bool:
        """Whether it learns if a graded response is right, rather than the reward's value."""
        return True

    def examples(self, material: Material) -> list[Example]:
        solutions = self.solutions(material)
        if self.learns_verdicts:
            check_verdicts(solutions)
        return [solution.example() for solution in solutions]

    def prepared(self, solutions: Sequence[Solution], fitter: Fitter) -> Sequence[Solution]:
        """The place for labels that depend on the backbone's tokens."""
        return solutions

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        fitter.train(self._ready(examples, fitter))

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        ready = self._ready(examples, fitter)
        solutions, passages = [e.target for e in ready], [e.passages[0] for e in ready]
        with torch.no_grad():
            found = map(self.against_targets, solutions, fitter.states(passages))
            compared = [torch.stack(both, -1).tolist() for both in found]
        return {
            **self.figures(solutions, compared),
            **choice_figures(solutions, fitter.scores(passages)),
        }

    def figures(self, solutions: Sequence[Solution], compared: Sequence[Compared]) -> Figures:
        return target_figures(solutions, compared, self.threshold)

    def score(self, passage: Passage, states: States) -> Score:
        ends = step_ends(passage.response, self.separator)
        start, *values = self.values(
            states, [0, *places_of(states, ends, passage.finished)]
        ).tolist()
        value = aggregate(values[-(self.last_steps or len(values)) :], self.aggregate)
        score = Score.of(value, correct=value >= self.threshold, kind="preference")
        if score.value is None:
            return score
        return replace(score, step_values=self.credit(start, values), step_ends=ends)

    def credit(self, start: float, values: Sequence[float]) -> tuple[float, ...]:
        """The step values, from the value of the bare prompt and that at each step's end."""
        return tuple(values)

    def score_too_long(self, passage: Passage, score: Score) -> Score:
        """A step's value depends on all before it, so a response cannot be read in stretches."""
        if len(self.backbone.windows(passage)) == 1:
            return score
        return Score.unscorable(
            f"the response does not fit in the {self.backbone.limit:,} tokens that the reward "
            "model reads. If its context allows, raise reward.max_tokens"
        )

    def to_score(self, task: Task, rollout: Rollout) -> Passage:
        return replace(self.passage(task, rollout), finished=rollout.stop_reason == "end")

    def passage(self, task: Task, rollout: Rollout) -> Passage:
        """With the rollout's own ids, if they spell its text in the backbone's vocabulary too."""
        ids = rollout.token_ids
        if isinstance(self.backbone, CausalBackbone) and ids:
            codec = self.backbone.policy.codec
            own = ids[:-1] if ids[-1] in codec.stop_ids else ids
            is_text = self.backbone.control_ids.isdisjoint(own)
            if is_text and max(ids) < len(codec.tokenizer) and codec.decode(own) == rollout.text:
                return Passage(task.prompt, rollout.text, own)
        return Passage(task.prompt, rollout.text)

    def _ready(self, examples: Sequence[Example], fitter: Fitter) -> list[Example]:
        solutions = self.prepared([example.target for example in examples], fitter)
        return [Example((self.passage(s.task, s.rollout),), s) for s in solutions]


def places_of(states: States, ends: Sequence[int], finished: bool = True) -> list[int]:
    """Rows of `states.hidden`. A finished response's last step is read at its closing token."""
    is_begun = finished or bool(states.encoding.ends)
    return [*states.places(ends[:-1]), (len(states.hidden) - 1) * is_begun]


def as_targets(labels: Sequence[float | None], like: Tensor) -> Tensor:
    return like.new_tensor([torch.nan if label is None else label for label in labels])


@dataclass(kw_only=True)
class StepModel(ProcessModel):
    """Sigmoid heads at the end of each step, fitted by cross-entropy on the known labels."""

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {"step": blank_head(width)}

    def logits(self, hidden: Tensor, known: dict[str, Tensor]) -> dict[str, Tensor]:
        """By head. `known` holds the targets, while it is being fitted."""
        return {name: head(hidden)[:, 0] for name, head in self.heads.items()}

    def values(self, states: States, places: Sequence[int]) -> Tensor:
        return self.logits(states.hidden[list(places)], {})["step"].sigmoid()

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        pairs = zip(examples, states, strict=True)
        return torch.stack([self._loss(example.target, read) for example, [read] in pairs]).mean()

    def against_targets(self, solution: Solution, states: States) -> tuple[Tensor, Tensor]:
        hidden, targets = self._labelled(solution, states)
        return self.logits(hidden, {})["step"].sigmoid(), targets["step"]

    def _loss(self, solution: Solution, states: States) -> Tensor:
        """Summed over steps: a mean would overweigh solutions that go wrong early."""
        hidden, targets = self._labelled(solution, states)
        logits = torch.cat([*self.logits(hidden, targets).values()])
        wanted = torch.cat([targets[name] for name in self.heads])
        known = ~wanted.isnan()
        return binary_cross_entropy_with_logits(logits[known], wanted[known], reduction="sum")

    def _labelled(self, solution: Solution, states: States) -> tuple[Tensor, dict[str, Tensor]]:
        """The state at each step, and each head's targets. A step that was cut off has none."""
        ends, encoding = solution.ends, states.encoding
        whole = ends[-1] >= len(solution.rollout.text)
        hidden = states.hidden[places_of(states, ends) if whole else states.places(ends)]
        read = max(encoding.ends, default=0)
        unread = hidden.new_tensor([encoding.cut and end > read for end in ends]).bool()
        return hidden, {
            name: as_targets(labels, hidden).masked_fill(unread, torch.nan)
            for name, labels in solution.labels.items()
        }
