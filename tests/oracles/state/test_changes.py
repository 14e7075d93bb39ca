"""What counts as a change, and the property that stored changes hold for the run that they came from."""

from functools import partial

from hypothesis import example, given, settings
from hypothesis import strategies as st

from calltape_oracles.inference import generalize
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_oracles.state import checks
from calltape_oracles.state.changes import changes, compare_rows
from calltape_oracles.state.format import StateCheck
from calltape_oracles.state.timeline import Reading, Timeline
from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_replay.scenario import snapshot

NOW = 1_800_000_000
LENS = RedactingMatcher(Redactor(Key("k" * 40), Config()))
_KEYS = st.sampled_from(["id", "a", "b", "count", "b_17", "x/y"])
_STATES = st.recursive(
    st.sampled_from([None, True, 2, 3, 2.5, "x", "y", "ord_3fa9c2d1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=8,
)


def timeline(*states):
    return Timeline("s", None, [Reading(state, call="write") for state in states], clock=lambda: NOW)


def stored(before, after):
    shot = snapshot.Snapshot(
        timeline(before, after),
        partial(generalize.expectation, now=NOW),
        partial(generalize.looks_generated, "", now=NOW),
        lambda *_: False,
    )
    return [StateCheck(**entry) for entry in shot.entries()]


def test_the_order_of_rows_is_no_change_and_a_copy_is():
    assert list(changes([{"a": 1}, {"a": 2}], [{"a": 2}, {"a": 1}])) == []
    assert [row for _, row in compare_rows(["x"], ["x", "x"]).added] == ["x"]


def test_a_row_is_followed_by_its_id():
    [change] = changes([{"id": 1, "n": 5}, {"id": 2, "n": 5}], [{"id": 2, "n": 4}, {"id": 1, "n": 5}])
    assert change.as_json() == {"at": "/id=2/n", "before": 5, "after": 4}


def test_each_matcher_gets_a_row_of_its_own():
    line = timeline([], [{"a": 1, "b": 1}, {"a": 1}])
    assert checks.judge("", StateCheck(added=[{"a": 1}, {"b": 1}]), line, LENS).verdict == "pass"
    assert checks.judge("", StateCheck(added=[{"b": 1}, {"b": 1}]), line, LENS).verdict == "fail"


def test_a_stored_number_may_be_a_counter_or_a_setting():
    entries = stored({"level": 0, "count": 0}, {"level": 5, "count": 1})

    def verdict(level, count):
        line = timeline({"level": 5, "count": 1}, {"level": level, "count": count})
        return snapshot.judge(entries, line, LENS).verdict

    assert [verdict(10, 2), verdict(5, 2), verdict(6, 2), verdict(5, 1)] == ["pass", "pass", "fail", "fail"]


@settings(max_examples=600)
@example({"a": {"b_17": []}}, {"a": {"b_17": [2]}})
@given(_STATES, _STATES)
def test_stored_changes_hold_for_their_own_run_and_not_with_one_more(before, after):
    entries = stored({"s": before, "t": []}, {"s": after, "t": []})
    check = snapshot.judge(entries, timeline({"s": before, "t": []}, {"s": after, "t": []}), LENS)
    assert check.verdict == "pass", (entries, check.detail)
    assert snapshot.judge(entries, timeline({"s": before, "t": []}, {"s": after, "t": [1]}), LENS).verdict == "fail"


def test_a_flag_that_becomes_a_number_is_a_change():
    before = {"open": False, "price": 2, "rows": [{"id": "a", "paid": True}]}
    after = {"price": 2.0, "open": 0, "rows": [{"id": "a", "paid": 1}]}
    assert [change.at.rpartition("/")[2] for change in changes(before, after)] == ["open", "paid"]
