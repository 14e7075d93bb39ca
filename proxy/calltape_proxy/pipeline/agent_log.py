"""Records the agent's own side of a task: the prompt, the model's turns, built-in tool calls and the answer."""

import re
import time
from collections.abc import Container

import msgspec

from calltape_proxy.model import jsontext, tasks
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import ToolClass
from calltape_proxy.model.result import error_result, text_result
from calltape_proxy.model.tasks import TurnSummary
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.models.dialect import texts
from calltape_proxy.tape.entries import CallEntry, MessageEntry

CALL_ID = "calltape/toolUseId"  # in a built-in call's `_meta`: the model's id for the call
_ERROR_OPENING = re.compile(r"\s*(?:Error\b|An error occurred|Traceback \()")


def record_turn(session: Session, summary: TurnSummary) -> None:
    """Queue the summary of a model turn, in the session that holds its request and its reply."""
    body = jsontext.parse(msgspec.json.encode(summary, enc_hook=float))
    session.proxy.recorder.message(MessageEntry(session.entry, "none", tasks.TURN, body))


class AgentLog:
    """A session of the proxy's task with the agent itself. Its label becomes the task's. Call `end` last."""

    def __init__(self, proxy: Proxy, command: list[str], *, label: str | None = None) -> None:
        self.session = Session(proxy, tasks.AGENT_SERVICE, command, protocol="agent", label=label)
        self._recorder = proxy.recorder

    async def open(self) -> None:
        """Put the session, and so its task, on the tape now. Raises SetupError."""
        self._recorder.session(self.session.entry)
        await self._recorder.commit()

    def prompt(self, text: str) -> None:
        """Queue what the user said."""
        self._recorder.message(MessageEntry(self.session.entry, "none", tasks.PROMPT, text))

    def answer(self, text: str) -> None:
        """Queue the agent's answer."""
        self._recorder.message(MessageEntry(self.session.entry, "none", tasks.ANSWER, text))

    def tool_call(
        self,
        name: str,
        arguments: Json,
        output: Json,
        *,
        failed: bool = False,
        call_id: str | None = None,
        tool_class: ToolClass | None = None,
        started: float | None = None,
        ended: float | None = None,
        real: Container[str] = (),
    ) -> None:
        """Queue a call that the agent carried out itself. With an `output` of None, its outcome is `uncertain`.

        `real` is as in a MessageEntry.
        """
        session = self.session
        session.calls += 1
        call = CallEntry(session.entry, session.calls, name, tool_class or "write", started or time.time(), sent=True)
        call.duration_ms = 0
        if tool_class is None:
            call.mark(tasks.UNCLASSIFIED)
        params = {"name": name, "arguments": {} if arguments is None else arguments}
        if call_id:
            params["_meta"] = {CALL_ID: call_id}
        request = rpc.request(call.seq, "tools/call", params)
        entry = MessageEntry(session.entry, "to-service", "request", request, None, "tools/call", call, real=real)
        call.request = self._recorder.message(entry)
        entry.at = started or entry.at
        if output is not None:
            text = jsontext.as_text(output)
            result = error_result(text) if failed else text_result(text)
            reply = Message.of({"jsonrpc": "2.0", "id": call.seq, "result": result})
            entry = MessageEntry(session.entry, "to-agent", "reply", reply, None, "tools/call", call, call.request)
            entry.real = real
            call.reply = self._recorder.message(entry)
            entry.at = ended or entry.at
            call.outcome = "error" if failed else "ok"
        self._recorder.call(call)

    async def add_builtin_calls(self) -> None:
        """Record each tool call that a model asked for and no proxy or hook saw. Call it once the agent has ended."""
        from calltape_proxy.tape import ties
        from calltape_proxy.tape.tasks import spool_task

        await self.open()
        assert self.session.entry.task
        task = await spool_task(await self._recorder.tape(), self.session.entry.task)
        calls = ties.tie_spooled(task)
        requests = [request for request in calls.unmatched_requests if not request.turn.side]
        real = ties.values_of_own_tools(task, calls, requests)
        for (turn, use, result, answered), values in zip(requests, real, strict=True):
            output = None
            if result:
                output = "" if result.content is None else result.content
            failed = result is not None and (result.is_error or _reads_as_error(result.content))
            self.tool_call(
                use.name,
                use.arguments,
                output,
                failed=failed,
                call_id=use.id,
                started=turn.at,
                ended=answered,
                real=values,
            )

    def end(self) -> None:
        """Record the session's end."""
        entry = self.session.entry
        if entry.numbered or entry.stored:
            entry.ended = time.time()
            self._recorder.session(entry)


def _reads_as_error(content: Json) -> bool:
    """OpenAI's APIs have no mark for a failed tool, so frameworks say it in the result's first words."""
    return _ERROR_OPENING.match("".join(texts(content)[:1])) is not None
