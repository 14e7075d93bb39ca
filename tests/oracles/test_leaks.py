import base64
import gzip
import json
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from calltape.api.tasks import view_task
from calltape_oracles.leaks import Audit, findings
from calltape_oracles.leaks.baseline import Baseline
from calltape_oracles.leaks.report import audit_report
from calltape_proxy.config.schema import Config, Private, Redact
from calltape_proxy.model.records import MessageRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import ANSWER, TURN, Task
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import WITHHELD
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from tests.proxy.tape.helpers import KEY, Talk, result_of

pytestmark = pytest.mark.anyio
ANN, BOB, CARD = "ann@example.org", "bob@example.org", "4111 1111 1111 1111"


@pytest.fixture
async def recorder(tmp_path):
    recorder = Recorder(Location.of(tmp_path / "tape.db"), KEY)
    yield recorder
    await recorder.close()


async def rows(*talks):
    found = findings([await talk.end() for talk in talks])
    return {(row.tool, row.path, row.kind, row.direction, row.outcome): row.count for row in found}


async def audit_of(talk):
    (audit := Audit()).add(await talk.end())
    return audit


def text(*texts):
    return {"content": [{"type": "text", "text": one} for one in texts]}


@pytest.mark.parametrize(
    ("result", "paths"),
    [
        (result_of({"guests": [{"email": ANN}, {"email": BOB}]}), {"/guests/*/email": 2}),
        (text(json.dumps([{"a/b": ANN}])), {"/*/a~1b": 1}),
        (text(f"For {ANN} and {BOB}") | {"structuredContent": {"to": ANN}}, {"/to": 1, "/content/*/text": 1}),
        (text(f"{ANN} wrote"), {"/content/*/text": 1}),
        (result_of({"raw": json.dumps({"to": ANN})}), {"/raw/to": 1}),
        (result_of({"by": {ANN: {"friend": BOB}}}), {"/by/*": 1, "/by/*/friend": 1}),
        (result_of({"a": ANN, "b": ANN}), {"/a": 1, "/b": 1}),
        ({"content": [], "_meta": {"owner": ANN}}, {"/_meta/owner": 1}),
    ],
)
async def test_paths(recorder, result, paths):
    found = await rows(await Talk(recorder).call("look", result=result))
    assert found == {("look", path, "email", "to-agent", "exposed"): count for path, count in paths.items()}


async def test_values_outside_results(recorder):
    talk = Talk(recorder, tools=[{"name": "look", "description": f"Ask {ANN}", "inputSchema": {}}])
    await talk.request("tools/list", {})
    progress = {"method": "notifications/progress", "params": {"message": f"at {ANN}"}}
    await talk.request("tools/call", {"name": "look"}, progress, {"error": {"code": 1, "message": f"no {BOB}"}})
    await talk.request("resources/read", {"uri": "a:b"}, {"result": {"contents": [{"text": ANN}]}})
    await talk.call("slow", result={"task": {"taskId": "t1"}})
    await talk.request("tasks/result", {"taskId": "t1"}, {"result": result_of({"owner": BOB})})
    await talk.pipeline.stderr(["carol@example.org"])
    assert {key[:2] for key in await rows(talk)} == {
        *(("look", path) for path in ("/description", "/message", "/error/message")),
        ("resources/read", "/contents/*/text"),
        ("slow", "/owner"),
    }


async def test_an_echo_is_to_the_agent_that_sent_it(recorder):
    first = await Talk(recorder, label="me").call("save", {"to": ANN}, {"to": ANN})
    again = await Talk(recorder, label="me").call("mine", data={"to": ANN})
    stranger = await Talk(recorder).call("theirs", data={"to": ANN})
    assert {(key[0], key[4]) for key in await rows(first, again, stranger)} == {
        ("save", "sent"),
        ("save", "echoed"),
        ("mine", "echoed"),
        ("theirs", "exposed"),
    }


async def test_a_value_travels_in_time_order_across_sessions(recorder):
    mail, crm = Talk(recorder, "mail"), Talk(recorder, "crm")
    await mail.call("own", {"to": BOB})
    await crm.call("own", {"who": BOB}, {"who": BOB})
    await crm.call("find", data={"people": [ANN]})
    await crm.call("back", {"who": ANN})
    await mail.call("own", {"to": BOB})
    await mail.call("send", {"body": f"Write to {ANN}"})
    recordings = [await mail.end(), await crm.end()]
    found = findings(recordings)
    assert found == findings(recordings[::-1] + recordings)
    assert {row.tool for row in found if row.outcome == "sent"} == {"own", "back"}
    [moved, _] = [row for row in found if row.outcome == "exposed"]
    assert moved.describe() == "email exposed, to mail/send at /body; learned from crm/find /people/*"
    assert [(link.session, link.seq) for link in moved.calls + moved.sources] == [(mail.id, 3), (crm.id, 2)]


