"""Finds the mistakes in `flows` and `returns` that would leave a guard silently without effect."""

import unicodedata
from collections.abc import Container, Iterator

from calltape_proxy.config.problems import Problem
from calltape_proxy.config.redaction import configured_kinds, disabled_kinds
from calltape_proxy.config.scalars import fold, suggestion
from calltape_proxy.config.schema import Config
from calltape_proxy.plugins.discovery import may_have_installed_plugins


def flow_problems(config: Config, written: Container[tuple[str, ...]]) -> Iterator[Problem]:
    """Yield each problem. `written` has the path of every key in the file, since an empty one reads as absent."""
    known_kinds = configured_kinds(config.redact)
    for index, flow in enumerate(config.flows):
        conditions = {"from": flow.sources, "to": flow.to, "at": flow.at, "kinds": flow.kinds}
        for key, names in conditions.items():
            path = ("flows", index, key)
            if not names and ("flows", str(index), key) in written:
                yield Problem(path, "is empty. Fill it in, or remove the key to cover every value.")
            if any("," in name or not name.strip() for name in names):
                yield Problem(path, "must be one name, or a list of names in brackets, such as [first, second].")
            for name in filter(_is_mistyped, names):
                yield Problem(path, f"has '{name}', with a full-width letter or a final mark. Write the plain name.")
        for kind in flow.kinds:
            if kind in config.private:
                yield Problem(
                    ("flows", index, "kinds"),
                    f"names the private value {kind}. Say where that may go with its own `fill` and `send_to`.",
                )
            elif flow.action != "allow" and kind in disabled_kinds(config.redact):
                yield Problem(
                    ("flows", index, "kinds"),
                    f"has '{kind}', which redact.kinds turns off, so nothing would be stopped. Remove one of the two.",
                )
            elif kind not in known_kinds and not config.plugins and not may_have_installed_plugins():
                advice = suggestion(kind, known_kinds) or f"Use one of: {', '.join(known_kinds)}."
                yield Problem(("flows", index, "kinds"), f"has '{kind}', which is no kind of detected value. {advice}")
    for name, tool in config.tools.items():
        is_written = tool.returns is not None or ("tools", fold(name), "returns") in written
        if is_written and not (tool.returns and all(tool.returns)):
            yield Problem(("tools", name, "returns"), "is empty. List the fields that the agent gets, such as [/id].")
        elif any(", /" in place or ",/" in place for place in tool.returns or ()):
            yield Problem(("tools", name, "returns"), "must be a list in brackets, such as [/id, /plan].")


def _is_mistyped(name: str) -> bool:
    """Such a name matches nothing, so the entry would deny nothing."""
    is_full_width = not name.isascii() and unicodedata.normalize("NFKC", name).isascii()
    return is_full_width or name.endswith((".", ";", "。"))
