"""Numbers in sentences."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count or 0:,} {noun if count == 1 else plural or noun + 's'}"


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MB"
