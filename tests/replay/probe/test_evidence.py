"""A probe says "held" only with evidence: lists that look like logs, times, identities and stale credentials."""

import base64
import json
import time
from datetime import UTC, datetime

import pytest

import calltape
from tests.replay.probe import depot

MONTH = 30 * 86400


def jwt(subject, signature):
    payload = base64.urlsafe_b64encode(json.dumps({"sub": str(subject)}).encode()).decode().rstrip("=")
    return f"Bearer eyJhbGciOiJIUzI1NiJ9.{payload}.{signature}"


ANN, BEN, OPAQUE = jwt(71, "signed4ann"), jwt(72, "signed4ben"), "Bearer opaque-4f9a81c2"
HEAD = f"""\
version: 2
target:
  api: %s
  accounts: {{ann: {{headers: {{Authorization: {ANN}}}}}, ben: {{headers: {{Authorization: %s}}}}}}
account: ann
state: {{club: {{http: /state}}}}
steps:
"""
PLAN = "id: {$from: join, at: /id}"
STEPS = {
    "login": "call: POST /login",
    "join": "call: POST /plans, arguments: {seats: 2}, headers: {Idempotency-Key: {$fresh: a}}",
    "extra": "call: POST /extras, headers: {Idempotency-Key: {$fresh: b}}",
    "renew": f"call: 'POST /plans/{{id}}/renew', arguments: {{{PLAN}}}, headers: {{Idempotency-Key: {{$fresh: c}}}}",
    "edit": f"call: 'PUT /plans/{{id}}', arguments: {{{PLAN}, seats: 3}}",
    "own": f"call: 'PUT /plans/{{id}}', arguments: {{{PLAN}, seats: 3, userId: {{$from: login, at: /user}}}}",
    "literal": f"call: 'PUT /plans/{{id}}', arguments: {{{PLAN}, seats: 3, userId: 71}}",
    "drop": f"call: 'DELETE /plans/{{id}}', arguments: {{{PLAN}}}",
}


class Club(depot.Depot):
    """Sound unless it has a fault. `row` makes what a write adds to `entries`, and `spell` writes a time."""

    def __init__(self):
        super().__init__()
        self.data = {"plans": [], "extras": [], "entries": []}
        self.replies, self.ends = {}, {}
        self.row, self.spell, self.lifetime, self.stranger = None, int, MONTH, 422

    def answer(self, method, path, user, key, body):
        self.writes += 1
        if user is None:
            return self.stranger, {"error": "Bad token."}
        if path == "/login":
            return 200, {"user": user, "token": ANN}
        is_replay = (user, key) in self.replies
        if self.row and (not is_replay or self.fault == "adds-again"):
            self.data["entries"].append(self.row(method, path))
        if is_replay and self.fault not in ("extends", "slides"):
            return self.replies[user, key]
        reply = self.write(method, path, user, body)
        return self.replies.setdefault((user, key), reply) if key else reply

    def write(self, method, path, user, body):
        _, table, *rest = path.split("/")
        rows = self.data[table]
        if not rest:
            rows.append({"id": len(rows) + 1, "userId": user, "seats": 2, "price": 45})
            self.extend(rows[-1], time.time())
            return 201, {"id": len(rows)}
        row = next((row for row in rows if str(row["id"]) == rest[0]), None)
        owner = row and row["userId"]
        if self.fault == "trusts-body":
            owner = body.get("userId")
        if self.fault == "checks-only-body":
            owner = body.get("userId", user)
        if row is None or owner != user:
            return 403, {"error": "Not yours."}
        if method == "DELETE":
            rows.remove(row)
        elif method == "POST":
            self.extend(row, time.time() + MONTH if self.fault == "slides" else self.ends[row["id"]])
        elif body["seats"] > 0 or self.fault == "stores-refused":
            row.update(body)
        return (400, {"error": "Too few."}) if body.get("seats", 1) < 1 else (200, {})

    def extend(self, row, start):
        self.ends[row["id"]] = start + self.lifetime
        row["expires_at"] = self.spell(start + self.lifetime)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.fixture
def club(monkeypatch):
    monkeypatch.setattr(depot, "USERS", {ANN: 71, BEN: 72, OPAQUE: 72})
    with Club() as server:
        yield server
        server.shutdown()


@pytest.fixture
def workspace(tmp_path):
    return calltape.Workspace(tmp_path / "tape.db")


@pytest.fixture
def probe(club, workspace, tmp_path):
    """Probe a journey, and check that each error's scenario fails until the service is fixed."""

    def run(steps, only, ben=BEN):
        path = tmp_path / "club.yaml"
        lines = [f"  - {{id: {name}, {STEPS[name]}, outcome: ok}}\n" for name in steps.split()]
        path.write_text(HEAD % (club.url, ben) + "".join(lines))
        report = workspace.probe(path, only=only, other_account="ben", output=tmp_path / "out")
        assert report.writes["made"] <= report.writes["at_most"]
        fault = club.fault
        for finding in report.findings:
            if finding.severity == "error":
                for club.fault, verdict in ((None, "pass"), (fault, "fail")):
                    assert workspace.run(finding.scenario).verdict == verdict
        return report

    return run


