"""Copying the Groovy scripts into QuPath's scripts folder, each complete in itself."""

import re
import sys
from pathlib import Path

from napari_softmoe.core.storage import write_text

_SHIPPED = Path(__file__).with_name("groovy")


def _groovy_text(text: str) -> str:
    """Write any text as an expression of digits only, so that no path can become code."""
    return f"new String('{text.encode().hex()}'.decodeHex(), 'UTF-8')"


def usual_folder() -> Path:
    """Return the folder that the newest QuPath lists under User scripts, if its user directory is the usual one."""
    home = Path.home() / "QuPath"
    versions = [folder for folder in home.glob("v*") if re.fullmatch(r"v\d+\.\d+", folder.name) and folder.is_dir()]
    newest = max(versions, key=lambda folder: tuple(map(int, folder.name[1:].split("."))), default=home)
    return newest / "scripts"


def install_scripts(folder: Path) -> list[Path]:
    """Write the scripts into ``folder/napari-softmoe``. They call the Python that is running now."""
    shared = (_SHIPPED / "shared.groovy").read_text(encoding="utf-8")
    shared = shared.replace("PYTHON_PATH", _groovy_text(sys.executable))
    written = []
    for script in sorted(set(_SHIPPED.glob("*.groovy")) - {_SHIPPED / "shared.groovy"}):
        written.append(folder / "napari-softmoe" / f"{script.stem.replace('_', ' ').capitalize()}.groovy")
        write_text(written[-1], f"{shared}\n{script.read_text(encoding='utf-8')}")
    return written
