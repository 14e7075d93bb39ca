"""Programs that others wrote, installed on first use under .cache/ at pinned versions."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.support.processes import ROOT, require_program, unavailable

CACHE = ROOT / ".cache"


def cached(name, install):
    """The folder that `install(folder)` fills, once for all test processes."""
    folder, done = CACHE / name, CACHE / name / ".installed"
    if not done.exists():
        with _lock(CACHE / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                try:
                    install(folder)
                except subprocess.CalledProcessError as error:
                    unavailable(f"{name} could not be installed: {error.stderr[-500:]}")
                done.touch()
    return folder


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True, **options)


def node(at_least=18):
    """The path of a Node.js that is new enough. .ci/run puts one in .cache/node22."""
    for path in filter(None, [shutil.which("node", path=CACHE / "node22" / "bin"), shutil.which("node")]):
        if int(subprocess.check_output([path, "--version"], text=True)[1:].split(".")[0]) >= at_least:
            return path
    return unavailable(f"Node.js {at_least} or later is not installed")


def npm(*specs):
    """The node_modules folder that holds these packages, given as name@version."""
    name = "npm-" + "+".join(spec.rpartition("/")[2] for spec in specs)
    options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
    folder = cached(name, lambda to: run(require_program("npm"), "install", "--prefix", to, *options, *specs))
    return folder / "node_modules"


def venv(*specs, python=sys.executable):
    """The bin folder of a virtual environment that holds these packages, given as name==version."""

    def install(folder):
        run(python, "-m", "venv", folder)
        run(folder / "bin" / "python", "-m", "pip", "install", "--quiet", *specs)

    return cached("venv-" + "+".join(specs), install) / "bin"


@contextmanager
def _lock(path):
    CACHE.mkdir(exist_ok=True)
    while True:
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL))
            break
        except FileExistsError:
            try:
                if time.time() - path.stat().st_mtime > 600:  # its holder was killed
                    path.unlink()
            except FileNotFoundError:
                pass
            time.sleep(0.5)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
