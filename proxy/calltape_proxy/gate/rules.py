"""The first rule that matches a call decides it. What cannot be decided never counts towards `allow`."""

from collections import deque
from dataclasses import dataclass

from calltape_proxy.config import Action, Config, Rule, names_tool
from calltape_proxy.gate.history import History
from calltape_proxy.gate.subject import Subject
from calltape_proxy.match import UNKNOWN, matches


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    rule: str | None = None  # what decided, as the tape names it
    reason: str | None = None
    counted: tuple[deque[float], ...] = ()  # the limits that this call has used a place in

    def release(self) -> None:
        """Gives those places back, for a call that did not go out after all."""
        for times in self.counted:
            if times:
                times.pop()


ALLOWED = Decision("allow")
Counts = dict[str, deque[float]]


def decide(config: Config, subject: Subject, history: History, session: Counts, proxy: Counts, now: float) -> Decision:
    """A limit is counted in `session`, or with `per` in `proxy`, so that reconnecting does not reset a rate."""
    counted: list[deque[float]] = []
    for index, rule in enumerate(config.rules):
        if not (_selects(rule, subject) and all(map(history.succeeded, rule.after)) and _holds(config, rule, subject)):
            continue
        if rule.limit is not None:
            times = (session if rule.per is None else proxy).setdefault(repr(rule), deque())
            while rule.per is not None and times and times[0] <= now - rule.per:
                times.popleft()
            if len(times) >= rule.limit:
                span = "in one session" if rule.per is None else f"in {rule.per:g} s"
                reason = rule.reason or f"The limit of {rule.limit} such calls {span} is reached."
                return Decision("deny", f"rules[{index}]", reason, tuple(counted))
            times.append(now)
            counted.append(times)
            if rule.action == "deny":  # it denies only past its limit
                continue
        return Decision(rule.action, f"rules[{index}]", rule.reason, tuple(counted))
    if not config.rules and config.default == "allow":
        return ALLOWED
    return Decision(config.default, "default", None, tuple(counted))


def is_hidden(config: Config, subject: Subject) -> bool:
    """Whether a tool is left out of the list: only if no call of it could get past a `hide` rule."""
    for rule in config.rules:
        if _selects(rule, subject) and not (rule.action == "deny" and (rule.when or rule.after or rule.limit)):
            return rule.action == "hide"
    return False


def needs_class(config: Config) -> bool:
    return any(rule.tool_class for rule in config.rules)


def _selects(rule: Rule, subject: Subject) -> bool:
    return (
        (rule.service is None or names_tool(rule.service, "", subject.service))
        and (not rule.tool or any(map(subject.named, rule.tool)))
        and (not rule.tool_class or subject.tool_class in rule.tool_class)
    )


def _holds(config: Config, rule: Rule, subject: Subject) -> bool:
    if rule.when is None:
        return True
    terms = {name: UNKNOWN for tool in config.tools.values() for name in tool.terms} | subject.terms
    pairs = (rule.when.arguments, subject.arguments), (rule.when.terms, terms)
    verdicts = [matches(pattern, value) for pattern, value in pairs if pattern is not None]
    return all(verdicts) if rule.action == "allow" else False not in verdicts
