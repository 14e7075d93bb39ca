"""What the lists say of calls that are open, held, granted or never made, on SQLite and PostgreSQL."""

import asyncio
import re

import pytest

from calltape.api.approving import answer_hold, list_pending
from calltape_proxy.protocols import rpc
from tests.app.console.helpers import Console
from tests.proxy.pipeline.conftest import Agent
from tests.support.processes import eventually, free_port


@pytest.mark.anyio
async def test_a_call_in_flight_has_one_state_on_every_page(visitor, proxy):
    crm, arrived, may_reply = Agent(proxy, "crm"), asyncio.Event(), asyncio.Event()
    crm.service.on_call = lambda _: arrived.set() or may_reply.wait()
    call = asyncio.create_task(crm.call("book"))
    await arrived.wait()
    await proxy.recorder.commit()
    session = crm.session.id
    for address in ("/", f"/?session={session}&call=1", "/sessions", "/calls", f"/sessions/{session}?call=1"):
        html = re.sub("<select.*?</select>", "", (await visitor.page(address)).html, flags=re.S)
        assert re.search(r">(1 )?open<", html) and "uncertain" not in html, address
    may_reply.set()
    await call


@pytest.mark.anyio
async def test_answers_and_cancelled_holds_stay_listed_however_many_calls_a_grant_approves(settings, visitor, proxy):
    billing = Agent(proxy, "billing")
    held = await billing.held("refund", {"order": 0})
    await billing.send(rpc.notification("notifications/cancelled", {"requestId": 1}))
    await held
    held = await billing.held("refund", {"order": 1})
    await answer_hold(settings, (await list_pending(settings))[0].id, "approve", scope="always", via="console")
    await held
    for order in range(2, 18):
        await billing.call("refund", {"order": order})
    await proxy.recorder.commit()

    page = await visitor.settled("/approvals")
    ended, _, granted = page.text.partition("Ended")[2].partition("Just approved by a grant")
    assert re.search(r"refund approved \S+ \(console\) ok .* billing/refund no answer cancelled", ended)
    assert "(grant)" in granted and "(grant)" not in ended

    (revoke,) = page.values("action")
    assert [(await visitor.post(revoke)).status_code for _ in range(2)] == [303, 303]
    assert "Revoke" not in (await visitor.page("/approvals")).text


def test_a_service_that_is_down_is_shown_in_place_of_no_calls_yet(ws):
    ws.agent("proxy", "--name", "crm", "--url", f"http://127.0.0.1:{free_port()}/mcp").initialize()
    console = Console(ws)
    eventually(lambda: "Cannot connect to the service" in console.page("/sessions").text)
    for address in ("/", "/calls", f"/sessions/{ws.recording().session.id}"):
        text = console.page(address).text
        assert "Cannot connect to the service" in text and "No calls yet" not in text, address
