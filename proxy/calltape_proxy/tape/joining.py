"""Finds the task that a session belongs to. Sessions join under one lock, so proxies that race agree."""

from calltape_proxy.model.tasks import new_task_id
from calltape_proxy.privacy.key import Key
from calltape_proxy.tape.driver import Driver
from calltape_proxy.tape.entries import SessionEntry
from calltape_proxy.tape.rows import Row

# A session's own `active` also moves when it is ended, which happens to an HTTP session because it was silent.
_LAST_ACTIVE = 'max(coalesce((SELECT "at" FROM messages WHERE session = s.id ORDER BY n DESC LIMIT 1), s.started))'
_ACTIVE_TASKS = f"""
    SELECT s.task FROM sessions s WHERE s.task IN (SELECT task FROM sessions WHERE {{column}} = ?)
    GROUP BY s.task HAVING {_LAST_ACTIVE} >= ? ORDER BY {_LAST_ACTIVE} DESC
"""
_OTHER_CONVERSATION = "SELECT id FROM sessions WHERE task = ? AND conversation <> ? LIMIT 1"
_OPEN_SERVICE = """
    SELECT id FROM sessions WHERE task = ? AND ended IS NULL AND conversation IS NULL AND protocol <> 'agent' LIMIT 1
"""


def add_keys(key: Key, session: SessionEntry, row: Row) -> None:
    """Put in a session's row the keyed hashes by which later sessions find its task, and the task if that is settled.

    A session looks for its task again when it learns more: a client names its conversation only in its first call.
    """
    membership = session.membership
    row["task_key"] = row["conversation"] = None
    if membership.label:
        row["task_key"] = key.digest("task", f"{session.origin} label {membership.label}")
    elif membership.client:
        row["task_key"] = key.digest("task", f"{session.origin} client {membership.client}")
    if membership.conversation and not membership.label:
        row["conversation"] = key.digest("task", f"{session.origin} conversation {membership.conversation}")
    row["task"] = membership.task or None
    if row["task"] is None and (row["task_key"], row["conversation"]) == session.stored_keys:
        row["task"] = session.task


async def assign_tasks(driver: Driver, batch: dict[SessionEntry, Row]) -> None:
    """Put a task in each session's row that `add_keys` left without one."""
    if all(row["task"] for row in batch.values()):
        return
    assigned: list[Row] = []
    for session, row in sorted(batch.items(), key=lambda item: (item[0].task is None, item[0].started)):
        if row["task"] is None:
            row["task"] = await _find_task(driver, session, row, assigned) or new_task_id()
        assigned.append(row)


async def _find_task(driver: Driver, session: SessionEntry, row: Row, unstored: list[Row]) -> str | None:
    since = row["active"] - session.idle
    conversation = row["conversation"]
    if conversation:
        tasks = await _active_tasks(driver, "conversation", conversation, since, unstored)
        if tasks:
            return tasks[0]
    if row["task_key"] is None:
        return session.task
    for task in await _active_tasks(driver, "task_key", row["task_key"], since, unstored):
        if not await _is_another_conversation(driver, task, conversation, unstored):
            return task
        if session.protocol == "agent" and await driver.scalar(_OPEN_SERVICE, task):
            return task  # the calls of the new conversation will go to a session that is already in this task
    return None


async def _active_tasks(driver: Driver, column: str, value: str, since: float, unstored: list[Row]) -> list[str]:
    """Return the tasks that have a session with this value and were not silent since then, most recent first."""
    in_batch = [row["task"] for row in reversed(unstored) if row[column] == value]
    return [*in_batch, *await driver.column(_ACTIVE_TASKS.format(column=column), value, since, slow=True)]


async def _is_another_conversation(driver: Driver, task: str, conversation: str | None, unstored: list[Row]) -> bool:
    if conversation is None:
        return False
    if any(row["task"] == task and row["conversation"] not in (None, conversation) for row in unstored):
        return True
    return await driver.scalar(_OTHER_CONVERSATION, task, conversation) is not None
