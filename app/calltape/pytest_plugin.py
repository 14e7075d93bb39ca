"""Collects scenario files as tests, and offers playback fixtures. Every pytest run imports this, so it is light."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from calltape import PlaybackReport, PlaybackServer

_TAPE = pytest.StashKey[str]()
# Other tools keep YAML with steps too, so a file must also have a call, a goal, or checks of a state.
_KEY = re.compile(r"""(?:^|[\s{,\ufffd\ufeff])["']?(call|goal|tool|checks|state)["']?\s*:""", re.IGNORECASE)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the --calltape-* options and the `calltape_scenarios` setting."""
    add = parser.getgroup("calltape", "calltape scenarios").addoption
    add("--calltape-url", metavar="URL", help="run scenarios against this MCP server")
    add("--calltape-api", metavar="URL", help="run scenarios against this API")
    add("--calltape-command", metavar="'COMMAND'", help="run scenarios against this MCP server on stdio")
    add("--calltape-config", metavar="FILE", help="use this configuration in place of each scenario's")
    add("--calltape-tape", metavar="PATH|URL", help="keep the runs on this tape; else CALLTAPE_TAPE, or none")
    add("--calltape-update", action="store_true", help="store what this run observes as the expectation")
    add("--calltape-allow-remote", action="store_true", help="allow writes to a service beyond loopback")
    patterns = ["*.scenario.*", "scenarios/*"]
    parser.addini("calltape_scenarios", "patterns for the paths of scenario files", type="args", default=patterns)


def pytest_configure(config: pytest.Config) -> None:
    """Register the `calltape` marker."""
    config.addinivalue_line("markers", "calltape: a calltape scenario")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Return a collector for a file that matches `calltape_scenarios` or was named, if it looks like a scenario."""
    if file_path.suffix not in (".yaml", ".yml", ".json"):
        return None
    path = file_path.as_posix().removeprefix(parent.config.rootpath.parent.as_posix())
    matches = any(fnmatch(path, f"*/{pattern}") for pattern in parent.config.getini("calltape_scenarios"))
    if not (matches or parent.session.isinitpath(file_path)):
        return None
    text = file_path.read_text("utf-8", "replace").replace("\0", "")  # which leaves the keys of a UTF-16 file
    keys = {key.lower() for key in _KEY.findall(text)}
    if not (keys & {"call", "goal", "tool"} or keys >= {"checks", "state"}):
        return None
    return ScenarioFile.from_parent(parent, path=file_path)


class ScenarioFile(pytest.File):
    """A file that may hold a scenario."""

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the scenario's test, with its tags as keywords."""
        from calltape_proxy.config.document import read_document
        from calltape_proxy.model.errors import SetupError
        from calltape_replay.scenario.aliases import is_scenario

        try:
            document = read_document(self.path)
        except SetupError as error:
            raise self.CollectError(str(error)) from None
        # The rest is checked when it runs, by which time its variables may be set.
        if is_scenario(document):
            item = ScenarioItem.from_parent(self, name=str(document.value.get("name") or self.path.stem))
            tags = document.value.get("tags") or []
            item.extra_keyword_matches.update(map(str, tags if isinstance(tags, list) else [tags]))
            item.add_marker("calltape")
            yield item


class ScenarioItem(pytest.Item):
    """One scenario, as a test."""

    def runtest(self) -> None:
        """Run the scenario. It fails unless it passes: what could not be observed is no pass."""
        from calltape import SetupError, Workspace
        from calltape_proxy.config.variables import split_command

        option = self.config.getoption
        try:
            command = split_command(option("calltape_command") or "")
        except ValueError:
            raise pytest.fail.Exception("--calltape-command has a quote that is not closed.", pytrace=False) from None
        try:
            report = Workspace(self._tape(), option("calltape_config")).run(
                self.path,
                url=option("calltape_url"),
                api=option("calltape_api"),
                command=command,
                update=option("calltape_update"),
                allow_remote=option("calltape_allow_remote"),
            )
        except SetupError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if report.exit_status:
            lines = [f"{check.verdict}: {check.detail} [{check.id}]" for check in report.scenarios[0].problems]
            pytest.fail("\n".join(lines), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the location and the title that pytest shows."""
        return self.path, 0, f"scenario {self.name}"

    def _tape(self) -> str:
        """Return the tape that was named, or else a temporary one that lasts for the pytest run."""
        config = self.config
        named = config.getoption("calltape_tape") or os.environ.get("CALLTAPE_TAPE")
        if named:
            return str(named)
        if _TAPE not in config.stash:
            directory = tempfile.TemporaryDirectory(prefix="calltape-")
            config.add_cleanup(directory.cleanup)
            config.stash[_TAPE] = os.path.join(directory.name, "tape.db")
        return config.stash[_TAPE]


@pytest.fixture
def calltape_playback(request: pytest.FixtureRequest) -> "Iterator[Callable[..., PlaybackServer]]":
    """`calltape_playback(SESSION).url` serves a recording until the test ends. A miss fails the test.

    A file is looked for beside the test first. `strict=False` allows misses; the rest is as in `calltape.playback`.
    """
    from calltape import Recording, playback

    strict_servers: list[PlaybackServer] = []
    stack = contextlib.ExitStack()

    def serve(session: Any, *, strict: bool = True, **options: Any) -> "PlaybackServer":
        if not isinstance(session, Recording):
            beside_test = request.path.parent / session
            if beside_test.is_file():
                session = beside_test
        options.setdefault("tape", request.config.getoption("calltape_tape"))
        server = stack.enter_context(playback(session, **options))
        if strict:
            strict_servers.append(server)
        return server

    with stack:
        yield serve
    misses = [miss.text for server in strict_servers for miss in server.misses]
    if misses:
        pytest.fail("\n".join(misses), pytrace=False)


@pytest.fixture
def calltape_playback_task(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> "Callable[..., PlaybackReport]":
    """`calltape_playback_task(TASK, COMMAND)` runs an agent against a recorded task. Any verdict but `pass` fails.

    A file is looked for beside the test first, and is played on a temporary tape. `check=False` only returns the
    report; the rest is as in `Workspace.playback_task`.
    """
    from calltape import Workspace

    def play(task: Any, command: Any, *, check: bool = True, **options: Any) -> "PlaybackReport":
        __tracebackhide__ = True
        if isinstance(task, str | os.PathLike) and (request.path.parent / task).is_file():
            task = request.path.parent / task
        tape = request.config.getoption("calltape_tape")
        if not tape and isinstance(task, str | os.PathLike) and os.path.isfile(task):
            tape = tmp_path_factory.mktemp("calltape") / "tape.db"
        report = Workspace(tape, request.config.getoption("calltape_config")).playback_task(task, command, **options)
        if check and report.verdict != "pass":
            pytest.fail("\n".join(report.lines), pytrace=False)
        return report

    return play
