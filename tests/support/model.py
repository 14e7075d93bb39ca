"""A scripted model on loopback. It speaks Chat Completions with the sparest replies, and three other dialects."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response exactly as given, such as an error."""

    status: int
    body: object = field(default_factory=lambda: {"error": {"message": "scripted failure"}})
    headers: dict = field(default_factory=dict)


def call(name, /, **arguments):
    return [(name, arguments)]


class Request:
    def __init__(self, path, headers, body):
        self.path, self.headers, self.body = path, headers, body
        self.messages = body.get("messages", [])

    @property
    def said(self):
        return [_text(message["content"]) for message in self.messages if message["role"] == "user"]

    @property
    def results(self):
        return [_text(message["content"]) for message in self.messages if message["role"] == "tool"]

    @property
    def data(self):
        """The JSON of the latest result."""
        return json.loads(self.results[-1])

    @property
    def tools(self):
        return {tool["function"]["name"]: tool["function"] for tool in self.body.get("tools", [])}


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class ScriptedModel:
    """`script` maps what the user said last to the model's turns from there; or it is a function of the request.

    A turn is an answer, a list of (tool, arguments), a Raw response, or a function that gives one from the request.
    Arguments given as text are sent as they are. After its last turn the model says "Done."
    """

    def __init__(self, script=None):
        self.script = script or {}
        self.requests = []
        model = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                model.requests.append(request := Request(self.path, self.headers, body))
                raw = model.respond(request)
                data = raw.body.encode() if isinstance(raw.body, str) else json.dumps(raw.body).encode()
                self.send_response(raw.status)
                for name, value in {"content-type": "application/json", **raw.headers}.items():
                    self.send_header(name, value)
                self.send_header("content-length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # an interrupted client hangs up
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.options = ["--model", "scripted", "--base-url", self.url]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, request):
        turn = self.script if callable(self.script) else self._next_turn(request)
        turn = turn(request) if callable(turn) else turn
        if isinstance(turn, Raw):
            return turn
        calls = [] if isinstance(turn, str) else [(f"c{len(self.requests)}-{n}", *one) for n, one in enumerate(turn)]
        dialect = next((write for end, write in _DIALECTS.items() if end in request.path), _chat)
        return Raw(200, dialect(turn if isinstance(turn, str) else None, calls))

    def _next_turn(self, request):
        roles = [message["role"] for message in request.messages]
        taken = roles[::-1][: roles[::-1].index("user")].count("assistant")
        turns = self.script.get(request.said[-1], [])
        return turns[taken] if taken < len(turns) else "Done."


def _spelled(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(text, calls):
    uses = [{"id": id_, "function": {"name": name, "arguments": _spelled(given)}} for id_, name, given in calls]
    message = {"role": "assistant", "content": text}
    if uses:
        message["tool_calls"] = [{**use, "type": "function"} for use in uses]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if uses else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    about = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted", "provider": "scripted"}
    return {**about, "choices": [choice], "usage": usage}


def _anthropic(text, calls):
    uses = [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in calls]
    about = {"id": "1", "type": "message", "role": "assistant", "model": "scripted"}
    rest = {"stop_reason": "tool_use" if uses else "end_turn", "usage": {"input_tokens": 10, "output_tokens": 2}}
    return {**about, "content": uses or [{"type": "text", "text": text}], **rest}


def _google(text, calls):
    parts = [{"functionCall": {"name": name, "args": given}} for _, name, given in calls] or [{"text": text}]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 2}
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }


def _responses(text, calls):
    uses = [
        {"type": "function_call", "id": id_, "call_id": id_, "name": name, "arguments": _spelled(given)}
        for id_, name, given in calls
    ]
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
    about = {"id": "1", "object": "response", "created_at": 1, "model": "scripted", "status": "completed"}
    return {**about, "output": uses or [said], "usage": {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}}


_DIALECTS = {"/messages": _anthropic, ":generateContent": _google, "/responses": _responses}
