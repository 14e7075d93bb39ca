"""The public API and the pytest plugin, used as another project would."""

import json
import subprocess
import sys
import urllib.request

import pytest

import calltape
from tests.replay.scenario.depot import Depot

ORDER = "state: {depot: {http: /state}}\nsteps: [{call: POST /orders}]\n"
PLAYBACK = """
import json, urllib.error, urllib.request

def test_recorded(calltape_playback):
    url = calltape_playback("items.jsonl").url
    assert json.load(urllib.request.urlopen(url + "/items"))["items"][0]["sku"] == "pen"

def test_missed(calltape_playback):
    try:
        urllib.request.urlopen(calltape_playback("items.jsonl").url + "/other")
    except urllib.error.HTTPError:
        pass
"""


@pytest.fixture
def depot():
    service = Depot()
    yield service
    service.close()


@pytest.fixture
def session(ws, depot):
    (ws.folder / "items.yaml").write_text("steps: [GET /items]")
    return calltape.run_scenarios(ws.folder / "items.yaml", api=depot.url, tape=ws.tape).scenarios[0].session


def test_importing_the_package_or_the_plugin_loads_nothing_else():
    code = "import sys, calltape.pytest_plugin; print([m for m in sys.modules if m.startswith('calltape')])"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == "['calltape', 'calltape.pytest_plugin']\n"
    )
    assert all(getattr(calltape, name).__name__ == name for name in calltape.__all__)


@pytest.mark.anyio
async def test_a_run_is_read_and_played_back_even_from_a_coroutine(ws, depot, session):
    recording = calltape.load_session(session, tape=ws.tape)
    with calltape.playback(recording) as server, urllib.request.urlopen(f"{server.url}/items") as reply:
        assert json.load(reply) == recording.calls[0].data == {"items": depot.items}
    assert (len(depot.requests), server.misses) == (1, [])
    with pytest.raises(calltape.SetupError, match="one target"):
        calltape.run_scenarios("a.yaml", url=depot.url, api=depot.url)


def test_the_plugin_collects_scenarios_and_serves_recordings(ws, depot, session):
    (scenarios := ws.folder / "scenarios").mkdir()
    (scenarios / "once.yaml").write_text(ORDER + "checks: [{state: depot, at: /orders, added: 1}]")
    (scenarios / "unsaid.yaml").write_text(ORDER)
    (scenarios / "slow.yaml").write_text(ORDER + "tags: [nightly]")
    (scenarios / "rules.yaml").write_text("rules: [{tool: x, action: deny}]")
    (scenarios / "state.yaml").write_text("state: {d: {http: /state}}\nchecks: [{state: d, at: /orders, count: 99}]")
    (ws.folder / "twice.scenario.yml").write_text(ORDER + "checks: [{state: depot, at: /orders, added: 2}]", "utf-16")
    (ws.folder / "test_it.py").write_text(PLAYBACK)
    ws.run("export", session, "-o", "items.jsonl")
    ws.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "calltape.pytest_plugin"}
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not nightly", "--calltape-api", depot.url]
    out = subprocess.run(command, cwd=ws.folder, env=ws.env, capture_output=True, text=True).stdout
    assert "3 failed, 3 passed, 1 deselected, 1 error" in out, out
    assert "orders gained 1 row during POST /orders; expected 2." in out and "unknown: Nothing is expected" in out
    assert "ERROR test_it.py::test_missed" in out
