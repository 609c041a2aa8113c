"""``serve``, ``export round`` and ``grades``."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_softmoe.core.errors import SoftMoEError, UsageError
from napari_softmoe.core.progress import PYTHON, Listener
from napari_softmoe.core.words import counted, significant
from napari_softmoe.grading.rounds import Round, open_round
from napari_softmoe.grading.tally import graded_counts, included_cases, round_raters
from napari_softmoe.study.names import distinct, lookalike, name_key
from napari_softmoe.study.study import Study
from napari_softmoe.web import server
from napari_softmoe.web.address import LOOPBACK, PORT, Address
from napari_softmoe.web.certificates import fingerprint
from napari_softmoe.web.contents import INDEX, rater_key
from napari_softmoe.web.entries import import_file
from napari_softmoe.web.folder import MAGNIFICATION, FolderExport
from napari_softmoe.web.guard import LINK_MARK
from napari_softmoe.web.links import Links
from napari_softmoe.web.served import ServedRound
from napari_softmoe.workflows.calling import Names, PathLike, current_study, data_frame, optional_path, several

if TYPE_CHECKING:
    import pandas as pd

_OUTCOMES = {"saved": "new", "repeated": "known already", "outdated": "older than the study's", "refused": "refused"}


class _Printing(Listener):
    """A function that does not return has to print its links."""

    def say(self, message: object) -> None:
        print(message, flush=True)


_PRINTING = _Printing()


def _warn_of_typos(round_: Round, names: Names, listener: Listener) -> None:
    known = round_raters(round_)
    for name in several(names):
        if meant := lookalike(name, known):
            listener.warn(f"{name} will be a new rater. If you meant {meant}, give that name, or they grade twice.")


def _who_can_connect(address: Address, given: Address) -> str:
    if address.is_private:
        return "The links work on this computer only."
    if address.certificate and not given.certificate:
        return (
            "Each browser will warn once that it does not know this computer's certificate. Its SHA-256 fingerprint is "
            f"{fingerprint(address.certificate)}."
        )
    return "Whoever has a link can see the round's slides."


def serve_round(
    study: Study | PathLike,
    round_name: str | None = None,
    raters: Names = (),
    *,
    host: str = LOOPBACK,
    port: int = PORT,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    proxy: str | None = None,
    listener: Listener = _PRINTING,
) -> None:
    """Print a link for each rater, and serve a round to their browsers until interrupted.

    Without ``raters``, the links are for those who have one already or, if no one has, those named for the round.
    """
    round_ = open_round(current_study(study, listener), round_name)
    links = Links(round_)
    earlier = links.raters()
    names = distinct(several(raters) or earlier or round_.plan.orders)
    if not names:
        raise UsageError(f"The round {round_.plan.name}", "has no raters yet", "Name each with --rater.")
    _warn_of_typos(round_, names, listener)
    given = Address(host, port, optional_path(certificate), optional_path(key), proxy)
    address = given.secured()
    with address.listen() as listening:
        address = replace(address, port=listening.getsockname()[1])
        served = ServedRound(round_, listener)
        app = server.make_app(served, address)
        names = [served.book(name).rater for name in names]
        for name in names:
            listener.say(f"{name}: {address.url}/{rater_key(round_, name)}/{LINK_MARK}{links.add(name)}")
        listener.say(f"Give each rater their own link. {_who_can_connect(address, given)}")
        if earlier:
            listener.say(f"The earlier links of {', '.join(earlier)} work too, until you revoke them.")
        for name in links.raters():
            served.tell_progress(name)
        listener.say(f"Serving the round {round_.plan.name} until you stop it.")
        with suppress(KeyboardInterrupt):
            server.run(app, address, listening)


def revoke_links(
    study: Study | PathLike, round_name: str | None, raters: Names, *, listener: Listener = PYTHON
) -> None:
    """End every link that these raters have to a round, even while it is being served. Their grades stay."""
    round_ = open_round(current_study(study, listener), round_name)
    Links(round_).revoke(several(raters))
    listener.say(f"The links of {', '.join(several(raters))} to the round {round_.plan.name} no longer work.")


def export_round(
    study: Study | PathLike,
    round_name: str | None,
    rater: str,
    out: PathLike,
    *,
    magnification: float = MAGNIFICATION,
    dry_run: bool = False,
    listener: Listener = PYTHON,
) -> int:
    """Write a folder in which one rater grades a round, or finish one. Return its estimated size in bytes."""
    round_ = open_round(current_study(study, listener), round_name)
    _warn_of_typos(round_, rater, listener)
    export = FolderExport(round_, rater, Path(out), magnification, listener)
    megabytes = export.size_bytes / 1e6
    size = f"{significant(megabytes, 2)} MB" if megabytes < 1000 else f"{significant(megabytes / 1000, 2)} GB"
    listener.say(f"The folder will take about {size}, in {counted(export.tile_count, 'tile')}.")
    if not dry_run:
        export.write()
        listener.say(f"Wrote {out}. Give the whole folder to {export.rater}, who double-clicks {INDEX} in it.")
    return export.size_bytes


def _progress(round_: Round, rater: str) -> str:
    graded = {name_key(name): count for name, count in graded_counts(round_).items()}[name_key(rater)]
    return f"{rater} has graded {graded} of {len(included_cases(round_))} in the round {round_.plan.name}."


def import_grades(study: Study | PathLike, *files: PathLike, listener: Listener = PYTHON) -> "pd.DataFrame":
    """Take in the files that raters saved from exported folders. Return how many entries of each were new."""
    opened = current_study(study, listener)
    rows = []
    for path in map(Path, files):
        try:
            imported = import_file(path, opened)
        except SoftMoEError as error:
            listener.fail(error)
            continue
        listener.warn(*(f"{path}: {remark}" for remark in dict.fromkeys(imported.remarks)))
        counts = {outcome: imported.outcomes[outcome] for outcome in _OUTCOMES}
        told = ", ".join(f"{count} {_OUTCOMES[outcome]}" for outcome, count in counts.items() if count)
        listener.say(f"{path}: {told or 'no grades'}. {_progress(imported.round, imported.rater)}")
        rows.append({"file": str(path), "round": imported.round.plan.name, "rater": imported.rater, **counts})
    return data_frame(rows, ["file", "round", "rater", *_OUTCOMES])
