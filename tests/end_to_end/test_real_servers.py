"""The official clients against servers that others wrote: through the proxy, and then against the playback."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from tests.end_to_end.real_servers import calls, fresh_server
from tests.support import packages
from tests.support.processes import CALLTAPE


def python_client(command, work, env):
    seen = {"results": [], "progress": [], "asked": []}

    async def sample(context, params):
        seen["asked"].append(params.messages[0].content.text)
        return types.CreateMessageResult(role="assistant", model="none", content=types.TextContent(text="Hello"))

    async def elicit(context, params):
        seen["asked"].append(params.message)
        return types.ElicitResult(action="accept", content={"name": "Sam"})

    async def progress(done, total, message):
        seen["progress"].append(done)

    async def converse():
        server = StdioServerParameters(command=command[0], args=command[1:], env=env)
        async with Client(server, sampling_callback=sample, elicitation_callback=elicit) as client:
            seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
            for name, arguments in work:
                result = await client.call_tool(name, arguments, progress_callback=progress)
                seen["results"].append(result.model_dump(mode="json", by_alias=True, exclude_none=True))

    asyncio.run(converse())
    return seen


def typescript_client(command, work, env):
    job = {"modules": str(packages.npm("@modelcontextprotocol/client@2.6.0")), "command": command, "calls": work}
    script = Path(__file__).with_name("typescript_client.mjs")
    done = subprocess.run([packages.node(20), script, json.dumps(job)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def comparable(seen):
    """The commit's author is the one value that the agent did not bring itself, so playback has it masked."""
    return re.sub(
        r"sam@corp-mail\.com|\[private:email:\w+\]",
        "author",
        json.dumps([seen["results"], seen["tools"], seen["asked"]]),
    )


@pytest.mark.parametrize("client", [python_client, typescript_client])
@pytest.mark.parametrize("name", ["filesystem", "everything", "git"])
def test_a_session_is_relayed_and_then_played_back(ws, name, client):
    folder = ws.folder / "served"
    work = calls(name, folder)
    live = client([*CALLTAPE, "proxy", "--", *fresh_server(name, folder)], work, ws.env)
    failed = [tool for (tool, _), result in zip(work, live["results"], strict=True) if result.get("isError")]
    assert failed == (["read_text_file"] if name == "filesystem" else [])
    if name == "filesystem":
        assert (folder / "plans" / "note.txt").read_text() == "Mail ann@corp-mail.com\nby Monday\n"
    assert [call.name for call in ws.recording().calls] == [tool for tool, _ in work]
    assert b"corp-mail.com" not in ws.stored_bytes()

    shutil.rmtree(folder)
    played = client([*CALLTAPE, "playback", "last"], work, ws.env)
    assert comparable(played) == comparable(live)
    assert not folder.exists()
    if name == "everything":
        assert len(played["asked"]) == 2
        # On a busy machine a client may drop progress that it reads together with the reply, so the tape is the judge.
        [session] = [one["id"] for one in ws.json("sessions") if one["origin"] == "playback"]
        sent = [one.body["params"] for one in ws.recording(session).messages if one.method == "notifications/progress"]
        assert [one["progress"] for one in sent] == [1, 2, 3]
        assert played["progress"] == [1, 2, 3][: len(played["progress"])]
