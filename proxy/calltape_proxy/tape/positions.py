"""How far the tape's calls can be followed by their positions without missing one.

PostgreSQL numbers a call when it is inserted, and proxies commit side by side. So a call may appear after one with a
higher position has been read.
"""

import asyncio
import time

from calltape_proxy.tape.database import Tape
from calltape_proxy.tape.driver import TAPE_LOCK

_TIMEOUT = 1.0
_POLL_INTERVAL = 0.005
_WRITERS = f"""
    SELECT virtualtransaction FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND mode = 'ShareLock' AND objsubid = 1
    AND classid = {TAPE_LOCK >> 32} AND objid = {TAPE_LOCK & 0xFFFFFFFF}
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


async def settled_position(tape: Tape) -> int:
    """Return the last position, once no call can still appear before it. It delays no writer.

    Returns 0 if a writer has not finished within a second.
    """
    deadline = time.monotonic() + _TIMEOUT
    async with tape.driver() as driver:
        last: int = await driver.scalar("SELECT max(id) FROM call_records") or 0
        if tape.is_sqlite:
            return last
        writers = set(await driver.column(_WRITERS))
        while writers:
            if time.monotonic() > deadline:
                return 0
            await asyncio.sleep(_POLL_INTERVAL)
            writers &= set(await driver.column(_WRITERS))
    return last
