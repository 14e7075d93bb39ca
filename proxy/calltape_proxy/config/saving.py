"""Writes a file so that a reader, or a crash, finds either all of the old content or all of the new."""

import contextlib
import io
import os
import secrets
import shutil
import stat
from pathlib import Path
from typing import IO

from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import system


def save(path: Path, data: bytes | IO[bytes], *, private: bool = False) -> None:
    """Replace a file's content atomically. Raises SetupError if it cannot be written.

    A symbolic link stays a link, and a file keeps its mode and owner. With `private`, only its owner can read it.
    """
    source = io.BytesIO(data) if isinstance(data, bytes) else data
    if path.is_char_device() or path.is_fifo():
        with path.open("wb") as device:
            shutil.copyfileobj(source, device)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        previous = target.stat() if target.exists() and not private else None
        _write_new_file(temporary, source, mode=0o600 if private or previous else 0o666)
        if previous:
            if system.is_root():
                os.chown(temporary, previous.st_uid, previous.st_gid)
            temporary.chmod(stat.S_IMODE(previous.st_mode))
        temporary.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise SetupError(f"{path} cannot be written: {error.strerror}. It was left unchanged.") from None


def _write_new_file(path: Path, source: IO[bytes], mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())
