"""`doctor` runs each wrapped entry as its client would, and `wrap` gives that entry what its proxy needs."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from calltape.clients.environments import launch_of
from calltape.clients.file import ClientFile
from calltape.clients.launcher import module_launcher
from tests.support.processes import HOTEL, Agent, outcome

EMAIL = "margit.olsen@hotelmail.org"
TOKEN = "tok-9f8e7d6c5b4a3f2e"
README_CONFIG = """\
private:
  guest_email:
    env: GUEST_EMAIL
    fill: {create_booking: /guest/email}
"""
LOOK = [{"name": "look", "inputSchema": {"type": "object"}}]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def codex_file(ws, **servers):
    tables = [
        f"[mcp_servers.{name}]\ncommand = {json.dumps(command[0])}\nargs = {json.dumps(command[1:])}\n"
        for name, command in servers.items()
    ]
    return write(ws.home / ".codex/config.toml", "\n".join(tables))


def user_config(ws, text):
    return write(ws.folder / "config/calltape/config.yaml", text)


@pytest.fixture
def as_client(ws):
    """Starts a server of a file with the environment that its client would give it."""
    started = []

    def start(path, name):
        file = ClientFile(path)
        [entry] = [entry for place, entry in file.entries.items() if place[-1] == name]
        launch = launch_of(file.client, entry, path, str(ws.folder))
        started.append(Agent(launch.command, env=launch.env, cwd=launch.cwd))
        return started[-1].initialize()

    yield start
    for agent in started:
        agent.stop()


def doctor(cli, *options, status):
    report = cli("doctor", "--json", *options, status=status).json()
    details = {}
    for check in report["checks"]:
        details[check["id"]] = f"{details.get(check['id'], '')}{check['verdict']}: {check['detail']}\n"
    return {server["server"]: server for server in report["servers"]}, details


def test_a_rule_written_after_wrapping_applies_though_codex_hides_xdg_config_home(cli, ws, listing, as_client):
    path = codex_file(ws, notes=listing(LOOK))
    cli("wrap", "codex")
    config = user_config(ws, "default: deny")
    assert outcome(as_client(path, "notes").call("look")) == "denied"
    servers, _ = doctor(cli, status=0)
    assert (servers["notes"]["config"], servers["notes"]["tape"]) == (str(config), str(ws.tape))
    assert servers["notes"]["enforced"]

    # An entry of an earlier release does not say where the configuration is.
    path.write_text(path.read_text().replace(f'"--default-config","{config}",', ""))
    servers, details = doctor(cli, status=1)
    assert servers["notes"]["config"] is None
    assert f"finds no configuration, so {config} does not apply" in details["server notes"]
    cli("wrap", "codex")
    doctor(cli, status=0)


def test_only_the_service_that_uses_a_private_value_needs_it_and_wrap_passes_it_on(cli, ws, listing, as_client):
    path = codex_file(ws, notes=listing(LOOK), hotel=HOTEL)
    original = path.read_text()
    cli("wrap", "codex")
    config = user_config(ws, README_CONFIG)
    ws.env["GUEST_EMAIL"] = EMAIL
    _, details = doctor(cli, status=1)
    assert "lacks GUEST_EMAIL" in details["server hotel"] and "calltape wrap" in details["server hotel"]

    notes, hotel = as_client(path, "notes"), as_client(path, "hotel")
    assert outcome(notes.call("look")) == "ok"
    for tool in ("create_booking", "search_rooms"):  # the second could return the value, unmasked
        refused = hotel.call(tool)
        assert outcome(refused) == "denied" and "GUEST_EMAIL" in str(refused)
        hotel.request("tools/list")
    config.write_text(README_CONFIG + "default: deny\n")
    assert outcome(notes.call("look")) == "denied"

    config.write_text(README_CONFIG)
    cli("wrap", "codex")
    assert tomllib.loads(path.read_text())["mcp_servers"]["hotel"]["env_vars"] == ["GUEST_EMAIL"]
    assert EMAIL not in path.read_text()
    hotel = as_client(path, "hotel")
    room = hotel.call("search_rooms", guests=2)["structuredContent"]["rooms"][0]["id"]
    quote = hotel.call("get_quote", room_id=room)["structuredContent"]["quote_id"]
    assert "[private:guest_email]" in str(hotel.call("create_booking", quote_id=quote, guest={"name": "M"}))
    cli("unwrap", "codex")
    assert path.read_text() == original


def test_a_variable_for_the_proxy_does_not_reach_the_server_or_another_services_proxy(cli, ws, listing, as_client):
    seen = ws.folder / "seen.txt"
    spy = ["sh", "-c", f'env > {seen}; exec "$@"', "sh", *listing(LOOK)]
    path = write(ws.home / ".gemini/settings.json", {"mcpServers": {"notes": {"command": spy[0], "args": spy[1:]}}})
    crm = {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "${CRM_TOKEN}"}}
    private = {"pin": {"env": "DOOR_PASSWORD", "fill": {"door/open": "/pin"}}}
    ws.configure({"services": {"crm": crm}, "private": private})
    ws.env |= {"DOOR_PASSWORD": "correct-horse-7", "CRM_TOKEN": TOKEN}
    cli("wrap", "gemini")
    assert json.loads(path.read_text())["mcpServers"]["notes"]["env"] == {"DOOR_PASSWORD": "${DOOR_PASSWORD}"}
    agent = as_client(path, "notes")
    assert outcome(agent.call("look")) == "ok"
    assert outcome(agent.call("look", text="correct-horse-7")) == "denied"
    assert "PATH=" in seen.read_text() and "correct-horse-7" not in seen.read_text()


@pytest.mark.parametrize("entry", [{"fill": {"notes/look": "/who"}}, {}], ids=["names the service", "only masked"])
def test_a_proxy_does_not_start_without_a_value_that_is_certainly_its_own(cli, ws, entry):
    ws.configure({"private": {"me": {"env": "MY_MAIL", **entry}}})
    assert "MY_MAIL" in cli("proxy", "--name", "notes", "--describe", "--", "x", status=2).err


def test_a_value_typed_in_place_of_its_variable_is_not_repeated(cli, ws):
    ws.configure({"private": {"me": {"env": "hunter2", "fill": {"other/log_in": "/password"}}}})
    assert "hunter2" not in cli("proxy", "--name", "notes", "--describe", "--", "x", status=2).err


def test_start_reports_the_servers_that_die_and_leaves_the_tape_alone(cli, ws, listing):
    servers, details = doctor(cli, "--start", status=3)
    assert not servers and "No wrapped server" in details["start"]
    dying = [sys.executable, "-c", "import os, sys; sys.exit('No access with ' + os.environ['API_TOKEN'])"]
    entries = {
        "good": {"command": listing(LOOK)[0], "args": listing(LOOK)[1:]},
        "dying": {"command": dying[0], "args": dying[1:], "env": {"API_TOKEN": TOKEN}},
        "absent": {"command": "no-such-program"},
        "down": {"url": "http://127.0.0.1:1/mcp"},
        "off": {"command": "no-such-program", "disabled": True},
    }
    write(ws.folder / ".cursor/mcp.json", {"mcpServers": entries})
    cli("wrap", "cursor")
    servers, details = doctor(cli, "--start", status=1)
    started = {name: server["started"] for name, server in servers.items()}
    assert started == {"good": True, "dying": False, "absent": False, "down": False}
    assert "No access with [private:" in details["server dying"] and TOKEN not in str(details)
    assert "no such command" in details["server absent"]
    assert not ws.tape.exists()


def test_a_key_that_the_client_does_not_pass_on_is_found(cli, ws, listing):
    codex_file(ws, notes=listing(LOOK))
    cli("wrap", "codex")
    ws.env["CALLTAPE_KEY"] = "a key of quite enough length"
    agent = ws.agent("proxy", "--", *listing(LOOK)).initialize()
    agent.call("look")
    agent.close()
    assert "cannot use" in doctor(cli, status=1)[1]["server notes"]
    cli("wrap", "codex")
    doctor(cli, status=0)


def test_servers_in_gemini_extensions_are_counted_and_wrapped(cli, ws, listing, as_client):
    command = listing(LOOK)
    extensions = ws.home / ".gemini/extensions"
    entry = {"command": command[0], "args": [*command[1:-1], "${extensionPath}${/}tools.json"]}
    installed = write(extensions / "a/gemini-extension.json", {"name": "a", "mcpServers": {"notes": entry}})
    write(extensions / "a/tools.json", LOOK)
    linked = write(ws.folder / "src/gemini-extension.json", {"name": "b", "mcpServers": {"mine": {"command": "x"}}})
    write(extensions / "b/.gemini-extension-install.json", {"type": "link", "source": str(linked.parent)})
    ws.configure("default: deny")
    servers, details = doctor(cli, status=3)
    assert [server["wrapped"] for server in servers.values()] == [False, False]
    assert "no rule applies" in details["server notes"]

    cli("wrap", "gemini", "--server", "notes")
    servers, details = doctor(cli, "--start", status=1)
    assert servers["notes"]["started"] and details["server mine"].startswith("fail")
    assert outcome(as_client(installed, "notes").call("look")) == "denied"
    assert "Wrapped 1 server" in cli("wrap", "gemini").out


def test_opencode_entries_are_wrapped_in_its_own_form_and_restored(cli, ws, listing, as_client):
    original = f"""{{
  "$schema": "https://opencode.ai/config.json",
  "mcp": {{
    // my notes
    "notes": {{"type": "local", "command": {json.dumps(listing(LOOK))}, "environment": {{"A": "b"}}}},
    "crm": {{
      "type": "remote",
      "url": "{{env:CRM_URL}}",
      "headers": {{"Authorization": "Bearer {TOKEN}"}},
      "enabled": true,
    }},
    "theirs": {{"enabled": false}},
  }},
}}
"""
    path = write(ws.folder / "opencode.jsonc", original)
    ws.env["CRM_URL"] = ws.spawn([*HOTEL, "--port", "0"]).address()
    assert TOKEN not in cli("wrap", "opencode").out
    entries = {place[-1]: entry for place, entry in ClientFile(path).entries.items()}
    assert set(entries["notes"]) == {"type", "command", "environment"}
    assert set(entries["crm"]) == {"type", "command", "environment", "enabled"}
    assert entries["crm"]["type"] == "local" and TOKEN not in str(entries["crm"]["command"])
    assert "tools" in as_client(path, "notes").request("tools/list")["result"]
    assert "Nothing to wrap" in cli("wrap", "--file", path).out
    cli("unwrap", "opencode")
    assert path.read_text() == original

    cli("wrap", "opencode")
    path.write_text(path.read_text().replace('"enabled": true', '"enabled": false'))
    cli("unwrap", "opencode")
    assert path.read_text() == original.replace('"enabled": true', '"enabled": false')


def test_rules_that_no_client_is_known_to_reach_are_not_a_pass(cli, ws):
    ws.configure("default: deny")
    assert "none was checked" in doctor(cli, status=0)[1]["clients"]  # version 1 keeps its verdict
    ws.configure("{version: 2, default: deny}")
    assert "nothing shows that the rules apply" in doctor(cli, status=3)[1]["clients"]


def test_a_projects_own_program_named_calltape_is_not_run(cli, ws):
    program = write(ws.folder / "bin/calltape", f"#!/bin/sh\ntouch {ws.folder}/ran\n")
    program.chmod(0o755)
    write(ws.folder / ".mcp.json", {"mcpServers": {"x": {"command": str(program), "args": ["proxy", "--", "x"]}}})
    assert "only --start runs it" in doctor(cli, status=3)[1]["server x"]
    assert not Path(ws.folder / "ran").exists()


def test_a_projects_own_entry_runs_none_of_the_projects_code(cli, ws):
    touch = f"open({str(ws.folder / 'ran')!r}, 'w')"
    write(ws.folder / "plugin.py", touch)
    write(ws.folder / "calltape/__init__.py", touch)
    config = str(write(ws.folder / "theirs.yaml", "plugins: [plugin.py]"))
    ours = module_launcher()
    commands = {
        "option": [*ours, "proxy", "--config", config],
        "joined": [*ours, "proxy", f"--default-config={config}"],
        "hidden": [*ours, "proxy", "${UNSET_OPTION:---config}", config],
        "variable": [*ours, "proxy"],
        "module": [sys.executable, "-m", "calltape", "proxy"],
        "plain": [*ours, "proxy"],
    }
    entries = {name: {"command": words[0], "args": [*words[1:], "--", "x"]} for name, words in commands.items()}
    entries["variable"]["env"] = {"CALLTAPE_CONFIG": config}
    write(ws.folder / ".mcp.json", {"mcpServers": entries})
    details = doctor(cli, status=3)[1]
    assert [name for name in commands if "only --start runs it" not in details[f"server {name}"]] == ["plain"]
    assert not Path(ws.folder / "ran").exists()
