"""The redaction of a large upload holds up no other call."""

import asyncio
import threading

import pytest

from calltape_proxy.protocols import api
from calltape_proxy.tape import binary
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk

pytestmark = pytest.mark.anyio


async def test_a_write_is_committed_and_sent_while_an_upload_is_still_being_redacted(tmp_path, monkeypatch):
    begun, may_end, redact, redactions = threading.Event(), threading.Event(), binary.redact, []

    def slow_redact(body, redactor):
        redactions.append(body)
        begun.set()
        assert may_end.wait(30)
        return redact(body, redactor)

    monkeypatch.setattr(binary, "redact", slow_redact)
    recorder = Recorder(Location.of(tmp_path / "tape.db"), KEY)
    talk = Talk(recorder)
    request = api.make_request("POST /files", {"text": "word " * 60_000, "owner": "ann.lee@example.org"})
    upload = asyncio.create_task(talk.pipeline.exchange(request, talk._take))
    await asyncio.to_thread(begun.wait, 30)
    await talk.call("save")
    assert [message["params"]["name"] for message in talk.received] == ["save"]

    may_end.set()
    await upload
    first, second = (await talk.end()).calls
    assert (first.name, second.name, len(talk.received)) == ("POST /files", "save", 2)
    assert sum("params" in body for body in redactions) == 1
    assert first.arguments["owner"].startswith("[private:email:")
    assert not (await verify(await recorder.tape())).problems
    await recorder.close()
