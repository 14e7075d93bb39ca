import asyncio
import contextlib
import json
import socket
import sqlite3
import subprocess
import sys

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from calltape.demo.hotel.builds import BUILDS
from calltape.demo.hotel.server import make_server
from calltape.demo.hotel.store import Store

HOTEL = [sys.executable, "-m", "calltape.demo.hotel"]
GUEST = {"name": "Test Guest", "email": "guest@example.com"}


@pytest.fixture(scope="module")
def origin():
    with subprocess.Popen([*HOTEL, "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip().removesuffix("/mcp")
        finally:
            process.terminate()


@pytest.fixture
def web(origin):
    with httpx2.Client(base_url=origin, trust_env=False) as client:
        client.post("/reset").raise_for_status()
        yield client


@contextlib.asynccontextmanager
async def connect(origin, account=None, mode="auto"):
    headers = {"Authorization": f"Bearer demo-token-{account}"} if account else {}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{origin}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def quote(client):
    rooms = await call(client, "search_rooms", guests=2)
    return (await call(client, "get_quote", room_id=rooms["rooms"][0]["id"]))["quote_id"]


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_a_stay_from_search_to_refund(origin, web, mode):
    async def stay():
        async with connect(origin, mode=mode) as client:
            booking = await call(client, "create_booking", quote_id=await quote(client), guest=GUEST)
            assert booking | {"status": "confirmed", "total": 240, "account": "alice", "guest": GUEST} == booking
            assert await call(client, "get_booking", booking_id=booking["booking_id"]) == booking
            await call(client, "send_receipt", booking_id=booking["booking_id"], to=GUEST["email"])
            for _ in range(2):
                await call(client, "cancel_booking", booking_id=booking["booking_id"], refund=True)

    asyncio.run(stay())
    state = web.get("/state").json()
    assert state["build"] == "good"
    assert [(row["status"], row["guest_email"]) for row in state["bookings"]] == [("cancelled", GUEST["email"])]
    assert [row["amount"] for row in state["charges"] + state["refunds"]] == [240, 240]
    assert [row["sent_to"] for row in state["receipts"]] == [GUEST["email"]]


def test_another_account_can_neither_read_nor_cancel(origin, web):
    async def intrude():
        async with connect(origin, "alice") as alice, connect(origin, "bob") as bob:
            booking = await call(alice, "create_booking", quote_id=await quote(alice))
            before = web.get("/state").json()
            for tool, more in (("get_booking", {}), ("cancel_booking", {}), ("send_receipt", {"to": "b@example.com"})):
                assert (await bob.call_tool(tool, {"booking_id": booking["booking_id"], **more})).is_error
            assert web.get("/state").json() == before

    asyncio.run(intrude())


def test_a_repeat_books_again_unless_it_has_the_same_key(origin, web):
    async def repeat():
        async with connect(origin) as client:
            quote_id = await quote(client)
            for key in (None, None, "k", "k"):
                await call(client, "create_booking", quote_id=quote_id, idempotency_key=key)
            for refused in (
                {"quote_id": await quote(client), "idempotency_key": "k"},
                {"quote_id": "stale"},
                {"quote_id": quote_id, "guest": {"email": "[private:guest_email]"}},
            ):
                assert (await client.call_tool("create_booking", refused)).is_error

    asyncio.run(repeat())
    state = web.get("/state").json()
    assert len({row["id"] for row in state["bookings"]}) == len(state["charges"]) == 3


def test_stdio_keeps_bookings_in_the_file(tmp_path):
    file = tmp_path / "hotel.db"
    server = StdioServerParameters(command=HOTEL[0], args=[*HOTEL[1:], "--db", str(file)], env={"HOTEL_ACCOUNT": "bob"})

    async def book():
        async with Client(server) as client:
            for tool in (await client.list_tools()).tools:
                assert tool.description and tool.output_schema and tool.annotations.read_only_hint is not None
            await call(client, "create_booking", quote_id=await quote(client))

    asyncio.run(book())
    with contextlib.closing(sqlite3.connect(file)) as db:
        assert db.execute("SELECT account, status FROM bookings").fetchall() == [("bob", "confirmed")]


def test_a_busy_port_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = subprocess.run([*HOTEL, "--port", str(busy.getsockname()[1])], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Cannot listen on") and done.stderr.count("\n") == 1


GOOD = {"charged_by_reads": 0, "stored": ["confirmed"], "charged": [240], "total": 240, "terms": True, "emails": 1}
FAULTS = {
    "good": {},
    "double-booking": {"stored": ["confirmed", "confirmed"]},
    "double-charge": {"charged": [240, 240]},
    "pending-stored": {"stored": ["pending"]},
    "hidden-write": {"charged_by_reads": 1, "charged": [5, 240]},
    "changed-price": {"total": 270, "charged": [270]},
    "dropped-field": {"terms": False},
    "leaky": {"emails": 2},
}


@pytest.mark.parametrize("build", BUILDS)
def test_each_build_has_its_own_fault_and_no_other(build):
    async def observe():
        hotel = BUILDS[build](Store())
        async with Client(make_server(hotel, "alice")) as client:
            arguments = {"quote_id": await quote(client), "guest": GUEST, "idempotency_key": "k"}
            charged_by_reads = len(hotel.state()["charges"])
            reply = await call(client, "create_booking", **arguments)
            retried = await call(client, "create_booking", **arguments)
        assert (reply["status"], reply["booking_id"]) == ("confirmed", retried["booking_id"])
        return {
            "charged_by_reads": charged_by_reads,
            "stored": [row["status"] for row in hotel.state()["bookings"]],
            "charged": [row["amount"] for row in hotel.state()["charges"]],
            "total": reply["total"],
            "terms": "cancellation" in reply,
            "emails": json.dumps(reply).count("@"),
        }

    assert asyncio.run(observe()) == GOOD | FAULTS[build]
