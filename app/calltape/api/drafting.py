"""Drafts scenarios from recordings: one file, or a directory with a file for each distinct journey."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from calltape.api.arguments import StrPath
from calltape.api.destinations import check_destination
from calltape.api.recordings import SessionRef, load_task, recording_key, reference_name
from calltape.api.results import CommandResult
from calltape.api.settings import Settings, SettingsSource
from calltape.directories import user_config_path
from calltape_proxy.config.saving import save
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError
from calltape_proxy.model.records import Recording
from calltape_proxy.model.tasks import Task
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.tape import kept_inputs
from calltape_replay.scenario.inputs import SUFFIX, inputs_path, is_inputs_file, read_inputs
from calltape_replay.scenario.loading import SUFFIXES
from calltape_replay.scenario.writing import Draft, DraftOptions, Journey, inputs_text, scenario_text

_MAX_NAME_LENGTH = 60


class ScenarioDraft(CommandResult):
    """What was drafted. `text` and `file` are those of the first scenario, and `files` lists all that were written.

    `inputs` names the values that a run must be given, `input_files` hold those that the recording kept, and
    `guesses` counts the checks that calibration has yet to measure.
    """

    text: str
    file: str | None
    warnings: list[str]
    files: list[str] = []
    inputs: list[str] = []
    input_files: list[str] = []
    guesses: int = 0


async def write_scenario(
    source: SettingsSource,
    sessions: Sequence[SessionRef],
    output: StrPath | None,
    *,
    state: Sequence[str] = (),
    start: str | None = None,
    reset: str | None = None,
) -> ScenarioDraft:
    """Draft one scenario of all the sessions, or in a directory one of each distinct journey. Nothing is called."""
    if not sessions:
        raise SetupError("Name at least one session.")
    settings = source.load(secrets=False)
    config_path = settings.config_path
    if config_path == user_config_path():
        config_path = None  # it applies by itself, and its path means nothing on another machine
    options = DraftOptions(Path.cwd(), settings.config, config_path, state, start, reset)
    _check_state(settings, state)
    tasks = [await load_task(source, session) for session in sessions]
    result = ScenarioDraft(text="", file=None, warnings=[])
    if output is not None and _is_directory(output, len(sessions)):
        options = replace(options, directory=Path(output).absolute())
        _write_directory(Path(output), [await _journey(source, [task]) for task in tasks], options, result)
        return result

    path = None if output is None else Path(output)
    if path:
        check_destination(path, settings)
        _check_not_an_input(path, [*map(reference_name, sessions), *state])
        options = replace(options, directory=path.absolute().parent)
    _write(Draft(await _journey(source, tasks), options), path, result)
    return result


def portable_scenario(source: SettingsSource, recording: Recording) -> str:
    """Return a scenario that names no configuration file, for when its directory is not known."""
    return scenario_text(recording, DraftOptions(config=source.load(secrets=False).config))


async def _journey(source: SettingsSource, tasks: list[Task]) -> Journey:
    by_id = {recording.session.id: recording for task in tasks for recording in task.service_recordings}
    if not by_id:
        raise SetupError(f"{tasks[0].id} has no session with a service. See `calltape sessions` for others.")
    recordings = list(by_id.values())
    journey = Journey(recordings, [prompt for task in tasks for prompt in task.prompts()], tasks[0].record.label)
    key = await recording_key(source, recordings[0])
    if key is None:
        return journey
    kept: dict[str, str] = {}
    for session in by_id:
        kept |= kept_inputs.read(source.tape_location(), key, session)
    return replace(journey, kept=kept, placeholder_of=partial(Redactor(key, Config()).scanner.placeholder, "secret"))


def _write_directory(directory: Path, journeys: list[Journey], options: DraftOptions, result: ScenarioDraft) -> None:
    """A file's name ends in its journey's fingerprint, so one that is already there is never written over."""
    drafts = []
    for journey in journeys:
        has_calls = any(recording.calls for recording in journey.recordings)
        if has_calls or len(journeys) == 1:
            drafts.append((journey.recordings[0].session.id, Draft(journey, options)))
        else:
            result.warnings.append(f"Session {journey.recordings[0].session.id} holds no calls, and is left out.")
    if not drafts:
        raise SetupError("None of these sessions holds a call. See `calltape sessions` for others.")
    for session, draft in drafts:
        ending = f"-{draft.fingerprint}.yaml"
        if existing := next(directory.glob(f"*{ending}"), None):
            result.warnings.append(f"Session {session} is the same journey as {existing}, so it gets no file.")
        else:
            stem = re.sub(r"[^\w-]+", "-", draft.title)[:_MAX_NAME_LENGTH].strip("-") or "journey"
            _write(draft, directory / (stem + ending), result)


def _write(draft: Draft, path: Path | None, result: ScenarioDraft) -> None:
    text = draft.text(path.stem if path else draft.title)
    result.text = result.text or text
    result.warnings += [note for note in draft.notes if note not in result.warnings]
    result.inputs += [name for name in draft.required_inputs if name not in result.inputs]
    result.guesses += draft.guesses
    has_place_for_inputs = path is not None and (path.is_file() or not path.exists())  # and is not a pipe
    if draft.kept_inputs and not has_place_for_inputs:
        result.warnings.append(f"The kept inputs are written only beside a file, as NAME{SUFFIX}. Give -o FILE.")
    if path is None:
        return
    if draft.kept_inputs and has_place_for_inputs:
        beside = inputs_path(path)
        earlier = read_inputs(beside) if beside.exists() else {}
        save(beside, inputs_text(earlier | draft.kept_inputs).encode(), private=True)
        result.input_files.append(str(beside))
    save(path, text.encode())
    result.files.append(str(path))
    result.file = result.files[0]


def _is_directory(output: StrPath, session_count: int) -> bool:
    path = Path(output)
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        return True
    return session_count > 1 and path.suffix.lower() not in SUFFIXES and not path.exists()


def _check_not_an_input(path: Path, sources: list[str]) -> None:
    if is_inputs_file(path):
        raise SetupError(f"A name that ends in {SUFFIX} is for a scenario's inputs. Give -o another file.")
    if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in sources):
        raise SetupError(f"{path} is one of this command's inputs. Give -o another file.")


def _check_state(settings: Settings, state: Sequence[str]) -> None:
    tape = settings.location.path
    for given in state:
        if tape and os.path.isdir(given) and tape.resolve().is_relative_to(Path(given).resolve()):
            raise SetupError(
                f"The directory {given} holds the tape, which every run changes. Give --state the directory that the "
                "service itself writes to, or a whole URL if a path on the service was meant."
            )
