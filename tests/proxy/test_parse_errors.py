import gzip

import pytest

from calltape_proxy.protocols import api, codings
from calltape_proxy.protocols.message import UNREADABLE, Head, Message, ParseError

DEEP = b"[" * 300_000


@pytest.mark.parametrize(
    ("raw", "strict", "kind", "is_readable"),
    [
        (b'{"a":1}', True, None, True),
        (b"", True, None, False),
        (b'{"a":1,"a":2}', False, None, True),
        (b'{"a":1,"a":2}', True, "invalid", True),
        (b'"a\nb"', True, "invalid", True),
        (b"hello", False, "invalid", False),
        (b"hello", True, "invalid", False),
        pytest.param(DEEP, False, "too-complex", False, id="deep"),
        pytest.param(DEEP, True, "too-complex", False, id="deep-strict"),
    ],
)
def test_the_kind_of_a_parse_error(raw, strict, kind, is_readable):
    message = Message.parse(raw, strict=strict)
    assert (message.parse_error and message.parse_error.kind) == kind
    assert (message.value is not UNREADABLE) == is_readable
    assert message.is_too_complex == (kind == "too-complex")


def test_the_kind_does_not_depend_on_the_wording():
    assert Message.unread(Head([]), ParseError("any words", "too-complex")).is_too_complex
    assert not Message.unread(Head([]), ParseError("is nested too deeply")).is_too_complex


def test_a_compressed_body_that_is_too_complex_is_not_kept_unpacked():
    message = codings.read_body(gzip.compress(DEEP), Head([("content-encoding", "gzip")]), 1 << 20, Message.parse)
    assert (message.raw, message.is_too_complex) == (b"", True)


@pytest.mark.parametrize("charset", ["undefined", "idna", "hex", "unheard-of"])
def test_a_charset_that_is_no_text_encoding_is_read_as_utf_8(charset):
    head = Head([("content-type", f"text/plain; charset={charset}")], "POST", "/notes")
    assert api.read_request(Message.parse("é".encode(), head)).params["arguments"] == {"body": "é"}
