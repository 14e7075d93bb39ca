"""Runs the local model of `--deep` over what a command is about to read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from calltape_proxy.model.records import Recording
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import reader
from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.spool import in_pages

if TYPE_CHECKING:
    from calltape_proxy.privacy.deep import DeepSearch


def learn_from_recordings(recordings: Iterable[Recording], redactor: Redactor) -> None:
    """Make the redactor mask the names and addresses in the prose of these recordings. Raises SetupError."""
    search = _search(redactor)
    for recording in recordings:
        search.teach_recording(recording)


async def learn_from_tape(tape: Tape, redactor: Redactor, where: reader.Filter | None = None) -> None:
    """The same, for the sessions on a tape."""
    search = _search(redactor)
    for session in await reader.list_sessions(tape, where or reader.Filter()):
        for page in in_pages([await reader.spool(tape, session.id)]):
            search.teach_recording(page)


def _search(redactor: Redactor) -> "DeepSearch":
    from calltape_proxy.privacy.deep import DeepSearch

    redactor.scanner.known.keep_all_phrases()
    return DeepSearch(redactor)
