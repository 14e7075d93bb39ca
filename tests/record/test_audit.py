"""The audit of a live task, whose model traffic passed through the forward proxy."""

import json

import calltape
from tests.record.test_models import chat
from tests.support.providers import Provider

ANN, OWN, GUEST = "ann@example.org", "me@example.org", "guest@example.org"


def test_values_are_followed_to_the_model_and_into_the_answer(home, forward, web):
    crm = web(lambda request: request.answer({"email": ANN}))
    unread = web()
    host = unread.url.removeprefix("http://")
    turns = iter([("look", {}), f"It is {ANN}. I told {OWN}."])
    provider = web(lambda _: next(turns), Provider)
    config = {"version": 2, "private": {"guest": {"value": GUEST}}, "flows": [{"action": "deny"}]}
    with forward(config, pass_through=[host]) as client:
        prompt = f"Who is customer 7? Tell {OWN} and {GUEST}."
        assert client.send(f"{provider.url}/chat/completions", chat(prompt))[0] == 200
        _, result = client.send(f"{crm.url}/customers/7")
        assert client.send(f"{provider.url}/chat/completions", chat(prompt, result.decode()))[0] == 200
        assert client.send(unread.url)[0] == 200
    assert ANN in json.dumps(provider.bodies[-1])

    report = calltape.Workspace(home.tape, home.env["CALLTAPE_CONFIG"]).audit("task:job")
    assert {(row.direction, row.kind, row.outcome, len(row.sources)) for row in report.findings} == {
        ("to-agent", "email", "exposed", 0),
        ("to-model", "email", "exposed", 1),
        ("to-model", "email", "sent", 0),
        ("to-model", "guest", "masked", 0),
        ("in-answer", "email", "exposed", 1),
        ("in-answer", "email", "echoed", 0),
    }
    assert [(part.what, part.tool) for part in report.uninspected] == [("host", host)]
    printed = home.run("audit", "task:job", "--subject", "-", input=f"{ANN}\r\n", status=1).stdout
    assert "to the final answer" in printed
    assert f"Not inspected: traffic to {host}." in printed
    assert "echoed" not in printed


def test_a_file_that_is_sent_to_the_model_is_not_inspected(home, forward, web):
    provider = web(lambda _: "Seen.", Provider)
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Plain words."}},
        {"inlineData": {"mimeType": "image/jpeg", "data": "AAAA"}},
    ]
    with forward() as client:
        assert client.send(f"{provider.url}/chat/completions", chat(parts))[0] == 200
    report = calltape.Workspace(home.tape).audit("task:job")
    assert report.verdict == "unknown"
    assert [(part.what, part.count) for part in report.uninspected] == [("audio", 1), ("blob", 1), ("image", 2)]
