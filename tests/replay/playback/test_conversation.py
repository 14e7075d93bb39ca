"""What is set aside as the client's own context."""

import json

from calltape_proxy.protocols.message import Head, Message
from calltape_proxy.protocols.models import recognition
from calltape_replay.playback.task import conversation


def test_a_tools_result_keeps_all_but_the_clients_reminder():
    data = "<environment>production</environment>"
    result = {"type": "tool_result", "tool_use_id": "1", "content": f"{data}<system-reminder>Hurry.</system-reminder>"}
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": [result]}]}
    head = Head([("content-type", "application/json")], "POST", "/v1/messages")
    dialect = recognition.dialect_of(Message.parse(json.dumps(body).encode(), head))
    read = conversation.read(dialect.name, head, body)
    assert [step.value for step in read.steps] == [data]
    assert read.context == ["<system-reminder>Hurry.</system-reminder>"]
