"""What every 95% interval is built from: patients, the bootstrap over them, and Wilson's interval for a share.

The usual intervals fail on few patients, and where nearly all are right: they shrink to a point just when least is
known. Each figure therefore has a rule for when its usual interval holds, and a wider one for the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincinv, ndtri

Interval = tuple[float, float]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
RESAMPLES = 2000
Z = float(ndtri(0.975))
MANY_PATIENTS = 25
ENOUGH_EVENTS = 5
"""The usual intervals need this many patients' worth of the rarer result."""
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Estimate:
    """The ends of an interval, or None with the reason in ``note``."""

    ends: Interval | None
    note: str = ""


@dataclass(frozen=True, eq=False)
class Patients:
    """Whom each slide came from, as a number from 0. Where no patient is ``known``, each slide is one."""

    index: NDArray[np.intp]
    known: bool

    @staticmethod
    def of(names: Sequence[str]) -> "Patients":
        """Give each patient a number. A slide without a name is a patient of its own."""
        numbers = {name: number for number, name in enumerate(sorted(set(names) - {""}))}
        nameless = iter(range(len(numbers), len(numbers) + len(names)))
        index = [numbers[name] if name else next(nameless) for name in names]
        return Patients(np.array(index, np.intp), bool(numbers))

    def __len__(self) -> int:
        return int(self.index.max(initial=-1)) + 1

    def among(self, chosen: Flags) -> "Patients":
        return Patients(np.unique(self.index[chosen], return_inverse=True)[1], self.known)

    @property
    def effective(self) -> float:
        """How many independent slides these are worth if a patient's slides all say the same (Kish, 1965)."""
        slides = np.bincount(self.index)
        return float(slides.sum() ** 2 / (slides**2).sum()) if len(slides) else 0.0

    def batches(self) -> Iterator[slice]:
        """Split the random draws into batches that fit in memory."""
        size = max(1, _VALUES_AT_ONCE // max(1, len(self.index)))
        return (slice(start, min(start + size, RESAMPLES)) for start in range(0, RESAMPLES, size))

    def resamples(self) -> Iterator[NDArray[np.uint8]]:
        """Draw patients with replacement. Yield how often each patient is in each draw, as patients x draws."""
        count = len(self)
        for batch in self.batches():
            yield _times_drawn(count, batch.start, batch.stop)

    def resampled_sums(self, *values: ArrayLike) -> Floats:
        """Return the sum of each of these over the slides of each draw, as values x draws."""
        by_patient = np.array([np.bincount(self.index, np.asarray(one, np.float64)) for one in values])
        return np.hstack([by_patient @ times for times in self.resamples()])


@lru_cache(maxsize=32)
def _times_drawn(patients: int, first_draw: int, last_draw: int) -> NDArray[np.uint8]:
    """Draw from a seed, so that a figure is the same each time. A report asks for the same draws again and again."""
    draws = last_draw - first_draw
    drawn = np.random.default_rng(first_draw).integers(patients, size=(draws, patients))
    times = np.bincount((drawn * draws + np.arange(draws)[:, None]).ravel(), minlength=patients * draws)
    return times.reshape(patients, draws).astype(np.uint8)


def wilson(successes: float, total: float) -> Interval | None:
    """Return Wilson's interval, with the correction of Brown, Cai and DasGupta (2001) for one or two events."""
    if not total:
        return None

    def lower_end(events: float) -> float:
        spread = Z * (events * (total - events) / total + Z**2 / 4) ** 0.5
        end = (events + Z**2 / 2 - spread) / (total + Z**2) if events > 0 else 0.0
        return min(end, float(gammaincinv(events, 0.05)) / total) if 0 < events <= 2 else end

    return lower_end(successes), 1 - lower_end(total - successes)


def percentiles(values: ArrayLike) -> Interval | None:
    """Return the middle 95% of the draws in which a statistic is defined; None if that has no upper end."""
    drawn = np.asarray(values, dtype=np.float64)
    drawn = drawn[~np.isnan(drawn)]
    if not drawn.size:
        return None
    low, high = np.quantile(drawn, [0.025, 0.975], method="nearest").tolist()
    return (low, high) if np.isfinite(high) else None


def spanning(*intervals: Interval | None) -> Interval:
    """Return the shortest interval that holds all of these."""
    lows, highs = zip(*filter(None, intervals), strict=True)
    return min(lows), max(highs)


def is_plenty(patients: float, share: float) -> bool:
    """Say whether there are enough patients, and enough of the rarer result, for the usual intervals."""
    return patients >= MANY_PATIENTS and patients * min(share, 1 - share) >= ENOUGH_EVENTS


def share_interval(successes: Flags, patients: Patients) -> Interval | None:
    """Return the interval of a share of slides."""
    if len(patients) == len(successes):
        return wilson(int(successes.sum()), len(successes))
    share = float(successes.mean())
    if is_plenty(patients.effective, share):
        hits, slides = patients.resampled_sums(successes, np.ones(len(successes)))
        interval = percentiles(hits / slides)
        # Where all patients have the same share, the draws cannot vary. Slides are never worth more than their number.
        return spanning(interval, wilson(int(successes.sum()), len(successes)))
    return wilson(share * patients.effective, patients.effective)


def ratio_interval(given: Flags, malignant: Flags, patients: Patients) -> Interval | None:
    """Return the interval of a likelihood ratio. The result must have been ``given`` on slides of both labels."""
    groups = (malignant, ~malignant)
    if min(len(patients.among(group)) for group in groups) < ENOUGH_EVENTS:
        return None
    shares = [float(given[group].mean()) for group in groups]
    ratio = shares[0] / shares[1]
    if all(is_plenty(patients.among(group).effective, share) for group, share in zip(groups, shares, strict=True)):
        if patients.known:
            hits, ill, alarms, well = patients.resampled_sums(
                given & malignant, malignant, given & ~malignant, ~malignant
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                return percentiles(hits / ill / (alarms / well))
        variance = sum(1 / given[group].sum() - 1 / group.sum() for group in groups)  # Simel et al., 1991
        factor = float(np.exp(Z * variance**0.5))
        return ratio / factor, ratio * factor
    # The distances from each share to its own ends, on the log scale, added in squares (Donner and Zou, 2012).
    ends = np.array([share_interval(given[group], patients.among(group)) for group in groups])
    (ill_down, ill_up), (well_down, well_up) = np.log(ends / np.array(shares)[:, None])
    return ratio / float(np.exp(np.hypot(ill_down, well_up))), ratio * float(np.exp(np.hypot(ill_up, well_down)))
