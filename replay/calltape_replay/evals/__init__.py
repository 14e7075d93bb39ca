"""Runs datasets of cases against a model or an agent program, and scores how it uses the tools."""
