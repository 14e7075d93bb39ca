"""`make bench`: every part, or those named. Nothing else should be running."""

import importlib
import itertools
import sys

PARTS = (
    "speed",
    "scan",
    "detection",
    "people",
    "false_alarms",
    "scenarios",
    "drafting",
    "probing",
    "growth",
    "console",
    "crashes",
    "recording",
    "scale",
    "round_trip",
    "upload",
    "footprint",
    "team",
    "regression",
)

# What follows the names is left for the part, as in `regression --service gitea`.
names = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
chosen = names or PARTS
if unknown := set(chosen) - set(PARTS):
    sys.exit(f"There is no benchmark '{unknown.pop()}'. There are: {', '.join(PARTS)}.")
del sys.argv[1 : 1 + len(names)]
for name in chosen:
    part = importlib.import_module(f"tests.bench.{name}")
    print(f"\n== {name}: {part.__doc__.splitlines()[0]}", flush=True)
    part.main()
