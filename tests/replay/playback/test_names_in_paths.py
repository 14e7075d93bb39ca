"""A person's name in a path is a placeholder on the tape, which reads as an id although the live segment does not."""

import httpx2 as httpx
import pytest

from tests.replay.playback.sites import move, play, record

PATHS = ["/people", "/people?q=Ann%20McKay", "/people/Ann%20McKay", "/teams/7/people/Ann%20McKay/notes/9?id=3"]


def journey(address, paths=PATHS):
    with httpx.Client(base_url=address, trust_env=False) as http:
        return [http.get(path).status_code for path in paths]


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_path_that_holds_a_name_is_played(ws, web, is_exported):
    service = web(lambda request: request.answer({"full_name": "Ann McKay"}))
    record(ws, service.url, journey)
    if is_exported:
        move(ws)
    address = play(ws)
    assert journey(address) == [200] * len(PATHS)
    assert journey(address, ["/people/Bob%20Stone", "/staff/Ann%20McKay"]) == [403, 403]
