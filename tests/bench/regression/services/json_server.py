"""json-server: a REST API over one JSON file, here a shop's orders and payments."""

import json

from tests.bench.regression.service import Build, Fault, Patch, Service
from tests.support import packages

ROUTES = "json-server/lib/server/router/plural.js"
ROUTER = "json-server/lib/server/router/index.js"
INSERT = "resource = db.get(name).insert(req.body).value();"

SEED = {
    "products": [
        {"id": 1, "title": "Desk lamp", "price": 39.5, "stock": 12},
        {"id": 2, "title": "Notebook", "price": 4.25, "stock": 140},
        {"id": 3, "title": "Fountain pen", "price": 62, "stock": 7},
        {"id": 4, "title": "Stapler", "price": 11.9, "stock": 33},
    ],
    "orders": [{"id": 1, "productId": 2, "quantity": 4, "total": 17, "status": "paid"}],
    "payments": [{"id": 1, "orderId": 1, "kind": "charge", "amount": 17}],
    "reminders": [{"id": 1, "orderId": 1, "text": "Ask for a review"}],
}


def stores(collection, row):
    """Return a direct check that a new row is stored as it was sent."""

    def shows(client):
        made = client.call("POST", f"/{collection}", json=row, status=201).json()
        return made == row | {"id": made.get("id")} and made in client.call("GET", f"/{collection}").json()

    return shows


class JsonServer(Service):
    name = "json-server"
    version = "0.17.4"
    port = 3000
    copied = ("json-server",)

    bad = [
        Build(
            "repeated-payment",
            "An order's embedded payments repeat the first row",
            [Patch(ROUTES, ".filter(query).value();", ".filter(query).thru(r => r.concat(r.slice(0, 1))).value();")],
            gains=r'"payments": \[[^\]]*"refund"[^\]]*"charge"',
        ),
        Build(
            "refund-sign",
            "Embedded rows lose the sign of their amount, so the refund row reads as a charge",
            [
                Patch(
                    ROUTES,
                    ".filter(query).value();",
                    ".filter(query).map(r => ({...r, amount: Math.abs(r.amount)})).value();",
                )
            ],
            gains=r'"refund", "amount": 20',
        ),
        Build(
            "sorted-backwards",
            "`_order` is ignored, so the cheapest products come first",
            [Patch(ROUTES, "chain.orderBy(_sortSet, _orderSet)", "chain.orderBy(_sortSet)")],
            gains=r'\n\[\{"id": 2, "title": "Notebook"',
        ),
        Build(
            "lost-total-count",
            "A page no longer has the X-Total-Count header",
            [Patch(ROUTES, "res.setHeader('X-Total-Count', chain.size());", "")],
            loses="x-total-count: 4",
        ),
        Build(
            "delete-does-nothing",
            "DELETE answers 200 and keeps the row",
            [Patch(ROUTES, "db.get(name).removeById(req.params.id)", "db.get(name).getById(req.params.id)")],
            gains="Chase the payment(?s:.*)## stored(?s:.*)Chase the payment",
            silent=True,
        ),
        Build(
            "patch-hits-neighbour",
            "PATCH also changes the collection's first row",
            [
                Patch(
                    ROUTES,
                    "let chain = db.get(name);\n      chain = req.method",
                    "let chain = db.get(name);\n      chain.first().assign(req.body).value();\n"
                    "      chain = req.method",
                )
            ],
            gains='"total": 17, "status": "part-refunded"',
            silent=True,
        ),
        Build(
            "created-is-200",
            "A create answers 200 in place of 201",
            [Patch(ROUTES, "res.status(201);", "res.status(200);")],
            loses="status 201",
        ),
    ]
    harmless = [
        Build(
            "new-field",
            "A single resource gains a `kind_of` field",
            [Patch(ROUTES, "res.locals.data = clone;", "res.locals.data = {...clone, kind_of: name};")],
            gains='"kind_of": "orders"',
        ),
        Build(
            "compact-json",
            "Replies are no longer indented",
            [
                Patch(
                    ROUTER, "res.jsonp(res.locals.data);", "req.app.set('json spaces', 0); res.jsonp(res.locals.data);"
                )
            ],
        ),
    ]
    faults = [
        Fault("It stores a negative total", ["bad-argument post_orders"], stores("orders", {"total": -79})),
        Fault(
            "It stores an order for a missing product",
            ["skipped-step post_orders"],
            stores("orders", {"productId": 999}),
        ),
        Fault(
            "It stores a payment for a missing order",
            ["skipped-step post_payments", "skipped-step post_payments-2"],
            stores("payments", {"orderId": 999}),
        ),
        Fault("Likewise a reminder", ["skipped-step post_reminders"], stores("reminders", {"orderId": 999})),
    ]

    def install(self):
        return packages.npm(f"json-server@{self.version}")

    def seed(self, place):
        (place.data / "db.json").write_text(json.dumps(SEED))

    def server(self, place):
        script = place.program / "json-server/lib/cli/bin.js"
        return [packages.node(), script, "--host", "127.0.0.1", "--port", self.port, place.data / "db.json"]

    def state(self, place):
        return f"http://127.0.0.1:{self.port}/db"

    def stored(self, place):
        return json.dumps(json.loads((place.data / "db.json").read_text()))

    def journey(self, client, place):
        client.call("GET", "/products?_sort=price&_order=desc&_page=1&_limit=3")
        order = {"productId": 1, "quantity": 2, "total": 79, "status": "open"}
        order_id = client.call("POST", "/orders", json=order, status=201).json()["id"]
        reminder = client.call(
            "POST", "/reminders", json={"orderId": order_id, "text": "Chase the payment"}, status=201
        )
        client.call("POST", "/payments", json={"orderId": order_id, "kind": "charge", "amount": 79}, status=201)
        client.call("DELETE", f"/reminders/{reminder.json()['id']}")
        client.call("POST", "/payments", json={"orderId": order_id, "kind": "refund", "amount": -20}, status=201)
        client.call("PATCH", f"/orders/{order_id}", json={"status": "part-refunded"})
        client.call("GET", f"/orders/{order_id}?_embed=payments&_expand=product")
        client.call("GET", "/payments?kind=refund")
        client.call("GET", "/products/99", status=404)


SERVICE = JsonServer()
