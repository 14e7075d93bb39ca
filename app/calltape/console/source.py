"""The tape behind the console. It may not exist yet, and its file may be removed or replaced while the console runs."""

import asyncio
import contextlib

from calltape.api.settings import SettingsSource
from calltape.api.summaries import AuditSummaries
from calltape.console.definitions import Definitions
from calltape.console.indexing import Indexer
from calltape.console.subjects import Subjects
from calltape_proxy.tape.database import Tape, connect
from calltape_proxy.tape.replacement import side_files


class Source:
    """Opens the tape on first use, and again whenever its file has changed identity."""

    def __init__(self, settings: SettingsSource) -> None:
        self.location = settings.tape_location()
        self.settings = settings  # most pages need no configuration, so it is loaded by those that do
        self.indexer = Indexer(self.tape)
        self.definitions = Definitions(self.tape)
        self.audits = AuditSummaries(settings, self.tape)
        self.subjects = Subjects()
        self._tape: Tape | None = None
        self._file_id: tuple[int, int] | None = None
        self._modified: list[int] = []
        self._opening = asyncio.Lock()
        self._retired: list[Tape] = []

    async def tape(self) -> Tape:
        """Return the open tape."""
        async with self._opening:
            file_id = self._current_file_id()
            modified = self._modification_times()
            if self._tape:
                is_stale_snapshot = self._tape.is_snapshot and modified != self._modified
                if file_id == self._file_id and not is_stale_snapshot:
                    return self._tape
                await self._retire(self._tape)
            self._tape = await connect(self.location)
            self._file_id = file_id
            self._modified = modified
            return self._tape

    async def aclose(self) -> None:
        """Close every tape that is still open."""
        await self.indexer.aclose()
        await self.definitions.aclose()
        await self.audits.aclose()
        for tape in self._retired:
            await tape.close()
        if self._tape:
            await self._tape.close()

    async def _retire(self, tape: Tape) -> None:
        self._tape = None
        if tape.absent:
            self._retired.append(tape)  # it has one connection, which a request may still be using
        else:
            await tape.close()

    def _modification_times(self) -> list[int]:
        """Return those of the tape's file and its write-ahead log."""
        path = self.location.path
        if path is None:
            return []
        times = []
        for file in (path, side_files(path)[0]):
            with contextlib.suppress(OSError):
                times.append(file.stat().st_mtime_ns)
        return times

    def _current_file_id(self) -> tuple[int, int] | None:
        if self.location.path is None:
            return None
        try:
            status = self.location.path.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino
