"""Runs an agent as one task, with its model and HTTP traffic led through a forward proxy."""

import contextlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from calltape.api import joining, playback_member
from calltape.api.arguments import StrPath
from calltape.api.forwarding import ForwardServer, UpstreamsFactory, open_forward
from calltape.api.listening import ListenOptions
from calltape.api.serving import Server, open_server
from calltape.api.settings import SettingsSource
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.tasks import Membership
from calltape_proxy.pipeline.agent_log import AgentLog
from calltape_proxy.runtime import environment, foreground, log, running_tasks
from calltape_proxy.runtime.running_tasks import RunningTask
from calltape_proxy.transport import task_names
from calltape_proxy.transport.forward.bypass import Bypasses, BypassWatch, runtime_warning
from calltape_proxy.transport.forward.origins import Origin
from calltape_proxy.transport.forward.trust import java_store
from calltape_proxy.transport.forward.uninspected import Uninspected

_NODE_OPTIONS = f"--require {json.dumps(str(Path(__file__).with_name('node_proxy.cjs')), ensure_ascii=False)}"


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
        if warning := runtime_warning(words[0]):
            log.say(server.proxy.redactor.text(f"Warning: {warning}"))
        with joining.start_task(settings, keep_inputs=settings.keep_inputs) as task:
            run, bypasses = await launch(
                server, task, words, label=label, pass_through=pass_through, standalone=standalone
            )
        if bypasses.warning:
            log.say(server.proxy.redactor.text(f"Warning: {bypasses.warning}"))
        for bypass in bypasses.connections.values():
            log.say(server.proxy.redactor.text(f"Warning: {bypass}, so that traffic was neither recorded nor guarded."))
    return run


async def launch(
    server: Server,
    task: RunningTask,
    command: Sequence[str],
    *,
    label: str | None = None,
    pass_through: Sequence[str] = (),
    upstreams: UpstreamsFactory | None = None,
    standalone: bool = False,
) -> tuple[AgentRun, Bypasses]:
    """Run an agent in a task that has been started, behind a forward proxy. Also return what went round that."""
    server.proxy.membership = Membership(task=task.id, runs_agent=True)
    server.proxy.logs_notes = False  # the terminal is the agent's, and a failed call's reply says the same
    agent_log = AgentLog(server.proxy, list(command), label=label)
    try:
        forwarding = open_forward(
            server, agent_log.session, ListenOptions(), pass_through=pass_through, upstreams=upstreams
        )
        async with forwarding as forward:
            await agent_log.open()
            address = Origin.of(forward.url)
            assert address
            watch = BypassWatch(address, forward.is_own_listener)
            variables = _agent_environment(task, forward, address)
            with task_names.collecting(server.proxy), contextlib.closing(watch):
                status = await foreground.run(command, variables, forward_signals=standalone, on_start=watch.start)
        agent_log.session.entry.agent_status = status
        uninspected = Uninspected(agent_log.session)
        for where in watch.found.connections:
            uninspected.bypassed(where)
        await agent_log.add_builtin_calls()
    finally:
        agent_log.end()
    return AgentRun(task.id, status), watch.found


def _agent_environment(task: RunningTask, forward: ForwardServer, proxy: Origin) -> dict[str, str]:
    earlier = environment.before_changes()
    changes = forward.variables
    for name, options in [("NODE_OPTIONS", _NODE_OPTIONS), ("JAVA_TOOL_OPTIONS", _java_options(forward, proxy))]:
        changes[name] = f"{options} {earlier.get(name, '')}".strip()
    variables = environment.changed(earlier, changes)
    variables[running_tasks.VARIABLE] = task.id
    if task.playback is not None:
        variables[playback_member.VARIABLE] = task.id
    if task.keep_inputs:
        variables["CALLTAPE_KEEP_INPUTS"] = "1"
    return variables


def _java_options(forward: ForwardServer, proxy: Origin) -> str:
    """Java reads neither the proxy variables nor those for CAs."""
    properties = {"http.nonProxyHosts": "", "javax.net.ssl.trustStore": java_store(forward.ca)}
    for scheme in ("http", "https"):
        properties |= {f"{scheme}.proxyHost": proxy.host, f"{scheme}.proxyPort": str(proxy.port)}
    # The JVM takes quotes as a POSIX shell does.
    return shlex.join(f"-D{name}={value}" for name, value in properties.items())
