"""Finds scenario files, reads them, and checks all that can be checked before anything is called."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from calltape_oracles.state.format import SOURCE_KINDS, Source, StateCheck
from calltape_proxy.config.document import Document, read_document
from calltape_proxy.config.scalars import fold, suggestion
from calltape_proxy.config.source import place
from calltape_proxy.config.typed import convert
from calltape_proxy.config.variables import VARIABLE
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.runtime.formatting import numbered
from calltape_proxy.values import match, pointer
from calltape_replay.scenario import aliases, inputs, references
from calltape_replay.scenario.format import Scenario, ScenarioCheck, Step
from calltape_replay.scenario.snapshots import templates
from calltape_replay.scenario.snapshots.format import Snapshot, pointer_of

Problems = Iterator[tuple[pointer.Path, str]]
SUFFIXES = (".yaml", ".yml", ".json")
STEP_MATCHERS = ("expect", "text", "error", "status")
STATE_MATCHERS = ("added", "removed", "changed", "count", "by", "expect")
_ADDRESSES = ("command", "url", "api", "page")
_KEYS_BY_KIND = {
    "state": (*StateCheck.__struct_fields__, "during", "within"),
    "calls": ("arguments", "outcome", "times"),
    "order": (),
    "never": (),
    "duplicates": (),
    "answer": (),
    "plugin": ("options",),
}


@dataclass(frozen=True, repr=False)
class ScenarioFile:
    """A checked scenario, in which the name and every step's and check's id are filled in."""

    path: Path
    scenario: Scenario
    digest: str
    variables: list[str]  # the values that it took from the environment

    @property
    def name(self) -> str:
        """The scenario's name, which defaults to the file's."""
        return self.scenario.name or ""

    @property
    def directory(self) -> Path:
        """Where the scenario's relative paths start from."""
        return self.path.absolute().parent


def load_scenario(path: Path) -> ScenarioFile:
    """Return the scenario in a file, which may also be a CATT calls file. Raises SetupError."""
    return parse_scenario(path, read_document(path))


def find_scenarios(paths: Iterable[Path]) -> list[ScenarioFile]:
    """Return the scenarios in these files and directories, each once. Raises SetupError.

    In a directory, files that have no steps, goal or checks are skipped: they may be configurations.
    """
    found: dict[Path, ScenarioFile] = {}
    given = list(paths)
    for path in given:
        if inputs.is_inputs_file(path) and len(given) > 1:  # as when a shell expands *.yaml
            continue
        scenarios = _scenarios_in(path) if path.is_dir() else [load_scenario(path)]
        found |= {scenario.path.resolve(): scenario for scenario in scenarios}
    return list(found.values())


def _scenarios_in(directory: Path) -> list[ScenarioFile]:
    documents = {}
    for file in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(directory).parts)
        if file.suffix.lower() in SUFFIXES and file.is_file() and not (is_hidden or inputs.is_inputs_file(file)):
            documents[file] = read_document(file)
    scenarios = [
        parse_scenario(file, document) for file, document in documents.items() if aliases.is_scenario(document)
    ]
    if not scenarios:
        raise SetupError(f"The directory {directory} holds no scenario. Write one with `calltape scenario`.")
    return scenarios


def parse_scenario(path: Path, written: Document) -> ScenarioFile:
    """Return the scenario in a document. Raises SetupError, with the line of the first problem."""
    document = aliases.normalized(written)
    top, stored = _split_snapshot(document)
    scenario = convert(top, Scenario, expand_env=True)
    if stored.value:  # a reply's text is never a variable
        scenario = replace(scenario, snapshot=convert(stored, Scenario).snapshot)
    step_ids = numbered([step.id or step.call for step in scenario.steps], "#{}")
    check_ids = numbered([check.id or _default_id(check) for check in scenario.checks], "#{}")
    for where, problem in _problems(scenario, step_ids):
        raise document.error(where, f"{place(where)} {problem}")
    scenario = replace(
        scenario,
        name=scenario.name or path.stem,
        steps=[replace(step, id=id_) for step, id_ in zip(scenario.steps, step_ids, strict=True)],
        checks=[replace(check, id=id_) for check, id_ in zip(scenario.checks, check_ids, strict=True)],
    )
    text = jsontext.dump_text(top.value)
    values = [os.environ.get(found[1] or "") for found in VARIABLE.finditer(text)]
    variables = [value for value in values if value]
    return ScenarioFile(path, scenario, digest_of(written), variables)


