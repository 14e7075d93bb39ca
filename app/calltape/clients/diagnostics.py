"""The checks of `doctor` on calltape's own set-up. Nothing is created or started, and each problem has its fix."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from calltape_proxy.config.loading import load_config, needed_variables
from calltape_proxy.config.schema import Config, ServiceConfig
from calltape_proxy.gate.drift import load_pin
from calltape_proxy.model.checks import Check
from calltape_proxy.model.errors import SetupError, missing_extra
from calltape_proxy.oauth.store import logins_directory, read_login
from calltape_proxy.privacy.key import key_path, load_key
from calltape_proxy.runtime import system
from calltape_proxy.tape.database import open_tape
from calltape_proxy.tape.location import Location
from calltape_proxy.telemetry import exporting
from calltape_replay.browser.chromium import require_browser

Checks = Iterator[Check]
_EXTRAS = (
    ("models", "pydantic_ai", "A model as a driver"),
    ("browser", "playwright", "A web page"),
    ("postgres", "asyncpg", "A PostgreSQL tape"),
)


def configuration(path: Path | None) -> Checks:
    """Check the variables and plugins of a configuration that is known to load when its secrets are left out."""
    if path is None:
        yield Check("configuration", "pass", "None, so the proxy only records. `calltape init` writes one.")
        yield from _plugins(Config())
        return
    yield Check("configuration", "pass", str(path))
    yield from _checks("variables", _variable_problems(path), "All that the configuration needs are set.")
    config = load_config(path, secrets=False)
    yield from _plugins(config)
    if config.telemetry.otlp:
        yield _telemetry()


def _telemetry() -> Check:
    try:
        exporting.require_extra()
    except SetupError as error:
        return Check("telemetry", "fail", str(error))
    return Check("telemetry", "pass", "Its extra is installed. Nothing was sent to the collector.")


def _variable_problems(path: Path) -> list[str]:
    unset = [name for name in needed_variables(path) if name not in os.environ]
    if unset:
        return [f"The configuration needs {name}, which is not set. Set it where calltape starts." for name in unset]
    try:
        load_config(path)
    except SetupError as error:
        return [str(error)]
    return []


def _plugins(config: Config) -> Checks:
    try:
        plugins = config.registry.by_plugin()
    except SetupError as error:
        yield Check("plugins", "fail", str(error))
        return
    for name, extensions in plugins.items():
        added = ", ".join(f"the {extension.label} {extension.name}" for extension in extensions)
        yield Check(f"plugin {name}", "pass", f"Adds {added}.")


async def tape(location: Location) -> list[Check]:
    """Check that the tape can be opened and written, and that its key is the right one and private."""
    path = location.path
    tape_problems, key_problems = [], []
    if path:
        tape_problems = _write_problems(path) + _permission_problems(path)
        key_problems = _permission_problems(key_path(path))
    suffix = ""
    if path and not os.path.exists(path):
        suffix = ", made on first use"
    key_file = key_path(path) if path and not os.environ.get("CALLTAPE_KEY") else None
    try:
        async with open_tape(location) as opened:
            try:
                # Loading a key file that is missing would create it.
                if key_file is None or os.path.exists(key_file):
                    load_key(path)
                await opened.check_key()
            except SetupError as error:
                key_problems.append(str(error))
    except SetupError as error:
        tape_problems.append(str(error))
    key_source = f"{key_file}{suffix}" if key_file else "CALLTAPE_KEY"
    return _checks("tape", tape_problems, f"{location}{suffix}") + _checks("key", key_problems, key_source)


def _write_problems(path: Path) -> list[str]:
    nearest = next(candidate for candidate in (path, *path.parents) if os.path.exists(candidate))
    exists = nearest == path
    if not os.access(nearest, os.W_OK) or (exists and not os.access(path.parent, os.W_OK)):
        return [f"{path} cannot be written. Check its directory's permissions, or choose another --tape."]
    if not exists and not nearest.is_dir():
        return [f"{nearest} is a file, so the tape cannot be created in it. Choose another --tape."]
    return []


def _permission_problems(path: Path) -> list[str]:
    if system.POSIX and os.path.exists(path) and stat.S_IMODE(path.stat().st_mode) & 0o077:
        return [f"Other users have access to {path}. Run: chmod 600 {shlex.quote(str(path))}"]
    return []


def services(config: Config) -> Checks:
    """Check that the programs and files that each service needs exist."""
    for name, service in config.services.items():
        if service.command:
            success = "Its command was found."
        else:
            success = "Its settings are complete. `calltape check` connects to it."
        yield from _checks(f"service {name}", list(_service_problems(service)), success)


def _service_problems(service: ServiceConfig) -> Iterator[str]:
    if service.cwd and not os.path.isdir(service.cwd):
        yield f"Its directory {service.cwd} does not exist. Check `cwd`."
    elif service.command and is_missing(service.command[0], service.cwd, service.env.get("PATH")):
        yield f"Its command {service.command[0].split()[0]} was not found. Install it, or give its full path."
    for key, file in (("ca", service.ca), ("openapi", service.openapi)):
        if file and "://" not in file and not os.path.isfile(file):
            yield f"{file} does not exist. Check `{key}`."
    try:
        if service.pin:
            load_pin(Path(service.pin))
        if service.page:
            require_browser()
    except SetupError as error:
        yield str(error)


def is_missing(program: str, directory: str | None = None, search_path: str | None = None) -> bool:
    """Return whether a program certainly cannot be found."""
    if "$" in program:  # a variable, which only its client or shell can expand
        return False
    if os.sep in program:
        program = os.path.join(directory or "", program)
    return shutil.which(program, path=search_path) is None


def logins() -> Checks:
    """Check that each stored sign-in is readable, private and still usable."""
    for path in sorted(logins_directory().glob("*.json")):
        try:
            login = read_login(path)
        except SetupError as error:
            yield Check("sign-in", "fail", str(error))
            continue
        if login is None:
            continue
        problems = _permission_problems(path)
        if login.expired and not login.renewable:
            problems.append("It has expired. Run `calltape login` for this service, or remove it with --logout.")
        host = urlsplit(login.url).netloc.rpartition("@")[2]
        yield from _checks(f"sign-in {host}", problems, str(path))


def extras() -> Checks:
    """Report which optional dependencies are installed. A missing one fails only if a setting names it."""
    for extra, module, feature in _EXTRAS:
        detail = "Installed." if find_spec(module) else str(missing_extra(feature, extra))
        yield Check(f"extra {extra}", "pass", detail)
    if find_spec("playwright"):
        try:
            yield Check("browser", "pass", require_browser())
        except SetupError as error:
            is_named = bool(os.environ.get("CALLTAPE_BROWSER"))
            yield Check("browser", "fail" if is_named else "pass", f"Only web pages need one. {error}")


def _checks(subject: str, problems: list[str], success: str) -> list[Check]:
    """Return a failed check for each problem, or one passed check if there is none."""
    if not problems:
        return [Check(subject, "pass", success)]
    return [Check(subject, "fail", problem) for problem in problems]
