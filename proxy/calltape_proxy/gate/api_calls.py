"""Reads an API request once into the form that the gate judges, and finds what makes one impossible to judge."""

import re
from typing import Any

from calltape_proxy.gate.readings import NameOperation, methods_of, readings
from calltape_proxy.model.request import CallRequest, Route
from calltape_proxy.protocols import api, graphql, overrides, urlpaths
from calltape_proxy.protocols.message import Head
from calltape_proxy.protocols.readings import charset
from calltape_proxy.values import multipart

# PHP and Express silently drop the parameters after this many.
_MAX_PARAMETERS = 1000
_SEMICOLON_PAIR = re.compile(rb";[^;&=]+=")
_HIDDEN_METHOD = re.compile(rb"(?:_|%5f)\0*(?:m|%6d)\0*e\0*t\0*h\0*o\0*d", re.IGNORECASE)
_BODY_HEADERS = ("content-type", "content-encoding")


def read_into(request: CallRequest, message: api.ApiRequest, name_operation: NameOperation | None = None) -> None:
    """Give `request` everything about the message that a rule may depend on."""
    head, arguments, http = message.head, message.params["arguments"], message.params["http"]
    assert head
    path, methods = head.target.partition("?")[0], methods_of(message)
    operations = graphql.read(arguments, http)
    if operations and not (operations.operations or operations.may_mutate or graphql.is_endpoint(path)):
        operations = None  # another query language, such as PromQL
    request.arguments = arguments
    request.route = Route(api.method_of(head), path)
    request.body_form = http["body"]
    request.query = http["query"] if http["body"] else ()
    has_unread_operations = operations is not None and not operations.complete
    request.is_read_whole = _is_read_whole(message, head, http) and not has_unread_operations
    request.readings = readings(methods, path, operations, name_operation)
    if operations and operations.may_mutate:
        request.only_reads = False
    elif operations and methods == ["POST"]:
        request.only_reads = operations.complete and graphql.is_endpoint(path) and _is_graphql_type(head)
    else:
        request.only_reads = all(method in api.READ_METHODS for method in methods)


def _is_graphql_type(head: Head) -> bool:
    return head.media_type in ("application/json", "application/graphql", "application/graphql+json")


def _is_read_whole(message: api.ApiRequest, head: Head, http: dict[str, Any]) -> bool:
    """Return whether the arguments are all the fields that a server could find in the request."""
    query = head.target.partition("?")[2].encode("utf-8", "surrogateescape")
    if not _are_plain_pairs(query):
        return False
    form = http["body"]
    if form is None:
        return True
    if charset(head) not in ("utf-8", "ascii") and not _reads_as_ascii(message.raw, charset(head)):
        return False
    if form == "form":
        return _are_plain_pairs(message.raw) and not message.raw.lstrip().startswith((b"{", b"[", b"<", b"--"))
    if form == "fields":  # under another label, a server may ignore the same bytes or split them as a form
        return head.media_type.endswith(("/json", "+json"))
    if form == "multipart":
        return True
    return head.media_type == "application/graphql"


def _are_plain_pairs(text: bytes) -> bool:
    """Older servers also split at `;`, and NUL bytes mean UTF-16 or a name that C code would cut short."""
    return text.count(b"&") < _MAX_PARAMETERS and b"\0" not in text and not _SEMICOLON_PAIR.search(text)


def _reads_as_ascii(raw: bytes, codec: str) -> bool:
    return raw.isascii() and raw.decode(codec, "replace") == raw.decode()


def problem(message: api.ApiRequest) -> str | None:
    """Return why no rule can judge the request, in words that follow "it", or None."""
    head = message.head
    assert head
    if found := head_problem(head):
        return found
    asked = overrides.header_methods(head) + overrides.field_methods(message.params["arguments"])
    if len(set(asked)) > 1:
        return "asks for two different methods in place of its own"
    if any(method not in (head.method, *api.READ_METHODS) for method in overrides.header_methods(head)):
        return "names two methods, in its request line and in a header"
    if head.method in api.READ_METHODS and any(method not in api.READ_METHODS for method in asked):
        return "names two methods, in its request line and in a field"
    if _may_hide_method(message, head):
        return "may name another method in a part that could not be read"
    return None


def head_problem(head: Head) -> str | None:
    """Return what in a request's path or headers could make a service read it otherwise than the proxy does."""
    if found := urlpaths.problem(head.target.partition("?")[0]):
        return found
    if "#" in head.target:
        return "has a # in its query"
    if name := overrides.path_header(head):
        return f"has the header {name}, which some servers use in place of its path"
    names = [name.replace("_", "-") for name, _ in head.headers]
    for name in _BODY_HEADERS:
        if names.count(name) > 1:
            return f"has the header {name} twice"
    content_type = head.get("content-type") or ""
    if "," in content_type and not multipart.boundary_of(content_type):
        return "has two media types in its content-type"
    if any(name == "connection" and "content-" in value.lower() for name, value in head.headers):
        return "names a header that describes its body in its connection header"
    if any(not name.startswith(("x-amz-", "content-digest", "digest", "content-md5")) for name, _ in head.trailers):
        return "has trailers, which some servers read as headers"
    return None


def _may_hide_method(message: api.ApiRequest, head: Head) -> bool:
    query = head.target.partition("?")[2].encode("utf-8", "surrogateescape")
    if not _are_plain_pairs(query) and _HIDDEN_METHOD.search(query):
        return True
    is_form = head.media_type in ("", api.FORM) or head.media_type.startswith("multipart/")
    if not is_form or _is_read_whole(message, head, message.params["http"]):
        return False
    return _HIDDEN_METHOD.search(message.raw) is not None
