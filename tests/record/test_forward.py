"""The forward proxy, judged by what its services receive."""

import base64
import contextlib
import http.client
import json
import socket
import ssl
import stat
import threading
from urllib.parse import urlsplit

import pytest

import calltape
from calltape_proxy.transport.forward.origins import Origin
from tests.record.helpers import calls, last_task
from tests.support.certificates import certificate
from tests.support.ledger import Ledger
from tests.support.processes import eventually
from tests.support.web import ACCEPT, legacy, messages, rpc_call, streamable

HELLO = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
EMAIL = "ana.costa@example.org"
TOKEN = "a-token-of-enough-length"


@pytest.fixture
def secure(home, web, monkeypatch):
    """An HTTPS service whose CA only Node's variable names."""
    path = certificate(home.folder / "service.pem")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(path))
    return web(tls=path)


def tunnel(client, authority):
    connection = socket.create_connection(client.address.split(":"), timeout=60)
    connection.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
    assert connection.recv(39).startswith(b"HTTP/1.1 200")
    return connection


@contextlib.contextmanager
def echo_server(greeting):
    """A service that is not HTTP. Yields its address, and the list of what it has received."""
    received = []
    with socket.create_server(("127.0.0.1", 0)) as listening:

        def serve():
            with contextlib.suppress(OSError), listening.accept()[0] as connection:
                connection.sendall(greeting)
                received.append(connection.recv(100))
                connection.sendall(received[-1])

        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listening.getsockname()[1]}", received


def uninspected(ws):
    found = [message for recording in last_task(ws).recordings for message in recording.messages]
    return [message.body for message in found if "uninspected" in message.flags]


def test_each_origin_is_a_service_and_is_redacted(home, forward, web, secure):
    plain = web()
    with forward() as client:
        headers = {"authorization": f"Bearer {TOKEN}", "proxy-connection": "keep-alive"}
        assert client.send(f"{plain.url}/a?b=1", {"email": EMAIL}, headers) == (200, b'{"path": "/a?b=1"}')
        assert client.send(f"{secure.url}/c") == (200, b'{"path": "/c"}')
        with tunnel(client, plain.url.removeprefix("http://")) as connection:  # as Node sends plain HTTP
            connection.sendall(b"GET /d HTTP/1.1\r\nHost: elsewhere.test\r\nConnection: close\r\n\r\n")
            assert connection.makefile("rb").read().endswith(b'{"path": "/d"}')
    _, _, headers, body = plain.seen[0]
    assert (headers["authorization"], headers["proxy-connection"]) == (f"Bearer {TOKEN}", None)
    assert json.loads(body) == {"email": EMAIL}
    assert plain.seen[1][2]["host"] == plain.url.removeprefix("http://")
    assert [name for _, name, _ in calls(home)] == ["POST /a", "GET /c", "GET /d"]
    assert {recording.session.target for recording in last_task(home).recordings} == {plain.url, secure.url}
    assert EMAIL.encode() not in home.stored_bytes() and TOKEN.encode() not in home.stored_bytes()


def test_a_configured_service_keeps_its_name_rules_and_credentials(home, forward, web):
    service = web()
    config = {
        "services": {"bank": {"api": f"{service.url}/bank", "headers": {"x-api-key": TOKEN}}},
        "rules": [{"tool": ["bank/POST *"], "action": "deny"}],
    }
    by_name = service.url.replace("127.0.0.1", "LocalHost.")
    look_alike = {"model": "m", "messages": [], "amount": 9}
    with forward(config) as client:
        for url in (f"{service.url}/bank/pay", f"{by_name}/bank/pay", f"{service.url}/x/../bank/pay"):
            assert client.send(url, {"amount": 9})[0] == 403
        assert client.send(f"{service.url}/bank/chat/completions", look_alike)[0] == 403
        assert client.send(f"{service.url}/bank/pay", HELLO)[0] == 403
        assert client.send(f"{service.url}/bank/balance")[0] == 200
        assert client.send(f"{service.url}/other")[0] == 200
    assert [(path, headers["x-api-key"]) for _, path, headers, _ in service.seen] == [
        ("/bank/balance", TOKEN),
        ("/other", None),
    ]
    assert calls(home)[-2:] == [("bank", "GET /bank/balance", "ok"), ("127.0.0.1", "GET /other", "ok")]


def test_default_deny_covers_what_only_resembles_mcp_or_a_model(forward, web):
    service = web()
    with forward({"default": "deny"}) as client:
        for path, body, headers in [
            ("/transfers", {**HELLO, "amount": 9}, {}),
            ("/rpc", {"jsonrpc": "2.0", "id": 1, "method": "eth_sendTransaction"}, {}),
            ("/v1/messages", {"to": "someone", "messages": ["hello"]}, {}),
            ("/pay/../chat/completions", {"model": "m", "messages": []}, {}),
            ("/chat/completions", {"model": "m", "messages": []}, {"x-http-method-override": "DELETE"}),
        ]:
            assert client.send(service.url + path, body, headers)[0] == 403
        assert client.send(f"{service.url}/a/7", None, {"mcp-session-id": "1"}, "DELETE")[0] == 403
    assert service.seen == []


