"""A manifest's own columns: whether each holds numbers, truth or text, and when cells are equal."""

import re
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.names import composed
from dfm.data.table import NO_NUMBER, Table
from dfm.errors import InputError

TEXT = np.dtypes.StringDType()

_PADDED_NUMBER = re.compile(r"[-+]?0[0-9]")


def as_text(cells: list[str]) -> NDArray[Any]:
    return np.array(cells if all(map(str.isascii, cells)) else list(map(composed, cells)), TEXT)


def typed_column(table: Table, name: str) -> NDArray[Any]:
    """Numbers where every cell is one and nothing is lost: `05` stays text, as does a long id."""
    cells = table.columns[name]
    text, distinct = as_text(cells), set(cells)
    if all(cell.lower() in ("true", "false") for cell in distinct):
        return np.strings.lower(text) == "true"
    if any(_PADDED_NUMBER.match(cell) for cell in distinct):
        return text
    try:
        numbers = table.numbers([name])[name]
    except InputError:
        return text
    if np.isnan(numbers).all() or (np.abs(numbers) >= 2**53).any() or _merges(cells, numbers):
        return text
    return numbers.astype(np.int64) if (numbers == np.rint(numbers)).all() else numbers


def _merges(cells: list[str], numbers: NDArray[np.float64]) -> bool:
    """Whether two names would become one number, as sessions `1.1` and `1.10` would.

    `15`, `+15` and `15.0` are only spellings of one number.
    """
    digits_of: dict[float, str] = {}
    for cell, number in set(zip(cells, numbers.tolist(), strict=True)):
        digits = re.sub(r"[.,]0*$|\W", "", unicodedata.normalize("NFKC", cell)).lstrip("0")
        if digits_of.setdefault(number, digits) != digits and not np.isnan(number):
            return True
    return False


def cells_equal_to(column: NDArray[Any], value: object) -> NDArray[np.bool_]:
    """Raises ValueError if the column cannot hold the value."""
    if column.dtype == TEXT:
        return np.asarray(as_text(column.tolist()) == composed(str(value)))
    number = _as_number(value)
    return np.asarray(np.isnan(column) if np.isnan(number) else column == number)


def is_same_cell(stored: Any, new: Any) -> bool:
    """A column's type follows from all its cells, so added rows can change that of the others."""
    if isinstance(stored, str) and isinstance(new, str):
        return composed(stored) == composed(new)
    if isinstance(stored, str) and stored.lower() not in NO_NUMBER:
        return False  # it had something that a number has not, such as leading zeros
    try:
        return bool(np.array_equal(_as_number(stored), _as_number(new), equal_nan=True))
    except ValueError:
        return False


def _as_number(value: object) -> float:
    text = str(value).lower()
    if text in ("true", "false"):
        return float(text == "true")
    one_cell = Table(Path(), {"cell": [text]}, [0], ",")
    return float(one_cell.numbers(["cell"])["cell"][0])
