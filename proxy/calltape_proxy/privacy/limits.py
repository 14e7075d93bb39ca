"""Decides which values can be masked wherever they occur, without destroying the text around them."""

from calltape_proxy.config.redaction import MIN_VALUE_LENGTH
from calltape_proxy.privacy.placeholder import OPENING
from calltape_proxy.values.lazy_regex import lazy_compile

MIN_LEARNED_WORD = 8
MAX_LEARNED_LENGTH = 16384
_ALWAYS_DISTINCTIVE_LENGTH = 12
# Words of the protocol and common dummy values: masking every copy of one would make the record unreadable.
_COMMON = lazy_compile(
    "(?i)password|secret|changeme|username|required|optional|undefined|redacted|arguments|(?:structured)?content"
    "|properties|description|resources|initialize|(?:input|output)schema|protocolversion|capabilities|progress"
    "|(?:access|refresh|id|auth|api|client|private|secret)_?(?:token|key|secret)"
    "|complete|localhost|application|result|params|method|string|object"
    "|postgres(?:ql)?|mariadb|mongo(?:db)?|rabbitmq|wordpress|keycloak|grafana|elastic|minioadmin|example|default"
)


def can_be_masked(value: str) -> bool:
    """Return whether a configured credential is distinctive enough to mask wherever it occurs."""
    return len(value) >= MIN_VALUE_LENGTH and OPENING not in value and not _COMMON.fullmatch(value)


def worth_learning(value: str) -> bool:
    """Return whether a value that was found in traffic is distinctive enough to mask in later messages too."""
    if len(value) > MAX_LEARNED_LENGTH or not can_be_masked(value):
        return False
    if len(value) >= _ALWAYS_DISTINCTIVE_LENGTH:
        return True
    if len(set(value)) <= 2:
        return False
    return len(value) >= MIN_LEARNED_WORD or any(map(str.isdigit, value))
