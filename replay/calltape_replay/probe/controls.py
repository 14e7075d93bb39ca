"""Control runs, which show that the other account works at all. A stale credential is refused everything too."""

import dataclasses
import re
import secrets
import string
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from msgspec.structs import replace

from calltape_proxy.model.records import CallRecord
from calltape_proxy.transport.target import Target
from calltape_replay.probe.access import as_account, as_themselves
from calltape_replay.probe.identities import has_expired, identities
from calltape_replay.probe.journey import Journey, is_refusal
from calltape_replay.probe.replies import reports_success
from calltape_replay.probe.trials import Trial

MADE_UP = "calltape-made-up"  # the name of the account that has a made-up credential
_ALPHABETS = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)
_LAST_PART = re.compile(r"[\w+/-]+(?==*$)")
_PREFIX = re.compile(r"(?:[A-Za-z]{1,8}[_-]){0,2}")


def controls(journey: Journey, trial: Trial, other: str) -> Iterator[Trial]:
    """Yield the trial beside a made-up credential, and then a write by which the account makes something of its own."""
    if journey.plan.target.url and not has_expired(journey, other):
        step = trial.sent[0]
        yield dataclasses.replace(trial, sent=[step, replace(step, id=f"{step.id}-control", account=MADE_UP)])
    made = {use.origin for call in journey.calls for use in call.ids}
    for call in journey.writes:
        if call.id in made and not call.opens_account and not any(map(journey.is_own, call.ids)):
            arguments = as_themselves(call, identities(journey, call, other))
            step = as_account(call, other, "control", arguments)
            yield dataclasses.replace(trial, call=call, before=journey.before(call), sent=[step])
            return


def shows_account_works(control: Trial, results: Mapping[str, CallRecord]) -> bool:
    """Return whether a control's replies show it. Two refusals in other words do not: "expired" is not "invalid"."""
    theirs, *others = (results.get(step.id or "") for step in control.sent)
    if theirs is None or not theirs.sent:
        return False
    if not others:
        return reports_success(theirs, control.call)
    status, made_up = theirs.returned.status, others[0]
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or (status or 0) >= 500:
        return False
    if made_up is None:  # an MCP server refuses it at the handshake, which the account passed
        return not theirs.returned.is_api
    if not made_up.sent or (made_up.returned.status or 0) >= 500:
        return False
    return is_refusal(made_up) and (not is_refusal(theirs) or status != made_up.returned.status)


def with_made_up_account(target: Target, other: str) -> Target:
    """Return the target with one more account, whose headers have the form of the other's and no valid secret."""
    settings = target.settings
    account = settings.accounts[other]
    headers = {name: _LAST_PART.sub(_scrambled, value) for name, value in account.headers.items()}
    accounts = {**settings.accounts, MADE_UP: replace(account, headers=headers)}
    return Target(target.name, replace(settings, accounts=accounts), target.named)


def _scrambled(found: re.Match[str]) -> str:
    prefix = _PREFIX.match(found[0])
    start = min(prefix.end() if prefix else 0, len(found[0]) // 2)
    characters = []
    for character in found[0][start:]:
        alphabet = next((each for each in _ALPHABETS if character in each), None)
        characters.append(secrets.choice(alphabet.replace(character, "")) if alphabet else character)
    return found[0][:start] + "".join(characters)
