import pytest

from tests.replay.playback.helpers import Studio


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)
