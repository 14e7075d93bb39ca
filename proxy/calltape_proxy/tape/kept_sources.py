"""Keeps the source of a value that a pruned session showed and a remaining one passed on.

Without it, the audit would take a leaked value for the agent's own. The note moves to a session that has the value's
hash anyway, and loses its copy and its outline.
"""

from collections.abc import Collection, Container

from sqlalchemy import exists, func, select

from calltape_proxy.privacy.origins import Source, digest_of
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER
from calltape_proxy.tape import learned, reader, schema
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.schema import call_records, messages, sessions
from calltape_proxy.tape.scratch import batches
from calltape_proxy.tape.sharing import LIVE, Note

_AT_ONCE = 2000


async def notes_to_keep(tape: Tape, removed: Collection[str]) -> dict[str, list[Note]]:
    """Return, by each of the sessions that are about to be removed, the notes that must outlast it."""
    if not await _has_notes(tape, removed):
        return {}
    senders = await _senders(tape, removed)
    kept: dict[str, list[Note]] = {}
    for digests in batches(senders, _AT_ONCE):
        for session_id, note in await learned.notes_of(tape, digests, removed):
            if note.scope == LIVE and note.is_shown and not note.source.is_echo:
                source = await _stand_in_for(tape, note.source)
                moved = Note(note.digest, source, LIVE, is_shown=True, kept_with=senders[note.digest])
                kept.setdefault(session_id, []).append(moved)
    return kept


async def sources_outside(tape: Tape, digests: Collection[str], members: Container[str]) -> dict[str, list[Source]]:
    """Return, for each value, a stand-in for the first session of each service that showed it, other than `members`."""
    found = {}
    for digest, sources in (await learned.sources_of(tape, LIVE, digests)).items():
        first: dict[str, Source] = {}
        for source in sources:
            if not source.is_echo and source.session not in members:
                first.setdefault(source.service, source)
        found[digest] = [await _stand_in_for(tape, source) for source in first.values()]
    return found


async def _has_notes(tape: Tape, session_ids: Collection[str]) -> bool:
    async with tape.connect() as connection:
        for some in batches(session_ids, _AT_ONCE):
            if await connection.scalar(select(exists().where(schema.learned.c.session.in_(some)))):
                return True
    return False


async def _senders(tape: Tape, removed: Collection[str]) -> dict[str, str]:
    """Return, by the hash of each value that the agent sent anywhere in a remaining live session, one such session."""
    text = reader.whole_body(messages).concat(func.coalesce(messages.c.head, ""))
    is_live = exists().where(sessions.c.id == messages.c.session, sessions.c.origin == "live")
    senders: dict[str, str] = {}
    async for page in reader.text_pages(
        tape, text, is_live, messages.c.direction != "to-agent", text.contains(OPENING)
    ):
        for session_id, _, stored in page:
            if session_id not in removed:
                digests = (digest_of(found[0]) for found in PLACEHOLDER.finditer(stored))
                senders.update(dict.fromkeys(filter(None, digests), session_id))
    return senders


async def _stand_in_for(tape: Tape, source: Source) -> Source:
    """Return the source with its time, which decides whether the value was shown before or after it was sent."""
    if source.is_stand_in:
        return source
    calls = call_records.c
    of_call = select(calls.started).where(calls.session == source.session, calls.seq == source.seq).scalar_subquery()
    query = select(func.coalesce(of_call, sessions.c.started)).where(sessions.c.id == source.session)
    async with tape.connect() as connection:
        return source.stand_in(await connection.scalar(query) or 0)
