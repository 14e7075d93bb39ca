"""A hold put to the user in the client's own dialog, by elicitation."""

import time
from typing import Any

from calltape_proxy.model import jsontext
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import Approval
from calltape_proxy.runtime.invisible import printable, spelled

KEY = "calltape/approval"
STATE_PREFIX = "calltape-hold:"
# Some clients declare elicitation and then answer by themselves. No person reads a question this fast.
HUMAN_SECONDS = 0.5


def is_offered(capabilities: Json) -> bool:
    """Return whether a client's capabilities say that it can show a form."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and (not modes or "form" in modes)


def approval_lines(question: ApprovalRequest, now: float) -> list[str]:
    """Return the lines that an approver reads. Values are shown as JSON, so that none can pose as a line of its own."""
    lines = [f"Arguments: {jsontext.dump_text(question.arguments)}"]
    for name, value in question.terms.items():
        if value is None:
            lines.append(f"{name}: unknown: no earlier result gives it")
        else:
            lines.append(f"{name}: {jsontext.dump_text(value)}")
    if question.identity:
        lines.append(f"Service: {jsontext.dump_text(question.identity)}")
    lines += question.warnings(now)
    if question.reason:
        lines.append(question.reason)
    return [spelled(line) for line in lines]


def params(question: ApprovalRequest) -> dict[str, Any]:
    """Return the parameters of the `elicitation/create` request that asks the question."""
    lines = [
        f"calltape holds a call of {question.tool} on {question.service}.",
        *approval_lines(question, question.asked),
    ]
    return {
        "message": printable("\n".join([*lines, f"You can also answer in a terminal: calltape approve {question.id}"])),
        "requestedSchema": {
            "type": "object",
            "properties": {"approve": {"type": "boolean", "title": "Let this call run"}},
            "required": ["approve"],
        },
    }


def input_required(question: ApprovalRequest, token: str) -> dict[str, Any]:
    """Return a result that makes a stateless client ask the question, and call again with the answer."""
    return {
        "resultType": "input_required",
        "inputRequests": {KEY: {"method": "elicitation/create", "params": params(question)}},
        "requestState": STATE_PREFIX + token,
    }


def approval(question: ApprovalRequest, response: Json, client: str | None, shown: float) -> Approval | None:
    """Return the client's answer, or None where it gave none that a person could have made.

    `shown` is when the dialog went out. Nothing shows whether a person did make it, so it is recorded as the client's.
    """
    if not isinstance(response, dict):
        return None
    now = time.time()
    action, content = response.get("action"), response.get("content")
    checkbox = content.get("approve") if action == "accept" and isinstance(content, dict) else None
    is_refused = action == "decline" or checkbox is False
    if is_refused and now - shown < HUMAN_SECONDS:
        return None
    if not is_refused and checkbox is not True:
        return None
    return Approval(
        answer="deny" if is_refused else "approve",
        by=f"the client {client}" if client else "the client",
        via="elicitation",
        at=now,
        binding=question.binding,
    )
