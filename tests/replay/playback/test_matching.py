import json
import random

import pytest

from calltape_proxy.config.schema import Config, Private, Rule
from calltape_proxy.model.result import MISS_KEY
from calltape_replay.playback import progress

pytestmark = pytest.mark.anyio
ANN, BOB, CAT, DAN = (f"{name}@corp-mail.com" for name in ("ann", "bob", "cat", "dan"))


async def test_ids_and_the_order_of_keys_and_calls_do_not_matter(studio):
    async with studio.record() as agent:
        await agent.call("look", {"room": "a", "nights": 2}, _meta={"traceparent": "1"})
        await agent.data("send", {"n": 1})
    async with studio.play() as agent:
        assert await agent.data("send", {"n": 1.0}) == {"n": 1}
        result = await agent.call("look", {"nights": 2, "room": "a"}, _meta={"traceparent": "2"})
        assert result["structuredContent"] == {"room": "a", "nights": 2}
        assert not agent.service.misses


async def test_a_miss_names_the_nearest_call_and_the_difference(studio):
    async with studio.record() as agent:
        for room in "abc":
            await agent.data("look", {"room": room, "view": room, "nights": 2})
    async with studio.play() as agent:
        said = await agent.miss("look", {"room": "c", "view": "c", "nights": 3})
        assert said == "No recording matches look. Nearest is call 3, where /nights is 2, not 3."
        assert '/nights is 2, not "2"' in await agent.miss("look", {"room": "a", "view": "a", "nights": "2"})
        assert "/nights is 2, not absent; /x is absent" in await agent.miss("look", {"room": "a", "view": "a", "x": 1})
        assert "Nearest is call 1, which is look" in await agent.miss("looks", {})
        error = (await agent.request("resources/read", {"uri": "a://b"}))["error"]
        assert error["data"][MISS_KEY] is True
        assert [miss.name for miss in agent.service.misses] == ["look"] * 3 + ["looks", "resources/read"]
    assert [(call.outcome, call.marks) for call in studio.played.calls] == [("denied", ["miss"])] * 4


async def test_a_miss_holds_no_private_value(studio):
    async with studio.record() as agent:
        await agent.data("look", {"note": "hi", "password": 0, "to": ANN})
    async with studio.play() as agent:
        said = await agent.miss(
            "look", {"note": f"{'x' * 60} {BOB}", "password": "hunter2 hunter2", "to": "Jo Private"}
        )
        said += await agent.miss("look", {CAT: 1}) + await agent.miss(DAN, {})
    assert not [word for word in ("bob@", "hunter2", "Jo Private", "cat@", "dan@") if word in said]


@pytest.mark.parametrize("tool", ["look", "send"])
async def test_a_poll_comes_in_order_and_only_a_read_comes_again(studio, tool):
    statuses = iter(["pending", "done"])

    async def poll(request, reply):
        return {"status": next(statuses)}

    async with studio.record(poll) as agent:
        await agent.data(tool, {}), await agent.data(tool, {})
    async with studio.play() as agent:
        assert [(await agent.data(tool, {}))["status"] for _ in range(2)] == ["pending", "done"]
        if tool == "look":
            assert await agent.data(tool, {}) == {"status": "done"}
        else:
            assert "used up" in await agent.miss(tool, {})
        await agent.request("initialize", {})
        assert await agent.data(tool, {}) == {"status": "pending"}


async def test_500_dependent_calls_under_a_frozen_clock_keep_their_order(studio):
    counter = iter(range(500))

    async def count(request, reply):
        return {"n": next(counter)}

    async with studio.record(count) as agent:
        for _ in range(500):
            await agent.data("look", {})
    for message in studio.recording.messages:
        message.at = 1.0
    random.Random(1).shuffle(studio.recording.messages)
    async with studio.play() as agent:
        assert [(await agent.data("look", {}))["n"] for _ in range(500)] == list(range(500))


