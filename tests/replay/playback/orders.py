"""A plain API that is never reset: numbered ids, random ones, lists that grow, a sign-in, and odd bodies."""

import contextlib
import json
import random
import secrets
import threading
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
PRODUCTS = [{"id": 1, "name": "Lamp", "price": 40}, {"id": 2, "name": "Desk", "price": 200}]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def respond(self, status, body, *headers, media="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (("Content-Type", media), ("Content-Length", len(data)), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        shop = self.server
        match self.path.partition("?")[0].split("/")[1:]:
            case ["products"]:
                self.respond(200, {"products": random.sample(PRODUCTS, 2)})
            case ["orders"]:
                self.respond(200, {"orders": list(shop.orders.values()), "total": len(shop.orders)})
            case ["orders", number] if number in shop.orders:
                self.respond(200, shop.orders[number])
            case ["receipts", code] if code in shop.receipts:
                self.respond(200, shop.receipts[code].encode(), media="text/plain")
            case ["stats"]:
                self.respond(200, {"orders": len(shop.orders), "now": time.time(), "currency": "USD"})
            case ["logo"]:
                self.respond(200, PICTURE, media="image/png")
            case ["events"]:
                self.respond(200, b'event: tick\nid: 1\ndata: {"n":1}\n\ndata: bye\n\n', media="text/event-stream")
            case _:
                self.respond(404, {"error": f"Nothing is at {self.path}", "request_id": str(uuid.uuid4())})

    def do_POST(self):
        shop, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        if self.path == "/login":
            shop.tokens.add(token := secrets.token_urlsafe(24) + "a1")
            cookies = [("Set-Cookie", f"{name}={secrets.token_hex(12)}; Domain=shop.test; Secure") for name in "ab"]
            return self.respond(200, {"access_token": token}, *cookies)
        if self.headers.get("Authorization", "").removeprefix("Bearer ") not in shop.tokens:
            return self.respond(401, {"error": "Sign in"})
        if self.path == "/orders":
            if (key := self.headers["Idempotency-Key"]) in shop.keys:
                return self.respond(409, {"error": "This key was used"})
            shop.keys.add(key)
            number, price = len(shop.orders) + 1, PRODUCTS[body["product_id"] - 1]["price"] + shop.surcharge
            made = {"id": number, "created": datetime.now(UTC).isoformat(), "total": price * body["quantity"]}
            shop.orders[str(number)] = {**body, **made, "status": "open"}
            return self.respond(201, shop.orders[str(number)], ("Location", f"{shop.url}/orders/{number}"))
        order = shop.orders[str(body["order"])]
        if order["status"] != "open":
            return self.respond(409, {"error": "Paid already"})
        order["status"], code = "paid", uuid.uuid4().hex
        shop.receipts[code] = f"Order {order['id']} is paid: ${order['total']}"
        return self.respond(201, b"", ("Location", f"/receipts/{code}"))


@contextlib.contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as shop:
        shop.orders, shop.receipts, shop.tokens, shop.keys, shop.surcharge = {}, {}, set(), set(), 0
        shop.url = f"http://127.0.0.1:{shop.server_port}"
        threading.Thread(target=shop.serve_forever, args=(0.05,), daemon=True).start()
        yield shop
        shop.shutdown()


def shop_once(http, email):
    """What an agent does, with an HTTP client that has the API's address. Gives the responses by name."""
    got = {"login": http.post("/login", json={"user": "sam"})}
    signed = {"Authorization": f"Bearer {got['login'].json()['access_token']}"}
    got["before"] = http.get("/orders")
    desk = next(one["id"] for one in http.get("/products?in_stock=1").json()["products"] if one["name"] == "Desk")
    wanted = {"product_id": desk, "quantity": 1, "email": email, "note": "no: ${HOME} #1"}
    got["order"] = http.post("/orders", json=wanted, headers={**signed, "Idempotency-Key": str(uuid.uuid4())})
    number = got["order"].json()["id"]
    got["paid"] = http.post("/payments", json={"order": number}, headers=signed)
    got["receipt"] = http.get(got["paid"].headers["location"])
    got["again"] = http.get(f"/orders/{number}")
    return got | {
        path: http.get(f"/{path}", headers=signed) for path in ("orders", "stats", "logo", "events", "orders/99999")
    }
