"""What an approver is asked, and what the proxy did with the answer."""

from typing import Any

from msgspec import Struct

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import timestamp
from calltape_proxy.model.request import ToolClass


class ApprovalRequest(Struct, kw_only=True):
    id: str
    service: str
    tool: str
    tool_class: ToolClass
    arguments: Json  # as they will go out, with private values by name
    terms: dict[str, Any]  # None where a term has no source
    session: str
    seq: int
    asked: float
    expires: float
    binding: str
    reason: str | None = None
    repeats: dict[str, Any] | None = None  # {session, seq, started, outcome} of an identical write
    identity: str | None = None  # the service's full URL, where its name is only a default
    fingerprint: str | None = None  # the same for identical writes
    repeats_since: float = 0  # an identical write from this time on is a repeat
    twins: list[str] = []  # the ids of identical writes that wait too
    task: str | None = None  # set if a grant for the session is to cover its whole task
    # Each value that a flow asks about: {kind, path, service, tool, session, seq, rule, detail}. See `reason` too.
    flows: list[dict[str, Any]] = []

    def __repr__(self) -> str:
        return f"ApprovalRequest({self.id})"

    def as_json(self) -> dict[str, Any]:
        """Return the request as `calltape approvals --json` prints it and `approvals.command` reads it."""
        names = ("id", "service", "tool", "arguments", "terms", "session", "seq", "reason", "repeats")
        shown = {name: getattr(self, name) for name in (*names, "identity", "twins", "task", "flows")}
        return {**shown, "class": self.tool_class, "asked": timestamp(self.asked), "expires": timestamp(self.expires)}

    def warnings(self, now: float) -> list[str]:
        """Return a line for the identical write that went before, and one for those that wait too."""
        lines = []
        if self.repeats:
            lines.append(f"Same as the call {now - self.repeats['started']:.0f} s ago ({self.repeats['outcome']}).")
        if self.twins:
            lines.append(f"An identical call is waiting too: {', '.join(self.twins)}. Approving both repeats it.")
        return lines


class Receipt(Struct, kw_only=True):
    """What the proxy did with an answer."""

    followed: bool
    note: str | None = None
    grant: str | None = None
