"""express-pouchdb: CouchDB's API, here for expense claims. Ids are random, and each write needs the last revision."""

import json

import requests

from tests.bench.regression.service import Build, Fault, Patch, Service
from tests.support import packages

DOCUMENTS = "express-pouchdb/lib/routes/documents.js"
ALL_DOCS = "express-pouchdb/lib/routes/all-docs.js"

SERVER = """
const [folder, port] = process.argv.slice(2);
const PouchDB = require('pouchdb').defaults({prefix: folder + '/'});
const app = require('express-pouchdb')(PouchDB, {mode: 'minimumForPouchDB'});
new PouchDB('claims').info().then(() => app.listen(Number(port), '127.0.0.1'));
"""


def stores_a_negative_amount(client):
    made = client.call("POST", "/claims", json={"amount": -84.6}, status=201).json()
    path = f"/claims/{made['id']}"
    stored = client.call("GET", path).json()
    client.call("PUT", path, json=stored | {"amount": -12}, status=201)
    return (stored["amount"], client.call("GET", path).json()["amount"]) == (-84.6, -12)


class ExpressPouchDb(Service):
    name = "express-pouchdb"
    version = "4.2.0"
    held_out = True
    port = 5984
    copied = ("express-pouchdb",)
    volatile = r'[0-9a-fA-F-]{36}|[0-9a-fA-F]{32}|(?<="instance_start_time": ")\d+'

    bad = [
        Build(
            "conflict-ignored",
            "A write with an outdated revision is accepted",
            [
                Patch(
                    DOCUMENTS,
                    "req.db.put(req.body, opts).then(",
                    "req.db.get(req.body._id).then(d => req.db.put({...req.body, _rev: d._rev}, opts)).then(",
                )
            ],
            loses="status 409",
        ),
        Build(
            "amount-truncated",
            "A new claim's amount loses its cents",
            [
                Patch(
                    DOCUMENTS,
                    "req.body._id = req.body._id || uuids(1)[0];",
                    "req.body._id = req.body._id || uuids(1)[0]; req.body.amount = Math.trunc(req.body.amount);",
                )
            ],
            gains='"amount": 84,',
        ),
        Build(
            "stale-revision-returned",
            "An update answers with the revision that it replaced",
            [
                Patch(
                    DOCUMENTS,
                    "utils.setLocation(res, req.params.db + '/' + response.id);\n"
                    "    utils.sendJSON(res, 201, response);",
                    "utils.setLocation(res, req.params.db + '/' + response.id);\n"
                    "    utils.sendJSON(res, 201, {...response, rev: req.body._rev});",
                )
            ],
            loses='"ok": true, "id": "~", "rev": "2-~"}\n## 5',
        ),
        Build(
            "location-lacks-database",
            "A create's Location header leaves out the database",
            [
                Patch(
                    DOCUMENTS,
                    "      utils.setLocation(res, req.params.db + '/' + response.id);",
                    "      utils.setLocation(res, response.id);",
                )
            ],
            gains=r"location: http://[\d.:]+/~",
        ),
        Build(
            "count-includes-deleted",
            "The database's count of documents includes the deleted ones",
            [
                Patch(
                    "express-pouchdb/lib/routes/db.js",
                    "// TODO: data_size?",
                    "return req.db.changes().then(c => "
                    "utils.sendJSON(res, 200, {...info, doc_count: c.results.length}));",
                )
            ],
            gains='"doc_count": 2',
        ),
    ]
    harmless = [
        Build(
            "new-field",
            "A listing gains a `truncated` field",
            [
                Patch(
                    ALL_DOCS,
                    "utils.sendCallback(res, 400)",
                    "(err, page) => utils.sendCallback(res, 400)(err, {...page, truncated: false})",
                )
            ],
            gains='"truncated": false',
        ),
        Build(
            "reworded-error",
            "The reason for a conflict is reworded",
            [
                Patch(
                    "express-pouchdb/lib/utils.js",
                    "reason: err.message\n",
                    "reason: err.message.replace('Document update conflict', 'The document was changed meanwhile')\n",
                )
            ],
            gains="changed meanwhile",
        ),
    ]
    faults = [
        Fault(
            "It stores a negative amount, by POST and by PUT",
            ["bad-argument post_claims", "bad-argument post_claims-2", "bad-argument put_claims"],
            stores_a_negative_amount,
        )
    ]

    def install(self):
        return packages.npm(f"express-pouchdb@{self.version}", "pouchdb@9.0.0")

    def files(self, place):
        return {"serve.js": SERVER}

    def server(self, place):
        return [packages.node(), place.program / "serve.js", place.data, self.port]

    def state(self, place):
        return f"http://127.0.0.1:{self.port}/claims/_all_docs?include_docs=true"

    def stored(self, place):
        return json.dumps([row["doc"] for row in requests.get(self.state(place), timeout=60).json()["rows"]])

    def journey(self, client, place):
        client.session.headers["Accept"] = "application/json"
        claim = {"purpose": "Train to the fair", "amount": 84.6, "status": "submitted"}
        made = client.call("POST", "/claims", json=claim, status=201).json()
        mistake = client.call("POST", "/claims", json=claim | {"purpose": "Lunch", "amount": 12}, status=201).json()
        path = f"/claims/{made['id']}"
        stored = client.call("GET", path).json()
        client.call("PUT", path, json=stored | {"status": "approved"}, status=201)
        client.call("PUT", path, json=stored | {"status": "refused"}, status=409)
        client.call("DELETE", f"/claims/{mistake['id']}?rev={mistake['rev']}")
        client.call("GET", f"/claims/{mistake['id']}", status=404)
        client.call("POST", "/claims/_all_docs?include_docs=true", json={"keys": [made["id"]]})
        client.call("GET", "/claims")


SERVICE = ExpressPouchDb()
