"""Whom a model has seen, kept so that it can be shared and still be checked for leaks."""

import secrets

from napari_softmoe.core.storage import Record, digest


class SeenPatients(Record):
    """Patients and slides, as `hashed_id` with the salt gives them."""

    salt: str = ""
    trained_on: tuple[str, ...] = ()
    calibrated_on: tuple[str, ...] = ()


def new_salt() -> str:
    return secrets.token_hex(16)


def hashed_id(text: str) -> str:
    """Stand in for a patient's id in a model that will be shared."""
    return digest("patient", text.strip().casefold())[:16]
