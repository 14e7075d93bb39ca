"""Runs an agent as one task, with its model and HTTP traffic led through a forward proxy."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from calltape.api import joining, playback_member
from calltape.api.arguments import StrPath
from calltape.api.forwarding import UpstreamsFactory, open_forward
from calltape.api.listening import ListenOptions
from calltape.api.serving import Server, open_server
from calltape.api.settings import SettingsSource
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.tasks import Membership
from calltape_proxy.pipeline.agent_log import AgentLog
from calltape_proxy.runtime import environment, foreground, running_tasks
from calltape_proxy.runtime.running_tasks import RunningTask
from calltape_proxy.transport import task_names

_NODE_FETCH = f"--require {json.dumps(str(Path(__file__).with_name('node_fetch.cjs')), ensure_ascii=False)}"


@dataclass(frozen=True)
class AgentRun:
    """An agent that has ended. `task` is the id of its task, and `status` is negative if a signal ended it."""

    task: str
    status: int


def agent_command(command: Sequence[StrPath]) -> list[str]:
    """Return an agent's command as words. Raises SetupError if it is clear that it cannot be started."""
    if isinstance(command, str):
        raise SetupError("Give command as a list of words, such as ['python', 'agent.py'].")
    words = [str(word) for word in command]
    foreground.check_command(words)
    return words


async def record(
    source: SettingsSource,
    command: Sequence[StrPath],
    *,
    label: str | None = None,
    pass_through: Sequence[str] = (),
    standalone: bool = False,
) -> AgentRun:
    """Run an agent and record its task. A `standalone` run passes this process's signals on to the agent."""
    words = agent_command(command)
    playback_member.refuse_under_playback("record")
    settings = source.load()
    async with open_server(settings, "live", standalone=False) as server:
        with joining.start_task(settings, keep_inputs=settings.keep_inputs) as task:
            return await launch(server, task, words, label=label, pass_through=pass_through, standalone=standalone)


async def launch(
    server: Server,
    task: RunningTask,
    command: Sequence[str],
    *,
    label: str | None = None,
    pass_through: Sequence[str] = (),
    upstreams: UpstreamsFactory | None = None,
    standalone: bool = False,
) -> AgentRun:
    """Run an agent in a task that has been started, behind a forward proxy of this server."""
    server.proxy.membership = Membership(task=task.id, runs_agent=True)
    server.proxy.logs_notes = False  # the terminal is the agent's, and a failed call's reply says the same
    log = AgentLog(server.proxy, list(command), label=label)
    try:
        forwarding = open_forward(server, log.session, ListenOptions(), pass_through=pass_through, upstreams=upstreams)
        async with forwarding as forward:
            await log.open()
            earlier = environment.before_changes()
            node_options = f"{_NODE_FETCH} {earlier.get('NODE_OPTIONS', '')}".strip()
            variables = environment.changed(earlier, {**forward.variables, "NODE_OPTIONS": node_options})
            variables[running_tasks.VARIABLE] = task.id
            if task.playback is not None:
                variables[playback_member.VARIABLE] = task.id
            if task.keep_inputs:
                variables["CALLTAPE_KEEP_INPUTS"] = "1"
            with task_names.collecting(server.proxy):
                status = await foreground.run(command, variables, forward_signals=standalone)
        await log.add_builtin_calls()
    finally:
        log.end()
    return AgentRun(task.id, status)
