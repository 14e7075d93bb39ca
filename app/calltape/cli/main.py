"""Finds the command among the arguments, imports it alone, and turns failures into one line and a status."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Coroutine
from typing import NoReturn

from calltape.cli.commands import COMMANDS, EXIT_STATUS, GROUPS, INTERRUPTED
from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.runtime import log

_FLAGS = ("--json", "--help", "-h")  # options that take no value, and may come before the command


class Parser(argparse.ArgumentParser):
    """A parser that raises SetupError, and never repeats an argument that could be a secret."""

    def error(self, message: str) -> NoReturn:
        """Raise SetupError in place of printing the usage and exiting."""
        raise SetupError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_command(self, words: list[str]) -> argparse.Namespace:
        """Parse options and positional arguments in any order, and return them."""
        args, unknown = self.parse_known_intermixed_args(words)
        if unknown:  # only the first word is named: the rest may be a service's command, with its secrets
            word = unknown[0].partition(" ")[0].partition("=")[0]
            hint = "; a service's command goes after --" if word and "-" not in word else ""
            self.error(f"'{word}' is not an argument of this command{hint}")
        return args


def _help_formatter(prog: str) -> argparse.HelpFormatter:
    """argparse makes one for each argument, and would import `shutil` and three compressors to find the width."""
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    with contextlib.suppress(OSError):
        width = width or os.get_terminal_size().columns
    return argparse.RawDescriptionHelpFormatter(prog, width=(width or 80) - 2)


def parser_for(name: str) -> Parser:
    """Import a command's module, and return its parser."""
    module_name, summary = COMMANDS[name]
    module = importlib.import_module(f"calltape.cli.{module_name}")
    parser = Parser(
        prog=f"calltape {name}",
        description=summary + ".",
        epilog="example:\n" + "".join(f"  {line}\n" for line in module.EXAMPLE.splitlines()),
        formatter_class=_help_formatter,
        allow_abbrev=False,
    )
    module.arguments(parser)
    parser.add_argument(
        "--tape", metavar="PATH|URL", help="the tape; else CALLTAPE_TAPE, the configuration's, or the user's"
    )
    parser.add_argument("--config", metavar="FILE", help="the configuration; else CALLTAPE_CONFIG, or the user's")
    parser.set_defaults(handler=module.run)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Return the parsed arguments, with the function that runs them as `handler` and the settings as `source`."""
    words = list(argv)
    service_command = []
    if "--" in argv:
        separator = argv.index("--")
        words, service_command = argv[:separator], argv[separator + 1 :]
    position = _command_position(words)
    name = None if position is None else words[position]
    if position is None or name not in COMMANDS:
        return argparse.Namespace(handler=lambda _: _without_command(name, words))
    from calltape.api.settings import SettingsSource

    parser = parser_for(words.pop(position))
    args = parser.parse_command(words)
    if service_command and not (hasattr(args, "url") or hasattr(args, "takes_command")):
        parser.error("this command takes no service command after --")
    args.command = service_command
    args.source = SettingsSource(args.tape, args.config)
    return args


def execute(argv: list[str]) -> int:
    """Run a command line in this process, and return its exit status. Errors are raised."""
    args = parse(argv)
    status = args.handler(args)
    if isinstance(status, Coroutine):
        from calltape_proxy.runtime import system

        status = system.run(status)
    return int(status)


def main() -> NoReturn:
    """Run the process's command line and exit, reporting any error in one line."""
    # Imports and batches make many objects and few cycles, so the collector's default pace is mostly waste.
    gc.set_threshold(50_000, 20, 100)
    # SQLite's thread needs the interpreter several times in each statement, and waits this long each time under load.
    sys.setswitchinterval(0.0005)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except (SetupError, ServiceError) as error:
        log.say(str(error))
        status = 2
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:  # as in `calltape tail | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except OSError as error:
        log.say(f"{error.filename or 'The system refused'}: {error.strerror or type(error).__name__}.")
        status = 2
    log.flush()
    gc.freeze()  # spares the interpreter a last walk over everything
    sys.exit(status)


def _command_position(words: list[str]) -> int | None:
    """Return the index of the first word that is neither an option nor an option's value."""
    is_value = False
    for index, word in enumerate(words):
        if not word.startswith("-") and not is_value:
            return index
        is_value = word.startswith("-") and "=" not in word and word not in _FLAGS
    return None


def _without_command(name: str | None, words: list[str]) -> int:
    if name not in (None, "help"):
        import difflib

        likely = difflib.get_close_matches(name or "", COMMANDS, 1)
        hint = f"Did you mean '{likely[0]}'?" if likely else "See `calltape --help`."
        raise SetupError(f"There is no command '{name}'. {hint}")
    if "--version" in words or "-V" in words:
        from importlib.metadata import version

        print("calltape", version("calltape"))
        return 0
    if words and words[-1] in COMMANDS:
        parser_for(words[-1]).print_help()
        return 0
    asked = name == "help" or "--help" in words or "-h" in words
    print(
        "usage: calltape COMMAND [OPTIONS]\n\nRecords, guards and replays the traffic of an agent's tools.\n\n"
        f"{_listing()}\nStart with `calltape demo`. Each command has --help.\n{EXIT_STATUS}",
        file=sys.stdout if asked else sys.stderr,
    )
    return 0 if asked else 2


def _listing() -> str:
    """Return every command with its summary, under the heading of its job."""
    sections = []
    for title, commands in GROUPS.items():
        lines = [f"  {name:<11} {summary}\n" for name, (_, summary) in commands.items()]
        sections.append(f"{title}:\n" + "".join(lines))
    return "\n".join(sections)
