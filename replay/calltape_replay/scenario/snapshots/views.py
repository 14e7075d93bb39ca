"""A reply as a snapshot sees it: one plain value, with what its strings hold opened up.

A string that holds data becomes an object with one key, which says what it was: `$json`, `$python`, `$xml`, `$table`,
`$lines` or `$base64`. An object whose keys differ between runs is stored as `$entries`, a list of `{key, value}`.
"""

import base64
import hashlib
import re
from collections.abc import Iterable

from calltape_oracles.state.changes import Change
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.result import Result, data_admits_failure
from calltape_proxy.values import payloads, walk
from calltape_replay.scenario.snapshots.format import PARTS

LINES, ENTRIES, BASE64 = "$lines", "$entries", "$base64"
COERCIBLE = (LINES, ENTRIES, BASE64)  # `in_form_of` gives a value such a form where another run's had it
_FORMATS: dict[payloads.Format, str] = {
    payloads.json_container: "$json",
    payloads.python_literal: "$python",
    payloads.xml: "$xml",
    payloads.table: "$table",
}
WRAPPERS = frozenset((*COERCIBLE, *_FORMATS.values()))
# These describe the connection, the server or a browser's policy, and not the resource.
_NOT_DATA = re.compile(
    r"date|server|via|age|vary|connection|keep-alive|upgrade|te|trailer|alt-svc|transfer-encoding|accept-ranges"
    r"|content-(length|encoding|md5|digest)|cache-control|pragma|expires|x-powered-by|server-timing|nel|report-to"
    r"|access-control-.*|cross-origin-.*|.*-policy(-report-only)?|strict-transport-security|origin-agent-cluster"
    r"|x-(frame-options|content-type-options|xss-protection|dns-prefetch-control|download-options)"
    r"|x-permitted-cross-domain-policies|x-calltape-.*"
)
_PYTHON_TIME = re.compile(r"datetime\.(?:datetime|date)\((\d+(?:, \d+){2,6})(, tzinfo=.*)?\)")
_DATA_AFTER_WORDS = re.compile(r"([^{\[\n]{1,200}[:\s])\s*([{\[].*[}\]])\s*", re.DOTALL)
_FENCE = re.compile(r"^```\w*\n(.*?)\n```$", re.DOTALL | re.MULTILINE)
_TABLE_LINES = re.compile(r"(?:^\|.*\|[ \t]*(?:\n|\Z)){2,}", re.MULTILINE)
_JSON_LINES = re.compile(r"^[{\[][ \t]*\n(?:[ \t].*\n)+[}\]][ \t]*$", re.MULTILINE)
_FAILURE_TEXT = re.compile(r"\W*(error|failed|failure|exception|traceback)\b", re.IGNORECASE)
_FAILURE_WORDS = re.compile(
    r"error|fail|exception|\b(not|cannot|unable|invalid|unknown|no such|sorry)\b|n't\b", re.IGNORECASE
)
_MAX_DEPTH = 4  # of strings inside strings
_BASE64_LINES = re.compile(r"(?:[A-Za-z0-9+/]{60,76}\r?\n)*[A-Za-z0-9+/]*+={0,2}\s?")
_MIN_BASE64 = 16  # a shorter random token would too often decode to text by chance


def reply_view(outcome: str, result: Result, headers: Iterable[tuple[str, str]] = ()) -> dict[str, Json]:
    """Return the parts of a reply. A call that the service did not answer has only its outcome."""
    view: dict[str, Json] = {"outcome": "denied" if outcome == "expired" else outcome}
    if outcome not in ("ok", "error"):
        return view
    if result.is_api:
        view |= _api_parts(result, headers)
    elif result.error is not None:
        view["error"] = opened(result.error)
    else:
        view |= _tool_parts(result)
    return {part: view[part] for part in PARTS if view.get(part) is not None}


def reports_failure(view: dict[str, Json], *, expected: bool = False) -> bool:
    """Return whether a reply is a failure: by its outcome, or because what came with a success says so.

    Where a failure is `expected`, its text may say so in more ways than by its first word.
    """
    data, lines = view.get("data"), view.get("text") or [""]
    if data_admits_failure(data):
        return True
    if expected and _FAILURE_WORDS.search(str(lines[0])):
        return True
    messages = [data.get(key) for key in ("status", "message")] if expected and isinstance(data, dict) else []
    if any(isinstance(text, str) and _FAILURE_WORDS.search(text.replace("_", " ")) for text in messages):
        return True
    return view["outcome"] != "ok" or _FAILURE_TEXT.match(str(lines[0])) is not None


