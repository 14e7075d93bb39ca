"""Plays the agent with a model or with an agent program, for scenarios and evals."""
