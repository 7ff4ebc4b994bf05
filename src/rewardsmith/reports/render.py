"""Renders a template as one file that can reach nothing else, with untrusted text kept as text."""

import base64
import hashlib
import json
import math
import os
import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import rewardsmith
from rewardsmith.core.content import Media
from rewardsmith.core.secrets import mask_secrets
from rewardsmith.evaluation import wording

_STYLES = ("vendor/uPlot.min.css", "static/report.css")
_SCRIPTS = (
    "vendor/uPlot.iife.min.js",
    "static/page.js",
    "static/charts.js",
    "static/media.js",
    "static/browser.js",
    "static/player.js",
)

# Controls, invisible and direction-changing marks, and halves of surrogate pairs. Unlike a
# terminal, a page can keep tabs, and the joiners that emoji and Persian need.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufeff\U000e0000-\U000e007f]"
)


def render(template: str, *, client: str | None = None, **context: Any) -> str:
    """`client` names a further script, which may talk to the server that the page came from."""
    scripts = [*_SCRIPTS, client] if client else _SCRIPTS
    style = "\n".join(map(_asset, _STYLES))
    script = "\n".join([f"/*\n{_asset('vendor/uPlot.LICENSE')}*/", *map(_asset, scripts)])
    # Only these two blocks may run or apply, and nothing may be fetched or sent.
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "img-src data:; media-src data:; base-uri 'none'; form-action 'none'"
    )
    if client:
        policy += "; connect-src 'self'"
    page = _environment().get_template(template)
    html = page.render(
        style=Markup(style),
        script=Markup(script),
        policy=policy,
        version=rewardsmith.__version__,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        **context,
    )
    return _without_home(mask_secrets(html))


@cache  # it keeps the compiled templates
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {f.__name__: f for f in (number, percent, points, duration, shortened)}
    environment.filters |= {"counted": wording.counted, "label": wording.label}
    environment.globals["wording"] = wording
    environment.filters["embedded"] = lambda data: Markup(embedded(data))
    return environment


def _finalize(value: Any) -> Any:
    """Every value that a template prints passes through here, before it is escaped."""
    return value if isinstance(value, Markup) else visible(str(value))


def _without_home(text: str) -> str:
    """Writes the user's home folder as `~`, since a report is shared and the folder names them."""
    home = os.path.expanduser("~")  # noqa: PTH111 (`Path.home` raises if there is none)
    for folder in sorted({home, os.path.realpath(home)}, key=len, reverse=True):
        # One at the top, such as /root, names nobody, and may as well be a sandbox's.
        if folder.count("/") > 1 and folder in text:
            text = re.sub(rf"{re.escape(folder)}(?![\w-]|\.\w)", "~", text)
    return text


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def visible(text: str) -> str:
    """Spell out the characters that would hide, or reorder the text around them."""
    return _UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text.replace("\r\n", "\n"))


def shortened(value: Any, characters: int) -> str:
    """Any value as visible text. A long one keeps both ends, since answers come last."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > characters:
        text = _without_home(text)  # a cut could leave a part of it
    if len(text) > characters:
        half = characters // 2
        text = f"{text[:half]}\n⟨{len(text) - 2 * half:,} characters left out⟩\n{text[-half:]}"
    return visible(text)


def embedded(data: Any) -> str:
    """JSON for a script element. Without a `<`, nothing in it can close the element."""
    text = json.dumps(
        data, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_named
    )
    return visible(text).replace("<", "\\u003c")


def _named(media: Media) -> dict[str, str]:
    return {"kind": media.kind, "digest": media.digest}


def number(value: float | None) -> str:
    if value is None:
        return "–"
    digits = ",.0f" if abs(value) >= 100 else ".3g"
    return f"{value:{digits}}".replace("-", "−")


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}".replace("-", "−")


def points(change: float | None) -> str:
    """A difference between two shares, in percentage points."""
    return "–" if change is None else f"{100 * change:+z.1f}".replace("-", "−")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def finite(value: Any) -> float | None:
    """A number to six figures. A diverged run logs NaN, which neither JSON nor a chart can hold."""
    if isinstance(value, int | float) and math.isfinite(value):
        return float(f"{value:.6g}")
    return None
