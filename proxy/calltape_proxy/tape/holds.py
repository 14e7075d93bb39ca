"""Pending holds. They are on the tape so that any terminal can answer any proxy.

An answer takes three steps. The approver writes it. The proxy takes it, after which it cannot be retracted. Once the
call has been sent or refused, the proxy leaves a receipt, and the approver reports only what that says.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterable
from typing import TypeVar

import msgspec
from sqlalchemy import delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model import jsontext
from calltape_proxy.model.approval_request import ApprovalRequest, Receipt
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Approval
from calltape_proxy.tape import grants, presence
from calltape_proxy.tape.database import LOCK_TIMEOUT, Tape
from calltape_proxy.tape.entries import Claim
from calltape_proxy.tape.failures import TapeBusy, TapeUnavailable
from calltape_proxy.tape.grants import Grant
from calltape_proxy.tape.schema import holds
from calltape_proxy.tape.writer import find_earlier

T = TypeVar("T")
TAKE_TIMEOUT = 8.0  # how long an approver waits for the proxy to take an answer
_RECEIPT_TIMEOUT = LOCK_TIMEOUT + 10  # the call may have to wait for its commit
_GONE_TIMEOUT = 1.5  # where the proxy's process cannot be found
_POLL_INTERVAL = 0.02


class NotConfirmed(SetupError):
    """The proxy did not say that it had acted on an answer."""


class NotSent(SetupError):
    """The proxy took an approval, and stopped the call all the same."""


class Answered(msgspec.Struct):
    """An answer that the proxy has confirmed."""

    question: ApprovalRequest
    grant: Grant | None
    note: str | None


async def post(tape: Tape, question: ApprovalRequest) -> list[str]:
    """List a hold, and return the ids of the identical writes that wait already."""
    async with tape.write() as connection:
        await connection.execute(delete(holds).where(holds.c.id.in_(await presence.abandoned(connection))))
        waiting = await connection.scalars(select(holds.c.question).where(holds.c.answer.is_(None)))
        others = _decrypt_requests(tape, waiting)
        await _insert(tape, connection, question)
    return _twins(question, others)


async def keep_alive(tape: Tape, questions: Collection[ApprovalRequest]) -> None:
    """Renew these holds. One that was removed while its proxy was suspended is listed again."""
    async with tape.write(timeout=0) as connection:
        renewal = update(holds).where(holds.c.id.in_([question.id for question in questions]))
        renewed = set(await connection.scalars(renewal.values(alive=presence.now(connection)).returning(holds.c.id)))
        for question in questions:
            if question.id not in renewed:
                await _insert(tape, connection, question)


async def take_answers(tape: Tape, ids: Collection[str]) -> dict[str, Approval]:
    """Return the answers to these holds, which their approvers can then no longer retract."""
    query = select(holds.c.id, holds.c.answer).where(holds.c.id.in_(ids), holds.c.answer.is_not(None))
    async with tape.connect() as connection:
        rows = (await connection.execute(query)).all()
    taken = {}
    for id_, encrypted in rows:
        approval = _decrypt(tape, id_, encrypted, Approval)
        if approval:
            async with tape.write(timeout=0) as connection:
                taking = update(holds).where(holds.c.id == id_, holds.c.answer == encrypted).values(taken=True)
                if (await connection.execute(taking)).rowcount:
                    taken[id_] = approval
    return taken


async def confirm(tape: Tape, question: ApprovalRequest, approval: Approval, receipt: Receipt) -> None:
    """End a hold whose answer was taken: erase its arguments, make any grant, and leave the receipt."""
    async with tape.write() as connection:
        if approval.answer == "approve" and approval.scope != "once" and receipt.followed:
            grant = await grants.add(tape, connection, question, approval)
            receipt = msgspec.structs.replace(receipt, grant=grant.id)
        values = {"question": b"", "receipt": _encrypt(tape, question.id, receipt), "alive": presence.now(connection)}
        await connection.execute(update(holds).where(holds.c.id == question.id).values(values))


async def withdraw(tape: Tape, id_: str) -> None:
    """End a hold and erase its arguments."""
    async with tape.write() as connection:
        await connection.execute(delete(holds).where(holds.c.id == id_))


async def pending(tape: Tape) -> list[ApprovalRequest]:
    """Return the holds that can be answered now, oldest first, each with the identical writes known now."""
    async with tape.connect() as connection:
        abandoned = await presence.abandoned(connection)
        query = select(holds.c.question).where(holds.c.answer.is_(None), holds.c.id.not_in(abandoned))
        waiting = (await connection.scalars(query)).all()
    if abandoned:
        with contextlib.suppress(TapeBusy, TapeUnavailable):  # the next reader that can write erases them
            async with tape.write(timeout=0) as connection:
                await connection.execute(delete(holds).where(holds.c.id.in_(await presence.abandoned(connection))))
    if not waiting:
        return []
    await tape.check_key()
    questions = _decrypt_requests(tape, waiting)
    if len(questions) < len(waiting):
        raise SetupError(f"A hold on the tape {tape.location} was altered. It will expire unanswered.")
    questions.sort(key=lambda question: question.asked)
    await _note_identical(tape, questions)
    return questions


async def answer(tape: Tape, reference: str, approval: Approval) -> Answered:
    """Answer the hold with this id or unique prefix, and return once its proxy has acted on that.

    A wider scope makes a grant, unless the tool is sensitive. Raises NotConfirmed or NotSent.
    """
    found = [question for question in await pending(tape) if reference and question.id.startswith(reference.lower())]
    if len(found) > 1:
        raise SetupError(f"More than one hold's id starts with '{reference}'. Give more of it.")
    if not found:
        raise _no_hold(reference)
    [question] = found
    approval = msgspec.structs.replace(approval, binding=question.binding)
    if approval.answer != "approve" or question.tool_class == "sensitive":
        approval.scope = "once"
    async with tape.write() as connection:
        still_open = update(holds).where(holds.c.id == question.id, holds.c.answer.is_(None))
        answering = await connection.execute(still_open.values(answer=_encrypt(tape, question.id, approval)))
        if not answering.rowcount:
            raise _no_hold(reference)
    receipt = await _await_receipt(tape, question)
    if not receipt.followed:
        raise NotSent(f"The proxy did not send {question.service}/{question.tool}. {receipt.note}")
    grant = None
    if receipt.grant:
        grant = next((grant for grant in await grants.list_grants(tape) if grant.id == receipt.grant), None)
    return Answered(question, grant, receipt.note)


async def _await_receipt(tape: Tape, question: ApprovalRequest) -> Receipt:
    started = time.monotonic()
    this_hold = holds.c.id == question.id
    query = select(holds.c.process, holds.c.taken, holds.c.receipt).where(this_hold)
    while True:
        await asyncio.sleep(_POLL_INTERVAL)
        async with tape.connect() as connection:
            row = (await connection.execute(query)).first()
        if row is None:
            raise _no_hold(question.id)
        receipt = _decrypt(tape, question.id, row.receipt, Receipt) if row.receipt else None
        if receipt:
            with contextlib.suppress(TapeBusy, TapeUnavailable):
                async with tape.write(timeout=0) as connection:
                    await connection.execute(delete(holds).where(this_hold))
            return receipt
        if time.monotonic() - started < _answer_timeout(row.process, row.taken):
            continue
        if row.taken:
            raise NotConfirmed(
                f"The proxy took the answer, but has not said whether {question.service}/{question.tool} was sent. "
                f"See `calltape show {question.session}`."
            )
        async with tape.write() as connection:
            retraction = update(holds).where(this_hold, holds.c.taken.is_(None)).values(answer=None)
            is_retracted = (await connection.execute(retraction)).rowcount
        if is_retracted:
            raise NotConfirmed(
                f"The proxy that holds {question.service}/{question.tool} does not respond, so this answer was "
                "withdrawn and nothing was run. The proxy has stopped or is suspended. If it resumes, answer again."
            )


def _answer_timeout(process: str | None, is_taken: bool | None) -> float:
    if presence.is_running(process) is False:
        return _GONE_TIMEOUT
    return _RECEIPT_TIMEOUT if is_taken else TAKE_TIMEOUT


def _no_hold(reference: str) -> SetupError:
    return SetupError(
        f"No hold '{reference}' is waiting: it was answered, cancelled or expired. See `calltape approvals`."
    )


async def _note_identical(tape: Tape, questions: list[ApprovalRequest]) -> None:
    """Give each write its twins, and the latest identical write, which may have gone out while it waited."""
    for question in questions:
        question.twins = _twins(question, questions)
    claims = [Claim(one.fingerprint, one.repeats_since, exclusive=False) for one in questions if one.fingerprint]
    async with tape.driver() as driver:
        latest = await find_earlier(driver, claims)
    for question in questions:
        earlier = latest.get(question.fingerprint or "")
        if earlier:
            question.repeats = dataclasses.asdict(earlier)


def _twins(question: ApprovalRequest, waiting: list[ApprovalRequest]) -> list[str]:
    if question.fingerprint is None:
        return []
    return [other.id for other in waiting if other.fingerprint == question.fingerprint and other.id != question.id]


async def _insert(tape: Tape, connection: AsyncConnection, question: ApprovalRequest) -> None:
    insert = tape.insert(holds).values(
        id=question.id,
        session=question.session,
        seq=question.seq,
        expires=presence.now(connection) + (question.expires - time.time()),
        alive=presence.now(connection),
        process=presence.this_process(),
        question=tape.key.encrypt(jsontext.dump(msgspec.structs.asdict(question))),
    )
    await connection.execute(insert.on_conflict_do_nothing())


def _decrypt_requests(tape: Tape, encrypted: Iterable[bytes]) -> list[ApprovalRequest]:
    """Return the requests, without any that was altered or erased."""
    requests = []
    for data in encrypted:
        with contextlib.suppress(ValueError, TypeError):
            requests.append(ApprovalRequest(**jsontext.parse(tape.key.decrypt(data))))
    return requests


def _encrypt(tape: Tape, id_: str, record: Approval | Receipt) -> bytes:
    """Encrypt a record with its hold's id, so that it cannot be moved to another hold."""
    return tape.key.encrypt(jsontext.dump([id_, msgspec.to_builtins(record)]))


def _decrypt(tape: Tape, id_: str, encrypted: bytes, kind: type[T]) -> T | None:
    try:
        owner, fields = jsontext.parse(tape.key.decrypt(encrypted))
        return kind(**fields) if owner == id_ else None
    except (ValueError, TypeError):
        return None
