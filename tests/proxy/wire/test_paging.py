import asyncio

import pytest

from calltape_proxy.model.errors import ServiceError
from calltape_proxy.protocols import paging


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        pytest.param({None: ("a", "2"), "2": ("b", None)}, "ab", id="plain"),
        pytest.param({None: ("a", ""), "": ("b", "3"), "3": ("c", None)}, "abc", id="an empty cursor leads on"),
        pytest.param({None: ("a", ""), "": ("a", "")}, "a", id="an empty cursor ends one page"),
        pytest.param({None: ("a", "2"), "2": ("b", ""), "": ("a", "2")}, "ab", id="an empty cursor ends two pages"),
        pytest.param({None: ("", ""), "": ("", "3"), "3": ("c", None)}, "c", id="empty pages"),
        pytest.param({None: ("a", "2"), "2": ("b", "3"), "3": ("c", "2")}, "abc", id="a circle"),
        pytest.param({None: ("a", "2"), "2": ("a", None)}, "aa", id="a tool that really is listed twice"),
    ],
)
def test_each_page_is_read_once(pages, expected):
    async def ask(params):
        names, cursor = pages[params.get("cursor")]
        return {"tools": [{"name": name} for name in names], "nextCursor": cursor}

    assert "".join(tool["name"] for tool in asyncio.run(paging.all_tools(ask))) == expected


def test_a_listing_without_end_is_an_error():
    async def ask(params):
        return {"tools": [{}], "nextCursor": params.get("cursor", "") + "x"}

    with pytest.raises(ServiceError, match="did not end within 1,000 pages"):
        asyncio.run(paging.all_tools(ask))