def test_a_turn_at_an_origin_does_not_unguard_a_service_there(forward, web):
    service = web()
    config = {"services": {"bank": {"api": f"{service.url}/bank"}}, "rules": [{"service": "bank", "action": "deny"}]}
    with forward(config) as client:
        client.send(f"{service.url}/v1/chat/completions", {"model": "m", "messages": []})
        assert client.send(f"{service.url}/bank/models/secret")[0] == 403
    assert [path for _, path, _, _ in service.seen if path.startswith("/bank")] == []


def test_a_host_that_a_rule_denies_is_no_model(forward, web):
    service = web()
    with forward({"rules": [{"service": "127.0.0.1", "action": "deny"}]}) as client:
        assert client.send(f"{service.url}/v1/chat/completions", {"model": "m", "messages": []})[0] == 403
    assert service.seen == []


def test_a_redirect_to_https_stays_one(forward, web):
    service = web(lambda request: request.answer(status=301, headers={"location": secure_url}))
    secure_url = service.url.replace("http://127.0.0.1", "https://localhost") + "/a"
    with forward() as client:
        assert client.open(f"{service.url}/a").headers["location"] == secure_url


def test_mcp_is_recognised(home, forward, web):
    ledger = Ledger(home.folder / "ledger.log")
    url = web(streamable(ledger)).url + "/mcp"
    with forward({"rules": [{"tool": ["admin_wipe"], "action": "deny"}]}) as client:
        headers = {**ACCEPT, "mcp-session-id": client.open(url, HELLO, ACCEPT).headers["mcp-session-id"]}
        client.send(url, rpc_call("book", room=1), headers)
        client.send(url, rpc_call("admin_wipe"), headers)
        assert client.send(url, None, headers, "DELETE")[0] == 200
    assert (ledger.calls("book"), ledger.calls("admin_wipe")) == ([{"room": 1}], [])
    assert calls(home) == [("127.0.0.1", "book", "ok"), ("127.0.0.1", "admin_wipe", "denied")]
    [recording] = last_task(home).recordings
    assert (recording.session.protocol, recording.session.target) == ("mcp", url)


def test_legacy_mcp_is_recognised(home, forward, web):
    service = web(legacy(Ledger(home.folder / "ledger.log")))
    with forward() as client:
        stream = client.open(f"{service.url}/sse", None, {"accept": "text/event-stream"})
        stream.readline()
        endpoint = stream.readline().decode().removeprefix("data: ").strip()
        assert endpoint == f"{service.url}/messages?to=0"
        client.send(endpoint, rpc_call("book", room=1))
        assert "result" in next(messages(stream))
        stream.close()
    assert calls(home) == [("127.0.0.1", "book", "ok")]


def test_a_service_with_an_untrusted_certificate_gets_nothing(home, forward, web, secure):
    stranger = web(tls=certificate(home.folder / "stranger.pem"))
    with forward() as client:
        status, body = client.send(f"{stranger.url}/pay", {"amount": 1})
        assert (status, b"certificate" in body) == (502, True)
        assert client.send(f"{secure.url.replace('127.0.0.1', 'localhost')}/pay", {"amount": 1})[0] == 502
    assert stranger.seen == secure.seen == []


def test_the_authority_is_private_and_lasts(home, forward, secure):
    with forward() as client:
        first = client.server.ca
    directory = home.folder / "data/calltape/ca"
    (directory / "ca.key").chmod(0o644)
    with forward() as client:
        assert client.server.ca == first
        assert client.send(f"{secure.url}/a")[0] == 200
    assert stat.S_IMODE((directory / "ca.key").stat().st_mode) == 0o600
    assert [path.name for path in directory.rglob("*") if b"PRIVATE KEY" in path.read_bytes()] == ["ca.key"]
    (directory / "ca.key").write_text("damaged")
    with pytest.raises(calltape.SetupError, match="is damaged"), forward():
        pass


