"""``init``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import napari_softmoe as softmoe
from napari_softmoe.cli.console import terminal
from napari_softmoe.cli.options import (
    ColumnOption,
    EncodingOption,
    LabelsOption,
    NoHeaderOption,
    SeedOption,
    SheetOption,
    StudyArgument,
    columns_by_role,
    pairs,
)


def init(
    study: StudyArgument,
    table: Annotated[Path, typer.Option(help="The labels: CSV, TSV or xlsx.")],
    slides: Annotated[Path, typer.Option(help="The folder of slides. Its subfolders are searched too.")],
    seed: SeedOption = 0,
    shares: Annotated[
        str | None, typer.Option(help="The shares of train, validation and test. By default 70/15/15.")
    ] = None,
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
    columns = columns_by_role(slide=slide_column, label=label_column, patient=patient_column, organ=organ_column)
    columns |= columns_by_role(split=split_column, mpp=mpp_column, excluded=excluded_column)
    with terminal() as listener:
        softmoe.init_study(
            study,
            table,
            slides,
            seed=seed,
            shares=shares,
            labels=pairs(labels),
            columns=columns,
            mpp=mpp,
            patients=patients,
            sheet=sheet,
            encoding=encoding,
            header=not no_header,
            replace=replace,
            dry_run=dry_run,
            listener=listener,
        )
