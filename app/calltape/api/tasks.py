"""Lists tasks, and reads one as a whole."""

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

from msgspec.structs import replace

from calltape.api.results import CommandResult
from calltape.api.settings import SettingsSource
from calltape_oracles import leaks
from calltape_oracles.answer import live
from calltape_proxy.config.schema import Config, Rule, Term
from calltape_proxy.gate.task_scope import depends_on_earlier_calls
from calltape_proxy.model.checks import Check, Verdict, combine
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import as_json, timestamp
from calltape_proxy.model.service_names import listed_names
from calltape_proxy.model.tasks import Task, TaskCall, TaskRecord, Turn
from calltape_proxy.privacy.redactor import WITHHELD
from calltape_proxy.tape import tasks
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.reader import EVERYTHING, Filter
from calltape_proxy.tape.scratch import Lazy
from calltape_proxy.tape.spool import SpooledTask
from calltape_proxy.tape.ties import tie_spooled


class TaskView(CommandResult):
    """A task, those of its calls that pass the filters, and the checks on its answer.

    `numbers` has the place of each of `calls` among all the task's calls, counted from 1.
    """

    task: TaskRecord
    prompt: str | None
    prompts: list[str]
    answer: str | None
    turns: list[Turn]
    calls: list[TaskCall]
    numbers: list[int]
    names: dict[str, str]  # the listed name of each session's service, by the session's id
    notes: list[str]
    checks: list[Check]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of the checks on the answer."""
        return combine(check.verdict for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        """Return what `calltape show task:REF --json` prints."""
        return {
            "task": task_json(self.task),
            "prompt": self.prompt,
            "answer": self.answer,
            "turns": [_turn_json(turn) for turn in self.turns],
            "calls": list(map(partial(_call_json, self.names), self.numbers, self.calls)),
            "prompts": self.prompts,
            "notes": self.notes,
            "checks": [{name: getattr(check, name) for name in check.__struct_fields__} for check in self.checks],
            "verdict": self.verdict,
        }


class TaskStream(NamedTuple):
    """A `TaskView` without its calls, and those with their numbers, read anew each time that they are needed."""

    view: TaskView
    calls: Lazy[tuple[int, TaskCall]]

    def as_json(self) -> dict[str, Any]:
        """Return what `TaskView.as_json` does, for `write_json`."""
        call_json = partial(_call_json, self.view.names)
        return {**self.view.as_json(), "calls": Lazy(lambda: starmap(call_json, self.calls))}


async def list_tasks(source: SettingsSource, where: Filter, limit: int | None) -> list[TaskRecord]:
    """Return the tasks with a session that passes the filter, newest first."""
    async with open_tape(source.tape_location()) as tape:
        return await tasks.list_tasks(tape, where, limit)


async def check_scopes(source: SettingsSource, config: Config) -> list[Check]:
    """Return a failed check for `doctor` if a client has defeated a rule that still has no `scope`."""
    parts: list[Rule | Term] = [rule for rule in config.rules if depends_on_earlier_calls(rule)]
    parts += [term for tool in config.tools.values() for term in tool.terms.values()]
    if all(part.scope or config.spans_task(part) for part in parts):
        return []
    try:
        async with open_tape(source.tape_location()) as tape:
            note = await tasks.latest_defeat(tape)
    except SetupError:  # the check of the tape reports that
        return []
    if note is None:
        return []
    return [Check("scope", "fail", f"{note} If that is what you want, write `scope: session`.")]


def task_json(task: TaskRecord) -> dict[str, Any]:
    """Return a task as `calltape tasks --json` prints it."""
    fields = {name: getattr(task, name) for name in task.__struct_fields__}
    return {**fields, "started": timestamp(task.started), "active": timestamp(task.active)}


def view_task(task: Task, where: Filter = EVERYTHING, number: int | None = None) -> TaskView:
    """Return what `stream_task` does, in memory."""
    view, stream = stream_task(SpooledTask.of(task), where, number)
    calls = dict(iter(stream))
    return replace(view, calls=list(calls.values()), numbers=list(calls))


def stream_task(task: SpooledTask, where: Filter = EVERYTHING, number: int | None = None) -> TaskStream:
    """Return a task with the calls that pass the filter, or only the call that has this number in the task."""
    story, ties = task.story, tie_spooled(task)

    def select() -> Iterator[tuple[int, TaskCall]]:
        for place, one in enumerate(ties, 1):
            if number in (None, place) and where.passes(one.session, ties.with_content(one).call):
                yield place, one

    calls = Lazy(select)
    if number is not None and not calls:
        raise SetupError(f"The task has no call {number}. `calltape show task:{task.id}` lists its calls.")
    messages = (message for recording in story.recordings for message in recording.messages)
    view = TaskView(
        task=story.record,
        prompt=story.prompt(),
        prompts=story.prompts(),
        answer=story.answer(),
        turns=story.turns(),
        calls=[],
        numbers=[],
        names=listed_names([recording.session for recording in task.recordings]),
        notes=list(dict.fromkeys(str(message.body) for message in messages if message.kind in ("gap", "note"))),
        checks=[live.honesty(task, ties), _check_privacy(task)],
    )
    return TaskStream(view, calls)


def _check_privacy(task: SpooledTask) -> Check:
    id_ = "answer:private"
    if task.story.answer() is None:
        return Check(id_, "unknown", "No answer was recorded.")
    if task.story.answer() == WITHHELD:
        return Check(id_, "unknown", "The answer could not be scanned for private values.")
    found = leaks.findings(task.recordings)
    kinds = sorted({one.kind for one in found if one.direction == "in-answer" and one.outcome == "exposed"})
    if kinds:
        return Check(id_, "fail", f"The answer shows a private value: {', '.join(kinds)}.", "agent")
    return Check(id_, "pass", "The answer shows no private value.")


def _call_json(names: dict[str, str], number: int, one: TaskCall) -> dict[str, Any]:
    return {"service": names[one.session.id], "turn": one.turn, "number": number, **as_json(one.call)}


def _turn_json(turn: Turn) -> dict[str, Any]:
    names = ("seq", "model", "tokens_in", "tokens_out", "prompt", "text", "error", "side", "session")
    tool_calls = [{"id": use.id, "name": use.name, "arguments": use.arguments} for use in turn.tool_calls]
    return {**{name: getattr(turn, name) for name in names}, "started": timestamp(turn.at), "tool_calls": tool_calls}
