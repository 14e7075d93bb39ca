"""Carries tool traffic: framing, privacy, the gate, the tape and the transports."""
