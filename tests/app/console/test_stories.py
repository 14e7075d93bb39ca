"""A task, runs, coverage, a probe and a held flow in Chromium, by keyboard and at phone width, on both databases."""

import asyncio
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from calltape.api.settings import SettingsSource
from tests.app.console.errand import ANSWER, EMAIL, FLOWS, PHONE, PROMPT, RULES, record_errand
from tests.app.console.helpers import Console, assert_fits, hotel_scenario, mirror
from tests.bench.console import copy_to_postgres
from tests.support import postgres
from tests.support.processes import Workspace, outcome

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
KEY = "0123456789abcdef0123"
CONFIG = {"version": 2, "rules": RULES, "flows": FLOWS, "approvals": {"timeout": 170}}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The path of a tape with a run that passed, one that failed, a probe, coverage and a task."""
    ws = Workspace(tmp_path_factory.mktemp("recorded"))
    ws.env["CALLTAPE_KEY"] = KEY
    scenario = hotel_scenario(ws)
    ws.run("run", "--update", scenario)
    ws.run("coverage", scenario)
    ws.env["HOTEL_BUILD"] = "probe-retry"
    ws.run("probe", scenario, "--only", "retry", status=1)
    ws.env["HOTEL_BUILD"] = "changed-price"
    ws.run("run", scenario, status=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALLTAPE_KEY", KEY)
        record_errand(SettingsSource(str(ws.tape), str(ws.configure(CONFIG))).load())
    return ws.tape


@pytest.fixture(scope="module", params=["postgresql", "sqlite"])
def ws(request, recorded, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("stories"))
    workspace.configure(CONFIG)
    tape = workspace.tape
    if request.param == "postgresql":
        tape = postgres.server().database()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, copy_to_postgres(recorded, tape)).result()
    else:
        shutil.copy(recorded, tape)
    workspace.env |= {"CALLTAPE_TAPE": str(tape), "CALLTAPE_KEY": KEY}
    yield workspace
    workspace.close()


@pytest.fixture(scope="module")
def console(ws):
    console = Console(ws)
    console.first_page = console.page("/")
    return console


def follow(page, link):
    """Reach a link with Tab alone, and open it."""
    expect(link).to_be_visible()
    for _ in range(60):
        page.keyboard.press("Tab")
        if link.evaluate("link => link === document.activeElement"):
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail("the keyboard does not reach the link")


def open_newest(page, kind):
    page.goto(f"/runs?kind={kind}")
    page.keyboard.press("j")
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_the_first_page_tells_the_newest_task_as_one_story(page, console):
    parts = [PROMPT, "Turn 1", "I will look up", "crm/get_order", "Turn 2", "billing/refund", "Held by rules[0]"]
    parts += ["approved by", "Turn 3", "mail/send", "tickets/create_ticket", ANSWER, "bear out the answer? pass"]
    assert re.search(".*".join(map(re.escape, parts)), console.first_page.text)
    assert EMAIL not in console.first_page.html and PHONE not in console.first_page.html

    page.goto("/tasks")
    follow(page, page.get_by_role("link", name="refund-4417"))
    trails = page.get_by_label("Personal values").get_by_role("list")
    expect(trails.first.get_by_role("listitem")).to_have_text(
        [
            re.compile(r"From\s+crm/get_order\s+/customer/phone"),
            re.compile(r"To\s+tickets/create_ticket.*exposed", re.S),
        ]
    )
    assert_fits(page)
    page.keyboard.type("jj")
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"refund.*\(console\)", re.S))
    page.keyboard.press("Escape")
    trails.first.get_by_role("link", name="tickets/create_ticket").click()
    expect(page.get_by_role("article")).to_contain_text("Broken parcel")
    assert_fits(page)


def test_a_failed_run_is_a_diff_and_one_link_compares_it_with_the_last_that_passed(page, console):
    open_newest(page, "run")
    run = page.url.rpartition("/")[2]
    before, after = (page.locator(f".difference td.{side}").first for side in ("removed", "added"))
    expect(before).to_contain_text('"total": 240')
    expect(after).to_contain_text('"total": 270')
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    assert_fits(page)
    assert before.bounding_box()["x"] == after.bounding_box()["x"]

    follow(page, page.get_by_role("link", name="Compare with the last passing run"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Compare changed")
    expect(page.get_by_role("row", name=re.compile("data.total.*240.*270"))).to_have_count(2)
    assert_fits(page)
    suggestions = page.locator("datalist option").all_text_contents()
    assert len(set(suggestions)) == len(suggestions)

    for query in (f"b={run}", "b=quote-and-book", "a=quote-and-book&b=quote-and-book"):
        text = console.page(f"/diff?{query}").text
        assert "with the last passing run" in text and "/data/total 240 270" in text, query


def test_coverage_lists_the_mutations_that_survive_and_a_probe_its_findings(page):
    open_newest(page, "coverage")
    expect(page.get_by_role("row", name=re.compile(r"state:hotel .*charge_\w+. becomes"))).to_be_visible()
    expect(page.get_by_role("row", name="hotel/cancel_booking no scenario")).to_be_visible()
    assert_fits(page)
    open_newest(page, "probe")
    expect(page.get_by_text("Sending create_booking again repeated its effect")).to_be_visible()
    expect(page.locator("pre")).to_contain_text("duplicates: block")
    assert_fits(page)


def test_flows_lead_to_the_search_for_one_person(page):
    page.goto("/flows")
    expect(page.locator(".route").first).to_contain_text("crm/get_order → tickets/create_ticket")
    assert_fits(page)
    follow(page, page.get_by_role("link", name="One person"))
    expect(page.get_by_role("textbox")).to_be_focused()
    page.keyboard.type(EMAIL + "\n")
    expect(page.get_by_role("row", name=re.compile("exposed phone.*create_ticket"))).to_be_visible()
    assert EMAIL not in page.url + page.content()
    assert_fits(page)


def test_the_card_of_a_held_flow_says_where_the_value_came_from(ws, page):
    page.goto("/approvals")
    mail = mirror(ws, "follow-up", name="mail")
    waiting = mail.start_call("send", to=EMAIL, body=f"Their number is {PHONE}.")
    card = page.get_by_role("article", name="mail/send")
    expect(card.get_by_role("listitem")).to_have_text(
        [re.compile(r"The phone at /body came from\s+crm/get_order #1,\s+and would go to mail")]
    )
    expect(card.locator(".notice.info")).to_have_text("Customer data leaves the CRM.")
    expect(card.get_by_role("button")).to_have_text(["Approve", "Deny"])
    assert_fits(page)
    source = card.get_by_role("link", name="crm/get_order").get_attribute("href")
    page.keyboard.type("jdNot by mail.\n")
    assert outcome(mail.reply(waiting)["result"]) == "denied"
    page.goto(source)
    expect(page.get_by_role("article")).to_contain_text("customer")
