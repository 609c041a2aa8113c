"""The report's plots, as SVG."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_curve

from napari_softmoe.heatmaps.picture import OPACITY, colours
from napari_softmoe.reports.statistics.classification import SlideOutcome, scored

P = ParamSpec("P")
Groups = Mapping[str, Sequence[SlideOutcome]]
_SIDE_INCHES = 3.4
"""The width of one column in most journals."""
_LEGEND_LINE_INCHES = 0.17
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "napari-softmoe",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "--", "-.", ":"]) * cycler(color=_COLOURS),
    "figure.constrained_layout.use": True,
}


def _svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            text = io.StringIO()
            draw(*arguments, **options).savefig(text, format="svg", metadata={"Date": None})
        return text.getvalue()

    return drawn


def _unit_square(title: str, across: str, up: str, *, diagonal: bool = True) -> tuple[Figure, Any]:
    figure = Figure(figsize=(_SIDE_INCHES, _SIDE_INCHES))
    axes = figure.subplots()
    axes.set(title=_short(title, 44), xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="#999999", linewidth=1)
    return figure, axes


def _short(text: str, most: int = 28) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def _legend(figure: Figure, lines: Sequence[tuple[str, Any]]) -> None:
    """Put the legend below the plot, where it covers no curve."""
    if lines:
        figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * len(lines))
        labels = [f" {label}" for label, _ in lines]  # matplotlib drops a label that starts with an underscore
        figure.legend([line for _, line in lines], labels, frameon=False, loc="outside lower center", fontsize=8)


def _with_both_labels(groups: Groups) -> dict[str, tuple[Any, Any]]:
    found = {name: scored(outcomes)[1:] for name, outcomes in groups.items()}
    return {name: pair for name, pair in found.items() if len(set(pair[0])) == 2}


@_svg
def roc(groups: Groups, title: str) -> Figure:
    """Plot one curve per group, with a dot at its operating point."""
    figure, axes = _unit_square(title, "1 – specificity", "Sensitivity")
    lines = []
    for name, (malignant, scores) in _with_both_labels(groups).items():
        alarms, hits, _ = roc_curve(malignant, scores)
        (line,) = axes.plot(alarms, hits)
        lines.append((f"{_short(name)}: AUC {auc(alarms, hits):.3f}, n = {len(scores)}", line))
        judged = [outcome for outcome in groups[name] if outcome.called_malignant is not None]
        called = [[bool(o.called_malignant) for o in judged if o.malignant == label] for label in (False, True)]
        if all(called):
            axes.scatter(*map(np.mean, called), color=line.get_color(), zorder=3)
    _legend(figure, lines)
    return figure


@_svg
def precision_recall(groups: Groups) -> Figure:
    figure, axes = _unit_square("Precision and recall", "Recall", "Precision", diagonal=False)
    lines = []
    for name, (malignant, scores) in _with_both_labels(groups).items():
        precision, recall, _ = precision_recall_curve(malignant, scores)
        (line,) = axes.step(recall, precision, where="post")
        lines.append((f"{_short(name)}: PR-AUC {average_precision_score(malignant, scores):.3f}", line))
    _legend(figure, lines)
    return figure


@_svg
def calibration(groups: Groups) -> Figure:
    """Plot the malignant share against the predicted probability, in bins of about ten slides or more."""
    figure, axes = _unit_square("Calibration", "Predicted probability", "Malignant share")
    lines = []
    for name, outcomes in groups.items():
        known = [(outcome.malignant, outcome.probability) for outcome in outcomes if outcome.probability is not None]
        if known:
            bins = min(10, max(2, len(known) // 10))
            share, mean = calibration_curve(*zip(*known, strict=True), pos_label=True, n_bins=bins, strategy="quantile")
            (line,) = axes.plot(mean, share, marker="o")
            lines.append((_short(name), line))
    _legend(figure, lines)
    return figure


@_svg
def learning_curve(points: Sequence[Mapping[str, float | None]], model: str) -> Figure:
    """Plot the losses and the validation AUC against the step."""
    figure = Figure(figsize=(2 * _SIDE_INCHES, 2.8))
    loss, ranking = figure.subplots(1, 2)
    loss.set(title=_short(model, 44), xlabel="Step", ylabel="Loss")
    ranking.set(xlabel="Step", ylabel="AUC on sampled validation tiles", ylim=(-0.02, 1.02))
    ranking.axhline(0.5, linestyle=":", color="#999999", linewidth=1)

    def plot(axes: Any, column: str, colour: str) -> Any:
        steps, values = np.array([(point["step"], point[column]) for point in points], np.float64).T
        return axes.plot(steps, values, ".-", color=colour)[0]

    lines = [plot(loss, "train_loss", _COLOURS[0]), plot(loss, "validation_loss", _COLOURS[1])]
    plot(ranking, "validation_auc", _COLOURS[1])
    figure.legend(lines, ["training", "validation"], frameon=False, loc="outside lower center", ncols=2, fontsize=8)
    return figure


@_svg
def colour_bar() -> Figure:
    """Draw the heatmaps' scale as it looks on white."""
    figure = Figure(figsize=(_SIDE_INCHES, 0.7))
    axes = figure.subplots()
    ramp = colours(np.linspace(0, 1, 256)) * [1, 1, 1, OPACITY]
    axes.imshow(ramp[None], extent=(0, 1, 0, 1), aspect="auto")
    axes.set(yticks=[], xlabel="Probability of cancer")
    axes.spines[:].set_visible(True)
    return figure


