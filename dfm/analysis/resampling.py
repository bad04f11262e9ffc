"""Uncertainty, with subjects as the units: one person's probes succeed or fail together.

Plain resampling cannot imagine a subject worse than any that it has seen, so its intervals are too
narrow near 100% and with few people. Here subjects get random exponential weights (Rubin's Bayesian
bootstrap), beside one made-up subject: the worst possible for one end of the interval, and the best
for the other. With one trial for each subject, that is exactly Clopper and Pearson's interval.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy  # it loads its slow submodules on first use
from numpy.typing import NDArray

from dfm.analysis.comparisons import Comparisons, in_each_row
from dfm.analysis.tally import accepted
from dfm.analysis.tiles import added
from dfm.analysis.trials import Trials

TAIL = 0.025
# So many draws put an end within about 2% of the interval's width; error rates cost more for each.
DRAWS, ERROR_DRAWS, FLIPS = 10_000, 2_000, 9_999
GRID_POINTS = 800
MOST_UNITS = 500  # more subjects are pooled, which bounds time and memory and costs no coverage
Interval = tuple[float, float]
NO_INTERVAL = (np.nan, np.nan)


def _unit_sums(unit: NDArray[np.intp], values: NDArray[Any], units: int) -> NDArray[np.float64]:
    sums = np.zeros((units, *values.shape[1:]))
    np.add.at(sums, unit, values)
    return sums


def _units(subject: NDArray[np.int32]) -> tuple[NDArray[np.intp], int]:
    """The unit of each entry, and how many units there are."""
    subjects, codes = np.unique(subject, return_inverse=True)
    return codes % MOST_UNITS, min(len(subjects), MOST_UNITS)


def _usual_size(subject: NDArray[Any], trials: NDArray[Any]) -> float:
    """How many trials the subject of a trial has, on average. The made-up subject has as many."""
    sizes = np.bincount(subject, trials)
    return float(np.square(sizes).sum() / sizes.sum())


def _ends(lows: NDArray[Any], highs: NDArray[Any]) -> Interval:
    return float(np.quantile(lows, TAIL)), float(np.quantile(highs, 1 - TAIL))


def rate_interval(subject: NDArray[np.int32], hits: NDArray[np.bool_]) -> Interval:
    if len(hits) and len(np.unique(subject)) == len(hits):
        low, high = scipy.stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(1 - 2 * TAIL)
        return float(low), float(high)
    return mean_interval(subject, hits, least=0, most=1)


def mean_interval(
    subject: NDArray[np.int32], values: NDArray[Any], *, least: float, most: float
) -> Interval:
    """Of the mean of per-probe values, each of which lies between `least` and `most`."""
    if not len(values):
        return NO_INTERVAL
    unit, units = _units(subject)
    ones, rng = np.ones(len(values)), np.random.default_rng(0)
    sums = _unit_sums(unit, np.column_stack([values - least, most - values.astype(float)]), units)
    above, below = (rng.standard_exponential((DRAWS, units)) @ sums).T
    made_up = rng.standard_exponential(DRAWS) * _usual_size(subject, ones) * (most - least)
    total = above + below + made_up
    low, high = _ends(above / total, 1 - below / total)
    return least + low * (most - least), least + high * (most - least)


def error_interval(trials: Trials, fmr: float | None) -> Interval:
    """Of the FNMR at an FMR, or with None of the EER. Thresholds come from a grid."""
    scores = trials.scores
    if not scores.usable:
        return NO_INTERVAL
    grid, rng = scores.thresholds(GRID_POINTS), np.random.default_rng(0)
    references = trials.matrix.labels.gallery["subject"]
    references = references[trials.row] if trials.matrix.is_list else references
    subjects = np.concatenate([trials.subject, references])
    unit_of = np.zeros(subjects.max() + 1, np.int16)
    unit_of[subjects], units = _units(subjects)
    count = partial(_counts, unit_of=unit_of, units=units, grid=grid, rows=len(trials.matrix.dev))
    genuine_by_unit, by_probe, by_reference, in_rows = trials.tiles.map(count).reduce(added)
    own_genuine, own_impostors = in_rows[:, trials.row]
    weights = rng.standard_exponential((ERROR_DRAWS, units))

    def drawn(counts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        sums = weights @ counts
        return sums[:, :-1], sums[:, -1:]

    hits, genuine = drawn(genuine_by_unit)
    made_up = rng.standard_exponential((ERROR_DRAWS, 1))
    genuine_and_one = genuine + made_up * _usual_size(trials.subject, own_genuine)
    least_fnmr, most_fnmr = (genuine - hits) / genuine_and_one, 1 - hits / genuine_and_one

    # A false match involves two people, so the weight of each moves the rate.
    observed = by_reference.sum(axis=0)
    shift = np.divide(*drawn(by_reference)) / np.maximum(observed[:-1] / observed[-1], 1e-300)
    matches, impostors = drawn(by_probe)
    # Here a single pair of people is made up: a whole subject would rule out every low FMR.
    together = _trials_of_two_people(trials, references, own_impostors)
    made_up = rng.standard_exponential((ERROR_DRAWS, 1)) * together
    least_fmr = matches * shift / (impostors + made_up)
    most_fmr = least_fmr + made_up / (impostors + made_up)

    if fmr is None:  # between two thresholds the rates may cross anywhere
        lows = np.minimum(least_fmr, least_fnmr).max(axis=1)
        highs = np.maximum(most_fmr, most_fnmr).min(axis=1)
        figure = scores.eer()
    else:
        draws = np.arange(ERROR_DRAWS)
        lows = least_fnmr[draws, np.minimum((least_fmr <= fmr).sum(axis=1), len(grid) - 1)]
        highs = most_fnmr[draws, np.maximum((most_fmr <= fmr).sum(axis=1) - 1, 0)]
        figure = scores.fnmr(fmr)
    low, high = _ends(lows, highs)
    return min(low, figure), min(1.0, max(high, figure))


def _trials_of_two_people(
    trials: Trials, references: NDArray[np.int32], impostors: NDArray[np.int64]
) -> float:
    """How many impostor trials the two people of one have together, on average."""
    if not trials.matrix.is_list:
        others = max(1, len(np.unique(references)) - 1)
        return _usual_size(trials.subject, impostors) / others
    couples = trials.subject.astype(np.int64) * (references.max() + 1) + references
    return _usual_size(np.unique(couples, return_inverse=True)[1], impostors)


def _counts(
    pairs: Comparisons, *, unit_of: NDArray[np.int16], units: int, grid: Any, rows: int
) -> tuple[NDArray[Any], ...]:
    """Of one tile. The last has the genuine and the impostor trials in each of the `rows`."""
    probes, references = (unit_of[side["subject"]] for side in (pairs.probes, pairs.references))
    score, impostor = pairs.score, pairs.impostor
    if not pairs.is_list:
        score, impostor = np.ascontiguousarray(score.T), np.ascontiguousarray(impostor.T)
    in_rows = np.zeros((2, rows), np.int64)
    in_rows[:, pairs.row] = in_each_row(pairs.genuine), in_each_row(pairs.impostor)
    return (
        _accepted(pairs.score, pairs.genuine, probes, units, grid),
        _accepted(pairs.score, pairs.impostor, probes, units, grid),
        _accepted(score, impostor, references, units, grid),
        in_rows,
    )


def _accepted(
    score: NDArray[Any], kind: NDArray[np.bool_], unit: NDArray[np.int16], units: int, grid: Any
) -> NDArray[np.float64]:
    """For the rows of each unit: their trials of a kind that each threshold accepts, then all."""
    counts = np.zeros((units, len(grid) + 1))
    for n in np.unique(unit[kind.any(axis=1)]):
        rows = unit == n
        own = np.sort(score[rows][kind[rows]])
        counts[n] = np.append(accepted(own, grid), len(own))
    return counts


def sign_flip_p(subject: NDArray[np.int32], differences: NDArray[Any]) -> float:
    """Two-sided: how often swapping the configs, subject by subject, differs as much."""
    sums = np.bincount(subject, differences)
    sums = sums[sums != 0]
    if len(sums) < 2:
        return 1.0
    if (np.abs(sums) == abs(sums[0])).all():  # McNemar's exact test
        return float(scipy.stats.binomtest(int((sums > 0).sum()), len(sums)).pvalue)
    test = scipy.stats.permutation_test(
        (sums,), np.sum, permutation_type="samples", n_resamples=FLIPS, batch=500, rng=0
    )
    return float(test.pvalue)
