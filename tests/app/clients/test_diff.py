from tests.support.ledger import COMMAND
from tests.support.processes import ROOT

SCENARIO = ROOT / "config/scenarios/hotel/book-a-room.yaml"


def test_two_good_runs_are_the_same_and_a_double_booking_shows_in_the_state(cli, ws):
    first, second = (ws.json("run", SCENARIO) for _ in range(2))
    ws.env["HOTEL_BUILD"] = "double-booking"
    bad = ws.json("run", SCENARIO, status=1)
    assert "1 of 1 scenarios match" in cli("diff", first["report"], second["report"]).out

    cli("export", second["scenarios"][0]["session"], "-o", "good.jsonl")
    assert "4 of 4 calls match" in cli("diff", first["report"], "good.jsonl").out
    comparison = cli("diff", "--json", "good.jsonl", bad["scenarios"][0]["session"], status=1).json()
    assert {pair["status"] for pair in comparison["calls"]} == {"same"}
    assert ("added", "/hotel/bookings/added/1") in [(one["status"], one["path"]) for one in comparison["state"]]

    said = cli("diff", first["report"], bad["report"], status=1).out
    assert "~ book-a-room: pass -> fail" in said
    assert "+ /hotel/bookings/added/1" in said
    assert "No session" in cli("diff", "nothing", "good.jsonl", status=2).err


def test_numbers_that_differ_are_shown_as_they_were_written(cli, ws):
    numbers = {"a": "0.10000000000000000001", "b": "2.50"}
    for label, number in numbers.items():
        agent = ws.agent("proxy", "--session", label, "--", *COMMAND, ws.folder / "log")
        params = '{"name":"echo","arguments":{"rate":' + number + "}}"
        agent.write(('{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' + params + "}\n").encode())
        agent.read_line()
        agent.close()
    printed = cli("diff", "--json", "a", "b", status=1).out
    assert [side for side, number in numbers.items() if f'"{side}": {number}' in printed] == ["a", "b"]
