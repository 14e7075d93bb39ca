import pytest
from sqlalchemy import text

from calltape_proxy.tape import schema, upkeep
from calltape_proxy.tape.database import TapeDamaged
from calltape_proxy.tape.prune import Choice, prune
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import Talk, record, sql

pytestmark = pytest.mark.anyio


async def details(tape, session=None):
    return " | ".join(problem.detail for problem in (await verify(tape, session)).problems)


async def test_empty_ended_and_unfinished_sessions_verify(recorder, tape):
    assert await details(tape) == ""
    await record(recorder, calls=120)  # more than a page
    crashed = await Talk(recorder).request("tools/call", {"name": "book"})
    assert (await crashed.recording()).calls[0].outcome == "uncertain"
    found = await verify(tape)
    assert (found.sessions, found.calls, found.messages, found.problems) == (2, 121, 241, [])


async def test_an_edit_to_any_column_shows(recorder, tape):
    await record(recorder)
    for table, where in (
        ("messages", "n = 3"),
        ("call_records", "seq = 2"),
        ("sessions", "1 = 1"),
        ("bodies", "1 = 1"),
    ):
        for column in schema.metadata.tables[table].c:
            if column.primary_key and table == "call_records":  # only a cursor
                continue
            name = f'"{column.name}"'
            [(old,)] = await sql(tape, f"SELECT {name} FROM {table} WHERE {where}")
            kind = column.type.python_type
            new = "None" if kind is str else not old if kind is bool else (old or 0) + 50
            async with tape.write() as connection:
                await connection.execute(column.table.update().where(text(where)).values({column: new}))
            assert await details(tape), f"{table}.{column.name}"
            async with tape.write() as connection:
                await connection.execute(column.table.update().where(column == new).values({column: old}))
            assert await details(tape) == ""


@pytest.mark.parametrize(
    ("statements", "said"),
    [
        (["DELETE FROM messages WHERE session = 'ID' AND n = 1"], "1 of its 4 messages missing"),
        (["DELETE FROM messages WHERE session = 'ID' AND n = 4"], "1 of its 4 messages missing"),
        (["DELETE FROM call_records WHERE session = 'ID' AND seq = 2"], "1 of its 2 calls missing"),
        (["DELETE FROM bodies"], "the body of message 4 is missing"),
        (["DELETE FROM sessions WHERE id = 'ID'"], "the session's own record is missing"),
        (["DELETE FROM messages", "DELETE FROM call_records", "DELETE FROM sessions"], "a whole session"),
        (["DELETE FROM facts"], "a whole session"),
        (["DELETE FROM upkeep"], "an entry of the upkeep log"),
        (["UPDATE upkeep SET action = 'import'"], "an entry of the upkeep log was edited"),
        (["UPDATE remnants SET messages = 1"], "a pruned session was edited"),
    ],
)
async def test_what_is_missing_shows(recorder, tape, statements, said):
    kept, pruned = await record(recorder), await record(recorder)
    await prune(tape, Choice(sessions=[pruned.session.id]))
    for statement in statements:
        assert await sql(tape, statement.replace("ID", kept.session.id))
    assert said in await details(tape)


async def test_one_session_is_judged_alone(recorder, tape):
    good, bad = (await record(recorder)).session.id, (await record(recorder)).session.id
    await sql(tape, f"UPDATE call_records SET outcome = 'denied' WHERE session = '{bad}' AND seq = 1")
    assert (await details(tape, good), await details(tape, bad)) == ("", "call 1 was edited")
    assert await upkeep.entries(tape) == []


async def test_a_dropped_table_is_damage(recorder, tape):
    await sql(tape, "DROP TABLE upkeep")
    with pytest.raises(TapeDamaged):
        await verify(tape)
