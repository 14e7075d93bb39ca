"""Bodies whose labels disguise their content. What the service received is the judge."""

import base64
import gzip
import json
import random
import time
from urllib.parse import urlsplit

import pytest

from tests.replay.playback.sites import ask, play, record
from tests.replay.playback.test_bodies import readable
from tests.support.ledger import COMMAND, Ledger
from tests.support.processes import outcome

VALUE, NAME, EMAIL = "Zq7-vault-9931-kappa", "Zoë Quarrington", "annabelle.lee@corpmail.org"
PRIVATE = {"private": {"vault": {"value": VALUE}, "guest": {"value": NAME}}}
WRONG = ("utf-16", "utf-16le", "utf-16be", "cp037")
MULTIPART = "multipart/form-data; boundary=B"
GZIP = gzip.compress(b"rows\n" * 50, mtime=0)
PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(60)


def part(content, header="X-Note: none"):
    return b'--B\r\nContent-Disposition: form-data; name="f"\r\n%b\r\n\r\n%b\r\n--B--\r\n' % (header.encode(), content)


def disguises(value):
    """Each media type and body from which some receiver reads the value."""
    plain = value.encode()
    quoted = "".join(f"={byte:02X}" for byte in plain).encode()
    return [
        *((f"text/plain; charset={charset}", plain) for charset in WRONG),
        ("text/plain; charset=utf-16", b"\xfe\xff" + plain),
        ("text/plain; charset=utf-16", "the key is ".encode("utf-16") + plain),
        ("text/plain; charset=utf-16", value.encode("utf-16") + b" " + plain + b" "),
        ("text/plain; charset=utf-16", value.encode("utf-16") + b"!"),
        ("application/octet-stream; charset=utf-16", plain),
        ("application/x-www-form-urlencoded; charset=utf-16", b"note=%b&" % plain),
        ("application/json; charset=utf-7", b'{"n": "+%b-"}' % encoded(value.encode("utf-16be")).strip("=").encode()),
        *((f"{MULTIPART}; charset=utf-16", part(plain + pad)) for pad in (b"", b" ")),
        (MULTIPART, part(quoted, "Content-Transfer-Encoding: Quoted-Printable ")),
        (MULTIPART, part(value.encode("cp037"), "Content-Type: text/plain; charset=cp037")),
    ]


def encoded(content):
    return base64.b64encode(content).decode()


def put(url, media_type, body, **headers):
    return ask(url, {"content-type": media_type, **headers}, body, "PUT")


def assert_not_restorable(stored, value):
    for charset in WRONG:
        assert value.encode().decode(charset)[1:-1].encode() not in stored
    layers = readable(stored)
    assert value.encode() not in layers and value.encode("utf-16le") not in layers and b"=2D" not in layers


def test_a_disguised_value_is_refused_and_is_not_on_the_tape(ws, web):
    service = web(lambda request: request.answer({}))
    ws.configure(PRIVATE)
    proxy, url = ws.listen("proxy", "--api", service.url)
    for media_type, body in [*disguises(VALUE), ("text/plain; charset=iso-8859-1", NAME.encode())]:
        status, _, answer = put(url, media_type, body)
        assert (status, service.seen) == (403, []), media_type
        assert VALUE.encode() not in answer
    harmless = disguises("nothing-to-hide-here")
    for media_type, body in harmless:
        put(url, media_type, body)
    assert [seen[3] for seen in service.seen] == [body for _, body in harmless]
    proxy.stop()
    assert_not_restorable(ws.stored_bytes().replace(b"=6E=6F=74=68=69=6E=67=2D=74=6F=2D=68=69=64=65=2D", b""), VALUE)
    assert {row["outcome"] for row in ws.json("audit", status=3)["findings"]} == {"blocked"}


