"""Reads the files that people write, as they save them."""
