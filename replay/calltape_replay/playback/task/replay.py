"""One playback of a task: its model, its services, and the verdict on it."""

import sys
import time
from collections.abc import Collection, Iterator

from msgspec import Struct

from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import EXIT_STATUS, Verdict
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.tasks import TaskCall
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime.formatting import counted
from calltape_proxy.tape import ties
from calltape_proxy.tape.spool import SpooledTask
from calltape_proxy.transport.forward import uninspected
from calltape_proxy.transport.forward.bypass import Bypasses, runtime_warning
from calltape_proxy.transport.forward.origins import Origin
from calltape_replay.playback.library import recorded_placeholders
from calltape_replay.playback.misses import Miss
from calltape_replay.playback.task.bindings import TaskBindings
from calltape_replay.playback.task.comparison import Evidence
from calltape_replay.playback.task.findings import Findings
from calltape_replay.playback.task.incidental import Surroundings
from calltape_replay.playback.task.live_calls import LiveCalls
from calltape_replay.playback.task.model import RecordedModel
from calltape_replay.playback.task.services import RecordedService, RecordedServices, is_named

MODEL = "model"
DIRECT = "direct"  # with --live, every connection that goes round the proxy
_MAX_LISTED = 5


class Played(Struct):
    """How many of the recorded turns or calls the agent asked for."""

    played: int
    recorded: int


class PlaybackReport(Struct, kw_only=True):
    """What came of playing a task back.

    `task` is this run's own task, and `recording` the one that was played. `status` is the agent's, and is negative if
    a signal ended it. `diverged` is the turn of the first miss. `gaps` say why a run without a miss is no pass.
    `own_tools` are those that the model had the agent run itself, and so for real.
    """

    verdict: Verdict
    task: str
    recording: str
    status: int
    turns: Played
    calls: Played
    diverged: int | None
    misses: list[Miss]
    gaps: list[str]
    notes: list[str]
    own_tools: list[str] = []
    live_calls: int = 0  # that reached real services

    @property
    def exit_status(self) -> int:
        """The command's exit status: 1 for a miss, or else the agent's own failure, or else that of the verdict."""
        if self.misses and self.status >= 0:
            return 1
        return self.status or EXIT_STATUS[self.verdict]

    @property
    def lines(self) -> list[str]:
        """What went wrong or differed, and then the verdict."""
        counts = [f"{self.calls.played} of {counted(self.calls.recorded, 'call')}"]
        if self.turns.recorded:
            counts.insert(0, f"{self.turns.played} of {counted(self.turns.recorded, 'turn')}")
        summary = f"{self.verdict}: played {' and '.join(counts)} of task {self.recording}."
        if self.live_calls:
            summary += f" Live services got {counted(self.live_calls, 'call')}, and their state was not checked."
        if self.own_tools:
            summary += f" These tools are not behind the proxy, and ran for real: {_listed(self.own_tools)}."
        if self.status:
            summary += f" The agent ended with status {self.status}."
        return [*(miss.text for miss in self.misses), *self.gaps, *(f"Note: {note}" for note in self.notes), summary]


