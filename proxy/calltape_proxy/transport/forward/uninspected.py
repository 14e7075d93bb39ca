"""Puts on the tape the hosts whose traffic the forward proxy did not read, so that an audit can list them."""

from calltape_proxy.pipeline.session import Session
from calltape_proxy.runtime import log
from calltape_proxy.tape.entries import MessageEntry
from calltape_proxy.transport.forward.origins import Origin

METHOD = "forward/uninspected"
DIRECT = "forward/direct"  # the method of a note that a program went round the proxy


class Uninspected:
    """Says each thing once for each host."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._passed: set[str] = set()
        self._notes: set[str] = set()

    def passed(self, where: Origin) -> None:
        """Record that traffic went to this host unread. The message's body is HOST:PORT."""
        if where.authority not in self._passed:
            self._passed.add(where.authority)
            self._record(where, METHOD)

    def bypassed(self, where: Origin) -> None:
        """Record that a program reached this host without the proxy. The message's body is HOST:PORT."""
        self._record(where, DIRECT)

    def refused(self, where: Origin) -> None:
        """Tell the user that a tunnel was closed because no rule could judge it."""
        self._note(where, f"A tunnel to {where.authority} was closed: it is not HTTP/1, so no rule could judge it.")

    def distrusted(self, where: Origin) -> None:
        """Tell the user that a client broke off the TLS handshake."""
        self._note(where, f"A client of {where.authority} did not accept the local CA's certificate, or HTTP/1.1.")

    def _record(self, where: Origin, method: str) -> None:
        entry = MessageEntry(self._session.entry, "none", "note", where.authority, None, method)
        entry.delivery, entry.flags = "made", ("uninspected",)
        self._session.proxy.recorder.message(entry)

    def _note(self, where: Origin, problem: str) -> None:
        if problem not in self._notes:
            self._notes.add(problem)
            text = f"{problem} To let it through unrecorded, pass --pass-through {where.authority}."
            self._session.note(text, aloud=False)
            log.say(self._session.proxy.redactor.text(text))  # the client itself cannot be told why
