"""Starts a service's command, or says why it cannot be started."""

import os
from pathlib import Path

from calltape_proxy.config.schema import ServiceConfig
from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import system


def start(settings: ServiceConfig) -> system.Process:
    """Start the service's command, with pipes for all three streams. Raises SetupError."""
    name = settings.command[0]
    if settings.cwd and not Path(settings.cwd).is_dir():
        raise SetupError(f"Cannot start '{name}': its directory {settings.cwd} does not exist. Check `cwd`.")
    try:
        return system.spawn(settings.command, env=settings.env, cwd=settings.cwd)
    except FileNotFoundError:
        # A whole command line in one word may hold a secret, so only its start is shown.
        shown, hint = name, "Install it, or give its full path."
        if " -" in name or "=" in name:
            shown, hint = name.split()[0].partition("=")[0] + " ...", "Give each argument as a word of its own."
        raise SetupError(f"Cannot start '{shown}': no such command. {hint}") from None
    except (OSError, ValueError) as error:
        raise SetupError(f"Cannot start '{name}': {getattr(error, 'strerror', error)}. Check the command.") from None


def check(settings: ServiceConfig) -> None:
    """Raise SetupError now if the command is missing, for a listener, which starts it only with the first session."""
    import shutil  # with the compressors that it imports, too large for every stdio proxy to load

    program = settings.command[0]
    if os.sep in program:
        program = str(Path(settings.cwd or "", program).absolute())
    if not shutil.which(program, path=settings.env.get("PATH")):
        system.end_group(start(settings), force=True)  # trying it gives the exact reason
