"""What a call returned: an MCP tool result, an API response, or a JSON-RPC error."""

from dataclasses import dataclass
from typing import Any, Self

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json

OUTCOME_KEY = "calltape/outcome"  # in a reply that calltape made in the service's place
MISS_KEY = "calltape/miss"  # beside the outcome, where playback has no recording for a call


@dataclass(frozen=True, slots=True, repr=False)
class Result:
    """A view of a reply's `result` and `error` members. Either may be any JSON, since a service wrote it.

    An MCP result is `{content, structuredContent?, isError?}`. An API's is `{status, body, format?}`, where a format
    of `text` or `base64` marks a body that is not JSON.
    """

    value: Json = None
    error: Json = None

    @classmethod
    def from_reply(cls, reply: Json) -> Self:
        """Return the result in a whole JSON-RPC reply, such as a `Message.value` or a `MessageRecord.body`."""
        if not isinstance(reply, dict):
            return cls()
        return cls(reply.get("result"), reply.get("error"))

    @property
    def is_api(self) -> bool:
        """Whether this is an HTTP response rather than an MCP tool result."""
        return isinstance(self.value, dict) and "status" in self.value and "content" not in self.value

    @property
    def status(self) -> int | None:
        """An API's HTTP status, or None for any other result."""
        status = self.value["status"] if self.is_api else None
        return status if type(status) is int else None

    @property
    def texts(self) -> list[str]:
        """The text of each of an MCP result's text blocks."""
        return [block["text"] for block in self._blocks if isinstance(block.get("text"), str)]

    @property
    def text(self) -> str:
        """An API's body, a JSON-RPC error's message, or the text blocks joined by newlines."""
        if self.is_api:
            body = self.value.get("body")
            return "" if body is None else jsontext.as_text(body)
        message = _member(self.error, "message")
        if isinstance(message, str):
            return message
        return "\n".join(self.texts)

    @property
    def data(self) -> Json:
        """An API's JSON body; else `structuredContent`; else the JSON in the first text block; else None."""
        if self.is_api:
            return None if "format" in self.value else self.value.get("body")
        structured = _member(self.value, "structuredContent")
        if structured is not None:
            return structured
        return self._json_in_text()

    @property
    def data_or_text(self) -> Json:
        """`data` where there is any, and otherwise `text`."""
        data = self.data
        return self.text if data is None else data

    @property
    def failed(self) -> bool:
        """Whether there is no result, or it has `isError`, or an HTTP status of 400 or more."""
        return is_failure(self.value)

    @property
    def admits_failure(self) -> bool:
        """Whether the data says that the call failed, whatever its outcome."""
        return data_admits_failure(self.data) or data_admits_failure(self._json_in_text())

    @property
    def outcome(self) -> Outcome:
        """`ok`, `error`, or the outcome that calltape stated where it answered in the service's place."""
        if not self.failed:
            return "ok"
        return self.proxy_outcome or "error"

    @property
    def proxy_outcome(self) -> Outcome | None:
        """The outcome that calltape stated in a reply of its own, such as `denied`, or None for any other reply."""
        outcome: Outcome | None = _member(self._proxy_fields, OUTCOME_KEY)
        return outcome

    @property
    def is_playback_miss(self) -> bool:
        """Whether playback made this reply because it has no recording of the call."""
        return bool(_member(self._proxy_fields, MISS_KEY))

    @property
    def text_for_model(self) -> str:
        """The whole result as a host shows it to a model, with `Error:` before a failure."""
        if not isinstance(self.value, dict) or self.is_api:
            return jsontext.dump_text(self.value)
        text = "\n".join(_block_text(block) for block in self._blocks)
        structured = self.value.get("structuredContent")
        # SDKs repeat a tool's data as text, and wrap a tool's text as `{"result": text}`.
        if structured is not None and structured != {"result": text} and self._json_in_text() is None:
            text = f"{text}\n{jsontext.dump_text(structured)}".lstrip()
        return f"Error: {text}" if self.failed else text

    @property
    def _blocks(self) -> list[dict[str, Any]]:
        content = _member(self.value, "content")
        if not isinstance(content, list):
            return []
        return [block for block in content if isinstance(block, dict)]

    @property
    def _proxy_fields(self) -> Json:
        if self.value is None:
            return _member(self.error, "data")
        return _member(self.value, "body" if self.is_api else "_meta")

    def _json_in_text(self) -> Json:
        try:
            return jsontext.parse(self.texts[0])
        except (IndexError, ValueError):
            return None


def is_failure(value: Json) -> bool:
    """Return `Result(value).failed`, without the cost of making a Result for each relayed reply."""
    if not isinstance(value, dict):
        return True
    status = value.get("status")
    return value.get("isError") is True or (type(status) is int and status >= 400)


def data_admits_failure(data: Json) -> bool:
    """Return whether a result's data is like `{"ok": false}`, `{"status": "failed"}` or `{"error": ...}`."""
    if not isinstance(data, dict):
        return False
    if data.get("errors") or data.get("error") or any(data.get(key) is False for key in ("ok", "success")):
        return True
    return str(data.get("status")).lower() in ("error", "fail", "failed", "failure")


def text_result(text: str) -> dict[str, Any]:
    """Return an MCP tool result with one text block."""
    return {"content": [{"type": "text", "text": text}]}


def error_result(text: str, outcome: Outcome | None = None) -> dict[str, Any]:
    """Return a failed MCP tool result. An `outcome` says that calltape, and not the service, ended the call."""
    result = {**text_result(text), "isError": True}
    if outcome:
        result["_meta"] = {OUTCOME_KEY: outcome}
    return result


def data_result(data: Json) -> dict[str, Any]:
    """Return an MCP tool result that holds the data as text and, if it is an object, as `structuredContent`."""
    result = text_result(jsontext.as_text(data))
    if isinstance(data, dict):
        result["structuredContent"] = data
    return result


def _member(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _block_text(block: dict[str, Any]) -> str:
    """Return a block's text, or a label such as `[image]` for a block that has none."""
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    text = inner.get("text")
    if isinstance(text, str):
        return text
    label = " ".join(str(part) for part in (block.get("type"), inner.get("uri")) if part)
    return f"[{label}]"
