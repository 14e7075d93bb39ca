import pytest

from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from tests.proxy.tape.helpers import KEY
from tests.support import postgres


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return Location.of(tmp_path / "tape.db" if request.param == "sqlite" else postgres.server().database())


@pytest.fixture
async def recorder(location):
    recorder = Recorder(location, KEY)
    yield recorder
    await recorder.close()


@pytest.fixture
async def tape(recorder):
    return await recorder.tape()
