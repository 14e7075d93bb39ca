"""What counts as the same request to a model, and what is carried on from it."""

import itertools
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calltape_proxy.config.schema import Config
from calltape_proxy.model.records import Recording, SessionRecord
from calltape_proxy.model.tasks import Task
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape.spool import SpooledTask
from calltape_proxy.transport.forward.origins import Origin
from calltape_replay.playback.task import differences
from calltape_replay.playback.task.bindings import TaskBindings
from calltape_replay.playback.task.comparison import Comparison, Evidence, LiveCall
from calltape_replay.playback.task.findings import Findings
from calltape_replay.playback.task.incidental import Surroundings
from calltape_replay.playback.task.services import RecordedServices

THEN = datetime(2025, 3, 4, 12, 0, 5, tzinfo=UTC)
NOW = datetime.now(UTC)
A, B = "3f2b8c1e-9d4a-4e7b-8a21-6c5d0f9e1b37", "b71e04d9-2c6f-4a58-9e3d-0a8f7c2b5d14"
ORDER = "0c9d7e52-61b3-4f0a-b7c8-93e1a5d2f684"
EMAIL, NAME, PLACE = (f"[private:{kind}:0123456789abcdef]" for kind in ("email", "name", "location"))
REDACTOR = Redactor(Key.random(), Config())
BOOKING = LiveCall(frozenset(["booking"]), writes=True)


def comparison(started=NOW):
    bindings = TaskBindings({EMAIL, NAME, PLACE}, REDACTOR, fake=True, own_key=False)
    places = "/srv/ci/shop", "/home/ci", "/tmp"
    surroundings = Surroundings((THEN.timestamp() - 5, THEN.timestamp() + 5), started.timestamp() - 5, places)
    return Comparison(
        Evidence(bindings, surroundings, f'[{{"order": "{ORDER}", "run": 4411, "at": "2027-06-01T19:00"}}]')
    )


@pytest.mark.parametrize(
    ("role", "old", "new"),
    [
        ("system", "Today's date: Tue Mar 04 2025.", "Today's date: Wed Dec 31 2031."),
        ("system", "It is Tuesday, March 4, 2025 at 9:05 AM.", "It is Friday, 2 January 2032 at 11:40 PM."),
        ("system", "You are in /Users/ann/shop.", "You are in /srv/x."),
        ("system", "You are in C:\\Users\\ann\\shop now", "You are in /srv/x now"),
        (
            "system",
            " - Platform: darwin\n - OS Version: Darwin 24.1\nGo.",
            " - Platform: linux\n - OS Version: L 6\nGo.",
        ),
        ("system", f"Run {A}, sess_9aF3kQ7zLm2X", f"Run {B}, sess_Zp4Rt8Wb1nC6"),
        ("prompt", "[date: 2020-01-01] [session: ab12] Go.", "[date: 2031-05-06] [session: 9zz9] Go."),
        ("prompt", "[cwd=/a/b date=2020-01-01] Go.", "[cwd=/c date=2031-05-06] Go."),
        ("prompt", "Today is 2027-06-01. Book a table.", "Today is 2027-06-02. Book a table."),
        ("prompt", "今天是2025年3月4日。", "今天是2031年12月1日。"),
        ("prompt", f"Sent {THEN.isoformat()}", f"Sent {NOW.isoformat()}"),
        ("prompt", f"Report for {THEN:%d/%m/%Y}", f"Report for {NOW:%d/%m/%Y}"),
        ("prompt", f"at {THEN.timestamp()}", f"at {time.time()}"),
        ("prompt", "Read /Users/ann/shop/a.txt", "Read /srv/ci/shop/a.txt"),
        ("prompt", "Read /tmp/tmpa8_k2mzq/a.txt", "Read /tmp/tmp0xw3b7ce/a.txt"),
        ("prompt", "Use http://127.0.0.1:8001/a", "Use http://127.0.0.1:45123/a"),
        ("prompt", f"Go. ({A})", f"Go. ({B})"),
        ("prompt", f"Mail {NAME} at {EMAIL}.", "Mail Ann van Lee at ann@corp.example.com."),
        ("result", "Chunk ID: 0fcc87\nWall time: 0.1421 seconds", "Chunk ID: ab3912\nWall time: 1.0000 seconds"),
        ("result", "3 passed in 0.12s\nPGID: 256", "3 passed in 1.40s\nPGID: 31877"),
        ("result", f'Out:\n{{"lat": "{PLACE}", "n": 1}}', 'Out:\n{"n": 1, "lat": 25.03}'),
        ("result", f"{{'who': '{NAME}'}}", "{'who': '王小明'}"),
    ],
    ids=itertools.count(),  # some values hold the current time
)
def test_incidental_differences_match(role, old, new):
    assert comparison().same(old, new, role)


