"""From a recording to a calibrated scenario, on a real service that is never reset, and then through other builds."""

import base64
import contextlib
import os
import pty
import subprocess

import httpx2 as httpx
import pytest

import calltape
from calltape_proxy.model.errors import SetupError
from calltape_replay.scenario import calibration
from calltape_replay.scenario.loading import load_scenario
from tests.replay.scenario.forge import Forge
from tests.support.processes import CALLTAPE


@pytest.fixture
def forge():
    with contextlib.closing(Forge()) as service:
        yield service


class Project:
    """A scenario file that was drafted from a recording."""

    def __init__(self, ws, forge):
        self.ws, self.forge = ws, forge
        self.workspace = calltape.Workspace(ws.tape)
        self.path = ws.folder / "made.yaml"

    def record(self, journey, workspace=None, **options):
        with (
            (workspace or self.workspace).proxy(api=self.forge.url) as proxy,
            httpx.Client(base_url=proxy.url, trust_env=False) as http,
        ):
            journey(http)
        self.workspace.scenario("last", self.path, **options)
        return self

    def run(self, *flaws, **options):
        self.forge.flaws = set(flaws)
        self.report = self.workspace.run(self.path, **options)
        self.result = self.report.scenarios[0]
        self.said = " ".join([check.detail for check in self.result.problems] + self.result.notes)
        return self.report.exit_status

    def calibrate(self, *flaws, **options):
        assert self.run(*flaws, update=True, **options) == 0, self.said
        return self

    @property
    def text(self):
        return self.path.read_text()


@pytest.fixture
def project(ws, forge, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", ws.env["XDG_CONFIG_HOME"])
    monkeypatch.delenv("CALLTAPE_KEY", raising=False)
    monkeypatch.chdir(ws.folder)
    monkeypatch.setattr(calibration, "_MIN_SPAN", 0)  # this service's times have microseconds
    return Project(ws, forge)


def publish(http):
    http.post("/repos", json={"name": "site", "title": "Home page"})
    http.get("/repos/site")
    http.get("/repos")
    http.get("/repos/absent")


def browse(http):
    http.get("/repos")


def test_a_journey_passes_ten_times_and_catches_each_bad_build(project, forge):
    project.record(publish, state="/state").calibrate()
    assert "appends a suffix to 'site'" in project.said
    assert "409" not in [str(reply.status) for reply in load_scenario(project.path).scenario.snapshot.replies.values()]
    assert [repo["title"] for repo in forge.repos[1:]] == ["Home page"] * 4  # the recording, and three runs
    assert project.run(runs=10, strict=True) == 0, project.report.changes
    assert len({repo["name"] for repo in forge.repos}) == 15

    for flaw in ("reversed", "no-count", "zero-count", "headline", "starred", "leaky", "logs-twice", "broken"):
        assert project.run(flaw) == 1, flaw
        assert "corp-mail" not in str(project.report.as_json())
        assert all(sides["expected"] != sides["actual"] for sides in project.result.compared.values())
        if flaw == "starred":
            sides = project.result.compared["post_repos"]
            assert sides["actual"]["data"] == sides["expected"]["data"] | {"stars": 1}
        assert flaw != "logs-twice" or "/log repeats a row" in project.said
    for flaw in ("new-field", "reworded"):
        assert project.run(flaw) == 0, project.said
        assert project.result.differences
        assert project.run(flaw, strict=True) == 1
    before = project.text
    assert project.calibrate().text == before
    forge.reset()
    assert project.run() == 0, project.said


def test_a_sign_up_gets_a_fresh_email_and_nothing_private_is_stored(project, forge):
    project.record(lambda http: http.post("/users", json={"email": "cy@corp-mail.com"}))
    assert project.run(strict=True) == 0, project.said
    assert project.calibrate().run(runs=2, strict=True) == 0, project.said
    assert len(set(forge.users)) == 7
    assert project.run("no-cookie") == 1
    assert "ghp_" not in project.text
    assert not any(email in project.text for email in forge.users)


@pytest.mark.parametrize(("good", "bad"), [((), ("reversed",)), (("reversed",), ())], ids=["oldest", "newest"])
def test_a_list_of_invented_people_grows_and_a_silent_collision_is_repaired(project, forge, good, bad):
    def journey(http):
        http.post("/users", json={"email": "cy@corp-mail.com"})
        http.get("/users")
        http.post("/topics", json={"topics": [{"name": "web"}, {"name": "blog"}]})

    assert project.record(journey).calibrate(*good).run(*good, strict=True) == 0, project.said
    assert "any: true" not in project.text
    assert project.text.count("$fresh: suffix") == 2
    assert project.run(*bad) == 1
    forge.reset()
    assert project.run(*good) == 0, project.said


def retitle(http):
    http.post("/repos", json={"name": "site", "title": "A"})
    http.patch("/repos/docs", json={"title": "User guide"})
    http.get("/repos/docs")


def test_a_write_that_repeats_the_recording_is_made_to_change_something(project):
    project.record(retitle, state="/state").calibrate()
    assert "appends a suffix to 'User guide'" in project.said
    assert "changed nothing" not in project.said
    assert project.run(runs=2, strict=True) == 0, project.said
    assert project.run("patch-ignored") == 1


def test_a_write_that_cannot_be_made_to_change_something_is_named(project, forge):
    project.record(retitle, state="/state").calibrate("fixed-titles")
    assert "would pass if they did nothing: patch_repos_docs." in project.said
    assert project.run() == 0, project.said
    assert forge.repos[0]["title"] == "User guide"


def test_without_a_state_a_write_that_may_change_nothing_is_named(project):
    project.record(retitle).calibrate("fixed-titles")
    assert "even if they do nothing: patch_repos_docs." in project.said


@pytest.mark.parametrize(
    ("sent", "state"),
    [
        ({"stars": 5}, "/state"),
        ({"archived": False}, None),
        ({"title": "User guide", "stars": 5, "public": True, "theme": "dark", "prep_time": 20}, "/state"),
        ({"name": "docs", "stars": "5.50", "theme": "dark"}, None),
    ],
)
def test_a_dropped_write_of_what_the_recording_left_is_caught(project, forge, monkeypatch, sent, state):
    def journey(http):
        http.patch("/repos/docs", json=sent, headers={"x-team": "blue-team"})
        if not state:
            http.get("/repos/docs")

    project.record(journey, state=state or ())
    project.path.write_text(project.text.replace("blue-team", "'${TEAM}'"))
    monkeypatch.setenv("TEAM", "blue-team")
    project.calibrate()
    assert "the new step prime_patch_repos_docs first sends another value" in project.said
    assert "nothing" not in project.said
    assert project.text.count("${TEAM}") == 2
    values = sent.keys() - {"name", "title"}
    assert all(forge.repos[0][key] == sent[key] for key in values)
    for flaw in ("patch-ignored", *(f"drops-{key}" for key in values)):
        assert project.run(flaw) == 1, flaw
    assert project.run(strict=True) == 0, project.said
    before = project.text
    assert project.calibrate().text == before


def star_and_unstar(http):
    http.post("/repos/docs/star")
    http.post("/repos/docs/unstar")


def test_a_write_that_a_later_step_undoes_is_checked_all_the_same(project):
    def journey(http):
        star_and_unstar(http)
        http.post("/repos", json={"name": "trial", "title": "Scratch"})
        http.delete("/repos/trial")

    project.record(journey, state="/state").calibrate()
    assert project.run(runs=2, strict=True) == 0, project.said
    for flaw in ("stars-ignored", "title-not-stored", "stars-twice"):
        assert project.run(flaw) == 1, flaw
    assert "that later steps undo, /repos/id=1/stars after the change is 5; expected 4" in project.said
    before = project.text
    assert project.calibrate().text == before
    assert project.run("delete-ignored") == 1


def test_what_only_some_runs_see_for_a_moment_fails_no_good_build(project):
    project.record(star_and_unstar, state="/state").calibrate("stray-job")
    assert "differed between runs, so it is not checked" in project.said
    assert project.run("stray-job", runs=2, strict=True) == 0, project.said


def close_an_issue(http):
    number = http.post("/issues", json={"title": "Typo"}).json()["number"]
    http.post(f"/issues/{number}/close")


@pytest.mark.parametrize("state", ["/state", ()], ids=["state", "read"])
def test_a_wrong_link_that_the_service_accepts_is_found_by_its_lack_of_effect(project, forge, state):
    def journey(http):
        close_an_issue(http)
        if not state:
            http.get("/newest-issue")

    project.record(journey, state=state).calibrate()
    assert "accepted a wrong link" in project.said
    assert "Check their `$from`" not in project.said
    assert project.run(strict=True) == 0, project.said
    assert not forge.issues[-1]["open"]
    assert project.run("close-ignored") == 1


def test_a_link_that_nothing_proves_is_named(project):
    project.record(close_an_issue).calibrate()
    assert "no reply showed which is right: post_issues_close." in project.said


def test_a_scenario_is_never_written_over_the_tapes_own_files(project, ws):
    project.record(browse)
    for ending in ("", ".key", "-wal", "-shm"):
        with pytest.raises(SetupError, match="part of the tape"):
            project.workspace.scenario("last", f"{ws.tape}{ending}")


def test_a_write_is_left_as_it_was_where_there_is_a_reset(project):
    project.record(retitle, state="/state", reset="/reset").calibrate()
    assert "suffix" not in project.said and "nothing" not in project.said
    assert project.run("patch-ignored") == 1


def test_a_private_value_is_compared_exactly_where_the_key_is_the_same(project, monkeypatch):
    project.record(lambda http: http.get("/owner")).calibrate()
    assert project.run("wrong-owner") == 1
    assert "corp-mail" not in project.said + project.text
    monkeypatch.setenv("CALLTAPE_KEY", "another machine's own key")
    project.workspace = calltape.Workspace(project.ws.folder / "other.db")
    assert project.run() == 0
    assert "only by kind" in project.said


def test_a_journey_that_cannot_be_repeated_says_how_to_reset(project):
    draft = project.record(lambda http: http.post("/redeem", json={})).text
    assert project.run(update=True) == 1
    assert "cannot be repeated" in project.said and "--reset" in project.said and "--start" in project.said
    assert project.text == draft
    project.workspace.scenario(project.workspace.sessions()[-1].id, project.path, reset="/reset")
    assert project.calibrate().run(runs=2) == 0


@pytest.mark.parametrize("path", ["/repos", "/graphql"])
def test_a_failure_replaces_a_success_only_with_accept_errors(project, path):
    before = project.record(lambda http: http.post(path, json={"name": "site", "title": "A"})).calibrate().text
    assert project.run("broken", update=True) == 1
    assert "--accept-errors" in project.said
    assert project.text == before
    project.calibrate("broken", accept_errors=True)
    assert project.run("broken") == 0
    assert project.run() == 1


def test_update_stores_new_fields_as_well_as_lost_ones_and_keeps_what_was_written(project):
    project.record(browse).calibrate(runs=1)
    mine = "      varies:\n        /data/0/stars: {any: true}\n"
    project.path.write_text("# Mine.\n" + project.text.replace("      varies:\n", mine) + "tags: [smoke]\n")
    project.calibrate("headline")
    assert {(change.change, change.path) for change in project.result.stored} == {
        ("lost", "/data/0/title"),
        ("added", "/data/0/headline"),
    }
    assert project.text.startswith("# Mine.\n") and "tags: [smoke]" in project.text
    assert project.run("headline", "starred", strict=True) == 0, project.said
    assert project.run() == 1
    assert "/0/headline is missing" in project.said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.json", '{"version": 2, "steps": [{"call": "GET /repos"}], "optional_inputs": {"a": "[private:a]"}}'),
        ("s.yaml", "\ufeff---\r\nversion: 2\r\nsteps:\r\n- GET /repos  # all\r\n...\r\n"),
        ("s.yaml", "  version: 2\n  steps: [GET /repos]"),
    ],
    ids=["json", "windows", "indented"],
)
def test_a_file_is_updated_however_it_was_saved(project, forge, name, text):
    project.path = project.path.with_name(name)
    project.path.write_bytes(text.encode())
    for flaws in ((), ("starred",)):
        assert project.calibrate(*flaws, runs=1, api=forge.url).run(*flaws, api=forge.url) == 0, project.said
    assert project.run(api=forge.url) == 1
    assert (b"\r\n" in project.path.read_bytes()) == ("\r\n" in text)


def test_one_run_keeps_what_an_earlier_calibration_learned(project):
    project.record(lambda http: http.post("/repos", json={"name": "site", "title": "A"})).calibrate()
    assert project.calibrate("starred", runs=1).run("starred") == 0, project.said
    assert project.run() == 1


def test_a_limit_counts_each_run_afresh(project, ws):
    (rules := ws.folder / "rules.yaml").write_text("version: 2\nrules: [{tool: 'POST *', action: allow, limit: 1}]")
    project.workspace = calltape.Workspace(ws.tape, rules)
    project.record(lambda http: http.post("/graphql", json={})).calibrate()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_update_asks_about_each_change_in_a_terminal(project, forge, ws):
    project.record(browse).calibrate()
    forge.flaws = {"starred", "new-field"}
    terminal, other_end = pty.openpty()
    os.write(terminal, b"n\ny\n")
    command = [*CALLTAPE, "run", "--update", "--runs", "1", project.path]
    done = subprocess.run(command, stdin=other_end, stdout=other_end, stderr=other_end, env=ws.env, timeout=120)
    shown = os.read(terminal, 1 << 16).decode()
    os.close(terminal), os.close(other_end)
    assert done.returncode == 1, shown
    assert shown.count("Store this?") == 2 and "- stars: 3" in shown
    assert project.run("new-field", strict=True) == 0, project.said


