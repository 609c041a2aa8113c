"""Where the server listens, and how what it sends is protected on the way."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from napari_softmoe.core.errors import StorageError, UsageError
from napari_softmoe.web.certificates import own_certificate

LOOPBACK = "127.0.0.1"
PORT = 8765
EVERYWHERE = "0.0.0.0"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Address:
    """``proxy`` is the address under which another server passes requests on to this one."""

    host: str = LOOPBACK
    port: int = PORT
    certificate: Path | None = None
    key: Path | None = None
    proxy: str | None = None

    def __post_init__(self) -> None:
        if not self.host.strip():
            raise UsageError("--host", "is empty", f"Give this machine's name, or {LOOPBACK}.")
        if self.key and not self.certificate:
            raise UsageError("--key", "is of no use alone", "Give --certificate too.")
        if self.proxy is not None and not re.fullmatch(r"https://[\w.-]+(:\d+)?(/[^\s?#]*)?", self.proxy):
            remedy = "Give the address at which raters reach the proxy, starting with https://."
            raise UsageError(f"--proxy {self.proxy}", "is not an encrypted address", remedy)

    @property
    def name(self) -> str:
        """What raters call this machine."""
        return socket.gethostname().lower() if self.host in (EVERYWHERE, "::") else self.host

    @property
    def is_private(self) -> bool:
        """Whether only this machine can connect."""
        return is_loopback(self.host) and not self.proxy

    @property
    def url(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return (self.proxy or f"{'https' if self.certificate else 'http'}://{name}:{self.port}").rstrip("/")

    def secured(self) -> "Address":
        """Add a certificate of our own where slides would otherwise cross a network unencrypted."""
        if self.certificate or self.proxy or is_loopback(self.host):
            return self
        return replace(self, certificate=own_certificate(self.name))

    def is_own_origin(self, origin: str, host_header: str) -> bool:
        return origin.partition("://")[2] in (host_header, urlsplit(self.url).netloc)

    def listen(self) -> socket.socket:
        if self.certificate:
            self._check_certificate(self.certificate)
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            listening = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            remedy = "If this round is being served already, stop that first. Otherwise choose another port or host."
            raise StorageError(
                f"Port {self.port} of {self.host}", f"cannot be used ({error.strerror})", remedy
            ) from None
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # else each small answer waits for 40 ms
        return listening

    def _check_certificate(self, certificate: Path) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, self.key, password="")
        except OSError as error:
            remedy = "Give a PEM certificate, and its key without a password, in the same file or with --key."
            raise StorageError(certificate, f"cannot be used as a certificate ({error.strerror})", remedy) from None
