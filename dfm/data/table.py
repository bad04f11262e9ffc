"""CSV files and workbooks, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dfm.data import workbook
from dfm.data.archives import refuse_other_than_table
from dfm.data.names import composed
from dfm.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FRAME = Path("the data frame")  # what an error calls it
MAX_BYTES = 200 * 10**6
MAX_TITLE_LINES = 20
DELIMITERS = ",;\t|"
NO_NUMBER = {"", "na", "n/a", "#n/a", "nan"}

_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")

# From the names on a line, those that a header would need besides.
Missing = Callable[[Collection[str]], Sequence[str]]
Row = tuple[int, list[str]]  # with its number in the file
Rows = list[Row]


def column_name(heading: str) -> str:
    """`Head pose` becomes `head_pose`, which can be an attribute and an array's name."""
    return re.sub(r"\W+", "_", composed(heading).lower()).strip("_")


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


def read_table(path: Path, missing: Missing, expected: str) -> Table:
    """Read the rows below the first line that lacks no name. `expected` says which those are."""
    refuse_other_than_table(path)
    with reading_text(path):
        _refuse_large(path)
    (table,) = read_table_in_parts(path, missing, expected, most_rows=None)
    return table


def table_of_frame(frame: "pd.DataFrame", missing: Missing, expected: str) -> Table:
    """As `read_table`. Rows are counted from 0, and only a named index is a column."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    header, headings = _HeaderSearch(FRAME, missing, expected), list(map(str, frame.columns))
    if not header.accepts(headings):
        raise header.error()
    # A gap turns whole numbers into floats, which would make subject 7 into 7.0.
    cells = frame.convert_dtypes().astype("string").fillna("").to_numpy().tolist()
    return _as_table(FRAME, [(0, headings), *enumerate(cells)], ",")


def read_table_in_parts(
    path: Path, missing: Missing, expected: str, *, most_rows: int | None
) -> Iterator[Table]:
    """As `read_table`, for a CSV file of any length."""
    refuse_other_than_table(path)
    header = _HeaderSearch(path, missing, expected)
    with reading_text(path):
        if path.suffix.lower() in workbook.SUFFIXES:
            _refuse_large(path)
            yield _as_table(path, _sheet_rows(path, header), ",")
            return
        with path.open(encoding="utf-8-sig") as file:
            rows, delimiter = _csv_rows(path, file, header)
            headings, body = next(rows), list(islice(rows, most_rows))
            yield _as_table(path, [headings, *body], delimiter)
            while body := list(islice(rows, most_rows)):
                yield _as_table(path, [headings, *body], delimiter)


@contextmanager
def reading_text(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error


def _refuse_large(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB")


class _HeaderSearch:
    """Remembers the line that came nearest to a header, for the message if there is none."""

    def __init__(self, path: Path, missing: Missing, expected: str) -> None:
        self._path, self._missing, self._expected = path, missing, expected
        self._fewest = missing(())

    def accepts(self, cells: Sequence[str]) -> bool:
        lacking = self._missing([column_name(cell) for cell in cells])
        self._fewest = min(self._fewest, lacking, key=len)
        return not lacking

    def error(self) -> InputError:
        names = ", ".join(map(repr, self._fewest))
        return InputError(
            f"{self._path} has no column {names}: its header must name {self._expected}"
        )


def _csv_rows(path: Path, lines: Iterator[str], header: _HeaderSearch) -> tuple[Iterator[Row], str]:
    top = list(islice(lines, MAX_TITLE_LINES))
    for (start, text), delimiter in product(enumerate(top), DELIMITERS):
        if header.accepts(text.split(delimiter)):
            return _parse(path, chain(top[start:], lines), start, delimiter), delimiter
    raise header.error()


def _parse(path: Path, lines: Iterable[str], start: int, delimiter: str) -> Iterator[Row]:
    """`start` is the number of lines before these."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    try:
        for row in reader:
            spans_lines = start + reader.line_num > line
            if spans_lines and any(delimiter in cell.strip().partition("\n")[2] for cell in row):
                raise csv.Error("a cell runs on into the next rows; close its quote")
            yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}") from error


def _sheet_rows(path: Path, header: _HeaderSearch) -> Rows:
    tables = {}
    for name, rows in workbook.read_sheets(path).items():
        starts = (n for n, row in enumerate(rows[:MAX_TITLE_LINES]) if header.accepts(row))
        if (start := next(starts, None)) is not None:
            tables[name] = list(enumerate(rows[start:], start + 1))
    if not tables:
        raise header.error()
    if len(tables) > 1:
        names = " and ".join(map(repr, tables))
        raise InputError(f"{path}: the sheets {names} could each be the table: keep one")
    return next(iter(tables.values()))


def _as_table(path: Path, rows: Rows, delimiter: str) -> Table:
    header = [column_name(heading) for heading in rows[0][1]]
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{path}: column '{name}' appears {count} times")

    stripped = ((line, list(map(str.strip, row))) for line, row in rows[1:])
    body = [(line, row) for line, row in stripped if any(row)]
    used = max(n for n, heading in enumerate(rows[0][1]) if heading.strip()) + 1
    for line, row in body:
        if any(row[used:]):
            raise InputError(f"{path}, row {line}: more cells than the {used} named columns")
        row += [""] * (used - len(row))
    columns = {name: [row[n] for _, row in body] for n, name in enumerate(header) if name}
    return Table(path, columns, [line for line, _ in body], delimiter)
