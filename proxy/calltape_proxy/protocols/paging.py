"""Follows `tools/list` from page to page."""

from collections.abc import Awaitable, Callable
from typing import Any

from calltape_proxy.model.errors import ServiceError

MAX_PAGES = 1000


async def all_tools(ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> list[Any]:
    """Return every item listed, well-formed or not. `ask` takes a request's params, and returns its result."""
    pages: list[list[Any]] = []
    asked: list[dict[str, Any]] = [{}]
    while True:
        if len(pages) == MAX_PAGES:
            raise ServiceError(f"The service's list of tools did not end within {MAX_PAGES:,} pages.")
        result = await ask(asked[-1])
        listed = result.get("tools")
        # An empty cursor is a cursor like any other. But some older servers end with one, and then start over.
        if asked[-1] == {"cursor": ""} and listed and listed == pages[0]:
            break
        pages.append(listed if isinstance(listed, list) else [])
        cursor = result.get("nextCursor")
        if cursor is None or {"cursor": cursor} in asked:
            break
        asked.append({"cursor": cursor})
    return [tool for page in pages for tool in page]