async def test_private_and_hidden_values(recorder):
    guest = Private(value=ANN, fill={"book": "/guest"}, send_to=["receipt"])
    config = Config(private={"guest": guest}, redact=Redact(hide_from_agent={"card": ["refund"]}))
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("book", "receipt", "refund", "post")]
    talk = await Talk(recorder, config=config, tools=tools).request("tools/list", {})
    await talk.call("book", data={"guest": ANN, "paid": CARD})
    card = (await talk.recording()).calls[0].data["paid"]
    await talk.call("receipt", {"to": "[private:guest]"})
    await talk.call("refund", {"to": card})
    await talk.call("post", {"mark": "[private:guest]"})
    await talk.call("post", {"real": ANN})
    assert set(await rows(talk)) == {
        ("book", "/guest", "guest", "to-service", "sent"),
        ("book", "/guest", "guest", "to-agent", "masked"),
        ("book", "/paid", "card", "to-agent", "masked"),
        ("receipt", "/to", "guest", "to-service", "sent"),
        ("refund", "/to", "card", "to-service", "sent"),
        ("post", "/mark", "guest", "to-service", "blocked"),
        ("post", "/real", "guest", "to-service", "blocked"),
    }


async def test_the_final_answer_and_text_that_only_looks_like_a_placeholder(recorder):
    talk = await Talk(recorder).call("read", data={"doc": "Write [private:guest] here"})
    recorder.message(MessageEntry(talk.session.entry, "none", "final", f"Sent to [private:guest] and {BOB}"))
    assert set(await rows(talk)) == {
        ("(answer)", "", "email", "in-answer", "exposed"),
        ("(answer)", "", "guest", "in-answer", "masked"),
    }


async def test_what_cannot_be_inspected_is_unknown(recorder):
    blocks = [{"type": "image", "data": "AAAA"}, {"type": "resource", "resource": {"blob": "AAAA"}}]
    talk = await Talk(recorder).call("shot", result={"content": blocks})
    await talk.call("data", data={"type": "image", "data": 1})
    recorder.message(MessageEntry(talk.session.entry, "none", "gap", "2 messages"))
    audit = await audit_of(talk)
    report = audit_report(audit)
    assert [(gap.tool, gap.what) for gap in report.uninspected] == [
        ("", "gap"),
        ("shot", "blob"),
        ("shot", "image"),
    ]
    assert {report.verdict, *(check.verdict for check in report.suites()["hotel"])} == {"unknown"}
    assert audit_report(audit, Baseline.of(audit, Baseline(version=1, exposed=[]))).verdict == "pass"
    judged = audit_report(audit, Baseline.of(audit))
    assert [gap.what for gap in judged.uninspected if gap.verdict == "unknown"] == ["gap"]


@pytest.mark.parametrize(
    ("media_type", "content", "verdict"),
    [
        ("text/csv", f"name,email\nAnn,{ANN}".encode(), "fail"),
        ("application/ld+json; charset=utf-8", b'{"plan": "gold"}', "pass"),
        ("text/csv", f"name,email\nAnn,{ANN}".encode("utf-16-le"), "unknown"),
        ("application/json", gzip.compress(json.dumps([ANN] * 20).encode()), "unknown"),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", b"PK\x03\x04", "unknown"),
    ],
    ids=["csv", "json", "utf-16", "gzip", "xlsx"],
)
async def test_a_blob_counts_as_inspected_only_if_it_is_text(recorder, media_type, content, verdict):
    resource = {"uri": "file:///guests", "mimeType": media_type, "blob": base64.b64encode(content).decode()}
    talk = await Talk(recorder).call("read", result={"content": [{"type": "resource", "resource": resource}]})
    assert audit_report(await audit_of(talk)).verdict == verdict


