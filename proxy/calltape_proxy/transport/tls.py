"""TLS toward a service, at the least cost for each connection after the first."""

import ssl
import sys
from functools import cached_property

from calltape_proxy.config import network


class ClientTls:
    """Trusts the system's store and the certificates in the file `ca`. Raises SetupError."""

    def __init__(self, ca: str | None) -> None:
        self._trusting = network.client_tls_context(ca)
        self._sessions: dict[str | None, ssl.SSLSession] = {}

    @cached_property
    def context(self) -> ssl.SSLContext:
        """The context for a new connection, which resumes the session that was last remembered for its host."""
        if sys.platform in ("darwin", "win32"):  # the system verifies there, from a chain that a resumption lacks
            return self._trusting
        # truststore reads the system's store again for each connection, which stops the event loop for 30 ms.
        loaded = self._trusting.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context
        sessions = self._sessions

        class Resuming(ssl.SSLObject):
            has_begun = False

            def do_handshake(self) -> None:
                if not self.has_begun and self.server_hostname in sessions:
                    self.session = sessions[self.server_hostname]
                self.has_begun = True
                super().do_handshake()

        loaded.sslobject_class = Resuming
        return loaded

    def remember(self, connection: ssl.SSLObject | None) -> None:
        """Keep the session of a connection that has had a response. TLS 1.3 gives none with the handshake."""
        if connection and (session := connection.session):
            self._sessions[connection.server_hostname] = session

    def forget(self) -> None:
        """Make the next handshake a full one."""
        self._sessions.clear()
