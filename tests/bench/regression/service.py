"""What the benchmark needs to know about a service and its builds."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.support import packages

APPS = Path(__file__).parent / "apps"

# Both PostgreSQL and Gitea refuse to run as root, which is who everyone is in the benchmark's user namespace.
NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"]


class BenchError(Exception):
    """The benchmark itself is broken, so its figures would mean nothing."""


@dataclass(frozen=True)
class Patch:
    """A replacement in one file of the program's copy. `old` must occur exactly `times` times."""

    file: str
    old: str
    new: str
    times: int = 1


@dataclass(frozen=True)
class Build:
    """A patched program, and the evidence that the patch does what `claim` says.

    `gains` and `loses` are regular expressions over the transcript of a direct journey, which ends with the stored
    state. The first must match for this build only, and the second for the good build only. A build with neither must
    have the good build's transcript. A `silent` build must give the good build's replies, so only its state is wrong.
    """

    name: str
    claim: str
    patches: list[Patch]
    gains: str | None = None
    loses: str | None = None
    silent: bool = False


@dataclass(frozen=True)
class Fault:
    """Something that the good build really lets through, and the errors of `probe` that report it.

    `shows` takes a client of the service on its seed data, makes direct requests, and returns whether it happened.
    """

    claim: str
    errors: list[str]  # each is a probe and a step, such as "retry post_orders"
    shows: Callable[..., bool]


GOOD = Build("good", "The program as it was installed", [])


@dataclass(frozen=True)
class Place:
    """Where a service lives. The paths are the same for every build, so one scenario serves them all."""

    program: Path
    data: Path
    home: Path


class Service:
    """A third-party service. Each has a network namespace to itself, so its port can be fixed."""

    name: str
    version: str
    bad: list[Build]
    harmless: list[Build]

    faults: Sequence[Fault] = ()
    held_out = False  # picked after the engine was designed, and reported separately
    logs_in = False  # the journey sends a password, so it is recorded with --keep-inputs
    port: int | None = None  # where `server` listens
    copied: tuple[str, ...] = ()  # the entries of the installed directory to copy; the rest are linked
    volatile: str | None = None  # a regular expression for what differs between two direct journeys on fresh data

    def install(self) -> Path:
        """Install the pinned release, and return the directory that holds it, such as node_modules."""
        raise NotImplementedError

    def files(self, place: Place) -> dict[str, str]:
        """Return more files for the program's directory, such as its configuration. Builds may patch them."""
        return {}

    def environment(self, place: Place) -> dict[str, str]:
        """Return the variables that the service gets besides HOME and PATH."""
        return {}

    def seed(self, place: Place) -> None:
        """Fill the empty data directory."""

    def before_start(self, place: Place) -> None:
        """Do what a deployment does before it starts the server, such as a migration."""

    def server(self, place: Place) -> list | None:
        """Return the command that listens on `port`: the API itself, or what an MCP server works on."""
        return None

    def is_ready(self) -> bool:
        """Say whether the server can answer, given that its port is open."""
        return True

    def reset(self, place: Place) -> bool:
        """Put the seed data back in the running server and return True, where a restart would cut connections."""
        return False

    def stdio(self, place: Place) -> list | None:
        """Return the command of an MCP server on stdio. Without one, the service is an HTTP API on `port`."""
        return None

    def state(self, place: Place) -> str | None:
        """Return the value for `scenario --state`, if the service has a natural source."""
        return None

    def stored(self, place: Place) -> str:
        """Read the running service's stored state as text, without calltape."""
        return ""

    def journey(self, client, place: Place) -> None:
        """Make the calls, with an `ApiClient` or a `ToolClient`."""
        raise NotImplementedError


def conda(spec: str) -> Path:
    """Return the bin directory of an environment that holds this conda-forge package, given as name=version."""

    def install(folder: Path) -> None:
        options = ["--yes", "--prefix", folder / "env", "--override-channels", "--channel", "conda-forge"]
        packages.run(packages.require_program("micromamba"), "create", *options, spec)

    return packages.cached(f"conda-{spec}", install) / "env" / "bin"


def site_packages(bin_directory: Path) -> Path:
    """Return the site-packages directory of a virtual environment."""
    return next(bin_directory.parent.glob("lib/python*/site-packages"))


def query(database: str, *statements: str) -> str:
    """Return the rows of these SQLite queries, one a line."""
    with closing(sqlite3.connect(database)) as connection:
        return "\n".join(str(row) for statement in statements for row in connection.execute(statement))
