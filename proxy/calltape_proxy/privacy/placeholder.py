"""What stands in for a private or detected value, and invented values that can stand in for a placeholder."""

import hashlib
import re

NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
PLACEHOLDER = re.compile(rf"\[private:({NAME})(?::([0-9a-f]{{16}}))?\]")
PLACEHOLDER_BYTES = re.compile(PLACEHOLDER.pattern.encode())
OPENING = "[private:"
KINDS = ("email", "phone", "card", "iban", "ssn", "ip", "secret")


def named(name: str) -> str:
    return f"[private:{name}]"


def kind_of(placeholder: str) -> str:
    """Its detected kind, or its private value's name."""
    return placeholder[len(OPENING) : -1].partition(":")[0]


def stand_in(kind: str, seed: str) -> str:
    """An invented, valid value of a kind: always the same for one seed, and detected again as that kind."""
    digest = hashlib.blake2b(f"{kind}:{seed}".encode("utf-8", "surrogatepass"), digest_size=20).hexdigest()
    number = int(digest, 16)
    match kind:
        case "email":
            return f"person-{digest[:10]}@example.com"
        case "phone":  # 555-0100 to 555-0199 are kept for fiction in every area
            areas = (202, 206, 212, 213, 303, 305, 312, 404, 415, 503, 512, 602, 617, 702, 713, 808)
            return f"+1{areas[number // 100 % len(areas)]}55501{number % 100:02}"
        case "card":
            from stdnum import luhn

            body = f"400000{number % 10**9:09}"
            return f"{body}{luhn.calc_check_digit(body)}"
        case "iban":
            from stdnum import iban

            account = f"00000000{number % 10**10:010}"
            return f"DE{iban.calc_check_digits('DE00' + account)}{account}"
        case "ssn":
            return f"{number % 565 + 100}-{number // 565 % 99 + 1:02}-{number // 56500 % 9999 + 1:04}"
        case "ip":  # the documentation ranges are not public, so the AS112 sink's range stands in
            return f"192.175.48.{number % 254 + 1}"
        case "secret":
            return f"sk-test-{digest[:31]}0"
    return f"{kind}-{digest[:12]}"
