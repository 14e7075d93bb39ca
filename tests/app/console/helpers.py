"""A running console, and traffic for it to show."""

import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import httpx2

from tests.support.processes import eventually

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(2)">\'"\x1b[31m\u202egpj.exe\u200b'


class Console:
    """`http` has followed the printed address, so it holds the cookie."""

    def __init__(self, ws, *options):
        self.process, self.address = ws.listen("console", *options)
        self.origin, _, self.token = self.address.partition("/?token=")
        self.http = httpx2.Client(base_url=self.origin, timeout=60, trust_env=False)
        self.http.get(self.address).raise_for_status()

    def page(self, address, status=200):
        response = self.http.get(address)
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


def mirror(ws, label, description="Gives back its arguments.", name="mirror"):
    """An agent that has listed the mirror's tools through a proxy."""
    service = [sys.executable, Path(__file__).with_name("mirror.py"), description]
    agent = ws.agent("proxy", "--session", label, "--name", name, "--", *service).initialize()
    agent.request("tools/list")
    return agent
