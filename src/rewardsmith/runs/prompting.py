"""How a trained model was asked. It is saved with the weights, so that later use asks the same."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from rewardsmith.core.names import is_jinja, is_url
from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Task
from rewardsmith.core.registry import Registry, names_code
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Part, name_and_options
from rewardsmith.runs.folder import PROMPTING, RunFolder, read_record, reading, write_record

_MODEL_KEYS = ("chat_template", "template_options", "image_size", "diffusion")
DATA_KEYS = ("system", "template", "hide")
_PASSAGES = ["context", "contexts", "passage", "passages", "paragraphs", "documents"]
_MEDIA_PREPARATIONS = {
    "residuals": "rewardsmith.models.residuals:residuals",
    "instruct-rag": "rewardsmith.reward_models.planning.instruct_rag:instruct_rag",
}

# The built-in preparations that a saved model asks for again.
REPEATABLE: Registry[Any] = Registry(
    "preparation",
    {"instruct": "rewardsmith.runs.prompting:instruct", **_MEDIA_PREPARATIONS},
    setting="prepare",
)


@dataclass(frozen=True)
class Prompting:
    """It holds only text and plain options, so reading it never runs code."""

    model: dict[str, Any] = field(default_factory=dict)  # those of `_MODEL_KEYS`
    data: dict[str, Any] = field(default_factory=dict)  # `system`, `template`, `hide`
    instructions: list[str] = field(default_factory=list)  # of the preparation `instruct`
    other_preparations: list[str] = field(default_factory=list)  # by name; they cannot be repeated
    judge_template: Any = None  # if it was trained as a judge, by a built-in template
    as_written: list[str] = field(default_factory=list)  # data whose prompts got no additions
    stop: list[str] = field(default_factory=list)  # texts that ended its responses
    media: list[dict[str, Any]] = field(
        default_factory=list
    )  # preparations of `_MEDIA_PREPARATIONS`

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> Self:
        """From a run's settings, as `config.toml` has them."""
        model, data = (_table(settings.get(key)) for key in ("model", "data"))
        parts = [*map(_table, settings.get("prepare", ()))]
        texts = [part.get("text") for part in parts if part["name"] == "instruct"]
        judging = (part.get("template", "reference") for part in parts if part["name"] == "judging")
        names = (part["name"] for part in parts if not _is_repeatable_media(part))
        others = [Path(name).name for name in names if name != "instruct"]
        sources = (_table(settings.get(key)) for key in ("data", "eval_data"))
        return cls(
            hide_secrets(_of_model(model)),
            {key: data[key] for key in DATA_KEYS if data.get(key)},
            [*filter(None, texts)],
            others,
            _unless_code(next(judging, None)),
            [str(source["name"]) for source in sources if source.get("as_written")],
            [*settings.get("sampling", {}).get("stop", ())],
            [*map(_with_absolute_folders, filter(_is_repeatable_media, parts))],
        )

    @property
    def preparations(self) -> list[dict[str, Any]]:
        """Those that can be repeated, as the setting `prepare` takes them."""
        return [*self.media, *({"name": "instruct", "text": text} for text in self.instructions)]

    def with_model_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The user's `model.` settings, over those that the model was trained with."""
        options = {**self.model, **given}
        for key in _MODEL_KEYS:
            remembered, asked = self.model.get(key), given.get(key)
            if isinstance(remembered, Mapping) and isinstance(asked, Mapping):
                options[key] = {**remembered, **asked}
        return options

    def instructed(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks, with the instructions after their prompts."""
        return instruct(tasks, text="\n\n".join(self.instructions))

    def prepared(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks after each of `preparations`."""
        for part in self.preparations:
            tasks = REPEATABLE.build(Part.model_validate(part))(tasks)
        return list(tasks)

    def without_paths(self) -> Self:
        """For a folder that will be shared, which should not tell where the user keeps files."""
        media = [
            {key: _without_folder(value) for key, value in part.items()} for part in self.media
        ]
        return replace(self, as_written=[], media=media)

    def save(self, folder: Path) -> None:
        write_record(folder / PROMPTING, asdict(self))


def instruct(tasks: Sequence[Task], *, text: str) -> list[Task]:
    """Ends each prompt with an instruction, such as the layout that a method's reward reads."""
    suffix = f"\n\n{text}" if text else ""
    return [replace(task, prompt=with_suffix(task.prompt, suffix)) for task in tasks]


def asked_like(data: Part, other: Part | None) -> Part:
    """A source of tasks with another's system prompt and template, unless it has its own."""
    taken = {key: value for key, value in dict(other or {}).items() if key in DATA_KEYS}
    return Part.model_validate({**taken, **data.model_dump()})


def hiding_passages(data: Part, tools: Sequence[Part]) -> Part:
    """A model that has to search is not shown the passages that its row holds."""
    searches = any(tool.name == "search" for tool in tools)
    return Part.model_validate({"hide": _PASSAGES, **data.model_dump()}) if searches else data


def prompting_of(model: Any) -> Prompting:
    """That of a saved model, a checkpoint or a run. For any other model it is empty."""
    name, _ = name_and_options(model)
    if not isinstance(name, str | Path) or not (folder := Path(name)).is_dir():
        return Prompting()
    if found := _read(folder / PROMPTING) or _read(RunFolder(folder).model / PROMPTING):
        return found
    # Before models had a record, only the run around them knew.
    if run := RunFolder.around(folder):
        with reading(run.config):
            return Prompting.of_settings(run.settings())
    return Prompting()


def _read(path: Path) -> Prompting | None:
    if not path.is_file():
        return None
    with reading(path):
        record = read_record(path)
        return Prompting(
            _of_model(record["model"]),
            {key: record["data"][key] for key in DATA_KEYS if key in record["data"]},
            [*map(str, record["instructions"])],
            [*map(str, record["other_preparations"])],
            _unless_code(record.get("judge_template")),
            [*map(str, record.get("as_written", ()))],
            [*map(str, record.get("stop", ()))],
            [*filter(_is_repeatable_media, map(dict, record.get("media", ())))],
        )


def _is_repeatable_media(part: Mapping[str, Any]) -> bool:
    return part.get("name") in _MEDIA_PREPARATIONS and _unless_code(part) is not None


def _with_absolute_folders(part: Mapping[str, Any]) -> dict[str, Any]:
    """With the whole path of any folder that it names, so that it works from anywhere."""
    options = {key: value for key, value in part.items() if key != "name"}
    folders = {k: Path(v) for k, v in options.items() if isinstance(v, str) and Path(v).is_dir()}
    return {**part, **{key: str(folder.resolve()) for key, folder in folders.items()}}


def _without_folder(value: Any) -> Any:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _of_model(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A template is kept as its text. A folder may be from anyone, so it names no file."""
    kept = {key: settings[key] for key in _MODEL_KEYS if key in settings}
    if isinstance(template := kept.get("chat_template"), str) and not is_jinja(template):
        del kept["chat_template"]
    return kept


def _unless_code(template: Any) -> Any:
    """A folder may come from anyone, so it names no code to run and no server to call."""
    values = _table(template).values() if isinstance(template, str | Mapping) else [None]
    is_plain = all(
        isinstance(v, str | int | float) and not names_code(str(v)) and not is_url(v)
        for v in values
    )
    return hide_secrets(template) if is_plain else None


def _table(part: Any) -> Mapping[str, Any]:
    return {"name": part} if isinstance(part, str) else dict(part or {})
