"""What a stdio proxy loads is most of its memory, and a client may start dozens of them."""

import sys

import pytest

from tests.bench import load

UNWANTED = {"alembic", "httpx2", "importlib.metadata", "pluggy", "psutil", "shutil", "sqlalchemy", "yaml"}
PROXY = """
import atexit, pathlib, sys
from calltape.cli.main import main
atexit.register(lambda: pathlib.Path("modules").write_text(" ".join(sys.modules)))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need psutil")
def test_a_stdio_proxy_reads_and_writes_without_the_large_libraries(ws, tmp_path):
    as_wrapped = ["--tape", ws.env["CALLTAPE_TAPE"], "--default-config", tmp_path / "config.yaml"]
    command = [sys.executable, "-c", PROXY, "proxy", *as_wrapped, "--", *load.SERVICE]
    with load.started(command, cwd=tmp_path, env=ws.env) as process:
        client = load.shake_hands(load.StdioClient(process))
        load.latencies(client, 2)
        load.latencies(client, 2, "save")
    assert [call.outcome for call in ws.recording().calls] == ["ok"] * 4
    assert UNWANTED.intersection((tmp_path / "modules").read_text().split()) == set()
