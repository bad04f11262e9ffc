"""Scores in other tools' formats. Bob, BEE and pyeer take similarities, so those get -score."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, product, repeat
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.comparisons import Comparisons, in_each_row
from dfm.analysis.coordinates import coverage_names, is_list, result_dimensions, with_dimensions
from dfm.analysis.matrix import ROWS_PAIRS
from dfm.analysis.metrics import pick_config
from dfm.analysis.stored_arrays import stored_array
from dfm.analysis.trials import Trials
from dfm.data.manifest import FOLD
from dfm.data.score_files import BEE_GENUINE, BEE_IMPOSTOR, BEE_MARK
from dfm.errors import InputError
from dfm.files import staged_files
from dfm.store.coordinates import coordinates
from dfm.store.root import Store
from dfm.store.schema import AXES, Status
from dfm.store.sharing import copy_scores

FORMATS = ("csv", "bob", "bee", "pyeer", "zarr")
LINES_AT_ONCE = 2**16
BOB_HEADINGS = (
    "probe_template_id",
    "probe_subject_id",
    "bio_ref_template_id",
    "bio_ref_subject_id",
    "score",
)
UNSEEN_AUC = 1e-6  # a change of less shows in no report
MOST_BEE_CELLS = 2**28  # for a list, which this format spreads over a whole matrix


def as_text(text: str) -> str:
    """What a spreadsheet will not take for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _cells(labels: xr.DataArray) -> list[str]:
    return [as_text(str(label)) for label in labels.values]


def _words(labels: xr.DataArray) -> list[str]:
    return [quote(str(label)) for label in labels.values]


