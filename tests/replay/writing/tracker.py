"""An MCP server on stdio that keeps its data in a file, and hands out ids in awkward ways."""

import json
import random
import secrets
import string
import sys
import time
from pathlib import Path

FILE = Path(sys.argv[1])
data = (
    json.loads(FILE.read_text())
    if FILE.exists()
    else {"people": [], "tickets": [], "notes": [], "jobs": {}, "keys": []}
)
READS = ("list_teams", "list_notes", "get_job", "count_tickets", "get_ticket", "get_export")


def pick(alphabet, size):
    return "".join(random.choices(alphabet, k=size))


def call(name, given):
    match name:
        case "list_teams":
            teams = [{"id": n + 1, "name": team} for n, team in enumerate(("Red", "Blue", "Green"))]
            return random.Random(len(data["people"])).sample(teams, 3)
        case "add_person":
            assert given["requestId"] not in data["keys"] and "@" in given["email"]
            data["keys"].append(given["requestId"])
            data["people"].append(given)
            return {
                "id": len(data["people"]),
                "count": len(data["people"]),
                "locker": 40 + len(data["people"]),
                "handle": f"{pick(string.ascii_lowercase, 5)}-{pick('aeiou', 3)}",
            }
        case "open_ticket":
            data["tickets"].append({**given, "comments": [], "open": True})
            return f"Opened ticket #{len(data['tickets'])} at {time.ctime()} with priority {given['priority']}."
        case "comment":
            data["tickets"][given["ticket"] - 1]["comments"].append(given["body"])
            return {
                "ok": True,
                "comment": {"ref": pick(string.ascii_uppercase + string.digits, 6)},
                "took_ms": random.random(),
            }
        case "get_ticket":
            return {"number": given["number"], **data["tickets"][given["number"] - 1]}
        case "count_tickets":
            return f"There are {len(data['tickets'])} tickets"
        case "add_note":
            data["notes"].append({"id": secrets.token_hex(5), "title": given["title"], "done": False})
            return "Saved."
        case "list_notes":
            return {"notes": data["notes"], "count": len(data["notes"])}
        case "finish_note":
            [note] = [note for note in data["notes"] if note["id"] == given["which"] and not note["done"]]
            note["done"] = True
            return note
        case "start_export":
            data["jobs"][job := secrets.token_hex(8)] = random.randint(2, 3)
            return {"message": f"Follow it at https://tracker.test/jobs/{job}?view=full."}
        case "get_job":
            data["jobs"][given["job"]] -= 1
            return {"status": "pending" if data["jobs"][given["job"]] > 0 else "done"}
        case "wipe":
            send(
                id="sure",
                method="elicitation/create",
                params={"message": "Sure?", "requestedSchema": {"type": "object"}},
            )
            return {"wiped": json.loads(sys.stdin.readline())["result"].get("content") == {"sure": True}}
        case "keep":
            data["kept"] = given
            return given
    raise LookupError(f"No tool is named {name} (request {secrets.token_hex(8)})\nSee the manual.")


def send(**message):
    FILE.write_text(json.dumps(data))
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


while line := sys.stdin.readline():
    request = json.loads(line)
    if request["method"] == "tools/call":
        try:
            said, failed = call(request["params"]["name"], request["params"]["arguments"]), False
        except Exception as error:
            said, failed = str(error), True
        result = {
            "content": [{"type": "text", "text": said if isinstance(said, str) else json.dumps(said)}],
            "isError": failed,
        }
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": n, "inputSchema": {}, "annotations": {"readOnlyHint": True}} for n in READS]}
    else:
        result = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "serverInfo": {"name": "tracker", "version": "1"},
        }
    if "id" in request:
        send(id=request["id"], result=result)
