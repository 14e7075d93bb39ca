"""Checks where a command's output will go: it can be written, and not over the tape or the configuration."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from calltape.api.arguments import StrPath
from calltape.api.settings import Settings, SettingsSource
from calltape.reports.files import write_report
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.report import Report
from calltape_proxy.privacy.key import key_path
from calltape_proxy.tape.replacement import side_files


@dataclass(frozen=True)
class ReportFiles:
    """The files that a report goes to, by the names of their options. `output` gets the JSON.

    Make it before the work begins: it raises SetupError for a path that cannot or must not be written.
    """

    source: SettingsSource
    junit: StrPath | None = None
    html: StrPath | None = None
    output: StrPath | None = None
    sarif: StrPath | None = None  # only for an audit

    def __post_init__(self) -> None:
        self._check(self.junit, "--junit", is_replaced=False)
        self._check(self.html, "--html", is_replaced=False)
        self._check(self.output, "--output", is_replaced=True)
        self._check(self.sarif, "--sarif", is_replaced=True)

    def write(self, report: Report) -> None:
        """Write the report to each file. Raises SetupError."""
        write_report(report, junit=self.junit, html=self.html, json=self.output)
        if self.sarif:
            from calltape.reports.sarif import write_sarif
            from calltape_oracles.leaks.report import AuditReport

            assert isinstance(report, AuditReport)
            write_sarif(self.sarif, report, self.source.named_config())

    def _check(self, path: StrPath | None, option: str, *, is_replaced: bool) -> None:
        if not path:
            return
        _check(Path(path), self.source.tape_location().path, self.source.config_path(), option)
        error = _write_error(Path(path), is_replaced=is_replaced)
        if error:
            raise SetupError(f"Cannot write a report to {path}: {os.strerror(error)}. Choose another {option}.")


def check_destination(path: Path, settings: Settings, option: str = "-o") -> None:
    """Raise SetupError if a path, which `option` gave, is the configuration, the tape, its key or its WAL files."""
    _check(path, settings.location.path, settings.config_path, option)


def _write_error(path: Path, *, is_replaced: bool) -> int | None:
    """Return the errno that writing a file would give. One that `is_replaced` is written beside itself, and renamed."""
    if os.path.isdir(path):
        return errno.EISDIR
    if not os.path.exists(path) or (is_replaced and os.path.isfile(path)):
        return _directory_error(Path(os.path.realpath(path)).parent)
    return None if os.access(path, os.W_OK) else errno.EACCES


def _directory_error(directory: Path) -> int | None:
    """Return the errno that making a file in the directory would give, after making any missing directories."""
    existing = next(filter(os.path.exists, (directory, *directory.parents)), None)
    if existing is None:
        return errno.ENOENT
    if not existing.is_dir():
        return errno.ENOTDIR
    return None if os.access(existing, os.W_OK | os.X_OK) else errno.EACCES


def _check(path: Path, tape: Path | None, config: Path | None, option: str) -> None:
    protected = [config] if config else []
    if tape:
        protected += [tape, key_path(tape), *side_files(tape)]
    if any(_is_same_file(path, file) for file in protected):
        raise SetupError(f"{path} is part of the tape, or the configuration. Choose another {option}.")


def _is_same_file(first: Path, second: Path) -> bool:
    """A hard link, or another letter case on some file systems, names the same file by another path."""
    if os.path.exists(first) and os.path.exists(second):
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