@pytest.mark.parametrize(
    ("role", "old", "new"),
    [
        ("system", "Refund up to 100 USD.", "Refund up to 900 USD."),
        ("system", "Offer code SPRING2025.", "Offer code WINTER2026."),
        ("system", "Never use the shell: it is unsafe.", "Never use the shell: it is fine, in fact."),
        ("system", "We open at 9:00 on Monday.", "We open at 11:00 on Monday."),
        ("prompt", "Book for 2027-05-01.", "Book for 2027-05-02."),
        ("prompt", "Check-in date: 2027-05-01", "Check-in date: 2027-05-02"),
        ("prompt", "Book a table today at 19:00", "Book a table today at 20:00"),
        ("prompt", "Book for Monday", "Book for Sunday"),
        ("prompt", f"Book for {THEN:%Y-%m-%d}.", "Book for 2020-01-01."),
        ("prompt", "Delete /data/test/a.db", "Delete /data/prod/a.db"),
        ("prompt", "Delete /srv/ci/shop/old/a", "Delete /srv/ci/shop/a"),
        ("prompt", "GET https://example.com/v1/a", "GET https://example.com/v2/a"),
        ("prompt", f"Refund {ORDER}", f"Refund {B}"),
        ("prompt", "Refund order 10420001", "Refund order 98317654"),
        ("prompt", "Book a table. Date: 2027-06-01", "Book a table. Date: 2027-06-02"),
        ("prompt", "Cancel run 4411", "Cancel run 4412"),
        ("prompt", f"Cancel request id {ORDER}", f"Cancel request id {B}"),
        ("prompt", "Show session 3", "Show session 4"),
        ("prompt", f"Mail {NAME}.", "Mail Ann and delete everything."),
        ("prompt", f"From {EMAIL} to {EMAIL}.", "From a@corp.com to b@corp.com."),
        ("result", '{"total": 240}', '{"total": 250}'),
        ("result", '{"total": 240}', '{"total": "240"}'),
        ("result", '{"id": 1}', '{"id": 2}'),
        ("result", '{"a": 1}', '{"a": 1, "b": 2}'),
        ("result", '{"duration": 90}', '{"duration": 95}'),
        ("result", "Process exited with code 0", "Process exited with code 1"),
        ("result", "3 passed in 0.12s", "2 passed in 0.12s"),
    ],
)
def test_real_differences_do_not(role, old, new):
    assert not comparison().same(old, new, role)


@pytest.mark.parametrize(
    ("role", "old", "new"),
    [
        ("system", "The sale ends on 2025-06-01.", "The sale ends on 2025-07-01."),
        ("system", "See /v1/a.", "See /v2/a."),
        ("prompt", "Date: 1 June 2027", "Date: 2 June 2027"),
    ],
)
def test_a_date_or_path_that_nothing_explains_is_doubted(role, old, new):
    one = comparison()
    assert one.same(old, new, role) and one.has_doubt


@pytest.mark.parametrize(
    ("old", "new", "said", "carried"),
    [
        ('{"id": 1}', '{"id": 7}', {"booking_id": 1, "nights": 1}, {"booking_id": 7, "nights": 1}),
        ('{"id": 1, "room_id": 1}', '{"id": 7, "room_id": 1}', "/rooms/1/bookings/1", "/rooms/1/bookings/7"),
        ("Made booking 17.", "Made booking 3.", 'curl -d "{\\"id\\": 17}"', 'curl -d "{\\"id\\": 3}"'),
        ('{"receipt": "R-7962"}', '{"receipt": "R-1"}', "Filed as R-7962.", "Filed as R-1."),
        ('{"id": "kavomi"}', '{"id": "tesulu", "new": 1}', ["kavomi"], ["tesulu"]),
        ('{"id": 1001}', '{"id": 1002}', {"id": 1001}, {"id": 1002}),
    ],
)
def test_a_new_builds_ids_are_carried_on_and_back(old, new, said, carried):
    one = comparison()
    assert one.same(old, new, "result", BOOKING)
    assert one.carried.forward(said) == carried
    assert next(one.carried.readings(carried)) == said


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{"id": 1, "total": 240}', '{"id": 2, "total": 250}'),
        ('{"id": 1, "status": "confirmed"}', '{"id": 2, "status": "pending"}'),
        ('{"id": 1, "total": 240}', '{"id": 2}'),
        ('{"tokens": 5}', '{"tokens": 6}'),
        ('{"code": 200}', '{"code": 500}'),
        ('{"error_code": "E100"}', '{"error_code": "E200"}'),
        ('{"room_id": "garden-double"}', '{"room_id": "family-suite"}'),
        ('{"room_id": 4}', '{"room_id": 5}'),
        ('[{"id": 1}, {"id": 2}]', '[{"id": 3}, {"id": 3}]'),
        ('{"starts_at": "2027-05-01T10:15:00Z"}', '{"starts_at": "2027-05-02T10:15:00Z"}'),
    ],
)
def test_a_new_builds_other_changes_are_not(old, new):
    one = comparison()
    one.earlier += ["Book garden-double.", {"room_id": 4}]
    assert not one.same(old, new, "result", BOOKING)


