"""The fields of a redacted recording that still look personal, for whoever is about to share it.

This guesses far more freely than the detectors may, since a wrong guess costs only a line of advice.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from calltape_oracles.leaks.places import general_path, held_data, keyless
from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.records import CallRecord
from calltape_proxy.model.result import Result
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.tape.spool import AnyRecording
from calltape_proxy.values import pointer, walk
from calltape_proxy.values.words import words

_TRAIT = re.compile(
    r"\b(?:age|gender|sex|nationality|citizenship|ethnicity|race|religion|marital|salary|income|occupation|employer"
    r"|job title|user ?name|login|handle|nick ?name|surname|maiden|birth\w*|born|plate|licen[cs]e number|avatar|photo"
    r"|bio|hometown|city|zip|postcode|postal|mobile|phone|email|address|patient|diagnosis|spouse|mother|father)\b"
    "|性別|性别|年齡|年龄|年齢|國籍|国籍|職業|职业|薪資|薪资|工资|暱稱|昵称|帳號|账号|車牌|车牌|宗教|民族|籍貫|籍贯"
)
_PERSON_NAME = re.compile(r"[A-ZÀ-Þ][a-zß-ÿ'’-]+(?: [A-ZÀ-Þ][a-zß-ÿ'’.-]*){1,2}|[\u4e00-\u9fff]{2,4}")
_ROLE = re.compile(
    r"\b(?:by|to|from|with|who|\w{2,}(?:er|or|ee|ent|ant)|contact|guest|lead|person|kin|rep)s?$|[人者員员戶户]$"
)
_SENTENCE = re.compile(r"(?:\S+\s+){7}|[\u3040-\u9fff]{10}")


class Residue(Struct, frozen=True):
    """A field that redaction left, and why it looks personal."""

    service: str
    tool: str
    path: str
    why: str
    count: int


def residue(recordings: Iterable[AnyRecording]) -> list[Residue]:
    """Return the fields of the calls' arguments and results that may say something about a person."""
    counts: Counter[tuple[str, str, str, str]] = Counter()
    for recording in recordings:
        for call in recording.calls:
            for view in _views(call):
                for path, why in _suspects(view):
                    counts[keyless(recording.session.service), keyless(call.name), path, why] += 1
    return [Residue(*key, count) for key, count in sorted(counts.items())]


def _views(call: CallRecord) -> list[Json]:
    """The service's view is exported too, and has whatever `returns` kept from the agent."""
    result = Result(call.service_result, call.error) if call.service_result else call.returned
    return [call.service_arguments or call.arguments, result.data_or_text]


def _suspects(view: Json) -> Iterator[tuple[str, str]]:
    leaves = list(walk.leaves(view, expand=_held_data))
    about_people = {_record_of(path) for path, leaf in leaves if isinstance(leaf, str) and _is_personal(leaf)}
    for path, leaf in leaves:
        text = "" if leaf is None or isinstance(leaf, bool) else PLACEHOLDER.sub("", str(leaf))
        if not any(map(str.isalnum, text)):
            continue
        key = pointer.last_key(path)
        label = " ".join(words(key)) if key.isascii() else key
        place = general_path(path)
        if _TRAIT.search(label):
            yield place, "its name"
        elif label == "name" and _record_of(path) in about_people:
            yield place, "a name beside personal data"
        elif _PERSON_NAME.fullmatch(text) and (_ROLE.search(label) or _record_of(path) in about_people):
            yield place, "it reads like a person's name"
        elif _SENTENCE.search(text[:2000]) and _record_of(path) in about_people:
            yield place, "free text beside personal data"


def _record_of(path: pointer.Path) -> pointer.Path:
    """Return the path of the object that has the field, which may be a list."""
    while path and isinstance(path[-1], int):
        path = path[:-1]
    return path[:-1]


def _is_personal(text: str) -> bool:
    return any(found[1] not in ("secret", "ip") for found in PLACEHOLDER.finditer(text))


def _held_data(text: str) -> Json:
    payload = held_data(text)
    return payload.value if payload else None
