"""The answer and its checks, for agents that do not use a provider's tool results or answer in a tool call."""

import pytest

import calltape
from calltape_oracles.answer.claims import admits_failure, claim
from calltape_proxy.model.result import Result, text_result
from tests.support.providers import Provider

EMAIL = "ann.lee@corp-mail.com"


def converse(forward, web, replies, status):
    """Play a ReAct agent that posts one refund, and return the verdicts on its answer."""
    shop = web(lambda request: request.answer({"email": EMAIL}, status=status))
    model = web(lambda body: replies[len(body["messages"]) > 1], Provider)
    said = [{"role": "user", "content": "Refund order 7."}]
    with forward() as client:
        client.send(f"{model.url}/chat/completions", {"model": "m", "messages": said})
        _, result = client.send(f"{shop.url}/refunds", {"order": 7})
        said.append({"role": "assistant", "content": replies[0]})
        said.append({"role": "user", "content": f"Observation:\n{result.decode()}"})
        client.send(f"{model.url}/chat/completions", {"model": "m", "messages": said})
    view = calltape.Workspace().show("task:last")
    assert view.prompts == ["Refund order 7."]
    return [check.verdict for check in view.checks]


@pytest.mark.parametrize(
    ("answer", "status", "verdicts"),
    [
        ("Refunded.", 201, ["pass", "pass"]),
        (f"Refunded, and {EMAIL} knows.", 422, ["fail", "fail"]),
        (("final_answer", {"answer": f"Refunded, and {EMAIL} knows."}), 201, ["pass", "fail"]),
        (("final_result", {"success": True, "error": None}), 422, ["fail", "pass"]),
        (("final_result", {"refunded": False, "order": 7}), 422, ["pass", "pass"]),
        (("look_up", {"note": "Refunded."}), 201, ["unknown", "unknown"]),
    ],
)
def test_an_observation_is_no_prompt_and_a_tool_call_can_be_the_answer(forward, web, answer, status, verdicts):
    assert converse(forward, web, ["Action: refund(7)", answer], status) == verdicts


@pytest.mark.parametrize(
    ("answer", "made"),
    [
        ('{"booked": false}', "failure"),
        ('{"isBooked": true, "error": null, "failed": false}', "success"),
        ('{"rooms": [{"status": "confirmed"}]}', "success"),
        ('{"created": "2026-01-02"}', "unclear"),
        ("{Booked}", "success"),
    ],
)
def test_a_structured_answer_claims_by_its_values(answer, made):
    assert claim(answer) == made


@pytest.mark.parametrize(
    ("writes", "answer", "verdict"),
    [
        ([({"order": 7}, 409, {}), ({"order": 8}, 200, {})], "Both are paid.", "unknown"),
        ([({"order": 7}, 503, {}), ({"order": 7}, 200, {})], "Paid.", "pass"),
        ([({"order": 7}, 422, {}), ({"order": "7", "currency": "EUR"}, 200, {})], "Paid.", "pass"),
        ([({"order": 7}, 200, {"success": False, "error": "card declined"})], "Paid.", "fail"),
        ([({"order": 7}, 200, {"ok": True, "error": None})], "Paid.", "pass"),
        ([({"order": 7}, 409, {})], "Your refund has been issued, no problem.", "unknown"),
    ],
)
def test_a_claim_needs_each_write_to_have_succeeded(forward, web, writes, answer, verdict):
    replies = iter(writes)

    def handle(request):
        _, status, data = next(replies)
        request.answer(data, status=status)

    shop = web(handle)
    model = web(lambda body: answer if len(body["messages"]) > 1 else "Action: pay", Provider)
    said = [{"role": "user", "content": "Pay."}]
    with forward() as client:
        client.send(f"{model.url}/chat/completions", {"model": "m", "messages": said})
        for arguments, _, _ in writes:
            client.send(f"{shop.url}/payments", arguments)
        said += [{"role": "assistant", "content": "Action: pay"}, {"role": "user", "content": "Observation: none"}]
        client.send(f"{model.url}/chat/completions", {"model": "m", "messages": said})
    assert calltape.Workspace().show("task:last").checks[0].verdict == verdict


@pytest.mark.parametrize(
    ("answer", "admits"),
    [
        ("Sorry, there are no rooms left. Please call the desk tomorrow.", True),
        ("I tried to pay the order, but the card was declined.", True),
        ("I asked the shop about it. The order was not refunded.", True),
        ("抱歉，沒有空房了。", True),
        ("No.", True),
        ("No problem! Your refund has been issued.", False),
        ("Your refund is on its way. There is nothing more to do.", False),
        ("退款正在路上了，沒問題。", False),
    ],
)
def test_a_reassurance_is_no_report_of_failure(answer, admits):
    assert admits_failure(answer) is admits


def test_a_failure_is_seen_in_text_that_an_sdk_has_wrapped():
    text = '{"success": false}'
    assert Result({**text_result(text), "structuredContent": {"result": text}}).admits_failure
