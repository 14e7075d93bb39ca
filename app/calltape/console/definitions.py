"""Every tool definition that was listed on the tape, and how each service's catalogue has changed.

It is kept in memory, since a tape has few distinct definitions, and read again after a scrub or a prune.
"""

import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import Row, and_, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape.console.indexing import Background
from calltape_proxy.model.catalogue import Tool, ToolChange, changed_tools, digest, listed_tools
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.index import storage
from calltape_proxy.tape.index.text import without_id
from calltape_proxy.tape.schema import bodies, messages, sessions
from calltape_proxy.values import pointer

_MESSAGES_AT_ONCE = 50_000
_SESSIONS_AT_ONCE = 200
_messages = messages.c

Catalogue = dict[str, Tool]


class Service(NamedTuple):
    """A service's name, and its full address if the name is only a default."""

    name: str
    identity: str | None


class DefinitionChange(NamedTuple):
    """A change to a tool's definition, with the session and the time at which it was first listed."""

    service: Service
    tool: ToolChange
    session: str
    at: float


class History(NamedTuple):
    """Each service's latest catalogue, and the changes that led to them, newest first."""

    catalogues: dict[Service, Catalogue]
    changes: list[DefinitionChange]


class _Listing(NamedTuple):
    at: float
    session: str
    catalogue: Catalogue


class _Page(NamedTuple):
    """One reply to `tools/list`."""

    tools: Catalogue
    is_last: bool


@dataclass
class _Known:
    """What has been read of one tape, since its last scrub or prune."""

    tape: Callable[[], Tape | None] = lambda: None
    generation: str | None = None
    size: tuple[int, int] = (0, 0)  # the tape's sessions and messages, when `unread` was listed
    read: dict[str, int] = field(default_factory=dict)  # messages, by session
    unread: list[Row[Any]] = field(default_factory=list)  # sessions
    pages: dict[str, _Page | None] = field(default_factory=dict)  # by stored text
    tools: dict[str, Tool] = field(default_factory=dict)  # by digest, so that each is kept once
    unfinished: dict[str, Catalogue] = field(default_factory=dict)  # by session, the pages of a listing so far
    listings: dict[tuple[str, Service], list[_Listing]] = field(default_factory=lambda: defaultdict(list))
    histories: dict[str, History] = field(default_factory=dict)  # by origin


class Definitions(Background):
    """Reads each message of the tape once."""

    def __init__(self, open_tape: Callable[[], Awaitable[Tape]]) -> None:
        super().__init__(open_tape)
        self._known = _Known()

    def history(self, origin: str) -> History:
        """Return what has been read so far of one origin's traffic."""
        known = self._known
        if origin not in known.histories:
            listings = {service: found for (each, service), found in known.listings.items() if each == origin}
            known.histories[origin] = _history(listings)
        return known.histories[origin]

    async def _share(self) -> float:
        return min(sum(self._known.read.values()) / max(self._known.size[1], 1), 1.0)

    async def _advance(self, tape: Tape) -> bool:
        async with tape.connect() as connection:
            generation = await storage.generation(connection)
            if self._known.tape() is not tape or self._known.generation != generation:
                self._known = _Known(weakref.ref(tape), generation)
            if not self._known.unread:
                await self._list_unread(connection)
            if not self._known.unread:
                return False
            await self._read_some(connection)
        return bool(self._known.unread)

    async def _list_unread(self, connection: AsyncConnection) -> None:
        known, columns = self._known, sessions.c
        count, total = (await connection.execute(select(func.count(), func.sum(columns.messages)))).one()
        if (count, total or 0) == known.size:
            return
        query = select(columns.id, columns.messages, columns.origin, columns.service, columns.identity)
        rows = await connection.execute(query.order_by(columns.started))
        known.unread = [row for row in rows if row[1] > known.read.get(row[0], 0)]
        known.size = count, total or 0

    async def _read_some(self, connection: AsyncConnection) -> None:
        """Read the next stretch of the newest sessions that have one."""
        known = self._known
        budget = _MESSAGES_AT_ONCE
        chosen, reached, stretches = {}, {}, []
        for session in reversed(known.unread[-_SESSIONS_AT_ONCE:]):
            start = known.read.get(session.id, 0)
            end = min(session.messages, start + budget)
            chosen[session.id], reached[session.id] = session, end
            stretches.append(and_(_messages.session == session.id, _messages.n > start, _messages.n <= end))
            budget -= end - start
            if not budget:
                break
        query = select(messages).where(or_(*stretches), _messages.method == "tools/list", _messages.kind == "reply")
        rows = sorted(await connection.execute(query), key=lambda row: row.n)
        pages = [await self._page_in(connection, row) for row in rows]

        for row, page in zip(rows, pages, strict=True):
            if page:
                self._add(chosen[row.session], row.at, page)
        known.read |= reached
        latest = known.unread[-_SESSIONS_AT_ONCE:]
        known.unread[-_SESSIONS_AT_ONCE:] = [one for one in latest if one.messages > known.read.get(one.id, 0)]

    async def _page_in(self, connection: AsyncConnection, row: Row[Any]) -> _Page | None:
        """Return the tools in a reply as the service gave them, or None if it is an error."""
        known = self._known
        key = digest(without_id(row.service_body or row.shared or row.body))
        if key not in known.pages:
            stored = row.service_body or row.body
            if row.shared and not row.service_body:
                stored += await connection.scalar(select(bodies.c.text).where(bodies.c.digest == row.shared)) or ""
            result = pointer.get(reader.parse(stored), "/result")
            page = None
            if isinstance(result, dict):
                tools = {tool["name"]: known.tools.setdefault(digest(tool), tool) for tool in listed_tools(result)}
                page = _Page(tools, is_last=not result.get("nextCursor"))
            known.pages[key] = page
        return known.pages[key]

    def _add(self, session: Row[Any], at: float, page: _Page) -> None:
        known = self._known
        catalogue = page.tools
        if session.id in known.unfinished:
            catalogue = known.unfinished.pop(session.id) | catalogue
        if not page.is_last:
            known.unfinished[session.id] = catalogue
            return
        service = Service(session.service, session.identity)
        known.listings[session.origin, service].append(_Listing(at, session.id, catalogue))
        known.histories.pop(session.origin, None)


def _history(listings: dict[Service, list[_Listing]]) -> History:
    catalogues = {}
    changes = []
    for service, found in listings.items():
        found.sort(key=lambda listing: listing.at)
        catalogues[service] = found[-1].catalogue
        for earlier, later in pairwise(found):
            if earlier.catalogue is not later.catalogue:
                changed = changed_tools(earlier.catalogue, later.catalogue)
                changes += [DefinitionChange(service, tool, later.session, later.at) for tool in changed]
    changes.sort(key=lambda change: -change.at)
    return History(catalogues, changes)