def _split_snapshot(document: Document) -> tuple[Document, Document]:
    """Return the document without its snapshot, and one with only that."""
    if not isinstance(document.value, dict):
        return document, Document({}, document.source)
    stored = {key: part for key, part in document.value.items() if fold(key) == "snapshot"}
    top = {key: part for key, part in document.value.items() if key not in stored}
    return Document(top, document.source), Document(stored, document.source)


def digest_of(document: Document) -> str:
    """Return a short name for a scenario's content, which its comments and layout do not change."""
    return hashlib.sha256(jsontext.dump_text(document.value).encode()).hexdigest()[:16]


def _default_id(check: ScenarioCheck) -> str:
    if check.state:
        return f"state:{check.state}{check.at}"
    if check.calls:
        return f"calls:{check.calls}"
    if check.plugin:
        return f"plugin:{check.plugin}"
    return next(iter(_given(check, _KEYS_BY_KIND)), "")


def _given(check: StateCheck, keys: Iterable[str]) -> list[str]:
    """Return those of the keys that the check sets to something other than the default."""
    blank = type(check)()
    return [key for key in keys if getattr(check, key) is not None and getattr(check, key) != getattr(blank, key)]


def _problems(scenario: Scenario, ids: list[str]) -> Problems:
    if not (scenario.steps or scenario.goal or scenario.checks or scenario.answer or scenario.doubt):
        yield (), "has no steps, goal or checks. Add some, or write a scenario with `calltape scenario`."
    target = scenario.target
    if target and sum(bool(getattr(target, key)) for key in _ADDRESSES) != 1:
        yield ("target",), "needs exactly one of command, url, api and page."
    if scenario.start and not scenario.start.command:
        yield ("start", "command"), "must start with a program."
    if scenario.reset:
        yield from _source_problems(scenario.reset, ("reset",))
        if scenario.reset.database:
            yield ("reset",), "cannot be sql, which only reads. Use http, tool, command, python or plugin."
    for name, source in scenario.state.items():
        yield from _source_problems(source, ("state", name))
    for name, settings in scenario.services.items():
        if sum(bool(getattr(settings, key)) for key in _ADDRESSES) != 1:
            yield ("services", name), "needs exactly one of command, url, api and page."
    yield from _snapshot_problems(scenario)
    earlier: dict[str, None] = {}
    for index, step in enumerate(scenario.steps):
        if step.id and ids[index] != step.id:
            yield ("steps", index, "id"), f"repeats '{step.id}'. Give each step an id of its own."
        yield from _step_problems(step, ("steps", index), earlier)
        earlier[ids[index]] = None
    for name, read in scenario.reads.items():
        yield from _step_problems(read, ("reads", name), ids)
    yield from references.problems(scenario.answer, ("answer",), ids)
    for index, check in enumerate(scenario.checks):
        yield from _check_problems(check, ("checks", index), scenario, ids)
    for name, stored in scenario.changes.items():
        yield from _unknown_name(name, scenario.state, ("changes", name), "state source")
        for index, change in enumerate(stored):
            yield from _matcher_problems(change, ("where", *STATE_MATCHERS), ("changes", name, index), ids)


def _snapshot_problems(scenario: Scenario) -> Problems:
    snapshot = scenario.snapshot
    if scenario.version < 2 and snapshot != Snapshot():
        yield ("snapshot",), "needs `version: 2`."
    for name, value in snapshot.values.items():
        hole = templates.hole_of(value)
        if not value.given and hole.name != "now" and hole.detail not in templates.FORMS:
            yield ("snapshot", "values", name, "form"), f"must be one of: {', '.join(templates.FORMS)}."
    for section, replies in (("replies", snapshot.replies), ("state", snapshot.state)):
        for name, reply in replies.items():
            for location, variation in reply.varies.items():
                path = ("snapshot", section, name, "varies", location)
                if pointer.get(reply.view, pointer_of(location), selectors=True) is pointer.MISSING:
                    yield path, "names no place in this reply. Write a pointer such as /data/rows/*/id."
                for template in (variation.like, variation.length):
                    problem = templates.problem(str(template or ""), snapshot.values)
                    if problem:
                        yield path, problem


