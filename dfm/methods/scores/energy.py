"""The score of the pseudo-2D solvers."""

from collections.abc import Iterable

import numpy as np

from dfm.methods.contracts import Score
from dfm.methods.pair_values import PairBatch, Scores, Solution
from dfm.methods.settings import Settings
from dfm.solvers.simd.device import active


class Energy(Score[Settings]):
    """The solver's energy for each matched pixel."""

    is_energy = True

    def score(self, batch: PairBatch, solutions: Iterable[Solution]) -> Scores:
        parts = [active().get(found.energy) / found.energy_unit for found in solutions]
        return Scores(np.concatenate(parts))
