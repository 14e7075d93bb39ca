"""The results of runs and evals, kept on the tape for the console and for `diff`."""

import secrets
import time
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from calltape_proxy.privacy.redactor import Redacted
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.schema import reports
from calltape_proxy.wire import jsontext
from calltape_proxy.wire.jsontext import Json


class Report(Struct):
    id: str
    kind: Literal["run", "eval"]
    at: float
    summary: Json  # small enough for a list: {title, verdict, ...}
    body: Json = None  # what the command prints with --json


async def save(tape: Tape, kind: Literal["run", "eval"], summary: Redacted, body: Redacted) -> str:
    row = {"id": secrets.token_hex(6), "kind": kind, "at": time.time(), "summary": summary.text, "body": body.text}
    async with tape.write() as connection:
        await connection.execute(reports.insert().values(row))
    return str(row["id"])


async def latest(tape: Tape, limit: int = 100) -> list[Report]:
    """Newest first, without their bodies."""
    query = select(reports.c.id, reports.c.kind, reports.c.at, reports.c.summary).order_by(reports.c.at.desc())
    async with tape.connect() as connection:
        rows = (await connection.execute(query.limit(limit))).all()
    return [Report(id_, kind, at, jsontext.parse(summary)) for id_, kind, at, summary in rows]


async def find(tape: Tape, prefix: str) -> Report | None:
    query = select(reports).where(reports.c.id.startswith(prefix or " ", autoescape=True)).limit(2)
    async with tape.connect() as connection:
        rows = (await connection.execute(query)).all()
    if len(rows) != 1:
        return None
    return Report(rows[0].id, rows[0].kind, rows[0].at, jsontext.parse(rows[0].summary), jsontext.parse(rows[0].body))
