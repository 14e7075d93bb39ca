"""The one path that every message takes between an agent and a service."""
