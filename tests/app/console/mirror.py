"""An MCP server on stdio whose one tool gives back its arguments, or a large result. Its description is argv[1]."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    arguments = request["params"].get("arguments", {})
    result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "mirror", "version": "1"}}
    if request["method"] == "tools/list":
        result = {"tools": [{"name": "mirror", "description": sys.argv[1], "inputSchema": {"type": "object"}}]}
    elif "rows" in arguments:
        rows = [{"row": n, "note": "lorem ipsum " * 7} for n in range(arguments["rows"])]
        result = {"content": [], "structuredContent": {"rows": rows}}
    elif "words" in arguments:
        result = {"content": [{"type": "text", "text": "word " * arguments["words"]}]}
    elif request["method"] == "tools/call":
        result = {"content": [], "structuredContent": arguments, "isError": "fail" in arguments}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
