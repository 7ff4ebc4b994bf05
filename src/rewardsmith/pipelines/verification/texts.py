"""Checks that the tokens which trained are the text that a person reads in `rollouts.jsonl`."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, groupby
from statistics import fmean

from rewardsmith.core.content import text_of
from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import as_messages
from rewardsmith.core.records import Group, Prompt, Rollout, TokenIds
from rewardsmith.core.seeds import derive_seed
from rewardsmith.models.codec import Codec
from rewardsmith.models.policy import Policy
from rewardsmith.pipelines.verification.logged_run import PLAIN_SHAPES, LoggedRun, LoggedStep
from rewardsmith.pipelines.verification.result import TEXTS, Check, Span
from rewardsmith.runs.folder import reading
from rewardsmith.runs.rows import LogRow
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.watching.updates import NO_DENOISING, advantages_in, groups_in

Fault = tuple[str, str]  # what differs, and how an honest run could have caused that, if it could

_REWRITTEN = "This method may rewrite what it trains on."
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [^\W\d]{3,9} \d{4}|[^\W\d]{3,9} \d\d?, \d{4}")


def check_texts(run: LoggedRun) -> Check:
    if not isinstance(policy := run.policy, Policy):
        return Check(TEXTS, "undecided", f"{NO_DENOISING}.")
    if not run.folder.rollouts.path.is_file():
        return Check(TEXTS, "undecided", "the run has no rollouts.jsonl.")
    checker, compared, excused = _TextChecker(policy, run.settings), 0, ""
    may_rewrite = _REWRITTEN if run.doubt or not checker.is_plain else ""
    for step in run.steps(Span(0, max(run.checkpoints))):
        if "groups" not in step.update:
            continue  # a replay then has only the text
        with reading(run.folder.rollouts.path):
            faults = [*checker.faults(step)]
        for fault, excuse in faults:
            sentence = f"in step {step.number}, {fault}."
            if not (excuse := excuse or may_rewrite):
                return Check(TEXTS, "failed", sentence)
            excused = excused or f"{sentence} {excuse}"
        compared += sum(map(len, step.update["groups"]))
    if excused:
        return Check(TEXTS, "undecided", excused)
    if not compared:
        return Check(TEXTS, "passed", "the log has no token ids that could differ from its text.")
    sentence = f"the token ids of {compared:,} responses spell those of rollouts.jsonl."
    return Check(TEXTS, "passed", sentence, {"responses": compared})


def logged_groups(tables: list[list[LogRow]], policy: Policy) -> list[Group]:
    """Refuses ids that the model does not have, which a kernel would not."""
    groups, size = groups_in(tables), policy.model.get_input_embeddings().weight.shape[0]
    for rollout in (each for g in groups for r in g.rollouts for each in r.conversations):
        ids = (*rollout.prompt_ids, *rollout.token_ids)
        lengths = {len(rollout.trainable), len(rollout.logprobs) or len(rollout.trainable)}
        if lengths != {len(rollout.token_ids)} or not all(
            type(token) is int and 0 <= token < size for token in ids
        ):
            raise InputError("updates.jsonl is damaged: it has tokens that do not fit the model")
    return groups


class _TextChecker:
    """Takes the steps in order. In a plain run, each row is one prompt and one response to it."""

    def __init__(self, policy: Policy, settings: TrainSettings) -> None:
        self.is_plain = settings.rollout.name in PLAIN_SHAPES and not settings.acts
        self._policy, self._codec, self._selects = policy, policy.codec, bool(settings.selectors)
        self._earlier: set[int] = set()  # digests of the responses that a buffer may train again

    def faults(self, step: LoggedStep) -> Iterator[Fault]:
        groups = step.update["groups"]
        places = [table["row"] for members in groups for table in members]
        rollouts = [r for group in logged_groups(groups, self._policy) for r in group.rollouts]
        for place, rollout, advantages in zip(places, rollouts, advantages_in(groups), strict=True):
            if not (rollout.token_ids or rollout.branches):
                continue
            if place in range(len(step.rows)):
                self._earlier |= {_digest(rollout)} if self._selects else set()
                yield from self._of_row(step.rows[place], place + 1, rollout, advantages)
            elif rollout.branches or _digest(rollout) not in self._earlier:
                fault = "a response trained that rollouts.jsonl does not have"
                yield fault, _REWRITTEN if self._selects else ""
        for place, row in enumerate(step.rows):
            if row["advantage"] and row["tokens"] and place not in places:
                yield f"row {place + 1} has an advantage, but did not train", ""

    def _of_row(
        self, row: LogRow, number: int, rollout: Rollout, advantages: Sequence[float]
    ) -> Iterator[Fault]:
        prompt = row["prompt"] if self.is_plain else row.get("asked") or row["prompt"]
        is_whole = partial(_is_whole_prompt, row["prompt"], rollout.prompt_ids, self._codec)
        asked = [text_of(message.get("content") or "") for message in as_messages(prompt)]
        trained = fmean([*compress(advantages, rollout.trainable)] or [0])
        agrees = {
            "response": self._is_response(row, rollout),
            "prompt": _spells(rollout.prompt_ids, asked, self._codec) or is_whole(),
            "advantage": math.isclose(trained, row["advantage"] or 0, rel_tol=1e-3, abs_tol=1e-4),
        }
        for column in (column for column in agrees if not agrees[column]):
            yield f"the {column} in row {number} is not the one that trained", ""
        if self.is_plain and not is_whole():
            fault = f"the prompt that trained has more text than that in row {number}"
            yield fault, "The model's chat template may have changed."

    def _is_response(self, row: LogRow, rollout: Rollout) -> bool:
        if self.is_plain or "turns" not in row:
            text = self._codec.written(rollout.prompt_ids, rollout.token_ids).text
            return text == row["response"] and not rollout.branches
        turns = (turn for each in (*row.get("branches", ()), row) for turn in each["turns"])
        said = [turn["text"] for turn in turns if turn["role"] == "assistant"]
        ids = [t for each in rollout.conversations for t in (*each.prompt_ids, *each.token_ids)]
        logged = _unspaced("".join(said))
        trained = (text for each in rollout.conversations for text in _trained(each, self._codec))
        return _spells(ids, said, self._codec) and all(_unspaced(t) in logged for t in trained)


def _trained(rollout: Rollout, codec: Codec) -> Iterator[str]:
    """The text of each stretch of tokens that trains."""
    start = 0
    for trains, stretch in groupby(rollout.trainable):
        before, end = rollout.token_ids[:start], start + len([*stretch])
        if trains:
            yield codec.written(rollout.prompt_ids + before, rollout.token_ids[start:end]).text
        start = end


def _is_whole_prompt(prompt: Prompt, ids: TokenIds, codec: Codec) -> bool:
    """A chat template may give today's date, and a given response may take back its last tokens."""
    if (expected := codec.encode(prompt)) == ids or not codec.chats:
        return expected == ids
    now, then = (_DATE.sub("", codec.decode(each)) for each in (expected, ids))
    return now.startswith(then)


def _spells(ids: Sequence[int], texts: list[str], codec: Codec) -> bool:
    """Whether the ids hold each text, but for spacing and for what the tokenizer cannot write."""
    whole = _unspaced(codec.decode(ids))
    return all(_unspaced(codec.decode(codec.encode_text(text))) in whole for text in texts)


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _digest(rollout: Rollout) -> int:
    return derive_seed(rollout.prompt_ids, rollout.token_ids)
