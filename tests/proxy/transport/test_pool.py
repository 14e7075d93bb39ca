import asyncio
import contextlib
import socket
import time

import pytest

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.transport import pool
from calltape_proxy.transport.http_service import Answered, HttpService
from calltape_proxy.transport.pool import Tolerance
from calltape_proxy.transport.upstream import Upstream
from tests.support.certificates import certificate
from tests.support.web import Web

pytestmark = pytest.mark.anyio
KEPT = {"keep-alive": "timeout=20, max=100"}


@contextlib.asynccontextmanager
async def serving(handle, pem=None):
    """Yields the service, and the server's socket of each request so far."""
    sockets = []

    def noting(request):
        sockets.append(request.connection)
        handle(request)

    web = Web(noting, pem)
    service = HttpService(ServiceConfig(url=web.url, ca=str(pem) if pem else None), 1 << 20)
    try:
        yield service, sockets
    finally:
        await service.close()
        web.close()


async def send(upstream: Upstream, path="/", *, repeatable=False):
    with contextlib.closing(await upstream.request(Head([], "POST", path), b"", repeatable=repeatable)) as response:
        return await response.read_all()


def test_the_safe_age_follows_what_the_service_was_seen_to_do():
    tolerance = Tolerance()
    assert tolerance.safe_age(None) < 0
    tolerance.note_open(30)
    assert 25 < tolerance.safe_age(None) < 29 and 2 < tolerance.safe_age(5) < 4
    tolerance.note_closed(2)
    tolerance.assume(60)
    assert 0.5 < tolerance.safe_age(60) < 1


@pytest.mark.parametrize(("body", "status"), [(b"saved", 200), (b"", 204)])
async def test_writes_reuse_a_connection_that_is_announced_to_last(body, status):
    async with serving(lambda request: request.answer(body, status, KEPT)) as (service, sockets):
        for _ in range(3):
            await send(service.upstream)
    assert len(sockets) == 3 and len(set(sockets)) == 1


@pytest.mark.parametrize(("repeatable", "arrivals"), [(False, 2), (True, 3)])
async def test_only_a_read_is_sent_again_when_its_kept_connection_dies(repeatable, arrivals):
    def handle(request):
        request.hang_up() if request.path == "/lost" else request.answer(b"saved", 200, KEPT)

    async with serving(handle) as (service, sockets):
        await send(service.upstream)
        with pytest.raises(ServiceError) as failure:
            await send(service.upstream, "/lost", repeatable=repeatable)
    assert failure.value.sent and sockets[0] is sockets[1] and len(sockets) == arrivals


async def test_a_write_avoids_a_connection_whose_close_the_event_loop_has_not_seen():
    async with serving(lambda request: request.answer(b"saved", 200, KEPT)) as (service, sockets):
        await send(service.upstream)
        sockets[0].shutdown(socket.SHUT_RDWR)
        assert await send(service.upstream) == b"saved"
    assert len(set(sockets)) == len(sockets) == 2


async def test_a_spare_connection_resumes_the_session_and_takes_the_next_write(tmp_path, monkeypatch):
    def handle(request):
        request.answer(b"resumed" if request.connection.session_reused else b"full", 200, {"keep-alive": "timeout=0"})

    monkeypatch.setattr(pool, "_SWEEP_INTERVAL", 0.01)
    monkeypatch.setattr(pool, "_SHORTEST_FIRST_WAIT", 30)
    async with serving(handle, certificate(tmp_path / "tls.pem")) as (service, _):
        assert await send(service.upstream) == b"full"
        deadline = time.monotonic() + 20
        while not (spare := service.upstream.pool.take_for_write()):
            assert time.monotonic() < deadline
            await asyncio.sleep(0.02)
        service.upstream.pool._keep(spare)
        assert await send(service.upstream) == b"resumed" and spare.answered


async def test_a_stream_that_ends_after_its_reply_leaves_its_connection_for_the_next_write():
    def handle(request):
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
        request.wfile.write(head + b"keep-alive: timeout=20\r\n\r\na\r\ndata: {}\n\n\r\n")

    async def receive(item):
        if isinstance(item, Message):
            raise Answered

    async with serving(handle) as (service, sockets):
        for _ in range(2):
            await service.exchange(Message.of({}, Head([], "POST", "/")), receive)
            sockets[-1].sendall(b"0\r\n\r\n")
            await service.upstream.pool._draining.wait()
    assert sockets[0] is sockets[1]
