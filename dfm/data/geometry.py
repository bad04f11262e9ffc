"""A table's face boxes and eyes, under our headings or under those of other tools."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dfm.data.table import Table
from dfm.errors import InputError

Box = tuple[float, float, float, float]  # x, y, w, h
Points = tuple[float, ...]  # x and y of each of two eyes, or of each of five points

BOX = ("x", "y", "w", "h")
EYES = ("eye1_x", "eye1_y", "eye2_x", "eye2_y")
NOSE_AND_MOUTH = ("nose_x", "nose_y", "mouth1_x", "mouth1_y", "mouth2_x", "mouth2_y")
GEOMETRY = (*BOX, *EYES, *NOSE_AND_MOUTH)
HEADINGS = (
    f"{', '.join(BOX)} for a box (its top left corner and size) or {', '.join(EYES)} for eyes"
)

CORNERS = ("x", "y", "right", "bottom")
CENTRED = ("centre_x", "centre_y", "w", "h")
# Beside two corners, a width and a height are the image's, as in Pascal VOC.
BOX_FORMS = (CORNERS, BOX, CENTRED)
MOST_ELONGATED = 3  # no face's box is; two eyes read as corners are much flatter

# These apply to names without their underscores and their unit.
_BOX_PARTS = {
    "x": "x|x[01]|xmin|minx|left|topleftx|tlx|xtl",
    "y": "y|y[01]|ymin|miny|top|toplefty|tly|ytl",
    "right": "x2|xmax|maxx|right|bottomrightx|brx|xbr",
    "bottom": "y2|ymax|maxy|bottom|bottomrighty|bry|ybr",
    "w": "w|width",
    "h": "h|height",
    "centre_x": "(?:c|centre|center)x|x(?:c|centre|center)",
    "centre_y": "(?:c|centre|center)y|y(?:c|centre|center)",
}
# Whole sets that may be a box or eyes, but are too short to be sure of.
_TERSE_SETS = (("lx", "ly", "rx", "ry"), ("l", "t", "r", "b"), ("bx", "by", "width", "height"))
_FACE_PREFIX = "(?:face)?(?:bbox|box|bb|boundingbox|rect)?"
_EYE_NAMES = {
    "eye1": "eye1|lefteye|eyeleft|leye|eyel|le",
    "eye2": "eye2|righteye|eyeright|reye|eyer|re",
}
_WHOLE_BOX = re.compile(
    r"(?:face_?)?(?:b?box|bounding_?box|rect)(?:es|s)?|facial_area|eyes|\w+_eye"
)
_BOX_IN_BRACES = re.compile(r"\{.*\bx\W+[0-9].*\by\W+[0-9]")
_SEVERAL_NUMBERS = re.compile(r"[0-9][^0-9.]+[0-9]")


@dataclass(frozen=True)
class Geometry:
    columns: dict[str, NDArray[np.float64]]  # under our own names
    headings: list[str]  # of the columns that they were read from


def missing_geometry(names: Collection[str]) -> list[str]:
    """What a line lacks to be the header of a table of boxes or eyes."""
    if _box_forms(names) or _eye_headings(names) or _unclear_headings(names):
        return []
    return min(([name for name in group if name not in names] for group in (BOX, EYES)), key=len)


def read_geometry(table: Table) -> Geometry:
    """Our own headings win. Without them, others are read if their meaning is certain."""
    own = [group for group in (BOX, EYES) if set(group) <= table.columns.keys()]
    if own:
        headings = [name for group in own for name in group]
        geometry = Geometry(_read_groups(table, own), headings)
    else:
        geometry = _read_other_headings(table)
    for group in (BOX, EYES):
        named = [name for name in group if name in table.columns]
        if named and group[0] not in geometry.columns:
            absent = next(name for name in group if name not in named)
            raise InputError(f"{table.path} has no column '{absent}' of {', '.join(group)}")
    _check_sizes(table, geometry.columns)
    if EYES[0] in geometry.columns and set(NOSE_AND_MOUTH) <= table.columns.keys():
        others = _read_groups(table, [NOSE_AND_MOUTH])
        geometry = Geometry(geometry.columns | others, [*geometry.headings, *others])
    return geometry


def refuse_unread_geometry(table: Table) -> None:
    """For a table that places no face: whole photographs must not be matched by mistake."""
    unclear = _unclear_headings(table.columns) or [
        name
        for name, cells in table.columns.items()
        if (_WHOLE_BOX.fullmatch(name) and any(map(_SEVERAL_NUMBERS.search, cells)))
        or any(map(_BOX_IN_BRACES.match, cells))
    ]
    if unclear:
        raise _unclear(table, unclear)


def _unclear(table: Table, headings: Collection[str]) -> InputError:
    return InputError(
        f"{table.path}: it is unclear how {', '.join(headings)} place the face. "
        f"Use the headings {HEADINGS}, or rename columns that do not place it"
    )


def _bare(name: str) -> str:
    return re.sub(r"_(px|pixels?)$|_", "", name)


def _box_parts(names: Collection[str], prefix: str) -> dict[str, dict[str, list[str]]]:
    """For each prefix that fits, the headings that could be each part of a box."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        for part, spellings in _BOX_PARTS.items():
            if match := re.fullmatch(f"({prefix})(?:{spellings})", _bare(name)):
                found[match[1]][part].append(name)
    for parts in found.values():
        for near, far in (("x", "right"), ("y", "bottom")):
            ends = sorted(parts.get(near, ()))
            if far not in parts and [_bare(name)[-1] for name in ends] == ["0", "1"]:
                parts[near], parts[far] = ends[:1], ends[1:]  # corners counted from 0
    return found


