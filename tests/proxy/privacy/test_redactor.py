"""What the tape keeps of a message: the field cases, each kind, and what must stay."""

import base64
import hashlib
import json
import random
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from calltape_proxy.config.redaction import VERSION_1_KINDS
from calltape_proxy.config.schema import Account, Config, ServiceConfig
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy import known
from calltape_proxy.privacy.redactor import Redacted, Redactor
from calltape_proxy.privacy.stand_ins import stand_in
from tests.bench import detection, scan
from tests.proxy.privacy.helpers import KEY, call, clean, configure, redactor, reply, result, shape

PEM = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEowIBAAKCAQEA" * 4 + "\nc2hvcnQ=\n-----END RSA PRIVATE KEY-----"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJlLWhlcmU"
PLAIN = redactor()


@pytest.mark.parametrize("declared", [{}, {"guest": "ann.lee@example.org"}])
def test_one_value_is_gone_from_every_place(declared):
    email = "ann.lee@example.org"
    message = reply(
        {
            "content": [
                {"type": "text", "text": f"Sent to {email.upper()}."},
                {"type": "text", "text": json.dumps({"inner": json.dumps({"to": email})})},
                {"type": "resource", "resource": {"uri": "users://x?u=ann.lee%40example.org", "text": email}},
            ],
            "structuredContent": {email: {"error": f"no {email}", "message": f"1 of 2\n{email}"}},
        }
    )
    tape = redactor(**declared)
    stored = tape.redact(message)
    assert "example.org" not in stored.text.lower()
    assert stored.text.count(tape.text(email)) == 7
    inner = json.loads(json.loads(json.loads(stored.text)["result"]["content"][1]["text"])["inner"])
    assert inner == {"to": tape.text(email)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write to josé.núñez@correo.example.", "write to <email>."),
        ("请联系li@example.cn谢谢", "请联系<email>谢谢"),
        ("'o'neil+tag@example.co.uk'", "'<email>'"),
        ("q=hello+bob%40example.com&x=1", "q=hello+<email>&x=1"),
        ("hello%20bob@example.com", "hello%20<email>"),
        ("card:\n4111111111111111", "card:\n<card>"),
        ("4111 1111 1111 1111 1227 123", "<card> 1227 123"),
        ("3782-822463-10005 and 5555.5555.5555.4444.", "<card> and <card>."),
        ("+44 (0)20 7946 0958, 020 7946 0958 or 415.555.0132", "<phone>, <phone> or <phone>"),
        ("+14155550132 2026", "<phone> 2026"),
        ("Call me on 699 956 915", "Call me on <phone>"),
        ("GB82 WEST 1234 5698 7654 32 then de89370400440532013000", "<iban> then <iban>"),
        ("BE68 5390 0754 7034 from us", "<iban> from us"),
        ("078-05-1120, SSN is 078051120", "<ssn>, SSN is <ssn>"),
        ("http://8.8.8.8:53/ and [2606:4700::1111]", "http://<ip>:53/ and [<ip>]"),
        ("Authorization: Bearer abc.DEF-123", "Authorization: Bearer <secret>"),
        (f"got {JWT}.", "got <secret>."),
        (f"key:\n{PEM}\nok", "key:\n<secret>\nok"),
        ("AKIA" + "IOSFODNN7EXAMPLE ghp_" + "a1" * 18, "<secret> <secret>"),
        ("postgres://app:p%40ss@db.example.com/x", "postgres://app:<secret>@db.example.com/x"),
        ("DB_PASSWORD=hunter2 next", "DB_PASSWORD=<secret> next"),
        (
            "{'clientSecret': 'a b c'} <Password>x1</Password>",
            "{'clientSecret': '<secret>'} <Password><secret></Password>",
        ),
        ("reach me at: 415-555-0132\npin: 4821", "reach me at: <phone>\npin: <secret>"),
        ('{"name": "API_KEY", "value": "k-1"}', '{"name": "API_KEY", "value": "<secret>"}'),
        ('apiKey = "k-1"', 'apiKey = "<secret>"'),
        ('Result: {"pan": 4111111111111111}', 'Result: {"pan": "<card>"}'),
    ],
)
def test_detects(text, expected):
    assert shape(PLAIN.text(text)) == expected
    assert shape(clean(PLAIN, result({"t": text}))["result"]["structuredContent"]["t"]) == expected
    assert shape(json.loads(clean(PLAIN, result({"t": text}))["result"]["content"][0]["text"])["t"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "127.0.0.1 10.0.0.8 192.168.1.1 ::1 version 1.2.3.4 Chrome/120.0.0.0",
        "logo@2x.png git@github.com:org/repo.git pkg@1.2.3 @scope/name",
        "2026-12-04 10:30:00 +0100, 04-12-2026 10:30, 01.02.2026, +12.3456789, 0.4111111111111111",
        "token = lexer.next()\ndef f(password: str, secret=None): return self.token",
        "Client(api_key=api_key); token = token if token else None",
        "Bearer authentication needs a token: it has expired",
        "tools/call took 12345678 ns; the call failed with code 20261204",
        "-----BEGIN PRIVATE KEY----- is how such a file starts",
        "aa:bb:cc:dd:ee:ff:00:11 task-management-for-busy-people",
    ],
)
def test_leaves_alone(text):
    assert redactor().text(text) is text


