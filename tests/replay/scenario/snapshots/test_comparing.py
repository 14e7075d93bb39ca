"""Which differences from a reply that never varied are failures, and which are notes."""

import json

import pytest

from calltape_proxy.model.result import Result
from calltape_replay.scenario.differences import findings
from calltape_replay.scenario.snapshots import views
from calltape_replay.scenario.snapshots.clock import Window
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.format import Reply, Snapshot
from calltape_replay.scenario.snapshots.observing import Run
from tests.replay.scenario.snapshots.simulation import Simulation, verdict

CHARGE, REFUND = {"kind": "charge", "amount": 79}, {"kind": "refund", "amount": -20}
EMAIL = "[private:email:0123456789abcdef]"
PAGE = """### Page
- Page URL: https://shop.example/cart
- Page Title: Cart
```yaml
- list [ref=e2]:
  - listitem [ref=e3]: Lamp
  - listitem [ref=e4]: Pen
- checkbox "Gift" [checked] [ref=e5]
```"""
INVOICE = "Invoice A\n\nLamp x2: 79.00\nPen x1: 4.00\n\nTax: 8.30\nTotal: 91.30"
HTML = "<html>\n<p>Two <b>new</b> items</p>\n</html>"
TABLE = "Two items:\n\n| sku | stock |\n|---|---|\n| pen | 5 |\n| ink | 9 |\n\nThat is all."

FAILURES = {
    "value": ({"total": 240}, {"total": 480}),
    "number to string": ({"total": 240}, {"total": "240"}),
    "boolean to number": ({"paid": True}, {"paid": 1}),
    "null for a value": ({"total": 0}, {"total": None}),
    "lost null": ({"a": 1, "b": None}, {"a": 1}),
    "renamed field": ({"title": "A"}, {"headline": "A"}),
    "repeated row": ([CHARGE, REFUND], [CHARGE, CHARGE, REFUND]),
    "changed row": ([CHARGE, REFUND], [CHARGE, REFUND | {"amount": 20}]),
    "lost row": ([CHARGE, REFUND], [CHARGE]),
    "row in an empty list": ({"rows": []}, {"rows": [CHARGE]}),
    "sorted backwards": ([1, 2, 3], [3, 2, 1]),
    "new private field": ({"id": "a"}, {"id": "a", "owner": {"mail": EMAIL}}),
    "new errors": ({"data": {}}, {"data": {}, "errors": [{"message": "It broke."}]}),
    "page loses an item": (PAGE, PAGE.replace("  - listitem [ref=e4]: Pen\n", "")),
    "page gains an item": (PAGE, PAGE.replace("- checkbox", "- paragraph: Free gift\n- checkbox")),
    "page loses a state": (PAGE, PAGE.replace(" [checked]", "")),
    "invoice loses its tax": (INVOICE, INVOICE.replace("Tax: 8.30\n", "")),
    "invoice gains a fee": (INVOICE, INVOICE.replace("Tax", "Fee: 3.00\nTax")),
    "invoice repeats a line": (INVOICE, INVOICE.replace("Pen x1: 4.00", "Pen x1: 4.00\nPen x1: 4.00")),
    "lines change places": ("a 1\nb 2\nc 3", "a 1\nc 3\nb 2"),
    "comment that reports a fault": (HTML, HTML + "\n<!-- error in the footer -->"),
    "comment that holds markup": (HTML, HTML + "\n<!-- <p>Draft</p> -->"),
    "words between comments": (HTML, HTML + "\n<!-- a -->Sold out<!-- b -->"),
    "comment with a private value": (HTML, HTML + f"\n<!-- by {EMAIL} -->"),
    "comment in plain text": (INVOICE, INVOICE + "\n<!-- renderer -->"),
    "table cell": (TABLE, TABLE.replace("9", "0")),
    "json in a string": ({"raw": '{"a": 1}'}, {"raw": '{"a": 2}'}),
    "json out of its string": ({"raw": '{"a": 1}'}, {"raw": {"a": 1}}),
    "xml": ("<r><a>1</a><a>2</a></r>", "<r><a>1</a></r>"),
    "python": ("[{'total': Decimal('1.50')}]", "[{'total': Decimal('1')}]"),
    "a document's prose": ("The quick brown fox jumps.", "The quick brown fox"),
    "a chat's message": ([{"message": "see you at noon"}], [{"message": "see you"}]),
    "success for error": (ValueError("No such sheet"), "No such sheet"),
    "number in an error": (ValueError("Only 3 are left"), ValueError("There are just 2 left")),
    "name in an error": (ValueError("Sheet 'Costs' not found"), ValueError("There is no such sheet")),
    "currency in an error": (ValueError("Pay in USD only"), ValueError("You must pay in EUR")),
    "error repeats a line": (ValueError("It failed\nTry again"), ValueError("It failed\nTry again\nTry again")),
    "error is said twice": (ValueError("No such sheet."), ValueError("No such sheet.\nNo such sheet.")),
    "message is said twice": ({"message": "It is saved."}, {"message": "It is saved. It is saved."}),
    "a row in place of null": (None, {"id": 7}),
    "row in a table by id": ({"users": {"7": "a"}}, {"users": {"7": "a", "8": "b"}}),
    "row in an empty table": ({"cells": {}}, {"cells": {"A1": 5}}),
    "entry among no errors": ({"ok": 1, "errors": {}}, {"ok": 1, "errors": {"name": "It is taken."}}),
    "setting in milliseconds": ({"timeout_ms": 5000}, {"timeout_ms": 50}),
    "a film's runtime": ({"runtime": 136}, {"runtime": 0}),
    "error code": ({"error": "not_found"}, {"error": "forbidden"}),
}
NOTES = {
    "new field": ({"a": 1}, {"a": 1, "b": 2}),
    "new field in each row": ([CHARGE, REFUND], [CHARGE | {"unit": "EUR"}, REFUND | {"unit": "EUR"}]),
    "new field in a string": ({"raw": '{"a": 1}'}, {"raw": '{"a": 1, "b": 2}'}),
    "new field after words": ('Found: {"a": 1}', 'Found: {"a": 1, "b": 2}'),
    "new field in a fence": ('It is\n```json\n{\n "a": 1\n}\n```\nok', 'It is\n```json\n{"a": 1, "b": 2}\n```\nok'),
    "new column": ("sku,stock\npen,5\nink,9\n", "sku,stock,unit\npen,5,box\nink,9,jar\n"),
    "new field with a digit": ({"line1": "a", "city": "b"}, {"line1": "a", "city": "b", "line2": ""}),
    "a short timing": ({"took": 1}, {"took": 30}),
    "new attribute": ('<r><a n="1"/></r>', '<r><a n="1" m="2"/></r>'),
    "new labelled line": (INVOICE, INVOICE + "\nCurrency: EUR"),
    "new comment in a page": (HTML, HTML + "\n<!-- made by the renderer -->"),
    "new hint": (INVOICE, INVOICE + "\n\nHint: ask for a receipt."),
    "reworded error": (ValueError("Sheet 'Costs' not found"), ValueError('There is no sheet named "Costs".')),
    "reworded long error": (ValueError("Error\nRef e9 is stale."), ValueError("Error\nThe ref e9 is gone.\nRetry.")),
    "reworded error in a success": ("Error: table 'a' is missing", "The query failed: there is no table 'a'"),
    "error without an abbreviation": (ValueError("The ID is wrong"), ValueError("That identifier is not valid")),
    "reworded hint": ({"n": 1, "hint": "Call pay next."}, {"n": 1, "hint": "Now you can pay."}),
    "reworded heading": (TABLE, TABLE.replace("Two items:", "Two matching items:")),
}


