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


class Unusable(Exception):
    """The element cannot be found or used. The text says what to do instead."""


async def find(frames: Callable[[], Sequence[Frame]], name: str, verb: Verb, seconds: float) -> Locator:
    """Only a whole name matches. If a part did, an agent could spell out a masked value by trial and error."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        for candidates in zip(*(_candidates(frame, name, verb) for frame in frames()), strict=True):
            found: list[Locator] = [one for locator in candidates for one in await locator.filter(visible=True).all()]
            if len(found) > 1:
                raise Unusable(f"{len(found)} elements are named '{name}'.")
            if found:
                return found[0]
        if asyncio.get_running_loop().time() >= deadline:
            raise Unusable(f"There is nothing named '{name}' to {verb}.")
        await asyncio.sleep(0.2)


def _candidates(frame: Frame, name: str, verb: Verb) -> Iterator[Locator]:
    # Spelled in escapes, which mean the same to Python, JavaScript and Playwright's selectors.
    words = (
        "".join(f"\\u{ord(letter):04x}" if letter <= "\uffff" else letter for letter in word) for word in name.split()
    )
    pattern = re.compile(r"^\s*" + r"\s+".join(words) + r"[\s:*]*$", re.I)
    first, *others = (frame.get_by_role(role, name=pattern) for role in _ROLES[verb])
    for other in others:
        first = first.or_(other)
    yield first
    yield frame.get_by_label(pattern)
    yield frame.get_by_text(pattern) if verb == "click" else frame.get_by_placeholder(pattern)


async def click(element: Locator, seconds: float) -> None:
    """The click itself has no time limit, since the navigation that it starts may be held."""
    try:
        await element.click(trial=True, timeout=seconds * 1000)
    except BrowserTimeout:
        raise Unusable("The element is disabled, or something covers it.") from None
    await element.click(timeout=0)


async def fill(element: Locator, text: str, seconds: float) -> None:
    """A text that the field would cut is not typed, since half of a private value could not be masked."""
    most = await element.get_attribute("maxlength", timeout=seconds * 1000) or ""
    if most.isdecimal() and len(text.encode("utf-16-le", "surrogatepass")) > 2 * int(most):
        raise Unusable(f"The field takes at most {most} characters.")
    try:
        await element.fill(text, timeout=seconds * 1000)
    except BrowserTimeout:
        raise Unusable("The field is disabled or read-only.") from None


async def select(element: Locator, choice: str, seconds: float) -> None:
    options = await element.evaluate(_OPTIONS, timeout=seconds * 1000)
    if not options:
        raise Unusable("That is not a list of options. Click it, and then click the option.")
    wanted = choice.strip().casefold()
    for side in (0, 1):
        for index, option in enumerate(options):
            if option[side].strip().casefold() == wanted:
                await element.select_option(index=index, timeout=seconds * 1000)
                return
    raise Unusable(f"There is no such option. The options are: {', '.join(label for label, _ in options)}.")
