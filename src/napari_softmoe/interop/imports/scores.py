"""Which of a file's columns or planes says how likely tumour is. What could mean something else gets a question."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from napari_softmoe.core.errors import HeatmapError, UsageError
from napari_softmoe.core.ids import plain_id
from napari_softmoe.core.tables import plain_header
from napari_softmoe.interop.imports.options import ImportOptions, Values
from napari_softmoe.regions.meanings import Meanings

MAX_CLASSES = 64
_ROUNDING = 1e-6
_SUM_ROUNDING = 0.03
_NEARLY_ALL = 0.9
_MEASURE = "(?:p|prob|probs|probability|probabilities|scores?|pred|prediction|logits?)"
_AFFIX = re.compile(rf"^{_MEASURE}[\W_]+(?:of[\W_]+)?|[\W_]+{_MEASURE}$", re.IGNORECASE)
_TUMOUR = re.compile(rf"{_MEASURE}?(of)?(tumou?r|malignant|cancer|carcinoma|metastasis){_MEASURE}?(percent|pct)?")
_ANY_SCORE = re.compile(rf"({_MEASURE}s?|value|(attention|attn)(scores?|weights?)?)(percent|pct)?")
CLASS_COLUMN = re.compile(r"(pred|predicted|top)?(class|classification|label|category)(name|id|index)?|predictions?")
_IS_A_MEASURE = re.compile("prob|score|logit|attention|attn")


@dataclass(frozen=True, eq=False)
class Column:
    """A column, a measurement, a dataset or a plane. It holds texts if ``fault`` says why it holds no numbers."""

    name: str
    values: NDArray[Any]
    fault: HeatmapError | None = None

    @property
    def plain(self) -> str:
        return plain_header(self.name)

    @property
    def class_name(self) -> str:
        """The name less the word for what is measured: ``Tumor`` for ``prob_Tumor`` and for ``P(Tumor)``."""
        bare = _AFFIX.sub("", self.name)
        return bare if "(" in bare else bare.removesuffix(")")

    @property
    def affix(self) -> str:
        """That word, which the columns of all classes share."""
        return "".join(_AFFIX.findall(self.name)).casefold()

    @property
    def holds_classes(self) -> bool:
        """Whether it is named like a column with each tile's class."""
        return bool(CLASS_COLUMN.fullmatch(self.plain))

    @property
    def filled(self) -> NDArray[np.bool_]:
        return np.asarray(self.values != "" if self.fault else ~np.isnan(self.values))


@dataclass(frozen=True, eq=False)
class Scores:
    """The score for tumour of each tile or pixel. ``shares`` yields the probability of each of the ``classes``."""

    values: NDArray[Any]
    kind: Values
    classes: tuple[str, ...] = ()
    tumour: tuple[str, ...] = ()
    shares: Callable[[], Iterator[NDArray[Any]]] = lambda: iter(())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(filter(None, names[:20])) or "none"


def _key(name: str) -> str:
    return re.sub(r"^(class|plane)(?=\d)", "", plain_header(plain_id(name))).replace("tumour", "tumor")


def _is_tumour(name: str) -> bool:
    return Meanings().of(name) == "tumor"


def _which_classes(path: Path, names: Sequence[str], what: str, otherwise: str = "") -> HeatmapError:
    cause = f"has {what}, and does not say which of them count as tumour: {_listed(names)}"
    return HeatmapError(path, cause, f"Name them with --tumour-classes, with commas between.{otherwise}")


def _understood(names: Sequence[str]) -> bool:
    return all(Meanings().of(name) in ("tumor", "other") for name in names)


def _kind(path: Path, column: Column, options: ImportOptions) -> Values:
    """Tell probabilities, percentages and logits from scores that can only be ranked."""
    if not column.filled.any():
        raise HeatmapError(path, "holds no scores", "Choose the right file.")
    if np.isinf(column.values).any():
        raise HeatmapError(path, "holds scores that are infinite", "Export it again.")
    low, high = np.nanmin(column.values), np.nanmax(column.values)
    kind = options.values or ("logit" if "logit" in column.plain else None)
    if not kind and re.search("%|percent|pct", column.name, re.IGNORECASE):
        if high <= 1:
            cause = f"has no '{column.name}' above 1, so these could be percentages or probabilities"
            raise HeatmapError(path, cause, "Give --values percent or --values probability.")
        kind = "percent"
    in_range = low >= -_ROUNDING and high <= (100 if kind == "percent" else 1) + _ROUNDING
    if kind in ("probability", "percent") and not in_range:
        cause = f"has scores from {low:g} to {high:g}, which are no probabilities"
        raise HeatmapError(path, cause, "Use --values percent, --values logit or --values rank.")
    kind = kind or ("probability" if in_range and not re.search("attention|attn", column.plain) else "rank")
    if kind == "rank" and options.cutoff is None:
        raise UsageError(
            path,
            f"has attention or other scores ({low:g} to {high:g}) with no natural cutoff, so they are shown as ranks",
            "Say which rank outlines tumour: --cutoff 0.9 takes the highest tenth of each slide. "
            "If they are probabilities, percentages or logits after all, say so with --values.",
        )
    return kind


