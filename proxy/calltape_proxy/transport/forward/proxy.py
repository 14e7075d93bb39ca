"""The forward proxy's request handler: for HTTP_PROXY and HTTPS_PROXY, and for the base URLs of models."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from calltape_proxy.model.errors import ServiceError, SetupError
from calltape_proxy.model.tasks import TASK_ID, Membership
from calltape_proxy.pipeline.session import Session
from calltape_proxy.protocols import api, codings, framing, urls
from calltape_proxy.protocols.message import Head, Item, Message
from calltape_proxy.protocols.models import recognition
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.telemetry.endpoint import MetricsEndpoint, asks_for_metrics
from calltape_proxy.transport.access import TOKEN_HEADER, Access
from calltape_proxy.transport.connections import Caller
from calltape_proxy.transport.forward.authority import Authority
from calltape_proxy.transport.forward.model_relay import ModelRelay
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.forward.providers import Provider
from calltape_proxy.transport.forward.services import Services, origin_target
from calltape_proxy.transport.forward.tunnels import Tunnels
from calltape_proxy.transport.forward.uninspected import Uninspected
from calltape_proxy.transport.forward.upstreams import Upstreams
from calltape_proxy.transport.http_service import HttpService
from calltape_proxy.transport.inbound import Handler, Request
from calltape_proxy.transport.listener import HEALTH, LABEL_HEADER, TASK_HEADER, OpenRequests, report_health
from calltape_proxy.transport.peers import Peer
from calltape_proxy.transport.responder import Responder

_MAX_MODEL_SESSIONS = 100
_WHOLE_URL = re.compile(r"(?i)(https?://[^/?#@]*)([/?].*)?")
_FOR_THE_PROXY = ("proxy-authorization", "proxy-connection")
_CHALLENGE = {"proxy-authenticate": 'Basic realm="calltape"'}
_NO_TOKEN = "This proxy needs its token. Put it in the proxy's URL, as in http://calltape:TOKEN@HOST:PORT."
_NOT_A_SERVICE = "This is a forward proxy. Set HTTP_PROXY and HTTPS_PROXY to it, and use the service's own URL."


class _Arrival(NamedTuple):
    """The listener's end of a connection, and the client at the other. A request inside a tunnel knows neither."""

    address: tuple[str, int]
    peer: Peer

    def is_at(self, where: Origin) -> bool:
        """Return whether an origin is the listener's own."""
        return where.is_same(Origin(where.scheme, *self.address))


