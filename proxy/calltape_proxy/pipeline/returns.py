"""Applies a tool's `returns` to every copy of its result. What cannot be cut is withheld."""

import re
from typing import Any

from calltape_proxy.config.schema import Config
from calltape_proxy.gate.matching import match
from calltape_proxy.gate.route_patterns import covers_service
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.errors import Refusal
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import CallRequest
from calltape_proxy.model.result import error_result
from calltape_proxy.pipeline.exchange import Exchange, Pending
from calltape_proxy.pipeline.masking import DESCRIBES_BODY
from calltape_proxy.pipeline.session import Session
from calltape_proxy.privacy import cutting
from calltape_proxy.privacy.cutting import WRAPPER, Fields
from calltape_proxy.protocols import api, rpc, tool_patterns
from calltape_proxy.protocols.message import Message
from calltape_proxy.values import payloads
from calltape_proxy.values.bounded import BoundedDict
from calltape_proxy.values.pointer import MISSING

NOT_CUT = (
    "calltape withheld this result: only some of its fields may be shown (`returns`), and it is not JSON that can be "
    "cut down to them. The call itself was made, so do not repeat it; tell the user."
)
_ERROR_WITHHELD = "The service reported an error. calltape withheld its text, which holds data (`returns`)."
_PROTOCOL_KEYS = ("isError", "resultType", "ttlMs", "cacheScope", "requestState", "inputRequests")
_TASK_KEYS = ("taskId", "status", "createdAt", "lastUpdatedAt", "ttl", "ttlMs", "pollInterval", "pollIntervalMs")
_ERROR_KEYS = ("error", "message", "detail", "title", "code")
_HOLDS_RECORD = re.compile(r"""["']\s*:\s*["'\[{\d]|\w=["']|</\w+>""")
_MAX_TASKS = 10_000


def fields_for(config: Config, request: CallRequest) -> Fields | None:
    """Return the fields that the agent gets of a tool's result, or None for all. The most exact name decides."""
    for pattern in sorted(config.tools, key=lambda name: ("*" in name, -len(name))):
        returns = config.tools[pattern].returns
        if returns is not None and match(request, pattern) is not False:
            return cutting.fields_of(returns)
    return None


def with_cut_schema(config: Config, service: str, tool: Tool) -> Tool:
    """Return a tool's definition with only the returned fields in its output schema."""
    fields = fields_for(config, CallRequest(service, tool["name"]))
    if fields is None or not isinstance(tool.get("outputSchema"), dict):
        return tool
    return {**tool, "outputSchema": cutting.cut_schema(tool["outputSchema"], fields)}


