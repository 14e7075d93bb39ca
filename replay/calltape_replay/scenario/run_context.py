"""One run's connections to its service. It keeps each call as the agent saw it, and reads the state after each."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from msgspec.structs import replace

from calltape_oracles.state.format import Source
from calltape_oracles.state.sources import Reader
from calltape_oracles.state.timeline import Readable, Timeline
from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.gate.tool_settings import class_of
from calltape_proxy.model.catalogue import Tool, listed_tools
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.request import CallRequest, Route
from calltape_proxy.pipeline.call import Call, arguments
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols.message import Message
from calltape_proxy.protocols.service import Service
from calltape_proxy.transport.assembly import open_client
from calltape_proxy.transport.client import Client, connect_directly
from calltape_proxy.transport.target import Target
from calltape_replay.browser.factory import BROWSER_PAGES
from calltape_replay.scenario.http_statuses import StatusWatcher
from calltape_replay.scenario.plan import REMOTE
from calltape_replay.scenario.withholding import Withholding

CallKey = tuple[str, int]  # a session's id, and a call's number in it


class CallLog:
    """The calls of one run, in the order in which they started, as the agent saw them and not redacted."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.current_step = ""
        self._steps: dict[CallKey, str] = {}
        self._requests: dict[CallKey, Message] = {}
        self._replies: dict[CallKey, Message] = {}

    def observe(self, session: Session) -> None:
        """Log the session's calls from now on."""
        session.on_call = self._on_call
        session.on_reply = self._on_reply

    def has_reply(self, call: Call) -> bool:
        """Return whether the agent got a reply to the call."""
        return _key(call) in self._replies

    def step_of(self, record: CallRecord) -> str:
        """Return the id of the step during which a call was made, or an empty string."""
        return self._steps.get((record.session, record.seq), "")

    def record(self, call: Call) -> CallRecord:
        """Return the call as it stands now, in the tape's shape."""
        record = CallRecord(
            session=call.session.id,
            seq=call.seq,
            name=call.name,
            tool_class=call.tool_class,
            outcome=call.outcome,
            started=call.started,
            duration_ms=call.duration_ms,
            sent=call.sent,
            arguments=arguments(self._requests[_key(call)]),
            rule=call.rule,
            marks=list(call.marks),
            approval=call.approval,
            binding=call.binding,
        )
        if call.earlier:
            record.repeats = f"{call.earlier.session}:{call.earlier.seq}"
        if self.has_reply(call):
            reply = self._replies[_key(call)]
            record.result, record.error = reply.result, reply.value.get("error")
        return record

    def _on_call(self, call: Call, request: Message) -> None:
        self.calls.append(call)
        self._steps[_key(call)] = self.current_step
        self._requests[_key(call)] = request

    def _on_reply(self, call: Call, reply: Message) -> None:
        self._replies[_key(call)] = reply


def _key(call: Call) -> CallKey:
    return call.session.id, call.seq


@dataclass(repr=False)
class AccountConnection:
    """One account's connection."""

    client: Client
    session: Session
    service: Service
    withholding: Withholding | None = None
    watcher: StatusWatcher | None = None  # on an anonymous connection


