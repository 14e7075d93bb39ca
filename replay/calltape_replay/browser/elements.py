"""Finds an element as a person would name it, and clicks, fills or chooses in it."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from playwright.async_api import Frame, Locator
from playwright.async_api import TimeoutError as BrowserTimeout

Verb = Literal["click", "fill", "select"]
_ROLES: dict[Verb, tuple[Any, ...]] = {
    "click": ("button", "link", "checkbox", "radio", "switch", "tab", "menuitem", "option"),
    "fill": ("textbox", "searchbox", "spinbutton", "combobox"),
    "select": ("combobox", "listbox"),
}
_OPTIONS = "(select) => [...(select.options ?? [])].map((option) => [option.label, option.value])"


class ElementError(Exception):
    """The element cannot be found or used. The message says what to do instead."""


async def find(frames: Callable[[], Sequence[Frame]], name: str, verb: Verb, seconds: float) -> Locator:
    """Return the one visible element with this name, waiting up to `seconds` for it. Raises ElementError.

    Only a whole name matches. If a part did, an agent could work out a masked value by trial and error.
    """
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        for candidates in zip(*(_candidates(frame, name, verb) for frame in frames()), strict=True):
            found: list[Locator] = []
            for locator in candidates:
                found += await locator.filter(visible=True).all()
            if len(found) > 1:
                raise ElementError(f"{len(found)} elements are named '{name}'.")
            if found:
                return found[0]
        if asyncio.get_running_loop().time() >= deadline:
            raise ElementError(f"There is nothing named '{name}' to {verb}.")
        await asyncio.sleep(0.2)


def _candidates(frame: Frame, name: str, verb: Verb) -> Iterator[Locator]:
    """Yield the ways to find an element by name, from the most specific."""
    words = r"\s+".join(_escaped(word) for word in name.split())
    pattern = re.compile(rf"^\s*{words}[\s:*]*$", re.I)
    first, *others = (frame.get_by_role(role, name=pattern) for role in _ROLES[verb])
    for other in others:
        first = first.or_(other)
    yield first
    yield frame.get_by_label(pattern)
    if verb == "click":
        yield frame.get_by_text(pattern)
    else:
        yield frame.get_by_placeholder(pattern)


def _escaped(word: str) -> str:
    """Return a word as escapes, which mean the same to Python, JavaScript and Playwright's selectors."""
    return "".join(f"\\u{ord(letter):04x}" if letter <= "\uffff" else letter for letter in word)


async def click(element: Locator, seconds: float) -> None:
    """Click an element. The click itself has no time limit, since the navigation that it starts may be held."""
    try:
        await element.click(trial=True, timeout=seconds * 1000)
    except BrowserTimeout:
        raise ElementError("The element is disabled, or something covers it.") from None
    await element.click(timeout=0)


async def fill(element: Locator, text: str, seconds: float) -> None:
    """Replace a field's text. Refuses text that the field would cut, since half a private value cannot be masked."""
    max_length = await element.get_attribute("maxlength", timeout=seconds * 1000) or ""
    if max_length.isdecimal() and len(text.encode("utf-16-le", "surrogatepass")) > 2 * int(max_length):
        raise ElementError(f"The field takes at most {max_length} characters.")
    try:
        await element.fill(text, timeout=seconds * 1000)
    except BrowserTimeout:
        raise ElementError("The field is disabled or read-only.") from None


async def select(element: Locator, choice: str, seconds: float) -> None:
    """Choose the option with this label, or else with this value, ignoring case."""
    options = await element.evaluate(_OPTIONS, timeout=seconds * 1000)
    if not options:
        raise ElementError("That is not a list of options. Click it, and then click the option.")
    wanted = choice.strip().casefold()
    for field in (0, 1):  # labels, then values
        for index, option in enumerate(options):
            if option[field].strip().casefold() == wanted:
                await element.select_option(index=index, timeout=seconds * 1000)
                return
    raise ElementError(f"There is no such option. The options are: {', '.join(label for label, _ in options)}.")
