"""`calltape record`, run as a user runs it, on programs that know nothing of it."""

import json
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import calltape
from calltape_proxy.tape.tasks import list_tasks
from tests.record.helpers import WITHOUT_GC, calls, last_task
from tests.support import packages
from tests.support.certificates import certificate
from tests.support.ledger import COMMAND, Ledger
from tests.support.processes import CALLTAPE, PATIENCE, Process, eventually, free_port, require_program
from tests.support.providers import TOKENS_IN, TOKENS_OUT, Provider
from tests.support.web import rpc_call, streamable

PROGRAMS = Path(__file__).parent / "programs"
SIGNALLED = [*CALLTAPE, "record", "--", sys.executable, "-S", PROGRAMS / "signalled.py"]
# An agent that starts the server in its arguments, and makes one call.
ONE_CALL = [
    sys.executable,
    "-Sc",
    "import subprocess as s, sys; p = s.Popen(sys.argv[2:], stdin=s.PIPE, stdout=s.PIPE, bufsize=0); "
    "p.stdin.write(sys.argv[1].encode() + b'\\n'); p.stdout.readline(); p.stdin.close(); p.wait()",
    json.dumps(rpc_call("book", room=1)),
]
KEY = "dummy-0123456789-key"


def test_the_environment_streams_and_status(home):
    home.env |= {"NO_PROXY": "localhost", "OPENAI_BASE_URL": "http://127.0.0.1:9/custom/v1", "OTHER": "kept"}
    script = "import os, sys, json; print(json.dumps(dict(os.environ))); sys.stderr.write(input()); sys.exit(3)"
    done = home.run("record", "--task", "job", "--keep-inputs", "--", sys.executable, "-c", script, status=3, input="x")
    seen = json.loads(done.stdout)
    proxy = seen["HTTP_PROXY"]
    assert done.stderr == "x"
    assert [seen[name] for name in ("HTTPS_PROXY", "http_proxy", "https_proxy")] == [proxy] * 3
    assert (seen["NO_PROXY"], seen["no_proxy"], seen["OTHER"], seen["CALLTAPE_KEEP_INPUTS"]) == ("", "", "kept", "1")
    assert seen["OPENAI_BASE_URL"] == f"{proxy}/openai/custom/v1"
    assert (seen["ANTHROPIC_BASE_URL"], seen["GOOGLE_GEMINI_BASE_URL"]) == (f"{proxy}/anthropic", f"{proxy}/gemini")
    [bundle] = {seen[name] for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")}
    assert Path(bundle).read_text().count("BEGIN CERTIFICATE") > 1
    task = last_task(home)
    assert (task.id, task.record.label) == (seen["CALLTAPE_TASK"], "job")


def test_a_command_that_cannot_be_started_leaves_no_task(home):
    workspace = calltape.Workspace(home.tape)
    for command, cause in [([], "after --"), (["no-such-agent --key=1"], "'no-such-agent': no such"), ("ls", "list")]:
        with pytest.raises(calltape.SetupError, match=cause):
            workspace.record(command)
    assert not home.tape.exists()


@pytest.mark.parametrize("is_slow", [False, True])
def test_without_a_terminal_each_signal_arrives_once(home, is_slow):
    record = Process(SIGNALLED, env=home.env, start_new_session=True)
    try:
        assert record.read_line().startswith(b"ready False")
        if is_slow:  # so that it finds both signals waiting
            record.popen.send_signal(signal.SIGSTOP)
            eventually(lambda: psutil.Process(record.popen.pid).status() == psutil.STATUS_STOPPED)
        os.killpg(record.popen.pid, signal.SIGINT)
        assert record.read_line() == b"got SIGINT\n"
        record.popen.send_signal(signal.SIGHUP)
        record.popen.send_signal(signal.SIGCONT)
        assert record.read_line() == b"got SIGHUP\n"
    finally:
        status = record.stop()
    assert (status, record.read_line(), record.stderr) == (-signal.SIGTERM, b"", "")
    assert last_task(home).recordings[0].session.ended


def test_the_agent_does_not_outlive_a_killed_recorder(home):
    record = Process(SIGNALLED, env=home.env, start_new_session=True)
    agent = psutil.Process(int(record.read_line().split()[-1]))
    record.popen.kill()
    assert record.wait() == -signal.SIGKILL
    assert record.read_line() == b""  # the agent held the other end too
    eventually(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)


def test_on_a_terminal_the_agent_has_it_with_control_c_and_job_control(home):
    keyboard, terminal = os.openpty()
    on_terminal = [sys.executable, "-S", "-c", "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"]
    script = f'{shlex.join(map(str, SIGNALLED))}; echo "suspended"; fg >/dev/null'
    shell = subprocess.Popen([*on_terminal, require_program("bash"), "-mc", script], env=home.env, stdin=terminal)
    screen = b""

    def wait_for(text, count=1):
        nonlocal screen
        while screen.count(text) < count:
            assert select.select([keyboard], [], [], PATIENCE)[0], screen
            screen += os.read(keyboard, 1000)

    try:
        wait_for(b"\n")
        assert screen.startswith(b"ready True True")
        agent = psutil.Process(int(screen.split()[-1]))
        helpers = set(agent.parent().children())
        os.write(keyboard, b"\x03")
        wait_for(b"got SIGINT")
        # Two signals that are pending at once arrive as one. `record` starts a new helper once it has had the first.
        eventually(lambda: set(agent.parent().children()) - helpers)
        agent.parent().send_signal(signal.SIGINT)
        wait_for(b"got SIGINT", 2)
        agent.suspend()  # as a full-screen program does to itself
        wait_for(b"suspended")
        os.write(keyboard, b"typed\n")
        wait_for(b"calltape show task:")
        assert (shell.wait(PATIENCE), screen.count(b"got SIGINT"), b"read typed" in screen) == (7, 2, True)
    finally:
        shell.kill()
        os.close(keyboard)
        os.close(terminal)


def test_the_providers_own_sdks_and_a_framework(home, web, monkeypatch, capfd):
    def script(body):
        if body.get("model") != "agent":
            return "Hello there."
        return "Room 12 is booked." if body["messages"][-1]["role"] == "tool" else ("book", {"room": 12})

    authority = certificate(home.folder / "private.pem")
    provider, service = web(script, Provider, tls=authority), web(tls=authority)
    home.env |= dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)
    home.env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], provider.url)
    home.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "REQUESTS_CA_BUNDLE": str(authority)}
    for name, value in home.env.items():
        monkeypatch.setenv(name, value)
    assert calltape.Workspace().record([*WITHOUT_GC, PROGRAMS / "sdk_agent.py", service.url]).status == 0
    assert capfd.readouterr().out.splitlines() == ["Hello there."] * 4 + ["Room 12 is booked."]
    assert [(path, json.loads(body)) for _, path, _, body in service.seen] == [("/bookings", {"room": 12})]

    shown = home.json("show", "task:last")
    assert (shown["prompt"], shown["answer"]) == ("Book room 12.", "Room 12 is booked.")
    assert [(turn["model"], turn["tokens_in"], turn["tokens_out"]) for turn in shown["turns"]] == [
        (model, TOKENS_IN, TOKENS_OUT) for model in ("chat", "responses", "claude", "gemini", "agent", "agent")
    ]
    assert [turn.text for turn in last_task(home).turns()[:4]] == ["Hello there."] * 4
    assert [(call["name"], call["turn"]) for call in shown["calls"]] == [("book", 5), ("POST /bookings", 5)]
    assert KEY.encode() not in home.stored_bytes()


