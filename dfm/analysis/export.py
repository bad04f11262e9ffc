"""Scores in other tools' formats. Bob, BEE and pyeer take similarities, so those get -score."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from dfm.analysis.metrics import pick_config
from dfm.analysis.trials import Trials, with_dimensions
from dfm.errors import InputError
from dfm.files import staged_files
from dfm.store.config import coordinates
from dfm.store.root import Store
from dfm.store.schema import AXES, Status
from dfm.store.sharing import copy_scores

FORMATS = ("csv", "bob", "bee", "pyeer", "zarr")
BLOCK_PAIRS = 2**20
BEE_GENUINE, BEE_IMPOSTOR = 0xFF, 0x7F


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
    words, step = (
        [status.name.lower() for status in Status],
        max(1, BLOCK_PAIRS // whole.sizes["gallery"]),
    )
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["config", "probe", "probe_subject", "gallery", "gallery_subject", "status", *names]
        )
        for n, config in enumerate(_cells(whole.config)):
            for start in range(0, whole.sizes["probe"], step):
                block = whole.isel(config=n, probe=slice(start, start + step)).compute()
                status, values = block.status.values, [block[name].values for name in names]
                for row, probe in enumerate(labels["probe"][start : start + step]):
                    numbers = (np.where(np.isnan(v[row]), "", v[row].astype(str)) for v in values)
                    writer.writerows(
                        (config, *probe, *gallery, words[int(state)], *cells)
                        for gallery, state, *cells in zip(
                            labels["gallery"], status[row], *numbers, strict=True
                        )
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
                for column, similarity in zip(claims.column[kept], similarities, strict=True)
            )


def _bee(one: xr.Dataset, trials: Trials, path: Path) -> None:
    trials, sigsets = trials.claims(one), []
    for axis, indices in (("gallery", trials.column), ("probe", trials.row)):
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
    mask = BEE_GENUINE * trials.genuine.astype("u1") + BEE_IMPOSTOR * trials.impostor.astype("u1")
    similarity = np.nan_to_num(-trials.score.astype(np.float32)).astype("<f4")
    for target, kind, values in ((path, "MF", similarity), (path.with_suffix(".mask"), "MB", mask)):
        header = "S2\n{}\n{}\n{} {} {} ".format(*sigsets, kind, *values.shape).encode()
        target.write_bytes(header + (0x12345678).to_bytes(4, "little") + b"\n" + values.tobytes())


def _pyeer(one: xr.Dataset, trials: Trials, folder: Path) -> None:
    # It has no notion of failure, so a failure scores below everything else.
    floor = -float(trials.score.max(where=np.isfinite(trials.score), initial=0)) - 1

    def lines(name: str, rows: Any) -> None:
        with (folder / name).open("w", encoding="ascii") as file:
            file.writelines(f"{' '.join(map(str, row))}\n" for row in rows)

    def similarities(scores: Any) -> list[float]:
        return list(np.maximum(-scores.astype(np.float64), floor).tolist())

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
            one = pick_config(whole, None)
            tests = Trials.of(one).tests()
            done = tests.take(tests.complete).require_all(f"the {kind} format")
            if not len(done):
                raise InputError(f"{one.config.item()} has no finished probe")
            WRITERS[kind](one, done, staged / path.name)
            about = f"{one.config.item()}: {len(done):,} of {len(tests):,} probes finished."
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
