"""The arguments that say whose call it is, such as a `userId`, and what another account would send in their place."""

import base64
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import Json, as_text
from calltape_proxy.privacy.names import field_kind
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.pointer import MISSING
from calltape_replay.probe.journey import Call, Journey, is_in_path
from calltape_replay.scenario import references
from calltape_replay.scenario.references import steps_named

_JWT = re.compile(r"eyJ[\w-]+\.([\w-]+)\.")


@dataclass(frozen=True, repr=False)
class Identity:
    """An argument that may identify the journey's account. `theirs` is the other account's value, or MISSING."""

    path: pointer.Path
    theirs: Json
    is_certain: bool  # false for an id that may as well be a product's


def identities(journey: Journey, call: Call, other: str) -> list[Identity]:
    """Return the arguments of a write that may identify the journey's account."""
    account = call.step.account or journey.plan.account
    logins = [each for each in journey.before(call) if each.opens_account and each.step.account != other]
    login_ids = {each.id for each in logins}
    login_values = [value for each in logins for _, value in _values(each.step.arguments)]
    own_claims = _claims([_credentials(journey, account), [each.record.result for each in logins if each.record]])
    foreign = {use.argument for use in call.ids if not journey.is_own(use)}
    own = {use.argument for use in call.ids} - foreign
    found = []
    for path, value in _values(call.step.arguments):
        if not isinstance(path[-1], str) or is_in_path(call, path[-1]):
            continue
        is_login_value = isinstance(value, str | dict) and value in login_values
        is_certain = bool(steps_named(value) & login_ids) or is_login_value or (bool(account) and value == account)
        is_written_id = type(value) in (str, int) and _refers_to_row(path[-1]) and path not in own
        if not (is_certain or is_written_id or path in foreign):
            continue
        sent = pointer.at(call.record.arguments, path) if call.record else MISSING
        theirs = _from_steps(journey, call, other, path, value)
        if theirs is MISSING and sent is not MISSING:
            theirs = _from_claims(sent, own_claims, _claims(_credentials(journey, other)))
        if theirs is MISSING and account and value == account:
            theirs = other
        found.append(Identity(path, theirs, is_certain))
    return found


def has_expired(journey: Journey, account: str) -> bool:
    """Return whether an account's credential is a JWT that says so itself."""
    expiry = _claims(_credentials(journey, account)).get("exp")
    return isinstance(expiry, int | float) and expiry < time.time()


def _refers_to_row(key: str) -> bool:
    return names.words(key)[-1:] == ("id",) and not (names.is_own_id_key(key) or names.is_single_use_key(key))


def _from_steps(journey: Journey, call: Call, other: str, path: pointer.Path, value: Json) -> Json:
    """Return what a step of the other account sends under the same key, or a link to its own like reply."""
    earlier = {each.id for each in journey.before(call)}
    origin = journey.by_id.get(value.get("$from", "")) if isinstance(value, dict) else None
    for each in journey.calls:
        if each.step.account != other or not each.is_probed:
            continue
        if origin and origin.name == each.name and origin is not each and each.id in earlier:
            return value | {"$from": each.id}
        for at, theirs in _values(each.step.arguments):
            if at[-1] == path[-1] and theirs != value and steps_named(theirs) <= earlier:
                return theirs
    return MISSING


def _from_claims(sent: Json, own: dict[str, Json], theirs: dict[str, Json]) -> Json:
    """Return the other token's claim where the journey's token has the value. A finding's file will hold it."""
    for name, value in own.items():
        text = as_text(theirs.get(name, value))
        is_plain = field_kind(name) is None and re.fullmatch(r"[\w|-]+", text)
        if as_text(value) == as_text(sent) != text and is_plain:
            return int(text) if type(sent) is int and text.isdecimal() else text
    return MISSING


def _credentials(journey: Journey, account: str | None) -> list[str]:
    settings = journey.plan.target.as_account(account).settings
    return [*settings.headers.values(), *settings.env.values()]


def _claims(value: Json) -> dict[str, Json]:
    """Return the claims of the JWTs within a value."""
    claims: dict[str, Json] = {}
    for _, text in walk.strings(value):
        for payload in _JWT.findall(text):
            try:
                decoded = json.loads(base64.urlsafe_b64decode(payload + "=="))
            except ValueError:
                continue
            if isinstance(decoded, dict):
                claims |= decoded
    return claims


def _values(value: Json, path: pointer.Path = ()) -> Iterator[tuple[pointer.Path, Json]]:
    """Yield each leaf of a step's arguments. A reference is one leaf."""
    if isinstance(value, dict | list) and not references.kind(value):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _values(item, (*path, step))
    elif path:
        yield path, value
