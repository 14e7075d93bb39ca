"""The ways in which a tape can fail. They are apart from the database so that naming them imports nothing."""

from calltape_proxy.model.errors import SetupError


class TapeBusy(SetupError):
    """Another process holds the write lock. The operation can be retried."""


class TapeUnavailable(SetupError):
    """The tape is full, read-only or unreachable, for now."""


class TapeFull(TapeUnavailable):
    """There is no room on the tape's disk."""


class TapeReplaced(TapeUnavailable):
    """The tape is no longer the one that was opened. This lasts until the process is restarted."""


class NewValues(Exception):
    """A proxy has shared values that a batch was not searched for. Nothing of the batch was written."""
