"""The `data.` settings of a file or a data set. A generator has its own, and `PROMPT_OPTIONS`."""

import io
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator

from rewardsmith.core.content import MAX_FRAMES
from rewardsmith.core.limits import MAX_MEDIA_SECONDS, MAX_PIXELS, MAX_RESPONSE_BYTES, MAX_ROW_BYTES
from rewardsmith.core.settings import Settings, as_list

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]

# The settings that a generator's tasks take too.
PROMPT_OPTIONS = ("system", "template", "hide", "as_written")


class DataOptions(Settings):
    """How to read rows. Whatever is left as None is worked out from the data."""

    system: str = ""
    """A system message before each prompt."""
    template: str = ""
    """The prompt's text, with columns in braces."""
    hide: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    """Columns that are never added to a prompt; `*` for all."""
    as_written: bool = False
    """Add nothing to a prompt, and take cells as they stand."""

    columns: dict[str, str] = Field(default_factory=dict)
    """Which column holds the prompt, the reference and so on: `columns.prompt=question`."""
    final_answer: bool = True
    """Take the final answer of a worked solution as the reference."""
    first_index: Literal[0, 1, "off"] | None = None
    """0 or 1 if references are positions of options, `off` if they are not."""
    opened: bool | str = False
    """True, or the marker, if the chat template opened a block of reasoning."""
    skip: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    """The names of task folders to leave out."""
    limit: PositiveInt | None = None
    """Read only this many rows."""
    max_row_bytes: PositiveInt = MAX_ROW_BYTES
    """A larger row is refused."""
    max_response_bytes: PositiveInt = MAX_RESPONSE_BYTES
    """A row with a larger response is refused."""
    max_workbook_bytes: PositiveInt = 128 * 2**20
    """A workbook that expands to more is refused."""

    media_folder: str | None = None
    """Where the paths of images and clips start. By default, the data file's folder."""
    fetch_media: bool = False
    """Download the images and clips that rows name by a web address."""
    max_media_bytes: PositiveInt = 256 * 2**20
    """The largest file of an image or a clip."""
    max_pixels: PositiveInt = MAX_PIXELS
    """The most pixels in an image or a frame."""
    max_seconds: PositiveFloat = MAX_MEDIA_SECONDS
    """The longest audio or video."""
    max_frames: PositiveInt = MAX_FRAMES
    """A clip with more frames is thinned evenly to so many."""

    format: Format | None = None
    """By default, told from the content and the suffix."""
    encoding: str | None = None
    """Any that Python knows; by default it is detected."""
    delimiter: str | None = None
    """One character, or `tab`; by default it is detected."""
    decimal_comma: bool | None = None
    """Whether `1.234,5` is the number 1234.5; by default the column decides."""
    header_row: PositiveInt | None = None
    """The header's line or row, counted from 1; by default it is detected."""
    sheet: str | None = None
    """The sheet of a workbook; by default it is detected."""

    subset: str | None = None
    """A hub data set's configuration."""
    split: str | None = None
    """A data set's split: by default `train`, or the only one."""
    revision: str | None = None
    """A hub data set's version."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}") from None
        return name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        if text in ("tab", r"\t"):
            return "\t"
        if text is not None and (len(text) != 1 or text in '"\r\n'):
            raise ValueError(f"give one character, or the word tab, not {text!r}")
        return text
