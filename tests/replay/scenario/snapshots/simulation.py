"""Calibrates a journey that is a plain function, on a simulated clock, so that a test can run it tomorrow."""

import copy
import json
from datetime import UTC, datetime

import msgspec

from calltape_proxy.model.result import Result
from calltape_replay.scenario.snapshots import samples, views
from calltape_replay.scenario.snapshots.clock import Window
from calltape_replay.scenario.snapshots.comparing import compare
from calltape_replay.scenario.snapshots.format import Snapshot
from calltape_replay.scenario.snapshots.learning import Journey, learn
from calltape_replay.scenario.snapshots.observing import Run, stored_run
from calltape_replay.scenario.snapshots.samples import Sample

START = datetime(2026, 3, 10, 9, 41, 7, 250000, tzinfo=UTC).timestamp()  # a Tuesday
DAY = 86400


def iso(seconds, timespec="seconds"):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec)


def view(reply):
    """A string is an MCP tool's text, an exception is its error, and anything else is an API's JSON body.

    A tuple holds the changes to a state source.
    """
    if isinstance(reply, tuple):
        return {"outcome": "ok", "changes": list(reply)}
    if isinstance(reply, str | Exception):
        result = {"content": [{"type": "text", "text": str(reply)}], "isError": isinstance(reply, Exception)}
        return views.reply_view("error" if result["isError"] else "ok", Result(result))
    return views.reply_view("ok", Result({"status": 200, "body": json.loads(json.dumps(reply))}))


class Simulation:
    """`journey(number, now)` returns the replies of one run by step. A step is a write if its name starts with `do`.

    Run 0 is the recording, and runs 1 to 3 calibrate, a minute later and about a second apart.
    """

    def __init__(self, journey, *, sent=(), given=lambda number: {}, runs=3, **facts):
        self.journey, self.sent, self.given = journey, sent, given
        self.number, self.now = 0, START - 60
        seen = [self.run()]
        self.now = START
        seen += [self.run() for _ in range(runs)]
        evidence = [Sample(samples.marked(run.views, run.given), run.window, run.given, run is seen[0]) for run in seen]
        steps = {name: f"{name} order" for name in seen[-1].views}
        learned = learn(evidence, Journey(steps, {name for name in steps if name.startswith("do")}, sent, **facts))
        self.snapshot = msgspec.json.decode(msgspec.json.encode(learned), type=Snapshot)
        for run in (*seen[1:], stored_run(self.snapshot)):
            assert not self.failures(run), "a run that calibrated the snapshot must pass"

    def run(self, change=None):
        replies = copy.deepcopy(self.journey(self.number, self.now + 0.1))
        if change:
            change(replies)
        window = Window(self.now, self.now + 0.3)
        run = Run({name: view(reply) for name, reply in replies.items()}, window, self.given(self.number), self.sent)
        self.number, self.now = self.number + 1, self.now + 1.2
        return run

    def failures(self, run):
        found = compare(self.snapshot, run)
        return [(each.kind, each.name, each.path, each.expected, each.actual) for each in found if each.fails]

    def assert_keeps_passing(self):
        """Twelve more runs, then one tomorrow, and one in the next year."""
        for pause in (*[0] * 12, DAY, 300 * DAY + 5000):
            self.now += pause
            assert not self.failures(self.run()), f"run {self.number}"

    def verdict(self, change):
        """What the next run gives once `change` has edited its replies."""
        found = compare(self.snapshot, self.run(change))
        if any(each.fails for each in found):
            return "fail"
        return "note" if found else "pass"


def verdict(before, after, *, step="read", sent=()):
    """The verdict on a reply that never varied, once it has become another."""
    simulation = Simulation(lambda number, now: {step: before}, sent=sent)
    return simulation.verdict(lambda replies: replies.update({step: after}))
