"""The clients that `wrap` knows: where each keeps its servers, and how it spells a remote one."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from calltape_proxy.errors import SetupError
from calltape_proxy.files.scalars import suggestion
from calltape_proxy.wire.jsontext import Json


@dataclass(frozen=True)
class Client:
    name: str
    places: tuple[str, ...]
    url_key: str = "url"
    headers_key: str = "headers"
    timeout: float | None = None  # seconds that it waits for a tool, where that is known
    timeout_key: tuple[str, float] | None = None  # an entry's own setting for that, and its unit in seconds

    def files(self) -> list[Path]:
        """Where its files would be, for this folder and this user."""
        folders = {
            "claude": os.environ.get("CLAUDE_CONFIG_DIR") or "~",
            "codex": os.environ.get("CODEX_HOME") or "~/.codex",
            "apps": os.environ.get("APPDATA") or os.environ.get("XDG_CONFIG_HOME") or "~/.config",
        }
        paths = [Path(place.format(**folders)).expanduser().absolute() for place in self.places]
        return list({os.path.realpath(path): path for path in paths}.values())


def _app_file(name: str) -> tuple[str, ...]:
    return f"~/Library/Application Support/{name}", f"{{apps}}/{name}", f"~/.config/{name}"


CLIENTS = {
    client.name: client
    for client in (
        Client("claude-code", (".mcp.json", "{claude}/.claude.json")),
        Client("claude-desktop", _app_file("Claude/claude_desktop_config.json"), timeout=60),
        Client("cursor", (".cursor/mcp.json", "~/.cursor/mcp.json")),
        Client("vscode", (".vscode/mcp.json", *_app_file("Code/User/mcp.json"))),
        Client(
            "codex",
            (".codex/config.toml", "{codex}/config.toml"),
            headers_key="http_headers",
            timeout=300,
            timeout_key=("tool_timeout_sec", 1),
        ),
        Client(
            "gemini",
            (".gemini/settings.json", "~/.gemini/settings.json"),
            url_key="httpUrl",
            timeout=600,
            timeout_key=("timeout", 0.001),
        ),
        Client("windsurf", ("~/.codeium/windsurf/mcp_config.json",), url_key="serverUrl"),
    )
}


def find_client(name: str) -> Client:
    plain = re.sub(r"[\W_]|cli$", "", name.lower())
    if client := next((one for one in CLIENTS.values() if one.name.replace("-", "") == plain), None):
        return client
    listed = f"Use one of {', '.join(CLIENTS)}, or --file FILE."
    raise SetupError(" ".join(filter(None, (f"There is no client '{name}'.", suggestion(name, CLIENTS), listed))))


def recognise(path: Path, data: dict[str, Json], entries: list[dict[str, Json]]) -> Client:
    """Whose file this is: by what it holds, else by its name, else Claude Code's, whose format most others share."""
    keys = {key for entry in entries for key in entry}
    signs = {
        "codex": "mcp_servers" in data,
        "vscode": "mcpServers" not in data and ("servers" in data or "mcp" in data),
        "gemini": "httpUrl" in keys or path.parent.name == ".gemini",
        "windsurf": "serverUrl" in keys or path.name == "mcp_config.json",
        "claude-desktop": path.name == "claude_desktop_config.json",
        "cursor": path.parent.name == ".cursor",
    }
    return CLIENTS[next((name for name, found in signs.items() if found), "claude-code")]
