"""Ties a task's calls to the model turns that made them, and puts them in order."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from calltape_proxy.model import jsontext
from calltape_proxy.model.answers import is_answer_tool
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.tasks import Task, TaskCall, ToolResult, ToolUse, Turn
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.tape.scratch import Lazy, Scratch
from calltape_proxy.tape.spool import Spool, SpooledTask
from calltape_proxy.values import pointer


class Request(NamedTuple):
    """A tool call that a turn asked for, with the result that a later turn carried back and that turn's time."""

    turn: Turn
    use: ToolUse
    result: ToolResult | None = None
    answered: float | None = None


class Ties:
    """Yields a task's calls in the order that they started, each with its turn if that is known.

    It holds only the turns. `sent` has each call with the body of its request, and `in_order` is read several times.
    `with_content` gives a call of `in_order` its arguments and its result, if it lacks them.
    """

    def __init__(
        self,
        turns: list[Turn],
        sent: Iterable[tuple[TaskCall, Json]],
        in_order: Iterable[TaskCall],
        with_content: Callable[[TaskCall], TaskCall] = lambda one: one,
    ) -> None:
        self.with_content = with_content
        self._in_order = in_order
        self._main_turns = [turn for turn in turns if not turn.side]
        self._waiting = dict(enumerate(_requests(turns)))
        self._claimed: dict[tuple[str, int], Request] = {}  # by a call's session and seq
        self._claim_by_id(sent)
        self._claim_by_name(same_arguments=True)
        self._claim_by_name(same_arguments=False)

    def __iter__(self) -> Iterator[TaskCall]:
        for one in self._in_order:
            request = self._claimed.get((one.session.id, one.call.seq))
            if request:
                yield TaskCall(one.session, one.call, request.turn.seq, request.use)
            else:
                yield TaskCall(one.session, one.call, self._turn_under_way(one.call.started))

    @property
    def unmatched_requests(self) -> list[Request]:
        """The tool calls that a model asked for and no session holds: those that the agent carried out itself."""
        return [request for request in self._waiting.values() if not is_answer_tool(request.use.name)]

    def _claim_by_id(self, sent: Iterable[tuple[TaskCall, Json]]) -> None:
        waiting = self._waiting
        index_by_id: dict[str, list[int]] = defaultdict(list)
        for index, request in waiting.items():
            if request.use.id:
                index_by_id[request.use.id].append(index)
        if not index_by_id:
            return
        for one, body in sent:
            named = [index for id_ in _client_ids(body) for index in index_by_id.get(id_, ()) if index in waiting]
            # Some models number their calls afresh in each turn.
            self._claim(one, [index for index in named if waiting[index].turn.at <= one.call.started] or named)

    def _claim_by_name(self, *, same_arguments: bool) -> None:
        for one in self._in_order:
            if not self._waiting:
                return
            if (one.session.id, one.call.seq) in self._claimed:
                continue
            indexes = [index for index, request in self._waiting.items() if _has_same_name(one, request)]
            if indexes and same_arguments:
                text = jsontext.canonical(self.with_content(one).call.arguments or {})
                indexes = [index for index in indexes if _arguments_text(self._waiting[index]) == text]
            self._claim(one, indexes)

    def _claim(self, one: TaskCall, indexes: list[int]) -> None:
        """Of the newest turn that could have made the call, take the first request."""
        if indexes:
            index = max(indexes, key=lambda index: (self._waiting[index].turn.seq, -index))
            self._claimed[one.session.id, one.call.seq] = self._waiting.pop(index)

    def _turn_under_way(self, started: float) -> int | None:
        """A request from a shell command or a function belongs to the turn whose tool calls were under way.

        A model may also write its actions as text or code. The work then goes on with no word from the user.
        """
        turns = self._main_turns
        earlier = bisect_right(turns, started, key=lambda turn: turn.at)
        if not earlier:
            return None
        turn = turns[earlier - 1]
        goes_on = earlier < len(turns) and not turns[earlier].prompt
        if turn.tool_calls or (turn.text and goes_on):
            return turn.seq
        return None


def task_calls(task: Task) -> list[TaskCall]:
    """Return every call of a task in the order that they started, each with its turn if that is known."""
    return list(_tie(task))


def unmatched_requests(task: Task) -> list[Request]:
    """Return `Ties.unmatched_requests` for a task."""
    return _tie(task).unmatched_requests


