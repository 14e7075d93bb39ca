"""How far one conversation has come through a recording's index."""

from calltape_replay.playback.index import Progress

__all__ = ["Progress"]
