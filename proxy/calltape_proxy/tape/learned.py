"""The `learned` table, which holds the notes of tape/sharing.py.

Without the key, a row shows only a session, a time and the hash that the session's placeholders show anyway.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Container, Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.known import MAX_LEARNED, MAX_PHRASES
from calltape_proxy.privacy.origins import Source
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.privacy.recall import Outline, Recall, outline_of
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.database import Tape, TapeDamaged
from calltape_proxy.tape.driver import Driver, Insert, marks
from calltape_proxy.tape.rows import Row, storable
from calltape_proxy.tape.sharing import COPY_LIFETIME, Note, Sharing

_BLOCK = 128  # what is encrypted is padded to a multiple of this, so that its length does not show
_PAGE = 2000
_LEARN_OFF_LOOP_FROM = 50
_MAX_COPIES_READ = 100_000
_INSERT = Insert("learned")
_SELECT = 'SELECT id, digest, source, value, "at", session FROM learned'
_LAST_ID = "SELECT max(id) FROM learned"
_NEWEST = "SELECT max(id), max(CASE WHEN value IS NOT NULL THEN id END) FROM learned WHERE id > ?"
_COPIES = f'{_SELECT} WHERE id > ? AND id <= ? AND value IS NOT NULL AND "at" > ? ORDER BY id DESC LIMIT ?'


class _Stored(NamedTuple):
    """A row as `_SELECT` reads it."""

    id: int
    digest: str
    source: bytes
    value: bytes | None
    at: float
    session: str


class _Details(Struct, array_like=True):
    """What a row's `source` holds."""

    digest: str  # repeated here, so that one row's details cannot be passed off as another's
    source: Source
    scope: str
    is_shown: bool
    outline: Outline | None


def rows(key: Key, notes: Iterable[Note]) -> list[Row]:
    """Return the encrypted rows for these notes."""
    now = time.time()
    made = []
    for note in notes:
        outline = copy = None
        if note.value is not None:
            outline = outline_of(key, note.value)
            if note.has_copy:
                copy = _encrypt(key, note.value.encode("utf-8", "surrogatepass"))
        source = msgspec.structs.replace(
            note.source, service=storable(note.source.service), tool=storable(note.source.tool)
        )
        details = _encrypt(
            key, msgspec.msgpack.encode(_Details(note.digest, source, note.scope, note.is_shown, outline))
        )
        session = note.kept_with or source.session
        made.append({"session": session, "at": now, "digest": note.digest, "source": details, "value": copy})
    return made


async def store(driver: Driver, new_rows: list[Row], *, has_outlines: bool, slow: bool) -> None:
    """Add rows, as the last step of the caller's transaction.

    Other proxies read outlines and copies by a cursor over the ids. So no later id may be committed before such a row.
    """
    if new_rows:
        await driver.lock("learned", shared=not has_outlines)
        await driver.insert(_INSERT, new_rows, slow=slow)


async def erase_copies(driver: Driver, *, older_than: float = COPY_LIFETIME) -> None:
    """Erase the encrypted values that are older than this many seconds. Their hashes and outlines stay."""
    update = 'UPDATE learned SET value = NULL WHERE value IS NOT NULL AND "at" <= ?'
    await driver.run(update, time.time() - older_than, slow=True)


async def pull(tape: Tape, sharing: Sharing) -> None:
    """Make a proxy's redactor learn what the others have saved since the last time. Raises SetupError."""
    async with sharing.pulling:
        copies, cursor = await copies_since(tape, sharing.scope, sharing.copies_cursor)
        if copies:
            scanner = sharing.redactor.scanner
            new = [
                (kind, value)
                for digest, kind, value in copies
                if not scanner.known.value_of(f"{OPENING}{kind}:{digest}]")
            ]
            if len(new) >= _LEARN_OFF_LOOP_FROM:
                await asyncio.to_thread(scanner.learn, new, notify=False)
            else:
                scanner.learn(new, notify=False)
            sharing.lessons += bool(new)
        sharing.copies_cursor = cursor
        sharing.expects_copies = bool(copies)


