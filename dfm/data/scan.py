"""Finding the files under a folder, and reading fields from their names."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dfm.data.table import column_name
from dfm.errors import InputError

MAX_FILES = 5 * 10**6
# Where one picture is present in several forms, the earliest of these is used: lossless first.
IMAGE_SUFFIXES = (
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".pnm",
    ".png",
    ".bmp",
    ".raw",
    ".gif",
    ".jpg",
    ".jpeg",
    ".webp",
)

_SUFFIX = re.compile(f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(\\.bz2)?$")
_FIELD = re.compile(r"\{([^{}:]*)(?::(\d+))?\}|(\*)")


@dataclass(frozen=True)
class Tree:
    root: Path
    files: list[str]  # relative, with forward slashes, in natural order

    def images(self) -> Iterator[tuple[str, str]]:
        """Each image's path, and that path without its extensions."""
        for path in self.files:
            if suffix := _SUFFIX.search(path):
                yield path, path[: suffix.start()]

    def ending(self, *endings: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(endings)]

    def text(self, path: str) -> str:
        return (self.root / path).read_text(encoding="utf-8-sig", errors="replace")


def scan(root: Path) -> Tree:
    """List a folder. Links are followed once, and hidden files, such as `._*`, are skipped."""

    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise InputError(f"cannot list {error.filename}: {error.strerror}")

    files, visited = [], set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        facts = Path(folder).stat()
        if (facts.st_dev, facts.st_ino) in visited:
            folders.clear()
            continue
        visited.add((facts.st_dev, facts.st_ino))
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        prefix = "" if Path(folder) == root else f"{Path(folder).relative_to(root).as_posix()}/"
        files += [prefix + name for name in names if not name.startswith(".")]
        if len(files) > MAX_FILES:
            raise InputError(
                f"{root} holds over {MAX_FILES:,} files: name the database's own folder"
            )
    return Tree(root, sorted(files, key=natural_order))


def natural_order(text: str) -> list[Any]:
    """`2.pgm` comes before `10.pgm`."""
    parts: list[Any] = re.split(r"([0-9]+)", text)
    parts[1::2] = [(int(digits), digits) for digits in parts[1::2]]
    return parts


def without_suffixes(path: str) -> str:
    return _SUFFIX.sub("", path)


def stem(path: str) -> str:
    """A file's name up to its first dot, as lists and ground-truth files refer to it."""
    return path.replace("\\", "/").rpartition("/")[2].partition(".")[0].lower()


def best_form(paths: Iterable[str]) -> str:
    def rank(path: str) -> tuple[int, bool]:
        suffix = _SUFFIX.search(path)
        assert suffix is not None
        return IMAGE_SUFFIXES.index(suffix[1].lower()), bool(suffix[2])

    return min(paths, key=rank)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """`{subject}/{pose}_*` as an expression for the end of a path without its extensions.

    `{name}` is any text within one name, `{name:3}` is three characters, and `*` is skipped.
    """
    pattern = without_suffixes(pattern.replace("\\", "/")).removesuffix(".*")
    parts, names, position = [], set(), 0
    for field in _FIELD.finditer(pattern):
        parts.append(re.escape(pattern[position : field.start()]))
        position, name = field.end(), column_name(field[1] or "")
        if field[3]:
            parts.append("[^/]*")
        elif not name.isidentifier() or name in ("path", "role"):
            raise InputError(f"pattern {pattern!r}: {field[0]} cannot name a field")
        elif name in names:
            parts.append(f"(?P={name})")
        else:
            parts.append(f"(?P<{name}>[^/]{f'{{{field[2]}}}' if field[2] else '+?'})")
            names.add(name)
    if "subject" not in names:
        raise InputError(f"pattern {pattern!r} has no {{subject}}")
    return re.compile(f"(?i)(?:^|/){''.join(parts)}{re.escape(pattern[position:])}$")
