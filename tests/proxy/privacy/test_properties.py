"""Random values, under random stacks of encodings, at random places."""

import base64
import html
import json
import os
import random
import string
import unicodedata
from urllib.parse import quote, quote_plus

import pytest

from calltape_proxy.config.redaction import VERSION_1_KINDS
from calltape_proxy.config.schema import Private
from calltape_proxy.model.errors import Refusal
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.stand_ins import stand_in
from tests.proxy.privacy.helpers import boundary, call, clean, redactor

SEEDS = range(int(os.environ.get("PRIVACY_SEEDS", "8")))
ALPHABETS = [
    string.ascii_letters + string.digits,
    string.ascii_letters + string.digits + string.punctuation + " ",
    string.ascii_letters + "\"\\/ '&<>%+",
    string.ascii_letters + "éüñßÅçø ",
    "абвгдежзиклмн日本語東京🚀abc",
    string.digits,
]
RESPELLINGS = [
    str,
    str,
    str.upper,
    str.lower,
    str.swapcase,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: unicodedata.normalize("NFKC", text),
]
ENCODINGS = {
    "json": lambda text, _: json.dumps(text)[1:-1],
    "json, raw": lambda text, _: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "json, all": lambda text, _: "".join(f"\\u{ord(c):04X}" if ord(c) < 0x10000 else json.dumps(c)[1:-1] for c in text),
    "percent": lambda text, _: quote(text, safe=""),
    "percent, all": lambda text, _: "".join(f"%{byte:02x}" for byte in text.encode()),
    "form": lambda text, _: quote_plus(text),
    "html": lambda text, _: html.escape(text),
    "html, all": lambda text, chance: "".join(chance.choice(["&#{};", "&#x{:x};"]).format(ord(c)) for c in text),
    "hex": lambda text, chance: chance.choice([str.lower, str.upper])(text.encode().hex()),
    "base64": lambda text, chance: base64.b64encode((" " * chance.randrange(3) + text).encode()).decode(),
    "base64url": lambda text, chance: (
        base64.urlsafe_b64encode(f"{':' * chance.randrange(3)}{text};".encode()).decode().rstrip("=")
    ),
    "mime": lambda text, _: base64.encodebytes(("Dear guest, " * 4 + text).encode()).decode(),
}
PLACES = [
    lambda inner: {"note": inner, "n": 1.5},
    lambda inner: [None, inner, "x"],
    lambda inner: json.dumps({"a": inner, "b": 2}),
    lambda inner: json.dumps([inner], indent=1, ensure_ascii=False),
]


def invent(chance):
    while True:
        value = "".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(6, 30))).strip()
        if len(value) >= 6 and sum(map(str.isalnum, value)) >= 4:
            return value


def disguise(value, chance):
    names = chance.choices(list(ENCODINGS), k=chance.randrange(4))
    for name in names:
        value = ENCODINGS[name](value, chance)
    return value, names


def bury(text, chance):
    """The text at a random depth, and a function that digs it out again, parsing the JSON on the way."""
    steps = chance.choices(PLACES, k=chance.randrange(4))
    for step in steps:
        text = step(text)

    def dig(value):
        for step in reversed(steps):
            value = json.loads(value) if step in PLACES[2:] else value
            value = value[["note", 1, "a", 0][PLACES.index(step)]]
        return value

    return text, dig


@pytest.mark.parametrize("seed", SEEDS)
def test_no_declared_value_survives_any_stack_of_encodings(seed):
    chance = random.Random(seed)
    values = {f"v{n}": invent(chance) for n in range(25)}
    tape, wire = redactor(**values), boundary(**values)
    for name, value in [*values.items()] * 8:
        text, stack = disguise(chance.choice(RESPELLINGS)(value), chance)
        buried, dig = bury(f"see: {text} ;", chance)
        stored = clean(tape, buried)
        for masked in (stored, wire.inbound("s", buried)):
            assert f"[private:{name}]" in dig(masked), (value, stack, text)
            assert text not in dig(masked)
        assert clean(tape, stored) == stored, (value, stack)
        assert tape.leftovers(stored) == []
        with pytest.raises(Refusal):
            wire.outbound("s", "tool", call({"x": buried}))