async def skip_to_end(driver: Driver, sharings: Collection[Sharing]) -> bool:
    """Do what `pull` would where it has nothing to learn, in one statement. Return False if it may have something."""
    [(last, last_copy)] = await driver.run(_NEWEST, min(sharing.copies_cursor for sharing in sharings))
    if last_copy is not None:
        return False
    for sharing in sharings:
        sharing.copies_cursor = max(sharing.copies_cursor, last or 0)
    return True


async def recall_for(tape: Tape, sharing: Sharing) -> Recall:
    """Return a finder of every value that was ever noted in a proxy's scope and is still on the tape."""
    async with sharing.pulling:
        sharing.recall = sharing.recall or Recall(sharing.redactor)
        sharing.outlines_cursor = await add_outlines(tape, sharing.recall, sharing.scope, sharing.outlines_cursor)
        return sharing.recall


async def copies_since(tape: Tape, scope: str | None, cursor: int) -> tuple[list[tuple[str, str, str]], int]:
    """Return the hash, kind and value of the newest copies after a cursor, oldest first, and the next cursor.

    A `scope` of None takes those of every scope.
    """
    async with tape.driver() as driver:
        last = await driver.scalar(_LAST_ID) or 0
        if last <= cursor:
            return [], cursor
        oldest = time.time() - COPY_LIFETIME
        found = await _select(driver, _COPIES, cursor, last, oldest, _MAX_COPIES_READ, slow=last - cursor > _PAGE)
    if len(found) > _PAGE // 10:
        return await asyncio.to_thread(_newest_copies, tape, scope, found), last
    return _newest_copies(tape, scope, found), last


def _newest_copies(tape: Tape, scope: str | None, newest_first: Sequence[_Stored]) -> list[tuple[str, str, str]]:
    """As in a redactor, people's data has a limit of its own, so that a list of customers pushes out no password."""
    personal: dict[str, tuple[str, str, str]] = {}
    others: dict[str, tuple[str, str, str]] = {}
    for row in newest_first:
        if row.digest in personal or row.digest in others:
            continue
        details = _details(tape, row)
        kept, limit = (personal, MAX_PHRASES) if details.source.kind in VERSION_2_KINDS else (others, MAX_LEARNED)
        if scope in (None, details.scope) and len(kept) < limit:
            kept[details.digest] = details.digest, details.source.kind, _value(tape, row)
    return [*reversed(personal.values()), *reversed(others.values())]


async def add_outlines(tape: Tape, recall: Recall, scope: str | None = None, cursor: int = 0) -> int:
    """Give `recall` the outlines after a cursor, and return the next cursor. A `scope` of None takes all."""
    query = f"{_SELECT} WHERE id > ? ORDER BY id LIMIT ?"
    async with tape.driver() as driver:
        while page := await _select(driver, query, cursor, _PAGE):
            for row in page:
                details = _details(tape, row)
                if details.outline and scope in (None, details.scope):
                    recall.add(details.digest, details.source.kind, details.outline)
            cursor = page[-1].id
            await asyncio.sleep(0)
    return cursor


class StoredNote(NamedTuple):
    """A row, decrypted. `value` is set while the tape has a copy of it."""

    id: int
    digest: str
    source: Source
    scope: str
    is_shown: bool
    outline: Outline | None
    value: str | None


async def last_id(tape: Tape) -> int:
    """Return the id of the newest note, or 0."""
    async with tape.driver() as driver:
        return await driver.scalar(_LAST_ID) or 0


async def notes_between(tape: Tape, cursor: int, last: int) -> AsyncIterator[list[StoredNote]]:
    """Yield the notes after a cursor and up to the id `last`, a page at a time."""
    query = f"{_SELECT} WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
    async with tape.driver() as driver:
        while page := await _select(driver, query, cursor, last, _PAGE):
            yield await asyncio.to_thread(list, (_stored_note(tape, row) for row in page))
            cursor = page[-1].id


def _stored_note(tape: Tape, row: _Stored) -> StoredNote:
    details = _details(tape, row)
    value = None if row.value is None else _value(tape, row)
    return StoredNote(row.id, details.digest, details.source, details.scope, details.is_shown, details.outline, value)


