"""Shows how a request to a model differs from the recorded one, without any private value."""

import difflib
import re
from collections.abc import Callable, Iterator
from itertools import islice

from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import OPENING, PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime.formatting import excerpts_at_difference
from calltape_proxy.values import walk
from calltape_proxy.values.diff import align
from calltape_proxy.values.payloads import embedded_json

_MAX_LINES = 12
_WIDTH = 160
_WORDS = re.compile(rf"{PLACEHOLDER.pattern}|\w+|\W")
_HIDDEN = "[a private value]"


def common_length(old: str, old_start: int, new: str, new_start: int) -> int:
    """Return how many characters agree from these positions. Long texts are compared a block at a time."""
    length, limit = 0, min(len(old) - old_start, len(new) - new_start)
    for size in (1024, 32, 1):
        while length + size <= limit:
            block = old[old_start + length : old_start + length + size]
            if not new.startswith(block, new_start + length):
                break
            length += size
    return length


def changed_lines(old: str, new: str, same: Callable[[str, str], bool]) -> Iterator[tuple[str | None, str | None]]:
    """Yield the pairs of lines that differ, by `same`. A line that only one side has is paired with None."""
    before, after = old.splitlines(), new.splitlines()
    for left, right in align([before, after]):
        pair = None if left is None else before[left], None if right is None else after[right]
        if pair[0] is None or pair[1] is None or not same(pair[0], pair[1]):
            yield pair


def diff(old: Json, new: Json, redactor: Redactor, same: Callable[[str, str], bool]) -> str:
    """Return the lines that differ: `-` for the recorded ones and `+` for the live ones."""
    before, after = _as_lines(old), _as_lines(new)
    redactor.redact(new)  # it learns the values that only a field's name gives away
    changed = list(islice(changed_lines(before, after, same), _MAX_LINES + 1))
    changed = changed or list(islice(changed_lines(before, after, str.__eq__), _MAX_LINES + 1))
    lines = []
    for left, right in changed[:_MAX_LINES]:
        if right is not None:
            right = _without_private_values(left or "", redactor.text(right))
        shown = excerpts_at_difference(left or "", right or "", _WIDTH)
        for sign, line, part in zip("-+", (left, right), shown, strict=True):
            if line is not None:
                lines.append(f"  {sign} {part.strip()}")
    if len(changed) > _MAX_LINES:
        lines.append("  and more")
    return "\n".join(lines)


def _as_lines(value: Json) -> str:
    if value is None:
        return ""
    value = walk.map_strings(value, lambda text: embedded_json(text) or text)
    if isinstance(value, str):
        return value
    return jsontext.dump_text(value, indent=1).replace("\\n", "\n")


def _without_private_values(old: str, new: str) -> str:
    """What stands where the recording was redacted is private too, whether or not this machine would detect it."""
    if OPENING not in old:
        return new
    before, after = ([found[0] for found in _WORDS.finditer(line[:20_000])] for line in (old, new))
    shown = []
    for tag, first, last, start, end in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        piece = "".join(after[start:end])
        # A value of several words may be split over the pieces on either side of a space.
        is_private = tag != "equal" and OPENING in "".join(before[max(0, first - 2) : last + 2])
        shown.append(_HIDDEN if piece and is_private and not PLACEHOLDER.fullmatch(piece) else piece)
    return "".join(shown)
