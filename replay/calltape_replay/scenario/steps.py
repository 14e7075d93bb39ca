"""Makes a script's calls, and judges each reply."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path

from msgspec.structs import replace

from calltape_oracles.redacting_matcher import RedactingMatcher, amount, listed
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import Blame, Check
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.result import Result
from calltape_proxy.protocols import rpc
from calltape_proxy.protocols.message import Message
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.values import match, pointer
from calltape_replay.browser.apps import run_app
from calltape_replay.scenario import approvals
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.inputs import how_to_give
from calltape_replay.scenario.loading import STEP_MATCHERS
from calltape_replay.scenario.observer import Observer
from calltape_replay.scenario.plan import READ_ONLY_RULE, REMOTE
from calltape_replay.scenario.references import References, Unresolved
from calltape_replay.scenario.run_context import AccountConnection, RunContext
from calltape_replay.scenario.snapshots import views
from calltape_replay.scenario.snapshots.format import Snapshot
from calltape_replay.scenario.withholding import UNGUARDED, must_be_stopped

POLL_INTERVAL = 0.2
_OUTCOME_PHRASES = {
    "ok": "succeeded",
    "error": "failed",
    "denied": "was denied",
    "duplicate": "was stopped as a duplicate",
    "uncertain": "went out, and its outcome is unknown",
    "fault": "hit an injected fault",
}
_SUBJECTS = {"expect": "the data", "text": "the text", "error": "the error", "status": "the status"}
_MAX_QUOTED = 300


class Halt(Exception):
    """The script cannot continue, and `--update` must not store what it saw."""

    def __init__(self, check: Check) -> None:
        self.check = check


@dataclass(repr=False)
class Script:
    """Runs steps, and collects their checks. With `updating`, an unexpected outcome does not stop the later steps."""

    context: RunContext
    references: References
    matcher: RedactingMatcher
    timeout: float
    attachments: Path
    updating: bool = False
    observer: Observer | None = None  # in version 2
    checks: list[Check] = field(default_factory=list)
    halted: Check | None = None  # the check of the step that stopped the script
    is_unanswered: bool = False  # that step had `must_answer`, and got no reply
    missing_inputs: list[str] = field(default_factory=list)  # the inputs that were invented for that step

    async def run(self, steps: list[Step]) -> None:
        """Run the steps in order, until one stops the script."""
        for number, step in enumerate(steps, 1):
            self.context.log.current_step = step.id or ""
            try:
                await self._run_step(step)
            except Halt as halt:
                self.halted = halt.check
                if number < len(steps):
                    halt.check.detail += f" {counted(len(steps) - number, 'later step')} did not run."
                self.checks.append(halt.check)
                return

    async def _run_step(self, step: Step) -> None:
        try:
            connection = await self.context.connection(step.account, step.service, anonymous=step.anonymous)
            if connection.withholding:
                connection.withholding.is_closed = must_be_stopped(step)
            try:
                call, check = await self._call_until_expected(step, connection)
                if step.app and check.verdict == "pass":
                    await self._run_app(step, call, connection)
            except Halt:
                await self._screenshot(connection)
                raise
            finally:
                if connection.withholding:
                    connection.withholding.is_closed = False
                await self.context.read_state(polling=step.within is not None)
        except Unresolved as error:
            if step.optional:
                self.checks.append(Check(_check_id(step), "pass", f"{step.call} was passed over, since {error}."))
                return
            raise Halt(_failure(step, f"{step.call} needs a value, but {error}.", "service")) from None
        except ServiceError as error:
            if step.anonymous and error.refuses_credential and "error" in step.outcome:
                await self.context.read_state()
                self.checks.append(Check(_check_id(step), "pass", f"{step.call} was refused without a credential."))
                return
            if step.must_answer and error.sent:
                self.is_unanswered = True
                raise Halt(_failure(step, f"{step.call} got no reply. {error}", "service")) from None
            raise Halt(Check(_check_id(step), "unknown", f"{step.call} could not be called. {error}")) from None
        if check.verdict == "fail":
            await self._screenshot(connection)
            if not self.updating and not self._ended_as_expected(step, call, in_any_success=True):
                self._blame_invented_inputs(check)
                raise Halt(check)
        self.checks.append(check)

    def _ended_as_expected(self, step: Step, call: CallRecord, *, in_any_success: bool = False) -> bool:
        if not is_expected(step, call):
            return False
        return self.observer is None or self.observer.ended_as_stored(step.id or "", in_any_success=in_any_success)

    def _blame_invented_inputs(self, check: Check) -> None:
        self.missing_inputs = self.references.invented_inputs()
        if self.missing_inputs:
            needed = " and ".join(self.missing_inputs)
            check.detail += f" The service may need to know the value of {needed}. {how_to_give(self.missing_inputs)}"
            check.fault = None

    async def _call_until_expected(self, step: Step, connection: AccountConnection) -> tuple[CallRecord, Check]:
        """Make the step's call. With `within`, repeat a read until it passes or the time is up."""
        deadline = time.monotonic() + (step.within or 0)
        name = step.id or ""
        self.references.begin(name)
        while True:
            watcher = connection.watcher
            if watcher:
                watcher.reset()
            call = await self._call(step, connection)
            self._halt_if_not_served(step, call, watcher.status if watcher else None)
            if self.references.reconsider(as_recorded=self._ended_as_expected(step, call)):
                continue
            check = self._judge(step, call)
            if step.within is None:
                return call, check
            if check.verdict == "pass" and (self.observer is None or self.observer.matches(name)):
                return call, check
            if call.tool_class != "read":
                check.detail += " Only a read is tried again."
                return call, check
            if time.monotonic() > deadline:
                check.detail += f" It was tried for {step.within:g} s."
                return call, check
            await asyncio.sleep(max(POLL_INTERVAL, step.within / 100))

    async def _call(self, step: Step, connection: AccountConnection) -> CallRecord:
        log, resolve = self.context.log, self.references.value
        arguments = resolve(step.arguments)
        headers = {name: jsontext.as_text(value) for name, value in resolve(step.headers).items()}
        self.context.elicitation_answers = resolve(step.elicit)
        timeout = step.timeout or self.timeout
        index = len(log.calls)  # a page may add calls of its own after the step's
        try:
            async with asyncio.timeout(timeout):
                send = partial(connection.client.call, step.call, arguments, http=step.http, headers=headers)
                copy, reply = await _first_success(send, step.at_once)
        except TimeoutError:
            raise Halt(_failure(step, f"{step.call} gave no reply in {timeout:g} s.", "service")) from None
        call = log.record(log.calls[index + copy])
        call.arguments, call.result, call.error = arguments, reply.result, reply.value.get("error")
        self.references.add(step.id or "", call, reply.head)
        if self.observer:
            self.observer.add(step.id or "", call, reply.head)
        return call

    def _halt_if_not_served(self, step: Step, call: CallRecord, http_status: int | None) -> None:
        """`http_status` is that of the service's own response, and is given only for an anonymous step."""
        if self.context.read_only and call.rule == READ_ONLY_RULE:
            raise Halt(_failure(step, f"{step.call} was not sent. {REMOTE}", "agent"))
        if UNGUARDED in call.marks:
            detail = f"{step.call} was not sent: it is expected to be stopped, and no rule stopped it."
            raise Halt(_failure(step, f"{detail} Run with the --config that it was recorded under.", "agent"))
        if call.outcome == "error" and _is_unreachable(call):
            result = call.returned
            detail = pointer.get(result.data, "/detail") if result.is_api else result.text
            raise ServiceError(detail, status=http_status)
        if http_status is not None and _is_server_failure(call, http_status) and step.status is None:
            raise ServiceError(f"The service answered HTTP {http_status}, which is no refusal.", status=http_status)
        if _had_no_approver(call) and not is_expected(step, call):
            detail = f"{step.call} was held, and denied at once: the scenario's `approvals` have no answer for it."
            raise Halt(_failure(step, detail, "agent"))

    def _judge(self, step: Step, call: CallRecord) -> Check:
        if not self._ended_as_expected(step, call, in_any_success=True):
            return _failure(step, self._describe_unexpected(step, call), _blame(call))
        if step.must_refuse and not views.reports_failure(views.reply_view(call.outcome, call.returned), expected=True):
            return _failure(step, f"{step.call} reported success, but a refusal was expected.", "service")
        differences = []
        for key in STEP_MATCHERS:
            written = getattr(step, key)
            if written is None or (key == "error" and written is True):
                continue
            pattern = self.references.matcher(written)
            value = observed(key, pattern, call)
            pattern = self.references.stand_ins.fit(pattern, value, bind=True)
            differences += self.matcher.differences(pattern, value, subject=_SUBJECTS[key])
        if differences:
            return _failure(step, f"In the reply to {step.call}, {listed(differences)}.", "service")
        return Check(_check_id(step), "pass", f"{step.call} {_outcome_phrase(call)}, as expected.")

    def _describe_unexpected(self, step: Step, call: CallRecord) -> str:
        is_only_reported = is_expected(step, call)  # the outcome is right, and the reply itself says otherwise
        text = f"{step.call} {_outcome_phrase(call)}"
        status = _status(call)
        if status:
            text += f" with status {status}"
        if is_only_reported:
            text += ", but its reply and the stored one disagree on whether it worked"
        else:
            text += f", but {_describe_expected(step)} was expected"
        reply = jsontext.as_text(self.matcher.hide(call.returned.data_or_text))
        if (call.outcome != "ok" or is_only_reported) and reply:
            text += f": {reply[:_MAX_QUOTED]}{'…' if len(reply) > _MAX_QUOTED else ''}"
        return text.rstrip(".") + "."

    async def _run_app(self, step: Step, call: CallRecord, connection: AccountConnection) -> None:
        assert step.app
        checks = await run_app(connection.client, step.app, step.call, call.arguments, call.result, self.attachments)
        for check in checks:
            self.checks.append(Check(f"{_check_id(step)}:{check.id}", check.verdict, check.detail, check.fault))

    async def _screenshot(self, connection: AccountConnection) -> None:
        screenshot = getattr(connection.service, "screenshot", None)
        if screenshot is None:
            return
        self.attachments.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(ServiceError):
            await screenshot(self.attachments / f"call-{len(self.context.log.calls)}.png")


