"""`calltape show`: reads one session, or one task."""

import codecs
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from calltape.api.reading import stream_session
from calltape.api.recordings import is_task, spool_recording, spool_task
from calltape.api.streaming import temporary_file, write_json
from calltape.api.tasks import TaskStream, stream_task
from calltape.cli import filters, output
from calltape.cli.options import SESSION_HELP, whole_number
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import EXIT_STATUS
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord, MessageRecord
from calltape_proxy.model.tasks import Turn
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape.spool import AnyRecording, SpooledTask

EXAMPLE = "calltape show last\ncalltape show last --call 3\ncalltape show task:last"
_ARROWS = {"to-service": "→", "to-agent": "←", "none": "·"}


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("session", metavar="SESSION", help=SESSION_HELP)
    parser.add_argument("--call", type=whole_number, metavar="SEQ", help="one call in full")
    parser.add_argument("--messages", action="store_true", help="every message, and the service's stderr")
    parser.add_argument("--check", action="store_true", help="for a task, exit with the verdict on its answer")
    output.add_json(parser)
    filters.add_filters(parser, of_sessions=False)


async def run(args: Namespace) -> int:
    """Print a session's calls or a task's story, or their messages."""
    if is_task(args.session):
        return _show_task(await spool_task(args.source, args.session), args)
    if args.check:
        raise SetupError("--check judges the answer of a task. Name one, as in `calltape show task:last --check`.")
    recording = await spool_recording(args.source, args.session)
    view = stream_session(recording, filters.read_filter(args), args.call)
    if args.json:
        _print_long_json(view.as_json())
    elif args.messages:
        output.table(["N", "TIME", "", "KIND", "METHOD", "BODY"], map(_message_row, view.messages))
    else:
        print_session(recording, view.calls, in_full=bool(args.call))
    return 0


def _print_long_json(value: Json) -> None:
    with temporary_file() as file:
        write_json(file, value)
        file.seek(0)
        output.print_json_text(codecs.iterdecode(iter(partial(file.read, 1 << 16), b""), "utf-8"))


def _show_task(task: SpooledTask, args: Namespace) -> int:
    stream = stream_task(task, filters.read_filter(args), args.call)
    if args.json:
        _print_long_json(stream.as_json())
    elif args.messages:
        for recording in task.recordings:
            output.say((f"Session {recording.session.id}", "bold"), f" with {recording.session.service}")
            output.table(["N", "TIME", "", "KIND", "METHOD", "BODY"], map(_message_row, recording.messages))
    else:
        _print_task(stream, in_full=bool(args.call))
    return EXIT_STATUS[stream.view.verdict] if args.check else 0


def _print_task(stream: TaskStream, *, in_full: bool) -> None:
    """Print a task as a story: what the user asked, each turn with its calls, the answer, and the checks on it."""
    view, task = stream.view, stream.view.task
    label = f" ({task.label})" if task.label else ""
    services = f" with {', '.join(task.services)}" if task.services else ""
    output.say((f"Task {task.id}{label}", "bold"), f"{services}, {output.local_time(task.started)}")
    turns = [] if in_full else [turn for turn in view.turns if not turn.side]
    if not (in_full or any(turn.prompt for turn in turns)):
        for prompt in view.prompts:
            _print_words("User", prompt)
    for number, one in stream.calls:
        while turns and turns[0].at <= one.call.started:
            _print_turn(turns.pop(0), view.answer)
        call = replace(one.call, seq=number, name=f"{view.names[one.session.id]}/{one.call.name}")
        if not (one.session.is_with_service or call.duration_ms):  # nothing timed it
            call.duration_ms = None
        print_call(call, in_full=in_full)
    if in_full:
        return
    for turn in turns:
        _print_turn(turn, view.answer)
    if not stream.calls:
        output.say("No call passes these filters." if task.calls else "No calls.")
    for note in view.notes:
        output.say((f"note: {note}", "yellow"))
    if view.answer is None:
        output.say(("No answer was recorded, so none was checked.", "dim"))
    else:
        _print_words("Answer", view.answer)
        for check in view.checks:
            output.say(output.status(check.verdict), f"  {check.detail}")
    if any(turn.tokens_in for turn in view.turns):
        tokens_in = sum(turn.tokens_in or 0 for turn in view.turns)
        tokens_out = sum(turn.tokens_out or 0 for turn in view.turns)
        output.say((f"{counted(len(view.turns), 'model turn')}, {tokens_in} tokens in and {tokens_out} out.", "dim"))


