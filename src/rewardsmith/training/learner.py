"""The second half of a step: from selected groups to credit, and then to updates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from rewardsmith.algorithms.decisions import Tokens
from rewardsmith.algorithms.outcomes import Outcomes, padded
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Rollout
from rewardsmith.core.sampling import EXACT_KL, Reading
from rewardsmith.core.traits import traits_of
from rewardsmith.models.optimizer import Optimizer
from rewardsmith.models.policy import Trainable
from rewardsmith.training.branches import token_weights, with_branch_advantages, with_branches
from rewardsmith.training.hooks import (
    AddsGradient,
    Augments,
    Distills,
    ReadsAhead,
    SplitsGradient,
    TeacherTargets,
)
from rewardsmith.training.method import Method
from rewardsmith.training.setup.settings import TrainSettings

Metrics = dict[str, float]


@dataclass(frozen=True)
class Batch:
    groups: list[Group]  # each with the mean advantage of each of its rollouts
    rollouts: list[Rollout]  # those of the groups, and then any branches
    owners: Tensor  # [rollouts]: its own row or, for a branch, that of its rollout
    tokens: Tokens
    advantages: Tensor  # of the tokens, before any weighting
    fresh: Tensor  # [rollouts]: whether the weights that are about to train wrote it
    reward_kl: float | None  # per token, if the KL term is in the reward
    later: Sequence["Batch"] = ()  # one for each further epoch, if each has a view of its own

    def placed(self, rows: Sequence[int]) -> list[tuple[Group, int, Rollout]]:
        """The rollouts of these rows, each with its group and its owner's place in that."""
        places = [(group, n) for group in self.groups for n in range(len(group.rollouts))]
        return [(*places[int(self.owners[row])], self.rollouts[row]) for row in rows]


