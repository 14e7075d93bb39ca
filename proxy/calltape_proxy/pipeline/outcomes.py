"""What a reply says about how its call ended."""

from calltape_proxy.pipeline.call import Call, round_key
from calltape_proxy.pipeline.session import Session, remember
from calltape_proxy.wire import api, rpc
from calltape_proxy.wire.message import Message

# With these the service turned the request down before acting on it. Any other error may have come halfway.
_REJECTED = (-32700, -32600, -32601, -32602, -32020, -32021, -32022, -32042)


def is_unfinished(reply: Message) -> bool:
    return reply.result.get("resultType") == "input_required"


def settle(session: Session, call: Call, request: Message, reply: Message, seen: Message, *, lost: bool) -> None:
    """`reply` is the service's, and `seen` is what the agent gets."""
    result = reply.result
    if lost:
        call.end_unknown()
    elif is_unfinished(reply):
        call.mark("input_required")
        call.end("ok", took_effect=False)
        remember(session.rounds, round_key(request, seen.result.get("requestState")), call)
    elif not reply.is_reply or "result" not in reply.value or rpc.failed(result):
        _settle_failure(call, request, reply)
    elif isinstance(task := _task_of(result), str):
        call.mark("task")
        call.end("ok")
        remember(session.tasks, task, call)
    else:
        call.end("ok")
        session.history.add(session.proxy.config, call.subject, result)


def settle_task(session: Session, message: Message, request: Message | None = None) -> None:
    """Ends a call whose result came late, by `tasks/result`, `tasks/get` or a notification."""
    if not session.tasks or not ((request or message).method or "").startswith(("tasks/", "notifications/tasks")):
        return
    fields = message.result or message.params
    task = (request or message).params.get("taskId")
    result = fields if request and request.method == "tasks/result" else fields.get("result")
    if (
        isinstance(task, str)
        and (result or fields.get("status") == "failed")
        and (call := session.tasks.pop(task, None))
    ):
        if rpc.failed(result):
            call.end("error", took_effect=False)
        else:
            call.end("ok")
            session.history.add(session.proxy.config, call.subject, result)


def _task_of(result: dict[str, object]) -> object:
    task = result.get("task")
    if isinstance(task, dict):
        return task.get("taskId")
    return result.get("taskId") if result.get("resultType") == "task" else None


def _settle_failure(call: Call, request: Message, reply: Message) -> None:
    status = reply.head.status if reply.head else 200
    fields = reply.result.get("body") if request.method == api.METHOD else reply.result.get("_meta")
    if call.session.origin == "playback" and isinstance(fields, dict) and rpc.OUTCOME in fields:
        # A miss, or a refusal that was recorded and is being played back.
        if fields.get(rpc.MISS):
            call.mark("miss")
        return call.end(fields[rpc.OUTCOME], took_effect=False)
    error = reply.value.get("error") if reply.is_reply else None
    halfway = isinstance(error, dict) and error.get("code") not in _REJECTED and not 300 <= status < 500
    if status >= 500 or halfway:
        answered = reply.is_reply and status not in (502, 504)
        return call.end_unknown("error" if answered or call.tool_class == "read" else "uncertain")
    return call.end("error", took_effect=False)
