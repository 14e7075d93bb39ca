"""The one runner under scenarios and evals: it schedules runs, gives each a proxy, and saves the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from calltape_proxy.config.schema import Config
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.privacy.redactor import Redacted, Redactor
from calltape_proxy.tape import reports
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.transport.target import Target
from calltape_replay.browser import chromium
from calltape_replay.scenario.approvals import ScriptedApprover
from calltape_replay.scenario.format import Answer
from calltape_replay.scenario.plan import is_remote, read_only_config
from calltape_replay.scenario.scheduler import Job, run_jobs

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Runner:
    """Runs scenarios or eval cases that share one recorder. The caller closes the recorder."""

    recorder: Recorder
    origin: Literal["run", "eval"]
    allow_remote: bool = False

    def is_read_only(self, target: Target) -> bool:
        """Return whether writes to the target are refused, because it is beyond loopback."""
        return is_remote(target.url) and not self.allow_remote

    def proxy(
        self,
        config: Config,
        target: Target,
        redactor: Redactor,
        approvals: Sequence[Answer],
        *,
        by_name_config: Config | None = None,
    ) -> Proxy:
        """Return a new proxy for one run. It answers held calls from `approvals`, and denies the rest.

        `by_name_config` is as for `Proxy`.
        """
        if self.is_read_only(target):
            config = read_only_config(config)
        approver = ScriptedApprover(approvals)
        return Proxy(
            config,
            self.recorder,
            origin=self.origin,
            approver=approver,
            redactor=redactor,
            by_name_config=by_name_config,
        )

    async def run(self, jobs: Sequence[Job[T]], concurrency: int) -> list[T]:
        """Run the jobs, which share one browser if they need any, and return their results in order."""
        async with chromium.reusing():
            return await run_jobs(jobs, concurrency)

    async def save(self, body: Redacted, summary: Redacted) -> str:
        """Store a report on the tape, after the traffic that it refers to, and return its id."""
        await self.recorder.commit()
        tape = await self.recorder.tape()
        return await reports.save(tape, self.origin, summary, body)
