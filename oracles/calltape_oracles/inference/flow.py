"""Value flow between calls: the places in earlier replies that an argument may have been taken from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from calltape_oracles.inference import names, vocabulary
from calltape_oracles.inference.generalize import looks_generated
from calltape_oracles.inference.mentions import Mention, call_subject, key_mention, mention_at
from calltape_oracles.inference.replies import cookies_set, structure_in
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.values import pointer, walk

TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|\w(?:[\w-]*\w)?", re.ASCII)
_CHUNK = re.compile(r"[^\s\"'`<>(),;\[\]]*[\w=]")
# These describe the transfer, and hand out nothing.
_TRANSFER_HEADERS = re.compile(
    r"content-(?!location).*|date|server|connection|keep-alive|vary|allow|via|age|expires|set-cookie|transfer-encoding"
    r"|cache-control|access-control-.*|x-(powered-by|frame-options|content-type-options|xss-protection)"
)
# A plain word, an abbreviation, a number, a phrase or a date: the agent may have thought of it by itself.
_EVERYDAY = re.compile(r"[^\W\d_]?[a-z]*|[A-Z]{1,4}|[\d.]+|.*\s.*|\d{4}-\d\d-\d\d", re.DOTALL)
_FILE_NAME = re.compile(r"[a-z_/-]+\.[a-z]{1,4}")
_MAX_SCANNED = 100_000
_MAX_ORIGINS = 30
_MAX_CANDIDATES = 3


class Confidence(IntEnum):
    """How sure it is that a value was taken from an origin, and is not equal to it by chance."""

    NONE = 0
    REMOTE = 1  # it is worth a try only if the recorded value does not work
    POSSIBLE = 2
    LIKELY = 3
    SURE = 4


@dataclass(eq=False, kw_only=True, repr=False)
class ObservedCall:
    """What inference needs to know of a call and its reply."""

    seq: int
    name: str
    writes: bool
    arguments: dict[str, Json]
    succeeded: bool = True
    data: Json = None
    text: str = ""
    headers: Sequence[tuple[str, str]] = ()  # of an API's reply
    url_template: str = ""  # of an API's request, such as /orders/{id}

    @cached_property
    def subject(self) -> frozenset[str]:
        """The things that the call is about."""
        return call_subject(self.name, [text for _, text in walk.strings(self.arguments)])

    @cached_property
    def content(self) -> Json:
        """The data, or else the text, with each string that spells an object or rows replaced by those."""
        content = self.text if self.data is None else self.data
        return walk.map_strings(content, lambda text: structure_in(text) or text)


@dataclass(eq=False, repr=False)
class Origin:
    """One occurrence of a value in a reply: in its content, a header or a cookie."""

    call: ObservedCall
    value: Json
    path: pointer.Path | None = None
    header: str | None = None
    cookie: str | None = None
    within: tuple[str, int] | None = None  # the string that it is part of, and where it starts

    @property
    def key(self) -> str:
        """The key, header or cookie whose whole value this is, or empty."""
        if self.within:
            return ""
        return self.header or self.cookie or pointer.last_key(self.path or ())

    @property
    def in_list(self) -> bool:
        """Whether it is in an item of a list. The only row that a write returns does not count as one."""
        path = self.path or ()
        if not self.call.writes:
            return is_in_list(path)
        lists = (pointer.at(self.call.content, path[:depth]) for depth, step in enumerate(path) if type(step) is int)
        return any(len(rows) > 1 for rows in lists)

    @cached_property
    def mention(self) -> Mention:
        """What the value stands for in the reply."""
        if self.within:
            found = mention_at(*self.within)
        else:
            keys = [part for part in reversed(self.path or ()) if isinstance(part, str)]
            nouns = next(filter(None, map(names.nouns, keys)), frozenset())
            found = Mention(self.key, nouns, not self.key or names.may_be_id_key(self.key))
        if found.is_id and (found.nouns <= vocabulary.GENERIC_ROWS or self._is_id_of_what_was_written):
            return found._replace(nouns=found.nouns | self.call.subject)
        return found

    @property
    def _is_id_of_what_was_written(self) -> bool:
        """Whether this is a write's bare `id`, in whatever envelope, with no other one further out."""
        if not (self.call.writes and self.path and self.key) or names.nouns(self.key):
            return False
        outer = (pointer.at(self.call.content, self.path[:depth]) for depth in range(len(self.path) - 1))
        return not any(isinstance(parent, dict) and self.key in parent for parent in outer)


