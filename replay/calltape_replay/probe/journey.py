"""A scenario as the probes see it: which steps write, which things they use, and what each did in the happy run."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from calltape_oracles.inference import names, statements, vocabulary
from calltape_oracles.inference.vocabulary import CANCEL_VERBS, DELETE_VERBS
from calltape_proxy.gate.tool_settings import class_of
from calltape_proxy.model.catalogue import Tool
from calltape_proxy.model.jsontext import Json, as_text, canonical
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.request import CallRequest, Route
from calltape_proxy.privacy.names import field_kind
from calltape_proxy.values import pointer, walk
from calltape_replay.probe.effects import Effect, holds
from calltape_replay.probe.shifts import Shift
from calltape_replay.scenario import references
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.plan import Plan
from calltape_replay.scenario.references import steps_named
from calltape_replay.scenario.snapshots import views

_LOOKUPS = vocabulary.LOOKUP_VERBS - {"query"}  # a tool of that name may take any statement
_NAMING = frozenset(("name", "slug", "key", "path", "file", "filename", "title"))
_RELEASED = frozenset(("hold", "lock", "reservation", "seat"))  # any other release is a thing, and not a verb


@dataclass(frozen=True, repr=False)
class Use:
    """A place in a step's arguments that names a thing: by a link, or by an id or a name that is written out."""

    path: pointer.Path
    thing: str  # the same wherever the journey names that thing
    origin: str | None  # the step that made or showed it
    is_link: bool = False
    is_id: bool = False

    @property
    def key(self) -> str:
        """The name of the argument."""
        return pointer.last_key(self.argument)

    @property
    def argument(self) -> pointer.Path:
        """The path of the value that is sent, of which the use may be only a part."""
        return self.path[: self.path.index("$join")] if "$join" in self.path else self.path


@dataclass(repr=False, eq=False)
class Call:
    """One step. `record` and the fields after it are from the happy run, and absent before it."""

    step: Step
    tool: Tool
    is_read: bool
    is_probed: bool  # false for a step of another service, or one that is expected to fail
    uses: list[Use] = field(default_factory=list)
    record: CallRecord | None = None
    effects: list[Effect] = field(default_factory=list)
    asides: list[Effect] = field(default_factory=list)  # rows that it added to what may be a log
    shifts: list[Shift] = field(default_factory=list)

    @property
    def id(self) -> str:
        """The step's id."""
        return self.step.id or ""

    @property
    def name(self) -> str:
        """The tool, or the method and the path."""
        return self.step.call

    @property
    def method(self) -> str:
        """The HTTP method, or an empty string if it is not known."""
        return _method(self.step)

    @property
    def words(self) -> frozenset[str]:
        """The words that say what the call does: of a path, only its last named segment. Plurals count as singular."""
        route, _, operation = self.name.partition(" /")[2].partition(" ")
        named = [segment for segment in route.split("/") if segment and "{" not in segment]
        text = " ".join([self.method, *named[-1:], operation]) if " /" in self.name else self.name
        return frozenset(names.words(text)) | names.nouns(text)

    @property
    def acts(self) -> bool:
        """Whether it was seen to change anything in the happy run."""
        return bool(self.effects or self.shifts)

    @property
    def opens_account(self) -> bool:
        """Whether it is a login or a sign-up, which anyone may call."""
        return names.is_login_name(self.name) or names.is_sign_up_name(self.name)

    @property
    def removes(self) -> bool:
        """Whether it deletes or cancels something."""
        releases = "release" in self.words and names.nouns(self.name) & _RELEASED
        return not self.is_read and bool(self.words & (DELETE_VERBS | CANCEL_VERBS) or releases)

    @property
    def is_idempotent(self) -> bool:
        """Whether the tool declares that a repeat changes nothing."""
        return pointer.get(self.tool, "/annotations/idempotentHint") is True

    @property
    def ids(self) -> list[Use]:
        """The uses that are ids, or names that the journey gave."""
        return [use for use in self.uses if use.is_id]

    @property
    def links(self) -> set[str]:
        """The ids of the steps whose replies it takes a value from."""
        return steps_named([self.step.arguments, self.step.headers])

    @property
    def last_in_path(self) -> Use | None:
        """The id that the call's path ends in, if it ends in one."""
        slots = re.findall(r"\{([^/]*)\}", self.name)
        if not self.name.endswith("}"):
            return None
        last = slots[-1] + (str(len(slots)) if slots.count(slots[-1]) > 1 else "")
        return next((use for use in self.ids if use.key.strip("{}") == last), None)

    def sent(self, use: Use) -> Json:
        """Return what a use stood for in the happy run, or MISSING."""
        return value_of(use, self.step, self.record)


