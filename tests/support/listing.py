"""An MCP server on stdio that lists the tools in a JSON file, one to a page, and notes each method beside that file.

Any call is answered with the server's arguments, folder and variables.
"""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    path = Path(sys.argv[1])
    tools = json.loads(path.read_text())
    if "--banner" in sys.argv:
        print("Listening.", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        with path.with_suffix(".log").open("a") as log:
            print(message["method"], file=log)
        if "id" not in message or "--silent" in sys.argv:
            continue
        page = int(message["params"].get("cursor", 0))
        if message["method"] == "initialize":
            reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "listing"}}}
        elif message["method"] == "tools/call":
            facts = {"argv": sys.argv[2:], "cwd": os.getcwd(), "env": dict(os.environ)}
            reply = {"result": {"content": [], "structuredContent": facts}}
        elif tools is None:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        else:
            more = {"nextCursor": str(page + 1)} if tools[page + 1 :] else {}
            reply = {"result": {"tools": tools[page : page + 1], **more}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
