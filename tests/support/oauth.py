"""An MCP service with its own authorisation server, on loopback. Each refresh token works once."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class Authority(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = self.origin + "/mcp"
        self.registers = self.consents = self.is_up = True
        self.clients = {"mine": "my-client-secret"}
        self.codes, self.access, self.refresh = {}, set(), set()
        self.grants, self.asked = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, path, form, headers):
        """A status, and a body or else where to redirect."""
        if path.startswith("/.well-known/oauth-protected-resource"):
            return 200, {"resource": self.url, "authorization_servers": [self.origin], "scopes_supported": ["notes"]}
        if path == "/.well-known/oauth-authorization-server":
            names = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            names |= {"registration": "register"} if self.registers else {}
            endpoints = {f"{name}_endpoint": f"{self.origin}/{place}" for name, place in names.items()}
            methods = {"token_endpoint_auth_methods_supported": ["none", "client_secret_post"]}
            return 200, {"issuer": self.origin, "code_challenge_methods_supported": ["S256"], **endpoints, **methods}
        if path == "/register":
            self.clients[name := secrets.token_hex(4)] = None
            return 201, {**form, "client_id": name, "token_endpoint_auth_method": "none"}
        if path == "/authorize":
            self.codes[code := secrets.token_hex(8)] = form
            outcome = {"code": code} if self.consents else {"error": "access_denied"}
            return 302, f"{form['redirect_uri']}?{urlencode({**outcome, 'state': form['state']})}"
        if path == "/revoke":
            self.refresh.discard(form["token"])
            return 200, {}
        return {"/token": self._token, "/mcp": self._mcp}.get(path, lambda *_: (404, {}))(form, headers)

    def _token(self, form, _):
        if not self.is_up:
            return 503, {}
        self.grants.append(form["grant_type"])
        if self.clients.get(form.get("client_id"), "") != form.get("client_secret") or form["resource"] != self.url:
            return 401, {"error": "invalid_client"}
        if form["grant_type"] == "refresh_token":
            valid = form["refresh_token"] in self.refresh
            self.refresh.discard(form["refresh_token"])
            time.sleep(0.2)  # so that refreshes which are not kept apart do overlap
        else:
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
            valid = self.codes.pop(form["code"])["code_challenge"] == proof.rstrip("=")
        if not valid:
            return 400, {"error": "invalid_grant"}
        self.access.add(access := secrets.token_hex(12))
        self.refresh.add(refresh := secrets.token_hex(12))
        return 200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}

    def _mcp(self, message, headers):
        self.asked.append(message.get("method"))
        token = headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self.access:
            return 401, {}
        if "id" not in message:
            return 202, {}
        result = {"protocolVersion": "2025-11-25", "tools": [], "content": [{"type": "text", "text": f"Hi, {token}"}]}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        form = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or parts.query))
        status, reply = self.server.answer(parts.path, form, self.headers)
        data = json.dumps(reply).encode() if isinstance(reply, dict) and status != 202 else b""
        self.send_response(status)
        self.send_header(*("location", reply) if status == 302 else ("content-type", "application/json"))
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
