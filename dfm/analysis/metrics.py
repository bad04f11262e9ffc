"""Metrics of a dataset, for each config and group of probes. docs/analysis.md defines them."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis import resampling
from dfm.analysis.comparisons import Best, Comparisons
from dfm.analysis.coordinates import config_names, coverage_names, require_matrix, with_dimensions
from dfm.analysis.grouping import By, distinct_values, groups, with_bins
from dfm.analysis.matrix import Labels, loaded_if_small
from dfm.analysis.tiles import added
from dfm.analysis.trials import Trials, each_config
from dfm.analysis.verification import Scores, trials_needed
from dfm.errors import InputError

Figures = dict[str, Any]
# From a group's finished test probes, and all the config's probes, to some named figures.
Measure = Callable[[Trials, Trials], Figures]


def evaluate(
    ds: xr.Dataset,
    measure: Measure,
    by: By,
    *,
    enrolled_only: bool = False,
    along: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Figures over (config, by, along), with the coverage as coordinates."""
    (whole, columns), along = with_bins(with_dimensions(ds), by), dict(along or {})
    rows: list[Figures] = []
    finished, pending = coverage_names(whole)
    for _, trials in each_config(loaded_if_small(whole)):
        for _, group in groups(whole, trials, columns):
            group = group.take(group.enrolled) if enrolled_only else group
            done = group.take(group.complete)
            coverage = {finished: len(done), pending: len(group) - len(done)}
            rows.append(measure(done, trials) | coverage)
    if not rows:
        raise InputError("this selection holds no config or no probe")
    outer = {"config": whole.config.values}
    outer |= {name: distinct_values(whole, name)[0] for name in columns}
    shape, variables = [len(labels) for labels in outer.values()], {}
    for name in rows[0]:
        stacked = np.array([row[name] for row in rows])
        dimensions = [*outer, *along][: len(outer) + stacked.ndim - 1]
        variables[name] = dimensions, stacked.reshape(*shape, *stacked.shape[1:])
    labels = {"incomplete": ds.attrs["incomplete"]} if ds.attrs.get("incomplete") else {}
    found = xr.Dataset(variables, outer | along, labels).set_coords([finished, pending])
    return found if "config" in ds.dims else found.isel(config=0)


def single(found: xr.Dataset, name: str) -> xr.DataArray:
    """One figure, with its interval and threshold as coordinates."""
    others = [other for other in found.data_vars if other != name]
    return found.set_coords(others)[name].assign_attrs(found.attrs)


def at_rate(found: xr.Dataset, name: str, rate: float, trials: str) -> xr.DataArray:
    """`single` for a figure at a low error rate. It says why where it is NaN for lack of trials."""
    needed = trials_needed(rate)
    counts = found.trials.values[(found.trials.values > 0) & (found.trials.values < needed)]
    if counts.size:
        warnings.warn(
            f"no {name} at a rate of {rate:g}: that needs {needed:,} {trials}, "
            f"and there are {counts.min():,}",
            stacklevel=3,
        )
    return single(found, name).assign_coords(needed_trials=needed)


def _mean(values: Any) -> float:
    return float(np.mean(values)) if np.size(values) else np.nan


def bounds(interval: resampling.Interval) -> Figures:
    return dict(zip(("low", "high"), interval, strict=True))


def check_rate(rate: float) -> float:
    if np.ndim(rate) or not 0 <= rate <= 1:
        raise InputError(f"a rate is a fraction from 0 to 1, not {rate}")
    return rate


def check_rank(k: int) -> int:
    if not (k >= 1 and k % 1 == 0):
        raise InputError(f"ranks start at 1, and are whole numbers, unlike {k}")
    return k


def rank_figures(trials: Trials, k: int, interval: bool) -> Figures:
    hits = trials.within(check_rank(k))
    found: Figures = {f"rank{k}": _mean(hits)}
    if k == 1:
        found["tied_probes"] = int(trials.tied.sum())
    return found | bounds(resampling.rate_interval(trials.subject, hits)) if interval else found


def cmc_figures(trials: Trials, most: int) -> Figures:
    trials.within(most)
    reached = np.searchsorted(np.sort(trials.rank), np.arange(1, most + 1), "right")
    return {"cmc": reached / (len(trials) or np.nan)}


def error_figures(claims: Trials, fmr: float | None, interval: bool) -> Figures:
    """The FNMR at an FMR, or with None the EER."""
    scores = claims.scores
    if fmr is None:
        found = {"eer": scores.eer(), "threshold": scores.equal_error_threshold()}
    else:
        found = {"fnmr": scores.fnmr(fmr), "threshold": scores.threshold_at(fmr)}
        found["trials"] = scores.impostors
    if not interval:
        return found
    # An FMR of 0 holds for the given trials alone, and so has no interval.
    if fmr == 0 or np.isnan(found["threshold"]):
        return found | bounds(resampling.NO_INTERVAL)
    return found | bounds(resampling.error_interval(claims, fmr))


def auc_figures(claims: Trials) -> Figures:
    return {"auc": claims.scores.auc()}


def curve_figures(claims: Trials, points: int) -> Figures:
    scores = claims.scores
    thresholds = scores.thresholds(points - 1)
    thresholds = np.pad(thresholds, (0, points - len(thresholds)), mode="edge")
    return dict(zip(("fmr", "fnmr"), scores.rates(thresholds), strict=True)) | {
        "threshold": thresholds
    }


