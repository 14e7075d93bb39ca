"""How sure a rate is, and whether a difference is more than noise."""

import math
from typing import Any

_Z = 1.959964  # 95%, two-sided


def rate(passed: int, total: int, runs: int = 1) -> dict[str, Any]:
    """With its Wilson interval. Runs of one case tend to agree, so repeating it does not narrow the interval."""
    if not total:
        return {"passed": 0, "total": 0, "rate": None, "low": None, "high": None}
    share, size = passed / total, max(1, total / runs)
    centre = share + _Z**2 / (2 * size)
    spread = _Z * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    low, high = (abs(round((centre + side * spread) / (1 + _Z**2 / size), 4)) for side in (-1, 1))
    return {"passed": passed, "total": total, "rate": round(share, 4), "low": low, "high": high}


def sign_test(won: int, lost: int) -> float:
    """The chance of a split at least this uneven, if each changed case were as likely won as lost."""
    tail = sum(math.comb(won + lost, count) for count in range(min(won, lost) + 1))
    return min(1.0, 2 * tail / (1 << (won + lost)))
