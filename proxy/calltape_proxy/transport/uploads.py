"""A request's body that is too large to be read whole, and so goes to the service as it arrives."""

from collections.abc import AsyncIterator

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import framing
from calltape_proxy.protocols.message import Head, Message, ParseError, Upload
from calltape_proxy.transport.inbound import Request

_NOT_READ = ParseError("is larger than limits.message_mb, so its body was not read")


def unread_request(request: Request, head: Head) -> Message:
    """Return the message of a request for which `read_body` gave nothing. No guard lets such a message pass."""
    message = Message.unread(head, _NOT_READ)
    message.upload = Upload(_framed(request))
    return message


async def _framed(request: Request) -> AsyncIterator[bytes]:
    head = request.head
    try:
        while piece := await request.read_piece():
            yield framing.chunk(piece) if head.chunked else piece
    except framing.Malformed as error:
        raise ServiceError(f"The request {error}, and the service got only its start.") from None
    if head.chunked:
        yield framing.last_request_chunk(head.trailers, head.spelling)
