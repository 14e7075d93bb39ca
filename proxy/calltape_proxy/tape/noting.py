"""Turns the values in a recorded message into notes for the other proxies. See tape/sharing.py."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.privacy.origins import digest_of
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER
from calltape_proxy.privacy.redactor import Redacted
from calltape_proxy.tape.entries import MessageEntry, RedactedMessage
from calltape_proxy.tape.sharing import Place, Sharing

if TYPE_CHECKING:
    from calltape_proxy.privacy.value_variants import Known


def note_message(sharing: Sharing, entry: MessageEntry, redacted: RedactedMessage, learned: list["Known"]) -> None:
    """Note the values in a message that has just been redacted, and those that it taught."""
    is_shown = entry.direction == "to-agent" and _reaches_agent(entry)
    if not (is_shown or redacted.service_body or OPENING in redacted.body.text):  # as with most requests
        return
    # The agent's own credentials are in the head of each request, and are nothing that it could pass on.
    in_head = _placeholders(redacted.head) if is_shown else set()
    in_service_view = _placeholders(redacted.service_body)
    in_body = _placeholders(redacted.body)
    if not (in_body or in_head or in_service_view):
        return
    in_body -= set(redacted.body.literal) - in_service_view  # these stood for nothing
    place, known = _place_of(entry), sharing.redactor.scanner.known
    for placeholder in in_body | in_head:
        sharing.add(place, placeholder, known.value_of(placeholder), is_shown=is_shown)
    for placeholder in in_service_view - in_body:
        sharing.add(place, placeholder, known.value_of(placeholder), is_shown=False, keeps_copy=False)
    if not entry.service_view:  # otherwise they may come from what the agent was not shown
        for one in learned:
            if one.kind in VERSION_2_KINDS:
                sharing.add(place, one.placeholder, one.value, is_shown=is_shown)
    if entry.direction == "to-service" and entry.delivery == "relayed":
        sharing.add_sent(place.session, filter(None, map(digest_of, in_body | in_service_view)), entry.n)


def note_shown(sharing: Sharing, entry: MessageEntry, values: Iterable[tuple[str, str | None]]) -> None:
    """Note that a message showed these placeholders' values. A value that is given is searched for from now on."""
    if _reaches_agent(entry):
        place = _place_of(entry)
        for placeholder, value in values:
            sharing.add(place, placeholder, value, is_shown=True)


def _place_of(entry: MessageEntry) -> Place:
    session, call = entry.session, entry.call
    if call:
        return Place(session.service, call.name, session.id, call.seq, entry.n, session.port)
    return Place(session.service, entry.method or f"({entry.kind})", session.id, None, entry.n, session.port)


def _reaches_agent(entry: MessageEntry) -> bool:
    """Return False for a reply to the proxy or to a web page, for the proxy's own, and for a model's."""
    if entry.delivery != "relayed" or entry.session.protocol == "model":
        return False
    return entry.call is None or "page" not in entry.call.marks


def _placeholders(redacted: Redacted | None) -> set[str]:
    if redacted is None or OPENING not in redacted.text:
        return set()
    return {found[0] for found in PLACEHOLDER.finditer(redacted.text)}
