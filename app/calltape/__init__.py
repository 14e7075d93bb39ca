"""A recording, guarding and replaying proxy for agents' tool traffic."""
