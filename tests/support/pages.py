"""A web server on loopback whose pages a test writes, and which remembers what it was asked."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Asked(NamedTuple):
    method: str
    path: str
    body: str
    headers: dict


class Pages:
    """`pages` maps a path to HTML, or to (status, headers, body)."""

    def __init__(self):
        self.pages, self.asked = {}, []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                outer.asked.append(Asked(self.command, self.path, body, headers))
                page = outer.pages.get(self.path.partition("?")[0], (404, {}, "Not found"))
                status, headers, text = (200, {}, page) if isinstance(page, str) else page
                self.send_response(status)
                for name, value in {"content-type": "text/html; charset=utf-8", **headers}.items():
                    self.send_header(name, value)
                self.send_header("content-length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

            do_GET = do_POST = do_PUT = do_DELETE = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    @property
    def changes(self):
        return [(one.method, one.path, one.body) for one in self.asked if one.method != "GET"]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def tool(name, execute="() => 1", extra=""):
    """A script that registers a WebMCP tool."""
    fields = f"name: '{name}', description: 'A tool.', execute: {execute}, {extra}"
    return f"<script>document.modelContext?.registerTool({{{fields}}})</script>"
