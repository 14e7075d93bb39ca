"""Writes the result of a calibration into its scenario file. Above the snapshot, comments and layout are kept."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from calltape_oracles.inference.generalize import escaped
from calltape_proxy.config.document import Document, read_document, read_text
from calltape_proxy.config.saving import save
from calltape_proxy.config.scalars import fold
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer
from calltape_replay.scenario import aliases, editing
from calltape_replay.scenario.editing import Edit
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.loading import ScenarioFile, digest_of, parse_scenario
from calltape_replay.scenario.snapshots.format import Snapshot
from calltape_replay.scenario.snapshots.saving import snapshot_data, snapshot_text

SENT = ("arguments", "headers", "elicit")
# The key and all that is indented under it, with the comments and blank lines between.
_SNAPSHOT = re.compile(r"^snapshot[ \t]*:.*\n?(?:(?:(?:#.*|[ \t]*)\n)*[ \t]+\S.*\n?)*", re.MULTILINE)


def store(
    file: ScenarioFile,
    steps: Sequence[Step],
    snapshot: Snapshot,
    *,
    copies: Mapping[str, str],
    needed_inputs: Collection[str],
    edits: list[Edit],
) -> bool:
    """Save the steps, the snapshot and the other edits, and return whether the file changed. Raises SetupError.

    `copies` has the id of each new step, and of the one that it was made from.
    """
    path = file.path
    document = read_document(path)
    if digest_of(document) != file.digest:
        raise SetupError(f"{path} was edited during its calibration, so it was left as it is. Run --update again.")
    written = parse_scenario(path, document).scenario
    edits = [*_step_edits(document, written.steps, steps, copies), *edits]
    needed = {name: stored for name, stored in written.optional_inputs.items() if name in needed_inputs}
    if needed:
        edits.append(Edit(("inputs",), escaped(written.inputs | needed)))
    if written.optional_inputs:
        edits.append(Edit(("optional_inputs",), pointer.MISSING))
    if not edits and snapshot == written.snapshot:
        return False

    text = read_text(path)
    if not _starts_at_margin(text, document.value):
        text = editing.with_edits(path, text, [*edits, Edit(("snapshot",), snapshot_data(snapshot))])
    else:
        top = editing.with_edits(path, _SNAPSHOT.sub("", text), edits)
        top = re.sub(r"\n(\.\.\.|---)\s*\Z", "", top).rstrip("\n")
        text = f"{top}\n{snapshot_text(snapshot)}"
    _check(path, text, snapshot)
    write(path, text)
    return True


def _starts_at_margin(text: str, document: dict[str, Json]) -> bool:
    """Return whether each key of the top level starts a line, as it does not in JSON."""
    return all(re.search(rf"^{re.escape(key)}[ \t]*:", text, re.MULTILINE) for key in document)


def write(path: Path, text: str) -> None:
    """Replace a scenario file's text, and keep its line endings."""
    if b"\r\n" in path.read_bytes():
        text = text.replace("\n", "\r\n")
    save(path, text.encode())


def _check(path: Path, text: str, snapshot: Snapshot) -> None:
    stored = editing.read_back(text, path.name)["snapshot"]
    if jsontext.canonical(stored) != jsontext.canonical(snapshot_data(snapshot)):
        raise SetupError(f"{path} was left as it is: its snapshot would not read back as it was written.")


def _step_edits(
    document: Document, before: Sequence[Step], after: Sequence[Step], copies: Mapping[str, str]
) -> Iterator[Edit]:
    positions = {step.id: index for index, step in enumerate(before)}
    for index, new in enumerate(after):
        position = positions[copies.get(new.id or "", new.id)]
        old = before[position]
        if new.id in copies:  # it is copied as it was written, so that a `${NAME}` stays a variable
            sections = {fold(key): section for key, section in aliases.normalized(document).value.items()}
            yield Edit(("steps", index), sections["steps"][position] | {"id": new.id}, inserts=True)
        for key in (*SENT, "expect", "text", "error"):
            yield from _edits(getattr(old, key), getattr(new, key), ("steps", index, key))


def _edits(old: Json, new: Json, path: pointer.Path) -> Iterator[Edit]:
    """Yield the smallest edits, so that a `${NAME}` beside a changed value stays as it was written."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from _edits(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(old):
            yield from _edits(item, new[index], (*path, index))
    else:
        yield Edit(path, escaped(new))
