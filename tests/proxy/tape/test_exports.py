import hashlib
import io
import json
import random

import pytest
from msgspec.structs import replace

from calltape_oracles.leaks import findings
from calltape_proxy.config.schema import Config, Private, Redact
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import importing, reader
from calltape_proxy.tape.exports import Altered, read_export, write_export
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.prune import Choice, prune
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.reredact import Leftover, RecordRedactor
from calltape_proxy.tape.spool import Spool
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, LATE, Talk, declaring, stored_bytes

pytestmark = pytest.mark.anyio
PLAIN = Redactor(Key.random(), Config())
ODD = jsontext.parse(r'{"n": [1.10, 1e400, 9007199254740993, -0, NaN], "s": "é🚀\u2028\u0085\u0000\ud800\r"}')


def export_text(recording, redactor):
    spool, file = Spool.of(recording), io.BytesIO()
    record_redactor = RecordRedactor(redactor)
    record_redactor.rewrite([spool])
    write_export(file, [spool], None, record_redactor)
    return file.getvalue().decode()


@pytest.fixture
async def source(tmp_path):
    """A session that is being recorded on another machine."""
    recorder = Recorder(Location.of(tmp_path / "other.db"), Key.random())
    talk = Talk(recorder, label="trip", config=Config(private={"pin": Private(value="open sesame 42")}))
    await talk.call("odd", ODD, ODD)
    await talk.call("look", {"who": LATE}, {"email": "ann@example.org", "pin": "open sesame 42", "pad": "a b " * 2000})
    await talk.call("leak", {"to": "[private:pin]"})
    yield talk
    await recorder.close()


@pytest.fixture
def read_back(tmp_path):
    """Return a function that saves an export's text as the file `x`, and reads that."""

    def read_back(text):
        (tmp_path / "x").write_bytes(text.encode())
        return read_export(tmp_path / "x")

    return read_back


def comparable(recording):
    calls = [replace(call, position=0, session="") for call in recording.calls]
    return repr(calls), repr(recording.messages)


def signed(records):
    text = "".join(json.dumps(record) + "\n" for record in records)
    return text + json.dumps({"digest": "sha256:" + hashlib.sha256(text.encode()).hexdigest()})


async def test_an_export_reads_back_exactly_and_exports_again(source, read_back):
    recording = await source.end()
    text = export_text(recording, PLAIN)
    back = read_back(text)
    assert (back.session, comparable(back)) == (recording.session, comparable(recording))
    assert findings([back]) == findings([recording])
    assert export_text(back, PLAIN) == text
    assert len(text.splitlines()) == text.count("\n")


async def test_however_it_was_saved(source, tmp_path):
    text, path = export_text(await source.end(), PLAIN), tmp_path / "x.jsonl"
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for saved in (text.replace("\n", "\r\n"), text.rstrip(), text.replace("\n", " \n\n")):
            path.write_bytes(saved.encode(encoding))
            assert export_text(read_export(path), PLAIN) == text


async def test_any_damage_shows(source, tmp_path):
    raw, path, chance = export_text(await source.end(), PLAIN).encode(), tmp_path / "x.jsonl", random.Random(3)
    lines = raw.splitlines(keepends=True)
    damaged = [b"".join(lines[:n] + lines[n + 1 :]) for n in range(len(lines))]
    damaged += [b"".join([lines[0], lines[2], lines[1], *lines[3:]]), raw + lines[1], raw + raw]
    for at in chance.sample(range(40, len(raw) - 1), 100):
        damaged += [raw[:at], raw[:at] + bytes([raw[at] ^ chance.choice([1, 0x80])]) + raw[at + 1 :]]
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(Altered):
            read_export(path)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not a calltape export"),
        (b'{"log": {}}', "not a calltape export"),
        (b"\x89PNG\xff\xfe", "not a calltape export"),
        (b'{"calltape": "export", "version": 2}', "newer release"),
        (None, "does not exist"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, said):
    if content is not None:
        (tmp_path / "x").write_bytes(content)
    with pytest.raises(SetupError, match=said) as caught:
        read_export(tmp_path / "x")
    assert not isinstance(caught.value, Altered)


@pytest.mark.parametrize(
    "change",
    [{"n": "1"}, {"n": 2**40}, {"n": 0}, {"at": 1e300}, {"direction": LATE}, {"head": {"headers": [1]}}, {"flags": 1}],
)
def test_a_right_digest_does_not_excuse_a_wrong_record(change, read_back):
    first = {"calltape": "export", "version": 1, "session": {"id": "abc", "service": "s", "started": 1}}
    message = {"n": 1, "at": 1, "direction": "none", "kind": "note"}
    assert read_back(signed([first, {"message": message}])).messages[0].n == 1
    with pytest.raises(Altered, match="x:2 is not a valid record") as caught:
        read_back(signed([first, {"message": message | change}]))
    assert LATE not in str(caught.value)


async def test_todays_configuration_applies(source, read_back):
    await source.call("later", data={"locker": "Zebulon"})
    recording = await source.end()
    assert LATE not in (text := export_text(recording, declaring()))
    assert read_back(text).calls[1].arguments == {"who": "[private:guest]"}
    assert "Zebulon" not in export_text(recording, Redactor(KEY, Config(redact=Redact(fields=["who", "locker"]))))
    assert recording.calls[1].arguments == {"who": LATE}


async def test_the_rescan_refuses_what_redaction_missed(source, monkeypatch):
    monkeypatch.setattr(RecordRedactor, "rewrite", lambda self, recordings: False)
    with pytest.raises(Leftover, match=r"Message 3 .*\(guest\)"):
        export_text(await source.end(), declaring())


async def test_import_redacts_seals_and_is_idempotent(source, tape, read_back):
    early = read_back(export_text(await source.recording(), PLAIN))
    assert await importing.add(tape, early, declaring()) == (source.id, True)
    assert await importing.add(tape, early, declaring()) == (source.id, False)
    stored = await reader.load(tape, (await reader.find_session(tape, "trip")).id)
    assert stored.session.origin == "import"
    assert comparable(stored) == comparable(RecordRedactor(declaring()).recording(early))
    assert LATE.encode() not in await stored_bytes(tape)

    later = read_back(export_text(await (await source.call("more")).end(), PLAIN))
    id_, new = await importing.add(tape, later, PLAIN)
    assert (id_ != source.id, new) == (True, True)
    assert await importing.add(tape, later, PLAIN) == (id_, False)
    await prune(tape, Choice(sessions=[source.id, id_]))
    for _ in range(2):
        id_, new = await importing.add(tape, later, PLAIN)
        assert new
        assert (await verify(tape)).problems == []
        await prune(tape, Choice(sessions=[id_]))
    assert (await verify(tape)).problems == []
