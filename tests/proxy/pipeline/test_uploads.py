"""The redaction, hashing and syncing of a large upload hold up no other call."""

import asyncio
import random
import threading

import pytest

from calltape_proxy.protocols import api
from calltape_proxy.tape import binary, seals
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.sqlite import SqliteDriver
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


async def test_an_upload_is_hashed_off_the_loop_and_a_write_goes_out_before_its_checkpoint(tmp_path, monkeypatch):
    recorder = Recorder(Location.of(tmp_path / "tape.db"), KEY)
    await recorder.open()
    may_checkpoint, fetch, digest, hashed_on = threading.Event(), SqliteDriver._fetch, seals.body, set()

    def slow_checkpoint(driver, sql, values):
        assert "wal_checkpoint" not in sql or may_checkpoint.wait(30)
        return fetch(driver, sql, values)

    def noting_thread(key, text):
        hashed_on.add(threading.current_thread())
        return digest(key, text)

    monkeypatch.setattr(SqliteDriver, "_fetch", slow_checkpoint)
    monkeypatch.setattr(seals, "body", noting_thread)
    talk, text = Talk(recorder), "word " * 1_000_000
    await talk.pipeline.exchange(api.make_request("POST /files", {"text": text}), talk._take)
    await talk.call("save")
    assert len(talk.received) == 2 and (tmp_path / "tape.db").stat().st_size < len(text)
    assert hashed_on and threading.current_thread() not in hashed_on

    may_checkpoint.set()
    assert (await talk.end()).calls[0].arguments["text"] == text
    assert not (await verify(await recorder.tape())).problems
    await recorder.close()
    assert (tmp_path / "tape.db").stat().st_size > len(text)


def test_a_long_text_is_hashed_as_its_bytes_are():
    text = "".join(random.Random(1).choices("a\u00e9\u4e2d\ud83d\ude00\U0001f600", k=600_000))
    assert KEY.digest("body", text) == KEY.digest("body", text.encode("utf-8", "surrogatepass"))
