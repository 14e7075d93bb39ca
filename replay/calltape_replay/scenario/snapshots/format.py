"""The types of a scenario's `snapshot`: each reply as plain data, and beside it the places that may vary, and why."""

from typing import Any, Literal

from calltape_proxy.config.schema import Section
from calltape_proxy.model.errors import Outcome
from calltape_proxy.model.jsontext import Json
from calltape_proxy.values import pointer

PARTS = ("outcome", "status", "structured", "data", "text", "error", "blocks", "headers", "changes")
STATE = "state:"  # before a source's name, where replies and state are kept under one set of names
UNDONE = " (undone)"  # after a source's name, for the changes that a later step of the run takes back


def location_of(path: pointer.Path) -> str:
    """Return a path as a key of `varies`. A file's keys lose their trailing spaces, so those are closed with `~`."""
    location = pointer.join(path)
    return location if location == location.rstrip() else f"{location}~"


def pointer_of(location: str) -> str:
    """Return the pointer that a key of `varies` spells."""
    return location.removesuffix("~")


class Variation(Section, frozen=True, omit_defaults=True):
    """How one place in a reply may differ from the stored value."""

    like: Any = None  # a template for a string or a number, such as 'Order {{id}} at {{now}}'
    also: list[Any] = []  # other values that are accepted
    first_run: bool = False  # `also` is what the recording had, and no later run
    any: bool = False  # any value, of any type
    optional: bool = False  # the field or row may be absent
    order: Literal["any"] | None = None  # of a list
    length: Any = None  # of a list that grows: a template, such as '{{rows+1}}'
    left_over: list[int] = []  # of a list that grows: the stored rows that earlier runs left, which need not be there
    page: int | None = None  # of a list that grows: once it has this many rows, the last ones fall off
    distinct: bool = False  # of a list that grows: no two rows are the same
    repeats: Literal["here", "anywhere"] | None = None  # of a row that is left over: there may be any number like it
    grows: bool = False  # of a list in a draft: other rows are only noted
    guess: bool = False  # proposed from one sample, and not measured
    why: str = ""


class Value(Section, frozen=True, omit_defaults=True):
    """A value that differs between runs, and is the same wherever a template names it within one run."""

    sample: Any = None
    form: str = "text"
    given: str | None = None  # the run supplies it: fresh:NAME, input:NAME, run:folder and the like
    at_least: float | None = None
    step: float | None = None  # it differs from the sample by a multiple of this
    why: str = ""


class Reply(Section, frozen=True, omit_defaults=True):
    """One step's reply, or one state source's changes. The keys of `varies` are pointers, such as /data/*/id."""

    outcome: Outcome = "ok"
    status: int | None = None
    headers: Any = None
    structured: bool | None = None  # an MCP result has `structuredContent`
    data: Any = None
    text: Any = None  # its lines
    error: Any = None  # a JSON-RPC error
    blocks: Any = None  # content other than text
    changes: Any = None  # of a state source
    writes: bool = False  # the call is not a read, so its text may be a confirmation
    varies: dict[str, Variation] = {}

    @property
    def view(self) -> dict[str, Json]:
        """The parts that the reply has, as one value."""
        return {part: getattr(self, part) for part in PARTS if getattr(self, part) is not None}


class Snapshot(Section, frozen=True, omit_defaults=True):
    """All that a run is compared with."""

    runs: int = 0  # how many runs calibrated it; 0 in a draft
    taken: str = ""  # when the run that gave the samples began, in ISO 8601
    seconds: float = 0  # how long that run took
    zone: int = 0  # of the machine that made that run, in seconds east of UTC
    key: str | None = None  # identifies the key under which the placeholders were made
    values: dict[str, Value] = {}
    replies: dict[str, Reply] = {}  # by step id
    state: dict[str, Reply] = {}  # by source

    @property
    def entries(self) -> dict[str, Reply]:
        """The replies by step id, and then the changes of state, each under STATE and its source's name."""
        return self.replies | {STATE + name: changes for name, changes in self.state.items()}
