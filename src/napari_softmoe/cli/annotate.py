"""``annotate``."""

from napari_softmoe.cli.console import RaterOption, SplitOption, StudyArgument, checked_study, require_window


def annotate(study: StudyArgument, split: SplitOption = None, rater: RaterOption = None) -> None:
    """Open a window for drawing lesions, by default on the test slides."""

    opened = checked_study(study)
    splits = opened.chosen_splits(split or ["test"])
    require_window()

    from napari_softmoe.plugin import windows

    window = windows.drawing_window(opened, splits)
    window.panel.sign_in.name.setCurrentText(rater or "")
    windows.run(window)
