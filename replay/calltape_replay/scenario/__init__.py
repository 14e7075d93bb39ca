"""Scenarios: files of steps and checks, and the one runner that takes them to a live service."""
