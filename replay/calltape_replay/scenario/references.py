"""The values that are known only during a run: earlier results, fresh keys, inputs and private values."""

import base64
import contextlib
import re
import secrets
import string
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import pairwise
from urllib.parse import unquote

from calltape_oracles.inference import generalize, rows
from calltape_oracles.inference.replies import cookies_set, structure_in
from calltape_oracles.state.changes import rows_of
from calltape_proxy.config.scalars import suggestion
from calltape_proxy.config.source import bare_value
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.privacy import placeholder
from calltape_proxy.protocols.message import Head
from calltape_proxy.values import match, payloads, pointer, walk
from calltape_proxy.values.pointer import MISSING
from calltape_replay.scenario.guesses import Guesses
from calltape_replay.scenario.stand_ins import IDENTIFYING_KINDS, StandIns

_OPTIONS = {
    "$from": ("in", "header", "cookie", "at", "where", "newest", "take", "pattern", "as"),
    "$either": (),
    "$cookies": (),
    "$input": ("as",),
    "$join": ("as",),
    "$fresh": ("like", "as"),
    "$private": ("as",),
    "$run": ("as",),
    "$literal": (),
}
_CHOICES = {
    "in": ("data", "text", "arguments", "result"),
    "as": ("string", "number", "base64", "decoded"),
    "$run": ("folder", "port", "root"),
}
_MIN_FRESH_LENGTH = 8


class Unresolved(Exception):
    """A reference has no value. The message is a clause that says why."""


class _NoSuchRow(Unresolved):
    """No row matches a reference's `where`."""


