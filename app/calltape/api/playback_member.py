"""A `calltape proxy` that an agent starts under `playback`. It starts no service, and hands its work to the playback.

The playback's own process answers, so that one place knows how far the task has come. This module imports little.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from calltape.api.joining import joined
from calltape.api.listening import ListenOptions
from calltape.api.settings import SettingsSource
from calltape.api.targets import TargetOptions, find_target, listener_path, require_target, targets_by_prefix
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError
from calltape_proxy.runtime import log, running_tasks

VARIABLE = "CALLTAPE_PLAYBACK"  # given to the agent, so that a proxy that cannot find its playback does not go live
_IDENTIFYING = ("command", "url", "api", "page", "service", "name")
_READ_SIZE = 1 << 16


class Member(Struct):
    """A service that the proxy was asked to serve. At a listener it is mounted at `prefix`, and used at `path`."""

    name: str
    protocol: str
    address: str | list[str]
    prefix: str = ""
    path: str = "/mcp"


class Greeting(Struct):
    """The first line that a proxy sends to the playback. Without `listen`, its agent's messages follow."""

    token: str
    members: list[Member]
    listen: ListenOptions | None = None


class Answer(Struct):
    """The playback's answer: the proxy is to serve its services itself, or `served` says where, or it has failed."""

    is_live: bool = False
    served: str | None = None
    error: str | None = None


def refuse_under_playback(command: str) -> None:
    """Raise SetupError if this process belongs to a playback, which the command would take to the real services."""
    task = running_tasks.current()
    if os.environ.get(VARIABLE) or (task and task.playback is not None):
        raise SetupError(f"`calltape {command}` would reach real services, so it cannot run under `calltape playback`.")


def serve_from_playback(source: SettingsSource, options: TargetOptions, listen: ListenOptions | None) -> bool:
    """Under a playback, serve from its recording until the end. Return False if the proxy is to run as usual."""
    source = joined(source)
    playback = source.running_task.playback if source.running_task else None
    if playback is None and os.environ.get(VARIABLE):
        raise SetupError(f"{VARIABLE} is set, but that playback has ended or cannot be seen. No service was started.")
    if playback is None:
        return False
    greeting = Greeting(playback["token"], _members(source, options, on_stdio=listen is None), listen)
    try:
        connection = socket.create_connection(("127.0.0.1", playback["port"]))
    except OSError as error:
        raise SetupError(f"Cannot reach the playback that this proxy runs under: {error.strerror}.") from None
    with connection, connection.makefile("rb", buffering=0) as incoming:
        connection.sendall(msgspec.json.encode(greeting) + b"\n")
        answer = msgspec.json.decode(incoming.readline() or b'{"error": "The playback has ended."}', type=Answer)
        if answer.error:
            raise SetupError(answer.error)
        if answer.is_live:
            return False
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if listen:
            log.say(f"Playing back {answer.served} ")
        else:
            threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
        _copy(connection, sys.stdout.buffer)
    return True


def _members(source: SettingsSource, options: TargetOptions, *, on_stdio: bool) -> list[Member]:
    """Nothing is reached, so no credential, variable or file that the service would need has to exist."""
    named = source.named_config()
    config = Config() if named and not named.exists() else source.load(secrets=False).config
    given: Any = {name: value for name, value in options.items() if name in _IDENTIFYING}
    if variable := options.get("url_env"):
        given["url"] = os.environ.get(variable) or "http://unset.invalid/"
    service = options.get("service")
    if service and service not in config.services:
        return [Member(options.get("name") or service, "mcp", "")]
    target = require_target(given, config) if on_stdio else find_target(given, config)
    return [
        Member(one.name, one.protocol, one.address, prefix, listener_path(prefix, one))
        for prefix, one in targets_by_prefix(config, target).items()
    ]


def _send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(sys.stdin.fileno(), _READ_SIZE):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def _copy(connection: socket.socket, output: BinaryIO) -> None:
    with contextlib.suppress(ConnectionError):
        while data := connection.recv(_READ_SIZE):
            output.write(data)
            output.flush()
