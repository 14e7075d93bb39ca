"""Judges what the agent told the user."""