def test_ids_times_cursors_and_schemas_stay():
    chance = random.Random(3)
    schema = {
        "type": "object",
        "properties": {
            "password": {"type": "string", "default": "changeit99"},
            "token": {"description": "x", "examples": ["jane@example.com"]},
        },
        "examples": [{"password": "hunter2hunter2"}],
        "required": ["password"],
    }
    data = {
        "times": [
            chance.randrange(10**9, 2 * 10**9) * unit + chance.randrange(unit) for unit in (1, 1000, 10**6) * 1000
        ],
        "uuids": [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(5000)],
        "commits": [hashlib.sha1(bytes(n)).hexdigest() for n in range(1000)],
        "floats": [chance.uniform(-180, 180) for _ in range(1000)],
        "max_tokens": 4096,
        "token": 17,
        "nextPageToken": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA",
        "nextCursor": JWT,
        "order_id": "4111111111111111",
        "has_password": True,
        "label": "Password:",
        "requestedSchema": {"properties": {"password": {"type": "string"}, "secret": {"title": "Secret"}}},
    }
    for message in (result(data), reply({"tools": [{"name": "login", "inputSchema": schema}]})):
        stored = redactor().redact(message)
        assert not stored.changed
        assert json.loads(stored.text) == message


@pytest.mark.parametrize("name", ["access_token", "accessToken", "X-API-KEY", "Client Secret", "db.password2"])
def test_a_field_teaches_its_copies(name):
    tape = redactor()
    encoded = base64.b64encode(json.dumps({name: "In5ide-base64"}).encode()).decode()
    stored = tape.redact(["Use q7Zr-99xk or In5ide-base64.", {name: "q7Zr-99xk"}, encoded]).text
    assert "q7Zr" not in stored and "In5ide" not in stored
    assert tape.text("later Q7ZR-99XK") == "later " + json.loads(stored)[1][name]


def test_a_tool_list_keeps_its_schemas_and_loses_its_secrets():
    schema = {"properties": {"token": {"default": "ann@example.org"}}}
    tools = [{"name": "a", "inputSchema": schema, "_meta": {"api_key": "k"}}]
    (tool,) = json.loads(shape(redactor(guest="ann@example.org").redact({"tools": tools}).text))["tools"]
    assert tool["_meta"] == {"api_key": "<secret>"}
    assert tool["inputSchema"] == {"properties": {"token": {"default": "<guest>"}}}


def test_short_and_common_values_are_replaced_but_not_learned():
    stored = clean(redactor(), [{"password": "test"}, {"secret": "arguments"}, "a test of arguments"])
    assert shape(json.dumps(stored)) == '[{"password": "<secret>"}, {"secret": "<secret>"}, "a test of arguments"]'


