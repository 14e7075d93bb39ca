"""Spans and metrics for an operator's tools. They are made from what the tape was given, so they are redacted."""
