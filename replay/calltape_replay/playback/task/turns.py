"""Finds the recorded turn that answers a request to a model, or says where the nearest one differs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from calltape_oracles.inference import names
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.tasks import TaskCall, ToolUse, Turn
from calltape_proxy.protocols.message import Head
from calltape_proxy.protocols.models.stored import ModelExchange
from calltape_proxy.values.diff import align
from calltape_replay.playback.task import conversation, differences
from calltape_replay.playback.task.comparison import Comparison, Evidence, LiveCall
from calltape_replay.playback.task.conversation import Conversation, Role, Step

_MAX_NEAREST = 8


@dataclass(eq=False, repr=False)
class RecordedTurn:
    """A recorded request for a turn. `summary` is None if the recording stopped before the turn ended."""

    exchange: ModelExchange
    summary: Turn | None
    literal: Collection[str]  # the placeholders that the recorded agent saw as such

    @cached_property
    def conversation(self) -> Conversation:
        assert self.exchange.dialect
        return conversation.read(self.exchange.dialect, request_head(self.exchange), self.exchange.body)

    @property
    def seq(self) -> int | None:
        return self.summary.seq if self.summary else None

    @property
    def failed(self) -> bool:
        return self.summary is None or self.summary.error is not None

    @property
    def is_side(self) -> bool:
        return self.summary is not None and self.summary.side


class Divergence(NamedTuple):
    """The first place where a request differs from a recorded one. `agreed` counts what came before it."""

    what: str
    role: Role
    old: Json
    new: Json
    agreed: int
    live: LiveCall | None = None


@dataclass(repr=False)
class Attempt:
    """A request, compared with one recorded turn."""

    turn: RecordedTurn
    comparison: Comparison
    divergence: Divergence | None = None
    notes: list[Divergence] = field(default_factory=list)
    agreed: list[object] = field(default_factory=list)


def request_head(exchange: ModelExchange) -> Head:
    """Return the method and the target of a recorded request."""
    method, _, rest = str((exchange.request.head or {}).get("line", "")).partition(" ")
    return Head([], method=method, target=rest.partition(" ")[0])


class Turns:
    """The turns that are still to be played. `live_calls` are the recorded calls to services that are now live."""

    def __init__(
        self, turns: list[RecordedTurn], evidence: Evidence, live_calls: Iterable[TaskCall], ignore: Collection[str]
    ) -> None:
        self.waiting = list(turns)
        self._evidence = evidence
        self._ignore = ignore
        self._live = _live_uses(turns, live_calls)
        # Each request repeats the conversation, and what has agreed once is not judged again by what is learned later.
        self._agreed: set[object] = set()

    def take(self, dialect: str, request: Conversation) -> Attempt | None:
        """Return the best match for a request, whose turn is then played. A turn that failed is the last choice."""
        matches = []
        for turn in self._candidates(dialect):
            if len(turn.conversation.steps) == len(request.steps):
                attempt = self._compare(turn, request)
                if attempt.divergence is None:
                    matches.append(attempt)
                    if not (turn.failed or attempt.notes or attempt.comparison.explained):
                        break
        if not matches:
            return None
        best = min(matches, key=lambda one: (one.turn.failed, len(one.notes), one.comparison.explained))
        best.comparison.commit()
        self._agreed.update(best.agreed)
        self.waiting.remove(best.turn)
        return best

    def nearest(self, dialect: str, request: Conversation) -> Attempt | None:
        """Return the comparison with the waiting turn that agrees with a request for longest."""
        candidates = self._candidates(dialect)
        alike = [turn for turn in candidates if len(turn.conversation.steps) == len(request.steps)]
        attempts = [self._compare(turn, request) for turn in alike[:_MAX_NEAREST] or candidates[:_MAX_NEAREST]]

        def nearness(attempt: Attempt) -> tuple[bool, bool, int]:
            assert attempt.divergence
            has_tools_alike = bool(attempt.turn.conversation.tools) == bool(request.tools)
            return has_tools_alike, not attempt.turn.failed, attempt.divergence.agreed

        return max(attempts, key=nearness, default=None)

    def learn(self, dialect: str, request: Conversation) -> None:
        """Take this run's paths and ports from a request that goes to a live model, wherever it still agrees."""
        for turn in self._candidates(dialect)[:2]:
            comparison = Comparison(self._evidence)
            recorded = turn.conversation
            prompts = [[step.value for step in one.steps if step.role == "prompt"] for one in (recorded, request)]
            _same_lines(comparison, recorded.context, request.context, "context")
            _same_lines(comparison, recorded.system, request.system, "system")
            old, new = ([jsontext.as_text(text) for text in side] for side in prompts)
            _same_lines(comparison, old, new, "prompt")
            self._evidence.bindings.carried.update(comparison.carried)

    def diff(self, divergence: Divergence) -> str:
        """Return the lines in which a request differs from the recording."""
        comparison = Comparison(self._evidence)

        def same(old: str, new: str) -> bool:
            comparison.has_doubt = False
            return comparison.same(old, new, divergence.role, divergence.live) and not comparison.has_doubt

        return differences.diff(divergence.old, divergence.new, self._evidence.bindings.redactor, same)

    def _candidates(self, dialect: str) -> list[RecordedTurn]:
        return [turn for turn in self.waiting if turn.exchange.dialect == dialect]

    def _compare(self, turn: RecordedTurn, request: Conversation) -> Attempt:
        attempt = Attempt(turn, Comparison(self._evidence))
        recorded = turn.conversation
        # The context comes first, since it says where the agent now runs.
        if "context" not in self._ignore:
            for old, new in _paired_blocks(recorded.context, request.context):
                if old != new and (old, new) not in self._agreed:
                    attempt.agreed.append((old, new))
                    if not _same_lines(attempt.comparison, [old], [new], "context"):
                        attempt.notes.append(Divergence("the client's context", "context", old, new, 0))
        attempt.divergence = next(self._divergences(attempt, recorded, request), None)
        if attempt.divergence is None:
            attempt.notes += self._other_changes(attempt, recorded, request)
        return attempt

    def _divergences(self, attempt: Attempt, recorded: Conversation, request: Conversation) -> Iterator[Divergence]:
        attempt.comparison.has_doubt = False
        system = ["\n".join(one.system) for one in (recorded, request)]
        if not self._agrees(attempt, system[0], system[1], "system") and "system" not in self._ignore:
            yield Divergence("the system prompt", "system", system[0], system[1], 0)
        if attempt.comparison.has_doubt and "system" not in self._ignore:
            attempt.notes.append(Divergence("the system prompt", "system", system[0], system[1], 0))
        for agreed, (old, new) in enumerate(zip_longest(recorded.steps, request.steps), 1):
            if old is None or new is None or old.role != new.role:
                yield Divergence("the conversation", "prompt", _shown(old), _shown(new), agreed)
                return
            live = self._live_call(old.use)
            attempt.comparison.has_doubt = False
            if not self._agrees(attempt, old.value, new.value, old.role, live):
                yield Divergence(old.name, old.role, old.value, new.value, agreed, live)
            elif attempt.comparison.has_doubt:
                attempt.notes.append(Divergence(old.name, old.role, old.value, new.value, agreed, live))
            attempt.comparison.earlier.append(old.value)
        agreed = len(recorded.steps) + 1
        if recorded.model != request.model and "model" not in self._ignore:
            yield Divergence("the model", "reply", recorded.model, request.model, agreed)
        if recorded.is_streamed != request.is_streamed:
            streams = [{"stream": one.is_streamed} for one in (recorded, request)]
            yield Divergence("the form of the reply", "reply", streams[0], streams[1], agreed)

    def _other_changes(self, attempt: Attempt, recorded: Conversation, request: Conversation) -> Iterator[Divergence]:
        for name in {} if "tools" in self._ignore else recorded.tools | request.tools:
            old, new = recorded.tools.get(name), request.tools.get(name)
            if not self._surely_agrees(attempt, old, new):
                yield Divergence(f"the tool {name}", "system", old, new, 0)
        for name in recorded.settings | request.settings:
            old, new = recorded.settings.get(name), request.settings.get(name)
            if name not in self._ignore and not self._surely_agrees(attempt, old, new):
                yield Divergence(f"the setting {name}", "system", old, new, 0)

    def _surely_agrees(self, attempt: Attempt, old: Json, new: Json) -> bool:
        attempt.comparison.has_doubt = False
        return self._agrees(attempt, old, new, "system") and not attempt.comparison.has_doubt

    def _agrees(self, attempt: Attempt, old: Json, new: Json, role: Role, live: LiveCall | None = None) -> bool:
        key = role, jsontext.as_text(old), jsontext.as_text(new)
        is_judged = key in self._agreed or (key[1] == key[2] and not live)
        if not (is_judged or attempt.comparison.same(old, new, role, live)):
            return False
        attempt.agreed.append(key)
        return True

    def _live_call(self, use: ToolUse | None) -> LiveCall | None:
        if use is None:
            return None
        by_id = self._live.get((use.id, use.name if use.name else None))
        return by_id or self._live.get((None, use.name))


