"""The console in real Chromium, in front of the demo hotel. What was approved is judged by the hotel's own state."""

import re

import httpx2
import pytest

from tests.app.console.helpers import Console, assert_fits, mirror
from tests.support.processes import HOTEL, ROOT, Workspace, eventually

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
KEEP_NOTIFICATIONS = """
window.raised = [];
window.Notification = class {
  static permission = "granted";
  constructor(title, options) { raised.push({title, ...options}); }
  close() { raised.push("closed"); }
};"""


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("browser"))
    workspace.env["HOTEL_URL"] = workspace.spawn([*HOTEL, "--port", "0", "--build", "leaky"]).address()
    workspace.configure((ROOT / "config/hotel.yaml").read_text() + "approvals: {timeout: 170}\n")
    yield workspace
    workspace.close()


@pytest.fixture(scope="module")
def console(ws):
    return Console(ws)


@pytest.fixture(scope="module")
def agent(ws, console):
    agent = ws.agent("proxy", "--session", "weekend", "--service", "hotel").initialize()
    agent.request("tools/list")
    return agent


def bookings(ws):
    return httpx2.get(ws.env["HOTEL_URL"].removesuffix("/mcp") + "/state", trust_env=False).json()["bookings"]


def quote(agent, nights):
    return agent.call("get_quote", room_id="garden-double", nights=nights)["structuredContent"]["quote_id"]


def book(agent, quote_id):
    return agent.start_call("create_booking", quote_id=quote_id)


def outcome(agent, id_):
    return agent.reply(id_)["result"].get("_meta", {}).get("calltape/outcome", "ok")


def pick(page, card):
    page.keyboard.press("j")
    expect(card).to_be_focused()
    expect(card.get_by_role("button", name="Approve", exact=True)).to_be_enabled()


def test_a_call_arrives_live_and_opens_beside_the_list(page, agent):
    expect(page).not_to_have_url(re.compile("token"))
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Sessions").click()
    page.get_by_role("link", name="weekend").click()
    page.evaluate("window.notReloaded = true")
    agent.call("search_rooms", guests=3)
    page.get_by_role("link", name=re.compile("search_rooms guests: 3")).click()
    expect(page.get_by_role("article")).to_contain_text("family-suite")
    agent.call("get_quote", room_id="nowhere")
    expect(page.get_by_role("link", name=re.compile("get_quote.*nowhere.*error"))).to_be_visible()
    page.keyboard.press("j")
    expect(page.get_by_role("article")).to_contain_text("nowhere")
    assert page.evaluate("window.notReloaded")
    page.reload()
    expect(page.get_by_role("article")).to_contain_text("nowhere")


def test_an_approved_hold_becomes_a_booking_and_its_leak_leads_back_to_the_call(ws, page, agent):
    page.get_by_role("link", name="Approvals").click()
    before, waiting = len(bookings(ws)), book(agent, quote_id := quote(agent, 2))
    card = page.get_by_role("article", name="hotel/create_booking")
    expect(card).to_contain_text(re.compile(r"sensitive.*left.*total\s*240.*\[private:guest_email\]", re.S))
    expect(card.get_by_role("button", name="Always")).to_have_count(0)
    assert len(bookings(ws)) == before
    card.get_by_role("button", name="Approve").click()
    assert outcome(agent, waiting) == "ok"
    assert [row["quote_id"] for row in bookings(ws)[before:]] == [quote_id]

    waiting = book(agent, quote_id)
    card = page.locator(".card:not(.ended)", has_text=re.compile(r"Same as the call \d+ s ago"))
    card.get_by_label("Reason, for the agent").fill("It is booked already.")
    card.get_by_role("button", name="Deny").click()
    assert "It is booked already." in agent.reply(waiting)["result"]["content"][0]["text"]
    assert len(bookings(ws)) == before + 1

    page.get_by_role("link", name="Leaks").click()
    expect(page.locator(".band.bad title").first).to_contain_text("email from hotel/create_booking to the agent")
    page.get_by_role("row", name=re.compile("exposed.*previous_guest")).get_by_role("link").first.click()
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"previous_guest.*real value of \[private:", re.S))
    expect(page.get_by_role("article")).to_contain_text("(console)")
    assert "previous.guest@" not in page.content()


