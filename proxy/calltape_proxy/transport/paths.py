"""How addresses at the listener and at an HTTP service stand for each other."""

from urllib.parse import urlsplit

from calltape_proxy.transport.addresses import request_target, same_origin_target

# Under /NAME, what follows this is a path from the service's root, such as a legacy server's message endpoint.
ROOT = "/~"


class Paths:
    """With no `prefix` the service keeps its own paths. With one, the prefix stands for the service's URL."""

    def __init__(self, url: str, prefix: str = "") -> None:
        self.url = url
        self.prefix = prefix
        self.base, _, self._query = request_target(url).partition("?")
        parts = urlsplit(url)
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def at_service(self, target: str) -> str:
        path, mark, query = target.partition("?")
        if self.prefix:
            rest = path.removeprefix(self.prefix)
            if rest.startswith(ROOT + "/"):
                return rest.removeprefix(ROOT) + mark + query
            path = self.base.rstrip("/") + rest if rest else self.base
        # The query of the configured address, which often holds a key, goes with each request beneath that address.
        if self._query and self._query not in query and path.startswith(self.base.rstrip("/")):
            mark, query = "?", f"{self._query}&{query}" if query else self._query
        return path + mark + query

    def at_proxy(self, reference: str, requested: str, listener: str) -> str:
        """An address that the service gave, made to lead through the proxy. Another origin's stays as it is."""
        target = same_origin_target(self.origin + requested, reference)
        is_absolute = "//" in reference.partition("?")[0][:8]
        if target is None or not (self.prefix or is_absolute or self._query):
            return reference
        if self._query:
            target = target.replace(f"?{self._query}&", "?").removesuffix("?" + self._query)
        if self.prefix:
            base = self.base.rstrip("/")
            beneath = target.partition("?")[0] == self.base or target.startswith(base + "/")
            rest = target.removeprefix(self.base if target.partition("?")[0] == self.base else base)
            target = self.prefix + (rest if beneath else ROOT + target)
        return listener + target if is_absolute else target
