"""Numbers, times and verdicts in the words that pages use."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup

from calltape_proxy.model.records import timestamp
from calltape_proxy.runtime.formatting import counted

_YEAR_SHOWN_AFTER = 300 * 86400  # seconds
_TONES = {
    "good": ("ok", "pass", "approve", "masked", "added"),
    "bad": ("error", "denied", "deny", "fail", "exposed", "duplicate", "removed"),
    "warn": ("held", "expired", "uncertain", "unknown", "fault", "warning", "changed"),
    "info": ("blocked", "open", "measured"),
}


def seconds(at: float | str) -> float:
    """Return a time from a record, or an ISO time from JSON, as seconds since the epoch."""
    return datetime.fromisoformat(at).timestamp() if isinstance(at, str) else at


def moment(at: float | str | None, style: str = "near") -> Markup:
    """Return a `<time>` element in the local zone.

    The style `near` leaves out today's date, `clock` leaves out any date, and `full` leaves out nothing.
    """
    if not at:
        return Markup()
    at = seconds(at)
    local = datetime.fromtimestamp(at).astimezone()
    full = f"{local.day} {local:%b %Y, %H:%M:%S %Z}"
    if style == "full":
        text = full
    elif style == "clock" or local.date() == datetime.now().date():
        text = f"{local:%H:%M:%S}"
    elif time.time() - at < _YEAR_SHOWN_AFTER:
        text = f"{local.day} {local:%b %H:%M}"
    else:
        text = f"{local:%Y-%m-%d}"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(timestamp(at), full, text)


def span(length: float) -> str:
    """Return a number of seconds, rounded, in the largest unit that it holds twice."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if length >= 2 * size:
            return f"{length / size:.0f} {unit}"
    return f"{max(length, 0):.0f} s"


def duration(ms: object) -> str:
    """Return milliseconds in the unit that suits them, or "" for anything that is not a number."""
    if not isinstance(ms, int | float):
        return ""
    if 0 < ms < 9.95:
        return f"{ms:.1f} ms"
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 120_000:
        return f"{ms / 1000:.1f} s"
    return span(ms / 1000)


def number(value: object) -> str:
    """Return a number with thousands separators, or "" for anything else."""
    return f"{value:,}" if isinstance(value, int | float) else ""


def percent(fraction: float) -> str:
    """Return a fraction as a whole percentage. It is never rounded to 0% or 100%, which would read as none or all."""
    if 0 < fraction < 1:
        fraction = min(max(fraction, 0.01), 0.99)
    return f"{fraction:.0%}"


def tone(word: object) -> str:
    """Return the CSS class that colours an outcome, a verdict or a status."""
    return next((name for name, words in _TONES.items() if word in words), "plain")


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (seconds, moment, span, duration, number, counted, percent, tone)
}
