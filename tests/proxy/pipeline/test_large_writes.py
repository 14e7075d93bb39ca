"""A write with a large file is known again by all of its content."""

import pytest

pytestmark = pytest.mark.anyio


async def test_only_the_same_file_is_a_duplicate(connect):
    agent = connect({"tools": {"book": {"duplicates": "block"}}})
    start = "a file " * 200_000
    for content in (start + "one", start + "two", start + "one"):
        await agent.call("book", {"file": content})
    assert [call.outcome for call in agent.calls] == ["ok", "ok", "duplicate"]
