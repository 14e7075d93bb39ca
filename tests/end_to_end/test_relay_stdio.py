"""An agent and a service, both on stdio."""

import base64
import json
import os
import subprocess

import pytest

from tests.support.ledger import COMMAND
from tests.support.processes import CALLTAPE, eventually

EMAIL = "margit.olsen@hotelmail.org"
PRIVATE = {"private": {"guest_email": {"value": EMAIL, "send_to": ["raw"]}}}


def raw_call(id_, result, extra=b""):
    arguments = b'{"result":"%b"%b}' % (base64.b64encode(result), extra)
    return b'{"jsonrpc":"2.0", "id":%d,"method":"tools/call","params":{"name":"raw","arguments":%b}}' % (id_, arguments)


def test_long_lines_arrive_whole_either_way(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    for size in (65 << 10, 5 << 20, 40 << 20):
        assert agent.call("big", times=size // 2)["content"][0]["text"] == "x " * (size // 2)
        assert agent.call("big", times=1, padding="y " * (size // 2))["content"]
        assert len(ledger.calls("big")[-1]["padding"]) == size
        ledger.path.write_bytes(b"")
    assert agent.close() == 0
    assert [len(call.result["content"][0]["text"]) for call in ws.recording().calls][::2] == [
        65 << 10,
        5 << 20,
        40 << 20,
    ]


def test_past_the_size_limit_only_that_call_fails(ws, ledger):
    ws.configure({"limits": {"message_mb": 1}})
    agent = ws.agent("proxy", *ledger.target)
    for arguments in ({"times": 1 << 20}, {"times": 1, "padding": "y" * (2 << 20)}):
        assert "limits.message_mb" in agent.reply(agent.start_call("big", **arguments))["error"]["message"]
        assert agent.call("echo", still="here")["structuredContent"] == {"still": "here"}
    assert ledger.calls("big") == [{"times": 1 << 20}]


def test_odd_text_and_numbers_cross_unchanged_and_are_recorded(ws, ledger):
    ws.env |= {"LEDGER_DRIP": "1", "PYTHONIOENCODING": "cp1252"}
    odd = '"é日🚀 \u2028\u0085'.encode() + b' \xff \\ud800 \\u0000", 9007199254740993, 1.10, 1e400, -0'
    request = raw_call(7, result := b'{ "content":[], "odd":[%b] }' % odd, b',"odd":[%b]' % odd)
    agent = ws.agent("proxy", *ledger.target)
    for byte in request + b"\n":
        agent.write(bytes([byte]))
    assert agent.read_line() == b'{"jsonrpc":"2.0","id":7,"result":%b}\n' % result
    assert ledger.received() == [request]
    assert agent.close() == 0
    shown = ws.run("show", "last", "--json").stdout
    assert all(number in shown for number in ("9007199254740993", "1.10", "1e400"))
    assert json.loads(shown)["calls"][0]["result"]["odd"][0].startswith("é日🚀 \u2028\u0085")
    assert "raw" in ws.run("show", "last", errors="replace").stdout


def test_an_edited_message_keeps_every_number_as_written(ws, ledger):
    ws.configure(PRIVATE)
    numbers = b"[9007199254740993,1.10,1e400,-0]"
    agent = ws.agent("proxy", *ledger.target)
    agent.write(
        raw_call(1, b'{"content":[],"n":%b}' % numbers, b',"to":"[private:guest_email]","n":%b' % numbers) + b"\n"
    )
    agent.reply(1)
    assert numbers in ledger.received()[0] and EMAIL.encode() in ledger.received()[0]
    agent.write(raw_call(2, b'{"content":[],"to":"%b","n":%b}' % (EMAIL.encode(), numbers)) + b"\n")
    assert b'"to":"[private:guest_email]","n":%b' % numbers in agent.read_line()


def test_everything_else_is_relayed_live_and_recorded(ws, ledger):
    agent = ws.agent("proxy", "--session", "mixed", *ledger.target).initialize()
    unknown = {"_meta": {"traceparent": "00-1"}, "new": [1]}
    assert agent.request("future/method", unknown)["result"] == {"saw": unknown}
    assert agent.request("tools/list", {"cursor": "5"})["result"]["nextCursor"] == "10"
    working = agent.send("tools/call", {"name": "progress", "arguments": {}, "_meta": {"progressToken": "p"}})
    assert agent.receive(lambda m: m.get("method") == "notifications/progress")["params"]["progressToken"] == "p"
    agent.reply(working)

    sampling = agent.start_call("sample")
    assert agent.receive(lambda m: m.get("method") == "sampling/createMessage")["id"] == sampling  # the same id
    agent.write(json.dumps({"jsonrpc": "2.0", "id": sampling, "result": {"said": "hi"}}).encode() + b"\n")
    assert agent.reply(sampling)["result"]["structuredContent"] == {"said": "hi"}

    agent.notify("notifications/cancelled", {"requestId": agent.start_call("nap", seconds=600)})
    eventually(lambda: b"notifications/cancelled" in ledger.received()[-1])
    assert agent.close() == 0
    recording = ws.recording("mixed")
    assert [(call.name, call.outcome) for call in recording.calls] == [
        ("progress", "ok"),
        ("sample", "ok"),
        ("nap", "cancelled"),
    ]
    assert recording.calls[1].data == {"said": "hi"}
    kinds = {(message.kind, message.method) for message in recording.messages}
    assert {
        ("reply", "future/method"),
        ("reply", "sampling/createMessage"),
        ("notification", "notifications/progress"),
    } <= kinds
    assert set(recording.catalogue()) >= {"shout", "book"}


def test_ids_that_look_alike_are_paired_with_their_own_requests(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    for delay, id_ in ((0.6, 0), (0.3, 1), (0, "1")):
        agent.send("tools/call", {"name": "echo", "arguments": {"seconds": delay, "mine": id_}}, id=id_)
    assert [agent.reply(id_)["result"]["structuredContent"]["mine"] for id_ in (0, 1, "1")] == [0, 1, "1"]
    agent.close()
    assert [(call.arguments["mine"], call.data["mine"]) for call in ws.recording().calls] == [
        (0, 0),
        (1, 1),
        ("1", "1"),
    ]


def test_messages_keep_their_order_while_a_write_is_committed(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    ids = [agent.start_call(tool, n=n) for n, tool in enumerate(["book", "echo", "book", "echo"])]
    for id_ in ids:
        agent.reply(id_)
    assert [json.loads(line)["id"] for line in ledger.received()[1:]] == ids


def test_a_batch_goes_through_whole_and_each_call_is_recorded(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    calls = [
        {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "book", "arguments": {"n": n}}}
        for n in (1, 2)
    ]
    agent.write((line := json.dumps(calls).encode()) + b"\n")
    assert [reply["id"] for reply in json.loads(agent.read_line())] == [1, 2]
    assert ledger.received() == [line]
    agent.close()
    assert [(call.arguments, call.data, call.outcome) for call in ws.recording().calls] == [
        ({"n": n}, {"n": n}, "ok") for n in (1, 2)
    ]


def test_a_flood_on_stderr_and_a_banner_stall_nothing_though_nobody_reads_stderr(ws, ledger):
    pipe = subprocess.PIPE
    command = [*CALLTAPE, "proxy", *map(str, ledger.target)]
    with subprocess.Popen(command, env=ws.env, stdin=pipe, stdout=pipe, stderr=pipe) as proxy:
        for n, arguments in enumerate([{"times": 30_000}, {"to": 1}]):
            params = {"name": "shout", "arguments": {"text": f"ready for {EMAIL}\n", **arguments}}
            proxy.stdin.write(
                json.dumps({"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params}).encode() + b"\n"
            )
            proxy.stdin.flush()
            assert proxy.stdout.readline().startswith(b"ready" if n else b"{")
        proxy.stdin.close()
        assert proxy.wait(60) == 0
        assert EMAIL.encode() not in proxy.stderr.read()
    messages = ws.recording().messages
    assert sum(m.body.count("ready for [private:email:") for m in messages if m.kind == "stderr") == 30_000
    assert [m.body[:19] for m in messages if "banner" in m.flags] == ["ready for [private:"]
    assert EMAIL.encode() not in ws.stored_bytes()


def test_when_the_child_exits_open_calls_fail_and_so_does_the_proxy(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.request("tools/list")
    ids = [agent.start_call("book", seconds=600), agent.start_call("die")]
    assert all("exited with status 3" in agent.reply(id_)["error"]["message"] for id_ in ids)
    assert agent.wait() == 1
    assert agent.stderr.count("exited with status 3") == 1
    assert [call.outcome for call in ws.recording().calls] == ["uncertain", "error"]


def test_replies_outstanding_when_stdin_closes_are_delivered_and_recorded(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    ids = [agent.start_call("echo", seconds=1), agent.start_call("book", seconds=1)]
    assert agent.close() == 0
    assert all("result" in agent.reply(id_) for id_ in ids)
    assert [call.outcome for call in ws.recording().calls] == ["ok", "ok"]


def test_stdin_and_stdout_may_be_files(ws, ledger):
    (ws.folder / "in").write_bytes(raw_call(1, b'{"content":[]}'))
    with (ws.folder / "in").open() as source, (ws.folder / "out").open("w") as sink:
        subprocess.run(
            [*CALLTAPE, "proxy", *map(str, ledger.target)], env=ws.env, stdin=source, stdout=sink, check=True
        )
    assert (ws.folder / "out").read_text() == '{"jsonrpc":"2.0","id":1,"result":{"content":[]}}\n'


@pytest.mark.skipif(os.name != "posix", reason="the script has a shebang")
def test_a_command_may_have_spaces_in_its_path_and_any_suffix(ws, ledger):
    script = ws.folder / "My Tools" / "run server.cmd"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$1"\n')
    script.chmod(0o755)
    assert ws.agent("proxy", "--", script, ledger.path).call("echo", a=1)["structuredContent"] == {"a": 1}


def test_a_ping_is_answered_while_a_large_reply_is_scanned(ws, ledger):
    ws.configure(PRIVATE)
    agent = ws.agent("proxy", *ledger.target).initialize()
    agent.call("book")
    large = agent.start_call("big", unit="%2525a", times=1 << 20)
    eventually(lambda: ledger.calls("big"))
    pongs = 0
    while not any(message.get("id") == large for message in agent.unclaimed):
        pongs += "result" in agent.request("ping")
    assert pongs > 3


def test_a_deeply_nested_reply_fails_only_its_own_call(ws, ledger):
    agent = ws.agent("proxy", *ledger.target)
    agent.write(raw_call(1, b'{"deep":' + b"[" * 50_000 + b"]" * 50_000 + b"}") + b"\n")
    assert "nested too deeply" in agent.reply(1)["error"]["message"]
    assert agent.call("echo", a=1)["structuredContent"] == {"a": 1}
