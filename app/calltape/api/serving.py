"""What `proxy` and `playback` share: a proxy that lives until it is stopped, and its HTTP listener."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from calltape.api.listening import ListenOptions, listener_token
from calltape.api.settings import Settings
from calltape.api.wiring import open_proxy
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Origin
from calltape_proxy.pipeline.proxy import Proxy
from calltape_proxy.privacy.key import Key
from calltape_proxy.runtime import log, system
from calltape_proxy.tape.failures import TapeBusy, TapeUnavailable

if TYPE_CHECKING:
    from calltape_proxy.transport.listener import ClosingHandler, Mount

MIN_TOKEN_LENGTH = 16
RETENTION_INTERVAL = 300.0


@dataclass
class Server:
    """A running proxy. A `standalone` one has the process to itself: it stops on a signal, and logs where it serves."""

    settings: Settings
    proxy: Proxy
    standalone: bool
    stopping: asyncio.Event = field(default_factory=asyncio.Event)

    def stop(self) -> None:
        """Ask the server to stop, without waiting long for a busy tape."""
        self.proxy.recorder.hurry()
        self.stopping.set()

    def announce(self, activity: str) -> None:
        """Log what a standalone server is doing, with its configuration and its tape."""
        if not self.standalone:
            return
        path = self.settings.config_path
        in_force = f"Configuration: {path}." if path else "No configuration is in force."
        log.say(f"{activity} {in_force} Tape: {self.settings.location}")

    def listen(self, options: ListenOptions, mounts: "dict[str, Mount]") -> contextlib.AbstractAsyncContextManager[str]:
        """Serve the mounts on HTTP, and yield the listener's origin."""
        from calltape_proxy.transport.listener import Listener

        return self.serve(options, Listener(self.proxy, mounts, options.access()))

    @contextlib.asynccontextmanager
    async def serve(self, options: ListenOptions, handler: "ClosingHandler") -> AsyncIterator[str]:
        """Give the handler each request to the address in the options, and yield the listener's origin."""
        from calltape_proxy.protocols.urls import is_loopback
        from calltape_proxy.transport import own_listeners, server

        host, port = server.parse_listen(options.listen)
        needs_token = options.token or not is_loopback(host)
        if needs_token and len(options.token or "") < MIN_TOKEN_LENGTH:
            raise SetupError(
                f"A listener on {host} needs a token of {MIN_TOKEN_LENGTH} characters or more. Set CALLTAPE_TOKEN."
            )
        with server.bind(host, port) as listening:
            await self._warm_up()
            with own_listeners.listening(self.settings.location, self.proxy.recorder.key, *listening.getsockname()[:2]):
                async with server.serving(handler, listening, options.tls) as origin:
                    if self.standalone:
                        gc.freeze()  # what has been loaded by now stays, and need not be walked again
                    try:
                        yield origin
                    finally:
                        await handler.close()

    async def _warm_up(self) -> None:
        """Load the scanner and open the tape before any agent is waiting."""
        _ = self.proxy.redactor.scanner
        try:
            await self.proxy.recorder.open()
        except (TapeBusy, TapeUnavailable):
            if self.settings.location.url:  # most likely a wrong URL, which is better reported now
                raise


@contextlib.asynccontextmanager
async def open_server(
    settings: Settings, origin: Origin, *, standalone: bool, key: Key | None = None, report_only: bool = False
) -> AsyncIterator[Server]:
    """Yield a server that applies the retention policy. If the tape fails for good, it stops, and this raises."""
    token = listener_token()
    fatal_errors: list[SetupError] = []
    credentials = [token] if token else []
    async with open_proxy(settings, origin, key=key, credentials=credentials, report_only=report_only) as proxy:
        server = Server(settings, proxy, standalone)

        def on_fatal(error: SetupError) -> None:
            fatal_errors.append(error)
            server.stopping.set()

        proxy.recorder.on_fatal = on_fatal
        if standalone:
            system.on_stop(server.stop)
        asyncio.get_running_loop().set_exception_handler(_log_task_failure)
        retention = asyncio.create_task(_apply_retention(proxy))
        try:
            yield server
        finally:
            retention.cancel()
    if fatal_errors:
        raise fatal_errors[0]


async def _apply_retention(proxy: Proxy) -> None:
    retention = proxy.config.retention
    if retention.days is None and retention.size_mb is None:
        return
    await asyncio.sleep(2)  # start-up comes first
    while True:
        try:
            tape = await proxy.recorder.tape()
            from calltape_proxy.tape.prune import retain

            await retain(tape, retention)
        except SetupError as error:
            log.say(f"Old sessions were not removed. {error}")
        await asyncio.sleep(RETENTION_INTERVAL)


def _log_task_failure(_: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """Replaces asyncio's own report, whose traceback and values are not redacted."""
    error = context.get("exception")
    if error and not isinstance(error, OSError | SetupError):
        log.say(f"A background task failed ({type(error).__name__}). Please report this.")
