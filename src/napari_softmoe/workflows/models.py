"""``models``."""

import shutil
from pathlib import Path
from typing import Any

from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.storage import replacing_folder, require_new_folder
from napari_softmoe.models.folder import PACKAGED, STARTER, load_model
from napari_softmoe.models.hub import find_encoder, has_encoder
from napari_softmoe.models.published import catalogue
from napari_softmoe.workflows.calling import PathLike

COLUMNS = ("name", "finds", "organ", "licence", "size_mb", "here")
_STARTER = ("cancer, with a fine outline", "several", "CC BY-NC 4.0", 88)
"""Its size is that of its encoder, which is downloaded."""


def list_models() -> list[dict[str, Any]]:
    """Return the catalogue: each model's name, what it finds, its organ, licence and size, and whether it is here."""
    encoder = load_model().spec.trunk
    rows = [(STARTER, *_STARTER, encoder is None or has_encoder(encoder.source, encoder.revision))]
    rows += [(one.source, one.finds, one.organ, one.licence, one.size_mb, one.is_here) for one in catalogue.CATALOGUE]
    return [dict(zip(COLUMNS, row, strict=True)) for row in rows]


def fetch_model(name: str, out: PathLike | None = None, *, listener: Listener = PYTHON) -> Path:
    """Download a model of the catalogue now. With ``out``, also write a folder that works with no network."""
    if out:
        require_new_folder(Path(out))
    if name in (STARTER, *PACKAGED):
        model = load_model(name)
        if encoder := model.spec.trunk:
            find_encoder(encoder.source, encoder.revision, encoder.sha256)
        folder = model.folder
        if out:
            from napari_softmoe.models.export import export_standalone

            export_standalone(model, Path(out))
    else:
        folder = catalogue.fetch(catalogue.listed(name), listener.say, listener.progress)
        if out:
            with replacing_folder(Path(out)) as scratch:
                shutil.copytree(folder, scratch, dirs_exist_ok=True)
    listener.say(f"Wrote {out}. Give that folder as the model." if out else f"{name} is on this machine.")
    return Path(out) if out else folder