def _print_turn(turn: Turn, answer: str | None) -> None:
    if turn.prompt:
        _print_words("User", turn.prompt)
    details = [turn.model or "model"]
    if turn.tokens_in is not None and turn.tokens_out is not None:
        details.append(f"{turn.tokens_in} tokens in, {turn.tokens_out} out")
    output.say((f"Turn {turn.seq}", "bold"), (f"  {', '.join(details)}", "dim"))
    if turn.error:
        output.say("    ", (output.brief(turn.error, 400), "red"))
    if turn.text and turn.text != answer:
        output.say("    ", output.brief(turn.text, 400))


def _print_words(speaker: str, text: str) -> None:
    """Later lines are indented, so that none can pass for one of calltape's own."""
    output.say((f"{speaker}: ", "bold"), text.strip().replace("\n", "\n    "))


def print_session(recording: AnyRecording, calls: Iterable[CallRecord], *, in_full: bool = False) -> None:
    """Print a session's heading, these of its calls, and its notes."""
    session = recording.session
    label = f" ({session.label})" if session.label else ""
    started = output.local_time(session.started)
    output.say((f"Session {session.id}{label}", "bold"), f" with {session.service}, {started}")
    for call in calls:
        print_call(call, in_full=in_full)
    if not recording.calls:
        output.say("No calls.")
    elif not calls:
        output.say("No call passes these filters.")
    if in_full:
        return
    has_text = False
    for message in recording.messages:
        has_text = has_text or message.kind in ("stderr", "text")
        if message.kind in ("gap", "note"):
            output.say((f"note: {message.body}", "yellow"))
    if has_text:
        output.say(("The service also wrote text of its own. See --messages.", "dim"))


def print_call(call: CallRecord, prefix: str = "", *, in_full: bool = False) -> None:
    """Print a call's heading, its arguments and its result, each cut to one line unless `in_full`."""
    notes = ", ".join(_notes(call, in_full))
    name = output.brief(call.name)
    output.say(f"{prefix}{call.seq:>3} ", (name, "bold"), " ", output.status(call.outcome), (f"  {notes}", "dim"))
    values = {"→": call.arguments, "←": _reply(call, in_full)}
    if in_full:
        values["terms"] = call.terms or None
        values["the service got"] = call.service_arguments
        values["the service gave"] = call.service_result
    for label, value in values.items():
        if value is None:
            continue
        if in_full:
            output.say((f"    {label} ", "dim"), jsontext.dump_text(value, indent=2).replace("\n", "\n      "))
        else:
            output.say((f"    {label} ", "dim"), output.brief(value, 400))


def _notes(call: CallRecord, in_full: bool) -> list[str]:
    notes: list[str] = [call.tool_class]
    if call.duration_ms is not None:
        notes.append(f"{call.duration_ms:.0f} ms")
    notes += call.marks
    approval = call.approval
    if call.rule and (call.outcome != "ok" or approval or in_full):
        notes.append(call.rule)
    if approval:
        answer = "approved" if approval.answer == "approve" else "denied"
        notes.append(f"{answer} by {approval.by} ({approval.via})")
    return notes


def _reply(call: CallRecord, in_full: bool) -> Json:
    """Return the call's error or result. In brief, an MCP result is reduced to its data or its text."""
    if call.error is not None:
        return call.error
    if in_full or not isinstance(call.result, dict) or "content" not in call.result:
        return call.result
    data = call.returned.data
    if data is not None:
        return data
    return " ".join(call.returned.texts) or call.result


def _message_row(message: MessageRecord) -> list[output.Cell]:
    kind = [message.kind, *message.flags]
    if message.delivery != "relayed":
        kind.append(message.delivery)
    body = message.body
    if body is None and message.head and "line" in message.head:
        body = message.head["line"]
    return [
        str(message.n),
        output.local_time(message.at, date=False),
        _ARROWS[message.direction],
        " ".join(kind),
        message.method or "",
        output.brief(body, 2000),
    ]