def spellings(email, card):
    return [
        {"to": email},
        {"text": f"Write to {email}, and to nobody else."},
        {"json": json.dumps({"to": [email], "card": card, "quote": '"'})},
        {"card": card},
        {"by_address": {email: 1}},
    ]


async def test_a_placeholder_matches_a_live_value_anywhere_and_the_value_comes_back(studio):
    async with studio.record() as agent:
        for arguments in spellings(ANN, 4111111111111111):
            await agent.data("send", arguments)
    assert "ann@" not in repr(studio.recording) and "4111111111111111" not in repr(studio.recording)
    async with studio.play() as agent:
        for arguments in reversed(spellings(BOB, 5555555555554444)):
            assert await agent.data("send", arguments) == arguments
    async with studio.play() as agent:
        for call in studio.recording.calls:
            assert await agent.data("send", call.arguments) == call.data


async def test_values_and_placeholders_pair_one_to_one(studio):
    async with studio.record() as agent:
        await agent.data("look", {"a": ANN, "b": BOB})
        await agent.data("look", {"only": ANN})
        await agent.data("look", {"text": f"To {ANN} now"})
    async with studio.play() as agent:
        await agent.miss("look", {"a": CAT, "b": CAT})
        await agent.miss("look", {"only": "no address"})
        await agent.miss("look", {"text": f"To {CAT} and everyone now"})
        await agent.data("look", {"a": CAT, "b": DAN})
        assert "/only is" in await agent.miss("look", {"only": DAN})
        await agent.miss("look", {"only": ANN})
        assert await agent.data("look", {"only": CAT}) == {"only": CAT}


async def test_under_the_same_key_a_value_finds_its_own_call(studio):
    async def name(request, reply):
        return {"initial": request.params["arguments"]["to"][0]}

    async with studio.record(name) as agent:
        for email in (ANN, BOB, CAT):
            await agent.data("look", {"to": email})
    async with studio.play(key="home") as agent:
        assert [(await agent.data("look", {"to": email}))["initial"] for email in (CAT, ANN, BOB)] == list("cab")


async def test_what_the_agent_only_saw_masked_stays_masked(studio):
    config = Config(private={"guest": Private(value=ANN, send_to=["send"])})
    async with studio.record(config=config) as agent:
        assert await agent.data("send", {"to": "[private:guest]"}) == {"to": "[private:guest]"}
    async with studio.play() as agent:
        assert await agent.data("send", {"to": BOB}) == {"to": "[private:guest]"}


async def test_a_recorded_refusal_is_played_and_is_no_miss(studio):
    async with studio.record(config=Config(rules=[Rule(action="deny", tool=["send"], reason="Never.")])) as agent:
        refusal = await agent.call("send", {})
    async with studio.play() as agent:
        assert await agent.call("send", {}) == refusal
    assert [(call.outcome, call.marks) for call in studio.played.calls] == [("denied", [])]


async def test_an_ignored_argument_may_differ(studio):
    async with studio.record() as agent:
        await agent.data("send", {"n": 1, "once": "a"})
    async with studio.play(ignore=["once"]) as agent:
        await agent.miss("send", {"n": 2, "once": "a"})
        assert (await agent.data("send", {"n": 1, "once": "b"}))["n"] == 1


async def test_the_work_for_a_call_does_not_grow_with_the_recording(studio, monkeypatch):
    def calls(domain):
        for n in range(150):
            yield {"from": f"me@{domain}", "to": f"user{n}@{domain}"}
            yield {"text": f"Note {n} for other{n}@{domain}"}

    async with studio.record() as agent:
        for arguments in calls("corp-mail.com"):
            await agent.data("look", arguments)
    tried, unify, admit = [], progress.unify, progress.Bindings.admits
    monkeypatch.setattr(progress, "unify", lambda *pair: tried.append(1) or unify(*pair))
    monkeypatch.setattr(progress.Bindings, "admits", lambda *given: tried.append(1) or admit(*given))
    async with studio.play() as agent:
        for arguments in [*calls("other-mail.com")] * 2:
            assert await agent.data("look", arguments) == arguments
    assert len(tried) == 2 * 600
