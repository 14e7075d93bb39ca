"""Real web servers on loopback, each stopped with its workspace."""

import socket
import sys

from tests.support.packages import node
from tests.support.processes import eventually, free_port, require_program

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; client_max_body_size 0;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server { listen 127.0.0.1:%d; %s }
}
"""


def nginx(ws, server_block):
    folder, port = ws.folder / "nginx", free_port()
    (folder / "files").mkdir(parents=True)
    (folder / "nginx.conf").write_text(NGINX % (port, server_block))
    return _started(ws, [require_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port)


def uvicorn(ws, source, *more_options):
    """`source` defines an ASGI application named `app`."""
    port = free_port()
    (ws.folder / "served.py").write_text(source)
    options = ["--port", port, "--lifespan", "off", "--log-level", "critical", *more_options]
    return _started(ws, [sys.executable, "-m", "uvicorn", "served:app", *options], port)


def nodejs(ws, source):
    """`source` listens on the port in `process.argv[2]`."""
    port = free_port()
    (ws.folder / "served.cjs").write_text(source)
    return _started(ws, [node(), "served.cjs", port], port)


def _started(ws, command, port):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    ws.spawn(list(map(str, command)))
    eventually(is_listening)
    return f"http://127.0.0.1:{port}"