@pytest.mark.parametrize(("before", "after"), FAILURES.values(), ids=FAILURES)
def test_a_failure(before, after):
    assert verdict(before, after) == "fail"


@pytest.mark.parametrize(("before", "after"), NOTES.values(), ids=NOTES)
def test_a_note(before, after):
    assert verdict(before, after) == "note"


def test_the_spelling_of_json_is_no_difference():
    assert verdict('{"a": 1.0, "b": [2]}', json.dumps({"b": [2], "a": 1}, indent=2)) == "pass"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("Successfully sent 20 from Ann to Bob for rent", "note"),
        ("Sent 40 from Ann to Bob for rent", "fail"),
        ("Sent 20 from Bob to Ann for rent", "fail"),
        ("Sent 20 from Ann to Cy for rent", "fail"),
        ("Sent 20 from Ann to Bob for food", "fail"),
        ("Could not send 20 from Ann to Bob for rent", "fail"),
        ("Refunded 20 from Ann to Bob for rent", "fail"),
        ("Queued 20 from Ann to Bob for rent", "fail"),
    ],
)
def test_a_confirmation_may_be_reworded_only(after, expected):
    assert verdict("Sent 20 from Ann to Bob for rent", after, step="do", sent={"rent"}) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [("Order 7 delivered", "fail"), ("Order 7 is on its way", "fail"), ("Shipped order 7 for you.", "note")],
)
def test_a_confirmation_keeps_a_word_that_is_a_stored_value(after, expected):
    simulation = Simulation(lambda number, now: {"do": "Order 7 shipped", "read": {"status": "SHIPPED"}})
    assert simulation.verdict(lambda replies: replies.update(do=after)) == expected
    before = {"status": "shipped", "message": "Order 7 shipped"}
    assert verdict(before, before | {"message": after}, step="do") == expected


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        ("do", ValueError("It is shipped by now"), ValueError("It has left by now")),
        ("list", "All shipped orders:\n- 7", "All past orders:\n- 7"),
        ("do", {"message": "Done"}, {"message": "It is saved"}),
    ],
)
def test_a_stored_value_does_not_bind_an_error_a_heading_or_itself(step, before, after):
    simulation = Simulation(lambda number, now: {step: before, "read": {"status": "shipped"}})
    assert simulation.verdict(lambda replies: replies.update({step: after})) == "note"


