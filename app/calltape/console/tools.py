"""Each tool's calls, errors and latency, and how its definition has changed."""

from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from calltape.console.definitions import Service
from calltape.console.pages import Slice, int_param, render_page, source_of, string_param, tape_of
from calltape.console.traffic import CHOICES
from calltape_proxy.model.jsontext import Json
from calltape_proxy.tape.index import building
from calltape_proxy.tape.index.tallies import Tally

TOOLS_PER_PAGE = 200
CHANGES_PER_PAGE = 20


class ToolRow(NamedTuple):
    """One row of the page."""

    service: Service
    name: str
    description: Json
    tally: Tally


async def tools(request: Request) -> Response:
    """Show a page of the tools, busiest first, and a page of the changes to definitions, newest first."""
    source = source_of(request)
    origin = string_param(request, "origin") or "live"
    first_tool = int_param(request, "from") or 0
    first_change = int_param(request, "changes") or 0
    source.definitions.start()
    index = await source.indexer.refresh()
    listings = await source.definitions.refresh()
    totals = await building.totals(await tape_of(request))
    catalogues, changes = source.definitions.history(origin)

    tallies = {(service, name): Tally() for service, catalogue in catalogues.items() for name in catalogue}
    for key, tally in totals.tools.items():
        if key.origin == origin:
            tallies[Service(key.service, key.identity), key.name] = tally
    rows = [
        ToolRow(service, name, catalogues.get(service, {}).get(name, {}).get("description"), tally)
        for (service, name), tally in tallies.items()
    ]
    rows.sort(key=lambda row: (-row.tally.count(), row.service.name, row.name))
    return await render_page(
        request,
        "tools.html",
        tools=Slice.of(rows, first_tool, TOOLS_PER_PAGE),
        changes=Slice.of(changes, first_change, CHANGES_PER_PAGE),
        most=max((row.tally.count() for row in rows), default=0),
        index=None if totals.is_whole else index._replace(is_current=False),
        listings=listings,
        origin=origin,
        choices=CHOICES,
    )
