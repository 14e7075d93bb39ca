"""The one place where a Recorder and a Proxy are built and shut down."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from calltape.api.settings import Settings
from calltape_proxy.model.records import Origin
from calltape_proxy.pipeline.proxy import Approver, Proxy
from calltape_proxy.privacy.key import Key, load_key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder


@contextlib.asynccontextmanager
async def open_recorder(location: Location, key: Key | None = None) -> AsyncIterator[Recorder]:
    """Yield a recorder, by default with the tape's own key. All that it was given is on the tape afterwards."""
    recorder = Recorder(location, key or load_key(location.path))
    try:
        yield recorder
    finally:
        await recorder.close()


@contextlib.asynccontextmanager
async def open_proxy(
    settings: Settings,
    origin: Origin,
    *,
    key: Key | None = None,
    redactor: Redactor | None = None,
    approver: Approver | None = None,
    credentials: Iterable[str] = (),
    report_only: bool = False,
) -> AsyncIterator[Proxy]:
    """Yield a proxy that records to the settings' tape and follows edits to their configuration file."""
    async with contextlib.AsyncExitStack() as last, open_recorder(settings.location, key) as recorder:
        if settings.config.telemetry.otlp and origin == "live":
            from calltape_proxy.telemetry.exporting import Exporter

            exporter = Exporter(settings.config.telemetry)
            recorder.observers.append(exporter.observe)
            last.push_async_callback(exporter.close)  # after the recorder has written its last batch
        if settings.keep_inputs and origin == "live":
            recorder.keep_inputs()
        proxy = Proxy(
            settings.config,
            recorder,
            origin=origin,
            config_path=settings.config_path,
            approver=approver,
            redactor=redactor,
            credentials=credentials,
            always_report_only=report_only,
        )
        try:
            yield proxy
        finally:
            await proxy.close()


@contextlib.contextmanager
def temporary_tape() -> Iterator[Location]:
    """Yield the location of a tape that is deleted afterwards."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="calltape-") as directory:
        yield Location(Path(directory, "tape.db"))
