"""One-file HTML reports, and the templates that the console shares with them."""

import base64
import hashlib
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

from jinja2 import ChainableUndefined, Environment, FileSystemLoader
from markupsafe import Markup

from calltape.reports import calls, confusion, flows, formats, sides, text, tree
from calltape_oracles.leaks.sightings import PRUNED
from calltape_proxy.model.jsontext import Json

Kind = Literal["run", "eval", "audit", "check", "probe", "coverage", "session", "locked"]
STYLE = Path(__file__).with_name("static") / "style.css"


class _Templates(Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """In JSON a name is only ever a key, even one such as `items` that a dict has as a method."""
        if isinstance(obj, Mapping):
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def templates(*directories: Path) -> Environment:
    """Return an environment for the shared templates and those in these directories.

    Whatever a template prints is escaped, with its control characters spelled out. An absent field prints as nothing.
    """
    environment = _Templates(
        loader=FileSystemLoader([*directories, Path(__file__).with_name("templates")]),
        autoescape=True,
        finalize=text.shown,
        undefined=ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        formats.FILTERS, marked=text.marked, brief=text.brief, literal=text.literal, gist=calls.gist
    )
    environment.filters["in_groups"] = _in_groups
    environment.tests["pruned"] = lambda path: path == PRUNED
    environment.globals.update(
        tree=tree.tree,
        picture=flows.picture,
        sides=sides.sides,
        from_unified=sides.from_unified,
        timeline=calls.timeline,
        reply=calls.reply,
        placeholders=calls.placeholders,
        confusion=confusion.table,
    )
    return environment


def _in_groups(rows: Iterable[Mapping[str, Json]], key: str) -> list[tuple[Json, list[Mapping[str, Json]]]]:
    """Like Jinja's `groupby`, but the groups keep the order of their first rows."""
    groups: dict[Json, list[Mapping[str, Json]]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return list(groups.items())


def render(kind: Kind, report: Json) -> str:
    """Return a report as one HTML page, which loads nothing and runs no script.

    `report` is what the command prints with --json, so it is redacted already.
    """
    return "".join(render_in_pieces(kind, report))


def render_in_pieces(kind: Kind, report: Json) -> Iterator[str]:
    """Yield the text of `render` as it is made."""
    page = _shared().get_template("report.html")
    return page.generate(kind=kind, report=report, style=Markup(_style()), policy=policy(), now=time.time())


def policy() -> str:
    """Return the content security policy of a one-file page, which admits only its own style."""
    digest = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; base-uri 'none'; form-action 'none'"


@cache
def _style() -> str:
    return STYLE.read_text("utf-8")


@cache
def _shared() -> Environment:
    return templates()
