"""The mistakes a user can put right. Each names its subject, its cause and a remedy."""

from enum import StrEnum, auto


class Need(StrEnum):
    """What would put an error right, where a command, a window and QuPath each have their own way to give it."""

    COLUMNS = auto()
    ENCODING = auto()
    LABELS = auto()
    MODEL = auto()
    NAME = auto()
    NETWORK = auto()
    PATIENTS = auto()
    REGION_CLASSES = auto()
    RESOLUTION = auto()
    ROUND = auto()
    SCORING = auto()
    SLIDE = auto()
    STUDY = auto()
    STUDY_SLIDE = auto()
    TUMOUR_CLASSES = auto()
    WEIGHTS_FOLDER = auto()


class SoftMoEError(Exception):
    """An input could not be handled.

    Parameters
    ----------
    subject
        The file, folder or setting at fault.
    cause
        What is wrong with it.
    remedy
        What the user can do about it, in the words of the command line.
    need
        The same as data, for a front end that has other words for it.
    """

    def __init__(self, subject: object, cause: str, remedy: str, need: Need | None = None) -> None:
        # All go to ``args`` so that the error survives the way to another process.
        super().__init__(str(subject), cause, remedy, need)
        self.subject = str(subject)
        self.cause = cause.rstrip(". ")
        self.remedy = remedy
        self.need = need

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}"


class UsageError(SoftMoEError):
    """The call itself is wrong, whatever the files hold."""


class StorageError(SoftMoEError):
    """A file could not be read, written or locked."""


class SlideError(SoftMoEError):
    """A slide could not be opened, read or scored."""


class ModelError(SoftMoEError):
    """A model, its encoder or its recipe cannot be used."""


class HeatmapError(SoftMoEError):
    """A heatmap is damaged, or belongs to another slide."""


class StudyError(SoftMoEError):
    """A table, a cohort or a grading round cannot be used as it is."""


class RegionsError(SoftMoEError):
    """An annotation file cannot be used."""
