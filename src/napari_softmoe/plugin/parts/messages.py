"""How the windows word an error."""

import re

from napari_softmoe.core.errors import Need, SoftMoEError

_REMEDIES = {
    Need.COLUMNS: "Choose the columns under Create. If the first row is data, untick the header.",
    Need.ENCODING: "Choose its Encoding under Create, or save it as 'CSV UTF-8' or xlsx.",
    Need.LABELS: "Choose what each label means under Create. If there are over a dozen, simplify them in the table.",
    Need.MODEL: "Choose another model.",
    Need.NAME: "Type another name.",
    Need.NETWORK: "Connect to the internet and try again, or see 'Working offline' in the manual.",
    Need.PATIENTS: "Under Create, choose the Patient column, or say under Patients how they are told apart.",
    Need.REGION_CLASSES: "Give each region a class such as Tumor or Other.",
    Need.RESOLUTION: (
        "Type it under Resolution in the Score widget. For a study, type it under Create or in a column mpp. "
        "A 40x scan has about 0.25 µm per pixel, and a 20x scan about 0.5."
    ),
    Need.ROUND: "Whoever runs the study can draw one in the Study widget, under Round.",
    Need.SCORING: "Score it in the Study widget, under Score.",
    Need.SLIDE: "Open its slide first.",
    Need.STUDY: "Choose a study's folder, or make one in the Study widget, under Create.",
    Need.STUDY_SLIDE: "Add it to the label table, and press 'Create the study' again in the Study widget.",
    Need.TUMOUR_CLASSES: "Choose the model's folder again, and tick them.",
    Need.WEIGHTS_FOLDER: "If you trust the weights, choose their folder once as the model in the Score widget.",
}
_OWN_SUBJECT = re.compile(r"(the|its?|an?|this|these|there|no|none|several|slide|line|row)\b|[^a-z]")


def remedy_in_words(remedy: str, need: Need | None) -> str:
    """Return a window's own way to meet a need. Without one, the remedy is the same everywhere."""
    return _REMEDIES[need] if need else remedy


def in_words(error: SoftMoEError) -> str:
    """Write an error as sentences. Most causes go on from their subject, and the rest have a subject of their own."""
    joint = ": " if _OWN_SUBJECT.match(error.cause) else " "
    return f"{error.subject}{joint}{error.cause}. {remedy_in_words(error.remedy, error.need)}"
