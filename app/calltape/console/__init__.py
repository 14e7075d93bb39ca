"""The web page for watching, approving and investigating. It reads the tape, so it needs no proxy."""
