"""New scores from stored ones. Each result is a dataset like any other, under new config names.

The name says how it was made, so what was fitted on test probes is labelled wherever it appears.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from dfm.analysis.comparisons import Comparisons
from dfm.analysis.coordinates import require_matrix, with_dimensions
from dfm.analysis.matrix import MOST_LOADED, Labels
from dfm.analysis.metrics import pick_config
from dfm.analysis.tiles import added
from dfm.analysis.trials import Trials, each_config
from dfm.errors import InputError
from dfm.store.schema import Status

DEV, TEST = "dev", "test probes"
WEIGHTS = np.linspace(0, 1, 21)


def _term(whole: xr.Dataset, key: str) -> tuple[xr.DataArray, xr.DataArray]:
    """A config's score, or with `CONFIG:COMPONENT` one of its components; and the status."""
    config, _, component = key.rpartition(":")
    if key in whole.config.values:
        config, component = key, "score"
    one = pick_config(whole, config or (None if component in whole else component))
    if component not in whole.data_vars:
        raise InputError(f"there is no component {component!r}")
    # The status first, as a running sweep writes it last.
    is_promised = component != "score" and (one.status == Status.DONE).any()
    if is_promised and not one[component].notnull().any():
        raise InputError(f"{one.config.item()} has no component {component!r}")
    one = one.drop_vars(["config", "solver"], errors="ignore")
    return one[component], one.status


def fuse(ds: xr.Dataset, weights: Mapping[str, float], name: str | None = None) -> xr.Dataset:
    if not weights:
        raise InputError("there is nothing to fuse")
    if not np.isfinite(list(weights.values())).all():
        raise InputError(f"a fusion's weights must be numbers, not {dict(weights)}")
    whole = with_dimensions(ds)
    values, statuses = zip(*(_term(whole, key) for key in weights), strict=True)
    score = sum(w * v.astype(np.float64) for w, v in zip(weights.values(), values, strict=True))
    each = xr.concat(statuses, "term", coords="minimal", compat="override")
    # Failed if any part failed; else pending if any is; else the same image, or skipped, if any is.
    status = each.max("term").where(each.min("term") != Status.PENDING, Status.PENDING.value)
    status = status.where(~(each == Status.FAILED).any("term"), Status.FAILED.value)
    parts = " + ".join(f"{weight:.4g} {key}" for key, weight in weights.items())
    if name and TEST in parts and TEST not in name:
        name += f" [uses {TEST}]"
    return xr.Dataset({"score": score, "status": status}, attrs=ds.attrs).expand_dims(
        config=[name or parts]
    )


def _fitting_probes(whole: xr.Dataset, choice: str) -> Any:
    if choice not in (DEV, TEST):
        raise InputError(f"choose {DEV!r} or {TEST!r}, not {choice!r}")
    chosen = (whole.probe_role.values == "dev") == (choice == DEV)
    if not chosen.any():
        other = TEST if choice == DEV else DEV
        raise InputError(f"the selection has no {choice!r}; to use the others, pass {other!r}")
    return chosen


def _finished(one: xr.Dataset, choice: str) -> Trials:
    trials = Trials.of(one)
    if not trials.complete.all():
        raise InputError(
            f"{(~trials.complete).sum():,} of the {choice!r} are pending: finish them first"
        )
    return trials


def _moments(pairs: Comparisons, about: float) -> tuple[float, ...]:
    deviations = pairs.score[np.isfinite(pairs.score)] - np.float64(about)
    return len(deviations), deviations.sum(), np.square(deviations).sum()


def _spread(trials: Trials) -> float:
    """The standard deviation of their scores."""
    count, total, _ = trials.tiles.map(partial(_moments, about=0)).reduce(added)
    *_, squares = trials.tiles.map(partial(_moments, about=total / count)).reduce(added)
    return float(np.sqrt(squares / count))


