"""Names as people write them: of columns, and of models and rewards."""

import functools
import re
from pathlib import Path

_NOTE = re.compile(r"\([^()]*\)\s*$")
_SEPARATORS = re.compile(r"[\W_]+")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")

# Among the columns that a reward reads, this stands for all that a row may have.
ANY_COLUMN = "*"


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.startswith(("http://", "https://"))


def absolute_if_folder(name: str) -> str:
    """A model's name, so that it means the same from any working directory."""
    return str(Path(name).absolute()) if name and Path(name).is_dir() else name


def is_hub_name(name: str) -> bool:
    """Whether it has the form `owner/name`."""
    return _HUB_NAME.fullmatch(name) is not None


def plain_name(name: object) -> str:
    """A name without its case, spacing, punctuation, or closing note such as "(USD)"."""
    return _plain(str(name))


@functools.lru_cache(maxsize=1024)  # every row of a file asks about the same few names
def _plain(name: str) -> str:
    return _SEPARATORS.sub("", _NOTE.sub("", name)).casefold()


def words_in(name: object) -> list[str]:
    """The words of a name in lower case, whether it is `sample_id`, `Sample ID` or `sampleId`."""
    return [word.casefold() for word in _WORD.findall(_NOTE.sub("", str(name)))]


def is_built_in(part: object) -> bool:
    """Whether its class is one of ours, rather than the user's."""
    return type(part).__module__.startswith("rewardsmith.")


def is_jinja(text: str) -> bool:
    """Whether this is a chat template's own text, rather than the name of its file."""
    return "{{" in text or "{%" in text
