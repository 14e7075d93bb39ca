"""The results of runs, evals, probes and coverage, kept on the tape for the console and for `diff`."""

import secrets
import time
from pathlib import Path
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.redactor import Redacted
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.schema import reports

Kind = Literal["run", "eval", "probe", "coverage"]


class Report(Struct):
    """A stored report."""

    id: str
    kind: Kind
    at: float
    summary: Json  # small enough for a list: {title, verdict, ...}
    body: Json = None  # what the command prints with --json


async def save(tape: Tape, kind: Kind, summary: Redacted, body: Redacted) -> str:
    """Store a report, and return its id."""
    row = {"id": secrets.token_hex(6), "kind": kind, "at": time.time(), "summary": summary.text, "body": body.text}
    async with tape.write() as connection:
        await connection.execute(reports.insert().values(row))
    return str(row["id"])


async def find(tape: Tape, prefix: str) -> Report | None:
    """Return the report whose id starts with the prefix, or None unless there is exactly one."""
    query = select(reports).where(reports.c.id.startswith(prefix or " ", autoescape=True)).limit(2)
    async with tape.connect() as connection:
        rows = (await connection.execute(query)).all()
    if len(rows) != 1:
        return None
    [row] = rows
    return Report(row.id, row.kind, row.at, jsontext.parse(row.summary), jsontext.parse(row.body))


def screenshots(directory: Path, body: Json, session: str | None = None) -> list[Path]:
    """Return the screenshots that a run's report lists, for one session or for all.

    Reports are not sealed, and on a shared tape anyone may have written one. So only an image in `directory` counts.
    """
    if not isinstance(body, dict):
        return []
    paths = []
    for run in body.get("scenarios") or ():
        if isinstance(run, dict) and session in (None, run.get("session")):
            names = map(str, run.get("attachments") or ())
            paths += [(directory / name).resolve() for name in names if "\0" not in name]
    root = directory.resolve()
    return [path for path in paths if path.suffix == ".png" and path.parent.parent == root and path.is_file()]


async def screenshots_of(tape: Tape, session: str) -> list[Path]:
    """Return the screenshots that any stored report lists for a session."""
    query = select(reports.c.body).where(reports.c.kind == "run", reports.c.body.contains(session, autoescape=True))
    async with tape.connect() as connection:
        bodies = (await connection.scalars(query)).all()
    return [path for body in bodies for path in screenshots(tape.location.attachments, jsontext.parse(body), session)]
