"""Turns a stored view back into a call, which is what a step's own expectations and links are judged on."""

import base64

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.protocols.message import Head
from calltape_proxy.values import walk
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.snapshots import views


def call_of(step: Step, view: dict[str, Json]) -> CallRecord:
    """Return a call whose reply has this view."""
    call = CallRecord(session="", seq=0, name=step.call, tool_class="read", outcome=view["outcome"], started=0)
    data = _closed(view.get("data"))
    text = _joined(view.get("text", []))
    if "error" in view:
        call.error = _closed(view["error"])
    elif "status" in view and "text" in view:
        call.result = {"status": view["status"], "body": text, "format": "text"}
    elif "status" in view:
        call.result = {"status": view["status"], "body": data}
    else:
        if "text" not in view and data is not None:
            text = jsontext.dump_text(data)
        call.result = {"content": [{"type": "text", "text": text}, *_closed(view.get("blocks", []))]}
        if view.get("structured") and data is not None:
            call.result["structuredContent"] = data
        if call.outcome != "ok":
            call.result["isError"] = True
    return call


def head_of(view: dict[str, Json]) -> Head:
    """Return the headers whose values a view has."""
    return Head([(name, value) for name, value in view.get("headers", {}).items() if isinstance(value, str)])


def is_exact(view: dict[str, Json], *, as_text: bool) -> bool:
    """Return whether `call_of` gives the reply's data, or else its text, just as the service did."""
    if view["outcome"] not in ("ok", "error") or "blocks" in view or OPENING in jsontext.dump_text(view):
        return False
    if ("data" in view) == as_text and (as_text or view.get("structured")):
        return False  # the spacing of JSON is not stored, and nor is a structured copy of a text
    opened = views.WRAPPERS - {views.LINES, views.ENTRIES}
    has_data_in_lines = not all(isinstance(line, str) for line in view.get("text", []))
    return not has_data_in_lines and not any(text in opened for _, text in walk.strings(view, keys=True))


def _closed(value: Json) -> Json:
    """Return a value with what was opened up as strings again. A table or XML becomes JSON, so it is not exact."""
    wrapper = views.wrapper_of(value)
    if wrapper == views.ENTRIES:
        return {entry["key"]: _closed(entry["value"]) for entry in value[wrapper]}
    if wrapper == views.LINES:
        return _joined(value[wrapper])
    if wrapper == views.BASE64:
        return base64.b64encode(jsontext.as_text(_closed(value[wrapper])).encode(errors="replace")).decode()
    if wrapper:
        return jsontext.dump_text(_closed(value[wrapper]))
    if isinstance(value, dict):
        return {key: _closed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_closed(item) for item in value]
    return value


def _joined(lines: list[Json]) -> str:
    return "\n".join(jsontext.as_text(_closed(line)) for line in lines)
