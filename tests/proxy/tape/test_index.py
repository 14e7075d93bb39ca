"""The index of calls gives what reading the whole tape gives, through recording, pruning and scrubbing."""

import asyncio
import json
import random
from collections import Counter

import pytest

from calltape_proxy.protocols import rpc
from calltape_proxy.tape import reader
from calltape_proxy.tape.index import building, search, storage, text
from calltape_proxy.tape.prune import Choice, prune
from calltape_proxy.tape.reader import Filter
from calltape_proxy.tape.scrub import scrub
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import LATE, Talk, declaring, record, sql, stored_bytes

pytestmark = pytest.mark.anyio
WORDS = [
    "Lisbon",
    "garden suite",
    "Москва",
    "Straße",
    "台北市信義區",
    "100%_sure",
    'say "hi"',
    "C:\\new",
    "a\nb",
    "ΟΔΟΣ",
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(building, "BLOCK", 4)
    monkeypatch.setattr(search, "BLOCK", 4)
    monkeypatch.setattr(search, "MIN_REACH", 0)
    monkeypatch.setattr(search, "SECONDS", 600)


async def build(tape):
    while await building.advance(tape):
        pass


async def found(tape, where, session=None, limit=7):
    """Every page of a search."""
    calls, before = [], None
    while True:
        page = await search.find_calls(tape, where, limit, before=before, session=session)
        calls += [(call.session, call.seq) for call in page.calls]
        before = page.before
        if before is None:
            return calls


async def counts(tape):
    totals = await building.totals(tape)
    assert totals.is_whole
    return {(key.service, key.name): tally.outcomes for key, tally in totals.tools.items()}


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("Москва", "москва"),
        ("STRASSE", "straße"),
        ("İstanbul", "istanbul"),
        ("ＡＢＣ", "abc"),
        ("cafe\u0301", "CAFÉ"),
        (json.dumps({"city": "Москва 😀"}), "москва 😀"),
        (json.dumps({"city": "Porto"}), '"city": "porto"'),
        ("C:\\new", "new"),
        ("two\nlines", "two lines"),
    ],
)
def test_a_query_matches_other_spellings_of_its_text(stored, query):
    assert text.fold_query(query) in text.fold(json.dumps(stored, ensure_ascii=False))


async def test_searches_and_totals_agree_with_the_calls_however_much_is_indexed(recorder, tape):
    chance = random.Random(7)
    talks = [Talk(recorder, service) for service in ("crm", "crm", "mail")]
    made = []
    for number in range(42):
        talk, tool, word = chance.choice(talks), chance.choice(["get_item", "send"]), chance.choice(WORDS)
        padding = " filler" * chance.choice([0, 30, 900])  # a phrase, words, and a shared body
        is_error = number % 11 == 0
        await talk.call(tool, result={"content": [{"type": "text", "text": word + padding}], "isError": is_error})
        seq = 1 + sum(call[0] == talk.id for call in made)
        made.insert(0, (talk.id, seq, talk.session.service, tool, word, "error" if is_error else "ok"))
        await recorder.commit()
    sessions = [(await talk.end()).session for talk in talks]

    async def check():
        for word in WORDS:
            assert await found(tape, Filter(text=word[1:].upper())) == [call[:2] for call in made if call[4] == word]
        wanted = [call[:2] for call in made if call[2:4] == ("crm", "get_item")]
        assert await found(tape, Filter(tool="crm/get_*")) == wanted
        assert await found(tape, Filter(outcome="error")) == [call[:2] for call in made if call[5] == "error"]
        wanted = [call[:2] for call in made if (call[0], call[3]) == (sessions[1].id, "send")]
        assert await found(tape, Filter(tool="send"), sessions[1], limit=2) == wanted
        assert await found(tape, Filter(text="suite garden")) == await found(tape, Filter(origin="eval")) == []

    def expected_counts():
        tools = {call[2:4] for call in made}
        return {tool: Counter(call[5] for call in made if call[2:4] == tool) for tool in tools}

    assert await counts(tape) == expected_counts()
    await build(tape)
    assert await sql(tape, "SELECT count(*) FROM index_blocks") == [(10,)]
    assert await counts(tape) == expected_counts()
    await check()

    await prune(tape, Choice(sessions=[sessions[2].id]))
    made = [call for call in made if call[2] != "mail"]
    assert not (await building.totals(tape)).is_whole
    await check()
    await build(tape)
    assert await counts(tape) == expected_counts()
    assert (await verify(tape)).problems == []


