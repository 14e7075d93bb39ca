"""Starts the worker when a proxy is busy, gives it batches, and stops it when the load has passed."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Sequence

import msgspec

from calltape_proxy.config.schema import Redact
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import Key
from calltape_proxy.protocols.message import Message
from calltape_proxy.runtime import log
from calltape_proxy.tape import rows
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.offload.jobs import LENGTH_SIZE, Job, Reply, Sealed, SessionState, Setup, frame
from calltape_proxy.tape.rows import Row, SharedBodies
from calltape_proxy.tape.sharing import Sharing

IDLE_LIMIT = 30.0
JOB_TIMEOUT = 3.0
_START_TIMEOUT = 60.0
_READ_BUFFER = 4 << 20
_WORKER = "calltape_proxy.tape.offload.worker"
_decode_sealed: Callable[[bytes], Sealed | None] = msgspec.msgpack.Decoder(Sealed | None).decode


class WorkerProcess:
    """The worker for the sessions that have one `sharing`. Once it has failed, it is not started again."""

    def __init__(self, location: Location, key: Key, sharing: Sharing, redact: Redact) -> None:
        self.is_ready = False
        self._setup = Setup(os.fsencode(location.path) if location.path else None, redact)
        self._key = key
        self._sharing = sharing
        self._has_failed = False
        self._process: asyncio.subprocess.Process | None = None
        self._running: asyncio.Task[None] | None = None
        self._is_wanted = False

    def start(self) -> None:
        """Start the worker in the background, or keep it running for another `IDLE_LIMIT`."""
        self._is_wanted = True
        if not self._has_failed and (self._running is None or self._running.done()):
            self._running = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """End the worker, and wait for it."""
        self.is_ready = False
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def seal(self, entries: Sequence[MessageEntry]) -> Sealed | None:
        """Return the rows of these entries, chained to what their sessions have stored, or None if none came."""
        if not self.is_ready:
            return None
        self._is_wanted = True
        shared = SharedBodies(self._key)
        sessions = {
            session.id: SessionState(rows.storable(session.service), session.protocol, session.chain)
            for session in {entry.session for entry in entries}
        }
        job = Job(sessions, [_message(entry, shared) for entry in entries], self._sharing.sent_in(sessions))
        try:
            sealed = _decode_sealed(await self._ask(job, JOB_TIMEOUT))
        except Exception as error:
            self._fail(error)
            await self.stop()
            return None
        if sealed is None:
            return None
        bodies = {row["digest"]: row for row in sealed.bodies + shared.rows()}
        sealed.bodies = [bodies[digest] for digest in sorted(bodies)]
        return sealed

    async def _run(self) -> None:
        try:
            # In a session of its own, Ctrl-C does not end it before the last batch. A traceback could quote traffic.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", _WORKER),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                limit=_READ_BUFFER,
                start_new_session=True,
            )
            if msgspec.msgpack.decode(await self._ask(self._setup, _START_TIMEOUT)) != self._key.fingerprint:
                raise SetupError("The worker has found another key.")
            self.is_ready = True
            while self._is_wanted:
                self._is_wanted = False
                await asyncio.sleep(IDLE_LIMIT)
        except Exception as error:
            self._fail(error)
        finally:
            self.is_ready = False
            process, self._process = self._process, None
            if process:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()

    async def _ask(self, message: object, timeout: float) -> bytes:
        process = self._process
        assert process and process.stdin and process.stdout
        process.stdin.write(frame(message))
        async with asyncio.timeout(timeout):
            length = int.from_bytes(await process.stdout.readexactly(LENGTH_SIZE))
            return await process.stdout.readexactly(length)

    def _fail(self, error: Exception) -> None:
        self._has_failed = True
        log.say(f"The process that helps to record has failed ({type(error).__name__}). The proxy goes on without it.")


def _message(entry: MessageEntry, shared: SharedBodies) -> Reply | Row:
    if entry.redacted:
        return rows.entry_row(entry, entry.redacted, shared)
    call, content = entry.call, entry.content
    assert call and isinstance(content, Message)
    tool = rows.storable(call.name)
    return Reply(entry.session.id, entry.n, entry.at, entry.answers, call.seq, tool, entry.plain_head, content.raw)
