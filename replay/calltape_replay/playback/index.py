"""Finds the interactions for a request's content, in time and memory that do not grow with the recording.

Content without placeholders is found by its canonical text. The rest is indexed by shape, which is the content with its
placeholders numbered, and each shape under its rarest word.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.tape.scratch import Map, Numbers, Scratch
from calltape_proxy.tape.spool import Spool
from calltape_replay.playback.interactions import Interaction, Interactions

_WORD = re.compile(r"\w+")
_SLOT = "\0"  # canonical text has no raw control character
_WORD_OR_SLOT = re.compile(r"[\w\0]+")
_NEIGHBOURS = 50
_TABLES = """
CREATE TABLE words (name INTEGER, word TEXT, in_group INTEGER, PRIMARY KEY (name, word, in_group)) WITHOUT ROWID;
CREATE TABLE shape_words (shape INTEGER, word TEXT);
CREATE TABLE shapes (in_index INTEGER, word TEXT, shape INTEGER, PRIMARY KEY (in_index, word, shape)) WITHOUT ROWID;
"""
_FILE_UNDER_RAREST_WORDS = """
WITH counts AS MATERIALIZED (SELECT word, count(*) AS uses FROM shape_words GROUP BY word)
INSERT INTO shapes
SELECT ?, substr(min(printf('%010d', uses) || word), 11), shape FROM shape_words JOIN counts USING (word) GROUP BY shape
"""

Entry = tuple[Interaction, str, Json]
"""An interaction, its name and its content."""


class Store:
    """A recording's interactions, and room for any number of indexes of them. A group is known by its number."""

    def __init__(self, recording: Spool) -> None:
        self.scratch = Scratch(_TABLES)
        self.interactions = Interactions(recording, self.scratch, recording.bare_calls.get)
        self.contents = Map[int, tuple[str, Json, tuple[str, ...], int]](self.scratch)
        self.numbers = Map[tuple[Hashable, ...], int](self.scratch)  # of each group, name and shape, by what finds it
        self.unanswered = Map[int, tuple[str, Json]](self.scratch)

    def group(self, number: int) -> "Group":
        """Return the group with this number."""
        return Group(self, number, *self.contents[number])


@dataclass(slots=True, eq=False)
class Group:
    """The interactions that asked for the same thing, in the order recorded."""

    store: Store
    number: int
    name: str
    content: Json
    placeholders: tuple[str, ...]
    first_message: int  # the number of the group's first request in the recording

    @property
    def first(self) -> Interaction:
        """The earliest interaction that was answered, if any was."""
        return self.store.interactions.get(self.first_message)

    @property
    def last(self) -> Interaction:
        """The latest of its interactions."""
        return self.store.interactions.get(self.members().last())

    def members(self, *preference: Hashable) -> Numbers:
        """Return the numbers of its interactions, or of those that have a preference."""
        return Numbers(self.store.scratch, "members", self.number, *preference)

    def interactions(self) -> Iterator[Interaction]:
        """Yield its interactions."""
        return map(self.store.interactions.get, self.members())


@dataclass(slots=True)
class Shape:
    """The groups whose content differs only in its placeholders."""

    store: Store
    number: int

    def groups(self) -> Numbers:
        """Return the numbers of all its groups."""
        return Numbers(self.store.scratch, "shape", self.number)

    def with_slot(self, slot: int, placeholder: str) -> Numbers:
        """Return the numbers of the groups that have this placeholder in this place."""
        return Numbers(self.store.scratch, "slot", self.number, slot, placeholder)

    def with_placeholders(self, placeholders: tuple[str | None, ...]) -> int | None:
        """Return the number of the group that has exactly these placeholders, or None."""
        return self.store.numbers.get(("placeholders", self.number, placeholders))