class Learner:
    """Turns a method's parts into gradients of the policy."""

    def __init__(
        self,
        policy: Trainable,
        reference: Trainable | None,
        method: Method,
        settings: TrainSettings,
    ) -> None:
        self._policy, self._method, self._settings = policy, method, settings
        self._reference, self._temperature = reference, settings.sampling.temperature
        self._kl_weight = 0.0 if settings.kl.in_reward else settings.kl.weight
        terms = [traits_of(term) for term in (method.objective, *method.losses)]
        self._reads = cast(list[Reading], sorted({name for t in terms for name in t.reads}))
        is_estimated = self._kl_weight and EXACT_KL not in traits_of(policy).provides
        self._reads += ["kl"] if self._kl_weight and not is_estimated else []
        self._reads_reference = is_estimated or any("reference" in t.models for t in terms)
        self._views = [part for part in method.parts().values() if isinstance(part, Augments)]
        distilling = [part for part in method.parts().values() if isinstance(part, Distills)]
        if len(distilling) > 1:
            raise InputError("losses: only one of them can learn from the teacher")
        self._distillation = next(iter(distilling), None)
        self._splitter = next(
            (part for part in method.parts().values() if isinstance(part, SplitsGradient)), None
        )
        self._whole_groups = any("whole-groups" in t.provides for t in terms)

    def assign_credit(self, groups: Sequence[Group]) -> Batch:
        epochs = range(self._settings.updates.epochs if self._views else 1)
        first, *later = (self._credit([self._viewed(g, epoch) for g in groups]) for epoch in epochs)
        return replace(first, later=later)

    def _viewed(self, group: Group, epoch: int) -> Group:
        for part in self._views:
            group = replace(group, rollouts=tuple(part.view(group, epoch)))
        return group

    def _credit(self, groups: Sequence[Group]) -> Batch:
        # Groups that already have advantages go last, and the method's advantage skips them.
        groups = sorted(groups, key=lambda group: bool(group.advantages))
        outcomes = Outcomes.of(groups)
        (rollouts, owners), count = with_branches(outcomes.rollouts), len(outcomes.mask)
        if self._whole_groups and len(rollouts) > count:
            raise InputError("this method compares single sequences, but the agent's have branches")
        width = max((len(rollout.token_ids) for rollout in rollouts), default=0)
        mask = padded([rollout.trainable for rollout in rollouts], width).bool()
        sampled = padded([rollout.logprobs for rollout in rollouts], width)
        kl = reference = None
        if self._reference and self._settings.kl.weight and self._settings.kl.in_reward:
            reference = self._reference.logprobs(rollouts, self._temperature, mask.any(-1))
            kl = self._method.kl(sampled - reference) * mask
        advantages = self._advantages(groups, mask[:count], kl)
        advantages = with_branch_advantages(advantages, mask, owners)
        tokens = Tokens.of(sampled, advantages, mask, outcomes.groups[owners])
        is_fresh = [not r.logprobs or r.policy_version == self._policy.version for r in rollouts]
        fresh = torch.tensor(is_fresh, dtype=torch.bool)
        tokens = self._read_ahead(tokens, rollouts, fresh)
        for part in self._method.parts().values():
            tokens = part.read_ahead(tokens, rollouts) if isinstance(part, ReadsAhead) else tokens
        for weigh in self._method.weightings if mask.any() else ():
            tokens = weigh(tokens)
        if self._reference and self._reads_reference:  # once, for all of the batch's updates
            if reference is None:
                needed = self._active(tokens, tokens.mask)
                reference = self._reference.logprobs(rollouts, self._temperature, needed)
            tokens = replace(tokens, reference_logprobs=reference)
        means = iter((advantages.sum(-1) / mask.sum(-1).clamp(min=1)).tolist())
        credited = [replace(g, advantages=tuple(islice(means, len(g.rollouts)))) for g in groups]
        reward_kl = None if kl is None else float(kl.sum() / mask.sum().clamp(min=1))
        return Batch(credited, rollouts, owners, tokens, advantages, fresh, reward_kl)

    def backpropagate(self, batch: Batch, update: int = 0) -> Metrics:
        """Add the gradient of one of the batch's updates to the policy's. Returns its metrics."""
        parts = self._settings.updates.minibatches
        batch = [batch, *batch.later][update // parts] if batch.later else batch
        tokens = batch.tokens
        mask = tokens.mask & (tokens.groups % parts == update % parts)[:, None]
        limit = self._settings.sampling.token_limit
        masks, aggregation = (mask, mask & tokens.kl_mask), self._method.aggregation
        weights = [token_weights(aggregation, each, batch.owners, limit) for each in masks]
        rows = self._active(tokens, mask).nonzero()[:, 0].tolist()
        totals: Counter[str] = Counter(loss=0)
        with self._policy.balancing([batch.rollouts[row] for row in rows]):
            for share in self._shares(batch, rows):
                for sums in self._accumulate(batch, share, weights, update):
                    totals.update(sums)
        loss, count = totals.pop("loss"), int(mask[rows].sum())
        metrics = {"loss": float(loss), **{name: t / count for name, t in totals.items()}}
        for part in self._method.parts().values():
            metrics |= part.add_gradient() if isinstance(part, AddsGradient) else {}
        return metrics

    def update(self, batch: Batch, first: Metrics, optimizer: Optimizer, step: int) -> Metrics:
        """Apply the first gradient, which is there already, and then each of the others."""
        updates = []
        for update in range(self._settings.updates.count):
            metrics = self.backpropagate(batch, update) if update else first
            updates.append({**metrics, "grad_norm": optimizer.clip()})
            optimizer.apply(step)
        updates = [metrics for metrics in updates if metrics["grad_norm"]] or updates
        names = dict.fromkeys(name for metrics in updates for name in metrics)
        trained = batch.tokens.groups[self._active(batch.tokens, batch.tokens.mask)]
        return {
            "groups_trained": len(trained.unique()),
            **{name: fmean(m[name] for m in updates if name in m) for name in names},
            **({} if batch.reward_kl is None else {"kl": batch.reward_kl}),
            "learning_rate": optimizer.learning_rate(step),
        }

    def _shares(self, batch: Batch, rows: list[int]) -> Iterable[list[int]]:
        if not self._splitter:
            return [rows]
        shares = self._splitter.split([group for group, _, _ in batch.placed(rows)])
        return ([rows[index] for index in share] for share in shares)

    def _accumulate(
        self, batch: Batch, rows: list[int], weights: list[Tensor], update: int
    ) -> list[Metrics]:
        return self._policy.accumulate(
            [batch.rollouts[row] for row in rows],
            lambda part: self._micro_batch(batch, [rows[i] for i in part], weights, update),
            whole_groups=self._whole_groups,
        )

    def _advantages(self, groups: list[Group], mask: Tensor, kl: Tensor | None) -> Tensor:
        advantages = torch.zeros(mask.shape)
        outcomes = Outcomes.of([group for group in groups if not group.advantages])
        rows, width = outcomes.mask.shape
        if outcomes.mask.any():
            if kl is not None:
                penalty = -self._settings.kl.weight * kl[:rows, :width]
                outcomes = replace(outcomes.with_token_rewards(penalty), kl_rewards=penalty)
            advantages[:rows, :width] = self._method.advantage(outcomes)
        advantages[rows:] = torch.tensor([a for group in groups for a in group.advantages])[:, None]
        return advantages * mask

    def _read_ahead(self, tokens: Tokens, rollouts: list[Rollout], fresh: Tensor) -> Tokens:
        """A pass before the first update, if later updates or a weighting need what it reads."""
        wanted = {name for part in self._method.weightings for name in traits_of(part).reads}
        if not wanted and self._settings.updates.count == 1:
            return tokens
        needed = tokens.mask.any(-1) if wanted else tokens.advantages.any(-1)
        if self._views:  # no sampler has given their log-probs
            needed |= self._active(tokens, tokens.mask)
        others = cast(list[Reading], sorted(wanted - {"logprobs"}))
        names: list[Reading] = ["logprob", *others]
        logprobs, *found = self._policy.readings(rollouts, self._temperature, names, needed)
        old = torch.where((fresh & needed)[:, None], logprobs, tokens.sampler_logprobs)
        read: dict[str, Tensor] = dict(zip(others, found, strict=True))
        return replace(tokens, logprobs=logprobs, old_logprobs=old, **read)

    def _active(self, tokens: Tokens, mask: Tensor) -> Tensor:
        """Without a further term, a rollout with no advantage has no gradient, and is skipped."""
        if self._kl_weight or self._method.losses:
            return mask.any(-1)
        return (mask & (tokens.advantages != 0)).any(-1)

    def _micro_batch(
        self, batch: Batch, rows: list[int], weights: list[Tensor], update: int
    ) -> Metrics:
        """Returns the loss, and other metrics summed over tokens."""
        rollouts = [batch.rollouts[row] for row in rows]
        width, device = max(rollout.length for rollout in rollouts), self._policy.hardware.device
        # Until the first update, the weights that sampled are the very ones being trained.
        unmoved = batch.fresh[rows, None] & (update == 0)
        distillation = self._distillation
        given = (
            distillation.targets(batch.placed(rows)) if distillation else TeacherTargets(rollouts)
        )
        # A copy to a GPU waits for its queue, so all are made before the forward pass fills it.
        known, is_own = batch.tokens.take(rows, width, device), unmoved.to(device)
        shares = [w[rows, :width].to(device) for w in weights]
        if given.teacher_logprobs is not None:
            known = replace(known, teacher_logprobs=given.teacher_logprobs.to(device))
        read: dict[str, Tensor] = {}
        logged: dict[str, Tensor] = {}

        def loss_of(logprobs: Tensor, *readings: Tensor) -> Tensor:
            old = torch.where(is_own, logprobs.detach(), known.old_logprobs)
            read.update(zip(self._reads, readings, strict=True))
            tokens = replace(known, logprobs=logprobs, old_logprobs=old, **read)
            if tokens.kl is not None:
                logged["kl"] = tokens.kl.detach()
            if distillation:
                logged["divergence"] = distillation.token_divergence(tokens).detach()
            if tokens.logsumexp is not None:  # a term that raises it has no bound
                logged["logsumexp"] = tokens.logsumexp.detach()
            return self._loss(tokens, *shares)

        loss, logprobs = self._policy.backpropagate(
            given.rollouts, self._temperature, loss_of, self._reads
        )
        on_host = batch.tokens.take(rows, width, torch.device("cpu"))
        sums = self._sums(replace(on_host, logprobs=logprobs.cpu()), unmoved)
        sums |= {name: float(t.cpu()[on_host.mask].sum()) for name, t in logged.items()}
        return {"loss": loss, **sums}

    def _loss(self, tokens: Tokens, weights: Tensor, kl_weights: Tensor) -> Tensor:
        losses = tokens.importance * self._method.objective(tokens)
        total = (weights * sum((loss(tokens) for loss in self._method.losses), losses)).sum()
        kl = tokens.kl
        if kl is None and self._kl_weight and tokens.reference_logprobs is not None:
            kl = self._method.kl(tokens.logprobs - tokens.reference_logprobs)
        return total if kl is None else total + self._kl_weight * (kl_weights * kl).sum()

    def _sums(self, tokens: Tokens, unmoved: Tensor) -> Metrics:
        gap = (tokens.logprobs - tokens.sampler_logprobs).abs()
        per_token = {}
        if tokens.sampler_logprobs.any() and unmoved.any():
            per_token["sampler_gap"] = gap * (unmoved & tokens.sampler_logprobs.any(-1, True))
        if not unmoved.all():
            per_token["policy_shift"] = tokens.log_ratio.abs() * ~unmoved
        if self._kl_weight and tokens.reference_logprobs is not None:
            per_token["kl"] = self._method.kl(tokens.logprobs - tokens.reference_logprobs)
        if (importance := tokens.importance).ne(1).any():
            per_token |= {"importance_gap": importance - 1, "masked": importance == 0}
        return {name: float(values[tokens.mask].sum()) for name, values in per_token.items()}
