"""Finds a row's images, frames and audio, and checks their files."""

import functools
import operator
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rewardsmith.core import codecs
from rewardsmith.core.content import (
    PLACE_KEYS,
    Media,
    MediaKind,
    is_array,
    is_inline,
    map_media,
    media_within,
)
from rewardsmith.core.errors import InputError, MissingExtraError, describe
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Message, Task
from rewardsmith.data.cells import decoded
from rewardsmith.data.columns import is_blank
from rewardsmith.data.entries import RowError, StoredRow
from rewardsmith.data.media_columns import (
    chosen_columns,
    in_natural_order,
    kind_by_suffix,
    kind_named,
    outranked_columns,
)
from rewardsmith.data.options import DataOptions

_KIND_OF_MIME: dict[str, MediaKind] = {"image": "image", "video": "frames", "audio": "audio"}
_HUB_FILE = "file_name"  # the column of a hub folder's metadata.jsonl
_WEB = re.compile(r"(?i)https?://")
_RESPONSE = re.compile("^(target|chosen|rejected)_")  # before a kind: what a model is to draw
_FETCH_SECONDS = 30


class MediaReader:
    """Reads the media of one source, whose paths start from `folder`."""

    def __init__(self, options: DataOptions, folder: Path) -> None:
        self._options = options
        self._folder = Path(options.media_folder or folder).expanduser().absolute()
        self._chosen = {name: kind for kind, name in chosen_columns(options).items()}
        self._checked: set[Path] = set()
        self._fetch = functools.lru_cache(maxsize=64)(self._download)

    def read(self, row: StoredRow) -> StoredRow:
        """The row with a `Media` for each picture or clip, in its columns and its messages."""
        found = {}
        for name, value in row.items():
            kind = self._chosen.get(name) or kind_named(_RESPONSE.sub("", str(name)))
            if name == _HUB_FILE and isinstance(value, str) and self._exists(value):
                kind = kind or kind_by_suffix(value)
            if kind or not isinstance(value, str | int | float | None):
                held = self._in_column(kind, value) or self.in_messages(value)
                if held is not value:
                    found[name] = held
        # Beside an image itself, a data set often tells where that once was.
        for name in outranked_columns({**row, **found}, self._options) if len(found) > 1 else ():
            if name in found and not any(map(_is_available, media_within(found[name]))):
                del found[name]
        return {**row, **found} if found else row

    def checked(self, task: Task, is_read: Callable[[str], bool]) -> Task:
        """The task, once the files of its prompt and of the columns that are read are checked."""
        done: dict[int, Media] = {}  # a column's media is in the prompt too

        def check(media: Media) -> Media:
            if id(media) not in done:
                done[id(media)] = self._check(media)
            return done[id(media)]

        read = {name: value for name, value in task.fields.items() if is_read(name)}
        prompt, fields = map_media(task.prompt, check), map_media(read, check)
        if prompt is task.prompt and fields is read:
            return task
        return replace(task, prompt=prompt, fields={**task.fields, **fields})

    def _in_column(self, named: MediaKind | None, value: Any) -> Any:
        value = decoded(value)
        is_list = isinstance(value, list | tuple)
        members = [each for each in value if not is_blank(each)] if is_list else [value]
        if named == "audio" and members and _are_samples(members[0]):
            return self._media(named, value)  # which asks for their rate
        if not members or not (own := self._kind_of(members[0], named)):
            return None
        kind = named or own
        if is_list and (kind, own) == ("frames", "image"):  # the frames of one clip
            return self._media(kind, members)
        found = [self._media(kind, member) for member in members]
        return found if is_list else found[0]

    def _kind_of(self, value: Any, named: MediaKind | None) -> MediaKind | None:
        """What a cell holds, by its own marks or else by its column's name. None if not media."""
        match value:
            case Media(kind=kind):
                return kind
            case {"array": _, "sampling_rate": _}:
                return "audio"
            case {"array": _} if named == "audio":
                return named
            case {} if (named or "digest" in value) and (parts := media_in([{"content": value}])):
                return parts[0].kind
            case {} if named or "bytes" in value:
                inner = value.get("bytes") or value.get("path") or value.get("url")
                return self._kind_of(inner, named) or (
                    None if named else kind_by_suffix(str(inner))
                )
            case [first, *_] if named == "frames":
                return named if self._kind_of(first, "image") else None
            case bytes() if value:
                return _KIND_OF_MIME.get((codecs.mime_type(value) or "").partition("/")[0], named)
            case str() | Path() if named:
                return self._kind_of_text(str(value).strip(), named)
        is_pillows = type(value).__module__.startswith("PIL.")
        return "image" if is_pillows or (named and getattr(value, "ndim", 0) > 1) else None

    def _kind_of_text(self, text: str, named: MediaKind) -> MediaKind | None:
        """A column called `image` may also hold a caption, or the name of a container's image."""
        if own := "image" if text.startswith("data:image") else kind_by_suffix(text):
            return own
        return named if is_inline(text) or _WEB.match(text) or self._exists(text) else None

    def _exists(self, text: str) -> bool:
        # pathlib's raises for a text that is too long to be a name
        return bool(text) and os.path.exists(self._folder / text)  # noqa: PTH110

    def in_messages(self, value: Any) -> Any:
        turns = value if isinstance(value, list | tuple) else ()
        if not turns or not all(isinstance(turn, Mapping) for turn in turns):
            return value
        read = [self._in_message(turn) for turn in turns]
        return value if all(map(operator.is_, read, turns)) else read

    def _in_message(self, turn: Message) -> Message:
        content = turn.get("content")
        if not isinstance(content, list | tuple) or not media_in([turn]):
            return turn
        found = ((part, media_in([{"content": part}])) for part in content)
        parts = [self._media(m[0].kind, part) if m else part for part, m in found]
        return turn if all(map(operator.is_, parts, content)) else {**turn, "content": parts}

    def _media(self, kind: MediaKind, source: Any) -> Media:
        if isinstance(source, Media):
            return source
        if kind == "file":  # it could be any file of the user's, so its name is never opened
            return Media(kind, source)
        table = source if isinstance(source, Mapping) else {}
        if table.get("video_start") or table.get("video_end"):
            raise RowError("video_start and video_end are not read: cut the video first")
        noted = table.get("max_frames") if "digest" in table else 0
        try:
            media = Media(kind, self._anchored(source), noted or self._options.max_frames)
            held = media.held
        except MissingExtraError:
            raise
        except InputError as error:
            raise RowError(f"the {kind}: {error}") from error
        if kind == "frames" and isinstance(held, Path) and os.path.isdir(held):  # noqa: PTH112
            files = [path for path in held.iterdir() if kind_by_suffix(path.name) == "image"]
            return replace(media, source=sorted(files, key=in_natural_order))
        if is_array(source) and isinstance(held, bytes):  # pixels take more memory than their file
            return replace(media, source={"bytes": held, "path": None})
        return media

    def _anchored(self, source: Any) -> Any:
        """The source with a `Path` for each name of a file."""
        if isinstance(source, list | tuple):
            return [*map(self._anchored, source)]
        if isinstance(source, Mapping):
            keys = () if source.get("bytes") else PLACE_KEYS
            return {key: self._anchored(v) if key in keys else v for key, v in source.items()}
        if not isinstance(source, str | Path) or is_inline(text := str(source).strip()):
            return source
        if _WEB.match(text):
            return text
        text = unquote(text.removeprefix("file://")) if text.startswith("file://") else text
        return self._folder / (text if self._exists(text) else text.replace("\\", "/"))

    def _check(self, media: Media) -> Media:
        if media.kind == "file":
            return media  # a served model may take it; anything else refuses it
        if media.url and not self._options.fetch_media:
            raise RowError(media.unfetched)
        if isinstance(media.held, tuple):
            if not media.held:
                raise RowError("a clip has no frames")
            return replace(media, source=[*map(self._check, media.frames())])
        if media.held is None:
            raise RowError(f"a message has a place for {media.name}, but the row does not hold it")
        try:
            loaded = replace(media, source=self._fetch(media.url)) if media.url else media
            if loaded.held not in self._checked:
                self._check_file(loaded)
        except MissingExtraError:
            raise
        except (InputError, OSError, ValueError) as error:
            raise RowError(f"{media.name}: {getattr(error, 'strerror', error)}") from error
        return loaded

    def _check_file(self, media: Media) -> None:
        options, held = self._options, media.held
        if isinstance(held, Path):
            if not held.is_file():
                raise InputError("no such file; data.media_folder says where paths start")
            self._check_size(held.stat().st_size)
        media.check(options.max_pixels, options.max_seconds)
        if isinstance(held, Path):
            self._checked.add(held)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._options.max_media_bytes):
            raise InputError(
                f"it is larger than {limit:,} bytes; data.max_media_bytes sets the limit"
            )

    def _download(self, url: str) -> bytes:
        import httpx  # slow to import

        data = bytearray()
        try:
            with httpx.stream("GET", url, timeout=_FETCH_SECONDS, follow_redirects=True) as reply:
                if not reply.is_success:
                    raise InputError(f"the server answered {reply.status_code}")
                for piece in reply.iter_bytes():
                    data += piece
                    self._check_size(len(data))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(f"it cannot be fetched ({describe(error)})") from error
        return bytes(data)


def _is_available(media: Media) -> bool:
    return os.path.exists(media.held) if isinstance(media.held, Path) else not media.url  # noqa: PTH110


def _are_samples(first: Any) -> bool:
    """Whether a cell that begins with this is bare samples of audio."""
    return isinstance(first, float) or is_array(first)
