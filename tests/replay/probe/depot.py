"""An HTTP API that is sound unless it is given a fault. It logs every write, counts versions and stores declines."""

import copy
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USERS = {"Bearer token-of-ann-1234": "ann", "Bearer token-of-ben-5678": "ben"}


class Depot(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = None
        self.writes = 0
        self.hides_state_after = None  # a status: /state fails while it is that of the last call
        self.last_status = 200
        self.lock = threading.Lock()
        self.data = {"stock": {"pen": 50_000}, "orders": {}, "payments": [], "audit_log": [], "idempotency_keys": {}}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, method, path, user, key, body):
        data, fault = self.data, self.fault
        if method != "GET":
            data["audit_log"].append({"method": method, "path": path})
            self.writes += 1
        if user is None and not (fault == "no-credential" and method == "PUT"):
            return 401, {"error": "Sign in."}
        if path == "/teams/red/orders":
            is_member = user == "ann" or fault == "open-team"
            return self.order(user, body) if is_member else (401, {"error": "Sign in."})
        if path == "/orders":
            return self.order(user, body) if method == "POST" else (200, self.list_orders(user))
        _, _, id_, *action = path.split("/")
        order = data["orders"].get(id_)
        if order is None and fault == "skipped-step" and method == "PUT":
            return 200, {"id": id_, "note": body["note"]}
        if order is None and fault == "hollow-row" and action == ["cancel"]:
            return 200, {"id": id_, "status": "cancelled", "owner": ""}
        if order is None and fault == "unhandled":
            return 500, {}
        if order is None and fault == "refuses-with-200":
            return 200, {"status": "order_not_found"}
        if order and fault == "foreign-payment" and action == ["pay"] and order["owner"] != user:
            data["payments"].append({"order": id_, "amount": body["amount"], "status": "taken"})
            return 201, {"paid": body["amount"]}
        is_open_to_all = user is None or (fault == "other-account" and action == ["cancel"])
        if order is None or (order["owner"] != user and not is_open_to_all):
            return 404, {"error": "No such order."}
        if method == "GET":
            return 200, order | {"payments": [row for row in data["payments"] if row["order"] == id_]}
        if not action:  # a soft delete, or a PUT that may undo it
            order.update(body if method == "PUT" else {"listed": False})
            return 200, {}
        if action == ["pay"] and key in data["idempotency_keys"] and fault != "retry":
            return 201, data["idempotency_keys"][key]
        if order["status"] == "cancelled" and not (fault == "after-delete" and action == ["pay"]):
            return 409, {"error": "It is cancelled."}
        order["version"] += 1
        if action == ["pay"]:
            return self.pay(order, key, body["amount"])
        if action == ["cancel"]:
            order["status"] = "cancelled"
            data["stock"]["pen"] += order["quantity"]
            return 200, {"id": id_, "status": "cancelled", "owner": order["owner"]}
        order["note"] = body["note"]
        return 200, {"id": id_, "note": body["note"]}

    def list_orders(self, user):
        return {
            "open": sum(row["owner"] == user and row["status"] != "cancelled" for row in self.data["orders"].values())
        }

    def order(self, user, body):
        quantity, stock = body["quantity"], self.data["stock"]
        if quantity < 1 and self.fault != "bad-argument":
            return (500 if self.fault == "crash" else 422), {"error": "Order at least one."}
        if quantity > stock["pen"]:
            stock["pen"] -= self.fault == "failed-write"
            return 409, {"error": "Out of stock."}
        stock["pen"] -= quantity
        id_ = f"o{len(self.data['orders']) + 100}"
        self.data["orders"][id_] = {"id": id_, "owner": user, "quantity": quantity, "status": "open", "version": 1}
        return 201, {"id": id_}

    def pay(self, order, key, amount):
        if amount <= 0:
            return 422, {"error": "Pay something."}
        if self.fault == "race":
            self.lock.release()
            time.sleep(0.15)
            self.lock.acquire()
        status = "declined" if amount > 1000 else "taken"
        self.data["payments"].append({"order": order["id"], "amount": amount, "status": status})
        if status == "declined":
            if self.fault == "paid-though-declined":
                order["status"] = "paid"
            return 402, {"error": "Declined."}
        order["status"] = "paid"
        self.data["idempotency_keys"][key] = {"paid": amount}
        return 201, {"paid": amount}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle_any(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        user, key = USERS.get(self.headers.get("authorization")), self.headers.get("idempotency-key")
        with self.server.lock:
            if self.path == "/state" and self.server.last_status == self.server.hides_state_after:
                status, reply = 503, {}
            elif self.path == "/state":
                status, reply = 200, self.server.data
            elif self.path.startswith("/state/"):
                table = self.path.removeprefix("/state/")
                status, reply = 200, {table: self.server.data.get(table, [])}
            else:
                status, reply = self.server.answer(self.command, self.path, user, key, body)
                self.server.last_status = status
            raw = json.dumps(copy.deepcopy(reply)).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass
