"""What a training said of before and after, kept in the study beside its picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_softmoe.core.storage import reading, write_text
from napari_softmoe.study.study import Study


@dataclass(frozen=True)
class BeforeAfter:
    """The picture shows tissue, so both stay out of the model's folder, which may be shared."""

    picture: Path

    @classmethod
    def of(cls, study: Study, model: str) -> "BeforeAfter":
        return cls(study.folder / "folds" / f"{study.model_folder(model).name}.png")

    @property
    def words(self) -> str:
        with reading(path := self.picture.with_suffix(".txt")):
            return path.read_text(encoding="utf-8").strip()

    def save_words(self, lines: Sequence[str]) -> None:
        write_text(self.picture.with_suffix(".txt"), "\n".join(lines) + "\n")


def latest_comparison(study: Study) -> BeforeAfter | None:
    """Return that of the model that was trained last."""
    each = (BeforeAfter.of(study, name) for name in study.model_names())
    kept = [one for one in each if one.picture.exists() and one.picture.with_suffix(".txt").exists()]
    return max(kept, key=lambda one: one.picture.stat().st_mtime, default=None)
