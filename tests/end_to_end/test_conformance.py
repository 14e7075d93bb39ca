"""The official conformance suite passes through the proxy exactly what it passes directly."""

import json
import subprocess
import sys
import tarfile

import pytest

from tests.support import packages
from tests.support.processes import Workspace, eventually, free_port
from tests.support.web import fetch

pytestmark = pytest.mark.timeout(600)


def download(folder):
    packages.run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "mcp", "mcp==2.4.1", "-d", folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        [server] = [name for name in archive.getnames() if name.endswith("mcp_everything_server/server.py")]
        (folder / "server.py").write_bytes(archive.extractfile(server).read())


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    workspace, port = Workspace(tmp_path_factory.mktemp("conformance")), free_port()
    server = packages.cached("everything-server", download) / "server.py"
    workspace.spawn([sys.executable, server, "--port", port])
    direct = f"http://127.0.0.1:{port}/mcp"
    proxied = workspace.listen("proxy", "--url", direct)[1]
    eventually(lambda: fetch(proxied, {}).status != 502)
    yield direct, proxied
    workspace.close()


def outcomes(url, version, folder):
    suite = packages.npm("@modelcontextprotocol/conformance@0.2.0-alpha.12") / ".bin" / "conformance"
    options = ["--url", url, "--suite", "all", "--spec-version", version, "--output-dir", folder]
    subprocess.run([packages.node(22), suite, "server", *options], capture_output=True, timeout=280)
    checks = [check for path in folder.rglob("checks.json") for check in json.loads(path.read_text())]
    return sorted((check["id"], check["status"]) for check in checks if check["status"] != "INFO")


@pytest.mark.parametrize(("version", "passes"), [("2025-11-25", 84), ("2026-07-28", 152)])
def test_the_proxy_changes_no_outcome(addresses, tmp_path, version, passes):
    direct, proxied = (outcomes(url, version, tmp_path / str(n)) for n, url in enumerate(addresses))
    assert proxied == direct
    assert [status for _, status in proxied].count("SUCCESS") == passes
