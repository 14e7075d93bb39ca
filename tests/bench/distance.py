"""A relay on loopback that makes a port seem far away. It passes bytes, so TLS runs from end to end."""

import asyncio
import contextlib
import threading


class Distance:
    """Delays each direction by half the round trip, and a new connection by a whole one, as TCP's handshake does."""

    def __init__(self, target_port, round_trip=0.05):
        self.connections = 0
        self._target_port, self._round_trip = target_port, round_trip
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def _serve(self):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._stopping.wait()
        server.close()

    async def _relay(self, near_reader, near_writer):
        self.connections += 1
        with contextlib.closing(near_writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await asyncio.sleep(self._round_trip)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
            with contextlib.closing(far_writer):
                await asyncio.gather(self._copy(near_reader, far_writer), self._copy(far_reader, near_writer))

    async def _copy(self, reader, writer):
        in_flight = asyncio.Queue()

        async def deliver():
            while True:
                due, data = await in_flight.get()
                await asyncio.sleep(due - self._loop.time())
                if not data:
                    return writer.close()
                if not writer.is_closing():
                    writer.write(data)

        delivering = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                in_flight.put_nowait((self._loop.time() + self._round_trip / 2, data))
        in_flight.put_nowait((self._loop.time() + self._round_trip / 2, b""))
        await delivering
