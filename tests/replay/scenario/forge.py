"""A small API of repositories with unique names, on a thread. `flaws` makes it another build."""

import json
import secrets
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Forge:
    def __init__(self):
        self.flaws = set()
        self.requests = []
        self.reset()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"forge": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self):
        self.repos = [{"id": 1, "name": "docs", "title": "Manual", "stars": 3}]
        self.issues = []
        self.users, self.log, self.topics, self.vouchers = [], [], [], ["welcome"]

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, method, path, body):
        if path == "/state":
            return 200, {"repos": self.repos, "log": self.log, "issues": self.issues}
        self.requests.append((method, path))
        match method, path.split("/")[1:]:
            case "POST", ["reset"]:
                self.reset()
                return 200, {}
            case "POST", ["repos"]:
                return self._create(body)
            case "GET", ["repos"]:
                rows = [self._shown(repo) for repo in self.repos]
                return 200, rows[::-1] if "reversed" in self.flaws else rows
            case "GET", ["repos", name]:
                found = [self._shown(repo) for repo in self.repos if name in (repo["name"], str(repo["id"]))]
                missing = f"Nothing is named '{name}'" if "reworded" in self.flaws else f"'{name}' was not found"
                return (200, found[0]) if found else (404, {"message": missing})
            case "PATCH", ["repos", "docs"]:
                if "fixed-titles" in self.flaws and body["title"] != "User guide":
                    return 422, {"message": "That is no known title."}
                if "patch-ignored" not in self.flaws:
                    self.repos[0] |= {key: value for key, value in body.items() if f"drops-{key}" not in self.flaws}
                return 200, {}
            case "POST", ["issues"]:  # after the first, their ids and numbers differ
                self.issues.append({"id": 2 * len(self.issues) + 1, "number": len(self.issues) + 1, "open": True})
                return 201, self.issues[-1]
            case "POST", ["issues", number, "close"]:  # it says nothing of a number that it does not know
                for issue in self.issues:
                    issue["open"] &= issue["number"] != int(number) or "close-ignored" in self.flaws
                return 200, {}
            case "GET", ["newest-issue"]:
                return 200, {"open": self.issues[-1]["open"]}
            case "POST", ["repos", "docs", "star" | "unstar" as verb]:
                step = 0 if "stars-ignored" in self.flaws else 2 if "stars-twice" in self.flaws else 1
                self.repos[0]["stars"] += step if verb == "star" else -step
                if "stray-job" in self.flaws and len(self.requests) % 4 == 1:  # in every other run
                    self.log.append("counting")
                elif "counting" in self.log:
                    self.log.remove("counting")
                return 200, {}
            case "DELETE", ["repos", name]:
                self.repos = [repo for repo in self.repos if repo["name"] != name or "delete-ignored" in self.flaws]
                return 200, {}
            case "POST", ["users"]:
                if body["email"] in self.users:
                    return 409, {"message": "That email is taken."}
                self.users.append(body["email"])
                return 201, {"email": body["email"], "token": f"ghp_{secrets.token_hex(18)}"}
            case "GET", ["users"]:
                rows = [{"email": email, "plan": "free"} for email in self.users]
                return 200, rows[::-1] if "reversed" in self.flaws else rows
            case "POST", ["topics"]:  # it ignores those that it has
                new = [topic for topic in body["topics"] if topic not in self.topics]
                self.topics += new
                return 200, {"added": new}
            case "GET", ["owner"]:
                return 200, {"email": "eve@corp-mail.com" if "wrong-owner" in self.flaws else "ann@corp-mail.com"}
            case "POST", ["redeem"]:
                return (200, {"code": self.vouchers.pop()}) if self.vouchers else (410, {"message": "None is left."})
            case "POST", ["graphql"]:
                return 200, {"errors": [{"message": "It broke."}]} if "broken" in self.flaws else {"data": {"ok": 1}}
        return 404, {}

    def _create(self, body):
        if "broken" in self.flaws:
            return 500, {"message": "It broke."}
        if any(repo["name"] == body["name"] for repo in self.repos):
            return 409, {"message": "A repository with the same name already exists."}
        repo = {"id": len(self.repos) + 1, **body, "stars": 0, "created": datetime.now(UTC).isoformat()}
        self.repos.append(repo | {"title": ""} if "title-not-stored" in self.flaws else repo)
        self.log += [f"created {repo['id']}"] * (2 if "logs-twice" in self.flaws else 1)
        return 201, self._shown(repo)

    def _shown(self, repo):
        shown = repo | {"url": f"{self.url}/ann/{repo['name']}.git", "note": "costs ${PRICE} {{each}}"}
        if "headline" in self.flaws:
            shown["headline"] = shown.pop("title")
        if "starred" in self.flaws:
            shown["stars"] += 1
        if "new-field" in self.flaws:
            shown["archived"] = False
        if "leaky" in self.flaws:
            shown["contact"] = "bob@corp-mail.com"
        return shown


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def serve(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        status, body = self.forge.answer(self.command, self.path.partition("?")[0], json.loads(raw or "{}"))
        data = json.dumps(body).encode()
        self.send_response(status)
        if isinstance(body, list) and "no-count" not in self.forge.flaws:
            self.send_header("X-Total-Count", str(0 if "zero-count" in self.forge.flaws else len(body)))
        if self.path == "/users" and self.command == "POST" and "no-cookie" not in self.forge.flaws:
            self.send_header("Set-Cookie", f"sessionid={secrets.token_hex(16)}; Path=/; HttpOnly")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass
