"""The database of sessions. It only ever holds redacted data."""
