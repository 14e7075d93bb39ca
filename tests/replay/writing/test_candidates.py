"""What a draft sends on another run, where the replies have other ids, for each place that an id can stand in."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.protocols.message import Head
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.references import References, Unresolved
from calltape_replay.scenario.stand_ins import StandIns
from calltape_replay.scenario.writing import Draft, DraftOptions, Journey, scenario_text
from tests.support.journeys import Built, private

REDACTOR = Redactor(Key.random(), Config())


def drafted(built):
    return YAML(typ="safe").load(scenario_text(built.recording))


def after(steps, live, guesses=None):
    """Return the references of a run whose replies so far are those of `live`."""
    references = References(StandIns(REDACTOR, {}, fresh=True), guesses=guesses or Guesses())
    replies = [message for message in live.recording.messages if message.kind == "reply"]
    for step, call, reply in zip(steps, live.recording.calls, replies, strict=False):
        references.add(step["id"], call, Head(reply.headers))
    return references


def assert_follows(journey, recorded=2, live=57):
    """`journey(id)` builds the same calls around any id. The draft of one must send what the other did."""
    steps, other = drafted(journey(recorded))["steps"], journey(live)
    references = after(steps, other)
    for step, call in zip(steps, other.recording.calls, strict=True):
        sent = references.value(step.get("arguments", {}))
        if "id" in sent and "{id}" in step["call"]:
            sent["id"] = str(sent["id"])
        assert json.dumps(sent) == json.dumps(call.arguments), step


STATEMENTS = [
    "update orders set qty=2 where id={id}",
    "UPDATE orders SET note = 'id 9', qty = 2 WHERE orders.id = '{id}' LIMIT 2",
    'delete from "public"."orders" where "id" in (1, {id})',
    "insert into items (qty, note, order_id, product_id) values (2, 'a, (b', {id}, 2), (2, 'it''s', {id}, 2)",
    "select 2, price * 2.5 from items i where i.order_id = {id} limit 2 offset 2",
]
WRAPPED = """{{"result": [{{"type": "text", "text": "[{{'id': {id}}}]"}}], "status": {{"id": 0}}}}"""
REPLIES = [WRAPPED, "[{{'id': {id}}}]", '[{{"id": {id}, "qty": 2}}]', " id \n----\n  {id}\n(1 row)", "id,qty\n{id},2\n"]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize("reply", REPLIES)
def test_an_id_inside_sql_is_linked_and_an_equal_quantity_is_not(statement, reply):
    def journey(id_):
        built = Built().tool("sql", {"sql": "insert into orders (qty) values (2) returning id"}, reply.format(id=id_))
        return built.tool("sql", {"sql": statement.format(id=id_)}, "No results")

    assert_follows(journey)


@pytest.mark.parametrize(
    "request_for",
    [
        lambda id_: {"query": f"mutation {{ removePost(id:{id_}) {{ id }} }}"},
        lambda id_: {"query": f'mutation {{ updatePost(views: 2, user_id: 2, id: "{id_}") {{ id }} }}'},
        lambda id_: {"query": f"{{ allComments(perPage: 2, filter: {{post_id: {id_}}}) {{ id }} }}"},
        lambda id_: {"query": f"{{ posts(where: {{id: {{_eq: {id_}}}}}, limit: 2) {{ id }} }}"},
        lambda id_: {"query": "query One($id: ID!) { Post(id: $id) { id } }", "variables": {"id": id_}},
    ],
)
def test_an_id_inside_graphql_is_linked(request_for):
    def journey(id_):
        create = {"query": 'mutation { createPost(title: "Hi", user_id: 2) { id user_id } }'}
        built = Built("api").http("POST /graphql", create, {"data": {"createPost": {"id": str(id_), "user_id": "2"}}})
        return built.http("POST /graphql", request_for(id_), {"data": None})

    assert_follows(journey)


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_an_id_keeps_the_type_that_each_place_had(recorded, live):
    def journey(id_):
        built = Built("api").http("POST /posts", {"title": "Hi"}, {"id": id_}, status=201)
        built.http(f"PATCH /posts/{id_}", {"title": "Ho", "views": recorded % 1000}, {"id": id_})
        built.http("POST /comments", {"postId": id_, "url": f"https://blog.test/posts/{id_}#top"}, {}, status=201)
        return built.http("POST /likes", {"post_id": str(id_), "why": f"See post #{id_}."}, {}, status=201)

    assert_follows(journey, recorded, live)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("as_text", [False, True])
def test_the_journeys_own_row_is_found_among_those_of_earlier_runs(newest_first, as_text):
    def journey(id_):
        rows = [{"id": number, "title": "Buy bulbs"} for number in range(1, id_ + 1)][:: -1 if newest_first else 1]
        listing = "\n".join(f"note #{row['id']}: {row['title']}" for row in rows) if as_text else rows
        built = Built().tool("add_note", {"title": "Buy bulbs"}, "Saved.").tool("list_notes", {}, listing)
        return built.tool("finish_note", {"note_id": id_}, "Done.")

    assert_follows(journey, recorded=1, live=4)


def test_an_element_of_a_page_is_found_by_its_name_and_not_as_the_last_one():
    def journey(ref):
        page = f'- textbox "Item" [ref=e1]\n- button "Add" [ref=e{ref}]\n' + '- link "More" [ref=e99]' * (ref > 2)
        built = Built().tool("get_page", {}, page)
        return built.tool("click", {"element": 'button "Add"', "target": f"e{ref}"}, "Clicked.")

    assert_follows(journey)


def test_a_link_into_a_sentence_survives_its_rewording():
    def journey(id_):
        said = f"Opened ticket #{id_} with 3 tags." if id_ == 2 else f"With 3 tags, #{id_} is now open."
        return Built().tool("open_ticket", {}, said).tool("close_ticket", {"ticket": id_}, "Closed.")

    assert_follows(journey)


def test_a_word_that_an_earlier_error_had_is_no_link():
    built = Built().tool("set_state", {"id": "a"}, "The state must be open or done", failed=True)
    assert drafted(built.tool("add_note", {"note": "done"}, "Saved."))["steps"][1]["arguments"] == {"note": "done"}


def issues(id_, number, **more):
    return Built("api").http("POST /issues", {"title": "Hi"}, {"id": id_, "number": number, **more}, status=201)


def test_a_url_that_the_service_wrote_tells_its_number_from_its_id():
    steps = drafted(issues(1, 1, url="http://git.test/issues/1").http("GET /issues/1", reply={}))["steps"]
    assert after(steps, issues(8, 3, url="http://git.test/issues/3")).value(steps[1]["arguments"]) == {"id": "3"}


@pytest.mark.parametrize("other_row", [None, {"id": 40, "number": 8}])
def test_calibration_moves_on_from_an_id_that_equalled_the_number_by_chance(other_row):
    steps = drafted(issues(1, 1).http("GET /issues/1", reply={"id": 1, "number": 1}))["steps"]
    step, guesses, sent = steps[1], Guesses(calibrating=True), []
    references = after(steps, issues(8, 3), guesses)
    references.begin(step["id"])
    while True:
        sent.append(references.value(step["arguments"])["id"])
        row = {"id": 8, "number": 3} if sent[-1] == 3 else other_row
        references.add(
            step["id"], Built("api").http("GET /x", reply=row, status=200 if row else 404).recording.calls[0]
        )
        if not references.reconsider(as_recorded=row is not None):
            break
    assert sent == [8, 3]
    assert guesses.settled(step["id"], step["arguments"]) == {"id": {"$from": "post_issues", "at": "/number"}}


def test_a_new_id_under_the_name_of_a_role_is_a_candidate_after_the_recorded_value():
    built = Built("api").http("POST /members", {"name": "Yo"}, {"id": 5}, status=201)
    built.http("POST /bills", {"payer": 5, "paid_for": [5], "weight": 5, "fee": 5}, {"id": 9}, status=201)
    either = {"$either": [5, {"$from": "post_members", "at": "/id"}]}
    assert drafted(built)["steps"][1]["arguments"] == {"payer": either, "paid_for": [either], "weight": 5, "fee": 5}


def test_a_plain_run_never_falls_back_to_the_recorded_id():
    built = Built().tool("book_room", {}, {"id": 3}).tool("cancel", {"reservation_id": 3}, "Done.")
    steps = drafted(built)["steps"]
    assert steps[1]["arguments"]["reservation_id"]["$either"][-1] == 3
    with pytest.raises(Unresolved, match="has no /id"):
        after(steps, Built().tool("book_room", {}, {})).value(steps[1]["arguments"])


def test_cookies_and_a_forms_token_flow_on_even_without_the_tapes_key():
    def log_in(csrf, masked, session, sent_masked):
        page = f'<input name="next" value=""><input type="hidden" name="csrf_token" value="{masked}">'
        built = Built("api").http("GET /login", reply=page, reply_headers=[("set-cookie", f"csrf={csrf}; Path=/")])
        form, cookie = {"csrf_token": sent_masked}, ("cookie", f"csrf={csrf}")
        built.http("POST /login", form, status=302, headers=[cookie], reply_headers=[("set-cookie", f"sid={session}")])
        return built.http("POST /notes", {}, headers=[("cookie", f"csrf={csrf}; sid={session}"), ("x-csrf", csrf)])

    scenario = drafted(log_in(private("secret", 1), "Zq81mm0Xw7", private("secret", 2), private("secret", 3)))
    assert "Zq81" not in json.dumps(scenario) and "inputs" not in scenario
    references = after(scenario["steps"], log_in("a%3D", "live-token", "c", ""))
    assert references.value(scenario["steps"][1]["arguments"]) == {"csrf_token": "live-token"}
    assert references.value(scenario["steps"][2]["headers"]) == {"cookie": "csrf=a%3D; sid=c", "x-csrf": "a="}


EMAIL, PASSWORD, ANN = private("email"), private("secret", 2), {"id": 7, "email": private("email")}
LOGIN = {"email": EMAIL, "password": PASSWORD}


@pytest.mark.parametrize(
    ("calls", "required"),
    [
        ([("find_customer", {"email": EMAIL}, ANN)], ["email"]),
        ([("find_customer", {"email": EMAIL}, "On the gold plan")], ["email"]),
        ([("find_customer", {"email": EMAIL}, {"id": 7}), ("create_order", {"email": EMAIL}, {"id": 1})], ["email"]),
        ([("find_customer", {"email": EMAIL}, {"found": [], "page": 1})], []),
        ([("find_customer", {"email": EMAIL}, "Nobody."), ("add_customer", {"email": EMAIL}, ANN)], []),
        ([("sql", {"sql": f"select id from customers where email = '{EMAIL}'"}, "[{'id': 7}]")], ["email"]),
        ([("sql", {"sql": f"delete from customers where email = '{EMAIL}'"}, "No results")], ["email"]),
        ([("sql", {"sql": f"insert into customers (email) values ('{EMAIL}')"}, "No results")], []),
        ([("login", LOGIN, "Welcome.")], ["email", "password"]),
        ([("sign_up", LOGIN, {"token": private("secret", 3)}), ("login", LOGIN, "Welcome.")], []),
        ([("create_author", LOGIN, ANN)], []),
        ([("unsubscribe", {"email": EMAIL}, "Done.")], ["email"]),
        ([("send_mail", {"to": EMAIL, "api_key": PASSWORD}, "Sent.")], ["api_key"]),
        ([("list_customers", {}, [ANN]), ("find_customer", {"email": EMAIL}, ANN)], []),
        (
            [("find_patient", {"name": private("name"), "born": private("birth_date", 2)}, [{"id": 7}])],
            ["name", "born"],
        ),
        ([("add_patient", {"name": private("name"), "born": private("birth_date", 2)}, {"id": 7})], []),
    ],
)
def test_which_redacted_values_a_service_must_recognise(calls, required):
    built = Built()
    for call in calls:
        built.tool(*call)
    assert list(drafted(built).get("inputs", ())) == required


def test_basic_authentication_after_a_sign_up_uses_the_new_account():
    built = Built("api").http("POST /users", LOGIN, {"id": 1}, status=201)
    scenario = drafted(built.http("GET /me", reply={}, headers=[("authorization", f"Basic {private('secret', 9)}")]))
    references = after([], built)
    sent, header = references.value([scenario["steps"][0]["arguments"], scenario["steps"][1]["headers"]])
    assert base64.b64decode(header["authorization"].removeprefix("Basic ")).decode() == ":".join(sent.values())
    assert "inputs" not in scenario


def test_the_row_that_an_input_finds_is_linked_whoever_it_is():
    def journey(id_):
        built = Built().tool("find_customers", {"email": EMAIL}, [{"id": id_, "title": f"Member {id_}"}])
        return built.tool("get_orders", {"customer_id": id_}, [])

    steps = drafted(journey(1))["steps"]
    assert steps[1]["arguments"]["customer_id"]["$either"][0] == {"$from": "find_customers", "at": "/0/id"}


def test_an_invented_email_is_new_on_each_run_and_a_coordinate_is_a_number():
    built = Built().tool("add_shop", {"email": EMAIL, "again": EMAIL, "lat": private("location", 2)}, "Saved.")
    [step] = drafted(built)["steps"]
    first, second = (after([], built).value(step["arguments"]) for _ in range(2))
    assert first["email"] == first["again"] != second["email"] and "@" in first["email"]
    assert isinstance(first["lat"], float) and first["lat"] == second["lat"]


def test_a_journey_is_the_same_with_other_ids_and_names_but_not_with_other_choices():
    def fingerprint(id_, name, email, nights):
        built = Built().tool("create_trip", {"name": name, "email": email, "nights": nights}, {"id": id_})
        built.tool("get_trip", {"trip_id": id_}, {"id": id_})
        return Draft(Journey([built.recording]), DraftOptions()).fingerprint

    assert fingerprint(1, "Rome", EMAIL, 2) == fingerprint(9, "Oslo", private("email", 5), 2)
    assert fingerprint(1, "Rome", EMAIL, 2) != fingerprint(1, "Rome", EMAIL, 3)
