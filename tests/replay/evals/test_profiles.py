"""Each behaviour of a host profile changes what the model is shown, or what its calls meet."""

from tests.replay.evals.conftest import TOOLS, case, tool
from tests.support.model import call


def profile(bench, **values):
    behaviours = {name: {"value": value, "basis": "assumed"} for name, value in values.items()}
    return ["--profile", bench.write("host.json", behaviours)]


def test_limits(bench):
    options = profile(bench, name_length=8, name_pattern="[a-z]+", tool_count=2, description_length=4, result_size=5)
    tools = [tool("much_too_long"), tool("a.b"), {**TOOLS[0], "mockOutput": "0123456789"}, *TOOLS[1:]]
    report = bench.eval([case("x", "search")], {"x": [call("search"), call("pay")]}, *options, tools=tools)
    last = bench.model.requests[-1]
    assert {name: one["description"] for name, one in last.tools.items()} == {"search": "Does", "add": "Does"}
    assert last.results[0] == "01234\n[cut by the host]"
    [run] = report["cases"]
    assert [one.sent for one in bench.ws.recording(run["session"]).calls] == [True, False]
    assert "pay is not offered: the host takes 2 tools." in run["notes"]
    assert {"behaviour": "tool_count", "value": 2, "basis": "assumed", "source": ""} in report["profile"]["behaviours"]


def test_a_slow_call_times_out(bench):
    cases = [case("x", "pay", faults=[{"tool": "pay", "delay": 100}])]
    [run] = bench.eval(cases, {"x": [call("pay")]}, *profile(bench, timeout=0.2))["cases"]
    assert "timed out after 0.2 s" in bench.model.requests[-1].results[0]
    assert run["calls"][0]["outcome"] == "uncertain"


def test_when_the_host_asks(bench):
    options = profile(bench, ask_write="first_use", ask_sensitive="always")
    options += bench.configure({"tools": {"pay": {"class": "sensitive"}}})
    script = {"x": [call("search") + call("add") + call("add") + call("pay") + call("pay")]}
    [run] = bench.eval([case("x")], script, *options)["cases"]
    assert [one["marks"] == ["host-asked"] for one in run["calls"]] == [False, True, False, True, True]


def test_tools_offered_through_search(bench):
    script = {"x": [call("tool_search", query="coupons"), call("coupon", code="A")]}
    bench.eval([case("x", ("coupon", {"code": "A"}))], script, *profile(bench, offering="search"), status=0)
    assert [list(request.tools) for request in bench.model.requests[:2]] == [["tool_search"], ["tool_search", "coupon"]]


def test_tools_offered_as_one_command_line(bench):
    lines = ["list", "describe add", "call add '{\"id\": 1}'", "call pay"]
    script = {"x": [call("tool_command", command=line) for line in lines]}
    bench.eval([case("x", ("add", {"id": 1}), "pay")], script, *profile(bench, offering="cli"), status=0)
    last = bench.model.requests[-1]
    assert list(last.tools) == ["tool_command"]
    assert "coupon: Does coupon." in last.results[0]
    assert '"integer"' in last.results[1]


def test_guessing_a_tool_that_was_not_offered_earns_nothing(bench):
    report = bench.eval([case("x", "pay")], {"x": [call("pay")]}, "--profile", "muse", status=1)
    assert report["confusion"] == [{"expected": "pay", "called": "pay (not offered)", "count": 1}]


def test_a_tool_for_an_app_alone_is_not_offered(bench):
    tools = [TOOLS[0], {**tool("refresh"), "_meta": {"ui": {"visibility": ["app"]}}}]
    bench.eval([case("x")], {}, tools=tools, status=0)
    assert list(bench.model.requests[0].tools) == ["search"]
