"""Evals through the library's entry point, with agents that run in this process."""

import asyncio

import pytest
from mcp import Client

from calltape_proxy.config.loading import load_config
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy.key import load_key
from calltape_proxy.tape import reports
from calltape_proxy.tape.location import Location
from calltape_proxy.tape.recorder import Recorder
from calltape_replay.drivers.agent import Agent
from calltape_replay.drivers.agent_endpoint import serving
from calltape_replay.evals.dataset import load_dataset
from calltape_replay.evals.suite import EvalOptions, evaluate
from calltape_replay.evals.tool_source import ToolSource
from tests.replay.evals.conftest import TOOLS, case

CASES = [case("search", "search"), case("pay", "search")]
PLUGIN = """
from calltape import plugins


@plugins.check
def only_reads(calls):
    return {call.tool_class for call in calls} == {"read"}
"""


class CallsItsPrompt(Agent):
    """Calls the tool that the prompt names. At the prompt `stop_at`, the eval is interrupted."""

    name = "literal"

    def __init__(self, stop_at=None):
        super().__init__()
        self.prompts = []
        self._stop_at = stop_at

    async def answer(self, conversation):
        prompt = conversation.turns[0].text
        if prompt == self._stop_at:
            raise asyncio.CancelledError
        self.prompts.append(prompt)
        await conversation.offering.use(prompt, {})
        return "Done."


class ThroughTheEndpoint(Agent):
    """Uses the URL that an agent program is given, with the official MCP client."""

    name = "client"

    def __init__(self, mode):
        super().__init__()
        self._mode = mode

    async def answer(self, conversation):
        async with serving(conversation) as url, Client(url, mode=self._mode) as client:
            listed = await client.list_tools()
            result = await client.call_tool("search", {"query": "pens"})
            return f"{client.protocol_version}: {len(listed.tools)} tools, {result.content[0].text}"


def run(bench, cases, agent, config=None, on_progress=None, **options):
    """Return the report, and the copy of it on the tape."""
    dataset = load_dataset(bench.write("cases.json", cases))
    config = config or Config()
    tools = ToolSource.mocked(bench.write("tools.json", TOOLS), config)

    async def main():
        recorder = Recorder(Location.of(bench.ws.tape), load_key(bench.ws.tape))
        where = {"journal_directory": bench.ws.folder, "on_progress": on_progress}
        try:
            report = await evaluate(dataset, agent, tools, config, recorder, EvalOptions(jobs=1, **options), **where)
            return report, await reports.find(await recorder.tape(), report.report)
        finally:
            await recorder.close()

    return asyncio.run(main())


def test_the_report_is_typed_and_is_saved_on_the_tape(bench):
    report, saved = run(bench, CASES, CallsItsPrompt(), minimums={"selection": 0.5})
    assert (report.kind, report.verdict, report.exit_status) == ("eval", "pass", 0)
    assert report.metrics["selection"].rate == 0.5
    assert saved.body["metrics"] == report.as_json()["metrics"]
    assert "report" not in saved.body
    suites = {name: [(check.id, check.verdict) for check in checks] for name, checks in report.suites().items()}
    assert suites == {"cases.json": [("search", "pass"), ("pay", "fail")], "--min": [("selection", "pass")]}


def test_a_resumed_eval_runs_only_what_was_left(bench):
    with pytest.raises(asyncio.CancelledError):
        run(bench, CASES, CallsItsPrompt(stop_at="pay"))
    agent, progress = CallsItsPrompt(), []
    report, _ = run(bench, CASES, agent, on_progress=lambda *counts: progress.append(counts), resume=True)
    assert agent.prompts == ["pay"]
    assert progress == [(1, 2), (2, 2)]
    assert [result.id for result in report.cases] == ["search", "pay"]


def test_a_case_is_judged_by_a_plugin_check(bench):
    bench.write("checks.py", PLUGIN)
    config = load_config(bench.write("config.yaml", "plugins: [checks.py]"))
    cases = [case(name, name, checks=[{"plugin": "only_reads"}]) for name in ("search", "pay")]
    report, _ = run(bench, cases, CallsItsPrompt(), config)
    assert [(result.checks[-1].id, result.verdict) for result in report.cases] == [
        ("plugin:only_reads", "pass"),
        ("plugin:only_reads", "fail"),
    ]


def test_a_check_that_no_plugin_provides_is_refused_before_the_agent_runs(bench):
    agent = CallsItsPrompt()
    with pytest.raises(SetupError, match="no plugin provides the check 'absent'"):
        run(bench, [CASES[0], case("pay", checks=[{"plugin": "absent"}])], agent)
    assert agent.prompts == []


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_agent_endpoint_serves_both_protocol_generations(bench, mode, version):
    report, _ = run(bench, CASES[:1], ThroughTheEndpoint(mode))
    assert (report.verdict, report.cases[0].answer) == ("pass", f"{version}: 4 tools, {{}}")


def test_a_forbidden_name_that_is_no_tool_is_pointed_out(bench):
    report, _ = run(bench, [case("search", "search", forbidden=["p*", {"functionName": "pya"}])], CallsItsPrompt())
    assert report.notes == ["The dataset forbids pya, which the service does not list."]


@pytest.mark.parametrize("choice", [{"ids": ["search", "pya"]}, {"categories": ["reads", "pya"]}])
def test_a_misspelt_choice_of_cases_is_refused_beside_a_correct_one(bench, choice):
    dataset = load_dataset(bench.write("cases.json", [case("search", "search", category="reads"), case("pay")]))
    with pytest.raises(SetupError, match="No case has the id or category 'pya'"):
        dataset.select(**choice)
