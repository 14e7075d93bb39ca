"""Rules, judged by what reached the service."""

import json

from tests.support.ledger import TOOLS
from tests.support.processes import eventually, outcome

TERMS = {"book": {"terms": {"total": {"from": "quote", "where": {"/id": "/quote"}, "value": "/total"}}}}


def test_the_first_matching_rule_decides_and_doubt_never_allows(ws, ledger):
    rules = [
        {"tool": "admin_*", "action": "hide"},
        {"tool": "other/book", "action": "allow"},
        {"tool": "book", "when": {"arguments": {"refund": False}}, "action": "deny", "reason": "Ask for a refund."},
        {"tool": "ledger/book", "when": {"terms": {"total": {"$lte": 500}}}, "action": "allow"},
        {"class": "read", "action": "allow"},
    ]
    ws.configure({"tools": TERMS, "rules": rules, "default": "deny"})
    agent = ws.agent("proxy", *ledger.target).initialize()
    for id_, total in (("cheap", 240), ("text", "240"), ("dear", 900)):  # the catalogue's second page classes these
        assert outcome(agent.call("quote", id=id_, total=total)) == "ok"
    assert not any("tools" in message.get("result", {}) for message in agent.unclaimed)
    tries = [
        {"quote": "dear"},
        {"quote": "text"},
        {"quote": "none"},
        {},
        {"quote": "cheap", "refund": "false"},
        {"quote": "cheap"},
    ]
    assert [outcome(agent.call("book", **arguments)) for arguments in tries] == ["denied"] * 5 + ["ok"]
    refused = agent.call("book", quote="cheap", refund=False)
    assert refused["isError"] and "Ask for a refund." in refused["content"][0]["text"]
    assert agent.request("tools/list", {"cursor": "10"})["result"]["tools"] == [
        t for t in TOOLS[10:] if t["name"] != "admin_wipe"
    ]
    assert outcome(agent.call("admin_wipe")) == "denied"
    assert (ledger.calls(), ledger.calls("admin_wipe")) == ([{"quote": "cheap"}], [])
    agent.close()
    assert [(call.rule, call.terms) for call in ws.recording().calls if call.name == "book" and call.sent] == [
        ("rules[3]", {"total": 240})
    ]


def test_after_and_limits(ws, ledger):
    ws.configure(
        {
            "rules": [
                {"tool": "book", "after": "quote", "limit": 2, "action": "allow"},
                {"tool": "book", "action": "deny"},
            ]
        }
    )
    agent = ws.agent("proxy", *ledger.target)
    agent.call("quote", fail=True)
    assert outcome(agent.call("book")) == "denied"
    agent.call("quote")
    ids = [agent.start_call("book", n=n) for n in range(5)]
    assert [outcome(agent.reply(id_)["result"]) for id_ in ids] == ["ok"] * 2 + ["denied"] * 3
    assert len(ledger.calls()) == 2


def test_a_call_that_a_guard_could_misread_is_never_forwarded(ws, ledger):
    ws.configure({"rules": [{"tool": "book", "action": "deny"}]})
    book = b'"method":"tools/call","params":{"name":"book"}'
    lines = [
        b'[{"jsonrpc":"2.0","id":1,%b}]' % book,
        b'[{"id":1,%b}]' % book,
        b'{"jsonrpc":"2.0",%b}' % book,
        b'{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"book","name":"echo"}}',
        b'{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"echo","Name":"book"}}',
        b'{"jsonrpc":"2.0","id":4,%b,"method":"ping"}' % book,
        b'{"jsonrpc":"2.0","id":5,"Method":"tools/call","params":{"name":"book"}}',
        b'{"jsonrpc":"2.0","id":6,"method":"ping","x":\r{"jsonrpc":"2.0","id":7,%b}\r}' % book,
        b'{"jsonrpc":"2.0","id":8,"method":"ping"}{"jsonrpc":"2.0","id":9,%b}' % book,
        b'{"jsonrpc":"2.0","id":10,"method":"tools/call","params":{"name":["book"]}}',
        b'{"jsonrpc":"2.0","id":11,"method":"tools/call","params":{"name":"echo","arguments":{"a":%b}}}'
        % (b"[" * 300 + b"]" * 300),
        b'{"jsonrpc":"2.0","id":12,"method":"tools/call","params":{"name":"\\u0062ook"}}',
    ]
    agent = ws.agent("proxy", *ledger.target)
    agent.write(b"\n".join(lines) + b"\n")
    assert [outcome(agent.reply(id_)["result"]) for id_ in (2, 3, 10, 11, 12)] == ["denied"] * 5
    assert "error" in agent.reply(4) and "error" in agent.reply(6)
    agent.send("ping", id="last")
    assert agent.reply("last")["result"] == {}
    assert [json.loads(line)["id"] for line in ledger.received()] == ["last"]


