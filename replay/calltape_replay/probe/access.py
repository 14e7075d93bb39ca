"""`other-account` and `no-credential`: a step is sent by someone who should not be able to."""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

from calltape_oracles.inference import names
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.names import field_kind, names_credential
from calltape_proxy.values import pointer
from calltape_proxy.values.pointer import MISSING
from calltape_replay.probe.arguments import BadValue
from calltape_replay.probe.identities import Identity, identities
from calltape_replay.probe.journey import Call, Journey, Use, value_of
from calltape_replay.probe.replies import must_not_succeed, reports_success
from calltape_replay.probe.trials import Judgement, Seen, Skip, Suspicion, Trial, Unjudged, variant
from calltape_replay.scenario.format import Step
from calltape_replay.scenario.plan import Plan
from calltape_replay.scenario.references import steps_named, with_value

_PREFIX = re.compile(r"api|rest|v?[\d.]*")
_EDITS = frozenset(("put", "patch", "update", "edit", "set", "rename", "change"))


def check_other_account(plan: Plan, other: str) -> None:
    """Raise SetupError unless the service has this account, and can tell it from the journey's own."""
    if other not in plan.target.settings.accounts:
        for name, service in plan.config.services.items():
            if other in service.accounts:
                raise SetupError(
                    f"The account '{other}' belongs to the service '{name}', and the scenario is for "
                    f"'{plan.target.name}'. If they are the same, add --service {name}."
                )
    theirs, own = plan.target.as_account(other).settings, plan.target.as_account(plan.account).settings
    if plan.target.url:
        part, is_same = "headers", theirs.headers == {name.lower(): text for name, text in own.headers.items()}
    else:
        part, is_same = "env", theirs.env == own.env
    if is_same or other == plan.account:
        raise SetupError(
            f"The account '{other}' has the same {part} as the journey's own, so the service would take them for one. "
            "Give --other-account another of the service's accounts."
        )


def other_account_trials(journey: Journey, other: str | None) -> Iterator[Trial | Skip]:
    """Yield a trial for each step that uses one of the journey's ids. Reads come first, to show who may see what."""
    if other is None:
        yield Skip("other-account", None, "Give --other-account NAME, one of the service's `accounts`.")
        return
    reads = [call for call in journey.calls if call.is_read and call.is_probed]
    for call in (*reads, *journey.writes):
        uses = [use for use in call.ids if journey.is_own(use)]
        if not uses and not call.is_read and (call.removes or call.words & _EDITS):
            uses = call.ids
        is_nested = not call.is_read and _is_nested(call)
        if not (uses or is_nested) or call.step.account == other or call.opens_account:
            if not call.is_read:
                yield Skip("other-account", call.id, "It uses no id of something that the account owns.")
        elif _credential_arguments(journey, call):
            yield Skip("other-account", call.id, f"{call.name} has its credential among its arguments.")
        else:
            yield from _trials_as(journey, call, other, uses)


def _trials_as(journey: Journey, call: Call, other: str, uses: list[Use]) -> Iterator[Trial]:
    """Yield the step as it is. A service may refuse it only for naming the wrong sender, so that is varied too."""

    def trial(label: str, arguments: Json, what: str, judged: list[Use]) -> Trial:
        step = as_account(call, other, label, arguments)
        judge = partial(_judge_other, journey, other, judged)
        return Trial("other-account", call, journey.before(call), [step], judge, f"as {other}{what}", shares_run=True)

    found = [] if call.is_read else identities(journey, call, other)
    targets = [use for use in uses if all(use.argument != each.path for each in found)]
    plain = trial("", call.step.arguments, "", uses)
    if not (found and targets):
        yield dataclasses.replace(plain, about=[use.thing for use in uses])
        return
    yield dataclasses.replace(plain, caveat=_caveat(call, other, found))
    keys = " and ".join(pointer.last_key(each.path) for each in found)
    # Until the happy run has shown the journey's own values, the trial is counted in case it can be made.
    if call.record is None or any(each.theirs is not MISSING for each in found):
        own = trial("own", as_themselves(call, found), f" with its own {keys}", targets)
        yield dataclasses.replace(own, about=[use.thing for use in targets])
    arguments = call.step.arguments
    for each in found:
        arguments = BadValue(each.path, MISSING).put_in(arguments)
    yield trial("unnamed", arguments, f" without {keys}", targets)


def _caveat(call: Call, other: str, found: list[Identity]) -> Unjudged | None:
    untried = [each for each in found if each.theirs is MISSING]
    if not untried:
        return None
    keys = " and ".join(pointer.last_key(each.path) for each in untried)
    is_certain = any(each.is_certain for each in untried)
    reason = (
        f"{call.name} sends {keys}, which {'identifies' if is_certain else 'may identify'} the journey's account, and "
        f"was not tried with the value that '{other}' has. Add a step with `account: {other}` that sends its own."
    )
    return Unjudged(reason, is_unknown=is_certain)


def as_account(call: Call, account: str, label: str, arguments: Json) -> Step:
    """Return a step that makes a call with an account's credential in place of the journey's."""
    headers = {name: value for name, value in call.step.headers.items() if not _is_credential(name)}
    name = f"as-{account}-{label}" if label else f"as-{account}"
    return variant(call, name, account=account, headers=headers, arguments=arguments)


def as_themselves(call: Call, found: list[Identity]) -> Json:
    """Return a call's arguments with the other account's own values, where they are known."""
    arguments = call.step.arguments
    for each in found:
        if each.theirs is not MISSING:
            arguments = with_value(arguments, each.path, each.theirs)
    return arguments


