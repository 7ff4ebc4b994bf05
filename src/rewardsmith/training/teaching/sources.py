"""Checks a teacher against its student before any weights load, and then opens it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.names import is_url
from rewardsmith.core.resolver import RUN_MODELS
from rewardsmith.core.sampling import Continuation
from rewardsmith.core.settings import NestedError, Settings, validate
from rewardsmith.models.codec import Codec
from rewardsmith.models.loading import ModelSource, model_source
from rewardsmith.models.policy import Policy
from rewardsmith.models.settings import ModelSettings
from rewardsmith.remote.vllm import VllmClient
from rewardsmith.rollouts.turns.driver import Driver
from rewardsmith.training.copies import Copies
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.teaching.prompts import TeacherPrompts
from rewardsmith.training.teaching.teachers import LocalTeacher, ServedTeacher, Teacher

_AS_THE_STUDENT = {"device", "precision", "micro_batch_tokens"}
_PROBE = "Zoë paid $1,234.50 for 12 crêpes.\n\n\tdef f(x):  return x**2  # 你好, Привет 🙂"
_WHY = (
    "Distillation compares the two token by token, so they need one tokenizer. Choose a teacher "
    "of the student's family, or use --method distill, which learns from the teacher's text"
)


class _Served(Settings):
    """The options of a teacher that is named by its server's URL."""

    name: str
    id: str | None = None
    """Its name there; by default the first that the server lists."""
    tokenizer: str | None = None
    """A hub name or folder with its tokenizer and configuration; by default the student's."""
    template_options: dict[str, Any] | None = None
    """What its chat template is passed."""
    timeout: float = 600
    """Seconds to wait for a reply."""


@dataclass(frozen=True)
class TeacherSource:
    """All of a teacher but its weights or its connection."""

    prompts: TeacherPrompts
    temperature: float
    model: ModelSource | _Served | str  # a text names the policy or one of its copies

    def load(self) -> dict[str, Policy]:
        """What it adds to the run's named models."""
        return {"teacher": self.model.load()} if isinstance(self.model, ModelSource) else {}

    def open(self, named: Copies) -> Teacher:
        if isinstance(self.model, _Served):
            client = VllmClient(self.model.name, self.model.timeout)
            return ServedTeacher(self.prompts, client, self.model.id or client.base_model)
        name = self.model if isinstance(self.model, str) else "teacher"
        return LocalTeacher(self.prompts, named[name], self.temperature)


def teacher_source(
    settings: TrainSettings, student: ModelSource, driver: Driver | None, losses: Sequence[object]
) -> TeacherSource | None:
    if (part := settings.teacher) is None:
        return None
    table = {"name": part.name, **part.options}
    model: ModelSource | _Served | str = part.name
    if part.name in RUN_MODELS:
        if part.options:
            raise InputError(f"teacher.{min(part.options)}: the {part.name} takes no options")
        source = student
    elif is_url(part.name):
        model = validate(_Served, table, prefix="teacher.")
        source = _served_source(model, student)
    else:
        inherited = settings.model.model_dump(include=_AS_THE_STUDENT, exclude_none=True)
        source = model = replace(_source(inherited | table), is_frozen=True)
    _check_tokenizers(student.codec, source.codec)
    codec = source.codec
    if isinstance(model, _Served):
        top_k = max(getattr(loss, "top_k", None) or 0 for loss in losses)
        codec = _checked_on_server(model, codec, top_k)
    vocabulary = source.config.get_text_config().vocab_size
    prompts = TeacherPrompts(part, student.codec, codec, vocabulary, driver)
    return TeacherSource(prompts, settings.sampling.temperature, model)


def _source(table: Mapping[str, Any]) -> ModelSource:
    try:
        return model_source(validate(ModelSettings, table, prefix="model."))
    except InputError as error:
        raise InputError(NestedError(error, root="model").under("teacher")) from error


def _served_source(served: _Served, student: ModelSource) -> ModelSource:
    source = _source({"name": served.tokenizer}) if served.tokenizer else student
    if served.template_options is None:
        return source
    asking = source.settings.model_copy(update={"template_options": served.template_options})
    return replace(source, codec=replace(source.codec, settings=asking))


def _check_tokenizers(student: Codec, teacher: Codec) -> None:
    """One may have special tokens after the other's last, as a chat model has beside its base."""
    own, theirs = (
        {number: text for text, number in codec.tokenizer.get_vocab().items()}
        for codec in (student, teacher)
    )
    added = student.tokenizer.added_tokens_decoder | teacher.tokenizer.added_tokens_decoder
    for number in sorted(own.keys() | theirs.keys()):
        pair = own.get(number), theirs.get(number)
        if pair[0] != pair[1] and not (None in pair and number in added):
            words = ["no token" if text is None else repr(text) for text in pair]
            raise InputError(
                f"the teacher has another tokenizer: id {number} is {words[0]} to the student, "
                f"and {words[1]} to the teacher. {_WHY}"
            )
    if student.encode_text(_PROBE) != teacher.encode_text(_PROBE):
        raise InputError(f"the teacher's tokenizer splits text otherwise. {_WHY}")


def _checked_on_server(served: _Served, codec: Codec, top_k: int) -> Codec:
    """The codec, with the server's context length."""
    with closing(VllmClient(served.name, served.timeout)) as client:
        model, question = served.id or client.base_model, [{"role": "user", "content": "a"}]
        try:
            if client.tokenize(model, _PROBE) != codec.encode_text(_PROBE):
                raise InputError(f"the teacher at {client.url} has another tokenizer. {_WHY}")
            options = codec.settings.template_options
            if codec.chats and client.tokenize(model, question, options) != codec.encode(question):
                raise InputError(
                    f"the teacher at {client.url} has a chat template of its own: name its hub "
                    "model or folder as teacher.tokenizer"
                )
            client.read(model, [Continuation(codec.encode("a"), codec.encode_text("b"))], top_k)
        except RewardsmithError as error:
            raise InputError(str(error)) from None
        return replace(codec, context_length=client.context_length)
