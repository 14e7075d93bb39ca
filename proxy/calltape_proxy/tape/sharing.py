"""What one proxy tells the others on its tape about the values that it has seen, and what it learns from them.

Each detected value that a service shows the agent becomes a note: its keyed hash, and where it was shown. A value that
only its context revealed, such as a name or a password, also gets an outline and an encrypted copy, since no other
proxy could find it by itself. tape/learned.py stores the notes, and erases each copy after `COPY_LIFETIME`.
"""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, NamedTuple

from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.config.schema import Config
from calltape_proxy.model.records import Origin
from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.privacy.origins import Source, digest_of
from calltape_proxy.privacy.placeholder import kind_of
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.values.bounded import BoundedDict

if TYPE_CHECKING:
    from calltape_proxy.privacy.recall import Recall
    from calltape_proxy.privacy.value_variants import Known

COPY_LIFETIME = 12 * 3600.0
LIVE = "live"  # the scope that all live proxies share
_MAX_REMEMBERED = 20_000
_MAX_UNSAVED = 500_000

NoteKey = tuple[str, str | None, str]  # the session, the tool that showed the value if one did, and the value's hash


class Place(NamedTuple):
    """The message that a value was seen in, mostly as a `Source` names it."""

    service: str
    tool: str
    session: str
    seq: int | None
    n: int  # its number in the session
    port: str | None


class Note(SensitiveStruct):
    """One value that a session has seen."""

    digest: str
    source: Source
    scope: str
    is_shown: bool  # false where it was only learned, as from what the agent sent
    value: str | None = None  # set where the value has to be searched for
    has_copy: bool = False  # whether the value itself is stored, or only its outline
    kept_with: str | None = None  # the session that it is pruned with, if that is not its source's


class Sharing:
    """One proxy's notes. Only proxies of the same `scope` use each other's, so that a test run changes no live one."""

    def __init__(self, redactor: Redactor, scope: str) -> None:
        self.scope = scope
        self.lessons = 0  # rises whenever another proxy's values are learned
        self.redactor = redactor
        self._lock = threading.Lock()  # large messages are redacted on a thread
        self._unsaved: dict[NoteKey, Note] = {}
        self._saved: dict[NoteKey, float] = {}  # when each is to be saved again, with a fresh copy
        self._sent = BoundedDict[tuple[str, str], int](_MAX_REMEMBERED)  # by session and hash: the first message
        self._unsaved_copies = 0
        self._watching = threading.local()
        self._is_observing = False
        # How far tape/learned.py has read the other proxies' notes for this one.
        self.pulling = asyncio.Lock()
        self.copies_cursor = 0
        self.expects_copies = True  # the last reading found some, or there has been none
        self.outlines_cursor = 0
        self.recall: Recall | None = None

    @property
    def has_unsaved(self) -> bool:
        """Whether any note has yet to reach the tape."""
        return bool(self._unsaved)

    def has_room_for(self, count: int) -> bool:
        """Return whether this many more values, and their parts, can be noted."""
        return len(self._unsaved) + 3 * count <= _MAX_UNSAVED

    @property
    def has_unsaved_copies(self) -> bool:
        """Whether a value that the other proxies could not find by themselves has yet to reach the tape."""
        return self._unsaved_copies > 0

    def watch(self, learned: list["Known"] | None) -> None:
        """Add to this list each value that this thread's scans learn, until it is called with None.

        Some values, such as a full name that is made of two fields, leave no placeholder.
        """
        if not self._is_observing:
            self._is_observing = True
            self.redactor.scanner.observers.append(self._observe)
        self._watching.learned = learned

    def _observe(self, values: list["Known"]) -> None:
        learned = getattr(self._watching, "learned", None)
        if learned is not None:
            learned += values

    def unsaved(self) -> dict[NoteKey, Note]:
        """Return the notes that are not on the tape yet."""
        with self._lock:
            return dict(self._unsaved)

    def mark_saved(self, notes: dict[NoteKey, Note]) -> None:
        """Take note that what `unsaved` returned is now on the tape."""
        renew_at = time.time() + COPY_LIFETIME / 2
        with self._lock:
            if len(self._saved) > _MAX_REMEMBERED:
                self._saved.clear()
            for key, note in notes.items():
                if self._unsaved.get(key) is note:
                    del self._unsaved[key]
                    self._unsaved_copies -= note.has_copy
                    self._saved[key] = renew_at

    def add_sent(self, session: str, digests: Iterable[str], n: int) -> None:
        """Remember that message `n` sent the values with these hashes to a session's service, which may repeat them."""
        with self._lock:
            for digest in digests:
                self._sent.setdefault((session, digest), n)

    def sent_in(self, sessions: Container[str]) -> list[tuple[str, str, int]]:
        """Return the session, the hash and the first message of each value that was sent in one of these sessions."""
        with self._lock:
            return [(session, digest, n) for (session, digest), n in self._sent.items() if session in sessions]

    def add(
        self, place: Place, placeholder: str, value: str | None, *, is_shown: bool, keeps_copy: bool = True
    ) -> None:
        """Note a value, unless that has been done. `value` is given if other proxies have to search for it."""
        digest = digest_of(placeholder)
        if digest is None or (value is None and not is_shown):
            return
        key = place.session, place.tool if is_shown else None, digest
        with self._lock:
            is_noted = key in self._unsaved or self._saved.get(key, 0) > time.time()
            if is_noted or len(self._unsaved) >= _MAX_UNSAVED:
                return
            is_echo = self._sent.get((place.session, digest), math.inf) < place.n
            source = Source(
                kind_of(placeholder), place.service, place.tool, place.session, place.seq, is_echo, port=place.port
            )
            note = self._unsaved[key] = Note(digest, source, self.scope, is_shown, value, keeps_copy and bool(value))
            self._unsaved_copies += note.has_copy
        if value and source.kind in VERSION_2_KINDS:
            from calltape_proxy.privacy import phrases

            for part in phrases.followed(source.kind, value):  # such as the street of an address
                placeholder = self.redactor.scanner.placeholder(source.kind, part)
                self.add(place, placeholder, part, is_shown=is_shown, keeps_copy=keeps_copy)


def sharing_for(redactor: Redactor, origin: Origin, config: Config) -> Sharing | None:
    """Return a proxy's Sharing. A run or an eval needs one only for its flows, and playback has none."""
    if origin == "live":
        return Sharing(redactor, LIVE)
    if config.flows and origin != "playback":
        return Sharing(redactor, secrets.token_hex(8))
    return None
