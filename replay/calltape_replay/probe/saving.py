"""Writes the scenario that reproduces a finding, so that it runs from another directory as the journey did."""

import os
import re
import textwrap
from functools import partial
from pathlib import Path

import msgspec

from calltape_oracles.inference.generalize import escaped
from calltape_proxy.config.document import read_document
from calltape_proxy.config.saving import save
from calltape_proxy.config.variables import expand
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.jsontext import Json
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.runtime.invisible import printable
from calltape_proxy.values import walk
from calltape_replay.probe.report import ProbeFinding
from calltape_replay.scenario.editing import block
from calltape_replay.scenario.format import Scenario
from calltape_replay.scenario.inputs import inputs_path
from calltape_replay.scenario.plan import Plan

_ADDRESSES = ("command", "url", "api", "page")


def as_yaml(value: dict[str, Json], spread: int = 1) -> str:
    """Return an object as the text of a YAML file."""
    return "".join(f"{key}:{block(item, 2, len(key), spread=spread)}\n" for key, item in value.items())


class Saver:
    """Saves reproductions of one plan in a directory. `config` is the configuration that the plan was made with."""

    def __init__(self, plan: Plan, directory: Path, config: Path | None) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot make the directory {directory}: {error.strerror}. Give -o another.") from None
        self._plan = plan
        self._directory = directory
        self._config = config
        self._taken: set[Path] = {plan.file.path.resolve()}
        texts = (text for _, text in walk.strings(read_document(plan.file.path).value) if "${" in text)
        self._as_written = {expand(text, []): text for text in texts}

    def save(self, finding: ProbeFinding, scenario: Scenario, redactor: Redactor) -> Path:
        """Write the file, and return its path. Raises SetupError."""
        path = self._new_path(f"{finding.probe}-{finding.step}")
        data = msgspec.to_builtins(scenario) | {"name": path.stem, "description": finding.detail}
        for key, first in (("steps", ("id",)), ("checks", ("id", "state", "during"))):
            data[key] = [{name: item[name] for name in first} | item for item in data.get(key, [])]
        data = self._relocated(self._as_planned(data, redactor))
        data = walk.map_strings(data, partial(self._spelled, redactor))
        order = [key for key in Scenario.__struct_encode_fields__ if data.get(key)]
        comment = f"{finding.severity.capitalize()} from `calltape probe`. It fails until the service is fixed."
        if finding.guard:
            comment += "\nThis configuration would contain it:\n" + textwrap.indent(finding.guard, "  ")
        lines = [f"# {printable(line)}\n" for line in comment.splitlines()]
        save(path, "".join([*lines, as_yaml({key: data[key] for key in order})]).encode())
        self._link_inputs(path)
        return path

    def _spelled(self, redactor: Redactor, text: str) -> Json:
        """What came from the environment goes back to its variable, also where it is only a part of a text."""
        if text in self._as_written:
            return self._as_written[text]
        spelled = escaped(text)
        for value, written in self._as_written.items():
            if len(value) > 3 and redactor.text(value) != value:
                spelled = spelled.replace(value, written)
        return spelled

    def _new_path(self, name: str) -> Path:
        stem = re.sub(r"[^\w-]+", "-", name).strip("-")[:100]
        path, number = self._directory / f"{stem}.yaml", 1
        while path.resolve() in self._taken:
            number += 1
            path = self._directory / f"{stem}-{number}.yaml"
        self._taken.add(path.resolve())
        return path

    def _as_planned(self, data: dict[str, Json], redactor: Redactor) -> dict[str, Json]:
        """Put in the command's TARGET, account and configuration. An address with a secret stays out."""
        plan = self._plan
        if self._config:
            data["config"] = str(self._config.absolute())
        if plan.account:
            data["account"] = plan.account
        if plan.start is None:
            data.pop("start", None)
        settings = msgspec.to_builtins(plan.target.settings)
        address = {key: settings[key] for key in _ADDRESSES if key in settings}
        configured = plan.config.services.get(plan.target.name)
        if configured:
            data["service"] = plan.target.name
        written = data.get("target") or msgspec.to_builtins(configured) or {}
        if any(written.get(key) != value for key, value in address.items()):
            data.pop("target", None)
            if all(redactor.text(text) == text for _, text in walk.strings(address)):
                kept = {key: settings[key] for key in ("openapi", "ca", "transport", "website") if key in settings}
                place = {"cwd": settings.get("cwd") or os.getcwd()} if "command" in address else {}
                accounts = {"accounts": written["accounts"]} if not configured and "accounts" in written else {}
                data |= {"service": plan.target.name, "target": address | kept | place | accounts}
        return data

    def _relocated(self, data: dict[str, Json]) -> dict[str, Json]:
        sources = [*data.get("state", {}).values(), data.get("reset")]
        services = [data.get("target"), *data.get("services", {}).values(), data.get("start")]
        for section in filter(None, (data, *sources, *services)):
            if "command" in section:
                section.setdefault("cwd", ".")
            for key in ("config", "cwd", "ca", "openapi", "pin", "database", "files"):
                if key in section:
                    section[key] = self._moved(section[key])
            if "python" in section:
                module, _, function = section["python"].rpartition(":")
                file = module if module.endswith(".py") else module.replace(".", "/") + ".py"
                if (self._plan.file.directory / file).exists():
                    section["python"] = f"{self._moved(file)}:{function}"
        return data

    def _moved(self, path: str) -> str:
        if "://" in path or path.startswith(("{", "~")) or os.path.isabs(path):
            return path
        return os.path.relpath((self._plan.file.directory / path).resolve(), self._directory.resolve())

    def _link_inputs(self, path: Path) -> None:
        """The journey's inputs are linked, so that no second copy of them is made."""
        inputs, link = inputs_path(self._plan.file.path), inputs_path(path)
        if inputs.exists() and not os.path.lexists(link):
            link.symlink_to(os.path.relpath(inputs.resolve(), self._directory.resolve()))
