"""The number of the tape's format. It is apart from the schema so that checking it imports nothing."""

REVISION = "2"
