"""Finding the files under a folder, and reading fields from their names."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfm.data.names import composed, find_file, from_system
from dfm.data.table import column_name
from dfm.errors import InputError
from dfm.remote import is_remote, objects_below

MAX_FILES = 5 * 10**6
# Where one picture is present in several forms, the earliest of these is used.
LOSSLESS = (".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".png", ".bmp", ".raw")
LOSSY = (".gif", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".avif")
# These are listed like any picture, so that they fail by name and do not vanish.
NOT_DECODED = (".heic", ".heif", ".jp2", ".jxl", ".tga", ".psd", ".dng", ".cr2", ".nef", ".arw")
IMAGE_SUFFIXES = (*LOSSLESS, *LOSSY, *NOT_DECODED)

# Folders that macOS, Windows, Linux, and Synology's, QNAP's and NetApp's servers add. Stores too.
_SYSTEM_FOLDER = re.compile(
    r"(?i)\..*|__MACOSX|Network Trash Folder|Temporary Items|lost\+found|__pycache__"
    r"|\$RECYCLE\.BIN|RECYCLER|System Volume Information|FOUND\.\d{3}|_vti_cnf"
    r"|@eaDir|@tmp|@sharebin|@Recycle|@Recently-Snapshot|@?__thumb|#recycle|[#~]snapshot|.*\.zarr"
)
_SUFFIX = re.compile(f"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(\\.bz2)?$")
_FIELD = re.compile(r"\{([^{}:]*)(?::(\d+))?\}|(\*)")

HIDDEN = "hidden files and system folders"
DANGLING = "links that lead nowhere"
EMPTY = "empty folders"
LISTED_TWICE = "second ways into one folder"


@dataclass
class Tree:
    root: Path
    files: list[str] = field(default_factory=list)  # relative, with "/", in natural order
    # By reason. Those who read the tree add what they leave out.
    passed_over: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def ending(self, *endings: str) -> list[str]:
        return [path for path in self.files if path.lower().endswith(endings)]

    def file(self, path: str) -> Path:
        return find_file(self.root, path)

    def text(self, path: str) -> str:
        return self.file(path).read_text(encoding="utf-8-sig", errors="replace")


def scan(root: Path) -> Tree:
    tree = _scan_objects(root) if is_remote(root) else _scan_folders(root)
    tree.files.sort(key=natural_order)
    return tree


def _is_hidden(name: str, *, is_folder: bool) -> bool:
    return name.startswith(".") or (is_folder and bool(_SYSTEM_FOLDER.fullmatch(name)))


def _refuse_too_many(tree: Tree) -> None:
    if len(tree.files) > MAX_FILES:
        raise InputError(
            f"{tree.root} holds over {MAX_FILES:,} files: name the database's own folder"
        )


def _scan_objects(root: Path) -> Tree:
    tree, hidden = Tree(root), set()
    for name in objects_below(root):
        parts = name.split("/")
        depths = range(1, len(parts) + 1)
        depth = next((n for n in depths if _is_hidden(parts[n - 1], is_folder=n < len(parts))), 0)
        if depth:
            hidden.add("/".join(parts[:depth]))
        else:
            tree.files.append(name)
    tree.passed_over[HIDDEN] = sorted(hidden)
    _refuse_too_many(tree)
    return tree


def _scan_folders(root: Path) -> Tree:
    """Links are followed, but no folder is listed twice."""
    tree, visited = Tree(root), set()
    pending = [(str(root), "")]
    while pending:
        folder, prefix = pending.pop()
        try:
            facts = Path(folder).stat()
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as error:
            raise InputError(f"cannot list {folder}: {error.strerror}") from error
        if (facts.st_dev, facts.st_ino) in visited:
            tree.passed_over[LISTED_TWICE].append(prefix)
            continue
        visited.add((facts.st_dev, facts.st_ino))
        if not entries:
            tree.passed_over[EMPTY].append(prefix)
        for entry in reversed(entries):  # so a folder is taken from the stack before a link to it
            name = from_system(entry.name)
            dangling = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110
            is_folder = not dangling and entry.is_dir()
            if _is_hidden(name, is_folder=is_folder):
                tree.passed_over[HIDDEN].append(prefix + name)
            elif is_folder:
                pending.append((entry.path, f"{prefix}{name}/"))
            elif dangling and not image_suffix(name):
                tree.passed_over[DANGLING].append(prefix + name)
            else:
                tree.files.append(prefix + name)
        _refuse_too_many(tree)
    return tree


def natural_order(text: str) -> list[Any]:
    """`2.pgm` comes before `10.pgm`.

    This order decides which image is the gallery, so it must not change. natsort's differs under
    every option: it mixes `s01/` with `s1/`, puts `é` before `f`, and takes `²` for a number.
    """
    parts: list[Any] = re.split(r"([0-9]+)", composed(text))
    parts[1::2] = [(int(digits), digits) for digits in parts[1::2]]
    return parts


def image_suffix(path: str) -> str:
    """In lower case and without `.bz2`; "" if it is not that of a picture."""
    found = _SUFFIX.search(path)
    return found[1].lower() if found else ""


def without_suffixes(path: str) -> str:
    return _SUFFIX.sub("", path)


def stem(path: str) -> str:
    """A file's name up to its first dot, as lists and ground-truth files refer to it."""
    return composed(path).replace("\\", "/").rpartition("/")[2].partition(".")[0].lower()


def compile_pattern(pattern: str, *, longest_subject: bool = False) -> re.Pattern[str]:
    """`{subject}/{pose}_*` as an expression for the end of a path without its extensions.

    `{name}` is any text within one name, `{name:3}` is three characters, and `*` is skipped.
    Where a name can be split in several ways, each field is as short as it can be.
    """
    pattern = without_suffixes(composed(pattern).replace("\\", "/")).removesuffix(".*")
    if re.search("[{}]", _FIELD.sub("", pattern)):
        raise InputError(f"pattern {pattern!r}: a field is {{name}}, or {{name:3}} with its length")
    parts, names, position = [], set(), 0
    for found in _FIELD.finditer(pattern):
        parts.append(re.escape(pattern[position : found.start()]))
        position, name = found.end(), column_name(found[1] or "")
        if found[3]:
            parts.append("[^/]*")
        elif not name.isidentifier() or name in ("path", "role"):
            raise InputError(f"pattern {pattern!r}: {found[0]} cannot name a field")
        elif name in names:
            parts.append(f"(?P={name})")
        else:
            any_length = "+" if longest_subject and name == "subject" else "+?"
            length = f"{{{found[2]}}}" if found[2] else any_length
            parts.append(f"(?P<{name}>[^/]{length})")
            names.add(name)
    if "subject" not in names:
        raise InputError(f"pattern {pattern!r} has no {{subject}}")
    return re.compile(f"(?i)(?:^|/){''.join(parts)}{re.escape(pattern[position:])}$")