@dataclass(repr=False, kw_only=True)
class RunContext:
    """Opens a run's connections and state sources on demand. `stack` closes them.

    With `read_only`, a tool that a state source calls must be of the class `read`.
    """

    proxy: Proxy
    target: Target
    label: str
    make_service: Callable[[Proxy, Target], Service]
    account: str | None
    capabilities: dict[str, Json]
    read_only: bool
    handshake_timeout: float
    others: Mapping[str, Target] = field(default_factory=dict)  # the other services that steps name
    withholds: bool = False  # some step must never reach its service
    stack: contextlib.AsyncExitStack = field(default_factory=contextlib.AsyncExitStack)
    log: CallLog = field(default_factory=CallLog)
    elicitation_answers: list[Json] = field(default_factory=list)  # those that the current step has yet to give
    connections: dict[tuple[str, str | None, bool], AccountConnection] = field(default_factory=dict)
    sessions: list[Session] = field(default_factory=list)
    timelines: dict[str, Timeline] = field(default_factory=dict)
    catalogue: dict[str, Tool] = field(default_factory=dict)
    _calls_before_last_reading: int = 0

    async def connection(
        self, account: str | None = None, service: str | None = None, *, anonymous: bool = False
    ) -> AccountConnection:
        """Return an account's connection, opening it on first use. Raises ServiceError if that fails."""
        target = self.others.get(service or "", self.target)
        if target is self.target:
            account = account or self.account
        key = target.name, account, anonymous
        if key in self.connections:
            return self.connections[key]
        target = target.without_credentials() if anonymous else target.as_account(account)
        live = self.make_service(self.proxy, target)
        watcher = StatusWatcher(live) if anonymous else None
        try:
            async with asyncio.timeout(self.handshake_timeout):
                self.connections[key] = await self._connect(target, live, watcher)
        except TimeoutError:
            raise ServiceError(f"The service did not finish its handshake in {self.handshake_timeout:g} s.") from None
        except ServiceError as error:
            text = f"{error} {REMOTE}" if self.read_only else str(error)
            raise ServiceError(text, status=watcher.status if watcher else error.status) from None
        return self.connections[key]

    async def reader(self, source: Source, directory: Path) -> Reader:
        """Return a reader for a state source or a reset. Its relative paths start from `directory`."""
        if source.http and source.http.startswith("/"):
            if not self.target.url:
                raise ServiceError(f"The state at {source.http} needs a whole URL, since the service is on stdio.")
            headers = self.target.as_account(source.account or self.account).settings.headers | source.headers
            source = replace(source, http=urljoin(self.target.url, source.http), headers=headers)
        network_settings = self.target.settings if source.http else ServiceConfig()
        client = None
        if source.tool:
            client = await self.unguarded_client(source.tool, source.account)
        reader = Reader(source, directory, client, network_settings, self.proxy.config.registry)
        self.stack.push_async_callback(reader.close)
        return reader

    async def watch(self, name: str, reader: Readable, chosen: Collection[tuple[str, str]] = ()) -> None:
        """Start a state source's timeline, with a first reading. `chosen` is as for `Timeline`."""
        self.timelines[name] = Timeline(name, reader, chosen=chosen)
        await self.timelines[name].begin()

    async def read_state(self, *, polling: bool = False) -> None:
        """Read every state source, and attribute any change to the calls since the last reading.

        While a step is `polling`, it is the slow outcome that changes the state, and not the read.
        """
        calls = self.log.calls
        recent = calls[self._calls_before_last_reading :]
        self._calls_before_last_reading = len(calls)
        names = " and ".join(dict.fromkeys(call.name for call in recent))
        is_busy = polling or any(call.duration_ms is None for call in calls)
        only_read = bool(recent) and not is_busy and all(call.tool_class == "read" for call in recent)
        step = self.log.current_step
        await asyncio.gather(*(timeline.read(step, names, only_read=only_read) for timeline in self.timelines.values()))

    async def _connect(self, target: Target, service: Service, watcher: StatusWatcher | None) -> AccountConnection:
        withholding = Withholding(watcher or service) if self.withholds else None
        opening = open_client(
            self.proxy,
            target,
            pages=BROWSER_PAGES,
            label=self.label,
            service=withholding or watcher or service,
            capabilities=self.capabilities,
            answerer=self._answer_question,
        )
        client, session = await self.stack.enter_async_context(opening)
        self.sessions.append(session)
        self.log.observe(session)
        with contextlib.suppress(ServiceError):  # its calls can still be made
            self.catalogue |= {tool["name"]: tool for tool in listed_tools({"tools": await client.tools()})}
        return AccountConnection(client, session, service, withholding, watcher)

    async def unguarded_client(self, tool: str, account: str | None) -> Client:
        """Return a client for a state source, whose calls go around the gate and the tape."""
        connection = await self.connection()
        is_api = connection.client.is_api
        request = CallRequest(self.target.name, tool)
        if is_api:
            request.route = Route(tool.partition(" ")[0], "/")
        if self.read_only and class_of(self.proxy.config, request, connection.session.tools.get(tool)) != "read":
            raise ServiceError(f"{tool} is not known to only read. {REMOTE}")
        if account in (None, self.account):  # a process keeps its state to itself, so the connection is shared
            return connection.client.bypassing(connection.service)
        service = self.make_service(self.proxy, self.target.as_account(account))
        return await self.stack.enter_async_context(connect_directly(service, is_api=is_api))

    def _answer_question(self, method: str, params: dict[str, Json]) -> Json:
        if method != "elicitation/create" or not self.elicitation_answers:
            return None
        answer = self.elicitation_answers.pop(0)
        if "action" in answer:
            return answer
        return {"action": "accept", "content": answer.get("content", answer)}
