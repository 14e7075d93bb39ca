"""The exchanges with an authorisation server, through the SDK's OAuth client. Slow to import."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import httpx2
import msgspec
from mcp.client.oauth import (
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)
from pydantic import ValidationError

from calltape_proxy.config import ServiceConfig
from calltape_proxy.errors import SetupError
from calltape_proxy.oauth.callback import listening
from calltape_proxy.oauth.store import Login
from calltape_proxy.transport.addresses import company_proxy
from calltape_proxy.transport.upstream import tls_context

_STEPS = OAuthSteps()


@dataclasses.dataclass(frozen=True, repr=False)
class Application:
    """How calltape presents itself. With no `client_id`, it registers."""

    client_id: str | None = None
    client_secret: str | None = None
    scopes: Sequence[str] | None = None
    port: int = 0


async def sign_in(
    url: str, service: ServiceConfig, application: Application, show: Callable[[str], None], timeout: float
) -> Login:
    """`show` gets the address that the user must open."""
    async with listening(application.port) as callback:
        with _explained():
            # The SDK's path names the issuer, so that one server cannot pass itself off as another.
            path = "/callback" if application.client_id else "/{issuer_hash}/callback"
            settings = ServerSettings(
                scopes=application.scopes,
                redirect_uri=callback.origin + path,
                allow_fixed_redirect_uri=bool(application.client_id),
            )
            context = _context(url, service.ca, service.proxy, settings)
            discovery = await _STEPS.discover(context)
            scopes = await _STEPS.select_scopes(context, discovery)
            if application.client_id:
                issuer = discovery.authorization_server.issuer
                client = RegisteredClient(
                    issuer=issuer, client_id=application.client_id, client_secret=application.client_secret
                )
            else:
                client = await _STEPS.get_client(context, discovery, scopes)
            pending = await _STEPS.start_authorization(context, discovery, client, scopes)
            callback.state = pending.state
            show(pending.url)
            try:
                address = await asyncio.wait_for(callback.address, timeout)
            except TimeoutError:
                raise SetupError(f"The browser did not come back in {timeout:g} s. Try again.") from None
            tokens = await _STEPS.finish_authorization(context, pending, address)
    return Login(url=url, tokens=_record(tokens), ca=service.ca, proxy=service.proxy)


async def refresh(login: Login) -> Login:
    with _explained():
        tokens = await _STEPS.refresh(*_resumed(login))
    return msgspec.structs.replace(login, tokens=_record(tokens))


async def revoke(login: Login) -> bool:
    """False if the authorisation server offers no way to."""
    with _explained():
        return await _STEPS.revoke(*_resumed(login))


def _record(tokens: Tokens) -> dict[str, Any]:
    # What else came with the tokens, such as an ID token, says who the user is and is never needed.
    return tokens.model_dump(mode="json", exclude={"extra"})


def _resumed(login: Login) -> tuple[StepContext, Tokens]:
    context = _context(login.url, login.ca, login.proxy, ServerSettings())
    return context, Tokens.model_validate_json(msgspec.json.encode(login.tokens))


def _context(url: str, ca: str | None, proxy: str | None, settings: ServerSettings) -> StepContext:
    trusted = tls_context(ca)
    via = company_proxy(url, ServiceConfig(proxy=proxy))
    factory = partial(httpx2.AsyncClient, verify=trusted, proxy=via, trust_env=False)
    return StepContext(server_url=url, settings=settings, client_name="calltape", http_client_factory=factory)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        raise SetupError(
            f"{error.issuer} does not let clients register themselves. Register one there with the redirect address "
            "http://127.0.0.1:PORT/callback, then give --client-id and --callback-port PORT."
        ) from None
    except OAuthError as error:
        if error.reason == "insecure_server_url":
            raise SetupError("Tokens would travel in the clear. Use the service's https:// address.") from None
        raise SetupError(f"{str(error).rstrip('.')}.") from None
    except ValidationError:
        raise SetupError("The stored sign-in is damaged.") from None
    except ValueError as error:
        raise SetupError(f"The sign-in cannot be started: {error}.") from None
