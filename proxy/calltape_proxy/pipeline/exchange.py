"""One message from the agent, and the replies that are still owed for it."""

import asyncio
from typing import TYPE_CHECKING

from calltape_proxy.pipeline.call import Call
from calltape_proxy.service import Emit
from calltape_proxy.unprinted import Unprinted
from calltape_proxy.wire.message import Head, Message

if TYPE_CHECKING:
    from calltape_proxy.privacy.stream import StreamMasker


class Pending(Unprinted):
    """A request that waits for its reply."""

    request: Message
    n: int = 0  # its number on the tape
    call: Call | None = None
    own: asyncio.Future[Message] | None = None  # set where the proxy asked, not the agent
    answered: bool = False


class Exchange(Unprinted):
    request: Message
    emit: Emit
    pending: list[Pending] = []
    call: Call | None = None
    head: Head | None = None  # of a streamed response, until a message on the tape has carried it
    masker: "StreamMasker | None" = None
    later: bool = False  # the reply may come on another stream
    by_page: bool = False  # begun on the service's side of the boundary, where values are real
    recorded: bool = False
    dispatched: bool = False
