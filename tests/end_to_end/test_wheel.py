"""The built wheel holds all that the product needs outside the checkout."""

import subprocess
import sys
import zipfile

from tests.support import packages
from tests.support.processes import ROOT


def test_the_demo_runs_from_the_wheel(ws):
    packages.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", ws.folder, ROOT)
    with zipfile.ZipFile(next(ws.folder.glob("calltape-*.whl"))) as wheel:
        wheel.extractall(site := ws.folder / "site")
        packed = set(wheel.namelist())
    sources = [path for top in ("app", "oracles", "proxy", "replay") for path in (ROOT / top).rglob("*")]
    expected = {
        "/".join(path.relative_to(ROOT).parts[1:]) for path in sources if path.is_file() and path.suffix != ".pyc"
    }
    assert expected <= packed
    ws.env["PYTHONPATH"] = str(site)
    where = subprocess.check_output(
        [sys.executable, "-c", "import calltape; print(calltape.__file__)"], env=ws.env, text=True
    )
    assert where.startswith(str(site))
    assert "The double booking was caught." in ws.run("demo").stdout
