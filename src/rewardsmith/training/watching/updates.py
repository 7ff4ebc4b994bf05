"""Writes and reads `updates.jsonl`: what each step trained on, token by token.

Its lines are of three kinds. Step 0 has a digest of the starting model. Each later step has its
groups and a sample of the weights that it left. A further line has its answers to any tasks that
are set aside. `rewardsmith verify` reads them.
"""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.secrets import mask_secrets
from rewardsmith.core.seeds import derive_seed
from rewardsmith.models.policy import Actor, Policy
from rewardsmith.models.slices import is_slice, whole
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import LogRow
from rewardsmith.training.learner import Batch

NO_DENOISING = "the log does not hold the steps of denoising"

_SAMPLED_TENSORS, _VALUES_PER_TENSOR = 16, 32


class UpdateLog:
    def __init__(self, log: Log, policy: Actor) -> None:
        self._log, self._policy = log, policy

    def record_start(self) -> None:
        self._log.append([{"step": 0, "model": model_digest(self._policy), **self._weights()}])

    def record_step(self, step: int, sampled: Sequence[Group], batch: Batch) -> None:
        precision = str(self._policy.hardware.dtype).removeprefix("torch.")
        line = {"step": step, "precision": precision, **self._weights()}
        if reason := _why_withheld(batch.groups, self._policy):
            self._log.append([{**line, "withheld": reason}])
            return
        # A selector may drop or mask rollouts, but leaves each its very own tuple of ids.
        rows = {id(r.token_ids): n for n, r in enumerate(r for g in sampled for r in g.rollouts)}
        tables, advantages = _tables(batch.groups), iter(batch.advantages)
        for group, members in zip(batch.groups, tables, strict=True):
            for rollout, table in zip(group.rollouts, members, strict=True):
                table["row"] = rows.get(id(rollout.token_ids))
                table["advantage"] = _advantage(next(advantages), rollout)
        self._log.append([{**line, "groups": tables}])

    def record_set_aside(self, step: int, groups: Sequence[Group]) -> None:
        if not _why_withheld(groups, self._policy):
            self._log.append([{"step": step, "set_aside": _tables(groups)}])

    def _weights(self) -> dict[str, str]:
        weights = self._policy.trainable
        if any(map(is_slice, weights.values())):  # gathering them would slow every step
            return {}
        return {"weights": packed(weight_sample(weights))}


def model_digest(policy: Actor) -> int:
    """Of a few values of every weight, frozen ones too. It is the same in either precision."""
    weights = (
        weight
        for weight in policy.model.parameters()
        if weight.is_floating_point() and not hasattr(weight, "quant_state")
    )
    return derive_seed([_spaced(whole(w.detach())).bfloat16().tolist() for w in weights])


def weight_sample(weights: Mapping[str, Tensor]) -> Tensor:
    """The same few hundred values of the weights that train, from step to step."""
    names = sorted(weights, key=derive_seed)[:_SAMPLED_TENSORS]
    return torch.cat([_spaced(weights[name].detach()).float() for name in names]).cpu()


def packed(values: Tensor | Sequence[float]) -> str:
    """Exact, and a quarter of the size of decimals."""
    return base64.b64encode(np.asarray(values, dtype="<f4").tobytes()).decode()


def unpacked(text: str) -> Tensor:
    return torch.from_numpy(np.frombuffer(base64.b64decode(text), dtype="<f4").astype("float32"))


def groups_in(tables: Sequence[Sequence[LogRow]]) -> list[Group]:
    """Logged groups, with their ids and scores but no text."""
    groups = []
    for members in tables:
        rollouts = tuple(_rollout_in(table, members[0]["prompt_ids"]) for table in members)
        totals = (table["score"] for table in members)
        scores = tuple(Score.error("") if total is None else Score.of(total) for total in totals)
        groups.append(Group(Task(), rollouts, scores=scores))
    return groups


def advantages_in(tables: Sequence[Sequence[LogRow]]) -> Iterator[list[float]]:
    """For each rollout of a step, that of each of its tokens."""
    for table in (table for members in tables for table in members):
        given, length = table["advantage"], len(table["token_ids"])
        yield unpacked(given).tolist() if isinstance(given, str) else [given] * length


def _spaced(weight: Tensor) -> Tensor:
    stride = weight.numel() // _VALUES_PER_TENSOR | 1  # an even one might stay in one column
    return weight.flatten()[::stride][:_VALUES_PER_TENSOR]


def _why_withheld(groups: Sequence[Group], policy: Actor) -> str:
    rollouts = [each for group in groups for r in group.rollouts for each in r.conversations]
    if any(r.trace is not None or r.output for r in rollouts):
        return NO_DENOISING
    if any(has_media(r.prompt_ids) or has_media(r.token_ids) for r in rollouts):
        return "the log does not hold the tokens of media"
    # Other logs mask secrets, and token ids would give them away. The ids are read too, since a
    # response from a buffer has no text, and a call or a tool's schema may be missing from it.
    said = [(r.text, r.asked, [turn.text for turn in r.turns]) for r in rollouts]
    sequences = {ids for r in rollouts for ids in (r.prompt_ids, r.token_ids)}
    spelled = [*map(policy.decode, sequences)] if isinstance(policy, Policy) else []
    text = json.dumps([*said, *spelled, *(group.task.prompt for group in groups)], default=str)
    return "its text held a secret, so its tokens were not logged" * (mask_secrets(text) != text)


def _tables(groups: Sequence[Group]) -> list[list[LogRow]]:
    return [
        [
            {
                **_table(rollout, group.rollouts[0].prompt_ids if place else None),
                "score": score and score.total,
            }
            for place, (rollout, score) in enumerate(zip(group.rollouts, scores, strict=True))
        ]
        for group in groups
        for scores in [group.scores or [None] * len(group.rollouts)]
    ]


def _table(rollout: Rollout, usual_prompt: Sequence[int] | None) -> LogRow:
    table: dict[str, Any] = {"token_ids": rollout.token_ids}
    if rollout.prompt_ids != usual_prompt:
        table["prompt_ids"] = rollout.prompt_ids
    if not all(rollout.trainable):
        table["trainable"] = "".join("01"[trains] for trains in rollout.trainable)
    if rollout.logprobs:
        table |= {"logprobs": packed(rollout.logprobs), "version": rollout.policy_version}
    if rollout.branches:
        table["branches"] = [_table(branch, None) for branch in rollout.branches]
    return table


def _rollout_in(table: LogRow, usual_prompt: Sequence[int]) -> Rollout:
    ids = tuple(table["token_ids"])
    trainable = tuple(digit == "1" for digit in table.get("trainable", "1" * len(ids)))
    rollout = Rollout("", tuple(table.get("prompt_ids", usual_prompt)), ids, trainable)
    return replace(
        rollout,
        logprobs=tuple(unpacked(table.get("logprobs", "")).tolist()),
        policy_version=table.get("version", 0),
        branches=tuple(_rollout_in(branch, ()) for branch in table.get("branches", ())),
    )


def _advantage(row: Tensor, rollout: Rollout) -> float | str:
    """One number if all the tokens that train share it."""
    own = row.numpy()[: len(rollout.token_ids)]
    trained = own[np.array(rollout.trainable, dtype=bool)]
    return packed(own.tolist()) if (trained != trained[:1]).any() else float(trained[:1].sum())
