"""The disk and the time that a plan will take, from what one image and one pair cost."""

from dataclasses import dataclass

import numpy as np

from dfm.methods.pipeline import Pipeline
from dfm.store.schema import ConfigSpec
from dfm.sweep.plan import Plan

# Rough figures. Only their sums are checked, against real runs in benchmarks/growth.py.
FIELD_COMPRESSION = 3  # on the safe side: p2dw-fose's fields shrink about fourfold
FLOAT_BYTES, DOUBLE_BYTES = 3.6, 7.4  # compressed
NOTE_BYTES = 90  # of an image in a config: two digests, its address and its labels
ROW_BYTES = 130  # of a new store: a digest, its spare copy, and how the file is known again
NOTE_SECONDS = 1e-4  # for an image: handing it to a worker, and storing its notes
VALUE_SECONDS = 1.5e-8  # for storing one value of a pair


@dataclass(frozen=True)
class Costs:
    """Of one image or pair, on one core."""

    image_bytes: float  # that configs can share
    energy_bytes: float
    field_bytes: float
    model_bytes: float = 0
    image_seconds: float = 0  # the part that configs can share
    calibration_seconds: float = 0
    pair_seconds: float = 0
    screening_seconds: float | None = None  # for a pair that is ruled out, if that is known

    @classmethod
    def assumed(cls, method: Pipeline, spec: ConfigSpec) -> "Costs":
        """Without trying anything. It tells no time."""
        target = method.frame.grown(method.solver.margin, method.solver.margin)
        channels = method.descriptor.kind.channels + 1  # the picture shrinks to about one
        return cls(
            image_bytes=target.rows * target.columns * channels,
            energy_bytes=FLOAT_BYTES,
            field_bytes=spec.field_bytes / FIELD_COMPRESSION,
        )


class Work:
    """What a plan computes and stores."""

    def __init__(self, plan: Plan, *, makes_store: bool) -> None:
        self._plan, spec = plan, plan.spec
        self._new_rows = len(plan.inputs.manifest) * makes_store
        gallery = len(plan.rows["gallery"])
        self.kept_pairs = plan.pairs_left * spec.share_kept(gallery)
        # Of so many pairs at random, so many images are expected to have any.
        reached = plan.unreached_images * -np.expm1(-self.kept_pairs / gallery)
        self.images = sum(map(np.count_nonzero, plan.unprepared.values())) + reached
        self.fields = min(self.kept_pairs, self._wanted_fields())

    def _wanted_fields(self) -> float:
        plan, manifest = self._plan, self._plan.inputs.manifest
        if plan.fields.keeps_none or plan.fields.keeps_all:
            return plan.pairs_left * plan.fields.keeps_all
        probes, gallery = (manifest.subject_codes[plan.rows[axis]] for axis in ("probe", "gallery"))
        if (pairs := manifest.pairs) is not None:
            is_genuine = probes[pairs.probe] == gallery[pairs.gallery]
            return plan.pairs_left * float(is_genuine[plan.inputs.pairs].mean())
        genuine = np.bincount(gallery, minlength=probes.max() + 1)[probes[plan.inputs.probes]]
        both = np.minimum(genuine, plan.fields.best) / 2  # some of the best are genuine
        return plan.pairs_left * float(np.mean(plan.fields.best + genuine - both)) / len(gallery)

    def disk_bytes(self, costs: Costs) -> int:
        plan = self._plan
        of_image = NOTE_BYTES + costs.image_bytes * (not plan.shares_images)
        floats = len(plan.spec.values) - 1 + bool(plan.spec.slots)
        of_pair = floats * FLOAT_BYTES + costs.energy_bytes
        results = self.kept_pairs * of_pair + self.fields * costs.field_bytes
        once = self._new_rows * ROW_BYTES + costs.model_bytes * (not plan.shares_images)
        return int(once + self.images * of_image + results)

    def core_seconds(self, costs: Costs) -> float:
        """Fitting the model aside."""
        plan, spec = self._plan, self._plan.spec
        of_image = NOTE_SECONDS + costs.calibration_seconds
        of_image += costs.image_seconds * (not plan.shares_images)
        matched = self.kept_pairs + self.fields * (not plan.fields.keeps_all)
        seconds = self.images * of_image + matched * costs.pair_seconds
        if spec.narrowing and not spec.is_shortlist:
            ruled_out = plan.pairs_left - self.kept_pairs
            seconds += ruled_out * (costs.screening_seconds or costs.pair_seconds)
        return float(seconds + self.kept_pairs * len(spec.values) * VALUE_SECONDS)
