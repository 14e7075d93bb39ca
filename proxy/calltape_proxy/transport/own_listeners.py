"""Tells a forward proxy which local ports are calltape's own listeners on its tape, whose calls are recorded there.

A listener holds a lock on a file beside the tape for as long as it lives, so that a killed one leaves no false mark.
Asking the port itself would send other people's services a request that no agent made.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from calltape_proxy.privacy.key import Key
from calltape_proxy.tape.location import Location


@contextlib.contextmanager
def listening(location: Location, key: Key, host: str, port: int) -> Iterator[None]:
    """Mark an address as this process's listener during the block. Where that cannot be done, it goes unmarked."""
    path = _path(location, key, host, port)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(FileLock(path, timeout=1, thread_local=False))
            stack.callback(_remove, path)
        yield


def is_listening(location: Location, key: Key, host: str, port: int) -> bool:
    """Return whether a live process has marked this loopback address. Another may have the same port."""
    hosts = ("127.0.0.1", "::1") if host == "localhost" else (host,)
    return any(_is_held(_path(location, key, bound, port)) for bound in (*hosts, "0.0.0.0", "::"))


def _is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            _remove(path)
    except Timeout:
        return True
    except OSError:
        pass
    return False


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _path(location: Location, key: Key, host: str, port: int) -> Path:
    name = key.digest("listener", f"{host} {port} {location.path.resolve() if location.path else location}")
    return location.attachments.with_name(f".calltape-listener-{name[:16]}")