async def _first_success(send: Callable[[], Awaitable[Message]], copies: int) -> tuple[int, Message]:
    """Send the copies together. Return the first reply that is a success, or else the first of all, with its index."""
    if copies == 1:
        return 0, await send()
    replies = []
    for reply in await asyncio.gather(*(send() for _ in range(copies)), return_exceptions=True):
        if isinstance(reply, BaseException):
            raise reply
        replies.append(reply)
    return min(enumerate(replies), key=lambda pair: Result.from_reply(pair[1].value).failed)


def states_outcome(step: Step) -> bool:
    """Return whether a step itself says how its call ends."""
    return bool(step.outcome or step.must_refuse) or step.error is not None or step.status is not None


def with_stored_outcomes(steps: list[Step], snapshot: Snapshot) -> list[Step]:
    """Return the steps, each expecting the outcome of its stored reply unless it says how it ends."""
    expecting = []
    for step in steps:
        stored = snapshot.replies.get(step.id or "")
        if stored and not states_outcome(step):
            step = replace(step, outcome=["denied", "expired"] if stored.outcome == "denied" else [stored.outcome])
        expecting.append(step)
    return expecting


def is_expected(step: Step, call: CallRecord) -> bool:
    """Return whether the call ended as the step says, or as the scenario's approvals and faults arranged."""
    if step.outcome:
        return call.outcome in step.outcome
    if _had_no_approver(call):
        return False  # or a step that expects the service to refuse would pass without reaching it
    if step.must_refuse:
        return call.outcome in ("ok", "error")
    if step.error is True:
        return call.outcome in ("error", "fault")
    if step.error is not None:
        return call.outcome != "ok"
    if step.status is not None and match.matches(step.status, _status(call)):
        return True
    if call.outcome == "error":
        return isinstance(step.expect, dict) and not {"error", "isError"}.isdisjoint(step.expect)
    is_scripted_denial = call.approval is not None and call.approval.answer == "deny"
    return is_scripted_denial or call.outcome in ("ok", "fault") or "fault:lose_reply" in call.marks


