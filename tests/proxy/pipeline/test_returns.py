import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from calltape_proxy.config.schema import Config, ToolConfig
from calltape_proxy.privacy.cutting import cut, cut_schema, fields_of
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from calltape_proxy.values import pointer, walk
from tests.proxy.tape.helpers import KEY, Talk, result_of

pytestmark = pytest.mark.anyio
SECRET = "owes us money"
RECORD = {"id": 7, "note": SECRET, "orders": [{"status": "paid", "memo": SECRET}, {"memo": SECRET}]}
KEPT = {"id": 7, "orders": [{"status": "paid"}, {}]}
RETURNS = ["/id", "/plan", "/orders/*/status"]


@pytest.fixture
async def talk(tmp_path):
    recorder = Recorder(Location.of(tmp_path / "tape.db"), KEY)
    tools = {"crm/get": ToolConfig(tool_class="read", returns=RETURNS), "list": ToolConfig(returns=["/*/id"])}
    yield Talk(recorder, "crm", Config(tools=tools))
    await recorder.close()


def text(*texts, **more):
    return {"content": [{"type": "text", "text": one} for one in texts], **more}


def documents(result):
    return [json.loads(block["text"]) for block in result["content"]]


@pytest.mark.parametrize(
    "result",
    [
        result_of(RECORD),
        text(json.dumps(RECORD, indent=2)),
        text(f"The customer {SECRET}.", structuredContent=RECORD, _meta={"debug": SECRET}, extra=SECRET),
        text(f"The customer {SECRET}.", json.dumps(RECORD)),
        text(json.dumps(RECORD), structuredContent={"result": json.dumps(RECORD)}),
        {"content": [{"type": "resource", "resource": {"uri": f"crm:{SECRET}", "text": json.dumps(RECORD)}}]},
        {**result_of(RECORD), "content": [{"type": "image", "data": SECRET, "mimeType": "image/png"}]},
    ],
)
async def test_every_copy_is_cut(talk, result):
    await talk.call("get", result=result)
    assert SECRET not in json.dumps(talk.got)
    assert documents(talk.got[-1]["result"]) == [KEPT]


@pytest.mark.parametrize(
    "result",
    [
        text(f"Customer 7 {SECRET}"),
        text(f"id,note\n7,{SECRET}"),
        text(json.dumps(RECORD)[:-9]),
        text(json.dumps(SECRET)),
        text(SECRET, structuredContent={"result": SECRET}),
        {"content": SECRET},
        [SECRET],
    ],
)
async def test_what_cannot_be_cut_is_withheld(talk, result):
    await talk.call("get", result=result)
    assert SECRET not in json.dumps(talk.got)
    assert talk.got[-1]["result"]["isError"]
    assert "The call itself was made" in talk.got[-1]["result"]["content"][0]["text"]


async def test_a_list_as_the_python_sdk_writes_it(talk):
    rows = [{"id": 1, "note": SECRET}, {"id": 2, "note": SECRET}]
    await talk.call("list", result=text(*map(json.dumps, rows), structuredContent={"result": rows}))
    await talk.call("list", {"again": 1}, result=text(*map(json.dumps, rows)))
    wrapped, plain = (reply["result"] for reply in talk.got)
    assert wrapped["structuredContent"]["result"] == documents(wrapped)[0] == documents(plain) == [{"id": 1}, {"id": 2}]


async def test_an_error_says_why_but_shows_no_record(talk):
    await talk.call("get", result=text("No customer 9; ask ann@example.org", isError=True))
    await talk.call("get", result=text(f"Cannot save {RECORD}", isError=True, structuredContent=RECORD))
    await talk.call("get", result=text(json.dumps({"error": "locked", "row": RECORD}), isError=True))
    await talk.request("tools/call", {"name": "get"}, {"error": {"code": 3, "message": "locked", "data": RECORD}})
    assert talk.got[0]["result"]["content"][0]["text"].startswith("No customer 9; ask [private:email:")
    assert documents(talk.got[2]["result"]) == [{"error": "locked"}]
    assert talk.got[3]["error"] == {"code": 3, "message": "locked"}
    assert SECRET not in json.dumps(talk.got)


async def test_late_and_repeated_results_are_cut_and_other_tools_are_not(talk):
    await talk.call("get", result={"task": {"taskId": "t1", "status": "working", "statusMessage": SECRET}})
    for task in ("t1", "t1", "unheard-of"):
        await talk.request("tasks/result", {"taskId": task}, {"result": result_of(RECORD)})
    await talk.request("tasks/get", {"taskId": "t1"}, {"result": {"status": "completed", "result": result_of(RECORD)}})
    await talk.request("tools/call", {"name": "get"}, {"result": result_of(RECORD)}, {"result": result_of(RECORD)})
    await talk.request("tasks/get", {"taskId": "t1"}, {"error": {"code": -32603, "message": "No.", "data": RECORD}})
    assert SECRET not in json.dumps(talk.got)
    assert talk.got[2]["result"]["structuredContent"] == talk.got[4]["result"]["result"]["structuredContent"] == KEPT
    await talk.call("other", data=RECORD)
    assert talk.got[-1]["result"] == result_of(RECORD)


class Order(BaseModel):
    status: str
    memo: str


class Customer(BaseModel):
    """A customer, with a note."""

    id: int
    note: str
    orders: list[Order] | None = None
    referrer: "Customer | None" = None


async def test_the_schema_names_only_the_returned_fields(talk):
    talk._tools = [{"name": "get", "inputSchema": {}, "outputSchema": Customer.model_json_schema()}]
    await talk.request("tools/list", {})
    schema = talk.got[-1]["result"]["tools"][0]["outputSchema"]
    assert not [word for word in ("note", "memo", "referrer") if word in str(schema)]
    assert (schema["type"], schema["required"]) == ("object", ["id"])
    assert schema["properties"]["orders"]["items"]["properties"]["status"]["type"] == "string"


ORDERS = st.none() | st.lists(st.builds(Order), max_size=2)
CUSTOMERS = st.recursive(st.none(), lambda inner: st.builds(Customer, orders=ORDERS, referrer=inner), max_leaves=3)
STEPS = st.lists(st.sampled_from(["id", "note", "orders", "referrer", "status", "*", "0"]), min_size=1, max_size=3)


@given(CUSTOMERS.filter(bool), st.lists(STEPS, min_size=1, max_size=4))
def test_cut_data_has_only_listed_fields_and_fits_the_cut_schema(customer, listed):
    data, fields = customer.model_dump(), fields_of(map(pointer.join, listed))
    kept = cut(data, fields)
    jsonschema.validate(kept, cut_schema(Customer.model_json_schema(), fields))
    for path, leaf in walk.leaves(kept):
        reaching = [steps for steps in listed if len(steps) <= len(path)]
        assert leaf is None or any(
            all(a in ("*", str(b)) for a, b in zip(steps, path, strict=False)) for steps in reaching
        )
