"""A filter selects the same calls in SQL as in memory."""

import pytest

from calltape_proxy.tape import reader
from calltape_proxy.tape.reader import Filter
from calltape_proxy.tape.schema import messages
from tests.proxy.tape.helpers import Talk
from tests.proxy.test_tool_patterns import EXAMPLES

pytestmark = pytest.mark.anyio


async def test_every_tool_pattern_is_read_as_a_rule_reads_it(recorder, tape):
    talk = Talk(recorder, service="hotel")
    for name in dict.fromkeys(name for _, name, _ in EXAMPLES):
        await talk.call(name)
    recording = await talk.end()
    for pattern, name, expected in EXAMPLES:
        where = Filter(tool=pattern)
        calls = await reader.list_calls(tape, where)
        assert (name in [call.name for call in calls]) == expected, (pattern, name)
        assert where.select(recording) == calls, pattern
        assert bool(await reader.list_sessions(tape, where)) == bool(calls), pattern


async def test_the_other_conditions(recorder, tape):
    talk = Talk(recorder, service="hotel", label="night")
    await talk.call("search", {"city": "Oslo"})
    await talk.call("book", {"note": 'a "quiet" room'}, result={"content": [], "isError": True})
    await talk.call("review", data={"score": "100%"})
    recording = await talk.end()
    second = recording.calls[1].started
    for where, expected in [
        (Filter(), [1, 2, 3]),
        (Filter(service="hotel", label="night", origin="live", session=talk.id), [1, 2, 3]),
        (Filter(service="bank"), []),
        (Filter(outcome="error"), [2]),
        (Filter(text="OSLO"), [1]),
        (Filter(text='"quiet"'), [2]),
        (Filter(text="%"), [3]),
        (Filter(text="revi"), [3]),
        (Filter(since=second), [2, 3]),
        (Filter(until=second), [1]),
    ]:
        assert [call.seq for call in await reader.list_calls(tape, where)] == expected, where
        assert [call.seq for call in where.select(recording)] == expected, where


async def test_text_pages_yield_each_selected_message_once(recorder, tape, monkeypatch):
    monkeypatch.setattr(reader, "PAGE", 2)
    expected = []
    for _ in range(2):
        talk = Talk(recorder)
        for number in range(3):
            await talk.call("look", {"number": number})
        recording = await talk.end()
        expected += [(talk.id, one.n, one.kind) for one in recording.messages if one.direction == "to-agent"]
    pages = [page async for page in reader.text_pages(tape, messages.c.kind, messages.c.direction == "to-agent")]
    assert [row for page in pages for row in page] == sorted(expected)
    assert len(pages) > 2 and max(map(len, pages)) == 2
