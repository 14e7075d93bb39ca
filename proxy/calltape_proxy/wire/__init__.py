"""Framing and message shapes. Nothing here does I/O."""
