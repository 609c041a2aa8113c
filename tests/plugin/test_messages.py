"""How the windows word an error."""

import pytest
from qtpy.QtWidgets import QWidget

from napari_softmoe import SoftMoEError
from napari_softmoe.core.errors import Need
from napari_softmoe.plugin.parts.controls import Notice


@pytest.mark.parametrize("need", Need)
def test_a_window_has_its_own_words_for_every_need(qtbot, need):
    qtbot.addWidget(holder := QWidget())
    (notice := Notice()).setParent(holder)
    notice.tell(SoftMoEError("s1", "is not ready", "Add --something.", need))
    assert notice.text().startswith("s1 is not ready. ") and "--" not in notice.text()


def test_a_remedy_that_no_window_offers_is_shown_as_it_is(qtbot):
    qtbot.addWidget(holder := QWidget())
    (notice := Notice()).setParent(holder)
    notice.tell(SoftMoEError("The model", "overflows in float16", "Score with --exact."))
    assert notice.text() == "The model overflows in float16. Score with --exact."
    notice.tell(SoftMoEError("Case 3", "its slide is missing", "Skip it."))
    assert notice.text() == "Case 3: its slide is missing. Skip it."
