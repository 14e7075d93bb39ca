"""Which origins the forward proxy sees, and how they are named."""

import pytest

import calltape
from calltape_proxy.model.errors import SetupError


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