def test_learned_values_have_a_lifetime_and_a_cap(monkeypatch):
    monkeypatch.setattr(known, "MAX_LEARNED", 200)
    now = [0.0]
    tape = Redactor(KEY, configure(pin="007123"), ["configured-1"], clock=lambda: now[0])
    for n in range(500):
        tape.learn(f"learned-{n:04}-x")
    assert [shape(tape.text(f"learned-{n:04}-x")) == "<secret>" for n in range(500)] == [False] * 300 + [True] * 200
    now[0] += known.LIFETIME + 1
    assert shape(tape.text("learned-0499-x configured-1 007123")) == "learned-0499-x <secret> <pin>"


def test_own_fields_patterns_and_allow_list():
    tape = redactor(
        {
            "fields": ["passport_no", "home address"],
            "patterns": {"employee": r"^EMP-\d{6}$", "share": r"\\\\files\\\w+"},
            "allow": ["Support@example.com", "*@corp.example", "+1 415 555 0100"],
        }
    )
    data = {"guestPassportNo": "X123456", "HOME_ADDRESS": {"street": "Elm", "no": 7}, "a": "x123456", "b": "EMP-123456"}
    data |= {"c": "support@example.com a@corp.example b@example.com (415) 555-0100", "d": r"at \\files\ann"}
    stored = clean(tape, result(data))["result"]
    assert json.loads(stored["content"][0]["text"]) == stored["structuredContent"]
    assert json.loads(shape(json.dumps(stored["structuredContent"]))) == {
        "guestPassportNo": "<passport_no>",
        "HOME_ADDRESS": {"street": "<home_address>", "no": "<home_address>"},
        "a": "<passport_no>",
        "b": "<employee>",
        "c": "support@example.com a@corp.example <email> (415) 555-0100",
        "d": "at <share>",
    }


@pytest.mark.parametrize(
    "spellings",
    [
        ["4111111111111111", "4111-1111-1111-1111", "4111\u00a01111\u00a01111\u00a01111", 4111111111111111],
        ["+1 415 555 0132", "(415) 555-0132", "1-415-555-0132", "%2B14155550132"],
        ["zoë@example.com", "ZOE\u0308@EXAMPLE.COM", "zo&euml;&#64;example.com", "zo%C3%AB%40example.com"],
        [PEM, PEM.replace("\n", "\r\n")],
    ],
)
def test_one_placeholder_in_every_spelling(spellings):
    stored = clean(redactor(), result(spellings))["result"]
    assert len({*stored["structuredContent"], *json.loads(stored["content"][0]["text"])}) == 1


def test_a_number_is_found_regrouped_but_not_inside_others():
    tape = redactor(pin="907123", phone="+44 20 7946 0958")
    assert shape(tape.text("PIN907123, 90-71-23, 02079460958, +44(20)7946.0958")) == "PIN<pin>, <pin>, <phone>, <phone>"
    others = "1759071230 0.907123 9071.23 ab907123cdef0011 a1907123-1111-4222-8333-444455556666"
    assert tape.text(others) is others
    message = {**call({"pin": 907123, "n": jsontext.parse("1.10")}), "id": 907123}
    assert tape.redact(message).text == jsontext.dump_text(message).replace('"pin":907123', '"pin":"[private:pin]"')


def test_a_blob_stays_base64_and_an_image_is_untouched():
    image = base64.b64encode(random.Random(1).randbytes(500_000)).decode()
    blob = base64.b64encode(b"\x89\x00 From: ann@example.org \xff").decode()
    content = [{"type": "image", "data": image, "mimeType": "image/png"}, {"resource": {"uri": "a:b", "blob": blob}}]
    stored = clean(redactor(guest="ann@example.org"), reply({"content": content}))["result"]["content"]
    assert stored[0] == content[0]
    assert base64.b64decode(stored[1]["resource"]["blob"], validate=True) == b"\x89\x00 From: [private:guest] \xff"


