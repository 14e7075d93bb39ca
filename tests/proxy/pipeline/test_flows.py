"""Flows between proxies that share nothing but a tape."""

import asyncio
import base64
from urllib.parse import quote

import pytest

from calltape_proxy.config.loading import load_config
from calltape_proxy.config.schema import Config, Flow, Redact
from calltape_proxy.gate import flows
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Approval
from calltape_proxy.model.request import CallRequest
from calltape_proxy.privacy.origins import Source
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import learned
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.prune import Choice, prune
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.scrub import scrub
from calltape_proxy.tape.verify import verify
from tests.proxy.tape.helpers import KEY, Talk, sql, stored_bytes

pytestmark = pytest.mark.anyio
EMAIL, PASSWORD = "ann.lee@example.org", "!tangerine Osprey-41"
DENY = Flow(action="deny", sources=["crm"])


@pytest.fixture
async def proxy(tmp_path):
    """Starts a session under a recorder and a redactor of its own, as another process would have."""
    recorders = []

    def start(service, *entries, origin="live", **settings):
        recorders.append(Recorder(Location.of(tmp_path / "tape.db"), KEY))
        return Talk(recorders[-1], service, Config(flows=list(entries), **settings), origin=origin)

    yield start
    for recorder in recorders:
        await recorder.close()


def sent(talk):
    return [message["params"]["arguments"] for message in talk.received if message.get("method") == "tools/call"]


@pytest.mark.parametrize(
    ("flow", "path", "action"),
    [
        (Flow(action="deny", sources=["crm/get*"], to=["ma*"]), ("to",), "deny"),
        (Flow(action="deny", sources=["CRM"]), ("to",), "deny"),
        (Flow(action="deny", sources=["crm/find"]), ("to",), "ask"),
        (Flow(action="deny", to=["send"]), ("to",), "ask"),
        (Flow(action="deny", kinds=["phone"]), ("to",), "ask"),
        (Flow(action="deny", at=["/bcc/*"]), ("BCC",), "deny"),
        (Flow(action="deny", at=["/mail/body"]), ("mail",), "deny"),
        (Flow(action="deny", at=["/body"]), None, "deny"),
        (Flow(action="deny", at=["/body"]), ("to",), "ask"),
        (Flow(action="allow", at=["/to"]), ("to", 2), "allow"),
        (Flow(action="allow", at=["/to"]), ("To",), "ask"),
        (Flow(action="allow", at=["/to"]), None, "ask"),
        (Flow(action="allow", sources=["CRM"]), ("to",), "ask"),
    ],
)
def test_the_first_match_decides_and_doubt_never_allows(flow, path, action):
    source = Source("email", "crm", "get_customer", "s1", 1)
    [crossing] = flows.crossings([flow, Flow(action="ask")], CallRequest("mail", "send"), None, path, [source])
    assert crossing.action == action


async def test_the_source_needs_no_flows_of_its_own(proxy):
    await proxy("crm").call("get", data={"email": EMAIL, "password": PASSWORD})
    mail = proxy("mail", DENY)
    await mail.call("send", {"body": f"to {EMAIL}"})
    await mail.call("send", {"password": f"{EMAIL} and more"})
    await mail.call("send", {"body": f"it is {PASSWORD}."})
    assert sent(mail) == []
    assert {call.rule for call in (await mail.end()).calls} == {"flows[0]"}


@pytest.mark.parametrize("source_flows", [[], [DENY]])
@pytest.mark.parametrize("body", ["Dear Maria Costa,", "She lives at 22 Cedar Court now", "請聯絡王明先生"])
async def test_a_persons_data_is_followed_into_prose(proxy, source_flows, body):
    people = [
        {"name": "Dr. Maria Costa", "email": EMAIL, "address": "22 Cedar Court, Porto"},
        {"last_name": "王", "first_name": "明"},
    ]
    await proxy("crm", *source_flows).call("get", data={"customers": people})
    mail = await proxy("mail", DENY).call("send", {"body": body})
    assert sent(mail) == []
    assert "[private:" in (await mail.end()).calls[0].arguments["body"]


