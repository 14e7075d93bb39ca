"""Plain HTTP APIs behind the proxy."""

import gzip
import json
import queue

from tests.support.web import JSON, fetch

EMAIL = "margit.olsen@hotelmail.org"


def mirror(request):
    request.answer({"path": request.path, "body": request.body.decode(errors="replace")}, 201)


def test_requests_are_calls_named_by_method_and_folded_path(ws, web):
    picture = bytes(range(256))

    def handle(request):
        if request.path == "/logo.png":
            return request.answer(picture, headers={"content-type": "image/png"})
        return request.answer({"id": "bk_81", "email": EMAIL}, 404 if "nope" in request.path else 200)

    service = web(handle)
    proxy, url = ws.listen("proxy", "--api", service.url)
    assert json.load(fetch(url + "/bookings", {"nights": 2}, JSON))["email"] == EMAIL
    for path in ("/bookings/bk_81?full=yes", "/v2/users/17/nope/5d41402a-bc4b-4a76-b971-9d911017c592"):
        fetch(url + path, headers={}).read()
    assert fetch(url + "/logo.png", headers={}).read() == picture
    assert fetch(url + "/logo.png", headers={}, method="HEAD").headers["content-length"] == "256"
    proxy.stop()
    calls = ws.recording().calls
    assert [(call.name, call.tool_class, call.outcome) for call in calls] == [
        ("POST /bookings", "write", "ok"),
        ("GET /bookings/{id}", "read", "ok"),
        ("GET /v2/users/{id}/nope/{id}", "read", "error"),
        ("GET /logo.png", "read", "ok"),
        ("HEAD /logo.png", "read", "ok"),
    ]
    assert [call.arguments for call in calls[:2]] == [{"nights": 2}, {"id": "bk_81", "full": "yes"}]
    assert calls[0].data["email"].startswith("[private:email:")


def test_no_credential_reaches_the_tape_or_the_output(ws, web):
    secrets = [f"{place}-9f8e7d6c5b4a" for place in ("user", "query", "cookie", "header", "own", "form", "set")]

    def handle(request):
        request.answer(
            {"said": f"got {request.path} {request.headers}"}, headers={**JSON, "set-cookie": f"sid={secrets[6]}"}
        )

    address = web(handle).url.replace("//", f"//me:{secrets[0]}@")
    proxy, url = ws.listen("proxy", "--api", address, "--header", f"X-Api-Key: {secrets[4]}")
    headers = {"CoOkIe": f"session={secrets[2]}", "X-AUTH-token": secrets[3]}
    assert fetch(f"{url}/users/{EMAIL}?access_token={secrets[1]}", headers=headers).status == 200
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert (
        fetch(url + "/login", f"password={secrets[5]}&email={EMAIL.replace('@', '%40')}".encode(), form).status == 200
    )
    proxy.stop()
    everything = ws.stored_bytes().decode(errors="replace") + proxy.stderr + ws.run("show", "last", "--messages").stdout
    assert [secret for secret in [*secrets, "margit.olsen"] if secret in everything] == []


def test_rules_apply_however_the_request_is_spelled(ws, web):
    rules = [
        {"tool": "DELETE /bookings/{id}", "action": "deny"},
        {"tool": "POST /refunds", "when": {"arguments": {"amount": {"$gt": 100}}}, "action": "deny"},
    ]
    ws.configure({"rules": rules})
    service = web(mirror)
    _, url = ws.listen("proxy", "--api", service.url)
    for path in ("/bookings/17", "/bookings/abc", "//bookings/17/", "/%62ookings/17", "/x/../Bookings/17;v=1"):
        response = fetch(url + path, headers={}, method="DELETE")
        assert (response.status, response.headers["content-type"]) == (403, "application/problem+json")
    assert fetch(url + "/bookings/17", b"", {"x-http-method-override": "delete"}).status == 403
    large = b'{"amount": 500}'
    tries = [
        ("", large, JSON),
        ("", large, {"content-type": "text/plain"}),
        ("", gzip.compress(large), {**JSON, "content-encoding": "gzip"}),
        ("", large, {**JSON, "content-encoding": "unknown"}),
        ("", b'{"amount": 500, "amount": 5}', JSON),
        ("", b"amount=500", {"content-type": "application/x-www-form-urlencoded"}),
        ("?amount=500", b'{"amount": 5}', JSON),
    ]
    assert [fetch(url + "/refunds" + query, body, headers).status for query, body, headers in tries] == [403] * len(
        tries
    )
    assert service.seen == []
    assert fetch(url + "/refunds", {"amount": 5}, JSON).status == 201


def test_private_values_are_filled_restored_and_masked(ws, web):
    private = {"value": EMAIL, "fill": {"POST /bookings": "/guest/email"}, "send_to": ["GET /receipts"]}
    ws.configure({"private": {"guest_email": private}})
    service = web(mirror)
    _, url = ws.listen("proxy", "--api", service.url)
    answers = [
        fetch(url + "/bookings", b'{"total": 1.10}', JSON).read(),
        fetch(url + "/receipts?to=[private:guest_email]", headers={}).read(),
    ]
    assert all(b"[private:guest_email]" in answer and b"margit" not in answer for answer in answers)
    assert service.seen[0][3] == b'{"total":1.10,"guest":{"email":"%b"}}' % EMAIL.encode()
    assert service.seen[1][1] == "/receipts?to=" + EMAIL.replace("@", "%40")
    assert fetch(url + "/search?q=[private:guest_email]", headers={}).status == 403
    assert fetch(url + "/search", headers={"x-note": EMAIL}).status == 403
    assert len(service.seen) == 2


def test_a_stream_stays_a_stream_and_is_masked_across_chunks(ws, web):
    feed = queue.Queue()

    def handle(request):
        write = request.stream("text/event-stream" if request.path == "/events" else "application/x-ndjson")
        while piece := feed.get():
            write(piece)
            request.server.ended.wait(0.1)

    ws.configure({"private": {"guest_email": {"value": EMAIL}}})
    proxy, url = ws.listen("proxy", "--api", web(handle).url)
    for path, start, end in (("/lines", b"", b"\n"), ("/events", b"data: ", b"\n\n")):
        feed.put(start + b'{"n": 1}' + end)
        response = fetch(url + path, headers={})
        assert response.read(len(start + end) + 8) == start + b'{"n": 1}' + end
        for piece in (start + b'{"to": "' + EMAIL[:9].encode(), EMAIL[9:].encode() + b'"}' + end, b""):
            feed.put(piece)
        assert json.loads(response.read().removeprefix(start)) == {"to": "[private:guest_email]"}
    proxy.stop()
    assert [call.outcome for call in ws.recording().calls] == ["ok", "ok"]
    assert b"margit" not in ws.stored_bytes()


def test_a_write_is_not_resent_when_the_service_hangs_up(ws, web):
    service = web(lambda request: request.answer({}) if request.command == "GET" else request.hang_up())
    proxy, url = ws.listen("proxy", "--api", service.url)
    for method in ("PUT", "DELETE", "POST"):
        fetch(url + "/warm", headers={}).read()
        response = fetch(url + "/bookings/1", {}, JSON, method)
        assert (response.status, json.load(response)["calltape/outcome"]) == (502, "uncertain")
    assert [seen[0] for seen in service.seen if seen[0] != "GET"] == ["PUT", "DELETE", "POST"]
    proxy.stop()
    assert [call.marks for call in ws.recording().calls[1::2]] == [["uncertain"]] * 3
