"""One message from the agent, and the replies that are still owed for it."""

import asyncio
from typing import TYPE_CHECKING

from calltape_proxy.model.sensitive import SensitiveStruct
from calltape_proxy.pipeline.adapters import MCP, Adapter
from calltape_proxy.pipeline.call import Call
from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.protocols.service import Emit
from calltape_proxy.tape.entries import MessageEntry

if TYPE_CHECKING:
    from calltape_proxy.privacy.stream import StreamMasker


class Pending(SensitiveStruct):
    """A request that waits for its reply."""

    request: Message
    n: int = 0  # its number on the tape
    call: Call | None = None
    own_reply: asyncio.Future[Message] | None = None  # set where the proxy asked, not the agent
    answered: bool = False


class Exchange(SensitiveStruct):
    request: Message
    emit: Emit
    adapter: Adapter = MCP
    by_page: bool = False  # begun on the service's side of the boundary, where values are real
    pending: list[Pending] = []  # more than one for a batch
    call: Call | None = None
    is_plain_read: bool = False  # a live read with nothing configured, whose reply no step can change
    request_may_teach: bool | None = None  # None until it has been surveyed
    surveyed_in: int | None = None  # the generation of the known values before that
    reply_entry: MessageEntry | None = None  # the record of its call's reply, until that is surveyed
    recorded: bool = False
    redacted_ahead: MessageEntry | None = None  # of a large request
    sent: Message | None = None  # what was handed to the service
    head: Head | None = None  # of a streamed response, until a message on the tape has carried it
    masker: "StreamMasker | None" = None
    holds_stream: bool = False  # its reply's body is not passed on in pieces, but checked whole at its end
    may_reply_elsewhere: bool = False  # on another stream, after this exchange has ended