def _source_problems(source: Source, path: pointer.Path) -> Problems:
    kinds = [kind for kind in SOURCE_KINDS if getattr(source, kind) or (kind == "sql" and source.database)]
    if len(kinds) != 1:
        yield path, f"needs exactly one of {', '.join(SOURCE_KINDS)}, but has {' and '.join(kinds) or 'none'}."
    if source.options and not source.plugin:
        yield (*path, "with"), "is only for a source that a plugin provides. Remove it."
    if source.sql and not source.database:
        yield path, "needs a database: an SQLite file, or a postgresql:// URL."
    if source.http and not source.http.startswith(("http://", "https://", "/")):
        yield (*path, "http"), "must be a URL that starts with http:// or https://, or a path on the service."


def _step_problems(step: Step, path: pointer.Path, earlier: Collection[str]) -> Problems:
    for key in ("arguments", "headers", "elicit"):
        yield from references.problems(getattr(step, key), (*path, key), earlier)
    # A reply may be compared with its own arguments.
    if any(getattr(step, key) is not None for key in STEP_MATCHERS):
        yield from _matcher_problems(step, STEP_MATCHERS, path, [*earlier, step.id or step.call])


def _check_problems(check: ScenarioCheck, path: pointer.Path, scenario: Scenario, ids: list[str]) -> Problems:
    kinds = _given(check, _KEYS_BY_KIND)
    if len(kinds) != 1:
        yield path, f"needs exactly one of {', '.join(_KEYS_BY_KIND)}, but has {' and '.join(kinds) or 'none'}."
    for key in _given(check, check.__struct_fields__):
        if key not in ("id", *kinds, *_KEYS_BY_KIND[kinds[0]]):
            written = "with" if key == "options" else key
            yield (*path, written), f"means nothing in a check of {kinds[0]}. Remove it."
    if check.state:
        yield from _unknown_name(check.state, [*scenario.state, *scenario.reads], (*path, "state"), "state source")
        if not _given(check, (*STATE_MATCHERS, "unchanged", "unique")):
            yield path, f"expects nothing. Add one of: {', '.join(STATE_MATCHERS)}, unchanged, unique."
    if check.during:
        yield from _unknown_name(check.during, ids, (*path, "during"), "step")
    for key in ("count", "times", "duplicates", "by"):
        if isinstance(getattr(check, key), str | list | bool):
            yield (*path, key), "must be a number, or a comparison such as {$gte: 1}."
    yield from _matcher_problems(check, ("where", *STATE_MATCHERS, "arguments", "times", "duplicates"), path, ids)
    if check.answer:
        yield from _matcher_problems(check.answer, ("mentions", "omits", "text"), (*path, "answer"), ids)


def _unknown_name(name: str, names: Iterable[str], path: pointer.Path, what: str) -> Problems:
    if name not in names:
        advice = suggestion(name, names) or f"It has: {', '.join(names) or 'none'}."
        yield path, f"names '{name}', which is not a {what} of this scenario. {advice}"


def _matcher_problems(owner: object, keys: Iterable[str], path: pointer.Path, steps: list[str]) -> Problems:
    for key in keys:
        pattern = getattr(owner, key)
        if pattern is not None:
            yield from references.problems(pattern, (*path, key), steps)
            try:
                match.validate(_without_references(pattern))
            except match.BadPattern as error:
                yield (*path, key, *error.path), error.problem


def _without_references(pattern: Json, key: str = "") -> Json:
    """Return the matcher with each reference replaced by an operand of the type that its operator takes."""
    if references.kind(pattern):
        return {"$in": [], "$pattern": ""}.get(key, 0)
    if isinstance(pattern, dict):
        return {name: _without_references(item, name) for name, item in pattern.items()}
    if isinstance(pattern, list):
        return [_without_references(item) for item in pattern]
    return pattern
