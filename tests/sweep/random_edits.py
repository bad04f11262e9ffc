"""Random edits and kills of one store, which must end with the bits of a fresh run.

python tests/sweep/random_edits.py FIRST_SEED LAST_SEED
"""

import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

import dfm
from dfm.api import sweeps
from dfm.data.source import open_source
from dfm.store import location, schema
from dfm.sweep import inputs, specs
from dfm.sweep.narrowing import PairSelection
from dfm.synthetic.heads import Pose, write_heads

sys.path.append(str(Path(__file__).parents[1]))
from support import QUICK, in_turn, raw, rows_of, save_rows

CHEAP = "none@" + ",".join(f"{key}={str(QUICK[key]).lower()}" for key in sorted(QUICK))


class Levels:
    """An embedding so coarse that many pairs tie."""

    version = 1

    def prepare(self, photograph):
        return photograph.crop(2, 2) // 16


KINDS = {
    "whole": {"solver": "none", "fields": "all"},
    "prototypes": {"solver": "block", "fields": "best:1"},
    "best": {"solver": "p2dw", "wanted": PairSelection(best=2)},
    "shortlist": {"solver": "block", "wanted": PairSelection(shortlist=3, shortlist_by=CHEAP)},
    "embeddings": {"solver": Levels, "settings": {}, "wanted": PairSelection(best=2)},
    "list": {"solver": "block", "fields": "all"},
}


class KilledError(Exception):
    pass


@contextmanager
def killed_after(writes):
    """Every later change of a file fails too. Gives the list of the changes that were tried."""
    tried = []

    def dying(function):
        def change(path, *arguments, **keywords):
            if not path.name.endswith(".partial"):
                tried.append(path)
                if len(tried) > writes:
                    raise KilledError
            return function(path, *arguments, **keywords)

        return change

    with (
        mock.patch.object(location, "write_durably", dying(location.write_durably)),
        mock.patch.object(location, "move", dying(location.move)),
        mock.patch.object(location, "remove_tree", dying(location.remove_tree)),
        mock.patch.object(Path, "unlink", dying(Path.unlink)),
        suppress(KilledError),
    ):
        yield tried


class Experiment:
    """Each edit is a method. Those in ADDITIONS must not need `update`."""

    def __init__(self, folder, heads, kind, seed):
        self.rng, self.kind, self.folder = random.Random(f"{kind} {seed}"), kind, folder
        self.manifest = shutil.copytree(heads.parent, folder / "heads") / heads.name
        self.out, self.pairs = folder / "run.zarr", []
        self.spare = rows_of(self.manifest).to_dict("records")
        self.rng.shuffle(self.spare)
        self.rows, self.copies = [], 0
        for role in ["gallery"] * 7 + ["probe"] * 5:
            self.rows.append(self.spare.pop() | {"role": role})
        self.add_pairs(40)

    def save(self):
        save_rows(pd.DataFrame(self.rows), self.manifest)
        paths = {row["path"] for row in self.rows}
        self.pairs = [pair for pair in self.pairs if set(pair) <= paths]
        table = pd.DataFrame(self.pairs, columns=["gallery", "probe"])
        save_rows(table, self.folder / "pairs.csv")

    def plan(self, out, **options):
        pairs = self.folder / "pairs.csv" if self.kind == "list" else None
        source = open_source(self.manifest, pairs=pairs)
        return sweeps.plan(source, out, **{"settings": QUICK} | KINDS[self.kind] | options)

    def some(self, *roles):
        return self.rng.choice([row for row in self.rows if row["role"] in roles])

    def insert(self, row):
        self.rows.insert(self.rng.randint(0, len(self.rows)), row)
        self.add_pairs(4)

    def add_pairs(self, count=8):
        for _ in range(count):
            pair = self.some("gallery")["path"], self.some("probe", "dev")["path"]
            self.pairs.insert(self.rng.randint(0, len(self.pairs)), pair)

    def add_gallery_image(self):
        self.insert(self.spare.pop() | {"role": "gallery"})

    def add_probe(self):
        self.insert(self.spare.pop() | {"role": "probe"})

    def add_copy(self):
        """Of a gallery image: in the gallery it ties, and as a probe it is nobody's mate."""
        row, self.copies = self.some("gallery"), self.copies + 1
        name = f"{self.rng.choice('0z')}-copy-{self.copies}.bmp"
        with suppress(OSError):
            Image.open(self.manifest.with_name(row["path"])).save(self.manifest.with_name(name))
            self.insert(row | {"path": name, "role": self.rng.choice(["gallery", "probe"])})

    def shuffle(self):
        self.rng.shuffle(self.rows)
        self.rng.shuffle(self.pairs)

    def relabel(self):
        self.some("gallery", "probe")["subject"] = self.some("gallery")["subject"]

    def change_column(self):
        self.some("gallery", "probe")["yaw"] = self.rng.choice(["7", "unknown", ""])

    def move_box(self):
        row = self.some("gallery", "probe")
        row["x"] = str(float(row["x"]) % 1000 + self.rng.choice([3, 3, 1000]))

    def replace_image(self):
        path = self.manifest.with_name(self.some("gallery", "probe")["path"])
        Image.fromarray(np.roll(np.array(Image.open(path)), 2, axis=0)).save(path)

    def rename(self):
        row, self.copies = self.some("gallery", "probe"), self.copies + 1
        old, row["path"] = row["path"], f"{self.rng.choice('0z')}-{self.copies}-{row['path']}"
        self.manifest.with_name(old).rename(self.manifest.with_name(row["path"]))
        self.pairs = [tuple(row["path"] if p == old else p for p in pair) for pair in self.pairs]

    def remove(self):
        row = self.some("gallery", "probe")
        if Counter(each["role"] for each in self.rows)[row["role"]] > 3:
            self.rows.remove(row)
            if self.rng.random() < 0.5:
                self.manifest.with_name(row["path"]).unlink()

    def change_role(self):
        row = self.some("gallery", "probe")
        if Counter(each["role"] for each in self.rows)[row["role"]] > 3:
            row["role"] = self.rng.choice(["gallery", "probe", "dev"])

    def remove_pair(self):
        self.pairs.pop(self.rng.randrange(len(self.pairs)))


