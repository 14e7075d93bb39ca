"""The shop's other fronts: a plain website at /, a WebMCP page at /webmcp, and an OpenAPI service under /api."""

from starlette.routing import Route

from calltape.demo.shop.counter import Shop
from calltape.demo.shop.web.api import api_routes
from calltape.demo.shop.web.site import site_routes


def routes(shop: Shop) -> list[Route]:
    return [*site_routes(shop), *api_routes(shop)]
