"""The secret behind placeholders, approval bindings and the record chain. It is never in a tape or an export."""

import contextlib
import hashlib
import os
import secrets
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from calltape_proxy.model.errors import SetupError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

MIN_LENGTH = 16

_SLICE = 1 << 18  # characters


class Key:
    """Hashes and encrypts under one secret, which it never shows."""

    def __init__(self, secret: str) -> None:
        self._root = hashlib.blake2b(secret.encode("utf-8", "surrogatepass"), digest_size=32).digest()
        self._hashers: dict[str, hashlib.blake2b] = {}

    def __repr__(self) -> str:
        return f"Key({self.fingerprint})"

    @classmethod
    def random(cls) -> Self:
        """Return a new key that is stored nowhere."""
        return cls(secrets.token_hex(32))

    @property
    def fingerprint(self) -> str:
        """A name for the key that is safe to store."""
        return self.digest("fingerprint", "")[:16]

    def digest(self, purpose: str, data: str | bytes) -> str:
        """Return a keyed hash as 32 hex digits. Each purpose has its own, so one cannot stand in for another."""
        keyed = self._hashers.get(purpose)
        if keyed is None:
            keyed = self._hashers[purpose] = hashlib.blake2b(key=self._root, person=purpose.encode(), digest_size=16)
        hasher = keyed.copy()
        if isinstance(data, str):
            for start in range(0, len(data), _SLICE):  # other threads cannot run during one long `encode`
                hasher.update(data[start : start + _SLICE].encode("utf-8", "surrogatepass"))
        else:
            hasher.update(data)
        return hasher.hexdigest()

    def encrypt(self, data: bytes) -> bytes:
        """Return a random nonce, followed by the data encrypted and authenticated with AES-GCM."""
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, data, None)

    def decrypt(self, data: bytes) -> bytes:
        """Reverse `encrypt`. Raises ValueError if the data was altered or made under another key."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(data[:12], data[12:], None)
        except InvalidTag:
            raise ValueError("the data was altered, or made under another key") from None

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(hashlib.blake2b(key=self._root, person=b"cipher", digest_size=32).digest())


def key_path(tape: Path) -> Path:
    """Return the path of the key file beside a SQLite tape."""
    return tape.with_name(tape.name + ".key")


def load_key(tape: Path | None) -> Key:
    """Return the key in CALLTAPE_KEY, or else in the file beside a SQLite tape, which is created on first use.

    `tape` is None for PostgreSQL. Raises SetupError if the key is missing or too short.
    """
    if secret := os.environ.get("CALLTAPE_KEY", "").strip():
        if len(secret) < MIN_LENGTH:
            raise SetupError(
                f"CALLTAPE_KEY is under {MIN_LENGTH} characters, so it could be guessed. Try: openssl rand -hex 32"
            )
        return Key(secret)
    if tape is None:
        raise SetupError("A PostgreSQL tape needs CALLTAPE_KEY, the same on every machine. Try: openssl rand -hex 32")
    path = key_path(tape)
    try:
        if not path.exists():
            if _has_key(tape) and not path.exists():  # a proxy that started with us may have just made both
                raise SetupError(
                    f"The tape's key is missing. Restore {path}, set CALLTAPE_KEY, or choose another --tape."
                )
            _create(path)
        secret = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise SetupError(f"Cannot use the key file {path}: {error.strerror}. Choose another --tape.") from None
    if len(secret) < MIN_LENGTH:
        raise SetupError(f"The key file {path} is damaged. Restore it, or choose another --tape.")
    return Key(secret)


def _has_key(tape: Path) -> bool:
    """Return whether the tape was written under some key already. A new one would only hide that it is lost."""
    if not tape.exists():
        return False
    import sqlite3

    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(tape)) as database:
        return database.execute("SELECT 1 FROM facts WHERE name = 'key'").fetchone() is not None
    return False


def _create(path: Path) -> None:
    # Written aside and linked into place, so that proxies starting together all end up with one whole key.
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    temporary = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    try:
        with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_hex(32) + "\n")
            file.flush()
            os.fsync(file.fileno())
        os.link(temporary, path)
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        if not path.exists():
            temporary.rename(path)
    finally:
        temporary.unlink(missing_ok=True)
