"""Thin shells that connect agents and services to the pipeline."""
