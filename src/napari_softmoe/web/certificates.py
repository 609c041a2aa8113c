"""A self-signed certificate, for a lab that has none."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from napari_softmoe.core.storage import data_folder, file_name, reading, replacing_file

_LIFE = timedelta(days=397)
"""Browsers refuse a longer one."""
_LEAST_LEFT = timedelta(days=30)


def _read(path: Path) -> x509.Certificate:
    with reading(path):
        return x509.load_pem_x509_certificate(path.read_bytes())


def fingerprint(path: Path) -> str:
    """Return the SHA-256 of a certificate, as a browser shows it."""
    return _read(path).fingerprint(hashes.SHA256()).hex()


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())


def own_certificate(name: str) -> Path:
    """Return a file with a key and its certificate for that host. It is kept, so that a rater accepts it only once.

    It lies with the user's own data and not in the study, which others may share.
    """
    path = data_folder("certificates") / f"{file_name(name)}.pem"
    today = datetime.now(UTC)
    if path.exists() and _read(path).not_valid_after_utc > today + _LEAST_LEFT:
        return path
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "napari-softmoe")])
    start = today - timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), start, start + _LIFE)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(name)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with replacing_file(path) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_bytes(private + certificate.public_bytes(pem))
    return path
