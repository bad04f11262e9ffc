"""The accuracy of a list of pairs by cross-validation, as LFW and CFP report it."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis import resampling
from dfm.analysis.comparisons import Mask
from dfm.analysis.coordinates import is_list, with_dimensions
from dfm.analysis.grouping import distinct_values
from dfm.analysis.metrics import Figures, bounds, pick_config
from dfm.analysis.tally import accepted
from dfm.analysis.trials import Trials
from dfm.data.manifest import FOLD
from dfm.errors import InputError

Folds = NDArray[np.intp]  # a code for each of a dataset's pairs


def fold_codes(ds: xr.Dataset) -> Folds:
    if not (is_list(ds) and FOLD in ds.coords):
        raise InputError("accuracy needs a list of pairs with folds, to choose its thresholds on")
    return distinct_values(ds, FOLD)[1]


def _decided_rightly(pairs: Trials, everyone: Trials, folds: Folds) -> Mask | None:
    """None while any pair is pending, or if a fold's threshold has nothing to be chosen on."""
    tests = everyone.tests().require_all("accuracy")
    if not tests.complete.all():
        return None
    (listed,), (own,) = tests.whole_rows(), pairs.whole_rows()
    order = np.argsort(listed.score[:, 0])
    score, is_genuine = listed.score[order, 0], listed.genuine[order, 0]
    fold_of = folds[tests.row[order]]
    thresholds = np.full(len(pairs), np.nan)
    for fold in np.unique(folds[pairs.row]):
        others = fold_of != fold
        genuine, impostor = score[others & is_genuine], score[others & ~is_genuine]
        if not (len(genuine) and len(impostor)):
            return None
        thresholds[folds[pairs.row] == fold] = _most_accurate_threshold(genuine, impostor)
    return np.asarray((own.score[:, 0] <= thresholds) == own.genuine[:, 0])


def _most_accurate_threshold(genuine: NDArray[Any], impostor: NDArray[Any]) -> float:
    """Of sorted scores: the one at which most are decided rightly; of several, the strictest."""
    candidates = np.concatenate([[-np.inf], genuine[np.isfinite(genuine)]])
    gains = accepted(genuine, candidates) - accepted(impostor, candidates)
    return float(candidates[gains.argmax()])


def accuracy_figures(pairs: Trials, everyone: Trials, folds: Folds) -> Figures:
    """Of some finished pairs, whose thresholds are chosen on the other folds of `everyone`."""
    is_right = _decided_rightly(pairs, everyone, folds)
    if is_right is None or not len(pairs):
        return {"accuracy": np.nan, "accuracy_se": np.nan}
    _, fold, sizes = np.unique(folds[pairs.row], return_inverse=True, return_counts=True)
    each = np.bincount(fold, is_right) / sizes
    error = each.std(ddof=1) / np.sqrt(len(each)) if len(each) > 1 else np.nan
    return {"accuracy": float(each.mean()), "accuracy_se": float(error)}


def compare(ds: xr.Dataset, first: str, second: str) -> Figures:
    """The difference in the share of pairs that two finished configs decide rightly."""
    whole = with_dimensions(ds)
    folds = fold_codes(whole)
    a, b = (Trials.of(pick_config(whole, name)) for name in (first, second))
    both = np.isin(a.row, np.intersect1d(a.tests().row, b.tests().row))
    ours, theirs = (_decided_rightly(each.take(both), each, folds) for each in (a, b))
    if ours is None or theirs is None or not both.any():
        raise InputError(
            "comparing accuracies needs every pair finished, and two folds with both kinds of pair"
        )
    gains = ours.astype(int) - theirs
    return {
        "difference": float(gains.mean()),
        **bounds(resampling.mean_interval(a.subject[both], gains, least=-1, most=1)),
        "p_value": resampling.sign_flip_p(a.subject[both], gains),
        "only_first": int((gains > 0).sum()),
        "only_second": int((gains < 0).sum()),
        "pairs": int(both.sum()),
    }
