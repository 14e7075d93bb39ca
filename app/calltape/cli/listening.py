"""The listener's options, which `proxy` and `playback` share."""

from argparse import ArgumentParser


def add_listener(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("listener", "Beyond loopback it needs a token, from CALLTAPE_TOKEN.").add_argument
    add("--listen", metavar="HOST:PORT", help="serve agents on HTTP here, and not on stdio")
    add("--session", dest="label", metavar="LABEL", help="a name for the session")
    add("--allow-host", action="append", default=[], metavar="NAME", help="accept this Host too")
    add("--allow-origin", action="append", default=[], metavar="ORIGIN", help="accept this browser Origin too")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", metavar="FILE", help="its key, unless that is in the same file")
