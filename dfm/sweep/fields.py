"""Which displacement fields a run keeps."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dfm.errors import InputError


@dataclass(frozen=True)
class FieldPolicy:
    text: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"all|none|best:[0-9]{1,9}", self.text):
            raise InputError(f"fields must be best:K, all or none, not {self.text!r}")

    @property
    def keeps_all(self) -> bool:
        return self.text == "all"

    @property
    def keeps_none(self) -> bool:
        return self.text == "none"

    @property
    def best(self) -> int:
        return int(self.text.partition(":")[2] or 0)

    def wanted(self, scores: NDArray[np.float32], genuine: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The fields to keep of some finished rows, where a failed pair's score is NaN."""
        wanted = self.wanted_in_list(genuine)
        if scores.ndim > 1:
            wanted |= among_best(scores, self.best)
        return wanted & ~np.isnan(scores)

    def wanted_in_list(self, genuine: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Listed pairs are not ranked, so none of them is among the best."""
        return (genuine | self.keeps_all) & (not self.keeps_none)


def among_best(scores: NDArray[np.floating], count: int) -> NDArray[np.bool_]:
    """The `count` lowest of each row, without sorting it. Ties go by the columns' order."""
    if count == 0 or count >= scores.shape[1]:
        return ~np.isnan(scores) & (count > 0)
    last = np.nan_to_num(
        np.partition(scores, count - 1, axis=1)[:, [count - 1]], nan=np.inf, posinf=np.inf
    )
    better, tied = scores < last, scores == last
    room = count - better.sum(axis=1, keepdims=True)
    return np.asarray(better | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room)))
