"""Resolves a scenario's configuration and target, before anything runs."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec.structs import replace

from calltape_oracles.state.format import Source
from calltape_proxy.config.loading import load_config
from calltape_proxy.config.scalars import fold, suggestion
from calltape_proxy.config.schema import Config, Rule, ServiceConfig, When
from calltape_proxy.model import jsontext
from calltape_proxy.model.errors import SetupError
from calltape_proxy.protocols.urls import is_loopback, origin
from calltape_proxy.transport.target import Target, default_name
from calltape_replay.scenario.format import Scenario, Start
from calltape_replay.scenario.inputs import GivenInputs
from calltape_replay.scenario.loading import ScenarioFile

T = TypeVar("T")
# Takes the configuration and the name of the scenario's service, and returns a target to use instead, if there is one.
TargetOverride = Callable[[Config, str | None], Target | None]
REMOTE = "The service is beyond loopback, so a run may only read from it unless it is given --allow-remote."
READ_ONLY_RULE = "rules[0]"  # how a call's record names the rule that `read_only_config` adds


@dataclass(frozen=True, repr=False)
class Plan:
    """A scenario, with the configuration, the target and the account that it will run with."""

    file: ScenarioFile
    config: Config
    target: Target  # with {port} and the like still in it
    account: str | None
    start: Start | None
    others: Mapping[str, Target] = field(default_factory=dict)  # the other services that steps name
    inputs: Mapping[str, str] = field(default_factory=dict)

    @property
    def lock_key(self) -> str | None:
        """The same for scenarios that may see each other's changes. None where each run has a service of its own."""
        if self.start:
            return jsontext.dump_text([str(self.file.directory), self.start]) if self.start.shared else None
        if b"{folder}" in jsontext.dump(self.target.settings):
            return None
        if self.target.url:
            return str(origin(self.target.url))
        return str(self.target.settings.command)

    @property
    def starts_afresh(self) -> bool:
        """Whether each run begins with the same state, since the service is reset or is the run's own."""
        return self.file.scenario.reset is not None or self.lock_key is None

    @property
    def needs_isolation(self) -> bool:
        """Whether the scenario depends on its service's state, so that no other may use the service meanwhile."""
        scenario = self.file.scenario
        # A snapshot has whole lists in it, which another scenario's writes would change.
        return bool(self.start or scenario.state or scenario.reset or scenario.version > 1)


@dataclass
class Planner:
    """Makes plans. `config` replaces every scenario's configuration; `default_config` serves those that name none."""

    config: Path | None = None
    default_config: Path | None = None
    aim: TargetOverride | None = None
    account: str | None = None
    inputs: GivenInputs | None = None  # None where an agent makes the calls, and so no step needs an input
    _configs: dict[Path, Config] = field(default_factory=dict)

    def plan(self, file: ScenarioFile) -> Plan:
        """Return the plan for a scenario. Raises SetupError if it has no usable configuration, target or account."""
        scenario = file.scenario
        account = self.account or scenario.account
        try:
            config = self._config_for(file)
            own = _own_target(file, config)
            target = self._target(scenario, config, own)
            others = _other_targets(file, config, {target.name, scenario.service})
            _check_targets(scenario, target, others, account)
        except SetupError as error:
            raise SetupError(f"{file.path}: {error}") from None
        start = scenario.start
        if own and own.address != target.address and "{port}" in str(own.address):
            start = None  # a service that is given in place of the one that the scenario starts is already running
        elif own and own.url and target.url:
            file = _with_sources_moved(file, own.url, target.url)
        config = replace(config, faults=[*scenario.faults, *config.faults])
        values = {}
        if self.inputs:
            values = self.inputs.for_scenario(file.path, scenario, target.as_account(account).settings.headers)
        return Plan(file, config, target, account, start, others, values)

    def _config_for(self, file: ScenarioFile) -> Config:
        path = self.config
        if path is None and file.scenario.config:
            path = file.directory / os.path.expanduser(file.scenario.config)
        path = path or self.default_config
        if path is None:
            return Config()
        path = Path(os.path.abspath(path))
        if path not in self._configs:
            self._configs[path] = load_config(path)
        return self._configs[path]

    def _target(self, scenario: Scenario, config: Config, own: Target | None) -> Target:
        if own:
            with_own = replace(config, services={**config.services, own.name: own.settings})
            given = self.aim(with_own, own.name) if self.aim else None
            return _with_description_of(given or own, own.settings)
        given = self.aim(config, scenario.service) if self.aim else None
        if given:
            return given
        if scenario.service:
            Target.configured(config, scenario.service)  # raises, and says which services there are
        raise SetupError("It names no service. Give it `service` or `target`, or give the command a TARGET.")


def with_variables(section: T, variables: Mapping[str, str]) -> T:
    """Return a part of a scenario with {port} and the like replaced in every string."""
    before = text = jsontext.dump_text(section)
    for name, value in variables.items():
        text = text.replace(f"{{{name}}}", jsontext.dump_text(value)[1:-1])
    if text == before:
        return section
    return msgspec.json.decode(text, type=type(section))


