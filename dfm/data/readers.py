"""Turning a folder's files into records: which are pictures, and what their names say."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from dfm.data import images
from dfm.data.decoding import is_picture
from dfm.data.names import composed
from dfm.data.scan import (
    IMAGE_SUFFIXES,
    NOT_DECODED,
    Tree,
    compile_pattern,
    image_suffix,
    without_suffixes,
)
from dfm.errors import ImageError, InputError

Record = dict[str, str]  # a manifest's row, as text

SIGNATURE_BYTES = 16  # as many as Pillow looks at
THUMBNAIL = (32, 32)
# Of two thumbnails. On London, Pointing'04 and ORL, a picture and its JPEG of quality 30 always
# pass it, and under 1% of pictures have another that does.
SAME_PICTURE_CORRELATION = 0.998
READING_THREADS = 8

_REDUCED = re.compile(r"(?i)(^|/)(smaller|thumbnails)/")
_OTHER_SUFFIX = re.compile(r"\.[A-Za-z][^./]*$")
_LEFTOVER = re.compile(r"(?i)(~|\.(bak|orig|tmp|part|crdownload|thm))$")  # backups and previews
_ROLE_FOLDER = re.compile(r"(?i)gallery|probes?|query|train(ing)?|test(ing)?|val(idation)?")


@dataclass(frozen=True)
class Reader:
    """Expressions for the end of a path without its extensions. Their groups become columns."""

    names: Sequence[str | re.Pattern[str]]
    example: str
    complete: Callable[[Record], Record] = lambda fields: {}  # columns that follow from the groups
    geometry: Callable[[Tree, Sequence[Record]], None] = lambda tree, records: None
    # Whether a name identifies its picture, so that a copy in another folder is the same picture.
    unique_names: bool = True
    # Whether the names also find pictures without a known suffix, such as Yale's subject01.sad.
    any_suffix: bool = False

    def read(self, tree: Tree) -> list[Record]:
        """One record for each picture. The tree is told of every file that is left out."""
        # The folder's own name counts, for those who point at one person's or one kind's folder.
        above = f"{tree.root.name}/" if self.unique_names else ""
        records: dict[str, Record] = {}
        namesakes: dict[object, list[str]] = defaultdict(list)
        for path in tree.files:
            found = self._search(path, above)
            if not image_suffix(path) and not (found and _holds_picture(tree.file(path))):
                tree.passed_over["files that are not named or made like pictures"].append(path)
            elif found is None:
                tree.passed_over[f"pictures not named like {self.example}"].append(path)
            elif self.unique_names and _REDUCED.search(path):
                tree.passed_over["reduced copies"].append(path)
            else:
                fields = self._fields(found)
                records[path] = {"path": path, **fields}
                key = frozenset(fields.items()) if self.unique_names else without_suffixes(path)
                namesakes[key].append(path)

        several = [sorted(paths, key=_preference) for paths in namesakes.values() if len(paths) > 1]
        if self.unique_names:
            forms = [paths[1:] for paths in several]
        else:
            with ThreadPoolExecutor(READING_THREADS) as pool:
                forms = list(pool.map(partial(_other_forms, tree), several))
        unused = dict.fromkeys(path for paths in forms for path in paths)
        tree.passed_over["other forms of a picture that is used"] += unused
        return [
            records[path] for paths in namesakes.values() for path in paths if path not in unused
        ]

    def record_of(self, path: str) -> Record | None:
        """For a path that need not exist."""
        found = self._search(path)
        return {"path": path, **self._fields(found)} if found else None

    @cached_property
    def _expressions(self) -> list[re.Pattern[str]]:
        return [re.compile(f"(?i)(?:^|/){n}$") if isinstance(n, str) else n for n in self.names]

    def _search(self, path: str, above: str = "") -> re.Match[str] | None:
        bare_names = self._bare_names(path)
        named = (each.search(above + bare) for bare in bare_names for each in self._expressions)
        return next(filter(None, named), None)

    def _bare_names(self, path: str) -> list[str]:
        """What the names may fit: a path less its extensions, if it is known to have any."""
        path = composed(path)
        if image_suffix(path):
            return [without_suffixes(path)]
        if not self.any_suffix or _LEFTOVER.search(path):
            return []
        return [_OTHER_SUFFIX.sub("", path), path]

    def _fields(self, found: re.Match[str]) -> Record:
        fields = found.groupdict("")
        if self.unique_names:
            fields = {name: value.lower() for name, value in fields.items()}
        return fields | self.complete(fields)


def pattern_reader(pattern: str) -> Reader:
    return Reader([compile_pattern(pattern)], pattern, unique_names=False, any_suffix=True)


def people_reader(tree: Tree) -> Reader:
    """The first level names the person, however deep a picture lies below it.

    A folder that only wraps all the others, as an unpacked archive's does, is no level.
    """
    pictures = [composed(path) for path in tree.files if image_suffix(path)]
    paths = [path.split("/") for path in pictures or map(composed, tree.files) if "/" in path]
    wrapper = ""
    while len({parts[0] for parts in paths}) == 1 and any(len(parts) > 2 for parts in paths):
        wrapper += f"{paths[0][0]}/"
        paths = [parts[1:] for parts in paths if len(parts) > 2]

    people = sorted({parts[0] for parts in paths})
    if paths and all(len(parts) > 2 for parts in paths):
        raise InputError(
            f"in {wrapper}{'/'.join(paths[0])}, either folder could be the person: give "
            "--pattern '{subject}/*/*' for the first, or '{group}/{subject}/*' for the second"
        )
    if people and all(map(_ROLE_FOLDER.fullmatch, people)):
        raise InputError(
            f"the folders {' and '.join(people)} are named like sets, not like people: give a "
            f"--pattern like '{{set}}/{{subject}}_*', and --gallery set={people[0]}"
        )
    names = re.compile(f"^{re.escape(wrapper)}(?P<subject>[^/]+)/")
    return Reader([names], "PERSON/picture.jpg", unique_names=False, any_suffix=True)


def _holds_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return is_picture(file.read(SIGNATURE_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _preference(path: str) -> tuple[int, bool]:
    suffix = image_suffix(path)
    rank = IMAGE_SUFFIXES.index(suffix) if suffix else len(IMAGE_SUFFIXES)
    return rank, path.lower().endswith(".bz2")


def _other_forms(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Of files that share a stem, those that show the same picture as an earlier one."""
    forms, seen = [], list[images.Grey]()
    for path in paths:
        if seen and image_suffix(path) in NOT_DECODED:  # a camera's raw file beside its JPEG
            forms.append(path)
            continue
        try:
            pixels = images.read_grey(tree.file(path))
        except ImageError:  # it stays, and fails by name
            continue
        thumbnail = np.asarray(
            cv2.resize(pixels, THUMBNAIL, interpolation=cv2.INTER_AREA), np.float32
        )
        if any(_is_same_picture(thumbnail, other) for other in seen):
            forms.append(path)
        else:
            seen.append(thumbnail)
    return forms


def _is_same_picture(first: images.Grey, second: images.Grey) -> bool:
    if not (np.ptp(first) and np.ptp(second)):
        return False
    return bool(np.corrcoef(first.ravel(), second.ravel())[0, 1] > SAME_PICTURE_CORRELATION)
