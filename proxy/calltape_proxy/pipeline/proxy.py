"""What all the sessions under one configuration share: the policy, the privacy boundary and the recorder."""

from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from calltape_proxy.config.schema import Config, Redact
from calltape_proxy.gate import drift
from calltape_proxy.gate.approval_queue import ApprovalQueue
from calltape_proxy.gate.policy import Policy
from calltape_proxy.gate.reloading import Reloader
from calltape_proxy.model.approval_request import ApprovalRequest
from calltape_proxy.model.records import Approval, Origin
from calltape_proxy.model.tasks import Membership, new_task_id
from calltape_proxy.pipeline.describer import Describer
from calltape_proxy.plugins.kinds import Listener
from calltape_proxy.privacy.boundary import Boundary
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.tape.sharing import sharing_for

Approver = Callable[[ApprovalRequest], Approval]


class Proxy:
    """Cheap to make: a run makes one for each scenario, over one recorder. In playback only redaction and faults apply.

    `config_path` is watched for edits, and `always_report_only` overrides what they say. An `approver` answers every
    hold at once. `by_name_config` declares the private values that `by_name` hides, where `config` leaves them out.
    """

    def __init__(
        self,
        config: Config,
        recorder: Recorder,
        *,
        origin: Origin = "live",
        config_path: Path | None = None,
        always_report_only: bool = False,
        approver: Approver | None = None,
        redactor: Redactor | None = None,
        credentials: Iterable[str] = (),
        by_name_config: Config | None = None,
    ) -> None:
        self.recorder = recorder
        self.origin = origin
        # The task that its sessions join. All the sessions of one scenario or one case are a task.
        self.logs_notes = True  # whether a session's notes go to stderr as well as to the tape
        self.membership = Membership(task=new_task_id() if origin in ("run", "eval") else None)
        self.config_path = config_path
        self.approver = approver
        self.redactor = redactor or Redactor(recorder.key, config, credentials)
        self.sharing = sharing_for(self.redactor, origin, config)
        if origin == "live" and self.sharing:
            recorder.allow_offload(self.sharing, config.redact)
        self.approvals = ApprovalQueue(recorder, self.redactor)
        self.listeners = config.registry.all(Listener)
        self.apis: dict[str, Describer] = {}  # by service
        self.message_limit = config.limits.message_mb << 20

        loaded = config
        if origin == "playback":
            config = replace(config, private={}, redact=Redact(), services={})
        self.policy = Policy(config, faults_only=origin == "playback")
        self.pins = {name: drift.load_pin(Path(entry.pin)) for name, entry in config.services.items() if entry.pin}
        self.boundary = Boundary(self.redactor, config, self._route_of)
        # For text that a person reads or writes. It replaces declared values with their names, and hides nothing else.
        self.by_name = Boundary(self.redactor, _hiding_no_kinds(by_name_config or config))

        self._reloader: Reloader | None = None
        if config_path:
            self._reloader = Reloader(config_path, loaded, self.policy, always_report_only=always_report_only)
            if origin == "live":
                self._reloader.log_warnings()

    @property
    def config(self) -> Config:
        """The configuration now in force."""
        return self.policy.config

    @property
    def guarded(self) -> bool:
        """Whether anything is enforced. If so, a message that cannot be read is not forwarded."""
        return self.policy.is_enforced or self.boundary.active

    def guards(self, service: str) -> bool:
        """Return whether anything is enforced that could apply to this service."""
        return self.boundary.active or self.policy.is_enforced_for(service)

    def read(self, raw: bytes, head: Head | None = None) -> Message:
        """Parse a message from an agent, as strictly as the rules now in force need."""
        self.reload()
        return Message.parse(raw, head, strict=self.guarded)

    def reload(self) -> None:
        """Apply any edit of the configuration file."""
        if self._reloader:
            self._reloader.reload_if_changed()

    async def close(self) -> None:
        """End every hold. The recorder stays open, since other proxies may share it."""
        await self.approvals.close()

    def _route_of(self, service: str, tool: str) -> tuple[str, str] | None:
        describer = self.apis.get(service)
        if describer is None or tool not in describer.operations:
            return None
        operation = describer.operations[tool]
        return operation.method, operation.path


def _hiding_no_kinds(config: Config) -> Config:
    return replace(config, redact=replace(config.redact, hide_from_agent={}))
