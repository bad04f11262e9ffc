"""Which stored results an edited manifest leaves standing, and that in words."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from dfm.data.edits import NEW, Edits, Origins, row_keys
from dfm.data.manifest import Manifest
from dfm.data.names import composed, counted, some_of
from dfm.errors import InputError
from dfm.methods.matching import PROTOTYPE
from dfm.methods.pipeline import MOST_MATES, Pipeline
from dfm.methods.spec import MethodSpec
from dfm.store.config import ConfigStore
from dfm.store.coordinates import image_counts
from dfm.store.revised import RevisedConfig
from dfm.store.revising import Revision
from dfm.store.root import Store
from dfm.store.schema import AXES, Axis, ConfigSpec, Status
from dfm.store.sharing import EARLIER
from dfm.store.status import count_statuses
from dfm.sweep import specs
from dfm.sweep.adoption import lineage_of
from dfm.sweep.file_digests import current_digests
from dfm.sweep.inputs import Inputs
from dfm.sweep.leaks import Mates, shared_subjects
from dfm.sweep.seen_files import used_digests

MOST_LISTED, MOST_PRINTED = 5, 20  # corrections: in a refusal, and before an update
# Tiles that were cut for a small manifest are cut anew once they could be so much larger.
RETILING_GROWTH = 4


@dataclass(frozen=True)
class Update:
    revision: Revision
    edits: Edits
    corrections: Sequence[str]
    reasons: dict[str, list[str]]  # by config: what it computes again
    edited_training: Sequence[str]  # labels

    def lines(self, planned: Collection[str], *, in_full: bool = False) -> Iterator[str]:
        """`planned` names the configs that this run computes."""
        shown = self.corrections if in_full else self.corrections[:MOST_PRINTED]
        added = self.edits.additions()
        if added:
            yield "Added: " + ", ".join(f"{count:,} {kind}" for kind, count in added.items())
        if self.corrections:
            yield f"Corrections and removals: {len(self.corrections):,}"
            yield from (f"  {correction}" for correction in shown)
        if more := len(self.corrections) - len(shown):
            yield f"  and {more:,} more"
        advice = "To fit it again, run into a new store."
        if self.edited_training:
            yield (
                f"The model was fitted on {some_of(self.edited_training)} before this edit, and "
                f"stays as it is. {advice}"
            )
        if "train images" in added and any(c.had_model for c in self.revision.configs.values()):
            yield f"The model was fitted without the added train images. {advice}"
        for name, config in self.revision.configs.items():
            yield self._outlook(config, is_planned=name in planned)

    def _outlook(self, config: RevisedConfig, *, is_planned: bool) -> str:
        pending = count_statuses(config, config.shape)[Status.PENDING]
        count = f"{config.name}: {pending:,} of {prod(config.shape):,} pairs"
        if config.spec.imported:
            outlook = f"{count} have no score until they are imported"
            if lost := config.lost_scores():
                outlook += f". {lost:,} imported scores are dropped; a copy stays under {EARLIER}"
            return outlook
        outlook = f"{count} to compute" + " by `dfm resume`" * bool(pending and not is_planned)
        reasons = self.reasons[config.name]
        return f"{outlook}. Computed again: {'; '.join(reasons)}" if reasons else outlook


def find_edits(store: Store, manifest: Manifest, *, is_fitted: bool) -> Edits:
    """A file that was renamed or moved is known by its content, and keeps its results."""
    edits = Edits.between(store.manifest, manifest, is_fitted=is_fitted)
    added = np.flatnonzero(edits.origin == NEW).tolist()
    if added and len(edits.removed):
        stored, then, now = used_digests(store), row_keys(edits.before), row_keys(edits.after)
        gone = {(stored[row], then[row][1]): row for row in edits.removed.tolist() if stored[row]}
        contents = zip(added, current_digests(edits.after, added), strict=True)
        renamed = {
            now[n]: gone.pop(key) for n, digest in contents if (key := (digest, now[n][1])) in gone
        }
        edits = Edits.between(store.manifest, manifest, is_fitted=is_fitted, renamed=renamed)
    if (edits.origin == NEW).all():
        raise InputError(
            f"{store.path} was made from another manifest, with none of these images in the same "
            "role: give another --out"
        )
    return edits


def plan_update(store: Store, edits: Edits, inputs: Inputs, may_update: bool) -> Update | None:
    """None if the store has this manifest and these files."""
    if not inputs.replaced and edits.after.is_spelled_like(edits.before):
        return None
    replaced = dict.fromkeys(map(inputs.label, inputs.replaced))
    corrections = [f"{label} changed since the store was made" for label in replaced]
    corrections += edits.corrections()
    if corrections and not may_update:
        more = len(corrections) - MOST_LISTED
        listed = "; ".join(corrections[:MOST_LISTED]) + (f"; and {more:,} more" if more > 0 else "")
        raise InputError(
            f"{store.path} was made from another manifest or other files: {listed}. To apply that, "
            "give --update; with --dry-run too, it only says what would be computed again"
        )
    return _Dependencies(store, edits, inputs).update(corrections)


def _is_outgrown(spec: ConfigSpec, fresh: specs.Tiling) -> bool:
    """Packed rows stay packed."""
    if spec.slots and not fresh.slots:
        return False
    sides = zip(fresh.tile_shape, spec.tile_shape, strict=True)
    growth = max(prod(fresh.tile_shape) / prod(spec.tile_shape), *(new / old for new, old in sides))
    return growth >= RETILING_GROWTH or bool(fresh.slots and not spec.slots)


class _Dependencies:
    def __init__(self, store: Store, edits: Edits, inputs: Inputs) -> None:
        self._store, self._edits, self._inputs = store, edits, inputs
        self._stored, self._number = store.configs(), store.edition.revision + 1
        self._is_renewed = edits.reframed.copy()  # of each row: the face is another
        self._is_renewed[list(inputs.replaced)] = True
        self._is_renewed &= edits.origin != NEW

    def update(self, corrections: Sequence[str]) -> Update:
        configs, reasons = {}, {}
        edited_training: dict[str, None] = {}
        for name, config in self._stored.items():
            reshaped = self._with_other_prototypes(config)
            if config.spec.narrowing and (
                cheap := self._stored.get(config.spec.narrowing.by or "")
            ):
                reshaped = reshaped | self._with_other_prototypes(cheap)
            origins = {axis: self._origins(axis) for axis in AXES}
            origins["gallery"][reshaped] = NEW
            if config.spec.narrowing and config.spec.narrowing.by:  # its ties go by the paths
                origins["gallery"][self._edits.renamed[self._edits.after.rows("gallery")]] = NEW
            imported = config.spec.imported
            if imported and imported.is_of_claims and (corrections or self._edits.additions()):
                origins["gallery"][:] = NEW  # who claims to be whom has changed
            configs[name] = RevisedConfig(config, self._spec(config), self._edits, origins)
            reasons[name] = list(self._reasons(configs[name], reshaped))
            if config.has_fitted_arrays:
                tried = map(composed, config.model_images())
                edited_training |= dict.fromkeys(n for n in tried if n in self._edited_labels)
        revision = Revision(self._number, self._edits.after, self._inputs.first, configs)
        return Update(revision, self._edits, corrections, reasons, list(edited_training))

    def _origins(self, axis: Axis) -> Origins:
        is_renewed = self._is_renewed[self._edits.after.rows(axis)]
        return np.where(is_renewed, NEW, self._edits.places(axis))

    def _reasons(self, config: RevisedConfig, reshaped: NDArray[np.bool_]) -> Iterator[str]:
        after = self._edits.after
        for axis, kind in (("probe", "changed probe"), ("gallery", "changed gallery image")):
            if labels := after.labels(axis)[self._is_renewed[after.rows(axis)]].tolist():
                yield f"the pairs of {counted(len(labels), kind)} ({some_of(labels)})"
        if labels := after.labels("gallery")[reshaped].tolist():
            yield (
                f"the pairs of {len(labels):,} gallery images whose prototypes change with their "
                f"subject's images ({some_of(labels)})"
            )
        if config.spec.narrowing and (rows := np.count_nonzero(config.reopened)):
            yield f"the choice of best pairs for {rows:,} probes, which lose one of theirs"

    @cached_property
    def _edited_labels(self) -> set[str]:
        """Of the rows that a model may have been fitted on."""
        edits = self._edits
        rows = np.union1d(edits.removed, edits.origin[self._is_renewed])
        rows = np.setdiff1d(rows, edits.before.rows("probe"))
        return set(map(composed, edits.before.columns["path"][rows].tolist()))

    def _spec(self, config: ConfigStore) -> ConfigSpec:
        after, spec = self._edits.after, config.spec.model_copy()
        spec.revision, spec.image_counts = self._number, image_counts(after)
        if config.has_model:
            lineage = lineage_of(config, self._edits.before)
            seen = {*map(composed, config.model_images()), *config.model.known_labels()}
            renamed = self._edits.before.columns["path"][self._edits.origin[self._edits.renamed]]
            spec.lineage = lineage = lineage.model_copy()
            lineage.edited = tuple(sorted({*lineage.edited, *(seen & self._edited_labels)}))
            lineage.renamed = tuple(
                sorted({*lineage.renamed, *seen.intersection(map(composed, renamed))})
            )
            lineage.has_other_training |= self._edits.has_other_training
        if spec.method and spec.image_block:  # format 1 keeps its images by the tile
            fresh = specs.tiling(Pipeline(MethodSpec(**spec.method)), after.shape, spec.narrowing)
            if _is_outgrown(spec, fresh):
                spec.tile_shape, spec.slots = fresh
        return spec

    def _with_other_prototypes(self, config: ConfigStore) -> NDArray[np.bool_]:
        """Of the gallery images that are otherwise unchanged."""
        origins, rows = self._origins("gallery"), self._edits.after.rows("gallery")
        if not (config.has_model and PROTOTYPE in config.images["gallery"].names):
            return np.zeros(len(rows), bool)
        stale = set(self._with_other_mates)
        if self._has_lost_unseen_probe:
            # It may have been one of a subject's gallery images, which was then left without mates.
            is_prepared = config.image_notes("gallery", "status") == Status.DONE
            for own in shared_subjects(self._edits.after):
                places = np.sort(origins[rows.searchsorted(own)])
                places = places[(places != NEW) & is_prepared[places]]
                if not all(map(np.any, config.prototypes(places) if len(places) else ())):
                    stale.update(own)
        return np.isin(rows, list(stale)) & (origins != NEW)

    @cached_property
    def _earlier_digests(self) -> list[str]:
        """Of the stored manifest's rows."""
        digests = self._store.first_digests().tolist()
        for row in np.flatnonzero((self._edits.origin != NEW) & ~self._is_renewed).tolist():
            digests[self._edits.origin[row]] = self._inputs.expected[row]
        return list(digests)

    @cached_property
    def _with_other_mates(self) -> list[int]:
        edits, inputs = self._edits, self._inputs
        then, now = (
            Mates(manifest, digests, inputs, MOST_MATES).of(manifest.rows("gallery").tolist())
            for manifest, digests in (
                (edits.before, self._earlier_digests),
                (edits.after, inputs.expected),
            )
        )
        origin = np.where(self._is_renewed, NEW, edits.origin).tolist()
        return [
            row
            for row in edits.after.rows("gallery").tolist()
            if [origin[mate] for mate in now.get(row, ())] != then.get(origin[row], [])
        ]

    @cached_property
    def _has_lost_unseen_probe(self) -> bool:
        """Whether a probe's file goes that was never prepared, and can no longer be read."""
        edits = self._edits
        lost = np.union1d(edits.removed, edits.origin[self._is_renewed])
        files = [self._earlier_digests[n] for n in np.intersect1d(lost, edits.before.rows("probe"))]
        return not all(self._inputs.pictures([digest for digest in files if digest]))
