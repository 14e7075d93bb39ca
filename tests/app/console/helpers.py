"""A running console, and traffic for it to show."""

import asyncio
import contextlib
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import httpx2
import yaml

from calltape.console.access import Guard
from calltape.console.app import make_app
from calltape.console.source import Source
from tests.support.processes import PATIENCE, ROOT, eventually

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(2)">\'"\x1b[31m\u202egpj.exe\u200b'


class Console:
    """`http` has followed the printed address, so it holds the cookie."""

    def __init__(self, ws, *options):
        self.process, self.address = ws.listen("console", *options)
        self.origin, _, self.token = self.address.partition("/?token=")
        self.http = httpx2.Client(base_url=self.origin, timeout=60, trust_env=False)
        self.http.get(self.address).raise_for_status()

    def page(self, address, status=200):
        """The page, once nothing that it shows is still being worked out."""
        response = eventually(lambda: "data-behind" not in (got := self.http.get(address)).text and got)
        assert response.status_code == status, Page(response.text).text
        return Page(response.text)

    def hold(self):
        """The address that answers the one waiting hold, and the form's CSRF token."""
        action = eventually(lambda: re.search(r'action="(/approvals/\w+)"', self.http.get("/approvals").text))
        return action[1], re.search(r'name="csrf" value="(\w+)"', action.string)[1]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self._texts = html, [], []
        self.feed(html)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._texts.append(" " * (tag in ("td", "th", "dt", "dd")))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._texts.append(data)

    def values(self, name, tag=None):
        return [found[name] for one, found in self.elements if name in found and tag in (None, one)]

    def link(self, words):
        found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{words}</a>', self.html)
        return found and Page(f'<a href="{found[1]}">').values("href")[0]

    def assert_inert(self):
        """Nothing from traffic has become an element, a handler, or a character that reorders or hides text."""
        assert [found for tag, found in self.elements if tag == "script" and "src" not in found] == []
        assert [name for _, found in self.elements for name in found if name.startswith("on") or name == "style"] == []
        assert all(source.startswith(("/static/", "data:image/")) for source in self.values("src"))
        assert not re.search("[\x00\x1b\u202e\u200b\ud800-\udfff]", self.html)


def assert_fits(page):
    """Nothing in a browser's page is cut off on a laptop or, as it is left, on a phone. Each control has a label."""
    for width in (1200, 360):
        page.set_viewport_size({"width": width, "height": 740})
        cut = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"
        assert page.locator("html, .panel").evaluate_all(cut) == [], (page.url, width)
    unlabelled = "all => all.filter(one => !one.ariaLabel && !one.labels.length).length"
    assert page.locator("input:not([type=hidden]), select").evaluate_all(unlabelled) == 0, page.url


def mirror(ws, label, description="Gives back its arguments.", name="mirror"):
    """An agent that has listed the mirror's tools through a proxy."""
    service = [sys.executable, Path(__file__).with_name("mirror.py"), description]
    agent = ws.agent("proxy", "--session", label, "--name", name, "--", *service).initialize()
    agent.request("tools/list")
    return agent


def hotel_scenario(ws):
    """The path of a version 2 scenario with no snapshot yet. HOTEL_BUILD chooses the build that it starts."""
    command = ["{python}", "-m", "calltape.demo.hotel", "--port", "{port}", "--build", "${HOTEL_BUILD:-good}"]
    quote = {"room_id": "garden-double", "check_in": "2027-12-04", "nights": 2}
    scenario = {
        "version": 2,
        "name": "quote-and-book",
        "config": str(ROOT / "config/hotel.yaml"),
        "service": "hotel",
        "start": {"command": command, "shared": True},
        "target": {"url": "http://127.0.0.1:{port}/mcp"},
        "account": "alice",
        "state": {"hotel": {"http": "http://127.0.0.1:{port}/state"}},
        "approvals": [{"tool": "create_booking", "answer": "approve"}],
        "steps": [
            {"id": "quote", "call": "get_quote", "arguments": quote},
            {"id": "book", "call": "create_booking", "arguments": {"quote_id": {"$from": "quote", "at": "/quote_id"}}},
        ],
    }
    path = ws.folder / "quote-and-book.yaml"
    path.write_text(yaml.safe_dump(scenario, sort_keys=False))
    return path


@contextlib.asynccontextmanager
async def open_visitor(settings):
    """Yield a Visitor of a console in this process."""
    async with contextlib.aclosing(Source(settings)) as source:
        guard = Guard(make_app(source), "127.0.0.1", 1)
        options = {"base_url": "http://127.0.0.1:1", "headers": {"authorization": f"Bearer {guard.token}"}}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(guard), **options) as client:
            yield Visitor(client, source)


class Visitor:
    def __init__(self, http, source):
        self.http, self.source = http, source

    async def page(self, address, status=200):
        """The page as it is at this moment."""
        response = await self.http.get(address)
        assert response.status_code == status, Page(response.text).text
        return Page(response.text)

    async def settled(self, address):
        """The page, once nothing that it shows is still being worked out."""
        async with asyncio.timeout(PATIENCE):
            while "data-behind" in (page := await self.page(address)).html:
                await asyncio.sleep(0.05)
        return page

    async def post(self, address, **fields):
        csrf = (await self.page("/person")).values("value", "input")[0]
        return await self.http.post(address, data={"csrf": csrf, **fields})