async def notes_of(tape: Tape, digests: Collection[str], sessions: Container[str]) -> list[tuple[str, StoredNote]]:
    """Return the notes on the values with these hashes that are kept with these sessions, each with its session."""
    return [(row.session, _stored_note(tape, row)) for row in await _rows_of(tape, digests) if row.session in sessions]


async def sources_of(tape: Tape, scope: str, digests: Collection[str]) -> dict[str, list[Source]]:
    """Return where the values with these hashes were shown, in time order."""
    sources: dict[str, list[Source]] = {}
    for row in await _rows_of(tape, digests):
        details = _details(tape, row)
        if details.is_shown and details.scope == scope:
            sources.setdefault(details.digest, []).append(details.source)
    for found in sources.values():  # a note that has outlasted its session was stored again
        found.sort(key=lambda source: not source.is_stand_in)
    return sources


async def copies_of(tape: Tape, scope: str, digests: Collection[str]) -> dict[str, str]:
    """Return the values with these hashes, for those that the tape still has a copy of."""
    oldest = time.time() - COPY_LIFETIME
    return {
        row.digest: _value(tape, row)
        for row in await _rows_of(tape, digests)
        if row.value is not None and row.at > oldest and _details(tape, row).scope == scope
    }


async def sessions_that_saw(tape: Tape, digests: Collection[str]) -> list[str]:
    """Return, for each of these hashes, the first and the last live session of each service that saw its value."""
    wanted = list(digests)
    found: set[str] = set()
    async with tape.driver() as driver:
        for start in range(0, len(wanted), _PAGE):
            page = wanted[start : start + _PAGE]
            for end in ("min", "max"):
                query = f"""
                    SELECT session FROM learned WHERE id IN (
                        SELECT {end}(l.id) FROM learned l JOIN sessions s ON s.id = l.session
                        WHERE l.digest IN {marks(page)} AND s.origin = 'live' GROUP BY l.digest, s.service
                    )
                """
                found.update(await driver.column(query, *page, slow=True))
    return sorted(found)


async def teach(tape: Tape, redactor: Redactor) -> Recall:
    """Make a redactor learn the tape's newest values, and return a finder of all the others. It needs the key."""
    copies, _ = await copies_since(tape, None, 0)
    redactor.scanner.learn([(kind, value) for _, kind, value in copies], notify=False)
    recall = Recall(redactor)
    await add_outlines(tape, recall)
    return recall


async def _rows_of(tape: Tape, digests: Collection[str]) -> list[_Stored]:
    wanted = list(digests)
    found: list[_Stored] = []
    if not wanted:
        return found
    async with tape.driver() as driver:
        for start in range(0, len(wanted), _PAGE):
            page = wanted[start : start + _PAGE]
            found += await _select(driver, f"{_SELECT} WHERE digest IN {marks(page)} ORDER BY id", *page, slow=True)
    return found


async def _select(driver: Driver, query: str, *values: object, slow: bool = False) -> list[_Stored]:
    return [_Stored(*row) for row in await driver.run(query, *values, slow=slow)]


def _encrypt(key: Key, data: bytes) -> bytes:
    padded = data + b"\1"
    return key.encrypt(padded + bytes(-len(padded) % _BLOCK))


def _decrypt(tape: Tape, data: bytes) -> bytes:
    try:
        return tape.key.decrypt(data).rstrip(b"\0")[:-1]
    except ValueError:
        raise _damaged(tape) from None


def _details(tape: Tape, row: _Stored) -> _Details:
    details = msgspec.msgpack.decode(_decrypt(tape, row.source), type=_Details)
    if details.digest != row.digest:
        raise _damaged(tape)
    return details


def _value(tape: Tape, row: _Stored) -> str:
    assert row.value is not None
    return _decrypt(tape, row.value).decode("utf-8", "surrogatepass")


def _damaged(tape: Tape) -> TapeDamaged:
    return TapeDamaged(f"The tape {tape.location} is damaged: a learned value was altered. Restore it from a copy.")
