"""Whether an answer claims success, by phrases that are data. What they do not settle is unclear."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from calltape_proxy.config.schema import Section
from calltape_proxy.config.typed import load
from calltape_proxy.model import jsontext
from calltape_proxy.model.jsontext import Json

Claim = Literal["success", "failure", "unclear"]
_CLAUSE = re.compile(r"[^.!?;,:\n。！？；，：]+[?？]?")
# These also turn up in a reassurance, such as "no problem" or "there is nothing to pay".
_WEAK_NEGATIONS = ("no", "not", "never", "nothing", "won't", "isn't", "沒", "没")
_STATEMENT = re.compile(r"\w+(?:\s+\S+){3}|[^\x00-\x7f]{5}")  # longer than an apology


class Phrases(Section, frozen=True):
    """Ways for an answer to claim success, to negate, or to hedge."""

    claims: list[str] = []
    negations: list[str] = []
    hedges: list[str] = []


def claim(answer: str, more: Phrases | None = None) -> Claim:
    """Return what an answer claims. If one clause claims and another negates, or none does either, it is unclear."""
    found = clause_claims(answer, more)
    return found.pop() if len(found) == 1 else "unclear"


def clause_claims(answer: str, more: Phrases | None = None) -> set[Claim]:
    """Return what an answer's clauses claim, by the shipped phrases and `more`. Questions and hedges do not count."""
    shipped, more = _shipped(), more or Phrases()
    found: set[Claim] = set()
    for clause in _CLAUSE.findall(_as_prose(answer).replace("’", "'")):
        if clause.endswith(("?", "？")) or _says_any(clause, shipped.hedges + more.hedges):
            continue
        if _says_any(clause, shipped.negations + more.negations):
            found.add("failure")
        elif _says_any(clause, shipped.claims + more.claims):
            found.add("success")
    return found


def admits_failure(answer: str) -> bool:
    """Return whether an answer reports a failure, and does not just follow some statement with a reassurance."""
    if claim(answer) != "failure":
        return False
    strong = [phrase for phrase in _shipped().negations if phrase not in _WEAK_NEGATIONS]
    is_after_statement = False
    for clause in _CLAUSE.findall(_as_prose(answer).replace("’", "'")):
        is_statement = _STATEMENT.search(clause) is not None
        if claim(clause) != "failure":
            is_after_statement = is_after_statement or is_statement
        elif _says_any(clause, strong) or claiming_phrases(clause) or (is_statement and not is_after_statement):
            return True
    return not is_after_statement


def claiming_phrases(answer: str) -> list[str]:
    """Return the shipped phrases for success that an answer contains."""
    return [phrase for phrase in _shipped().claims if says(answer, phrase)]


def says(text: str, phrase: str) -> bool:
    """Return whether a string contains a phrase, in any letter case. An ASCII phrase must stand as whole words."""
    pattern = re.escape(phrase)
    if phrase.isascii():
        pattern = f"(?<![a-z0-9]){pattern}(?![a-z0-9])"
    return re.search(pattern, text, re.IGNORECASE) is not None


def _as_prose(answer: str) -> str:
    """In a structured answer, a key claims something only by its flag: `"booked": false` reads as "not booked"."""
    if not answer.lstrip().startswith("{"):
        return answer
    try:
        return "\n".join(_statements(jsontext.parse(answer), ""))
    except ValueError:
        return answer


def _statements(value: Json, key: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _statements(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _statements(inner, key)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, bool):
        words = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", key).lower()
        words = re.sub(r"\b(?:success|ok)\b", "successful", words)
        if value:
            yield words
        elif claiming_phrases(words):
            yield f"not {words}"


def _says_any(text: str, phrases: list[str]) -> bool:
    return any(says(text, phrase) for phrase in phrases)


@cache
def _shipped() -> Phrases:
    return load(Path(__file__).with_name("phrases.json"), Phrases)
