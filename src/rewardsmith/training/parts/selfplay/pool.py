"""The problems that a model writes in a run (`problems.jsonl`), and the prompts made for them.

A method makes these prompts up as it runs, so they cannot be checked beforehand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeVar

from rewardsmith.core.records import Group, Prompt, Rollout, Score, Task
from rewardsmith.rollouts.shapes import Round, flat
from rewardsmith.training.hooks import Run, Step

PoolEntry = dict[str, Any]
T = TypeVar("T")


class HeldOut:
    """Knows the evaluation's questions, whatever their case, spacing or closing instruction."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        openings = (
            accumulate(task.question.split("\n\n"), lambda a, b: f"{a} {b}") for task in tasks
        )
        self._keys = {_letters(opening) for each in openings for opening in each}

    def __contains__(self, question: str) -> bool:
        return _letters(question) in self._keys


class ProblemPool:
    """A base for parts that keep one. The log is the pool, so a checkpoint keeps only its size."""

    def start(self, run: Run) -> None:
        self._log = run.folder.problems
        self._problems: list[PoolEntry] = []
        self._texts: set[str] = set()
        self._written = 0
        self._held_out = HeldOut(run.eval_tasks)

    @property
    def problems(self) -> Sequence[PoolEntry]:
        return self._problems

    def holds(self, text: str) -> bool:
        """An evaluation task counts as held, so that it is never trained on."""
        return _key(text) in self._texts or text in self._held_out

    def add(self, text: str, *, step: int, origin: Mapping[str, Any], **fields: Any) -> None:
        """Keep a problem, unless its text is there already. `origin` says what it was made from."""
        if not self.holds(text):
            row = {"id": f"made-{len(self._problems) + 1}", "step": step, "prompt": text}
            self._problems.append({**row, **fields, "origin": dict(origin)})
            self._texts.add(_key(text))

    def observe(self, step: Step) -> dict[str, float]:
        self._log.append(self._problems[self._written :])
        self._written = len(self._problems)
        return {"pool_size": self._written}

    def state_dict(self) -> dict[str, Any]:
        return {"size": self._written}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._written = size = state["size"]
        self._problems = (self._problems if size <= len(self._problems) else list(self._log))[:size]
        self._texts = {_key(problem["prompt"]) for problem in self._problems}


def _letters(text: str) -> str:
    return "".join(text.casefold().split()).rstrip(".?")


def _key(text: str) -> str:
    return " ".join(text.split())


def with_examples(write: Callable[[Sequence[T]], str], examples: Sequence[T], round: Round) -> str:
    """The prompt with as many of the examples as the model's context has room for."""
    prompts = (write(examples[:count]) for count in range(len(examples), 0, -1))
    return next((prompt for prompt in prompts if round.fits(prompt)), write(()))


def sample_fitting(tasks: Sequence[Task], round: Round, role: str) -> list[Group]:
    """A group for each task that fits in the context. A truncated one would make no sense."""
    fitting = [task for task in tasks if round.fits(task.prompt)]
    return [replace(group, role=role) for group in flat(fitting, round.again(role))]


def posed_like(example: Task, question: str) -> Prompt:
    """A new question, under the system prompt that the data's tasks have."""
    turns = () if isinstance(example.prompt, str) else example.prompt
    system = [turn for turn in turns if turn.get("role") == "system"]
    return [*system, {"role": "user", "content": question}] if system else question


def scored_by(group: Group, judge: Callable[[Task, Rollout], Score]) -> Group:
    return group.with_scores([judge(group.task, rollout) for rollout in group.rollouts])
