"""The pieces in which an audit is laid out on a terminal. Text is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from rewardsmith.evaluation.wording import counted

WIDEST = 100
MARKS = {"finding": ("FINDING", "bold red"), "note": ("note", "bold yellow")}

_VERDICT_STYLES = {"passed": "bold green", "failed": "bold red", "inconclusive": "bold yellow"}


def print_blocks(blocks: Iterable[Sequence[RenderableType]], console: Console) -> None:
    width = min(console.width, WIDEST) if console.is_terminal else WIDEST
    for number, block in enumerate(blocks):
        if number:
            console.print()
        for part in block:
            for line in console.render_lines(part, console.options.update_width(width)):
                text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
                text.rstrip()  # tables pad their lines, which is noise in a log
                console.print(text, soft_wrap=True)


def title(kind: str, text: str, check: str) -> Text:
    """Of a finding or a note."""
    return Text.assemble(MARKS[kind], "  ", (text, "bold"), (f"  {check}", "dim"))


def verdict(name: str, findings: int, notes: int, remark: str) -> Text:
    counts = f"{counted_or_none(findings, 'finding')}, {counted_or_none(notes, 'note')}"
    return Text.assemble((name.capitalize(), _VERDICT_STYLES[name]), f": {counts}. {remark}")


def facts(pairs: Iterable[tuple[str, str]]) -> RenderableType:
    rows = grid(2)
    for name, value in pairs:
        rows.add_row(Text(name.ljust(9), "dim"), Text(value, "cyan" if name == "response" else ""))
    return Padding(rows, (0, 0, 0, 2))


def grid(columns: int) -> Table:
    made = Table.grid(padding=(0, 2))
    for position in range(columns):
        made.add_column(no_wrap=position < columns - 1, overflow="fold")
    return made


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> RenderableType:
    made = Table(*heads, box=None, header_style="dim", pad_edge=False)
    for row in rows:
        made.add_row(*map(Text, row))
    return Padding(made, (0, 0, 0, 2))


def counted_or_none(count: int, noun: str) -> str:
    return counted(count, noun) if count else f"no {noun}s"
