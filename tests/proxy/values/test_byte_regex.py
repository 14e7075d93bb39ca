import pytest

from calltape_proxy.values.byte_regex import LazyPattern, Pattern


@pytest.mark.parametrize("make", [Pattern, LazyPattern])
@pytest.mark.parametrize(
    ("source", "spans"),
    [(rb"[0-9]+", [(1, 3), (4, 5)]), (rb"[0-9]*", [(1, 3), (4, 5)]), (rb"\b[0-9]", [(4, 5)]), (rb"z", [])],
)
def test_spans_are_the_matches_that_are_not_empty(make, source, spans):
    assert list(make(source).spans(b"a12 3\xff")) == spans
