"""A trial is one wrong turn in the journey. These are the types that every probe shares."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from msgspec.structs import replace

from calltape_oracles.inference import names
from calltape_oracles.redacting_matcher import RedactingMatcher, listed
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_replay.probe.effects import Effect
from calltape_replay.probe.journey import Call, is_refusal
from calltape_replay.probe.shifts import Shift
from calltape_replay.scenario import references
from calltape_replay.scenario.format import ScenarioCheck, Step

Probe = Literal[
    "retry", "race", "failed-write", "other-account", "no-credential", "skipped-step", "after-delete", "bad-argument"
]
PROBES: tuple[Probe, ...] = get_args(Probe)
Severity = Literal["error", "warning"]
REFUSED: list[Outcome] = ["error", "denied", "duplicate", "expired"]
ANY_OUTCOME: list[Outcome] = ["ok", *REFUSED]


@dataclass(frozen=True, repr=False)
class Suspicion:
    """What a trial seems to show. `checks`, and what `expect` adds to its first step, hold once it is fixed."""

    severity: Severity
    detail: str
    checks: Sequence[ScenarioCheck] = ()
    expect: dict[str, Json] = field(default_factory=dict)
    guard: Json = None  # a configuration that would contain it
    is_fatal: bool = False  # the service may have ended, and then cannot show it again
    probe: Probe | None = None  # if not the trial's own


@dataclass(frozen=True)
class Unjudged:
    """Why a trial says nothing: it does not apply, or with `is_unknown`, its outcome could not be observed."""

    reason: str
    is_unknown: bool = False


Judgement = Suspicion | Unjudged | None  # None: the service held


@dataclass(frozen=True, repr=False)
class Seen:
    """What one run showed of a trial. `effects` are those of its last step, without bookkeeping."""

    trial: "Trial"
    record: CallRecord | None  # of its first step; None if there was no reply
    effects: list[Effect] | None  # None if the state could not be read
    effects_of: Callable[[Call], list[Effect]]  # of one of the journey's own steps in this run
    matcher: RedactingMatcher
    has_state: bool  # false if the journey's reads stand in for it
    refused: Collection[tuple[Probe, str]]  # each probe, with the things and steps for which the service said no
    probes: Collection[Probe]  # those that are being run
    asides: list[Effect]  # the rows that its last step added to lists that may be logs
    shifts: list[Shift]  # the times that its last step moved far

    @property
    def during(self) -> str:
        """The id of the step that is watched."""
        return self.trial.sent[-1].id or ""

    @property
    def is_refused(self) -> bool:
        """Whether the service said no."""
        return self.record is None or is_refusal(self.record)

    @property
    def lasting(self) -> list[Effect]:
        """The effects in the collections that the watched call changed in the happy run."""
        tables = {effect.table for effect in self.trial.watched.effects}
        return [effect for effect in self.effects or () if effect.table in tables]

    def describe(self, effects: Sequence[Effect]) -> str:
        """Return one redacted phrase for these effects. After `token:` or the like, it would be taken for a secret."""
        return listed([effect.describe(self.matcher) for effect in effects])

    def unchanged(self, effects: Sequence[Effect]) -> list[ScenarioCheck]:
        """Return the checks that the watched step has none of these effects."""
        return [effect.unchanged(self.during) for effect in effects]

    def without_effect(self) -> Judgement:
        """Judge a trial in which no effect was seen. That shows something only if one could have been."""
        if self.is_refused or (self.effects is not None and self.trial.watched.effects):
            return None
        return unobservable(self.trial.watched, has_state=self.has_state and self.effects is not None)


@dataclass(frozen=True, repr=False, eq=False)
class Trial:
    """The steps `sent` follow the journey's calls `before`. `needs` are those of them that the trial is about."""

    probe: Probe
    call: Call
    before: Sequence[Call]
    sent: Sequence[Step]
    judge: Callable[[Seen], Judgement]
    what: str  # how the call is sent, as in "again"
    needs: Collection[str] = ()
    then: Call | None = None  # the call that follows, and is watched in its place
    about: Collection[str] = ()  # what `Seen.refused` remembers if the service says no
    shares_run: bool = False  # a sound service changes nothing, so others can follow in the same run
    caveat: Unjudged | None = None  # what was not tried, which is said if the service holds

    @property
    def watched(self) -> Call:
        """The call whose effects are judged."""
        return self.then or self.call


@dataclass(frozen=True)
class Skip:
    """A probe that does not apply to a step, or with no step, to the journey."""

    probe: Probe
    step: str | None
    reason: str


def unobservable(call: Call, *, has_state: bool) -> Unjudged:
    """Return what is said of a write whose effect the happy run did not show."""
    if has_state:
        return Unjudged(f"{call.name} changed nothing in the state in the happy run.")
    reason = f"The effect of {call.name} cannot be seen. Give the scenario a `state`, or a read that shows it."
    return Unjudged(reason, is_unknown=True)


def doubt(seen: Seen, asides: Sequence[Effect], checks: Sequence[ScenarioCheck]) -> Suspicion:
    """Warn of rows that a trial added to lists that may be logs."""
    detail = (
        f"When {seen.trial.call.name} was sent {seen.trial.what}, {seen.describe(asides)}. That is a fault unless the "
        "list is only a log, which could not be shown. If it is one, add it to the state's `ignore`."
    )
    return Suspicion("warning", detail, checks)


def bare(step: Step, **changes: Json) -> Step:
    """Return a step that sends the same, and accepts any reply."""
    nothing = dict.fromkeys(("expect", "text", "error", "status", "within", "app"))
    return replace(step, **{**nothing, "outcome": ANY_OUTCOME, "must_refuse": False, **changes})


def variant(call: Call, label: str, **changes: Json) -> Step:
    """Return a step that is a new request for the same call, and so has idempotency keys of its own."""
    step = bare(call.step, id=f"{call.id}-{label}", **changes)
    name = step.id or ""
    return replace(step, arguments=_with_new_keys(step.arguments, name), headers=_with_new_keys(step.headers, name))


def _with_new_keys(fields: dict[str, Json], name: str) -> dict[str, Json]:
    renewed = dict(fields)
    for key, value in fields.items():
        if not names.is_single_use_key(key):
            continue
        if references.kind(value) == "$fresh":
            renewed[key] = value | {"$fresh": f"{name}-{key}"}
        elif isinstance(value, str):
            renewed[key] = {"$fresh": f"{name}-{key}", "like": value}
    return renewed
