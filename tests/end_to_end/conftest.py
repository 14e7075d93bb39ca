import pytest

from tests.support.ledger import COMMAND, Ledger
from tests.support.web import Web


@pytest.fixture
def ledger(ws):
    """The ledger service. Its `target` runs it on stdio."""
    service = Ledger(ws.folder / "ledger.log")
    service.target = ["--name", "ledger", "--", *COMMAND, service.path]
    return service


@pytest.fixture
def web():
    """Starts HTTP services for the test."""
    started = []
    yield lambda *arguments, **options: started.append(Web(*arguments, **options)) or started[-1]
    for server in started:
        server.close()