def test_one_change_that_breaks_thirty_scenarios_is_reported_once(project, forge, ws):
    text = project.record(browse).calibrate().text
    (ws.folder / "suite").mkdir()
    for number in range(30):
        (ws.folder / "suite" / f"s{number}.yaml").write_text(text.replace("name: made", f"name: s{number}"))
    forge.flaws = {"starred"}
    shown = ws.run("run", "suite", status=1).stdout
    assert shown.count("/0/stars is 4; expected 3") == 1
    assert "fail in 30 scenarios" in shown and "+ stars: 4" in shown


def test_scenarios_that_share_a_service_are_calibrated_together(project, ws):
    paths = []
    for name in ("site", "blog"):

        def journey(http, name=name):
            http.post("/repos", json={"name": name, "title": name.upper()})
            http.get("/repos")

        paths.append(project.record(journey).path.rename(ws.folder / f"{name}.yaml"))
    assert project.workspace.run(paths, update=True).exit_status == 0
    for chosen in (paths, paths[:1], paths[::-1], paths):
        report = project.workspace.run(chosen, jobs=2)
        assert report.exit_status == 0, report.changes
    project.forge.flaws = {"reversed"}
    assert project.workspace.run(paths).counts["fail"] == 2


def test_a_step_recorded_as_denied_is_never_sent_unguarded(project, forge, ws):
    (rules := ws.folder / "rules.yaml").write_text("rules: [{tool: 'DELETE *', action: deny}]")
    project.record(lambda http: (browse(http), http.delete("/repos/docs")), calltape.Workspace(ws.tape, rules))
    for options in ({}, {"update": True}, {"update": True, "accept_errors": True}):
        assert project.run(**options) == 1
        assert "--config" in project.said
    assert calltape.Workspace(ws.tape, rules).run(project.path, update=True).exit_status == 0
    project.path.write_text(f"target: {{api: '{forge.url}'}}\nsteps: [{{call: DELETE /repos/docs, outcome: denied}}]")
    assert project.run() == 1
    assert not [request for request in forge.requests if request[0] == "DELETE"]