class Index:
    """Some of a recording's interactions, by content. All of it is in the store, under its `number`."""

    def __init__(self, store: Store, number: int) -> None:
        self.store = store
        self.number = number
        self._scratch = store.scratch
        self._first_of_each_name = Numbers(store.scratch, "names", number)

    @classmethod
    def build(cls, store: Store, entries: Iterable[Entry]) -> "Index":
        """Return a new index of these entries."""
        index = cls(store, store.scratch.new_number())
        unanswered = Numbers(store.scratch, "unanswered", index.number)  # they count only where nothing else does
        for interaction, name, content in entries:
            if interaction.answered:
                index._add(interaction, name, content)
            else:
                unanswered.append(interaction.request.n)
                store.unanswered[interaction.request.n] = name, content
        for number in unanswered:
            index._add(store.interactions.get(number), *store.unanswered[number])
        store.scratch.run(_FILE_UNDER_RAREST_WORDS, index.number)
        store.scratch.run("DELETE FROM shape_words")
        return index

    def exact(self, text: str) -> Group | None:
        """Return the group whose content has this canonical text, or None."""
        number = self.store.numbers.get(("text", self.number, text))
        return None if number is None else self.store.group(number)

    def shapes(self, text: str) -> Iterator[Shape]:
        """Yield the shapes that a request with this canonical text could have."""
        query = "SELECT shape FROM shapes WHERE in_index = ? AND word = ? ORDER BY shape"
        for word in dict.fromkeys(_WORD.findall(text)):
            for (number,) in self._scratch.run(query, self.number, word).fetchall():
                yield Shape(self.store, number)

    def names(self, limit: int) -> Iterator[Group]:
        """Yield the first group of each name, up to a limit."""
        return map(self.store.group, self._first_of_each_name.slice(0, limit))

    def neighbours(self, name: str, content: Json) -> list[Group]:
        """Return a bounded number of groups with this name, those that share the content's rarest words first."""
        name_number = self.store.numbers.get(("name", self.number, name))
        of_word = "FROM words WHERE name = ? AND word = ?"
        words = sorted(set(_WORD.findall(jsontext.canonical(content))))
        counts = {word: self._scratch.value(f"SELECT count(*) {of_word}", name_number, word) for word in words}
        shared = sorted((word for word in words if counts[word]), key=counts.__getitem__)
        query = f"SELECT in_group {of_word} ORDER BY in_group LIMIT {_NEIGHBOURS}"
        found = dict.fromkeys(
            number for word in [*shared[:_NEIGHBOURS], ""] for (number,) in self._scratch.run(query, name_number, word)
        )
        return list(map(self.store.group, islice(found, 2 * _NEIGHBOURS)))

    def _add(self, interaction: Interaction, name: str, content: Json) -> None:
        text = jsontext.canonical(content)
        group = self.exact(text)
        if group is None:
            group = self._add_group(name, content, text, interaction.request.n)
        elif not interaction.answered:
            return
        group.members().append(interaction.request.n)
        for preference in interaction.preferences:
            group.members(preference).append(interaction.request.n)

    def _add_group(self, name: str, content: Json, text: str, first_message: int) -> Group:
        placeholders = tuple(dict.fromkeys(found[0] for found in PLACEHOLDER.finditer(text)))
        group = Group(self.store, self._scratch.new_number(), name, content, placeholders, first_message)
        self.store.contents[group.number] = name, content, placeholders, first_message
        self.store.numbers["text", self.number, text] = group.number
        name_number = self._first_with(("name", self.number, name), group)
        if name_number == group.number:
            self._first_of_each_name.append(group.number)
        # A word that touches a placeholder is another word in the live text.
        words = {word for word in _WORD_OR_SLOT.findall(PLACEHOLDER.sub(_SLOT, text)) if _SLOT not in word}
        # Every group has the empty word, which so lists the groups of a name.
        rows = [(name_number, word, group.number) for word in ("", *words)]
        self._scratch.run_many("INSERT INTO words VALUES (?, ?, ?)", rows)
        if placeholders:
            self._add_to_shape(group, text, words)
        return group

    def _add_to_shape(self, group: Group, text: str, words: set[str]) -> None:
        slots = {placeholder: slot for slot, placeholder in enumerate(group.placeholders)}
        numbered = PLACEHOLDER.sub(lambda found: f"{_SLOT}{found[1]}:{slots[found[0]]}{_SLOT}", text)
        shape = Shape(self.store, self._first_with(("shape", self.number, numbered), group))
        if shape.number == group.number:
            self._scratch.run_many("INSERT INTO shape_words VALUES (?, ?)", [(shape.number, word) for word in words])
        shape.groups().append(group.number)
        self.store.numbers["placeholders", shape.number, group.placeholders] = group.number
        for placeholder, slot in slots.items():
            shape.with_slot(slot, placeholder).append(group.number)

    def _first_with(self, key: tuple[Hashable, ...], group: Group) -> int:
        """A name or a shape has the number of its first group."""
        number = self.store.numbers.get(key)
        if number is None:
            number = self.store.numbers[key] = group.number
        return number
