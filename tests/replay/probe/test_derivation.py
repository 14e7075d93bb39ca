"""What the probes make of names, schemas and ids, with no service."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.values.validation import validate
from calltape_replay.probe import absences, arguments
from calltape_replay.probe.journey import Journey
from calltape_replay.scenario.loading import load_scenario
from calltape_replay.scenario.plan import Planner
from calltape_replay.scenario.references import References
from calltape_replay.scenario.stand_ins import StandIns


@pytest.fixture(scope="module")
def journey_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("derivation") / "journey.yaml"

    def make(*steps, tools=None):
        path.write_text(
            "version: 2\ntarget: {api: 'http://127.0.0.1:1'}\nsteps:\n" + "".join(f"- {s}\n" for s in steps)
        )
        return Journey(Planner().plan(load_scenario(path)), tools or {})

    return make


@pytest.mark.parametrize(
    ("call", "sent", "removed"),
    [
        ("DELETE /carts/{id}", "{id: ID}", "id"),
        ("POST /carts/{id}/cancel", "{id: ID}", "id"),
        ("void_cart", "{cart_id: ID, reason: late}", "cart_id"),
        ("remove_item", "{cart_id: ID, sku: pen}", None),
        ("DELETE /carts/{id}/items", "{id: ID}", None),
        ("POST /carts/{id}/releases", "{id: ID}", None),
    ],
)
def test_only_the_thing_that_a_call_removes_counts_as_gone(journey_of, call, sent, removed):
    sent = sent.replace("ID", "{$from: make, at: /id}")
    journey = journey_of("{id: make, call: POST /carts}", f"{{id: end, call: '{call}', arguments: {sent}}}")
    use = journey.removed_by(journey.by_id["end"])
    assert (use and use.key) == removed


def test_the_whole_reply_to_a_create_is_an_id_under_any_key(journey_of):
    sent = "{payer: {$from: join}, project: {$from: join, at: /id}, label: {$from: join, at: /name}}"
    journey = journey_of("{id: join, call: POST /members}", f"{{id: bill, call: POST /bills, arguments: {sent}}}")
    assert [use.key for use in journey.by_id["bill"].ids] == ["payer", "project"]


@pytest.mark.parametrize(
    ("real", "form"),
    [
        ("B1001", r"B\d{4}"),
        ("o7", r"o\d{8}"),
        ("booking_3fa9c2d17b40", r"booking_[0-9a-f]{12}"),
        ("0b9c8a52-3f0e-4d0c-9c55-0c3a1f1e2d77", r"[0-9a-f-]{36}"),
        (17, r"\d{8}"),
    ],
)
def test_a_made_up_id_has_the_form_of_the_real_one_and_not_its_value(real, form):
    written = absences.made_up_id("id", real, may_be_kept=False)
    sent = References(StandIns(Redactor(Key("k" * 32), Config()), {})).value(written)
    assert re.fullmatch(form, str(sent)) and type(sent) is type(real) and str(real) not in str(written)


@given(low=st.integers(-5, 5), span=st.integers(0, 9), is_nullable=st.booleans(), seed=st.integers(0, 3))
def test_every_bad_argument_is_one_that_the_schema_forbids(journey_of, low, span, is_nullable, seed):
    quantity = {"type": "integer", "minimum": low, "maximum": low + span}
    if is_nullable:
        quantity = {"anyOf": [quantity, {"type": "string"}]}
    line = {"properties": {"qty": quantity, "sku": {"type": "string"}}, "required": ["sku"]}
    schema = {"properties": {"line": {"$ref": "#/$defs/line"}}, "$defs": {"line": line}}
    step = f"{{call: add, arguments: {{line: {{sku: pen, qty: {low + span}}}}}}}"
    journey = journey_of(step, tools={"add": {"inputSchema": schema}})
    sent, again = ([trial.sent[0].arguments for trial in arguments.trials(journey, seed)] for _ in range(2))
    assert sent == again and len(sent) >= 4
    assert {type(each["line"].get("sku")) for each in sent} == {str, int, type(None)}
    assert all(validate(schema, each).verdict is False for each in sent)
