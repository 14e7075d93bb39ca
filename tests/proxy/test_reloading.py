"""What a proxy says about its configuration, when it starts and after an edit."""

import pytest

from calltape_proxy.config.loading import load_config
from calltape_proxy.gate.policy import Policy
from calltape_proxy.gate.reloading import Reloader
from calltape_proxy.runtime import log

ACROSS = "rules: [{tool: hotel/book, after: calendar/list_events, action: allow}]\n"
GUARDED = "default: deny\ntools: {look: {returns: [/id]}}\n"
SERVICE = "services: {hotel: {command: serve, pin: pin.json, drift: %s}}\n"
FLOW = "flows: [{from: crm, action: deny, reason: %s}]\n"


@pytest.fixture
def said(tmp_path, monkeypatch):
    """Returns what is logged for a configuration, and for an edit of it."""
    lines = []
    monkeypatch.setattr(log, "say", lines.append)

    def run(first, edited=None):
        path = tmp_path / "config.yaml"
        path.write_text(first)
        config = load_config(path)
        reloader = Reloader(path, config, Policy(config), always_report_only=False)
        reloader.log_warnings()
        if edited:
            path.write_text(edited)
            reloader.reload_if_changed()
        return " ".join(lines)

    return run


def test_after_may_name_another_service_in_the_scope_of_a_task(said):
    assert not said(ACROSS + "version: 2")
    assert "will never match" in said(ACROSS)


@pytest.mark.parametrize(
    ("first", "edited", "key"),
    [
        (SERVICE % "report", SERVICE % "deny", "services"),
        (GUARDED + "pass_through: [bank.example]", GUARDED, "pass_through"),
        (GUARDED, GUARDED + "limits: {open_holds: 1}", "limits"),
    ],
)
def test_an_edit_that_is_not_in_force_is_named(said, first, edited, key):
    assert f"The changes under {key} need a restart." in said(first, edited)


def test_report_only_enforces_less_even_where_results_are_still_cut(said):
    assert "less is enforced" in said(GUARDED, GUARDED + "report_only: true")


def test_a_reworded_flow_enforces_as_much(said):
    logged = said(FLOW % "No.", FLOW % "Not there.")
    assert "Reloaded" in logged and "less is enforced" not in logged


@pytest.mark.parametrize("entry", ["rules: [{tool: book, action: %s}]", "flows: [{from: crm, action: %s}]"])
def test_denying_what_was_held_enforces_no_less(said, entry):
    assert "less is enforced" not in said(entry % "ask", entry % "deny")