def _as_one_score(path: Path, column: Column, options: ImportOptions) -> Scores:
    if column.fault:
        raise column.fault
    kind = _kind(path, column, options)
    return Scores(column.values / 100, "probability") if kind == "percent" else Scores(column.values, kind)


def _holds_labels(column: Column, options: ImportOptions) -> bool:
    """Tell a column that names or numbers each tile's class from one that measures something."""
    if column.fault:
        return column.holds_classes or bool(options.tumour_classes)
    if options.values or _IS_A_MEASURE.search(column.plain) or _TUMOUR.fullmatch(column.plain):
        return False
    known = column.values[column.filled]
    if not len(known) or (known != known.round()).any():
        return False
    return bool(options.tumour_classes or known.any()) and len(np.unique(known)) <= MAX_CLASSES


def _from_labels(path: Path, column: Column, options: ImportOptions, remarks: list[str]) -> Scores:
    filled = column.filled
    labels = np.unique(column.values[filled])
    if len(labels) > MAX_CLASSES:
        raise HeatmapError(path, f"has over {MAX_CLASSES} classes, the limit", "Name the score with --score-column.")
    names = tuple(str(label) if column.fault else f"{label:.0f}" for label in labels)
    wanted = {_key(name) for name in options.tumour_classes}
    tumour = tuple(name for name in names if (_key(name) in wanted if wanted else _is_tumour(name)))
    if not (wanted or _understood(names)):
        raise _which_classes(path, names, "classes, not scores", " If they are scores after all, give --values.")
    if wanted and not tumour:
        # A benign slide lacks the class, and so does a slip of the pen.
        if any(map(_is_tumour, names)) or all(name.isdecimal() for name in names) != "".join(wanted).isdecimal():
            raise _which_classes(path, names, f"no class {_listed(options.tumour_classes)}, but others")
        remarks.append(f"No part of it has the class {_listed(options.tumour_classes)}. It has: {_listed(names)}.")

    def share(*chosen: str) -> NDArray[np.float32]:
        present = np.isin(column.values, labels[[name in chosen for name in names]])
        return np.where(filled, present, np.float32("nan"))

    return Scores(share(*tumour), "probability", names, tumour, lambda: map(share, names))


def add_up_to(total: float, parts: Sequence[NDArray[Any]]) -> bool:
    """Tell the probabilities of classes that exclude each other. Where a tool scored nothing, all may be 0."""
    sums = np.asarray(np.sum(parts, axis=0, dtype=np.float32) / total)
    return bool((sums > 0).any() and (abs(sums[sums > 0] - 1) <= _SUM_ROUNDING).mean() > _NEARLY_ALL)


def _class_groups(columns: Sequence[Column], options: ImportOptions) -> Iterator[list[Column]]:
    """Yield each set of columns that has one for every class: probabilities that add up to 1, or logits."""
    numeric = [one for one in columns if not one.fault and not one.holds_classes and one.filled.any()]
    total = 100 if options.values == "percent" else 1
    shares = [one for one in numeric if np.nanmin(one.values) >= 0 and np.nanmax(one.values) <= total + _ROUNDING]
    measured = [one for one in shares if one.affix]
    for group in (measured, [one for one in shares if one not in measured], shares):
        if len(group) > 1 and options.values != "logit" and add_up_to(total, [one.values for one in group]):
            yield group
    logits = [one for one in numeric if "logit" in one.plain]
    if options.values == "logit" and not logits:
        logits = [one for one in numeric if one.class_name.isdecimal() or Meanings().of(one.class_name)]
    if len(logits) > 1:
        yield logits


def _from_group(path: Path, group: Sequence[Column], tumour: Sequence[Column], options: ImportOptions) -> Scores:
    names = tuple(column.class_name for column in group)
    if len(group) > MAX_CLASSES:
        raise HeatmapError(path, f"has over {MAX_CLASSES} classes, the limit", "Export only the score for tumour.")
    if len(tumour) == len(group):
        raise HeatmapError(path, f"would have only tumour classes: {_listed(names)}", "Name fewer in --tumour-classes.")
    chosen = tuple(column.class_name for column in tumour)
    if options.values == "logit" or all("logit" in column.plain for column in group):
        sides = [[one.values for one in group if (one in tumour) == side] for side in (True, False)]
        for_tumour, against = (logsumexp(side, axis=0) for side in sides)
        everything = np.logaddexp(for_tumour, against)
        values = _as_one_score(path, Column("logit", for_tumour - against), options)
        return Scores(values.values, values.kind, names, chosen, lambda: (np.exp(c.values - everything) for c in group))
    total = 100 if options.values == "percent" else 1
    summed = np.sum([column.values for column in tumour], axis=0).clip(0, total)
    values = _as_one_score(path, Column("", summed), options)
    return Scores(values.values, values.kind, names, chosen, lambda: (column.values / total for column in group))


