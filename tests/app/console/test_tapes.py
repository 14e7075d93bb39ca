"""The console on tapes that are long, replaced, broken or without their key."""

import asyncio
import re
import sqlite3

import pytest
from sqlalchemy import event
from sqlalchemy.pool import Pool

from calltape.api.settings import SettingsSource
from tests.app.console.helpers import Console, Page, mirror, open_visitor
from tests.bench.console import SHAPES, build, copy_to_postgres, pages
from tests.support.processes import eventually


def visit(path, visitor):
    """Runs `visitor(get)` against a console in this process."""

    async def run():
        async with open_visitor(SettingsSource(str(path))) as console:
            return await visitor(console.http.get)

    return asyncio.run(run())


def steps(path, addresses):
    """How many hundreds of instructions SQLite runs for each page. Unlike time, that is the same on every machine."""
    count = 0

    def tick():
        nonlocal count
        count += 1

    def watch(connection, _):
        connection.run_async(lambda inner: inner.set_progress_handler(tick, 100))

    async def run():
        found = {}
        async with open_visitor(SettingsSource(str(path))) as console:
            await console.settled("/tools")
            await console.source.indexer.start()
            for name, address in addresses.items():
                before = count
                await console.page(address)
                found[name] = count - before
        return found

    event.listen(Pool, "connect", watch)
    try:
        return asyncio.run(run())
    finally:
        event.remove(Pool, "connect", watch)


@pytest.mark.parametrize("each", SHAPES.values())
def test_no_page_reads_the_calls_of_a_longer_tape(tmp_path, each):
    """A page may look at each session's row and each block of the index, but at no more calls or messages."""
    work, sizes = [], (3840, 7680)  # whole blocks and whole sessions
    for calls in sizes:
        build(path := tmp_path / f"{calls}.db", calls, each)
        work.append(steps(path, pages(calls, each)))
    assert work[0]["search, the oldest call"] > 100
    allowance = 2 * (sizes[1] - sizes[0]) / 100  # reading a call takes over ten instructions
    assert {name: (few, work[1][name]) for name, few in work[0].items() if work[1][name] > 1.1 * few + allowance} == {}


@pytest.mark.parametrize(
    ("each", "start", "pattern", "wanted"),
    [
        (2, "/sessions", r'href="/sessions/(\w+)"', 300),
        (2, "/tasks", r'href="/tasks/(\w+)"', 300),
        (2, "/?q=trip-1", r'href="/sessions/(\w+)"', 111),
        (2, "/calls", r'data-detail="([^"]+)"', 600),
        (2, "/calls?outcome=error", r'data-detail="([^"]+)"', 47),
        (None, "/sessions/000000000000?outcome=ok", r'data-detail="([^"]+)"', 553),
        (None, "/sessions/000000000000/messages", r'data-detail="([^"]+)"', 1201),
    ],
)
def test_paging_gives_every_row_once(tmp_path, each, start, pattern, wanted):
    build(path := tmp_path / "tape.db", 600, each)
    with sqlite3.connect(path) as tape:
        tape.execute("UPDATE sessions SET started = round(started / 14) * 14")  # so that a page ends among equals

    async def visitor(get):
        rows, address = [], start
        while address:
            page = Page((await get(address)).text)
            rows += re.findall(pattern, page.html)
            older = page.link(r"(?:Older \w+|Earlier \w+|Search further back)")
            address = older and start.partition("?")[0] + older
        return rows

    rows = visit(path, visitor)
    assert len(rows) == len(set(rows)) == wanted


@pytest.mark.anyio
async def test_search_and_tools_cover_the_whole_tape(settings, visitor, tmp_path):
    await asyncio.to_thread(build, path := tmp_path / "tape.db", 5200, 2)
    if settings.tape != str(path):
        await copy_to_postgres(path, settings.tape)
    tools = await visitor.settled("/tools")
    assert sum(map(int, re.findall(r'data-label="Calls">(\d+)', tools.html))) == 5200
    for query in ("q=москва", "q=МОСКВА&tool=hotel/tool_0"):
        assert (await visitor.settled(f"/calls?{query}")).values("data-detail") == ["/sessions/000000000000/calls/1"]
    assert "No call matches" in (await visitor.settled("/calls?q=москва&tool=crm/tool_0")).text

    older = await visitor.page("/tools" + tools.link("Older changes").partition("#")[0])
    assert "1 to 20 of 25" in tools.text and "21 to 25 of 25" in older.text
    assert "Version 25" in tools.text and "Version 0" not in tools.text and "Version 0" in older.text


def test_a_huge_download_is_left_to_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("calltape.console.pages.MAX_LOADED_MESSAGES", 50)
    build(path := tmp_path / "tape.db", 30)
    download = visit(path, lambda get: get("/sessions/000000000000/download/jsonl"))
    assert download.status_code == 400 and "calltape export" in download.text


def test_a_tape_that_is_removed_damaged_or_replaced_is_followed(tmp_path):
    build(path := tmp_path / "tape.db", 20, 20)
    build(other := tmp_path / "other.db", 40, 20)

    async def visitor(get):
        assert "trip-0" in (await get("/")).text
        for file in tmp_path.glob("tape.db*"):
            file.unlink()
        assert "Nothing is recorded yet" in (await get("/")).text
        path.write_text("not a database, but long enough to be read as one" * 20)
        assert (response := await get("/")).status_code == 503 and "is not a tape" in response.text
        other.replace(path)
        assert "trip-1" in (await get("/")).text

    visit(path, visitor)


def test_without_the_key_everything_but_a_card_can_be_read(ws):
    ws.configure({"default": "ask"})
    ws.env["CALLTAPE_KEY"] = "0123456789abcdef0123"
    mirror(ws, "keyed").start_call("mirror", city="Lisbon")
    del ws.env["CALLTAPE_KEY"]
    console = Console(ws)
    eventually(lambda: "Lisbon" in console.page("/calls").text and console.http.get("/pulse").json()["holds"])
    assert "This needs the tape's key" in console.page("/approvals").text
    session = f"/sessions/{ws.recording().session.id}"
    for address in ("/", "/leaks", "/tools", f"{session}?call=1", f"{session}/download/jsonl"):
        assert "mirror" in console.page(address).html or address == "/leaks"
    assert not ws.tape.with_name("tape.db.key").exists()
