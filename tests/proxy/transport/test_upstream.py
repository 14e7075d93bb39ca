import pytest

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.protocols import framing
from calltape_proxy.transport.upstream import Upstream
from tests.support.web import Web

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("redirects", "status", "paths"),
    [
        ({}, 200, ["/a"]),
        ({"/a": "/b/c", "/b/c": "d"}, 200, ["/a", "/b/c", "/b/d"]),
        ({"/a": "{other}/b"}, 302, ["/a"]),
        ({"/a": "/a"}, 302, ["/a"] * 4),
    ],
    ids=["none", "relative chain", "another origin", "loop"],
)
async def test_fetch_follows_redirects_within_the_origin(redirects, status, paths):
    def handle(request):
        if request.path in redirects:
            location = redirects[request.path].format(other=f"http://127.0.0.1:{other.server_port}")
            request.answer(b"body", 302, {"location": location})
        else:
            request.answer(b"body")

    web, other = Web(handle), Web(handle)
    url = f"http://127.0.0.1:{web.server_port}/a"
    upstream = Upstream(url, ServiceConfig())
    try:
        head, body = await upstream.fetch(url)
    finally:
        await upstream.close()
        web.close()
        other.close()
    assert (head.status, body) == (status, b"body")
    assert [path for _, path, _, _ in web.seen] == paths
    assert not other.seen


async def test_a_head_that_recurs_is_sent_for_its_own_service_target_and_body():
    web = Web(lambda request: request.answer(b""))
    first, second = (Upstream(f"{web.url}/api", ServiceConfig(headers={"x-key": key})) for key in "ab")
    cases = [(first, "/api", b"12"), (first, "/other", b"12"), (first, "/api/x", b"123"), (second, "/api/x", b"123")]
    try:
        for upstream, target, body in cases:
            head, _ = framing.read_request(b"POST /api HTTP/1.1\r\nHost: proxy\r\nContent-Length: 2\r")
            assert head.target == "/api"
            head.target = target
            (await upstream.request(head, body, repeatable=False)).close()
    finally:
        await first.close()
        await second.close()
        web.close()
    assert [(path, headers["x-key"], body) for _, path, headers, body in web.seen] == [
        ("/api", "a", b"12"),
        ("/other", None, b"12"),
        ("/api/x", "a", b"123"),
        ("/api/x", "b", b"123"),
    ]


def test_one_messages_trailers_do_not_reach_the_next_with_the_same_head():
    raw = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r"
    head, body = framing.read_response(raw, "GET")
    head.add_trailers([("sum", "7")], {"sum": "Sum"})
    again, other_body = framing.read_response(raw, "GET")
    assert not again.trailers and "sum" not in again.spelling and other_body is not body
