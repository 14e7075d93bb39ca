"""The console's audit is that of `calltape audit`, as the tape grows and changes, and never passes before its end."""

import asyncio
import base64
import json
import re
import threading
from pathlib import Path
from urllib.parse import urljoin

import pytest

from calltape.api import audit_jobs, running_audit, summaries
from calltape.api.approving import answer_hold, list_pending
from calltape.api.auditing import audit_sessions
from calltape.api.maintenance import prune_tape, scrub_tape
from calltape.api.running_audit import RunningAudit
from calltape_proxy.model.result import data_result
from calltape_proxy.tape.index import storage
from tests.app.console.errand import EMAIL, OTHER, PHONE, run_errand
from tests.app.console.helpers import open_visitor
from tests.proxy.pipeline.conftest import Agent
from tests.proxy.tape.helpers import Talk

pytestmark = pytest.mark.anyio


async def call(agent, tool, arguments=None, data=None):
    agent.service.results = [data_result(data or {})]
    await agent.call(tool, arguments)
    await agent.proxy.recorder.commit()


async def agreed(visitor, settings, subject=None):
    """The command's report, once the console's has been found to be the same."""
    summary = await visitor.source.audits.report("live", None, subject)
    report = await audit_sessions(settings, [], baseline_path=None, update=False, since=None, subject=subject)
    assert summary.is_current and summary.report.as_json() == report.as_json()
    return report


def verdict(page):
    return re.search(r"Leaks (pass|fail|unknown)", page.text)[1]


def exposed(report):
    return {(finding.service, finding.kind, finding.direction) for finding in report.leaks}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(summaries, "WAIT_IF_SHORT", 60)


@pytest.fixture
def builds(monkeypatch):
    """Each audit that was begun from the start of the tape."""
    begun = []

    def begin(*arguments):
        begun.append(RunningAudit(*arguments))
        return begun[-1]

    monkeypatch.setattr(audit_jobs, "RunningAudit", begin)
    return begun


@pytest.fixture
def stall(monkeypatch):
    """While this event is clear, an audit stops before its second session. No page waits for it."""
    go_on = threading.Event()
    go_on.set()
    catch_up = RunningAudit.catch_up

    async def stalling(self, tape):
        is_first = True
        async for started in catch_up(self, tape):
            yield started
            while not (is_first or go_on.is_set()):
                await asyncio.sleep(0.01)
            is_first = False

    monkeypatch.setattr(RunningAudit, "catch_up", stalling)
    monkeypatch.setattr(audit_jobs, "SHOW_EVERY", 0)
    monkeypatch.setattr(audit_jobs, "WORK_PER_REPORT", 0)
    monkeypatch.setattr(summaries, "WAIT_IF_SHORT", 0.05)
    return go_on


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
async def test_leaks_are_not_forgotten_after_thousands_of_clean_calls(settings, visitor, proxy):
    crm = Talk(proxy.recorder, "crm")
    for number in range(300 + 2050):
        await crm.call("get_item", data={"email": f"person{number}@example.org"} if number < 300 else None)
    await proxy.recorder.commit()
    for address in ("/leaks", f"/leaks?session={crm.id}"):
        page = await visitor.settled(address)
        assert verdict(page) == "fail" and "crm/get_item to the agent /email 300" in page.text


async def test_what_is_new_is_added_without_starting_again(settings, visitor, proxy, builds, monkeypatch):
    monkeypatch.setattr(running_audit, "UNSETTLED_SIGHTINGS", 1)
    crm, billing = Agent(proxy, "crm"), Agent(proxy, "billing")
    await call(crm, "look")
    assert (await agreed(visitor, settings)).verdict == "pass"
    await call(crm, "look", data={"email": OTHER})
    assert exposed(await agreed(visitor, settings)) == {("crm", "email", "to-agent")}

    # A held call has sent nothing. Once approved, it has, even while its service is silent.
    may_reply = asyncio.Event()
    billing.service.on_call = lambda _: may_reply.wait()
    held = await billing.held("refund", {"to": OTHER})
    await proxy.recorder.commit()
    assert ("billing", "email", "to-service") not in exposed(await agreed(visitor, settings))
    await answer_hold(settings, (await list_pending(settings))[0].id, "approve", via="console")
    assert ("billing", "email", "to-service") in exposed(await agreed(visitor, settings))
    may_reply.set()
    await held

    await run_errand(settings.load())
    assert ("tickets", "phone", "to-service") in exposed(await agreed(visitor, settings))
    assert len(builds) == 1


async def test_a_call_that_goes_out_after_a_very_long_hold_is_audited_again(settings, visitor, proxy, monkeypatch):
    monkeypatch.setattr(running_audit, "RECENT_IF_WAITING", 0)
    await call(Agent(proxy, "crm"), "look", data={"email": OTHER})
    held = await Agent(proxy, "billing").held("refund", {"to": OTHER})
    await proxy.recorder.commit()
    await agreed(visitor, settings)
    await asyncio.gather(answer_hold(settings, (await list_pending(settings))[0].id, "approve", via="console"), held)
    assert ("billing", "email", "to-service") in exposed(await agreed(visitor, settings))


@pytest.mark.parametrize("copy", ["vT7-plum-harbour-92", base64.b64encode(b"root:vT7-plum-harbour-92").decode()])
async def test_a_value_that_is_learned_later_is_found_in_earlier_traffic(settings, visitor, proxy, builds, copy):
    await call(Agent(proxy, "wiki"), "look", data={"note": f"It opens with {copy} today."})
    assert (await agreed(visitor, settings)).verdict == "pass"
    await call(Agent(proxy, "vault"), "look", data={"password": "another-Kq3-value-17"})
    await agreed(visitor, settings)
    assert len(builds) == 1
    await call(Agent(proxy, "vault"), "look", data={"password": "vT7-plum-harbour-92"})
    assert ("wiki", "secret", "to-agent") in exposed(await agreed(visitor, settings))