def root_variable(target: Target) -> dict[str, str]:
    """Return the variable `root`, which is the last directory that the service's command names, if it names any."""
    values = [argument.rpartition("=")[2] for argument in target.settings.command[1:]]
    for value in reversed(values):
        path = os.path.join(target.settings.cwd or "", value)
        if value and os.path.isdir(path):
            return {"root": os.path.abspath(path)}
    return {}


def is_remote(url: str | None) -> bool:
    """Return whether a URL leads beyond this machine's loopback interface."""
    if not url:
        return False
    parts = urlsplit(url)
    return parts.scheme != "file" and not is_loopback(parts.hostname)


def read_only_config(config: Config) -> Config:
    """Return the configuration with a first rule, READ_ONLY_RULE, that denies every call but a read."""
    # With `when`, the rule leaves hidden tools hidden.
    rule = Rule(action="deny", tool_class=["write", "sensitive"], when=When(), reason=REMOTE)
    return replace(config, rules=[rule, *config.rules], report_only=False)


def target_at(given: ServiceConfig, directory: Path, config: Config, name: str | None) -> Target:
    """Return a target at the given address that stands for the service `name`, and so has its rules and accounts.

    Relative paths in `given` start from `directory`.
    """
    address = given.url or given.api or given.page or given.command
    if not name:
        at_same_address = (key for key, entry in config.services.items() if Target(key, entry).address == address)
        without_variables = replace(given, command=[word for word in given.command if "{" not in word])
        name = next(at_same_address, None) or default_name(without_variables)
    configured = config.services.get(name, ServiceConfig())
    # A configured service's own credentials go only to the address that they were configured for.
    if Target(name, configured).address == address:
        given = replace(given, headers=configured.headers | given.headers, env=configured.env | given.env)
    paths = {"ca": given.ca, "openapi": given.openapi, "pin": given.pin, "cwd": given.cwd or "."}
    absolute = {key: str(directory / path) for key, path in paths.items() if path and not path.startswith("{")}
    return Target(name, replace(given, accounts=configured.accounts | given.accounts, **absolute))


def _other_targets(file: ScenarioFile, config: Config, own_names: set[str | None]) -> dict[str, Target]:
    """Return the services that steps name, apart from the scenario's own."""
    scenario = file.scenario
    others = {}
    for name in dict.fromkeys(step.service for step in scenario.steps):
        if not name or name in own_names:
            continue
        if name in scenario.services:
            others[name] = target_at(scenario.services[name], file.directory, config, name)
        elif name in config.services:
            others[name] = Target(name, config.services[name])
        else:
            advice = suggestion(name, [*scenario.services, *config.services]) or "Give its address under `services`."
            raise SetupError(f"A step names the service '{name}', which is not known. {advice}")
    return others


def _check_targets(scenario: Scenario, target: Target, others: Mapping[str, Target], account: str | None) -> None:
    for name in {account, *(source.account for source in scenario.state.values())}:
        target.as_account(name)  # raises if there is no such account
    for step in scenario.steps:
        called = others.get(step.service or "", target)
        if called.protocol != "api" and (step.headers or step.http):
            raise SetupError("A step's `headers` and `http` are for an API, and this service is not one.")
        if step.account:
            called.as_account(step.account)


def _with_description_of(target: Target, own: ServiceConfig) -> Target:
    """The steps use the names that the scenario's own service gives its calls, wherever that now runs."""
    settings = target.settings
    if settings.api and not settings.openapi:
        settings = replace(settings, openapi=own.openapi)
    if settings.page and own.website:
        settings = replace(settings, website=True)
    return Target(target.name, settings)


def _with_sources_moved(file: ScenarioFile, own_url: str, given_url: str) -> ScenarioFile:
    """A state or a reset at the service's own origin moves with it, or one build would be judged by another's state."""
    old, new = urlsplit(own_url), urlsplit(given_url)
    if _origin_parts(old) == _origin_parts(new) or new.scheme == "file":
        return file

    def moved(source: Source) -> Source:
        url = urlsplit(source.http or "")
        # What may be a credential stays with its origin, unless it stays on this machine.
        may_hold_credential = bool(source.headers or url.query)
        if _origin_parts(url) != _origin_parts(old) or (may_hold_credential and is_remote(given_url)):
            return source
        return replace(source, http=url._replace(scheme=new.scheme, netloc=new.netloc).geturl())

    scenario = file.scenario
    state = {name: moved(source) for name, source in scenario.state.items()}
    reset = moved(scenario.reset) if scenario.reset else None
    return dataclasses.replace(file, scenario=replace(scenario, state=state, reset=reset))


def _origin_parts(url: SplitResult) -> tuple[str, str]:
    return url.scheme, url.netloc


def _own_target(file: ScenarioFile, config: Config) -> Target | None:
    """Return the target that the scenario and its configuration name by themselves, if any."""
    scenario = file.scenario
    name = scenario.service or ""
    if not name and len(config.services) == 1:
        name = next(iter(config.services))
    if name not in config.services:
        # With a TARGET, such a typo would go unnoticed, and the service's rules would not apply.
        for known in config.services:
            if known and fold(known) == fold(name):
                raise SetupError(f"The configuration has no service '{name}'. Did you mean '{known}'?")
    if scenario.target:
        return target_at(scenario.target, file.directory, config, scenario.service)
    if name in config.services:
        return Target(name, config.services[name])
    return None
