import zipfile
from pathlib import Path

import numpy as np
import shapely
import tomli_w

from made.slides import section, write_tiff
from napari_softmoe import open_study
from napari_softmoe.annotation.session import AnnotationSession
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.submission import Grade
from napari_softmoe.models.folder import load_model
from napari_softmoe.models.predictors import open_predictor
from napari_softmoe.scoring.batch import Batch, Job
from napari_softmoe.scoring.run import Scorer
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.study.owners import claim_folder

CELL_PX = 32
TOY = {
    "extends": "paper",
    "backbone": {"patch_px": 8, "width": 16, "depth": 2, "heads": 2},
    "input": {"mpp": 2.0, "instance_px": CELL_PX, "input_px": CELL_PX},
    "tail": {"blocks": 1, "experts": 4, "slots": 2},
    "augment": {"stain": 0.0},
    "training": {"steps": 120, "learning_rate": 3e-3, "validate_every": 60, "candidate_bags": 6},
    "hardware": {"checkpointing": False},
    "verdict": {"rule": "top_k"},
}
SPLITS = ["train"] * 8 + ["validation"] * 4 + ["test"] * 6


def lesion_of(number):
    """Odd slides have one lesion of 3 x 3 instances: a thirtieth of their tissue."""
    x, y = np.random.default_rng(number).integers((1, 1), (19, 12)) * CELL_PX
    return (x, y, x + 3 * CELL_PX, y + 3 * CELL_PX) if number % 2 else None


def write_cohort(folder):
    rows = ["slide,patient,organ,label,split"]
    for number, split in enumerate([*SPLITS, ""]):
        write_tiff(
            folder / "slides" / f"s{number:02}.tif", section(768, 512, (32, 32, 736, 480), lesion_of(number), number)
        )
        label = ("benign", "malignant")[number % 2] if split else "borderline"
        rows.append(f"s{number:02},patient {number},{('lung', 'breast')[number // 2 % 2]},{label},{split}")
    (folder / "labels.csv").write_text("\n".join(rows))


def keep_only(study, *slides):
    cohort = study.folder / "cohort.csv"
    header, *rows = cohort.read_text().splitlines()
    cohort.write_text("\n".join([header, *(row for row in rows if row.startswith(slides))]))
    return open_study(study.folder)


def write_recipe(path, **changes):
    path.write_text(tomli_w.dumps(TOY | {name: TOY.get(name, {}) | table for name, table in changes.items()}))
    return path


def unpack_toy(name, folder):
    """Lay out a stored model that was once trained on `write_cohort`'s slides: toy by TOY, or fine by `fine_recipe`."""
    with zipfile.ZipFile(Path(__file__).with_name("toy_models.zip")) as archive:
        archive.extractall(folder, [file for file in archive.namelist() if file.startswith(f"{name}/")])
    return load_model(folder / name)


def build_trained_study(folder):
    write_cohort(folder)
    take_in(folder / "study", folder / "labels.csv", folder / "slides")
    study = open_study(folder / "study")
    model = unpack_toy("toy", study.folder / "models")
    jobs = [Job(study.slide_path(entry)) for entry in study.entries("test", "gray_zone")]
    list(Batch(Scorer(open_predictor(model, "cpu")), claim_folder(study, model).folder).score(jobs))
    return study


def add_grades_and_regions(study, raters):
    """Each synthetic rater draws the true lesions, calls their heatmaps high, and sees no lesion on the others."""
    round_, _ = draw_round(study, "r1", RoundOptions(["toy"], repeats=2))
    for rater in raters:
        queue = AnnotationSession(study, rater)
        for scene in queue.scenes:
            drawing = queue.load(scene)[1]
            if box := lesion_of(int(scene.id[1:])):
                drawing.stroke("tumor", shapely.box(*box).exterior.coords)
            drawing.finish("done" if box else "no_tumor")
        queue.close()
        session = RoundSession(round_, rater)
        for case in session.cases:
            session.show(case.alias, round_.heatmap(case))
            opinion = ("high", "") if lesion_of(int(case.slide[1:])) else ("limited", "no_visible_lesion")
            session.save(Grade(*opinion, comment=rater), {})
    return round_
