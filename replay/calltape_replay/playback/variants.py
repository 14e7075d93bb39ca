"""Chooses, among the interactions that asked for the same thing, those that were asked with the same headers."""

from typing import NamedTuple

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.names import names_credential
from calltape_proxy.protocols import signatures
from calltape_proxy.protocols.message import Head
from calltape_proxy.tape.scratch import Map
from calltape_replay.playback import misses
from calltape_replay.playback.headers import HeaderNames, SignificantHeaders
from calltape_replay.playback.index import Group, Index, Store
from calltape_replay.playback.misses import PlaybackMiss
from calltape_replay.playback.placeholder_match import Fills
from calltape_replay.playback.progress import Progress


class _View(NamedTuple):
    """The part of a request's headers that is compared."""

    names: frozenset[str] | None  # None for all
    scheme_only: bool  # of Authorization
    ignored: frozenset[str] = frozenset()

    @property
    def key(self) -> str:
        return repr([None if self.names is None else sorted(self.names), self.scheme_only, sorted(self.ignored)])

    def content(self, headers: dict[str, Json]) -> Json:
        names = headers.keys() if self.names is None else self.names
        kept = {name: value for name, value in headers.items() if name in names and name not in self.ignored}
        if self.scheme_only and isinstance(kept.get("authorization"), list):
            kept["authorization"] = kept["authorization"][:1]
        return {"headers": kept}


class Variants:
    """With `own_key`, the placeholders were made with this machine's key, so each one's value can be recognised."""

    def __init__(self, store: Store, significant: SignificantHeaders, *, own_key: bool) -> None:
        self._significant = significant
        self._own_key = own_key
        self._store = store
        # What has been worked out so far. A group or an index is its number.
        self._names = Map[int, HeaderNames](store.scratch)
        self._indexes = Map[tuple[int, str], int](store.scratch)
        self._has_one_account = Map[tuple[str, tuple[int, ...]], bool](store.scratch)

    def choose(self, name: str, group: Group, head: Head, progress: Progress) -> Group:
        """Return the part of the group recorded with these headers. Raises PlaybackMiss unless exactly one fits."""
        significant, bindings = self._significant, progress.bindings
        if self._names.get(group.number) is None:
            self._names[group.number] = significant.names_in(group.interactions())
        headers = significant.of_request(head)
        view = _View(significant.compared(self._names[group.number], headers), significant.hides_signer(head))

        found = self._matches(group, view, headers, progress)
        if not found:
            # A value inside an encoding, or after an unusual scheme, is recognised only by what redaction makes of it.
            redacted = Head(jsontext.parse(bindings.redactor.head("", head.headers).text)["headers"])
            headers = significant.of_request(redacted, signatures.signer(head.get("authorization") or ""))
            found = self._matches(group, view, headers, progress)
        if not found and not self._own_key:
            found = self._without_credentials(group, view, headers, progress)
        if len(found) > 1:
            raise PlaybackMiss(misses.ambiguous(name, [variant for variant, _ in found]))
        if not found:
            admits = bindings.owns if self._own_key else bindings.may_stand_in
            index = self._index(group, view)
            raise PlaybackMiss(misses.other_headers(name, view.content(headers), index, admits, bindings.redactor))

        variant, fills = found[0]
        bindings.bind(fills)
        bindings.claim(variant.placeholders)
        return variant

    def _matches(
        self, group: Group, view: _View, headers: dict[str, Json], progress: Progress
    ) -> list[tuple[Group, Fills]]:
        """A value may stand in for a recorded one only where the key cannot tell that it is another."""
        bindings = progress.bindings
        found = progress.matches(self._index(group, view), view.content(headers))
        certain = [match for match in found if bindings.owns(match[1])]
        if certain or self._own_key:
            return certain[:1]
        return [match for match in found if bindings.may_stand_in(match[1])]

    def _without_credentials(
        self, group: Group, view: _View, headers: dict[str, Json], progress: Progress
    ) -> list[tuple[Group, Fills]]:
        """Whoever is given an export has none of its credentials, and needs none where only one account asked."""
        absent = {name for name in self._names[group.number].names if name not in headers and names_credential(name)}
        found = self._matches(group, view._replace(ignored=frozenset(absent)), headers, progress)
        key = view.key, tuple(variant.number for variant, _ in found)
        if self._has_one_account.get(key) is None:
            matched = (interaction for variant, _ in found for interaction in variant.interactions())
            accounts = (jsontext.canonical(view.content(self._significant.of_interaction(one))) for one in matched)
            first = next(accounts, None)
            self._has_one_account[key] = all(account == first for account in accounts)
        return found if self._has_one_account[key] else []

    def _index(self, group: Group, view: _View) -> Index:
        number = self._indexes.get((group.number, view.key))
        if number is None:
            entries = ((one, "", view.content(self._significant.of_interaction(one))) for one in group.interactions())
            number = self._indexes[group.number, view.key] = Index.build(self._store, entries).number
        return Index(self._store, number)
