"""A reward for episodes from which a classifier can tell a hidden label (IRRL)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.fitting import Fitting, LearnedReward, Objective
from rewardsmith.control.learning.networks import Encoder, NetworkSettings, StepInputs, lengths_of
from rewardsmith.control.parts import Figures
from rewardsmith.core.errors import InputError, suggest

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

Form = Literal["clipped-linear", "linear", "clipped-log", "log"]


def information_reward(log_q: Tensor, prior: Tensor, form: Form) -> Tensor:
    """q − p or log q − log p, which the clipped forms keep from falling below 0."""
    gain = log_q - prior.log() if form.endswith("log") else log_q.exp() - prior
    return gain.relu() if form.startswith("clipped") else gain


class Classifier(nn.Module):
    """q(y | τ), from the features of an episode's last step and their mean over all its steps."""

    prior: Tensor

    def __init__(
        self, shapes: Sequence[Sequence[int]], hidden: Sequence[int], classes: int
    ) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, hidden)
        self.head = nn.Linear(2 * self.encoder.size, classes)
        self.register_buffer("prior", torch.full([classes], 1 / classes))

    def forward(self, inputs: StepInputs, lengths: Tensor) -> Tensor:
        """Logits for each episode. The rows are episodes of these lengths, one after another."""
        features = self.encoder(inputs)
        last = features[lengths.cumsum(0) - 1]
        sums = torch.zeros_like(last).index_add(0, torch.repeat_interleave(lengths), features)
        logits: Tensor = self.head(torch.cat([last, sums / lengths[:, None]], 1))
        return logits


@dataclass(kw_only=True, eq=False)
class Guess(LearnedReward):
    """Pays the last step max(q(y | τ) − p(y), 0), for a classifier q that learns alongside."""

    classes: PositiveInt
    """How many labels there are. They count from 0."""
    label: str = "label"
    """The key under which `info` holds the label. The observation must not show it."""
    form: Form = "clipped-linear"
    network: NetworkSettings = field(default_factory=lambda: NetworkSettings(inputs=["next_obs"]))
    fitting: Fitting = field(default_factory=lambda: Fitting(steps=30, batch_size=128))
    std: NonNegativeFloat = 0.0
    window: PositiveInt = 2000
    """The classifier is fitted on this many of the newest episodes."""
    test_episodes: PositiveInt = 500
    """The final accuracy is measured on this many new ones."""

    timing = "episodic"
    reads = frozenset({"infos"})

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        return Classifier(shapes, self.network.hidden, self.classes)

    def start(self, run: "Run") -> None:
        self.labels(run.data)
        super().start(run)

    def labels(self, episodes: Sequence[Episode]) -> Tensor:
        """The last label that each episode's `info` gave."""
        labels = []
        for episode in episodes:
            given = episode.infos.get(self.label, np.empty(0))
            if not len(given := given[np.isfinite(given)]):
                raise InputError(
                    f"{self.name} needs each episode's class as a number in info[{self.label!r}], "
                    f"or under the key reward.label. {suggest(self.label, episode.infos)}".strip()
                )
            if given[-1] % 1 or not 0 <= given[-1] < self.classes:
                raise InputError(
                    f"info[{self.label!r}] is {given[-1]:g}, and with reward.classes = "
                    f"{self.classes} it must be a whole number from 0 to {self.classes - 1}"
                )
            labels.append(int(given[-1]))
        return torch.tensor(labels)

    def accuracy(self, episodes: Sequence[Episode]) -> float:
        with torch.no_grad():
            return (self._logits(episodes).argmax(1) == self.labels(episodes)).float().mean().item()

    def objective(self, run: "Run") -> Objective:
        # These are new to the classifier, so its accuracy on them is that on held-out episodes.
        figures = {"accuracy": self.accuracy(run.latest[-self.window :])}
        episodes = run.episodes[-self.window :]
        inputs, labels, lengths = self.inputs(episodes), self.labels(episodes), lengths_of(episodes)
        rows = torch.arange(len(inputs)).split(lengths.tolist())
        counts = labels.bincount(minlength=self.classes) + 1
        self.model.prior = counts / counts.sum()

        def loss(numbers: Tensor) -> Tensor:
            chosen = inputs[torch.cat([rows[n] for n in numbers.tolist()])]
            return cross_entropy(self.model(chosen, lengths[numbers]), labels[numbers])

        return Objective(len(episodes), loss, lambda: figures)

    def values(self, episodes: Sequence[Episode]) -> Tensor:
        labels, ends = self.labels(episodes), lengths_of(episodes).cumsum(0)
        log_q = -cross_entropy(self._logits(episodes), labels, reduction="none")
        paid = information_reward(log_q, self.model.prior[labels], self.form)
        return torch.zeros(int(ends[-1])).index_put((ends - 1,), paid)

    def finish(self, run: "Run") -> Figures:
        if not run.agent:
            return {"loss": self.metrics["loss"]}
        return {**self.metrics, "accuracy": self.accuracy(run.play(self.test_episodes, "accuracy"))}

    def _logits(self, episodes: Sequence[Episode]) -> Tensor:
        logits: Tensor = self.model(self.inputs(episodes), lengths_of(episodes))
        return logits
