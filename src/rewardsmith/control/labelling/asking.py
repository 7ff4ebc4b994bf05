"""Asks a language model for text or for a choice, and logs each reply, so none is asked twice."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rewardsmith.control.labelling.labellers import logged_by_key
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout
from rewardsmith.core.registry import check_options, import_object, names_code
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.sampling import LanguageModel
from rewardsmith.core.scheduler import run, together
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import name_and_options
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.judges.judge import Judge, NoVerdictError
from rewardsmith.rewards.judges.model import JudgeModel, Weigh
from rewardsmith.rewards.judges.slots import defused
from rewardsmith.rewards.judges.verdicts import find_verdict, request

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_TRIES = 3
_WORDS = ("Yes", "No")


class Asker:
    """One model, which is opened when it is first asked. `owner` is the setting that holds it."""

    def __init__(
        self, model: Any, owner: str, max_new_tokens: int, temperature: float, batch_size: int = 16
    ) -> None:
        self.model = JudgeModel(_named(model, owner), batch_size, stops_at_outage=True)
        self._judge = Judge(self.model, "written", max_new_tokens, 1, temperature, 0)
        self._owner = owner

    def start(self, run: "Run") -> None:
        # The log outlives a checkpoint, so that a round which is taken again gets the same replies.
        self._run, self._log = run, run.folder.replies
        self._logged = logged_by_key(self._log, "reply")

    def close(self) -> None:
        self.model.named.close()

    def write(self, prompts: Sequence[str], *position: object) -> list[Rollout]:
        """The replies, less any reasoning. Each round, position and place has its own seed."""
        seeds = [self._run.seed(self._run.round, *position, n) for n in range(len(prompts))]
        keys = [*map(_key, seeds, prompts)]
        new = [row for row in zip(keys, seeds, prompts, strict=True) if row[0] not in self._logged]
        talks = (replace(self._judge, seed=seed).write(prompt) for _, seed, prompt in new)
        try:
            replies = run(together(talks))
        except NoVerdictError as error:
            cause = str(error).removeprefix("the judge failed: ")
            raise InputError(f"{self._owner}.model gave no reply: {cause}") from None
        for (key, _, prompt), reply in zip(new, replies, strict=True):
            self._record(key, prompt, {"text": reply.text, "stop_reason": reply.stop_reason})
        return [Rollout(**self._logged[key], opened="") for key in keys]

    def choose(self, question: str, options: Sequence[str]) -> int:
        """The number of the option that the model picks, from 0."""
        if len(options) == 1:
            return 0
        options = [*map(defused, options)]
        listed = "\n\n".join(f"Option {n}:\n{each}" for n, each in enumerate(options, 1))
        prompt = f"{question}\n\n{listed}"

        def pick() -> int:
            model = self.model.named.responder()
            if isinstance(model, LanguageModel) and not model.reasons:
                return likeliest_option(self.model, question, options)
            return self._written_choice(prompt, len(options))

        return int(self.once(prompt, pick))

    def once(self, question: str, answer: Callable[[], Any]) -> Any:
        """What `answer` gives, as JSON data. It is called only if the log does not hold that."""
        if (key := _key(self._run.settings.seed, question)) not in self._logged:
            self._record(key, question, answer())
        return self._logged[key]

    def _written_choice(self, prompt: str, count: int) -> int:
        words = [str(number + 1) for number in range(count)]
        for attempt in range(_TRIES):
            [reply] = self.write([f"{prompt}\n\n{request(words, reason=True)}"], "choice", attempt)
            said = replace(reply, text=reply.text.replace("Option ", ""))
            if word := find_verdict(said, words, reason=True):
                return words.index(word)
        advice = f"; it was cut off, so raise {self._owner}.max_new_tokens" * reply.truncated
        raise InputError(
            f"{self._owner}.model chose no option in {_TRIES} tries: "
            f"{excerpt(reply.text)!r}{advice}"
        )

    def _record(self, key: str, prompt: str, reply: Any) -> None:
        self._logged[key] = reply
        self._log.drop_unfinished_line()
        self._log.append(
            [{"key": key, "round": self._run.round + 1, "prompt": prompt, "reply": reply}]
        )


def likeliest_option(model: JudgeModel, question: str, options: Sequence[str]) -> int:
    chances = option_chances(model, question, options)
    return chances.index(max(chances))


def option_chances(model: JudgeModel, question: str, options: Sequence[str]) -> list[float]:
    """Each option is judged alone by the probability of Yes, since small models favour a place."""
    closing = f"Is that the best choice? {request(_WORDS, reason=False)}"
    asked = [Weigh(f"{question}\n\nOne option:\n{o}\n\n{closing}", "", _WORDS) for o in options]
    chances = []
    for shares in model.answer(asked):
        if not isinstance(shares, tuple):
            raise InputError(f"the model cannot choose: {shares}")
        chances.append(shares[0])
    return chances


def _key(seed: int, prompt: str) -> str:
    return f"{derive_seed(seed, prompt):016x}"


def _named(model: Any, owner: str) -> NamedModel:
    """`file.py:name` is a `Responder` of the user's, or a class of them."""
    name, options = name_and_options(model)
    if not (isinstance(name, str) and names_code(name)):
        return NamedModel(model)
    found = import_object(name)
    if inspect.isclass(found):
        found, options = found(**check_options(found, options, prefix=f"{owner}.model.")), {}
    return NamedModel({**options, "name": found})