async def test_a_new_configuration_and_a_prune_apply_at_once(settings, visitor, proxy):
    clean, crm = Agent(proxy, "wiki"), Agent(proxy, "crm")
    await call(clean, "look")
    await call(crm, "look", data={"loyalty": "GX-55012"})
    assert (await agreed(visitor, settings)).verdict == "pass"
    Path(settings.config).write_text(json.dumps({"redact": {"fields": ["loyalty"]}}))
    assert (await agreed(visitor, settings)).verdict == "fail"
    await prune_tape(settings, before=None, max_size=None, sessions=[crm.session.id], force=True, dry_run=False)
    assert (await agreed(visitor, settings)).verdict == "pass"
    Path(settings.config).write_text("redact: [")
    assert "calltape.yaml" in (await visitor.page("/leaks", 503)).text


async def test_an_audit_that_is_under_way_is_not_a_pass(settings, visitor, proxy, stall):
    for service in ("wiki", "crm"):
        await call(Agent(proxy, service), "look")
    stall.clear()
    while "in 1 live session" not in (page := await visitor.page("/leaks")).text:
        assert verdict(page) == "unknown"
    assert verdict(page) == "unknown" and "50% done" in page.text and "No private" not in page.text
    assert "No value was seen" not in (await visitor.page("/flows")).text
    stall.set()
    assert verdict(await visitor.settled("/leaks")) == "pass"


async def test_a_new_console_shows_the_saved_audit_until_it_has_its_own(settings, proxy, stall, monkeypatch):
    monkeypatch.setattr(audit_jobs, "SAVE_FROM", 0)
    agents = [Agent(proxy, "wiki"), Agent(proxy, "crm")]
    await call(agents[0], "look")
    await call(agents[1], "look", data={"quarrington": {"email": OTHER}})
    async with open_visitor(settings) as visitor:
        await visitor.settled("/leaks")
    stall.clear()
    async with open_visitor(settings) as visitor:  # it also ends an audit that is under way
        while "what the audit of" not in (page := await visitor.page("/leaks")).text:
            assert verdict(page) == "unknown"
        assert verdict(page) == "fail" and "/quarrington/email" in page.text

    for agent in agents:
        agent.session.end()
    await proxy.recorder.commit()
    Path(settings.config).write_text(json.dumps({"private": {"guest": {"value": "quarrington"}}}))
    await scrub_tape(settings, dry_run=False)
    async with (await proxy.recorder.tape()).connect() as connection:
        assert await storage.saved_audit(connection, "live") is None


async def test_one_person_is_found_by_any_of_their_values(settings, visitor, builds):
    await run_errand(settings.load())
    for value in (EMAIL, PHONE):
        report = await agreed(visitor, settings, value)
        assert {finding.kind for finding in report.findings} == {"email", "phone"}
        assert not any("assignee" in finding.path for finding in report.findings)
    assert (await agreed(visitor, settings, "Broken parcel")).findings  # nothing detects it
    assert len(builds) == 1

    address = (await visitor.post("/person", subject=EMAIL)).headers["location"]
    page = await visitor.settled(address)
    assert "tickets/create_ticket to the service /note" in page.text and EMAIL not in address + page.html
    address = (await visitor.post("/person", subject="nobody@example.org")).headers["location"]
    assert re.search(r"Nothing found unknown \d live sessions searched", (await visitor.settled(address)).text)
    assert (await visitor.post("/person", subject=" ")).status_code == 400
    assert "forgotten" in (await visitor.page("/person/0123", 404)).text


@pytest.mark.parametrize("origin", ["import", "run", "playback", "eval"])
async def test_the_search_for_one_person_counts_and_offers_the_sessions_that_it_left_out(visitor, proxy, origin):
    async def search(value):
        return (await visitor.post("/person", subject=value)).headers["location"]

    await Talk(proxy.recorder).call("send", {"to": OTHER})
    await proxy.recorder.commit()
    assert "Where their data went pass" in (await visitor.settled(await search(OTHER))).text

    for _ in range(2):
        await Talk(proxy.recorder, "crm", origin=origin).call("look", data={"email": EMAIL, "town": "Quarrington"})
    await proxy.recorder.commit()
    assert "Where their data went unknown" in (await visitor.settled(await search(OTHER))).text
    for value in (EMAIL, "Quarrington"):  # nothing detects the second
        address = await search(value)
        page = await visitor.settled(address)
        assert "Not found in live sessions unknown" in page.text and "2 other sessions were not searched" in page.text
        page = await visitor.settled(urljoin(address, page.link(f"2 {origin} sessions")))
        assert f"Where their data went fail 2 {origin} sessions searched" in page.text and "crm/look" in page.text
        assert "1 other session was not searched" in page.text and value not in page.html


async def test_two_sessions_without_calls_are_not_shown_as_the_same(visitor, proxy):
    first, second = [await Talk(proxy.recorder).request("ping", {}, {"result": {}}) for _ in range(2)]
    await proxy.recorder.commit()
    assert "Compare unknown" in (await visitor.page(f"/diff?a={first.id}&b={second.id}")).text


async def test_flows_show_where_each_value_went_and_the_configured_entries(settings, visitor):
    task = await run_errand(settings.load())
    assert verdict(await visitor.settled(f"/leaks?task={task}")) == "fail"
    text = (await visitor.settled("/flows")).text
    assert re.search(r"crm/get_order → tickets/create_ticket .*?exposed phone at /note", text)
    assert re.search(r"crm/get_order → mail/send .*?sent email at /to", text)
    assert "flows[0] allow crm mail/send /to email" in text
