"""Translates between URLs at the listener and URLs at an HTTP service."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from urllib.parse import unquote_plus, urlsplit

from calltape_proxy.protocols.message import Head
from calltape_proxy.protocols.urls import request_target, same_origin_target
from calltape_proxy.transport import scope

# Under /NAME, what follows this is a path from the service's root, such as a legacy server's message endpoint.
ROOT = "/~"
_URL_HEADERS = ("location", "content-location", "link")
_LINK_PART = re.compile(r'"(?:[^"\\]|\\.)*+"?|<([^<>]*)>')


class Paths:
    """With no `prefix` the service keeps its own paths. With one, the prefix stands for the service's URL."""

    is_direct = False  # whether the agent uses the service's own URLs, and so can sign in to it by itself

    def __init__(self, url: str, prefix: str = "") -> None:
        self.url = url
        self.prefix = prefix
        self.base, _, self.query = request_target(url).partition("?")
        parts = urlsplit(url)
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._configured = {unquote_plus(pair) for pair in self.query.split("&") if pair}
        self._handed_out = scope.RecentPaths()

    def at_service(self, target: str) -> str:
        """Return the request target at the service for one at the listener."""
        if not (self.prefix or self.query):
            return target
        path, mark, query = target.partition("?")
        if self.prefix:
            rest = path.removeprefix(self.prefix)
            if rest.startswith(ROOT + "/"):
                return rest.removeprefix(ROOT) + mark + query
            path = self.base.rstrip("/") + rest if rest else self.base
        # The query of the configured URL, which often holds a key, goes with each request beneath that URL.
        if self.query and path != "*" and scope.is_beneath(self.url, path):
            given = set(map(unquote_plus, query.split("&")))
            pairs = [pair for pair in self.query.split("&") if unquote_plus(pair) not in given]
            if query:
                pairs.append(query)
            mark, query = "?", "&".join(pairs)
        return path + mark + query

    def toward_service(self, head: Head, listener: str) -> Head:
        """Return a request's head, with the other resources that WebDAV names in it as the service knows them."""
        if head.get("destination") is None and head.get("if") is None:
            return head

        def translate(reference: str) -> str:
            if reference.startswith(listener + "/"):
                return self.origin + self._path_at_service(reference.removeprefix(listener))
            if reference.startswith("/"):
                return self._path_at_service(reference)
            return reference

        return _with_urls(head, translate, plain=("destination",), bracketed="if")

    def _path_at_service(self, target: str) -> str:
        """Without the configured query. A path under another prefix is made one that lies outside every URL."""
        if self.prefix and not (target + "/").startswith(self.prefix + "/"):
            return "/.." + target
        at_service = self.at_service(target)
        return at_service.partition("?")[0] if self.query else at_service

    def leaves_prefix(self, target: str) -> bool:
        """Return whether a target at the service lies outside the prefix's URL, and the service did not name it."""
        return bool(self.prefix) and not scope.is_beneath(self.url, target) and target not in self._handed_out

    def at_proxy(self, reference: str, requested: str, listener: str) -> str:
        """Return a URL that the service gave, made to lead through the proxy. Another origin's stays as it is."""
        url, mark, fragment = reference.partition("#")
        target = same_origin_target(self.origin + requested, url)
        is_absolute = "//" in url.partition("?")[0][:8]
        if target is None or not (self.prefix or is_absolute or self.query):
            return reference
        path, query_mark, query = target.partition("?")
        if self.query and scope.is_beneath(self.url, path):
            query = "&".join(pair for pair in query.split("&") if unquote_plus(pair) not in self._configured)
            query_mark = "?" if query else ""
        if self.prefix:
            path = self.prefix + self._under_prefix(path)
        origin = listener if is_absolute else ""
        return origin + path + query_mark + query + mark + fragment

    def through_proxy(self, head: Head, requested: str, listener: str) -> Head:
        """Return a response's head, with each URL in it made to lead through the proxy."""
        if not any(map(head.get, _URL_HEADERS)):
            return head
        translate = partial(self.at_proxy, requested=requested, listener=listener)
        return _with_urls(head, translate, plain=_URL_HEADERS, bracketed="link")

    def _under_prefix(self, path: str) -> str:
        base = self.base.rstrip("/")
        if path == self.base:
            return ""
        if path.startswith(base + "/") and not path.startswith(base + ROOT + "/"):
            return path.removeprefix(base)
        self._handed_out.add(path)
        return ROOT + path


def _with_urls(head: Head, translate: Callable[[str], str], *, plain: tuple[str, ...], bracketed: str) -> Head:
    """Return a head with its URLs translated: each <URL> in the `bracketed` header, and the whole of a `plain` one."""

    def translate_part(part: re.Match[str]) -> str:
        if part[1] is None:  # a quoted string
            return part[0]
        return f"<{translate(part[1])}>"

    headers = []
    for name, value in head.headers:
        if name == bracketed:
            value = _LINK_PART.sub(translate_part, value)
        elif name in plain:
            value = translate(value)
        headers.append((name, value))
    return replace(head, headers=headers)