@pytest.mark.parametrize("seed", SEEDS)
def test_masking_and_restoring_gives_the_declared_value(seed):
    chance = random.Random(seed)
    values = {f"v{n}": invent(chance) for n in range(25)}
    wire = boundary(**{name: Private(value=value, send_to=["tool"]) for name, value in values.items()})
    for name, value in [*values.items()] * 4:
        frame = chance.choice(["{}", "to: {} ;"])
        buried, dig = bury(frame.format(value), chance)
        masked = wire.inbound("s", buried)
        assert dig(masked) == frame.format(f"[private:{name}]"), value
        assert dig(wire.outbound("s", "tool", call({"x": masked}))["params"]["arguments"]["x"]) == frame.format(value)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_detected_value_has_one_placeholder_under_any_stack(seed):
    chance = random.Random(seed)
    for kind in VERSION_1_KINDS:
        tape = redactor()
        for _ in range(12):
            value = stand_in(kind, str(chance.random()))
            text, stack = disguise(value, chance)
            buried, dig = bury(f"see: {text} ;", chance)
            found = PLACEHOLDER.search(dig(clean(tape, buried)))
            assert found and found[1] == kind and found[0] == tape.text(value), (value, stack)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_is_masked_wherever_it_is_cut(seed):
    chance = random.Random(seed)
    values = {f"v{n}": invent(chance) for n in range(6)}
    wire = boundary({"hide_from_agent": {"card": []}} if seed % 2 else None, **values)
    for value in [*values.values()] * 4:
        text, stack = disguise(value, chance)
        body = f"data: {value} and {text} ; paid with 4111 1111 1111 1111 today\n\n".encode()
        stream, sent, at = wire.stream("s"), b"", 0
        while at < len(body):
            size = chance.choice([1, 2, 7, 40, 200])
            sent += stream.feed(body[at : at + size])
            at += size
        assert (sent + stream.finish()).decode() == wire.inbound_text("s", body.decode()), (value, stack)


@pytest.mark.parametrize("seed", SEEDS)
def test_json_stays_valid_and_redaction_is_idempotent_on_scraps(seed):
    chance = random.Random(seed)
    scraps = [
        *"\"\\'{}[],:= \n\t@%&;/-.",
        *["password", "token", "phone", "passport_no", '":', '":"', "\\n", "\\u00", "%40", "é", "\ud800", "Bearer "],
        *["bob@example.com", "4111111111111111", "007123", "123456", 'a","b12', "EMP-1", "[private:pin]", "x9Yz81Qw"],
    ]

    def grow(depth):
        match chance.randrange(6 if depth else 3):
            case 0 | 1:
                return "".join(chance.choices(scraps, k=chance.randrange(7)))
            case 2:
                return chance.choice([123456, 4111111111111111, -123456.5, True, None, 4155550132])
            case 3:
                return [grow(depth - 1) for _ in range(chance.randrange(4))]
        keys = chance.choices(["a", "password", "token", "phone", "passport_no", "b"], k=3)
        value = {key: grow(depth - 1) for key in keys}
        return value if chance.random() < 0.5 else {"json": json.dumps(value, indent=chance.choice([None, 1]))}

    def check(value):
        if isinstance(value, dict) and "json" in value and not PLACEHOLDER.match(value["json"]):
            check(json.loads(value["json"]))
        elif isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                check(item)

    tape = redactor({"fields": ["passport_no"], "patterns": {"emp": r"EMP-\d.?"}}, pin="123456", odd='a","b12')
    for _ in range(150):
        value = grow(3)
        stored = clean(tape, value)
        check(stored)
        assert "bob@example.com" not in json.dumps(stored), value
        assert clean(tape, stored) == stored, value
