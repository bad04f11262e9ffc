"""CSV files and workbooks, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, compress, islice, product, repeat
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
MAX_BYTES, MAX_WORKBOOK_BYTES = 2 * 10**9, 200 * 10**6
MAX_ROWS = 10**7  # ten times today's largest galleries
PART_ROWS = 512  # more would outlive the garbage collector's quick passes, and slow it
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
        spelled = {  # each distinct cell once
            (name, cell): unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
            for name in names
            for cell in dict.fromkeys(self.columns[name])
            if cell.lower() not in NO_NUMBER
        }

        def error(name: str, cell: str, problem: str) -> InputError:
            holds = f"column '{name}' holds {spelled[name, cell]!r}"
            return self.error(self.columns[name].index(cell), f"{holds}, {problem}")

        for place, text in spelled.items():
            if not _NUMBER.fullmatch(text):
                raise error(*place, "which is not a number")
        certain = {text for text in spelled.values() if not _COULD_BE_THOUSANDS.fullmatch(text)}
        marks = {mark for mark in ".," if any(mark in text for text in certain)}
        if not marks and self.delimiter != ";":  # semicolons come from lands of the decimal comma
            marks = {"."}
        values: dict[str, dict[str, float]] = {name: {} for name in names}
        for (name, cell), text in spelled.items():
            if text not in certain and marks != {text[-4]}:
                raise error(
                    name,
                    cell,
                    f"where {text[-4]!r} may mark decimals or thousands: save numbers without "
                    "separators of thousands, or with 2 decimals",
                )
            values[name][cell] = float(text.replace(",", "."))
        return {
            name: np.fromiter(map(own.get, self.columns[name], repeat(np.nan)), np.float64)
            for name, own in values.items()
        }


def read_table(path: Path, missing: Missing, expected: str) -> Table:
    """Read the rows below the first line that lacks no name. `expected` says which those are."""
    refuse_other_than_table(path)
    with reading_text(path):
        _refuse_large(path, MAX_BYTES)
        _refuse_long(path)
    columns: dict[str, list[str]] = defaultdict(list)
    lines: list[int | str] = []
    for part in read_table_in_parts(path, missing, expected, most_rows=PART_ROWS):
        lines += part.lines
        for name, cells in part.columns.items():
            shared: dict[str, str] = {}  # so that a role or a size is held once, not in each row
            columns[name] += map(shared.setdefault, cells, cells, strict=True)
    return Table(path, dict(columns), lines, part.delimiter)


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
    path: Path, missing: Missing, expected: str, *, most_rows: int
) -> Iterator[Table]:
    """As `read_table`, for a CSV file of any length."""
    refuse_other_than_table(path)
    header = _HeaderSearch(path, missing, expected)
    with reading_text(path):
        if path.suffix.lower() in workbook.SUFFIXES:
            _refuse_large(path, MAX_WORKBOOK_BYTES)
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


def _refuse_large(path: Path, most_bytes: int) -> None:
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path} is over {most_bytes // 10**6:,} MB")


def _refuse_long(path: Path) -> None:
    if path.stat().st_size > MAX_ROWS:
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))
        if lines > MAX_ROWS + MAX_TITLE_LINES:
            raise InputError(f"{path} has {lines:,} lines, and a table may have {MAX_ROWS:,} rows")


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

    used = max(n for n, heading in enumerate(rows[0][1]) if heading.strip()) + 1
    for line, row in rows[1:]:
        if len(row) != used:
            if any(map(str.strip, row[used:])):
                raise InputError(f"{path}, row {line}: more cells than the {used} named columns")
            row[used:] = [""] * (used - len(row))
    lines = [line for line, _ in rows[1:]]
    cells = [list(map(str.strip, own)) for own in zip(*(row for _, row in rows[1:]), strict=True)]
    if cells and "" in cells[0]:
        is_used = list(map(any, zip(*cells, strict=True)))
        lines, cells = list(compress(lines, is_used)), [list(compress(c, is_used)) for c in cells]
    columns = {name: cells[n] if cells else [] for n, name in enumerate(header) if name}
    return Table(path, columns, lines, delimiter)
