"""A small plain API for scenarios to run against, on a thread. `flaws` makes it a bad build."""

import json
import secrets
import threading
import time
import uuid
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Depot:
    def __init__(self):
        self.flaws = set()
        self.requests = []
        self.asked = 0
        self.reset()
        handler = type("Handler", (_Handler,), {"depot": self})
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.orders, self.jobs, self.items = [], {}, [{"sku": "pen", "stock": 500}, {"sku": "ink", "stock": 9}]

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def state(self):
        self.asked += 1
        return {
            "orders": self.orders,
            "order_count": len(self.orders),
            "items": self.items,
            "jobs": {id_: {"status": self._job(id_)} for id_ in self.jobs},
            "asked": self.asked,
            "now": _now(),
        }

    def answer(self, method, path, body, headers):
        if path == "/state":
            return (500, {}) if "blind" in self.flaws else (200, self.state())
        self.requests.append((method, path, body, headers))
        match method, path.split("/")[1:]:
            case "POST", ["reset"]:
                self.reset()
                return 200, {}
            case "GET", ["items"]:
                self.items[1]["stock"] -= "hidden-write" in self.flaws
                return 200, {"items": self.items[::-1] if "reversed" in self.flaws else self.items}
            case "POST", ["orders"]:
                return 201, self._order(body, headers)
            case "GET", ["orders", id_]:
                found = [row for row in self.orders if row["id"] == id_ and row["owner"] == headers.get("X-Owner")]
                return (200, found[0]) if found else (404, {"error": "No such order."})
            case "POST", ["jobs"]:
                self.jobs[id_ := str(uuid.uuid4())] = time.monotonic() + 0.3
                return 202, {"note": f"Job {id_} is queued."}
            case "GET", ["jobs", id_]:
                return 200, {"status": self._job(id_)}
            case "POST", ["login"]:
                return 200, {"access_token": "tok_" + secrets.token_hex(16), "pin": "912", "password": "q7"}
            case "GET", ["slow"]:
                time.sleep(2)
        return 404, {"error": "No such route."}

    def _job(self, id_):
        return "done" if time.monotonic() > self.jobs[id_] and "stuck" not in self.flaws else "queued"

    def _order(self, body, headers):
        for _ in range(2 if "double" in self.flaws else 1):
            order = {
                "id": "ord_" + secrets.token_hex(4),
                "orderNumber": len(self.orders) + 1,
                "owner": headers.get("X-Owner"),
                "status": "open",
                "stock_after": self.items[0]["stock"] - 1,
                "price": 5.5 if "price" in self.flaws else 4.5,
                "created_at": _now(),
                **body,
            }
            self.orders.append(order | ({"status": "lost"} if "status" in self.flaws else {}))
        self.items[0]["stock"] -= 1
        if "extra" in self.flaws:
            # With a letter, since one sample of digits alone looks like a fixed code.
            self.items.append({"sku": "a" + secrets.token_hex(4), "stock": 0})
        order = {key: value for key, value in order.items() if key != "status" or "dropped" not in self.flaws}
        return order | ({"clerk": "clerk@example.net"} if "leaky" in self.flaws else {})


def _now():
    return datetime.now(UTC).isoformat()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        status, data = self.depot.answer(self.command, urlsplit(self.path).path, body, self.headers)
        raw = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(raw)))
        if status == 201:
            self.send_header("Location", f"/orders/{data['id']}")
        self.end_headers()
        self.wfile.write(raw)

    do_POST = do_GET

    def log_message(self, *_):
        pass
