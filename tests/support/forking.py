"""Runs a command in a process that is forked from one which has already imported calltape and its dependencies.

Importing those takes most of a short command's time.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from calltape.cli.commands import COMMANDS

MODULES = ["calltape.api.workspace", *(f"calltape.cli.{module}" for module, _ in COMMANDS.values())]
DEPENDENCIES = [
    "aiosqlite",
    "alembic.command",
    "alembic.config",
    "asyncio",
    "cryptography.hazmat.primitives.ciphers.aead",
    "httpx2",
    "jinja2",
    "jsonschema",
    "msgspec",
    "phonenumbers",
    "psutil",
    "pydantic_ai.direct",
    "pydantic_ai.models.openai",
    "pydantic_ai.providers.openai",
    "pytest",  # multiprocessing imports the parent's main module
    "regex",
    "rich.console",
    "rich.table",
    "ruamel.yaml",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.ext.asyncio",
]
# These depend on their own command line, their ancestors or their signals, which only a real start gives them.
STARTED_AFRESH = {"demo", "doctor", "hook", "playback", "proxy", "record", "unwrap", "wrap"}
# The interpreter reads these as it starts.
START_UP_VARIABLES = ("PYTHON", "LANG", "LC_")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *MODULES, *DEPENDENCIES])


def can_fork(arguments, env):
    changed = {name for name, value in env.items() if os.environ.get(name) != value}
    return not STARTED_AFRESH.intersection(arguments) and not any(n.startswith(START_UP_VARIABLES) for n in changed)


def run(arguments, *, cwd, env, timeout, input):
    """What subprocess.run gives for `calltape ARGUMENTS`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input, "utf-8")
        process = _context.Process(target=_main, args=(arguments, cwd, env, streams))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(arguments, timeout)
        finally:
            process.kill()
        stdout, stderr = (path.read_text("utf-8") for path in streams[1:])
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _main(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for descriptor, path in enumerate(streams):
        with open(path, "ab" if descriptor else "rb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.stdin = os.fdopen(0, encoding="utf-8", closefd=False)
    sys.argv = ["calltape", *arguments]
    sys.dont_write_bytecode = False

    from calltape.cli.main import main

    main()