class Returns:
    """Cuts one session's results."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._proxy = session.proxy
        self._tasks = BoundedDict[str, Fields | None](_MAX_TASKS)  # by the id of the task that a call started

    def applies_to(self, exchange: Exchange) -> bool:
        """Return whether the exchange's reply is to be cut."""
        return self._fields(exchange) is not None

    def apply(self, exchange: Exchange | None, pending: Pending | None, message: Message) -> Message:
        """Return the message as the agent may see it, which is the same object if nothing applies."""
        if message.streamed:  # only the tape's copy, since no stream of a result that is cut goes out in pieces
            return message
        if isinstance(message, api.ApiReply | api.ApiEvent):
            fields = self._fields(exchange) if exchange else None
            if fields is None:
                return message
            if isinstance(message, api.ApiEvent):
                return _cut_event(message, fields)
            assert exchange
            return self._cut_response(exchange, message, fields)
        if pending and pending.call:
            fields = fields_for(self._proxy.config, pending.call.requested)
            self._note_task(message.result, fields)
            return self._cut_reply(message, fields)
        request = pending.request if pending else message
        if (request.method or "").startswith(("tasks/", "notifications/tasks")):
            return self._cut_task_message(request, message)
        # A second reply to one call, or one under an id that only a lenient client would take for the call's.
        is_stray = pending is None and message.is_reply and {"content", "structuredContent"} & message.result.keys()
        if is_stray and self._cuts_any_tool():
            return rpc.with_result(message, error_result(NOT_CUT))
        return message

    def _fields(self, exchange: Exchange) -> Fields | None:
        if exchange.call is None or exchange.by_page:
            return None
        return fields_for(self._proxy.config, exchange.call.requested)

    def _cuts_any_tool(self) -> bool:
        cut = [name for name, tool in self._proxy.config.tools.items() if tool.returns is not None]
        owners = [tool_patterns.parse(name).service for name in cut]
        return any(owner is None or covers_service(owner, self._session.service) is not False for owner in owners)

    def _note_task(self, result: dict[str, Any], fields: Fields | None) -> None:
        task = result.get("task", result)
        if isinstance(task, dict) and isinstance(task.get("taskId"), str):
            self._tasks[task["taskId"]] = fields

    def _cut_reply(self, reply: Message, fields: Fields | None) -> Message:
        if fields is None:
            return reply
        if not reply.is_reply:  # an HTTP failure in the reply's place, such as a gateway's page
            return _replaced(reply, {"error": _ERROR_WITHHELD}) if reply.raw else reply
        value = {key: reply.value[key] for key in ("jsonrpc", "id") if key in reply.value}
        if "result" in reply.value:
            value["result"] = self._cut_result(reply.value["result"], fields)
        else:
            value["error"] = self._cut_error(reply.value["error"])
        return _replaced(reply, value)

    def _cut_task_message(self, request: Message, message: Message) -> Message:
        if not self._cuts_any_tool():
            return message
        if message.is_reply and (request.method == "tasks/result" or "error" in message.value):
            return self._cut_reply(message, self._fields_of_task(request.params))
        if message.result:
            listed = message.result.get("tasks")
            if isinstance(listed, list):
                result = {**message.result, "tasks": [self._cut_task(task) for task in listed]}
            else:
                result = self._cut_task({"taskId": request.params.get("taskId"), **message.result})
            return _replaced(message, {**message.value, "result": result})
        if message.params:
            return _replaced(message, {**message.value, "params": self._cut_task(message.params)})
        return message

    def _fields_of_task(self, task: dict[str, Any]) -> Fields | None:
        """A task that another connection started may be any tool's, so none of its fields are shown."""
        task_id = task.get("taskId")
        return self._tasks.get(task_id, frozenset()) if isinstance(task_id, str) else frozenset()

    def _cut_task(self, task: Json) -> Json:
        if not isinstance(task, dict):
            return task
        fields = self._fields_of_task(task)
        return task if fields is None else self._cut_result(task, fields)

    def _cut_result(self, result: Json, fields: Fields) -> dict[str, Any]:
        """Return a new result that has only the protocol's own keys and the listed fields."""
        if not isinstance(result, dict) or not fields:
            task = result if isinstance(result, dict) and "taskId" in result else None
            if task is None:
                return error_result(NOT_CUT)
            result = task
        new = {key: result[key] for key in (*_PROTOCOL_KEYS, *_TASK_KEYS) if key in result}
        if "cacheScope" in new:
            new["cacheScope"] = "private"
        if isinstance(meta := result.get("_meta"), dict):
            new["_meta"] = {key: item for key, item in meta.items() if key.startswith("io.modelcontextprotocol/")}
        if isinstance(result.get("task"), dict):
            new["task"] = self._cut_result(result["task"], fields)
        if "taskId" in result and result.get("result") is not None:
            new["result"] = self._cut_result(result["result"], fields)
        if "taskId" in result and "error" in result:
            new["error"] = self._cut_error(result["error"])
        if "content" in result or "structuredContent" in result:
            new.update(self._cut_content(result, fields))
        return new

    def _cut_content(self, result: dict[str, Any], fields: Fields) -> dict[str, Any]:
        is_error = result.get("isError") is True
        blocks = result.get("content") if isinstance(result.get("content"), list) else []
        texts = [text for text in map(_text_of, blocks or []) if text is not None]
        structured = result.get("structuredContent")
        if is_error:
            return {"content": [_text_block(self._cut_error_text(text, fields)) for text in texts]}
        if structured is not None:
            is_wrapped = isinstance(structured, dict) and set(structured) == {WRAPPER}
            if is_wrapped:
                data = cutting.cut(structured[WRAPPER], cutting.unwrapped(fields))
            else:
                data = cutting.cut(structured, fields)
            if data is MISSING:
                return error_result(NOT_CUT)
            # The text is made anew, since a service's own may be prose about the fields that were cut.
            content = [_text_block(jsontext.as_text(data))]
            return {"content": content, "structuredContent": {WRAPPER: data} if is_wrapped else data}
        documents = [document for text in texts for document in _documents(text)]
        if result.get("content") and not documents:
            return error_result(NOT_CUT)
        return {"content": [_text_block(jsontext.dump_text(_cut_document(one, fields))) for one in documents]}

    def _cut_response(self, exchange: Exchange, response: Message, fields: Fields) -> Message:
        assert response.head
        status, body, form = response.result["status"], response.result["body"], response.result.get("format")
        if not response.raw and not response.parse_error:
            return response
        is_failure = status >= 300
        new: Json
        if form is None and isinstance(body, dict | list):
            new = self._cut_error_body(body, fields) if is_failure else cutting.cut(body, fields)
        elif is_failure:
            new = self._cut_error_text(body, fields) if isinstance(body, str) and form != "base64" else _ERROR_WITHHELD
            form = None if form is None and isinstance(body, str) else "text"
        elif form == "text" and (rows := payloads.read(body, [payloads.json_lines])):
            new = "".join(jsontext.dump_text(_cut_document(row, fields)) + "\n" for row in rows.value)
        else:
            return exchange.adapter.refusal(exchange.request, Refusal(NOT_CUT, "uncertain"))
        result = {"status": status, "body": new, **({"format": form} if form else {})}
        return _replaced(response, {"id": 0, "result": result})

    def _cut_error(self, error: Json) -> dict[str, Any]:
        """Return a JSON-RPC error without its `data`."""
        error = error if isinstance(error, dict) else {}
        code = error.get("code")
        message = self._error_sentence(jsontext.as_text(error.get("message")))
        return {"code": code if isinstance(code, int) else rpc.SERVICE_FAILED, "message": message}

    def _cut_error_text(self, text: str, fields: Fields) -> str:
        held = payloads.embedded_json(text)
        if held is None:
            return self._error_sentence(text)
        return jsontext.dump_text(self._cut_error_body(held, fields))

    def _cut_error_body(self, body: Json, fields: Fields) -> Json:
        """Return the listed fields of an error, and those that say what went wrong."""
        new = cutting.cut(body, fields)
        if not isinstance(body, dict):
            return new
        for key in _ERROR_KEYS:
            item = body.get(key)
            if key in new or item is None or isinstance(item, list):
                continue
            if isinstance(item, dict):
                new[key] = self._cut_error_body(item, frozenset())
            else:
                new[key] = self._error_sentence(item) if isinstance(item, str) else item
        return new

    def _error_sentence(self, text: str) -> str:
        """The agent needs to know why its call failed, but an error may quote the record."""
        if _HOLDS_RECORD.search(text):
            return _ERROR_WITHHELD
        return self._proxy.redactor.text(text)


