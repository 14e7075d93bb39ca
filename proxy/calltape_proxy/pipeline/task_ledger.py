"""A session's side of its task: it keeps the judge up to date with the other proxies, by way of the tape."""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from calltape_proxy.config.schema import Rule, ToolConfig
from calltape_proxy.gate import conditions, matching, task_scope
from calltape_proxy.gate.judge import Judge
from calltape_proxy.gate.limits import limit_key
from calltape_proxy.gate.rules import ALLOWED, Decision
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.request import CallRequest
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.tape.driver import Driver
from calltape_proxy.tape.entries import SessionEntry

_REPORT_TIMEOUT = 1.5  # a client kills its server 2 s after closing its input


class TaskLedger:
    """`note` tells the user of a defeated rule. Every method that reads the tape raises SetupError if it cannot."""

    def __init__(self, proxy: Proxy, entry: SessionEntry, judge: Judge, note: Callable[[str], None]) -> None:
        self._proxy = proxy
        self._recorder = proxy.recorder
        self._entry = entry
        self._judge = judge
        self._note = note
        self._has_news = False
        self._checked: set[str] = set()  # the session-scoped rules and terms that `report_if_defeated` has seen
        self._reports: list[asyncio.Task[None]] = []

    async def task_id(self) -> str:
        """Return the session's task, once everything that this process has queued is on the tape."""
        self._recorder.session(self._entry)
        await self._recorder.commit()
        assert self._entry.task
        return self._entry.task

    def note_success(self, request: CallRequest, result: Json) -> None:
        """Remember a call that succeeded, and queue what the task's other sessions need to know of it."""
        facts = self._judge.note_success(request, result)
        if facts:
            self._entry.task_facts += facts.items()
            self._has_news = True

    def release(self, decision: Decision) -> None:
        """Give back the places in limits that a call took."""
        decision.release()
        if decision.places:
            self._entry.released_places += decision.places
            self._recorder.session(self._entry)
            self._has_news = True

    def take_news(self) -> bool:
        """Return whether the tape must be written before the agent hears of a call, since it may go on elsewhere."""
        has_news, self._has_news = self._has_news, False
        return has_news

    async def load_terms(self, settings: ToolConfig, request: CallRequest) -> None:
        """Read the task's latest values for the call's terms."""
        names = self._judge.term_names(settings, request)
        if not names:
            return
        task = await self.task_id()
        from calltape_proxy.tape import task_state

        tape = await self._recorder.open()
        async with tape.driver() as driver:
            self._judge.history.task.learn(await task_state.read_facts(driver, tape.key, task, names))

    def rules_for(self, request: CallRequest) -> dict[int, Rule]:
        """Return, by index, the rules that may apply to a call and depend on what its task has done."""
        rules = self._proxy.policy.task_rules
        return {index: rule for index, rule in rules.items() if conditions.selects(rule, request) is not False}

    async def decide(self, request: CallRequest, earlier: Decision, decide: Callable[[], Decision]) -> Decision:
        """Return what `decide` does, with the task's limits read and counted in one transaction.

        The places of the `earlier` decision on the same call are given back in that transaction too.
        """
        task = await self.task_id()
        from calltape_proxy.tape import task_state

        tape, decision = await self._recorder.open(), ALLOWED
        places = []
        try:
            async with tape.transaction([task_state.lock_of(task)]) as driver:
                await task_state.release_places(driver, earlier.places)
                config = None
                while config is not self._proxy.config:  # it can be reloaded while the tape is read
                    config = self._proxy.config
                    await self._load_for_rules(driver, task, request)
                decision = decide()
                if decision.action in ("allow", "ask") or self._proxy.config.report_only:
                    for limit, times in self._judge.task_counts.items():
                        if any(times is counted for counted in decision.counted):
                            places.append(await task_state.take_place(driver, tape.key, task, limit, times[-1]))
        except BaseException:
            decision.release()
            raise
        return replace(decision, places=tuple(places))

    async def _load_for_rules(self, driver: Driver, task: str, request: CallRequest) -> None:
        from calltape_proxy.tape import task_state

        config, key, facts = self._proxy.config, self._recorder.key, self._judge.history.task
        rules = self.rules_for(request)
        limits = {limit_key(config, index): rule.per for index, rule in rules.items() if rule.limit is not None}
        self._judge.task_counts = await task_state.read_places(driver, key, task, limits)
        awaited = [pattern for rule in rules.values() for pattern in rule.after if not facts.after(pattern)]
        if awaited:
            names = [task_scope.after_name(pattern, verdict) for pattern in awaited for verdict in (True, None)]
            facts.learn(await task_state.read_facts(driver, key, task, names))
            facts.named = [_named_request(*call) for call in await task_state.succeeded_calls(driver, task)]

    def report_if_defeated(self, settings: ToolConfig, request: CallRequest) -> None:
        """Warn of each rule and term for this call that sees only one session, if the client has opened several."""
        config = self._proxy.config
        warnings = []
        for index, rule in self._proxy.policy.session_rules.items():
            if conditions.selects(rule, request) is not False:
                effect = "its `limit` starts again" if rule.limit is not None else "its `after` misses earlier calls"
                warnings.append(f"rules[{index}] sees only one session, so {effect}")
        for name, term in settings.terms.items():
            if not config.spans_task(term):
                warnings.append(f"the term {name} sees only one session, so it misses earlier results")
        new = [warning for warning in warnings if warning not in self._checked]
        if new and self._proxy.origin == "live":
            self._checked.update(new)
            self._reports.append(asyncio.create_task(self._report(new)))

    async def close(self) -> None:
        """Give the warnings that are under way a moment to be made."""
        if self._reports:
            _, unfinished = await asyncio.wait(self._reports, timeout=_REPORT_TIMEOUT)
            for report in unfinished:
                report.cancel()

    async def _report(self, warnings: list[str]) -> None:
        entry = self._entry
        with contextlib.suppress(SetupError):  # the recorder reports a tape that fails
            task = await self.task_id()
            from calltape_proxy.tape import task_state

            async with (await self._recorder.open()).driver() as driver:
                if not await task_state.has_reconnected(driver, task, entry.id):
                    return
            for warning in warnings:
                self._note(
                    f"This client reconnects to {entry.service} within one task, and {warning} each time. "
                    "Give it `scope: task`, which is the default with `version: 2`."
                )


def _named_request(protocol: str, service: str, name: str) -> CallRequest:
    return matching.request_from_name(service, name) if protocol == "api" else CallRequest(service, name)