def test_odd_text_is_stored_as_valid_utf8():
    value = jsontext.parse(b'["\\ud800 a@example.com \xff", 1e400, 9007199254740993]')
    assert shape(PLAIN.redact(value).text.encode().decode()) == '["\\ud800 <email> \\udcff",1e400,9007199254740993]'


def test_a_failed_scan_withholds_the_body():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    stored = PLAIN.redact(reply(["a@example.com", deep]))
    assert stored.withheld and "example" not in stored.text and json.loads(stored.text)["id"] == 1
    with pytest.raises(TypeError):
        Redacted(None, "{}", (), False, False)


def test_literal_placeholders_and_leftovers():
    tape = redactor(guest="ann@example.org")
    stored = tape.redact({"password": "[private:guest]", "to": "b@example.com"})
    assert stored.literal == ("[private:guest]",) and stored.changed
    for mark in ("[private:other]", "[private:staff_no:0123456789abcdef]"):
        assert not tape.redact(
            {"password": mark, "a": f"https://ann:{mark}@host/?token={mark}", "b": f"pwd={mark}"}
        ).changed
        lines = [("authorization", f"Bearer {mark}"), ("cookie", f"a={mark}"), ("x-api-key", mark)]
        assert not tape.head(f"GET /?api_key={mark}", lines).changed
        mixed = tape.redact({"password": f"{mark} hunter22"}).text
        assert mark in mixed and "hunter22" not in mixed
    assert "4111" not in tape.redact({"password": "[private:4111111111111111]"}).text
    assert tape.leftovers(json.loads(stored.text)) == []
    assert tape.leftovers(["ann@example.org", {"cvv": "123"}]) == ["guest", "secret"]


def test_heads():
    tape = redactor()
    wrapped = "=?base64?" + base64.b64encode("é ann@example.org".encode()).decode() + "?="
    headers = [
        ("X-Echo", "tok-123456 s3ssion-99 open-sesame"),
        ("aUtHoRiZaTiOn", "Bearer tok-123456"),
        ("Proxy-Authorization", "Basic " + base64.b64encode(b"ann:open-sesame").decode()),
        ("COOKIE", "sid=s3ssion-99; theme=dark"),
        ("Set-Cookie", "sid=n3w-session; Path=/"),
        ("Mcp-Param-To", wrapped),
        ("Mcp-Session-Id", JWT),
        ("Content-Type", "application/json"),
    ]
    stored = json.loads(shape(tape.head("POST /mcp?api_key=k&key=name", headers).text))
    assert stored["line"] == "POST /mcp?api_key=<secret>&key=name"
    assert [value for _, value in stored["headers"]] == [
        "<secret> <secret> <secret>",
        "Bearer <secret>",
        "Basic <secret>",
        "sid=<secret>; theme=<secret>",
        "sid=<secret>; Path=/",
        "é <email>",
        JWT,
        "application/json",
    ]
    assert not tape.head("200", [("X-A", "late-value-1")]).changed
    tape.learn("late-value-1")
    assert tape.head("200", [("X-A", "late-value-1")]).changed


def test_a_stored_head_has_no_leftovers():
    headers = [("Cookie", "sid=s3ssion-99; a=b"), ("Authorization", "Digest x=1"), ("Mcp-Session-Id", "a1b2c3d4")]
    headers += [("Set-Cookie", "a=; Path=/"), ("X-Api-Key", "Bearer s3cret-99"), ("X-Customer-Name", "Bo%20Li")]
    assert PLAIN.leftovers(json.loads(PLAIN.head("GET /?token=abc&x=1", headers).text)) == []


