"""A session as a scenario or an export, and a saved report as one file."""

import asyncio
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from calltape.api.exporting import Exporters
from calltape.api.settings import SettingsSource
from calltape.console.pages import check_size, session_of, source_of, string_param, tape_of
from calltape.console.runs import saved_report
from calltape.reports.html import render
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Recording
from calltape_proxy.tape import reader
from calltape_proxy.tape.reredact import Leftover

_SUFFIXES = {"scenario": "yaml", "jsonl": "jsonl", "har": "har", "html": "html"}


async def session(request: Request) -> Response:
    """Download a session as a scenario or an export."""
    record = await session_of(request)
    format_name = string_param(request, "format") or ""
    if format_name not in _SUFFIXES:
        raise HTTPException(404, f"A session can be downloaded as {', '.join(_SUFFIXES)}.")
    check_size(record, "scenario" if format_name == "scenario" else "export")
    recording = await reader.load(await tape_of(request), record.id)
    try:
        content = await asyncio.to_thread(_content, recording, source_of(request).settings, format_name)
    except Leftover as error:
        raise HTTPException(409, f"{error} after redaction, so there is no download.") from None
    except SetupError as error:
        raise HTTPException(409, str(error)) from None
    return _attachment(content, record.label or record.id, _SUFFIXES[format_name])


async def report(request: Request) -> Response:
    """Download a saved report as one HTML file."""
    saved = await saved_report(request)
    content = await asyncio.to_thread(render, saved.kind, saved.body)
    return _attachment(content, f"{saved.kind}-{saved.id}", "html")


def _content(recording: Recording, settings: SettingsSource, format_name: str) -> str:
    if format_name == "scenario":
        from calltape.api.drafting import portable_scenario

        return portable_scenario(settings, recording)
    return Exporters(settings.load()).render(recording, format_name)


def _attachment(content: str, name: str, suffix: str) -> Response:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80] or "session"
    headers = {"content-disposition": f'attachment; filename="{name}.{suffix}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")