@_svg
def strips(groups: Mapping[str, Sequence[float]], title: str, up: str, line: float | None = None) -> Figure:
    """Plot every value as a dot above its group, with each group's median and an optional threshold."""
    figure = Figure(figsize=(_SIDE_INCHES, _SIDE_INCHES))
    axes = figure.subplots()
    rng = np.random.default_rng(0)
    for at, values in enumerate(groups.values()):
        axes.plot(at + rng.uniform(-0.18, 0.18, len(values)), values, "o", markersize=4, alpha=0.6)
        if values:
            axes.hlines(np.median(values), at - 0.3, at + 0.3, color="black")
    if line is not None:
        axes.axhline(line, linestyle=":", color="#555555")
    axes.set_xticks(range(len(groups)), [f"{name}\n({len(values)})" for name, values in groups.items()])
    axes.set(title=_short(title, 44), ylabel=up, xlim=(-0.6, len(groups) - 0.4))
    return figure


@_svg
def froc(curves: Mapping[str, tuple[Any, Any]], rates: Sequence[float], title: str) -> Figure:
    """Plot sensitivity against false alarms a slide. A dot marks the model's own cutoff, where the curve ends."""
    figure, axes = _unit_square(title, "False alarms a slide", "Lesions found", diagonal=False)
    axes.set_xscale("symlog", base=2, linthresh=rates[0])
    axes.set_xticks([0, *rates], [f"{rate:g}" for rate in (0, *rates)])
    axes.set_xlim(-0.02, 1.2 * rates[-1])
    lines = []
    for name, (alarms, sensitivity) in curves.items():
        (line,) = axes.step([*alarms, max(alarms[-1], rates[-1])], [*sensitivity, sensitivity[-1]], where="post")
        axes.scatter(alarms[-1], sensitivity[-1], color=line.get_color(), zorder=3)
        lines.append((name, line))
    _legend(figure, lines)
    return figure


@_svg
def bland_altman(
    measured: Sequence[float], drawn: Sequence[float], levels: Sequence[float | None], title: str, measure: str
) -> Figure:
    """Plot each slide's difference against its mean. ``levels`` are the bias and the two limits of agreement."""
    figure = Figure(figsize=(_SIDE_INCHES, _SIDE_INCHES))
    axes = figure.subplots()
    axes.plot(np.add(measured, drawn) / 2, np.subtract(measured, drawn), "o", markersize=4, alpha=0.6)
    axes.axhline(0, linestyle=":", color="#999999", linewidth=1)
    for level, style in zip(levels, ("-", "--", "--"), strict=True):
        if level is not None:
            axes.axhline(level, linestyle=style, color="black", linewidth=1)
    axes.set(title=_short(title, 44), xlabel=f"{measure}: mean of the two", ylabel="The model's less the drawn")
    return figure


@_svg
def flow_chart(total: str, aside: str, splits: Sequence[str], kept: str) -> Figure:
    """Draw how the slides of the table became the splits."""
    figure = Figure(figsize=(8, 3.2))
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.axis("off")
    box = {"boxstyle": "round,pad=0.5", "facecolor": "#eef3f8", "edgecolor": "#55708c"}

    def node(text: str, x: float, y: float) -> Any:
        return axes.text(x, y, text, ha="center", va="center", bbox=box).get_bbox_patch()

    def arrow(start: tuple[float, float], end: tuple[float, float], target: Any) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "#55708c", "patchB": target}, zorder=0)

    node(total, 0.5, 0.92)
    arrow((0.5, 0.72), (0.84, 0.72), node(aside, 0.84, 0.72))
    arrow((0.5, 0.92), (0.5, 0.5), node(kept, 0.5, 0.5))
    for text, x in zip(splits, (0.17, 0.5, 0.83), strict=True):
        arrow((0.5, 0.5), (x, 0.13), node(text, x, 0.13))
    return figure