def test_commands_urls_and_configured_credentials():
    argv = [
        "srv",
        "--token",
        "arg-secret-1",
        "--api-key=x",
        "-H",
        "Authorization: Bearer y",
        "GH_PAT=z",
        "--no-auth",
        "dir",
    ]
    argv += ["sh -c 'run --password pw'", "https://me:url-secret-1@host/?sig=0123abcd&page=2"]
    assert shape(" ".join(redactor().command(argv))) == (
        "srv --token <secret> --api-key=<secret> -H Authorization: Bearer <secret> GH_PAT=<secret> --no-auth dir "
        "sh -c 'run --password <secret>' https://<secret>@host/?sig=<secret>&page=2"
    )
    service = ServiceConfig(
        command=argv,
        env={"MODE": "ordinary-1", "STRIPE_KEY": "env-secret-1"},
        accounts={"a": Account(headers={"X-Auth-Token": "account-secret"})},
    )
    tape = Redactor(KEY, Config(services={"s": service}))
    text = "arg-secret-1 url-secret-1 env-secret-1 account-secret ordinary-1"
    assert shape(tape.text(text)) == "<secret> " * 4 + "ordinary-1"
    assert (
        shape(tape.url("http://user-token-1@h/p?a=1#access_token=t")) == "http://<secret>@h/p?a=1#access_token=<secret>"
    )
    assert shape(tape.text("user-token-1")) == "<secret>"


def test_lines_of_a_key_or_a_declared_value():
    lines = redactor(address="12 Elm Street\nApt 4\nSpringfield").lines()
    out = [shape(lines.feed(line)) for line in f"{PEM}\nto 12 Elm Street\nApt 4\nSpringfield\nready".splitlines()]
    assert out[1:3] == ["<secret>"] * 2
    assert out[4:] == ["to <address>", "<address>", "<address>", "ready"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (configure(pin="4821"), "private.pin is too short"),
        (configure({"patterns": {"x": "(?<=a)b"}}), "redact.patterns.x is not a valid pattern"),
        (configure(**{"a b": "long enough"}), "cannot stand in a placeholder"),
    ],
)
def test_bad_configuration(config, said):
    with pytest.raises(SetupError, match=said) as error:
        Redactor(KEY, config)
    assert "4821" not in str(error.value)


@pytest.mark.parametrize("kind", VERSION_1_KINDS)
def test_stand_ins_are_detected_as_their_kind(kind):
    assert {shape(PLAIN.text(stand_in(kind, str(seed)))) for seed in range(100)} == {f"<{kind}>"}
    assert stand_in(kind, "a") == stand_in(kind, "a") != stand_in(kind, "b")


def test_threads_share_one_redactor():
    tape = redactor()

    def work(n):
        return shape(tape.redact([f"copy value-{n}-xyz", {"secret": f"value-{n}-xyz"}]).text)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(600))) == {'["copy <secret>",{"secret":"<secret>"}]'}


@pytest.mark.parametrize("name", ["capitals", "a.a.a.", "base64", "key headers, no footer", "one key, no footer"])
def test_five_mebibytes_of_hostile_text_are_scanned_to_the_end(name):
    stored = PLAIN.redact(scan.HOSTILE[name](5 << 20) + " ; ann@example.org")
    assert shape(stored.text[-40:]).endswith(' <email>"')


def test_the_libraries_load_on_first_use():
    code = (
        "import sys; from tests.proxy.privacy.helpers import boundary; boundary(pin='007123');"
        "print(*{'re2', 'ahocorasick_rs', 'phonenumbers', 'stdnum'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.skipif(not detection.DATA.exists(), reason="../shared/data/presidio is absent")
def test_recall_and_precision_on_labelled_texts():
    count = detection.measure()["all"]
    assert count["labels"] == 328
    assert count["found"] / count["labels"] >= 0.88
    assert count["right"] / count["findings"] >= 0.95


@pytest.mark.parametrize("seed", [21, 30, 88, 91])
def test_what_an_image_spells_by_chance_is_no_finding(seed):
    image = random.Random(seed).randbytes(750_000)
    assert not PLAIN.redact({"mimeType": "image/png", "data": base64.b64encode(image).decode()}).changed
    tagged = image[:999] + b"\0ann.lee@example.org\0" + image[999:2000]
    assert PLAIN.redact(base64.b64encode(tagged).decode()).changed
