import json

import pytest

from calltape.api.settings import SettingsSource
from calltape.api.wiring import open_proxy
from tests.app.console.errand import FLOWS, RULES
from tests.app.console.helpers import open_visitor
from tests.support import postgres
from tests.support.browser import launch


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path, monkeypatch):
    """An empty tape, under the errand's configuration."""
    monkeypatch.setenv("CALLTAPE_KEY", "0123456789abcdef0123")
    config = tmp_path / "calltape.yaml"
    config.write_text(json.dumps({"version": 2, "rules": RULES, "flows": FLOWS}))
    tape = tmp_path / "tape.db" if request.param == "sqlite" else postgres.server().database()
    return SettingsSource(str(tape), str(config))


@pytest.fixture
async def visitor(settings):
    async with open_visitor(settings) as visitor:
        yield visitor


@pytest.fixture
async def proxy(settings):
    async with open_proxy(settings.load(), "live") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def browser():
    with launch() as browser:
        yield browser


@pytest.fixture
def page(browser, console):
    """Any script error, and anything that the content security policy stops, fails the test."""
    with browser.new_context(base_url=console.origin) as context:
        context.set_default_timeout(60_000)
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.goto(console.address)
        yield page
        assert problems == []
