"""A service that a command is aimed at, by name."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, Self
from urllib.parse import urlsplit

from msgspec.structs import replace

from calltape_proxy.config import Config, ServiceConfig
from calltape_proxy.errors import SetupError

_LAUNCHERS = re.compile(r"(npx|uvx|bunx|pipx|uv|node|deno|bun|python[\d.]*|env|docker|run|tool|exec|sh|bash|cmd)")


@dataclass(frozen=True, repr=False)
class Target:
    name: str
    settings: ServiceConfig

    @classmethod
    def configured(cls, config: Config, name: str) -> Self:
        if name not in config.services:
            known = f"It has: {', '.join(config.services)}." if config.services else "It names none; check --config."
            raise SetupError(f"The configuration has no service '{name}'. {known}")
        return cls(name, config.services[name])

    @property
    def url(self) -> str | None:
        return self.settings.url or self.settings.api or self.settings.page

    @property
    def address(self) -> str | list[str]:
        """Not yet redacted."""
        return self.url or self.settings.command

    @property
    def protocol(self) -> Literal["mcp", "api"]:
        return "api" if self.settings.api else "mcp"

    def as_account(self, name: str | None) -> Self:
        if name is None:
            return self
        settings = self.settings
        if name not in settings.accounts:
            known = ", ".join(settings.accounts) or "none"
            raise SetupError(f"The service '{self.name}' has no account '{name}'. Its accounts: {known}.")
        account = settings.accounts[name]
        headers = {key.lower(): value for key, value in (*settings.headers.items(), *account.headers.items())}
        return type(self)(self.name, replace(settings, headers=headers, env={**settings.env, **account.env}))


def default_name(settings: ServiceConfig) -> str:
    """The host of an address, or the program of a command: `npx -y @scope/server-x ./notes` is `server-x`."""
    if url := settings.url or settings.api or settings.page:
        return urlsplit(url).hostname or "service"
    after_option = False
    for word in settings.command:
        name = re.sub(r"(?<=.)@.*|\.(py|m?js|ts|exe|cmd|sh)$", "", PurePath(word).name)
        after_option = after_option and not word.endswith((".py", ".js", ".mjs", ".ts"))
        # An option's value may be a secret, and a name is shown everywhere.
        if re.fullmatch(r"\w[\w.-]*", name) and not _LAUNCHERS.fullmatch(name) and not after_option:
            return name
        after_option = word.startswith("-") and word not in ("-y", "--yes", "-m", "-u", "-q", "-i", "--rm")
    return "service"
