"""The forward proxy records nothing for calltape's own listeners, so it must not take a service for one."""

from calltape_proxy.privacy.key import Key
from calltape_proxy.tape.location import Location
from calltape_proxy.transport.own_listeners import is_listening, listening


def test_another_address_with_the_same_port_is_not_the_listener(tmp_path):
    tape = Location.of(tmp_path / "tape.db"), Key.random()
    with listening(*tape, "127.0.0.1", 8765):
        found = [host for host in ("127.0.0.1", "localhost", "::1", "127.0.0.2") if is_listening(*tape, host, 8765)]
    assert found == ["127.0.0.1", "localhost"]
    assert not is_listening(*tape, "127.0.0.1", 8765)
