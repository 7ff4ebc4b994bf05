"""The `json-fields` reward."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import PositiveInt

from rewardsmith.core.calls import calls_of
from rewardsmith.core.limits import MAX_ANSWER_DEPTH
from rewardsmith.core.records import Call, Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.settings import Share
from rewardsmith.rewards.answers.json_reading import (
    call_tables,
    canonical,
    is_only_calls,
    json_answer,
    json_reference,
    json_text,
    json_values,
    schema_like,
    tools_for,
)
from rewardsmith.rewards.answers.layout import AccuracyPlusFormat
from rewardsmith.rewards.rules import BadReferenceError

# A path is numbered by its parent's number and its last key, so that depth costs no memory.
PathNumbers = dict[tuple[int, Hashable], int]

_CALL_KEYS = {"name", "arguments", "parameters", "args", "function", "type", "id"}


@dataclass(kw_only=True)
class JsonFieldsReward(AccuracyPlusFormat):
    """Pays for each field of a JSON answer that has the reference's value.

    format + a m / |given| + (1 - a) m / |true|, where m leaves match and a is `precision_weight`.
    """

    precision_weight: Share = 0.5
    ordered_lists: bool = True
    max_depth: PositiveInt = MAX_ANSWER_DEPTH

    optional_columns = frozenset({"tools"})

    def check(self, task: Task, response: Response) -> Score:
        reference = json_reference(task.reference)
        if not self._leaves(reference, {}):
            raise BadReferenceError("the reference has no fields")
        value, reference = self._in_one_shape(task, response, reference)
        paths: PathNumbers = {}
        given, true = self._leaves(value, paths), self._leaves(reference, paths)
        matched = (given & true).total()
        precision, recall = matched / max(given.total(), 1), matched / true.total()
        accuracy = Score.of(
            self.precision_weight * precision + (1 - self.precision_weight) * recall,
            correct=given == true,
            answer=json_text(value),
            reason=f"{matched} of {true.total()} fields match, and {given.total()} were given",
            parts={"precision": precision, "recall": recall},
        )
        return self.plus_format(accuracy, bool(given and self.filled_sections(task, response)))

    def _in_one_shape(self, task: Task, response: Response, reference: Any) -> tuple[Any, Any]:
        """The answer and the reference, both as tool calls or both as plain values.

        If the response calls a tool and the reference is no call, its arguments are the answer.
        """
        wanted = _calls_in(reference)
        tools = tools_for(task) or [schema_like(call.name, call.arguments) for call in wanted]
        if wanted and response.makes_calls and not json_values(response.answer, self.max_depth):
            response = replace(response, answer="")  # a remark on the calls
        value = json_answer(response, self.max_depth, tools)
        is_llama_call = isinstance(value, dict) and value.keys() == {"name", "parameters"}
        if wanted and (is_only_calls(response) or is_llama_call) and (made := _calls_in(value)):
            return call_tables(made), call_tables(wanted)
        if is_only_calls(response):
            return [call["arguments"] for call in _listed(value)], _listed(reference)
        return value, reference

    def _leaves(self, root: Any, paths: PathNumbers) -> Counter[tuple[int, Hashable]]:
        """Pairs of path and value. Null is no leaf: Parquet fills in absent fields with it."""
        leaves: Counter[tuple[int, Hashable]] = Counter()
        pending = [(-1, root)]
        while pending:
            path, value = pending.pop()
            if isinstance(value, list) and not self.ordered_lists:
                for item, size in map(_whole_item, value):
                    leaves[path, (list, item)] += size
            elif isinstance(value, dict | list):
                for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                    pending.append((paths.setdefault((path, key), len(paths)), child))
            elif value is not None:
                leaves[path, canonical(value)] += 1
        return +leaves


def _whole_item(value: Any) -> tuple[Hashable, int]:
    """An item's key, which ignores the order of lists, and its number of leaves."""
    if not isinstance(value, dict | list):
        return canonical(value), int(value is not None)
    children = value.items() if isinstance(value, dict) else ((None, child) for child in value)
    sizes: Counter[Hashable] = Counter()
    for name, child in children:
        key, size = _whole_item(child)
        sizes[name, key] += size
    return frozenset((+sizes).items()), sizes.total()


def _calls_in(value: Any) -> list[Call]:
    """The calls that a JSON value spells, if it is nothing else."""
    tables = _listed(value.get("tool_calls", value) if isinstance(value, dict) else value)
    are_calls = all(isinstance(table, dict) and table.keys() <= _CALL_KEYS for table in tables)
    calls = calls_of(tables) if are_calls else []
    return [] if any(call.fault for call in calls) else calls


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
