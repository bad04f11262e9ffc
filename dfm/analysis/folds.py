"""The accuracy of a list of pairs by cross-validation, as LFW and CFP report it."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis import resampling
from dfm.analysis.grouping import distinct_values
from dfm.analysis.metrics import Figures, bounds, pick_config
from dfm.analysis.trials import Mask, Trials, is_list, with_dimensions
from dfm.analysis.verification import Scores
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
    order = np.argsort(tests.score[:, 0])
    score, genuine, fold_of = (
        tests.score[order, 0],
        tests.genuine[order, 0],
        folds[tests.row[order]],
    )
    thresholds = np.full(len(pairs), np.nan)
    for fold in np.unique(folds[pairs.row]):
        others = fold_of != fold
        scores = Scores(genuine=score[others & genuine], impostor=score[others & ~genuine])
        if not scores.usable:
            return None
        thresholds[folds[pairs.row] == fold] = scores.most_accurate_threshold()
    return np.asarray((pairs.score[:, 0] <= thresholds) == pairs.genuine[:, 0])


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
