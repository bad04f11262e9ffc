"""The face databases as they lie on disk: what their file names and ground-truth files say."""

import re
from collections.abc import Callable, Mapping, Sequence

from dfm.data.geometry import BOX, EYES
from dfm.data.readers import Reader, Record
from dfm.data.scan import Tree, stem
from dfm.errors import InputError

_NUMBER = r"-?[0-9]+(?:\.[0-9]*)?"


def _beside(tree: Tree, records: Sequence[Record], ending: str) -> list[tuple[Record, str]]:
    """The records that have a file of their own name anywhere in the tree, with its text."""
    files = {stem(path): path for path in tree.ending(ending)}
    found = ((record, files.get(stem(record["path"]))) for record in records)
    return [(record, tree.text(path)) for record, path in found if path]


def _eye_tables(tree: Tree, records: Sequence[Record], name: str) -> None:
    """From files whose lines are an image's name and then its eyes."""
    by_stem = {stem(record["path"]): record for record in records}
    for path in tree.files:
        if re.search(name, path):
            for words in map(str.split, tree.text(path).splitlines()):
                if len(words) >= 5 and stem(words[0]) in by_stem:
                    by_stem[stem(words[0])].update(zip(EYES, words[1:5], strict=True))


def _feret_eyes(tree: Tree, records: Sequence[Record]) -> None:
    # A turned head's eyes lie closer together, and would make its face seem smaller.
    frontal = [record for record in records if abs(float(record["yaw"] or 90)) <= 15]
    _eye_tables(tree, frontal, r"coords\.3368$")
    for record, text in (*_beside(tree, frontal, ".gnd"), *_beside(tree, frontal, ".txt")):
        eyes = re.findall(
            rf"(?:left|right)_eye_coord\w*\s*=[ \t]*({_NUMBER})[ \t]+({_NUMBER})", text
        )
        if len(eyes) == 2 and eyes[0] != eyes[1]:
            record.update(zip(EYES, (*eyes[0], *eyes[1]), strict=True))


def _position_files(tree: Tree, records: Sequence[Record]) -> None:
    _eye_tables(tree, records, r"xm_c[12]_\w+\.dat$")
    for record, text in _beside(tree, records, ".pos"):
        if len(numbers := re.findall(_NUMBER, text)) == 4:
            record.update(zip(EYES, numbers, strict=True))


def _pointing_boxes(tree: Tree, records: Sequence[Record]) -> None:
    for record, text in _beside(tree, records, ".txt"):
        try:
            x, y, width, height = map(int, text.split()[-4:])
        except ValueError as error:
            raise InputError(f"the .txt of {record['path']} does not end in a face box") from error
        box = x - width // 2, y - height // 2, width, height
        record.update(zip(BOX, map(str, box), strict=True))


def _yaw(column: str, angles: Mapping[str, float]) -> Callable[[Record], Record]:
    return lambda fields: {"yaw": str(angles.get(fields[column], ""))}


# Positive yaw faces the image's right. NIST's table for the colour set has the opposite sign.
_SHARED_YAWS = {
    "fa": 0,
    "fb": 0,
    "ql": -22.5,
    "qr": 22.5,
    "hl": -67.5,
    "hr": 67.5,
    "pl": -90,
    "pr": 90,
}
_GREY_YAWS = {"ba": 0, "bj": 0, "bk": 0, "bb": 60, "bc": 40, "bd": 25, "be": 15}
_GREY_YAWS |= {"bf": -15, "bg": -25, "bh": -40, "bi": -60}
_COLOUR_YAWS = {"ra": -45, "rb": -15, "rc": 15, "rd": 45, "re": 75}


def _pie_columns(fields: Record) -> Record:
    kind = "expression" if "expression" in fields else fields.get("series") or "illum"
    return dict.fromkeys(("expression", "glasses", "flash"), "") | fields | {"series": kind}


READERS = {
    "feret-grey": Reader(
        [r"(?P<subject>\d{5})(?P<pose>[a-z]{2})(?P<flags>\d{3}[a-z]?)_(?P<date>\d{6})"],
        "00001fa010_930831.tif.bz2",
        _yaw("pose", _SHARED_YAWS | _GREY_YAWS),
        _feret_eyes,
    ),
    "feret-color": Reader(
        [r"(?P<subject>\d{5})_(?P<date>\d{6})_(?P<pose>[a-z]{2})(?:_(?P<flags>[abc]))?"],
        "00001_930831_fa_a.ppm.bz2",
        _yaw("pose", _SHARED_YAWS | _COLOUR_YAWS),
        _feret_eyes,
    ),
    "pie": Reader(
        [
            r"(?P<subject>04\d{3})[/_](?:expression[/_])?"
            r"(?P<expression>[nsb])_(?P<glasses>[wg])_(?P<camera>\d\d)",
            r"(?P<subject>04\d{3})[/_](?P<series>illum|lights)[/_](?P<camera>\d\d)_(?P<flash>\d\d)",
            r"(?P<series>illum|lights|talking)/(?:.*/)?"
            r"(?P<subject>04\d{3})_(?P<camera>\d\d)_(?P<flash>\d\d)",
            r"(?P<subject>04\d{3})_(?P<camera>\d\d)_(?P<flash>\d\d)",
        ],
        "04000/expression/N_W_27.jpg",
        _pie_columns,
    ),
    "multipie": Reader(
        [
            r"(?P<subject>\d{3})_(?P<session>\d\d)_(?P<recording>\d\d)"
            r"_(?P<camera>\d{3})_(?P<illumination>\d\d)"
        ],
        "001_01_01_051_06.png",
    ),
    "xm2vts": Reader(
        [r"(?P<subject>\d{3})_(?P<session>[1-4])_(?P<shot>[12])"],
        "000/000_1_1.ppm",
        lambda fields: {"take": f"{fields['session']}_{fields['shot']}"},
        _position_files,
        # Its other sets may repeat these names, so two folders are a question, not a copy.
        unique_names=False,
    ),
    "ar": Reader(
        [r"(?P<sex>[mwf])-(?P<subject>\d{1,3})-(?P<condition>\d\d?)"],
        "m-001-1.raw",
        lambda fields: {
            "sex": (sex := fields["sex"].replace("f", "w")),
            "subject": f"{sex}-{int(fields['subject']):03}",
            "condition": str(int(fields["condition"])),
        },
        _position_files,
    ),
    "orl": Reader([r"(?P<subject>s\d\d?)[/_](?P<shot>\d\d?)"], "s1/1.pgm"),
    "pointing04": Reader(
        [r"personn?e?(?P<subject>\d\d)(?P<series>\d)\d\d(?P<tilt>[-+]\d\d?)(?P<pan>[-+]\d\d?)"],
        "Person01/person01146+0+0.jpg",
        lambda fields: {angle: str(int(fields[angle])) for angle in ("tilt", "pan")},
        _pointing_boxes,
    ),
}
