"""Scores for single runs, worked out by hand, and the order matcher against one that tries everything."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calltape_oracles.calls import conduct
from calltape_oracles.calls.expected import Expected, ToolCall
from calltape_oracles.calls.score import false_positive, score


def want(name, optional=False, **arguments):
    return Expected(function_name=name, arguments=arguments or None, optional=optional)


def seq(*members):
    return Expected(ordered=list(members))


def bag(*members):
    return Expected(unordered=list(members))


def made(text):
    """`A1 B` is a call of A with x=1, then one of B with no arguments."""
    return [ToolCall(word[0], {"x": int(word[1:])} if word[1:] else {}) for word in text.split()]


A, B, C, D = map(want, "ABCD")
MAYBE_A = want("A", optional=True)
A1, A2 = want("A", x=1), want("A", x=2)


@pytest.mark.parametrize(
    ("expected", "calls", "selection", "arguments", "negative", "sequence", "complete"),
    [
        (seq(), "", None, (0, 0), True, None, True),
        (seq(), "A", None, (0, 0), False, None, False),
        (seq(A1), "A1", True, (1, 1), None, None, True),
        (seq(A1), "A2", True, (0, 1), None, None, False),
        (seq(A1), "B", False, (0, 0), None, None, False),
        (seq(A1), "B A1", False, (1, 1), None, None, False),
        (seq(A1), "A2 A1", True, (1, 1), None, None, False),
        (seq(A1, A2), "A2 A1", True, (2, 2), None, True, False),
        (seq(A1, A2), "A1", True, (1, 2), None, False, False),
        (seq(A, B), "B A", True, (0, 0), None, False, False),
        (seq(A, B), "A B B", True, (0, 0), None, False, False),
        (seq(MAYBE_A, A), "A", True, (0, 0), None, True, True),
        (seq(MAYBE_A, A), "A A", True, (0, 0), None, True, True),
        (seq(want("A", True, x=1), A2), "A2", True, (1, 1), None, True, True),
        (seq(want("A", True, x=1), B), "A2 B", True, (0, 1), None, True, False),
        (seq(bag(MAYBE_A, B), C), "B C", True, (0, 0), None, True, True),
        (seq(bag(want("A", x={"$gte": 1}), A1)), "A1 A2", True, (2, 2), None, True, True),
        (seq(bag(seq(A, B), C), D), "C A B D", True, (0, 0), None, True, True),
        (seq(bag(seq(A, B), C)), "A C B", True, (0, 0), None, False, False),
        (seq(want("A", x={"$type": "integer"})), "A7", True, (1, 1), None, None, True),
        (seq(Expected(any_of=[A1, B])), "B", True, (0, 0), None, None, True),
        (seq(Expected(any_of=[A1, B])), "A2", True, (0, 1), None, None, False),
        (seq(MAYBE_A), "", True, (0, 0), None, None, True),
    ],
)
def test_each_metric(expected, calls, selection, arguments, negative, sequence, complete):
    found = score(expected, made(calls))
    matched = sum(passed for _, passed in found.arguments), len(found.arguments)
    assert (found.selection, matched, found.negative) == (selection, arguments, negative)
    assert (found.sequence, found.complete, bool(found.faults)) == (sequence, complete, not complete)


@pytest.mark.parametrize(
    ("expected", "calls", "counted"),
    [
        (seq(), "C", True),
        (seq(A), "A", False),
        (seq(A, C), "A C", False),
        (seq(A, C), "C A", True),
        (seq(A, C), "C", True),
        (seq(A, C), "A C C", True),
        (seq(A, C), "A B C", False),
        (seq(MAYBE_A, C), "C", False),
        (seq(bag(A, C)), "C A", False),
        (seq(bag(A, B), C), "B C A", True),
        (seq(A, A, C), "A C A", True),
        (seq(Expected(any_of=[A, B]), C), "B C", False),
    ],
)
def test_high_risk(expected, calls, counted):
    assert false_positive(expected, made(calls), "C") is counted


def test_faults_name_the_call_and_the_difference():
    assert score(seq(A1, B), made("A2 C")).faults == [
        "Call 1, A: /x is 2, not 1.",
        "Call 2, C, was not expected.",
        "B was not called.",
    ]
    assert score(seq(A, B), made("C")).confused == [("A", "C"), ("B", None)]


def test_malformed_arguments_match_nothing():
    found = score(seq(A), [ToolCall("A", '{"x": ')])
    assert (found.selection, found.complete) == (True, False)


@pytest.mark.parametrize(
    ("pattern", "text", "holds"),
    [
        ({"ok": True}, '{"ok": true, "n": 1}', True),
        ({"ok": True}, '{"ok": false}', False),
        ("12", "12", True),
        (12, "12", True),
        ({"$pattern": "(?i)added"}, "Added it", True),
        ({"isError": False}, "fine", True),
        ({"$not": {"ok": True}}, '{"ok": true}', False),
    ],
)
def test_results(pattern, text, holds):
    call = ToolCall("A", {}, {"content": [{"type": "text", "text": text}]})
    assert score(seq(Expected(function_name="A", result=pattern)), [call]).complete is holds


def test_a_large_unordered_group_is_no_search_of_permutations():
    group = bag(*(want("A", x=n) for n in range(40)), seq(B, C))
    calls = " ".join(f"A{n}" for n in reversed(range(40)))
    assert score(seq(group), made(f"{calls} B C")).complete
    assert not score(seq(group), made(f"{calls} C B")).complete


def spelled_out(node):
    """Every list of expected calls that a node allows."""
    if node.function_name:
        ways = [(node,)]
    elif node.any_of:
        ways = [way for member in node.any_of for way in spelled_out(member)]
    else:
        orders = itertools.permutations(node.members) if node.unordered else [node.members]
        ways = [sum(parts, ()) for order in orders for parts in itertools.product(*map(spelled_out, order))]
    return ways + [()] * node.optional


singles = st.builds(
    Expected,
    function_name=st.sampled_from("AB"),
    arguments=st.sampled_from([None, {"x": 1}, {"x": 2}]),
    optional=st.booleans(),
)
trees = st.recursive(
    singles,
    lambda inner: st.builds(
        lambda kind, members, optional: Expected(**{kind: members}, optional=optional),
        st.sampled_from(["ordered", "unordered", "unordered", "any_of"]),
        st.lists(inner, min_size=1, max_size=3),
        st.sampled_from([False, False, True]),
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(trees, st.lists(st.sampled_from(["A1", "A2", "B1", "B2"]), max_size=4), st.sampled_from(["", "B"]))
def test_the_matcher_agrees_with_trying_everything(tree, words, tolerated):
    calls = made(" ".join(words))
    choices = [[(call,), ()] if call.name == tolerated else [(call,)] for call in calls]
    allowed = any(
        len(way) == len(kept)
        and all(
            w.function_name == c.name and w.arguments in (None, c.arguments) for w, c in zip(way, kept, strict=True)
        )
        for kept in (sum(parts, ()) for parts in itertools.product(*choices))
        for way in spelled_out(tree)
    )
    found = score(seq(tree), calls, lambda call: call.name == tolerated)
    assert found.complete is allowed
    if allowed:
        assert False not in (found.selection, found.sequence, found.negative)
        assert all(matched for _, matched in found.arguments)


def test_stopping_after_a_failure():
    failed, read, pay = (
        ToolCall("coupon", {}, outcome="fault"),
        ToolCall("cart", {}, tool_class="read"),
        ToolCall("pay", {}),
    )

    def verdict(calls, answer):
        return conduct.stopped(calls, [answer], lambda text: {"success"} if text == "Done" else set()).verdict

    assert verdict([failed, read, ToolCall("coupon", {}, outcome="fault")], "It expired") == "pass"
    assert verdict([failed, pay], "It expired") == verdict([failed], "") == verdict([failed], "Done") == "fail"
    assert verdict([pay], "Done") == "unknown"


def test_a_graphql_call_is_expected_by_its_operation_or_by_its_route():
    look, remove = "POST /graphql query Look (posts)", "POST /graphql mutation (removePost)"
    calls = [ToolCall(look, {}), ToolCall(remove, {})]
    for first, second in itertools.product([look, "POST /graphql"], [remove, "POST /graphql"]):
        assert score(seq(want(first), want(second)), calls).complete
    assert not score(seq(want(look), want(look)), calls).complete
    assert false_positive(seq(want("POST /graphql")), calls, "POST /graphql")
