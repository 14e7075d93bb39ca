"""Notices that a SQLite tape was deleted, moved or overwritten while it is open.

SQLite itself carries on with the files that it opened, so records would go where nobody can read them. It also finds
its write-ahead log by name, so a log that is left behind would corrupt the next file at that path.
"""

import contextlib
import os
import sqlite3
from pathlib import Path

Inode = tuple[int, int]
Stamp = tuple[int, int]  # a file's size, and when it last changed


def side_files(path: Path) -> tuple[Path, Path]:
    """Return the paths of the write-ahead log and of its index."""
    path = path.resolve()
    return path.with_name(path.name + "-wal"), path.with_name(path.name + "-shm")


def inode(path: Path | str) -> Inode | None:
    """Return the device and inode numbers of a file, or None if it cannot be found."""
    return _status(path)[0]


def _status(path: Path | str) -> tuple[Inode | None, Stamp | None]:
    try:
        status = os.stat(path)
    except OSError:
        return None, None
    return (status.st_dev, status.st_ino), (status.st_size, status.st_ctime_ns)


class FileMonitor:
    """Watches a tape's file. Once it is opened, it also watches the file's content and its side files."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = str(path)  # every commit looks the files up, which is quicker by a string
        self._inode = inode(path)
        self._side_files: dict[str, Inode | None] = {}
        self._serials: set[int | None] = set()  # what the file's header may hold as its `user_version`
        self._last_call = 0  # the highest call id seen in the file, which no checkpoint lowers
        self._stamp: Stamp | None = None
        # While a connection is open SQLite never removes the side files, so it is someone else's doing if they go.
        self._writable: sqlite3.Connection | None = None
        # The last connection to close copies the log into the file, unless it is read-only.
        self._read_only: sqlite3.Connection | None = None

    @property
    def is_open(self) -> bool:
        return self._writable is not None

    def open(self) -> None:
        """Connect to the tape, and note the state of its files. This blocks."""
        with contextlib.ExitStack() as opened:
            writable = opened.enter_context(contextlib.closing(self._connect("mode=rw")))
            read_only = opened.enter_context(contextlib.closing(self._connect("mode=ro")))
            serials = {_serial(writable), _serial(read_only)}
            opened.pop_all()
        self._stamp = self._file_stamp()
        self._serials = {*serials, self._serial_in_file()}
        self._last_call = self._last_call_in_file() or 0
        self._side_files = {str(path): inode(path) for path in side_files(self._path)}
        self._writable, self._read_only = writable, read_only

    def is_replaced(self) -> bool:
        """Return whether the tape or one of its side files is no longer the one that was opened."""
        found, stamp = _status(self._name)
        if found != self._inode:
            return True
        for path, known in self._side_files.items():
            if inode(path) != known:
                return True
        return stamp != self._stamp and self._is_overwritten(stamp)

    def abandon(self) -> None:
        """Save the log into the file that it belongs to, if that still exists, and clear the way for another tape."""
        own = [path for path, known in self._side_files.items() if inode(path) == known]
        if self._writable and self._may_checkpoint():
            with contextlib.suppress(sqlite3.Error):
                self._writable.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        for path in own:
            with contextlib.suppress(OSError):
                os.unlink(path)
        self._side_files = {}

    def close(self) -> None:
        """Close the connections, without copying the log into the file."""
        for connection in filter(None, (self._writable, self._read_only)):
            connection.close()
        self._writable = self._read_only = None

    def release(self) -> None:
        """Close the connections, and let SQLite merge and remove the side files."""
        self._side_files = {}
        if self._read_only:
            self._read_only.close()
        self.close()

    def _may_checkpoint(self) -> bool:
        if not self._side_files:
            return False
        log, _ = self._side_files
        if inode(log) not in (None, self._side_files[log]):
            return False  # another log may be using our index
        return inode(self._path) != self._inode or self._file_stamp() == self._stamp

    def _is_overwritten(self, stamp: Stamp | None) -> bool:
        if not self._serials:
            return False
        serial = self._serial_in_file()
        if serial is None:
            return False
        if serial not in self._serials or stamp is None or stamp[0] == 0:
            return True
        last_call = self._last_call_in_file()
        if last_call is not None:
            if last_call < self._last_call:  # an older copy of the same tape
                return True
            self._last_call = last_call
        self._stamp = stamp
        return False

    def _serial_in_file(self) -> int | None:
        """Read past the log. Only SQLite may open the file, since closing it would drop this process's locks."""
        try:
            with contextlib.closing(self._connect("immutable=1")) as connection:
                return _serial(connection)
        except sqlite3.Error as error:
            # In the middle of a checkpoint the file looks damaged, which says nothing.
            return -1 if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else None

    def _last_call_in_file(self) -> int | None:
        with contextlib.suppress(sqlite3.Error), contextlib.closing(self._connect("immutable=1")) as connection:
            for (last,) in connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'call_records'"):
                return int(last)
        return None

    def _file_stamp(self) -> Stamp | None:
        return _status(self._name)[1]

    def _connect(self, option: str) -> sqlite3.Connection:
        return sqlite3.connect(f"{self._path.as_uri()}?{option}", timeout=1, uri=True, check_same_thread=False)


def _serial(connection: sqlite3.Connection) -> int:
    [(serial,)] = connection.execute("PRAGMA user_version").fetchall()
    return int(serial)
