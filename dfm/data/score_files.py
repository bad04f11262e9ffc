"""Other systems' scores: plain CSV, Bob's files, and the matrices of BEE and OpenBR."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from dfm.data.names import composed, find_file, some_of
from dfm.data.table import Table, read_table_in_parts, reading_text
from dfm.errors import InputError

FORMATS = ("csv", "bob", "bee")
PART_ROWS = 2**16
BEE_GENUINE, BEE_IMPOSTOR, BEE_IGNORED = 0xFF, 0x7F, 0x00
BEE_MARK = 0x12345678  # in the writer's byte order
BEE_HEADER_BYTES = 2**14  # at most: it holds two paths
# Of `dfm export`. A `status` of any other word is another program's, and says nothing to us.
SKIPPED, WITHOUT_SCORE = "skipped", ("pending", "same", "no_claim")

_BEE_HEADER = re.compile(
    rb"([SD])2\r?\n([^\n]*?)\r?\n([^\n]*?)\r?\n(M[FB]) ([0-9]{1,9}) ([0-9]{1,9}) (.{4})\n",
    re.DOTALL,
)
_BOB_GALLERY = ("bio_ref_template_id", "bio_ref_reference_id", "bio_ref_subject_id")
_BOB_PROBE = ("probe_template_id", "probe_reference_id")


class Names(NamedTuple):
    distinct: Sequence[str]
    codes: NDArray[np.intp]  # of each row's name, among those

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Names":
        known: dict[str, int] = {}
        codes = [known.setdefault(cell, len(known)) for cell in cells]
        return cls(list(known), np.array(codes, np.intp))

    def take(self, rows: NDArray[Any]) -> "Names":
        return Names(self.distinct, self.codes[rows])


class ScoreRows(NamedTuple):
    """A part of a file."""

    probes: Names
    gallery: Names
    score: NDArray[np.float64]  # NaN where the system failed
    is_skipped: NDArray[np.bool_]


@dataclass(frozen=True)
class ScoreFile:
    path: Path
    format: str
    is_similarity: bool
    parts: Iterator[ScoreRows]


def open_scores(
    path: Path, kind: str | None, *, higher_is_better: bool, config: str | None
) -> ScoreFile:
    """`config` picks the rows of one config from a CSV file that has several."""
    kind = kind or ("bee" if path.suffix.lower() == ".mtx" else "csv")
    if kind not in FORMATS:
        raise InputError(f"no format {kind!r} to import; there are {', '.join(FORMATS)}")
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if config is not None and kind != "csv":
        raise InputError(f"a {kind} file holds one config: leave out --config")
    if kind == "csv":
        return ScoreFile(path, kind, higher_is_better, _csv_parts(path, config))
    if kind == "bob":
        is_table = path.suffix.lower() == ".csv"  # as Bob itself tells them apart
        return ScoreFile(path, kind, True, _bob_parts(path) if is_table else _bob_lines(path))
    matrix = _BeeMatrix.read(path, "MF")
    if higher_is_better and not matrix.is_similarity:
        raise InputError(f"{path} says that it holds distances: leave out --higher-is-better")
    return ScoreFile(path, kind, matrix.is_similarity, _bee_parts(path, matrix))


def _scores(table: Table) -> NDArray[np.float64]:
    if table.delimiter != ";":  # there a point may mark thousands
        try:
            return np.array([float(cell or "nan") for cell in table.columns["score"]])
        except ValueError:
            pass
    return table.numbers(["score"])["score"]


def _rows(
    table: Table, probe: str, gallery: str, kept: NDArray[np.bool_] | None = None
) -> ScoreRows:
    for name in (probe, gallery):
        if "" in table.columns[name]:
            raise table.error(table.columns[name].index(""), f"column '{name}' is empty")
    rows = np.arange(len(table.lines)) if kept is None else np.flatnonzero(kept)
    return ScoreRows(
        probes=Names.of(table.columns[probe]).take(rows),
        gallery=Names.of(table.columns[gallery]).take(rows),
        score=_scores(table)[rows],
        is_skipped=_is_among(table, "status", [SKIPPED])[rows],
    )


def _is_among(table: Table, column: str, words: Collection[str]) -> NDArray[np.bool_]:
    if column not in table.columns:
        return np.zeros(len(table.lines), bool)
    return np.array([cell in words for cell in table.columns[column]], bool)


def _csv_parts(path: Path, config: str | None) -> Iterator[ScoreRows]:
    required = ("probe", "gallery", "score")
    tables = read_table_in_parts(
        path,
        missing=lambda names: [name for name in required if name not in names],
        expected="probe, gallery and score; for Bob's columns, give --format bob",
        most_rows=PART_ROWS,
    )
    configs: dict[str, None] = {}
    for table in tables:
        configs |= dict.fromkeys(map(composed, set(table.columns.get("config", ()))))
        kept = ~_is_among(table, "status", WITHOUT_SCORE)
        if config is not None:
            kept &= _is_among(table, "config", [config, f"'{config}"])
        elif len(configs) > 1:
            names = some_of(sorted(configs))
            raise InputError(f"{path} holds several configs ({names}): pick one with --config")
        yield _rows(table, "probe", "gallery", kept)
    if config is not None and not {config, f"'{config}"} & configs.keys():
        raise InputError(
            f"{path} has no config {config!r}; it has {some_of(sorted(configs)) or 'none'}"
        )


def _bob_parts(path: Path) -> Iterator[ScoreRows]:
    choices = (_BOB_PROBE, _BOB_GALLERY, ("score",))
    tables = read_table_in_parts(
        path,
        missing=lambda names: [own[0] for own in choices if not set(own) & set(names)],
        expected="probe_template_id, bio_ref_template_id or bio_ref_subject_id, and score",
        most_rows=PART_ROWS,
    )
    for table in tables:
        probe, gallery, _ = (next(n for n in own if n in table.columns) for own in choices)
        yield _rows(table, probe, gallery)


def _bob_lines(path: Path) -> Iterator[ScoreRows]:
    """Each is `claimed_id [model_label] real_id probe_label score`."""
    with reading_text(path), path.open(encoding="utf-8-sig") as file:
        split = ((number, line.split()) for number, line in enumerate(file, 1))
        lines = ((number, words) for number, words in split if words and words[0][0] != "#")
        width = 0
        while part := list(islice(lines, PART_ROWS)):
            width = width or len(part[0][1])
            for number, words in part:
                if len(words) != width or width not in (4, 5):
                    raise InputError(
                        f"{path}, line {number}: Bob's lines all have 4 fields or all have 5, and "
                        f"this has {len(words)}. Its CSV files must end in .csv"
                    )
            places = {"gallery": -4, "probe": -2, "score": -1}
            columns = {name: [words[n] for _, words in part] for name, n in places.items()}
            yield _rows(
                Table(path, columns, [number for number, _ in part], " "), "probe", "gallery"
            )


class _BeeMatrix(NamedTuple):
    is_similarity: bool
    sigsets: tuple[str, str]  # of the gallery, and of the probes
    values: NDArray[Any]

    @classmethod
    def read(cls, path: Path, kind: str) -> "_BeeMatrix":
        with reading_text(path), path.open("rb") as file:
            header = _BEE_HEADER.match(file.read(BEE_HEADER_BYTES))
        if not header or header[4].decode() != kind:
            what = "a matrix of scores" if kind == "MF" else "a mask"
            raise InputError(f"{path} does not start as BEE's format for {what} does")
        # OpenBR ignores the mark, so only a reversed one says that the bytes are reversed.
        order = ">" if header[7] == BEE_MARK.to_bytes(4, "big") else "<"
        dtype = np.dtype(f"{order}f4" if kind == "MF" else "u1")
        shape = int(header[5]), int(header[6])
        held, needed = path.stat().st_size - header.end(), shape[0] * shape[1] * dtype.itemsize
        if held != needed or not needed:
            raise InputError(
                f"{path} has {held:,} bytes of values, and its header needs {needed:,}"
            )
        gallery, probes = (header[n].decode(errors="replace").strip() for n in (2, 3))
        values = np.memmap(path, dtype, "r", offset=header.end(), shape=shape)
        return cls(is_similarity=header[1] == b"S", sigsets=(gallery, probes), values=values)


def _bee_parts(path: Path, matrix: _BeeMatrix) -> Iterator[ScoreRows]:
    gallery, probes = (_sigset(path, name) for name in matrix.sigsets)
    shape, mask = matrix.values.shape, None
    if (len(probes), len(gallery)) != shape:
        raise InputError(
            f"{path} is {shape[0]:,} by {shape[1]:,}, and its sigsets list {len(probes):,} probes "
            f"and {len(gallery):,} gallery images"
        )
    if path.with_suffix(".mask").is_file():
        mask = _BeeMatrix.read(path.with_suffix(".mask"), "MB").values
        if mask.shape != shape:
            raise InputError(f"{path} and the .mask beside it differ in shape")
    step, worst = max(1, 16 * PART_ROWS // shape[1]), np.finfo(np.float32).max
    for start in range(0, shape[0], step):
        band = slice(start, start + step)
        values = np.array(matrix.values[band], np.float64)
        values[values == (-worst if matrix.is_similarity else worst)] = np.nan  # a failure
        counts = np.ones(values.shape, bool) if mask is None else mask[band] != BEE_IGNORED
        rows, columns = np.nonzero(counts)
        yield ScoreRows(
            probes=Names(probes[band], rows),
            gallery=Names(gallery, columns),
            score=values[counts],
            is_skipped=np.zeros(len(rows), bool),
        )


def _sigset(matrix: Path, name: str) -> list[str]:
    """Its images' names. It lies where the matrix says, or else beside it."""
    label = name.replace("\\", "/")
    paths = [find_file(matrix.parent, each) for each in (label, label.rpartition("/")[2])]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        raise InputError(f"{matrix} names the sigset {name}: put that file beside it")
    try:
        with reading_text(path):
            elements = list(ElementTree.parse(path).iter())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not a sigset: {error}") from error
    images = (each for each in elements if each.tag.rpartition("}")[2] == "presentation")
    return [image.get("file-name", "") for image in images]