class Candidates(NamedTuple):
    """The places that a value may have come from, best first, and how sure the best one is."""

    origins: Sequence[Origin] = ()
    confidence: Confidence = Confidence.NONE


class ValueFlow:
    """Follows one journey. For each call in order: `begin_call`, look up its arguments, then `add_reply`."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.sent: set[str] = set()  # strings that the agent brought itself, and their words
        self._origins: dict[str, list[Origin]] = defaultdict(list)
        self._sent_numbers: dict[frozenset[str], dict[str, int]] = {}  # by subject: the last call to bring each
        self._claimed: set[Origin] = set()

    def begin_call(self, call: ObservedCall) -> None:
        """Let the arguments that name their subject claim their origins, so that a vaguer one cannot take them."""
        self._claimed = set()
        claimed: set[Origin] = set()
        for number, use, in_text in _numbers_sent(call):
            candidates = self.number_origins(number, use, in_text=in_text)
            if candidates.confidence >= Confidence.LIKELY:
                source = candidates.origins[0].call
                claimed.update(origin for origin in self._origins[number] if origin.call is source)
        self._claimed = claimed

    def add_reply(self, call: ObservedCall) -> None:
        """Make the values in a call's reply available as origins."""
        for origin in _origins_in(call):
            found = self._origins[str(origin.value)]
            found.append(origin)
            if len(found) > _MAX_ORIGINS:  # a small number recurs without end; the first and the latest matter
                del found[_MAX_ORIGINS // 2]

    def add_sent_text(self, text: str) -> None:
        """Note a string that the agent sent without having been given it."""
        self.sent.add(text)
        self.sent.update(token[0] for token in TOKEN.finditer(text))

    def add_sent_number(self, call: ObservedCall, use: Mention, number: str) -> None:
        """Note a number that the agent sent without having been given it."""
        self._sent_numbers.setdefault(use.nouns, {})[number] = call.seq

    def text_origins(self, key: str, text: str) -> Candidates:
        """Return where a string came from, unless the agent said it first or it is an everyday word."""
        if text in self.sent:
            return Candidates()
        origins = [origin for origin in self._origins.get(text, ()) if self._could_give(origin, key, text)]
        if not origins:
            return Candidates()
        # The first reply to show it gave it out. There, a field is surer than a part of a text.
        first = min(
            (origin for origin in origins if origin.call is origins[0].call),
            key=lambda origin: (origin.within is not None, origin.header is not None),
        )
        is_unguessable = PLACEHOLDER.search(text) or (len(text) > 7 and looks_generated("", text, self.now))
        if is_unguessable or (first.call.writes and first.mention.is_id and names.may_be_id_key(key)):
            return Candidates([first], Confidence.SURE)
        if first.call.writes or first.mention.is_id or looks_generated(first.key, text, self.now):
            return Candidates([first], Confidence.LIKELY)
        return Candidates([first], Confidence.POSSIBLE)

    def token_origins(self, token: str, text: str, start: int) -> Candidates:
        """Return where one word of a longer string came from. That takes more evidence than a whole string."""
        if token in self.sent or token not in self._origins:
            return Candidates()
        use = mention_at(text, start)
        candidates = self.text_origins(use.key, token)
        for origin in candidates.origins:
            is_id = origin.mention.is_id and (use.is_id or (origin.call.writes and not _EVERYDAY.fullmatch(token)))
            if is_id or PLACEHOLDER.fullmatch(token) or looks_generated(origin.key, token, self.now):
                return candidates
        return Candidates()

    def number_origins(self, number: str, use: Mention, *, in_text: bool = False) -> Candidates:
        """Return where a number came from. A number flows only as an id, to an id of the same thing."""
        last_sent = self._sent_numbers.get(use.nouns, {}).get(number, 0)
        ranked = []
        for position, origin in enumerate(self._origins.get(number, ())):
            call = origin.call
            if not call.succeeded or (last_sent and not (call.writes and call.seq > last_sent)):
                continue
            confidence = self._confidence(number, use, origin, in_text)
            if confidence:
                ranked.append((_rank(use, origin, confidence, position), confidence, origin))
        if not ranked:
            return Candidates()
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        _, confidence, best = ranked[0]
        rivals = [origin for _, other, origin in ranked if other == confidence]
        return Candidates(_distinct_places(use, best, rivals)[:_MAX_CANDIDATES], confidence)

    def _could_give(self, origin: Origin, key: str, text: str) -> bool:
        if names.is_enum(origin.key, text):
            return False
        if _FILE_NAME.fullmatch(text) and origin.within and not origin.call.writes:
            return False
        if not _EVERYDAY.fullmatch(text):
            return True
        return origin.call.succeeded and self._is_used_as_id(origin, key, text)

    def _is_used_as_id(self, origin: Origin, key: str, word: str) -> bool:
        """Return whether an everyday word is an id after all. If that is wrong, the link finds the same word again."""
        as_id, is_id = names.may_be_id_key(key), origin.mention.is_id
        from_write = origin.call.writes
        if as_id and is_id:
            return True
        if as_id or is_id:
            is_returned_by_write = from_write and not origin.in_list and " " not in word
            if word.isdecimal() or is_returned_by_write:
                return True
        if not word.isalpha():
            return False
        if is_id and not origin.within and looks_generated(origin.key, word, self.now):
            return True
        if from_write and len(word) > 5 and looks_generated("id", word, self.now):
            return True
        if len(word) <= 2 or origin.in_list or names.is_enum(key, word):
            return False
        return bool(names.nouns(key) & origin.mention.nouns) or (from_write and len(word) > 3)

    def _confidence(self, number: str, use: Mention, origin: Origin, in_text: bool) -> Confidence:
        call, given = origin.call, origin.mention
        same_subject = bool(use.nouns & given.nouns)
        if use.key and not use.is_id:  # `parent_order` may take an order's id, but `order_count` does not
            same_subject = bool(names.nouns("".join(names.words(use.key)[-1:])) & given.nouns)
        is_id = given.is_id or (call.writes and bool(given.nouns & call.subject))
        is_rare = len(number) >= 5 and not number.endswith("00")
        if same_subject and use.is_id and is_id:
            return Confidence.SURE
        if (same_subject or is_rare) and (use.is_id or is_id):
            return Confidence.LIKELY
        if same_subject and origin.within and call.writes and not names.is_quantity_key(use.key):
            return Confidence.LIKELY
        if in_text and not (use.key or use.collection):
            return Confidence.NONE
        if _is_passed_on(use, origin, is_rare):
            return Confidence.LIKELY

        # Under another key: only a thing that the journey created, and not a kind that the agent numbers itself.
        takes_any_id = use.nouns <= vocabulary.RELATIONS and (bool(use.nouns) or not in_text)
        if not (is_id and call.writes) or origin in self._claimed:
            return Confidence.NONE
        if not (use.is_id or takes_any_id):
            return Confidence.REMOTE if given.is_id and names.may_name_role(use.key) else Confidence.NONE
        is_vague = takes_any_id or not names.nouns(use.key)
        if is_vague or (given.nouns <= call.subject and use.nouns not in self._sent_numbers):
            return Confidence.POSSIBLE
        return Confidence.NONE


def argument_use(call: ObservedCall, key: str) -> Mention:
    """Return what an argument refers to: by the path before its slot, else by its key, else by the call's subject."""
    before, slot, _ = call.url_template.partition("{" + key.strip("{}") + "}")
    if slot:
        nouns = names.nouns(key) or names.call_nouns(before)
        return Mention(key.strip("{}"), nouns, True, before.rstrip("/").rpartition("/")[2])
    return key_mention(key, call.subject)


def is_small_number(value: Json) -> bool:
    """Return whether a value is an integer, or so few digits that two equal ones may be unrelated."""
    return type(value) is int or (isinstance(value, str) and value.isdecimal() and len(value) < 10)


def is_in_list(path: pointer.Path) -> bool:
    """Return whether a path leads through an array."""
    return any(isinstance(part, int) for part in path)


def is_whole_number_at(text: str, start: int, stop: int) -> bool:
    """Return whether these digits are a number by themselves, and no part of an amount, a time or a version."""
    return not (re.search(r"\d[.:]\Z", text[max(0, start - 2) : start]) or re.match(r"[.:]\d", text[stop : stop + 2]))


def _numbers_sent(call: ObservedCall) -> Iterator[tuple[str, Mention, bool]]:
    for path, value in walk.leaves(call.arguments):
        if is_small_number(value):
            yield str(value), argument_use(call, pointer.last_key(path)), False
        elif isinstance(value, str):
            for token in TOKEN.finditer(value, 0, _MAX_SCANNED):
                if is_small_number(token[0]):
                    yield token[0], mention_at(value, token.start()), True


def _rank(use: Mention, origin: Origin, confidence: Confidence, position: int) -> tuple[int, ...]:
    call = origin.call
    same_subject = bool(use.nouns & origin.mention.nouns)
    is_created = call.writes and not origin.in_list
    is_same_field = bool(use.key) and names.words(use.key)[-1:] == names.words(origin.key)[-1:]
    # The first reply to show a thing's id gave it out. Of several things with that id, the latest is the likeliest.
    age = -call.seq if same_subject else call.seq
    within_reply = (not origin.within, is_same_field, -len(origin.path or ()), -position)
    return same_subject, is_created, confidence, not origin.in_list, age, *within_reply


def _distinct_places(use: Mention, best: Origin, rivals: list[Origin]) -> list[Origin]:
    """Return the best origin, and those that could differ from it in another run. A later copy of it could not."""
    same_reply = [origin for origin in rivals if origin.call is best.call]
    fields = [
        origin
        for origin in same_reply
        if origin.path and best.path and not origin.within and origin.path[:-1] == best.path[:-1]
    ]
    places = fields if best in fields else [best]
    if len(places) > 1 and use.collection:
        # Which of a row's `id` and `number` goes into a URL is shown by a URL that the service itself wrote.
        places = [origin for origin in same_reply if origin.mention.collection == use.collection][:1] + places
    other_things = {origin.mention.nouns: origin for origin in reversed(rivals) if origin.call is not best.call}
    return places + [origin for nouns, origin in other_things.items() if nouns.isdisjoint(best.mention.nouns)]


def _is_passed_on(use: Mention, origin: Origin, is_rare: bool) -> bool:
    """Return whether a write gave out the number, under a key that says neither id nor quantity."""
    call = origin.call
    if not call.writes or origin.in_list or origin.within or origin.key in call.arguments:
        return False
    if names.is_quantity_key(origin.key) or names.is_quantity_key(use.key):
        return False
    return is_rare or (origin.key == use.key and not use.is_id)


def _origins_in(call: ObservedCall) -> Iterator[Origin]:
    for name, value in cookies_set(call.headers).items():
        yield Origin(call, value, cookie=name)
    for path, value in walk.leaves(call.content):
        if isinstance(value, str | int) and not isinstance(value, bool):
            yield from _whole_and_parts(call, value, path, None)
    for name, value in dict(reversed(call.headers)).items():
        if not _TRANSFER_HEADERS.fullmatch(name):
            yield from _whole_and_parts(call, value, None, name)
    # Beside data, the text mostly repeats it, and a path is surer than a pattern.
    if call.data is not None and structure_in(call.text) is None:
        for part, start in _parts(call.text):
            yield Origin(call, part, within=(call.text, start))


def _whole_and_parts(
    call: ObservedCall, value: str | int, path: pointer.Path | None, header: str | None
) -> Iterator[Origin]:
    yield Origin(call, value, path, header)
    if isinstance(value, str):
        for part, start in _parts(value):
            if part != value:
                yield Origin(call, part, path, header, within=(value, start))


def _parts(text: str) -> Iterator[tuple[str, int]]:
    for found in TOKEN.finditer(text, 0, _MAX_SCANNED):
        if found[0].isdecimal() and not is_whole_number_at(text, *found.span()):
            continue
        yield found[0], found.start()
        if re.fullmatch("[0-9a-f]{32,}", found[0]):  # people shorten a hash
            for length in range(7, 13):
                yield found[0][:length], found.start()
    for found in _CHUNK.finditer(text, 0, _MAX_SCANNED):
        if not TOKEN.fullmatch(found[0]):
            yield found[0], found.start()