def test_a_key_never_answers_the_card_that_replaced_the_one_being_read(ws, page, agent):
    page.goto("/approvals")
    before, first = len(bookings(ws)), book(agent, quote(agent, 3))
    cards = {total: page.locator(".card", has=page.get_by_text(total, exact=True)) for total in ("360", "480")}
    expect(cards["360"]).to_be_visible()
    pick(page, cards["360"])
    second = book(agent, quote(agent, 4))
    agent.notify("notifications/cancelled", {"requestId": first})
    expect(cards["360"]).to_contain_text("No longer waiting")
    expect(cards["480"].get_by_role("button", name="Approve")).to_be_enabled()
    page.keyboard.press("a")
    page.keyboard.type("djust a moment, a jam\n", delay=20)  # a reason, for a card that has ended
    page.keyboard.press("Escape")
    expect(cards["360"]).to_have_count(0)
    expect(cards["480"].get_by_role("button", name="Approve")).to_be_enabled()
    page.keyboard.type("a just a moment", delay=20)
    pick(page, cards["480"])
    page.keyboard.type("dToo dear.\n")
    assert "Too dear." in agent.reply(second)["result"]["content"][0]["text"]
    assert len(bookings(ws)) == before

    third = book(agent, quote(agent, 5))
    card = page.locator(".card:not(.ended)", has=page.get_by_text("600", exact=True))
    expect(card).to_be_visible()
    pick(page, card)
    page.keyboard.press("a")
    assert outcome(agent, third) == "ok" and bookings(ws)[-1]["total"] == 600


def test_a_card_on_the_screen_learns_of_its_twin_and_then_that_the_twin_was_sent(page, agent):
    page.goto("/approvals")
    first = book(agent, quote_id := quote(agent, 7))
    cards = page.locator(".card:not(.ended)")
    expect(cards).to_have_count(1)
    second = book(agent, quote_id)
    expect(cards).to_have_count(2)
    ids = [card.get_attribute("id").removeprefix("hold-") for card in cards.all()]
    expect(cards).to_contain_text([f"An identical call is waiting too: {id_}" for id_ in reversed(ids)])
    cards.first.get_by_role("button", name="Approve").click()
    assert outcome(agent, first) == "ok"
    expect(cards).to_contain_text([re.compile(r"Same as the call \d+ s ago")])
    cards.get_by_role("button", name="Deny").click()
    assert outcome(agent, second) == "denied"


def approvable(card):
    return card.get_by_role("button", name="Approve", exact=True)


def test_a_key_reaches_its_card_just_after_the_one_above_has_left(ws, page, agent):
    page.goto("/approvals")
    first, second = book(agent, quote(agent, 8)), book(agent, quote(agent, 9))
    above, below = (page.locator(".card", has=page.get_by_text(total, exact=True)) for total in ("960", "1080"))
    expect(below).to_be_visible()
    pick(page, above)
    pick(page, below)
    agent.notify("notifications/cancelled", {"requestId": first})
    above.evaluate(
        "card => new Promise(left => new MutationObserver(left).observe(card.parentNode, {childList: true}))"
    )
    page.keyboard.press("a")
    assert outcome(agent, second) == "ok" and bookings(ws)[-1]["total"] == 1080
    expect(page.get_by_role("row", name=re.compile("create_booking no answer.*cancelled")).first).to_be_visible()


def test_a_tall_card_shows_its_tool_and_gives_the_keyboard_back_when_it_ends(page, agent):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto("/approvals")
    notes = {f"note_{number}": number for number in range(60)}
    first = book(agent, quote(agent, 10))
    tall = agent.start_call("create_booking", quote_id=quote(agent, 11), **notes)
    cards = [page.locator(".card", has=page.get_by_text(total, exact=True)) for total in ("1200", "1320")]
    expect(cards[1]).to_be_visible()
    pick(page, cards[0])
    pick(page, cards[1])
    assert cards[1].bounding_box()["height"] > 640
    expect(cards[1].get_by_role("heading", level=2)).to_be_in_viewport(ratio=1)
    expect(approvable(cards[1])).to_be_in_viewport(ratio=1)

    page.keyboard.type("dToo many")
    agent.notify("notifications/cancelled", {"requestId": tall})
    expect(cards[1]).to_contain_text("No longer waiting")
    expect(page.locator("[name=reason]:focus")).to_have_count(0)
    page.keyboard.press("k")
    expect(cards[0]).to_be_focused()
    page.keyboard.type("d\n")
    assert outcome(agent, first) == "denied"


def test_a_card_that_was_answered_in_another_tab_ends_even_while_paused(page, console, agent):
    page.goto("/approvals")
    page.get_by_role("button", name="Live").click()
    waiting = book(agent, quote(agent, 12))
    expect(card := page.locator(".card")).to_have_count(1)
    action, csrf = console.hold()
    console.http.post(action, data={"answer": "deny", "csrf": csrf})
    assert outcome(agent, waiting) == "denied"
    expect(card).to_contain_text("No longer waiting")
    expect(approvable(card)).to_be_disabled()


def test_the_filters_agree_with_the_list_after_going_back(page, agent):
    agent.call("get_quote", room_id="nowhere")
    page.goto("/calls?q=nowhere")
    page.keyboard.press("/")
    page.keyboard.type("absent")
    page.get_by_label("Outcome").select_option("denied")
    expect(page.get_by_text("No call matches")).to_be_visible()
    page.go_back()
    expect(page.locator("a.row").first).to_contain_text("nowhere")
    expect(page.get_by_role("searchbox")).to_have_value("nowhere")
    expect(page.get_by_label("Outcome")).to_have_value("")


