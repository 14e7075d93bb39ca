"""Findings in real source code, lock files, logs and manifests, which hold hardly any private value.

Email addresses, and the names written beside them, are real: authors sign their work. Every other finding is counted
as false. The files are this machine's, or those under the directories that are given as arguments.
"""

import random
import re
import sys
from collections import Counter
from pathlib import Path

import msgspec

from calltape_proxy.config.schema import Config
from calltape_proxy.model import jsontext
from calltape_proxy.privacy.hits import settle
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.known import KnownValues
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.scanner import Search

MB = 1_000_000
MAX_FILE = 400_000
PACKAGES = Path(msgspec.__file__).parents[1]
PROGRAMS = (Path(__file__).parents[2] / ".cache").resolve()
# Tests and these packages hold cards, addresses and people on purpose.
HOLDS_EXAMPLES = re.compile(r"/(?:faker|phonenumbers|stdnum|_*tests?_*)/|[._](?:test|spec)\.")
GROUPS = {
    "Python": ([PACKAGES], ["*.py"], 4 * MB),
    "JavaScript": ([PROGRAMS], ["*.js", "*.ts"], 3 * MB),
    "lock files": ([PROGRAMS, PACKAGES], ["*lock.json", "*.lock", "RECORD"], 2 * MB),
    "manifests": ([PROGRAMS, PACKAGES], ["package.json", "*.toml", "*.yaml", "*.yml", "*.xml"], MB),
    "logs": ([Path("/var/log")], ["*.log"], 2 * MB),
}


def sample(roots, patterns, size, seed):
    paths = sorted({path for root in roots for pattern in patterns for path in root.rglob(pattern)})
    random.Random(seed).shuffle(paths)
    for path in paths:
        if size <= 0:
            return
        if not HOLDS_EXAMPLES.search(path.as_posix()):
            try:
                text = path.read_bytes()[:MAX_FILE].decode(errors="replace")
            except OSError:
                continue
            size -= len(text)
            yield path, text


def false_findings(scanner, text):
    """The findings in a file, read as a tool would return it, with the text around each."""
    scanner.known = KnownValues([], lambda: 0.0)
    data = jsontext.dump({"type": "text", "text": text})
    hits = settle(scanner.scan(data, Search(), json=True))
    emails = [hit for hit in hits if hit.kind == "email"]
    signed = {hit.value for hit in hits if hit.kind == "name" and any(abs(hit.end - e.start) < 80 for e in emails)}
    for hit in hits:
        if hit.kind != "email" and hit.value not in signed:
            yield hit.kind, data[max(0, hit.start - 50) : hit.start], data[hit.start : hit.end][:70]


def main(arguments=()):
    scanner = Redactor(Key.random(), Config()).scanner
    roots = [Path(argument) for argument in arguments if not argument.startswith("--")]
    groups = {root.name: ([root], ["*.*"], 3 * MB) for root in roots} or GROUPS
    total = Counter()
    for name, group in groups.items():
        count, kinds = Counter(), Counter()
        for path, text in sample(*group, seed=0):
            count["bytes"] += len(text.encode())
            for finding in false_findings(scanner, text):
                count["findings"] += 1
                kinds[finding[0]] += 1
                if "--show" in arguments:
                    print(" ", path.name, *finding)
        total += count
        print(f"{name}: {count['findings']} false findings in {count['bytes'] / MB:.1f} MB", dict(kinds))
    print(f"all: {total['findings'] / max(total['bytes'], 1) * MB:.1f} per MB, in {total['bytes'] / MB:.1f} MB")


if __name__ == "__main__":
    main(sys.argv[1:])
