"""Which CAs are trusted on each side of the forward proxy.

The proxy verifies a service in the agent's place, so it trusts what the user's CA variables named. The agent goes on
trusting those and the system's, for the hosts that are passed through.
"""

import contextlib
import hashlib
import re
import ssl
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from calltape_proxy.model.errors import SetupError
from calltape_proxy.transport.forward.authority import Authority, write_private

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
)
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END (?:TRUSTED )?CERTIFICATE-----")


class Trust:
    """Writes bundles of certificates beside the authority's own. Each is named by its content."""

    def __init__(self, authority: Authority, environment: Mapping[str, str]) -> None:
        self._authority = authority
        # As in the programs that read these variables, one that names no file adds nothing.
        named = dict.fromkeys(environment.get(name, "") for name in CA_VARIABLES)
        self._earlier = [path for path in named if Path(path).is_file()]

    def for_agent(self) -> str:
        """Return the file of all that the agent is to trust."""
        system = ssl.get_default_verify_paths().cafile or certifi.where()
        return self._bundle([str(self._authority.certificate_path), *self._earlier, system]) or ""

    def for_service(self, configured: str | None) -> str | None:
        """Return the file of what to trust besides the system's store, for a service whose own `ca` is given."""
        if not self._earlier:
            return configured
        return self._bundle([*self._earlier, configured] if configured else self._earlier)

    def _bundle(self, paths: Iterable[str]) -> str | None:
        """Only certificates are copied, since a file may hold a private key too."""
        try:
            found = [certificate for path in paths for certificate in _CERTIFICATE.findall(Path(path).read_bytes())]
            if not found:
                return None
            content = b"\n".join(dict.fromkeys(found)) + b"\n"
            bundle = self._authority.directory / f"bundle-{hashlib.sha256(content).hexdigest()[:16]}.pem"
            if not bundle.exists():
                write_private(bundle, content)
        except OSError as error:
            raise SetupError(f"Cannot use the CA file {error.filename}: {error.strerror}.") from None
        return str(bundle)


def java_store(bundle: str) -> str:
    """Return a file with the certificates of a bundle, as a PKCS #12 store that Java reads without a password."""
    store = Path(bundle).with_suffix(".p12")
    if not store.exists():
        trusted = []
        for number, text in enumerate(_CERTIFICATE.findall(Path(bundle).read_bytes())):
            # Some old roots break the standard, and the library warns of them or refuses them.
            with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
                trusted.append(pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(text), b"ca%d" % number))
        try:
            write_private(store, pkcs12.serialize_java_truststore(trusted, NoEncryption()))
        except OSError as error:
            raise SetupError(f"Cannot write {store}: {error.strerror}.") from None
    return str(store)