def test_a_client_that_refuses_the_authority_is_told_the_way_round(home, forward, secure):
    authority = secure.url.removeprefix("https://")
    with forward() as client:
        with tunnel(client, authority) as connection, pytest.raises(ssl.SSLCertVerificationError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(connection, server_hostname="127.0.0.1")
        eventually(lambda: f"--pass-through {authority}".encode() in home.stored_bytes())


def test_a_host_that_is_passed_through_is_listed_and_not_read(home, forward, web, secure):
    plain = web()
    hosts = [url.partition("://")[2] for url in (secure.url, plain.url)]
    with forward({"default": "deny", "pass_through": hosts[:1]}, pass_through=hosts[1:]) as client:
        pinned = ssl.create_default_context(cafile=home.folder / "service.pem")
        connection = http.client.HTTPSConnection(client.address, timeout=60, context=pinned)
        connection.set_tunnel(hosts[0])
        connection.request("POST", "/unseen", b"{}")
        assert connection.getresponse().read() == b'{"path": "/unseen"}'
        connection.close()
        assert client.send(f"{plain.url}/unseen", {}) == (200, b'{"path": "/unseen"}')
    assert (calls(home), uninspected(home)) == ([], hosts)
    assert b"unseen" not in home.stored_bytes()
    audit = home.run("audit", status=None).stdout
    assert all(host in audit for host in hosts)


@pytest.mark.parametrize("greeting", [b"", b"220 ready\r\n"])
def test_another_protocol_is_carried_and_listed(home, forward, greeting):
    with echo_server(greeting) as (address, _), forward() as client, tunnel(client, address) as connection:
        assert connection.recv(len(greeting)) == greeting
        connection.sendall(b"\x00\x01hello")
        assert connection.recv(100) == b"\x00\x01hello"
    assert uninspected(home) == [address]


def test_another_protocol_is_refused_where_a_rule_applies(forward):
    with echo_server(b"") as (address, received), forward({"default": "ask"}) as client:
        with tunnel(client, address) as connection:
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            assert connection.recv(100) == b""
        assert received == []


def test_with_a_token_it_relays_for_no_stranger(home, forward, web, monkeypatch):
    service = web()
    monkeypatch.setenv("CALLTAPE_TOKEN", TOKEN)

    def login(password):
        return {"proxy-authorization": "Basic " + base64.b64encode(f"me:{password}".encode()).decode()}

    with forward() as client:
        assert client.send(f"{service.url}/a")[0] == 407
        assert client.send(f"{service.url}/a", None, login("wrong"))[0] == 407
        assert client.send(urlsplit(service.url).netloc, method="CONNECT")[0] == 407
        assert client.send("/openai/v1/models")[0] == 401
        assert service.seen == []
        assert client.send(f"{service.url}/a", None, login(TOKEN))[0] == 200
    assert service.seen[0][2]["proxy-authorization"] is None
    assert login(TOKEN)["proxy-authorization"][6:].encode() not in home.stored_bytes()


def test_beyond_loopback_it_does_not_start_without_a_token(forward):
    with pytest.raises(calltape.SetupError, match="CALLTAPE_TOKEN"), forward(listen="0.0.0.0:0"):
        pass


def test_an_earlier_proxy_is_used(home, forward, web, monkeypatch):
    earlier = web(lambda request: request.answer({}, 403 if request.command == "CONNECT" else 200))
    for name in ("HTTP_PROXY", "https_proxy"):
        monkeypatch.setenv(name, earlier.url.replace("//", "//me:secret-word@"))
    with forward(pass_through="*.pinned.test") as client:
        assert client.send("http://shop.test/a")[0] == 200
        assert client.send("https://shop.test/b")[0] == 502
        with pytest.raises(OSError, match="502"):
            client.send("https://api.pinned.test/c")
    assert [(method, path) for method, path, _, _ in earlier.seen] == [
        ("GET", "http://shop.test/a"),
        ("CONNECT", "shop.test:443"),
        ("CONNECT", "api.pinned.test:443"),
    ]
    assert all(headers["proxy-authorization"] for _, _, headers, _ in earlier.seen)


def test_bad_settings_and_requests_are_explained(forward, monkeypatch):
    with forward() as client:
        for target in ("ftp://shop.test/a", "http://shop.test:99999/", "http:///a", "shop.test"):
            assert client.send(target, None, {"host": "shop.test"})[0] == 400
        status, body = client.send("/orders")
        assert (status, b"HTTP_PROXY" in body) == (404, True)
        assert client.send("/openai/v1/models", None, {"host": "rebound.test"})[0] == 403
    with pytest.raises(calltape.SetupError, match=r"\*.example.com"), forward(pass_through="https://a.test/b"):
        pass
    for name, value in [("OPENAI_BASE_URL", "localhost:1"), ("ALL_PROXY", "socks5://127.0.0.1:1")]:
        monkeypatch.setenv(name, value)
        with pytest.raises(calltape.SetupError, match=name), forward():
            pass


@pytest.mark.parametrize(
    ("url", "pattern", "matches"),
    [
        ("https://API.Example.com.", "api.example.com", True),
        ("https://api.example.com", "*.example.com:443", True),
        ("https://api.example.com:8443", "*.example.com:443", False),
        ("https://example.com.evil.test", "example.com", False),
        ("https://[0:0::1]:8443", "[::1]", True),
    ],
)
def test_host_patterns(url, pattern, matches):
    assert Origin.of(url).matches([pattern]) is matches
