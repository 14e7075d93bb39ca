"""Names, payloads, URLs, JSONC tokens and invisible characters."""

import sys
from itertools import islice

import pytest

from calltape_proxy.runtime import invisible
from calltape_proxy.values import jsonc, payloads
from calltape_proxy.values.urls import is_http_url
from calltape_proxy.values.words import words


@pytest.mark.parametrize(
    ("name", "parts", "snake"),
    [
        ("orderID", ("order", "id"), "order_id"),
        ("Order-Id", ("order", "id"), "order_id"),
        ("HTTPStatus", ("http", "status"), "http_status"),
        ("address2.line 1", ("address", "2", "line", "1"), "address2_line_1"),
        ("password密码", ("password",), "password_密_码"),
        ("", (), ""),
    ],
)
def test_words(name, parts, snake):
    assert words(name) == parts
    assert "_".join(words(name, attach_digits=True, other_scripts=True)) == snake


@pytest.mark.parametrize(
    ("text", "held"),
    [(' {"a": 1}', {"a": 1}), ("[]", []), ("1", None), ('"a"', None), ("[private:email:ab12]", None), (["x"], None)],
)
def test_embedded_json(text, held):
    assert payloads.embedded_json(text) == held


def test_a_repeated_key_is_refused_on_request():
    assert payloads.embedded_json('{"a": 1, "a": 2}') == {"a": 2}
    assert payloads.embedded_json('{"a": 1, "a": 2}', unique_keys=True) is None


@pytest.mark.parametrize(
    ("text", "read_as", "value"),
    [
        ("3", payloads.json_value, 3),
        ("{}\n\n[1]", payloads.json_lines, [{}, [1]]),
        ("1\n2", payloads.lines, ["1", "2"]),
    ],
)
def test_the_first_format_that_reads_a_text_is_used(text, read_as, value):
    payload = payloads.read(text, [payloads.json_value, payloads.json_lines, payloads.lines])
    assert (payload.format, payload.value) == (read_as, value)


@pytest.mark.parametrize("url", ["http://a", "https://u:p@a:8/x?y", "http://[::1]:80"])
def test_an_http_url(url):
    assert is_http_url(url)


@pytest.mark.parametrize("url", ["", "a:80", "ftp://a", "http://", "http://a:0", "http://a:x", "http://[::1"])
def test_not_an_http_url(url):
    assert not is_http_url(url)


def test_jsonc_tokens_have_spans_and_lines():
    text = '{ // one\n"a//\\"": /* two\n*/ -1.5, # three\n}'
    found = list(islice(jsonc.tokens(text), 8))
    assert [token.text for token in found] == ["{", '"a//\\""', ":", "-1.5", ",", "}", "", ""]
    assert [token.line for token in found] == [1, 2, 2, 3, 3, 4, 4, 4]
    assert all(text[token.start : token.end] == token.text for token in found)


def test_every_character_that_check_reports_is_spelled_out_for_an_approver():
    characters = "".join(invisible.INVISIBLE.findall("".join(map(chr, range(sys.maxunicode + 1)))))
    assert len(characters) == 611
    assert {"\u3164", "\U000e0100", "\U000e01ef"} <= set(characters)
    assert all(invisible.spelled(f"a{character}b").isascii() for character in characters)


@pytest.mark.parametrize(
    ("text", "shown", "hidden"),
    [
        ("👩\u200d💻 ❤\ufe0f", "👩\u200d💻 ❤\ufe0f", ""),
        ("می\u200cروم", "می\u200cروم", ""),
        ("a\u200db", "a\\u200db", "\u200d"),
        ("💻\u200d\u200d", "💻\\u200d\\u200d", "\u200d\u200d"),
        ("葛\U000e0100", "葛\\U000e0100", ""),
        ("a\x1b\r\n\t\u2028", "a\\x1b\\r\n\t\\u2028", "\x1b"),
    ],
)
def test_ordinary_writing_keeps_its_joiners(text, shown, hidden):
    assert invisible.spelled(text) == shown
    assert invisible.hidden_characters(text) == hidden
