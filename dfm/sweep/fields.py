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
            best = np.argsort(scores, axis=1, kind="stable")[:, : self.best]
            np.put_along_axis(wanted, best, values=True, axis=1)
        return wanted & ~np.isnan(scores)

    def wanted_in_list(self, genuine: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Listed pairs are not ranked, so none of them is among the best."""
        return (genuine | self.keeps_all) & (not self.keeps_none)
