"""`Workspace`: every use case as a synchronous method."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from calltape.api import (
    approving,
    auditing,
    blocking,
    catalogues,
    comparing,
    covering,
    diagnosing,
    drafting,
    evaluating,
    exporting,
    following,
    forwarding,
    generating,
    launching,
    maintenance,
    playing,
    probing,
    proxying,
    reading,
    running,
    signing_in,
    task_playing,
    trying,
    wrapping,
)
from calltape.api.agents import AgentOptions
from calltape.api.approving import AnswerResult, Scope
from calltape.api.arguments import (
    Strings,
    StrPath,
    Time,
    as_list,
    check_keywords,
    check_minimum,
    optional_path,
    optional_string,
    select_keywords,
    to_bytes,
    to_timestamp,
)
from calltape.api.catalogues import DEFAULT_TIMEOUT, InitResult, PinResult
from calltape.api.comparing import RunComparison
from calltape.api.destinations import ReportFiles
from calltape.api.diagnosing import DoctorResult
from calltape.api.drafting import ScenarioDraft
from calltape.api.exporting import ExportResult, ImportResult
from calltape.api.forwarding import ForwardServer
from calltape.api.launching import AgentRun
from calltape.api.listening import ANY_LOOPBACK_PORT, ListenOptions
from calltape.api.maintenance import PruneResult, ScrubResult, VerifyResult
from calltape.api.playing import PlaybackMissError, PlaybackServer
from calltape.api.proxying import ProxyServer
from calltape.api.reading import FilterOptions, SessionView
from calltape.api.recordings import SessionRef, is_task, load_recording, load_task, reference_name
from calltape.api.settings import SettingsSource
from calltape.api.signing_in import LoginResult
from calltape.api.targets import TargetOptions
from calltape.api.tasks import TaskView, list_tasks, view_task
from calltape.api.trying import TryResult
from calltape.api.wrapping import WrapResult
from calltape_oracles.catalogue.report import CatalogueReport
from calltape_oracles.diff import Comparison
from calltape_oracles.leaks.report import AuditReport
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import CallRecord, Recording, SessionRecord
from calltape_proxy.model.tasks import Task, TaskRecord
from calltape_proxy.tape.grants import Grant
from calltape_replay.drivers.contract import Driver
from calltape_replay.evals.result import EvalReport
from calltape_replay.evals.suite import EvalOptions
from calltape_replay.playback.task.replay import PlaybackReport
from calltape_replay.probe.prober import MAX_TRIALS, ProbeOptions
from calltape_replay.probe.report import ProbeReport
from calltape_replay.scenario.report import RunReport, ScenarioResult

_VIA = "python"  # recorded with each answer to a held call


class TargetAndAgentOptions(TargetOptions, AgentOptions, total=False):
    """The keywords of `run` and `evaluate` that name a service, and a model or an agent program."""


class Workspace:
    """A tape and a configuration, with a method for each of calltape's commands.

    `tape` is a path or a PostgreSQL URL, and `config` is a file. Each defaults as on the command line: to
    CALLTAPE_TAPE or CALLTAPE_CONFIG, and then to the user's own. Both are read anew by every method, and nothing
    stays open in between.

    A method takes its command's flags as keywords, and returns an object with the fields of that command's JSON.
    A failed check is part of the result; only wrong usage or set-up raises `SetupError`. The methods block, and may
    be called inside a running event loop.
    """

    def __init__(self, tape: StrPath | None = None, config: StrPath | None = None) -> None:
        self._source = SettingsSource(_anchored(tape), _anchored(config))

    # Recording and playing back

    @contextlib.contextmanager
    def proxy(
        self,
        *,
        listen: str = ANY_LOOPBACK_PORT,
        session: str | None = None,
        label: str | None = None,
        report_only: bool = False,
        keep_inputs: bool = False,
        allow_host: Strings = (),
        allow_origin: Strings = (),
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        **target: Unpack[TargetOptions],
    ) -> Iterator[ProxyServer]:
        """Relay and record traffic for the length of a `with` block, and yield a server whose `url` agents use.

        Name the service with `url`, `api`, `page`, `command` or `service`; with none, every configured service is
        served. `label`, or `session` as on the command line, names the recorded sessions. All traffic is on the tape
        when the block ends.
        """
        check_keywords(target, TargetOptions)
        options = ListenOptions.of(listen, allow_host, allow_origin, tls_cert, tls_key)
        source = dataclasses.replace(self._source, keep_inputs=keep_inputs)
        relay = proxying.relay_http(source, target, options, label=label or session, report_only=report_only)
        with blocking.enter(relay) as (server, _):
            yield server

    @contextlib.contextmanager
    def forward_proxy(
        self,
        *,
        listen: str = ANY_LOOPBACK_PORT,
        label: str | None = None,
        report_only: bool = False,
        pass_through: Strings = (),
    ) -> Iterator[ForwardServer]:
        """Serve a forward proxy for the length of a `with` block. The server's `variables` lead a program to it."""
        options = ListenOptions.of(listen, (), (), None, None)
        relay = forwarding.relay_forward(
            self._source, options, label=label, report_only=report_only, pass_through=as_list(pass_through)
        )
        with blocking.enter(relay) as (server, _):
            yield server

    def record(
        self,
        command: Sequence[StrPath],
        *,
        task: str | None = None,
        keep_inputs: bool = False,
        pass_through: Strings = (),
    ) -> AgentRun:
        """Run an agent to its end as one task, which `task` labels, and return the task's id and the agent's status."""
        source = dataclasses.replace(self._source, keep_inputs=keep_inputs)
        return blocking.run(launching.record(source, command, label=task, pass_through=as_list(pass_through)))

    def playback_task(
        self,
        task: SessionRef,
        command: Sequence[StrPath],
        *,
        live: Strings = (),
        ignore: Strings = (),
        values: str | None = None,
        strict: bool = False,
        label: str | None = None,
    ) -> PlaybackReport:
        """Run an agent to its end, with everything answered from a recorded task but for what `live` names.

        A miss is in the report; only a wrong set-up raises SetupError. With `strict`, a note fails it too.
        """
        playing_task = task_playing.play_task(
            self._source,
            task,
            command,
            live=as_list(live),
            ignore=as_list(ignore),
            values=values,
            strict=strict,
            label=label,
        )
        return blocking.run(playing_task)

    @contextlib.contextmanager
    def playback(
        self,
        session: SessionRef = "last",
        *,
        ignore: Strings = (),
        values: str | None = None,
        strict: bool = False,
        isolated: bool = False,
        listen: str = ANY_LOOPBACK_PORT,
        label: str | None = None,
        allow_host: Strings = (),
        allow_origin: Strings = (),
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
    ) -> Iterator[PlaybackServer]:
        """Serve a recording in place of its service for the length of a `with` block, and yield the server.

        `ignore` names arguments and headers to leave out of the match. With `strict`, leaving the block raises
        `PlaybackMissError` if any request had no answer. An `isolated` playback adds nothing to the tape, needs no
        CALLTAPE_TOKEN, and uses no configuration but the one that this workspace was given. `values="fake"` serves
        stand-ins for placeholders, as is the default for a task.
        """
        options = ListenOptions.of(listen, allow_host, allow_origin, tls_cert, tls_key)
        if isolated:
            options = dataclasses.replace(options, token=None)
        player = playing.play_on_http(
            self._source, session, options, ignore=as_list(ignore), label=label, values=values, isolated=isolated
        )
        with blocking.enter(player) as (server, _):
            yield server
        if strict and server.misses:
            raise PlaybackMissError(server.misses)

    # Reading

    def sessions(self, *, limit: int | None = None, **filters: Unpack[FilterOptions]) -> list[SessionRecord]:
        """Return the recorded sessions, newest first.

        The filters are `service`, `label`, `origin`, `since`, `until`, `tool`, `outcome` and `text`.
        """
        check_minimum("limit", limit, 0)
        return blocking.run(reading.list_sessions(self._source, reading.make_filter(self._source, filters), limit))

    def tasks(self, *, limit: int | None = None, **filters: Unpack[FilterOptions]) -> list[TaskRecord]:
        """Return the recorded tasks, newest first. A task is listed if one of its sessions passes the filters."""
        check_minimum("limit", limit, 0)
        return blocking.run(list_tasks(self._source, reading.make_filter(self._source, filters), limit))

    def load_task(self, task: SessionRef = "task:last") -> Task:
        """Return a whole task, which the other methods accept in place of a reference."""
        return blocking.run(load_task(self._source, task))

    def show_task(self, task: SessionRef = "task:last", *, call: int | None = None) -> TaskView:
        """Return a task with its prompt, turns, calls and answer, and the checks on that answer."""
        return view_task(self.load_task(task), number=call)

    def show(
        self,
        session: SessionRef = "last",
        *,
        call: int | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        text: str | None = None,
        since: Time | None = None,
        until: Time | None = None,
    ) -> SessionView | TaskView:
        """Return a session with its calls, messages and tools, or a task. `call` selects one call by its number."""
        where = reading.make_filter(
            self._source, FilterOptions(tool=tool, outcome=outcome, text=text, since=since, until=until)
        )
        if is_task(session):
            return view_task(self.load_task(session), where, call)
        return reading.view_session(self.load(session), where, call)

    def load(self, session: SessionRef = "last") -> Recording:
        """Return a whole session, which the other methods accept in place of a reference."""
        return blocking.run(load_recording(self._source, session))

    def tail(self, *, lines: int = 10, **filters: Unpack[FilterOptions]) -> list[CallRecord]:
        """Return the tape's last `lines` calls that pass the filters of `sessions`, oldest first."""
        check_minimum("lines", lines, 0)
        follower = following.Follower(reading.make_filter(self._source, filters))
        return blocking.run(following.last_calls(self._source.tape_location(), follower, lines))

    def follow(
        self, *, lines: int = 0, timeout: float | None = None, **filters: Unpack[FilterOptions]
    ) -> Iterator[CallRecord]:
        """Return an iterator over the last `lines` calls, and then over each call as it is held and as it ends.

        It starts from the moment of this call, and ends after `timeout` seconds, or never.
        """
        location = self._source.tape_location()
        check_minimum("lines", lines, 0)
        follower = following.Follower(reading.make_filter(self._source, filters))
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        earlier = blocking.run(following.last_calls(location, follower, lines))

        def calls() -> Iterator[CallRecord]:
            yield from earlier
            while time.monotonic() < deadline:
                time.sleep(following.POLL_INTERVAL)
                yield from blocking.run(following.new_calls(location, follower))

        return calls()

    # Judging

    def audit(
        self,
        *sessions: SessionRef | Sequence[SessionRef],
        baseline: StrPath | None = None,
        update: bool = False,
        since: Time | None = None,
        subject: str | None = None,
        deep: bool = False,
        junit: StrPath | None = None,
        html: StrPath | None = None,
        sarif: StrPath | None = None,
    ) -> AuditReport:
        """Report which private values went where in these sessions, by default in all live traffic.

        With a `baseline` file only leaks that it does not list fail, and `update` writes that file. With a
        `subject`, such as an email, only that person's values are reported. `deep` also finds names and addresses in
        prose, with a local model.
        """
        files = ReportFiles(self._source, junit=junit, html=html, sarif=sarif)
        audit = auditing.audit_sessions(
            self._source,
            _flatten(sessions),
            baseline_path=optional_path(baseline),
            update=update,
            since=to_timestamp(since),
            subject=subject,
            deep=deep,
        )
        report = blocking.run(audit)
        files.write(report)
        return report

    def diff(self, a: SessionRef | RunReport, b: SessionRef | RunReport) -> Comparison | RunComparison:
        """Compare two sessions, or two runs by their reports or ids. The `verdict` is `pass` if they are the same."""
        return blocking.run(comparing.diff(self._source, _run_reference(a), _run_reference(b)))

    def check(
        self,
        *,
        pin: StrPath | None = None,
        profile: StrPath | None = None,
        strict: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        junit: StrPath | None = None,
        html: StrPath | None = None,
        **target: Unpack[TargetOptions],
    ) -> CatalogueReport:
        """Review the tools of the service named by `url`, `api`, `page`, `command` or `service`. None is called.

        `pin` compares them with a pinned catalogue, `profile` applies a host's limits, and `strict` fails on warnings.
        """
        check_keywords(target, TargetOptions)
        files = ReportFiles(self._source, junit=junit, html=html)
        review = catalogues.check_catalogue(
            self._source,
            target,
            pin_path=optional_path(pin),
            profile_name=optional_string(profile),
            strict=strict,
            timeout=timeout,
        )
        report = blocking.run(review)
        files.write(report)
        return report

    def try_(self, *sessions: SessionRef | Sequence[SessionRef], changed: bool = False) -> TryResult:
        """Return what the configuration would have decided for each call of these sessions, by default the last.

        With `changed`, only the calls that it would treat differently are listed.
        """
        return blocking.run(trying.try_config(self._source, _flatten(sessions), only_changed=changed))

    # Testing

    def scenario(
        self,
        session: SessionRef | Sequence[SessionRef] = "last",
        output: StrPath | None = None,
        *,
        state: StrPath | Sequence[StrPath] | None = None,
        start: str | None = None,
        reset: str | None = None,
    ) -> ScenarioDraft:
        """Draft a scenario from sessions or a task, and write it to `output` if that is given.

        A directory gets one file for each distinct journey. `state`, `start` and `reset` are as on the command line.
        """
        sessions = list(session) if isinstance(session, list | tuple) else [cast("SessionRef", session)]
        states = [state] if isinstance(state, str | os.PathLike) else list(state or ())
        draft = drafting.write_scenario(
            self._source, sessions, output, state=[os.fspath(one) for one in states], start=start, reset=reset
        )
        return blocking.run(draft)

    def run(
        self,
        *scenarios: StrPath | Sequence[StrPath],
        update: bool = False,
        allow_remote: bool = False,
        tag: Strings = (),
        skip_tag: Strings = (),
        strict: bool = False,
        accept_errors: bool = False,
        input: Mapping[str, str] | None = None,
        inputs: StrPath | None = None,
        runs: int | None = None,
        jobs: int = 1,
        script: StrPath | None = None,
        build: str | None = None,
        driver: Driver | None = None,
        on_result: Callable[[ScenarioResult], None] | None = None,
        junit: StrPath | None = None,
        html: StrPath | None = None,
        **options: Unpack[TargetAndAgentOptions],
    ) -> RunReport:
        """Run the scenarios in these files and directories, and return the report.

        `url`, `api`, `page`, `command` or `service` replaces each scenario's own service. `model`, `agent` or your own
        `driver` pursues its goal in place of its steps. `update` calibrates in `runs` runs, by default three, and
        stores what held. `input` has the values of inputs by name, and `inputs` is a file of them. `on_result` is
        called, on another thread, as each run ends.
        """
        if runs is not None:
            check_minimum("runs", runs, 1)
        check_minimum("jobs", jobs, 1)
        target, agent = _split_options(options)
        files = ReportFiles(self._source, junit=junit, html=html)
        planned = running.plan_run(
            self._source,
            [Path(path) for path in _flatten(scenarios)],
            target,
            agent,
            driver=driver,
            script=optional_path(script),
            tags=as_list(tag),
            skip_tags=as_list(skip_tag),
            update=update,
            allow_remote=allow_remote,
            build=build,
            strict=strict,
            accept_errors=accept_errors,
            inputs=input or {},
            inputs_file=optional_path(inputs),
        )
        report = blocking.run(planned.run(runs=runs, jobs=jobs, on_result=on_result))
        files.write(report)
        return report

    def coverage(
        self,
        *scenarios: StrPath | Sequence[StrPath],
        min: float | None = None,
        all: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        **target: Unpack[TargetOptions],
    ) -> covering.CoverageReport:
        """Return which mutated replies these scenarios would pass, and which tools they leave out. None is called.

        `min` is the percentage of mutants that must be caught. `all` judges every mutant of a large reply.
        """
        check_keywords(target, TargetOptions)
        paths = [Path(path) for path in _flatten(scenarios)]
        return blocking.run(
            covering.measure_coverage(self._source, paths, target, minimum=min, exhaustive=all, timeout=timeout)
        )

    def probe(
        self,
        scenario: StrPath,
        *,
        other_account: str | None = None,
        output: StrPath | None = None,
        only: Strings = (),
        seed: int = 0,
        max_trials: int = MAX_TRIALS,
        allow_remote: bool = False,
        input: Mapping[str, str] | None = None,
        inputs: StrPath | None = None,
        on_progress: Callable[[str], None] | None = None,
        junit: StrPath | None = None,
        html: StrPath | None = None,
        **target: Unpack[TargetOptions],
    ) -> ProbeReport:
        """Replay a scenario in the ways that agents go wrong, and return what the service let through.

        This makes real writes. `on_progress` is called, on another thread, first with their number and then as each
        trial starts. `output` is a directory for the scenarios that reproduce the findings.
        """
        check_keywords(target, TargetOptions)
        check_minimum("max_trials", max_trials, 1)
        options = ProbeOptions(
            other_account=other_account,
            allow_remote=allow_remote,
            only=as_list(only),
            seed=seed,
            max_trials=max_trials,
            on_progress=on_progress or (lambda line: None),
        )
        files = ReportFiles(self._source, junit=junit, html=html)
        probed = probing.probe_scenario(
            self._source,
            Path(scenario),
            target,
            options,
            output=optional_path(output),
            inputs=input or {},
            inputs_file=optional_path(inputs),
        )
        report = blocking.run(probed)
        files.write(report)
        return report

    def upgrade(self, *scenarios: StrPath | Sequence[StrPath], drop_expectations: bool = False) -> list[Path]:
        """Rewrite the version 1 scenarios in these files and directories as version 2, and return their paths.

        With `drop_expectations`, replies and changes of state are left to the snapshot that `run(update=True)` stores.
        """
        paths = [Path(path) for path in _flatten(scenarios)]
        return running.upgrade_scenarios(paths, drop_expectations=drop_expectations)

    def cases(
        self,
        *sessions: SessionRef | Sequence[SessionRef],
        prompt: Strings = (),
        category: str | None = None,
        output: StrPath | None = None,
        tools_output: StrPath | None = None,
        force: bool = False,
    ) -> list[dict[str, Any]]:
        """Return one eval case for each session, as a dataset file holds it, and write them to `output` if given.

        `prompt` is what the user asked, once for each session. `tools_output` gets the sessions' tools.
        """
        writing = generating.write_cases(
            self._source,
            _flatten(sessions),
            prompts=as_list(prompt),
            category=category,
            path=optional_path(output),
            tools_path=optional_path(tools_output),
            force=force,
        )
        return blocking.run(writing)

    def evaluate(
        self,
        dataset: StrPath,
        *,
        tools: StrPath | None = None,
        recording: SessionRef | None = None,
        runs: int = 1,
        jobs: int = 4,
        high_risk: Strings = (),
        min: Mapping[str, float] | Strings = (),
        case: Strings = (),
        category: Strings = (),
        baseline: StrPath | None = None,
        resume: bool = False,
        allow_remote: bool = False,
        on_progress: Callable[[int, int], None] | None = None,
        output: StrPath | None = None,
        junit: StrPath | None = None,
        html: StrPath | None = None,
        **options: Unpack[TargetAndAgentOptions],
    ) -> EvalReport:
        """Score how a `model` or an `agent` program uses the tools in each case of a dataset, as `calltape eval` does.

        The tools come from a `tools` file with mocks, from a `recording`, or from a live service. `min` sets
        thresholds, such as `{"selection": 0.9}`. `on_progress` gets the numbers of finished runs and of all runs.
        """
        check_minimum("runs", runs, 1)
        check_minimum("jobs", jobs, 1)
        target, agent = _split_options(options)
        eval_options = EvalOptions(
            runs=runs,
            jobs=jobs,
            high_risk=as_list(high_risk),
            minimums=evaluating.parse_minimums(min),
            baseline=optional_string(baseline),
            resume=resume,
            allow_remote=allow_remote,
        )
        files = ReportFiles(self._source, junit=junit, html=html, output=output)
        evaluation = evaluating.evaluate(
            self._source,
            Path(dataset),
            target,
            agent,
            eval_options,
            tools_path=optional_path(tools),
            recording=recording,
            case_ids=as_list(case),
            categories=as_list(category),
            outputs=(output, junit, html),
            on_progress=on_progress,
        )
        report = blocking.run(evaluation)
        files.write(report)
        return report

    # Approving

    def approvals(self) -> list[ApprovalRequest]:
        """Return the held calls that wait for an answer."""
        return blocking.run(approving.list_pending(self._source))

    def approve(self, id: str | ApprovalRequest, *, scope: Scope = "once") -> AnswerResult:
        """Let a held call go out. A `scope` of "session" or "always" also approves the tool's later calls."""
        return blocking.run(approving.answer_hold(self._source, _hold_id(id), "approve", via=_VIA, scope=scope))

    def deny(self, id: str | ApprovalRequest, *, reason: str | None = None) -> AnswerResult:
        """Refuse a held call. The agent is told the `reason`."""
        return blocking.run(approving.answer_hold(self._source, _hold_id(id), "deny", via=_VIA, reason=reason))

    def grants(self, *, revoke: str | None = None) -> list[Grant]:
        """Return the standing approvals, after ending the one whose id is `revoke`, or "all"."""
        return blocking.run(approving.list_grants(self._source, revoke))

    # Sharing and maintaining the tape

    def export(
        self,
        session: SessionRef = "last",
        output: StrPath | None = None,
        *,
        format: str | None = None,
        screenshots: bool = False,
        deep: bool = False,
    ) -> ExportResult:
        """Export a session, redacted again by the configuration, and write it to `output` if that is given.

        `format` is "jsonl", "har", "html" or a plugin's; by default it follows the file's suffix. The result's `text`
        is the export. If a private value would remain, nothing is written and `SetupError` is raised. `deep` is as
        for `audit`.
        """
        export = exporting.export_session(
            self._source, session, optional_path(output), format_name=format, screenshots=screenshots, deep=deep
        )
        return blocking.run(export)

    def import_(self, file: StrPath) -> ImportResult:
        """Add a JSON Lines export to the tape, and return its id there."""
        return blocking.run(exporting.import_session(self._source, Path(file)))

    def verify(self, session: SessionRef | None = None) -> VerifyResult:
        """Check that a session or an export is unaltered, by default the whole tape."""
        return blocking.run(maintenance.verify_records(self._source, session))

    def scrub(self, *, dry_run: bool = False, deep: bool = False) -> ScrubResult:
        """Remove from the tape whatever the configuration now redacts, and return what was rewritten."""
        return blocking.run(maintenance.scrub_tape(self._source, dry_run=dry_run, deep=deep))

    def prune(
        self,
        *,
        older_than: Time | None = None,
        max_size: str | int | None = None,
        session: SessionRef | Sequence[SessionRef] = (),
        force: bool = False,
        dry_run: bool = False,
    ) -> PruneResult:
        """Remove sessions by age, by the tape's size (bytes, or such as "500MB") or by name, and return which.

        With none of these, the configuration's `retention` applies. `force` also removes open and altered sessions.
        """
        pruning = maintenance.prune_tape(
            self._source,
            before=maintenance.prune_cutoff(older_than),
            max_size=None if max_size is None else to_bytes(max_size),
            sessions=[reference_name(reference) for reference in _flatten([session])],
            force=force,
            dry_run=dry_run,
        )
        return blocking.run(pruning)

    # Setting up

    def init(
        self,
        output: StrPath | None = None,
        *,
        sessions: SessionRef | Sequence[SessionRef] = (),
        force: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        **target: Unpack[TargetOptions],
    ) -> InitResult:
        """Write a starter configuration from a service's tools to `output`, or else to this workspace's own.

        With `output="-"` no file is written, and the result's `text` holds it. `returns` and `flows` are proposed from
        the `sessions`, with which no target is needed.
        """
        check_keywords(target, TargetOptions)
        writing = catalogues.init_config(
            self._source, target, optional_string(output), force=force, timeout=timeout, sessions=_flatten([sessions])
        )
        return blocking.run(writing)

    def pin(
        self, output: StrPath | None = None, *, timeout: float = DEFAULT_TIMEOUT, **target: Unpack[TargetOptions]
    ) -> PinResult:
        """Write a service's tool definitions to `output`, or else to its configured `pin`, and return what changed."""
        check_keywords(target, TargetOptions)
        return blocking.run(catalogues.pin_catalogue(self._source, target, optional_path(output), timeout=timeout))

    def wrap(
        self,
        client: str | None = None,
        *,
        file: StrPath | None = None,
        server: Strings = (),
        dry_run: bool = False,
        hooks: bool = False,
    ) -> WrapResult:
        """Route the servers of a client, such as "claude-code", or those of a client's `file`, through the proxy.

        `hooks` also installs the client's hooks.
        """
        return wrapping.wrap(self._source, client, optional_path(file), as_list(server), dry_run=dry_run, hooks=hooks)

    def unwrap(
        self, client: str | None = None, *, file: StrPath | None = None, server: Strings = (), dry_run: bool = False
    ) -> WrapResult:
        """Undo `wrap`, and return the changes."""
        return wrapping.unwrap(client, optional_path(file), as_list(server), dry_run=dry_run)

    def login(
        self,
        *,
        client_id: str | None = None,
        client_secret_env: str | None = None,
        scope: Strings | None = None,
        add_scope: Strings = (),
        callback_port: int = 0,
        redirect_host: str = "127.0.0.1",
        allow_issuer_mismatch: bool = False,
        assume_pkce: bool = False,
        no_browser: bool = False,
        timeout: float = 300,
        logout: bool = False,
        on_url: Callable[[str], None] | None = None,
        **target: Unpack[TargetOptions],
    ) -> LoginResult:
        """Sign in to an OAuth service and store its tokens for the proxy. `logout` revokes and removes them.

        The sign-in URL is logged and opened in a browser. `on_url` gets it instead, and must return at once.
        """
        check_keywords(target, TargetOptions)
        if logout:
            return blocking.run(signing_in.sign_out(self._source, target))
        flow = signing_in.sign_in(
            self._source,
            target,
            client_id=client_id,
            client_secret_env=client_secret_env,
            scopes=scope,
            added_scopes=add_scope,
            callback_port=callback_port,
            redirect_host=redirect_host,
            allow_issuer_mismatch=allow_issuer_mismatch,
            assume_pkce=assume_pkce,
            timeout=timeout,
            on_url=on_url or partial(signing_in.show_sign_in_url, open_browser=not no_browser),
        )
        return blocking.run(flow)

    def doctor(
        self,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        model_preflight: bool = False,
        start: bool = False,
    ) -> DoctorResult:
        """Check the set-up, and return a check for each part.

        `start` also starts the wrapped servers, and `model_preflight` sends one small request to `model`.
        """
        checking = diagnosing.diagnose(
            self._source,
            model=model,
            base_url=base_url,
            api_key_env=api_key_env,
            preflight=model_preflight,
            start=start,
        )
        return blocking.run(checking)


def _anchored(path_or_url: StrPath | None) -> str | None:
    """Make a path absolute, so that a workspace stays the same if the working directory changes."""
    text = optional_string(path_or_url)
    if text is None or "://" in text:
        return text
    return os.path.join(os.getcwd(), os.path.expanduser(text))


def _flatten(arguments: Iterable[object]) -> list[Any]:
    """Lets a caller pass several values either as separate arguments or as one list."""
    items: list[Any] = []
    for argument in arguments:
        if isinstance(argument, Sequence) and not isinstance(argument, str):
            items.extend(argument)
        else:
            items.append(argument)
    return items


def _split_options(options: TargetAndAgentOptions) -> tuple[TargetOptions, AgentOptions]:
    check_keywords(options, TargetAndAgentOptions)
    return select_keywords(options, TargetOptions), select_keywords(options, AgentOptions)


def _run_reference(reference: SessionRef | RunReport) -> SessionRef:
    if not isinstance(reference, RunReport):
        return reference
    if reference.report is None:
        raise SetupError("That run was not saved on the tape, so it cannot be compared.")
    return reference.report


def _hold_id(hold: str | ApprovalRequest) -> str:
    return hold if isinstance(hold, str) else hold.id
