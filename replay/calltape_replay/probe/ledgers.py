"""Lists that may be logs. A list of charges also gains a row with every write, so growth alone shows nothing."""

import re
from collections.abc import Collection, Sequence

from calltape_oracles.inference import names
from calltape_proxy.model.jsontext import as_text
from calltape_proxy.values import pointer, walk
from calltape_replay.probe.effects import Effect
from calltape_replay.probe.journey import Call

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def amounts_in(effect: Effect) -> set[str]:
    """Return the amounts other than zero that the new rows hold."""
    found = set()
    for at, value in effect.new_values():
        key, text = pointer.last_key(at), as_text(value)
        is_amount = names.is_amount_key(key) and not (names.is_time_key(key) or names.may_be_id_key(key))
        if is_amount and _NUMBER.fullmatch(text) and float(text):
            found.add(text)
    return found


def names_request(effect: Effect, call: Call) -> bool:
    """Return whether the new rows say which request was made: its tool, its method or its path."""
    texts = [value for _, value in effect.new_values() if isinstance(value, str)]
    if " /" not in call.name:
        return any(re.search(rf"(?<!\w){re.escape(call.name)}(?!\w)", text) for text in texts)
    path = call.name.split(" ")[1]
    pattern = "[^/]+".join(map(re.escape, re.split(r"\{[^/]*\}", path)))
    return any(text == call.method or re.search(pattern + r"/?(?![\w/])", text) for text in texts)


def shared_lists(writes: Collection[Call]) -> set[tuple[str, str]]:
    """Return the places that each of several different writes adds a row to, beside its own effect."""
    acting = [call.effects for call in {call.name: call for call in writes}.values() if call.effects]
    if len(acting) < 2:
        return set()
    common = set.intersection(*({effect.place for effect in effects if effect.only_adds} for effects in acting))
    has_own = [any(effect.place not in common for effect in effects) for effects in acting]
    return common if all(has_own) else set()


def is_ledger(place: tuple[str, str], writes: Sequence[Call]) -> bool:
    """Return whether every write adds an amount of its own to a list. A log might copy the request, or the row."""
    for call in writes:
        known = [call.record.arguments if call.record else None]
        for effect in call.effects:
            if effect.place != place:
                known.append(pointer.get(effect.after, effect.table[1], selectors=True))
        copied = {as_text(value) for at, value in walk.leaves(known) if not names.may_be_id_key(pointer.last_key(at))}
        for effect in call.effects:
            if effect.place == place and (names_request(effect, call) or not amounts_in(effect) - copied):
                return False
    return True
