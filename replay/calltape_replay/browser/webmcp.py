"""The tools that pages and their frames register with WebMCP, followed and invoked over the DevTools protocol."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from playwright.async_api import CDPSession, Error, Frame, Page

from calltape_proxy.model.result import error_result
from calltape_proxy.runtime.tasks import TaskSet
from calltape_proxy.values.bounded import BoundedDict
from calltape_replay.browser import results
from calltape_replay.browser.chromium import quietly

Event = dict[str, Any]
_MAX_RESPONSES = 1000
_HINTS = {"readOnly": "readOnlyHint", "untrustedContent": "untrustedContentHint", "consequential": "consequentialHint"}


@dataclass(eq=False)
class PageTool:
    """A tool as the browser reported its registration."""

    session: CDPSession
    registration: Event
    in_frame: bool

    @property
    def waits_for_submit(self) -> bool:
        """Whether the tool only fills in a form, for a person to submit."""
        is_form = "backendNodeId" in self.registration
        return is_form and not self.registration.get("annotations", {}).get("autosubmit")

    def definition(self, name: str) -> dict[str, Any]:
        """Return the tool's MCP definition, under this name."""
        schema = self.registration.get("inputSchema")
        if not isinstance(schema, dict):
            schema = {"properties": {}}
        description = self.registration.get("description", "")
        definition = {"name": name, "description": description, "inputSchema": {"type": "object", **schema}}
        annotations = self.registration.get("annotations", {})
        hints = {}
        for key, hint in _HINTS.items():
            if annotations.get(key) or (key == "readOnly" and key in annotations):
                hints[hint] = annotations[key]
        if hints:
            definition["annotations"] = hints
        return definition


class WebMcp:
    """Keeps the list of the tools of every tab and frame. No tool gets one of the `reserved` names."""

    def __init__(
        self, reserved: Collection[str], on_change: Callable[[], object], on_new_tab: Callable[[], None]
    ) -> None:
        self.attaching = TaskSet()
        self._reserved = reserved
        self._on_change = on_change
        self._on_new_tab = on_new_tab
        self._tools: list[PageTool] = []
        self._sessions: dict[Frame, CDPSession] = {}
        self._lock = asyncio.Lock()
        self._responses = BoundedDict[str, asyncio.Future[Event]](_MAX_RESPONSES)

    def tools(self) -> dict[str, PageTool]:
        """Return the tools by name. Where names clash, the page's tool keeps its name and a frame's gets a number."""
        named: dict[str, PageTool] = {}
        for tool in sorted(self._tools, key=lambda tool: tool.in_frame):
            name = tool.registration["name"]
            choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            named[next(free for free in choices if free not in named and free not in self._reserved)] = tool
        return named

    def follow(self, page: Page) -> None:
        """Track the tools of a tab and of its frames."""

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
        """Invoke a tool. Return the invocation's id, and a future for its response."""
        target = {"frameId": tool.registration["frameId"], "toolName": tool.registration["name"], "input": arguments}
        invocation = (await tool.session.send("WebMCP.invokeTool", target))["invocationId"]
        return invocation, self._response(invocation)

    def cancel(self, tool: PageTool, invocation: str) -> None:
        """Cancel an invocation without waiting, since a page that has hung will not answer."""
        send = partial(tool.session.send, "WebMCP.cancelInvocation", {"invocationId": invocation})
        self.attaching.start(quietly(send))

    def _response(self, invocation: str) -> asyncio.Future[Event]:
        """The response may come before its invocation's id has been read."""
        if invocation not in self._responses:
            self._responses[invocation] = asyncio.get_running_loop().create_future()
        return self._responses[invocation]

    def _on_response(self, event: Event) -> None:
        response = self._response(event["invocationId"])
        if not response.done():  # a navigation brings a second one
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
                session.on(
                    "WebMCP.toolsAdded", partial(self._on_tools_added, session, None if frame.parent_frame else root)
                )
                session.on("WebMCP.toolsRemoved", self._on_tools_removed)
                session.on("WebMCP.toolResponded", self._on_response)
                # The browser does not say that a document's tools have gone with it.
                session.on(
                    "Page.frameNavigated", lambda event: self._on_frame_left(session, event["frame"]["id"], root)
                )
                session.on("Page.frameDetached", lambda event: self._on_frame_left(session, event["frameId"], root))
                session.on("Page.windowOpen", lambda _: self._on_new_tab())
                await session.send("WebMCP.enable")

    def _detach(self, frame: Frame) -> None:
        session = self._sessions.pop(frame, None)
        if session:
            self._drop(lambda tool: tool.session is session)

    def _on_frame_left(self, session: CDPSession, frame: str, root: str) -> None:
        self._drop(lambda tool: tool.session is session and frame in (root, tool.registration["frameId"]))

    def _on_tools_added(self, session: CDPSession, top: str | None, event: Event) -> None:
        self._on_tools_removed(event)
        self._tools += [
            PageTool(session, registration, registration["frameId"] != top) for registration in event["tools"]
        ]

    def _on_tools_removed(self, event: Event) -> None:
        named = {(registration["frameId"], registration["name"]) for registration in event["tools"]}
        self._drop(lambda tool: (tool.registration["frameId"], tool.registration["name"]) in named)

    def _drop(self, is_gone: Callable[[PageTool], bool]) -> None:
        self._tools = [tool for tool in self._tools if not is_gone(tool)]
        self._on_change()


def result_of(response: Event) -> results.ToolResult:
    """Return the MCP result for the browser's report of how an invocation ended."""
    if response["status"] == "Completed":
        return results.from_output(response.get("output"))
    thrown = response.get("exception", {})
    text = response.get("errorText") or str(thrown.get("description") or thrown.get("value") or "")
    return error_result(text.partition("\n    at ")[0] or f"The page's tool ended as {response['status']}.")
