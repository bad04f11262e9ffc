"""One config's scores as comparisons that count: the rules that every metric and export shares."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.data.manifest import file_codes
from dfm.data.names import composed
from dfm.errors import InputError, MaskedError, SkippedError
from dfm.store.schema import PAIR, PAIR_DIMENSIONS, Status

Mask = NDArray[np.bool_]

MASKED = (
    "the selection masks some pairs of its probes and gallery images, or only claims were "
    "imported, so the probes would meet different candidates"
)


def is_list(ds: xr.Dataset) -> bool:
    return PAIR in ds.coords


def result_dimensions(ds: xr.Dataset) -> tuple[str, ...]:
    """Of one config's results. The first is that of the trials' rows."""
    return (PAIR,) if is_list(ds) else PAIR_DIMENSIONS


def require_matrix(ds: xr.Dataset, what: str) -> None:
    if is_list(ds):
        raise InputError(f"{what} needs a whole matrix, and this is a list of pairs")


def coverage_names(ds: xr.Dataset) -> tuple[str, str]:
    """Of the counts of finished rows and of pending ones."""
    unit = "pairs" if is_list(ds) else "probes"
    return unit, f"pending_{unit}"


def with_dimensions(ds: xr.Dataset) -> xr.Dataset:
    """Undo the dropping of axes by a selection of one label."""
    axes = ("config", *result_dimensions(ds))
    for axis in axes:
        if axis not in ds.dims:
            along = [name for name in map(str, ds.coords) if _lies_along(ds, name, axis)]
            ds = ds.expand_dims(axis)
            ds = ds.assign_coords({name: (axis, ds[name].values[None]) for name in along})
    if others := set(ds.status.dims) - set(axes):
        raise InputError(f"this dataset has a dimension {min(map(str, others))!r}: select from it")
    return ds.transpose(*axes, ...)


def _lies_along(ds: xr.Dataset, name: str, axis: str) -> bool:
    if axis == PAIR:
        return not ds[name].ndim and name not in (PAIR, "config", "solver")
    return name.startswith(f"{axis}_") or (axis, name) == ("config", "solver")


def config_names(ds: xr.Dataset) -> list[str]:
    """Refuses a name that stands for two configs, as after `xr.concat` of two stores."""
    names = pd.Index(np.atleast_1d(ds.config.values)).astype(str)
    if names.has_duplicates:
        raise InputError(
            f"two configs are named {names[names.duplicated()][0]}: "
            "rename one with assign_coords(config=[...])"
        )
    return list(names)


def labels_along(ds: xr.Dataset, name: str) -> NDArray[Any]:
    """A coordinate of the probes or of the gallery, which must be the same for every config."""
    if ds[name].ndim != 1:
        raise InputError(f"these configs differ in {name}: analyse each store by itself")
    return ds[name].values


def _is_masked(kept: Mask, same: Mask) -> bool:
    """Whether a selection is other than whole rows by whole columns."""
    if kept.all():
        return False
    spanned = np.outer(kept.any(axis=1), kept.any(axis=0))
    return bool((spanned & ~kept & ~same).any())


def _codes(probe: Any, gallery: Any) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    names = [composed(str(subject)) for subject in (*probe, *gallery)]
    codes = np.unique(np.array(names, object), return_inverse=True)[1]
    return codes[: len(probe)], codes[len(probe) :]


@dataclass(frozen=True)
class Trials:
    """Probes by references. A reference is a gallery image or, `by_subject`, a subject.

    In a list, each pair is a probe with one reference of its own.
    """

    score: NDArray[np.floating]  # infinite where a pair failed, was skipped or does not count
    genuine: Mask
    impostor: Mask
    subject: NDArray[np.intp]  # of each probe, as a code
    reference_subject: NDArray[np.intp]
    complete: Mask  # of each probe: none of its pairs is pending
    skipped: NDArray[np.intp]  # how many of its pairs; they rank after all that have a score
    genuine_skipped: Mask
    dev: Mask
    row: NDArray[np.intp]  # each probe's position in the dataset
    column: NDArray[np.intp]  # each reference's first image
    config: str
    masked: bool  # by a selection of pairs, which leaves nothing to rank among
    partner: NDArray[np.intp] | None = None  # in a list: the subject of each pair's reference

    @classmethod
    def of(cls, ds: xr.Dataset) -> "Trials":
        """From a dataset of one config, with both its axes."""
        loaded = ds[["score", "status"]].transpose(*result_dimensions(ds)).compute()
        shape = len(loaded.score), ds.sizes.get("gallery", 1)
        score, status = loaded.score.values.reshape(shape), loaded.status.values.reshape(shape)

        def are_equal(probes: NDArray[Any], gallery: NDArray[Any]) -> Mask:
            return np.asarray(probes[:, None] == (gallery[:, None] if is_list(ds) else gallery))

        # `where` leaves NaN in the status of what it drops.
        kept = (status == status) & (status != Status.NO_CLAIM.value)
        # Failed pairs, and those of earlier releases, are known to be of one image only by path.
        itself = are_equal(*file_codes(ds.probe.values, ds.gallery.values))
        itself |= status == Status.SAME.value
        counts = kept & ~itself
        failed, skipped = status == Status.FAILED.value, counts & (status == Status.SKIPPED.value)
        known = (status == Status.DONE.value) & ~np.isnan(score)
        subjects = _codes(labels_along(ds, "probe_subject"), labels_along(ds, "gallery_subject"))
        same = are_equal(*subjects)
        return cls(
            score=np.where(counts & known, score, np.inf),
            genuine=counts & same,
            impostor=counts & ~same,
            subject=subjects[0],
            reference_subject=np.zeros(1, np.intp) if is_list(ds) else subjects[1],
            partner=subjects[1] if is_list(ds) else None,
            complete=~(counts & ~known & ~failed & ~skipped).any(axis=1),
            skipped=skipped.sum(axis=1),
            genuine_skipped=(skipped & same).any(axis=1),
            dev=ds.probe_role.values == "dev",
            row=np.arange(len(score)),
            column=np.arange(score.shape[1]),
            config=str(ds.config.item()) if "config" in ds.coords else "this config",
            masked=_is_masked(kept, itself),
        )

    def __len__(self) -> int:
        return len(self.row)

    def take(self, probes: Mask) -> "Trials":
        if probes.all():
            return self
        shared = ("reference_subject", "column", "config", "masked")
        per_probe = (field.name for field in fields(self) if field.name not in shared)
        arrays = {name: getattr(self, name) for name in per_probe}
        return replace(self, **{name: a[probes] for name, a in arrays.items() if a is not None})

    def references(self, probe: int) -> NDArray[np.intp]:
        """Where one probe's references lie in the dataset's `gallery`."""
        return self.column if self.partner is None else self.row[probe : probe + 1]

    def tests(self) -> "Trials":
        """The probes with any pair that counts; `dev` ones only if there are no others."""
        present = np.asarray((self.genuine | self.impostor).any(axis=1))
        return self.take(present & ~self.dev if (present & ~self.dev).any() else present)

    @cached_property
    def enrolled(self) -> Mask:
        return np.asarray(self.genuine.any(axis=1))

    @cached_property
    def best_genuine(self) -> NDArray[np.floating]:
        return np.asarray(self.score.min(axis=1, where=self.genuine, initial=np.inf))

    @cached_property
    def rank(self) -> NDArray[np.float64]:
        """Each probe's rank among subjects. Ties go against it; a failure's rank is infinite."""
        subjects = self.by_subject()
        ahead = (subjects.impostor & (subjects.score <= self.best_genuine[:, None])).sum(axis=1)
        return np.where(np.isfinite(self.best_genuine), 1.0 + ahead, np.inf)

    @cached_property
    def tied(self) -> Mask:
        """Probes that miss rank 1 only because another subject has the very same score."""
        rival = self.score.min(axis=1, where=self.impostor, initial=np.inf)
        return np.asarray(np.isfinite(rival) & (rival == self.best_genuine))

    @cached_property
    def unranked(self) -> Mask:
        """Probes of which it is only known that their rank is past the subjects with a score."""
        return self.genuine_skipped & ~np.isfinite(self.best_genuine)

    @cached_property
    def known_ranks(self) -> float:
        """The greatest k at which every probe is known to be a hit or a miss."""
        if not self.unranked.any():
            return np.inf
        return int(np.isfinite(self.take(self.unranked).by_subject().score).sum(axis=1).min())

    def within(self, k: int) -> Mask:
        """Whether each probe's rank is k or better."""
        if self.partner is not None:
            raise MaskedError("a list of pairs has no ranks: see auc, eer and accuracy")
        if self.masked:
            raise MaskedError(f"there are no ranks: {MASKED}")
        if k > self.known_ranks:
            raise SkippedError(
                f"rank {k} needs pairs that {self.config} skipped: "
                f"it gives ranks up to {self.known_ranks}"
            )
        return self.rank <= k

    def require_all(self, what: str) -> "Trials":
        if self.skipped.any():
            raise SkippedError(
                f"{what} needs every pair, and {self.config} skipped {self.skipped.sum():,}"
            )
        return self

    def by_subject(self) -> "Trials":
        """With each subject's best score in place of its images'."""
        order = np.argsort(self.reference_subject, kind="stable")
        subjects, starts = np.unique(self.reference_subject[order], return_index=True)
        if len(subjects) == len(order):
            return self
        return replace(
            self,
            score=np.minimum.reduceat(self.score[:, order], starts, axis=1),
            genuine=np.logical_or.reduceat(self.genuine[:, order], starts, axis=1),
            impostor=np.logical_or.reduceat(self.impostor[:, order], starts, axis=1),
            reference_subject=subjects,
            column=self.column[order[starts]],
        )

    def claims(self, ds: xr.Dataset) -> "Trials":
        """The verification trials: every pair, unless the protocol names its impostors.

        Then, as in the Lausanne protocol, they alone make false claims, and claims are of subjects.
        """
        self.require_all("verification")
        if not (flag := ds.attrs.get("impostors")):
            return self
        subjects, outsiders = self.by_subject(), labels_along(ds, f"probe_{flag}")[self.row]
        return replace(subjects, impostor=subjects.impostor & outsiders[:, None])


def each_config(ds: xr.Dataset) -> Iterator[tuple[str, Trials]]:
    """One config at a time, so that memory holds one score matrix."""
    for n, name in enumerate(ds.config.values):
        yield str(name), Trials.of(ds.isel(config=n))