def state_view(changes: Iterable[Change]) -> dict[str, Json]:
    """Return what a run changed in a state source."""
    return {"outcome": "ok", "changes": [opened(change.as_json()) for change in changes]}


def _api_parts(result: Result, headers: Iterable[tuple[str, str]]) -> dict[str, Json]:
    parts: dict[str, Json] = {"status": result.status, "headers": _data_headers(headers, result.status) or None}
    form = result.value.get("format")
    if form == "base64":
        parts["blocks"] = [_binary(result.text)]
    elif form == "text":
        parts |= _text_parts([result.text])
    else:
        parts["data"] = opened(result.data)
    return parts


def _data_headers(headers: Iterable[tuple[str, str]], status: int | None) -> dict[str, Json]:
    kept: dict[str, list[str]] = {}
    cookies = []
    for written, value in headers:
        name = written.lower()
        if _NOT_DATA.fullmatch(name) or (name == "allow" and status != 405):
            continue
        if name == "etag":  # it is a digest of the body, which is compared in full
            value = "present"
        elif name == "set-cookie":
            cookies.append(f"set-cookie {value.partition('=')[0]}")
            continue
        elif name == "content-type":
            value = value.partition(";")[0].strip().lower()
        kept.setdefault(name, []).append(value)
    view: dict[str, Json] = {name: ", ".join(values) for name, values in sorted(kept.items())}
    return view | dict.fromkeys(sorted(cookies), True)


def _tool_parts(result: Result) -> dict[str, Json]:
    value = result.value if isinstance(result.value, dict) else {}
    content, structured = value.get("content"), value.get("structuredContent")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    parts = _text_parts(result.texts)
    if structured is not None:
        parts["structured"] = True
        if not _wraps_text(structured, result.texts):
            parts["data"] = opened(structured)
            parts["text"] = None if _repeats(result.texts, structured) else _lines_of_all(result.texts)
    parts["blocks"] = [_block(block) for block in blocks if not isinstance(block.get("text"), str)] or None
    return parts


def _wraps_text(structured: Json, texts: list[str]) -> bool:
    """SDKs give a tool that returns text a structured copy too, such as `{"result": TEXT}`."""
    if not (isinstance(structured, dict) and len(structured) == 1 and texts):
        return False
    (inner,) = structured.values()
    if isinstance(inner, list) and all(isinstance(block, dict) and block.get("type") == "text" for block in inner):
        return [block.get("text") for block in inner] == texts
    return bool(inner == "\n".join(texts))


def _repeats(texts: list[str], structured: Json) -> bool:
    """Return whether the text blocks are only a copy of the structured content, or of the one value in it."""
    copies = [payload.value if (payload := payloads.read(text, [payloads.json_value])) else text for text in texts]
    if copies == [structured]:
        return True
    if isinstance(structured, dict) and len(structured) == 1:
        (inner,) = structured.values()
        return bool(inner in (copies, texts) or [inner] == copies)
    return False


def _text_parts(texts: list[str]) -> dict[str, Json]:
    if len(texts) == 1:
        payload = payloads.read(texts[0], [payloads.json_container, payloads.python_literal])
        if payload:
            return {"data": _contents(payload, 1)}
    return {"text": _lines_of_all(texts)}


def _lines_of_all(texts: list[str]) -> list[Json]:
    return [line for text in texts for line in _lines(text, 0)]


def _block(block: dict[str, Json]) -> Json:
    kept = {key: item for key, item in block.items() if key != "_meta"}
    for key in ("data", "blob"):
        if isinstance(kept.get(key), str):
            kept[key] = _binary(kept[key])
    if isinstance(kept.get("resource"), dict):
        kept["resource"] = _block(kept["resource"])
    return opened(kept)


def _binary(encoded: str) -> dict[str, Json]:
    return {"digest": hashlib.sha256(encoded.encode()).hexdigest()[:12], "empty": not encoded}


def opened(value: Json, depth: int = 0) -> Json:
    """Return a value in which each string that holds data or several lines is opened up."""
    return walk.map_strings(value, lambda text: _opened_text(text, depth))


def _opened_text(text: str, depth: int) -> Json:
    if depth >= _MAX_DEPTH:
        return text
    decoded = _decoded(text) if len(text) >= _MIN_BASE64 else None
    if decoded and re.search(r'\s|":', decoded):  # an encoded id or cursor stays whole, to agree with its copies
        return {BASE64: _opened_text(decoded, depth + 1)}
    data = _data_in(text, depth)
    if data is not None:
        return data
    if "\n" in text:
        return {LINES: _lines(text, depth)}
    return text


def _decoded(text: str) -> str | None:
    """Return the text that a string spells in base64, or None if it spells none."""
    if not _BASE64_LINES.fullmatch(text):
        return None
    try:
        decoded = base64.b64decode(text).decode()
    except ValueError:
        return None
    return decoded if "".join(decoded.split()).isprintable() else None