class Journey:
    """The steps of a plan. `catalogue` has the tools that its service lists."""

    def __init__(self, plan: Plan, catalogue: Mapping[str, Tool]) -> None:
        self.plan = plan
        self.scenario = plan.file.scenario
        self.calls: list[Call] = []
        self.by_id: dict[str, Call] = {}
        self._named: dict[str, str] = {}  # the step that first gave each name
        for step in self.scenario.steps:
            tool = catalogue.get(step.call, {})
            stored = self.scenario.snapshot.replies.get(step.id or "")
            fails = views.reports_failure(stored.view) if stored else step.error is not None
            call = Call(step, tool, self._only_reads(step, tool), not fails and step.service not in plan.others)
            call.uses = list(self._uses(call, step.arguments, ()))
            self.calls.append(call)
            self.by_id[call.id] = call

    @property
    def writes(self) -> list[Call]:
        """The writes that can be probed. A login changes nothing that matters."""
        return [call for call in self.calls if call.is_probed and not call.is_read and not self.is_login(call)]

    @property
    def subjects(self) -> frozenset[str]:
        """The things that the journey's writes speak of, in their names and in those of their ids."""
        keys = [use.key for call in self.writes for use in call.ids if "session" not in use.key.lower()]
        texts = [*(call.name for call in self.writes), *keys]
        return frozenset(noun for text in texts for noun in names.nouns(text))

    def is_login(self, call: Call) -> bool:
        """Return whether a call opens a session. `create_session` does so only if it sends or hands out a secret."""
        if not names.is_login_name(call.name):
            return False
        sends_secret = any(field_kind(key) == "secret" for key in call.step.arguments) or call.is_read
        is_sent_back = any(call.id in steps_named(other.step.headers) for other in self.calls)
        return sends_secret or is_sent_back or call.words.isdisjoint(("session", "token"))

    def before(self, call: Call) -> list[Call]:
        """Return the calls that come before one."""
        return self.calls[: self.calls.index(call)]

    def pinned_ids(self) -> list[str]:
        """Return the writes whose generated id the snapshot expects exactly, so that rows left behind will break it."""
        if self.plan.starts_afresh:
            return []
        pinned = []
        links = [(call, use) for call in self.calls for use in call.ids if use.is_link and self.is_own(use)]
        for call, use in links:
            maker, value = self.by_id[use.origin or ""], call.sent(use)
            stored = self.scenario.snapshot.replies.get(maker.id)
            if not (stored and maker.record) or value is pointer.MISSING:
                continue
            if isinstance(value, str) and holds(maker.record.arguments, value):  # the journey chose it
                continue
            word = re.compile(rf"(?<![\w.]){re.escape(as_text(value))}(?!\w)")
            places = [pointer.join(path) for path, leaf in walk.leaves(stored.view) if word.search(as_text(leaf))]
            places += [re.sub(r"/\d+(?=/|$)", "/*", place, count=1) for place in places]
            if places and stored.varies.keys().isdisjoint(places):
                pinned.append(maker.id)
        return list(dict.fromkeys(pinned))

    def is_own(self, use: Use) -> bool:
        """Return whether one of the journey's writes made the thing."""
        return use.origin is not None and not self.by_id[use.origin].is_read

    def removed_by(self, call: Call) -> Use | None:
        """Return the thing that a call deletes or cancels, where that is clear."""
        if not call.removes:
            return None
        slots = re.findall(r"\{[^/]*\}", call.name)
        if call.name.endswith("}"):
            return call.last_in_path
        subjects = call.words - DELETE_VERBS - CANCEL_VERBS - {"release"}
        for use in call.ids:
            maker = self.by_id[use.origin].words if use.origin else frozenset()
            is_named = bool(subjects & (names.nouns(use.key) or maker) - {"post", "graphql", "mutation"})
            is_all_it_takes = len(call.step.arguments) == 1 and not (slots or names.nouns(use.key))
            if is_named or is_all_it_takes:
                return use
        is_path_verb = len(slots) == 1 and call.method == "POST"  # POST /orders/{id}/cancel
        return next((use for use in call.ids if f"{{{use.key}}}" in slots), None) if is_path_verb else None

    def _only_reads(self, step: Step, tool: Tool) -> bool:
        request = CallRequest(step.service or self.plan.target.name, step.call)
        if _method(step):
            request.route = Route(_method(step), "/")
        if class_of(self.plan.config, request, tool or None) == "read":
            return True
        if request.route:
            return re.match(r"POST /\S* query\b", step.call) is not None
        if statements.is_sql_write(step.arguments):
            return False
        if statements.is_sql_query(step.arguments):
            return True
        is_declared = pointer.get(tool, "/annotations/readOnlyHint") is False
        return not is_declared and names.mentions(step.call, _LOOKUPS) and names.is_read_name(step.call)

    def _uses(self, call: Call, value: Json, path: pointer.Path) -> Iterator[Use]:
        kind = references.kind(value)
        if kind == "$either":
            value = value[kind][0]
            kind = references.kind(value)
        if kind == "$from":
            yield self._link(call, value, path)
        elif kind == "$join" and steps_named(value):
            for index, part in enumerate(value[kind]):
                if steps_named(part):
                    yield from self._uses(call, part, (*path, kind, index))
        elif kind in ("$join", "$fresh") or type(value) in (str, int):
            yield from self._name(call, value, path)
        elif not kind and isinstance(value, dict | list):
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._uses(call, item, (*path, step))

    def _link(self, call: Call, link: dict[str, Json], path: pointer.Path) -> Use:
        use = Use(path, canonical({key: part for key, part in link.items() if key != "as"}), str(link["$from"]))
        keys = [use.key, pointer.last_key(link.get("take") or link.get("at") or "")]
        is_id = is_in_path(call, use.key) or any(map(names.may_be_id_key, keys))
        origin = self.by_id[use.origin or ""]
        makes_it = names.is_create_name(origin.name) or origin.words & {"quote", "hold"}
        is_id = is_id or bool(makes_it and names.nouns(use.key) & origin.words)  # `order`, from create_order
        is_bare_id = makes_it and link.keys() <= {"$from", "as"}  # the whole reply to a create
        is_id = is_id or bool(is_bare_id)
        is_credential = self.is_login(origin) or "csrf" in use.key.lower()
        is_id = is_id and not is_credential and not names.mentions(use.key, frozenset(("cursor", "page", "etag")))
        return Use(path, use.thing, use.origin, is_link=True, is_id=is_id)

    def _name(self, call: Call, value: Json, path: pointer.Path) -> Iterator[Use]:
        key, thing = pointer.last_key(path), canonical(value)
        in_path = is_in_path(call, key)
        is_id = in_path or names.words(key)[-1:] == ("id",)
        if names.is_single_use_key(key) or not (is_id or names.mentions(key, _NAMING) or isinstance(value, dict)):
            return
        if thing in self._named:
            yield Use(path, thing, self._named[thing], is_id=is_id or key not in ("title",))
            return
        is_foreign = is_id and call.method != "PUT" and (in_path or not names.is_own_id_key(key))
        if not call.is_read and call.is_probed and names.is_create_name(call.name) and not is_foreign:
            self._named[thing] = call.id
        elif is_id:
            yield Use(path, f"{key} {thing}", None, is_id=True)


def value_of(use: Use, step: Step, record: CallRecord | None) -> Json:
    """Return what a use stood for in a call of its step, or MISSING."""
    sent = pointer.at(record.arguments if record else None, use.argument)
    if use.argument == use.path or not isinstance(sent, str):
        return sent
    parts = pointer.at(step.arguments, use.path[:-1])
    if not isinstance(parts, list):
        return pointer.MISSING
    patterns = [re.escape(part) if isinstance(part, str) else ".*?" for part in parts]
    patterns[int(use.path[-1])] = "(.+?)"
    found = re.fullmatch("".join(patterns), sent, re.DOTALL)
    return found[1] if found else pointer.MISSING


def is_refusal(record: CallRecord) -> bool:
    """Return whether the service said that a call failed, by its outcome or in its reply."""
    return views.reports_failure(views.reply_view(record.outcome, record.returned))


def _method(step: Step) -> str:
    if " /" in step.call:
        return step.call.partition(" ")[0]
    return str((step.http or {}).get("method", ""))


def is_in_path(call: Call, key: str) -> bool:
    """Return whether an argument goes into the call's path."""
    template = f"{call.name} {(call.step.http or {}).get('path', '')}"
    return "{" + key.strip("{}").rstrip("0123456789") + "}" in template