def _csv(whole: xr.Dataset, path: Path) -> None:
    names = [str(name) for name in whole.data_vars if name not in ("status", "has_field")]
    identities = ["probe", "probe_subject", "gallery", "gallery_subject"]
    folds = [FOLD] if is_list(whole) and FOLD in whole.coords else []
    labels = {name: np.array(_cells(whole[name]), object) for name in (*identities, *folds)}
    words = np.array([status.name.lower() for status in Status], object)
    dimension, width = result_dimensions(whole)[0], whole.sizes.get("gallery", 1)
    step = max(1, ROWS_PAIRS // (width * len(names)))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["config", *identities, "status", *names, *folds])
        configs = enumerate(_cells(whole.config))
        for (n, config), start in product(configs, range(0, whole.sizes[dimension], step)):
            rows = whole[["status", *names]].isel(
                {"config": n, dimension: slice(start, start + step)}
            )
            block = {name: array.values.ravel() for name, array in rows.compute().items()}
            kept = np.flatnonzero(block["status"] == block["status"])  # not dropped by `where`
            for cells in np.split(kept, range(LINES_AT_ONCE, len(kept), LINES_AT_ONCE)):
                probes, gallery = np.divmod(cells + start * width, width)
                gallery = probes if is_list(whole) else gallery
                columns = [labels[name][probes] for name in identities[:2]]
                columns += [labels[name][gallery] for name in identities[2:]]
                columns.append(words[block["status"][cells].astype(int)])
                for values in (block[name][cells] for name in names):
                    columns.append(np.where(np.isnan(values), "", values.astype(str)))
                columns += [labels[name][probes] for name in folds]
                writer.writerows(zip(repeat(config), *(column.tolist() for column in columns)))


def _bob(one: xr.Dataset, trials: Trials, path: Path) -> None:
    names = ("probe", "probe_subject", "gallery", "gallery_subject")
    probe, probe_subject, gallery, gallery_subject = (_cells(one[name]) for name in names)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(BOB_HEADINGS)
        for claims in trials.claims().whole_rows():
            for n, row in enumerate(claims.row):
                kept = claims.genuine[n] | claims.impostor[n]
                similarities = np.nan_to_num(-claims.score[n, kept], neginf=np.nan).tolist()
                own = probe[row], probe_subject[row]
                writer.writerows(
                    (*own, gallery[column], gallery_subject[column], similarity)
                    for column, similarity in zip(
                        claims.columns_of(n)[kept], similarities, strict=True
                    )
                )


def _bee_cells(claims: Comparisons) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of the matrix, and of its mask."""
    mask = BEE_GENUINE * claims.genuine.astype("u1") + BEE_IMPOSTOR * claims.impostor.astype("u1")
    return np.nan_to_num(-claims.score.astype(np.float32)).astype("<f4"), mask


def _bee(one: xr.Dataset, trials: Trials, path: Path) -> None:
    _refuse_rounding(one, trials)
    pieces = trials.claims().whole_rows()
    first, sigsets = next(pieces), []
    rows, columns = trials.row, first.column
    blocks: Iterable[Sequence[NDArray[Any]]] = map(_bee_cells, chain([first], pieces))
    if is_list(one):
        (rows, down), (columns, across) = (
            _distinct(one[a], trials.row) for a in ("probe", "gallery")
        )
        if len(rows) * len(columns) > MOST_BEE_CELLS:
            raise InputError(f"BEE's matrix would have over {MOST_BEE_CELLS:,} cells: use CSV")

        def spread(values: NDArray[Any]) -> NDArray[Any]:
            matrix = np.zeros((len(rows), len(columns)), values.dtype)
            matrix[down, across] = values[:, 0]
            return matrix

        blocks = [list(map(spread, _bee_cells(first)))]
    for axis, indices in (("gallery", columns), ("probe", rows)):
        root = ElementTree.Element("biometric-signature-set")
        for label, subject in zip(
            one[axis].values[indices], one[f"{axis}_subject"].values[indices], strict=True
        ):
            signature = ElementTree.SubElement(root, "biometric-signature", name=subject)
            ElementTree.SubElement(signature, "presentation", {"file-name": label})
        sigsets.append(f"{path.stem}-{axis}.xml")
        ElementTree.ElementTree(root).write(
            path.with_name(sigsets[-1]), "utf-8", xml_declaration=True
        )
    with path.open("wb") as matrix, path.with_suffix(".mask").open("wb") as mask:
        for file, kind in ((matrix, "MF"), (mask, "MB")):
            header = "S2\n{}\n{}\n{} {} {} ".format(*sigsets, kind, len(rows), len(columns))
            file.write(header.encode() + BEE_MARK.to_bytes(4, "little") + b"\n")
        for similarities, kinds in blocks:
            matrix.write(similarities.tobytes())
            mask.write(kinds.tobytes())


def _refuse_rounding(one: xr.Dataset, exact: Trials) -> None:
    """Imported and fused scores have double precision, and BEE's have single."""
    if one.score.dtype == np.float32:
        return
    single = Trials.of(one.assign(score=one.score.astype(np.float32)), exact.matrix.labels)
    rounded = replace(single, row=exact.row)
    change = abs(exact.claims().scores.auc() - rounded.claims().scores.auc())
    if change > UNSEEN_AUC or not (is_list(one) or np.array_equal(exact.rank, rounded.rank)):
        raise InputError(
            f"BEE's single precision would tie scores of {exact.config}, and change its figures: "
            "use csv or bob"
        )


def _distinct(labels: xr.DataArray, pairs: NDArray[np.intp]) -> tuple[Any, Any]:
    """Of some pairs' images on one side: a pair that has each, and each pair's among them."""
    codes, _ = pd.factorize(labels.values[pairs])
    return pairs[np.unique(codes, return_index=True)[1]], codes


def _greatest_score(pairs: Comparisons) -> float:
    return float(pairs.score.max(where=np.isfinite(pairs.score), initial=0))


def _pyeer(one: xr.Dataset, trials: Trials, folder: Path) -> None:
    # It has no notion of failure, so a failure scores below everything else.
    floor = -trials.tiles.map(_greatest_score).reduce(max) - 1

    def lines(name: str, rows: Iterable[Iterable[Any]]) -> None:
        with (folder / name).open("a", encoding="ascii") as file:
            file.writelines(f"{' '.join(map(str, row))}\n" for row in rows)

    def similarities(scores: Any) -> list[float]:
        return list(np.maximum(-scores.astype(np.float64), floor).tolist())

    if not is_list(one):
        trials.require_ranks()  # its CMC files need whole rows
    folder.mkdir()
    for claims in trials.claims().whole_rows():
        for name, mask in (("genuine.txt", claims.genuine), ("impostor.txt", claims.impostor)):
            rows = zip(claims.score, mask, strict=True)
            lines(name, ((s,) for row, kept in rows for s in similarities(row[kept])))
    if is_list(one):
        return
    # By subject, since pyeer counts a probe once for each true image. It breaks ties by file
    # order, so impostors come first.
    probe_words, subject_words = (
        np.array(_words(one[n]), object) for n in ("probe", "gallery_subject")
    )
    for pairs in trials.whole_rows():
        known = pairs.take(in_each_row(pairs.genuine) > 0).by_subject()
        probes, subjects = probe_words[known.row], subject_words[known.column]
        lines("cmc_truth.txt", zip(probes, subjects[known.genuine.argmax(axis=1)], strict=True))
        lines(
            "cmc_scores.txt",
            (
                (probe, subject, score)
                for n, probe in enumerate(probes)
                for kept in (known.impostor[n], known.genuine[n])
                for subject, score in zip(
                    subjects[kept], similarities(known.score[n, kept]), strict=True
                )
            ),
        )


WRITERS: dict[str, Callable[[xr.Dataset, Trials, Path], None]] = {
    "bob": _bob,
    "bee": _bee,
    "pyeer": _pyeer,
}


def export(ds: xr.Dataset, kind: str, path: Path, config: str | None = None) -> str:
    """Write the scores, never over an existing file. Returns their coverage, in words."""
    if kind not in FORMATS:
        raise InputError(f"no format {kind!r}; there are {', '.join(FORMATS)}")
    if kind == "bob" and path.suffix != ".csv":
        raise InputError("Bob knows its CSV format by the name: make it end in .csv")
    if kind == "bee" and path.suffix == ".mask":
        raise InputError("name the matrix, such as scores.mtx: the mask is written beside it")
    if path.exists():
        raise InputError(f"{path} exists already")
    whole = with_dimensions(ds)
    if config is not None:
        whole = with_dimensions(pick_config(whole, config))
    label = f" Incomplete database: {ds.attrs['incomplete']}." if ds.attrs.get("incomplete") else ""
    with staged_files(path.parent) as staged:
        if kind in WRITERS:
            about = " ".join(_write_sets(kind, pick_config(whole, None), staged / path.name))
            about += f" Higher is more alike.{label}"
            (staged / f"{path.name}.about.txt").write_text(about + "\n", encoding="utf-8")
            return about
        if kind == "csv":
            _csv(whole, staged / path.name)
        else:
            _share(whole, staged / path.name)
        pending = int((whole.status == Status.PENDING).sum())
        total = int(whole.status.count())
        skipped = int((whole.status == Status.SKIPPED).sum())
        others = f", and {skipped:,} skipped" if skipped else ""
        return f"{pending:,} of {total:,} pairs are pending{others}. Lower is more alike.{label}"


def _write_sets(kind: str, one: xr.Dataset, path: Path) -> Iterator[str]:
    """The test probes, and beside them the `dev` ones. It gives the coverage of each."""
    everyone, (unit, _) = Trials.of(one), coverage_names(one)
    tests = everyone.tests()
    done = tests.take(tests.complete).require_all(f"the {kind} format")
    if not len(done):
        raise InputError(f"{one.config.item()} has no finished {unit[:-1]}")
    WRITERS[kind](one, done, path)
    yield f"{one.config.item()}: {len(done):,} of {len(tests):,} {unit} finished."
    if everyone.dev.any() and not tests.dev.any():
        dev = everyone.take(everyone.dev).tests()
        done = dev.take(dev.complete).require_all(f"the {kind} format")
        beside = path.with_stem(f"{path.stem}-dev")
        if len(done):
            WRITERS[kind](one, done, beside)
        where = f", in {beside.name}" if len(done) else ""
        yield f"Of the dev {unit}, {len(done):,} of {len(dev):,}{where}."


def _share(whole: xr.Dataset, path: Path) -> None:
    store = Store(whole.attrs["store"])
    names, labels = list(whole.config.values), coordinates(store.manifest)

    def as_stored(name: str) -> bool:
        given = whole.sel(config=name)
        stored = stored_array(store, store.config(name), "score")
        is_same = (given.score.data == stored) | given.score.isnull().data
        return not given.status.isnull().any() and bool(is_same.all())

    full = all(whole[axis].values.tolist() == labels[axis][1].tolist() for axis in AXES)
    if not (full and set(names) <= store.configs().keys() and all(map(as_stored, names))):
        raise InputError("a scores-only store copies whole stored configs; use CSV for the rest")
    copy_scores(store, names, path)