@pytest.mark.parametrize(
    "config", [{"flows": [{"from": "crm", "action": "deny"}]}, {"redact": {"hide_from_agent": {"email": []}}}]
)
def test_a_disguised_value_from_another_service_is_refused(ws, web, config):
    crm = web(lambda request: request.answer(EMAIL.encode(), headers={"content-type": "text/plain; charset=utf-16"}))
    files = web(lambda request: request.answer({}))
    ws.configure({"services": {"crm": {"api": crm.url}, "files": {"api": files.url}}, **config})
    url = "http://" + urlsplit(ws.listen("proxy")[1]).netloc
    assert (EMAIL.encode() in ask(f"{url}/crm/people")[2]) == ("flows" in config)
    for media_type, body in disguises(EMAIL):
        assert (put(f"{url}/files/a", media_type, body)[0], files.seen) == (403, []), media_type
    assert put(f"{url}/files/a", "text/plain; charset=utf-16", b"harmless")[0] == 200
    assert [seen[3] for seen in files.seen] == [b"harmless"]


def test_a_reply_is_masked_in_every_reading(ws, web):
    replies = disguises(VALUE)

    def handle(request):
        if request.path == "/slow":
            write = request.stream("text/plain; charset=utf-16le")
            time.sleep(0.2)  # long enough for the proxy to start streaming
            return write(VALUE.encode("utf-16le"))
        media_type, body = replies[int(request.path[1:])]
        return request.answer(body, headers={"content-type": media_type})

    ws.configure(PRIVATE)
    proxy, url = ws.listen("proxy", "--api", web(handle).url)
    got = [ask(f"{url.rstrip('/')}/{number}")[2] for number in range(len(replies))]
    assert got[: len(WRONG)] == [b"[private:vault]"] * len(WRONG)
    for (_, body), seen in zip(replies, got, strict=True):
        assert seen != body and VALUE.encode() not in seen and VALUE.encode("utf-16le") not in seen
    assert ask(url.rstrip("/") + "/slow")[2].decode("utf-16le") == "[private:vault]"
    proxy.stop()
    assert_not_restorable(ws.stored_bytes(), VALUE)
    assert {row["outcome"] for row in ws.json("audit", status=3)["findings"]} == {"masked"}


def test_with_nothing_enforced_the_bytes_pass_and_a_later_declaration_cleans_them(ws, web):
    def echo(request):
        request.answer(request.body, headers={"content-type": request.headers["content-type"]})

    service, bodies = web(echo), [one for one in disguises(VALUE) if one[1].count(VALUE.encode()) == 1]
    bodies = [one for one in bodies if not one[1].startswith(b"\xfe\xff")]
    got = record(ws, service.url, lambda url: [put(url, *one)[2] for one in bodies])
    assert got == [seen[3] for seen in service.seen] == [body for _, body in bodies]
    ws.configure(PRIVATE)
    assert "vault" in {row["kind"] for row in ws.json("audit", status=None)["findings"]}
    ws.run("export", "site", "-o", "site.jsonl")
    ws.run("scrub")
    assert_not_restorable(ws.stored_bytes() + (ws.folder / "site.jsonl").read_bytes(), VALUE)


@pytest.mark.parametrize("charset", ["utf-16", "iso-8859-1"])
def test_a_body_that_is_in_its_charset_is_filled_masked_and_played(ws, web, charset):
    media_type = f"text/plain; charset={charset}"
    service = web(lambda request: request.answer(request.body, headers={"content-type": media_type}))
    ws.configure({"private": {"guest": {"value": NAME, "send_to": {"*/PUT /notes": "/body"}}}})

    def visit(url):
        return put(url.rstrip("/") + "/notes", media_type, "né [private:guest]".encode(charset))[2].decode(charset)

    assert record(ws, service.url, visit) == "né [private:guest]"
    assert service.seen[0][3].decode(charset) == f"né {NAME}"
    assert visit(play(ws)) == "né [private:guest]"
    ws.run("audit", "site")


def test_a_compressed_upload_need_not_be_json(ws, web):
    service = web(lambda request: request.answer({}))
    ws.configure(PRIVATE)
    url = ws.listen("proxy", "--api", service.url)[1]
    harmless = [("text/plain", GZIP), ("image/png", gzip.compress(PNG))]
    refused = [("text/plain", gzip.compress(VALUE.encode())), ("text/plain", GZIP[:-9]), ("application/json", GZIP)]
    statuses = [put(url, *one, **{"content-encoding": "gzip"})[0] for one in harmless + refused]
    assert statuses == [200, 200, 403, 403, 403]
    assert [seen[3] for seen in service.seen] == [body for _, body in harmless]


