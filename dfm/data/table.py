"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dfm.errors import InputError

MAX_BYTES = 200 * 10**6
MAX_TITLE_LINES = 20
DELIMITERS = ",;\t|"
NO_NUMBER = {"", "na", "n/a", "#n/a", "nan"}

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def column_name(heading: str) -> str:
    """`Head pose` becomes `head_pose`, which can be an attribute and an array's name."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: Sequence[int | str]  # what an error calls each row: in a file, its line
    delimiter: str

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.lines[row]}: {problem}")

    def numbers(self, names: Sequence[str]) -> dict[str, NDArray[np.float64]]:
        """Columns that share one decimal mark, as numbers. An empty cell is NaN."""
        cells = [
            (name, row, unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
            for name in names
            for row, cell in enumerate(self.columns[name])
            if cell.lower() not in NO_NUMBER
        ]
        for name, row, cell in cells:
            if not _NUMBER.fullmatch(cell):
                raise self.error(row, f"column '{name}' holds {cell!r}, which is not a number")
        certain = {cell for _, _, cell in cells if not _COULD_BE_THOUSANDS.fullmatch(cell)}
        marks = {mark for mark in ".," if any(mark in cell for cell in certain)}
        if not marks and self.delimiter != ";":  # semicolons come from lands of the decimal comma
            marks = {"."}
        values = {name: np.full(len(self.lines), np.nan) for name in names}
        for name, row, cell in cells:
            if cell not in certain and marks != {cell[-4]}:
                raise self.error(
                    row,
                    f"column '{name}' holds {cell!r}, where {cell[-4]!r} may mark decimals or "
                    "thousands: save numbers without separators of thousands, or with 2 decimals",
                )
            values[name][row] = float(cell.replace(",", "."))
        return values


def read_table(path: Path, *required: Sequence[str]) -> Table:
    """Read the rows below the line that names all the columns of one `required` group."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error

    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(path, lines, required)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], start + 1
    try:
        for row in reader:
            rows.append((line, [cell.strip() for cell in row]))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}") from error
    header = [column_name(heading) for heading in rows[0][1]]
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{path}: column '{name}' appears {count} times")

    rows = [(line, row) for line, row in rows[1:] if any(row)]
    used = max(n for n, name in enumerate(header) if name) + 1
    for line, row in rows:
        if any(row[used:]):
            raise InputError(f"{path}, row {line}: more cells than the {used} named columns")
        if any("\n" in cell and delimiter in cell.partition("\n")[2] for cell in row):
            raise InputError(
                f"{path}, row {line}: a cell runs on into the next rows; close its quote"
            )
        row += [""] * (used - len(row))
    columns = {name: [row[n] for _, row in rows] for n, name in enumerate(header) if name}
    return Table(path, columns, [line for line, _ in rows], delimiter)


def _find_header(
    path: Path, lines: list[str], required: Sequence[Sequence[str]]
) -> tuple[int, str]:
    fewest = list(required[0])
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter, group in product(DELIMITERS, required):
            names = {column_name(heading) for heading in line.split(delimiter)}
            missing = [name for name in group if name not in names]
            if not missing:
                return start, delimiter
            fewest = min(fewest, missing, key=len)
    raise InputError(
        f"{path} has no column {', '.join(map(repr, fewest))}: "
        f"its header must name {' or '.join(', '.join(group) for group in required)}"
    )
