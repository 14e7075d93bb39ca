"""Long base64 is scanned without its noise, and whatever stands in that noise is still found."""

import base64
import json
import random

import pytest

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy import noise
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import binary

TOKEN = "k9Xq2v"
PLANTED = [b"ann.example@harbour.example.org", TOKEN.encode(), b"616e6e2e6578616d706c65406578616d706c652e6f7267"]


@pytest.fixture(scope="module")
def redactor():
    return Redactor(Key.random(), Config(version=2), credentials=[TOKEN])


def upload(data, **fields):
    arguments = {**fields, "file": {"filename": "a.jpg", "base64": base64.b64encode(data).decode()}}
    return {"params": {"arguments": arguments, "http": {"body": "multipart"}}}


def stored_pieces(body, redactor):
    """The bytes of the stored file, on either side of each placeholder."""
    content = json.loads(binary.redact(body, redactor).text)["params"]["arguments"]["file"]["base64"]
    return binary.decode(content, lambda placeholder: "<hidden>").split(b"<hidden>")


@pytest.mark.parametrize("seed", range(6))
def test_values_anywhere_in_a_large_file_are_replaced_and_every_other_byte_is_kept(redactor, seed):
    rng = random.Random(seed)
    pieces = [b"\0%b\0" % rng.randbytes(rng.choice([0, 50, 100_000]) + rng.randrange(3)) for _ in range(4)]
    pieces[seed % 4] = b"\0%b\0" % rng.randbytes(300_000 + seed)
    data = b"".join(piece + value for piece, value in zip(pieces, [*rng.sample(PLANTED, 3), b""], strict=True))
    assert stored_pieces(upload(data), redactor) == pieces


def test_a_value_that_the_same_message_teaches_is_found_in_its_file(redactor):
    before, after = random.Random(1).randbytes(150_000) + b"\0", b"\0" + random.Random(2).randbytes(150_000)
    assert stored_pieces(upload(before + b"tr0ub4dor" + after, password="tr0ub4dor"), redactor) == [before, after]


def test_text_in_any_script_inside_a_large_file_is_read_as_text(redactor):
    table = "姓名,电话,备注\n王小明,13812345678,周末送货上门\n".encode() + PLANTED[0]
    data = b"%b\0%b\0" % (random.Random(5).randbytes(300_000), table)
    stored = b"".join(stored_pieces(upload(data), redactor))
    assert "王小明".encode() not in stored and "周末送货上门".encode() in stored


def test_a_long_secret_is_replaced_whole_under_the_hash_of_all_of_it(redactor):
    secret = base64.b64encode(random.Random(3).randbytes(90_000)).decode()
    stored = json.loads(redactor.redact({"password": secret}).text)
    assert stored == {"password": redactor.scanner.placeholder("secret", secret)}


def test_nearly_all_of_a_photograph_is_left_out():
    text = b'{"data":"%b"}' % base64.b64encode(random.Random(4).randbytes(900_000))
    abridged = noise.Abridged(text, noise.long_runs(text), noise.encoded_text(text), 256).data
    assert len(abridged) < len(text) // 30 and base64.b64decode(json.loads(abridged)["data"], validate=True)
