"""Two raters grade and draw in one folder, and are killed at random moments."""

import sys

import pytest
from made.processes import python

from napari_softmoe import read_regions
from napari_softmoe.annotation.drawings import regions_path
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.store import read_grades

# Forking a process that has imported everything is what makes 50 kills quick.
KILLER = """
import os, random, signal, sys, time
from napari_softmoe import open_study
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.annotation.drawings import Scene
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.rounds import open_round

study = open_study(sys.argv[1])
round_ = open_round(study)
heatmap = round_.heatmap(case := round_.plan.cases[0])

def work(rater, life, started):
    session, queue = RoundSession(round_, rater), AnnotationSession(study, rater)
    drawing = queue.load(Scene(study.entry("s13")))[1]
    session.show(case.alias, heatmap)
    os.write(started, b".")
    for step in range(500):
        session.save(Grade("high", comment=f"{life} {step}"), {})
        os.write(1, f"grade {rater} {life} {step}\\n".encode())
        drawing.stroke("tumor", [(step, life), (step + 1, life), (step, life + 1)])
        os.write(1, f"stroke {rater} {life} {step}\\n".encode())

random.seed(0)
AnnotationSession(study, "warm").load(Scene(study.entry("s13")))
for life in range(25):
    children = []
    for rater in "ab":
        waiting, started = os.pipe()
        if not (child := os.fork()):
            try:
                work(rater, life, started)
            finally:
                os._exit(1)
        os.close(started)
        assert os.read(waiting, 1), "the last kill left something that cannot be opened"
        children.append(child)
    for child in children:
        time.sleep(random.uniform(0, 0.06))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_50_kills_lose_nothing_that_was_confirmed(study):
    round_, _ = draw_round(study, "r", RoundOptions(["toy"]))
    confirmed = {tuple(line.split()) for line in python(KILLER, study.folder).splitlines()}
    kept = set()
    for rater in "ab":
        kept |= {("grade", rater, *r.comment.split()) for r in read_grades(round_.grades_folder / f"{rater}.sqlite")}
        corners = (region.geometry.bounds for region in read_regions(regions_path(study, rater, "s13")).regions)
        kept |= {("stroke", rater, f"{y:.0f}", f"{x:.0f}") for x, y, _, _ in corners}
    assert len({found[:2] for found in confirmed}) == 4
    assert confirmed <= kept
