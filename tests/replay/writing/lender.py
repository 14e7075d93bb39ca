"""A lending API whose ids are short runs of letters that look like words, and whose state is never reset."""

import itertools
import json
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_WORDS = ("".join(letters) for letters in itertools.product("bdlmnrst", "aeio", "bdlmnrst", "aeio", "lnr"))


class Lender(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.build, self.days = f"http://127.0.0.1:{self.server_port}", "good", 14
        self.state = {"holds": {}, "loans": [], "ledger": []}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, path, body):
        holds, loans, ledger = self.state.values()
        if path == "/state":
            return self.state
        if path == "/loans" and body is None:
            return {"loans": [{"email": loan["email"]} for loan in loans]}
        if path == "/holds":
            holds[ticket := next(_WORDS)] = body
            return {"message": f"Put aside. Quote {ticket} at the desk."}
        if path.startswith("/holds/"):
            shelf, code = 100 + len(ledger), next(_WORDS).upper()
            holds[path.split("/")[2]] |= {"shelves": [shelf], "code": code, "note": f"On shelf {shelf}."}
            return {"message": f"On shelf {shelf}, door code {code}."}
        self.days += 1  # as if each run came a day later
        loan = {
            "loan_no": len(loans) + 1,
            "book": holds[body["voucher"]]["book"],
            "shelf": body["shelf"],
            "email": body["email"],
            "pin": next(_WORDS),
            "due": str(date.today() + timedelta(self.days)),
            "status": "out",
        }
        loans.append(loan | {"status": "due" if self.build == "status" else "out"})
        ledger.append({"line": len(ledger) + 1, "till": next(_WORDS), "cents": 301 if self.build == "price" else 300})
        return loan | ({"clerk": "mia@corp-mail.com"} if self.build == "leak" else {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = json.dumps(self.server.answer(self.path, json.loads(body or "null"))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *_):
        pass