def _cut_event(event: Message, fields: Fields) -> Message:
    """Return an event of an API's stream, cut. Data that is not JSON becomes an empty object."""
    if event.raw in (b"", b"[DONE]"):
        return event
    if not isinstance(event.value, dict | list):
        return _replaced(event, {})
    return _replaced(event, _cut_document(event.value, fields))


def _cut_document(document: Json, fields: Fields) -> Json:
    """Cut one of the documents in a text. SDKs write each item of a list by itself, so `/*/id` also means `/id`."""
    if isinstance(document, dict) and fields and all(len(steps) > 1 and steps[0] == "*" for steps in fields):
        is_map = bool(document) and all(isinstance(item, dict) for item in document.values())
        if not is_map:
            fields = frozenset(steps[1:] for steps in fields)
    return cutting.cut(document, fields)


def _documents(text: str) -> list[Json]:
    """Return the JSON that a text consists of: one document, one on each line, or none."""
    held = payloads.embedded_json(text)
    if held is not None:
        return [held]
    rows = payloads.read(text, [payloads.json_lines])
    return rows.value if rows else []


def _text_of(block: Json) -> str | None:
    if isinstance(block, dict) and isinstance(block.get("resource"), dict):
        block = block["resource"]
    text = block.get("text") if isinstance(block, dict) else None
    return text if isinstance(text, str) else None


def _text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _replaced(message: Message, value: Json) -> Message:
    """Return the message with another value, and without the headers that described its old body."""
    edited = message.edited(value)
    return edited.carried(message.head and message.head.without(*DESCRIBES_BODY), message.event)