def test_curl_and_node_are_recorded_and_under_the_rules(home, web, monkeypatch, capfd):
    authority = certificate(home.folder / "private.pem")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(authority))
    service = web(tls=authority)
    home.configure({"services": {"shop": {"api": service.url}}, "rules": [{"tool": ["POST /pay"], "action": "deny"}]})
    curl = f"{require_program('curl')} -sS -o /dev/null -w '%{{http_code}}\\n'"
    fetch = f"fetch('{service.url}/node', {{method: 'PUT', body: 'a'}}).then(reply => console.log(reply.status))"
    script = f'{curl} -X POST {service.url}/pay; {curl} --http2 {service.url}/a; {packages.node(22)} -e "{fetch}"'
    calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"]).record(["sh", "-c", script])
    assert capfd.readouterr().out.split() == ["403", "200", "200"]
    assert [path for _, path, _, _ in service.seen] == ["/a", "/node"]
    assert calls(home) == [("shop", "POST /pay", "denied"), ("shop", "GET /a", "ok"), ("shop", "PUT /node", "ok")]


def test_a_call_to_another_listener_is_recorded_once_and_in_the_task(home, web):
    service = web()
    home.configure({"rules": [{"tool": ["POST /book"], "limit": 1, "action": "allow"}], "default": "deny"})
    workspace = calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"])
    with workspace.proxy(api=service.url, name="hotel") as listener:
        run = workspace.record([require_program("curl"), "-sSf", "-o", os.devnull, "-d", "a=1", f"{listener.url}/book"])
    assert (run.status, len(service.seen), service.seen[0][2]["calltape-task"]) == (0, 1, None)
    assert (last_task(home).id, calls(home)) == (run.task, [("hotel", "POST /book", "ok")])
    assert not list(home.folder.glob(".calltape-listener-*"))