@dataclass(repr=False)
class References:
    """Resolves the references in a scenario's values. `run` holds the values of `$run`, and `inputs` of `$input`."""

    stand_ins: StandIns
    run: Mapping[str, str] = field(default_factory=dict)
    guesses: Guesses = field(default_factory=Guesses)
    inputs: dict[str, str] = field(default_factory=dict)
    results: dict[str, CallRecord] = field(default_factory=dict)  # each step's last call, not redacted
    fresh: dict[str, Json] = field(default_factory=dict)
    _heads: dict[str, Head | None] = field(default_factory=dict)
    _cookies: dict[str, str] = field(default_factory=dict)
    _input_placeholders: dict[str, str] = field(default_factory=dict)
    _unproven_inputs: dict[str, str] = field(default_factory=dict)  # optional ones that no step has used yet
    _inputs_on_trial: list[str] = field(default_factory=list)
    _step: str = ""

    def take_inputs(self, values: Mapping[str, str], required: Mapping[str, str], optional: Mapping[str, str]) -> None:
        """Take the inputs' values. `required` and `optional` give the placeholder that stands for each in replies."""
        self.inputs = dict(values)
        self._input_placeholders = {**optional, **required}
        self._unproven_inputs = {
            name: stored for name, stored in optional.items() if name not in self.guesses.needed_inputs
        }
        for name, value in values.items():
            if name not in self._unproven_inputs:
                self.stand_ins.give(self._input_placeholders.get(name), value)

    def begin(self, step: str) -> None:
        """Start a step, which may be called several times."""
        self._step = step
        self.guesses.begin(step)

    def add(self, step: str, call: CallRecord, head: Head | None = None) -> None:
        """Make a call, and the headers of its reply, what `$from` means for a step."""
        self.results[step] = call
        self._heads[step] = head
        if head:
            self._cookies |= cookies_set(head.headers)

    def reconsider(self, *, as_recorded: bool) -> bool:
        """After a step's call, return whether to make it again, because another guess has been put in use.

        `as_recorded` says whether the call ended as it should: in success, or in the recorded error.
        """
        guesses, call = self.guesses, self.results[self._step]
        if as_recorded and not guesses.is_contradicted_by(call.data):
            guesses.confirm(call.data)
            guesses.needed_inputs.update(self._inputs_on_trial)
            for name in self._inputs_on_trial + (self.invented_inputs() if call.outcome == "ok" else []):
                del self._unproven_inputs[name]
            self._inputs_on_trial = []
            return False
        says_nothing_of_ids = call.returned.status == HTTPStatus.CONFLICT or not call.sent
        if not says_nothing_of_ids and not self._inputs_on_trial and guesses.try_others():
            return True
        return not as_recorded and self._try_real_inputs(may_go_on=not says_nothing_of_ids)

    def _try_real_inputs(self, *, may_go_on: bool) -> bool:
        """Put given values in the place of invented ones. With none left to try, undo that, and return False."""
        given = [name for name in self.invented_inputs() if name in self.inputs and may_go_on]
        # An invented postal code may simply be invalid. The real email comes last, since a sign-up would collide.
        kinds = {name: placeholder.kind_of(self._unproven_inputs[name]) for name in given}
        harmless = [name for name in given if kinds[name] == "secret" or kinds[name] not in IDENTIFYING_KINDS]
        for name in harmless or given:
            self.stand_ins.give(self._unproven_inputs[name], self.inputs[name])
            self._inputs_on_trial.append(name)
        if given:
            return True
        for name in self._inputs_on_trial:
            self.stand_ins.take_back(self._unproven_inputs[name])
        self._inputs_on_trial = []
        return False

    def invented_inputs(self) -> list[str]:
        """Return the optional inputs that were invented for the current step. If it fails, they may be why."""
        return [name for name, stored in self._unproven_inputs.items() if self.stand_ins.is_invented(stored)]

    def value(self, value: Json) -> Json:
        """Return a value to send, with its references and placeholders replaced. Raises Unresolved."""
        return self._resolve(value, sending=True)

    def matcher(self, pattern: Json) -> Json:
        """Return a matcher with its references replaced, and its placeholders kept. Raises Unresolved."""
        return self._resolve(pattern, sending=False)

    def _resolve(self, value: Json, *, sending: bool, key: str = "") -> Json:
        if isinstance(value, list):
            return [self._resolve(item, sending=sending, key=key) for item in value]
        if isinstance(value, str) and sending:
            return self.stand_ins.filled(value, key)
        if not isinstance(value, dict):
            return value
        name = kind(value)
        if name is None:
            return {
                self._resolve(field_name, sending=sending): self._resolve(item, sending=sending, key=field_name)
                for field_name, item in value.items()
            }
        return _converted(self._follow(name, value, sending, key), value.get("as"))

    def _follow(self, name: str, reference: dict[str, Json], sending: bool, key: str) -> Json:
        operand = reference[name]
        match name:
            case "$join":
                return "".join(map(jsontext.as_text, self._resolve(operand, sending=sending, key=key)))
            case "$either":
                return self._either(operand, sending)
            case "$cookies":
                return "; ".join(f"{name}={self._cookies[name]}" for name in operand if name in self._cookies)
            case "$input":
                return self._input(str(operand), sending, key)
            case "$fresh":
                return self.fresh.setdefault(str(operand), _fresh(reference.get("like")))
            case "$private":
                return self.stand_ins.private(operand) if sending else placeholder.named(operand)
            case "$run" if operand not in self.run:
                raise Unresolved("the service's command names no directory")
            case "$run":
                return self.run[operand]
            case "$literal" if not sending and isinstance(operand, dict | list):
                return {"$eq": operand}
            case "$literal":
                return operand
        return self._from_step(str(operand), reference)

    def _input(self, name: str, sending: bool, key: str) -> Json:
        if name in self._input_placeholders:
            return self._resolve(self._input_placeholders[name], sending=sending, key=key)
        if name not in self.inputs:
            raise Unresolved(f"the input '{name}' was not given")
        return self.inputs[name]

    def _either(self, candidates: list[Json], sending: bool) -> Json:
        if self.guesses.calibrating and sending:
            chosen = self.guesses.choose(candidates, [self._value_if_any(candidate) for candidate in candidates])
            if chosen is not MISSING:
                return chosen
        # A row that has gone may be found in another way. The recorded id is no way: it may be someone else's now.
        for candidate, following in pairwise(candidates):
            if kind(following) is None:
                return self._resolve(candidate, sending=sending)
            with contextlib.suppress(_NoSuchRow):
                return self._resolve(candidate, sending=sending)
        return self._resolve(candidates[-1], sending=sending)

    def _value_if_any(self, candidate: Json) -> Json:
        try:
            return self.value(candidate)
        except Unresolved:
            return MISSING

    def _from_step(self, step: str, reference: dict[str, Json]) -> Json:
        if step not in self.results:
            raise Unresolved(f"the step '{step}' gave no result")
        at, take = reference.get("at", ""), reference.get("take", "")
        found = _descend(self._starting_value(step, reference), at)
        if "where" in reference:
            matching = self._matching_rows(found, reference["where"])
            if not matching:
                raise _NoSuchRow(f"no item of {at or 'the data'} from '{step}' matches `where`")
            found = matching[0]
            if reference.get("newest"):
                found = matching[rows.newest([_descend(row, take) for row in matching], matching)]
        found = _descend(found, take)
        if found is MISSING:
            place = reference.get("header") or reference.get("cookie") or at + take
            raise Unresolved(f"the result of '{step}' has no {place}")
        if "pattern" not in reference:
            return found
        matches = re.finditer(reference["pattern"], jsontext.as_text(found))
        values = [matched[1] if matched.re.groups else matched[0] for matched in matches]
        if not values:
            raise Unresolved(f"nothing in the result of '{step}' matches the pattern {reference['pattern']}")
        return values[rows.newest(values) if reference.get("newest") and "where" not in reference else 0]

    def _starting_value(self, step: str, reference: dict[str, Json]) -> Json:
        """Return the header or the cookie that the reference names, or else the part of the call that `in` does."""
        head = self._heads[step] or Head([])
        if reference.get("header"):
            return head.get(reference["header"].lower()) or MISSING
        if reference.get("cookie"):
            return cookies_set(head.headers).get(reference["cookie"], MISSING)
        call = self.results[step]
        data = call.data
        searches_whole_text = "pattern" in reference and not (reference.get("at") or "where" in reference)
        default = "text" if data is None or searches_whole_text else "data"
        match reference.get("in", default):
            case "text":
                return call.returned.text
            case "arguments":
                return call.arguments
            case "result":
                return call.result or {}
        return data

    def _matching_rows(self, collection: Json, where: Json) -> list[Json]:
        pattern = self.matcher(where)
        if isinstance(collection, str):
            collection = structure_in(collection)
        return [row for row in rows_of(collection) if match.matches(self.stand_ins.fit(pattern, row), row)]