def _data_in(text: str, depth: int) -> Json:
    if "\n" not in text and text.lstrip()[:1] not in ("{", "[", "<"):
        return None
    payload = payloads.read(text, _FORMATS)
    if payload is None or (payload.format is payloads.table and not payload.value):
        return None
    if payload.format is payloads.xml and re.search(r"<html|>[^<]*\w[^<]*<\w|</\w+>[^<]*\w", text, re.IGNORECASE):
        return None  # words between the elements would lose their order
    return {_FORMATS[payload.format]: _contents(payload, depth + 1)}


def _contents(payload: payloads.Payload, depth: int) -> Json:
    value = payload.value
    if payload.format is payloads.python_literal:
        value = walk.map_strings(value, _with_iso_time)
    return opened(value, depth)


def _with_iso_time(text: str) -> str:
    """Return `datetime.datetime(2026, 1, 5, 10, 0)` in ISO 8601, and any other string as it is."""
    found = _PYTHON_TIME.fullmatch(text)
    if not found:
        return text
    numbers = [int(number) for number in found[1].split(", ")]
    day = "{:04}-{:02}-{:02}".format(*numbers)
    if len(numbers) == 3:
        return day
    hour, minute, second, microsecond = [*numbers[3:], 0, 0, 0][:4]
    time = f"{day}T{hour:02}:{minute:02}:{second:02}"
    if microsecond:
        time += f".{microsecond:06}"
    if found[2] and re.search("utc", found[2], re.IGNORECASE):
        return f"{time}Z"
    return time + (found[2] or "")


def _lines(text: str, depth: int) -> list[Json]:
    """Return a text's lines. Data among them, such as a table or a block of JSON, is one item."""
    text = text.replace("\r\n", "\n")
    data = _data_in(text, depth)
    if data is not None:
        return [data]
    for pattern in (_FENCE, _JSON_LINES, _TABLE_LINES):
        lines: list[Json] = []
        end = 0
        for found in pattern.finditer(text):
            group = pattern.groups
            data = _data_in(found[group].rstrip("\n"), depth)
            if data is not None:
                before = text[end : found.start(group)].removesuffix("\n")
                lines += _lines(before, depth) if before else []
                lines.append(data)
                end = found.end(group) + text.startswith("\n", found.end(group))
        if end:
            return lines + (_lines(text[end:], depth) if text[end:] else [])
    introduced = _words_and_data(text, depth)
    if introduced:
        return introduced
    if text.lstrip().startswith("<"):
        text = re.sub(r"(</\w+>)(?=<)", "\\1\n", text)
    return [item for line in text.split("\n") for item in _line(line, depth)]


def _line(line: str, depth: int) -> list[Json]:
    data = _data_in(line, depth)
    if data is not None:
        return [data]
    return _words_and_data(line, depth) or [line]


def _words_and_data(text: str, depth: int) -> list[Json]:
    """Return the two parts of a text such as `Created: {"id": 1}`, or an empty list for any other."""
    found = _DATA_AFTER_WORDS.fullmatch(text)
    data = _data_in(found[2], depth) if found and "{" in found[2] else None
    if found is None or data is None:
        return []
    return [found[1].rstrip(), data]


def wrapper_of(value: Json) -> str | None:
    """Return the key that marks an opened string or `$entries`, or None for any other value."""
    if isinstance(value, dict) and len(value) == 1:
        (key,) = value
        if key in WRAPPERS:
            return str(key)
    return None


def as_entries(fields: dict[str, Json]) -> dict[str, Json]:
    """Return an object as `$entries`."""
    if wrapper_of(fields) == ENTRIES:
        return fields
    return {ENTRIES: [{"key": key, "value": value} for key, value in fields.items()]}


def in_form_of(model: Json, value: Json) -> Json:
    """Return a value as `$lines`, `$entries` or `$base64` if the model is so and the value can be."""
    wrapper = wrapper_of(model)
    if wrapper == LINES and isinstance(value, str):
        return {LINES: [value]}
    if wrapper == ENTRIES and isinstance(value, dict):
        return as_entries(value)
    if wrapper == BASE64 and isinstance(value, str) and (decoded := _decoded(value)) is not None:
        return {BASE64: _opened_text(decoded, 1)}
    return value


def plain_text(value: Json) -> str:
    """Return lines, or any other part of a view, as one string."""
    if wrapper_of(value) == LINES:
        value = value[LINES]
    if isinstance(value, list):
        return "\n".join(map(jsontext.as_text, value))
    return jsontext.as_text(value)
