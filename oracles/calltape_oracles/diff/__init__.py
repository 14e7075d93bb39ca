"""What changed between two sessions, with ids and times set aside."""

from calltape_oracles.diff.sessions import CallPair, Comparison, Leak, compare
from calltape_oracles.diff.values import Change

__all__ = ["CallPair", "Change", "Comparison", "Leak", "compare"]