def fit_fusion(ds: xr.Dataset, first: str, second: str, on: str) -> xr.Dataset:
    require_matrix(ds, "fitting a fusion by rank-1")
    whole = with_dimensions(ds)
    part = whole.isel(probe=_fitting_probes(whole, on))
    if part.score.size <= MOST_LOADED:  # it is fused at many weights
        part = part.compute()
    a, b = (_finished(fuse(part, {key: 1}).isel(config=0), on) for key in (first, second))
    if not a.enrolled.any():
        raise InputError(f"none of the {on!r} has its subject in the gallery: no rank-1 to fit")
    spreads = [_spread(trials) or 1 for trials in (a, b)]

    def weights(share: float) -> dict[str, float]:
        return {first: share / spreads[0], second: (1 - share) / spreads[1]}

    def errors(share: float) -> tuple[int, float]:
        trials = Trials.of(fuse(part, weights(share)).isel(config=0), a.matrix.labels)
        return int((~trials.take(trials.enrolled).within(1)).sum()), abs(share - 0.5)

    fused = fuse(whole, weights(min(WEIGHTS, key=errors)))
    return fused.assign_coords(config=[f"{fused.config.item()} [weights fitted on {on}]"])


def _standardised(
    whole: xr.Dataset, scores: xr.DataArray, members: xr.DataArray, over: str, label: str
) -> xr.Dataset:
    """By those of some `scores` that are `members` of each row's or column's cohort."""
    if (fewest := int(members.sum(over).min())) < 2:
        raise InputError(f"{label}: a spread needs two scores, and a cohort has {fewest}")
    cohort = scores.where(members)
    spread = cohort.std(over, dtype=np.float64)
    score = (whole.score - cohort.mean(over, dtype=np.float64)) / spread.where(spread > 0, 1)
    # Without a cohort score there is no normalised one, and that is no pending pair.
    status = whole.status.where(
        score.notnull() | (whole.status != Status.DONE), Status.FAILED.value
    )
    names = [f"{name} [{label}]" for name in whole.config.values]
    return xr.Dataset({"score": score, "status": status}, attrs=whole.attrs).assign_coords(
        config=names
    )


def _differ_in(ds: xr.Dataset, label: str) -> xr.DataArray:
    """The pairs whose two sides have another "subject" or "file". It is as lazy as the scores."""
    labels, chunks = Labels.of(ds), ds.score.chunksizes
    probes, gallery = (
        xr.DataArray(side[label], dims=axis).chunk({axis: chunks[axis]})
        if chunks
        else xr.DataArray(side[label], dims=axis)
        for axis, side in (("probe", labels.probes), ("gallery", labels.gallery))
    )
    return probes != gallery


def z_normalise(ds: xr.Dataset, cohort: str) -> xr.Dataset:
    require_matrix(ds, "Z-norm")
    whole = with_dimensions(ds)
    part = whole.isel(probe=_fitting_probes(whole, cohort))
    for n in range(part.sizes["config"]):
        _finished(part.isel(config=n), cohort).require_all("Z-norm")
    # The test probes' labels are never used, so their cohort includes genuine pairs.
    others = _differ_in(part, "file")  # earlier releases stored a score for an image and itself
    others = others & _differ_in(part, "subject") if cohort == DEV else others
    return _standardised(whole, part.score, others, "probe", f"Z-norm, cohort of {cohort}")


def t_normalise(ds: xr.Dataset, cohort: Sequence[str] | None) -> xr.Dataset:
    require_matrix(ds, "T-norm")
    whole = with_dimensions(ds)
    if cohort is not None:
        cohort = np.atleast_1d(cohort).tolist()
    if unknown := set(cohort or ()) - set(whole.gallery.values):
        raise InputError(f"there is no gallery image {min(unknown)!r}")
    part = whole if cohort is None else whole.sel(gallery=list(cohort))
    for _, trials in each_config(part):
        trials.require_all("T-norm")
    found = _standardised(whole, part.score, _differ_in(part, "file"), "gallery", "T-norm")
    waiting = (part.status == Status.PENDING).any("gallery").assign_coords(config=found.config)
    return found.assign(score=found.score.where(~waiting), status=found.status.where(~waiting, 0))