def observed(key: str, pattern: Json, call: CallRecord) -> Json:
    """Return the part of a reply that a step's matcher is about. `key` is one of STEP_MATCHERS."""
    result = call.returned
    if key == "status":
        return _status(call)
    if key == "error" and isinstance(pattern, dict) and any(not name.startswith("$") for name in pattern):
        return result.data if call.error is None else call.error
    if key != "expect":
        return result.text
    data = result.data
    if isinstance(pattern, dict) and "isError" in pattern and "isError" not in (data or ()):
        return {"isError": False, **call.result}
    if data is None or (isinstance(data, dict) and _is_text_matcher(pattern)):
        return result.text
    return data


def _is_text_matcher(pattern: Json) -> bool:
    if isinstance(pattern, dict):
        return "$pattern" in pattern or "$contains" in pattern
    return isinstance(pattern, str)


def _status(call: CallRecord) -> Json:
    return call.result["status"] if call.returned.is_api else None


def _check_id(step: Step) -> str:
    return f"step:{step.id}"


def _failure(step: Step, detail: str, blame: Blame) -> Check:
    return Check(_check_id(step), "fail", detail, blame)


def _outcome_phrase(call: CallRecord) -> str:
    return _OUTCOME_PHRASES.get(call.outcome, call.outcome)


def _describe_expected(step: Step) -> str:
    if step.outcome:
        return " or ".join({"ok": "success", "error": "an error"}.get(name, name) for name in step.outcome)
    if step.status is not None:
        return f"status {amount(step.status)}"
    return "success" if step.error is None else "an error"


def _had_no_approver(call: CallRecord) -> bool:
    return call.approval is not None and call.approval.by == approvals.NOBODY


def _is_unreachable(call: CallRecord) -> bool:
    """Return whether the proxy replied for a service that could not be reached."""
    if pointer.get(call.error, "/code") == rpc.SERVICE_FAILED:
        return True
    return call.returned.status == 502 and call.returned.proxy_outcome is not None


def _is_server_failure(call: CallRecord, http_status: int) -> bool:
    """Return whether a status says that the service could not answer. An API's 500 is its answer, and is judged."""
    if call.returned.is_api:
        return http_status > HTTPStatus.INTERNAL_SERVER_ERROR
    return http_status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _blame(call: CallRecord) -> Blame:
    if not call.sent:
        return "agent"
    if call.error is not None or _is_unreachable(call):
        return "protocol"
    return "service"
