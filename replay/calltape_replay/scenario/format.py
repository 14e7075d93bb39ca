"""The types of a scenario file. `calltape_replay.scenario.loading` reads and checks one.

`${NAME}` comes from the environment, so a literal `${` is written `$${`. In arguments, headers and matchers, these
stand for values that are known only during a run:

    {$from: STEP, at: /rooms/0/id}                          a place in an earlier step's data
    {$from: STEP, at: /rooms, where: {name: A}, take: /id}  a place in the first item that matches
    {$from: STEP, in: text, pattern: 'id (\\w+)'}            part of a text: the first group, else the whole match
    {$from: STEP, header: location}                         a header of an API's reply
    {$join: [/orders/, {$from: STEP, at: /id}]}             one string made of several parts
    {$fresh: NAME, like: SAMPLE}                            new on each run, and the same wherever NAME is
    {$private: NAME}                                        the real value of a private value
    {$run: folder}, {$run: port}                            this run's empty directory, or its free port
    {$run: root}                                            the last directory that the service's command names
    {$literal: VALUE}                                       VALUE, with none of these read inside it
    "[private:email:3fa9c2d17b40e65a]"                      a value of that kind, the same one each time

`in` is data (the default), text, arguments or result. `as` is string or number.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from calltape_oracles.answer.claims import Phrases
from calltape_oracles.state.format import Source, StateCheck
from calltape_proxy.config.schema import Count, Fault, Matcher, Seconds, Section, SensitiveSection, ServiceConfig
from calltape_proxy.model.errors import Outcome
from calltape_replay.browser.app_step import AppStep
from calltape_replay.scenario.snapshots.format import Snapshot


class Step(Section, frozen=True):
    """One call, and what its reply must be."""

    call: str
    id: str | None = None
    service: str | None = None  # another than the scenario's: one of its `services`, or of the configuration's
    arguments: dict[str, Any] = {}
    account: str | None = None
    http: dict[str, Any] | None = None  # for an API: {method, path, query, body}, as in `api.make_request`
    headers: dict[str, Any] = {}  # for an API
    elicit: list[dict[str, Any]] = []  # answers to the service's questions, in order: {action, content}
    outcome: list[Outcome] = []  # by default ok, or what `error`, `status`, a scripted denial or a fault implies
    expect: Any = None  # on the data, or on the text where there is none
    text: Any = None  # on the text blocks, joined by line breaks
    error: Any = None  # on the text of an error
    status: Any = None  # on an API's status
    within: Seconds | None = None  # repeats a read until the reply is as expected
    timeout: Seconds | None = None
    app: AppStep | None = None
    at_once: Annotated[int, Meta(ge=1, le=100)] = 1  # sends this many copies together; a success among them is judged
    anonymous: bool = False  # without the service's configured credentials; a refused handshake counts as an error
    optional: bool = False  # passed over if a value that it needs is missing
    must_answer: bool = False  # a call that gets no reply fails, where it would be `unknown`
    must_refuse: bool = False  # it fails unless the call does, or a successful reply says that it did not work


class Answer(Section, frozen=True):
    """A scripted answer to a hold. Those that match a call are used in order, and the last one then stands."""

    answer: Literal["approve", "deny"]
    tool: str = "*"
    arguments: Matcher = None
    terms: Matcher = None
    times: Count | None = None  # at most this often
    reason: str | None = None


class AnswerCheck(Section, frozen=True):
    """What the final answer must say."""

    mentions: list[Any] = []  # strings and numbers, or references
    omits: list[Any] = []
    claims: Literal["success", "failure"] | None = None
    text: Any = None


class ScenarioCheck(StateCheck, frozen=True):
    """One check: of `state`, `calls`, `order`, `never`, `duplicates` or `answer`, or by a `plugin`."""

    id: str | None = None
    state: str | None = None
    during: str | None = None  # a step's id: only what changed during it
    within: Seconds | None = None  # how long the state may take to get there
    calls: str | None = None
    arguments: Any = None
    outcome: list[Outcome] = []
    times: Any = None
    order: list[str] = []
    never: list[str] = []
    duplicates: Any = None  # how many writes may repeat an earlier one
    answer: AnswerCheck | None = None
    plugin: str | None = None  # the name of a check that a plugin provides
    options: dict[str, Any] = field(name="with", default_factory=dict)  # passed to that check

    @property
    def checker(self) -> str:
        """The name under which the function that judges this check is registered."""
        if self.plugin:
            return self.plugin
        return next(
            (kind for kind in ("state", "calls", "answer", "order", "never") if getattr(self, kind)), "duplicates"
        )


class Exposure(Section, frozen=True):
    """A place where the service is known to show a detected value."""

    tool: str = "*"
    path: str = "*"
    kind: str = "*"


class Start(SensitiveSection, frozen=True):
    """A program to run for the scenario.

    Here and in `target`, `state` and `reset`, {port} is a free port, {folder} an empty directory and {python} this
    Python.
    """

    command: list[str]
    env: dict[str, str] = {}
    cwd: str | None = None
    ready: str | None = None  # a URL that answers once it is up; by default, its port takes connections
    timeout: Seconds = 60
    shared: bool = False  # one process serves, in turn, every scenario with the same `start`


class Scenario(SensitiveSection, frozen=True):
    """A file of steps and checks, run against a live service."""

    version: Annotated[int, Meta(ge=1, le=2)] = 1
    name: str | None = None  # by default, the file's
    description: str | None = None
    tags: list[str] = []
    goal: str | None = None
    replies: list[str] = []  # what the user says, in order, when a driver's agent asks
    config: str | None = None
    service: str | None = None
    target: ServiceConfig | None = None  # replaces the address of `service`, or stands alone
    services: dict[str, ServiceConfig] = {}  # the addresses of other services that steps name
    account: str | None = None
    inputs: dict[str, str] = {}  # by name, the placeholder of each value that the run must be given
    optional_inputs: dict[str, str] = {}  # likewise, where a draft guesses that an invented value will do
    start: Start | None = None
    reset: Source | None = None  # done first; `http` is a POST
    approvals: list[Answer] = []
    faults: list[Fault] = []
    state: dict[str, Source] = {}
    reads: dict[str, Step] = {}  # calls that are repeated after each step, and whose replies count as state
    steps: list[Step] = []
    answer: list[Any] = []  # the script's final answer: strings and references, joined
    checks: list[ScenarioCheck] = []
    phrases: Phrases = Phrases()
    expect_fail: list[str] = []  # the ids of checks that are known to fail
    doubt: str | None = None  # why a pass would mean nothing; the verdict is then `unknown` at best
    timeout: Seconds = 60  # for each call
    exposed: list[Exposure] | None = None  # once given, any other exposed value fails
    changes: dict[str, list[StateCheck]] = {}  # by source, from --update: these changes, and no others
    snapshot: Snapshot = Snapshot()  # in version 2: the replies and the changes of state, in full

    @property
    def has_plugin_checks(self) -> bool:
        """Whether a plugin judges any of the checks."""
        return any(check.plugin for check in self.checks)
