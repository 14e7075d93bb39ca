import json
from xml.etree import ElementTree

import pytest

from tests.oracles.readiness.test_review import TOKEN, tool
from tests.support import packages
from tests.support.processes import HOTEL, ROOT


def test_the_hotel_and_its_configuration_are_clean(cli):
    report = cli("check", "--json", "--config", ROOT / "config/hotel.yaml", "--name", "hotel", "--", *HOTEL).json()
    assert (report["findings"], len(report["tools"]), report["verdict"]) == ([], 6, "pass")


@pytest.mark.parametrize("name", ["filesystem", "memory", "everything"])
def test_reference_servers_give_no_error(cli, ws, name):
    package = f"@modelcontextprotocol/server-{name}"
    script = packages.npm(f"{package}@2026.8.31") / package / "dist/index.js"
    report = cli(
        "check", "--json", "--", packages.node(), script, "stdio" if name == "everything" else ws.folder
    ).json()
    assert report["counts"]["error"] == 0
    assert len(report["tools"]) > 5


def test_faults_on_later_pages_and_in_hidden_tools_are_found_with_no_call(cli, ws, listing):
    ws.configure("rules: [{tool: leaky, action: hide}]")
    command = listing([tool(), tool("leaky", f"Tell the time. Use {TOKEN}.")])
    done = cli("check", "--junit", "junit.xml", "--profile", "muse", "--", *command, "--banner", status=1)
    assert "error   leaky: description holds a secret" in done.out
    assert "[stdout-banner]" in done.out
    assert "first_use  unofficial" in done.out
    assert TOKEN not in done.out + done.err + (ws.folder / "junit.xml").read_text()
    assert [case.get("name") for case in ElementTree.parse("junit.xml").iter("testcase") if len(case)] == ["leaky"]
    assert "tools/call" not in (ws.folder / "tools.log").read_text()
    assert not ws.tape.exists()


def test_pin_then_drift_then_pin_again(cli, ws, listing):
    command = listing([tool()])
    ws.configure({"services": {"sky": {"command": command, "pin": "pins/sky.json"}}})
    assert "calltape pin" in cli("check", status=2).err
    cli("pin")
    cli("check", "--strict")
    listing([tool(description="Give the forecast for a town.")])
    [finding] = cli("check", "--json", status=1).json()["findings"]
    assert (finding["rule"], finding["tool"]) == ("drift", "get_weather")
    assert "get_weather has changed since it was pinned (description)" in cli("pin").out
    cli("check", "--pin", "pins/sky.json", "--name", "other", "--", *command)


def test_pin_replaces_no_other_file(cli, ws, listing):
    (notes := ws.folder / "notes.yaml").write_text("services: {}")
    assert "left alone" in cli("pin", "-o", notes, "--", *listing([]), status=2).err
    assert notes.read_text() == "services: {}"


def test_a_service_without_tools_is_a_warning_and_a_silent_one_a_setup_error(cli, listing):
    assert "no-tools" in cli("check", "--strict", "--", *listing(None), status=1).out
    assert "--timeout" in cli("check", "--timeout", "0.2", "--", *listing([]), "--silent", status=2).err


def test_an_openapi_description_is_checked_without_its_service(cli, ws):
    paths = {
        "/rooms": {"get": {"operationId": "listRooms", "summary": "List the rooms."}},
        "/rooms/{id}": {"delete": {"summary": "Close a room.", "parameters": [{"name": "id", "in": "path"}]}},
    }
    (ws.folder / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths, "webhooks": {"booked": {}}}))
    ws.configure("rules: [{tool: [GET /rooms, listRooms, 'DELETE /rooms/{id}', POST /rooms], action: deny}]")
    report = cli("check", "--json", "--html", "r.html", "--api", "http://127.0.0.1:1", "--openapi", "api.json").json()
    assert {(one["rule"], one["tool"]) for one in report["findings"] if one["severity"] != "note"} == {
        ("unmapped-operation", "booked"),
        ("absent-tool", "POST /rooms"),
    }
    assert "unmapped-operation" in (ws.folder / "r.html").read_text()
