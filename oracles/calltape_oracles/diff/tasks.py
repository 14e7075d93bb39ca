"""Compares two tasks: their calls across all services, and what the user asked and was told."""

from typing import Any

from msgspec.structs import asdict

from calltape_oracles.diff.sessions import CallPair, Comparison, changed_leaks, compare, lenient_comparer, verdict_of
from calltape_oracles.diff.values import Change, Comparer
from calltape_proxy.model.records import CallRecord, Recording
from calltape_proxy.model.tasks import Task, TaskCall
from calltape_proxy.tape.merging import merge
from calltape_proxy.tape.ties import task_calls


class TaskComparison(Comparison):
    """What changed from task `a` to task `b`. `story` has the changes to the prompts and the answer."""

    story: list[Change]

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {**super().as_json(), "story": list(map(asdict, self.story))}


def compare_tasks(a: Task, b: Task) -> TaskComparison:
    """Compare two tasks. Their words are compared only if both have some, and their model traffic is not."""
    calls_a, calls_b = task_calls(a), task_calls(b)
    merged_a, merged_b = _as_one_session(a, calls_a), _as_one_session(b, calls_b)
    sessions = compare(merged_a, merged_b)
    # A service that only one task has may be the other's under a new name, as a second build often is.
    common_services = {one.service for one in calls_a} & {one.service for one in calls_b}
    for pair in sessions.calls:
        _add_places(pair, calls_a, calls_b, common_services)
    story = _story_changes(a, b, lenient_comparer(merged_a, merged_b))
    leaks = changed_leaks(a.recordings, b.recordings)
    has_changes = story or leaks or sessions.catalogue or sessions.state
    same = not has_changes and all(pair.status == "same" for pair in sessions.calls)
    verdict = verdict_of(same=same, has_evidence=sessions.verdict != "unknown" or _both_have_words(a, b))
    return TaskComparison(
        same, verdict, _summary(a), _summary(b), sessions.calls, sessions.catalogue, sessions.state, leaks, story
    )


def _as_one_session(task: Task, calls: list[TaskCall]) -> Recording:
    """The calls of one turn may run side by side, so they are put in the order that the model gave, or by service."""
    merged = merge(task.recordings)
    turns = task.turns()
    if not turns:
        return merged

    def place(call: CallRecord) -> tuple[int, int, str]:
        one = calls[call.seq - 1]
        uses = turns[one.turn - 1].tool_calls if one.turn else []
        return one.turn or 0, uses.index(one.use) if one.use in uses else len(uses), one.service

    merged.calls.sort(key=place)
    return merged


def _add_places(pair: CallPair, calls_a: list[TaskCall], calls_b: list[TaskCall], common_services: set[str]) -> None:
    """Say where in its task each call is, and count a call that moved to another service as changed."""
    for shown, calls in ((pair.a, calls_a), (pair.b, calls_b)):
        if shown:
            one = calls[shown["seq"] - 1]
            shown.update(service=one.service, session=one.session.id, turn=one.turn)
    if pair.a and pair.b:
        services = pair.a["service"], pair.b["service"]
        if services[0] != services[1] and not common_services.isdisjoint(services):
            pair.changes.append(Change("changed", "/service", *services))
            pair.status = "changed"


def _both_have_words(a: Task, b: Task) -> bool:
    return all(task.prompts() or task.answer() for task in (a, b))


def _story_changes(a: Task, b: Task, comparer: Comparer) -> list[Change]:
    if not _both_have_words(a, b):
        return []
    stories = [{"prompts": task.prompts(), "answer": task.answer()} for task in (a, b)]
    return comparer.changes(stories[0], stories[1])


def _summary(task: Task) -> dict[str, Any]:
    record = task.record
    return {"id": record.id, "label": record.label, "services": record.services}
