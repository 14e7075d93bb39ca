"""Applies edits of the configuration file to a running proxy."""

from pathlib import Path

from msgspec.structs import replace

from calltape_proxy.config import per_service
from calltape_proxy.config.schema import Config
from calltape_proxy.gate import enforcement
from calltape_proxy.gate.policy import Policy
from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import log

_RELOADED = (
    "version",
    "rules",
    "flows",
    "default",
    "tools",
    "report_only",
    "duplicate_window",
    "approvals",
    "faults",
    "plugins",
)
# Of a plugin, only the rules take effect at once.
_NEED_RESTART = ("private", "redact", "telemetry", "plugins", "tape", "pass_through", "limits", "retention")


class Reloader:
    """`loaded` is the file as the proxy started with it. `always_report_only` overrides the file's `report_only`."""

    def __init__(self, path: Path, loaded: Config, policy: Policy, *, always_report_only: bool) -> None:
        self._always_report_only = always_report_only
        self._path = path
        self._loaded = loaded
        self._policy = policy
        self._stamp = self._file_stamp()

    def log_warnings(self) -> None:
        """Log each way in which the file enforces less than its user may expect."""
        from calltape_proxy.config.loading import is_blank

        if is_blank(self._path):
            log.say(f"Warning: {self._path} is empty, so nothing is enforced.")
        for name, entry in per_service.unset_values(self._loaded).items():
            log.say(f"Warning: {entry.env} is not set, so {name} is not masked, and a service that uses it is refused.")
        for warning in enforcement.warnings(self._policy.config):
            log.say(f"Warning: {warning}")

    def reload_if_changed(self) -> None:
        """Put the file's rules in force if it has changed. A broken edit is logged, and the old rules stay."""
        stamp = self._file_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        before = self._policy.config
        try:
            edited = self._load()
            self._policy.adopt(replace(before, **{name: getattr(edited, name) for name in _RELOADED}))
        except SetupError as error:
            log.say(f"{error} The old rules stay in force.")
            return
        message = f"Reloaded the rules from {self._path}."
        not_applied = [name for name in _NEED_RESTART if getattr(edited, name) != getattr(self._loaded, name)]
        if _pins(edited) != _pins(self._loaded):
            not_applied.append("services")
        if not_applied:
            message += f" The changes under {' and '.join(not_applied)} need a restart."
        log.say(message)
        if dropped := enforcement.dropped(before, self._policy.config):
            log.say(f"Warning: less is enforced than before. {dropped}")

    def _load(self) -> Config:
        from calltape_proxy.config.loading import is_blank

        # An editor that saves in place leaves the file empty for a moment, which must not read as "allow all".
        if is_blank(self._path):
            raise SetupError(f"{self._path} is empty. To turn every rule off, write `default: allow`.")
        edited = per_service.load_for_service(self._path, per_service.service_of(self._loaded))
        return replace(edited, report_only=edited.report_only or self._always_report_only)

    def _file_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ino


def _pins(config: Config) -> dict[str, tuple[str, str]]:
    """Return the guards under `services`. The rest of a service's settings may come from the command line."""
    return {name: (service.pin, service.drift) for name, service in config.services.items() if service.pin}
