"""Report files: JUnit for CI, and one-file HTML for people."""
