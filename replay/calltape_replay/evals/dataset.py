"""Reads a dataset from JSON, JSON Lines or YAML, and checks all that can be checked before a model is asked."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from msgspec import Struct, structs

from calltape_oracles.calls.expected import MOST_ALTERNATIVES, Expected, alternatives
from calltape_proxy.config.document import Document, read_document
from calltape_proxy.config.scalars import fold
from calltape_proxy.config.source import Source, place
from calltape_proxy.config.typed import convert
from calltape_proxy.model import jsontext
from calltape_proxy.model.catalogue import digest
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.stand_ins import stand_in
from calltape_proxy.values import pointer
from calltape_replay.drivers.conversation import Turn, UserMessage
from calltape_replay.evals import history
from calltape_replay.evals.format import Utterance, WrittenCase, WrittenDataset
from calltape_replay.evals.result import DIGEST_LENGTH
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.loading import ScenarioFile, parse_scenario

_KINDS = ("functionName", "ordered", "unordered", "anyOf")
# What other formats call these keys. If ignored, they would silently weaken a case.
_FOREIGN_KEYS = {"args": "arguments", "params": "arguments", "parameters": "arguments", "input": "arguments"}


@dataclass(frozen=True, repr=False)
class Case:
    """A checked case, ready to run."""

    id: str | int
    written: WrittenCase
    expected: Expected
    system: str
    turns: list[Turn]
    scenario: ScenarioFile  # its state, checks, faults and approvals, for the runner
    digest: str

    @property
    def prompt(self) -> str:
        """The user's last message."""
        return next(turn.text for turn in reversed(self.turns) if isinstance(turn, UserMessage))

    @property
    def watches_state(self) -> bool:
        """Whether the case reads the service's state, so that no other may run meanwhile."""
        return bool(self.scenario.scenario.state)


@dataclass(frozen=True, repr=False)
class Dataset:
    """A checked dataset. `notes` are warnings about it."""

    name: str
    cases: list[Case]
    digest: str
    labels: str | None
    notes: list[str]

    def select(self, ids: Collection[str] = (), categories: Collection[str] = ()) -> Self:
        """Return the dataset with only the cases that have one of these ids (`*` is a wildcard) and categories."""
        cases = self.cases
        known = dict.fromkeys(case.written.category for case in cases if case.written.category)
        listed = f"The categories: {', '.join(known) or 'none'}."
        # A misspelt name beside a correct one would leave its cases out, and the rest could pass.
        unmatched = [pattern for pattern in ids if not any(_has_id(case, pattern) for case in cases)]
        unmatched += [category for category in categories if category not in known]
        if ids:
            cases = [case for case in cases if any(_has_id(case, pattern) for pattern in ids)]
        if categories:
            cases = [case for case in cases if case.written.category in categories]
        if not cases:
            raise SetupError(f"No case is left by --case and --category. {listed}")
        if unmatched:
            raise SetupError(f"No case has the id or category '{unmatched[0]}'. {listed}")
        return replace(self, cases=cases)


def _has_id(case: Case, pattern: str) -> bool:
    return str(case.id) == pattern or fnmatchcase(str(case.id), pattern)


