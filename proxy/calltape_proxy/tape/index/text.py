"""The form in which calls are indexed and searched: without letter case, and without JSON's escapes."""

import re
import unicodedata
from collections.abc import AsyncIterator, Iterable, Sequence

from sqlalchemy import ColumnElement, and_, or_, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from calltape_proxy.model import jsontext
from calltape_proxy.tape.rows import storable
from calltape_proxy.tape.schema import bodies, call_records, index_blocks, messages

_MAX_PHRASE = 120  # a longer string is indexed word by word
_MAX_CONDITIONS = 8  # pieces of a query, and words of a piece, that choose the blocks
_MIN_ENCODED = 1000
_ENCODED = re.compile(rf"(?<![a-z0-9+/=])[a-z0-9+/=]{{{_MIN_ENCODED},}}")  # such as a picture in base64
_REQUEST_ID = re.compile(r'\{(?:"jsonrpc":"2.0",)?"id":[^,]*,')
# JSON that is held in a string has more than one backslash.
_UNICODE_ESCAPES = re.compile(r"(?:\\{1,8}u[0-9a-fA-F]{4})+")
_BODIES_AT_ONCE = 8


def fold(stored: str) -> str:
    """Return JSON text in the form that is searched."""
    if "\\" in stored:
        stored = _UNICODE_ESCAPES.sub(_decode, stored).replace("\\\\", "\0")
        for escape in ("\\n", "\\r", "\\t"):
            stored = stored.replace(escape, " ")
        stored = stored.replace("\\", "").replace("\0", "")
    if stored.isascii():
        return stored.lower()
    # A Turkish capital I keeps its dot as a combining character.
    return unicodedata.normalize("NFKC", stored).casefold().replace("i\u0307", "i")


def fold_query(text: str) -> str:
    """Return what a person typed in the form that is searched."""
    return fold(jsontext.dump_text(text)[1:-1])


def _decode(escapes: re.Match[str]) -> str:
    digits = escapes[0].replace("\\", "").replace("u", "")
    return bytes.fromhex(digits).decode("utf-16-be", "replace")


class Vocabulary:
    """Collects what a block keeps of its calls' text."""

    def __init__(self) -> None:
        self._phrases: set[str] = set()
        self._words: set[str] = set()

    def add(self, texts: Iterable[str]) -> None:
        """Take in some folded texts."""
        for piece in set('"'.join(set(texts)).split('"')):
            if len(piece) <= _MAX_PHRASE:
                self._phrases.add(piece)
            elif len(piece) < _MIN_ENCODED:
                self._words.update(piece.split())
            else:
                self._words.update(_ENCODED.sub(" ", piece).split())

    def columns(self) -> dict[str, str]:
        """Return the block's `phrases` and `words`."""
        return {"phrases": storable('"'.join(self._phrases)), "words": storable(" ".join(self._words))}


def may_hold(query: str) -> ColumnElement[bool]:
    """Return a condition that is true of every block with a call whose folded text holds the folded query."""
    conditions = []
    for piece in _longest(storable(query).split('"')):
        words = [index_blocks.c.words.contains(word, autoescape=True) for word in _longest(piece.split())]
        conditions.append(or_(index_blocks.c.phrases.contains(piece, autoescape=True), and_(true(), *words)))
    return and_(true(), *conditions)


def _longest(parts: list[str]) -> list[str]:
    return sorted(filter(None, parts), key=len, reverse=True)[:_MAX_CONDITIONS]


async def read_texts(connection: AsyncConnection, ids: Sequence[int]) -> AsyncIterator[list[tuple[int, str]]]:
    """Yield the folded texts of these calls, each with its call's id, so that few long ones are in memory at once."""
    calls, request, reply = call_records.c, messages.alias("request"), messages.alias("reply")
    query = select(calls.id, calls.name, request.c.body, reply.c.body, request.c.shared, reply.c.shared)
    query = query.select_from(call_records).where(calls.id.in_(ids))
    for table, number in ((request, calls.request), (reply, calls.reply)):
        query = query.outerjoin(table, (table.c.session == calls.session) & (table.c.n == number))
    short = []
    users: dict[str, list[int]] = {}  # by the digest of a shared body
    for id_, name, request_body, reply_body, *digests in await connection.execute(query):
        parts = name.replace("\\", ""), without_id(request_body or ""), without_id(reply_body or "")
        short.append((id_, fold('"'.join(parts))))
        for digest in filter(None, digests):
            users.setdefault(digest, []).append(id_)
    yield short

    shared = list(users)
    for start in range(0, len(shared), _BODIES_AT_ONCE):
        group = select(bodies).where(bodies.c.digest.in_(shared[start : start + _BODIES_AT_ONCE]))
        for digest, stored in (await connection.execute(group)).all():
            folded = fold(stored)
            yield [(id_, folded) for id_ in users[digest]]


def without_id(body: str) -> str:
    """Return a stored body without its JSON-RPC id, which is all that sets many apart."""
    found = _REQUEST_ID.match(body)
    return body[found.end() :] if found else body
