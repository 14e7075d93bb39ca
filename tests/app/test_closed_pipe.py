"""A reader that leaves early, as `head` does, must not turn a failure into a pass."""

import os
import sys

import pytest

from calltape.cli import output
from calltape.cli.main import execute
from calltape_proxy.model.checks import EXIT_STATUS
from tests.app.helpers import use_environment


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as raw, open(raw.fileno(), "w", closefd=False) as pipe:
        yield pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), writer)  # so that what is left can be flushed


def test_a_command_still_exits_with_its_verdict(closed_pipe, monkeypatch, tmp_path):
    use_environment(monkeypatch, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed_pipe)
        assert execute(["audit", "--json"]) == EXIT_STATUS["unknown"]


def test_a_stream_ends(closed_pipe, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        patch.setattr(sys, "stdout", closed_pipe)
        output.stream_json({})