def hter_figures(claims: Trials, dev: Trials, per_client: bool) -> Figures:
    """Errors at the threshold that equalises them on the evaluation set."""
    if not len(dev):
        raise InputError("thresholds need an evaluation set: no selected probe has the role dev")
    if per_client and dev.matrix.is_list:
        raise InputError("a threshold for each client needs a whole matrix, not a list of pairs")
    common = dev.scores.equal_error_threshold() if dev.complete.all() else np.nan
    if np.isnan(common):
        return dict.fromkeys(("far", "frr", "hter"), np.nan)
    thresholds = np.full(len(dev.matrix.labels.images_of_subject), common)
    for client, own in _own_thresholds(dev) if per_client else ():
        thresholds[client] = common if np.isnan(own) else own
    counts = claims.tiles.map(partial(_errors, thresholds=thresholds)).reduce(added)
    false_matches, impostors, misses, genuine = counts
    far, frr = false_matches / (impostors or np.nan), misses / (genuine or np.nan)
    return {"far": far, "frr": frr, "hter": (far + frr) / 2}


def _own_thresholds(dev: Trials) -> Iterator[tuple[int, float]]:
    """Of the clients that have probes among these. Only their columns are held."""
    pieces = []
    for pairs in dev.whole_rows():
        columns = np.isin(pairs.references["subject"], dev.subject)
        clients = pairs.references["subject"][columns]
        pieces.append([each[:, columns] for each in (pairs.score, pairs.genuine, pairs.impostor)])
    score, genuine, impostor = map(np.concatenate, zip(*pieces, strict=True))
    for client in np.unique(clients).tolist():
        columns = clients == client
        own = score[:, columns]
        scores = Scores.of(genuine=own[genuine[:, columns]], impostor=own[impostor[:, columns]])
        yield client, scores.equal_error_threshold()


def _errors(pairs: Comparisons, thresholds: NDArray[np.float64]) -> tuple[int, ...]:
    """False matches, impostor trials, misses and genuine trials. Thresholds go by the subject."""
    limits = thresholds[pairs.references["subject"]]
    taken = pairs.score <= (limits[:, None] if pairs.is_list else limits)
    kinds = taken & pairs.impostor, pairs.impostor, ~taken & pairs.genuine, pairs.genuine
    return tuple(int(np.count_nonzero(kind)) for kind in kinds)


def open_set_figures(trials: Trials, far: float, k: int) -> Figures:
    strangers = trials.take(~trials.enrolled)
    strangers.take(np.isinf(strangers.best_rival)).require_all("a stranger's best score")
    threshold = Scores.of(genuine=np.zeros(0), impostor=strangers.best_rival).threshold_at(far)
    known = trials.take(trials.enrolled)
    found = known.within(k) & (known.best_genuine <= np.float64(threshold))
    rate = np.nan if np.isnan(threshold) else _mean(found)
    return {"dir": rate, "threshold": threshold, "trials": len(strangers)}


def failure_figures(trials: Trials) -> Figures:
    summary = trials.matrix.summary
    failed = int(summary.scoreless[trials.row].sum() - trials.skipped.sum())
    return {"failure_rate": failed / (int(summary.counted[trials.row].sum()) or np.nan)}


def compare(ds: xr.Dataset, first: str, second: str, k: int) -> Figures:
    """The difference in rank-k, on the probes that both configs have finished."""
    whole = with_dimensions(ds)
    labels = Labels.of(whole)
    a, b = (Trials.of(pick_config(whole, name), labels) for name in (first, second))
    eligible = np.isin(a.row, a.tests().row) & a.enrolled & b.enrolled
    both = eligible & a.complete & b.complete
    gains = a.take(both).within(k).astype(int) - b.take(both).within(k)
    return {
        "difference": _mean(gains),
        **bounds(resampling.mean_interval(a.subject[both], gains, least=-1, most=1)),
        "p_value": resampling.sign_flip_p(a.subject[both], gains) if both.any() else np.nan,
        "only_first": int((gains > 0).sum()),
        "only_second": int((gains < 0).sum()),
        "probes": int(both.sum()),
        "pending_probes": int(eligible.sum() - both.sum()),
    }


def pick_config(whole: xr.Dataset, name: str | None) -> xr.Dataset:
    names = config_names(whole)
    if name is None and len(names) == 1:
        name = names[0]
    if name not in names:
        problem = "name a config" if name is None else f"there is no config {name!r}"
        raise InputError(f"{problem}; there are {'; '.join(names)}")
    return whole.isel(config=names.index(name))


def worst_errors(ds: xr.Dataset, config: str | None, most: int | None) -> pd.DataFrame:
    require_matrix(ds, "a table of missed probes")
    one = pick_config(with_dimensions(ds), config)
    tests = Trials.of(one).tests()
    known = tests.take(tests.complete & tests.enrolled)
    missed = known.take(~known.within(1))
    own, rival = missed.matrix.summary.best_genuine, missed.matrix.summary.best_rival

    def named(best: Best, labels: str) -> Any:
        names = one[labels].values[best.column[missed.row]]
        return np.where(np.isfinite(best.score[missed.row]), names, np.array(None))

    table = pd.DataFrame(
        {
            "probe": one.probe.values[missed.row],
            "subject": one.probe_subject.values[missed.row],
            "rank": np.where(missed.unranked, np.nan, missed.rank),
            "genuine": named(own, "gallery"),
            "genuine_score": np.where(missed.unranked, np.nan, missed.best_genuine),
            "chosen": named(rival, "gallery"),
            "chosen_subject": named(rival, "gallery_subject"),
            "chosen_score": missed.best_rival,
        }
    )
    table.attrs["pending_probes"] = int((~tests.complete).sum())
    return table.sort_values(
        "rank", ascending=False, kind="stable", na_position="first", ignore_index=True
    )[:most]
