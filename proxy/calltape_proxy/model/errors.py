"""The errors that reach a user or an agent as a sentence, never as a traceback."""

from typing import Literal

Outcome = Literal["ok", "error", "held", "denied", "expired", "cancelled", "duplicate", "uncertain", "fault"]
CREDENTIAL_REFUSALS = (401, 403)  # the HTTP statuses with which a service turns a caller away


class SetupError(Exception):
    """Wrong usage or set-up. The text says where, what, and what to do; the exit status is 2."""


class Refusal(Exception):
    """The proxy stops a message. The text is a sentence that a model can act on."""

    def __init__(self, text: str, outcome: Outcome = "denied", mark: str | None = None) -> None:
        super().__init__(text)
        self.outcome = outcome
        self.mark = mark


class ServiceError(Exception):
    """The service gave no usable reply. `sent` is false only when the request cannot have run.

    `status` is the HTTP status that came in place of a reply, if one did.
    """

    def __init__(self, text: str, *, sent: bool = True, status: int | None = None) -> None:
        super().__init__(text)
        self.sent = sent
        self.status = status

    @property
    def refuses_credential(self) -> bool:
        """Whether the service was up, and turned the caller away."""
        return self.status in CREDENTIAL_REFUSALS


def missing_extra(feature: str, extra: str) -> SetupError:
    """Return the error for a feature whose optional dependencies are not installed."""
    return SetupError(
        f"{feature} needs the '{extra}' extra. In calltape's directory, run: pipx install --force '.[{extra}]' "
        "(or install it with uv or pip, as you did before)."
    )
