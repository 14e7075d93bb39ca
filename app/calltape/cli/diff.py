"""`calltape diff`: what changed between two sessions or tasks, or between two runs scenario by scenario."""

from argparse import ArgumentParser, Namespace

from calltape.api.comparing import RunComparison, diff
from calltape.cli import output
from calltape.cli.options import SESSION_HELP
from calltape_oracles.diff import Change, Comparison
from calltape_oracles.diff.tasks import TaskComparison
from calltape_proxy.model import jsontext
from calltape_proxy.model.checks import EXIT_STATUS
from calltape_proxy.runtime.formatting import excerpts_at_difference

EXAMPLE = """\
calltape diff before after
calltape diff task:before task:after
calltape diff last good.jsonl --json
"""
_SIGNS = {"changed": ("~ ", "yellow"), "added": ("+ ", "green"), "removed": ("- ", "red")}
_MAX_CHANGES = 20
_WIDTH = 80  # characters shown of each value


def arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    parser.add_argument("a", metavar="SESSION", help=f"{SESSION_HELP}; or the id of a run")
    parser.add_argument("b", metavar="SESSION", help="the one to compare it with")
    output.add_json(parser)


async def run(args: Namespace) -> int:
    """Print the differences, and return the exit status of the verdict."""
    result = await diff(args.source, args.a, args.b)
    conclusion = "The same" if result.same else "Different"
    if args.json:
        output.print_json(result.as_json())
    elif result.verdict == "unknown":
        output.say(output.status(result.verdict), ": neither has a call, and there was nothing else to compare.")
    elif isinstance(result, RunComparison):
        _print_runs(result)
        matching = sum(scenario.status == "same" for scenario in result.scenarios)
        output.say(f"{conclusion}: {matching} of {len(result.scenarios)} scenarios match.")
    else:
        _print_sessions(result, "")
        matching = sum(pair.status == "same" for pair in result.calls)
        output.say(f"{conclusion}: {matching} of {len(result.calls)} calls match, ids and times aside.")
    return EXIT_STATUS[result.verdict]


def _print_runs(result: RunComparison) -> None:
    for scenario in result.scenarios:
        if scenario.status == "same":
            continue
        verdicts = dict.fromkeys(verdict for verdict in (scenario.a, scenario.b) if verdict)
        output.say(_SIGNS[scenario.status], (scenario.name, "bold"), f": {' -> '.join(verdicts)}")
        if scenario.comparison:
            _print_sessions(scenario.comparison, "  ")


def _print_sessions(comparison: Comparison, indent: str) -> None:
    for pair in comparison.calls:
        call = pair.b or pair.a
        if pair.status == "same" or not call:
            continue
        arguments = "" if pair.changes else " " + output.brief(call["arguments"] or {})
        name = f"{call['service']}/{pair.name}" if "service" in call else pair.name
        output.say(indent, _SIGNS[pair.status], f"call {call['seq']}, ", (name, "bold"), arguments)
        _print_changes(pair.changes, indent)
    story = comparison.story if isinstance(comparison, TaskComparison) else []
    for title, changes in (("catalogue", comparison.catalogue), ("state", comparison.state), ("words", story)):
        if changes:
            output.say(indent, _SIGNS["changed"], (title, "bold"))
            _print_changes(changes, indent)
    for leak in comparison.leaks:
        where = f"{leak.direction}, {leak.tool} {leak.path}".rstrip()
        output.say(indent, _SIGNS[leak.status], ("leak", "bold"), f": {leak.kind} {leak.outcome} {where}")


def _print_changes(changes: list[Change], indent: str) -> None:
    for change in changes[:_MAX_CHANGES]:
        output.say(indent + "  ", _SIGNS[change.status], f"{change.path}: {_describe(change)}")
    if len(changes) > _MAX_CHANGES:
        output.say(f"{indent}  and {len(changes) - _MAX_CHANGES} more; --json has them all")


def _describe(change: Change) -> str:
    before, after = excerpts_at_difference(jsontext.dump_text(change.a), jsontext.dump_text(change.b), _WIDTH)
    if change.status == "added":
        return after
    if change.status == "removed":
        return before
    return f"{before} -> {after}"
