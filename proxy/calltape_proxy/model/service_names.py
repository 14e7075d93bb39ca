"""Tells apart the services that are named by one host."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from calltape_proxy.model.records import SessionRecord


def listed_names(sessions: Sequence[SessionRecord]) -> dict[str, str]:
    """Return each session's service by its id. Services named by one host, on different ports, get their ports."""
    ports = {session.id: port_of(session.service, session.target) for session in sessions if session.is_with_service}
    by_name: dict[str, set[str | None]] = defaultdict(set)
    for session in sessions:
        if ports.get(session.id) is not None:
            by_name[session.service].add(ports[session.id])
    names = {}
    for session in sessions:
        name, port = session.service, ports.get(session.id)
        if port and len(by_name[name]) > 1:
            name = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
        names[session.id] = name
    return names


@lru_cache(maxsize=256)
def port_of(service: str, target: str) -> str | None:
    """Return the port of a service that is named by its host, which is empty for the default one."""
    found = re.match(rf"https?://\[?{re.escape(service)}\]?(?::(\d+))?(?:[/?]|\Z)", target)
    if found is None:
        return None
    return found[1] or ""