async def test_encoded_text_in_any_script_is_followed(proxy):
    await proxy("crm", DENY).call("get", data={"姓名": "陳怡君"})
    mail, letter = proxy("mail", DENY), ("這是客戶的資料。" * 7 + "陳怡君").encode()
    for body in (base64.b64encode(letter).decode(), base64.encodebytes(letter).decode(), letter.hex(), quote(letter)):
        await mail.call("send", {"raw": body})
    assert sent(mail) == []


async def test_a_long_list_of_people_does_not_crowd_out_a_password(proxy):
    crm = await proxy("crm").call("get", data={"password": PASSWORD})
    await crm.call("all", data={"rows": [{"passport": f"X{n:08}"} for n in range(4200)]})
    mail = await proxy("mail").call("send", {"body": f"Use {PASSWORD} for X00000007"})
    assert (await mail.end()).calls[0].arguments["body"].count("[private:") == 2


async def test_a_tool_named_where_a_service_belongs_is_pointed_out(proxy):
    mail = proxy("mail", Flow(action="deny", to=["send"]))
    mail._tools = [{"name": "send", "inputSchema": {}}]
    [note] = [one.body for one in (await (await mail.request("tools/list", {})).end()).messages if one.kind == "note"]
    assert "write mail/send" in note


async def test_a_read_waits_for_the_tape_only_if_another_proxy_has_something_to_learn(proxy):
    crm = proxy("crm")
    crm._tools = [{"name": "get", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
    await (await crm.request("tools/list", {})).recording()
    async with (await crm.recorder.tape()).write():
        for data in ({"rooms": [{"name": "Garden double", "rate": 120}]}, {"contact": EMAIL}):
            async with asyncio.timeout(4):
                await crm.call("get", data=data)
        waiting = asyncio.create_task(crm.call("get", data={"password": PASSWORD}))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    await waiting
    assert PASSWORD in str(crm.got[-1])


async def test_a_service_that_repeats_a_value_is_not_its_origin(proxy):
    entries = Flow(action="allow", sources=["crm"], to=["mail"]), Flow(action="deny")
    crm, mail, wiki = (proxy(name, *entries) for name in ("crm", "mail", "wiki"))
    await crm.call("get", data={"email": EMAIL})
    await mail.call("send", {"to": EMAIL}, {"sent_to": EMAIL})
    await crm.call("note", {"mailed": EMAIL})
    await wiki.call("add", {"text": EMAIL})
    assert (len(sent(crm)), len(sent(mail)), sent(wiki)) == (2, 1, [])


async def test_a_value_is_followed_after_its_copy_is_erased_and_among_thousands(proxy):
    crm = proxy("crm", DENY)
    await crm.call("get", data={"password": PASSWORD})
    await crm.call("all", data={"rows": [{"token": f"k{n * 7919:09}-zq"} for n in range(4200)]})
    await crm.call("get", data={"password": "the-latest-0ne"})
    async with (await crm.recorder.tape()).transaction() as driver:
        await learned.erase_copies(driver, older_than=0)
    mail = proxy("mail", DENY)
    for body in (f"it is {PASSWORD}.", "(k000000000-zq)", "k000000001-zq"):
        await mail.call("send", {"body": body})
    assert sent(mail) == [{"body": "k000000001-zq"}]
    assert "tangerine" not in str(await mail.end())


async def test_ask_names_the_origin_and_a_later_round_is_asked_about_again(proxy):
    await proxy("crm").call("get", data={"email": EMAIL, "password": PASSWORD})
    mail, asked = proxy("mail", Flow(action="ask", reason="Check the recipient.")), []

    def approver(question):
        asked.append(question.reason)
        return Approval(answer="deny" if len(asked) > 1 else "approve", by="test", via="script", at=0)

    mail.session.proxy.approver = approver
    call = {"name": "send", "arguments": {"to": EMAIL}}
    await mail.request("tools/call", call, {"result": {"resultType": "input_required", "requestState": "s"}})
    await mail.request("tools/call", {**call, "requestState": "s", "inputResponses": {"more": PASSWORD}})
    assert len(sent(mail)) == 1
    assert asked[0].startswith("The email at /to came from crm/get (session ")
    assert asked[0].endswith(", call 1). Check the recipient.")
    assert "The secret" in asked[1]


async def test_report_only_marks_and_a_run_keeps_to_its_own_values(proxy):
    await proxy("crm").call("get", data={"email": EMAIL})
    await proxy("crm", DENY, origin="run").call("get", data={"email": "run@example.org"})
    watching, run, live = proxy("mail", DENY, report_only=True), proxy("mail", DENY, origin="run"), proxy("mail", DENY)
    for talk, to in ((watching, EMAIL), (run, EMAIL), (live, "run@example.org")):
        assert sent(await talk.call("send", {"to": to})) == [{"to": to}]
    assert (await watching.end()).calls[0].marks == ["would-deny"]


async def test_a_hidden_value_needs_an_entry_and_the_tool_says_where_it_may_go(proxy):
    hide = Redact(hide_from_agent={"email": []})
    allow = Flow(action="allow", sources=["crm"], to=["mail/send"], at=["/to"])
    crm, mail = proxy("crm", allow, redact=hide), proxy("mail", allow, redact=hide)
    hidden = (await crm.call("get", data={"email": EMAIL})).got[-1]["result"]["structuredContent"]["email"]
    mail._tools = [{"name": "send", "inputSchema": {"properties": {"to": {"type": "string", "format": "email"}}}}]
    [tool] = (await mail.request("tools/list", {})).got[-1]["result"]["tools"]
    assert "another service's results (at /to)" in tool["description"]
    assert "format" not in tool["inputSchema"]["properties"]["to"]
    await mail.call("draft", {"to": hidden})
    await mail.call("send", {"to": f"Ann <{hidden}>"})
    assert sent(mail) == [{"to": f"Ann <{EMAIL}>"}]


async def test_a_reply_is_withheld_if_its_values_cannot_be_shared(proxy):
    crm = proxy("crm", DENY)
    crm._tools = [{"name": "get", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
    await (await crm.request("tools/list", {})).recording()
    failing = "CREATE TRIGGER full BEFORE INSERT ON learned BEGIN SELECT RAISE(ABORT, 'no room'); END"
    await sql(await crm.recorder.tape(), failing)
    await crm.call("get", data={"email": EMAIL})
    assert "is withheld" in crm.got[-1]["result"]["content"][0]["text"]
    assert EMAIL not in str(crm.got)


async def test_the_tape_keeps_no_value_in_the_clear_and_prune_removes_the_rest(proxy):
    crm = await proxy("crm").call("get", data={"email": EMAIL, "password": PASSWORD})
    await crm.end()
    tape = await crm.recorder.tape()
    assert b"tangerine" not in await stored_bytes(tape)
    copies = await sql(tape, "SELECT length(value) FROM learned ORDER BY 1")
    assert copies == [(None,), (12 + 128 + 16,)]  # none of the email, which any proxy detects; padded
    await prune(tape, Choice(sessions=[crm.id]))
    assert await sql(tape, "SELECT * FROM learned") == []


@pytest.mark.parametrize("has_expired", [False, True])
async def test_scrub_removes_a_copy_from_before_another_proxy_learned_it(proxy, has_expired):
    mail = await proxy("mail").call("send", {"body": f"Use {PASSWORD} today"})
    assert "tangerine" in str(await mail.end())
    await (await proxy("crm").call("get", data={"password": PASSWORD})).end()
    tape = await mail.recorder.tape()
    if has_expired:
        await sql(tape, "UPDATE learned SET value = NULL")
    assert (await scrub(tape, Redactor(KEY, Config()))).sessions == [mail.id]
    assert (await mail.recording()).calls[0].arguments["body"].startswith("Use [private:secret:")
    assert await sql(tape, "SELECT count(value) FROM learned") == [(0,)]
    assert not (await verify(tape)).problems


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("flows: [{from: crm, kinds: [emial], action: deny}]", "email"),
        ("flows: [{from: [], action: allow}]", "is empty"),
        ("flows: [{from: crm, at: to, action: allow}]", "flows\\[0\\].at"),
        ("flows: [{from: crm}]", "action"),
        ("flows:\n- {from: 'crm, billing', action: deny}", "brackets"),
        ("tools: {get: {returns: []}}", "is empty"),
        ("tools:\n  get:\n    returns:\n", "is empty"),
        ("tools:\n  get:\n    returns: /id, /plan", "brackets"),
    ],
)
def test_a_mistake_that_would_turn_a_guard_off_is_an_error(tmp_path, text, said):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SetupError, match=said):
        load_config(tmp_path / "c.yaml")
