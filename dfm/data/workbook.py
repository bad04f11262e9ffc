"""The cells of an Excel workbook, as the text that they would have in a CSV file."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from dfm.errors import InputError

SUFFIXES = (".xlsx", ".xlsm")
MAX_EXPANDED_BYTES = 2 * 10**9  # a full sheet, of a million rows, is a few hundred MB of XML


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, by its name."""
    import openpyxl

    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            expanded = sum(member.file_size for member in archive.infolist())
        if expanded > MAX_EXPANDED_BYTES:
            raise ValueError(f"it expands to over {MAX_EXPANDED_BYTES // 10**9} GB")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about styles, which hold no value
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            formulas = openpyxl.load_workbook(file, read_only=True)
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: _rows(sheet, formulas[sheet.title]) for sheet in visible}
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(f"cannot read {path} as an Excel workbook: {error}") from error


def _rows(values: Any, formulas: Any) -> list[list[str]]:
    """From one sheet, as it is read for its values and for its formulas."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs record wrong ones, which would cut the table short
    rows = []
    for cells, sources in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        for cell, source in zip(cells, sources, strict=True):
            # A formula that gives empty text has the type of text.
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise ValueError(
                    f"the formula in {source.coordinate} has no saved value: open the workbook "
                    "in a spreadsheet program, and save it"
                )
        rows.append([_text(cell) for cell in cells])
    return rows


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value):
        return str(value)
    # The format 000 is how a spreadsheet shows the id 007.
    digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
    return f"{int(value):0{digits}}"