def test_the_call_that_is_being_read_stays_while_the_agent_goes_on(ws, page):
    agent = mirror(ws, "busy")

    def call(numbers):
        for id_ in [agent.start_call("mirror", number=number) for number in numbers]:
            agent.reply(id_)

    call(range(1, 91))
    page.goto(f"/sessions/{eventually(lambda: ws.recording('busy')).session.id}")
    expect(page.locator("a.row")).to_have_count(90)
    (row := page.locator("a.row[data-detail$='/calls/20']")).click()
    expect(page.get_by_role("article")).to_contain_text("number: 20")
    top = row.bounding_box()["y"]
    call(range(91, 151))
    expect(page.get_by_role("link", name="Calls 150")).to_be_visible()
    expect(page.get_by_role("link", name="Later calls")).to_be_attached()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.get_by_role("article")).to_contain_text("number: 20")


def test_under_a_name_of_its_own_the_cookie_is_kept_from_other_local_servers(page, console):
    page.goto("about:blank")
    page.context.clear_cookies()
    page.goto(console.address.replace("127.0.0.1", "calltape.localhost"))
    page.get_by_role("link", name="Tools").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Tools")
    assert [cookie["domain"] for cookie in page.context.cookies()] == ["calltape.localhost"]


def test_a_hold_raises_a_notification_on_any_page(page, agent):
    page.add_init_script(KEEP_NOTIFICATIONS)
    page.goto("/calls")
    expect(page.get_by_role("button", name="Live")).to_be_visible()
    waiting = book(agent, quote(agent, 6))
    expect(page).to_have_title("(1) Calls · calltape")
    (raised,) = eventually(lambda: page.evaluate("raised"))
    assert raised["title"] == "A call waits for approval" and "quote" not in str(raised)
    agent.notify("notifications/cancelled", {"requestId": waiting})
    eventually(lambda: page.evaluate("raised.includes('closed')"))


def test_a_5_mb_result_is_drawn_a_part_at_a_time(ws, page):
    agent = mirror(ws, "large")
    agent.call("mirror", rows=48_000)
    agent.call("mirror", words=1_000_000)
    page.goto("/sessions")
    page.get_by_role("link", name="large").click()
    for name, unit in (("rows: 48000", "items"), ("words: 1000000", "characters")):
        page.get_by_role("link", name=re.compile(name)).click()
        more = page.get_by_role("link", name=re.compile(rf"[\d,]{{5,}} more {unit}")).first
        left = more.inner_text()
        more.click()
        expect(more).not_to_have_text(left)
        assert page.evaluate("document.querySelectorAll('*').length") < 15_000
        assert len(page.content()) < 800_000


def test_every_page_fits_a_phone_and_a_laptop_and_labels_its_controls(ws, page, agent):
    long = mirror(ws, "label" * 40, "description" * 40, name="service" * 8)
    long.call("tool" * 50, **{"key" * 50: "someone@example.org"})
    waiting, session = book(agent, quote(agent, 7)), f"/sessions/{ws.recording('weekend').session.id}"
    task = f"/tasks/{ws.recording('label' * 40).session.task_id}"
    lists = ["/tasks", "/sessions", "/calls", "/leaks", "/tools", "/runs", "/diff?a=weekend&b=last", "/approvals"]
    for address in [task, session, f"{session}?call=1", f"{session}/messages", *lists]:
        page.goto(address)
        assert_fits(page)
    page.get_by_role("button", name="Deny").click()
    assert outcome(agent, waiting) == "denied"


def test_a_saved_run_has_its_verdict_its_state_and_a_report_that_needs_nothing(ws, page, tmp_path):
    page.goto("/runs")
    ws.run("run", ROOT / "config/scenarios/hotel/book-a-room.yaml")
    page.get_by_role("link", name="book-a-room").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("book-a-room pass")
    expect(page.locator("td.added", has_text='"status": "confirmed"')).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as HTML").click()
    download.value.save_as(path := tmp_path / "report.html")
    page.goto(path.as_uri())
    expect(page.locator(".top")).to_have_css("display", "flex")  # so its policy lets its own style through


def test_a_scrub_reaches_the_call_that_is_open(ws, page):
    agent = mirror(ws, "scrubbed")
    agent.call("mirror", code="ZEBRAQUARTZ77")
    page.goto("/calls")
    page.get_by_role("link", name=re.compile("ZEBRAQUARTZ77")).click()
    expect(page.get_by_role("article")).to_contain_text("ZEBRAQUARTZ77")
    config = ws.folder / "scrub.yaml"
    config.write_text("redact: {patterns: {loyalty: 'ZEBRA[A-Z0-9]+'}}")
    ws.run("scrub", "--config", config)
    expect(page.get_by_role("main")).not_to_contain_text("ZEBRAQUARTZ77")
    expect(page.get_by_role("article")).to_contain_text("private:loyalty")