def test_a_proxy_that_the_agent_starts_and_its_server_go_round_the_forward_proxy(home, web):
    earlier, ledger = web(), Ledger(home.folder / "ledger.log")
    home.env["http_proxy"] = earlier.url
    server = f"{require_program('curl')} -sS http://backend.test/a >&2; exec {shlex.join([*COMMAND, str(ledger.path)])}"
    proxy = [*CALLTAPE, "proxy", "--name", "ledger", "--", "sh", "-c", server]
    clients = [[], ["env", "-u", "CALLTAPE_TASK", "-u", "CALLTAPE_CHANGED_VARIABLES"]]
    home.run("record", "--", "sh", "-c", "; ".join(shlex.join([*ONE_CALL, *client, *proxy]) for client in clients))
    assert [path for _, path, _, _ in earlier.seen] == ["http://backend.test/a"] * 2
    assert (ledger.calls(), calls(home)) == ([{"room": 1}] * 2, [("ledger", "book", "ok")] * 2)


def test_a_curl_at_a_wrapped_server_comes_under_its_name(home, web):
    ledger = Ledger(home.folder / "ledger.log")
    url = web(streamable(ledger)).url + "/mcp"
    home.configure({"rules": [{"tool": ["ledger/admin_wipe"], "action": "deny"}]})
    wrapped = [*CALLTAPE, "proxy", "--name", "ledger", "--url", url]
    curl = [require_program("curl"), "-sS", "--json", json.dumps(rpc_call("admin_wipe")), url]
    script = f"{shlex.join([*ONE_CALL, *wrapped])}; {shlex.join(curl)}"
    assert calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"]).record(["sh", "-c", script]).status == 0
    assert ledger.calls("admin_wipe") == []
    assert calls(home) == [("ledger", "book", "ok"), ("ledger", "admin_wipe", "denied")]


def test_the_forward_proxy_as_a_command(home, web):
    earlier, url = web(), f"http://127.0.0.1:{free_port()}"
    home.env |= {"http_proxy": url, "ALL_PROXY": earlier.url}  # the first would send each request round for ever
    process = home.start("proxy", "--forward", "--listen", url, "--session", "shell")
    assert process.address() == url
    curl = [require_program("curl"), "-sSf", "http://shop.test/a"]
    assert subprocess.run(curl, capture_output=True, env=home.env).stdout == b'{"path": "http://shop.test/a"}'
    assert (process.stop(), calls(home)) == (0, [("shop.test", "GET /a", "ok")])
    assert str(home.folder / "data/calltape/ca") in process.stderr
    assert "takes no target" in home.run("proxy", "--forward", "--listen", "0", "--api", earlier.url, status=2).stderr


def test_at_a_shared_forward_proxy_each_client_process_is_a_task(home, web):
    service, provider = web(), web(lambda body: body["messages"][0]["content"].upper(), Provider)
    with calltape.Workspace(home.tape).forward_proxy() as server:
        for name in ("first", "second"):
            turn = json.dumps({"model": "m", "messages": [{"role": "user", "content": name}]})
            options = ["-sSf", "-o", os.devnull, "-A", name, "--proxytunnel"]
            requests = [*options, f"{service.url}/{name}", "--next", *options, "-d", turn]
            curl = [require_program("curl"), *requests, f"{provider.url}/chat/completions"]
            subprocess.run(curl, check=True, env=home.env | server.variables)
    tasks = home.on_tape(list_tasks)
    assert [len(task.sessions) for task in tasks] == [2, 2]
    assert (last_task(home).answer(), calls(home)) == ("SECOND", [("127.0.0.1", "GET /second", "ok")])
