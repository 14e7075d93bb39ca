"""Serves a recording in place of its service."""
