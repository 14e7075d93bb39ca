import sys

from calltape_proxy.tape import tasks, ties

# Runs a script in half the time, if most of that goes on imports.
WITHOUT_GC = [
    sys.executable,
    "-c",
    "import gc, runpy, sys; gc.disable(); del sys.argv[0]; runpy.run_path(sys.argv[0]); gc.freeze()",
]


def last_task(ws):
    async def read(tape):
        [newest, *_] = await tasks.list_tasks(tape)
        return await tasks.load_task(tape, newest.id)

    return ws.on_tape(read)


def calls(ws):
    """The service, name and outcome of each call in the newest task."""
    return [(one.service, one.call.name, one.call.outcome) for one in ties.task_calls(last_task(ws))]


def model_session(task):
    [recording] = [recording for recording in task.recordings if recording.session.protocol == "model"]
    return recording
