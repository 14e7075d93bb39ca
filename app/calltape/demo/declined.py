"""How a demo service says no, whatever its protocol."""


class Declined(Exception):
    """The service will not do this. The text says why, or what to do instead."""