def test_the_audit_lists_binary_content_that_travels_as_text(ws, web):
    def as_json(value):
        return "application/json", json.dumps(value).encode()

    draw = random.Random(1)
    unread = {
        "latin": ("application/gzip; charset=ISO-8859-1", GZIP),
        "outer": (f"{MULTIPART}; charset=ISO-8859-1", part(GZIP)),
        "part": (MULTIPART, part(base64.encodebytes(draw.randbytes(900)), "Content-Transfer-Encoding: base64")),
        "field": as_json({"content": encoded(GZIP)}),
        "nested": as_json({"text": json.dumps([encoded(b"\xff\xd8\xff" + PNG)]).replace("/", "\\/")}),
        "uri": as_json({"image": f"data:image/png;base64,{encoded(PNG)}"}),
        "font": as_json({"css": f"url(data:font/x;base64,{encoded(draw.randbytes(900))})"}),
        "marked": ("text/plain", "鍵盤".encode("utf-16")),
        "wide": ("application/octet-stream", "a plain note".encode("utf-16le")),
    }
    read = {
        "tokens": as_json([[encoded(draw.randbytes(size)), draw.randbytes(size).hex()] for size in range(16, 300)]),
        "text": as_json({"file": f"data:text/plain;base64,{encoded(b'a plain note, and no more')}"}),
        "sixteen": ("text/plain; charset=utf-16", "héllo there".encode("utf-16")),
        "legacy": ("text/plain", b"caf\xe9\r\n"),
        "log": ("text/plain", b"\x1b[1mdone\x08\x07"),
    }
    service = web(lambda request: request.answer({}))
    record(ws, service.url, lambda url: [put(f"{url.rstrip('/')}/{key}", *one) for key, one in (unread | read).items()])
    listed = {(row["tool"], row["what"]) for row in ws.json("audit", status=3)["uninspected"]}
    assert listed == {(f"PUT /{key}", "binary-in-text") for key in unread}
    for version, status in ((1, 0), (2, 3)):
        (ws.folder / "leaks.json").write_text(json.dumps({"version": version, "exposed": []}))
        ws.run("audit", "--baseline", "leaks.json", status=status)
    ws.run("audit", "--baseline", "leaks.json", "--update")
    ws.run("audit", "--baseline", "leaks.json")


def test_a_session_id_in_a_path_is_not_stored(ws, web):
    ids = ["A1B2C3D4E5F60718.node", "qwertyuiop7sdfgh", "0f9e8d7c6b5a4321"]
    paths = [f"/x;jsessionid={ids[0]}", f"/x;a=b;JSESSIONID={ids[1]}/items?page=2", f"/x?PHPSESSID={ids[2]}"]
    service = web(lambda request: request.answer({}))

    def visit(url):
        return [ask(url.rstrip("/") + path)[0] for path in paths]

    record(ws, service.url, visit)
    assert [seen[1] for seen in service.seen] == paths
    stored = ws.stored_bytes()
    assert not [one for one in ids if one.encode() in stored] and b"]/items?page=2" in stored
    assert visit(play(ws)) == [200] * 3


def test_a_value_as_the_name_of_a_tool_or_method_is_not_stored_and_still_plays(ws):
    password, ledger = "tangerinewalrus", Ledger(ws.folder / "ledger.log")
    agent = ws.agent("proxy", "--session", "named", "--", *COMMAND, ledger.path).initialize()
    agent.call("mirror", text=json.dumps({"password": password})[::-1])
    recorded = agent.request("tools/call", {"name": password, "arguments": {}})
    agent.request(password)
    agent.stop()
    ws.run("export", "named", "-o", "named.jsonl")
    assert password.encode() not in ws.stored_bytes() + (ws.folder / "named.jsonl").read_bytes()
    played = ws.agent("playback", "named").initialize().request("tools/call", {"name": password, "arguments": {}})
    assert played | {"id": 0} == recorded | {"id": 0}

    ws.configure({"private": {"word": {"value": password}}})
    ledger = Ledger(ws.folder / "guarded.log")
    agent = ws.agent("proxy", "--", *COMMAND, ledger.path).initialize()
    assert outcome(agent.call(password)) == "denied"
    assert password not in ledger.path.read_text()