class ForwardProxy:
    """`session` takes the notes that belong to no service. The hosts in `pass_through` are relayed unread."""

    def __init__(
        self,
        session: Session,
        upstreams: Upstreams,
        authority: Authority,
        providers: Sequence[Provider],
        *,
        access: Access,
        pass_through: Sequence[str] = (),
        label: str | None = None,
    ) -> None:
        self._proxy = session.proxy
        self._upstreams = upstreams
        self._providers = providers
        self._access = access
        self._pass_through = pass_through
        self._label = label
        self._requests = OpenRequests()
        self._metrics = MetricsEndpoint(self._proxy)
        self._uninspected = Uninspected(session)
        self._tunnels = Tunnels(self._proxy, authority, upstreams, self._uninspected, self._handler_in_tunnel)
        self._services = Services(self._proxy, upstreams)
        self._models: dict[tuple[Origin, Membership], ModelRelay] = {}
        self._closing = TaskSet()
        self._unrecorded: dict[Origin, HttpService] = {}

    async def __call__(self, request: Request) -> None:
        """Answer one request that came to the listener."""
        await self._requests.answer(request, self._answer, is_api=True)

    async def close(self) -> None:
        """End the open requests and tunnels, and close each service."""
        await self._requests.close()
        self._metrics.close()
        self._proxy.recorder.flush()
        await asyncio.gather(
            self._closing.wait(),
            *(mount.close() for mount in self._services.mounts),
            *(model.close() for model in self._models.values()),
            *(service.upstream.close() for service in self._unrecorded.values()),
        )

    async def _answer(self, request: Request, responder: Responder) -> None:
        head = request.head
        if head.target.startswith("/") and head.method != "CONNECT":
            await self._answer_own(request, responder)
            return
        if not self._access.allows_forwarding(head):
            await responder.whole(api.problem(_NO_TOKEN, "denied", 407, _CHALLENGE))
            return
        url = _WHOLE_URL.fullmatch(f"https://{head.target}" if head.method == "CONNECT" else head.target)
        where = Origin.of(url[1]) if url else None
        if url is None or where is None:
            await responder.refuse(400, "Send a whole http:// or https:// URL, or CONNECT HOST:PORT.", is_api=True)
        elif head.method == "CONNECT":
            await self._connect(where, request, responder)
        else:
            head.target = "/" + (url[2] or "").removeprefix("/")
            await self._answer_for(where, _arrival(request), request, responder)

    async def _connect(self, where: Origin, request: Request, responder: Responder) -> None:
        try:
            if where.matches(self._pass_through) and not _arrival(request).is_at(where):
                await self._tunnels.pass_through(request, where)
            else:
                await self._tunnels.inspect(request, where)
        except (ServiceError, SetupError) as error:
            await self._fail(error, responder)

    def _handler_in_tunnel(self, where: Origin, connect: Request) -> Handler:
        answer = partial(self._answer_for, where, _arrival(connect))
        return partial(self._requests.answer, answer=answer, is_api=True)

    async def _answer_for(self, where: Origin, arrival: _Arrival, request: Request, responder: Responder) -> None:
        """Answer a request for an origin. That may be the listener's own, since loopback goes through the proxy too."""
        head = request.head
        if head.method == "CONNECT" or not (head.target.startswith("/") or head.target == "*"):
            await responder.refuse(400, "Inside a tunnel, send a path.", is_api=True)
        elif arrival.is_at(where):
            await self._answer_base_url(arrival.peer, request, responder)
        else:
            await self._relay(where, arrival.peer, request, responder, unread=where.matches(self._pass_through))

    async def _answer_own(self, request: Request, responder: Responder) -> None:
        if request.head.get("host") is None:  # HTTP/1.0
            request.head = request.head.having({"host": urls.authority(*request.local_address)})
        refusal = self._access.refusal(request.head)
        if refusal and request.head.target != HEALTH:
            await responder.refuse(*refusal, is_api=True)
            return
        if self._access.has_bearer_token(request.head):
            request.head = request.head.without("authorization")
        await self._answer_base_url(request.peer, request, responder)

    async def _answer_base_url(self, peer: Peer, request: Request, responder: Responder) -> None:
        if request.head.target == HEALTH:
            await report_health(self._proxy, responder)
            return
        if asks_for_metrics(request.head):
            await responder.whole(await self._metrics.answer(request.head))
            return
        for provider in self._providers:
            if target := provider.target_for(request.head.target):
                request.head.target = target
                await self._relay(provider.origin, peer, request, responder, unread=False)
                return
        await responder.refuse(404, _NOT_A_SERVICE, is_api=True)

    async def _relay(self, where: Origin, peer: Peer, request: Request, responder: Responder, *, unread: bool) -> None:
        limit = self._proxy.message_limit
        body = await request.read_body(limit)
        if body is None:
            text = f"The request is over {limit >> 20} MiB. Raise limits.message_mb, or pass its host through."
            await responder.refuse(413, text, is_api=True)
            return
        head = request.head.without(*_FOR_THE_PROXY)
        # The relays take the origin that the agent used from these two, and it is the service's own.
        responder.scheme = where.scheme
        if not where.is_same(Origin.of(f"{where.scheme}://{head.get('host')}")):
            head = head.having({"host": where.url.partition("://")[2]})
        try:
            if unread:
                self._uninspected.passed(where)
                await self._relay_unrecorded(where, self._without_token(head), body, responder)
            elif self._upstreams.is_own_listener(where):
                await self._relay_unrecorded(where, self._in_task(head), body, responder)
            else:
                await self._relay_recorded(where, self._caller(head, peer), head, body, responder)
        except (ServiceError, SetupError) as error:
            await self._fail(error, responder)

    def _caller(self, head: Head, peer: Peer) -> Caller:
        """Under `record` every caller is of its task. Otherwise a caller's task is found as at any listener."""
        caller = Caller(head, head.get(LABEL_HEADER) or self._label)
        if not self._proxy.membership.task:
            caller.peer = peer
            if TASK_ID.fullmatch(head.get(TASK_HEADER) or ""):
                caller.task = head.get(TASK_HEADER)
        return caller

    async def _relay_recorded(
        self, where: Origin, caller: Caller, head: Head, body: bytes, responder: Responder
    ) -> None:
        head = head.without(LABEL_HEADER, TOKEN_HEADER, TASK_HEADER)
        self._proxy.reload()
        message = codings.read_body(body, head, self._proxy.message_limit, Message.parse)
        dialect = recognition.dialect_of(message)
        is_provider = any(where.is_same(provider.origin) for provider in self._providers)
        if is_provider and framing.offered_protocols(head) and head.target.partition("?")[0].endswith("/responses"):
            # Clients take this status to mean that they should use HTTP, where a turn can be read.
            await responder.refuse(426, "calltape does not relay a model over WebSocket.", is_api=True)
        elif self._is_for_model(where, message, is_provider=is_provider, is_turn=dialect is not None):
            model = await self._model_for(where, caller, message)
            await model.handle(message, dialect, responder)
        else:
            if self._proxy.guarded:  # the rules need a stricter reading, which a model's long request is spared
                message = codings.read_body(body, head, self._proxy.message_limit, self._proxy.read)
            await self._services.mount_for(where, message).handle(message, caller, responder)

    def _is_for_model(self, where: Origin, message: Message, *, is_provider: bool, is_turn: bool) -> bool:
        """No rule applies to a model. So where the configuration names another origin, a look-alike is still a call."""
        assert message.head
        if not is_provider and (self._services.configured(where, message) or self._services.is_ruled(where)):
            return False
        if is_turn or recognition.is_auxiliary(message):
            return True
        is_known = is_provider or any(origin == where for origin, _ in self._models)
        return is_known and recognition.is_enquiry(message.head)

    async def _model_for(self, where: Origin, caller: Caller, message: Message) -> ModelRelay:
        """Return the relay of a provider for the caller's task, which has a session of its own."""
        membership = self._proxy.membership
        membership = replace(membership, task=caller.task or membership.task, label=membership.label or caller.label)
        if caller.peer and membership == Membership():
            membership = Membership(client=await caller.peer.process_name() or caller.peer.host)
        model = self._models.pop((where, membership), None)
        if model is None:
            target = self._services.configured(where, message) or origin_target(where)
            model = ModelRelay(self._proxy, target, self._upstreams.model(target), caller.label)
            model.session.entry.membership = membership
        self._models[where, membership] = model  # the one that has been idle longest comes first
        if len(self._models) > _MAX_MODEL_SESSIONS:
            self._closing.start(self._models.pop(next(iter(self._models))).close())
        return model

    async def _relay_unrecorded(self, where: Origin, head: Head, body: bytes, responder: Responder) -> None:
        if where not in self._unrecorded:
            self._unrecorded[where] = self._upstreams.unrecorded(where)
        task = asyncio.current_task()
        assert task
        responder.on_hang_up = task.cancel

        async def emit(item: Item) -> None:
            if not (isinstance(item, Message) and item.streamed):  # such a copy is only for the tape
                await responder.emit(item)

        message = api.ApiRequest(body, {"method": api.METHOD}, head)
        message.repeatable = head.method in api.READ_METHODS
        await self._unrecorded[where].exchange(message, emit)

    def _in_task(self, head: Head) -> Head:
        """Return a request's head with the header by which another listener joins this proxy's task."""
        task = self._proxy.membership.task
        return head.having({TASK_HEADER: task}) if task else head

    def _without_token(self, head: Head) -> Head:
        return head.without(TOKEN_HEADER) if self._access.token else head

    async def _fail(self, error: ServiceError | SetupError, responder: Responder) -> None:
        if responder.started:
            responder.abort()
        else:
            await responder.whole(api.problem(self._proxy.redactor.text(str(error)), "error", 502))


def _arrival(request: Request) -> _Arrival:
    return _Arrival(request.local_address, request.peer)
