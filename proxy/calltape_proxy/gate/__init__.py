"""Decides what may go out: rules, terms, holds, faults and drift."""