def tie_spooled(task: SpooledTask) -> Ties:
    """Return the ties of a task of any size. Their calls lack their content."""
    recordings = task.recordings
    by_id = {recording.session.id: recording for recording in recordings}
    scratch = Scratch("CREATE TABLE calls (started, part, seq, PRIMARY KEY (started, part, seq)) WITHOUT ROWID")
    rows = ((call.started, part, call.seq) for part, one in enumerate(recordings) for call in one.bare_calls)
    scratch.run_many("INSERT INTO calls VALUES (?, ?, ?)", rows)

    def in_order() -> Iterator[TaskCall]:
        for part, seq in scratch.run("SELECT part, seq FROM calls ORDER BY started, part, seq"):
            call = recordings[part].bare_calls.get(seq)
            assert call
            yield TaskCall(recordings[part].session, call)

    def with_content(one: TaskCall) -> TaskCall:
        by_id[one.session.id].with_content(one.call)
        return one

    return Ties(task.story.turns(), _sent_in(recordings), Lazy(in_order), with_content)


def values_of_own_tools(task: SpooledTask, calls: Ties, requests: list[Request]) -> list[set[str]]:
    """Return, for each of these unmatched requests, the placeholders of the detected values that only it accounts for.

    A tool such as a shell may only have carried a value to or from a service, whose own call then has it.
    """
    found = [
        _detected([request.use.arguments, request.result.content if request.result else None]) for request in requests
    ]
    turns = {request.turn.seq for request, values in zip(requests, found, strict=True) if values}
    if not turns:
        return found
    carried: dict[int | None, set[str]] = defaultdict(set)
    by_id = {recording.session.id: recording for recording in task.recordings}
    for one in calls:
        if one.use is None and one.turn in turns and one.session.is_with_service:
            for number in filter(None, (one.call.request, one.call.reply)):
                if message := by_id[one.session.id].messages.get(number):
                    carried[one.turn] |= _detected([message.body, message.head])
    models = (recording for recording in task.recordings if recording.session.protocol == "model")
    literal = {placeholder for model in models for message in model.messages for placeholder in message.literal}
    return [values - carried[request.turn.seq] - literal for request, values in zip(requests, found, strict=True)]


def _detected(value: Json) -> set[str]:
    return {found[0] for found in PLACEHOLDER.finditer(jsontext.dump_text(value)) if found[2]}


def _sent_in(recordings: list[Spool]) -> Iterator[tuple[TaskCall, Json]]:
    for recording in recordings:
        for call in recording.bare_calls:
            if request := recording.messages.get(call.request):
                yield TaskCall(recording.session, call), request.body


def _tie(task: Task) -> Ties:
    sent = []
    for recording in task.recordings:
        bodies = {message.n: message.body for message in recording.messages}
        sent += [(TaskCall(recording.session, call), bodies.get(call.request)) for call in recording.calls]
    return Ties(task.turns(), sent, sorted((one for one, _ in sent), key=lambda one: one.call.started))


def _requests(turns: list[Turn]) -> list[Request]:
    requests: list[Request] = []
    unanswered: list[int] = []
    for turn in turns:
        for result in turn.tool_results:
            index = next((index for index in unanswered if result.answers(requests[index].use)), None)
            if index is not None:
                unanswered.remove(index)
                requests[index] = requests[index]._replace(result=result, answered=turn.at)
        for use in turn.tool_calls:
            unanswered.append(len(requests))
            requests.append(Request(turn, use))
    return requests


def _client_ids(request: Json) -> list[str]:
    """Each client has its own key in `_meta` for the model's id of a call, so every string there is tried."""
    meta = pointer.get(request, "/params/_meta")
    if not isinstance(meta, dict):
        return []
    return [value for value in meta.values() if isinstance(value, str)]


def _has_same_name(one: TaskCall, request: Request) -> bool:
    """Clients put a server's name before a tool's, and replace the characters that a provider refuses."""
    started = one.call.started
    if started < request.turn.at or (request.answered is not None and started > request.answered):
        return False
    return f"_{_plain(request.use.name)}".endswith(f"_{_plain(one.call.name)}")


def _arguments_text(request: Request) -> str:
    return jsontext.canonical(request.use.arguments or {})


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).lower()
