from tests.record.conftest import home, web

__all__ = ["home", "web"]
