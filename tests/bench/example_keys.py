"""Recall on the examples in the rules of Nosey Parker, whose `rules` directory is given as the argument.

Each secret is tried in its example, a snippet of code. One that its rule finds by itself is also tried in a sentence.
"""

import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import yaml

from tests.bench.people import Fresh


def examples(folder):
    """Each secret of 16 characters or more, with its example and its rule's pattern."""
    for path in sorted(folder.glob("*.yml")):
        for rule in yaml.safe_load(path.read_text("utf-8"))["rules"]:
            try:
                with warnings.catch_warnings(action="error"):
                    pattern = re.compile(rule["pattern"])
            except (re.error, FutureWarning):
                continue
            if "secret" in rule.get("categories", ()):
                for example in rule.get("examples", ()):
                    found = pattern.search(example)
                    if found and len(secret := found[found.lastindex] or "") >= 16:
                        yield secret, example, pattern


def main(folder):
    redact = Fresh()
    counts = {"alone": Counter(), "snippet": Counter()}
    for secret, example, pattern in examples(folder):
        texts = {"snippet": example}
        if pattern.search(sentence := f"Use {secret} for now."):
            texts["alone"] = sentence
        for place, text in texts.items():
            is_found = secret.strip()[-12:] not in redact(text)
            counts[place].update(keys=1, found=is_found)
            if not is_found and "--misses" in sys.argv:
                print(place, repr(text[:160]))
    for place, count in counts.items():
        print(f"{place}: {count['found'] / count['keys']:.3f} of {count['keys']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