class Replay:
    """Raises SetupError if `live` names something that the task does not have, or lacks what cannot be played."""

    def __init__(
        self,
        task: SpooledTask,
        config: Config,
        redactor: Redactor,
        *,
        live: Collection[str],
        ignore: Collection[str],
        fake: bool,
        own_key: bool,
    ) -> None:
        self.is_model_live = MODEL in live
        self.read_origins: set[str] = set()  # where the agent has spoken HTTP, as HOST:PORT
        self._task = story = task.story
        self._redactor = redactor
        self._findings = Findings()
        self._unread: dict[str, str] = {}
        self._surely_unread: set[str] = set()
        self._bypasses: list[str] = []
        self._live_calls = 0
        self._live_tools: list[str] = []  # the agent's own, which a live model had it run

        bindings = TaskBindings(recorded_placeholders(task.recordings), redactor, fake=fake, own_key=own_key)
        surroundings = Surroundings.here((story.record.started, story.record.active), time.time())
        said = jsontext.dump_text([use.arguments for turn in story.turns() for use in turn.tool_calls])
        evidence = Evidence(bindings, surroundings, said)
        self.services = RecordedServices(task, config, evidence, self._findings, live=live, ignore=ignore)
        self._check_live(config)
        self._check_recorded_bypasses()
        self._calls = ties.tie_spooled(task)
        live_calls = (one for service in self.services.recorded if service.is_live for one in self._calls_to(service))
        self.model = RecordedModel(task, evidence, self._findings, live_calls, ignore)

    @property
    def is_offline(self) -> bool:
        """Whether no service may be reached."""
        return set(self.services.live) <= {MODEL}

    def learn_command(self, command: list[str]) -> None:
        """Take this run's paths and ports from the agent's command line, and note what its program may hide."""
        if warning := runtime_warning(command[0]):
            self._findings.note(self._redactor.text(warning))
        for recording in self._task.recordings:
            if recording.session.protocol == "agent":
                self.services.learn(recording.session.command, command)

    def refuse_unread(self, where: Origin, *, is_silent: bool = False) -> str:
        """Note that the agent wanted a connection whose traffic no recording holds, and return what to tell it.

        A connection on which the agent `is_silent` so far is no miss if the agent speaks HTTP to that origin.
        """
        text = self._redactor.text(
            f"The traffic to {where.authority} is not inspected, so the recording cannot answer it. To let it out, "
            f"add --live {where.authority}. To go on without it, add --ignore {where.authority}."
        )
        if not is_named(self.services.ignore, where.host, where):
            self._unread[where.authority] = text
            if not is_silent:
                self._surely_unread.add(where.authority)
        return text

    def check_bypasses(self, bypasses: Bypasses) -> None:
        """Keep a run from passing if it reached something real that the user did not name as live."""
        if bypasses.warning and DIRECT not in self.services.live:
            self._findings.note(self._redactor.text(bypasses.warning))
        for bypass in bypasses.connections.values():
            if not self._may_bypass(bypass.where.authority):
                text = f"{bypass}, so that traffic was real. If that is safe, add --live {DIRECT}."
                self._bypasses.append(self._redactor.text(text))

    def check_live_calls(self, run: SpooledTask) -> None:
        """Compare the recording with this run's own task, which alone knows what was done for real."""
        self._check_live_services(run)
        if self.is_model_live:
            self._live_tools = [one.call.name for one in ties.tie_spooled(run) if not one.session.is_with_service]
            due = (one.call.name for one in self._calls if not one.session.is_with_service and self._is_due(one))
            if unused := [name for name in dict.fromkeys(due) if name not in self._live_tools]:
                self._findings.note(f"The live model never used these tools, which may write: {_listed(unused)}.")

    def report(self, task: str, status: int, *, strict: bool) -> PlaybackReport:
        """Return the verdict on an agent that has ended. With `strict`, a gap or a note fails it."""
        findings = self._findings
        for authority, text in self._unread.items():
            if authority in self._surely_unread or authority not in self.read_origins:
                findings.miss(self._redactor.text(authority), text, findings.turn)
        turns, calls = self._count_turns(), self._count_calls()
        has_played = self.model.has_played or any(one.playback.has_played for one in self.services.recorded)
        if not (has_played or findings.gaps):
            findings.gaps.append("The agent asked the recording for nothing, so nothing was checked.")
        if findings.misses:
            findings.gaps.clear()  # they only follow from the miss
        findings.gaps += self._bypasses

        verdict: Verdict = "pass"
        if findings.misses or status or (strict and (findings.gaps or findings.notes)):
            verdict = "fail"
        elif findings.gaps:
            verdict = "unknown"
        return PlaybackReport(
            verdict=verdict,
            task=task,
            recording=self._task.id,
            status=status,
            turns=turns,
            calls=calls,
            diverged=findings.diverged,
            misses=findings.misses,
            gaps=findings.gaps,
            notes=findings.notes,
            own_tools=self._own_tools(),
            live_calls=self._live_calls,
        )

    def _check_live_services(self, run: SpooledTask) -> None:
        """Each call that is due must reach its live service, and no write may succeed there more often than it did."""
        made = LiveCalls(run, self.services.evidence, self.services.ignore)
        self._live_calls = made.count
        services = [one for one in self.services.recorded if one.is_live and not one.is_ignored]
        missing: list[str] = []
        for service in services:
            due = (one.call for one in self._calls_to(service) if self._is_due(one))
            missing += (sys.intern(f"{service.name}/{name}") for name in made.take(service.session.service, due))
            if changed := made.changed_write(service.session.service, self._writes_to(service)):
                name, diff = changed
                self._findings.gaps.append(
                    f"{service.name}/{name} reached the live service with other arguments. If one does not matter, "
                    f"name it in --ignore.\n{diff}"
                )
        if missing:
            self._findings.gaps.append(
                f"These recorded calls did not reach the live service, or failed there: {_listed(missing)}."
            )
        if extra := made.extra_writes({one.session.service for one in services}):
            self._findings.gaps.append(f"These writes succeeded more often than in the recording: {_listed(extra)}.")

    def _writes_to(self, service: RecordedService) -> Iterator[CallRecord]:
        """Yield the recorded writes that succeeded, with their arguments."""
        for one in self._calls_to(service):
            if one.call.tool_class != "read" and one.call.outcome == "ok":
                yield self._calls.with_content(one).call

    def _own_tools(self) -> list[str]:
        """A shell, a function and the tool of a stdio server that is not wrapped all look alike from here."""
        played = self.model.played_seqs
        own = [one.call.name for one in self._calls if not one.session.is_with_service and one.turn in played]
        return list(dict.fromkeys(own + self._live_tools))

    def _count_turns(self) -> Played:
        if self.is_model_live:
            return Played(0, 0)
        unplayed = self.model.unplayed
        recorded = self.model.played + len(unplayed)
        if unplayed:
            self._findings.gaps.append(
                f"The agent never asked for turn {unplayed[0].seq}. It stopped early, or used a model directly."
            )
        return Played(self.model.played, recorded)

    def _count_calls(self) -> Played:
        """A recorded model asks for the same calls again, so one that was not played may have been made elsewhere."""
        count = Played(0, 0)
        missing: list[str] = []
        skipped: list[str] = []
        for service in self.services.recorded:
            if service.is_live or service.is_ignored:
                continue
            played = service.playback.played_calls()
            for seq, one in enumerate(self._calls_to(service), 1):
                is_in_background = one.use is None and one.call.outcome != "ok" and one.call.tool_class == "read"
                if is_in_background and seq not in played:
                    continue
                count.recorded += 1
                count.played += seq in played
                if seq not in played:
                    name = sys.intern(f"{service.name}/{one.call.name}")
                    (missing if self._is_due(one) else skipped).append(name)
        if missing and self.is_model_live:
            self._findings.gaps.append(
                f"The live model never made these recorded writes: {_listed(missing)}. If a tool only reads, declare "
                "`class: read` and record again. If a service does not matter, name it in --ignore."
            )
        elif missing:
            self._findings.gaps.append(
                f"These recorded calls never arrived: {_listed(missing)}. The agent left them out, or their servers "
                "are no longer wrapped. If a service does not matter, name it in --ignore."
            )
        if skipped and not self._findings.misses:
            self._findings.note(f"Recorded, but not asked for: {_listed(skipped)}.")
        return count

    def _calls_to(self, service: RecordedService) -> Iterator[TaskCall]:
        """Yield a service's calls in the order of its merged recording."""
        key = service.session.service, service.session.protocol, service.session.target
        return (one for one in self._calls if (one.service, one.session.protocol, one.session.target) == key)

    def _is_due(self, one: TaskCall) -> bool:
        """Return whether a run must make a call again. A live model may find other ways to read, but not to act."""
        is_write = one.call.tool_class != "read"
        if self.is_model_live:
            return is_write and one.call.outcome == "ok"
        # An agent's own code writes too, before, between and after turns.
        return one.use is not None or (is_write and (one.turn is not None or one.call.outcome == "ok"))

    def _check_live(self, config: Config) -> None:
        recorded = self.services.recorded
        unread = self._noted_hosts(uninspected.METHOD) + self._noted_hosts(uninspected.DIRECT)
        known = {MODEL, DIRECT, *config.services, *unread, *(authority.rpartition(":")[0] for authority in unread)}
        known |= {one.session.service for one in recorded}
        for name in self.services.live:
            if name not in known and not name.rpartition(":")[2].isdecimal():
                choices = ", ".join(dict.fromkeys([MODEL, *(one.name for one in recorded), *unread]))
                raise SetupError(f"The task has no service '{name}'. --live takes one of: {choices}.")

    def _check_recorded_bypasses(self) -> None:
        """The agent would go round the proxy again, and only this refusal comes before the side effect."""
        hosts = [host for host in self._noted_hosts(uninspected.DIRECT) if not self._may_bypass(host)]
        if hosts:
            raise SetupError(
                f"The recorded agent connected to {_listed(hosts)} without the proxy, so playback can neither answer "
                f"nor stop that traffic. Make the program use HTTP_PROXY, or wrap its server, and record again. To "
                f"let it connect for real, add --live {DIRECT}."
            )

    def _may_bypass(self, authority: str) -> bool:
        return any(name in self.services.live for name in (DIRECT, authority, authority.rpartition(":")[0]))

    def _noted_hosts(self, method: str) -> list[str]:
        messages = (message for recording in self._task.recordings for message in recording.messages)
        return [str(message.body) for message in messages if message.method == method]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