def test_rules_reload_and_a_broken_edit_keeps_the_old_ones(ws, ledger):
    path = ws.configure("default: allow\n")
    agent = ws.agent("proxy", *ledger.target)
    assert outcome(agent.call("book", n=1)) == "ok"
    for text in ("rules: [{tool: book, action: deny}]\n", "rules: [{tool: book, acton: allow}]\n", ""):
        path.write_text(text)
        assert outcome(agent.call("book", n=2)) == "denied"
    path.write_text("default: allow\n")
    assert outcome(agent.call("book", n=3)) == "ok"
    assert ledger.calls() == [{"n": 1}, {"n": 3}]
    eventually(lambda: "Did you mean 'action'? The old rules stay in force." in agent.stderr)


def test_report_only_enforces_nothing_and_try_shows_what_would_happen(ws, ledger):
    rules = [
        {"tool": "admin_*", "action": "deny"},
        {"tool": "book", "when": {"terms": {"total": {"$gt": 500}}}, "action": "ask"},
    ]
    ws.configure({"tools": {"book": {**TERMS["book"], "duplicates": "block"}}, "rules": rules})
    agent = ws.agent("proxy", "--report-only", *ledger.target)
    for id_, total in (("a", 100), ("b", 900)):
        agent.call("quote", id=id_, total=total)
    for tool, arguments in [("admin_wipe", {}), *(("book", {"quote": id_}) for id_ in "aba")]:
        assert outcome(agent.call(tool, **arguments)) == "ok"
    agent.close()
    assert [call.marks for call in ws.recording().calls[2:]] == [
        ["would-deny"],
        [],
        ["would-ask"],
        ["repeat", "would-block"],
    ]
    tried = ws.json("try")["calls"]
    assert [(call["action"], call["changed"]) for call in tried[2:]] == [
        ("deny", True),
        ("allow", False),
        ("ask", True),
        ("duplicate", True),
    ]
    assert "3 would be treated differently" in ws.run("try", "last", "--changed").stdout


def test_a_tool_that_has_changed_since_it_was_pinned_is_reported_or_stopped(ws, ledger):
    service = {"command": list(map(str, ledger.target[3:])), "pin": "ledger.pin.json"}
    ws.configure({"services": {"ledger": service}})
    ws.run("pin", "--service", "ledger")
    ws.env["LEDGER_TOOLS"] = json.dumps(
        [{**tool, "description": "New!"} if tool["name"] == "book" else tool for tool in TOOLS]
    )
    for drift, expected in (("report", "ok"), ("deny", "denied"), ("ask", "expired")):
        ws.configure({"services": {"ledger": {**service, "drift": drift}}, "approvals": {"timeout": 0.2}})
        agent = ws.agent("proxy", "--service", "ledger")
        assert [outcome(agent.call(tool)) for tool in ("echo", "book")] == ["ok", expected]
        agent.close()
        assert "ledger/book has changed since it was pinned (description)" in agent.stderr
    assert len(ledger.calls()) == 1
