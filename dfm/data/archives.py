"""Saying what a file is, where it was given in place of a table or a folder."""

from pathlib import Path

from dfm.errors import InputError

ARCHIVES = (".zip", ".7z", ".rar", ".iso", ".tar", ".tgz", ".tbz2", ".gz", ".bz2", ".xz", ".zst")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


def refuse_archive(path: Path) -> None:
    if path.suffix.lower() in ARCHIVES and path.is_file():
        raise InputError(f"{path} is an archive: unpack it, and name what was in it")


def refuse_other_than_table(path: Path) -> None:
    refuse_archive(path)
    if path.suffix.lower() in OTHER_SPREADSHEETS:
        raise InputError(f"{path} is a kind of spreadsheet that is not read: save it as .xlsx")
