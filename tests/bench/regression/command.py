"""The benchmark's command line. It installs each service, then works on it in a namespace with only loopback."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest

from tests.bench.regression import harness, report, services
from tests.bench.regression.deployment import Deployment
from tests.bench.regression.service import GOOD, BenchError, Build, Service
from tests.bench.regression.verify import verify
from tests.support.processes import ROOT, require_program


def main() -> None:
    known = services.load()
    parser = _parser(list(known))
    options = parser.parse_args()
    options.out = options.out.resolve()
    chosen = [known[name] for name in options.service or known]
    names = {build.name for service in chosen for build in service.bad + service.harmless}
    if unknown := set(options.build) - names - {GOOD.name}:
        parser.error(f"there is no build '{unknown.pop()}'; --list shows them")
    if options.serve and (len(chosen) != 1 or len(options.build) > 1):
        parser.error("--serve takes one --service, and at most one --build")

    if options.list:
        _list(chosen)
    elif options.inside:
        try:
            sys.exit(_work(known[options.inside], options))
        except BenchError as error:
            sys.exit(f"The benchmark is broken. {error}")
    elif options.serve:
        sys.exit(_isolate(chosen[0], options))
    else:
        _run_all(chosen, options)


def _parser(names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tests.bench.regression", description=__doc__)
    add = parser.add_argument
    add("--service", action="append", choices=names, help="only this service; repeatable")
    add("--build", action="append", default=[], help="only this build, or `good` for no other; repeatable")
    add("--repeats", type=int, default=10, help="runs in a row on the good build (default: 10)")
    add("--no-state", action="store_true", help="write the scenarios without --state")
    add("--probe", action="store_true", help="also probe each good build, and confirm its errors by direct requests")
    out = Path(tempfile.gettempdir()) / f"calltape-regression-{ROOT.name}"
    add("--out", type=Path, default=out, help="keeps each service's tape, scenario and logs (default: %(default)s)")
    add("--inside", help=argparse.SUPPRESS)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--list", action="store_true", help="list the services and their builds")
    mode("--verify", action="store_true", help="check without calltape that each build does what it claims")
    mode(
        "--serve",
        nargs="?",
        const="sh",
        metavar="COMMAND",
        help="start one service on the data of its last good run, and run a shell or this command in its directory",
    )
    return parser


def _list(chosen: list[Service]) -> None:
    print("| Service | Build | Kind | Change | Patched |\n|---|---|---|---|---|")
    for service in chosen:
        for build in service.bad + service.harmless:
            kind = "bad" if build in service.bad else "harmless"
            if build.silent:
                kind += ", in the state only"
            files = ", ".join(sorted({patch.file for patch in build.patches}))
            print(f"| {service.name} | {build.name} | {kind} | {build.claim} | {files} |")


def _builds(service: Service, options: argparse.Namespace) -> list[Build]:
    return [build for build in service.bad + service.harmless if not options.build or build.name in options.build]


def _run_all(chosen: list[Service], options: argparse.Namespace) -> None:
    rows, broken = [], []
    for service in chosen:
        directory = _directory(service, options)
        shutil.rmtree(directory, ignore_errors=True)
        if _isolate(service, options) == 0:
            if options.verify:
                continue
            result = harness.Result(**json.loads((directory / "result.json").read_text()))
        else:
            broken.append(service.name)
            result = harness.Result(problem="the benchmark stopped with an error")
        rows.append(report.Row(service, _builds(service, options), options.repeats, result))
    if not options.verify:
        print(report.render(rows))
    print(f"\nThe files are in {options.out}.")
    if broken:
        sys.exit(f"The benchmark stopped with an error on: {', '.join(broken)}.")


def _directory(service: Service, options: argparse.Namespace) -> Path:
    if options.verify:
        return options.out / "verified" / service.name
    return options.out / service.name


def _isolate(service: Service, options: argparse.Namespace) -> int:
    """Run this command again for one service, with no network and none of the user's settings."""
    try:
        service.install()
    except (pytest.skip.Exception, pytest.fail.Exception) as unavailable:
        print(f"{service.name}: {unavailable}", file=sys.stderr)
        return 2
    directory = _directory(service, options)
    environment = {
        "HOME": str(directory / "user"),
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),
        "LANG": "C.UTF-8",
        "CALLTAPE_TAPE": str(directory / "tape.db"),
    }
    (directory / "user").mkdir(parents=True, exist_ok=True)
    # The process namespace ends whatever a service leaves running. The shell stays as its first process, to reap them.
    unshare = [
        require_program("unshare"),
        "--map-root-user",
        "--net",
        "--pid",
        "--mount-proc",
        "--fork",
        "--kill-child",
    ]
    with_loopback = ["sh", "-c", '"$0" link set lo up && "$@"; exit $?', require_program("ip")]
    again = [sys.executable, "-m", __package__, *sys.argv[1:], "--out", str(options.out), "--inside", service.name]
    return subprocess.call([*unshare, *with_loopback, *again], cwd=ROOT, env=environment)


def _work(service: Service, options: argparse.Namespace) -> int:
    directory = _directory(service, options)
    builds = _builds(service, options)
    with Deployment(service, directory) as deployment, harness.reset_endpoint(deployment):
        if options.serve:
            return _serve(deployment, builds[0] if options.build and builds else GOOD, options.serve)
        if options.verify:
            verify(deployment, builds)
        else:
            result = harness.measure(deployment, builds, options.repeats, use_state=not options.no_state)
            if options.probe and not result.problem:
                harness.probe(deployment, result)
            (directory / "result.json").write_text(json.dumps(asdict(result), indent=2))
    return 0


def _serve(deployment: Deployment, build: Build, command: str) -> int:
    deployment.deploy(build, "good" if deployment.has_saved("good") else "seed")
    variables = {
        "TARGET": shlex.join(deployment.target()),
        "STATE": deployment.service.state(deployment.place) or "",
        "RESET": f"http://127.0.0.1:{harness.RESET_PORT}/reset",
    }
    print(f"Serving the build '{build.name}' in {deployment.directory}, with {variables}", file=sys.stderr)
    return subprocess.call(command, shell=True, cwd=deployment.directory, env=os.environ | variables)
