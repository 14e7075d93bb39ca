"""Audits sessions for leaks, against a baseline if there is one."""

from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import msgspec

from calltape.api.deep import learn_from_recordings, learn_from_tape
from calltape.api.recordings import SessionRef, is_task, spool_task
from calltape.api.settings import Settings, SettingsSource
from calltape.api.todays import TodaysRedaction, is_export, spool_sources
from calltape_oracles.leaks import Audit
from calltape_oracles.leaks.baseline import Baseline
from calltape_oracles.leaks.exposure import newer_kinds
from calltape_oracles.leaks.report import AuditReport, audit_report
from calltape_oracles.leaks.subject import Subject
from calltape_proxy.config import typed
from calltape_proxy.config.redaction import disabled_kinds
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Origin
from calltape_proxy.privacy.origins import digest_of
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.runtime import log
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape, open_tape
from calltape_proxy.tape.scratch import batches
from calltape_proxy.tape.spool import Spool, in_pages

SUBJECT_KIND = "subject"  # of a subject's value that nothing detects, such as a customer number
_DIGESTS_AT_ONCE = 2000


async def audit_sessions(
    source: SettingsSource,
    sessions: Sequence[SessionRef],
    *,
    baseline_path: Path | None,
    update: bool,
    since: float | None,
    subject: str | None = None,
    deep: bool = False,
) -> AuditReport:
    """Audit the sessions and tasks, or all live traffic if none is named, under today's configuration.

    `update` writes what is found to the baseline. With a `subject`, only that person's values are reported.
    """
    if since is not None and sessions:
        raise SetupError("--since chooses among all live sessions. Give it or SESSION, not both.")
    if update and baseline_path is None:
        raise SetupError("--update writes a baseline. Name it with --baseline FILE.")
    if update and subject is not None:
        raise SetupError("A baseline covers everyone. Give --update or --subject, not both.")
    baseline = _read_baseline(baseline_path, update=update) if baseline_path else None
    settings = source.load(secrets=False)
    audit = await collect(source, settings, sessions, since, subject, deep)

    newer = newer_kinds(settings.config)
    if baseline_path and update and audit.has_traffic:
        baseline = Baseline.of(audit, baseline, newer)
        _write_baseline(baseline_path, baseline)
    elif update:
        log.say(f"{baseline_path} was not written, since there is no traffic to accept.")
    incomplete = []
    if baseline and baseline.version >= 2 and not sessions and since is None:
        for service in sorted({leak.service for leak in baseline.exposed} - audit.services):
            incomplete.append(f"The baseline lists {service}, which has no session. If it is gone, run --update.")
    file = str(baseline_path) if baseline_path else None
    return audit_report(audit, baseline, file, newer=newer, incomplete=incomplete)


async def collect(
    source: SettingsSource,
    settings: Settings,
    sessions: Sequence[SessionRef],
    since: float | None = None,
    subject: str | None = None,
    deep: bool = False,
    on_step: Callable[[], object] = lambda: None,
    origin: Origin = "live",
) -> Audit:
    """Return an Audit that has taken in the sessions, and the others on the tape that their values came from.

    If none is named, it takes in all those of the `origin`. `on_step` is called often, and may raise to end the work.
    """
    tasks = [(await spool_task(source, reference), is_task(reference)) for reference in sessions]
    recordings = [recording for task, _ in tasks for recording in task.recordings]
    today = TodaysRedaction(settings)
    is_on_tape = not sessions or not all(map(is_export, sessions))
    if is_on_tape:
        await today.load_learned(required=subject is not None)
    if deep:
        learn_from_recordings(in_pages(recordings), today.redactor)
    audit = new_audit(settings, today, subject, on_step)
    for task, is_whole in tasks:
        for recording in task.recordings:
            today.rewrite(recording, lambda _: on_step())
            audit.add(recording, in_task=is_whole)
    if not is_on_tape:
        return audit

    async with open_tape(settings.location, today.redactor.key) as tape:
        if not sessions:
            where = reader.Filter(origin=origin, since=since)
            if deep:
                await learn_from_tape(tape, today.redactor, where)
            extents = await reader.list_extents(tape, *where.session_conditions(), *where.time_conditions())
            async for recording in reader.spools(tape, extents):
                today.rewrite(recording, lambda _: on_step())
                audit.add(recording)
        # A run's values are its own, even where live traffic had the same ones.
        origins = {recording.session.origin for recording in recordings} or {origin}
        if sessions or since is not None:
            async for recording in _possible_sources(tape, audit, origins):
                today.rewrite(recording, lambda _: on_step())
                audit.add_context(recording)
        if "live" in origins:
            for digests in batches(audit.values_passed_on(), _DIGESTS_AT_ONCE):
                audit.add_parts(await today.sources_of(tape, digests))
    return audit


async def _possible_sources(tape: Tape, audit: Audit, origins: set[Origin]) -> AsyncIterator[Spool]:
    """Yield the other sessions that the audited ones' values may have come from."""
    if origins <= {"live", "import"} and "live" in origins:
        async for recording in spool_sources(tape, audit.values_passed_on(), audit.sessions):
            yield recording
    if "import" in origins and any(audit.values_passed_on()):  # no proxy has noted which of them showed what
        extents = await reader.list_extents(tape, *reader.Filter(origin="import").session_conditions())
        async for recording in reader.spools(tape, [extent for extent in extents if extent.id not in audit.sessions]):
            yield recording


def new_audit(
    settings: Settings, today: TodaysRedaction, subject: str | None = None, on_step: Callable[[], object] = lambda: None
) -> Audit:
    """Return an empty audit under today's flows and exemptions."""
    person = None if subject is None else find_subject(today, subject)
    return Audit(settings.config.flows, subject=person, ignored=exemptions(settings, today), on_step=on_step)


def exemptions(settings: Settings, today: TodaysRedaction) -> list[str]:
    """Return the kinds, and the hashes of the values, that today's configuration does not count as private."""
    ignored = list(disabled_kinds(settings.config.redact))
    for allowed in settings.config.redact.allow:
        ignored += filter(None, map(digest_of, today.placeholders_of(allowed)))
    return ignored


def find_subject(today: TodaysRedaction, value: str) -> Subject:
    """Return the person who has this value. If nothing detects it, `today` learns it. Raises SetupError."""
    value = value.strip()
    if not value:
        raise SetupError("--subject is empty. Give one of the person's values, such as their email.")
    if PLACEHOLDER.fullmatch(value):
        return Subject([value])
    if not today.has_key:
        raise SetupError("--subject needs the tape's key, to find the value's placeholder. Check --tape and its key.")
    placeholders = today.placeholders_of(value)
    if today.redactor.text(value) == value:
        today.redactor.learn(value, SUBJECT_KIND)
    return Subject([*placeholders, today.redactor.scanner.placeholder(SUBJECT_KIND, value)])


def _read_baseline(path: Path, *, update: bool) -> Baseline | None:
    """Return None if the file is missing or empty and is about to be written."""
    if not path.exists():
        if update:
            return None
        raise SetupError(f"The baseline {path} does not exist. Check the path, or make it with --update.")
    try:
        return typed.load(path, Baseline)
    except SetupError as error:
        if update and path.is_file() and not path.stat().st_size:
            return None
        raise SetupError(f"{error} Fix the baseline, or delete it and make it again with --update.") from None


def _write_baseline(path: Path, baseline: Baseline) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(jsontext.dump_text(msgspec.to_builtins(baseline), indent=2) + "\n", "utf-8")
    log.say(f"Wrote {path}, which accepts {counted(len(baseline.exposed), 'leak')}.")