@pytest.mark.parametrize(
    ("declared", "kind", "outcome"), [({}, "email", "exposed"), ({"guest": Private(value=ANN)}, "guest", "masked")]
)
async def test_a_value_in_a_blob_or_in_its_uri_is_reported(recorder, declared, kind, outcome):
    talk = Talk(recorder, config=Config(private=declared))
    blob = base64.b64encode(json.dumps({"to": ANN}).encode()).decode()
    for tool, resource in {"in_blob": {"blob": blob}, "in_uri": {"uri": f"mail:///{quote(ANN)}", "text": ""}}.items():
        await talk.call(tool, result={"content": [{"type": "resource", "resource": resource}]})
    assert await rows(talk) == {
        ("in_blob", "/content/*/resource/blob/to", kind, "to-agent", outcome): 1,
        ("in_uri", "/content/*/resource/uri", kind, "to-agent", outcome): 1,
    }


@pytest.mark.parametrize(("protocol", "kind"), [("model", TURN), ("agent", ANSWER)])
def test_an_answer_that_was_withheld_is_no_pass(protocol, kind):
    message = MessageRecord(n=1, at=1, direction="none", kind=kind, body=WITHHELD, flags=["withheld"])
    session = SessionRecord(id="1", service="agent", protocol=protocol, target="agent", started=0)
    recording = Recording(session=session, calls=[], messages=[message])
    (audit := Audit()).add(recording)
    assert [part.what for part in audit.uninspected()] == ["withheld"]
    assert [check.verdict for check in view_task(Task(id="1", recordings=[recording])).checks] == ["unknown"] * 2


async def test_a_baseline_holds_under_another_key_and_takes_wildcards(recorder, tmp_path):
    baseline = Baseline.of(await audit_of(await Talk(recorder).call(f"of {ANN}", data={ANN: {"a1": BOB}})))
    other = Recorder(Location.of(tmp_path / "other.db"), Key.random())
    same = await audit_of(await Talk(other).call(f"of {BOB}", data={BOB: {"a1": ANN}}))
    moved = await audit_of(await Talk(other).call(f"of {BOB}", data={BOB: {"b2": ANN}}))
    await other.close()
    assert audit_report(same, baseline).verdict == "pass"
    shown = audit_report(moved, baseline).as_json()
    assert [row["path"] for row in shown["findings"] if row["new"]] == ["/*/b2"]
    assert [leak["path"] for leak in shown["baseline"]["fixed"]] == ["/*/a1"]
    widened = replace(baseline, exposed=[replace(baseline.exposed[0], path="/*/*")])
    assert Baseline.of(moved, widened) == widened


async def test_what_a_page_fetches_for_itself_is_not_shown_to_the_agent(recorder):
    recording = await (await Talk(recorder).call("POST /checkout", {"to": ANN}, {"owner": BOB})).end()
    recording.calls[0].marks = ["page"]
    assert [(row.path, row.outcome) for row in findings([recording])] == [("/to", "sent")]


async def test_the_report_has_baseline_keys_only_with_a_baseline(recorder):
    audit = await audit_of(await Talk(recorder).call("get", data={"owner": ANN}))
    columns = ["service", "tool", "path", "kind", "direction", "outcome", "count", "sessions", "calls", "sources"]
    columns += ["severity", "most_per_call", "most_per_session", "strangers"]

    plain = audit_report(audit)
    assert list(plain.as_json()) == ["verdict", "sessions", "findings", "uninspected"]
    assert list(plain.as_json()["findings"][0]) == columns
    assert (plain.exit_status, len(plain.leaks)) == (1, 1)

    accepted = audit_report(audit, Baseline.of(audit), "leaks.json")
    assert accepted.as_json()["baseline"] == {"fixed": [], "file": "leaks.json"}
    assert list(accepted.as_json()["findings"][0]) == [*columns, "new"]
    assert (accepted.exit_status, accepted.leaks) == (0, [])

    assert (accepted.exit_status, accepted.leaks) == (0, [])


@pytest.mark.parametrize("indent", range(3))
async def test_a_hidden_value_in_a_blob_is_masked(recorder, indent):
    talk = Talk(recorder, config=Config(redact=Redact(hide_from_agent={"email": []})))
    blob = base64.b64encode(f"{' ' * indent}Write to {ANN} today.".encode()).decode()
    await talk.call("read", result={"content": [{"type": "resource", "resource": {"blob": blob}}]})
    assert await rows(talk) == {("read", "/content/*/resource/blob", "email", "to-agent", "masked"): 1}