def _box_forms(names: Collection[str], prefix: str = _FACE_PREFIX) -> list[dict[str, list[str]]]:
    """For each prefix with a whole box, the headings of its four parts."""
    forms = []
    for parts in _box_parts(names, prefix).values():
        if form := next((form for form in BOX_FORMS if set(form) <= parts.keys()), None):
            forms.append({part: parts[part] for part in form})
    return forms


def _eye_headings(names: Collection[str]) -> dict[str, str]:
    """The heading for each of our eye columns; none unless there is just one for each."""
    found = {}
    for column in EYES:
        eye, axis = _EYE_NAMES[column[:4]], column[-1]
        spelling = re.compile(f"(?:{eye})(?:centre|center)?{axis}|{axis}(?:{eye})")
        headings = [name for name in names if spelling.fullmatch(_bare(name))]
        if len(headings) != 1:
            return {}
        found[column] = headings[0]
    return found


def _unclear_headings(names: Collection[str]) -> list[str]:
    """Those that look like a box under any prefix, or like the coordinates of a face's parts."""
    for form in _box_forms(names, prefix=r"\w*?"):
        return [heading for headings in form.values() for heading in headings]
    for terse in _TERSE_SETS:
        if set(terse) <= set(names):
            return list(terse)
    numbered = r"(?:eye|pupil)\w*[xy]|[xy]\w*(?:eye|pupil)|box\w*[0-9xy]"
    suspects = [name for name in names if re.search(f"(?:{numbered})[0-9]?$", name)]
    return suspects if len(suspects) >= 4 else []


def _read_other_headings(table: Table) -> Geometry:
    columns, headings = {}, []
    if forms := _box_forms(table.columns):
        headings = [name for form in forms for names in form.values() for name in names]
        is_list_of_points = {"x3", "x_3"} & table.columns.keys()
        if len(headings) > len(BOX) or is_list_of_points:
            raise _unclear(table, headings)
        sizes = [
            parts["w"][0]
            for parts in _box_parts(table.columns, _FACE_PREFIX).values()
            if "w" in parts
        ]
        if forms[0].get("w") == ["width"] and len(sizes) > 1:  # that one may be the image's
            raise _unclear(table, dict.fromkeys([*headings, *sizes]))
        numbers = _read_groups(table, [headings])
        columns = _as_box({part: numbers[name] for part, (name,) in forms[0].items()})
        if "right" in forms[0] and not _are_face_shaped(columns["w"], columns["h"]):
            raise _unclear(table, headings)
    if eyes := _eye_headings(table.columns):
        numbers = _read_groups(table, [list(eyes.values())])
        columns |= {column: numbers[heading] for column, heading in eyes.items()}
        headings += eyes.values()
    return Geometry(columns, headings)


def _as_box(parts: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray[np.float64]]:
    if "right" in parts:
        x, y = parts["x"], parts["y"]
        return {"x": x, "y": y, "w": parts["right"] - x, "h": parts["bottom"] - y}
    if "centre_x" in parts:
        w, h = parts["w"], parts["h"]
        return {"x": parts["centre_x"] - w / 2, "y": parts["centre_y"] - h / 2, "w": w, "h": h}
    return dict(parts)


def _are_face_shaped(width: NDArray[np.float64], height: NDArray[np.float64]) -> bool:
    return not (np.maximum(width, height) > MOST_ELONGATED * np.minimum(width, height)).any()


def _read_groups(table: Table, groups: Sequence[Sequence[str]]) -> dict[str, NDArray[np.float64]]:
    """In each row, a group's columns are all given or all empty."""
    numbers = table.numbers([name for group in groups for name in group])
    for group in groups:
        given = ~np.isnan([numbers[name] for name in group]).all(axis=0)
        for name in group:
            empty = given & np.isnan(numbers[name])
            _refuse(table, empty, f"column '{name}' is empty, unlike its fellows")
    return numbers


def _check_sizes(table: Table, values: Mapping[str, NDArray[np.float64]]) -> None:
    if BOX[0] in values:
        for name in ("w", "h"):
            _refuse(
                table, values[name] < 2, f"the box's {name} must be a size in pixels, at least 2"
            )
    if EYES[0] in values:
        x1, y1, x2, y2 = (values[name] for name in EYES)
        close = np.hypot(x2 - x1, y2 - y1) < 1
        _refuse(table, close, "eye1 and eye2 must be at least a pixel apart")


def _refuse(table: Table, faulty: NDArray[np.bool_], problem: str) -> None:
    if faulty.any():
        raise table.error(int(faulty.argmax()), problem)


def boxes_apart(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Of boxes (n, 4): whether each two share no pixel. False where either is NaN."""
    before = first[:, :2] + first[:, 2:] <= second[:, :2]
    after = second[:, :2] + second[:, 2:] <= first[:, :2]
    return np.asarray((before | after).any(axis=1))
