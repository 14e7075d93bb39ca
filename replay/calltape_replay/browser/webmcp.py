"""The tools that pages and their frames register with WebMCP, followed and invoked over the DevTools protocol."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from playwright.async_api import CDPSession, Error, Frame, Page

from calltape_proxy.pipeline.session import remember
from calltape_replay.browser import results
from calltape_replay.browser.chromium import quietly
from calltape_replay.browser.waiting import Background

Event = dict[str, Any]
_HINTS = {"readOnly": "readOnlyHint", "untrustedContent": "untrustedContentHint", "consequential": "consequentialHint"}


@dataclass(eq=False)
class PageTool:
    session: CDPSession
    given: Event
    in_frame: bool

    @property
    def schema(self) -> dict[str, Any]:
        schema = self.given.get("inputSchema")
        return {"type": "object", **schema} if isinstance(schema, dict) else {"type": "object", "properties": {}}

    @property
    def waits_for_submit(self) -> bool:
        return "backendNodeId" in self.given and not self.given.get("annotations", {}).get("autosubmit")

    def definition(self, name: str) -> dict[str, Any]:
        given = self.given.get("annotations", {})
        hints = {
            hint: given[key] for key, hint in _HINTS.items() if given.get(key) or (key == "readOnly" and key in given)
        }
        described = {"name": name, "description": self.given.get("description", ""), "inputSchema": self.schema}
        return {**described, "annotations": hints} if hints else described


class WebMcp:
    def __init__(
        self, reserved: Collection[str], on_change: Callable[[], object], on_new_tab: Callable[[], None]
    ) -> None:
        self.attaching = Background()
        self._reserved = reserved
        self._on_change = on_change
        self._on_new_tab = on_new_tab
        self._tools: list[PageTool] = []
        self._sessions: dict[Frame, CDPSession] = {}
        self._lock = asyncio.Lock()
        self._responses: dict[str, asyncio.Future[Event]] = {}

    def tools(self) -> dict[str, PageTool]:
        """Where names clash, a frame's tool gives way to the page's, and gets a number."""
        named: dict[str, PageTool] = {}
        for tool in sorted(self._tools, key=lambda tool: tool.in_frame):
            name = tool.given["name"]
            choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            named[next(one for one in choices if one not in named and one not in self._reserved)] = tool
        return named

    def follow(self, page: Page) -> None:
        def attach(frame: Frame) -> None:
            self.attaching.start(self._attach(frame))

        def closed(_: Page) -> None:
            for frame in [frame for frame in self._sessions if frame.page is page]:
                self._detach(frame)

        page.on("framenavigated", attach)
        page.on("framedetached", self._detach)
        page.on("close", closed)
        attach(page.main_frame)

    async def start(self, tool: PageTool, arguments: dict[str, Any]) -> tuple[str, asyncio.Future[Event]]:
        target = {"frameId": tool.given["frameId"], "toolName": tool.given["name"], "input": arguments}
        invocation = (await tool.session.send("WebMCP.invokeTool", target))["invocationId"]
        return invocation, self._response(invocation)

    def cancel(self, tool: PageTool, invocation: str) -> None:
        """Not waited for, since a page that has hung will not answer."""
        send = partial(tool.session.send, "WebMCP.cancelInvocation", {"invocationId": invocation})
        self.attaching.start(quietly(send))

    def _response(self, invocation: str) -> asyncio.Future[Event]:
        """The response may come before its invocation's id has been read."""
        if invocation not in self._responses:
            remember(self._responses, invocation, asyncio.get_running_loop().create_future())
        return self._responses[invocation]

    def _responded(self, event: Event) -> None:
        if not (response := self._response(event["invocationId"])).done():  # a navigation brings a second one
            response.set_result(event)

    async def _attach(self, frame: Frame) -> None:
        """Only a frame in a process of its own has a session. Asking for any other's fails, and its parent's serves."""
        async with self._lock:
            with contextlib.suppress(Error):
                if frame in self._sessions:
                    await self._sessions[frame].send("Page.enable")
                    return
            self._detach(frame)
            with contextlib.suppress(Error):
                session = await frame.page.context.new_cdp_session(frame if frame.parent_frame else frame.page)
                self._sessions[frame] = session
                await session.send("Page.enable")
                root = (await session.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
                session.on("WebMCP.toolsAdded", partial(self._added, session, None if frame.parent_frame else root))
                session.on("WebMCP.toolsRemoved", self._removed)
                session.on("WebMCP.toolResponded", self._responded)
                # The browser does not say that a document's tools have gone with it.
                session.on("Page.frameNavigated", lambda event: self._left(session, event["frame"]["id"], root))
                session.on("Page.frameDetached", lambda event: self._left(session, event["frameId"], root))
                session.on("Page.windowOpen", lambda _: self._on_new_tab())
                await session.send("WebMCP.enable")

    def _detach(self, frame: Frame) -> None:
        if session := self._sessions.pop(frame, None):
            self._drop(lambda tool: tool.session is session)

    def _left(self, session: CDPSession, frame: str, root: str) -> None:
        self._drop(lambda tool: tool.session is session and frame in (root, tool.given["frameId"]))

    def _added(self, session: CDPSession, top: str | None, event: Event) -> None:
        self._removed(event)
        self._tools += [PageTool(session, given, given["frameId"] != top) for given in event["tools"]]

    def _removed(self, event: Event) -> None:
        named = {(given["frameId"], given["name"]) for given in event["tools"]}
        self._drop(lambda tool: (tool.given["frameId"], tool.given["name"]) in named)

    def _drop(self, gone: Callable[[PageTool], bool]) -> None:
        self._tools = [tool for tool in self._tools if not gone(tool)]
        self._on_change()


def result_of(response: Event) -> results.Result:
    if response["status"] == "Completed":
        return results.from_output(response.get("output"))
    thrown = response.get("exception", {})
    text = response.get("errorText") or str(thrown.get("description") or thrown.get("value") or "")
    return results.failure(text.partition("\n    at ")[0] or f"The page's tool ended as {response['status']}.")