def _called(name: str, columns: Sequence[Column]) -> list[Column]:
    exact = [column for column in columns if column.plain == plain_header(name)]
    return exact or [column for column in columns if _key(column.class_name) == _key(name)]


def _named(path: Path, name: str, columns: Sequence[Column], option: str) -> Column:
    found = _called(name, columns)
    if len(found) != 1:
        cause = f"has no one '{name}' (it has: {_listed([column.name for column in columns])})"
        raise HeatmapError(path, cause, f"Name it with {option}.")
    return found[0]


def _matching(pattern: re.Pattern[str], columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if pattern.fullmatch(column.plain)]


def _refuse_confidence(path: Path, score: Column, columns: Sequence[Column]) -> None:
    """Beside each tile's class, a bare "probability" may be that of the class, whichever it is."""
    for column in _matching(CLASS_COLUMN, columns):
        if score.fault or column is score:
            continue
        labels = np.unique(column.values[column.filled & (score.values >= 0.5)]).tolist()
        if not all(_is_tumour(label) or label.casefold() == "true" if column.fault else label == 1 for label in labels):
            raise HeatmapError(
                path,
                f"has '{score.name}' beside '{column.name}', so it may say how sure that class is, and not tumour",
                f'If it is the score for tumour, give --score-column "{score.name}". '
                f'To go by the classes, give --score-column "{column.name}" and --tumour-classes.',
            )


def _refuse_other_tumour_columns(path: Path, score: Column, columns: Sequence[Column]) -> None:
    """``prob_DCIS`` may be tumour as well as ``prob_Tumor`` is, even where the classes do not add up to 1."""
    for column in columns:
        if column is score or column.affix != score.affix or column.holds_classes:
            continue
        if column.fault:
            raise column.fault
        if Meanings().of(column.class_name) != "other":
            cause = f"has '{column.name}' beside '{score.name}', and does not say whether that is tumour too"
            raise HeatmapError(path, cause, f'To read only the one, give --score-column "{score.name}".')


def _usual_column(path: Path, columns: Sequence[Column], options: ImportOptions) -> Column:
    """Return the one column whose name says that it is the score or, failing that, the class."""
    if len(columns) == 1 and not columns[0].name:
        return columns[0]
    classes = [column for column in _matching(CLASS_COLUMN, columns) if column.filled.any()]
    scores = _matching(_TUMOUR, columns) or _matching(_ANY_SCORE, columns)
    found = classes if options.tumour_classes else scores or classes
    if len(found) != 1:
        names = _listed([column.name for column in columns])
        cause = f"does not say which of its values is the score for tumour (it has: {names})"
        raise HeatmapError(path, cause, "Name it with --score-column.")
    if _ANY_SCORE.fullmatch(found[0].plain):
        _refuse_confidence(path, found[0], columns)
    elif found[0].affix:
        _refuse_other_tumour_columns(path, found[0], columns)
    return found[0]


def _usual_tumour(path: Path, group: Sequence[Column]) -> list[Column]:
    names = [column.class_name for column in group]
    tumour = [column for column in group if _is_tumour(column.class_name) or _TUMOUR.fullmatch(column.plain)]
    if tumour and (len(group) == 2 or _understood(names)):
        return tumour
    means = [f"{name} (mean {np.nanmean(one.values):.2f})" for name, one in zip(names, group, strict=True)]
    raise _which_classes(path, means, f"a score for each of {len(group)} classes")


def choose_scores(path: Path, columns: Sequence[Column], options: ImportOptions, remarks: list[str]) -> Scores:
    """Return the score for tumour, with every class's probability if the file has them."""
    groups = list(_class_groups(columns, options))
    named = _named(path, options.score, columns, "--score-column") if options.score else None
    group = next((group for group in groups if named is None or named in group), None)
    if group:
        told = [_named(path, name, group, "--tumour-classes") for name in options.tumour_classes]
        tumour = list(dict.fromkeys(told)) or ([named] if named else _usual_tumour(path, group))
        return _from_group(path, group, tumour, options)
    if (
        not named
        and len(options.tumour_classes) == 1
        and len(found := _called(options.tumour_classes[0], columns)) == 1
    ):
        return _as_one_score(path, found[0], options)
    column = named or _usual_column(path, columns, options)
    if _holds_labels(column, options):
        return _from_labels(path, column, options, remarks)
    if options.tumour_classes:
        raise HeatmapError(path, "has one score and no classes", "Leave out --tumour-classes.")
    return _as_one_score(path, column, options)
