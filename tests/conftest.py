import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Workspace

collect_ignore = ["agents"]  # `make agents` runs those, with no network

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

gc.set_threshold(50_000, 20, 100)  # as the command does


# A test that uses one of these fixtures, or lies under one of these paths, starts other processes or takes seconds.
SLOW_FIXTURES = {"ws"}
SLOW_PATHS = (
    "tests/end_to_end/",
    "tests/differential/",
    "tests/replay/browser/",
    "tests/proxy/test_gate_machine.py",
    "tests/replay/playback/test_bodies.py",
)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a timeout or a process, so a core can serve more than one worker."""
    return min(os.cpu_count() + 1, 12)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW_PATHS) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def ws(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()


@pytest.fixture
def anyio_backend():
    return "asyncio"
