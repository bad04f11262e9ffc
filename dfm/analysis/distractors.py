"""Rank-k against the number of distractors: the gallery's subjects of whom there is no probe.

A figure is the mean over every choice of so many distractors. How many of the chosen score as well
as a probe's own subject has a hypergeometric distribution, so nothing needs to be drawn.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy  # it loads its slow submodules on first use
from numpy.typing import NDArray

from dfm.analysis.comparisons import Counts
from dfm.analysis.matrix import Labels, Matrix
from dfm.analysis.metrics import check_rank
from dfm.analysis.trials import Trials
from dfm.errors import InputError


class Distractors:
    """Of one config."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._are_distractors = are_distractors(matrix.labels)

    @cached_property
    def _ahead(self) -> Counts:
        return self._matrix.rivals(self._matrix.summary.best_genuine.score, self._are_distractors)

    def rates(self, known: Trials, k: int, counts: NDArray[np.intp]) -> NDArray[np.float64]:
        """Of some finished and enrolled probes, at each of some numbers of distractors."""
        known.require_ranks()
        known.require_all("a curve over distractors")
        ahead = self._ahead[known.row]
        room = check_rank(k) - (known.rank - ahead)  # for distractors, before the rank passes k
        can_hit = room >= 0
        cases, probes = np.unique([room[can_hit], ahead[can_hit]], axis=1, return_counts=True)
        everyone = np.count_nonzero(self._are_distractors)
        chances = scipy.stats.hypergeom.cdf(cases[0], everyone, cases[1], counts[:, None])
        return np.asarray(chances @ probes / (len(known) or np.nan))


def are_distractors(labels: Labels) -> NDArray[np.bool_]:
    """By the subject's code."""
    found = labels.images_of_subject > 0
    found[labels.probes["subject"]] = False
    return found


def distractor_counts(labels: Labels, wanted: Sequence[int] | None = None) -> NDArray[np.intp]:
    """By default none, each power of ten, and all."""
    most = int(np.count_nonzero(are_distractors(labels)))
    if not most:
        raise InputError("there are no distractors: every subject in the gallery has a probe")
    if wanted is None:
        return np.unique([0, *(10**n for n in range(1, len(str(most)))), most])
    counts = np.atleast_1d(wanted)
    if counts.dtype.kind not in "iuf" or not np.isin(counts, np.arange(most + 1)).all():
        raise InputError(
            f"a number of distractors is a whole number from 0 to {most:,}, as so many subjects in "
            f"the gallery have no probe; not {wanted}"
        )
    return counts.astype(np.intp)