def load_dataset(path: Path) -> Dataset:
    """Return the dataset in a file. Raises SetupError, with the line of the first problem."""
    document = read_document(path)
    value = document.value
    if isinstance(value, dict) and "tools" in value:
        raise document.error((), "this is a tools file. Give it with --tools, and a file of cases as DATASET.")
    is_bare = not isinstance(value, dict) or "messages" in value
    if isinstance(value, dict) and is_bare:
        document = _derived_document(document, {(0,): ()}, [value])
    if not isinstance(document.value, list | dict):
        raise document.error((), "this holds no cases. A dataset is a list of {messages, expectedCall}.")
    top: pointer.Path = () if is_bare else ("cases",)
    listed = _at(document.value, top)
    notes: dict[str, None] = {}
    if isinstance(listed, list):
        for index, case in enumerate(listed):
            listed[index] = _with_stand_ins(case)
            notes |= dict.fromkeys(_unknown_keys(document, case, (*top, index), WrittenCase))
    written = WrittenDataset(convert(document, list[WrittenCase])) if is_bare else convert(document, WrittenDataset)
    if not written.cases:
        raise document.error(top, "this holds no cases. A dataset is a list of {messages, expectedCall}.")
    ids = _ids(document, top, written.cases)
    cases = [_case(path, document, (*top, index), id_, written) for index, id_ in enumerate(ids)]
    return Dataset(written.name or path.name, cases, digest(document.value, DIGEST_LENGTH), written.labels, list(notes))


def _ids(document: Document, top: pointer.Path, cases: list[WrittenCase]) -> list[str | int]:
    """Return each case's id, else its name, else its position. A name that is used twice gets a number."""
    ids: list[str | int] = []
    seen = Counter(case.id for case in cases if case.id is not None)
    for index, case in enumerate(cases):
        if case.id is not None and case.id in ids:
            raise document.error((*top, index, "id"), f"two cases have the id '{case.id}'. Give each its own.")
        if case.id is not None:
            ids.append(case.id)
            continue
        name = case.name or f"case-{index + 1}"
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return ids


def _case(path: Path, document: Document, where: pointer.Path, id_: str | int, dataset: WrittenDataset) -> Case:
    written = dataset.cases[int(where[-1])]
    expected = Expected(ordered=written.expected_call)
    problems = itertools.chain(_problems(expected.members, ("expectedCall",)), history.problems(written.messages))
    for at, problem in problems:
        raise document.error((*where, *at), f"{place((*where, *at))} {problem}")
    if next(itertools.islice(alternatives(expected), MOST_ALTERNATIVES, None), None):
        raise document.error(where, f"this case has over {MOST_ALTERNATIVES} alternatives. Split it up.")
    system = [dataset.system, *(message.content for message in written.messages if message.role == "system")]
    scenario = _scenario(path, document, where, written, dataset)
    scenario = replace(scenario, scenario=_for_case(scenario, str(id_), written.replies))
    case_digest = digest([id_, _at(document.value, where), dataset.system], DIGEST_LENGTH)
    return Case(
        id_,
        written,
        expected,
        "\n\n".join(filter(None, system)),
        history.turns_of(written.messages),
        scenario,
        case_digest,
    )


def _for_case(file: ScenarioFile, name: str, replies: list[str]) -> Scenario:
    """Only a case that looks at the state pays for resetting and reading it."""
    state = file.scenario.state
    if not file.scenario.has_plugin_checks:  # a plugin is given every source
        watched = {check.state for check in file.scenario.checks}
        state = {label: source for label, source in state.items() if label in watched}
    reset = file.scenario.reset if state else None
    return structs.replace(file.scenario, name=name, replies=replies, state=state, reset=reset)


def _scenario(
    path: Path, document: Document, where: pointer.Path, case: WrittenCase, dataset: WrittenDataset
) -> ScenarioFile:
    """Return the parts that a scenario has too as a scenario, with errors at their own lines."""
    checks = []
    if isinstance(case.checks, list):
        checks = list(case.checks)
    elif case.checks is not None:
        checks = [case.checks]
    answer_index = len(checks)
    if case.answer is not None:
        checks.append({"answer": case.answer})
    value = {
        "goal": "(the messages)",
        "state": dataset.state,
        "reset": dataset.reset,
        "faults": case.faults,
        "approvals": case.approvals or dataset.approvals,
        "checks": checks,
    }
    origins: dict[pointer.Path, pointer.Path] = {
        (): where,
        ("state",): ("state",),
        ("reset",): ("reset",),
        ("approvals",): (*where, "approvals") if case.approvals else ("approvals",),
        ("checks", answer_index, "answer"): (*where, "answer"),
    }
    return parse_scenario(
        path, _derived_document(document, origins, {key: part for key, part in value.items() if part})
    )


