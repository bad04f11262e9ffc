"""Rounds in which a command that changes a finished store is stopped, repeatedly."""

import shutil
import subprocess
from contextlib import suppress

from support import FAULTY, assert_same_bits, released_stores, rows_of, save_rows

import dfm

EVERYTHING = ("score", "energy", "status", "has_field", "field")
STOPS = 4  # in a round


class Edit:
    """A command, and what it makes of a store when nothing disturbs it."""

    def __init__(self, name, store, folder, command):
        """`command` gives the words for a store."""
        self.name, self.store, self.command = name, store, command
        self.done = shutil.copytree(store, folder / f"{name}.zarr")
        self.changes = int(self.run("count", self.done, 0).split()[-1])
        self.finish(self.done)

    def run(self, fault, store, *statuses):
        line = [*FAULTY, fault, *map(str, self.command(store))]
        done = subprocess.run(line, capture_output=True, text=True, timeout=300)
        assert done.returncode in statuses, (fault, done.stderr)
        assert "Traceback" not in done.stderr or done.returncode < 0, done.stderr
        return done.stderr if done.returncode or fault == "count" else None

    def finish(self, store):
        dfm.resume(store, workers=1, quiet=True)

    def play(self, folder, rng):
        """Returns the names of the faults that struck."""
        store, struck = shutil.copytree(self.store, folder), []
        # Each try has less left to do, so it must be stopped sooner to be stopped at all.
        for most in (self.changes // 2**n for n in range(STOPS)):
            kind, status = rng.choice([("killed", -9), ("killed", -9), ("disk_full", 1)])
            if self.run(f"driver_{kind}:{rng.randrange(most + 1)}", store, status, 0) is None:
                break
            struck.append(f"{self.name}_{kind}")
            self.check_no_false_score(store)
        self.run("none", store, 0)
        self.finish(store)
        assert dfm.verify(store) == []
        found, expected = dfm.open(store), dfm.open(self.done)
        assert found.coords.equals(expected.coords)
        for config in expected.config.values:
            assert_same_bits(found, expected, ("score", "status"), config)
            if config != "imported":
                assert_same_bits(found, expected, EVERYTHING, config)
        return struck

    def check_no_false_score(self, store):
        """It opens as it was or as it will be, or says why it cannot."""
        with suppress(dfm.DfmError):
            seen = dfm.open(store).score.compute()
            states = [dfm.open(path).score for path in (self.store, self.done)]
            for config in seen.config.values:
                own = seen.sel(config=config)
                assert any(agrees(own, state) for state in states), config


def agrees(own, state):
    if own.config.item() not in state.config or own.shape != state.shape[1:]:
        return False
    return (own.isnull().values | (own.values == state.sel(config=own.config).values)).all()


def edited(manifest):
    rows = rows_of(manifest).drop(index=[1, 6])
    rows.loc[5, "role"], rows.loc[9, "x"] = "gallery", "20"
    return save_rows(rows, manifest.with_name("edited.csv"))


def updating(manifest, *options):
    return lambda store: ["run", manifest, "--out", store, "--update", "--workers=1", *options]


def all_edits(folder, manifest, clean):
    store, scores = clean.attrs["store"], folder / "scores.csv"
    clean.dfm.export("bob", scores, config="none")
    released = released_stores(folder / "released", ["whole"])
    old = released / "whole.zarr", edited(released / "whole/faces.csv")

    def importing(store):
        return ["import", store, scores, "--name=imported", "--format=bob", "--update"]

    return [
        Edit("update", store, folder, updating(edited(manifest), "--fields=best:2")),
        Edit("import", store, folder, importing),
        Edit("migration", old[0], folder, updating(old[1], "--solver=none")),
    ]