def kind(value: Json) -> str | None:
    """Return the key that makes a value a reference, such as `$from`, or None if it is not one."""
    if not isinstance(value, dict):
        return None
    return next((key for key in value if key in _OPTIONS), None)


def steps_named(value: Json) -> set[str]:
    """Return the ids of the steps that a value refers to."""
    return {str(leaf) for path, leaf in walk.leaves(value) if path[-1:] == ("$from",)}


def with_value(value: Json, path: pointer.Path, new: Json) -> Json:
    """Return a copy of a step's arguments with another value at a path."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(pointer.at(value, path[:1]), path[1:], new)
    return copy


def problems(value: Json, path: pointer.Path, steps: Collection[str]) -> Iterator[tuple[pointer.Path, str]]:
    """Yield each problem with the references in a value, and its path. `steps` are those that they may name."""
    name = kind(value)
    if name:
        for problem in _problems(name, value, steps):
            yield path, problem
    elif isinstance(value, dict) and "at" in value:
        for key in value:
            if key.startswith("$"):
                yield path, f"has the unknown key '{key}' beside `at`. Did you mean '$from'?"
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from problems(item, (*path, index), steps)
    elif isinstance(value, dict) and name != "$literal":
        for key, item in value.items():
            yield from problems(item, (*path, key), steps)


def _problems(name: str, reference: dict[str, Json], steps: Collection[str]) -> Iterator[str]:
    for key, given in reference.items():
        if key != name and key not in _OPTIONS[name]:
            advice = suggestion(key, _OPTIONS[name]) or f"It takes: {', '.join(_OPTIONS[name]) or 'no other'}."
            yield f"has the unknown key '{key}' beside {name}. {advice}"
        if key in _CHOICES and given not in _CHOICES[key]:
            yield f"needs `{key}` to be one of: {', '.join(_CHOICES[key])}."
        if key in ("at", "take") and not (isinstance(given, str) and given[:1] in ("", "/")):
            yield f"needs `{key}` to be a JSON Pointer, such as /rooms/0/id."
        if key in ("header", "cookie", "$private", "$input", "pattern") and not isinstance(given, str):
            yield f"needs `{key}` to be a string."
    if name in ("$join", "$either", "$cookies") and not isinstance(reference[name], list):
        yield f"needs a list after {name}."
    if name == "$either" and not reference[name]:
        yield "needs at least one candidate after $either."
    if name == "$from" and str(reference[name]) not in steps:
        advice = suggestion(str(reference[name]), steps) or f"Earlier steps: {', '.join(steps) or 'none'}."
        yield f"refers to '{reference[name]}', which is not an earlier step. {advice}"
    try:
        re.compile(reference.get("pattern", ""))
    except re.error as error:
        yield f"has a pattern that is not a regular expression: {error.msg}."


def _descend(value: Json, at: str) -> Json:
    """Return the value at a pointer, which may lead on into data that is held in a string, or MISSING."""
    found = pointer.get(value, at, selectors=True)
    if found is not MISSING:
        return found
    for part in pointer.split(at):
        if isinstance(value, str):
            payload = payloads.read(value, [payloads.json_value])
            value = payload.value if payload else structure_in(value)
        value = pointer.get(value, pointer.join([part]), selectors=True)
    return value


def _converted(value: Json, form: Json) -> Json:
    """Return a reference's value in the form that its `as` names."""
    if form == "number" and isinstance(value, str):
        return bare_value(value.strip())
    if form == "string":
        return jsontext.as_text(value)
    if form == "decoded":
        return unquote(jsontext.as_text(value).strip('"'))
    if form == "base64":
        return base64.b64encode(jsontext.as_text(value).encode("utf-8", "surrogateescape")).decode()
    return value


def _fresh(sample: Json) -> Json:
    """Return a new value with the sample's type, prefix and alphabet."""
    if type(sample) is int:
        low = 10 ** (max(len(str(sample)), _MIN_FRESH_LENGTH) - 1)
        return low + secrets.randbelow(low)
    if not isinstance(sample, str) or sample == "uuid":
        return str(uuid.uuid4())
    found = re.search(generalize.UUID, sample)
    if found:
        return sample.replace(found[0], str(uuid.uuid4()))
    tail = re.split("[^A-Za-z0-9]", sample)[-1]
    alphabets = (string.digits, "0123456789abcdef", string.digits + string.ascii_uppercase)
    fitting = (alphabet for alphabet in alphabets if set(tail) <= set(alphabet))
    alphabet = next(fitting, string.digits + string.ascii_lowercase)
    length = max(len(tail), _MIN_FRESH_LENGTH)
    return sample.removesuffix(tail) + "".join(secrets.choice(alphabet) for _ in range(length))
