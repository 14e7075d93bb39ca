"""Finds and starts Chromium. One process serves all the contexts that an event loop has open at a time."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from calltape_proxy import system
from calltape_proxy.errors import SetupError, missing_extra

if TYPE_CHECKING:
    from playwright.async_api import Browser

SETTING = "CALLTAPE_BROWSER"
_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
)
_FLAGS = (
    "--enable-features=WebMCP",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def find_browser() -> str:
    if given := os.environ.get(SETTING):
        if found := shutil.which(given):
            return found
        raise SetupError(f"{SETTING} is {given}, which is not a program. Set it to the path of Chromium or Chrome.")
    if found := next(filter(None, map(shutil.which, _NAMES)), None):
        return found
    raise SetupError(f"No browser was found. Install Chromium (on Debian: apt install chromium), or set {SETTING}.")


def launch_options() -> dict[str, Any]:
    """For `chromium.launch` in either of Playwright's APIs."""
    return {
        "executable_path": find_browser(),
        "args": list(_FLAGS),
        "chromium_sandbox": not system.is_root(),
        "env": {name: value for name, value in os.environ.items() if not name.startswith("CALLTAPE_")},
    }


@contextlib.asynccontextmanager
async def launch() -> AsyncIterator["Browser"]:
    """A headless Chromium of the caller's own, with WebMCP on."""
    try:
        from playwright.async_api import Error, async_playwright
    except ImportError:
        raise missing_extra("A web page or an MCP App", "browser") from None
    options = launch_options()
    async with async_playwright() as playwright:
        try:
            browser = await playwright.chromium.launch(**options)
        except Error as error:
            raise SetupError(f"The browser {options['executable_path']} did not start: {reason(error)}") from None
        try:
            yield browser
        finally:
            await browser.close()


def reason(error: Exception) -> str:
    """Playwright's message without the name of its method and without its log."""
    line = str(error).partition("\n")[0]
    method, _, rest = line.partition(": ")
    return rest if rest and " " not in method else line
