"""What a new calibration keeps of the snapshot that it replaces."""

import copy
from collections.abc import Collection, Iterable
from itertools import pairwise

from msgspec.structs import replace

from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer
from calltape_replay.scenario.snapshots import templates, views
from calltape_replay.scenario.snapshots.comparing import Difference, compare
from calltape_replay.scenario.snapshots.format import Reply, Snapshot, Variation, location_of, pointer_of
from calltape_replay.scenario.snapshots.observing import Run

_MAX_ROUNDS = 5


def is_change(difference: Difference) -> bool:
    """Return whether storing a difference would change what is expected. One that a rule allows would not."""
    return difference.fails or (difference.kind in ("added", "reworded", "gained", "lost") and not difference.reason)


def reverted(view: Json, differences: Iterable[Difference]) -> Json:
    """Return a run's view as it would have been without these differences."""
    view = copy.deepcopy(view)
    # Rows are removed and inserted last, and from the end, so that the other paths stay true.
    for difference in sorted(differences, key=_turn):
        parent, last = _opened_down_to(view, difference.path), difference.path[-1]
        if not isinstance(parent, dict | list) or difference.kind in ("length", "unseen"):
            continue
        if difference.kind != "lost" and pointer.at(parent, [last]) is pointer.MISSING:  # redaction took its parent
            continue
        if difference.kind in ("added", "gained", "repeated"):
            del parent[last]  # type: ignore[arg-type]
        elif difference.kind == "lost" and isinstance(parent, list):
            parent.insert(int(last), difference.expected)
        else:
            parent[last] = difference.expected  # type: ignore[index]
    return view


def _opened_down_to(view: Json, path: pointer.Path) -> Json:
    """Return the parent of a place. On the way, what the comparison read as lines or as entries is made so."""
    parent = view
    for step, following in pairwise(path):
        child = pointer.at(parent, [step])
        if child is not pointer.MISSING and following in views.WRAPPERS:
            child = parent[step] = views.in_form_of({following: []}, child)
        parent = child
    return parent


def _turn(difference: Difference) -> tuple[int, int, int]:
    last = difference.path[-1]
    if difference.kind == "moved":  # it puts back the whole list
        return -len(difference.path), 3, 0
    if not isinstance(last, int) or difference.kind in ("changed", "reworded"):
        return -len(difference.path), 0, 0
    return -len(difference.path), 2 if difference.kind == "lost" else 1, last if difference.kind == "lost" else -last


def brought_up_to_date(stored: Json, live: Json, changes: Iterable[Difference]) -> Json:
    """Return a stored view with the live values where it changed, so that the two differ only where they may vary."""
    stored = copy.deepcopy(stored)
    for change in sorted(changes, key=lambda change: -len(change.path)):
        is_row = isinstance(change.path[-1], int) and change.kind in ("lost", "gained", "repeated")
        path, stored_path = (change.path[:-1], change.stored_path[:-1]) if is_row else (change.path, change.stored_path)
        value = pointer.at(live, path)
        if value is not pointer.MISSING and pointer.at(stored, stored_path) is not pointer.MISSING:
            pointer.at(stored, stored_path[:-1])[stored_path[-1]] = value
    return stored


def with_earlier_rules(new: Snapshot, old: Snapshot, changes: Collection[Difference]) -> Snapshot:
    """Return the new snapshot with those of the old one's rules that a few quick runs would not find again.

    Those are the rules that somebody wrote, which give no reason, and those that were learned from the recording.
    """

    def merged(name: str, reply: Reply) -> Reply:
        before = old.entries.get(name)
        varies = dict(reply.varies)
        changed = [change.stored_path for change in changes if change.name == name]
        for location, rule in before.varies.items() if before else ():
            is_written = not rule.why
            if not _stands_alone(rule) or any(pointer.covers(pointer_of(location), path) for path in changed):
                continue
            if _exists(reply.view, location) and (is_written or location not in varies):
                varies[location] = rule
        return replace(reply, varies=varies)

    values = dict(new.values)
    for name, value in new.values.items():  # the service may yet go back to the data that it had at first
        earlier = old.values[name].at_least if name in old.values else None
        if value.at_least is not None and earlier is not None:
            values[name] = replace(value, at_least=min(value.at_least, earlier))
    names = dict(zip(new.entries, [*new.replies, *new.state], strict=True))
    revised = {name: merged(name, reply) for name, reply in new.entries.items()}
    replies = {name: revised.pop(name) for name in new.replies}
    return replace(new, values=values, replies=replies, state={names[name]: reply for name, reply in revised.items()})


def _stands_alone(rule: Variation) -> bool:
    """Return whether a rule needs nothing else of its snapshot, such as a named value or a stored row."""
    if rule.guess or rule.left_over or rule.repeats or rule.length is not None:
        return False
    return rule.like is None or (templates.problem(str(rule.like), ()) is None and "{{earlier}}" not in str(rule.like))


def _exists(view: Json, location: str) -> bool:
    return pointer.get(view, pointer_of(location), selectors=True) not in (pointer.MISSING, [])


def fitted(snapshot: Snapshot, runs: Iterable[Run]) -> Snapshot:
    """Return the snapshot with no check wherever one of the runs that it was learned from would fail."""
    for run in runs:
        for _ in range(_MAX_ROUNDS):  # a row that matches at last may show a further difference
            failures = [difference for difference in compare(snapshot, run) if difference.fails]
            if not failures:
                break
            snapshot = _with_anything_at(snapshot, failures)
    return snapshot


def _with_anything_at(snapshot: Snapshot, differences: Iterable[Difference]) -> Snapshot:
    """Return the snapshot with no check at the places of these differences."""
    entries = snapshot.entries
    for difference in differences:
        path = difference.stored_path
        if difference.kind == "added" or (
            isinstance(path[-1], int) and difference.kind in ("lost", "gained", "repeated")
        ):
            path = path[:-1]
        if path[-1] in views.WRAPPERS:
            path = path[:-1]
        rule = Variation(any=True, optional=difference.kind == "lost", why="it varied in a way that no rule describes")
        reply = entries[difference.name]
        entries[difference.name] = replace(reply, varies=reply.varies | {location_of(path): rule})
    replies = {name: entries.pop(name) for name in snapshot.replies}
    return replace(snapshot, replies=replies, state=dict(zip(snapshot.state, entries.values(), strict=True)))
