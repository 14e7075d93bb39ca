"""The names under which a task's services are listed."""

from collections import defaultdict
from collections.abc import Sequence

from calltape_proxy.model.records import SessionRecord


def listed_names(sessions: Sequence[SessionRecord]) -> dict[str, str]:
    """Return each session's service by its id. Services named by one host, on different ports, get their ports."""
    ports = {session.id: session.port for session in sessions if session.is_with_service}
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