async def test_a_search_that_runs_out_of_time_says_where_to_go_on(recorder, tape, monkeypatch):
    await record(recorder, 1, text="needle")
    await record(recorder, 14)
    monkeypatch.setattr(search, "SECONDS", 0)
    first = await search.find_calls(tape, Filter(text="needle"), 5)
    assert (first.calls, first.stopped) == ([], True)
    assert len(await found(tape, Filter(text="needle"))) == 1


async def test_a_call_that_ends_after_its_block_was_indexed_is_found_and_counted(recorder, tape):
    slow, may_reply = Talk(recorder, "slow"), asyncio.Event()
    is_sent = asyncio.Event()

    async def exchange(message, emit):
        if message.method == "tools/list":
            return await emit(rpc.reply(message, {"tools": []}))
        is_sent.set()
        await may_reply.wait()
        return await emit(rpc.reply(message, {"content": [{"type": "text", "text": "latecomer"}]}))

    slow.exchange = exchange
    call = asyncio.create_task(slow.call("wait"))
    await is_sent.wait()
    await record(recorder, 4)
    await build(tape)
    assert (await counts(tape))["slow", "wait"] == {"uncertain": 1}
    may_reply.set()
    await call
    await recorder.commit()
    assert await found(tape, Filter(text="latecomer", outcome="ok")) == [(slow.id, 1)]
    await build(tape)
    assert (await counts(tape))["slow", "wait"] == {"ok": 1}
    assert await found(tape, Filter(text="latecomer", outcome="ok")) == [(slow.id, 1)]


async def test_prune_and_scrub_leave_nothing_in_the_index(recorder, tape):
    pruned = await record(recorder, 6, text="ephemeral", service="doomed")
    await record(recorder, 6, text=LATE, service=f"for {LATE}")
    await build(tape)
    tables = "SELECT phrases, words FROM index_blocks UNION ALL SELECT service, name FROM index_tools"
    indexed = str(await sql(tape, tables))
    assert all(word in indexed for word in ("ephemeral", "doomed", "quarrington"))

    await prune(tape, Choice(sessions=[pruned.session.id]))
    indexed = str(await sql(tape, tables))
    assert "ephemeral" not in indexed and "doomed" not in indexed
    await build(tape)
    await scrub(tape, declaring())
    assert b"quarrington" not in (await stored_bytes(tape)).lower()
    await build(tape)
    assert len(await found(tape, Filter(text="[private:guest]"))) == 6


async def test_what_was_read_before_a_scrub_is_not_written_after_it(recorder, tape, monkeypatch):
    await record(recorder, 4, text=LATE)
    read_block = building._read_block

    async def read_then_scrub(*arguments):
        block = await read_block(*arguments)
        async with tape.write() as connection:
            await storage.forget_everything(tape, connection)
        return block

    monkeypatch.setattr(building, "_read_block", read_then_scrub)
    assert await building.advance(tape)
    assert await sql(tape, "SELECT count(*) FROM index_blocks") == [(0,)]


async def test_two_readers_that_index_at_once_count_each_call_once(recorder, tape):
    await record(recorder, 9)
    await asyncio.gather(build(tape), build(tape))
    assert await counts(tape) == {("hotel", "note"): {"ok": len(await reader.list_calls(tape, content=False))}}
