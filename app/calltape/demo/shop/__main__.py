"""The demo shop, as an MCP server. On HTTP it is a website too, with GET /state and POST /reset."""

import argparse
import contextlib

from calltape.demo.serving import serve
from calltape.demo.shop.counter import BUILDS
from calltape.demo.shop.server import make_server, state_routes
from calltape_proxy.errors import SetupError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m calltape.demo.shop", description=__doc__)
    parser.add_argument("--port", type=int, help="serve HTTP on this port of 127.0.0.1, or 0 for any (default: stdio)")
    parser.add_argument("--build", default="good", choices=BUILDS, help="a build with one deliberate fault")
    options = parser.parse_args()
    shop = BUILDS[options.build]()
    server = make_server(shop)
    if options.port is None:
        with contextlib.suppress(KeyboardInterrupt):
            server.run()
        return
    from calltape.demo.shop.web import routes

    app = server.streamable_http_app()
    app.routes.extend([*state_routes(shop), *routes(shop)])
    try:
        serve(app, options.port, "/mcp")
    except SetupError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
