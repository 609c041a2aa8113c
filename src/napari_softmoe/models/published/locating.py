"""Where a published model's weights are, and whether its code may run.

TorchScript is code. It runs from the catalogue, and from a folder that the user has named on this machine. A study or
a model.json that points to other code is not followed.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from napari_softmoe.core.errors import ModelError, Need
from napari_softmoe.core.storage import data_folder, digest, write_text
from napari_softmoe.models.published import catalogue
from napari_softmoe.models.published.config import (
    PublishedFiles,
    is_published,
    published_spec,
    read_config,
    weights_digest,
)
from napari_softmoe.models.spec import EncoderReference, ModelSpec


def _announce(message: str) -> None:
    print(message, file=sys.stderr)


def open_published(source: str | Path, tumour: Sequence[str]) -> tuple[Path, ModelSpec]:
    """Describe ``wsinfer:NAME``, which is downloaded if need be, or a folder."""
    folder = catalogue.fetch(catalogue.listed(source), _announce) if isinstance(source, str) else source.resolve()
    download = catalogue.read_download(folder)
    known = next((one for one in catalogue.CATALOGUE if one.name == (download.name if download else folder.name)), None)
    sha256 = weights_digest(folder)
    if download and download.sha256 != sha256:
        raise ModelError(folder, "holds other weights than were downloaded", "Delete that folder, and fetch it again.")
    weights = EncoderReference(
        source=known.source if known and folder == known.folder.resolve() else str(folder),
        sha256=sha256,
        revision=download.revision if download else None,
    )
    tumour = tumour or (known.tumour_classes(read_config(folder).class_names) if known else ())
    return folder, published_spec(folder, known.name if known else folder.name, weights, tumour)


def _named_before(sha256: str) -> Path:
    """Return the file that remembers where the user has named weights with this hash."""
    return data_folder("published") / "named" / digest(sha256)


def locate(folder: Path, spec: ModelSpec, *, named: bool) -> PublishedFiles:
    """Find the weights of a model that was ``named`` as their own folder, or else of one that points to them."""
    weights = spec.trunk
    if weights is None:
        raise ModelError(folder, "does not say where its weights are", "Calibrate the published model again.")
    mark = _named_before(weights.sha256)
    if named:
        write_text(mark, str(folder))
        return PublishedFiles(folder, weights.sha256, may_run_code=True)
    if mark.is_file() and is_published(earlier := Path(mark.read_text(encoding="utf-8"))):
        return PublishedFiles(earlier, weights.sha256, may_run_code=True)
    if weights.source.startswith(catalogue.PREFIX):
        return PublishedFiles(catalogue.fetch(catalogue.listed(weights.source), _announce), weights.sha256, True)
    if not is_published(Path(weights.source)):
        remedy = "Score any slide once with --model and the folder where they are now."
        raise ModelError(
            spec.name, f"takes its weights from {weights.source}, where there are none", remedy, Need.WEIGHTS_FOLDER
        )
    return PublishedFiles(Path(weights.source), weights.sha256, may_run_code=False)