def test_a_word_that_only_the_message_holds_can_change_as_a_rewording():
    assert verdict("Order 7 shipped", "Order 7 delivered", step="do") == "note"
    assert verdict("Order 7 shipped", "Order 7 cancelled", step="do") == "fail"


def test_a_message_with_a_new_id_may_be_reworded():
    def journey(number, now):
        return {"do": f"Created order {number + 7}", "read": {"id": number + 7}}

    simulation = Simulation(journey)
    assert simulation.verdict(lambda replies: replies.update(do="Order 11 was created.")) == "note"
    assert simulation.verdict(lambda replies: replies.update(do="Order 99 was created.")) == "fail"


def _compare(before, after):
    snapshot = Snapshot(replies={"a": Reply(**before)})
    return findings(compare(snapshot, Run({"a": after}, Window(0, 0))), {"a": "get"}, str)


def _api(status=200, **headers):
    return views.reply_view("ok", Result({"status": status, "body": []}), list(headers.items()))


def test_status_and_headers_that_carry_data_are_compared():
    stored = _api(**{"X-Total-Count": "4", "Date": "then", "ETag": "a"})
    assert not _compare(stored, _api(**{"x-total-count": "4", "Server": "new", "ETag": "b"}))
    [lost] = _compare(stored, _api(ETag="a"))
    assert lost.fails
    assert lost.detail == 'In the reply to get, the header x-total-count is missing; it was "4".'
    assert [finding.path for finding in _compare(_api(201), _api(200)) if finding.fails] == ["/status"]


def test_both_copies_of_a_structured_result_count():
    def result(text, structured):
        value = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
        return views.reply_view("ok", Result(value))

    stored = result('{"a": 1}', {"a": 1})
    for changed in (result('{"a": 2}', {"a": 1}), result('{"a": 1}', {"a": 2}), result('{"a": 1}', None)):
        assert any(finding.fails for finding in _compare(stored, changed))


def test_a_failure_shows_a_diff_and_counts_its_repeats():
    before = {"outcome": "ok", "text": INVOICE.split("\n")}
    [finding] = _compare(before, before | {"text": INVOICE.replace("8.30", "0.00").split("\n")})
    assert finding.diff == ["- Tax: 8.30", "+ Tax: 0.00"]
    rows = [{"id": number, "title": "A"} for number in range(50)]
    [finding] = _compare({"outcome": "ok", "data": rows}, {"outcome": "ok", "data": [{"id": n} for n in range(50)]})
    assert finding.places == 50


@pytest.mark.parametrize(("seen", "more"), [("added", "removed"), ("removed", "added")])
def test_rows_that_also_come_or_go_in_a_changed_table_are_no_new_field(seen, more):
    change = {"at": "/orders", seen: [{"id": 7}]}
    snapshot = Snapshot(state={"db": Reply(changes=[change])})
    run = Run({"state:db": {"outcome": "ok", "changes": [change | {more: [{"id": 1}]}]}}, Window(0, 0))
    [finding] = findings(compare(snapshot, run), {}, str)
    assert finding.fails
    assert finding.detail.endswith(f"""/orders also {"lost" if more == "removed" else "gained"} rows: [{{"id":1}}].""")


@pytest.mark.parametrize(
    ("emails", "fails"),
    [("abc", False), ("aac", True), ("acc", True), ("ccc", True)],
    ids=["distinct", "one for two people", "this run's own for another", "all overwritten"],
)
def test_under_another_key_two_peoples_values_may_not_become_one(emails, fails):
    stored = [EMAIL.replace("0", digit) for digit in "123"]
    snapshot = Snapshot(replies={"a": Reply(data=[{"id": id_, "email": email} for id_, email in enumerate(stored)])})
    rows = [{"id": id_, "email": f"{name}@example.org"} for id_, name in enumerate(emails)]
    run = Run({"a": {"outcome": "ok", "data": rows}}, Window(0, 0), given={stored[2]: "c@example.org"})
    assert any(difference.fails for difference in compare(snapshot, run)) == fails