ADDITIONS = ["add_gallery_image", "add_gallery_image", "add_probe", "add_copy", "shuffle"]
CORRECTIONS = ["relabel", "change_column", "move_box", "replace_image", "remove", "remove"]
CORRECTIONS += ["change_role", "remove_pair", "rename"]


def play(folder, heads, kind, seed, steps):
    """Returns what was done."""
    game, done = Experiment(folder, heads, kind, seed), []
    rng, is_corrected = game.rng, False
    game.save()
    in_turn(game.plan(game.out))
    first = shutil.copytree(game.out, folder / "first.zarr")
    for _ in range(steps):
        edits = rng.choices(rng.choice([ADDITIONS, ADDITIONS + CORRECTIONS * 2]), k=3)
        for name in edits:
            getattr(game, name)()
        game.save()
        is_corrected |= bool(set(edits) & set(CORRECTIONS))
        where = {"role": ["probe"]} if rng.random() < 0.2 else None
        # Rehearsed on a copy, so that a kill is as likely at any of its changes.
        with killed_after(np.inf) as changes:
            rehearsal = shutil.copytree(game.out, folder / f"rehearsal-{len(done)}.zarr")
            in_turn(game.plan(rehearsal, update=is_corrected, where=where))
        with killed_after(rng.randrange(len(changes) * 5 // 4 + 1)):
            in_turn(game.plan(game.out, update=is_corrected, where=where))
            is_corrected = False
            edits.append("finished")
        check_finished_rows(game.out, rehearsal)
        done += edits
    updated = in_turn(game.plan(game.out, update=is_corrected))
    assert dfm.verify(game.out) == [] and not list(game.out.glob(".update-*")), done
    assert_same_results(updated, in_turn(game.plan(folder / "fresh.zarr", model=first)))
    return done


def check_finished_rows(killed, undisturbed):
    """Whatever a killed update shows as finished is what it would have ended with."""
    stores = [dfm.store.root.Store(path) for path in (killed, undisturbed)]
    is_settled = all(
        c.spec.revision == stores[0].edition.revision for c in stores[0].all_configs().values()
    )
    if not (is_settled and stores[0].manifest.is_spelled_like(stores[1].manifest)):
        return
    if stores[0].first_digests().tolist() != stores[1].first_digests().tolist():
        return
    seen, final = (dfm.open(store.path)[["score", "status"]].compute() for store in stores)
    finished = (seen.status != 0).all([name for name in seen.dims if name == "gallery"])
    assert seen.where(finished).equals(final.where(finished))


def assert_same_results(updated, fresh):
    """Also as plain xarray reads them. Fields that were once kept stay."""
    for config in fresh.config.values:
        ours, theirs = raw(updated, config).load(), raw(fresh, config).load()
        if "pair" not in ours.dims:
            assert ours.sizes == theirs.sizes
            ours = ours.isel(
                {
                    a: pd.Index(ours[a].values.tolist()).get_indexer(theirs[a].values.tolist())
                    for a in ("probe", "gallery")
                }
            )
        assert set(ours.variables) == set(theirs.variables)
        for name in set(theirs.variables) - {"field", "has_field", "probe-place", "gallery-place"}:
            np.testing.assert_array_equal(
                ours[name].values, theirs[name].values, f"{config} {name}"
            )
        both = (ours.has_field & theirs.has_field).values
        assert both.sum() >= theirs.has_field.sum() - _ties(theirs)
        np.testing.assert_array_equal(ours.field.values[both], theirs.field.values[both])


def _ties(config):
    """Among equal scores, the gallery's order decides whose field is kept."""
    return int((np.diff(np.sort(np.atleast_2d(config.score.values)), axis=1) == 0).sum())


MOST_UNPACKED = (7, 99, 0)


def small_tiles(patch, most_unpacked=specs.MOST_UNPACKED):
    """An experiment begins with 7 gallery images: its rows are packed at once, later or never."""
    patch(specs, "MOST_UNPACKED", most_unpacked)
    patch(specs, "PACKED_TILE_PAIRS", 12)
    patch(specs, "EMBEDDING_TILE", (3, 4))
    patch(specs, "BEST_EMBEDDING_PROBES", 3)
    patch(schema, "REGION_PAIRS", 12)
    patch(specs, "MOST_PROBES", 3)
    patch(specs, "MOST_GALLERY", 4)
    patch(specs, "MOST_LISTED", 12)
    patch(inputs, "IMAGE_BLOCK", 3)


if __name__ == "__main__":
    counts = Counter()
    with tempfile.TemporaryDirectory() as holder:
        heads = write_heads(Path(holder, "heads"), 7, [Pose(yaw) for yaw in (-40, 5, 35)])
        for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            small_tiles(setattr, MOST_UNPACKED[seed % 3])
            for kind in KINDS:
                with tempfile.TemporaryDirectory() as folder:
                    print(kind, seed, flush=True)
                    counts.update(play(Path(folder), heads, kind, seed, steps=4))
    print(dict(counts))
