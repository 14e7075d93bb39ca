"""What commands print: JSON, or tables in which text from traffic is only ever text."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.runtime.invisible import CONTROL, printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Cell = str | tuple[str, str]  # text, or text and a style
_CHUNK = 1 << 16  # characters written at a time, since a long session makes a long string
_ROWS_AT_ONCE = 500
_GOOD = ("ok", "pass", "approve", "allow")
_BAD = ("error", "denied", "fail", "deny", "hide", "exposed", "duplicate")


def add_deep(parser: ArgumentParser) -> None:
    """Add --deep."""
    parser.add_argument(
        "--deep", action="store_true", help="also find names and addresses in prose, with a local model"
    )


def add_json(parser: ArgumentParser) -> None:
    """Add --json."""
    parser.add_argument("--json", action="store_true", help="print only JSON")


def print_json(value: Json, *, one_line: bool = False) -> None:
    """Print JSON as UTF-8, whatever the terminal's encoding, with terminal control characters escaped.

    If its reader has gone, as with `| head`, the command goes on to write its files and to exit with its verdict.
    """
    text = jsontext.dump_text(value, indent=0 if one_line else 2)
    print_json_text([*(text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)), "\n"])


def print_json_text(chunks: Iterable[str]) -> None:
    """Print text that is JSON already, as `print_json` would."""
    try:
        _write_json(chunks)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def stream_json(value: Json) -> None:
    """Print one line of a stream that never ends. Raises BrokenPipeError once its reader has gone."""
    _write_json([jsontext.dump_text(value), "\n"])


def _write_json(chunks: Iterable[str]) -> None:
    sys.stdout.flush()
    for chunk in chunks:
        sys.stdout.buffer.write(CONTROL.sub(jsontext.escape, chunk).encode())
    sys.stdout.buffer.flush()


def say(*cells: Cell) -> None:
    """Print the cells as one line."""
    _console().print(_text(*cells), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Print a table whose columns are as wide as their content. On a terminal, a row is cut at its edge."""
    import pickle
    import tempfile

    from rich.cells import cell_len

    widths = [0] * len(columns)
    lines = chain([[(name, "bold") for name in columns]], ([_one_line(cell) for cell in row] for row in rows))
    with tempfile.SpooledTemporaryFile(_CHUNK * 64) as file:  # no row can be printed until all are measured
        pages = 0
        while page := list(islice(lines, _ROWS_AT_ONCE)):
            for line in page:
                widths = [max(width, cell_len(_text(cell).plain)) for width, cell in zip(widths, line, strict=False)]
            pickle.dump(page, file)
            pages += 1
        file.seek(0)
        for _ in range(pages):
            _print_rows(pickle.load(file), widths)


def _print_rows(rows: list[list[Cell]], widths: list[int]) -> None:
    console = _console()
    with console:  # buffers the rows into one write
        for row in rows:
            line = [_text(cell) for cell in row]
            for cell, width in zip(line[:-1], widths, strict=False):
                cell.pad_right(width - cell.cell_len)
            joined = _text("  ").join(line)
            joined.rstrip()
            console.print(joined, no_wrap=True, overflow="ellipsis")


def status(word: str) -> Cell:
    """Return an outcome, a verdict or an action as a cell in its colour."""
    if word in _GOOD:
        return word, "green"
    if word in _BAD:
        return word, "red"
    return word, "yellow"


def brief(value: Json, width: int = 80) -> str:
    """Return a value as one line of at most `width` characters."""
    line = jsontext.as_text(value).replace("\n", "\\n")
    return line if len(line) <= width else line[: width - 1] + "…"


def local_time(at: float, *, date: bool = True) -> str:
    """Return a timestamp as local time, to the second."""
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S" if date else "%H:%M:%S")


def _console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else 10_000  # piped output is neither wrapped nor cut
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _text(*cells: Cell) -> "Text":
    from rich.text import Text

    return Text.assemble(*((printable(content), style) for content, style in map(_styled, cells)))


def _styled(cell: Cell) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell


def _one_line(cell: Cell) -> tuple[str, str]:
    content, style = _styled(cell)
    return content.replace("\n", "\\n"), style
