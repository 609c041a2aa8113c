"""Which slides the viewer opens: one file's scenes, a folder, or a case."""

import re
from dataclasses import replace
from pathlib import Path

from napari_softmoe.core.errors import UsageError
from napari_softmoe.core.ids import patient_key
from napari_softmoe.heatmaps.store import open_heatmap
from napari_softmoe.models.folder import load_model
from napari_softmoe.plugin.state.recent_models import recent_models
from napari_softmoe.plugin.state.viewing import ViewedSlide, ViewingSession
from napari_softmoe.slides.address import SlideAddress, find_addresses
from napari_softmoe.slides.slide import check_mpp, open_slide
from napari_softmoe.study.study import Study, is_study, open_study


def _of_study(study: Study, case: str | None, model: str | None) -> ViewingSession:
    """A case comes with the heatmaps that the model has made of it in the study."""
    if case is None:
        raise UsageError(study.folder, "is a study", "Name a patient, or one of the patient's slides, with --case.")
    named = [entry for entry in study.entries() if entry.slide.casefold() == case.casefold()]
    named += [
        entry for entry in study.entries() if patient_key(case) and patient_key(entry.patient) == patient_key(case)
    ]
    if not named:
        raise UsageError(study.folder, f"has no patient or slide '{case}'", "Check it against cohort.csv.")
    chosen = study.load_model(model) if model else recent_models()[0]
    scored = study.scored_name(model) if model else ""
    slides = []
    for entry in (entry for entry in study.entries() if entry.person == named[0].person):
        checked = study.heatmap(scored, entry) if scored in study.scored_models() else None
        heatmaps = dict(enumerate(checked.scenes, 1)) if checked and checked.usable else {}
        slides += [ViewedSlide(address, heatmaps.get(address.scene)) for address in study.scenes(entry)]
    return ViewingSession(slides, chosen, is_case=True)


def _of_case(addresses: list[SlideAddress], case: str, folder: Path) -> list[SlideAddress]:
    """The name must end there: case 12 does not take in the slides of case 123."""
    start = re.compile(re.escape(case) + (r"(?!\d)" if case[-1:].isdigit() else r"(?![^\W\d_])"), re.IGNORECASE)
    own = [address for address in addresses if case and start.match(address.id)]
    if not own:
        raise UsageError(folder, f"has no slide whose name begins with '{case}'", "Check --case.")
    return own


def open_viewing(
    path: Path,
    *,
    heatmap: Path | None = None,
    case: str | None = None,
    model: str | None = None,
    mpp: float | None = None,
    reader: str | None = None,
) -> ViewingSession:
    """Return the session for a path. What is wrong with a single slide or its heatmap is raised at once."""
    check_mpp(mpp)
    if is_study(path):
        if heatmap or mpp or reader:
            raise UsageError(path, "is a study, which knows its slides", "Leave out --heatmap, --mpp and --reader.")
        return _of_study(open_study(path), case, model)
    addresses = find_addresses([path], mpp, reader=reader)
    addresses = addresses if case is None else _of_case(addresses, case, path)
    one_file = len({address.path for address in addresses}) == 1
    if one_file:
        open_slide(addresses[0]).close()
    slides = [ViewedSlide(address) for address in addresses]
    session = ViewingSession(slides, load_model(model) if model else recent_models()[0], is_case=one_file or bool(case))
    if heatmap:
        opened = open_heatmap(heatmap)
        own = (place for place, address in enumerate(addresses) if address.fingerprint() == opened.info.fingerprint)
        session.index = next(own, 0)
        session.slides[session.index] = replace(session.current, heatmap=opened)
        session.is_case = False  # the others would be scored by another model
    return session
