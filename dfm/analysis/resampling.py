"""Uncertainty, with subjects as the units: one person's probes succeed or fail together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.analysis.trials import Trials
from dfm.analysis.verification import Scores, accepted

DRAWS, FLIPS = 1000, 10_000
GRID_POINTS = 800
Interval = tuple[float, float]


def _by_subject(subject: NDArray[np.intp], values: NDArray[Any]) -> NDArray[np.float64]:
    codes = np.unique(subject, return_inverse=True)[1]
    sums = np.zeros((codes.max(initial=-1) + 1, *values.shape[1:]))
    np.add.at(sums, codes, values)
    return sums


def resampled_sums(subject: NDArray[np.intp], values: NDArray[Any]) -> NDArray[np.float64]:
    """The sum of per-probe values in each of many seeded draws of subjects."""
    sums = _by_subject(subject, values)
    if len(sums) < 2:
        return np.full((1, *values.shape[1:]), np.nan)
    return (
        np.random.default_rng(0).multinomial(len(sums), [1 / len(sums)] * len(sums), DRAWS) @ sums
    )


def _middle(draws: NDArray[Any]) -> Interval:
    finite = draws[np.isfinite(draws)]
    low, high = np.quantile(finite, [0.025, 0.975]) if len(finite) else (np.nan, np.nan)
    return float(low), float(high)


def rate_interval(subject: NDArray[np.intp], interval: Interval) -> Interval:
    """Resampling cannot doubt a rate of exactly 0 or 1. There, take the binomial interval."""
    edge = 0.025 ** (1 / max(1, len(np.unique(subject))))
    return {(0.0, 0.0): (0.0, 1 - edge), (1.0, 1.0): (edge, 1.0)}.get(interval, interval)


def mean_interval(subject: NDArray[np.intp], values: NDArray[Any]) -> Interval:
    total, count = resampled_sums(subject, np.stack([values, np.ones(len(values))], axis=1)).T
    return _middle(total / count)


def error_interval(trials: Trials, scores: Scores, fmr: float | None) -> Interval:
    """Of the FNMR at an FMR, or with None of the EER. Thresholds come from a grid."""
    if not scores.usable:
        return np.nan, np.nan
    grid = scores.thresholds(GRID_POINTS)
    counts = np.zeros((len(trials), 2, len(grid) + 1))
    for n, score in enumerate(trials.score):
        for kind, mask in enumerate((trials.genuine[n], trials.impostor[n])):
            counts[n, kind] = np.append(accepted(np.sort(score[mask]), grid), mask.sum())
    sums = resampled_sums(trials.subject, counts.reshape(len(trials), -1)).reshape(
        -1, 2, len(grid) + 1
    )
    with np.errstate(invalid="ignore"):
        hits, false_matches = (sums[..., :-1] / sums[..., -1:]).swapaxes(0, 1)
    draws = np.arange(len(sums))
    if fmr is not None:
        errors = 1 - hits[draws, np.maximum((false_matches <= fmr).sum(axis=1) - 1, 0)]
    else:
        closest = np.abs(false_matches - (1 - hits)).argmin(axis=1)
        errors = (false_matches + (1 - hits))[draws, closest] / 2
    return rate_interval(trials.subject, _middle(errors))


def sign_flip_p(subject: NDArray[np.intp], differences: NDArray[Any]) -> float:
    """Two-sided: how often swapping the configs, subject by subject, differs as much."""
    sums = _by_subject(subject, differences)
    sums = sums[sums != 0]
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (FLIPS, len(sums)))
    return float((1 + (np.abs(signs @ sums) >= abs(sums.sum())).sum()) / (1 + FLIPS))
