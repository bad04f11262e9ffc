"""Scores in other tools' formats. Bob, BEE and pyeer take similarities, so those get -score."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from dfm.analysis.metrics import pick_config
from dfm.analysis.trials import Trials, coverage_names, is_list, result_dimensions, with_dimensions
from dfm.analysis.verification import Scores
from dfm.data.manifest import FOLD
from dfm.data.score_files import BEE_GENUINE, BEE_IMPOSTOR, BEE_MARK
from dfm.errors import InputError
from dfm.files import staged_files
from dfm.store.coordinates import coordinates
from dfm.store.root import Store
from dfm.store.schema import AXES, Status
from dfm.store.sharing import copy_scores

FORMATS = ("csv", "bob", "bee", "pyeer", "zarr")
BLOCK_PAIRS = 2**16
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
    names = [name for name in whole.data_vars if name not in ("status", "has_field")]
    labels = {
        axis: list(zip(_cells(whole[axis]), _cells(whole[f"{axis}_subject"]), strict=True))
        for axis in ("probe", "gallery")
    }
    words, dimension = [status.name.lower() for status in Status], result_dimensions(whole)[0]
    step = max(1, BLOCK_PAIRS // whole.sizes.get("gallery", 1))
    folds = [FOLD] if is_list(whole) and FOLD in whole.coords else []
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        identities = ["config", "probe", "probe_subject", "gallery", "gallery_subject"]
        writer.writerow([*identities, "status", *names, *folds])
        for n, config in enumerate(_cells(whole.config)):
            for start in range(0, whole.sizes[dimension], step):
                rows = slice(start, start + step)
                block = whole.isel({"config": n, dimension: rows}).compute()
                status = block.status.values.reshape(len(block.status), -1)
                values = [block[name].values for name in names]
                cells = [np.where(np.isnan(v), "", v.astype(str)) for v in values]
                cells += [np.array(_cells(block[name])) for name in folds]
                for row, probe in enumerate(labels["probe"][rows]):
                    met = [labels["gallery"][start + row]] if is_list(whole) else labels["gallery"]
                    own = (np.atleast_1d(each[row]).tolist() for each in cells)
                    writer.writerows(
                        (config, *probe, *gallery, words[int(state)], *numbers)
                        for gallery, state, *numbers in zip(met, status[row], *own, strict=True)
                        if state == state  # not dropped by `where`
                    )


def _bob(one: xr.Dataset, trials: Trials, path: Path) -> None:
    names = ("probe", "probe_subject", "gallery", "gallery_subject")
    probe, probe_subject, gallery, gallery_subject = (_cells(one[name]) for name in names)
    claims = trials.claims(one)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "probe_template_id",
                "probe_subject_id",
                "bio_ref_template_id",
                "bio_ref_subject_id",
                "score",
            ]
        )
        for n, row in enumerate(claims.row):
            kept = claims.genuine[n] | claims.impostor[n]
            similarities = np.nan_to_num(-claims.score[n, kept], neginf=np.nan).tolist()
            writer.writerows(
                (
                    probe[row],
                    probe_subject[row],
                    gallery[column],
                    gallery_subject[column],
                    similarity,
                )
                for column, similarity in zip(claims.references(n)[kept], similarities, strict=True)
            )


def _bee(one: xr.Dataset, trials: Trials, path: Path) -> None:
    trials, sigsets = trials.claims(one), []
    _refuse_rounding(trials)
    mask = BEE_GENUINE * trials.genuine.astype("u1") + BEE_IMPOSTOR * trials.impostor.astype("u1")
    similarity = np.nan_to_num(-trials.score.astype(np.float32)).astype("<f4")
    rows, columns = trials.row, trials.column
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

        mask, similarity = spread(mask), spread(similarity)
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
    for target, kind, values in ((path, "MF", similarity), (path.with_suffix(".mask"), "MB", mask)):
        header = "S2\n{}\n{}\n{} {} {} ".format(*sigsets, kind, *values.shape).encode()
        target.write_bytes(header + BEE_MARK.to_bytes(4, "little") + b"\n" + values.tobytes())


def _refuse_rounding(exact: Trials) -> None:
    """Imported and fused scores have double precision, and BEE's have single."""
    if exact.score.dtype == np.float32:
        return
    rounded = replace(exact, score=exact.score.astype(np.float32))
    change = abs(Scores.of(exact).auc() - Scores.of(rounded).auc())
    if change > UNSEEN_AUC or not np.array_equal(exact.rank, rounded.rank):
        raise InputError(
            f"BEE's single precision would tie scores of {exact.config}, and change its figures: "
            "use csv or bob"
        )


def _distinct(labels: xr.DataArray, pairs: NDArray[np.intp]) -> tuple[Any, Any]:
    """Of some pairs' images on one side: a pair that has each, and each pair's among them."""
    codes, _ = pd.factorize(labels.values[pairs])
    return pairs[np.unique(codes, return_index=True)[1]], codes


def _pyeer(one: xr.Dataset, trials: Trials, folder: Path) -> None:
    # It has no notion of failure, so a failure scores below everything else.
    floor = -float(trials.score.max(where=np.isfinite(trials.score), initial=0)) - 1

    def lines(name: str, rows: Any) -> None:
        with (folder / name).open("w", encoding="ascii") as file:
            file.writelines(f"{' '.join(map(str, row))}\n" for row in rows)

    def similarities(scores: Any) -> list[float]:
        return list(np.maximum(-scores.astype(np.float64), floor).tolist())

    if not is_list(one):
        trials.within(1)  # its CMC files need whole rows
    folder.mkdir()
    claims = trials.claims(one)
    for name, mask in (("genuine.txt", claims.genuine), ("impostor.txt", claims.impostor)):
        lines(
            name,
            (
                (s,)
                for row, kept in zip(claims.score, mask, strict=True)
                for s in similarities(row[kept])
            ),
        )
    if is_list(one):
        return
    # By subject, since pyeer counts a probe once for each true image. It breaks ties by file
    # order, so impostors come first.
    known = trials.take(trials.enrolled).by_subject()
    probes, subjects = (
        _words(one.probe[known.row]),
        np.array(_words(one.gallery_subject[known.column])),
    )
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
        given = whole.score.sel(config=name).values
        stored = store.config(name).read_finished("score", ...)
        is_masked = whole.status.sel(config=name).isnull().any()
        return not is_masked and bool(((given == stored) | np.isnan(given)).all())

    full = all(whole[axis].values.tolist() == labels[axis][1].tolist() for axis in AXES)
    if not (full and set(names) <= store.configs().keys() and all(map(as_stored, names))):
        raise InputError("a scores-only store copies whole stored configs; use CSV for the rest")
    copy_scores(store, names, path)
