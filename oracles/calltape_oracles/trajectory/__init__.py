"""Judges the calls that a model made against the calls that a case expects."""
