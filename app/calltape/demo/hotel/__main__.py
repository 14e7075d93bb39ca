"""The demo hotel, as an MCP server. On HTTP, GET /state shows what it did and POST /reset empties it."""

import argparse
import contextlib
import os
import sqlite3

from calltape.demo.hotel.builds import BUILDS
from calltape.demo.hotel.server import make_server, state_routes
from calltape.demo.hotel.store import Store
from calltape.demo.serving import serve
from calltape_proxy.errors import SetupError


def main() -> None:
    accounts = "The account is alice, unless HOTEL_ACCOUNT=bob is set or a request has 'Bearer demo-token-bob'."
    parser = argparse.ArgumentParser(prog="python -m calltape.demo.hotel", description=__doc__, epilog=accounts)
    parser.add_argument("--port", type=int, help="serve HTTP on this port of 127.0.0.1, or 0 for any (default: stdio)")
    parser.add_argument("--db", default=":memory:", metavar="FILE", help="keep the bookings in this SQLite file")
    parser.add_argument("--build", default="good", choices=BUILDS, help="a build with one deliberate fault")
    options = parser.parse_args()
    account = os.environ.get("HOTEL_ACCOUNT") or "alice"
    if account not in ("alice", "bob"):
        parser.exit(2, "HOTEL_ACCOUNT must be alice or bob.\n")
    try:
        hotel = BUILDS[options.build](Store(options.db))
    except sqlite3.Error as error:
        parser.exit(2, f"Cannot keep bookings in {options.db}: {error}. Give another --db.\n")
    server = make_server(hotel, account)
    if options.port is None:
        with contextlib.suppress(KeyboardInterrupt):
            server.run()
        return
    app = server.streamable_http_app()
    app.routes.extend(state_routes(hotel))
    try:
        serve(app, options.port, "/mcp")
    except SetupError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
