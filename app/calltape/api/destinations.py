"""Keeps a command from writing its output over the tape or the configuration."""

import os
from pathlib import Path

from calltape.api.arguments import StrPath
from calltape.api.settings import Settings, SettingsSource
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import key_path
from calltape_proxy.tape.replacement import side_files


def check_destination(path: Path, settings: Settings, option: str = "-o") -> None:
    """Raise SetupError if a path, which `option` gave, is the configuration, the tape, its key or its WAL files."""
    _check(path, settings.location.path, settings.config_path, option)


def check_report_destinations(source: SettingsSource, **paths: StrPath | None) -> None:
    """Make the same check of each report's path, by the name of its option."""
    for option, path in paths.items():
        if path and os.path.exists(path):
            _check(Path(path), source.tape_location().path, source.config_path(), f"--{option}")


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
