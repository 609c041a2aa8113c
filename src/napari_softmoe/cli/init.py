"""``init``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from napari_softmoe.cli.console import (
    ColumnOption,
    EncodingOption,
    LabelsOption,
    NoHeaderOption,
    SeedOption,
    SheetOption,
    StudyArgument,
    pairs,
    warn,
)


def init(
    study: StudyArgument,
    table: Annotated[Path, typer.Option(help="The labels: CSV, TSV or xlsx.")],
    slides: Annotated[Path, typer.Option(help="The folder of slides. Its subfolders are searched too.")],
    seed: SeedOption = 0,
    labels: LabelsOption = None,
    mpp: Annotated[
        float | None, typer.Option(help="µm per pixel, for slides that have none in the table or the file.")
    ] = None,
    slide_column: ColumnOption = None,
    label_column: ColumnOption = None,
    patient_column: ColumnOption = None,
    patients: Annotated[
        Literal["names", "folders", "unrelated"] | None,
        typer.Option(
            help="Without a patient column: the names begin with the patient, each folder is one, or each slide is."
        ),
    ] = None,
    organ_column: ColumnOption = None,
    split_column: ColumnOption = None,
    mpp_column: ColumnOption = None,
    excluded_column: ColumnOption = None,
    no_header: NoHeaderOption = False,
    encoding: EncodingOption = "utf-8-sig",
    sheet: SheetOption = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Let a slide take the place of another that has its id in the study.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and write nothing.")] = False,
) -> None:
    """Check a label table against the slides, split by patient and write a study. Run it again to add slides.

    What was typed into the study's cohort.csv stays, and a copy is kept under backups before anything changes.
    """
    from napari_softmoe.study.intake import OPTIONAL, REQUIRED, init_study
    from napari_softmoe.study.tables import TableOptions

    named = (slide_column, label_column, patient_column, organ_column, split_column, mpp_column, excluded_column)
    columns = {role: name for role, name in zip((*REQUIRED, *OPTIONAL), named, strict=True) if name}
    options = TableOptions(columns, not no_header, encoding, sheet)
    intake = init_study(
        study,
        table,
        slides,
        seed=seed,
        options=options,
        labels=pairs(labels),
        mpp=mpp,
        patients=patients,
        replace=replace,
        dry_run=dry_run,
    )
    print("\n".join([*intake.summary(), "Nothing was written." if dry_run else f"Wrote {study / 'cohort.csv'}."]))
    if intake.problems:
        warn("\n  ".join([f"Left out of {table}; correct these and run init again:", *intake.problems]))
        raise typer.Exit(1)
