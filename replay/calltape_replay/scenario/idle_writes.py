"""Finds the writes that only repeat what an earlier run stored. A build in which they did nothing would pass."""

import re

from calltape_oracles.inference import names, statements
from calltape_proxy.model import jsontext
from calltape_proxy.values import pointer, walk
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.fresh_names import Name
from calltape_replay.scenario.scenario_run import ScenarioRun
from calltape_replay.scenario.snapshots import views
from calltape_replay.scenario.snapshots.format import Snapshot

# Words that start a value, a line, an element or a quoted string, as a title or a sentence does.
_PHRASE = re.compile(r"""(?:^|(?<=[>'"]))(?:#+ )?([^\W\d_]\w*(?: \w+)+)(?![\w-])""", re.MULTILINE)
_MAX_TRIALS = 2


def is_idle(step: Step, run: ScenarioRun) -> bool:
    """Return whether a write succeeded, and no state source changed during it. Without a source, nothing is known."""
    if not (run.timelines and run.observed and step.id in run.observed.views):
        return False
    if views.reports_failure(run.observed.shown(step.id or "")) or statements.is_sql_query(step.arguments):
        return False
    return not any(timeline.changes_during(step.id) for timeline in run.timelines.values())


def stored_phrases(step: Step, run: ScenarioRun) -> list[Name]:
    """Return the free text that a step sends and that the state already held before the run."""
    stored = _first_state(run)
    phrases = {}
    for path, text in walk.strings(step.arguments):
        key = pointer.last_key(path)
        if names.is_enum(key, text) or f"{{{key}}}" in step.call:  # its values mean something to the service
            continue
        for phrase in _PHRASE.findall(text):
            if not phrase[0].islower() and phrase in stored:
                phrases[phrase] = Name(phrase, key)
    return list(phrases.values())[:_MAX_TRIALS]


def may_be_idle(step: Step, snapshot: Snapshot) -> bool:
    """With no state to ask, return whether a step gets one reply in every run, and a read shows what it sent."""
    reply = snapshot.replies.get(step.id or "")
    if reply is None or reply.varies or views.reports_failure(reply.view):
        return False
    if re.search(r'"\$(from|fresh)"', jsontext.dump_text(step.arguments)):
        return False
    read = [each.view for each in snapshot.replies.values() if not each.writes]
    shown = {text for _, text in walk.strings(read)}
    return any(line in shown for _, text in walk.strings(step.arguments) for line in text.splitlines() if line)


def _first_state(run: ScenarioRun) -> str:
    readings = [timeline.readings[0].value for timeline in run.timelines.values()]
    return "\n".join(text for _, text in walk.strings(readings))
