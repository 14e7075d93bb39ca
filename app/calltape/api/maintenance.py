"""Verifies, scrubs and prunes a tape."""

import dataclasses
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from calltape.api.arguments import Time, to_timestamp
from calltape.api.deep import learn_from_tape
from calltape.api.recordings import TASK_PREFIX, SessionRef, find_session, find_task, is_task
from calltape.api.results import CommandResult
from calltape.api.settings import SettingsSource
from calltape_proxy.model.checks import Verdict
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import timestamp
from calltape_proxy.model.tasks import TaskRecord
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import reader, space, staging, tasks, upkeep
from calltape_proxy.tape.database import Tape, TapeDamaged, open_tape
from calltape_proxy.tape.exports import Altered, spool_task_export
from calltape_proxy.tape.failures import TapeUnavailable
from calltape_proxy.tape.prune import Choice, Pruned, prune
from calltape_proxy.tape.scrub import scrub
from calltape_proxy.tape.verify import Problem, Verified, tape_problems, verify, verify_task


class UpkeepEntry(CommandResult):
    """One scrub or prune in the tape's log. In JSON, the keys of `detail` stand beside `at` and `action`."""

    at: float
    action: str
    detail: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        """Return the entry as `calltape verify --json` prints it."""
        return {"at": timestamp(self.at), "action": self.action, **self.detail}


class VerifyResult(CommandResult):
    """How many records were checked, and what is wrong with them. With none to check, the verdict is `unknown`."""

    verdict: Verdict
    sessions: int
    messages: int
    calls: int
    problems: list[Problem]
    upkeep: list[UpkeepEntry]


class ScrubResult(CommandResult):
    """What a scrub rewrote.

    `altered` counts records that already failed `verify`, `open` lists sessions that a proxy is still writing, and
    `erased` is false if a reader kept the old pages from being overwritten.
    """

    dry_run: bool
    records: int
    sessions: list[str]
    altered: int
    open: list[str]
    erased: bool


class PruneResult(CommandResult):
    """What a prune removed. `open` and `altered` list spared sessions, and `bytes` is the size before and after."""

    dry_run: bool
    sessions: list[str]
    reports: list[str]
    attachments: int
    open: list[str]
    altered: list[str]
    bytes: list[int]


async def verify_records(source: SettingsSource, session: SessionRef | None) -> VerifyResult:
    """Check one session or export, or the whole tape. Damage is reported in the result, not raised."""
    try:
        verified, entries = await _verify(source, session)
    except (Altered, TapeDamaged) as error:
        verified, entries = Verified(problems=[Problem(None, str(error).rstrip("."))]), []
    return VerifyResult(
        verdict=_verdict(verified, entries),
        **asdict(verified),
        upkeep=[UpkeepEntry(at=entry.at, action=entry.action, detail=entry.detail) for entry in entries],
    )


def _verdict(verified: Verified, entries: list[upkeep.Entry]) -> Verdict:
    """The sealed log of a tape whose sessions were all pruned accounts for them. Without it, nothing was checked."""
    if verified.problems:
        return "fail"
    return "pass" if verified.sessions or entries else "unknown"


async def _verify(source: SettingsSource, session: SessionRef | None) -> tuple[Verified, list[upkeep.Entry]]:
    if session is None:
        async with open_tape(source.tape_location()) as tape:
            return await verify(tape), await upkeep.entries(tape)
    try:
        found = await (find_task if is_task(session) else find_session)(source, session)
    except SetupError:
        # A session that cannot be found may be one that someone removed.
        async with open_tape(source.tape_location()) as tape, tape.read() as connection:
            problems = [problem async for problem in tape_problems(connection, tape)]
        if not problems:
            raise
        return Verified(problems=problems), []
    if isinstance(found, Path):
        recordings = spool_task_export(found).recordings
        messages = sum(len(recording.messages) for recording in recordings)
        return Verified(len(recordings), messages, sum(len(recording.bare_calls) for recording in recordings)), []
    ids = set(found.sessions) if isinstance(found, TaskRecord) else {found.id}
    async with open_tape(source.tape_location()) as tape:
        entries = [entry for entry in await upkeep.entries(tape) if ids & set(entry.detail.get("sessions", ()))]
        if isinstance(found, TaskRecord):
            return await verify_task(tape, found.id), entries
        return await verify(tape, found.id), entries


async def scrub_tape(source: SettingsSource, *, dry_run: bool, deep: bool = False) -> ScrubResult:
    """Remove from the tape whatever the configuration now redacts."""
    settings = source.load()
    async with open_tape(settings.location) as tape:
        redactor = Redactor(tape.key, settings.config)
        if deep:
            await learn_from_tape(tape, redactor)
        scrubbed = await scrub(tape, redactor, dry_run=dry_run)
    return ScrubResult(dry_run=dry_run, **asdict(scrubbed))


def prune_cutoff(older_than: Time | None) -> float | None:
    """Return the time before which sessions are removed. An age needs a unit, except for zero, which means now."""
    text = str(older_than).strip()
    if text == "0":
        return time.time()
    if text.isdecimal():  # it would be read as a date, or as seconds since the epoch
        raise SetupError(f"'{text}' has no unit. Use s, m, h, d or w, as in {text}d.")
    return to_timestamp(older_than)


async def prune_tape(
    source: SettingsSource,
    *,
    before: float | None,
    max_size: int | None,
    sessions: Sequence[str],
    force: bool,
    dry_run: bool,
) -> PruneResult:
    """Remove the sessions that the arguments choose, or else those that the configuration's `retention` does."""
    if before is not None or max_size is not None or sessions:
        choice = Choice(before, max_size)
    else:
        choice = Choice.of(source.load(secrets=False).config.retention)
        if choice == Choice():
            raise SetupError(
                "Say what to remove: --older-than 30d, --max-size 500MB or --session ID, or set `retention` in the "
                "configuration."
            )
    pruning = _Pruning(dataclasses.replace(choice, force=force), sessions, dry_run)
    location = source.tape_location()
    try:
        async with open_tape(location) as tape:
            await pruning.apply(tape)
    except TapeUnavailable:
        path = location.path
        if not (path and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            raise
        await staging.shrink(location, pruning.apply)
    return PruneResult(dry_run=dry_run, **asdict(pruning.pruned), bytes=[pruning.size_before, pruning.size_after])


class _Pruning:
    """One prune, which may begin on the tape and, if the disk is full, end on a copy of it."""

    def __init__(self, choice: Choice, references: Sequence[str], dry_run: bool) -> None:
        self._choice = choice
        self._references = references
        self._dry_run = dry_run
        self.pruned = Pruned()
        self.size_before = 0
        self.size_after = 0

    async def apply(self, tape: Tape) -> bool:
        """Prune the tape, and return whether anything was removed."""
        if not self.size_before:
            named = set()
            for reference in self._references:
                if reference.startswith(TASK_PREFIX):
                    named.update((await tasks.find_task(tape, reference.removeprefix(TASK_PREFIX))).sessions)
                else:
                    named.add((await reader.find_session(tape, reference)).id)
            self._choice = dataclasses.replace(self._choice, sessions=named)
            self.size_before = await space.used(tape)
        await prune(tape, self._choice, dry_run=self._dry_run, resume=self.pruned)
        has_removed = bool(self.pruned.sessions or self.pruned.reports) and not self._dry_run
        if has_removed and not tape.is_sqlite:
            await space.rewrite(tape)
        self.size_after = await space.used(tape)
        return has_removed