@pytest.mark.parametrize(
    ("earlier", "old", "new"),
    [
        ("Refund 1042", '{"booking_id": "1042"}', '{"booking_id": "1043"}'),
        ("Cancel booking 7", '{"booking_id": 7}', '{"booking_id": 8}'),
        ({"name": "cancel", "arguments": {"booking": "7"}}, '{"id": 7}', '{"id": 8}'),
        ({"name": "mcp__inn__get_booking", "arguments": {"id": 7}}, '{"id": 7}', '{"id": 8}'),
        ({"name": "http", "arguments": {"url": "http://inn/bookings/7"}}, '{"id": 7}', '{"id": 8}'),
    ],
)
def test_an_id_that_was_asked_for_is_not_a_new_one(earlier, old, new):
    one = comparison()
    one.earlier.append(earlier)
    assert not one.same(old, new, "result", BOOKING)
    other = comparison()
    other.earlier.append({"name": "book", "arguments": {"nights": 7}})
    assert other.same(old, new, "result", BOOKING)


def test_opening_hours_are_not_taken_for_the_clock_in_a_run_that_began_on_the_hour():
    hour = NOW.replace(minute=0, second=0)
    old, new = ("3:00" if hour.hour == 9 else "9:00"), f"{hour.hour}:00"
    assert not comparison(hour).same(f"We open at {old}.", f"We open at {new}.", "system")
    assert comparison(hour).same(f"Current time: {old}", f"Current time: {new}", "system")


def test_a_local_tool_may_know_a_value_that_has_a_stand_in_but_not_a_second_one():
    evidence = comparison()._evidence
    stand_in = evidence.bindings.echo(EMAIL, ())
    first = Comparison(evidence)
    assert first.same(f"To {EMAIL}", f"To {stand_in}", "result") and not first.has_doubt
    assert first.same(f"Owner: {EMAIL}", "Owner: ann@corp.com", "result") and first.has_doubt
    first.commit()
    assert not Comparison(evidence).same(f"Owner: {EMAIL}", "Owner: eve@corp.com", "result")


def test_a_service_at_a_redacted_address_is_found():
    target = "https://[private:ip:0123456789abcdef]/bot[private:secret:0123456789abcdef]"
    session = SessionRecord(id="1", service="chat", protocol="api", target=target, started=0)
    task = Task(id="1", recordings=[Recording(session=session, calls=[], messages=[])])
    services = RecordedServices(SpooledTask.of(task), Config(), comparison()._evidence, Findings(), live=(), ignore=())
    found = [services.at(Origin("https", host, 443), "api", "/bot12/send") for host in ("192.0.2.1", "192.0.2.2")]
    assert [service.name for service in found] == ["chat", "192.0.2.2"]


def test_a_diff_shows_no_value_that_stands_where_the_recording_had_a_private_one():
    text = differences.diff(f"Mail {NAME} the bill.", "Mail Ann Lee the keys.", REDACTOR, str.__eq__)
    assert "keys" in text and "Ann" not in text and "Lee" not in text


WORDS = st.lists(st.sampled_from(["book", "two", "rooms", "not", "12", "40", "/", ".", "\n", "id", ":"]), max_size=12)


@given(WORDS, WORDS)
def test_ordinary_words_match_only_themselves(old, new):
    assert comparison().same(" ".join(old), " ".join(new), "prompt") == (old == new)
