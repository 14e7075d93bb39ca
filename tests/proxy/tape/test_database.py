import asyncio
import contextlib
import json
import re
import time

import pytest
from sqlalchemy import inspect

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key
from calltape_proxy.tape import database, engines, reader
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.failures import TapeUnavailable
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.reader import Filter
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk, record, sql
from tests.support import postgres
from tests.support.processes import ROOT

pytestmark = pytest.mark.anyio


def shape(connection):
    look = inspect(connection)
    parts = (look.get_columns, look.get_pk_constraint, look.get_indexes)
    tables = {name: [part(name) for part in parts] for name in look.get_table_names() if name != "alembic_version"}
    views = {name: look.get_view_definition(name) for name in look.get_view_names()}
    version = connection.exec_driver_sql("SELECT * FROM alembic_version").all()
    return re.sub(r" at 0x\w+", "", repr(sorted(tables.items()))), views, version


async def test_the_migrations_make_what_a_new_tape_is(tape, tmp_path):
    other = Tape(Location.of(tmp_path / "migrated.db" if tape.is_sqlite else postgres.server().database()))
    try:
        async with other.write() as migrated, tape.connect() as created:
            await migrated.run_sync(engines.migrate)
            assert await migrated.run_sync(shape) == await created.run_sync(shape)
    finally:
        await other.close()


async def test_a_wrong_key_and_a_newer_tape_are_refused(tape, location):
    with pytest.raises(SetupError, match="another key"):
        await database.connect(location, Key.random(), create=True)
    async with open_tape(location, Key.random()) as other:
        assert await reader.list_sessions(other) == []
        with pytest.raises(SetupError, match="another key"):
            await verify(other)
    await sql(tape, "UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(SetupError, match="newer release"):
        await database.connect(location, KEY)


async def test_twelve_writers_start_together(location):
    recorders = [Recorder(location, KEY) for _ in range(12)]
    try:
        await asyncio.gather(*(record(recorder, calls=4) for recorder in recorders))
        found = await verify(await recorders[0].tape())
        assert (found.sessions, found.calls, found.problems) == (12, 48, [])
        assert await sql(await recorders[0].tape(), "SELECT count(*) FROM bodies") == [(1,)]
    finally:
        await asyncio.gather(*(recorder.close() for recorder in recorders))


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://tape:hunter2@127.0.0.1:PORT/postgres",
        "postgres://tape@127.0.0.1:PORT/postgres?password=hunter2",
        "postgresql+asyncpg://tape@127.0.0.1:PORT/postgres?password=a@hunter2",
        "postgresql://tape:hunter2@127.0.0.1:port/postgres",
        "postgresql://tape:hunter2/x@127.0.0.1:PORT/postgres",
        "postgresql://tape:[hunter2@127.0.0.1:PORT/postgres",
        "postgresql://tape:hunter2@127.0.0.1:PORT/postgres?sslmode=wrong",
        "host=127.0.0.1 password=hunter2",
        "mysql://tape:hunter2@127.0.0.1/x",
    ],
)
async def test_no_error_shows_a_password(address):
    with pytest.raises(SetupError) as caught:
        await database.connect(Location.of(address.replace("PORT", str(postgres.server().port))))
    assert "hunter2" not in str(caught.value)


async def test_filters(recorder, tape):
    hotel = await Talk(recorder, label="trip").call("get_room", {"note": 'say "100%"'})
    await hotel.call("getXroom", result={"content": [], "isError": True})
    await hotel.end()
    middle = time.time()
    shop = await Talk(recorder, "shop", origin="run").call("GET /a.b/{id}", data={"x": "word " * 1000 + "Needle"})
    await shop.end()
    for where, names in [
        (Filter(tool="get_room"), ["get_room"]),
        (Filter(tool="get*"), ["get_room", "getXroom"]),
        (Filter(tool="get?room"), ["get_room", "getXroom"]),
        (Filter(tool="* /a.b/{id}"), ["GET /a.b/{id}"]),
        (Filter(tool="get.*"), []),
        (Filter(outcome="error"), ["getXroom"]),
        (Filter(text='"100%"'), ["get_room"]),
        (Filter(text="1%0"), []),
        (Filter(text="\0\udc80"), []),
        (Filter(text="needle"), ["GET /a.b/{id}"]),
        (Filter(label="trip", until=middle), ["get_room", "getXroom"]),
        (Filter(since=middle), ["GET /a.b/{id}"]),
        (Filter(service="shop", origin="run"), ["GET /a.b/{id}"]),
    ]:
        calls = await reader.list_calls(tape, where)
        assert [call.name for call in calls] == names, where
        assert {one.id for one in await reader.list_sessions(tape, where)} == {call.session for call in calls}
    for reference in ("last", "trip", hotel.id, hotel.id[:9].upper()):
        assert (await reader.find_session(tape, reference)).id == hotel.id
    with pytest.raises(SetupError, match="No session"):
        await reader.find_session(tape, "%")


async def test_odd_bodies_are_stored_exactly_and_do_not_break_the_view(recorder, tape):
    talk = Talk(recorder)
    odd = [r'"a\u0000b"', r'"\ud800"', r'"\udfff\\u0000"', "1e400", "NaN", r'"\\u0000 é🚀"']
    for text in odd:
        await talk.call("odd\0\ud800", value := {"v": jsontext.parse(text)}, value)
    assert [jsontext.dump_text(call.arguments["v"]) for call in (await talk.end()).calls] == odd
    rows = await sql(tape, "SELECT CAST(arguments AS text), CAST(result AS text) FROM calls ORDER BY seq")
    assert [None in row for row in rows] == [text == "NaN" for text in odd]
    assert json.loads(rows[-1][0]) == {"v": "\\u0000 é🚀"}
    assert (await verify(tape)).problems == []


async def test_the_documented_queries(recorder, tape):
    talk = await Talk(recorder).call("get_quote", {"room_id": "r1"}, {"total": 240, "pad": "word " * 1000})
    await talk.call("get_quote", {"room_id": "r2"}, result={"content": [], "isError": True})
    await (await talk.request("tools/call", {"name": "create_booking"})).end()
    queries = re.findall(r"```sql\n(.*?);\n```", (ROOT / "docs/tape.md").read_text(), re.DOTALL)
    assert [await sql(tape, query) for query in queries] == [
        [("create_booking", 1, 1), ("get_quote", 2, 1)],
        [(talk.id, 3, "create_booking")],
        [("r1", 240)],
    ]


@pytest.mark.parametrize("landed", [True, False])
async def test_recording_goes_on_whole_after_a_commit_that_was_not_acknowledged(recorder, tape, monkeypatch, landed):
    transaction = tape.transaction

    @contextlib.asynccontextmanager
    async def cut_off(*arguments, **options):
        async with transaction(*arguments, **options) as driver:
            yield driver
            if not landed:
                raise TapeUnavailable("The connection was lost.")
        raise TapeUnavailable("The connection was lost.")

    talk = await Talk(recorder).call("first")
    answer = talk.exchange

    async def answer_as_the_tape_fails(message, emit):
        monkeypatch.setattr(tape, "transaction", cut_off)
        await answer(message, emit)
        monkeypatch.undo()

    talk.exchange = answer_as_the_tape_fails
    await talk.call("second")
    talk.exchange = answer
    recording = await (await talk.call("third")).end()
    assert [(call.name, call.outcome) for call in recording.calls] == [
        ("first", "ok"),
        ("second", "ok"),
        ("third", "ok"),
    ]
    assert len(recording.messages) == 6
    assert (await verify(tape)).problems == []
