import os
import shutil

import pytest
from made.browsers import Rater, chromium, find_chromium
from made.rounds import build_round

from napari_softmoe import open_study
from napari_softmoe.grading.rounds import open_round


@pytest.fixture(scope="session")
def _first_round(tmp_path_factory):
    return build_round(tmp_path_factory.mktemp("round"))


@pytest.fixture(scope="session")
def copy_round(_first_round, tmp_path_factory):
    """Return a copy of the study with its round. The slides stay where they are."""

    def copy():
        folder = shutil.copytree(_first_round.study.folder, tmp_path_factory.mktemp("copy") / "study")
        return open_round(open_study(folder))

    return copy


@pytest.fixture
def round_(copy_round):
    return copy_round()


# Not for the session: Playwright keeps an event loop running, which other tests' libraries would take for theirs.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("SOFTMOE_REQUIRE_DATA") else pytest.skip)("Chromium is absent")
    with chromium() as browser:
        yield browser


@pytest.fixture
def computer(browser):
    """Return a browser with storage of its own, by default on a laptop."""
    contexts = []

    def computer(**options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1366, "height": 660}} | options))
        return contexts[-1]

    yield computer
    for context in contexts:
        context.close()


@pytest.fixture
def visit(computer):
    """Open an address in a new tab. All of a test's tabs are in one browser."""
    context = computer()
    return lambda address: Rater(context, address)
