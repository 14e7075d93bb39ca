"""The configuration's types. `calltape_proxy.config.loading` reads and checks a file of them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from calltape_proxy.model.request import ToolClass as ToolClass
from calltape_proxy.plugins.kinds import CallRule
from calltape_proxy.plugins.registry import Registry, registry_for

Action = Literal["allow", "ask", "deny", "hide"]
Scope = Annotated[Literal["session", "task"], Meta(description="By default, task from version 2, and else session")]
Seconds = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Pointer = Annotated[str, Meta(pattern="^(/|$)", description="A JSON Pointer, such as /guest/email")]
Matcher = Annotated[Any, Meta(title="matcher")]
Places = dict[str, Pointer | list[Pointer]]


class Section(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True, frozen=True):
    """The base of every part of a file that people write."""


class SensitiveSection(Section, frozen=True):
    """A section that may hold a secret, and so never prints its fields."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Account(SensitiveSection, frozen=True):
    """One identity at a service."""

    headers: dict[str, str] = {}
    env: dict[str, str] = {}


class ServiceConfig(SensitiveSection, frozen=True):
    """How to reach a service: exactly one of command, url, api and page."""

    command: list[str] = []
    url: str | None = None
    api: str | None = None
    page: str | None = None
    headers: dict[str, str] = {}
    env: dict[str, str] = {}
    cwd: str | None = None
    ca: str | None = None
    proxy: str | None = None
    transport: Literal["auto", "http", "sse"] = "auto"
    openapi: str | None = None
    website: bool = False
    origins: list[str] = []
    accounts: dict[str, Account] = {}
    pin: str | None = None
    drift: Literal["report", "ask", "deny"] = "report"


class Private(SensitiveSection, frozen=True):
    """A value that the agent never sees. Loading resolves `env` and `file` into `value`."""

    env: str | None = None
    file: str | None = None
    value: str | None = None
    fill: Places = {}
    send_to: list[str | Places] | Places = []

    @property
    def send_targets(self) -> list[Places]:
        """`send_to` in one form. A tool that is named alone gets the empty pointer, which covers all its arguments."""
        if isinstance(self.send_to, dict):
            return [self.send_to]
        return [{target: ""} if isinstance(target, str) else target for target in self.send_to]


class Redact(Section, frozen=True):
    """What else counts as a detected value, and what does not."""

    kinds: dict[str, bool] = {}
    fields: list[str] = []
    patterns: dict[str, str] = {}
    allow: list[str] = []
    hide_from_agent: dict[str, list[str]] = {}


class Term(Section, frozen=True):
    """A fact about a call, such as its price, taken from the earlier result that the call names."""

    source: str = field(name="from")
    value: Pointer
    where: dict[Pointer, Pointer] = {}
    scope: Scope | None = None


class ToolConfig(Section, frozen=True):
    """What the user declares about a tool."""

    tool_class: ToolClass | None = field(name="class", default=None)
    duplicates: Literal["allow", "block", "ask"] | None = None
    duplicate_window: Seconds | None = None
    duplicate_ignore: list[Pointer] = []
    terms: dict[str, Term] = {}
    returns: list[Pointer] | None = None


class When(Section, frozen=True):
    """Matchers for a call's arguments and terms."""

    arguments: Matcher = None
    terms: Matcher = None


class Rule(Section, frozen=True):
    """The first rule that matches a call decides it."""

    action: Action
    service: str | None = None
    tool: list[str] = []
    tool_class: list[ToolClass] = field(name="class", default_factory=list)
    when: When | None = None
    after: list[str] = []
    limit: Annotated[int, Meta(ge=0)] | None = None
    per: Seconds | None = None
    scope: Scope | None = None  # what `limit` and `after` count over
    reason: str | None = None


class Flow(Section, frozen=True):
    """What happens to a detected value that one service showed, on its way to another. The first match decides."""

    action: Literal["allow", "ask", "deny"]
    sources: list[str] = field(name="from", default_factory=list)
    to: list[str] = []
    at: list[Pointer] = []
    kinds: list[str] = []
    reason: str | None = None


class Approvals(Section, frozen=True):
    """How holds are answered."""

    timeout: Seconds = 50
    elicitation: bool = False
    scope: Scope | None = None  # what a grant made with `--for session` covers
    command: list[str] = []


class Fault(Section, frozen=True):
    """A failure to provoke: from the `nth` matching call that this proxy lets through, `times` times."""

    tool: str = "*"
    nth: Count | None = None
    times: Count | None = None
    error: str | None = None
    delay: Seconds | None = None
    lose_reply: bool = False
    rate_limit: Seconds | None = None
    change: dict[Pointer, Any] = {}
    plant: str | None = None


class Limits(Section, frozen=True):
    """Past one of these, the proxy refuses at once."""

    message_mb: Count = 64
    open_holds: Count = 100
    sessions: Count = 64
    idle: Seconds = 600


class Retention(Section, frozen=True):
    """When a running proxy removes old sessions."""

    days: Seconds | None = None
    size_mb: Count | None = None


class Telemetry(SensitiveSection, frozen=True):
    """Where a live proxy sends spans and metrics, by OTLP over HTTP."""

    otlp: str | None = None
    headers: dict[str, str] = {}


class Config(Section, frozen=True):
    """A calltape configuration. Every key is optional."""

    version: Annotated[int, Meta(le=2)] = 1
    tape: str | None = None
    plugins: list[str] = []
    services: dict[str, ServiceConfig] = {}
    pass_through: list[str] = []
    private: dict[str, Private] = {}
    redact: Redact = Redact()
    tools: dict[str, ToolConfig] = {}
    rules: list[Rule] = []
    flows: list[Flow] = []
    default: Literal["allow", "ask", "deny"] = "allow"
    report_only: bool = False
    duplicate_window: Seconds = 600
    approvals: Approvals = Approvals()
    faults: list[Fault] = []
    limits: Limits = Limits()
    retention: Retention = Retention()
    telemetry: Telemetry = Telemetry()

    @property
    def registry(self) -> Registry:
        """The extensions of `plugins` and of installed packages. Reading this runs those files, once per process."""
        return registry_for(tuple(self.plugins))

    def spans_task(self, part: Rule | Term | Approvals) -> bool:
        """Return whether a rule, a term or a `--for session` grant reaches over the task, and not only the session."""
        return part.scope == "task" or (part.scope is None and self.version >= 2)

    @property
    def can_hold(self) -> bool:
        """Whether any call might have to wait for a person."""
        actions: list[str | None] = [self.default]
        actions += [rule.action for rule in self.rules]
        actions += [flow.action for flow in self.flows]
        actions += [tool.duplicates for tool in self.tools.values()]
        actions += [service.drift for service in self.services.values()]
        return "ask" in actions or bool(self.registry.all(CallRule))
