"""Rewrites what a step sent so that each value comes from where it came from: a reply, an input, or a new key.

`inference.flow` says where a value may have come from. This module writes the references, as candidates where an
equal value may be chance.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from calltape_oracles.inference import generalize, names
from calltape_oracles.inference.flow import (
    TOKEN,
    Candidates,
    Confidence,
    Origin,
    ValueFlow,
    argument_use,
    is_small_number,
    is_whole_number_at,
)
from calltape_oracles.inference.mentions import Mention, mention_at
from calltape_oracles.inference.replies import cookies_set
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER, kind_of, named
from calltape_proxy.values import walk
from calltape_replay.scenario import references
from calltape_replay.scenario.writing.calls import DraftStep
from calltape_replay.scenario.writing.locators import Locator
from calltape_replay.scenario.writing.recognised import SentValue

_UUID = re.compile(generalize.UUID)
_Span = tuple[int, int, Json]


class Linker:
    """Takes the steps in order. `directory` is one that the service's command names, and may be another next time."""

    def __init__(self, directory: str | None, now: float, sent_values: Mapping[str, SentValue]) -> None:
        self.linked: set[Json] = set()  # the recorded values that steps take from replies
        self._directory = directory
        self._sent_values = sent_values
        self._flow = ValueFlow(now)
        self._locator = Locator(now)
        self._fresh: dict[str, Json] = {}  # the recorded strings that are new on each run, and their references
        self._fresh_names: Counter[str] = Counter()
        self._written: dict[str, int] = {}  # literal strings that writes have sent, and the first step to do so
        self._steps: dict[int, DraftStep] = {}
        self._cookies: dict[tuple[str, str], str] = {}  # the latest value, by service and name
        self._last_readings: dict[str, DraftStep] = {}
        self._earlier_values: dict[DraftStep, set[Json]] = {}  # of a read that is repeated: those of the last time
        self._located: dict[Origin, tuple[list[Json], bool]] = {}

    def arguments(self, draft: DraftStep) -> Json:
        """Return a step's arguments with references in place of the values that vary."""
        self._flow.begin_call(draft.observed)
        return self.value(draft, draft.arguments, "")

    def add_reply(self, draft: DraftStep) -> None:
        """Let later steps refer to this one's reply."""
        if not draft.call.sent:
            return
        self._steps[draft.observed.seq] = draft
        self._flow.add_reply(draft.observed)
        for name, value in cookies_set(draft.observed.headers).items():
            self._cookies[draft.service, name] = value
        if not draft.writes and draft.succeeded:
            earlier = self._last_readings.get(draft.request_key)
            if earlier:
                self._earlier_values[draft] = _values_in(earlier.observed.content)
            self._last_readings[draft.request_key] = draft

    def cookie_header(self, draft: DraftStep, header: str) -> Json:
        """Return a Cookie header that sends what this run's replies have set."""
        pairs = [pair.strip().partition("=")[::2] for pair in header.split(";") if pair.strip()]
        if all(self._cookies.get((draft.service, name)) == value for name, value in pairs):
            return {"$cookies": [name for name, _ in pairs]}
        parts: list[Json] = []
        for name, value in pairs:
            reference = self.value(draft, value, name)
            if isinstance(reference, dict) and "cookie" in reference:
                reference = {key: part for key, part in reference.items() if key != "as"}
            parts += ["; " * bool(parts) + f"{name}=", reference]
        return {"$join": parts}

    def value(self, draft: DraftStep, value: Json, key: str) -> Json:
        """Return anything that a step sends under `key`, with references in place of the values that vary."""
        if isinstance(value, list):
            return [self.value(draft, item, key) for item in value]
        if isinstance(value, dict):
            if references.kind(value) or ("at" in value and any(name.startswith("$") for name in value)):
                return {"$literal": value}
            return {name: self.value(draft, item, name) for name, item in value.items()}
        if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
            return value
        reference = self._whole_reference(draft, key, value)
        if reference is None and isinstance(value, str) and not is_small_number(value):
            reference = self._joined_references(draft, value)
        if reference is not None:
            return reference
        if is_small_number(value):
            self._flow.add_sent_number(draft.observed, argument_use(draft.observed, key), str(value))
        else:
            self._add_literal(draft, str(value))
        return value

    def _add_literal(self, draft: DraftStep, text: str) -> None:
        self._flow.add_sent_text(text)
        if draft.writes and draft.succeeded:
            quoted = [inner for _, inner in re.findall(r"""(['"])(.{3,200}?)\1""", text)]  # in SQL or GraphQL
            for one in (text, *quoted):
                if len(one.strip()) > 2:
                    self._written.setdefault(one, draft.observed.seq)

    def _whole_reference(self, draft: DraftStep, key: str, value: str | int) -> Json:
        """Return a reference for a whole value, or None if it is a literal."""
        text = str(value)
        if text in self._fresh:
            return self._fresh[text]
        if self._is_in_directory(text):
            return None
        is_placeholder = PLACEHOLDER.fullmatch(text) is not None
        if is_placeholder and not names.is_single_use_key(key) and (private := self._private(draft, text, key)):
            return private
        if is_small_number(value):
            candidates = self._flow.number_origins(text, argument_use(draft.observed, key))
        else:
            candidates = self._flow.text_origins(key, text)
        if candidates.origins:
            is_chance = is_small_number(value) and not names.is_single_use_key(candidates.origins[0].key)
            if not (is_chance and names.is_single_use_key(key)):
                return self._link(candidates, value, is_typed=not draft.is_in_url(key))
        is_invented_uuid = _UUID.fullmatch(text) and text not in self._flow.sent and _names_new_thing(draft, key)
        if is_invented_uuid or names.is_single_use_key(key):
            return self._fresh_reference(key, value)
        return None

    def _private(self, draft: DraftStep, placeholder: str, key: str) -> Json:
        """Return the reference for a declared value or an input. Any other placeholder is linked or invented."""
        if placeholder in draft.interaction.request.literal:
            return None
        name = kind_of(placeholder)
        if placeholder == named(name):
            return {"$private": name}
        sent = self._sent_values.get(placeholder)
        if sent is None:
            return None
        if sent.account:
            return {"$join": [sent.account[0], ":", sent.account[1]], "as": "base64"}
        options = {"as": "number"} if key and draft.takes_number(key, name) else {}
        if sent.is_basic:
            options = {"as": "base64"}
        if sent.is_required:
            return {"$input": sent.name, **options}
        return {"$join": [placeholder], **options} if options.get("as") == "number" else None

    def _fresh_reference(self, key: str, value: str | int) -> Json:
        text, name = str(value), key or "key"
        if is_small_number(value):  # only the same argument can mean the same key
            return {"$fresh": f"{name}={value}", "like": value}
        self._fresh_names[name] += 1
        count = self._fresh_names[name]
        reference: dict[str, Json] = {"$fresh": name if count == 1 else f"{name}#{count}"}
        if not PLACEHOLDER.search(text):
            reference["like"] = value
        self._fresh[text] = reference
        return reference

    def _link(self, candidates: Candidates, value: str | int, *, is_typed: bool) -> Json:
        """Return a link, or the candidates for one. `is_typed` is false in a URL or a text, where 2 and "2" are one."""
        links: list[Json] = []
        for origin in candidates.origins:
            ways, _ = self._ways_to(origin)
            if is_typed and type(value) is not type(origin.value):
                ways = [way | {"as": "number" if isinstance(value, int) else "string"} for way in ways]
            links += [way for way in ways if way not in links]
        best, confidence = candidates.origins[0], candidates.confidence
        is_unguessable = confidence is Confidence.SURE and not is_small_number(value)
        was_always_there = self._ways_to(best)[1] and not is_unguessable
        is_ordinary_text = confidence is Confidence.POSSIBLE and not is_small_number(value)
        if was_always_there or is_ordinary_text or confidence is Confidence.REMOTE:
            return _either([value, *links])
        self.linked.add(value)
        # The recorded id of a thing that the journey made is an earlier run's, so it is no candidate.
        is_made = best.call.writes or (is_unguessable and not best.in_list) or any("newest" in way for way in links)
        if (confidence is Confidence.SURE and is_made) or PLACEHOLDER.search(str(value)):
            return _either(links)
        return _either([*links, value])

    def _ways_to(self, origin: Origin) -> tuple[list[Json], bool]:
        """Return the references that find an origin, and whether they go by its position in a list."""
        if origin not in self._located:
            source = self._steps[origin.call.seq]
            is_new = source in self._earlier_values and str(origin.value) not in self._earlier_values[source]
            located = self._locator.locate(origin, partial(self._own_value, source), is_new=is_new)
            decoding = {"as": "decoded"} if origin.cookie else {}
            ways: list[Json] = [{"$from": source.id, **way, **decoding} for way in located.ways]
            self._located[origin] = ways, located.by_position
        return self._located[origin]

    def _own_value(self, reading: DraftStep, key: str, value: Json) -> Json:
        """Return how a step names a value that the journey wrote or created before a reading, or else None."""
        text = str(value)
        if text in self._fresh:
            return self._fresh[text]
        was_written = text in self._written and self._written[text] <= reading.observed.seq
        if isinstance(value, str) and was_written and not names.is_enum(key, text):
            return value
        if not (names.may_be_id_key(key) and names.nouns(key)):
            return None
        if is_small_number(value):
            candidates = self._flow.number_origins(text, Mention(key, names.nouns(key), is_id=True))
        else:
            candidates = self._flow.text_origins(key, text)
        if candidates.confidence is not Confidence.SURE:
            return None
        origin = candidates.origins[0]
        if not origin.call.writes or origin.in_list or origin.call.seq >= reading.observed.seq:
            return None
        return self._link(Candidates([origin], Confidence.SURE), value, is_typed=True)

    def _joined_references(self, draft: DraftStep, text: str) -> Json:
        """Return a `$join` for a statement, a sentence, a path or a URL with linked values in it, or else None."""
        parts: list[Json] = []
        end = 0
        for start, stop, reference in self._spans(draft, text):
            if start >= end:
                parts += [text[end:start], reference]
                end = stop
        if not parts:
            return None
        self._flow.sent.add(text)
        parts = [part for part in (*parts, text[end:]) if part != ""]
        for part in parts:
            if isinstance(part, str):
                self._add_literal(draft, part.strip("/"))
        return parts[0] if len(parts) == 1 else {"$join": parts}

    def _is_in_directory(self, text: str) -> bool:
        return self._directory is not None and f"{text}/".startswith(f"{self._directory}/")

    def _spans(self, draft: DraftStep, text: str) -> Iterator[_Span]:
        if self._is_in_directory(text):
            yield 0, len(self._directory or ""), {"$run": "root"}
        elif prefix := self._linked_prefix(text):
            yield prefix
        for token in TOKEN.finditer(text):
            reference = self._token_reference(draft, token)
            if reference is not None:
                yield token.start(), token.end(), reference

    def _linked_prefix(self, text: str) -> _Span | None:
        """Return the longest start of a path or URL that came from the service."""
        if not re.match(r"/|\w+://", text):
            return None
        for separator in reversed([*re.finditer(r"(?<=\w)[/?]", text[:1000])]):
            prefix = text[: separator.start()]
            candidates = self._flow.text_origins("", prefix)
            if prefix.count("/") > 1 and candidates.origins:
                return 0, len(prefix), self._link(candidates, prefix, is_typed=False)
        return None

    def _token_reference(self, draft: DraftStep, token: re.Match[str]) -> Json:
        word, text = token[0], token.string
        if word in self._fresh:
            return self._fresh[word]
        if token[1] and (private := self._private(draft, word, "")):
            return private
        if not is_small_number(word):
            candidates = self._flow.token_origins(word, text, token.start())
        elif is_whole_number_at(text, *token.span()):
            use = mention_at(text, token.start())
            candidates = self._flow.number_origins(word, use, in_text=True)
            if use.key and not candidates.origins:
                self._flow.add_sent_number(draft.observed, use, word)
        else:
            return None
        if not candidates.origins:
            return None
        return self._link(candidates, word, is_typed=False)


def _either(candidates: list[Json]) -> Json:
    return candidates[0] if len(candidates) == 1 else {"$either": candidates}


def _values_in(content: Json) -> set[Json]:
    """Return the ids in a reply, as text: its strings with their words, and the numbers under keys of ids."""
    values: set[Json] = set()
    for path, leaf in walk.leaves(content):
        if isinstance(leaf, str):
            values.update([leaf, *(token[0] for token in TOKEN.finditer(leaf))])
        elif not path or not isinstance(path[-1], str) or names.is_own_id_key(path[-1]):
            values.add(str(leaf))
    return values


def _names_new_thing(draft: DraftStep, key: str) -> bool:
    """Return whether an argument is the id that the caller chose for what the call creates."""
    if draft.is_api and f"{{{key}}}" in draft.call.name:
        return draft.call.name.startswith("PUT") and draft.result.status == 201
    return draft.creates and draft.succeeded and names.nouns(key) <= draft.observed.subject