def test_steps_name_several_services(project, forge):
    with contextlib.closing(Forge()) as mirror:
        project.path.write_text(f"""
version: 2
target: {{api: '{forge.url}'}}
services: {{mirror: {{api: '{mirror.url}'}}}}
steps:
  - {{id: create, call: POST /repos, arguments: {{name: site, title: A}}}}
  - {{service: mirror, call: POST /repos, arguments: {{name: {{$from: create, at: /name}}, title: B}}}}
""")
        assert project.run() == 3  # nothing is expected yet
        assert project.calibrate().run() == 0
        assert [repo["name"] for repo in mirror.repos] == [repo["name"] for repo in forge.repos]
        mirror.flaws = {"starred"}
        assert project.run() == 1
    project.path.write_text(project.text.replace("service: mirror", "service: miror"))
    with pytest.raises(SetupError, match="Did you mean 'mirror'"):
        project.run()


@pytest.mark.parametrize("drop", [False, True])
def test_an_upgraded_scenario_keeps_its_verdict_and_then_checks_more(project, forge, drop):
    project.path.write_text(f"""# Written by hand.
target: {{api: '{forge.url}'}}
steps:
  - {{call: GET /repos/docs, expect: {{title: Manual}}}}
  - {{call: GET /repos/absent, status: 404}}
""")
    assert project.run("starred") == 0
    assert project.workspace.upgrade(project.path, drop_expectations=drop) == [project.path]
    assert project.workspace.upgrade(project.path) == []
    assert ("expect" in project.text) != drop and project.text.startswith("# Written by hand.")
    assert project.run() == 0
    assert project.calibrate().run("starred") == 1


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ("/data/nme: {any: true}", "names no place"),
        ("/data/name: {like: '{{id}}'}", "not one of the snapshot's `values`"),
        ("/data/name: {like: '{{any colour}}'}", "unknown form"),
    ],
)
def test_a_mistake_in_a_snapshot_is_named(tmp_path, rule, problem):
    (path := tmp_path / "s.yaml").write_text(
        f"version: 2\nsteps: [a]\nsnapshot:\n  replies:\n    a:\n      data: {{name: x}}\n      varies:\n        {rule}"
    )
    with pytest.raises(SetupError, match=f"s.yaml.*8.*{problem}"):
        load_scenario(path)


def test_a_private_value_in_base64_reaches_neither_a_draft_nor_a_snapshot(project, forge):
    secret = "ghp_" + "a1B2c3" * 6
    text = f"# Set-up\nMail bob@corp-mail.com\ntoken: {secret}\npassword: plum-Kettle-81\nphone: +1 415 555 0132\n"
    forge.repos[0]["readme"] = base64.b64encode(text.encode()).decode()
    project.record(browse)
    for written in (project.text, project.calibrate().text):
        assert not any(value in written for value in ("corp-mail", secret, "plum-Kettle", "555 0132"))
    assert project.run() == 0, project.said


def test_a_halted_script_never_claims_that_the_changes_are_as_stored(project):
    project.record(publish, state="/state").calibrate()
    assert project.run("broken") == 1
    assert not [check for check in project.result.checks if check.id.startswith("changes:")]

    calibrated = project.text
    project.path.write_text(calibrated + "expect_fail: ['step:post_repos']\n")
    assert project.run("broken") == 1
    assert [check.id.partition(":")[0] for check in project.result.problems] == ["changes"]
    project.path.write_text(calibrated + "expect_fail: ['step:post_repos', 'changes:*']\n")
    assert project.run("broken") == 0, project.said
    assert "as stored" not in " ".join(check.detail for check in project.result.checks)


def test_a_place_where_the_first_run_differs_is_known_whatever_its_reason_says(project):
    project.record(lambda http: http.post("/topics", json={"topics": [7]})).calibrate()
    assert "The recording differed from every run at /data/added" in project.said
    project.path.write_text(project.text.replace("the recording had this", "only a new service has this"))
    assert "only a new service" in project.text
    assert "The recording differed from every run at /data/added" in project.calibrate().said
