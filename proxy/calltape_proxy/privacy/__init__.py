"""Finds private values and replaces them, for the tape and on the wire."""
