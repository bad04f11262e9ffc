"""The pair lists of LFW and CFP, as their makers ship them."""

import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from dfm.data.geometry import BOX
from dfm.data.names import composed
from dfm.data.readers import READING_THREADS, Reader, Record
from dfm.data.scan import Tree
from dfm.errors import InputError

# LFW's makers grew each detected face 2.2 times and scaled that to this size (Huang et al. 2007).
LFW_SIDE, LFW_GROWTH = 250, 2.2
CFP_FOLDS = 10


class ListedPair(NamedTuple):
    gallery: str  # a path as the makers name it, which the database's reader understands
    probe: str
    is_genuine: bool
    fold: int | None
    place: str  # for messages


@dataclass(frozen=True)
class PairedDatabase:
    reader: Reader
    pairs: Callable[[Tree], Iterator[ListedPair]]
    # Reads a list of the makers' own form that the user names.
    pairs_in: Callable[[Path], Iterator[ListedPair]] | None = None
    frame: Callable[[Tree, list[Record]], None] = lambda tree, records: None


def _find(tree: Tree, ending: str) -> Path:
    """In the folder or up to two above it, since lists are shipped beside the images' folder."""
    inside = [path for path in tree.files if f"/{path}".lower().endswith(f"/{ending.lower()}")]
    if len({tuple(tree.text(path).split()) for path in inside}) > 1:
        raise InputError(f"the lists {' and '.join(inside)} differ: keep one")
    above = [folder / ending for folder in tree.root.parents[:2] if (folder / ending).is_file()]
    for path in (*map(tree.file, inside), *above):
        return path
    raise InputError(f"there is no {ending} in {tree.root} or beside it: copy it there")


def _lines(path: Path) -> list[tuple[str, str]]:
    """Those that are not blank, each after its place."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    return [(f"{path}, line {n}", line.strip()) for n, line in enumerate(lines, 1) if line.strip()]


def _lfw_pairs_in(path: Path) -> Iterator[ListedPair]:
    """The first line has the number of folds, if there are any, and of pairs of each kind."""
    header, *body = _lines(path) or [("", "")]
    counts = re.fullmatch(r"(?:([0-9]{1,4})\s+)?([0-9]{1,9})", header[1])
    if not counts:
        raise InputError(f"{path} does not start with its numbers of folds and pairs, as `10 300`")
    folds, per_fold = int(counts[1] or 1), 2 * int(counts[2])
    if len(body) != folds * per_fold:
        raise InputError(f"{path} has {len(body):,} pairs, and promises {folds * per_fold:,}")
    for n, (place, line) in enumerate(body):
        found = re.fullmatch(r"(\S+)\s+([0-9]{1,4})\s+(?:(\S+)\s+)?([0-9]{1,4})", line)
        if not found:
            raise InputError(f"{place}: it is neither `NAME 1 2` nor `NAME 1 OTHER 2`")
        first, second = composed(found[1]), composed(found[3] or found[1])
        yield ListedPair(
            gallery=f"{first}/{first}_{int(found[2]):04}.jpg",
            probe=f"{second}/{second}_{int(found[4]):04}.jpg",
            is_genuine=not found[3],
            fold=n // per_fold + 1 if counts[1] else None,
            place=place,
        )


def _lfw_boxes(tree: Tree, records: list[Record]) -> None:
    """Editions of another size are crops already."""

    def is_whole(record: Record) -> bool:
        try:
            with tree.file(record["path"]).open("rb") as file, Image.open(file) as image:
                return image.size == (LFW_SIDE, LFW_SIDE)
        except OSError, ValueError, Image.DecompressionBombError:  # it fails later, by name
            return True

    side = round(LFW_SIDE / LFW_GROWTH)
    corner = (LFW_SIDE - side) // 2
    with ThreadPoolExecutor(READING_THREADS) as pool:
        for record, has_box in zip(records, pool.map(is_whole, records), strict=True):
            if has_box:
                record.update(zip(BOX, map(str, (corner, corner, side, side)), strict=True))


def _cfp_pairs(split: str, tree: Tree) -> Iterator[ListedPair]:
    """`split` has the initials of each side's view."""
    lists = {view: _find(tree, f"Protocol/Pair_list_{view}.txt") for view in split}
    numbered = {view: _cfp_images(path) for view, path in lists.items()}
    for fold in range(1, CFP_FOLDS + 1):
        for kind in ("same", "diff"):
            for place, line in _lines(_find(tree, f"Protocol/Split/{split}/{fold:02}/{kind}.txt")):
                found = re.fullmatch(r"([0-9]{1,9})\s*,\s*([0-9]{1,9})", line)
                if not found:
                    raise InputError(f"{place}: it is not two numbers, as `5,97`")
                ends = []
                for view, number in zip(split, map(int, found.groups()), strict=True):
                    if number not in numbered[view]:
                        raise InputError(f"{place}: {lists[view].name} has no number {number}")
                    ends.append(numbered[view][number])
                yield ListedPair(
                    ends[0], ends[1], is_genuine=kind == "same", fold=fold, place=place
                )


def _cfp_images(path: Path) -> dict[int, str]:
    images = {}
    for place, line in _lines(path):
        found = re.fullmatch(r"([0-9]{1,9})\s+(.+)", line)
        if not found:
            raise InputError(f"{place}: it is not a number and a path")
        images[int(found[1])] = posixpath.normpath(found[2].replace("\\", "/")).removeprefix("../")
    return images


# Both come in several editions with the same names, so two folders are a question, not a copy.
_LFW = Reader(
    [r"(?P<subject>[^/]+)_(?P<shot>\d{4})"], "Ann_Lee/Ann_Lee_0001.jpg", unique_names=False
)
_CFP = Reader(
    [r"(?P<subject>\d{3})/(?P<view>frontal|profile)/(?P<shot>\d\d)"],
    "001/frontal/01.jpg",
    unique_names=False,
)
PAIRED_DATABASES = {
    "lfw": PairedDatabase(
        reader=_LFW,
        pairs=lambda tree: _lfw_pairs_in(_find(tree, "pairs.txt")),
        pairs_in=_lfw_pairs_in,
        frame=_lfw_boxes,
    ),
    "cfp-fp": PairedDatabase(reader=_CFP, pairs=partial(_cfp_pairs, "FP")),
    "cfp-ff": PairedDatabase(reader=_CFP, pairs=partial(_cfp_pairs, "FF")),
}
