"""Recall and precision of the detectors on Presidio's labelled texts. A hit is any overlap with a label of its kind."""

import json
import sys
from collections import Counter
from pathlib import Path

from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.deep import DeepSearch
from calltape_proxy.privacy.hits import settle
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.known import KnownValues
from calltape_proxy.privacy.redactor import Redactor
from calltape_proxy.privacy.scanner import Search

DATA = Path(__file__).parents[3] / "shared/data/presidio/synth_dataset_v2.json"
KINDS = {
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "IP_ADDRESS": "ip",
}
DEEP_KINDS = {"PERSON": "name", "STREET_ADDRESS": "address"}


def measure():
    """For each kind and for all: the labels, those found, the findings, and those that were right."""
    scanner = Redactor(Key.random(), Config()).scanner
    counts = {kind: Counter() for kind in (*KINDS.values(), "secret")}
    for sample in json.loads(DATA.read_text("utf-8")):
        # Nothing is learned, so one text cannot help with another.
        _count(sample, KINDS, scanner.scan(sample["full_text"].encode(), Search(learn=False)), counts)
    return {**counts, "all": sum(counts.values(), Counter())}


def measure_deep(step=1):
    """The same for names and street addresses under `--deep`, on every `step`th text, by what is masked in the end."""
    redactor = Redactor(Key.random(), Config())
    deep = DeepSearch(redactor)
    counts = {kind: Counter() for kind in DEEP_KINDS.values()}
    for sample in json.loads(DATA.read_text("utf-8"))[::step]:
        redactor.scanner.known = KnownValues([], lambda: 0.0)
        deep.teach([sample["full_text"]])
        _count(sample, DEEP_KINDS, redactor.scanner.scan(sample["full_text"].encode(), Search()), counts)
    return counts


def _count(sample, kinds, found, counts):
    text = sample["full_text"]
    labels = [
        (kinds[span["entity_type"]], *(len(text[: span[edge]].encode()) for edge in ("start_position", "end_position")))
        for span in sample["spans"]
        if span["entity_type"] in kinds
    ]
    hits = [(hit.kind, hit.start, hit.end) for hit in settle(found) if hit.kind in counts]
    for label in labels:
        counts[label[0]].update(labels=1, found=_overlaps(label, hits))
    for hit in hits:
        counts[hit[0]].update(findings=1, right=_overlaps(hit, labels))


def _overlaps(span, others):
    return int(any(kind == span[0] and start < span[2] and span[1] < end for kind, start, end in others))


def main(deep=False):
    if not DATA.exists():
        print("detection: skipped, since ../shared/data/presidio is absent")
        return
    print(f"{'kind':8}{'labels':>8}{'findings':>10}{'recall':>8}{'precision':>11}")
    for kind, count in (measure_deep() if deep else measure()).items():
        if count:
            recall = count["found"] / max(count["labels"], 1)
            precision = count["right"] / max(count["findings"], 1)
            print(f"{kind:8}{count['labels']:8}{count['findings']:10}{recall:8.3f}{precision:11.3f}")


if __name__ == "__main__":
    main(deep="--deep" in sys.argv)
