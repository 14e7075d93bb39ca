"""Judges recorded traffic and what it caused."""
