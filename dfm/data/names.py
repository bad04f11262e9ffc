"""When two names are one: across Unicode forms, locales, and what spreadsheets do to them."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dfm.remote import S3, as_path, is_remote, reaching

MOST_NAMED = 5  # in a message: enough to show a pattern, and still one line

_ACCENTS = re.compile("[\u0300-\u036f]")
_SEPARATORS = re.compile(r"(?<=\S)[\s_-]+(?=\S)")
_LEADING_ZEROS = re.compile(r"0(?<![0-9]0)0*(?=[0-9])")  # with the 0 first, it is found sooner
_DECIMAL = re.compile(r"[-+]?[0-9]+([.,][0-9]*)?(e[-+]?[0-9]{1,2})?")
_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]{1,18})([.,]0*)?")


def composed(text: str) -> str:
    """In Unicode's form NFC. macOS spells an accented letter as two characters."""
    return unicodedata.normalize("NFC", text)


def from_system(name: str) -> str:
    """A file's name or a command's argument, as it would have arrived under a UTF-8 locale."""
    try:
        return os.fsencode(name).decode("utf-8")
    except UnicodeError:
        return name


def to_system(text: str) -> str:
    """The opposite of `from_system`."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def find_file(folder: Path, label: str) -> Path:
    """The file that a label names, in whichever Unicode form the disk has each of its parts."""
    if is_remote(label) or (is_remote(folder) and not label.startswith("/")):
        return _find_object(folder, label)
    folder = Path() if is_remote(folder) else folder
    if label.isascii():
        return folder / label
    path = folder
    for part in Path(label).parts:
        forms = (part, composed(part), unicodedata.normalize("NFD", part))
        spellings = [*map(to_system, forms), part]
        found = (name for name in spellings if os.path.lexists(path / name))
        path /= next(found, spellings[0])
    return path


def _find_object(folder: Path, label: str) -> Path:
    """S3 takes `..` as part of a name."""
    whole = label if is_remote(label) else f"{folder}/{label}"
    name = S3 + posixpath.normpath(whole.removeprefix(S3))
    forms = dict.fromkeys((name, composed(name), unicodedata.normalize("NFD", name)))
    paths = list(map(as_path, forms))
    with reaching(paths[0]), suppress(PermissionError):
        return next((path for path in paths if len(paths) == 1 or path.exists()), paths[0])
    return paths[0]


def field_key(value: object) -> str:
    """What selects a field's value: `5` is `05` and `5.0`, and `N` is `n`. `1.1` is not `1.10`."""
    text = composed(str(value)).lower()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return str(int(whole[1])) if whole else text


def loose_key(subject: str) -> str:
    """The same for names that differ only as slips of typing or of a spreadsheet make them."""
    if not subject.isascii():
        subject = _ACCENTS.sub("", unicodedata.normalize("NFKD", subject))
        subject = "".join(letter for letter in subject if unicodedata.category(letter) != "Cf")
    text = subject.casefold()
    if not text[:1].isalpha() and _DECIMAL.fullmatch(text):
        number = float(text.replace(",", "."))
        if abs(number) < 2**53:  # above that, neighbouring ids share one float
            return repr(number)
    return _LEADING_ZEROS.sub("", text if text.isalnum() else _SEPARATORS.sub("_", text))


def repeated(names: Iterable[str]) -> list[int]:
    """The positions of all that occur more than once, and very rarely of another.

    For a million, sorting their hashes takes a third of the time of a dictionary.
    """
    import numpy as np  # `dfm --help` needs this module, and not NumPy

    hashes = np.fromiter(map(hash, names), np.int64)
    in_order = np.sort(hashes)
    return list(np.flatnonzero(np.isin(hashes, in_order[1:][np.diff(in_order) == 0])).tolist())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = MOST_NAMED) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
