"""The way through a list of cases, and who is who."""

import pytest

from napari_softmoe import SoftMoEError
from napari_softmoe.study.names import checked_name, lookalike, original_of, usual_spelling
from napari_softmoe.study.worklist import Worklist


class Sitter:
    """Five cases, and a clock that moves only when told to."""

    def __init__(self, answered=(), earlier=()):
        self.answered, self.now = set(answered), 100.0
        self.worklist = Worklist(5, lambda index: index not in self.answered, 0.1, earlier)
        self.worklist.clock = lambda: self.now

    def look(self, seconds):
        self.worklist.drawn()
        self.now += seconds

    def answer(self, answer="high"):
        if accepted := self.worklist.accepts(answer):
            self.answered.add(self.worklist.index)
            self.worklist.answered(answer)
            self.worklist.advance()
        return accepted


def test_back_is_the_case_last_seen():
    sitter = Sitter(answered=(0, 1))
    sitter.worklist.skip()
    for _ in range(2):
        sitter.look(1)
        assert sitter.answer()
    assert sitter.worklist.index == 2
    assert [sitter.worklist.back() and sitter.worklist.index for _ in range(4)] == [4, 3, 2, False]


def test_back_reaches_into_an_earlier_sitting():
    walk = Sitter(answered=(0, 1, 4), earlier=(1, 0, 4, 2)).worklist
    assert walk.index == 2 and walk.back() and walk.index == 4


def test_the_last_case_can_be_answered_again_in_place():
    sitter = Sitter(answered=(0, 1, 2, 3))
    sitter.look(1)
    assert sitter.answer("high") and sitter.answer("limited") and sitter.worklist.index == 4
    assert not sitter.worklist.skip() and sitter.worklist.finished == 5


def test_an_answer_counts_only_for_a_case_that_has_been_seen():
    sitter = Sitter()
    sitter.now += 60
    assert not sitter.answer()
    sitter.look(0.05)
    assert not sitter.answer()
    sitter.look(0.1)
    assert sitter.answer()
    sitter.look(0.3)
    assert not sitter.answer() and sitter.worklist.accepts("moderate")
    sitter.look(0.4)
    assert sitter.answer() and sitter.answered == {0, 1}


@pytest.mark.parametrize("typed", ["Dr. Lee", "dr lee", " DR  LEE ", "Dr.Lee", "Dr\u3000Lee"])
def test_spellings_of_one_name_are_one_person(typed):
    assert usual_spelling(typed, ["Ann", "Dr Lee"]) == "Dr Lee" and lookalike(typed, ["Dr Lee"]) is None


def test_a_near_name_is_asked_about_and_never_merged():
    known = ["Ann", "Dr Lee"]
    assert [lookalike(name, known) for name in ("Lee", "Dr Le", "Anne", "Dr Wu", "Bo")] == [
        *["Dr Lee", "Dr Lee", "Ann", None, None]
    ]
    assert usual_spelling("Anne", known) == "Anne"


@pytest.mark.parametrize(
    "name",
    [
        *(
            "Ann - Copy",
            "Ann - Copy (2)",
            "Ann copy 2",
            "Copy of Ann",
            "Ann (1)",
            "Ann (conflicted copy)",
            "Ann - 副本",
        ),
        *("Ann (laptop's conflicted copy 2025-01-02)", "Ann.sync-conflict-20250102-101500-ABC", "ann - Copy - Copy"),
    ],
)
def test_a_copied_name_is_nobody(name):
    assert original_of(name, ["Ann", name]) == "Ann" and original_of(name, ["Bo"]) is None
    with pytest.raises(SoftMoEError, match="copy of the work of Ann"):
        checked_name(name, ["Ann"])


def test_other_names_are_no_copies():
    assert not any(original_of(name, ["Ann", "endos"]) for name in ("Ann 2", "Anna", "Ann (resident)", "endoscopy"))
