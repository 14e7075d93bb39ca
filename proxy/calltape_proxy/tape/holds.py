"""Pending holds and standing grants. They are on the tape so that any terminal can answer any proxy."""

import secrets
import time
from collections.abc import Collection

import msgspec
from sqlalchemy import ColumnElement, delete, select, update

from calltape_proxy.errors import SetupError
from calltape_proxy.gate.question import Question
from calltape_proxy.tape import seals
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.records import Approval
from calltape_proxy.tape.rows import storable
from calltape_proxy.tape.schema import grants, holds
from calltape_proxy.wire import jsontext

HEARTBEAT = 3.0
DEAD_AFTER = 20.0  # without a heartbeat for this long, a hold's proxy is taken to have died


class Grant(msgspec.Struct):
    id: str
    service: str
    tool: str
    session: str | None
    by: str
    at: float


def is_pending(now: float) -> ColumnElement[bool]:
    return (holds.c.expires > now) & (holds.c.alive > now - DEAD_AFTER)


async def post(tape: Tape, question: Question) -> None:
    sealed = tape.key.encrypt(jsontext.dump(msgspec.structs.asdict(question)))
    row = {"id": question.id, "session": question.session, "seq": question.seq, "expires": question.expires}
    async with tape.write() as connection:
        await connection.execute(delete(holds).where(holds.c.alive < time.time() - DEAD_AFTER))
        await connection.execute(holds.insert().values(**row, alive=time.time(), question=sealed))


async def keep_alive(tape: Tape, ids: Collection[str]) -> None:
    async with tape.write(patience=0) as connection:
        await connection.execute(update(holds).where(holds.c.id.in_(ids)).values(alive=time.time()))


async def answers(tape: Tape, ids: Collection[str]) -> dict[str, Approval]:
    query = select(holds.c.id, holds.c.answer).where(holds.c.id.in_(ids), holds.c.answer.is_not(None))
    async with tape.connect() as connection:
        rows = (await connection.execute(query)).all()
    return {id_: answer for id_, sealed in rows if (answer := _open_answer(tape, id_, sealed))}


async def withdraw(tape: Tape, id_: str) -> Approval | None:
    """Ends a hold and erases its arguments. Gives the answer, if one came in time."""
    async with tape.write() as connection:
        sealed = await connection.scalar(delete(holds).where(holds.c.id == id_).returning(holds.c.answer))
    return _open_answer(tape, id_, sealed) if sealed else None


async def pending(tape: Tape) -> list[Question]:
    """The holds that can be answered now, oldest first."""
    now = time.time()
    async with tape.connect() as connection:
        rows = (await connection.execute(select(holds, is_pending(now).label("pending")))).all()
    if any(row.alive < now - DEAD_AFTER for row in rows):
        async with tape.write() as connection:
            await connection.execute(delete(holds).where(holds.c.alive < now - DEAD_AFTER))
    waiting = [row.question for row in rows if row.pending and row.answer is None]
    if waiting:
        await tape.check_key()
    try:
        return sorted((Question(**jsontext.parse(tape.key.decrypt(sealed))) for sealed in waiting), key=_asked)
    except ValueError:
        raise SetupError(f"A hold on the tape {tape.location} was altered. It will expire unanswered.") from None


async def answer(tape: Tape, reference: str, approval: Approval) -> tuple[Question, Grant | None]:
    """Answers the hold with this id or unique prefix. A wider scope makes a grant, unless the tool is sensitive."""
    found = [question for question in await pending(tape) if reference and question.id.startswith(reference.lower())]
    if len(found) > 1:
        raise SetupError(f"More than one hold's id starts with '{reference}'. Give more of it.")
    gone = SetupError(
        f"No hold '{reference}' is waiting: it was answered, cancelled or expired. See `calltape approvals`."
    )
    if not found:
        raise gone
    question, grant = found[0], None
    if approval.answer == "approve" and approval.scope != "once" and question.tool_class != "sensitive":
        session = question.session if approval.scope == "session" else None
        grant = Grant(
            secrets.token_hex(4), question.service, question.tool, session, storable(approval.by), approval.at
        )
    approval = msgspec.structs.replace(approval, binding=question.binding, scope=approval.scope if grant else "once")
    sealed = tape.key.encrypt(jsontext.dump([question.id, msgspec.to_builtins(approval)]))
    async with tape.write() as connection:
        still_open = update(holds).where(holds.c.id == question.id, holds.c.answer.is_(None), is_pending(time.time()))
        if not (await connection.execute(still_open.values(answer=sealed))).rowcount:
            raise gone
        if grant:
            row = msgspec.structs.asdict(grant)
            await connection.execute(grants.insert().values(**row, seal=seals.grant(tape.key, row)))
    return question, grant


async def list_grants(tape: Tape) -> list[Grant]:
    """Only those made with the tape's key: a row that someone wrote by hand grants nothing."""
    async with tape.connect() as connection:
        rows = (await connection.execute(select(grants).order_by(grants.c.at))).mappings().all()
    sealed = [row for row in rows if secrets.compare_digest(row["seal"].encode(), seals.grant(tape.key, row).encode())]
    return [Grant(*(row[name] for name in Grant.__struct_fields__)) for row in sealed]


async def revoke(tape: Tape, id_: str | None) -> int:
    """Removes one grant, or all of them, and says how many went."""
    async with tape.write() as connection:
        return (await connection.execute(delete(grants).where(*([grants.c.id == id_] if id_ else [])))).rowcount


def _asked(question: Question) -> float:
    return question.asked


def _open_answer(tape: Tape, id_: str, sealed: bytes) -> Approval | None:
    try:
        answered, fields = jsontext.parse(tape.key.decrypt(sealed))
        return Approval(**fields) if answered == id_ else None
    except (ValueError, TypeError):
        return None