def _derived_document(document: Document, origins: dict[pointer.Path, pointer.Path], value: Json) -> Document:
    """Return a document made of parts of another. `origins` maps some new paths, and all below them, to old ones."""
    old, source = document.source, Source(document.source.name)

    def carry(part: Json, new: pointer.Path, origin: pointer.Path) -> None:
        origin = origins.get(new, origin)
        source.lines[new] = old.line(origin)
        if origin in old.bare:
            source.bare[new] = old.bare[origin]
        if isinstance(part, dict):
            for key, item in part.items():
                carry(item, (*new, key), (*origin, key))
        elif isinstance(part, list):
            for index, item in enumerate(part):
                carry(item, (*new, index), (*origin, index))

    carry(value, (), ())
    return Document(value, source)


def _at(value: Any, where: pointer.Path) -> Json:
    """Return the value at a path, however the file spells its keys."""
    for part in where:
        if isinstance(part, int):
            value = value[part]
        else:
            value = next((item for key, item in value.items() if fold(key) == part), None)
    return value


def _with_stand_ins(case: Json) -> Json:
    """Where a recorded prompt has a placeholder, the user says an invented value of that kind."""
    text = jsontext.dump_text(case)
    if not isinstance(case, dict) or "[private:" not in text:
        return case
    for found in PLACEHOLDER.finditer(jsontext.dump_text([case.get("messages"), case.get("replies")])):
        placeholder, kind, is_detected = found[0], found[1], bool(found[2])
        if is_detected:
            text = text.replace(placeholder, stand_in(kind, placeholder))
    return jsontext.parse(text)


def _unknown_keys(document: Document, value: Json, where: pointer.Path, kind: type[Struct]) -> Iterator[str]:
    """Yield a note for each unknown key. Chrome's runner ignores them, so only what looks like a typo is an error."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_keys(document, item, (*where, index), kind)
    if not isinstance(value, dict):
        return
    known = {fold(name): name for name in kind.__struct_encode_fields__ if name}
    unused = set(known) - {fold(key) for key in value}
    for key, item in value.items():
        name = known.get(fold(key))
        if name == "messages":
            yield from _unknown_keys(document, item, (*where, key), Utterance)
        elif name in ("expectedCall", "ordered", "unordered", "anyOf"):
            yield from _unknown_keys(document, item, (*where, key), Expected)
        elif name is None and fold(key) not in ("description", "comment", "notes", "tags"):
            meant = _likely_key(key, unused)
            if meant:
                problem = f"has the unknown key '{key}'. Did you mean '{known[meant]}'?"
                raise document.error((*where, key), f"{place(where)} {problem}")
            yield f"The dataset's key '{key}' means nothing to calltape, and is ignored."


def _likely_key(key: str, candidates: set[str]) -> str | None:
    meant = "expectedCall" if fold(key).startswith("expect") else _FOREIGN_KEYS.get(fold(key), str(key))
    closest = get_close_matches(fold(meant), candidates, n=1, cutoff=0.75)
    return closest[0] if closest else None


def _problems(nodes: list[Expected], where: pointer.Path) -> Iterator[tuple[pointer.Path, str]]:
    for index, node in enumerate(nodes):
        parts = (node.function_name or None, node.ordered, node.unordered, node.any_of)
        given = [kind for kind, part in zip(_KINDS, parts, strict=True) if part is not None]
        if len(given) != 1 or node.any_of == []:
            yield (*where, index), f"needs exactly one of {', '.join(_KINDS)}, and anyOf cannot be empty."
        if not isinstance(node.arguments, dict | None):
            yield (*where, index, "arguments"), "must be an object, such as {query: shoes}."
        yield from _problems(node.members, (*where, index, *given[:1]))
