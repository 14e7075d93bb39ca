"""Tells a message that was only reworded from one that says something else.

No run can measure this, so it is decided by rules. They lean towards calling a difference a failure.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from calltape_oracles.inference import names
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.values.pointer import Path
from calltape_replay.scenario.snapshots.clock import TIME
from calltape_replay.scenario.snapshots.views import WRAPPERS

_LIST_OF_MESSAGES = frozenset(
    word + plural for word in ("error", "hint", "warning", "tip", "suggestion", "instruction") for plural in ("", "s")
)
_MESSAGE_WORDS = _LIST_OF_MESSAGES | {"message", "msg", "detail", "help", "notice"}
_ADVICE = re.compile(r"\W*(hint|note|tip|warning|help|error|info|next steps?|suggestion)\W*:", re.IGNORECASE)
_STRUCTURED = re.compile(r"\s|[-*+|<>`{\[]|\d+[.)] |.*(\t| \| |;$|[{}]$)")
_LABELLED = re.compile(r"\s*(?:[-*] )?\**([A-Za-z][\w ]{0,30}?)\**(?::\**| =) +(\S.*)")
_COMMENT = re.compile(r"\s*<!--((?:(?!-->).)*)-->\s*")
_NOTHING_FOUND = re.compile(r"\W*(no|nothing|none)\b", re.IGNORECASE)
_WORD = re.compile(rf"{PLACEHOLDER.pattern}|{TIME}|(?<!\w)[-$€£¥]?\w+(?:[-./:@,]\w+)*%?|(?<!\w)/[\w./-]*\w")
_SENTENCE_END = re.compile(r"\n|[.!?;](?= )")
_QUOTED = re.compile(r"""(?<!\w)(['"`])(.+?)\1(?!\w)""")
_ABBREVIATION = re.compile(r"[A-Z]{2,4}|e\.g|i\.e|and/or")
_FAILURE = re.compile(
    r"\b(not|no|never|none|nothing|cannot|unable|fail\w*|errors?|invalid|denied|declined|refused|rejected|missing"
    r"|unsuccessful\w*|unavailable|already|skipped|ignored)\b|n't\b",
    re.IGNORECASE,
)
# A confirmation that moves from one of these groups to another reports another outcome.
_OUTCOMES = tuple(
    re.compile(rf"\b({words})\b", re.IGNORECASE)
    for words in (
        "created|added|inserted|opened|enabled|started|activated|locked",
        "deleted|removed|dropped|cancell?ed|closed|disabled|stopped|revoked|voided|deactivated|unlocked",
        "updated|changed|modified|edited|replaced",
        "confirmed|approved|accepted|paid|charged|completed|booked",
        "refunded|reversed|returned",
        "shipped|delivered|sent",
    )
)
_UNFINISHED = re.compile(r"\b(pending|queued|waiting|waitlisted|held|draft|partial\w*|expired)\b", re.IGNORECASE)


def is_message_field(path: Path, *, failed: bool) -> bool:
    """Return whether a field of a reply's data holds an error, a hint or a message, and not a record's own text."""
    if failed:
        return path[0] != "headers"
    steps = [step for step in path[1:] if step not in WRAPPERS]
    keys = [step for step in steps if isinstance(step, str)]
    if path[0] not in ("data", "text") or not keys:
        return False
    if len(keys) < len(steps):  # in a list, `message` may be that of a chat or a commit
        return any(names.mentions(key, _LIST_OF_MESSAGES) for key in keys)
    return names.words(keys[-1])[-1:] in [(word,) for word in _MESSAGE_WORDS] or keys[0] in ("error", "errors")


def is_message_line(line: str, *, writes: bool, alone: bool) -> bool:
    """Return whether a line of a successful reply's text is a message. A read's sentences may be what it read."""
    if _ADVICE.match(line):
        return True
    if _STRUCTURED.match(line):
        return False
    is_heading = line.startswith("#") or line.rstrip().endswith(":")
    if is_heading or (alone and _NOTHING_FOUND.match(line)):
        return True
    return writes and (alone or not _LABELLED.fullmatch(line))


def is_advice(line: str) -> bool:
    """Return whether a line is a hint or a note that holds no number."""
    return _ADVICE.match(line) is not None and not _FAILURE.search(line) and not re.search(r"\d", line)


def is_markup_comment(line: str, stored_lines: Collection[str]) -> bool:
    """Return whether a line of HTML or XML is only a comment, which neither hides markup nor reports a fault."""
    comment = _COMMENT.fullmatch(line)
    if comment is None or "<" in comment[1] or _FAILURE.search(line) or re.search("exception|traceback", line.lower()):
        return False
    first = next((stored for stored in stored_lines if stored.strip()), "")
    return first.lstrip().startswith("<")


def is_new_field(line: str, stored_lines: Collection[str]) -> bool:
    """Return whether a line such as `Region: eu` adds a field to a text, as opposed to a row such as `Bob: 40`."""
    new = _LABELLED.fullmatch(line)
    fields = [found for found in map(_LABELLED.fullmatch, stored_lines) if found]
    labels = [found[1].lower() for found in fields]
    if new is None or new[1].lower() in labels or _FAILURE.search(line):
        return False
    if len(set(labels)) < len(labels) and not new[1][0].isupper():  # the labels are kinds of rows, as in a page
        return False
    kinds = {_kind_of_value(found[2]) for found in fields}
    is_list_item = line.lstrip().startswith(("-", "*"))
    if is_list_item and (not fields or not new[1][0].isupper()):
        return False
    kind = _kind_of_value(new[2])
    return kind not in kinds or (kind != "number" and len(kinds) > 1)


def _kind_of_value(text: str) -> str:
    if re.fullmatch(r"\W*[\d.,]+\W*( \w+)?", text):
        return "number"
    return "words" if re.fullmatch(r"[^\W\d]+( [^\W\d]+)*", text) else "other"


def is_reworded(before: str, after: str, sent: Collection[str], *, failed: bool) -> bool:
    """Return whether two messages have the same numbers, ids and names, and report the same outcome."""
    if not (before.strip() and after.strip()) or not any(" " in text.strip() for text in (before, after)):
        return False  # a single word is a code
    if any(_mentions(before, text) != _mentions(after, text) for text in sent if _is_distinctive(text, before)):
        return False
    if _count_repeats(after) != _count_repeats(before):
        return False
    old, new = _words(before), _words(after)
    if _numbers(old) != _numbers(new):
        return False
    old_names, new_names = _names(before), _names(after)
    lost, gained = _absent(old_names, after), _absent(new_names, before)
    # A lone abbreviation such as ID or URL is a word like any other. One in place of another may be a currency.
    if (lost and gained) or not all(_ABBREVIATION.fullmatch(name) for name in lost | gained):
        return False
    if old != new and Counter(old) == Counter(new) and _swaps_names(old, new, {*old_names, *sent}):
        return False
    return failed or _reports_same_outcome(before, after)


def drops_value(before: str, after: str, values: Iterable[str]) -> bool:
    """Return whether a message no longer has a word that is one of these values, such as a status."""
    lost = set(_words(before.lower())) - set(_words(after.lower()))
    lost.discard(before.lower())  # a message of one word is itself among the values
    return any(len(value) > 2 and value.lower() in lost for value in values)


def _count_repeats(message: str) -> int:
    """Return how many of a message's lines and sentences say again what an earlier one did."""
    sentences = [tuple(words) for words in map(_words, _SENTENCE_END.split(message)) if words]
    return len(sentences) - len(set(sentences))


def _is_distinctive(text: str, message: str) -> bool:
    return len(text) > 2 and text in message


def _mentions(message: str, text: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(text)}(?!\w)", message) is not None


def _words(text: str) -> list[str]:
    return [found[0] for found in _WORD.finditer(text)]


def _numbers(words: list[str]) -> tuple[list[str], Counter[str]]:
    """Return the plain numbers in their order, and the other words that hold a digit in any order."""
    with_digits = [word for word in words if re.search(r"\d", word)]
    plain = [word for word in with_digits if not re.search("[A-Za-z]", word)]
    return plain, Counter(with_digits)


def _names(text: str) -> set[str]:
    """Return what is quoted, what is spelled as an identifier, and the capitalised words within sentences."""
    found = {quoted[2] for quoted in _QUOTED.finditer(text)}
    words = list(_WORD.finditer(text))
    is_title = all(not word[0][0].islower() for word in words if len(word[0]) > 3)
    for word in words:
        starts_sentence = re.search(r"(^|[.!?:\n])[\W_]*$", text[max(0, word.start() - 8) : word.start()]) is not None
        is_identifier = re.search(r"[_./@]|[a-z][A-Z]", word[0]) is not None
        is_capitalised = word[0][0].isupper() and len(word[0]) > 1 and not (starts_sentence or is_title)
        if is_identifier or is_capitalised:
            found.add(word[0])
    return found


def _absent(wanted: set[str], text: str) -> set[str]:
    return {name for name in wanted if not _mentions(text.lower(), name.lower())}


def _swaps_names(old: list[str], new: list[str], known: set[str]) -> bool:
    """Return whether only names changed places, as from `Ann paid Bob` to `Bob paid Ann`."""
    return all(one in known or other in known for one, other in zip(old, new, strict=True) if one != other)


def _reports_same_outcome(before: str, after: str) -> bool:
    for pattern in (_FAILURE, _UNFINISHED):
        if bool(pattern.search(before)) != bool(pattern.search(after)):
            return False
    old, new = ({group for group in _OUTCOMES if group.search(text)} for text in (before, after))
    return not (old and new) or not old.isdisjoint(new)