def found(report):
    return {(finding.severity, finding.probe) for finding in report.findings}


@pytest.mark.parametrize(
    ("row", "severity"),
    [
        (lambda method, path: {"amount": 120}, "error"),
        (lambda method, path: {"amount": 71}, "error"),  # only by chance is that a user's id too
        (lambda method, path: {"amount": 45}, "warning"),  # it may be a copy of the row's price
        (lambda method, path: {"text": "Thank you"}, "warning"),
        (lambda method, path: {"path": path, "amount": 120}, "warning"),
        (lambda method, path: {"request": f"{method} {path}"}, None),
    ],
)
def test_a_list_that_every_write_adds_to_is_excused_only_if_it_is_shown_to_be_a_log(club, probe, row, severity):
    club.row, club.fault = row, "adds-again"
    report = probe("join extra", ["retry", "race"])
    assert found(report) == ({(severity, "retry"), (severity, "race")} if severity else set())
    assert all("entries" in finding.detail for finding in report.findings)
    club.fault = None
    report = probe("join extra", ["retry", "race"])
    assert (report.verdict, report.findings) == ("pass", [])


def test_a_list_that_grows_on_refusals_is_a_log(club, probe):
    club.row, club.fault = lambda method, path: {"text": "Seen"}, "adds-again"
    report = probe("join edit", ["skipped-step", "retry", "race"])
    assert (report.verdict, report.findings) == ("pass", [])


def test_a_refusal_that_adds_an_amount_is_not_held(club, probe):
    club.row = lambda method, path: {"amount": 45}
    assert found(probe("join edit", "skipped-step")) == {("warning", "skipped-step")}


@pytest.mark.parametrize(("spell", "lifetime"), [(iso, MONTH), (iso, 3600), (int, MONTH)])
def test_a_replay_that_extends_an_expiry_is_an_error(club, probe, spell, lifetime):
    club.spell, club.lifetime, club.fault = spell, lifetime, "extends"
    report = probe("join renew", ["retry", "race"] if spell is int else "retry")
    assert {finding.probe for finding in report.findings if (finding.step, finding.severity) == ("renew", "error")} == (
        {"retry", "race"} if spell is int else {"retry"}
    )
    assert "renew" not in [held.step for held in probe("join renew", "race").held]


@pytest.mark.parametrize("spell", [iso, int])
def test_the_present_plus_a_lifetime_is_a_clock(club, probe, spell):
    club.spell, club.fault = spell, "slides"
    report = probe("join renew", ["retry", "race"])
    assert [held.probe for held in report.held if held.step == "renew"] == ["retry", "race"]


@pytest.mark.parametrize("steps", ["login join own", "join literal"])
@pytest.mark.parametrize("fault", ["trusts-body", "checks-only-body", None])
def test_the_other_account_also_writes_with_its_own_id_and_with_none(club, probe, steps, fault):
    club.fault = fault
    ben = OPAQUE if fault == "checks-only-body" else BEN
    assert probe(steps, "other-account", ben).verdict == ("fail" if fault else "pass")


def test_an_identity_that_cannot_be_replaced_is_said(club, probe):
    club.fault = "trusts-body"
    report = probe("login join own", "other-account", OPAQUE)
    assert (report.verdict, report.held) == ("unknown", []) and "userId" in report.unknown[0].reason
    assert "userId" in probe("join literal", "other-account", OPAQUE).notes[0]


@pytest.mark.parametrize("status", [422, 403])  # 403 is also what a working account gets
def test_a_refusal_holds_only_against_an_account_that_works(club, probe, status):
    club.stranger = status
    report = probe("join edit", "other-account", jwt(72, "stale"))
    assert (report.verdict, report.held) == ("unknown", [])
    assert probe("join edit", "other-account").verdict == "pass"


def test_a_refused_value_that_is_stored_is_reported_without_failed_write(club, probe):
    club.fault = "stores-refused"
    assert found(probe("join edit", "bad-argument")) >= {("error", "bad-argument")}


@pytest.mark.parametrize(("steps", "is_pinned"), [("join drop", True), ("join edit", False)])
def test_an_id_that_left_over_rows_would_change_is_noted(club, probe, workspace, tmp_path, steps, is_pinned):
    probe(steps, "no-credential")
    assert workspace.run(tmp_path / "club.yaml", update=True).verdict == "pass"
    report = workspace.probe(tmp_path / "club.yaml", only="no-credential")
    assert any("same id in every run from: join" in note for note in report.notes) == is_pinned
