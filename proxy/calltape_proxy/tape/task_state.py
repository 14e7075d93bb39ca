"""What the rules know of a task, which all its proxies share: facts about calls that succeeded, and places in limits.

Names are stored as keyed hashes and values are encrypted, since a term and its keys are real values from traffic.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.key import Key
from calltape_proxy.tape import seals
from calltape_proxy.tape.driver import Driver, Insert, marks
from calltape_proxy.tape.rows import Row

_COLUMNS = ("id", "task", "name", "at", "value", "seal")
_SELECT = 'SELECT id, task, name, "at", value, seal FROM task_state'
# A round that only asks for more input is stored as `ok` too.
_SUCCEEDED = """
    SELECT DISTINCT s.protocol, s.service, c.name FROM call_records c JOIN sessions s ON s.id = c.session
    WHERE s.task = ? AND c.outcome = 'ok' AND (c.details IS NULL OR c.details NOT LIKE '%"input_required"%')
"""
_SAME_SERVICE = """
    SELECT other.id FROM sessions own JOIN sessions other ON other.service = own.service AND other.id <> own.id
    WHERE own.id = ? AND other.task = ? AND other.calls > 0
    AND (other.identity = own.identity OR other.identity IS NULL AND own.identity IS NULL) LIMIT 1
"""


def lock_of(task: str) -> str:
    """Return the name of the lock under which a task's state is counted and changed."""
    return f"task {task}"


async def add_facts(driver: Driver, key: Key, task: str, facts: Iterable[tuple[str, Json]]) -> None:
    """Store named values. A later one replaces an earlier one of the same name."""
    now = time.time()
    rows = [_row(key, task, name, now, key.encrypt(jsontext.dump(value))) for name, value in dict(facts).items()]
    await driver.insert(Insert("task_state"), rows)


async def read_facts(driver: Driver, key: Key, task: str, names: Collection[str]) -> dict[str, Json]:
    """Return the latest value of each of these names that has one. Raises SetupError if a row was edited."""
    return {name: _value(key, row) for name, row in await _read(driver, key, task, names)}


async def read_places(driver: Driver, key: Key, task: str, limits: dict[str, float | None]) -> dict[str, deque[float]]:
    """Return the times of the calls that each limit counts, oldest first. A rate is given with its period."""
    counts: dict[str, deque[float]] = {name: deque() for name in limits}
    expired, now = [], time.time()
    for name, row in await _read(driver, key, task, limits):
        period = limits[name]
        if period is not None and row["at"] <= now - period:
            expired.append(row["id"])
        else:
            counts[name].append(row["at"])
    await release_places(driver, expired)
    return counts


async def take_place(driver: Driver, key: Key, task: str, limit: str, at: float) -> int:
    """Count a call in a limit, and return the id by which the place can be given back."""
    row = _row(key, task, limit, at, None)
    insert = 'INSERT INTO task_state (task, name, "at", seal) VALUES (?, ?, ?, ?) RETURNING id'
    return int(await driver.scalar(insert, task, row["name"], at, row["seal"]))


async def release_places(driver: Driver, places: Collection[int]) -> None:
    """Give back places in limits."""
    if places:
        await driver.run(f"DELETE FROM task_state WHERE id IN {marks(places)}", *places)


async def succeeded_calls(driver: Driver, task: str) -> list[tuple[str, str, str]]:
    """Return the protocol, the service and the name of each distinct call that succeeded in a task."""
    return [(protocol, service, name) for protocol, service, name in await driver.run(_SUCCEEDED, task, slow=True)]


async def has_reconnected(driver: Driver, task: str, session: str) -> bool:
    """Return whether another session of the task has made calls to this session's service."""
    return await driver.scalar(_SAME_SERVICE, session, task) is not None


async def drop_orphans(driver: Driver, tasks: Collection[str]) -> None:
    """Remove the state and the grants of those of these tasks that have no session left."""
    if not tasks:
        return
    for table in ("task_state", "grants"):
        is_orphan = f"NOT EXISTS (SELECT id FROM sessions WHERE sessions.task = {table}.task)"
        await driver.run(f"DELETE FROM {table} WHERE task IN {marks(tasks)} AND {is_orphan}", *tasks, slow=True)


async def private_facts(driver: Driver, key: Key, is_private: Callable[[Json], bool]) -> list[seals.Row]:
    """Return the intact rows of the facts whose values are private."""
    rows = await _select(driver, "value IS NOT NULL")
    return [row for row in rows if row["seal"] == seals.task_state(key, row) and is_private(_value(key, row))]


async def blank_fact(driver: Driver, key: Key, row: seals.Row) -> None:
    """Make a term's row say that it has no source. If the row were removed, an older value would take its place."""
    blank = {**row, "value": key.encrypt(b"[]")}
    update = "UPDATE task_state SET value = ?, seal = ? WHERE id = ?"
    await driver.run(update, blank["value"], seals.task_state(key, blank), row["id"])


async def _read(driver: Driver, key: Key, task: str, names: Collection[str]) -> list[tuple[str, seals.Row]]:
    if not names:
        return []
    by_digest = {key.digest("task name", name): name for name in names}
    rows = await _select(driver, f"task = ? AND name IN {marks(by_digest)}", task, *by_digest)
    if any(row["seal"] != seals.task_state(key, row) for row in rows):
        raise SetupError(f"What the tape holds of the task {task} was edited. Run `calltape verify`.")
    return [(by_digest[row["name"]], row) for row in rows]


async def _select(driver: Driver, condition: str, *values: object) -> list[seals.Row]:
    found = await driver.run(f"{_SELECT} WHERE {condition} ORDER BY id", *values, slow=True)
    return [dict(zip(_COLUMNS, row, strict=True)) for row in found]


def _value(key: Key, row: seals.Row) -> Json:
    return jsontext.parse(key.decrypt(row["value"]))


def _row(key: Key, task: str, name: str, at: float, value: bytes | None) -> Row:
    row: Row = {"task": task, "name": key.digest("task name", name), "at": at, "value": value}
    return {**row, "seal": seals.task_state(key, row)}
