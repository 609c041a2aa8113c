"""The mistakes a user can put right. Each names its subject, its cause and a remedy."""


class SoftMoEError(Exception):
    """An input could not be handled.

    Parameters
    ----------
    subject
        The file, folder or setting at fault.
    cause
        What is wrong with it.
    remedy
        What the user can do about it.
    """

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        # All three go to ``args`` so that the error survives pickling between processes.
        super().__init__(str(subject), cause, remedy)
        self.subject = str(subject)
        self.cause = cause.rstrip(". ")
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}"


class UsageError(SoftMoEError):
    """The call itself is wrong, whatever the files hold."""


class StorageError(SoftMoEError):
    """A file could not be read, written or locked."""


class SlideError(SoftMoEError):
    """A slide could not be opened, read or scored."""


class ModelError(SoftMoEError):
    """A model, its trunk or its recipe cannot be used."""


class HeatmapError(SoftMoEError):
    """A heatmap is damaged, or belongs to another slide."""


class StudyError(SoftMoEError):
    """A table, a cohort or a grading round cannot be used as it is."""


class RegionsError(SoftMoEError):
    """An annotation file cannot be used."""
