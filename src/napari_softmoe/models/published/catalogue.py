"""The published models that have a name, and getting them onto this machine."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.errors import ModelError
from napari_softmoe.core.progress import Progress, silent
from napari_softmoe.core.storage import (
    Record,
    data_folder,
    locked,
    read_record,
    replacing_folder,
    write_record,
)
from napari_softmoe.models.hub import download_files
from napari_softmoe.models.published.config import (
    CONFIG_FILE,
    SAFETENSORS_FILE,
    TORCHSCRIPT_FILE,
    is_published,
    plain,
    read_config,
    weights_digest,
)

PREFIX = "wsinfer:"
DOWNLOAD_FILE = "download.json"
_OWNER = "kaczmarj"
_CC_BY = "CC BY 4.0"
_UNVERIFIED = "not verified; see its model card"


@dataclass(frozen=True)
class Listed:
    """A model of WSInfer's zoo. Its tumour classes are those whose `plain` names match ``tumour``."""

    name: str
    finds: str
    organ: str
    licence: str
    size_mb: int
    tumour: str

    @property
    def source(self) -> str:
        return f"{PREFIX}{self.name}"

    @property
    def folder(self) -> Path:
        return data_folder("published") / self.name

    @property
    def is_here(self) -> bool:
        return is_published(self.folder) and (self.folder / DOWNLOAD_FILE).is_file()

    def tumour_classes(self, classes: Sequence[str]) -> list[str]:
        """Return none if a revision has renamed them, so that the user is asked."""
        chosen = [name for name in classes if re.fullmatch(self.tumour, plain(name))]
        return chosen if len(chosen) < len(classes) or len(classes) == 1 else []


CATALOGUE = (
    Listed("breast-tumor-resnet34.tcga-brca", "breast cancer", "breast", _CC_BY, 85, "tumor"),
    Listed(
        "lung-tumor-resnet34.tcga-luad", "adenocarcinoma, by growth pattern", "lung", _UNVERIFIED, 85, "(?!benign$).*"
    ),
    Listed("prostate-tumor-resnet34.tcga-prad", "cancer, by Gleason pattern", "prostate", _UNVERIFIED, 85, "grade.*"),
    Listed("pancreas-tumor-preactresnet34.tcga-paad", "adenocarcinoma", "pancreas", _CC_BY, 85, "tumor(positive)?"),
    Listed("lymphnodes-tiatoolbox-resnet50.patchcamelyon", "metastasis", "lymph node", _CC_BY, 95, "metastasis"),
    Listed(
        "colorectal-tiatoolbox-resnet50.kather100k",
        "adenocarcinoma, among nine tissues",
        "colon",
        _CC_BY,
        95,
        "tum|.*adenocarcinoma.*",
    ),
)


class Download(Record):
    """download.json: which commit of which model a folder holds."""

    format_version: int = 1
    name: str
    revision: str
    sha256: str


def listed(source: str) -> Listed:
    """Look up ``wsinfer:NAME``. Only the catalogue's names are ever downloaded."""
    name = source.removeprefix(PREFIX).removeprefix(f"{_OWNER}/").casefold()
    for one in CATALOGUE:
        if one.name == name:
            return one
    remedy = f"Choose from {', '.join(one.source for one in CATALOGUE)}, or give a model's folder."
    raise ModelError(source, "is not in the catalogue", remedy)


def read_download(folder: Path) -> Download | None:
    return read_record(Download, folder / DOWNLOAD_FILE) if (folder / DOWNLOAD_FILE).is_file() else None


def fetch(model: Listed, tell: Callable[[str], object], progress: Progress = silent) -> Path:
    """Return a listed model's folder, downloading it first if it is not here. Code comes only where weights cannot."""
    if model.is_here:
        return model.folder
    from napari_softmoe.models.published.network import timm_has

    repository = f"{_OWNER}/{model.name}"
    remedy = (
        f"On a machine with a network, run 'napari-softmoe models --fetch {model.source} --out DIR', and copy DIR here."
    )
    with locked(model.folder, wait_s=-1):
        if model.is_here:
            return model.folder
        tell(f"Downloading {model.source}: about {model.size_mb} MB. Its licence is {model.licence}.")
        got = download_files(repository, None, [CONFIG_FILE], remedy)
        wanted = [SAFETENSORS_FILE] * timm_has(read_config(got).architecture) + [TORCHSCRIPT_FILE]
        for name in wanted:
            if (download_files(repository, got.name, [name], remedy, progress) / name).is_file():
                with replacing_folder(model.folder) as scratch:
                    for file in (CONFIG_FILE, name):
                        shutil.copyfile(got / file, scratch / file)
                    record = Download(name=model.name, revision=got.name, sha256=weights_digest(scratch))
                    write_record(scratch / DOWNLOAD_FILE, record)
                tell(f"It is commit {record.revision}, and its weights have the SHA-256 {record.sha256}.")
                return model.folder
    raise ModelError(model.source, f"has no {' or '.join(wanted)} on the hub", "Give a folder that has its files.")
