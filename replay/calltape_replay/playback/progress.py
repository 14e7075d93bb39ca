"""How far one conversation has come through a recording's index."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.tape.scratch import Numbers, SpillingDict
from calltape_replay.playback.bindings import Bindings
from calltape_replay.playback.index import Group, Index, Shape
from calltape_replay.playback.interactions import Interaction, Interactions
from calltape_replay.playback.placeholder_match import Fills, unify

_LOOK_AHEAD = 200


class Played:
    """The set of interactions that have been played."""

    def __init__(self, interactions: Interactions) -> None:
        self._interactions = interactions
        self.numbers = SpillingDict[int, None]()

    def __contains__(self, interaction: Interaction) -> bool:
        return interaction.request.n in self.numbers

    def __iter__(self) -> Iterator[Interaction]:
        return map(self._interactions.get, self.numbers)

    def add(self, interaction: Interaction) -> None:
        """Count an interaction as played."""
        self.numbers[interaction.request.n] = None


class Progress:
    """What has been played, and which values have been bound."""

    def __init__(self, index: Index, bindings: Bindings) -> None:
        self.bindings = bindings
        self.played = Played(index.store.interactions)
        self._index = index
        self._store = index.store
        self._cursors = SpillingDict[bytes, int]()  # by the key of one of the store's lists

    def find(self, content: Json) -> Group | None:
        """Return the best group for a request's content, if any, and bind its placeholders."""
        text = jsontext.canonical(content)
        if exact := self._index.exact(text):
            return exact
        candidates: list[tuple[Group, Fills]] = []
        for shape in self._index.shapes(text):
            candidates += islice(self._matches_in(shape, content, self._with_free_placeholders), 1)
        if not candidates:
            return None
        group, fills = min(candidates, key=lambda match: (self._count_unknown(match[1]), match[0].first_message))
        self.bindings.bind(fills)
        return group

    def matches(self, index: Index, content: Json) -> list[tuple[Group, Fills]]:
        """Return the groups of any index that could be the content's, and bind nothing."""
        text = jsontext.canonical(content)
        if exact := index.exact(text):
            return [(exact, [])]
        return [match for shape in index.shapes(text) for match in self._matches_in(shape, content, iter)]

    def next(self, group: Group, preferences: Sequence[Hashable] = ()) -> Interaction | None:
        """Return the group's next unplayed interaction; after those, the last again if it is repeatable; else None.

        The first of the `preferences` that any interaction has narrows the choice to those that have it.
        """
        members = next(filter(None, map(group.members, preferences)), None) or group.members()
        unplayed = self._skip(members, self.played.numbers.__contains__, 1)
        if not unplayed:
            last = self._store.interactions.get(members.last())
            return last if last.repeatable else None
        interaction = self._store.interactions.get(unplayed[0])
        self.played.add(interaction)
        return interaction

    def release(self, group: Group, interaction: Interaction) -> None:
        """Free an interaction that was begun, and turned out not to be the right one."""
        self.played.numbers.pop(interaction.request.n, None)
        for members in (group.members(), *map(group.members, interaction.preferences)):
            self._cursors.pop(members.key, None)

    def _count_unknown(self, fills: Fills) -> int:
        return sum(self.bindings.owner(placeholder, value) is None for placeholder, value in fills)

    def _matches_in(
        self, shape: Shape, content: Json, narrow: Callable[[Numbers], Iterable[int]]
    ) -> Iterator[tuple[Group, Fills]]:
        """Yield the groups of a shape that admit the content. `narrow` chooses those that a new value is tried on."""
        first = self._store.group(shape.number)
        fills = unify(first.content, content)
        if fills is None:
            return
        values = dict(fills)
        owners = tuple(self.bindings.owner(slot, values.get(slot, slot)) for slot in first.placeholders)
        candidates: Iterable[int]
        if all(owners):
            candidates = filter(None, [shape.with_placeholders(owners)])
        else:
            lists = [shape.with_slot(slot, owner) for slot, owner in enumerate(owners) if owner]
            candidates = narrow(min(lists, key=len, default=shape.groups()))
        for group in map(self._store.group, candidates):
            renamed = dict(zip(first.placeholders, group.placeholders, strict=True))
            own_fills = [(renamed[placeholder], value) for placeholder, value in fills]
            if self.bindings.admits(own_fills):
                yield group, own_fills

    def _with_free_placeholders(self, groups: Numbers) -> list[int]:
        """Return the next groups that could take a new value. One that cannot never will, so it is skipped for good."""
        return self._skip(groups, self._is_exhausted, _LOOK_AHEAD)

    def _is_exhausted(self, number: int) -> bool:
        group = self._store.group(number)
        if group.members().last() in self.played.numbers:
            return True
        return all(placeholder in self.bindings for placeholder in group.placeholders)

    def _skip(self, numbers: Numbers, is_spent: Callable[[int], bool], count: int) -> list[int]:
        """Move a list's cursor past the items that are spent, and return at most `count` from there."""
        start = position = self._cursors.get(numbers.key, 0)
        while (items := numbers.slice(position, 1)) and is_spent(items[0]):
            position += 1
        if position > start:
            self._cursors[numbers.key] = position
        return numbers.slice(position, count)
