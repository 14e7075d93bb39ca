"""Whether a reply reports success, judged against the same call's reply in the happy run."""

import re
from difflib import SequenceMatcher

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.model.records import CallRecord
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING
from calltape_proxy.values.words import words
from calltape_replay.probe.journey import Call, is_refusal
from calltape_replay.probe.trials import REFUSED
from calltape_replay.scenario.snapshots import views

_MESSAGES = frozenset(("message", "msg", "detail", "result", "status", "state", "outcome", "code"))
_ID = re.compile(r"[A-Za-z_-]*\d[\w-]*", re.ASCII)
_ALIKE = 0.75
_MAX_COMPARED = 500
_DENIAL = re.compile(
    r"error|fail|n't\b|not.?found|(?<![\w.:-])0 \w"
    r"|\b(no|not|none|nothing|cannot|unable|invalid|unknown|missing|already|denied|forbidden|ignored|skipped)\b",
    re.IGNORECASE,
)


def reports_success(record: CallRecord, call: Call, made_up: Json = MISSING) -> bool:
    """Return whether a reply is as full a success as the happy one.

    An empty list, a null, a zero, a flag that went the other way and a message in other words all say otherwise.
    But a row that has the `made_up` id cannot have the real one's contents, so it may lack them.
    """
    happy = call.record
    if happy is None or is_refusal(record) or record.returned.status != happy.returned.status:
        return False
    if _denials(record) - _denials(happy):
        return False
    old, new = (views.reply_view(each.outcome, each.returned) for each in (happy, record))
    for path, was in walk.leaves(old):
        now = pointer.at(new, path)
        is_in_later_row = any(type(step) is int and step > 0 for step in path)
        if now in (MISSING, "") and _has_id(pointer.at(new, path[:-1]), made_up):
            continue
        if was and not is_in_later_row and (now is MISSING or not now):
            return False
        if was is False and now is True:
            return False
        is_message = path[:1] == ("text",) or names.mentions(pointer.last_key(path), _MESSAGES)
        if is_message and isinstance(was, str) and not is_in_later_row and not _reads_alike(was, str(now)):
            return False
    return True


def _has_id(row: Json, identifier: Json) -> bool:
    if identifier is MISSING or not isinstance(row, dict):
        return False
    return any(names.is_own_id_key(key) and as_text(value) == as_text(identifier) for key, value in row.items())


def _reads_alike(one: str, other: str) -> bool:
    """Return whether two messages have nearly the same words, in any language. Ids and numbers do not count."""
    first, second = (words(_ID.sub(" ", text[:_MAX_COMPARED]), other_scripts=True) for text in (one, other))
    return SequenceMatcher(None, first, second, autojunk=False).ratio() >= _ALIKE


def must_not_succeed(record: CallRecord) -> dict[str, Json]:
    """Return what a step expects if it must not get this reply. Some services refuse inside a successful reply."""
    data = record.data
    is_graphql = isinstance(data, dict) and list(data) == ["data"] and "query" in record.arguments
    if is_graphql and isinstance(data["data"], dict):  # it refuses with a null
        return {"expect": {"$not": {"data": {key: {"$ne": None} for key in data["data"]}}}}
    if views.reports_failure(views.reply_view(record.outcome, record.returned), expected=True):
        return {"outcome": REFUSED}  # its words would pass for a refusal already
    return {"must_refuse": True}


def _denials(record: CallRecord) -> set[str]:
    return {found[0].lower() for found in _DENIAL.finditer(record.returned.text)}
