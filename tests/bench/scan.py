"""The speed of redaction, parsing included, with 1,000 known values; and its growth on hostile text. In CPU time."""

import base64
import json
import random
import time
import uuid

from calltape_proxy.config.schema import Config, Private
from calltape_proxy.model import jsontext
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor

MB = 1 << 20
SENTENCE = "the room has a quiet garden view with breakfast included and late checkout near central station café"
WORDS = SENTENCE.split()
HOSTILE = {
    "capitals": lambda size: "A" * size,
    "a.a.a.": lambda size: "a." * (size // 2),
    "base64": lambda size: base64.b64encode(random.Random(1).randbytes(size * 3 // 4)).decode(),
    "key headers, no footer": lambda size: "-----BEGIN PRIVATE KEY-----\n" * (size // 28),
    "one key, no footer": lambda size: "-----BEGIN PRIVATE KEY-----\n" + ("MIIEvQIB" * 8 + "\n") * (size // 65),
    "digits": lambda size: "4" * size,
    "digit groups": lambda size: "4000 " * (size // 5),
    "a@a@": lambda size: "a@" * (size // 2),
    "backslashes": lambda size: "\\" * size,
    "%2525": lambda size: "%" + "25" * (size // 2),
    "password=": lambda size: "password=" * (size // 9),
    "address: address:": lambda size: "address: " * (size // 9),
    "open objects": lambda size: '{"dob":' * (size // 7),
    "open tags": lambda size: "<dob></a>" * (size // 9),
    "headers only": lambda size: "dob,ssn\n\n" * (size // 9),
    "ragged table": lambda size: "|dob|ssn|a|\n" + "|1\n" * (size // 3),
    "open quotes": lambda size: "dob,ssn\n" + '"a,\n' * (size // 4),
    "born born": lambda size: "born " * (size // 5),
    "AbAb": lambda size: "name: Ann Lee " + "Ab" * (size // 2),
    "rows of tuples": lambda size: "('dob', 'x')\n" * (size // 13),
    "key key": lambda size: "key=" + "keykey=" * (size // 7),
}


def rows(chance, count):
    return [
        {
            "id": str(uuid.UUID(int=chance.getrandbits(128))),
            "name": " ".join(chance.choices(WORDS, k=3)).title(),
            "description": " ".join(chance.choices(WORDS, k=14)),
            "price": chance.randrange(5000, 90000) / 100,
            "available": chance.random() < 0.5,
            "createdAt": f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}T10:{chance.randrange(60):02}:00Z",
            "updated": chance.randrange(1_700_000_000_000, 1_800_000_000_000),
            "url": f"https://hotel.example/rooms/{chance.randrange(10000)}",
        }
        for _ in range(count)
    ]


def result(data):
    content = [{"type": "text", "text": json.dumps(data, ensure_ascii=False)}]
    return {"jsonrpc": "2.0", "id": 7, "result": {"content": content, "structuredContent": data, "isError": False}}


def seconds(work, inputs):
    """The best of five rounds, for one input."""
    best = float("inf")
    for _ in range(5):
        start = time.process_time()
        for item in inputs:
            work(item)
        best = min(best, time.process_time() - start)
    return best / len(inputs)


def main():
    chance = random.Random(0)
    private = {f"v{n}": Private(value=base64.urlsafe_b64encode(chance.randbytes(15)).decode()) for n in range(1000)}
    redact = Redactor(Key.random(), Config(private=private)).redact
    assert redact(private["v1"].value).text == '"[private:v1]"'

    params = {"name": "search_rooms", "arguments": {"guests": 2, "city": "Lisbon"}}
    small = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params} for n in range(2000)]
    print(f"{'small request':34}{seconds(redact, small) * 1e6:8.1f} µs")
    replies = [result({"guest": f"guest{n}@example.com", "rooms": rows(chance, 1)}) for n in range(2000)]
    print(f"{'1 KB result with an email':34}{seconds(redact, replies) * 1e6:8.1f} µs")

    plain = rows(chance, 1600)
    with_emails = [{**row, "guest": f"guest{n}@example.com"} if n % 10 == 0 else row for n, row in enumerate(plain)]
    with_phones = [{**row, "phone": f"+1415555{n:04}"} for n, row in enumerate(plain)]
    with_one_person = [*plain[:800], {**plain[800], "email": "guest@example.com"}, *plain[801:]]
    for name, data in (
        ("1 MB result", plain),
        ("1 MB, a person in one row", with_one_person),
        ("1 MB, an email in every tenth row", with_emails),
        ("1 MB, a person in every row", with_phones),
    ):
        raw = jsontext.dump(result({"rooms": data}))
        took = seconds(lambda raw: redact(jsontext.parse(raw)), [raw])
        print(f"{name:34}{len(raw) / took / 1e6:8.1f} MB/s, {took / seconds(json.loads, [raw]):.1f} times json.loads")

    text_only = result({"rooms": plain})
    del text_only["result"]["structuredContent"]
    raw = jsontext.dump(text_only)
    took = seconds(lambda raw: redact(jsontext.parse(raw)), [raw])
    print(f"{'0.5 MB, as text alone':34}{len(raw) / took / 1e6:8.1f} MB/s")

    print("hostile text: MB/s, and the time for 512 KB over that for 128 KB (4 is linear)")
    for name, make in HOSTILE.items():
        took = []
        redact(make(MB // 64))  # the patterns that it needs are compiled on first use
        for text in (make(MB // 8), make(MB // 2)):
            start = time.process_time()
            redact(text)
            took.append(time.process_time() - start)
        print(f"  {name:32}{MB / 2 / took[1] / 1e6:8.1f}{took[1] / took[0]:6.1f}")


if __name__ == "__main__":
    main()
