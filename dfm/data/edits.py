"""How a manifest differs from the one that a store holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.columns import as_text, is_same_cell
from dfm.data.geometry import BOX, EYES, GEOMETRY
from dfm.data.manifest import AXIS_ROLES, DETECT, History, Manifest, PairList, same_array
from dfm.data.names import composed

NEW = -1  # the origin of what the store does not have

RowKey = tuple[str, str]  # its path, and its axis
Origins = NDArray[np.intp]  # for each row, place or pair: where it was before, or NEW


@dataclass(frozen=True)
class Edits:
    before: Manifest
    after: Manifest  # its stored rows keep their order, and added ones follow
    origin: Origins  # of each of its rows

    @classmethod
    def between(
        cls,
        before: Manifest,
        given: Manifest,
        *,
        is_fitted: bool = True,
        renamed: Mapping[RowKey, int] | None = None,
    ) -> "Edits":
        """`is_fitted` says whether any model has been fitted on the stored manifest.

        `renamed` leads from the keys of some given rows to stored rows of other paths.
        """
        origin = _origins(before, given, renamed or {})
        order = np.argsort(np.where(origin == NEW, len(before), origin), kind="stable")
        edits = cls(before, _reordered(given, order), origin[order])
        return replace(edits, after=replace(edits.after, recorded=edits._history(is_fitted)))

    def _history(self, is_fitted: bool) -> History:
        own, kept = self.after.history, self.origin != NEW
        slot = self.before.history.slot[self.origin]
        for role in AXIS_ROLES:
            rows = self.after.rows(role)
            added = rows[~kept[rows]]
            first = self.before.history.slot[self.before.rows(role)].max(initial=-1) + 1
            slot[added] = first + np.arange(len(added))
        # Later configs are fitted on the same images as the first, for as long as those are there.
        is_fitted_on = np.where(kept, self.before.history.is_fitted_on[self.origin], 0)
        is_whole = is_fitted_on.sum() == self.before.history.is_fitted_on.sum()
        if not (is_fitted and is_whole and kept[self.after.rows("train")].all()):
            is_fitted_on = own.is_fitted_on
        return History(slot=slot, turn=own.turn, is_fitted_on=is_fitted_on)

    @cached_property
    def removed(self) -> NDArray[np.intp]:
        """Rows of the stored manifest."""
        return np.setdiff1d(np.arange(len(self.before)), self.origin)

    @cached_property
    def reframed(self) -> NDArray[np.bool_]:
        """The rows whose face is now placed otherwise."""
        then, now = _framings(self.before)[self.origin], _framings(self.after)
        is_same = (then == now) | (np.isnan(then) & np.isnan(now))
        return np.asarray(~is_same.all(axis=1) & (self.origin != NEW))

    @cached_property
    def renamed(self) -> NDArray[np.bool_]:
        """The rows whose file has another path."""
        then, now = (as_text(m.columns["path"].tolist()) for m in (self.before, self.after))
        return np.asarray((then[self.origin] != now) & (self.origin != NEW))

    @property
    def has_other_training(self) -> bool:
        then, now = self.before.training_rows(), self.origin[self.after.training_rows()]
        return not np.array_equal(then, now)

    def places(self, axis: str) -> Origins:
        """Of the images on an axis."""
        origin = self.origin[self.after.rows(axis)]
        return np.where(origin == NEW, NEW, self.before.rows(axis).searchsorted(origin))

    @cached_property
    def pairs(self) -> Origins:
        """Of the pairs in a list. One that is listed twice takes the stored ones in turn."""
        assert self.before.pairs is not None and self.after.pairs is not None
        stored: dict[tuple[int, int], list[int]] = {}
        ends = zip(
            self.before.pairs.probe.tolist(), self.before.pairs.gallery.tolist(), strict=True
        )
        for position, pair in reversed(list(enumerate(ends))):
            stored.setdefault(pair, []).append(position)
        probes = self.places("probe")[self.after.pairs.probe].tolist()
        gallery = self.places("gallery")[self.after.pairs.gallery].tolist()
        wanted = map(stored.get, zip(probes, gallery, strict=True))
        return np.array([left.pop() if left else NEW for left in wanted], np.intp)

    def additions(self) -> dict[str, int]:
        """How many there are of each kind that has any."""
        kinds = {"gallery": "gallery images", "probe": "probes", "train": "train images"}
        counts = {kind: int((self.places(role) == NEW).sum()) for role, kind in kinds.items()}
        if self.after.pairs is not None:
            counts["pairs"] = int((self.pairs == NEW).sum())
        return {kind: count for kind, count in counts.items() if count}

    def corrections(self) -> list[str]:
        """All that differs besides additions, in words."""
        labels = self.after.columns["path"].tolist()
        found = [*self._removals()]
        found += _changed_cells(self.before.columns, self.after.columns, self.origin, labels)
        if self.before.pairs is not None and self.after.pairs is not None:
            names = _pair_names(self.before)
            lost = np.setdiff1d(np.arange(len(names)), self.pairs)
            found += [f"{names[position]} was removed" for position in lost]
            cells = self.before.pairs.columns, self.after.pairs.columns
            found += _changed_cells(*cells, self.pairs, _pair_names(self.after))
        return found

    def _removals(self) -> Iterator[str]:
        paths, roles = (self.after.columns[name][self.origin == NEW] for name in ("path", "role"))
        new_role = dict(zip(map(composed, paths.tolist()), roles.tolist(), strict=True))
        # An image of a list has a second row for as long as it is on both sides.
        still_listed = set(self.after.columns["path"].tolist()) if self.after.pairs else set()
        for row in self.removed:
            path, role = (self.before.columns[name][row] for name in ("path", "role"))
            if path in still_listed and "train" not in (role, new_role.get(composed(path))):
                continue
            now = new_role.get(composed(path))
            yield f"{path} was {role!r} and is now {now!r}" if now else f"{path} was removed"


def _origins(before: Manifest, given: Manifest, renamed: Mapping[RowKey, int]) -> Origins:
    """Most rows are where they were, and need no looking up."""
    origin, both = np.full(len(given), NEW), slice(min(len(before), len(given)))
    same = (before.columns[name][both] == given.columns[name][both] for name in ("path", "role"))
    unmoved = np.flatnonzero(np.logical_and(*same))
    origin[unmoved] = unmoved
    then, now = (np.delete(np.arange(len(manifest)), unmoved) for manifest in (before, given))
    row_of = dict(zip(row_keys(before, then), then.tolist(), strict=True)) | dict(renamed)
    origin[now] = [row_of.get(key, NEW) for key in row_keys(given, now)]
    return origin


def row_keys(manifest: Manifest, rows: NDArray[np.intp] | slice = slice(None)) -> list[RowKey]:
    paths, roles = (manifest.columns[name][rows].tolist() for name in ("path", "role"))
    axes = ("probe" if role == "dev" else role for role in roles)
    return list(zip(map(composed, paths), axes, strict=True))


def _reordered(manifest: Manifest, order: NDArray[np.intp]) -> Manifest:
    if np.array_equal(order, np.arange(len(order))):
        return manifest
    columns = {name: cells[order] for name, cells in manifest.columns.items()}
    history = History(**{name: cells[order] for name, cells in vars(manifest.history).items()})
    moved = Manifest(columns, manifest.folder, recorded=history)
    if manifest.pairs is None:
        return moved
    probe, gallery = (
        np.argsort(order[moved.rows(axis)])[manifest.pairs.places(axis)]
        for axis in ("probe", "gallery")
    )
    return replace(moved, pairs=PairList(probe, gallery, manifest.pairs.columns))


def _framings(manifest: Manifest) -> NDArray[np.float64]:
    absent = np.full(len(manifest), np.nan)
    _, _, sought = manifest.placements()
    placing = GEOMETRY if manifest.has_five_points else (*BOX, *EYES)
    columns = (manifest.columns.get(n, absent) if n in placing else absent for n in GEOMETRY)
    return np.column_stack([*columns, sought])


def _pair_names(manifest: Manifest) -> list[str]:
    assert manifest.pairs is not None
    sides = (manifest.labels(a)[manifest.pairs.places(a)].tolist() for a in ("gallery", "probe"))
    return [f"the pair of {gallery} and {probe}" for gallery, probe in zip(*sides, strict=True)]


def _changed_cells(
    before: Mapping[str, NDArray[Any]],
    after: Mapping[str, NDArray[Any]],
    origin: Origins,
    names: Sequence[str],
) -> Iterator[str]:
    """`names` says what each row of `after` is."""
    rows = np.flatnonzero(origin != NEW)
    for column in sorted(before.keys() - after.keys()):
        yield f"column '{column}' was removed"
    for column, cells in after.items():
        if column not in before:
            if not _is_blank(column, cells[rows]):  # else it came with the added rows
                yield f"column '{column}' was added"
            continue
        then, now = before[column][origin[rows]], cells[rows]
        if same_array(then, now):
            continue
        for row, old, new in zip(rows.tolist(), then.tolist(), now.tolist(), strict=True):
            both_empty = new != new and old != old  # NaN
            if not (new == old or both_empty or is_same_cell(old, new)):
                zeros = str(new).lstrip("0") == str(old).lstrip("0")
                hint = ", which differs only by leading zeros" if zeros else ""
                yield f"'{column}' of {names[row]} was {old!r} and is now {new!r}{hint}"


def _is_blank(column: str, cells: NDArray[Any]) -> bool:
    if column == DETECT:
        return not cells.any()
    return bool(np.isnan(cells).all() if cells.dtype.kind == "f" else (cells == "").all())