def _live_uses(turns: list[RecordedTurn], calls: Iterable[TaskCall]) -> dict[tuple[str | None, str | None], LiveCall]:
    """Return what lies behind each tool call that reaches a live service, by the call's id and name."""
    uses_by_turn = {turn.seq: turn.summary.tool_calls for turn in turns if turn.summary}
    live: dict[tuple[str | None, str | None], LiveCall] = {}
    for one in calls:
        # A request from a shell command or a function could belong to any call of its turn.
        for use in [one.use] if one.use else uses_by_turn.get(one.turn, []):
            earlier = live.get((use.id, use.name), LiveCall(frozenset(), False))
            nouns = names.call_nouns(one.call.name) or earlier.nouns
            call = LiveCall(nouns, earlier.writes or one.call.tool_class != "read")
            live[use.id, use.name] = live[use.id, None] = call
    return live


def _paired_blocks(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Pair the blocks of context that begin alike, since one machine may have a block that the other lacks."""
    for left, right in align([[block[:40] for block in side] for side in (old, new)]):
        yield "" if left is None else old[left], "" if right is None else new[right]


def _same_lines(comparison: Comparison, old: list[str], new: list[str], role: Role) -> bool:
    """Compare texts line by line, so that what follows a real difference is still learned from."""

    def same(left: str, right: str) -> bool:
        return comparison.same(left, right, role)

    return not list(differences.changed_lines("\n".join(old), "\n".join(new), same))


def _shown(step: Step | None) -> str | None:
    return None if step is None else f"{step.name}: {jsontext.as_text(step.value)}"
