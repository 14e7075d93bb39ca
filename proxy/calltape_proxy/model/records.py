"""What is read back from a tape or an export. Everything here is already redacted."""

import re
import shlex
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct, field, structs

from calltape_proxy.model.catalogue import Tool, listed_tools
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import ToolClass
from calltape_proxy.model.result import Result

Origin = Literal["live", "playback", "run", "eval", "import"]
# `model` is a session with a model's API. `agent` holds the agent's own words and its built-in tool calls.
SessionProtocol = Literal["mcp", "api", "model", "agent"]
Direction = Literal["to-service", "to-agent", "none"]
# `relayed` went from one end to the other, `stopped` ended at the proxy, and `made` began there.
Delivery = Literal["relayed", "stopped", "made"]


class SessionRecord(Struct, kw_only=True):
    id: str
    label: str | None = None
    service: str
    origin: Origin = "live"
    protocol: SessionProtocol = "mcp"
    target: str = ""  # a URL, or a command as a POSIX shell would take it
    client: str | None = None
    started: float
    active: float = 0
    ended: float | None = None
    calls: int = 0
    messages: int = 0
    identity: str | None = None  # tells apart services whose name is only a default; exports leave it out
    task: str | None = None  # the id of its task; none in a session from a version 1 tape

    @property
    def task_id(self) -> str:
        """The id of its task. A session that was recorded without one is a task by itself."""
        return self.task or self.id

    @property
    def is_with_service(self) -> bool:
        """Whether this is a session with an MCP server or an API, and not with a model or the agent itself."""
        return self.protocol in ("mcp", "api")

    @property
    def port(self) -> str | None:
        """The service's port, if it is named by its host."""
        return port_of(self.service, self.target)

    @property
    def command(self) -> list[str]:
        """The command line that started the service, or an empty list if its target is a URL."""
        if self.target.lower().startswith(("http://", "https://", "playback:")):
            return []
        try:
            return shlex.split(self.target)
        except ValueError:  # an export that another program wrote
            return self.target.split()


class MessageRecord(Struct, kw_only=True, omit_defaults=True):
    n: int
    at: float
    direction: Direction
    kind: str  # request, notification, reply, event, http, text, stderr, note, gap, answer
    method: str | None = None  # on a reply, that of its request
    call: int | None = None  # the seq of the call that it is part of
    answers: int | None = None  # on a reply, the n of its request
    delivery: Delivery = "relayed"
    body: Json = None  # the agent's view
    service_body: Json = None  # the service's view, where the proxy changed the message
    head: Json = None  # {line, headers}; for an event, its fields
    literal: list[str] = []  # placeholders that stood as such in the agent's view; any other hides a real value
    flags: list[str] = []  # banner, batch, withheld, truncated, uninspected
    layout: Json = None  # how the body was written, where that differs from its plain form; see tape/layout.py

    @property
    def headers(self) -> list[tuple[str, str]]:
        """Its HTTP headers, with their names in lower case."""
        pairs = self.head.get("headers", []) if isinstance(self.head, dict) else []
        return [(str(name).lower(), str(value)) for name, value in pairs]


class Approval(Struct, kw_only=True, omit_defaults=True):
    answer: Literal["approve", "deny"]
    by: str
    via: str  # terminal, console, elicitation, command, grant, script
    at: float
    binding: str = ""
    reason: str | None = None
    scope: Literal["once", "session", "always"] = "once"


class CallRecord(Struct, kw_only=True):
    session: str
    seq: int
    name: str
    tool_class: ToolClass = field(name="class")
    outcome: Outcome
    started: float
    duration_ms: float | None = None  # none while the call is open, or if its proxy died
    sent: bool = False
    request: int = 0
    reply: int | None = None
    arguments: Json = None
    result: Json = None
    error: Json = None
    service_arguments: Json = None  # set where the service's view differs
    service_result: Json = None
    rule: str | None = None  # what decided, such as "rules[2]" or "default"
    marks: list[str] = []  # such as repeat, uncertain, blocked, miss, fault:delay, would-deny
    terms: dict[str, Any] = {}
    approval: Approval | None = None
    binding: str | None = None  # of what went out, for a call that was approved
    repeats: str | None = None  # "SESSION:SEQ" of the identical write before it
    position: int = 0  # rises with each call on the tape; a cursor for paging and following

    @property
    def returned(self) -> Result:
        """The result or the error, as the agent saw it."""
        return Result(self.result, self.error)

    @property
    def data(self) -> Json:
        """The JSON that the call returned, or None. See `Result.data`."""
        return self.returned.data


class Recording(Struct, kw_only=True):
    session: SessionRecord
    calls: list[CallRecord]
    messages: list[MessageRecord]

    def catalogue(self) -> dict[str, Tool]:
        """Return every tool that was listed in the session, by name, as the agent last saw it."""
        return {
            tool["name"]: tool
            for message in self.messages
            if message.kind == "reply" and message.method == "tools/list" and isinstance(message.body, dict)
            for tool in listed_tools(message.body.get("result"))
        }

    def prompts(self) -> list[str]:
        """Return what the user said. A session with a service holds that only in a run or an eval."""
        return [str(message.body) for message in self.messages if message.kind == "prompt"]


def timestamp(at: float) -> str:
    """Return a Unix time in ISO 8601, in UTC and to the millisecond."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_json(record: SessionRecord | CallRecord | MessageRecord | Approval) -> dict[str, Any]:
    """Return a record as `--json` prints it, with times in ISO 8601."""
    shown = dict(zip(record.__struct_encode_fields__, structs.astuple(record), strict=True))
    shown.pop("layout", None)
    for name in ("started", "active", "ended", "at"):
        if shown.get(name) is not None:
            shown[name] = timestamp(shown[name])
    if shown.get("approval"):
        shown["approval"] = as_json(shown["approval"])
    return shown


@lru_cache(maxsize=256)
def port_of(service: str, target: str) -> str | None:
    """Return the port of a service that is named by its host, which is empty for the default one."""
    found = re.match(rf"https?://\[?{re.escape(service)}\]?(?::(\d+))?(?:[/?]|\Z)", target)
    if found is None:
        return None
    return found[1] or ""
