"""Scores that one threshold suits, whatever a probe's pose and quality.

A turned or blurred probe is far from everyone, and a plain gallery face is near to everyone.
So each image meets a small frozen cohort of training faces, and its scores are measured by those.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.faces.framing import Side, evenly_spaced
from dfm.methods.contracts import PairStage, TrainingPairs
from dfm.methods.image_values import Role
from dfm.methods.settings import Settings, Usage
from dfm.named_arrays import Arrays

CALIBRATION = "calibration"  # a probe's centre and spread; a gallery face's offset for each side
RAW_SCORE = "raw_score"
COHORT_SIZE, LEAST_COHORT = 16, 5  # 16 fill half the lanes, and steady a median well enough
OWN_SHARE = 4  # the best of every so many cohort scores may be of the image's own person
# Of a gallery face's offset. On London, Pointing'04 and ORL this helps, and twice as much harms.
GALLERY_WEIGHT = 0.3
LEAST_SPREAD = 1e-3  # of the centre, for a cohort whose faces are all one picture
ROUNDING = 1e-5  # relative: well above what single precision loses between a score and its raw one


class Cohort(PairStage[Settings]):
    """Its state is the prepared arrays of some training faces, in both roles."""

    def shortcoming(self, usage: Usage) -> str:
        if usage.training_faces is None:
            return ""
        if usage.training_faces < LEAST_COHORT:
            return f"is not calibrated: a cohort needs {LEAST_COHORT} faces to fit on"
        if usage.has_too_few_people:
            return "is not calibrated: the gallery has too few people for a cohort"
        return ""

    def fit(self, training: TrainingPairs) -> Arrays:
        prepared = training.in_both_roles(cohort_places)
        if len(next(iter(prepared["gallery"].values()))) < LEAST_COHORT:
            return {}
        return {f"{role}-{name}": a for role, own in prepared.items() for name, a in own.items()}

    def images(self, role: Role) -> Arrays:
        own = (name for name in self.state if name.startswith(f"{role}-"))
        return {name.removeprefix(f"{role}-"): self.state[name] for name in own}


def cohort_places(subjects: Sequence[str]) -> list[int]:
    """Evenly spaced faces, but of no subject more than calibration drops. "" is nobody known."""
    for most in (len(subjects), *range(COHORT_SIZE // OWN_SHARE, 0, -1)):
        seen: Counter[str] = Counter()
        pool = []
        for place, subject in enumerate(subjects):
            seen[subject] += 1
            if seen[subject] <= most or not subject:
                pool.append(place)
        places = [pool[n] for n in evenly_spaced(len(pool), COHORT_SIZE)]
        counts = Counter(subjects[place] for place in places if subjects[place])
        if max(counts.values(), default=0) <= len(places) // OWN_SHARE:
            break
    return places


def neutral(role: Role, count: int) -> NDArray[np.float32]:
    """Of images whose scores stay as they are."""
    return np.tile(np.array([0, 1] if role == "probe" else [0] * len(Side), np.float32), (count, 1))


def centre_and_spread(scores: NDArray[Any]) -> NDArray[np.float64]:
    """(images, 2), from each image's scores with the cohort."""
    strangers = np.sort(scores.astype(np.float64), axis=1)[:, scores.shape[1] // OWN_SHARE :]
    centre = np.median(strangers, axis=1)
    spread = np.maximum(strangers.std(axis=1), LEAST_SPREAD * np.abs(centre))
    return np.column_stack([centre, np.where(spread > 0, spread, 1)])


class Scale:
    """Between the raw and the calibrated scores of some pairs."""

    def __init__(self, offsets: NDArray[Any], probes: NDArray[Any], sides: NDArray[Any]) -> None:
        """Each has a row for each pair."""
        centre, self._spread = probes.astype(np.float64).T
        self._zero = centre + offsets[np.arange(len(offsets)), sides]

    def calibrated(self, raw: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray((raw - self._zero) / self._spread)

    def raw_limits(self, limits: NDArray[np.float32]) -> NDArray[np.float32]:
        """A raw score over its limit is sure to be over the calibrated one."""
        shift = limits * self._spread
        room = ROUNDING * (np.abs(self._zero) + np.abs(shift))
        return np.asarray(self._zero + shift + room, np.float32)
