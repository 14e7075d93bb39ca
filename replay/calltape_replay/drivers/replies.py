"""Records a model's replies in a JSON Lines file, and replays them with no provider and no key.

A reply is found by digests of what the model was shown, so the file holds no prompt and no result. Ids, times and
email addresses in results are left out of the digest. Where a reply repeats one, the file says only which it was, and
a replay puts in the value that stands there now.
"""

import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from calltape_proxy.config.document import read_document
from calltape_proxy.config.schema import Section
from calltape_proxy.config.typed import convert
from calltape_proxy.model import catalogue, jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.placeholder import PLACEHOLDER
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.stand_ins import stand_in
from calltape_proxy.values import walk
from calltape_replay.drivers.conversation import Prompt, ProviderError, Reply, ToolOutput, ToolUse, UserMessage

_WORD = re.compile(rf"{PLACEHOLDER.pattern}|\+?\(?\d[\d()-]*(?: [\d()-]{{2,}}){{2,}}|\w[\w@.:+-]*\w", re.ASCII)
_MIN_VALUE_LENGTH = 6
# In the form of a placeholder, so that the redactor lets it stand whatever field it is in.
_SEEN = re.compile(r"\[private:seen\.(\d+)(\.number)?\]")


class Entry(Section, frozen=True):
    """One line of the file. `prompt`, `tools` and `results` are digests."""

    model: str
    prompt: str
    tools: str
    results: str
    reply: dict[str, Any]


def digest(value: Json) -> str:
    """Return a digest of the length that reply files and eval reports store."""
    return catalogue.digest(value, 16)


class ReplyWriter:
    """Writes replies to a file. It is replaced at the first reply, so that a run which cannot start loses nothing."""

    def __init__(self, path: Path, *, append: bool = False) -> None:
        self._path = path
        self._append = append

    def write(self, model: str, prompt: Prompt, reply: Reply, redactor: Redactor) -> None:
        """Add a reply, redacted, with references in place of the values that it repeats from the prompt."""
        indexes: dict[str, int] = {}
        for index, value in enumerate(_values(prompt)):
            indexes.setdefault(value, index)
        refer = partial(_with_references, indexes=indexes)
        calls = [{"name": use.name, "arguments": walk.map_leaves(use.arguments, refer)} for use in reply.calls]
        said = {"text": refer(reply.text), "calls": calls}
        entry = Entry(model, *_digests(prompt), reply=jsontext.parse(redactor.redact(said).text))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab" if self._append else "wb") as file:
            file.write(jsontext.dump(msgspec.structs.asdict(entry)) + b"\n")
        self._append = True


class ReplayedModel:
    """A model that answers from a file. The replies to one request are given in order, in a cycle."""

    key = None

    def __init__(self, path: Path, model: str | None) -> None:
        self._path = path
        entries = convert(read_document(path), list[Entry])
        models = list(dict.fromkeys(entry.model for entry in entries))
        if not models:
            raise SetupError(f"{path} holds no replies. Record some with --record-replies.")
        # `model` may have a provider before the name, as in `openai:gpt-5`.
        self._model = next((name for name in models if model is None or f":{model}".endswith(f":{name}")), "")
        if not self._model:
            raise SetupError(f"{path} holds replies of {', '.join(models)}, not of {model}. Leave out --model.")
        self._entries = [entry for entry in entries if entry.model == self._model]
        self._served: Counter[tuple[str, str, str]] = Counter()

    @property
    def provenance(self) -> dict[str, Json]:
        return {"model": self._model, "provider": "replay", "base_url": None, "replies": self._path.name}

    async def reply(self, prompt: Prompt) -> Reply:
        """Return the recorded reply to this prompt. Raises ProviderError if there is none."""
        key = _digests(prompt)
        found = [entry for entry in self._entries if (entry.prompt, entry.tools, entry.results) == key]
        if not found:
            raise ProviderError(f"No reply in {self._path.name} matches: {self._what_changed(key)}. Record them again.")
        entry = found[self._served[key] % len(found)]
        self._served[key] += 1
        try:
            said = walk.map_strings(entry.reply, partial(_with_values, values=_values(prompt)))
            calls = [
                ToolUse(f"call_{len(prompt.turns)}_{index}", call["name"], call["arguments"])
                for index, call in enumerate(said["calls"])
            ]
            return Reply(said["text"], tuple(calls))
        except (LookupError, TypeError, ValueError):
            raise ProviderError(f"A reply in {self._path.name} cannot be used. Record them again.") from None

    def _what_changed(self, key: tuple[str, str, str]) -> str:
        same_prompt = [entry for entry in self._entries if entry.prompt == key[0]]
        if not same_prompt:
            return "the prompt has changed"
        if all(entry.tools != key[1] for entry in same_prompt):
            return "a tool's name, description or schema has changed"
        return "a tool's result has changed"


def _with_references(leaf: Json, indexes: dict[str, int]) -> Json:
    def refer(word: re.Match[str]) -> str:
        return f"[private:seen.{indexes[word[0]]}]" if word[0] in indexes else word[0]

    if isinstance(leaf, str):
        return _WORD.sub(refer, leaf)
    if type(leaf) is int and str(leaf) in indexes:
        return f"[private:seen.{indexes[str(leaf)]}.number]"
    return leaf


def _with_values(text: str, values: list[str]) -> Json:
    text = PLACEHOLDER.sub(lambda mark: stand_in(mark[1], mark[2]) if mark[2] else mark[0], text)
    whole = _SEEN.fullmatch(text)
    if whole and whole[2]:
        return int(values[int(whole[1])])
    return _SEEN.sub(lambda seen: values[int(seen[1])], text)


def _is_value(word: str) -> bool:
    """Return whether a word is left out of the digests, and is counted by `[private:seen.N]`.

    This is part of the file format, and not a guess that can be improved. With `inference`'s test, every change to that
    test would invalidate the stored files, and a date would match on some days only.
    """
    return len(word) >= _MIN_VALUE_LENGTH and re.search(r"[\d@]", word) is not None


def _texts(prompt: Prompt, *kinds: type[UserMessage | ToolOutput]) -> list[str]:
    # An escaped line break in JSON would otherwise stick to the word after it.
    return [re.sub(r"\\[nrt]", " ", turn.text) for turn in prompt.turns if isinstance(turn, kinds)]


def _values(prompt: Prompt) -> list[str]:
    texts = [prompt.system, *_texts(prompt, UserMessage, ToolOutput)]
    return [word[0] for text in texts for word in _WORD.finditer(text) if _is_value(word[0])]


def _digests(prompt: Prompt) -> tuple[str, str, str]:
    """Return the digests of what the user said, of the tools, and of the calls so far with their results."""
    results = [_without_values(text) for text in _texts(prompt, ToolOutput)]
    calls = [[use.name for use in turn.calls] for turn in prompt.turns if isinstance(turn, Reply)]
    return digest([prompt.system, _texts(prompt, UserMessage)]), digest(prompt.tools), digest([calls, results])


def _without_values(text: str) -> str:
    return _WORD.sub(lambda word: "\0" if _is_value(word[0]) else word[0], text)
