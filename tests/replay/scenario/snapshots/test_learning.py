"""What calibration loosens must pass on every later run, and must still catch a bad build."""

import base64
import copy
import random
import re
import time
import uuid
from datetime import UTC, datetime

import pytest

from calltape_proxy.values import pointer, walk
from calltape_replay.scenario.snapshots import clock
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.observing import stored_run
from tests.replay.scenario.snapshots.simulation import DAY, START, Simulation, iso

SEEDS = [{"id": 1, "title": "Lamp", "total": 5}, {"id": 2, "title": "Pen", "total": 7}]


def put(location, value):
    def change(replies):
        new = value(pointer.get(replies, location, selectors=True)) if callable(value) else value
        replies.update(pointer.put(replies, location, new, selectors=True))

    return change


def dated(now, form, days=0):
    return datetime.fromtimestamp(now + days * DAY, UTC).strftime(form)


RANDOM = {
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
    "short hex": lambda rng: f"ord_{rng.getrandbits(48):012x}",
    "sha": lambda rng: f"{rng.getrandbits(160):040x}",
    "url-safe": lambda rng: base64.urlsafe_b64encode(rng.randbytes(15)).decode(),
    "base64": lambda rng: base64.b64encode(rng.randbytes(16)).decode(),
    "digits": lambda rng: f"R-{rng.randrange(10**6):06}",
    "number": lambda rng: rng.randrange(10**10),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", RANDOM.values(), ids=RANDOM)
def test_a_random_id_is_linked_wherever_it_occurs(make, seed):
    def journey(number, now):
        id_ = make(random.Random(seed * 1000 + number))
        return {"do": {"id": id_, "total": 9}, "read": f"Order {id_} costs 9\nSee /orders/{id_}?full=1"}

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/do/id", make(random.Random(-1)))) == "fail"
    assert simulation.verdict(put("/read", lambda text: text.replace("costs 9", "costs 8"))) == "fail"


def test_a_link_is_kept_only_if_it_holds_in_every_run():
    simulation = Simulation(lambda number, now: {"do": {"id": number + 1, "number": 1}})
    simulation.assert_keeps_passing()
    assert simulation.verdict(lambda replies: replies["do"].update(number=replies["do"]["id"])) == "fail"


CLOCKS = {
    "seconds": lambda now: iso(now),
    "milliseconds": lambda now: iso(now, "milliseconds").replace("+00:00", "Z"),
    "minutes": lambda now: f"It is {dated(now, '%Y-%m-%d %H:%M')} now",
    "time of day": lambda now: f"It is {dated(now, '%I:%M %p')} now",
    "another zone": lambda now: dated(now + 8 * 3600, "%Y-%m-%d %H:%M:%S"),
    "expiry": lambda now: iso(now + 900),
    "unix": lambda now: int(now),
    "unix milliseconds": lambda now: int(now * 1000),
    "http": lambda now: dated(now, "%a, %d %b %Y %H:%M:%S GMT"),
    "file name": lambda now: f"page-{dated(now, '%Y-%m-%dT%H-%M-%S')}-050Z.yml",
    "ctime": lambda now: time.asctime(time.gmtime(now)),
}
CALENDARS = {
    "today": lambda now: dated(now, "%Y-%m-%d"),
    "due date": lambda now: dated(now, "%Y-%m-%d", 30),
    "in words": lambda now: f"Due on {dated(now, '%A, %B %d, %Y', 14)}.",
    "in a number": lambda now: f"INV-{dated(now, '%Y%m%d')}-A",
    "a time today": lambda now: dated(now, "%Y-%m-%dT14:30:00+00:00"),
    "with its weekday": lambda now: {"date": iso(now)[:10], "day": dated(now, "%A")},
    "days left": lambda now: {"days_left": int((START + 400 * DAY) // DAY - now // DAY)},
}


@pytest.mark.parametrize("spell", CLOCKS.values(), ids=CLOCKS)
def test_a_time_keeps_its_offset_from_the_clock(spell):
    simulation = Simulation(lambda number, now: {"read": {"at": spell(now)}})
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read/at", spell(simulation.now + 3600))) == "fail"


def test_the_right_instant_in_another_zone_fails_unless_the_machine_is_in_that_zone(monkeypatch):
    def zoned(now, hours):
        return dated(now + hours * 3600, f"%Y-%m-%dT%H:%M:%S{hours:+03}:00")

    monkeypatch.setattr(clock, "local_zone", lambda now: 0)
    simulation = Simulation(lambda number, now: {"read": {"taipei": zoned(now, 8), "local": zoned(now, 0)}})
    assert simulation.verdict(put("/read/taipei", zoned(simulation.now, 0))) == "fail"
    assert simulation.verdict(put("/read/taipei", zoned(simulation.now, 9))) == "note"
    assert simulation.verdict(put("/read/local", zoned(simulation.now, -5))) == "fail"
    monkeypatch.setattr(clock, "local_zone", lambda now: -5 * 3600)
    assert simulation.verdict(put("/read/local", zoned(simulation.now, -5))) == "pass"


@pytest.mark.parametrize("spell", CALENDARS.values(), ids=CALENDARS)
def test_a_date_that_did_not_move_in_calibration_passes_tomorrow(spell):
    simulation = Simulation(lambda number, now: {"read": {"on": spell(now)}})
    assert simulation.verdict(put("/read/on", spell(simulation.now + DAY))) == "fail"
    simulation.assert_keeps_passing()


def test_a_fixed_date_stays_exact_and_a_chosen_time_may_not_slip():
    simulation = Simulation(lambda number, now: {"read": {"born": "1999-01-02", "at": "2026-03-10T08:30:00+00:00"}})
    assert simulation.verdict(put("/read/at", "2026-03-10T09:30:00+00:00")) == "fail"
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read/born", "1999-01-03")) == "fail"


def test_a_weekday_alone_and_a_countdown_pass():
    simulation = Simulation(lambda number, now: {"read": {"day": dated(now, "%A"), "wait": int(START + 1e8 - now)}})
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read/day", "Sunday")) != "fail"


COUNTDOWNS = {
    "number": lambda left: left,
    "sentence": lambda left: f"It closes in {left} seconds.",
    "units": lambda left: f"{left // 86400}d {left // 3600 % 24}h {left // 60 % 60}m {left % 60}s left",
    "clock": lambda left: f"{left // 3600 % 24:02}:{left // 60 % 60:02}:{left % 60:02}",
    "ago": lambda left: f"Seen {(10**8 - left) // 60 + 5} minutes ago by Ann",
}


@pytest.mark.parametrize("spell", COUNTDOWNS.values(), ids=COUNTDOWNS)
def test_a_countdown_may_tick_between_two_steps(spell):
    def journey(number, now):
        left = int(START + 10**8 - now - 0.5)
        return {"read": {"wait": spell(left)}, "again": {"wait": spell(left - (number > 5))}}

    Simulation(journey).assert_keeps_passing()


def test_a_second_row_with_this_runs_time_is_not_an_earlier_runs():
    made = []

    def journey(number, now):
        made.append({"id": len(made) + 1, "text": "Milk", "at": iso(now, "milliseconds")})
        return {"do": made[-1], "read": made}

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    made.append({"id": len(made) + 1, "text": "Milk", "at": iso(simulation.now + 0.09, "milliseconds")})
    assert simulation.verdict(None) == "fail"


def test_a_long_list_that_varies_in_order_is_compared_row_by_row():
    def journey(number, now):
        rows = [{"id": each, "since": "2026-03-01", "total": each * 3} for each in range(200)]
        return {"read": random.Random(number).sample(rows, len(rows))}

    simulation = Simulation(journey)
    assert simulation.verdict(None) == "note"
    assert simulation.verdict(put("/read/7/total", -1)) == "fail"


def test_a_service_may_be_set_up_again():
    simulation = Simulation(lambda number, now: {"read": {"created": iso(START - 500)}})
    simulation.now += DAY
    assert simulation.verdict(put("/read/created", iso(simulation.now - 77))) == "pass"
    assert simulation.verdict(put("/read/created", iso(START - 500 + 3600))) == "fail"
    assert simulation.verdict(put("/read/created", iso(simulation.now + 0.1, "milliseconds"))) == "fail"


@pytest.mark.parametrize("shift", [0, 51], ids=["within a minute", "across a minute"])
def test_a_clock_that_shows_whole_minutes(shift):
    simulation = Simulation(lambda number, now: {"read": {"at": iso((now + shift) // 60 * 60), "eta": "in 2 hours"}})
    assert simulation.verdict(put("/read/eta", "in 3 hours")) == "fail"
    simulation.assert_keeps_passing()


def test_a_size_may_wobble_and_not_halve():
    simulation = Simulation(lambda number, now: {"do": {"git_size": 26338, "page_size": 20}})
    assert simulation.verdict(put("/do/git_size", 26336)) == "note"
    assert simulation.verdict(put("/do/git_size", 13000)) == "fail"
    assert simulation.verdict(put("/do/page_size", 21)) == "fail"


def test_a_size_that_rose_in_step_with_an_id_by_chance_is_not_held_to_it():
    simulation = Simulation(lambda number, now: {"do": {"id": number + 9, "size": 26288 + number % 4}})
    simulation.assert_keeps_passing()


def test_a_count_grows_by_exactly_the_same_amount():
    def journey(number, now):
        return {"before": {"count": 3 + number}, "do": {"balance": 25 * number + 10}, "after": {"count": 4 + number}}

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/after/count", lambda count: count + 1)) == "fail"
    assert simulation.verdict(put("/do/balance", lambda balance: balance + 1)) == "fail"
    assert simulation.verdict(lambda replies: replies.update(before={"count": 0}, after={"count": 1})) == "fail"


def order(number, status="open"):
    return {"id": number + 3, "title": "Desk", "total": 9, "status": status, "ref": f"{hash((number, 1)) % 2**40:x}k"}


def shop(number, now, arrange=list):
    earlier = [order(each, "paid") for each in range(number)]
    return {
        "before": arrange(SEEDS + earlier),
        "do": order(number),
        "during": arrange([*SEEDS, *earlier, order(number)]),
        "do_pay": order(number, "paid"),
        "after": {"count": number + 3, "rows": arrange([*SEEDS, *earlier, order(number, "paid")])},
    }


ROW_FAULTS = {
    "repeated": lambda rows: [*rows, rows[-1]],
    "written twice": lambda rows: [*rows[:3], order(77, "paid"), *rows[3:]],
    "lost at the end": lambda rows: rows[:-1],
    "lost at the start": lambda rows: rows[1:],
    "lost in the middle": lambda rows: rows[:2] + rows[3:],
    "backwards": lambda rows: rows[::-1],
    "changed": lambda rows: [row | {"total": 0} if index == 2 else row for index, row in enumerate(rows)],
}


@pytest.mark.parametrize("arrange", [list, lambda rows: rows[::-1]], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("place", ["/before", "/during", "/after/rows"])
def test_a_list_grows_by_exactly_the_same_rows(arrange, place):
    simulation = Simulation(lambda number, now: shop(number, now, arrange))
    simulation.assert_keeps_passing()
    assert {name for name, fault in ROW_FAULTS.items() if simulation.verdict(put(place, fault)) != "fail"} == set()
    simulation.number = 0  # the service is back at its seed
    assert not simulation.failures(simulation.run())


def test_lines_and_tables_by_id_grow_too():
    def journey(number, now):
        lines = [f"- [{each + 1}] Buy milk (due {iso(START - 90 * DAY + each * 7000)})" for each in range(number + 1)]
        notes = {f"note-{each + 1}": {"text": "Buy milk"} for each in range(number + 1)}
        return {
            "do": f"Added note {number + 1}",
            "read": "\n".join([f"{number + 1} notes:", *lines, "End"]),
            "map": notes,
        }

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read", lambda text: text.replace("End", text.split("\n")[-2] + "\nEnd"))) == "fail"
    assert simulation.verdict(put("/map", lambda notes: dict(list(notes.items())[:-1]))) == "fail"


def test_a_page_that_grows_renumbers_the_lines_below():
    def page(items):
        lines = ["- list [ref=e2]:", "  - listitem [ref=e3]: 2 x Bread"]
        lines += [f"  - listitem [ref=e{4 + each}]: 3 x Milk" for each in range(items)]
        lines += [f"- paragraph [ref=e{4 + items}]: {items + 1} items"]
        return "\n".join(lines + [f"- generic [ref=e{5 + items + each}]" for each in range(4)])

    simulation = Simulation(
        lambda number, now: {"do_open": "Opened", "before": page(number), "after": page(number + 1)}
    )
    simulation.assert_keeps_passing()
    without_last_item = lambda text: re.sub(r"  - listitem.*\n(?=- paragraph)", "", text)  # noqa: E731
    assert (
        simulation.verdict(
            lambda replies: replies.update({key: without_last_item(text) for key, text in replies.items()})
        )
        == "fail"
    )
    assert simulation.verdict(put("/after", lambda text: re.sub(r"- paragraph.*\n", "", text))) == "fail"
    simulation.number = 0
    assert not simulation.failures(simulation.run())


def test_a_fresh_name_is_expected_wherever_it_shows():
    def name(number):
        return f"site{100000000 + number}" if number else "site"

    def journey(number, now):
        names = [{"name": name(each), "url": f"/bob/{name(each)}.git"} for each in range(number + 1)]
        return {"do": names[-1], "read": [{"name": "docs", "url": "/bob/docs.git"}, *names]}

    simulation = Simulation(journey, given=lambda number: {"fresh:suffix": name(number)[4:]})
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/do/url", "/bob/site.git")) == "fail"
    assert simulation.verdict(put("/read", lambda rows: rows[:-1])) == "fail"


def test_the_latest_few_rows_slide():
    def journey(number, now):
        rows = [*SEEDS, *({"id": 0, "title": word, "total": 1} for word in "abcd"), *map(order, range(number + 1))]
        return {"do": order(number), "read": rows[::-1][:6]}

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read", lambda rows: rows[1:])) == "fail"


def test_a_page_may_fill_up_after_calibration():
    def journey(number, now):
        return {"do": order(number), "read": [*SEEDS, *map(order, range(number + 1))][::-1][:10]}

    simulation = Simulation(journey, limits={"read": 10})
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/read", lambda rows: [order(0), *rows[1:]])) == "fail"


def test_two_tables_that_count_in_step_may_drift_apart():
    skipped = 0  # orders of runs that stopped before their payment

    def journey(number, now):
        payment = {"id": number + 1, "order_id": number + 1 + skipped}
        return {"do": {"id": payment["order_id"]}, "do_pay": payment, "read": {"paid": payment}}

    simulation = Simulation(journey, creates={"do", "do_pay"})
    assert simulation.verdict(put("/do_pay/order_id", 77)) == "fail"
    assert simulation.verdict(put("/read/paid/id", 77)) == "fail"
    skipped = 1
    simulation.assert_keeps_passing()


def test_a_count_that_is_read_once_is_held_to_the_new_rows_id():
    def journey(number, now):
        return {
            "do_add_note": {"id": number + 11},
            "list_notes": {"count": number + 1, "text": f"{number + 1} note{'s' * bool(number)}"},
        }

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert simulation.verdict(lambda replies: replies["list_notes"].update(count=40, text="40 notes")) == "fail"
    simulation.number = 0
    assert not simulation.failures(simulation.run())


def test_an_order_that_varies_is_a_note_and_its_rows_still_count():
    def journey(number, now):
        rows = [*SEEDS, order(number), {"id": 0, "title": "Ink", "total": 1}]
        return {"do": order(number), "read": random.Random(number).sample(rows, 4)}

    simulation = Simulation(journey)
    simulation.assert_keeps_passing()
    assert "note" in {simulation.verdict(put("/read", lambda rows: rows[::-1])) for _ in range(3)}
    assert simulation.verdict(put("/read", lambda rows: [rows[0], *rows[:-1]])) == "fail"


def test_the_first_run_may_differ_from_the_rest():
    simulation = Simulation(lambda number, now: {"do": {"created": number == 0, "version": "b" if number else "a"}})
    simulation.number = 0
    assert not simulation.failures(simulation.run())
    assert simulation.verdict(put("/do/version", "c")) == "fail"


def test_every_changed_value_of_a_calibrated_journey_is_caught():
    snapshot = Simulation(shop).snapshot
    survivors = []
    for name, view in stored_run(snapshot).views.items():
        for path, leaf in walk.leaves(view["data"], ("data",)):
            run = stored_run(snapshot)
            run.views[name] = pointer.put(copy.deepcopy(view), pointer.join(path), leaf * 2)
            if not any(difference.fails for difference in compare(snapshot, run)):
                survivors.append(path[-1])
    assert set(survivors) <= {"id", "ref"}  # of the rows that earlier runs left


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes], ids=["one line", "wrapped"])
@pytest.mark.parametrize("body", ["", "Café opens at 9. " * 8], ids=["short", "long"])
def test_text_in_base64_is_loosened_only_where_it_moved(encode, body):
    def file(text):
        return encode(text.encode()).decode()

    def suffix(number):
        return f"{100_000_000 + number}" if number else ""

    simulation = Simulation(
        lambda number, now: {"read": {"content": file(f"# site{suffix(number)}\n\n{body}")}},
        given=lambda number: {"fresh:suffix": suffix(number)},
    )
    simulation.assert_keeps_passing()
    for wrong in ("# other{}\n\n" + body, "# site{}\n\nTODO", "# site\n\n" + body, "x"):
        assert simulation.verdict(put("/read/content", file(wrong.format(suffix(simulation.number))))) == "fail"


@pytest.mark.parametrize(
    "tokens",
    [
        ["1xj6Uw", "1xj6V0", "1xj6V2", "1xj6V3", "1xj6VB"],
        [f"695492{tick}c1d2e3f4a5b6c7d8{tick}" for tick in ("01", "42", "43", "45", "4b")],
        ["A" * 20, "Rc-Zd7U33Zkv92xGM9m3", "qE9a80Rj-PYVrFUToIXS", "rPJvtDouY8YZxIKb-FRu", "NRbjKshGw6v0rB9NhvFN"],
        ["A" * 20, "Rc/Zd7U33Zkv92xGM9m3", "qE9a80Rj/PYVrFUToIXS", "rPJvtDouY8YZxIKb/FRu", "NRbjKshGw6v0rB9NhvFN"],
    ],
    ids=["base 62", "hex", "dash", "slash"],
)
def test_a_token_is_not_held_to_a_structure_that_three_runs_shared_by_chance(tokens):
    simulation = Simulation(lambda number, now: {"do": {"stamp": tokens[min(number, 4)], "total": 9}})
    simulation.assert_keeps_passing()
    assert simulation.verdict(put("/do/total", 8)) == "fail"


@pytest.mark.parametrize(("other_logins", "gain", "verdict"), [(5, 1, "pass"), (0, 2, "fail")])
def test_a_count_in_the_state_is_not_tied_to_an_id_that_kept_pace_with_it(other_logins, gain, verdict):
    def changes(before, gain):
        return ({"at": "/users/id=1/login_count", "before": before, "after": before + gain},)

    simulation = Simulation(lambda number, now: {"do": {"id": number + 1}, "state": changes(number, 1)})
    later = changes(simulation.number + other_logins, gain)
    assert simulation.verdict(lambda replies: replies.update(state=later)) == verdict
