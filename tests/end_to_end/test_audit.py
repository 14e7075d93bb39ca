import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest

from tests.support.processes import HOTEL, ROOT

GUEST, OWNER, MARKUP = "guest@example.com", "owner@example.org", "<script>\x1b[31m"


def book(ws, build):
    agent = ws.agent("proxy", "--name", "hotel", "--session", build, "--", *HOTEL, "--build", build).initialize()
    room = agent.call("search_rooms", guests=2)["structuredContent"]["rooms"][0]["id"]
    quote = agent.call("get_quote", room_id=room)["structuredContent"]["quote_id"]
    assert not agent.call("create_booking", quote_id=quote, guest={"name": "Ann"}).get("isError")
    assert agent.close() == 0


def rows(report):
    return {(row["service"], row["tool"], row["path"], row["kind"], row["outcome"]) for row in report["findings"]}


def test_the_leaky_hotel_fails_at_its_field_and_the_good_one_passes(ws):
    ws.configure({"private": {"guest_email": {"value": GUEST, "fill": {"create_booking": "/guest/email"}}}})
    book(ws, "good")
    good = ws.json("audit", "--baseline", "leaks.json", "--update")
    assert {row["outcome"] for row in good["findings"]} == {"sent", "masked", "echoed"}
    book(ws, "leaky")
    leaky = ws.json("audit", "last", status=1)
    assert rows(leaky) - rows(good) == {("hotel", "create_booking", "/previous_guest", "email", "exposed")}
    assert leaky["findings"][0]["calls"] == [{"session": ws.recording().session.id, "seq": 3}]

    assert "1 new leak in 2 sessions" in ws.run("audit", "--baseline", "leaks.json", status=1).stdout
    ws.run("audit", "--baseline", "leaks.json", "--update")
    assert "exposed (known)" in ws.run("audit", "--baseline", "leaks.json").stdout
    assert "does not exist" in ws.run("audit", "--baseline", "absent.json", status=2).stderr
    (ws.folder / "leaks.json").write_text('{"version": 1, "expo')
    assert "leaks.json:1" in ws.run("audit", "--baseline", "leaks.json", status=2).stderr


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.dumps({"id": 7, MARKUP: OWNER} if self.path.startswith("/people") else {"ok": True}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "sid=7c1f09aa52e34b6d; HttpOnly")
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_value_is_followed_between_two_proxies_and_credentials_fail_nothing(ws, api):
    proxies = [ws.listen("proxy", "--name", name, "--api", api) for name in ("crm", "mail")]
    crm, mail = (address.rstrip("/") for _, address in proxies)
    headers = {"Authorization": "Bearer abcdef0123456789abcdef", "Content-Type": "application/json"}
    for url, body in ((crm + "/people/7", None), (mail + "/send?copy=1", json.dumps({"to": OWNER}).encode())):
        with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60) as reply:
            assert reply.status == 200
    for process, _ in proxies:
        process.stop()
    report = ws.json("audit", status=1)
    assert {row for row in rows(report) if row[4] == "exposed"} == {
        ("crm", "GET /people/{id}", "/" + MARKUP, "email", "exposed"),
        ("mail", "POST /send", "/to", "email", "exposed"),
    }
    assert ("mail", "POST /send", "/headers/authorization", "secret", "sent") in rows(report)

    printed = ws.run("audit", "--junit", "a.xml", "--html", "a.html", status=1).stdout
    page = (ws.folder / "a.html").read_text()
    assert "email went from crm/GET /people/{id}" in printed
    assert "\x1b" not in printed + page
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert len(ElementTree.parse(ws.folder / "a.xml").findall(".//failure")) == 2

    ws.run("export", "last", "-o", "mail.har")
    [entry] = json.loads((ws.folder / "mail.har").read_text())["log"]["entries"]
    assert (entry["request"]["method"], entry["request"]["url"]) == ("POST", api + "/send?copy=1")
    assert json.loads(entry["request"]["postData"]["text"])["to"].startswith("[private:email:")
    assert (entry["response"]["status"], entry["response"]["content"]["text"]) == (200, '{"ok": true}')


@pytest.mark.parametrize("option", ["--junit", "--html", "--sarif"])
def test_a_report_is_not_written_over_the_tape(ws, option):
    ws.run("import", ROOT / "tests/fixtures/v1/session.jsonl")
    assert f"Choose another {option}" in ws.run("audit", option, ws.tape, status=2).stderr
    ws.run("verify")