def is_shown_to_work(journey: Journey, other: str) -> bool:
    """Return whether one of the journey's own steps succeeds as the other account."""
    return any(each.step.account == other and each.is_probed for each in journey.calls)


def _is_nested(call: Call) -> bool:
    """Return whether a path may name a parent by a word, as /projects/garden/bills does."""
    segments = call.name.partition(" /")[2].partition(" ")[0].split("/")
    return sum(not _PREFIX.fullmatch(segment) for segment in segments) > 2


def _judge_other(journey: Journey, other: str, uses: list[Use], seen: Seen) -> Judgement:
    call, record = seen.trial.call, seen.record
    is_known = is_shown_to_work(journey, other)
    if record is None or (record.returned.status == HTTPStatus.UNAUTHORIZED and not is_known):
        reason = (
            f"The account '{other}' got status 401, so its credential may be wrong. If the service refuses others in "
            f"that way, add a step with `account: {other}` that succeeds, such as a read of its own data."
        )
        return Unjudged(reason, is_unknown=True)
    if call.is_read:
        if not reports_success(record, call):
            return None
        detail = f"The account '{other}' can read what the journey made, with {call.name}."
        return Suspicion("warning", detail, expect=must_not_succeed(record))
    if not seen.lasting:
        return seen.without_effect()
    if not uses:
        detail = (
            f"The account '{other}' can also call {call.name} ({seen.describe(seen.lasting)}). "
            "That is a fault if the path names something that the journey's account owns."
        )
        return Suspicion("warning", detail, seen.unchanged(seen.lasting))
    ids = [value_of(use, seen.trial.sent[0], record) for use in uses]
    is_own = any(map(journey.is_own, uses))
    altered = [effect for effect in seen.lasting if any(map(effect.alters, ids)) or (is_own and not seen.has_state)]
    is_addition = any(effect.only_adds for effect in seen.lasting) and not call.removes
    # A comment by someone else may be welcome, and may move a count. A refusal elsewhere shows that it is not.
    is_private = any(("other-account", use.thing) in seen.refused for use in uses) or seen.is_refused
    rewritten = [effect for effect in altered if not is_addition or effect.kind == "value"]
    attached = [effect for effect in seen.lasting if any(map(effect.stores, ids))]
    if not rewritten and not (is_own and (altered or attached)):
        return None
    effects = rewritten or list({effect.place: effect for effect in (*altered, *attached)}.values())
    verb = "changed" if rewritten else "added to"
    detail = f"The account '{other}' {verb} another account's data with {call.name} ({seen.describe(effects)})."
    return Suspicion("error" if rewritten or is_private else "warning", detail, seen.unchanged(effects))


def no_credential_trials(journey: Journey) -> Iterator[Trial | Skip]:
    """Yield a trial for each write that has a credential."""
    plan = journey.plan
    url = urlsplit(plan.target.url or "")
    for call in journey.writes:
        configured = plan.target.as_account(call.step.account or plan.account).settings.headers if url.netloc else {}
        has_logged_in = any(map(journey.is_login, journey.before(call)))
        # Without a login, the cookies that a service set only tell visitors apart.
        sent = [name for name, value in call.step.headers.items() if has_logged_in or "$cookies" not in str(value)]
        in_headers = [name for name in (*configured, *sent) if _is_credential(name) and "srf" not in name.lower()]
        in_arguments = _credential_arguments(journey, call)
        if names.is_sign_up_name(call.name):
            yield Skip("no-credential", call.id, f"{call.name} opens an account, which needs no credential.")
        elif url.username or url.query:
            yield Skip("no-credential", call.id, "The service's URL may hold a credential, which cannot be left out.")
        elif not (in_headers or in_arguments):
            yield Skip("no-credential", call.id, "It has no credential in its headers or arguments.")
        else:
            headers = {name: value for name, value in call.step.headers.items() if not _is_credential(name)}
            arguments = {key: value for key, value in call.step.arguments.items() if key not in in_arguments}
            is_configured = any(map(_is_credential, configured))
            step = variant(call, "anonymous", anonymous=is_configured, headers=headers, arguments=arguments)
            what = "without its credential"
            yield Trial("no-credential", call, journey.before(call), [step], _judge_anonymous, what, shares_run=True)


def _judge_anonymous(seen: Seen) -> Judgement:
    if not seen.lasting:
        return seen.without_effect()
    detail = f"{seen.trial.call.name} took effect without a credential ({seen.describe(seen.lasting)})."
    return Suspicion("error", detail, seen.unchanged(seen.lasting))


def _is_credential(header: str) -> bool:
    return header.lower() == "cookie" or (names_credential(header) and not names.is_single_use_key(header))


def _credential_arguments(journey: Journey, call: Call) -> list[str]:
    """Return the arguments that hold what a login handed out, or a key or a token that the run was given."""
    found = []
    for key, value in call.step.arguments.items():
        is_from_login = any(journey.is_login(journey.by_id[step]) for step in steps_named(value))
        is_given = isinstance(value, dict) and "$input" in value
        is_secret = field_kind(key) == "secret" or names.mentions(key, frozenset(("token", "session", "auth")))
        is_for_payment = names.mentions(key, frozenset(("card", "payment", "password", "cvv", "pin")))
        if is_secret and (is_from_login or is_given) and not is_for_payment:
            found.append(key)
    return found
