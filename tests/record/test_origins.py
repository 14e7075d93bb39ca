"""Which origins the forward proxy sees, and how they are named."""

import pytest

import calltape
from calltape_proxy.model.errors import SetupError

ANN = "ann@example.org"


def test_ports_of_one_host_are_listed_apart(forward, web):
    services = [web(), web()]
    with forward() as client:
        for service in services:
            client.send(f"{service.url}/rooms")
    names = [service.url.removeprefix("http://") for service in services]
    assert calltape.Workspace().tasks()[0].services == names
    assert [call["service"] for call in calltape.Workspace().show("task:last").as_json()["calls"]] == names


@pytest.mark.parametrize(
    "config",
    [
        {"rules": [{"service": "127.0.0.1:9102", "action": "deny"}]},
        {"rules": [{"tool": "localhost:9102/POST /refunds", "action": "deny"}]},
        {"flows": [{"from": "crm", "to": "127.0.0.1:9102", "action": "deny"}]},
        {"tools": {"localhost:9102/GET /customers": {"returns": ["/id"]}}},
    ],
)
def test_a_guard_for_a_port_is_refused_since_it_would_guard_nothing(forward, config):
    with pytest.raises(SetupError, match="has no port"), forward(config):
        pass


def test_a_value_that_moves_to_another_port_is_exposed_and_one_that_goes_back_is_not(forward, web):
    crm, mail = web(lambda request: request.answer({"email": ANN})), web()
    with forward() as client:
        client.send(f"{crm.url}/customers/7")
        client.send(f"{crm.url}/notes", {"about": ANN})
        client.send(f"{mail.url}/send", {"to": ANN})
    rows = {row.tool: row for row in calltape.Workspace().audit().findings if row.direction == "to-service"}
    assert (rows["POST /notes"].outcome, rows["POST /send"].outcome) == ("sent", "exposed")
    assert (rows["POST /send"].severity, rows["POST /send"].sources[0].tool) == ("critical", "GET /customers/{id}")


def test_a_flow_stops_a_value_between_two_ports(home, forward, web):
    crm, mail = web(lambda request: request.answer({"email": ANN})), web()
    flows = [{"to": "127.0.0.1/POST /send", "at": "/to", "action": "allow"}, {"from": "127.0.0.1", "action": "deny"}]
    with forward({"version": 2, "flows": flows}) as client:
        client.send(f"{crm.url}/customers/7")
        assert client.send(f"{crm.url}/notes", {"about": ANN})[0] == 200
        assert client.send(f"{mail.url}/send", {"bcc": ANN})[0] == 403
        assert client.send(f"{mail.url}/send", {"to": ANN})[0] == 200
    assert len(mail.seen) == 1
    findings = calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"]).audit().findings
    outcomes = {row.path: row.outcome for row in findings if row.direction == "to-service"}
    assert outcomes == {"/about": "sent", "/bcc": "blocked", "/to": "sent"}
