"""A request to a model, taken apart in the same way for every provider."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from calltape_proxy.model.jsontext import Json
from calltape_proxy.model.tasks import ToolResult, ToolUse
from calltape_proxy.protocols.message import Head
from calltape_proxy.protocols.models import recognition
from calltape_proxy.protocols.models.dialect import Entry, objects, texts
from calltape_proxy.values import walk

Role = Literal["context", "system", "prompt", "reply", "result"]

# What a client says about its surroundings, as opposed to what it is asked or told to do.
_CONTEXT = re.compile(
    r"<(system[-_]reminder|env|environment(?:[-_]\w+)?|session[-_]context)>.*?</\1>\s*|^gitStatus: .*", re.DOTALL | re.M
)
# A client adds only this to a tool's result. An element such as `<environment>` there is the tool's own data.
_REMINDER = re.compile(r"<(system[-_]reminder)>.*?</\1>\s*", re.DOTALL)
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION_FIELDS = ("messages", "input", "contents")
_TOOL_FIELDS = ("tools", "functions")
_ATTACHMENT_FIELDS = {"image_url", "input_audio", "file", "file_id", "file_url", "file_data", "source"}
_ATTACHMENT_FIELDS |= {"inlineData", "inline_data", "fileData"}
# These say which earlier turns, or which stored prompt, the provider is to put before the request.
_HISTORY_FIELDS = ("previous_response_id", "conversation", "prompt", "cachedContent")
# These only tell the provider who is asking.
_LABEL_FIELDS = re.compile(
    r"(?:\w+_)?metadata|labels|user|user_prompt_id|session_id|safety_identifier|prompt_cache_key"
)


class Step(NamedTuple):
    """One piece of a conversation. `use` is the call that a result answers."""

    role: Role
    name: str
    value: Json
    use: ToolUse | None = None


@dataclass(repr=False)
class Conversation:
    """`context` is the client's account of its machine, taken out of whichever text held it."""

    model: str | None
    is_streamed: bool
    system: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    tools: dict[str, Json] = field(default_factory=dict)
    settings: dict[str, Json] = field(default_factory=dict)


def read(dialect: str, head: Head, body: dict[str, Any]) -> Conversation:
    """Return the conversation in a request for a turn."""
    is_streamed = bool(body.get("stream")) or ":stream" in head.target
    conversation = Conversation(recognition.model_name(head, body), is_streamed)
    fields = next(iter(objects(body, "request")), body)
    reader = _Reader(conversation)
    for name, value in fields.items():
        if name in _SYSTEM_FIELDS:
            reader.add_entry(Entry("system", texts(value) + texts(objects(value, "parts"))))
        elif name in _TOOL_FIELDS:
            conversation.tools |= _tools_by_name(value)
        elif name in _HISTORY_FIELDS and value:
            conversation.steps.append(Step("reply", name, value))
        elif name not in (*_CONVERSATION_FIELDS, "model", "stream") and not _LABEL_FIELDS.fullmatch(name):
            conversation.settings[name] = value
    for entry in recognition.DIALECTS[dialect].entries(body):
        reader.add_entry(entry)
    reader.add_results()
    if attachments := _attachments(fields):
        conversation.steps.append(Step("prompt", "the attachments", attachments))
    return conversation


class _Reader:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._open: list[ToolUse] = []
        self._results: list[ToolResult] = []

    def add_entry(self, entry: Entry) -> None:
        conversation = self._conversation
        if entry.role == "assistant":
            self.add_results()
        self._results += entry.results
        for text in filter(None, map(self._without_context, entry.texts)):
            if entry.role in ("system", "developer"):
                conversation.system.append(text)
            elif entry.role == "assistant":
                conversation.steps.append(Step("reply", "the model's earlier words", text))
            else:
                self.add_results()
                conversation.steps.append(Step("prompt", "the prompt", text))
        for use in entry.uses:
            self._open.append(use)
            call = {"name": use.name, "arguments": use.arguments}
            conversation.steps.append(Step("reply", f"the model's earlier call of {use.name}", call))

    def add_results(self) -> None:
        """Add the waiting results in the order of their calls, since calls that run at once end in any order."""
        results, self._results = self._results, []
        for use in list(self._open):
            result = next((result for result in results if result.answers(use)), None)
            if result:
                results.remove(result)
                self._open.remove(use)
                self._add_result(result, use)
        for result in results:  # the provider holds the turn that made the call
            self._add_result(result, ToolUse(id=result.id, name=result.name or ""))

    def _add_result(self, result: ToolResult, use: ToolUse) -> None:
        content = result.content
        if isinstance(content, list):
            blocks = [_block(block) for block in content]
            content = blocks[0] if len(blocks) == 1 else blocks
        content = walk.map_strings(content, lambda text: self._without_context(text, _REMINDER))
        if result.is_error:
            content = {"error": content}
        self._conversation.steps.append(Step("result", f"the result of {use.name or 'a tool'}", content, use))

    def _without_context(self, text: str, pattern: re.Pattern[str] = _CONTEXT) -> str:
        self._conversation.context += [found[0].strip() for found in pattern.finditer(text)]
        return pattern.sub("", text).strip()


def _block(block: Json) -> Json:
    """Return what a content block says, without the ids and cache marks that a client puts on it."""
    if not isinstance(block, dict) or "type" not in block:
        return block
    if isinstance(block.get("text"), str):
        return block["text"]
    return {key: value for key, value in block.items() if key != "cache_control"}


def _tools_by_name(tools: Json) -> dict[str, Json]:
    """Servers connect in any order, so the order of the tools says nothing."""
    named: dict[str, Json] = {}
    for tool in objects(tools):
        if members := objects(tool, "functionDeclarations") or objects(tool, "tools"):
            prefix = f"{tool['name']}/" if "name" in tool else ""
            named |= {prefix + name: member for name, member in _tools_by_name(members).items()}
        else:
            definition = next(iter(objects(tool, "function")), tool)
            name = definition.get("name") or tool.get("type") or ",".join(tool)
            named[str(name)] = {key: value for key, value in definition.items() if key != "cache_control"}
    return named


def _attachments(fields: dict[str, Json]) -> list[Json]:
    found = []
    for name in _CONVERSATION_FIELDS:
        for message in objects(fields, name):
            for part in objects(message, "content") + objects(message, "parts"):
                found += [value for key, value in part.items() if key in _ATTACHMENT_FIELDS]
    return found
