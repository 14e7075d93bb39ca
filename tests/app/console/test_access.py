"""Without the token nothing can be read or approved, and another site's page cannot borrow the cookie."""

import socket
import ssl
import urllib.request

import httpx2
import pytest

from calltape.console import server
from calltape.console.app import make_app
from tests.app.console.helpers import Console, Page, mirror
from tests.support.certificates import certificate
from tests.support.processes import Workspace, eventually


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("access"))
    workspace.configure({"default": "ask", "approvals": {"timeout": 170}})
    yield workspace
    workspace.close()


@pytest.fixture(scope="module")
def console(ws):
    return Console(ws)


@pytest.fixture(scope="module")
def agent(ws):
    return mirror(ws, "confidential-label")


@pytest.fixture
def stranger(console):
    with httpx2.Client(base_url=console.origin, trust_env=False) as client:
        yield client


def test_every_route_is_401_without_the_token(console, stranger):
    paths = [route.path.replace("{", "").replace("}", "") for route in make_app(None).routes]
    for path in [*paths, "/static/console.js", "/shared/style.css", "/nowhere", "/?token=", "/?token=%C3%A9"]:
        for method in ("GET", "POST", "HEAD"):
            response = stranger.request(method, path)
            assert (response.status_code, "set-cookie" in response.headers) == (401, False), path
    name = next(iter(console.http.cookies))
    for headers in ({"cookie": f"{name}=guess"}, {"cookie": f"{name}="}, {"authorization": "Bearer guess"}):
        assert stranger.get(f"/?token={console.token[:-1]}", headers=headers).status_code == 401


def test_an_old_token_gets_a_page_that_says_what_to_do(stranger):
    response = stranger.get("/approvals?token=" + "0" * 48)
    assert response.status_code == 401 and response.headers["content-type"].startswith("text/html")
    text = Page(response.text).text
    assert "new each time the console starts" in text and "Go to the terminal in which calltape console runs" in text


def test_the_printed_address_works_with_no_cookie_jar(console, agent):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    eventually(lambda: b"confidential-label" in opener.open(console.address).read())
    assert "token=" in console.process.stderr and console.process.stdout == ""


def test_the_token_is_exchanged_for_a_cookie_and_is_in_no_page(console, stranger):
    response = stranger.get(f"/calls?token={console.token}&q=x")
    cookie = response.headers["set-cookie"]
    assert cookie.startswith(f"calltape-{console.origin.rpartition(':')[2]}=")
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert console.token not in cookie + response.text
    assert stranger.get("/").status_code == 200


def test_a_script_may_bring_the_token_as_a_bearer(console, stranger):
    assert stranger.get("/pulse", headers={"authorization": f"Bearer {console.token}"}).status_code == 200


def test_every_response_has_the_strict_policy(console, stranger):
    for response in (console.http.get("/"), console.http.get("/nowhere"), stranger.get("/")):
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.other.example"},
        {"host": "192.0.2.1"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "script"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(console, headers):
    assert console.http.get(console.address, headers=headers).status_code == 403


def test_only_the_consoles_own_form_answers_a_hold(console, stranger, agent):
    waiting = agent.start_call("mirror", amount=5)
    action, csrf = console.hold()
    approve = {"answer": "approve", "csrf": csrf}
    refused = [
        stranger.post(action, data=approve),
        console.http.post(action, data={"answer": "approve"}),
        console.http.post(action, data={**approve, "csrf": csrf[::-1]}),
        console.http.post(action, data=approve, headers={"origin": "http://127.0.0.1:1"}),
        console.http.get(action, params=approve),
        console.http.post(action[:-1], data=approve),
        console.http.post(action, data={**approve, "scope": "forever"}),
        console.http.post(action, data={"csrf": csrf}),
        console.http.post(action, data={**approve, "reason": "x" * 70_000}),
    ]
    assert [response.status_code for response in refused] == [401, 403, 403, 403, 405, 409, 400, 400, 413]
    denial = {"answer": "deny", "csrf": csrf, "reason": "Not today."}
    assert console.http.post(action, data=denial, headers={"origin": console.origin}).status_code == 303
    result = agent.reply(waiting)["result"]
    assert result["isError"] and "Not today." in result["content"][0]["text"]
    assert console.http.post(action, data=approve).status_code == 409


def test_a_named_host_can_be_allowed(ws):
    console = Console(ws, "--allow-host", "Console.example")
    assert console.http.get(console.address, headers={"host": "console.example:443"}).status_code == 200
    assert console.process.stop() == 0


def test_with_a_certificate_the_cookie_is_for_https_only(ws):
    pem = certificate(ws.folder / "console.pem")
    _, address = ws.listen("console", "--tls-cert", pem)
    response = httpx2.get(address, verify=ssl.create_default_context(cafile=pem), trust_env=False)
    assert response.status_code == 200 and response.headers["set-cookie"].endswith("; Secure")


def test_a_busy_usual_port_gives_way_to_a_free_one(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "DEFAULT_PORT", taken.getsockname()[1])
        with server.bind_or_default("127.0.0.1", None) as listening:
            assert listening.getsockname()[1] != server.DEFAULT_PORT


def test_a_busy_chosen_port_is_one_clear_line(ws, console):
    done = ws.run("console", "--listen", console.origin, status=2)
    assert "the port is in use" in done.stderr
