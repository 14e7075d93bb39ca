import asyncio

import pytest

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.entries import MessageEntry, SessionEntry
from calltape_proxy.tape.redacting import OFF_LOOP_FROM, STRIDE, RedactionQueue
from tests.proxy.tape.helpers import KEY

pytestmark = pytest.mark.anyio


def entries(*contents):
    session = SessionEntry(Redactor(KEY, Config()), "hotel", "live", "mcp", ["serve"])
    return [MessageEntry(session, "to-agent", "reply", content) for content in contents]


async def test_it_keeps_up_with_traffic_without_a_batch():
    redacting, queued = (
        RedactionQueue(KEY, print),
        entries(*({"to": f"guest{n}@example.org"} for n in range(40 * STRIDE))),
    )
    for entry in queued:
        redacting.add(entry)
        await asyncio.sleep(0)
    assert all(entry.redacted for entry in queued[: -4 * STRIDE])
    assert all("@" not in entry.redacted.body.text for entry in queued if entry.redacted)


async def test_a_small_message_does_not_overtake_the_large_one_that_teaches_its_secret():
    large, *small = entries({"password": "plum-orchard-19"}, *["it is plum-orchard-19"] * 2 * STRIDE)
    large.cost = OFF_LOOP_FROM + 1
    redacting = RedactionQueue(KEY, print)
    for entry in (large, *small):
        redacting.add(entry)
        await asyncio.sleep(0)
    await redacting.catch_up()
    assert ["[private:secret:" in entry.redacted.body.text for entry in small] == [True] * len(small)


def test_an_entry_does_not_print_its_content():
    assert "guest" not in repr(entries("guest@example.org"))


def test_stderr_is_passed_on_only_once_it_is_redacted():
    shown, [entry] = [], entries("mailing guest@example.org")
    entry.kind = "stderr"
    RedactionQueue(KEY, shown.append).redact(entry)
    assert len(shown) == 1
    assert shown[0].startswith("mailing [private:email:")
